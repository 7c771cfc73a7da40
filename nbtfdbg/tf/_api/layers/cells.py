"""Recurrent cells. Their weights have TensorFlow's names and layouts, so checkpoints carry over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbtfdbg.graph.nesting import map_structure
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import name_scope
from nbtfdbg.tf._api.arrays.arrays import concat, split
from nbtfdbg.tf._api.arrays.creation import zeros
from nbtfdbg.tf._api.layers.layer import Layer, activated, known_size
from nbtfdbg.tf._api.math.clipping import clip_by_value
from nbtfdbg.tf._api.math.elementwise import sigmoid
from nbtfdbg.tf._api.math.products import matmul
from nbtfdbg.tf._api.nn.biases import bias_add
from nbtfdbg.tf._api.state.variable_scopes import get_variable_scope, variable_scope


class LSTMStateTuple(NamedTuple):
    c: Any
    h: Any

    @property
    def dtype(self) -> Any:
        return self.c.dtype


def batch_of_zeros(sizes: Any, batch_size: Any, dtype: Any) -> Any:
    """For each size or shape in the structure `sizes`, zeros with a row for each sequence."""
    rows = batch_size if isinstance(batch_size, Operand) else int(batch_size)

    def filled(size: Any) -> Tensor:
        shape = size.as_list() if isinstance(size, TensorShape) else [int(size)]
        return zeros([rows, *shape], dtype)

    return map_structure(filled, sizes)


class RNNCell(Layer):
    """One step of a sequence. A subclass has `state_size`, `output_size` and `call`."""

    @property
    def state_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define state_size.")

    @property
    def output_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define output_size.")

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        """The output and the next state."""
        # Going back into the current scope leaves the cell's name free for the next cell.
        with variable_scope(get_variable_scope(), auxiliary_name_scope=False):
            return super().__call__(inputs, state, scope=scope)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        with name_scope(f"{type(self).__name__}ZeroState", None, [batch_size]):
            return batch_of_zeros(self.state_size, batch_size, dtype)

    def get_initial_state(
        self, inputs: Any = None, batch_size: Any = None, dtype: Any = None
    ) -> Any:
        if batch_size is None or dtype is None:
            raise ValueError("The initial state needs a batch_size and a dtype.")
        return self.zero_state(batch_size, dtype)


class _UnitCell(RNNCell):
    """A cell whose gates are affine functions of its input beside its last output."""

    num_units: int
    activation: Any
    reuse: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reuse, self._num_units = self.reuse, int(self.num_units)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        return Layer.__call__(self, inputs, state, scope=scope)

    @property
    def state_size(self) -> Any:
        return self._num_units

    @property
    def output_size(self) -> Any:
        return self._num_units

    def _add_gates(
        self, input_shape: TensorShape, count: int, prefix: str = "", **initializers: Any
    ) -> tuple[Any, Any]:
        rows = known_size(input_shape, -1, self) + self.output_size
        width = count * self._num_units
        return (
            self.add_weight(f"{prefix}kernel", [rows, width], None, initializers.get("kernel")),
            self.add_weight(f"{prefix}bias", [width], None, initializers.get("bias") or "zeros"),
        )

    def _squashed(self, x: Tensor) -> Tensor:
        return activated(self.activation or "tanh", x)


def _affine(weights: tuple[Any, Any], inputs: Tensor, recurrent: Tensor) -> Tensor:
    kernel, bias = weights
    return bias_add(matmul(concat([inputs, recurrent], 1), kernel), bias)


@dataclass(eq=False, repr=False)
class BasicRNNCell(_UnitCell):
    num_units: int
    activation: Any = None
    reuse: Any = None

    def build(self, input_shape: TensorShape) -> None:
        self._gates = self._add_gates(input_shape, 1)

    def call(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output = self._squashed(_affine(self._gates, inputs, state))
        return output, output


@dataclass(eq=False, repr=False)
class GRUCell(_UnitCell):
    num_units: int
    activation: Any = None
    reuse: Any = None
    kernel_initializer: Any = None
    bias_initializer: Any = None

    def build(self, input_shape: TensorShape) -> None:
        kernel, bias = self.kernel_initializer, self.bias_initializer
        self._gates = self._add_gates(input_shape, 2, "gates/", kernel=kernel, bias=bias or "ones")
        self._candidate = self._add_gates(input_shape, 1, "candidate/", kernel=kernel, bias=bias)

    def call(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        reset, update = split(sigmoid(_affine(self._gates, inputs, state)), 2, 1)
        candidate = self._squashed(_affine(self._candidate, inputs, reset * state))
        output = update * state + (1 - update) * candidate
        return output, output


class _LongShortTermCell(_UnitCell):
    forget_bias: Any
    state_is_tuple: bool
    use_peepholes: bool = False
    cell_clip: Any = None
    initializer: Any = None
    num_proj: int | None = None
    proj_clip: Any = None

    @property
    def output_size(self) -> int:
        return self.num_proj or self._num_units

    @property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self._num_units, self.output_size)
        return sizes if self.state_is_tuple else sum(sizes)

    def build(self, input_shape: TensorShape) -> None:
        self._gates = self._add_gates(input_shape, 4, kernel=self.initializer)
        self._peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [self._num_units], None, self.initializer)
            for gate in ("fio" if self.use_peepholes else "")
        }
        if self.num_proj:
            shape = [self._num_units, self.num_proj]
            self._projection = self.add_weight("projection/kernel", shape, None, self.initializer)

    def _gate(self, letter: str, logits: Tensor, memory: Tensor) -> Tensor:
        return sigmoid(logits + self._peepholes[letter] * memory if self._peepholes else logits)

    def call(self, inputs: Tensor, state: Any) -> tuple[Tensor, Any]:
        if not self.state_is_tuple:
            state = split(state, [self._num_units, self.output_size], 1)
        if not isinstance(state, Sequence) or len(state) != 2:
            raise TypeError(
                f"The state of {type(self).__name__} is a pair (c, h), as zero_state gives it, "
                f"not {state!r:.80}."
            )
        memory, output = state
        admit, candidate, forget, emit = split(_affine(self._gates, inputs, output), 4, 1)
        kept = self._gate("f", forget + self.forget_bias, memory) * memory
        memory = kept + self._gate("i", admit, memory) * self._squashed(candidate)
        memory = _clipped(memory, self.cell_clip)
        output = self._gate("o", emit, memory) * self._squashed(memory)
        if self.num_proj:
            output = _clipped(matmul(output, self._projection), self.proj_clip)
        state = LSTMStateTuple(memory, output)
        return output, state if self.state_is_tuple else concat(list(state), 1)


def _clipped(x: Tensor, limit: Any) -> Tensor:
    return x if limit is None else clip_by_value(x, -limit, limit)


@dataclass(eq=False, repr=False)
class BasicLSTMCell(_LongShortTermCell):
    num_units: int
    forget_bias: Any = 1.0
    state_is_tuple: bool = True
    activation: Any = None
    reuse: Any = None


@dataclass(eq=False, repr=False)
class LSTMCell(_LongShortTermCell):
    num_units: int
    use_peepholes: bool = False
    cell_clip: Any = None
    initializer: Any = None
    num_proj: int | None = None
    proj_clip: Any = None
    num_unit_shards: int | None = None  # accepted, but each variable is kept whole
    num_proj_shards: int | None = None
    forget_bias: Any = 1.0
    state_is_tuple: bool = True
    activation: Any = None
    reuse: Any = None


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which takes the output of the one before."""

    def __init__(self, cells: Sequence[RNNCell], state_is_tuple: bool = True) -> None:
        if not isinstance(cells, Sequence) or not cells:
            raise ValueError(f"MultiRNNCell needs a list of one or more cells, not {cells!r:.80}.")
        super().__init__()
        self._cells, self._state_is_tuple = list(cells), state_is_tuple

    @property
    def state_size(self) -> Any:
        sizes = tuple(cell.state_size for cell in self._cells)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self._cells[-1].output_size

    @property
    def variables(self) -> list[Any]:
        return list(dict.fromkeys(weight for cell in self._cells for weight in cell.variables))

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        if not self._state_is_tuple:
            state = split(state, [cell.state_size for cell in self._cells], 1)
        if not isinstance(state, Sequence) or len(state) != len(self._cells):
            raise ValueError(
                f"The state must be a tuple with an entry for each of {len(self._cells)} cells, "
                f"not {state!r:.80}."
            )
        states = []
        for number, (cell, before) in enumerate(zip(self._cells, state)):
            with variable_scope(f"cell_{number}"):
                inputs, after = cell(inputs, before)
            states.append(after)
        return inputs, tuple(states) if self._state_is_tuple else concat(states, 1)
