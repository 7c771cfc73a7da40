"""What layers and recurrent cells share: a variable scope, and weights made at the first call."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.nesting import flatten, map_structure
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import cast, convert, graph_of, name_scope, shape_of
from nbtfdbg.tf._api.framework import add_to_collection, get_collection, init_scope
from nbtfdbg.tf._api.math import elementwise
from nbtfdbg.tf._api.nn import activations, cross_entropy
from nbtfdbg.tf._api.state import initializers
from nbtfdbg.tf._api.state.variable_collections import global_variables
from nbtfdbg.tf._api.state.variable_scopes import VariableScope, get_variable, variable_scope

_ACTIVATIONS = {
    "linear": None,
    "sigmoid": elementwise.sigmoid,
    "softmax": cross_entropy.softmax,
    "tanh": elementwise.tanh,
} | {name: getattr(activations, name) for name in ("elu", "relu", "selu", "softplus", "softsign")}
_INITIALIZERS = {
    "glorot_normal": initializers.GlorotNormal,
    "glorot_uniform": initializers.GlorotUniform,
    "he_normal": initializers.he_normal(),
    "he_uniform": initializers.he_uniform(),
    "ones": initializers.Ones,
    "orthogonal": initializers.Orthogonal,
    "zeros": initializers.Zeros,
}
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


def _by_name(value: Any, known: dict[str, Any], kind: str) -> Any:
    if isinstance(value, str) and value not in known:
        raise ValueError(f"{value!r} names no {kind}. Pass a function, or one of {sorted(known)}.")
    return known[value] if isinstance(value, str) else value


def activated(activation: Any, x: Tensor) -> Tensor:
    """`x` after an activation, which is a function, the name of one, or None."""
    function = _by_name(activation, _ACTIVATIONS, "activation")
    return x if function is None else function(x)


def known_size(shape: TensorShape, axis: int, layer: Layer) -> int:
    """The size of an axis of the input, on which the shape of a weight depends."""
    size = shape.as_list()[axis] if shape.rank else None
    if size is None:
        raise ValueError(
            f"{type(layer).__name__} must know the size of axis {axis} of its input, whose shape "
            f"is {shape}. Give it one with tf.reshape or set_shape."
        )
    return size


@dataclass(eq=False, repr=False, kw_only=True)
class Layer:
    """A subclass makes its weights in `build`, with `add_weight`, and its ops in `call`."""

    trainable: bool = True
    name: Any = None
    dtype: Any = None
    activity_regularizer: Any = None
    _scope: Any = None  # fixed by the first call, unless it is given
    _reuse: Any = None

    built = False

    def __post_init__(self) -> None:
        self.weights: list[Any] = []
        self.losses: list[Tensor] = []
        self.updates: list[Any] = []
        self.name = self.name or _WORD_START.sub("_", type(self).__name__).lower()
        if self._scope is not None:
            with variable_scope(self._scope) as self._scope:
                pass

    @property
    def variables(self) -> list[Any]:
        return list(self.weights)

    @property
    def trainable_weights(self) -> list[Any]:
        return [weight for weight in self.variables if weight.trainable]

    @property
    def non_trainable_weights(self) -> list[Any]:
        return [weight for weight in self.variables if not weight.trainable]

    trainable_variables, non_trainable_variables = trainable_weights, non_trainable_weights

    @property
    def scope_name(self) -> str:
        if self._scope is None:
            raise ValueError(f"The layer {self.name} gets its scope when it is first called.")
        return self._scope.name

    def build(self, input_shape: Any) -> None:
        """Makes the weights."""

    def call(self, inputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        return inputs

    def __call__(self, inputs: Any, *args: Any, scope: Any = None, **kwargs: Any) -> Any:
        with graph_of(flatten(inputs)).as_default(), self._own_scope(scope):
            inputs = self._as_tensors(inputs)
            if not self.built:
                self.dtype = self.dtype or self._dtype_for(flatten(inputs)[0])
                self.build(map_structure(lambda x: x.shape, inputs))
            outputs = self.call(inputs, *args, **kwargs)
            self.built = True
            if self.activity_regularizer is not None:
                with name_scope("ActivityRegularizer"):
                    penalty = self.activity_regularizer(outputs)
                    self.add_loss(penalty / cast(shape_of(outputs)[0], penalty.dtype))
        return outputs

    def apply(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return self(inputs, *args, **kwargs)

    def _as_tensors(self, inputs: Any) -> Any:
        is_nested = all(isinstance(leaf, Operand) for leaf in flatten(inputs))
        return map_structure(convert, inputs) if is_nested else convert(inputs)

    def _dtype_for(self, x: Tensor) -> dtypes.DType:
        return x.dtype.base_dtype

    @contextlib.contextmanager
    def _own_scope(self, given: Any = None) -> Iterator[VariableScope]:
        if self._scope is None:
            # A layer that reuses must find its name again, so it gets no number after it.
            wanted = self.name if given is None and self._reuse else given
            with variable_scope(wanted, self.name) as self._scope:
                pass
        reuse = self.built or self._reuse
        with (
            variable_scope(self._scope, reuse=reuse, auxiliary_name_scope=False) as scope,
            name_scope(scope.original_name_scope),
        ):
            yield scope

    def add_weight(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: Any = None,
        **options: Any,
    ) -> Any:
        """The variable of this name in the layer's scope, which is made unless that reuses."""
        with self._own_scope() as scope:
            count_before = len(global_variables())
            weight = get_variable(
                name,
                shape,
                dtype or self.dtype,
                _by_name(initializer, _INITIALIZERS, "initializer"),
                trainable=self.trainable and trainable is not False,
                constraint=constraint,
                **options,
            )
            if regularizer is not None and len(global_variables()) > count_before:
                with name_scope(f"{scope.name}/{name}/Regularizer/"), init_scope():
                    self.add_loss(regularizer(weight))
        self.weights.append(weight)
        return weight

    add_variable = add_weight

    def _add_named(self, name: str, shape: Any, role: str | None = None) -> Any:
        """A weight with the layer's settings for `role`, such as `kernel_initializer`."""
        kinds = "initializer", "regularizer", "constraint"
        settings = {kind: getattr(self, f"{role or name}_{kind}") for kind in kinds}
        return self.add_weight(name, shape, **settings)

    def add_loss(self, loss: Any) -> None:
        if loss is not None:
            self.losses.append(loss)
            add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)

    def add_update(self, updates: Any) -> None:
        for update in flatten(updates):
            self.updates.append(update)
            if update not in get_collection(GraphKeys.UPDATE_OPS):
                add_to_collection(GraphKeys.UPDATE_OPS, update)


def function_of(layer_type: Callable[..., Layer]) -> Callable[..., Any]:
    """The function that makes a layer and calls it once, as `dense` does for `Dense`."""

    def function(
        inputs: Any, *args: Any, name: Any = None, reuse: Any = None, **kwargs: Any
    ) -> Any:
        mode = {"training": kwargs.pop("training")} if "training" in kwargs else {}
        with graph_of([inputs]).as_default():
            return layer_type(*args, name=name, _scope=name, _reuse=reuse, **kwargs)(inputs, **mode)

    function.__name__ = function.__qualname__ = _WORD_START.sub("_", layer_type.__name__).lower()
    function.__doc__ = f"Calls a new `{layer_type.__name__}`, made from the other arguments, once."
    return function
