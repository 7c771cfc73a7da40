"""Graph files, MetaGraphs and SavedModels: each is loaded, and then what loaded is run."""

import contextlib

import numpy as np
from fuzzing import mutations
from fuzzing.readers import mutated_checkpoint, mutated_text
from fuzzing.target import Files, run_sealed, unchecked_allocation
from google.protobuf import text_format
from support.dumps import log_model
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.formats.graph_files import SavedModel

_INT = "attr { key: 'T' value { type: DT_INT32 } }"


def _function(name, result_type, node, output):
    return f"""function {{
      signature {{
        name: '{name}' input_arg {{ name: 'x' type: DT_INT32 }}
        output_arg {{ name: 'y' type: {result_type} }}
      }}
      node_def {{ name: 'n' {node} }}
      ret {{ key: 'y' value: 'n:{output}:0' }}
    }}"""


def _names(**functions):
    return " ".join(
        f"attr {{ key: '{key}' value {{ func {{ name: '{name}' }} }} }}"
        for key, name in functions.items()
    )


_CALL = f"op: 'PartitionedCall' input: 'x' {_names(f='twice')}"
# Our exporter writes calls inlined, so this seed is spelled out.
_CALLS = f"""
node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_INT32 }} }} }}
node {{ name: 'call' op: 'outer' input: 'x' }}
node {{ name: 'loop' op: 'While' input: 'call' {_names(cond="less", body="outer")} }}
node {{ name: 'if' op: 'If' input: ['x', 'loop'] {_names(then_branch="outer", else_branch="twice")}
        attr {{ key: 'Tcond' value {{ type: DT_INT32 }} }} }}
library {{
  {_function("twice", "DT_INT32", f"op: 'Add' input: ['x', 'x'] {_INT}", "z")}
  {_function("less", "DT_BOOL", f"op: 'Less' input: ['x', 'x'] {_INT}", "z")}
  {_function("outer", "DT_INT32", _CALL, "output")}
}}
versions {{ producer: 134 }}
"""


class GraphFiles(Files):
    def write_seeds(self, root):
        model = log_model()
        tf.train.Saver().save(model.session, str(root / "meta" / "model"))
        tf.saved_model.simple_save(model.session, root / "saved", {"x": model.x}, {"y": model.loss})
        with tf.Graph().as_default() as graph:
            x = tf.placeholder(tf.float32, [2, 2], name="x")
            grown = tf.tile(tf.fill([2, 2], 1.0) + tf.range(2.0), [2, 1])
            rows = tf.map_fn(lambda row: row * 2, tf.concat([grown, x], 0))
            tf.cond(x[0, 0] > 0, lambda: tf.pad(rows, [[1, 0], [0, 1]]), lambda: rows)
        calls = text_format.Parse(_CALLS, GraphDef())
        for name, graph_def in {"flow": graph.as_graph_def(), "calls": calls}.items():
            tf.train.write_graph(graph_def, root / name, "graph.pb", as_text=False)
        tf.train.write_graph(calls, root / "text", "graph.pbtxt")

    def choose(self, rng, files):
        return rng.choices(files, [8 if p.suffix in (".pb", ".meta") else 1 for p in files])[0]

    def mutated(self, rng, path):
        kinds = {"graph.pb": GraphDef, "model.meta": MetaGraphDef, "saved_model.pb": SavedModel}
        if path.name in kinds:
            return mutations.of_encoded(rng, path.read_bytes(), kinds[path.name])
        return (mutated_text if path.suffix == ".pbtxt" else mutated_checkpoint)(rng, path)

    def read(self, folder, rng):
        model = nbtfdbg.load(folder)
        assert model.variables is not None and model.unsupported_ops is not None
        ops = model.graph.get_operations()
        feeds = {
            x: np.ones([min(size or 2, 4) for size in x.dims or ()][:8], x.dtype.numpy)
            for x in (op.outputs[0] for op in ops if op.type == "Placeholder")
            if x.dtype.is_numeric
        }
        used = {producer for op in ops for producer in op.control_inputs}
        used |= {tensor.op for op in ops for tensor in op.inputs}
        for op in [op for op in ops if op not in used][-8:]:
            with _ordinary_failure():
                run_sealed(model.session, op.outputs, [op], feeds)


@contextlib.contextmanager
def _ordinary_failure():
    """A graph that loads may fail to run. Running out of memory is for the fuzzer to judge."""
    try:
        yield
    except tf.errors.OpError as error:
        if unchecked_allocation(error):
            raise
