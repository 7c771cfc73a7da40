"""A graph with its collections, to and from a `MetaGraphDef`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.meta_graph_pb2 import CollectionDef, MetaGraphDef
from tensorboard.compat.proto.variable_pb2 import VariableDef

from nbtfdbg.formats.graph_files import meta_graphs_of, read_graph_file, write_message
from nbtfdbg.formats.meta_graphs import choose_by_tags, import_collections
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runtime.model import opening
from nbtfdbg.tf._api.saving.graph_defs import import_graph_def
from nbtfdbg.tf._api.state.variables import Variable

# The collections in which TensorFlow expects a variable's description, and not just its name.
_VARIABLE_COLLECTIONS = (
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.GLOBAL_STEP,
)


def write_graph(
    graph_or_graph_def: Any, logdir: str | os.PathLike[str], name: str, as_text: bool = True
) -> str:
    is_graph = isinstance(graph_or_graph_def, Graph)
    content = graph_or_graph_def.as_graph_def() if is_graph else graph_or_graph_def
    write_message(Path(logdir, name), content, as_text)
    return os.path.join(logdir, name)


def export_meta_graph(
    filename: str | os.PathLike[str] | None = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Iterable[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    *,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
) -> MetaGraphDef:
    """The last three options only make TensorFlow's files smaller or larger, and do nothing."""
    graph = graph or get_default_graph()
    meta = MetaGraphDef(
        meta_info_def=meta_info_def,
        graph_def=graph.as_graph_def() if graph_def is None else graph_def,
        saver_def=saver_def,
    )
    for node in meta.graph_def.node if clear_devices else ():
        node.device = ""
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        if items := graph.get_collection(key):
            try:
                meta.collection_def[key].CopyFrom(_collection_def(key, items))
            except (AttributeError, TypeError, ValueError):
                warnings.warn(f"The collection {key!r} cannot be saved; left out.", stacklevel=2)
    if filename is not None:
        write_message(Path(filename), meta, as_text)
    return meta


def _collection_def(key: str, items: list[Any]) -> CollectionDef:
    if key in (*_VARIABLE_COLLECTIONS, GraphKeys.SAVERS):
        return CollectionDef(
            bytes_list={"value": [x.to_proto().SerializeToString() for x in items]}
        )
    if isinstance(items[0], Tensor | Operation | Variable):
        return CollectionDef(node_list={"value": [item.name for item in items]})
    if isinstance(items[0], str | bytes):
        return CollectionDef(bytes_list={"value": map(os.fsencode, items)})
    kind = "int64_list" if isinstance(items[0], int) else "float_list"
    return CollectionDef(**{kind: {"value": items}})


def read_meta_graph(path: str | os.PathLike[str]) -> MetaGraphDef:
    Path(path).stat()  # a missing file is an OSError
    with opening(path):
        return choose_by_tags(meta_graphs_of(read_graph_file(Path(path))), None)


def add_meta_graph(
    meta: MetaGraphDef, import_scope: str | None, input_map: Mapping[str, Any] | None = None
) -> str:
    """Adds the graph and its collections to the default graph, and gives their names' prefix."""
    graph = get_default_graph()
    scope = graph.unique_name(import_scope) if import_scope else graph.get_name_scope()
    has_namesake = {op.name for op in graph.get_operations()}.intersection
    if not scope and has_namesake(node.name for node in meta.graph_def.node):
        scope = graph.unique_name("import")
        warnings.warn(
            f"The graph already has ops with the file's names, so the file's go under {scope}/. "
            "Call tf.reset_default_graph() first to keep their names.",
            stacklevel=3,
        )
    prefix = f"{scope}/" if scope else ""
    import_graph_def(meta.graph_def, input_map, name=prefix)
    variables: dict[str, Variable] = {}

    def variable(serialized: bytes) -> Variable:
        proto = VariableDef.FromString(serialized)
        return variables.setdefault(proto.variable_name, Variable.from_proto(proto, scope))

    plain = meta.collection_def.keys() - {GraphKeys.SAVERS, "cond_context", "while_context"}
    decoders: dict[str, Any] = dict.fromkeys(plain, bytes)
    import_collections(
        graph, meta, prefix, decoders | dict.fromkeys(_VARIABLE_COLLECTIONS, variable)
    )
    return prefix
