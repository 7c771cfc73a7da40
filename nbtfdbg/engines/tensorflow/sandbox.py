"""A graph of ours in a private session of TensorFlow's, which is far quicker than op by op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import Reach, as_our_error, reach_of
from nbtfdbg.engines.tensorflow.tables import TABLE_READS, TableCopy
from nbtfdbg.formats.attributes import encode_attr
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import AbortedError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.state.variables import Declaration
from nbtfdbg.replay.sandbox import Feeds
from nbtfdbg.runtime.observer import unwatched


class SessionSandbox:
    """Of the `feeds`, it takes the tables, which a session cannot be fed."""

    def __init__(self, graph: Graph, feeds: Feeds) -> None:
        tables = {t.op: table for t, table in feeds.items() if isinstance(table, TableCopy)}
        graph_def = GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        for op in graph.get_operations():
            if op in tables:
                graph_def.node.extend(_table_nodes(op.name, *tables[op].contents()))
            else:
                graph_def.node.append(_node_of(op))
        theirs = tf.Graph()
        with theirs.as_default():
            message = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
            try:
                tf.graph_util.import_graph_def(message, name="")
            except (ValueError, tf.errors.OpError) as error:
                raise AbortedError(None, None, str(error)) from None
        self._graph, self._session = theirs, tf.compat.v1.Session(graph=theirs)
        self._access: dict[Operation, tuple[tf.Tensor, tf.Operation, tf.Tensor]] = {}
        for op in graph.get_operations():
            if isinstance(op.definition, Declaration):
                self._access[op] = self._access_to(op)
        self._run([f"{op.name}/fill" for op in tables], {})

    def _access_to(self, variable: Operation) -> tuple[tf.Tensor, tf.Operation, tf.Tensor]:
        """A placeholder, the op that assigns it, and the variable's value."""
        with self._graph.as_default():
            handle = self._graph.get_operation_by_name(variable.name).outputs[0]
            dtype = tf.as_dtype(variable.attrs["dtype"].as_datatype_enum)
            given = tf.raw_ops.Placeholder(dtype=dtype)
            if handle.dtype != tf.resource:
                assigned = tf.raw_ops.Assign(ref=handle, value=given, validate_shape=False)
                return given, assigned.op, handle
            read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
            return given, tf.raw_ops.AssignVariableOp(resource=handle, value=given), read

    def assign(self, values: Mapping[Operation, np.ndarray]) -> None:
        # Copies, since TensorFlow may adopt a fed array's memory and then write to it.
        feeds = {self._access[op][0]: np.array(value) for op, value in values.items()}
        self._run([self._access[op][1] for op in values], feeds)

    def read(self, variables: Sequence[Operation]) -> list[np.ndarray]:
        return list(map(np.array, self._run([self._access[op][2] for op in variables], {})))

    def run(
        self, fetches: Sequence[Tensor], targets: Sequence[Operation], feeds: Feeds
    ) -> Sequence[np.ndarray]:
        arrays = {t.name: x for t, x in feeds.items() if not isinstance(x, TableCopy)}
        wanted: Sequence[Tensor | Operation] = (*fetches, *targets)
        results = self._run([each.name for each in wanted], arrays)
        return list(map(np.array, results[: len(fetches)]))

    def _run(self, wanted: Sequence[object], feeds: Mapping[Any, Any]) -> list[np.ndarray]:
        try:
            with unwatched():
                return self._session.run(wanted, feeds)
        except tf.errors.OpError as error:
            raise as_our_error(error) from None

    def close(self) -> None:
        self._session.close()


def _node_of(op: Operation) -> NodeDef:
    controls = [f"^{each.name}" for each in op.control_inputs]
    if reach_of(op) in (Reach.THE_WORLD, Reach.OTHER_WORKERS) and op.type not in TABLE_READS:
        if any(tensor.consumers() for tensor in op.outputs):
            raise AbortedError(None, op, f"{op.name} ({op.type}) cannot be run again")
        return NodeDef(name=op.name, op="NoOp", input=controls)
    declared = (each.name for each in internals.op_def_registry.get(op.type).attr)
    attrs = {name: op.attrs[name] for name in declared if name in op.attrs}
    if isinstance(op.definition, Declaration):
        attrs["shared_name"] = op.name
    return _node(op.name, op.type, [each.name for each in op.inputs] + controls, **attrs)


def _node(node: str, op_type: str, inputs: Sequence[str], /, **attrs: object) -> NodeDef:
    encoded = {name: encode_attr(value) for name, value in attrs.items()}
    return NodeDef(name=node, op=op_type, input=inputs, attr=encoded)


def _table_nodes(name: str, keys: np.ndarray, values: np.ndarray) -> list[NodeDef]:
    types = [dtypes.as_dtype(each.dtype) for each in (keys, values)]
    contents = [name, f"{name}/keys", f"{name}/values"]
    return [
        _node(name, "HashTableV2", [], key_dtype=types[0], value_dtype=types[1], shared_name=name),
        _node(contents[1], "Const", [], dtype=types[0], value=keys),
        _node(contents[2], "Const", [], dtype=types[1], value=values),
        _node(f"{name}/fill", "LookupTableImportV2", contents, Tin=types[0], Tout=types[1]),
    ]
