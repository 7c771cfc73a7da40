"""Which tensors are dumped, and what each debug op makes of them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.formats.dump_files import IDENTITY, NAN_COUNT, SUMMARY
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import FailedPreconditionError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.kernels.statistics import tensor_stats

Regex = str | re.Pattern[str] | None
_FILTERS = ("node_name", "op_type", "tensor_dtype")
_DEBUG_OP = re.compile(r"(\w+)(?:\((.*)\))?")


class WatchOptions:
    """What to dump. The regexes match at the start, and all that are given must match.

    Each `..._allowlist` may also be spelled `..._whitelist`, as in TensorFlow 1.
    """

    def __init__(
        self,
        debug_ops: str | Sequence[str] | None = None,
        node_name_regex_allowlist: Regex = None,
        op_type_regex_allowlist: Regex = None,
        tensor_dtype_regex_allowlist: Regex = None,
        tolerate_debug_op_creation_failures: bool = False,
        *,
        node_name_regex_whitelist: Regex = None,
        op_type_regex_whitelist: Regex = None,
        tensor_dtype_regex_whitelist: Regex = None,
    ) -> None:
        self.debug_ops = debug_ops or [IDENTITY]
        self.node_name_regex_allowlist = node_name_regex_allowlist or node_name_regex_whitelist
        self.op_type_regex_allowlist = op_type_regex_allowlist or op_type_regex_whitelist
        self.tensor_dtype_regex_allowlist = (
            tensor_dtype_regex_allowlist or tensor_dtype_regex_whitelist
        )
        self.tolerate_debug_op_creation_failures = tolerate_debug_op_creation_failures

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name.replace("_whitelist", "_allowlist"))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class Watch(NamedTuple):
    """The content of `WatchOptions`, ours or TensorFlow's, in a form that can be a key."""

    debug_ops: tuple[str, ...]
    patterns: tuple[re.Pattern[str] | None, ...]
    is_tolerant: bool

    @classmethod
    def of(cls, options: WatchOptions) -> Watch:
        names = [options.debug_ops] if isinstance(options.debug_ops, str) else options.debug_ops
        regexes = (getattr(options, f"{name}_regex_allowlist") for name in _FILTERS)
        patterns = tuple(re.compile(regex) if regex else None for regex in regexes)
        return cls(tuple(names), patterns, bool(options.tolerate_debug_op_creation_failures))

    def debug_ops_for(self, node: str, op_type: str, dtype: dtypes.DType) -> list[DebugOp]:
        """Raises `FailedPreconditionError` for a debug op that cannot be had, unless tolerant."""
        texts = (node, op_type, dtype.base_dtype.name)
        if not all(p is None or p.match(text) for p, text in zip(self.patterns, texts)):
            return []
        debug_ops = []
        for text in self.debug_ops:
            try:
                debug_op = DebugOp.parse(text)
                if debug_op.name != IDENTITY and dtype.base_dtype is dtypes.string:
                    raise ValueError("it needs numbers, and this tensor holds strings")
                debug_ops.append(debug_op)
            except ValueError as error:
                if not self.is_tolerant:
                    fix = Fix("narrow_watch")
                    message = f"{text} cannot watch {node}: {error}."
                    raise FailedPreconditionError(None, None, message, fix=fix) from None
        return debug_ops


class DebugOp(NamedTuple):
    name: str
    lower_bound: float = -math.inf
    upper_bound: float = math.inf
    mute_if_healthy: bool = False

    @classmethod
    def parse(cls, text: str) -> DebugOp:
        """Reads `Name` or `Name(attribute=value;...)`."""
        match = _DEBUG_OP.fullmatch(text.replace(" ", ""))
        if match is None or match[1] not in (IDENTITY, NAN_COUNT, SUMMARY):
            raise ValueError(f"the debug ops are {IDENTITY}, {NAN_COUNT} and {SUMMARY}")
        attributes: dict[str, Any] = {}
        for item in filter(None, (match[2] or "").split(";")):
            key, _, value = item.partition("=")
            if match[1] == SUMMARY and key in ("lower_bound", "upper_bound"):
                attributes[key] = float(np.float32(value))
            elif match[1] == SUMMARY and key == "mute_if_healthy":
                attributes[key] = value.lower() in ("true", "1")
            else:
                raise ValueError(f"it has no attribute {key!r}")
        return cls(match[1], **attributes)

    def count_or_summary(self, array: np.ndarray | None, dtype: dtypes.DType) -> np.ndarray | None:
        """None if it is muted. `array` is None for a variable without a value."""
        x = np.zeros(0) if array is None else np.abs(array) if dtype.is_complex else array
        stats = tensor_stats(x)
        if self.name == NAN_COUNT:
            return np.array([stats.nan], np.int64)
        x = x.astype(np.float64) if math.isfinite(min(-self.lower_bound, self.upper_bound)) else x
        with np.errstate(invalid="ignore"):
            is_low, is_high = x <= self.lower_bound, x >= self.upper_bound
            is_high &= ~is_low
            is_within = ~(is_low | is_high)
            signs = (
                is_low,
                is_within & (x < 0),
                is_within & (x == 0),
                is_within & (x > 0),
                is_high,
            )
        counts = [np.count_nonzero(sign) for sign in signs]
        if self.mute_if_healthy and not (stats.nan or counts[0] or counts[-1]):
            return None
        extremes = (math.inf, -math.inf) if math.isnan(stats.min) else (stats.min, stats.max)
        shape = () if array is None else array.shape
        return np.array(
            [
                *(array is not None, stats.size, stats.nan, *counts),
                *(*extremes, stats.mean, stats.std * stats.std),
                *(dtype.base_dtype.as_datatype_enum, len(shape), *shape),
            ],
            np.float64,
        )
