"""Variables that are found by name, and the scopes that name and share them."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
import inspect
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import graph_of, name_scope
from nbtfdbg.tf._api.framework import add_to_collection, init_scope
from nbtfdbg.tf._api.state.initializers import GlorotUniform, Zeros
from nbtfdbg.tf._api.state.variables import Variable

__all__ = [
    "AUTO_REUSE",
    "VariableScope",
    "get_local_variable",
    "get_variable",
    "get_variable_scope",
    "no_regularizer",
    "variable_scope",
]


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _ReuseMode.AUTO_REUSE


def _setter(field: str) -> Callable[[VariableScope, Any], None]:
    return lambda scope, value: setattr(scope, field, value)


@dataclass(eq=False)
class VariableScope:
    """A prefix for the names of variables, and the defaults of `get_variable` under it."""

    reuse: Any
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    custom_getter: Any = None
    original_name_scope: str = ""
    dtype: Any = dtypes.float32
    use_resource: bool | None = None
    constraint: Any = None
    partitioner: Any = None  # like `caching_device`, it changes nothing on one machine
    caching_device: Any = None

    set_initializer, set_regularizer = _setter("initializer"), _setter("regularizer")
    set_dtype, set_use_resource = _setter("dtype"), _setter("use_resource")
    set_custom_getter = _setter("custom_getter")
    set_partitioner, set_caching_device = _setter("partitioner"), _setter("caching_device")

    def reuse_variables(self) -> None:
        self.reuse = True

    def get_collection(self, name: Any) -> list[Any]:
        return get_default_graph().get_collection(name, re.escape(_join(self.name, "")))

    def global_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def trainable_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)


class _Position(threading.local):
    """The scope that a thread is in, and how often it has opened each name."""

    def __init__(self) -> None:
        self.scope = VariableScope(reuse=False)
        self.opened: Counter[str] = Counter()


class _Store:
    """What one graph knows of its named variables."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.position = _Position()


def _store() -> _Store:
    stores = get_default_graph().get_collection_ref(_Store)
    if not stores:
        stores.append(_Store())
    return stores[0]


def _join(prefix: str, name: str) -> str:
    return f"{prefix}/{name}" if prefix else name


def get_variable_scope() -> VariableScope:
    return _store().position.scope


def no_regularizer(_: Any) -> None:
    """Exempts a variable from its scope's regularizer."""


@contextlib.contextmanager
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Iterable[Any] | None = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Opens a scope inside the current one, given a name, or goes back to one, given the scope."""
    label = default_name if name_or_scope is None else name_or_scope
    if not isinstance(label, str | VariableScope):
        raise TypeError(f"A variable scope needs a name, a scope or a default_name, not {label!r}.")
    if name_or_scope is None and reuse:
        raise ValueError("A scope without a name gets a new one, so it has nothing to reuse.")
    graph = graph_of(values or ())
    with graph.as_default(), contextlib.ExitStack() as stack:
        position = _store().position
        outer, opened_before = position.scope, position.opened.copy()
        last_part = label if isinstance(label, str) else label.name.rpartition("/")[2]
        if auxiliary_name_scope and last_part:
            stack.enter_context(graph.name_scope(last_part))
        scope = copy.copy(outer if isinstance(label, str) else label)
        if isinstance(label, str):
            scope.name = _join(outer.name, label)
            scope.original_name_scope = _join(graph.get_name_scope(), "")
        if name_or_scope is None:
            scope.name = _unused(scope.name, position.opened)
        scope.reuse = reuse or scope.reuse
        scope.custom_getter = _chain(custom_getter, scope.custom_getter)
        settings = {
            "initializer": initializer,
            "regularizer": regularizer,
            "dtype": dtype,
            "use_resource": use_resource,
            "constraint": constraint,
        }
        vars(scope).update({key: value for key, value in settings.items() if value is not None})
        position.scope = scope
        position.opened[scope.name] += 1
        try:
            yield scope
        finally:
            # Default names inside start again from the first, so that reuse finds them.
            position.scope = outer
            if isinstance(label, VariableScope):
                position.opened = opened_before
            else:
                for name in [n for n in position.opened if n.startswith(f"{scope.name}/")]:
                    del position.opened[name]


def _unused(name: str, opened: Counter[str]) -> str:
    candidate, number = name, 0
    while opened[candidate]:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def _chain(inner: Any, outer: Any) -> Any:
    """The custom getter `inner`, with `outer` standing in for the real getter that it is given."""
    if inner is None or outer is None:
        return inner or outer
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Iterable[str] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    **options: Any,
) -> Any:
    """Makes the variable of this name in the current scope or, if that reuses, finds it."""
    scope = get_variable_scope()
    given = {"regularizer": regularizer, "use_resource": use_resource, "constraint": constraint}
    options |= {key: getattr(scope, key) if own is None else own for key, own in given.items()}
    getter = custom_getter or scope.custom_getter
    with get_default_graph().name_scope(None):
        return (functools.partial(getter, _find_or_make) if getter else _find_or_make)(
            name=_join(scope.name, name),
            shape=shape,
            dtype=_dtype_for(dtype, initializer, scope),
            initializer=scope.initializer if initializer is None else initializer,
            reuse=scope.reuse,
            trainable=trainable,
            collections=collections,
            validate_shape=validate_shape,
            **options,
        )


def _dtype_for(dtype: Any, initializer: Any, scope: VariableScope) -> Any:
    """A value given as the initializer brings its own dtype, which None stands for."""
    is_value = initializer is not None and not callable(initializer)
    return scope.dtype if dtype is None and not is_value else dtype


def get_local_variable(name: str, *args: Any, **kwargs: Any) -> Any:
    collections = [*(kwargs.get("collections") or ()), GraphKeys.LOCAL_VARIABLES]
    kwargs.update(trainable=False, collections=collections)
    return get_variable(name, *args, **kwargs)


def _find_or_make(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    **options: Any,
) -> Variable:
    variables, shape = _store().variables, TensorShape(shape)
    dtype = None if dtype is None else dtypes.as_dtype(dtype).base_dtype
    if name in variables:
        _check_reuse(name, variables[name], shape, dtype, reuse)
        return variables[name]
    if reuse and reuse is not AUTO_REUSE:
        raise ValueError(
            f"Variable {name} does not exist, but its scope has reuse=True. Only tf.get_variable "
            "makes variables that can be reused; reuse=tf.AUTO_REUSE makes them when needed."
        )
    value = _initial_value(name, shape, dtype, initializer)
    variables[name] = variable = Variable(value, name=name, dtype=dtype, **options)
    if regularizer is not None:
        with name_scope(f"{name}/Regularizer/"), init_scope():
            loss = regularizer(variable)
        if loss is not None:
            add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return variable


def _check_reuse(name: str, found: Variable, shape: TensorShape, dtype: Any, reuse: Any) -> None:
    if not reuse:
        made_at = f" (made at {found.op.source})" if found.op.source else ""
        raise ValueError(
            f"Variable {name} already exists{made_at}. If you are running a cell again, "
            "`%%tfrun --fresh` runs it in a new graph, as tf.reset_default_graph() would. "
            "To share the variable, open its scope with reuse=tf.AUTO_REUSE."
        )
    if not shape.is_compatible_with(found.shape):
        raise ValueError(f"Variable {name} has shape {found.shape}, but is reused as {shape}.")
    if dtype not in (None, found.dtype.base_dtype):
        held = found.dtype.base_dtype.name
        raise ValueError(f"Variable {name} is {held}, but is reused as {dtype.name}.")


def _initial_value(name: str, shape: TensorShape, dtype: Any, initializer: Any) -> Any:
    """A value, or a function of no arguments that makes it."""
    if initializer is None:
        initializer = GlorotUniform if dtype.is_floating else Zeros
    if isinstance(initializer, type):
        initializer = initializer()
    if not callable(initializer):
        if shape.rank is not None:
            raise ValueError(f"The initializer of {name} is a value, so leave out the shape.")
        return initializer
    parameters = inspect.signature(initializer).parameters
    if not parameters:
        return initializer
    if not shape.is_fully_defined():
        raise ValueError(f"The new variable {name} needs a fully known shape, not {shape}.")
    extra = {"partition_info": None} if "partition_info" in parameters else {}
    return lambda: initializer(shape.as_list(), dtype=dtype, **extra)
