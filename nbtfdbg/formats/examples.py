"""`Example` messages, which TensorBoard does not ship."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import DecodeError

from nbtfdbg.formats.messages import declare

BytesList, FloatList, Int64List, Feature, Features, Example = declare(
    "examples",
    {
        "BytesList": {1: "repeated bytes value"},
        "FloatList": {1: "repeated float value"},
        "Int64List": {1: "repeated int64 value"},
        "Feature": {
            1: "oneof kind BytesList bytes_list",
            2: "oneof kind FloatList float_list",
            3: "oneof kind Int64List int64_list",
        },
        "Features": {1: "map Feature feature"},
        "Example": {1: "Features features"},
    },
)


def read_features(serialized: bytes) -> Any:
    """The map from names to `Feature` messages. Raises `ValueError` if this is no `Example`."""
    try:
        return Example.FromString(serialized).features.feature
    except DecodeError:
        raise ValueError("is not a serialized Example") from None
