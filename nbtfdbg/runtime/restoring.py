"""Giving a loaded graph its state, without letting the file do anything outside the session.

The graph's own restore op says which tensor of a checkpoint goes where. We read those tensors
ourselves, in place of its `Restore` ops, so no op of the file chooses a path.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from nbtfdbg.formats.checkpoint_reader import CheckpointReader
from nbtfdbg.formats.meta_graphs import asset_paths, init_op_name
from nbtfdbg.formats.model_paths import VARIABLES_PREFIX
from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import OpError, PermissionDeniedError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import RunContext, State
from nbtfdbg.graph.values import as_strings
from nbtfdbg.graph.walks import graph_inputs, oldest_first, upstream
from nbtfdbg.ops.state.checkpoints import RestoreV2
from nbtfdbg.ops.state.variables import Declaration, variable_shape
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.loop_limit import LoopLimit
from nbtfdbg.runtime.observer import Iteration, Observer, Request

MOST_OPS_IN_LOOPS = 100_000  # a file's restore op or init op may hold a loop that never ends


class _Confinement(RunContext, Observer):
    """Stands in for the world. It serves one checkpoint and the model's assets, and no more."""

    wants_values = True

    def __init__(self, state: State, assets: list[bytes], reader: CheckpointReader | None) -> None:
        super().__init__(state)
        self._assets, self._reader = assets, reader
        self._inputs: Sequence[Any] = ()

    def before_op(self, op: Operation, iteration: Iteration, inputs: Sequence[Any]) -> None:
        self._inputs = inputs

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        if isinstance(op.definition, RestoreV2) and self._reader is not None:
            return op.definition.read(op, self._reader, self._inputs[1:])
        fills_table = op.type.startswith("InitializeTableFromTextFile")
        if fills_table and all(path in self._assets for path in self._inputs[1].flat):
            return function()
        message = f"{op.name} ({op.type}) reaches outside the session, which loading never does."
        raise PermissionDeniedError(None, op, message)


def declarations(graph: Graph) -> list[Operation]:
    return [op for op in graph.get_operations() if isinstance(op.definition, Declaration)]


class Restorer:
    """Restores the MetaGraph that was imported under `prefix`. Raises `OpError` or `ValueError`."""

    def __init__(self, executor: Executor, meta: MetaGraphDef, prefix: str = "") -> None:
        self._graph, self._state = executor.graph, executor.state
        self._meta, self._prefix = meta, prefix
        self._assets: dict[Tensor, np.ndarray] = {}

    def restore_saved_model(self, folder: Path, checkpoint: Path | None = None) -> None:
        self._assets = {
            self._element(name, is_tensor=True): as_strings(os.fsencode(path.absolute()))
            for name, path in asset_paths(self._meta, folder).items()
        }
        if checkpoint is not None or self._has_saved_variables(folder):
            self.restore(checkpoint or folder / VARIABLES_PREFIX)
        if name := init_op_name(self._meta):
            try:
                self._run(self._element(name), {})
            except OpError as error:
                warnings.warn(
                    f"The model's init op {name} did not finish: {error.message} "
                    "Tables that it fills may be empty until you run it yourself.",
                    stacklevel=4,
                )

    def _has_saved_variables(self, folder: Path) -> bool:
        """A model with no variables may have no checkpoint, even though it has a saver."""
        has_files = any((folder / VARIABLES_PREFIX).parent.glob("variables*"))
        return self._meta.HasField("saver_def") and (has_files or bool(declarations(self._graph)))

    def restore(self, checkpoint: Path) -> None:
        reader = CheckpointReader(checkpoint)
        if name := self._meta.saver_def.restore_op_name:
            filename = self._element(self._meta.saver_def.filename_tensor_name, is_tensor=True)
            self._run(self._element(name), {filename: as_strings(os.fsencode(checkpoint))}, reader)
        else:
            self._restore_by_name(reader, checkpoint)
        for variable in self._state.variables.values():
            declared, array = variable_shape(variable.op.outputs[0]), variable.array
            if array is not None and not shapes.are_compatible(array.shape, declared):
                raise ValueError(
                    f"variable {variable.op.name} has shape {shapes.describe(declared)}, but "
                    f"{shapes.describe(array.shape)} in {checkpoint}"
                )

    def _restore_by_name(self, reader: CheckpointReader, checkpoint: Path) -> None:
        variables = declarations(self._graph)
        absent = [op.name for op in variables if not reader.has_tensor(op.name)]
        if len(absent) == len(variables):
            raise ValueError(f"it has no variable that is named as a tensor of {checkpoint} is")
        for op in variables:
            if reader.has_tensor(op.name):
                self._state.variable(op).assign(reader.read(op.name, dtype=op.attrs["dtype"]))
        if absent:
            names = ", ".join(absent[:10]) + (", ..." if absent[10:] else "")
            warnings.warn(f"{checkpoint} lacks {names}, which stay uninitialized.", stacklevel=4)

    def _element(self, name: str, is_tensor: bool = False) -> Any:
        try:
            element = self._graph.as_graph_element(self._prefix + name)
            if isinstance(element, Tensor):
                return element if is_tensor else element.op
            return element.outputs[0] if is_tensor else element
        except LookupError:
            raise ValueError(f"it refers to {name!r}, which its graph lacks") from None

    def _run(
        self,
        target: Operation,
        feeds: Mapping[Tensor, np.ndarray],
        reader: CheckpointReader | None = None,
    ) -> None:
        """Runs as much of `target` as needs no unsupported op. No recording sees it."""
        ops = oldest_first(upstream([target], with_control=True))
        lacking = [op for op in ops if op.definition is None]
        blocked = set(lacking)
        for op in ops if lacking else ():
            if blocked.intersection(graph_inputs(op)):
                blocked.add(op)
        targets = [target]
        if lacking:
            types = ", ".join(sorted({op.type for op in lacking}))
            message = f"Part of {target.name} was left out, since nbtfdbg cannot run {types}."
            warnings.warn(message, stacklevel=5)
            waited_for = (each for op in ops if op in blocked for each in op.control_inputs)
            targets = [op for op in waited_for if op not in blocked]
        assets = [path.item() for path in self._assets.values()]
        confinement = _Confinement(self._state, assets, reader)
        request = Request((), tuple(targets), {**self._assets, **feeds})
        try:
            Executor(self._graph, self._state).run(
                request, [confinement, LoopLimit(MOST_OPS_IN_LOOPS, "loading")], confinement
            )
        except KeyError as error:
            raise ValueError(f"a node behind {target.name} lacks the attribute {error}") from None
