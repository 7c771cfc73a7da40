"""Times `%load_ext nbtfdbg`, and the README's notebook up to its verdict, on a new kernel.

    python benchmarks/startup.py

The first pass has an empty kernel cache, and the second has what the first left. Imports count;
starting the kernel does not. The clock runs to the end of the verdict's cell, which goes on to draw
the static output after the verdict is on screen. CPU seconds are those of all kernel threads.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

NOTEBOOK = Path(__file__).resolve().parents[1] / "notebooks/01_find_a_nan.ipynb"
LOAD_LIMIT = 1.0
VERDICT_LIMITS = {"empty cache": 15.0, "warm cache": 3.0}


def stages():
    """The names and the code of the notebook's cells, up to the first verdict."""
    cells = nbformat.read(NOTEBOOK, as_version=4).cells
    load, model, verdict, *_ = (cell.source for cell in cells if cell.cell_type == "code")
    return [
        (load, load),
        ("import, and load the data", model),
        ("%%tfrun: compile, train, diagnose, draw", verdict),
    ]


def execute(client, code):
    """Gives the kernel's CPU seconds so far, and the text that the code displayed."""
    shown = []
    reply = client.execute_interactive(
        code,
        user_expressions={"cpu": "__import__('time').process_time()"},
        output_hook=lambda message: shown.append(message["content"].get("data", {})),
    )["content"]
    if reply["status"] != "ok":
        sys.exit(f"{code}\nraised {reply['ename']}: {reply['evalue']}")
    cpu = float(reply["user_expressions"]["cpu"]["data"]["text/plain"])
    return cpu, "\n".join(data.get("text/plain", "") for data in shown)


def measure(cache):
    """Gives each stage's name, wall seconds and CPU seconds, and the last stage's text."""
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.transport_encryption = "auto"
    manager.start_kernel(env={**os.environ, "NUMBA_CACHE_DIR": cache})
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready()
        rows = []
        cpu, _ = execute(client, "pass")
        for name, code in stages():
            started, cpu_before = time.perf_counter(), cpu
            cpu, text = execute(client, code)
            rows.append((name, time.perf_counter() - started, cpu - cpu_before))
        return rows, text
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def main():
    misses = []
    with tempfile.TemporaryDirectory() as cache:
        for title, limit in VERDICT_LIMITS.items():
            rows, text = measure(cache)
            _, walls, cpus = zip(*rows)
            print(f"\n{title:<44}{'wall s':>8}{'CPU s':>8}")
            for name, wall, cpu in [*rows, (f"total (limit {limit:g} s)", sum(walls), sum(cpus))]:
                print(f"  {name:<42}{wall:8.2f}{cpu:8.2f}")
            checks = {
                "there is no verdict": "FAILED" in text,
                "the word on compiling is wrong": ("Compiling" in text) == (title == "empty cache"),
                f"%load_ext takes over {LOAD_LIMIT:g} s": walls[0] <= LOAD_LIMIT,
                f"the verdict takes over {limit:g} s": sum(walls) <= limit,
            }
            misses += [f"{title}: {miss}" for miss, holds in checks.items() if not holds]
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
