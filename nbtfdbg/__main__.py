"""The command line: `nbtfdbg run`, `nbtfdbg report` and `nbtfdbg notebook`."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import nbtfdbg
from nbtfdbg.runs.handles import held

_FAULT = 3  # Python itself exits with 1 and 2
_NOTHING_CHECKED = 4

_DISPLAYS = ("display_data", "update_display_data", "execute_result")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        import nbtfdbg.kernels  # noqa: F401
    except ImportError as refusal:  # of the platform, for that file imports nothing else
        print(refusal, file=sys.stderr)
        return 1
    try:
        return int(options.act(options))
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nbtfdbg", description="A notebook debugger for TensorFlow graphs."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, act: Any, summary: str, **more: Any) -> argparse.ArgumentParser:
        own = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, **more
        )
        own.set_defaults(act=act, refuse=own.error)
        return own

    run = command(
        "run",
        _run_script,
        f"run a script under recording, print the verdict, and exit with {_FAULT} on a fault "
        f"or {_NOTHING_CHECKED} if nothing was checked",
        usage="nbtfdbg run [--embedded] [--stop] [--fail-on-risks] [--save FILE] [--whole-sources] "
        "[--ignore NAMES] [--trials TIMES] [--json] SCRIPT [ARGUMENT ...]",
    )
    run.add_argument(
        "--embedded",
        action="store_true",
        help="make `import tensorflow` give the embedded runtime, for a TensorFlow 1 project",
    )
    run.add_argument(
        "--stop", action="store_true", help="end training at the first NaN or Inf that matters"
    )
    run.add_argument(
        "--fail-on-risks",
        action="store_true",
        help=f"exit with {_FAULT} also if an op can make NaN or Inf, though none has yet",
    )
    run.add_argument(
        "--trials",
        metavar="TIMES",
        type=float,
        default=1,
        help="spend so many times the usual work on trying fixes; 0 tries none",
    )
    run.add_argument("--save", metavar="FILE", type=Path, help="save the recording there")
    run.add_argument(
        "--ignore",
        metavar="NAMES",
        action="extend",
        default=[],
        type=lambda text: text.replace(",", " ").split(),
        help="kinds of finding, ops and name scopes to leave out, with commas between them",
    )
    run.add_argument(
        "--json", action="store_true", help="print JSON, and send the script's output to stderr"
    )
    run.add_argument(
        "words", metavar="SCRIPT", nargs=argparse.REMAINDER, help="all that follows it is its own"
    )
    report = command("report", _report, "write one HTML page on a saved recording or a dump")
    report.add_argument("path", metavar="FILE", type=Path, help="whatever nbtfdbg.open opens")
    report.add_argument(
        "-o", "--output", type=Path, help="by default FILE with the suffix .html; JSON is printed"
    )
    report.add_argument("--json", action="store_true", help="JSON in place of the page")
    report.add_argument(
        "--dump",
        metavar="NUMBER",
        type=lambda text: None if text == "all" else int(text),
        default=-1,
        help="of several in a folder: 0 for the first, or `all`; by default the latest",
    )
    for sharing in run, report:
        sharing.add_argument(
            "--whole-sources",
            action="store_true",
            help="keep all the text of source files, not only the statements that made ops",
        )
    notebook = command(
        "notebook",
        lambda options: _run_notebook(options.path),
        "run a notebook with this Python and print its text, verdicts included",
    )
    notebook.add_argument("path", type=Path, help="an .ipynb file, which is left as it is")
    return parser


def _run_script(options: argparse.Namespace) -> int:
    words = options.words[options.words[:1] == ["--"] :]
    if not words:
        options.refuse("name the script to run")
    try:
        source = Path(words[0]).read_bytes()
    except OSError as error:
        options.refuse(f"cannot read {words[0]}: {error.strerror}")
    target = options.save and options.save.expanduser().absolute()  # the script may change folder
    if target and (problem := _problem_with(target, Path(words[0]))):
        options.refuse(f"cannot save to {options.save}: {problem}")

    if not 0 <= options.trials <= 1000:
        options.refuse("--trials takes a number from 0 to 1000")

    from nbtfdbg.api.script import run_script

    stdout = sys.stdout
    output = _own_output(is_exclusive=options.json)
    runtime = nbtfdbg.as_tensorflow if options.embedded else contextlib.nullcontext
    block = nbtfdbg.record(ignore=options.ignore, stop_on_fault=options.stop, trials=options.trials)
    with block as recording, runtime():
        status, raised = run_script(source, words)
        if raised is not None:
            held(recording).store.note_stop(raised, "script")
    for stream in stdout, sys.stdout:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # closed or replaced
            stream.flush()
    if isinstance(raised, nbtfdbg.FaultError) or (not status and recording.findings):
        status = _FAULT
    elif not status and not held(recording).report().has_checked_values:
        status = _NOTHING_CHECKED
    elif not status and options.fail_on_risks and recording.risks:
        status = _FAULT
    if target:
        try:
            recording.save(target, whole_sources=options.whole_sources)
        except (OSError, ValueError) as refusal:
            failure = _fail(f"the recording was not saved: {refusal}")
            status = status or failure
    with contextlib.suppress(BrokenPipeError), output:
        if options.json:
            from nbtfdbg.views.report import as_json

            output.write(as_json(held(recording), options.whole_sources, exit_status=status))
        else:
            from nbtfdbg.views.display import risks_as_text

            text = risks_as_text(held(recording)) if options.fail_on_risks else str(recording)
            print(text, file=output)
    return status


def _own_output(is_exclusive: bool) -> TextIO:
    """The standard output, whatever the script does to `sys.stdout`.

    If it is exclusive, all else that is written there goes to standard error from now on, even
    what C code, child processes and `atexit` functions write.
    """
    output = open(os.dup(1), "w", errors="backslashreplace")  # noqa: SIM115
    if is_exclusive:
        os.dup2(2, 1)
    return output


def _problem_with(target: Path, source: Path) -> str | None:
    """Why a file should not be written, as far as can be told before the work is done."""
    if target.exists() and not target.is_file():
        return "it is a folder or a device"
    if target.exists() and target.samefile(source):
        return f"that would replace {source}"
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    is_writable = folder.is_dir() and os.access(folder, os.W_OK)
    return None if is_writable else f"{folder} is not a folder that can be written"


def _report(options: argparse.Namespace) -> int:
    from nbtfdbg.formats.files import replacing
    from nbtfdbg.views.report import as_json, page

    try:
        recording = nbtfdbg.open(options.path, dump=options.dump)
        name = Path(os.path.abspath(options.path))
        is_whole = options.whole_sources
        if options.json and not options.output:
            sys.stdout.write(as_json(held(recording), is_whole))
            return 0
        target = options.output or name.with_suffix(".html")
        if problem := _problem_with(target, options.path):
            return _fail(f"cannot write {target}: {problem}")
        text = (
            as_json(held(recording), is_whole)
            if options.json
            else page(held(recording), name.name, is_whole)
        )
        with replacing(target) as file:
            file.write(text.encode(errors="backslashreplace"))
    except (OSError, ValueError) as error:
        return _fail(str(error))
    print(target)
    return 0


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

    printed: set[str] = set()

    class PrintingClient(NotebookClient):
        def process_message(self, msg: Any, cell: Any, cell_index: int) -> Any:
            _print_output(msg["msg_type"], msg["content"], printed)
            return super().process_message(msg, cell, cell_index)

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


def _print_output(kind: str, content: dict[str, Any], printed: set[str]) -> None:
    """Of an output that is updated, the first text is printed, and its id added to `printed`."""
    if kind == "stream":
        stream = sys.stderr if content["name"] == "stderr" else sys.stdout
        print(content["text"], end="", file=stream, flush=True)
    elif kind == "error":
        print(_COLOURS.sub("", "\n".join(content["traceback"])), file=sys.stderr, flush=True)
    elif kind in _DISPLAYS and (text := content["data"].get("text/plain")):
        display_id = content.get("transient", {}).get("display_id")
        if display_id is None or display_id not in printed:
            printed.add(display_id)
            print(text, flush=True)


def _fail(reason: str) -> int:
    print(f"nbtfdbg: {reason}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
