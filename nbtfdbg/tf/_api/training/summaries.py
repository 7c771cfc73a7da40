"""Summaries for TensorBoard. Like any op, one runs only when a run's fetches need it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from tensorboard.compat.proto.summary_pb2 import SummaryMetadata

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, convert, name_scope

Collections = Iterable[Any] | None


def _as_scope(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).lstrip("/")


def _summary(
    op_type: str,
    name: str,
    family: str | None,
    collections: Collections,
    *inputs: Any,
    **attrs: Any,
) -> Tensor:
    """The tag is the op's name. TensorBoard groups tags by their first part, so a family leads."""
    prefix = f"{_as_scope(family)}/" if family else ""
    with name_scope(prefix + _as_scope(name) or None, op_type, inputs) as scope:
        summary = apply(op_type, prefix + scope.rstrip("/"), *inputs, name=scope, **attrs)
    keys = [GraphKeys.SUMMARIES] if collections is None else collections
    summary.graph.add_to_collections(keys, summary)
    return summary


def scalar(
    name: str, tensor: Any, collections: Collections = None, family: str | None = None
) -> Tensor:
    return _summary("ScalarSummary", name, family, collections, tensor)


def histogram(
    name: str, values: Any, collections: Collections = None, family: str | None = None
) -> Tensor:
    """A run that needs it raises `InvalidArgumentError` if `values` holds NaN or Inf."""
    return _summary("HistogramSummary", name, family, collections, values)


def image(
    name: str,
    tensor: Any,
    max_outputs: int = 3,
    collections: Collections = None,
    family: str | None = None,
) -> Tensor:
    """The first images of a `[batch, height, width, channels]` tensor. NaN and Inf show red."""
    return _summary("ImageSummary", name, family, collections, tensor, max_images=max_outputs)


def tensor_summary(
    name: str,
    tensor: Any,
    summary_description: str | None = None,
    collections: Collections = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Tensor:
    metadata = SummaryMetadata()
    if summary_metadata is not None:
        metadata.ParseFromString(summary_metadata.SerializeToString())
    metadata.MergeFrom(
        SummaryMetadata(summary_description=summary_description, display_name=display_name)
    )
    serialized = metadata.SerializeToString()
    return _summary("TensorSummaryV2", name, family, collections, tensor, serialized)


def text(name: str, tensor: Any, collections: Collections = None) -> Tensor:
    metadata = SummaryMetadata(plugin_data={"plugin_name": "text"})
    strings = convert(tensor, dtypes.string)
    return tensor_summary(name, strings, collections=collections, summary_metadata=metadata)


def merge(
    inputs: Iterable[Any], collections: Collections = None, name: str | None = None
) -> Tensor:
    inputs, name = list(inputs), name and _as_scope(name)
    if not inputs:
        raise ValueError("There are no summaries to merge.")
    with name_scope(name, "Merge", inputs):
        merged = apply("MergeSummary", inputs, name=name)
    merged.graph.add_to_collections(collections or [], merged)
    return merged


def merge_all(
    key: Any = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """All the summaries of a collection as one, or None if there are none."""
    summaries = get_default_graph().get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None
