"""`tf.train.Saver`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.saver_pb2 import SaverDef

from nbtfdbg.formats.checkpoint_reader import CheckpointReader, table_files
from nbtfdbg.formats.checkpoint_state import STATE_FILE
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.nesting import flatten
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import apply, constant, name_scope
from nbtfdbg.tf._api.framework import control_dependencies, group, init_scope
from nbtfdbg.tf._api.saving import meta_graphs
from nbtfdbg.tf._api.saving.checkpoints import (
    StrPath,
    checkpoint_exists,
    remove_checkpoint,
    write_state,
)
from nbtfdbg.tf._api.state.variables import Variable


class Saver:
    """Adds ops that save and restore variables. A checkpoint that it writes has one shard."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = SaverDef.V2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        self.saver_def = saver_def
        self._var_list, self._reshape, self._allow_empty = var_list, reshape, allow_empty
        self._name, self._filename = name, filename or "model"
        self._settings = {
            "max_to_keep": max_to_keep or 0,
            "keep_checkpoint_every_n_hours": keep_checkpoint_every_n_hours,
            "version": SaverDef.V2,
        }
        self._pads_step, self._saves_relative_paths = pad_step_number, save_relative_paths
        self._graph = get_default_graph()
        self._saved: list[tuple[str, str, Variable]] = []  # each variable's key and slice
        self._recent: dict[str, float] = {}  # prefixes, oldest first, and when each was written
        self._last_kept_for_good = time.time()
        self._is_built = saver_def is not None
        if not defer_build:
            self.build()

    def build(self) -> None:
        if self._is_built:
            return
        variables = self._var_list
        if variables is None:
            variables = get_default_graph().get_collection(GraphKeys.GLOBAL_VARIABLES)
        self._saved = _entries(variables)
        if self._saved:
            self._graph = self._saved[0][2].graph
            with self._graph.as_default(), name_scope(self._name, "save"), init_scope():
                self._add_ops()
        elif not self._allow_empty:
            raise ValueError("There are no variables to save. Make the Saver after the variables.")
        self._is_built = True

    def _add_ops(self) -> None:
        keys, parts, variables = map(list, zip(*self._saved))
        path = constant(self._filename, name="filename/input")
        for name in ("filename", "Const"):
            path = apply("PlaceholderWithDefault", path, shape=TensorShape([]), name=name)
        values = [variable.as_tensor() for variable in variables]
        with control_dependencies([apply("SaveV2", path, keys, parts, values)]):
            saved = apply("Identity", path, name="control_dependency")
        types = [variable.dtype.base_dtype for variable in variables]
        restored = apply("RestoreV2", path, keys, parts, dtypes=types)
        restore = group(list(map(self._assignment, variables, restored)), name="restore_all")
        self.saver_def = SaverDef(
            filename_tensor_name=path.name,
            save_tensor_name=saved.name,
            restore_op_name=restore.name,
            **self._settings,
        )

    def _assignment(self, variable: Variable, value: Tensor) -> Operation | Tensor:
        has_shape = variable.shape.is_fully_defined()
        if self._reshape and has_shape:
            value = apply("Reshape", value, np.array(variable.shape.as_list(), np.int32))
        if variable.handle.dtype is dtypes.resource:
            return apply("AssignVariableOp", variable.handle, apply("Identity", value))
        return apply("Assign", variable.handle, value, validate_shape=has_shape)

    def _has_ops(self) -> bool:
        if not self._is_built:
            raise RuntimeError("This Saver was made with defer_build=True; call build() first.")
        return self.saver_def is not None

    def save(
        self,
        sess: Any,
        save_path: StrPath,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Gives the prefix that `restore` takes, or None if there are no variables."""
        prefix = os.fspath(save_path)
        if global_step is not None:
            step = int(sess.run(global_step) if isinstance(global_step, Operand) else global_step)
            prefix += f"-{step:08}" if self._pads_step else f"-{step}"
        if self._has_ops():
            sess.run(self.saver_def.save_tensor_name, {self.saver_def.filename_tensor_name: prefix})
        if write_meta_graph:
            meta_path = f"{prefix}.{meta_graph_suffix}"
            meta_graphs.export_meta_graph(meta_path, saver_def=self.saver_def, graph=sess.graph)
        if self._has_ops() and write_state:
            self._note(prefix, latest_filename or STATE_FILE, meta_graph_suffix)
        return prefix if self._has_ops() else None

    def _note(self, prefix: str, state_name: str, meta_graph_suffix: str) -> None:
        """Lists a new checkpoint, and then removes the oldest if there are too many."""
        self._recent = {p: t for p, t in self._recent.items() if Path(p) != Path(prefix)}
        self._recent[prefix] = time.time()
        expired = None
        if 0 < self.saver_def.max_to_keep < len(self._recent):
            expired = next(iter(self._recent))
            interval = self.saver_def.keep_checkpoint_every_n_hours * 3600
            if self._recent.pop(expired) > self._last_kept_for_good + interval:
                self._last_kept_for_good += interval
                expired = None
        state_path = Path(os.path.dirname(prefix), state_name)
        write_state(state_path, self.last_checkpoints, self._saves_relative_paths)
        if expired is not None:
            remove_checkpoint(expired, meta_graph_suffix)

    def restore(self, sess: Any, save_path: StrPath | None) -> None:
        if not self._has_ops():
            return
        if save_path is None:
            raise ValueError("save_path is None. Did latest_checkpoint find no checkpoint?")
        prefix = os.fspath(save_path)
        if not checkpoint_exists(prefix):
            raise ValueError(
                f"There is no checkpoint {prefix}. Give the prefix that save returned."
            )
        if not self._reshape:
            self._check_shapes(prefix)
        sess.run(self.saver_def.restore_op_name, {self.saver_def.filename_tensor_name: prefix})

    def _check_shapes(self, prefix: str) -> None:
        """A resource variable would silently take any shape."""
        shapes = CheckpointReader(prefix).get_variable_to_shape_map()
        for key, part, variable in self._saved:
            if key in shapes and not part and not variable.shape.is_compatible_with(shapes[key]):
                message = f"{key} has shape {shapes[key]} in {prefix}, but {variable.shape} here."
                raise InvalidArgumentError(None, variable.op, message)

    @property
    def last_checkpoints(self) -> list[str]:
        return list(self._recent)

    def set_last_checkpoints_with_time(self, last_checkpoints_with_time: Iterable[Any]) -> None:
        self._recent = dict(last_checkpoints_with_time)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Takes over an earlier process's checkpoints, so that they expire in their turn."""
        found = {prefix: table_files(Path(prefix)) for prefix in checkpoint_paths}
        self._recent = {key: files[0].stat().st_mtime for key, files in found.items() if files}

    def as_saver_def(self) -> Any:
        return self.saver_def

    to_proto = as_saver_def

    def export_meta_graph(
        self,
        filename: StrPath | None = None,
        collection_list: Iterable[str] | None = None,
        as_text: bool = False,
        **options: Any,
    ) -> MetaGraphDef:
        return meta_graphs.export_meta_graph(
            filename, None, None, self.saver_def, collection_list, as_text, self._graph, **options
        )


def _entries(var_list: Any) -> list[tuple[str, str, Variable]]:
    """Each variable with its key in a checkpoint and, if it is part of a larger one, its slice."""
    groups = var_list.items() if isinstance(var_list, Mapping) else [(None, list(var_list))]
    entries: dict[tuple[str, str], Variable] = {}
    for key, variables in groups:
        for variable in flatten(variables):
            if not isinstance(variable, Variable):
                raise TypeError(f"A Saver saves variables, and {variable!r:.80} is not one.")
            name, part = variable.op.name, ""
            if (info := variable.slice_info) is not None:
                spans = ":".join(f"{i},{n}" for i, n in zip(info.var_offset, info.var_shape))
                name, part = info.full_name, " ".join([*map(str, info.full_shape), spans])
            if entries.setdefault((key or name, part), variable) is not variable:
                raise ValueError(f"Two variables would be saved as {key or name}.")
    return [(*place, entries[place]) for place in sorted(entries)]


def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
) -> Saver | None:
    """Adds a MetaGraph to the default graph. Gives its saver, or None if it has no variables."""
    if isinstance(meta_graph_or_file, str | os.PathLike):
        meta = meta_graphs.read_meta_graph(meta_graph_or_file)
    else:
        meta = MetaGraphDef.FromString(meta_graph_or_file.SerializeToString())
    graph: Graph = get_default_graph()
    first = graph.version
    prefix = meta_graphs.add_meta_graph(meta, import_scope, input_map)
    if meta.HasField("saver_def"):
        saver_def = SaverDef.FromString(meta.saver_def.SerializeToString())
        for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
            setattr(saver_def, field, prefix + getattr(saver_def, field))
        return Saver(saver_def=saver_def)
    added = [v for v in graph.get_collection(GraphKeys.GLOBAL_VARIABLES) if v.op.id >= first]
    named: dict[str, list[Variable]] = {}
    for key, _, variable in _entries(added):
        named.setdefault(key.removeprefix(prefix), []).append(variable)
    return Saver(named) if named else None
