"""`tf.map_fn`, `tf.scan` and the folds: loops over the first axis of some tensors."""

from __future__ import annotations

import functools
from typing import Any

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.nesting import flatten, map_structure, pack_like
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, constant, convert, name_scope
from nbtfdbg.tf._api.control.control_flow import Function, require_same_structure, while_loop
from nbtfdbg.tf._api.control.tensor_array import TensorArray

__all__ = ["foldl", "foldr", "map_fn", "scan"]


class _Rows:
    """A structure of tensors of one length, to be read one row of each at a time."""

    def __init__(self, elems: Any) -> None:
        self.tensors = map_structure(lambda item: convert(item, name="elem"), elems)
        flat = flatten(self.tensors)
        if not flat or any(tensor.dims == () for tensor in flat):
            raise ValueError("elems must be one or more tensors, each with at least one dimension.")
        lengths = [None if tensor.dims is None else tensor.dims[:1] for tensor in flat]
        try:
            self._known_length = functools.reduce(shapes.merge, lengths)
        except ValueError:
            listed = ", ".join(shapes.describe(tensor.dims) for tensor in flat)
            raise ValueError(f"elems must all have one length, but have shapes {listed}.") from None
        self.count = (self._known_length or [None])[0] or apply("Shape", flat[0])[0]
        self._arrays = [TensorArray(tensor.dtype, self.count).unstack(tensor) for tensor in flat]

    def read(self, index: Any) -> Any:
        return pack_like(self.tensors, [array.read(index) for array in self._arrays])

    def stacked(self, array: TensorArray) -> Tensor:
        result = array.stack()
        if result.dims is not None and self._known_length is not None:
            result.set_shape(self._known_length + result.dims[1:])
        return result


def _written(arrays: list[TensorArray], index: Any, values: Any) -> list[TensorArray]:
    return [array.write(index, value) for array, value in zip(arrays, flatten(values))]


def map_fn(
    fn: Function,
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """`fn` of each row, stacked. `dtype` is that of the results, if not that of `elems`."""
    with name_scope(name, "map", flatten(elems)):
        rows = _Rows(elems)
        types = dtype if fn_output_signature is None else fn_output_signature
        if types is None:
            types = map_structure(lambda tensor: tensor.dtype, rows.tensors)
        results = [
            TensorArray(dtypes.as_dtype(each), rows.count, infer_shape=infer_shape)
            for each in flatten(types)
        ]

        def step(index: Tensor, arrays: list[TensorArray]) -> Any:
            values = fn(rows.read(index))
            require_same_structure(types, values, "dtype (or else elems) and the result of fn")
            arrays = _written(arrays, index, values)
            return index + 1, arrays

        _, results = while_loop(
            lambda index, _: index < rows.count,
            step,
            (constant(0), results),
            parallel_iterations=parallel_iterations or 10,
            back_prop=back_prop,
            maximum_iterations=rows.count,
        )
        return pack_like(types, map(rows.stacked, results))


def _accumulate(
    fn: Function,
    elems: Any,
    initializer: Any,
    reverse: bool,
    infer_shape: bool | None = None,
    **options: Any,
) -> Any:
    """The last accumulated value or, given `infer_shape` for their arrays, all of them stacked."""
    rows = _Rows(elems)

    def place(done: Any) -> Any:
        return rows.count - 1 - done if reverse else done

    first = rows.read(place(0)) if initializer is None else map_structure(convert, initializer)
    history = []
    if infer_shape is not None:
        for tensor in flatten(first):
            shape = tensor.shape if infer_shape else None
            history.append(
                TensorArray(tensor.dtype, rows.count, infer_shape=infer_shape, element_shape=shape)
            )
        if initializer is None:
            history = _written(history, place(0), first)

    def step(done: Tensor, value: Any, arrays: list[TensorArray]) -> Any:
        index = place(done)
        value = fn(value, rows.read(index))
        require_same_structure(first, value, "initializer (or else elems) and the result of fn")
        arrays = _written(arrays, index, value)
        return done + 1, value, arrays

    _, last, history = while_loop(
        lambda done, *_: done < rows.count,
        step,
        (constant(int(initializer is None)), first, history),
        maximum_iterations=rows.count,
        **options,
    )
    return last if infer_shape is None else pack_like(first, map(rows.stacked, history))


def scan(
    fn: Function,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Every value of `a = fn(a, row)`, stacked. With no `initializer`, the first row is one."""
    options = {"parallel_iterations": parallel_iterations, "back_prop": back_prop}
    with name_scope(name, "scan", flatten(elems)):
        return _accumulate(fn, elems, initializer, reverse, bool(infer_shape), **options)


def foldl(
    fn: Function,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `a = fn(a, row)`, from the first row to the last."""
    options: Any = {"parallel_iterations": parallel_iterations, "back_prop": back_prop}
    with name_scope(name, "foldl", flatten(elems)):
        return _accumulate(fn, elems, initializer, reverse=False, **options)


def foldr(
    fn: Function,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `a = fn(a, row)`, from the last row to the first."""
    options: Any = {"parallel_iterations": parallel_iterations, "back_prop": back_prop}
    with name_scope(name, "foldr", flatten(elems)):
        return _accumulate(fn, elems, initializer, reverse=True, **options)
