"""What all of a model's files share: the usual ways of being unreadable, and safe writing."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import stat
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
    """A new file that takes the place of `path` only once it is whole.

    At no moment can anyone read it who could not read the file that it replaces.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    earlier = path.stat() if path.exists() else None
    mode = 0o666 if earlier is None else earlier.st_mode & stat.S_IRWXU
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            if earlier is not None:
                _give_access(draft, earlier)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _give_access(draft: Path, earlier: os.stat_result) -> None:
    mode = earlier.st_mode & 0o777
    if draft.stat().st_gid != earlier.st_gid:
        try:
            os.chown(draft, -1, earlier.st_gid)
        except OSError:  # the earlier file's rights were meant for another group
            mode &= stat.S_IRWXU
    with contextlib.suppress(OSError):  # some file systems have no modes
        draft.chmod(mode)
