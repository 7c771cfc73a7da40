"""Walks and selections over a graph, as in TensorFlow's `op_selector`, in linear time.

Only members that TensorFlow's graphs also have are used, and ops, tensors and graphs are told
apart by those members. Tensors are compared by `id`, since TensorFlow's may refuse `hash` and `==`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, MutableSet
from typing import Any

from nbtfdbg.graph import registry
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor

__all__ = [
    "UnliftableError",
    "check_graphs",
    "concatenate_unique",
    "get_backward_walk_ops",
    "get_consuming_ops",
    "get_forward_walk_ops",
    "get_generating_ops",
    "get_ops_between",
    "get_tensors",
    "get_unique_graph",
    "graph_inputs",
    "is_differentiable",
    "is_iterable",
    "make_list_of_op",
    "make_list_of_t",
    "map_subgraph",
    "select_ops",
    "show_path",
]

Predicate = Callable[[Operation], bool]
Step = Callable[[Operation], Iterable[Operation]]

# Of a graph, a session, a monitored session, a `tf.function` and a concrete function.
_GRAPH_MEMBERS = (
    "get_operations",
    "make_callable",
    "run_step_fn",
    "get_concrete_function",
    "function_def",
)

# TensorFlow has a gradient rule for these and our definitions need none: their gradient is zero,
# or they are parts of a loop, which is differentiated as a whole.
_COUNTED_AS_DIFFERENTIABLE = {
    *("ArgMax", "ArgMin", "Ceil", "Floor", "FloorDiv", "Rint", "Round", "TruncateDiv"),
    *("Enter", "Exit", "LoopCond", "NextIteration", "RefEnter", "RefExit", "RefNextIteration"),
}


class UnliftableError(Exception):
    """A tensor depends on an op that `map_subgraph` was told not to reach."""

    ag_pass_through = True  # asks AutoGraph to leave the error as it is


def _is_tensor(obj: Any) -> bool:
    return hasattr(type(obj), "consumers") and hasattr(obj, "value_index")


def _is_op(obj: Any) -> bool:
    return hasattr(type(obj), "get_attr") and hasattr(obj, "control_inputs")


def _is_graph(obj: Any) -> bool:
    """Also true of a session or a function, which stands for its graph."""
    return any(hasattr(type(obj), member) for member in _GRAPH_MEMBERS)


def _graph_of(obj: Any) -> Graph:
    if hasattr(obj, "get_concrete_function"):
        if getattr(obj, "input_signature", None) is None:
            raise TypeError(
                "A tf.function with no input_signature has a graph for each kind of argument. "
                "Pass function.get_concrete_function(*arguments)."
            )
        obj = obj.get_concrete_function()
    return getattr(obj, "graph", obj)


def _op_of(element: Any) -> Operation:
    return element.op if _is_tensor(element) else element


def is_iterable(obj: Any) -> bool:
    """Whether `iter` accepts `obj`. A tensor never counts as iterable."""
    if _is_tensor(obj):
        return False
    try:
        iter(obj)
    except Exception:
        return False
    return True


def is_differentiable(op: Operation) -> bool:
    """Whether the op's type has a gradient rule, even one that gives no gradient."""
    definition = registry.lookup(op.type)
    return op.type in _COUNTED_AS_DIFFERENTIABLE or bool(
        definition and definition.is_differentiable
    )


def concatenate_unique(la: list[Any], lb: Iterable[Any]) -> list[Any]:
    """Appends to `la` the items of `lb` that it lacks, and returns `la`."""
    present = set(la)
    la.extend([item for item in dict.fromkeys(lb) if item not in present])
    return la


def graph_inputs(op: Operation) -> list[Operation]:
    """The producer of each input, then the control inputs."""
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def get_tensors(graph: Graph) -> list[Tensor]:
    """Every output of every op, in the order they were made."""
    if not _is_graph(graph):
        raise TypeError(f"get_tensors takes a graph, not {graph!r:.80}.")
    return [tensor for op in _graph_of(graph).get_operations() for tensor in op.outputs]


def get_generating_ops(ts: Any) -> list[Operation]:
    """The producer of each tensor."""
    return [tensor.op for tensor in make_list_of_t(ts, allow_graph=False)]


def get_consuming_ops(ts: Any) -> list[Operation]:
    """The ops that take any of the tensors as an input, each once."""
    tensors = make_list_of_t(ts, allow_graph=False)
    return list(dict.fromkeys(op for tensor in tensors for op in tensor.consumers()))


def check_graphs(*args: Any) -> None:
    """Raises `ValueError` unless every `.graph` that is not None is the same graph."""
    graphs = [(place, item.graph) for place, item in enumerate(args) if item.graph is not None]
    for place, graph in graphs:
        if graph is not graphs[0][1]:
            raise ValueError(f"args[{place}] is in another graph than args[{graphs[0][0]}].")


def get_unique_graph(tops: Any, check_types: Any = None, none_if_empty: bool = False) -> Any:
    """The one graph that all of the ops and tensors are in."""
    if _is_graph(tops):
        return _graph_of(tops)
    if not is_iterable(tops):
        raise TypeError(f"Expected a graph or a collection of ops and tensors, not {tops!r:.80}.")
    graph = None
    for element in tops:
        if check_types is None and not (_is_op(element) or _is_tensor(element)):
            raise TypeError(f"{element!r:.80} is neither an op nor a tensor.")
        if check_types is not None and not isinstance(element, check_types):
            raise TypeError(f"{element!r:.80} is not an instance of {check_types}.")
        if graph is not None and element.graph is not graph:
            raise ValueError(f"{element!r:.80} is in another graph than the elements before it.")
        graph = element.graph
    if graph is None and not none_if_empty:
        raise ValueError("An empty collection belongs to no graph.")
    return graph


def make_list_of_t(
    ts: Any, check_graph: bool = True, allow_graph: bool = True, ignore_ops: bool = False
) -> list[Tensor]:
    """A new list from a tensor, a collection of tensors or a graph."""
    if _is_graph(ts) and allow_graph:
        return get_tensors(ts)
    return _list_of(ts, _is_tensor, "tensors", check_graph, ignore_ops)


def make_list_of_op(
    tops: Any, check_graph: bool = True, allow_graph: bool = True, ignore_ts: bool = False
) -> list[Operation]:
    """A new list from an op, a collection of ops or a graph."""
    if _is_graph(tops) and allow_graph:
        return _graph_of(tops).get_operations()
    return _list_of(tops, _is_op, "ops", check_graph, ignore_ts)


def _as_list(items: Any) -> list[Any]:
    return list(items) if is_iterable(items) and not isinstance(items, str) else [items]


def _list_of(
    items: Any, is_wanted: Callable[[Any], bool], kind: str, check: bool, ignore_others: bool
) -> list[Any]:
    if _is_graph(items):
        raise TypeError(f"Expected {kind}, not a whole graph.")
    elements = _as_list(items)
    if check and not ignore_others:
        for element in elements:
            if not is_wanted(element):
                raise TypeError(f"Expected only {kind}, but got {element!r:.80}.")
    if check:
        get_unique_graph(elements, none_if_empty=True)
    return [element for element in elements if is_wanted(element)]


# Walks


def get_backward_walk_ops(
    seed_ops: Any,
    inclusive: bool = True,
    within_ops: Any = None,
    within_ops_fn: Predicate | None = None,
    stop_at_ts: Any = (),
    control_inputs: bool = False,
    only_differentiable: bool = False,
) -> list[Operation]:
    """The ops that the seeds depend on, nearest first. A tensor stands for its producer."""
    stops = _ids(make_list_of_t(stop_at_ts))

    def step(op: Operation) -> Iterator[Operation]:
        if not only_differentiable or is_differentiable(op):
            yield from (tensor.op for tensor in op.inputs if id(tensor) not in stops)
        if control_inputs and not only_differentiable:
            yield from op.control_inputs

    return _walk(_seeds(seed_ops, get_generating_ops), step, inclusive, within_ops, within_ops_fn)


def get_forward_walk_ops(
    seed_ops: Any,
    inclusive: bool = True,
    within_ops: Any = None,
    within_ops_fn: Predicate | None = None,
    stop_at_ts: Any = (),
    control_outputs: bool = False,
) -> list[Operation]:
    """The ops that depend on the seeds, nearest first. A tensor stands for its consumers."""
    seeds = _seeds(seed_ops, get_consuming_ops)
    stops = _ids(make_list_of_t(stop_at_ts))
    waiting: dict[Operation, list[Operation]] = defaultdict(list)
    if control_outputs and seeds:
        for op in seeds[0].graph.get_operations():
            for awaited in op.control_inputs:
                waiting[awaited].append(op)

    def step(op: Operation) -> Iterator[Operation]:
        for tensor in op.outputs:
            if id(tensor) not in stops:
                yield from tensor.consumers()
        yield from waiting.get(op, ())

    return _walk(seeds, step, inclusive, within_ops, within_ops_fn)


def get_ops_between(
    sources: Any, targets: Any, inclusive: bool = True, control_inputs: bool = False
) -> list[Operation]:
    """The ops on any path from a source to a target, nearest to the sources first.

    A path starts after a source tensor, and ends with the producer of a target tensor. Without
    `inclusive`, the ops that were given, or whose outputs were, are left out.
    """
    sources, targets = _as_list(sources), _as_list(targets)
    upstream = set(get_backward_walk_ops(targets, control_inputs=control_inputs))
    starts = _seeds(sources, get_consuming_ops)
    get_unique_graph([*sources, *targets], none_if_empty=True)
    found = get_forward_walk_ops(
        [op for op in starts if op in upstream],
        within_ops_fn=upstream.__contains__,
        control_outputs=control_inputs,
    )
    ends = set() if inclusive else {_op_of(element) for element in (*sources, *targets)}
    return [op for op in found if op not in ends]


def select_ops(
    tops: Any,
    name: str | re.Pattern[str] | None = None,
    scope: str | None = None,
    type: str | Collection[str] | None = None,
) -> list[Operation]:
    """Those of a graph's, or of the given, ops that pass every test that is given.

    `name` is a regular expression that is searched for. `scope` is a name scope, taken
    literally. `type` is an op type, or several.
    """
    ops = make_list_of_op(tops)
    if name is not None:
        pattern = re.compile(name)
        ops = [op for op in ops if pattern.search(op.name)]
    if scope := (scope or "").rstrip("/"):
        ops = [op for op in ops if f"{op.name}/".startswith(f"{scope}/")]
    if type is not None:
        types = set(_as_list(type))
        ops = [op for op in ops if op.type in types]
    return ops


def _ids(elements: Iterable[Any]) -> set[int]:
    return {id(element) for element in elements}


def _seeds(seeds: Any, ops_of_tensors: Callable[[Any], list[Operation]]) -> list[Operation]:
    elements = _as_list(seeds)
    if elements and _is_tensor(elements[0]):
        return ops_of_tensors(elements)
    return make_list_of_op(elements)


def _walk(
    seeds: list[Operation], step: Step, inclusive: bool, within_ops: Any, accepts: Predicate | None
) -> list[Operation]:
    within = None if within_ops is None else set(make_list_of_op(within_ops, allow_graph=False))
    found = [op for op in dict.fromkeys(seeds) if not within or op in within]
    seed_count, seen = len(found), set(found)
    for op in found:  # the list is also the queue
        for neighbour in step(op):
            if neighbour not in seen:
                seen.add(neighbour)
                if (within is None or neighbour in within) and (not accepts or accepts(neighbour)):
                    found.append(neighbour)
    return found if inclusive else found[seed_count:]


# Lifting a subgraph


class _IdentitySet(MutableSet[Any]):
    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = {id(item): item for item in items}

    def __contains__(self, item: Any) -> bool:
        return id(item) in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __len__(self) -> int:
        return len(self._items)

    def add(self, item: Any) -> None:
        self._items[id(item)] = item

    def discard(self, item: Any) -> None:
        self._items.pop(id(item), None)

    def update(self, items: Iterable[Any]) -> None:
        for item in items:
            self.add(item)

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}"


def _inputs_inside(op: Operation, boundary: set[int]) -> list[Operation]:
    """`graph_inputs`, but for those behind the ids of the boundary's tensors and ops."""
    producers = [tensor.op for tensor in op.inputs if id(tensor) not in boundary]
    return [other for other in (*producers, *op.control_inputs) if id(other) not in boundary]


def show_path(from_op: Any, tensors: Any, sources: Any) -> str:
    """One path to `from_op` from any of `tensors` that avoids the ops of `sources`, or "??"."""
    boundary = _ids(_op_of(source) for source in sources or ())
    ends = [op for op in map(_op_of, _as_list(tensors)) if id(op) not in boundary]
    return _path_text(_op_of(from_op), ends, boundary)


def _path_text(goal: Operation, ends: list[Operation], boundary: set[int]) -> str:
    user_of: dict[Operation, Operation] = {}
    pending = [(end, end) for end in ends]
    while pending and goal not in user_of:
        op, user = pending.pop()
        if op not in user_of:
            user_of[op] = user
            pending += [(producer, op) for producer in _inputs_inside(op, boundary)]
    if goal not in user_of:
        return "??"
    path, last = [goal], set(ends)
    while path[-1] not in last:
        path.append(user_of[path[-1]])
    return " <- ".join(f"{op.name} ({op.type})" for op in reversed(path))


def map_subgraph(
    init_tensor: Any,
    sources: Any,
    disallowed_placeholders: Any,
    visited_ops: set[Operation],
    op_outputs: dict[Operation, set[Operation]],
    add_sources: bool,
) -> MutableSet[Tensor]:
    """The placeholders that `init_tensor` needs besides `sources`, at which the walk stops.

    Adds the ops it meets to `visited_ops`, and each one's users to `op_outputs`. Raises
    `UnliftableError` at an op in `disallowed_placeholders` or, if that is None and `add_sources`
    is false, at any placeholder.
    """
    start, boundary = _op_of(init_tensor), _ids(sources or ())
    forbidden = _ids(disallowed_placeholders or ())
    forbids_placeholders = disallowed_placeholders is None and not add_sources
    placeholders, pending = _IdentitySet(), [start]
    while pending:
        op = pending.pop()
        if op in visited_ops:
            continue
        visited_ops.add(op)
        is_placeholder = op.type == "Placeholder"
        if id(op) in forbidden or (is_placeholder and forbids_placeholders):
            raise UnliftableError(
                f"{init_tensor.name} cannot be lifted, since it needs {op.name}, which is not a "
                f"source: {_path_text(op, [start], boundary)}"
            )
        if is_placeholder:
            placeholders.update(op.outputs)
        for producer in graph_inputs(op):
            op_outputs[producer].add(op)
        pending += _inputs_inside(op, boundary)
    return placeholders
