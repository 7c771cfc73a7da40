"""Files that hold a GraphDef, a MetaGraph or a SavedModel, binary or text, told by content."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message, text_format
from tensorboard.compat.proto import meta_graph_pb2
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from nbtfdbg.formats.files import check_has_content, replacing
from nbtfdbg.formats.messages import declare

MOST_FILE_BYTES = 2 * 2**30  # the limit of one protocol buffer

(SavedModel,) = declare(
    "saved_model",
    {
        "SavedModel": {
            1: "int64 saved_model_schema_version",
            2: "repeated tensorboard.MetaGraphDef meta_graphs",
        }
    },
    meta_graph_pb2,
)

_KINDS = (SavedModel, MetaGraphDef, GraphDef)
_FIRST_WORD = re.compile(r"^\s*(\w+)", re.MULTILINE)
_EXPORT_KERAS = (
    "Export it where Keras is installed, with keras.models.load_model(path).export(folder), "
    "and open that folder"
)
# Other formats by the bytes at some offset.
_OTHER_FORMATS = {
    (0, b"PK\3\4"): "it is a zip archive, as a .keras model is, and holds no TensorFlow graph. "
    f"{_EXPORT_KERAS}. Unpack any other archive first",
    (0, b"\x89HDF"): "it is an HDF5 (.h5) file of a Keras model or its weights, and holds no "
    f"TensorFlow graph. {_EXPORT_KERAS}",
    (4, b"TFL3"): "it is a TensorFlow Lite model, which has ops of its own. Open the SavedModel "
    "or GraphDef that it was converted from",
    (0, b"\x1f\x8b\x08"): "it is a gzip archive. Unpack it first",
}


def read_graph_file(path: Path) -> Any:
    """The message in the file. Raises `ValueError` with the cause if it holds no graph."""
    check_has_content(path)
    with path.open("rb") as file:
        start = file.read(8)
    for (offset, mark), explanation in _OTHER_FORMATS.items():
        if start.startswith(mark, offset):
            raise ValueError(explanation)
    if path.stat().st_size > MOST_FILE_BYTES:
        raise ValueError("it is over 2 GiB, which no graph file can be")
    data = path.read_bytes()
    for kind in _KINDS:
        try:
            if _has_graphs(parsed := kind.FromString(data)):
                return parsed
        except message.DecodeError:
            pass
    return _parse_text(path)


def meta_graphs_of(parsed: Any) -> list[MetaGraphDef]:
    if isinstance(parsed, GraphDef):
        return [MetaGraphDef(graph_def=parsed)]
    return [parsed] if isinstance(parsed, MetaGraphDef) else list(parsed.meta_graphs)


def _has_graphs(parsed: Any) -> bool:
    is_bare = isinstance(parsed, GraphDef)
    graphs = [parsed] if is_bare else [meta.graph_def for meta in meta_graphs_of(parsed)]
    return bool(graphs) and all(g.node and all(n.name and n.op for n in g.node) for g in graphs)


class _TensorFlowNames:
    """Text names the messages inside an `Any` as TensorFlow does, not as TensorBoard does."""

    def FindMessageTypeByName(self, name: str) -> Any:
        return descriptor_pool.Default().FindMessageTypeByName(
            name.replace("tensorflow.", "tensorboard.", 1)
        )


def _parse_text(path: Path) -> Any:
    try:
        text = path.read_text("utf-8-sig")  # all line ends become "\n", which alone ends a comment
        first = word[1] if (word := _FIRST_WORD.search(text)) else ""
        kind = next((k for k in _KINDS if first in k.DESCRIPTOR.fields_by_name), GraphDef)
        # People edit GraphDefs, so a strange field is a typo. In the rest it is a newer TensorFlow.
        parsed = text_format.Parse(
            text,
            kind(),
            descriptor_pool=_TensorFlowNames(),
            allow_unknown_field=kind is not GraphDef,
        )
    except UnicodeDecodeError:
        raise ValueError(
            "it is neither a binary graph nor UTF-8 text; it may be cut short, damaged or "
            "of another format"
        ) from None
    except RecursionError:
        raise ValueError("its text is nested too deeply") from None
    except text_format.ParseError as error:
        raise ValueError(
            "it is not a whole graph, binary or text; it may be cut short or damaged "
            f"({ascii(str(error)[:200])[1:-1]})"
        ) from None
    if not _has_graphs(parsed):
        raise ValueError("it is empty, or has a node without a name or an op")
    return parsed


def write_message(path: Path, content: Any, as_text: bool) -> None:
    with replacing(path) as file:
        if as_text:
            file.write(text_format.MessageToBytes(content))
        else:
            file.write(content.SerializeToString(deterministic=True))
