"""An op type's inputs and outputs, written as one line.

    "values: N*T, axis: Tidx -> output: T"

Each argument has a name and a type. The type is a dtype (`int32`) or the attribute that holds
one (`T`). `N*T` is a list whose length is attribute `N`, `Tin...` a list whose dtypes are the
list attribute `Tin`, and `Ref(T)` a reference variable.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.dtypes import DType

_ARGUMENT = re.compile(r"(\w+): (Ref\()?(?:(\w+)\*)?(\w+)(\.\.\.)?\)?")

# The inputs and attributes that `tf.raw_ops` spells otherwise than a `GraphDef` does.
_REDUCTIONS = ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
_KEYWORDS = {
    **{(op_type, "reduction_indices"): "axis" for op_type in _REDUCTIONS},
    ("ExpandDims", "dim"): "axis",
    ("Split", "split_dim"): "axis",
    ("SplitV", "split_dim"): "axis",
    ("Squeeze", "squeeze_dims"): "axis",
    ("Select", "t"): "x",
    ("Select", "e"): "y",
    ("Where", "input"): "condition",
}


def keyword_of(op_type: str, name: str) -> str:
    return _KEYWORDS.get((op_type, name), name)


class Argument(NamedTuple):
    name: str
    fixed_type: DType | None
    type_attr: str | None
    length_attr: str | None
    has_type_list: bool
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return self.has_type_list or self.length_attr is not None

    def dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        """The dtype of each tensor that this argument stands for."""
        stated: Any = self.fixed_type or attrs.get(self.type_attr or "")
        if self.has_type_list:
            return list(stated or ())
        dtype = stated or dtypes.unknown
        count = attrs[self.length_attr] if self.length_attr else 1
        return [dtype.as_ref if self.is_ref else dtype] * count


class Signature(NamedTuple):
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]


def spread(
    arguments: tuple[Argument, ...], attrs: Mapping[str, Any]
) -> list[tuple[Argument, DType]]:
    """One entry for each tensor, with list arguments spread out."""
    return [(argument, dtype) for argument in arguments for dtype in argument.dtypes(attrs)]


@functools.cache
def parse(text: str) -> Signature:
    inputs, outputs = (
        tuple(_parse_argument(part.strip()) for part in side.split(",") if part.strip())
        for side in text.split("->")
    )
    return Signature(inputs, outputs)


def _parse_argument(text: str) -> Argument:
    match = _ARGUMENT.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not an argument such as 'x: T' or 'values: N*T'.")
    name, ref, length, type_name, ellipsis = match.groups()
    fixed = getattr(dtypes, type_name, None)
    if isinstance(fixed, DType):
        return Argument(name, fixed, None, length, False, bool(ref))
    return Argument(name, None, type_name, length, bool(ellipsis), bool(ref))
