"""The tracer's settings, from `TENSOR_TRACER_FLAGS` and from keywords."""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_type_hints

ENVIRONMENT_VARIABLE = "TENSOR_TRACER_FLAGS"
SIGNATURE_PREFIX = "tensor_tracer_"
SIGNATURES = ("norm", "max", "min", "max-abs", "mean", "var", "size", "sparsity")
TRACE_BACK = "trace-back-if-nan"
NUMBER_MODES = ("nan-inf", "norm", "max-abs", "summary", "history")
VALUE_MODES = ("part-tensor", "full-tensor", TRACE_BACK, "full_tensor_summary")
EVENT_MODES = ("summary", "full_tensor_summary")

_FLAG = re.compile(r"""\s*--([^=\s]+)(?:=(?:'([^']*)'|"([^"]*)"|(\S*)))?""")
# A comma or space separates two regexes, unless it is escaped, in a class or in a count.
_REGEX = re.compile(r"(?:\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\d*,\d*\}|[^,\s])+")
_TEST_OUTPUTS = "TEST_UNDECLARED_OUTPUTS_DIR"


class _Unusable(Exception):
    """A value that leaves its flag at the default, with a warning."""


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("1", "t", "true", "y", "yes")


def _integer(value: Any) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise _Unusable("it is not an integer") from None


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return value

    return read


def _path(value: Any) -> Path | None:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it must be a path")
    return Path(value).expanduser() if value else None


def _items(value: Any) -> list[Any]:
    return _REGEX.findall(value) if isinstance(value, str) else list(value)


def _patterns(value: Any) -> tuple[re.Pattern[str], ...]:
    return (value,) if isinstance(value, re.Pattern) else tuple(map(re.compile, _items(value)))


def _cores(value: Any) -> tuple[int, ...]:
    return tuple(map(_integer, [value] if isinstance(value, int) else _items(value)))


def _range(value: Any) -> range:
    ends = value.split(":") if isinstance(value, str) else value
    if len(ends) != 2:
        raise _Unusable("it is not of the form first:last")
    return range(_integer(ends[0]), _integer(ends[1]) + 1)


def _signatures(value: Any) -> tuple[str, ...]:
    names = dict.fromkeys(str(name).removeprefix(SIGNATURE_PREFIX) for name in _items(value))
    if unknown := [name for name in names if name not in SIGNATURES]:
        warn(f"There is no signature {', '.join(unknown)}. Choose from {', '.join(SIGNATURES)}.")
    if len(unknown) == len(names):
        raise _Unusable("it names no signature")
    return tuple(name for name in names if name in SIGNATURES)


@dataclasses.dataclass(frozen=True)
class Flags:
    """Each flag of TensorFlow 1.15 and 2.22, with the function that reads its value."""

    enable: Annotated[bool, _is_true] = False
    trace_mode: Annotated[str, _one_of(*NUMBER_MODES, *VALUE_MODES)] = "norm"
    submode: Annotated[str, _one_of("detailed", "brief")] = "detailed"
    signatures: Annotated[tuple[str, ...], _signatures] = ("max-abs", "norm")
    trace_stack_size: Annotated[int, _integer] = 1

    included_opnames: Annotated[tuple[re.Pattern[str], ...], _patterns] = ()
    included_optypes: Annotated[tuple[re.Pattern[str], ...], _patterns] = ()
    excluded_opnames: Annotated[tuple[re.Pattern[str], ...], _patterns] = ()
    excluded_optypes: Annotated[tuple[re.Pattern[str], ...], _patterns] = ()
    trace_before_included_ops: Annotated[int, _integer] = 0
    trace_after_included_ops: Annotated[int, _integer] = 0
    op_range: Annotated[range | None, _range] = None
    trace_level: Annotated[int | None, _integer] = None
    include_less_interesting_ops: Annotated[bool, _is_true] = False
    trace_scalar: Annotated[bool, _is_true] = False
    use_temp_cache: Annotated[bool, _is_true] = False

    trace_dir: Annotated[Path | None, _path] = None
    report_file: Annotated[Path | None, _path] = None
    dump_graphs: Annotated[Path | None, _path] = None
    use_test_undeclared_outputs_dir: Annotated[bool, _is_true] = False
    use_fingerprint_subdirectory: Annotated[bool, _is_true] = False
    compact_trace: Annotated[bool, _is_true] = True
    inspect_trace: Annotated[bool, _is_true] = False
    included_cores: Annotated[tuple[int, ...] | None, _cores] = None
    collect_summary_per_core: Annotated[bool, _is_true] = False
    flush_summaries: Annotated[bool, _is_true] = False

    @property
    def columns(self) -> tuple[str, ...]:
        """The signatures that the mode gives for each tensor."""
        mode = self.trace_mode
        if mode in VALUE_MODES:
            return ()
        return {"summary": self.signatures, "history": ("norm",)}.get(mode, (mode,))

    @property
    def writes_report(self) -> bool:
        return self.trace_mode != "history" and self.report_file != Path("None")


_READERS = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(Flags, include_extras=True).items()
}


def read_flags(keywords: Mapping[str, Any]) -> Flags:
    """The environment's flags, overridden by the keywords that are not None."""
    given = _parse(os.environ.get(ENVIRONMENT_VARIABLE, ""))
    given.update({name: value for name, value in keywords.items() if value is not None})
    values = {}
    for name, value in given.items():
        if name not in _READERS:
            nearest = difflib.get_close_matches(name, _READERS, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"It has {', '.join(_READERS)}."
            raise ValueError(f"The tracer has no flag {name!r}. {hint}")
        try:
            values[name] = _READERS[name](value)
        except _Unusable as reason:
            warn(f"The tracer ignores {name}={value!r}: {reason}.")
        except (ValueError, TypeError, OverflowError, RuntimeError, re.error) as reason:
            raise ValueError(f"The tracer cannot use {name}={value!r:.200}: {reason}.") from None
    flags = Flags(**values)
    if flags.inspect_trace and len(flags.columns) > 1:
        raise ValueError("inspect_trace shows one number a tensor, so it needs a single signature.")
    return _under_test_outputs(flags) if flags.use_test_undeclared_outputs_dir else flags


def flag_text(name: str, value: Any) -> str:
    """One flag as the environment variable holds it."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    quote = "" if re.fullmatch(r"""[^\s'"]*""", text) else '"' if "'" in text else "'"
    return f"--{name}={quote}{text}{quote}"


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _parse(text: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    position = 0
    while match := _FLAG.match(text, position):
        name, *spellings = match.groups()
        values.setdefault(name, next((each for each in spellings if each is not None), True))
        position = match.end()
    if rest := text[position:].strip():
        warn(f"{ENVIRONMENT_VARIABLE} is ignored from {rest!r:.60} on, which is not a flag.")
    return values


def _under_test_outputs(flags: Flags) -> Flags:
    report = flags.report_file
    if flags.trace_dir or (report and report.is_absolute()):
        raise ValueError(
            "use_test_undeclared_outputs_dir chooses the folder, so it cannot go with trace_dir "
            "or an absolute report_file."
        )
    if not os.environ.get(_TEST_OUTPUTS):
        raise ValueError(f"use_test_undeclared_outputs_dir needs ${_TEST_OUTPUTS} to be set.")
    folder = Path(os.environ[_TEST_OUTPUTS])
    report = folder / report if report and flags.writes_report else report
    return dataclasses.replace(flags, trace_dir=folder, report_file=report)
