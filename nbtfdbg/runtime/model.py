"""Opening a model that was saved to disk."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef, TensorInfo

from nbtfdbg.formats import graph_export  # noqa: F401 (makes `Graph.as_graph_def` work)
from nbtfdbg.formats.checkpoint_reader import CheckpointReader
from nbtfdbg.formats.graph_files import SavedModel, meta_graphs_of, read_graph_file
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.formats.meta_graphs import choose_by_tags, import_collections
from nbtfdbg.formats.model_paths import find_checkpoint, find_model
from nbtfdbg.formats.node_records import split_tensor_name
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.kernels.memory import within_memory
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor
from nbtfdbg.runtime.restoring import Restorer, declarations
from nbtfdbg.runtime.session import Session

_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VARIABLE_KEY_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


@dataclass(frozen=True)
class Signature:
    """One entry point of a model. A ragged value is a tuple of its tensors."""

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    _session: Session = field(repr=False)

    def __call__(self, /, **arrays: Any) -> dict[str, Any]:
        if unknown := sorted(arrays.keys() - self.inputs.keys()):
            raise TypeError(f"This signature takes {sorted(self.inputs)}, not {unknown}.")
        feeds = {self.inputs[key]: value for key, value in arrays.items()}
        return self._session.run(dict(self.outputs), feeds)


@dataclass(frozen=True)
class Model:
    """A loaded graph, and a session in which its variables are restored."""

    graph: Graph
    session: Session
    signatures: Mapping[str, Signature] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, np.ndarray | None]:
        """A copy of each variable's present value by name, or None if it has none."""
        executor = self.session.open_executor()
        with executor.turn:
            arrays = {op.name: executor.state.variable(op).array for op in declarations(self.graph)}
            return {name: None if a is None else a.copy() for name, a in arrays.items()}

    @property
    def unsupported_ops(self) -> dict[str, list[str]]:
        """The names of the nodes that cannot run here, by op type."""
        names: dict[str, list[str]] = {}
        for op in self.graph.get_operations():
            if op.definition is None:
                names.setdefault(op.type, []).append(op.name)
        return dict(sorted(names.items()))


def load(
    path: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str] | None = None,
    tags: Iterable[str] | None = None,
) -> Model:
    """Opens a GraphDef, a MetaGraph, a SavedModel or a checkpoint.

    `checkpoint` gives the variables other values than those that lie with the graph, and `tags`
    chooses among a SavedModel's graphs. Ops that nbtfdbg lacks matter only if a run needs them.
    """
    file, prefix = find_model(Path(path).expanduser())
    if checkpoint is not None:
        prefix = find_checkpoint(Path(checkpoint).expanduser())
    graph = Graph()
    session = Session(graph=graph)
    with opening(file or path):
        if file is None:
            assert prefix is not None
            _add_saved_tensors(session, CheckpointReader(prefix))
            return Model(graph, session)
        parsed = read_graph_file(file)
        meta = choose_by_tags(meta_graphs_of(parsed), tags)
        import_graph(graph, meta.graph_def)
        import_collections(graph, meta, "", {})
        restorer = Restorer(session.open_executor(), meta)
        if isinstance(parsed, SavedModel):
            restorer.restore_saved_model(file.parent, prefix)
        elif prefix is not None:
            restorer.restore(prefix)
    return Model(graph, session, _signatures(meta, session))


@contextlib.contextmanager
def opening(path: str | os.PathLike[str]) -> Iterator[None]:
    """Names the file in whatever goes wrong with it."""
    try:
        with within_memory():
            yield
    except (ValueError, MemoryError, OpError) as error:
        cause = error.message if isinstance(error, OpError) else str(error)
        raise ValueError(f"Cannot open {path}: {cause.rstrip('.')}.") from None


def _add_saved_tensors(session: Session, reader: CheckpointReader) -> None:
    """A checkpoint without a graph opens as a graph of nothing but variables."""
    for key, dtype in reader.get_variable_to_dtype_map().items():
        if key == _OBJECT_GRAPH_KEY or dtype is dtypes.variant:
            continue
        value, name = reader.read(key), key.removesuffix(_VARIABLE_KEY_SUFFIX)
        attrs = {"dtype": dtype, "shape": TensorShape(value.shape)}
        op = session.graph.add_op(name, "VariableV2", [], [], attrs, [dtype.as_ref])
        op.outputs[0].dims = value.shape
        session.open_executor().state.variable(op).assign(value)


def _signatures(meta: MetaGraphDef, session: Session) -> dict[str, Signature]:
    signatures = {}
    for key, stated in sorted(meta.signature_def.items()):
        if key.startswith("__saved_model_"):  # these name an op for the loader
            continue
        try:
            inputs, outputs = (
                {name: tensors_of(session.graph, info) for name, info in sorted(side.items())}
                for side in (stated.inputs, stated.outputs)
            )
            signatures[key] = Signature(inputs, outputs, session)
        except (KeyError, ValueError) as error:
            warnings.warn(f"The signature {key!r} is left out. {error.args[0]}", stacklevel=3)
    return signatures


def tensors_of(graph: Graph, info: TensorInfo) -> Tensor | SparseTensor | tuple[Any, ...]:
    def named(name: str) -> Tensor:
        return graph.get_tensor_by_name("{}:{}".format(*split_tensor_name(name)))

    if info.HasField("composite_tensor"):
        return tuple(tensors_of(graph, part) for part in info.composite_tensor.components)
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return SparseTensor(*(named(getattr(info.coo_sparse, f"{p}_tensor_name")) for p in parts))
    return named(info.name)
