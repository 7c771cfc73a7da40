"""Checked lists of the ops and tensors of a graph, ours or TensorFlow's.

Only members that TensorFlow's graphs also have are used, and ops, tensors and graphs are told
apart by those members. Tensors are compared by `id`, since TensorFlow's may refuse `hash` and `==`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor

# Of a graph, a session, a monitored session, a `tf.function` and a concrete function.
_GRAPH_MEMBERS = (
    "get_operations",
    "make_callable",
    "run_step_fn",
    "get_concrete_function",
    "function_def",
)


def is_tensor(obj: Any) -> bool:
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


def op_of(element: Any) -> Operation:
    return element.op if is_tensor(element) else element


def ids_of(elements: Iterable[Any]) -> set[int]:
    return {id(element) for element in elements}


def is_iterable(obj: Any) -> bool:
    """Whether `iter` accepts `obj`. A tensor never counts as iterable."""
    if is_tensor(obj):
        return False
    try:
        iter(obj)
    except Exception:
        return False
    return True


def concatenate_unique(la: list[Any], lb: Iterable[Any]) -> list[Any]:
    """Appends to `la` the items of `lb` that it lacks, and returns `la`."""
    present = set(la)
    la.extend([item for item in dict.fromkeys(lb) if item not in present])
    return la


def get_tensors(graph: Graph) -> list[Tensor]:
    """Every output of every op, in the order they were made."""
    if not _is_graph(graph):
        raise TypeError(f"get_tensors takes a graph, not {graph!r:.80}.")
    return [tensor for op in _graph_of(graph).get_operations() for tensor in op.outputs]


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
        if check_types is None and not (_is_op(element) or is_tensor(element)):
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
    return _list_of(ts, is_tensor, "tensors", check_graph, ignore_ops)


def make_list_of_op(
    tops: Any, check_graph: bool = True, allow_graph: bool = True, ignore_ts: bool = False
) -> list[Operation]:
    """A new list from an op, a collection of ops or a graph."""
    if _is_graph(tops) and allow_graph:
        return _graph_of(tops).get_operations()
    return _list_of(tops, _is_op, "ops", check_graph, ignore_ts)


def one_or_many(items: Any) -> list[Any]:
    return list(items) if is_iterable(items) and not isinstance(items, str) else [items]


def _list_of(
    items: Any, is_wanted: Callable[[Any], bool], kind: str, check: bool, ignore_others: bool
) -> list[Any]:
    if _is_graph(items):
        raise TypeError(f"Expected {kind}, not a whole graph.")
    elements = one_or_many(items)
    if check and not ignore_others:
        for element in elements:
            if not is_wanted(element):
                raise TypeError(f"Expected only {kind}, but got {element!r:.80}.")
    if check:
        get_unique_graph(elements, none_if_empty=True)
    return [element for element in elements if is_wanted(element)]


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
        types = set(one_or_many(type))
        ops = [op for op in ops if op.type in types]
    return ops
