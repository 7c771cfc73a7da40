import random
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from nbtfdbg import op_selector as ours
from nbtfdbg import tf


@pytest.fixture
def theirs(real_tf):
    from tensorflow.python.ops import op_selector

    return op_selector


@pytest.fixture
def g():
    p, a, k = tf.placeholder(tf.float32, name="p"), tf.constant(1.0, name="a"), tf.no_op("k")
    b = tf.add(p, a, name="b")
    c = tf.multiply(b, b, name="c")
    with tf.control_dependencies([k]):
        d = tf.negative(c, name="d")
    sg = tf.stop_gradient(d, name="sg")
    return SimpleNamespace(p=p, a=a, k=k, b=b, c=c, d=d, sg=sg, e=tf.add(sg, a, name="e"))


def names(elements):
    return [element.name for element in elements]


def words(elements):
    return " ".join(sorted(names(elements)))


def random_graph(tf, rng):
    tensors = [tf.placeholder(tf.float32, [2]) for _ in range(2)] + [tf.constant([1.0, 2.0])]
    for _ in range(18):
        a, b = rng.choice(tensors), rng.choice(tensors)
        awaited = [each.op for each in rng.sample(tensors, rng.choice([0, 0, 1, 2]))]
        makers = [
            lambda a, b: a * b,
            lambda a, b: tf.floor(a) + tf.stop_gradient(b),
            lambda a, b: tf.stack(tf.unstack(a)[::-1]),
            lambda a, b: tf.placeholder_with_default(a, [2]),
            lambda a, b: tf.cond(a[0] > 0, lambda: -a, lambda: b),
            lambda a, b: tf.while_loop(lambda v: v[0] < 9, lambda v: v + b, [a]),
        ]
        with tf.control_dependencies(awaited):
            tensors.append(rng.choice(makers)(a, b))


def outcomes(module, graph, seed):
    """Every function's answers, by name, to questions that depend only on the seed."""
    rng = random.Random(seed)
    ops = sorted(graph.get_operations(), key=lambda op: op.name)
    tensors = [tensor for op in ops for tensor in op.outputs]
    yield words(module.get_tensors(graph)), words(module.make_list_of_op(graph))
    yield [(module.is_differentiable(op), names(module.graph_inputs(op))) for op in ops]
    for _ in range(25):
        some_ops, some_tensors = rng.choices(ops, k=3), rng.choices(tensors, k=3)
        assert module.get_unique_graph(some_ops + some_tensors) is graph
        yield names(module.get_generating_ops(some_tensors))
        yield words(module.get_consuming_ops(some_tensors))
        yield names(module.make_list_of_t(some_ops + some_tensors, ignore_ops=True))
        yield names(module.make_list_of_op(some_ops + some_tensors, check_graph=False))
        yield names(module.concatenate_unique(some_ops[:], rng.choices(ops, k=40)))
        yield words(
            module.get_backward_walk_ops(
                rng.choice([some_ops, set(some_ops), some_tensors, some_tensors[0]]),
                inclusive=rng.random() < 0.5,
                within_ops=rng.choice([None, None, [], rng.sample(ops, len(ops) * 9 // 10)]),
                within_ops_fn=rng.choice([None, lambda op: op.type != "Mul"]),
                stop_at_ts=rng.sample(tensors, rng.choice([0, 8])),
                control_inputs=rng.random() < 0.5,
                only_differentiable=rng.random() < 0.3,
            )
        )
        yield module.show_path(rng.choice(ops), some_tensors, rng.sample(tensors, 4))
        visited, users = set(rng.sample(ops, 3)), defaultdict(set)
        forbidden = rng.choice([None, [], rng.sample(ops, 3), some_tensors])
        try:
            start, adds = rng.choice([*ops, *tensors]), rng.random() < 0.5
            yield words(module.map_subgraph(start, [], forbidden, visited, users, adds))
        except module.UnliftableError as error:
            yield str(error).rpartition(": ")[2]
        yield words(visited), {op.name: words(each) for op, each in users.items()}


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_agree_with_tensorflow(real_tf, theirs, seed):
    with real_tf.Graph().as_default() as built:
        random_graph(real_tf, random.Random(seed))
    with real_tf.Graph().as_default() as graph:  # a file lists control inputs in its own order
        real_tf.import_graph_def(built.as_graph_def(), name="")
    tf.import_graph_def(tf.GraphDef.FromString(built.as_graph_def().SerializeToString()), name="")
    expected = list(outcomes(theirs, graph, seed))
    assert list(outcomes(ours, tf.get_default_graph(), seed)) == expected
    assert list(outcomes(ours, graph, seed)) == expected


def test_differentiable_means_that_the_type_has_a_rule(theirs):
    yes = "Add AddV2 Mul Neg Cast PlaceholderWithDefault Floor Round Sign ArgMax Ceil Enter Switch"
    no = "Const Placeholder NoOp StopGradient Shape ZerosLike Greater"
    for types, expected in ((yes, True), (no, False)):
        for type in types.split():
            op = SimpleNamespace(type=type, op_def=SimpleNamespace(name=type))
            assert ours.is_differentiable(op) is theirs.is_differentiable(op) is expected, type


@pytest.mark.parametrize("seed", range(3))
def test_forward_walks_mirror_backward_ones(seed):
    rng = random.Random(seed)
    random_graph(tf, rng)
    ops = tf.get_default_graph().get_operations()
    for control in (False, True):
        behind = {op: set(ours.get_backward_walk_ops(op, control_inputs=control)) for op in ops}
        for source, target in (rng.sample(ops, 2) for _ in range(20)):
            ahead = {op for op in ops if source in behind[op]}
            assert set(ours.get_forward_walk_ops(source, control_outputs=control)) == ahead
            between = ours.get_ops_between(source, target, control_inputs=control)
            assert set(between) == ahead & behind[target]


def test_walks_on_the_example(g):
    assert names(ours.get_backward_walk_ops(g.e)) == ["e", "sg", "a", "d", "c", "b", "p"]
    assert words(ours.get_backward_walk_ops((t for t in [g.d, g.b]), inclusive=False)) == "a c p"
    assert words(ours.get_backward_walk_ops(g.d, within_ops=[c.op for c in [g.c]])) == ""
    assert ours.get_backward_walk_ops([]) == ours.get_forward_walk_ops([]) == []
    assert names(ours.get_forward_walk_ops(g.b)) == ["c", "d", "sg", "e"]
    assert words(ours.get_forward_walk_ops(g.b.op, False, stop_at_ts=[g.d])) == "c d"
    assert names(ours.get_ops_between(g.p, g.d)) == ["b", "c", "d"]
    assert names(ours.get_ops_between([g.p.op], [g.d], inclusive=False)) == ["b", "c"]


def test_map_subgraph_stops_at_its_sources(g):
    for source in (g.b, g.b.op):
        visited, users = set(), defaultdict(set)
        assert not ours.map_subgraph(g.d, [source], None, visited, users, False)
        assert words(visited) == "c d k" and users[g.b.op] == {g.c.op}
        with pytest.raises(ours.UnliftableError, match=r"d \(Neg\) <- k \(NoOp\)") as caught:
            ours.map_subgraph(g.d, [source], [g.k], set(), defaultdict(set), True)
    assert caught.value.ag_pass_through and ours.UnliftableError.__bases__ == (Exception,)
    assert ours.map_subgraph(g.d, [], None, set(), defaultdict(set), True) == {g.p}
    assert ours.show_path(g.p, g.d, [g.b]) == "??"


def test_selection():
    for name in ("a", "a/x", "a/b/x", "ab/x", "a.b/y"):
        tf.no_op(name + "/")
    graph = tf.constant(1, name="a/c").graph
    assert names(ours.select_ops(graph, scope="a/")) == ["a", "a/x", "a/b/x", "a/c"]
    assert names(ours.select_ops(graph, scope="a.b")) == ["a.b/y"]
    assert names(ours.select_ops(graph, name="b/x$", type="NoOp")) == ["a/b/x", "ab/x"]
    assert names(ours.select_ops(graph.get_operations()[1:], type={"Const", "Add"})) == ["a/c"]


def test_small_functions(g):
    graph, variable = g.p.graph, tf.Variable(1.0)
    assert all(map(ours.is_iterable, ["ab", {}, iter(()), np.zeros(1)]))
    assert not any(map(ours.is_iterable, [g.p, g.k, graph, variable, list, None, np.zeros(())]))
    items = [1, 1, 2]
    assert ours.concatenate_unique(items, [2, 3, 3, 0]) is items and items == [1, 1, 2, 3, 0]
    assert ours.check_graphs() is ours.check_graphs(SimpleNamespace(graph=None), g.p, g.k) is None
    assert ours.get_unique_graph(graph) is graph
    assert ours.get_unique_graph([], none_if_empty=True) is None
    assert ours.make_list_of_t(graph)[:3] == [g.p, g.a, g.b] and ours.make_list_of_t(()) == []
    assert ours.make_list_of_op(op for op in [g.k, g.k]) == [g.k, g.k]
    assert ours.make_list_of_t([variable, "p:0", g.p], check_graph=False) == [g.p]
    assert ours.get_consuming_ops([g.sg, g.b, g.a]) == [g.e.op, g.c.op, g.b.op]


REFUSALS = {
    TypeError: [
        lambda s, g: s.concatenate_unique([], [[]]),
        lambda s, g: s.get_tensors(g.p),
        lambda s, g: s.get_generating_ops(g.p.op),
        lambda s, g: s.get_generating_ops(g.p.graph),
        lambda s, g: s.get_unique_graph(g.p),
        lambda s, g: s.get_unique_graph([g.variable]),
        lambda s, g: s.get_unique_graph([g.p], check_types=type(g.p.op)),
        lambda s, g: s.get_unique_graph([g.p], check_types=[type(g.p)]),
        lambda s, g: s.make_list_of_op(g.p.graph, allow_graph=False),
        lambda s, g: s.make_list_of_op([g.p.op, g.p]),
        lambda s, g: s.make_list_of_op([3], ignore_ts=True),
        lambda s, g: s.make_list_of_t(None),
        lambda s, g: s.make_list_of_t("p:0"),
        lambda s, g: s.make_list_of_t(g.variable),
        lambda s, g: s.get_backward_walk_ops([g.p, g.p.op]),
        lambda s, g: s.get_backward_walk_ops(g.p.graph),
        lambda s, g: s.get_backward_walk_ops(g.p, stop_at_ts=[g.p.op]),
    ],
    ValueError: [
        lambda s, g: s.check_graphs(g.p, g.other),
        lambda s, g: s.get_unique_graph([]),
        lambda s, g: s.make_list_of_t([g.p, g.other]),
    ],
    AttributeError: [
        lambda s, g: s.is_differentiable(g.p),
        lambda s, g: s.graph_inputs(g.p),
        lambda s, g: s.check_graphs(g.p.graph),
    ],
}


def test_refusals_are_of_the_same_kinds_as_tensorflows(real_tf, theirs):
    for api, module in ((real_tf, theirs), (tf, ours)):
        with api.Graph().as_default():
            g = SimpleNamespace(other=api.constant(1))
        with api.Graph().as_default():
            g.p, g.variable = api.placeholder(api.float32), api.Variable(1.0)
            for kind, calls in REFUSALS.items():
                for call in calls:
                    with pytest.raises(kind):
                        call(module, g)


def test_a_deep_and_wide_graph_costs_a_few_looks_at_each_op():
    first = last = tf.placeholder(tf.float32)
    for _ in range(3000):
        last = last * last + first
    looks = []
    found = ours.get_backward_walk_ops(last, within_ops_fn=lambda op: not looks.append(op))
    assert len(found) == len(looks) + 1 == len(ours.get_ops_between(first.op, last)) == 6001
    assert ours.map_subgraph(last, [], None, set(), defaultdict(set), True) == {first}
    assert ours.show_path(found[-1], last, []).count("<-") == 5999
