"""What a program of the suite is, and how it states what the verdict on it must be."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import nbtfdbg
from nbtfdbg.runs.handles import held

PROGRAMS = {}


@dataclass(frozen=True)
class Fault:
    """The first finding that a program expects. `op_type` is a part of the finding's."""

    kind: str
    op_type: str = ""
    step: int | None = None
    rows: tuple | None = None

    def matches(self, finding):
        return (
            finding.kind == self.kind
            and self.op_type in finding.op_type
            and self.step in (None, finding.step)
            and self.rows in (None, tuple(finding.rows))
        )


@dataclass(frozen=True)
class Program:
    """`function` takes a `Trial`. By default it ends well, makes runs, and is checked whole."""

    name: str
    function: Callable
    finding: Fault | None = None
    # It may be PARTLY CHECKED, if a caveat matches this regular expression.
    caveat: str | None = None
    raises: str | None = None  # the class of the exception that ends it
    needs_keras_3: bool = False  # it uses something that Keras 2 lacks
    cpus: int = 1  # logical devices, which are fixed when a process first uses TensorFlow
    covers: tuple = ()  # what it tries of Keras's exports, such as "layers.Dense"

    @property
    def group(self):
        return self.name.split("/")[0]


def add(name, function, **expectations):
    assert name not in PROGRAMS, f"Two programs are named {name}."
    PROGRAMS[name] = Program(name, function, **expectations)


def program(function=None, /, **expectations):
    """Adds a function as a program, named after its file and itself."""
    if function is None:
        return lambda function: program(function, **expectations)
    add(f"{function.__module__.rpartition('.')[2]}/{function.__name__}", function, **expectations)
    return function


class Trial:
    """One execution of a program, plain or recorded. `folder` is empty, and the program's own."""

    def __init__(self, folder, is_recorded):
        self.folder = folder
        self.is_recorded = is_recorded
        self.recording = None
        self.kept = []

    @contextlib.contextmanager
    def record(self):
        """The part of the program that is recorded, when it is."""
        assert self.recording is None, "A program has one recording."
        with nbtfdbg.record() if self.is_recorded else contextlib.nullcontext() as self.recording:
            yield

    def keep(self, value):
        """Has `value` compared, and returns it.

        It is read when the program has ended, so a model or a variable counts with its last state.
        Reading it at once would run ops in the recording that the program does not run.
        """
        self.kept.append(value)
        return value

    @contextlib.contextmanager
    def catching(self, kind):
        """Catches the exception that the block must raise, and keeps its class."""
        try:
            yield
        except kind as error:
            self.keep(type(error).__name__)
        else:
            raise AssertionError(f"The block raised no {kind.__name__}.")

    def peek(self):
        """Reads the verdict and replays a step, as someone does before they train on."""
        if self.recording is not None:
            str(self.recording)
            for run in self.recording.runs[-1:]:
                for name in float_results(run):
                    # Whether it has to replay is judged when the program has ended.
                    with contextlib.suppress(LookupError):
                        run.tensor(name)


def results(run):
    """The tensors that a run's call returned. No public member lists them."""
    return held(run).series.fetches if run.error is None else ()


def float_results(run):
    return [tensor.name for tensor in results(run) if tensor.dtype.is_floating]
