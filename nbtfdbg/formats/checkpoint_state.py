"""The text file named `checkpoint`, which lists the checkpoints of its folder."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath
from typing import Any

from google.protobuf import text_format

from nbtfdbg.formats.checkpoint_reader import table_files
from nbtfdbg.formats.files import check_has_content
from nbtfdbg.formats.messages import declare

STATE_FILE = "checkpoint"

(CheckpointState,) = declare(
    "checkpoint_state",
    {
        "CheckpointState": {
            1: "string model_checkpoint_path",
            2: "repeated string all_model_checkpoint_paths",
            3: "repeated double all_model_checkpoint_timestamps",
            4: "double last_preserved_timestamp",
        }
    },
)


def read_state(path: Path) -> Any:
    """The `CheckpointState`, with paths that work from here. Raises `ValueError` if unreadable."""
    try:
        check_has_content(path)
        state = text_format.Parse(path.read_text("utf-8-sig"), CheckpointState())
        if not state.model_checkpoint_path:
            raise ValueError("it names no checkpoint")
        state.model_checkpoint_path = _located(path.parent, state.model_checkpoint_path)
        listed = state.all_model_checkpoint_paths
        listed[:] = [_located(path.parent, prefix) for prefix in listed]
    except (OSError, ValueError, text_format.ParseError) as error:
        raise ValueError(f"Cannot read {path}: {str(error)[:200]}.") from None
    return state


def _located(folder: Path, stated: str) -> str:
    """The file often names the place, on another machine, where the checkpoint was written."""
    if not (name := PureWindowsPath(stated).name):
        raise ValueError(f"{stated!r} is not the name of a checkpoint")
    beside = folder / name
    has_moved = not table_files(folder / stated) and table_files(beside)
    return str(beside if has_moved else folder / stated)
