"""Traces as arrays, from our files or TensorFlow's."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from nbtfdbg.formats.events import read_events
from nbtfdbg.formats.tensors import decode_whole_tensor
from nbtfdbg.formats.tracer_report import TensorTracerReport
from nbtfdbg.tensor_tracer.flags import SIGNATURE_PREFIX, warn
from nbtfdbg.tensor_tracer.outputs import (
    COMPACT_FILE,
    EVENT_SUFFIX,
    RECORDS_FILE,
    SUMMARY_KEY,
    TENSOR_VERDICTS,
)
from nbtfdbg.tensor_tracer.passes import CUT_START
from nbtfdbg.tensor_tracer.report import LINE_START, PROTO_FILE_PREFIX

_COMPACT = re.compile(r"#replica-id: \d+ \n \[([^\]]*)\] \n\n")
_RECORD = re.compile(r'(?:"([^\n]*)"|(\d+)) \[([\d ]*)\] @ \w+ \n ([^@]*?) \n\n')
_INSPECTED = re.compile(r"step: (\d+) , (\S+) --> (.*?) ?\n")
_CUT = re.compile(rf"^{CUT_START}(.*) $", re.MULTILINE)
_SHOWN = 6  # entries of an axis that `part-tensor` has cut


@dataclass(eq=False, repr=False)
class TensorTrace:
    """What a tracer gave.

    `numbers` is float32 [runs, tensors, signatures], with -1 for a tensor that was not computed.
    `steps` labels the runs. `values` has the arrays of the modes that print tensors, by name.
    `cuts` has a sentence for each thing that was left out to bound memory and disk.
    """

    names: list[str]
    signatures: tuple[str, ...] = ()
    steps: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    numbers: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 0), np.float32))
    values: dict[str, list[np.ndarray]] = field(default_factory=dict)
    cuts: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> np.ndarray:
        """A tensor's numbers, [runs] or [runs, signatures], or else its values, stacked."""
        name = name if name in self.names or ":" in name else f"{name}:0"
        if self.signatures and name in self.names:
            numbers = self.numbers[:, self.names.index(name)]
            return numbers[:, 0] if len(self.signatures) == 1 else numbers
        if name not in self.values:
            raise KeyError(f"The trace has nothing of {name!r}. The report's reasons say why.")
        return np.stack(self.values[name])

    def __repr__(self) -> str:
        runs = f"{', '.join(self.signatures)} in {len(self.steps):,} runs"
        held = runs if self.signatures else "values"
        return f"<TensorTrace of {len(self.names):,} tensors: {held}{', cut' if self.cuts else ''}>"


def has_nonfinite(numbers: np.ndarray, signatures: tuple[str, ...]) -> np.ndarray:
    """[runs, tensors]: where a trace's `numbers` show a NaN or Inf."""
    if signatures == ("nan-inf",):
        return numbers[..., 0] > 0
    is_bad = ~np.isfinite(numbers).all(2)
    if "max-abs" in signatures:  # it is -inf for an empty tensor, and only then
        is_bad &= numbers[..., signatures.index("max-abs")] != -np.inf
    return is_bad


def read_trace(
    trace_dir: str | os.PathLike[str], report_file: str | os.PathLike[str] | None = None
) -> TensorTrace:
    """The newest trace in a folder. Without a report there or given, names are cache indices."""
    folder = Path(trace_dir).expanduser()
    files = sorted(filter(Path.is_file, folder.iterdir()), key=lambda path: path.stat().st_mtime)
    traces = [p for p in files if p.name in (COMPACT_FILE, RECORDS_FILE) or _holds_events(p)]
    if not traces:
        raise FileNotFoundError(f"{folder} has no {COMPACT_FILE}, {RECORDS_FILE} or event file.")
    path = traces[-1]
    if _holds_events(path):
        tag = next(_summaries(path), (0, "", None))[1].rpartition(".")[2]
        report = folder / (PROTO_FILE_PREFIX + tag)
        return read_trace_file(path, *(_proto_legend(report) if report in files else (None, ())))
    reports = [Path(report_file).expanduser()] if report_file else list(filter(_is_report, files))
    return read_trace_file(path, *(_text_legend(reports[-1]) if reports else (None, ())))


def read_trace_file(
    path: Path, names: list[str] | None, signatures: tuple[str, ...], start: int = 0
) -> TensorTrace:
    """`names` and `signatures` are what a report says, if there is one."""
    if _holds_events(path):
        summaries = list(_summaries(path))
        with _blaming(path):
            return _from_events(summaries, names, signatures)
    with path.open("rb") as file:
        file.seek(start)
        text = file.read().decode(errors="replace")
    if text and not text.endswith("\n\n" if text[0] != "\n" else "\n"):
        warn(f"{path} is cut short, so its last record is left out.")
    with _blaming(path):
        if path.name == RECORDS_FILE:
            return _from_records(text, names)
        if text.startswith("\n"):
            return _from_inspection(text, signatures)
        rows = [np.array(row.split(), np.float32)[:, None] for row in _COMPACT.findall(text)]
        return _of_numbers(rows, list(range(len(rows))), names, signatures)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, OverflowError) as error:
        raise ValueError(f"{path} cannot be read as one trace: {error}.") from None


def read_tensor_tracer_event_file(
    event_file: str | os.PathLike[str],
) -> list[dict[int, dict[str, np.ndarray]]]:
    """`{step: {tag: array}}`, in a list that has one such dict for each repeat of a step."""
    repeats: list[dict[int, dict[str, np.ndarray]]] = []
    seen = Counter[tuple[int, str]]()
    for step, tag, array in _summaries(Path(event_file).expanduser()):
        if seen[step, tag] == len(repeats):
            repeats.append({})
        repeats[seen[step, tag]].setdefault(step, {})[tag] = array
        seen[step, tag] += 1
    return repeats


def _holds_events(path: Path) -> bool:
    return path.name.startswith("events.out.") and EVENT_SUFFIX in path.name


def _summaries(path: Path) -> Iterator[tuple[int, str, np.ndarray]]:
    for event in read_events(path):
        for value in event.summary.value:
            with _blaming(path):
                array = decode_whole_tensor(value.tensor)
            yield event.step, value.tag, array


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(LINE_START)) == LINE_START.encode()


def _text_legend(path: Path) -> tuple[list[str], tuple[str, ...]]:
    text = path.read_text(errors="replace").replace(LINE_START, "")
    sections = dict(re.findall(r"section-begin: (\S+)\n(.*?)!!!!!!! section-end", text, re.DOTALL))
    try:
        tensors = dict(re.findall(r'^(\d+) "(.*)"', sections["tensor-list"], re.MULTILINE))
        indices = re.findall(r"^\d+ (\d+)$", sections["cache-index-map"], re.MULTILINE)
        mode = re.findall(r"trace-mode: (\S+)", sections["configuration"])
        return [tensors[index] for index in indices], tuple(mode)
    except KeyError:
        raise ValueError(f"{path} is not a whole report of a tracer.") from None


def _proto_legend(path: Path) -> tuple[list[str], tuple[str, ...]]:
    try:
        report = TensorTracerReport.FromString(path.read_bytes())
    except DecodeError:
        raise ValueError(f"{path} is not a whole report of a tracer.") from None
    traced = sorted((t.cache_index, t.name) for t in report.tensordef.values() if t.is_traced)
    signatures = tuple(name.removeprefix(SIGNATURE_PREFIX) for name in report.config.signatures)
    return [name for _, name in traced], signatures


def _of_numbers(
    rows: list[np.ndarray], steps: list[int], names: list[str] | None, signatures: tuple[str, ...]
) -> TensorTrace:
    if any(row.ndim != 2 for row in rows):
        raise ValueError("a run's numbers are not a table")
    tensors, columns = rows[0].shape if rows else (0, 1)
    names = [str(index) for index in range(tensors)] if names is None else names
    signatures = signatures or ("unknown",) * columns
    shape = len(names), len(signatures)
    if any(row.shape != shape for row in rows):
        raise ValueError(f"not all of its runs have the {len(names)} tensors that were expected")
    numbers = np.array(rows, np.float32).reshape(len(rows), *shape)
    return TensorTrace(names, signatures, np.array(steps, int), numbers)


def _from_events(
    summaries: list[tuple[int, str, np.ndarray]],
    names: list[str] | None,
    signatures: tuple[str, ...],
) -> TensorTrace:
    steps: dict[str, list[int]] = {}
    values: dict[str, list[np.ndarray]] = {}
    for step, tag, array in summaries:
        key = tag.partition("/")[2].rpartition(".")[0] or SUMMARY_KEY
        steps.setdefault(key, []).append(step)
        values.setdefault(key, []).append(array[0])
    if signatures or SUMMARY_KEY in values:
        rows = values.get(SUMMARY_KEY, [])
        return _of_numbers(rows, steps.get(SUMMARY_KEY, []), names, signatures)
    longest = np.array(max(steps.values(), key=len, default=[]), int)
    return TensorTrace(list(values), steps=longest, values=values)


def _from_inspection(text: str, signatures: tuple[str, ...]) -> TensorTrace:
    runs = [found for run in text.split("\n\n") if (found := _INSPECTED.findall(run + "\n"))]
    runs = runs if text.endswith("\n") else runs[:-1]
    numbers = {verdict: str(number) for number, verdict in enumerate(TENSOR_VERDICTS)}
    rows = [
        np.array([[numbers.get(entry, entry)] for *_, entry in run], np.float32) for run in runs
    ]
    names = [name for _, name, _ in runs[0]] if runs else []
    return _of_numbers(rows, [int(run[0][0]) for run in runs], names, signatures)


def _from_records(text: str, names: list[str] | None) -> TensorTrace:
    values: dict[str, list[np.ndarray]] = {}
    for name, index, sizes, body in _RECORD.findall(text):
        shape = [min(size, _SHOWN) if "..." in body else size for size in map(int, sizes.split())]
        name = name or (names[int(index)] if names else index)
        values.setdefault(name, []).append(_parse_elements(body).reshape(shape))
    return TensorTrace(list(values), values=values, cuts=list(dict.fromkeys(_CUT.findall(text))))


def _parse_elements(body: str) -> np.ndarray:
    """The text does not say the dtype, so real numbers come back as float64."""
    if "(" in body:
        pairs = re.findall(r"\(([^,]*),([^)]*)\)", body)
        return np.array([complex(float(real), float(imaginary)) for real, imaginary in pairs])
    return np.array(re.sub(r"[\[\]]|\.\.\.", " ", body).split(), np.float64)
