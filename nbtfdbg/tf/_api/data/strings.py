"""Joining, cutting, formatting and parsing text."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor
from nbtfdbg.tf._api.arrays import arrays, creation
from nbtfdbg.tf._api.renamed import renamed

__all__ = [
    "as_string",
    "reduce_join",
    "regex_replace",
    "string_join",
    "string_split",
    "string_strip",
    "string_to_hash_bucket_fast",
    "string_to_number",
    "substr",
]


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    return apply(
        "AsString",
        input,
        precision=precision,
        scientific=scientific,
        shortest=shortest,
        width=width,
        fill=fill,
        name=name,
    )


def string_to_number(
    string_tensor: Any = None,
    out_type: Any = dtypes.float32,
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    input = renamed("input", input, "string_tensor", string_tensor)
    return apply("StringToNumber", input, out_type=out_type, name=name)


def string_to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Tensor:
    return apply("StringToHashBucketFast", input, num_buckets=num_buckets, name=name)


def string_join(inputs: Any, separator: str = "", name: str | None = None) -> Tensor:
    return apply("StringJoin", inputs, separator=separator, name=name)


def reduce_join(
    inputs: Any,
    axis: Any = None,
    keep_dims: bool | None = None,
    separator: str = "",
    name: str | None = None,
    reduction_indices: Any = None,
    keepdims: bool | None = None,
) -> Tensor:
    axis = renamed("axis", axis, "reduction_indices", reduction_indices)
    keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
    with name_scope(name, "ReduceJoin", [inputs, axis]) as scope:
        inputs = convert(inputs, dtypes.string)
        if axis is None:
            axis = creation.range(arrays.rank(inputs) - 1, -1, -1)
        return apply(
            "ReduceJoin", inputs, axis, keep_dims=keepdims, separator=separator, name=scope
        )


def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    name: str | None = None,
) -> SparseTensor:
    """Splits at each byte that `sep` holds; a space unless given."""
    sep = renamed("sep", sep, "delimiter", delimiter)
    sep = " " if sep is None else sep
    return SparseTensor(*apply("StringSplit", source, sep, skip_empty=skip_empty, name=name))


def split(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    source: Any = None,
    name: str | None = None,
) -> SparseTensor:
    """Splits at the whole of `sep`, or at white space, as Python's `split` does."""
    with name_scope(name, "StringSplit", [input, source]):
        input = convert(renamed("input", input, "source", source), dtypes.string)
        input = input[None] if input.rank == 0 else input
        return SparseTensor(
            *apply("StringSplitV2", input, "" if sep is None else sep, maxsplit=maxsplit)
        )


def substr(input: Any, pos: Any, len: Any, name: str | None = None, unit: str = "BYTE") -> Tensor:
    return apply("Substr", input, pos, len, unit=unit, name=name)


def string_strip(input: Any, name: str | None = None) -> Tensor:
    return apply("StringStrip", input, name=name)


def length(input: Any, name: str | None = None, unit: str = "BYTE") -> Tensor:
    return apply("StringLength", input, unit=unit, name=name)


def lower(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    return apply("StringLower", input, encoding=encoding, name=name)


def upper(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    return apply("StringUpper", input, encoding=encoding, name=name)


def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Tensor:
    """`pattern` is in RE2's syntax, and `rewrite` may name its groups as `\\1` to `\\9`."""
    return apply("RegexReplace", input, pattern, rewrite, replace_global=replace_global, name=name)


def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Tensor:
    return apply("RegexFullMatch", input, pattern, name=name)
