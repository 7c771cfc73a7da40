"""What all of a model's files share: the usual ways of being unreadable, and safe writing."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_LFS_START = b"version https://git-lfs"


def check_has_content(path: Path) -> None:
    """Raises `ValueError` with the cause if the file holds nothing of its own."""
    if not path.is_file():
        raise ValueError("it is not a regular file" if path.exists() else "it is missing")
    with path.open("rb") as file:
        start = file.read(len(_LFS_START))
    if not start:
        raise ValueError("it is empty")
    if start == _LFS_START:
        raise ValueError("it is a Git LFS pointer, not the file itself; run `git lfs pull`")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
