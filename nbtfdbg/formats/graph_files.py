"""Reading a `GraphDef` from a binary or text file."""

from __future__ import annotations

from pathlib import Path

from google.protobuf import message, text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

MOST_FILE_BYTES = 2 * 2**30  # the limit of one protocol buffer


def read_graph_def(path: Path) -> GraphDef:
    """Raises `ValueError` with the cause if the file holds no graph."""
    if path.stat().st_size > MOST_FILE_BYTES:
        raise ValueError("it is over 2 GiB, which no GraphDef can be")
    data = path.read_bytes()
    if not data.strip():
        raise ValueError("it is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, not the file itself; run `git lfs pull`")
    try:
        graph_def = GraphDef.FromString(data)
        if graph_def.node and all(node.name and node.op for node in graph_def.node):
            return graph_def
    except message.DecodeError:
        pass
    return _parse_text(data)


def _parse_text(data: bytes) -> GraphDef:
    try:
        graph_def = text_format.Parse(data.decode("utf-8-sig"), GraphDef())
    except UnicodeDecodeError:
        raise ValueError(
            "it is neither a binary GraphDef nor UTF-8 text; it may be cut short, damaged or "
            "of another format"
        ) from None
    except RecursionError:
        raise ValueError("its text is nested too deeply") from None
    except text_format.ParseError as error:
        raise ValueError(
            f"it is not a whole GraphDef, binary or text ({str(error)[:200]})"
        ) from None
    if not graph_def.node:
        raise ValueError("it has no nodes")
    return graph_def
