"""From a path as people give it to the files of a model."""

from __future__ import annotations

import errno
import glob
import re
from pathlib import Path
from typing import NamedTuple

from nbtfdbg.formats import sorted_table
from nbtfdbg.formats.checkpoint_reader import table_files
from nbtfdbg.formats.checkpoint_state import STATE_FILE, read_state

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
VARIABLES_PREFIX = Path("variables", "variables")
ASSETS = "assets"
_NO_GRAPHS = ("fingerprint.pb", "keras_metadata.pb")  # these lie beside a SavedModel's graph
_CHECKPOINT_SUFFIX = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta", ".keras", ".h5", ".tflite")


class ModelFiles(NamedTuple):
    graph: Path | None
    checkpoint: Path | None  # a prefix


def find_model(path: Path) -> ModelFiles:
    """Raises `FileNotFoundError`, or `ValueError` if a folder holds no model or several."""
    if path.is_dir():
        path = _choose_in(path)
    if path.is_file() and not _is_checkpoint_file(path):
        prefix = path.with_suffix("")
        has_checkpoint = path.suffix == ".meta" and table_files(prefix)
        return ModelFiles(path, prefix if has_checkpoint else None)
    meta = Path(f"{path}.meta")
    if meta.is_file() and not table_files(path):
        return ModelFiles(meta, path)  # reading it will say which file is missing
    prefix = find_checkpoint(path)
    if prefix.parts[-2:] == VARIABLES_PREFIX.parts and (owner := saved_model_in(prefix.parents[1])):
        return ModelFiles(owner, None)
    meta = Path(f"{prefix}.meta")
    return ModelFiles(meta if meta.is_file() else None, prefix)


def find_checkpoint(path: Path) -> Path:
    """The prefix, given itself, one of the checkpoint's files, or its folder."""
    if path.is_dir():
        prefix = path / VARIABLES_PREFIX if saved_model_in(path) else _checkpoint_in(path)
        if prefix is None:
            raise ValueError(f"Cannot open {path}: there is no checkpoint in this folder.")
        return prefix
    if table_files(path) and not path.is_file():
        return path
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file, folder or checkpoint", str(path))
    if path.name == STATE_FILE:
        return _latest(path)
    return Path(_CHECKPOINT_SUFFIX.sub("", str(path).removesuffix(".meta")))


def _is_checkpoint_file(path: Path) -> bool:
    if path.name == STATE_FILE or _CHECKPOINT_SUFFIX.search(path.name):
        return True
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(sorted_table.MAGIC), 0))
        return file.read() == sorted_table.MAGIC


def saved_model_in(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if (folder / name).exists()), None)


def _latest(state_file: Path) -> Path:
    prefix = Path(read_state(state_file).model_checkpoint_path)
    if not table_files(prefix) and not glob.glob(f"{glob.escape(str(prefix))}.*"):
        reason = f"{state_file} names a checkpoint that is not there"
        raise FileNotFoundError(errno.ENOENT, reason, str(prefix))
    return prefix


def _checkpoint_in(folder: Path) -> Path | None:
    if (folder / STATE_FILE).is_file():
        return _latest(folder / STATE_FILE)
    index = _only(folder, [path for path in _visible(folder) if path.suffix == ".index"])
    return index and index.with_suffix("")


def _choose_in(folder: Path) -> Path:
    if found := saved_model_in(folder):
        return found
    children = _visible(folder)
    inner = [found for child in children if (found := saved_model_in(child))]
    if versions := [path for path in inner if path.parent.name.isdecimal()]:
        return max(versions, key=lambda path: int(path.parent.name))
    files = [p for p in children if p.suffix in _GRAPH_SUFFIXES and p.name not in _NO_GRAPHS]
    if found := _checkpoint_in(folder) or _only(folder, inner + files):
        return found
    if remains := next(filter(_has_saved_model_parts, [folder, *children]), None):
        raise ValueError(
            f"Cannot open {remains}: it is a SavedModel whose saved_model.pb is missing. "
            "Copy or export the whole folder again."
        )
    raise ValueError(f"Cannot open {folder}: it holds no saved_model.pb, graph file or checkpoint.")


def _has_saved_model_parts(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*_NO_GRAPHS, f"{VARIABLES_PREFIX}.index"))


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _only(folder: Path, candidates: list[Path]) -> Path | None:
    if len(candidates) > 1:
        names = ", ".join(str(path.relative_to(folder)) for path in candidates[:10])
        raise ValueError(f"Cannot open {folder}: it holds several models ({names}). Name one.")
    return candidates[0] if candidates else None
