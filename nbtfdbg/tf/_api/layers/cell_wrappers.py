"""Cells that change what goes into or comes out of another cell, and add no variable scope."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from nbtfdbg.graph.nesting import flatten, map_structure, pack_like
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.tf._api.arrays.creation import ones_like
from nbtfdbg.tf._api.framework import device
from nbtfdbg.tf._api.layers.cells import LSTMStateTuple, RNNCell, batch_of_zeros
from nbtfdbg.tf._api.nn.normalization import dropout


class _Wrapper(RNNCell):
    def __init__(self, cell: RNNCell, **options: Any) -> None:
        if not (callable(cell) and hasattr(cell, "state_size")):
            raise TypeError(f"{type(self).__name__} wraps a recurrent cell, not {cell!r:.80}.")
        super().__init__(**options)
        self.cell = self.wrapped_cell = cell

    @property
    def state_size(self) -> Any:
        return self.cell.state_size

    @property
    def output_size(self) -> Any:
        return self.cell.output_size

    @property
    def variables(self) -> list[Any]:
        return self.cell.variables

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self.cell.zero_state(batch_size, dtype)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        return self.call(inputs, state, scope)


class DropoutWrapper(_Wrapper):
    """With `variational_recurrent`, one mask serves all steps and sequences of a run."""

    def __init__(
        self,
        cell: RNNCell,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(cell, dtype=dtype, **options)
        shares = {"input": input_keep_prob, "output": output_keep_prob, "state": state_keep_prob}
        for part, share in shares.items():
            if isinstance(share, numbers.Real) and not 0 < float(share) <= 1:
                raise ValueError(f"{part}_keep_prob must be above 0 and at most 1, not {share}.")
        self._shares = {
            part: share
            for part, share in shares.items()
            if not (isinstance(share, numbers.Real) and share == 1)
        }
        self._seed, self._draws = seed, 0
        self._masks: dict[str, list[Tensor]] = {}
        sizes = {"input": input_size, "output": cell.output_size, "state": cell.state_size}
        for part in self._shares if variational_recurrent else ():
            if dtype is None or sizes[part] is None:
                raise ValueError("variational_recurrent needs dtype and, for inputs, input_size.")
            rows = flatten(batch_of_zeros(sizes[part], 1, dtype))
            self._masks[part] = [self._thinned(ones_like(row), part) for row in rows]

    def _thinned(self, x: Tensor, part: str) -> Tensor:
        self._draws += 1  # ops with the same seed would draw the same mask
        seed = None if self._seed is None else self._seed * 1009 + self._draws
        return dropout(x, self._shares[part], seed=seed)

    def _dropped(self, part: str, structure: Any) -> Any:
        if part not in self._shares:
            return structure
        if part not in self._masks:
            return map_structure(lambda x: self._thinned(x, part), structure)
        return pack_like(structure, (x * m for x, m in zip(flatten(structure), self._masks[part])))

    def call(self, inputs: Any, state: Any, scope: Any) -> tuple[Any, Any]:
        output, state = self.cell(self._dropped("input", inputs), state, scope=scope)
        return self._dropped("output", output), _with_memories(state, self._dropped("state", state))


def _with_memories(whole: Any, dropped: Any) -> Any:
    """The state after dropout, but with the memory of each LSTM as it was."""
    if isinstance(whole, LSTMStateTuple):
        return LSTMStateTuple(whole.c, dropped.h)
    if type(whole) in (tuple, list):
        return type(whole)(map(_with_memories, whole, dropped))
    return dropped


class ResidualWrapper(_Wrapper):
    """Adds the input to the output, or joins them by `residual_fn(inputs, outputs)`."""

    def __init__(
        self, cell: RNNCell, residual_fn: Callable[[Any, Any], Any] | None = None, **options: Any
    ) -> None:
        super().__init__(cell, **options)
        self._join = residual_fn or _sum_of_each

    def call(self, inputs: Any, state: Any, scope: Any) -> tuple[Any, Any]:
        outputs, state = self.cell(inputs, state, scope=scope)
        return self._join(inputs, outputs), state


def _sum_of_each(inputs: Any, outputs: Any) -> Any:
    pairs = zip(flatten(inputs), flatten(outputs), strict=True)
    return pack_like(outputs, [x + y for x, y in pairs])


class DeviceWrapper(_Wrapper):
    def __init__(self, cell: RNNCell, device: Any, **options: Any) -> None:
        super().__init__(cell, **options)
        self._device = device

    def call(self, inputs: Any, state: Any, scope: Any) -> tuple[Any, Any]:
        with device(self._device):
            return self.cell(inputs, state, scope=scope)
