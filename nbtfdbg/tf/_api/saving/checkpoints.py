"""Finding checkpoints and looking into them, with no graph."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nbtfdbg.formats.checkpoint_reader import CheckpointReader, table_files
from nbtfdbg.formats.checkpoint_state import STATE_FILE, CheckpointState, read_state
from nbtfdbg.formats.graph_files import write_message
from nbtfdbg.formats.model_paths import find_checkpoint
from nbtfdbg.graph.errors import NotFoundError

StrPath = str | os.PathLike[str]

NewCheckpointReader = CheckpointReader


def checkpoint_exists(checkpoint_prefix: StrPath) -> bool:
    return bool(table_files(Path(checkpoint_prefix)))


def get_checkpoint_state(checkpoint_dir: StrPath, latest_filename: str | None = None) -> Any:
    """The folder's `CheckpointState`, or None if it has none that can be read."""
    path = Path(checkpoint_dir, latest_filename or STATE_FILE)
    try:
        return read_state(path) if path.is_file() else None
    except ValueError as error:
        warnings.warn(str(error), stacklevel=2)
        return None


def latest_checkpoint(checkpoint_dir: StrPath, latest_filename: str | None = None) -> str | None:
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    exists = state is not None and checkpoint_exists(state.model_checkpoint_path)
    return state.model_checkpoint_path if exists else None


def update_checkpoint_state(
    save_dir: StrPath,
    model_checkpoint_path: StrPath,
    all_model_checkpoint_paths: Sequence[StrPath] | None = None,
    latest_filename: str | None = None,
) -> None:
    write_state(
        Path(save_dir, latest_filename or STATE_FILE),
        [*(all_model_checkpoint_paths or ()), model_checkpoint_path],
    )


def write_state(path: Path, prefixes: Sequence[StrPath], all_relative: bool = False) -> None:
    """Lists checkpoints, newest last. A relative path is stated from the file's own folder."""
    stated = [
        os.path.relpath(each, path.parent) if all_relative or not os.path.isabs(each) else str(each)
        for each in prefixes
    ]
    state = CheckpointState(
        model_checkpoint_path=stated[-1], all_model_checkpoint_paths=dict.fromkeys(stated)
    )
    write_message(path, state, as_text=True)


def remove_checkpoint(checkpoint_prefix: StrPath, meta_graph_suffix: str = "meta") -> None:
    prefix = Path(checkpoint_prefix)
    start = f"{prefix.name}.data-"
    shards = [path for path in prefix.parent.glob("*.data-*-of-*") if path.name.startswith(start)]
    for path in (*table_files(prefix), *shards, Path(f"{prefix}.{meta_graph_suffix}")):
        path.unlink(missing_ok=True)


def load_checkpoint(ckpt_dir_or_file: StrPath) -> CheckpointReader:
    try:
        return CheckpointReader(find_checkpoint(Path(ckpt_dir_or_file)))
    except FileNotFoundError:
        raise NotFoundError(None, None, f"There is no checkpoint {ckpt_dir_or_file}.") from None


def list_variables(ckpt_dir_or_file: StrPath) -> list[tuple[str, list[int]]]:
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: StrPath, name: str) -> Any:
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))
