"""Writes each run's trace in TensorFlow's formats."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from nbtfdbg.formats.events import EventFileWriter
from nbtfdbg.formats.tensors import encode_tensor
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.signatures import NOT_COMPUTED
from nbtfdbg.ops.data.printing import tensor_text
from nbtfdbg.tensor_tracer.flags import NUMBER_MODES, Flags
from nbtfdbg.tensor_tracer.measuring import RunTracer
from nbtfdbg.tensor_tracer.passes import CUT_START

RECORDS_FILE, COMPACT_FILE, EVENT_SUFFIX = "trace.all", "compact_trace.0", ".tensor_tracer"
SUMMARY_KEY = "tensor_tracer_summary"
# These phrases are part of the format: people search their traces for them.
TENSOR_VERDICTS = ('"has no NaNs or Infs."', '"has NaNs/Infs!"')
_STEP_VERDICTS = (
    '"No numerical issues have been found for the step."',
    '"NaNs or Infs in the step!"',
)
_EDGE_ITEMS = 3
_NOTABLE_CHANGE = 0.5


def _appender(path: Path | None) -> Callable[[str], object]:
    """Appends to the file, which stays open as long as the function lives, or else to stderr."""
    if path is None:
        return lambda text: sys.stderr.write(text)
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab", buffering=0)

    def append(text: str) -> None:
        data = text.encode()
        while data:
            data = data[file.write(data) :]

    weakref.finalize(append, file.close)
    return append


class TextOutput:
    """Text, in a file of `trace_dir` from byte `start` on, or on stderr."""

    def __init__(self, flags: Flags, replica: str) -> None:
        self._flags, self._replica = flags, replica
        self._is_compact = flags.trace_mode in NUMBER_MODES and flags.compact_trace
        self._shows_changes = flags.trace_mode == "history" and flags.inspect_trace
        name = COMPACT_FILE if self._is_compact else RECORDS_FILE
        self.path = flags.trace_dir / name if flags.trace_dir and not self._shows_changes else None
        self._append = _appender(self.path)
        self.start = self.path.stat().st_size if self.path else 0
        self._previous: np.ndarray | None = None

    def __call__(self, run: RunTracer) -> None:
        flags = self._flags
        if not self._is_compact:
            if flags.included_cores is None or 0 in flags.included_cores:
                self._append(self._records(run, run.each_number() if flags.columns else run.values))
        elif run.is_complete and flags.inspect_trace:
            describe = self._changes if self._shows_changes else self._inspection
            self._append(describe(run, run.numbers()[:, 0]))
        elif run.is_complete:
            self._append(f"#replica-id: 0 \n [{run.numbers_text()}] \n\n")

    def _records(self, run: RunTracer, values: Iterable[tuple[Tensor, np.ndarray]]) -> str:
        edge = _EDGE_ITEMS if self._flags.trace_mode == "part-tensor" else -1
        indices = run.probe.cache_indices if self._flags.submode == "brief" else {}
        records = []
        for tensor, value in values:
            label = indices.get(tensor, f'"{tensor.name}"')
            shape = " ".join(map(str, value.shape))
            records.append(
                f"{label} [{shape}] @ {self._replica} \n {tensor_text(value, edge)} \n\n"
            )
        if run.cut:
            records.append(f"{CUT_START}{run.cut} \n\n")
        return "".join(records)

    def _inspection(self, run: RunTracer, numbers: np.ndarray) -> str:
        mode = self._flags.trace_mode
        if mode == "nan-inf":
            is_bad = bool((numbers > 0).any())
            texts = [TENSOR_VERDICTS[number > 0] for number in numbers.tolist()]
        else:
            is_bad, texts = not np.isfinite(numbers).all(), list(map(_number_text, numbers))
        heading = f" --> {_STEP_VERDICTS[is_bad]} Printing tensors for mode:{mode}..."
        return _listing(run, self._flags.collect_summary_per_core, heading, texts)

    def _changes(self, run: RunTracer, numbers: np.ndarray) -> str:
        before = np.full_like(numbers, NOT_COMPUTED) if self._previous is None else self._previous
        self._previous = numbers
        with np.errstate(invalid="ignore"):
            changes = abs(numbers - before)
        if not (changes > _NOTABLE_CHANGE).any() and (np.isnan(numbers) == np.isnan(before)).all():
            return ""
        texts = [" ".join(map(_number_text, each)) for each in zip(before, numbers, changes)]
        return _listing(run, True, "", texts)


def _number_text(number: np.float32) -> str:
    return tensor_text(np.asarray(number), -1)


def _listing(run: RunTracer, names_core: bool, heading: str, texts: list[str]) -> str:
    start = f" core: 0 , step: {run.step}" if names_core else f" step: {run.step}"
    lines = [
        f"{start} , {tensor.name} --> {text}" for tensor, text in zip(run.probe.tensors, texts)
    ]
    return "\n\n" + " \n".join([start + heading, *lines]) + "\n"


class EventOutput:
    """Summary events, one for each array."""

    start = 0

    def __init__(self, folder: Path, graph_tag: str) -> None:
        self._writer = EventFileWriter(folder, EVENT_SUFFIX)
        self._graph_tag = graph_tag
        self.path = self._writer.path

    def __call__(self, run: RunTracer) -> None:
        if run.is_complete and not run.was_handed_to_host:
            self.write(run.step, summary_arrays(run))

    def write(self, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        for key, array in arrays.items():
            event = Event(step=step)
            value = event.summary.value.add(tag=f"{SUMMARY_KEY}/{key}.{self._graph_tag}")
            value.metadata.plugin_data.plugin_name = "tensor_tracer"
            value.tensor.CopyFrom(encode_tensor(array))
            self._writer.write(event)


def summary_arrays(run: RunTracer) -> dict[str, np.ndarray]:
    """What a summary mode writes, by key. The first axis is that of the one replica."""
    if run.probe.columns:
        return {SUMMARY_KEY: run.numbers()[None]}
    return {tensor.name: value[None] for tensor, value in run.values}
