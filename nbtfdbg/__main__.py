"""The command line: `nbtfdbg notebook PATH` runs a notebook and prints its text."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nbtfdbg", description="A notebook debugger for TensorFlow graphs."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "run a notebook with this Python and print its text, verdicts included"
    notebook = commands.add_parser("notebook", help=summary, description=summary)
    notebook.add_argument("path", type=Path, help="an .ipynb file, which is left as it is")
    try:
        return _run_notebook(parser.parse_args(arguments).path)
    except KeyboardInterrupt:
        return 130


def _run_notebook(path: Path) -> int:
    try:
        import ipykernel  # noqa: F401
        import nbformat
        from jupyter_client.kernelspec import KernelSpecManager
        from jupyter_client.manager import AsyncKernelManager
        from nbclient import NotebookClient
        from nbclient.exceptions import CellExecutionError, DeadKernelError
    except ModuleNotFoundError as error:
        return _fail(f"running a notebook needs {error.name}: install the `examples` extra")

    class PrintingClient(NotebookClient):
        def output(self, outs: Any, msg: Any, display_id: Any, cell_index: int) -> Any:
            _print_output(msg["msg_type"], msg["content"])
            return super().output(outs, msg, display_id, cell_index)

    try:
        notebook = nbformat.read(path, as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        return _fail(f"cannot read {path} as a notebook: {error}")
    # With no folders to search, "python3" is this interpreter and not one that the user registered.
    specs = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs)
    manager.transport_encryption = "auto"
    client = PrintingClient(notebook, manager, resources={"metadata": {"path": str(path.parent)}})
    try:
        client.execute(cleanup_kc=True)
    except CellExecutionError as error:
        return _fail(f"a cell of {path} failed with {error.ename}")
    except DeadKernelError:
        return _fail(f"the kernel died while running {path}")
    return 0


def _print_output(kind: str, content: dict[str, Any]) -> None:
    if kind == "stream":
        stream = sys.stderr if content["name"] == "stderr" else sys.stdout
        print(content["text"], end="", file=stream, flush=True)
    elif kind == "error":
        print(_COLOURS.sub("", "\n".join(content["traceback"])), file=sys.stderr, flush=True)
    elif kind in ("display_data", "execute_result") and content["data"].get("text/plain"):
        print(content["data"]["text/plain"], flush=True)


def _fail(reason: str) -> int:
    print(f"nbtfdbg: {reason}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
