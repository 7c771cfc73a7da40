"""Runs a recurrent cell along sequences, in a loop or unrolled, one way or both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.nesting import flatten, map_structure, pack_like
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.ops.builder.build import cast, convert, name_scope, zeros_like
from nbtfdbg.tf._api.arrays import arrays
from nbtfdbg.tf._api.control.control_flow import while_loop
from nbtfdbg.tf._api.control.tensor_array import TensorArray
from nbtfdbg.tf._api.layers.cells import RNNCell
from nbtfdbg.tf._api.nn.layout import known_rank, sizes_of, transposed
from nbtfdbg.tf._api.state.variable_scopes import variable_scope


def _first_state(cell: RNNCell, given: Any, batch_size: Any, dtype: Any) -> Any:
    if not (callable(cell) and hasattr(cell, "state_size")):
        raise TypeError(f"cell must be a recurrent cell, such as a GRUCell, not {cell!r:.80}.")
    if given is None and dtype is None:
        raise ValueError("Pass either initial_state or its dtype, such as dtype=tf.float32.")
    return cell.zero_state(batch_size, dtype) if given is None else map_structure(convert, given)


def _lengths(sequence_length: Any) -> Tensor | None:
    if sequence_length is None:
        return None
    lengths = cast(convert(sequence_length, name="sequence_length"), dtypes.int32)
    if lengths.rank not in (None, 1):
        raise ValueError(f"sequence_length must be a vector, but has shape {lengths.shape}.")
    return lengths


def _step(cell: RNNCell, inputs: Any, state: Any, time: Any, lengths: Any) -> tuple[Any, Any]:
    """A sequence that has ended gives zeros, and keeps its state."""
    output, after = cell(inputs, state)
    if lengths is None:
        return output, after
    ended = lengths <= time

    def unless_ended(old: Tensor, new: Tensor) -> Tensor:
        return new if new.rank == 0 else arrays.where(ended, old, new)

    output = map_structure(lambda y: unless_ended(zeros_like(y), y), output)
    return output, pack_like(after, map(unless_ended, flatten(state), flatten(after)))


def _with_first_axes_swapped(x: Tensor) -> Tensor:
    return transposed(x, [1, 0, *range(2, known_rank(x, "dynamic_rnn"))])


def dynamic_rnn(
    cell: RNNCell,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The outputs of all steps and the last state, for inputs of shape [batch, time, ...]."""
    with variable_scope(scope or "rnn", values=flatten(inputs)):
        series = [convert(x) for x in flatten(inputs)]
        if short := [x for x in series if known_rank(x, "dynamic_rnn") < 3]:
            raise ValueError(
                f"dynamic_rnn takes [batch, time, features], but {short[0].name} has shape "
                f"{short[0].shape}. Use tf.expand_dims, or static_rnn for a list of steps."
            )
        series = series if time_major else list(map(_with_first_axes_swapped, series))
        steps, batch_size = sizes_of(series[0], "dynamic_rnn")[:2]
        state, lengths = (
            _first_state(cell, initial_state, batch_size, dtype),
            _lengths(sequence_length),
        )
        sources = [TensorArray(x.dtype, steps, name="input").unstack(x) for x in series]
        output_type = dtype or flatten(state)[0].dtype
        sinks = [TensorArray(output_type, steps, name="output") for _ in flatten(cell.output_size)]

        def advance(time: Tensor, sinks: list[TensorArray], state: Any) -> tuple[Any, ...]:
            now = pack_like(inputs, [source.read(time) for source in sources])
            output, after = _step(cell, now, state, time, lengths)
            for old, new in zip(flatten(state), flatten(after)):
                new.set_shape(old.shape)
            return time + 1, [s.write(time, y) for s, y in zip(sinks, flatten(output))], after

        _, sinks, state = while_loop(lambda time, *_: time < steps, advance, (0, sinks, state))
        outputs = [sink.stack() for sink in sinks]
        for y in outputs:
            y.set_shape(series[0].shape[:2].concatenate(y.shape[2:]))
        outputs = outputs if time_major else list(map(_with_first_axes_swapped, outputs))
        return pack_like(cell.output_size, outputs), state


def static_rnn(
    cell: RNNCell,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """A list of outputs and the last state, for a list with the inputs of each step."""
    _require_steps(inputs)
    with variable_scope(scope or "rnn", values=flatten(inputs)) as own:
        batch_size = sizes_of(convert(flatten(inputs)[0]), "static_rnn")[0]
        state, lengths = (
            _first_state(cell, initial_state, batch_size, dtype),
            _lengths(sequence_length),
        )
        outputs = []
        for time, now in enumerate(inputs):
            output, state = _step(cell, now, state, time, lengths)
            outputs.append(output)
            own.reuse_variables()
        return outputs, state


def _require_steps(inputs: Any) -> None:
    if isinstance(inputs, Operand) or not len(inputs):
        raise TypeError(
            "inputs must be a list with a tensor for each step. Use tf.unstack(inputs, axis=1), "
            "or dynamic_rnn for one tensor."
        )


def _reversed(x: Any, lengths: Any, time_axis: int) -> Tensor:
    if lengths is None:
        return arrays.reverse(x, [time_axis])
    return arrays.reverse_sequence(x, _lengths(lengths), time_axis, 1 - time_axis)


def bidirectional_dynamic_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The outputs of both directions, each in forward order, and the last states of both."""

    def run(cell: RNNCell, series: Any, state: Any, name: str) -> tuple[Any, Any]:
        return dynamic_rnn(
            cell, series, sequence_length, state, dtype, time_major=time_major, scope=name
        )

    def backwards(series: Any) -> Any:
        return map_structure(lambda x: _reversed(x, sequence_length, int(not time_major)), series)

    with variable_scope(scope or "bidirectional_rnn", values=flatten(inputs)):
        forward, forward_state = run(cell_fw, inputs, initial_state_fw, "fw")
        backward, backward_state = run(cell_bw, backwards(inputs), initial_state_bw, "bw")
        return (forward, backwards(backward)), (forward_state, backward_state)


def static_bidirectional_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any, Any]:
    """For each step, the outputs of both directions side by side; and the two last states."""
    _require_steps(inputs)

    def backwards(steps: Sequence[Any]) -> list[Any]:
        if sequence_length is None:
            return list(reversed(steps))
        with name_scope("reverse"):
            columns = [arrays.stack(list(parts)) for parts in zip(*map(flatten, steps))]
            turned = [arrays.unstack(_reversed(x, sequence_length, 0)) for x in columns]
        return [pack_like(steps[0], parts) for parts in zip(*turned)]

    with variable_scope(scope or "bidirectional_rnn", values=flatten(inputs)):
        forward, forward_state = static_rnn(
            cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw"
        )
        backward, backward_state = static_rnn(
            cell_bw, backwards(inputs), initial_state_bw, dtype, sequence_length, "bw"
        )
        pairs = zip(flatten(forward), flatten(backwards(backward)))
        outputs = pack_like(forward, [arrays.concat(list(pair), -1) for pair in pairs])
        return outputs, forward_state, backward_state
