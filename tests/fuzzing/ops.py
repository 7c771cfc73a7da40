"""Every op type with hostile attributes, ranks, shapes, axes and indices.

The cases that are compared with TensorFlow give each op type inputs that it accepts. A copy of the
op is imported with one or two things changed, as it could come from a file, and is then run.
"""

import collections
import contextlib
import math
import random
import re

import numpy as np
from fuzzing import mutations
from fuzzing.target import Target, run_sealed
from support.oracle import all_cases, build_trial
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg import tf
from nbtfdbg.formats.attributes import encode_attr
from nbtfdbg.formats.graph_export import export_node
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.graph import dtypes
from nbtfdbg.ops.control.control_flow import role_of

_INPUTS_IN_A_ROW = 25  # of one op type, which share the work of finding good inputs
_MOST_ELEMENTS = 50_000
_CHOICES = ("SAME", "VALID", "EXPLICIT", "NCHW", "NHWC", "NCDHW", "REFLECT", "SYMMETRIC", "")


class Ops(Target):
    def __init__(self, folder, options):
        super().__init__(folder, options)
        self._cases = collections.defaultdict(list)
        for case in all_cases():
            for op_type in {op.type for op in _built(case)[0].get_operations() if not role_of(op)}:
                self._cases[op_type].append(case)
        self._types = sorted(filter(re.compile(options.op_types).search, self._cases))
        random.Random(0).shuffle(self._types)
        self._row = None

    def prepare(self, number):
        if self._row == (row := number // _INPUTS_IN_A_ROW):
            return
        self._row, rng = row, random.Random(row)
        op_type = self._types[row % len(self._types)]
        graph, self._feeds, self._initializer = _built(rng.choice(self._cases[op_type]))
        self._op = rng.choice([op for op in graph.get_operations() if op.type == op_type])
        plain = [tensor for tensor in self._op.inputs if _is_array(tensor)]
        # What cannot be fetched, as in a loop, is made up.
        self._values = {t: _made_up(t) for t in plain}
        with contextlib.suppress(tf.errors.OpError):
            values = run_sealed(self._session(), plain, [], self._feeds)
            self._values = dict(zip(plain, map(np.array, values)))

    def _session(self):
        session = tf.Session(graph=self._op.graph)
        if self._initializer.control_inputs:
            run_sealed(session, [], [self._initializer], self._feeds)
        return session

    def attempt(self, rng):
        op, node = self._op, export_node(self._op)
        values = {i: self._values[t] for i, t in enumerate(op.inputs) if t in self._values}
        attrs = dict(op.attrs)
        for _ in range(rng.choice((1, 1, 2, 3))):
            _change(rng, attrs, values)
        described = {i: v.tolist() if v.size < 7 else v.shape for i, v in values.items()}
        changed = {k: v for k, v in attrs.items() if v is not op.attrs[k]}
        self.trying = f"{op.type} {changed} {described}"

        graph_def, fed, handles = GraphDef(versions={"producer": 134}), {}, {}
        node.name, node.input[:] = "op", [f"input_{i}" for i in range(len(op.inputs))]
        node.ClearField("attr")
        for key, value in attrs.items():
            node.attr[key].CopyFrom(encode_attr(value))
        for index, (name, tensor) in enumerate(zip(node.input, op.inputs)):
            stated, kind = {"dtype": tensor.dtype.base_dtype}, "Placeholder"
            if index not in values:
                handles[name] = tensor
            elif rng.random() < 0.25:
                stated["value"], kind = values[index], "Const"
            else:
                fed[name] = values[index].copy()
                shape = fed[name].shape
                stated["shape"] = tf.TensorShape(rng.choice([None, shape, [None] * len(shape)]))
                if rng.random() < 0.1:  # `set_shape` can say anything
                    stated["shape"] = tf.TensorShape([rng.choice((n, 3, 2**31)) for n in shape])
            attr = {key: encode_attr(value) for key, value in stated.items()}
            graph_def.node.add(name=name, op=kind, attr=attr)
        graph_def.node.append(node)

        graph = op.graph if handles else tf.Graph()
        prefix = graph.unique_name("fuzzed") + "/"
        try:
            import_graph(graph, graph_def, prefix, handles)
        except ValueError as error:
            raise _NotImported(str(error)) from error
        copy = graph.get_operation_by_name(prefix + "op")
        feeds = {graph.get_tensor_by_name(f"{prefix}{name}:0"): x for name, x in fed.items()}
        session = self._session() if handles else tf.Session(graph=graph)
        fetches = list(filter(_is_array, copy.outputs))
        run_sealed(session, fetches, [copy], feeds | (self._feeds if handles else {}))

    def is_clear(self, error):
        is_named = isinstance(error, _NotImported) and "node " in str(error)
        return is_named or isinstance(error, tf.errors.OpError)


class _NotImported(Exception):
    pass


def _built(case):
    arrays = case.trials()[0]
    with tf.Graph().as_default() as graph:
        placeholders, _, _ = build_trial(tf, case, arrays)
        arrays = [array.astype(x.dtype.numpy) for x, array in zip(placeholders, arrays)]
        return graph, dict(zip(placeholders, arrays)), tf.global_variables_initializer()


def _is_array(tensor):
    return not tensor.dtype.is_ref and tensor.dtype not in (dtypes.resource, dtypes.variant)


def _made_up(tensor):
    shape = [2 if size is None else size for size in tensor.dims or ()]
    return np.full(shape, b"a" if tensor.dtype is dtypes.string else 1, tensor.dtype.numpy)


def _change(rng, attrs, values):
    keys = sorted(key for key, value in attrs.items() if not isinstance(value, dtypes.DType))
    chance = rng.random()
    if keys and (chance < 0.3 or not values):
        key = rng.choice(keys)
        if rng.random() < 0.05:
            del attrs[key]
        else:
            attrs[key] = _attribute(rng, attrs[key])
    elif values and chance > 0.85:  # inputs that still agree with each other get past more checks
        sizes = [size for value in values.values() for size in value.shape] or [0]
        old, new = rng.choice(sizes), rng.choice((0, 0, 1, 3, 17))
        for index, value in values.items():
            values[index] = _resized(value, [new if n == old else n for n in value.shape])
    elif values:
        index = rng.choice(sorted(values))
        values[index] = _array(rng, values[index])


def _attribute(rng, value):
    if rng.random() < 0.05:
        return rng.choice([1, 0.5, "text", [], [1.5], ["a"], [1, 2], True])
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return min(max(mutations.integer(rng, value), -(2**63)), 2**63 - 1)
    if isinstance(value, float):
        return rng.choice(mutations.REALS)
    if isinstance(value, str):
        return rng.choice([rng.choice(_CHOICES), mutations.of_text(rng, value)])
    if isinstance(value, tf.TensorShape):
        sizes = [rng.choice([None, 0, 1, 3, 2**31]) for _ in range(rng.randrange(4))]
        return tf.TensorShape(rng.choice([None, sizes, sizes]))
    if isinstance(value, list | tuple):
        items = list(value) or [0]
        index = rng.randrange(len(items))
        if isinstance(new := _attribute(rng, items[index]), type(items[index])):
            items[index] = new
        return rng.choice([items, items, items, items[1:], items + items[-1:]])
    return _array(rng, value) if isinstance(value, np.ndarray) else value


def _resized(array, shape):
    if math.prod(shape) > _MOST_ELEMENTS:
        return array
    if not array.size:
        return np.full(shape, b"" if array.dtype == object else 0, array.dtype)
    return array.take(np.arange(math.prod(shape)), mode="wrap").reshape(shape)


def _array(rng, array):
    shape, kind = list(array.shape), array.dtype.kind
    if array.size and rng.random() < (0.7 if kind in "iuO" else 0.2):
        array, place = array.copy(), rng.randrange(array.size)
        flat = array.reshape(-1)
        if kind == "O":
            flat[place] = mutations.of_bytes(rng, flat[place])
        elif kind in "iu":
            limits, number = np.iinfo(array.dtype), mutations.integer(rng, int(flat[place]))
            flat[rng.choice([place, place, ...])] = min(max(number, limits.min), limits.max)
        else:
            flat[place] = rng.choice(mutations.REALS)
        return array
    axis = rng.randrange(len(shape) or 1)
    size = rng.choice([0, 1, 2, 17, *(n + step for n in shape[axis:][:1] for step in (-1, 1))])
    before, after = shape[:axis], shape[axis + 1 :]
    resized = [*before, max(size, 0), *after]
    others = [[], before + after, [*shape, 1], [2, *shape], shape[::-1], [1] * 9]
    return _resized(array, rng.choice([resized, rng.choice(others)]))
