"""`tf.cond`, `tf.while_loop` and their relatives, built of `Switch` and `Merge` nodes."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.nesting import flatten, map_structure, pack_like
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import Shape, TensorShape, describe
from nbtfdbg.ops.builder.build import apply, cast, constant, convert, name_scope
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.tf._api.control.regions import Branch, Conditional, Loop, LoopVariable
from nbtfdbg.tf._api.control.tensor_array import TensorArray
from nbtfdbg.tf._api.framework import control_dependencies, group

__all__ = ["case", "cond", "switch_case", "tuple", "while_loop"]

Function = Callable[..., Any]


def _require_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"{name} must be a function, such as `lambda: x`, not {function!r:.80}."
            )


def _predicate(value: Any) -> Tensor:
    tensor = convert(value)
    if tensor.dtype.base_dtype is not dtypes.bool:
        raise TypeError(f"A condition must be a bool, but {tensor.name} is {tensor.dtype.name}.")
    if any(size not in (1, None) for size in tensor.dims or ()):
        raise ValueError(
            f"A condition must be one bool, but {tensor.name} has shape {describe(tensor.dims)}. "
            "Use tf.where to choose for each element, or tf.reduce_any or tf.reduce_all."
        )
    return tensor


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | builtins.tuple)


def _outline(structure: Any) -> Any:
    """A structure without its leaves, in which lists and tuples are alike."""
    if isinstance(structure, Mapping):
        return {key: _outline(item) for key, item in structure.items()}
    return list(map(_outline, structure)) if _is_sequence(structure) else "tensor"


def require_same_structure(first: Any, second: Any, what: str) -> None:
    if _outline(first) != _outline(second):
        raise ValueError(
            f"{what} must have the same structure, but are {_outline(first)} and "
            f"{_outline(second)}."
        )


def cond(
    pred: Any,
    true_fn: Function | None = None,
    false_fn: Function | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Function | None = None,
    fn2: Function | None = None,
) -> Any:
    """What `true_fn` or `false_fn` builds. Only the ops made inside the chosen one run."""
    functions: list[Any] = [
        fn2 if false_fn is None else false_fn,
        fn1 if true_fn is None else true_fn,
    ]
    _require_functions(true_fn=functions[1], false_fn=functions[0])
    with name_scope(name, "cond", [pred]):
        conditional = Conditional(_predicate(pred))
        if_true, if_false = (
            _build_branch(conditional.branches[index], functions[index], strict) for index in (1, 0)
        )
        require_same_structure(if_true, if_false, "The results of true_fn and false_fn")
        pairs = zip(flatten(if_false), flatten(if_true))
        return pack_like(if_true, [_merge(conditional, *pair) for pair in pairs])


def _build_branch(branch: Branch, function: Function, strict: bool) -> Any:
    def as_result(value: Any) -> Any:
        if isinstance(value, Operation):
            with control_dependencies([value]):
                return apply("Identity", branch.pivot.outputs[0], name="control_dependency")
        is_kept = value is None or isinstance(value, TensorArray | IndexedSlices)
        return value if is_kept else convert(value)

    with branch.inside():
        result = function()
        if result is None:
            raise ValueError("Both functions of a cond must return something, if only tf.no_op().")
        if not strict and type(result) in (list, builtins.tuple) and len(result) == 1:
            result = result[0]
        return map_structure(as_result, result)


def _merge(conditional: Conditional, if_false: Any, if_true: Any) -> Any:
    if if_false is None and if_true is None:
        return None
    if _kind(if_false) != _kind(if_true):
        raise ValueError(
            f"true_fn gives {_kind(if_true)} where false_fn gives {_kind(if_false)}; "
            "they must agree."
        )
    if not isinstance(if_true, TensorArray):
        return conditional.merge(if_false, if_true)
    flow = conditional.merge(if_false.flow, if_true.flow)
    if if_false.handle is if_true.handle:
        return if_true.with_flow(flow)
    return TensorArray(
        if_true.dtype,
        handle=conditional.merge(if_false.handle, if_true.handle),
        flow=flow,
        infer_shape=False,
        element_shape=if_true.element_shape.most_specific_compatible_shape(if_false.element_shape),
    )


def _kind(value: Any) -> str:
    if value is None:
        return "None"
    name = value.dtype.base_dtype.name
    return f"a TensorArray of {name}" if isinstance(value, TensorArray) else name


def case(
    pred_fn_pairs: Any,
    default: Function | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """What the function of the first true condition builds, or else `default`."""
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, Mapping) else pred_fn_pairs)
    if not pairs or not all(_is_sequence(pair) and len(pair) == 2 for pair in pairs):
        raise TypeError("tf.case needs one or more pairs of a condition and a function.")
    with name_scope(name, "case", [pair[0] for pair in pairs]):
        if type(pred_fn_pairs) is dict:
            pairs.sort(key=lambda pair: pair[0].name)  # TensorFlow's order
        pairs = [(_predicate(predicate), function) for predicate, function in pairs]
        checks = []
        if default is None:
            checks.append(_check(_count_true(pairs) > 0, "No condition of tf.case is true."))
            default = pairs.pop()[1]
        if exclusive and pairs:
            checks.append(_check(_count_true(pairs) < 2, "Several conditions of tf.case are true."))
        with control_dependencies(checks):
            return _first_true(pairs, default, strict)


def _count_true(pairs: Sequence[Any]) -> Tensor:
    return apply("AddN", [cast(predicate, dtypes.int32) for predicate, _ in pairs])


def _check(condition: Tensor, message: str) -> Operation:
    return apply("Assert", condition, [message])


def _first_true(pairs: Sequence[Any], otherwise: Any, strict: bool) -> Any:
    for predicate, function in reversed(pairs):
        otherwise = functools.partial(cond, predicate, function, otherwise, strict)
    return otherwise()


def switch_case(
    branch_index: Any, branch_fns: Any, default: Function | None = None, name: str = "switch_case"
) -> Any:
    """What function number `branch_index` builds. Out of range, `default` or else the last one."""
    given = branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns
    pairs = [(i, item) if callable(item) else item for i, item in enumerate(given)]
    functions = dict(pairs)
    if not pairs or sorted(functions) != list(range(len(pairs))):
        raise ValueError(f"The branches must be numbered from 0 on, not {[p[0] for p in pairs]}.")
    with name_scope(name, "switch_case", [branch_index]):
        index = convert(branch_index, name="branch_index")
        if not index.dtype.is_integer:
            raise TypeError(f"branch_index must be an integer, not {index.dtype.name}.")
        default = default or functions.pop(len(pairs) - 1)
        tests = [(apply("Equal", index, number), functions[number]) for number in sorted(functions)]
        return _first_true(tests, default, strict=True)


def while_loop(
    cond: Function,
    body: Function,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` is true.

    A variable keeps its first shape unless `shape_invariants` allows more. Passes run one after
    another, whatever `parallel_iterations` is.
    """
    _require_functions(cond=cond, body=body)
    if not _is_sequence(loop_vars) or not flatten(loop_vars):
        raise ValueError("loop_vars must be a list or tuple with at least one value.")
    if parallel_iterations < 1:
        raise TypeError(f"parallel_iterations must be positive, not {parallel_iterations}.")
    leaves = flatten(loop_vars)
    with name_scope(name, "while", [getattr(leaf, "flow", leaf) for leaf in leaves]):
        loop = Loop(parallel_iterations, back_prop)
        after = get_default_graph().scopes.control_inputs
        if maximum_iterations is not None:
            limit = convert(maximum_iterations, name="maximum_iterations")
            if limit.dims:
                raise ValueError(f"maximum_iterations must be a scalar, not {limit.shape}.")
            counter = loop.add_variable(constant(0, limit.dtype, "iteration_counter"), (), after)
        initial = [leaf.flow if isinstance(leaf, TensorArray) else convert(leaf) for leaf in leaves]
        allowed = _invariants(loop_vars, initial, shape_invariants)
        variables = [loop.add_variable(*pair, after) for pair in zip(initial, allowed)]

        def packed(structure: Any, tensors: Iterable[Tensor]) -> Any:
            pairs = zip(leaves, tensors)
            items = [leaf.with_flow(t) if isinstance(leaf, TensorArray) else t for leaf, t in pairs]
            return pack_like(structure, items)

        with loop.inside():
            within_limit = None if maximum_iterations is None else counter.merged < limit
            goes_on = _predicate(cond(*packed(loop_vars, (v.merged for v in variables))))
            loop.set_condition(goes_on if within_limit is None else within_limit & goes_on)
            if maximum_iterations is not None:
                loop.close(counter, counter.value + 1)
            result = body(*packed(loop_vars, (variable.value for variable in variables)))
            if not _is_sequence(result) or (
                len(loop_vars) == 1 and _outline(result) == _outline(loop_vars[0])
            ):
                result = [result]
            require_same_structure(loop_vars, result, "loop_vars and the body's result")
            for variable, leaf, value in zip(variables, leaves, flatten(result)):
                loop.close(variable, _next_value(variable, leaf, value))
        final = packed(result, (variable.exit for variable in variables))
        is_single = len(leaves) == 1 or (maximum_iterations is not None and len(loop_vars) == 1)
        return final[0] if is_single and not return_same_structure else final


def _invariants(loop_vars: Any, initial: list[Tensor], stated: Any) -> list[Shape]:
    if stated is None:
        return [tensor.dims for tensor in initial]
    require_same_structure(loop_vars, stated, "loop_vars and shape_invariants (of TensorShapes)")
    allowed = []
    for leaf, tensor, invariant in zip(flatten(loop_vars), initial, flatten(stated)):
        dims = () if isinstance(leaf, TensorArray) else TensorShape(invariant).sizes
        if shapes.relax(dims, tensor.dims) != dims:
            raise ValueError(
                f"{tensor.name} has shape {describe(tensor.dims)}, which does not keep to its "
                f"shape invariant {describe(dims)}."
            )
        allowed.append(dims)
    return allowed


def _next_value(variable: LoopVariable, first: Any, value: Any) -> Tensor:
    name, merged = variable.initial.name, variable.merged
    if isinstance(first, TensorArray) or isinstance(value, TensorArray):
        if getattr(first, "handle", None) is not getattr(value, "handle", None):
            raise ValueError(f"The body must return the TensorArray that it was given, for {name}.")
        return value.flow
    tensor = convert(value, preferred_dtype=merged.dtype)
    if tensor.dtype.base_dtype is not merged.dtype:
        raise TypeError(
            f"{name} enters the loop as {merged.dtype.name}, but the body makes it "
            f"{tensor.dtype.base_dtype.name}. Use tf.cast."
        )
    if shapes.relax(merged.dims, tensor.dims) != merged.dims:
        raise ValueError(
            f"{name} enters the loop with shape {describe(merged.dims)}, but the body gives it "
            f"shape {describe(tensor.dims)}. If it may change, pass shape_invariants with None for "
            "the sizes that do; if not, call set_shape on the body's result."
        )
    return tensor


def tuple(
    tensors: Sequence[Any], name: str | None = None, control_inputs: Iterable[Any] | None = None
) -> list[Any]:
    """The same tensors, none of which is ready before all of them and `control_inputs` are."""
    with name_scope(name, "tuple", tensors):
        kept = Operation | IndexedSlices | None
        items = [item if isinstance(item, kept) else convert(item) for item in tensors]
        awaited = [item for item in (*items, *(control_inputs or ())) if item is not None]
        if not awaited:
            raise ValueError("tf.tuple needs at least one tensor or op.")
        with control_dependencies([group(awaited)]):
            return list(map(_passed_on, items))


def _passed_on(item: Any) -> Any:
    if isinstance(item, IndexedSlices):
        return IndexedSlices(_passed_on(item.values), item.indices, item.dense_shape)
    if isinstance(item, Tensor):
        return apply("Identity", item, name="control_dependency")
    return None if item is None else group(item)
