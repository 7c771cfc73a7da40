"""A process that compares programs, so that a crash, a hang or a leak in one spares the rest."""

import faulthandler
import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

ENVIRONMENT = {"NBTFDBG_STRICT": "1", "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
TIME_LIMIT = 300  # seconds for a program; the first also compiles the debugger's kernels
MOST_BYTES = 2 * 2**30  # TensorFlow never frees all of a traced function


class Worker:
    """Starts its process when one is needed, and replaces it when it has died or grown."""

    def __init__(self, programs="differential.programs"):
        self._programs = programs  # the module that adds them
        self._process = self._log = self._cpus = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def ask(self, question, program, time_limit=TIME_LIMIT):
        """What the function of `comparison` that is named `question` says of `program`."""
        if self._process is None or self._cpus != program.cpus:
            self._start(program.cpus)
        with tempfile.TemporaryDirectory() as folder:
            request = [question, program.name, folder, time_limit]
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            answer = self._process.stdout.readline()
            if not answer:
                return [self._last_words(Path(folder))]
        if psutil.Process(self._process.pid).memory_info().rss > MOST_BYTES:
            self.stop()
        return json.loads(answer)

    def _start(self, cpus):
        self.stop()
        paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
        self._cpus, self._log = cpus, tempfile.TemporaryFile()  # noqa: SIM115, as stop() closes it
        self._process = subprocess.Popen(
            [sys.executable, "-m", "differential.worker", self._programs, str(cpus)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
        )

    def _last_words(self, folder):
        status = self._process.wait()
        self._log.seek(0)
        output = b"".join([*(path.read_bytes() for path in folder.glob("*.txt")), self._log.read()])
        self.stop()
        lines = output.decode(errors="replace").splitlines()
        # A dump of the stacks has the innermost frames first, and a traceback has them last.
        dumps = (n for n, line in enumerate(lines) if line.startswith(("Fatal Python", "Timeout")))
        start = max(next(dumps, len(lines) - 20) - 3, 0)
        return "\n".join([f"The process ended with status {status}:", *lines[start : start + 40]])

    def stop(self):
        if self._process is not None:
            with self._process, self._log:
                self._process.kill()
            self._process = None


def serve(programs, cpus):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    log = os.dup(2)
    faulthandler.enable(log)
    faulthandler.dump_traceback_later(TIME_LIMIT, exit=True, file=log)

    import tensorflow as tf

    if cpus > 1:
        (cpu,) = tf.config.list_physical_devices("CPU")
        devices = [tf.config.LogicalDeviceConfiguration()] * cpus
        tf.config.set_logical_device_configuration(cpu, devices)
    tf.config.set_visible_devices([], "GPU")  # whose sums are not the same twice

    from differential import comparison
    from differential.program import PROGRAMS

    __import__(programs)
    gc.freeze()  # or the collection before each run would walk through all of TensorFlow
    for line in sys.stdin:
        question, name, folder, time_limit = json.loads(line)
        # Its thread needs no lock of Python's, so it also ends a deadlock in C++.
        faulthandler.dump_traceback_later(time_limit, exit=True, file=log)
        answer = getattr(comparison, question)(PROGRAMS[name], Path(folder))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
