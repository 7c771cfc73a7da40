"""`tf.gfile`, for local files. It raises `tf.errors`, which is what programs catch."""

from __future__ import annotations

import functools
import os
import shutil
from collections.abc import Callable, Iterator
from glob import iglob
from typing import Any

from nbtfdbg.graph import errors
from nbtfdbg.tf._api.namespaces import namespace

__all__ = [
    "Copy", "DeleteRecursively", "Exists", "FastGFile", "GFile", "Glob", "IsDirectory",
    "ListDirectory", "MakeDirs", "MkDir", "Open", "Remove", "Rename", "Walk", "copy", "exists",
    "glob", "isdir", "listdir", "makedirs", "mkdir", "remove", "rename", "rmtree", "walk",
]  # fmt: skip

_ERRORS: dict[type, Any] = {
    FileNotFoundError: errors.NotFoundError,
    FileExistsError: errors.AlreadyExistsError,
    PermissionError: errors.PermissionDeniedError,
}


def _translating(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            kind = _ERRORS.get(type(error), errors.FailedPreconditionError)
            raise kind(None, None, str(error)) from None

    return translated


class GFile:
    """A Python file in UTF-8 or binary, with a `size`. Line ends are left as they are."""

    @_translating
    def __init__(self, name: Any, mode: str = "r") -> None:
        text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}
        self._file = open(name, mode, **text)  # noqa: SIM115 (closed by `close` or `with`)

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_file"), name)

    def __enter__(self) -> GFile:
        return self

    def __exit__(self, *error: Any) -> None:
        self._file.close()

    def __iter__(self) -> GFile:
        return self

    def __next__(self) -> Any:
        return next(self._file)

    def write(self, file_content: str | bytes) -> None:
        """Takes text and bytes in either mode."""
        data = file_content.encode() if isinstance(file_content, str) else bytes(file_content)
        self._file.write(data if "b" in self._file.mode else data.decode())

    def size(self) -> int:
        self._file.flush()
        return os.fstat(self._file.fileno()).st_size


FastGFile = Open = GFile
Exists, IsDirectory = os.path.exists, os.path.isdir
ListDirectory, Remove = _translating(os.listdir), _translating(os.remove)
DeleteRecursively = _translating(shutil.rmtree)


@_translating
def MakeDirs(dirname: Any) -> None:
    os.makedirs(dirname, exist_ok=True)


@_translating
def MkDir(dirname: Any) -> None:
    if not os.path.isdir(dirname):
        os.mkdir(dirname)


def Glob(filename: Any) -> list[str]:
    patterns = filename if isinstance(filename, list | tuple) else [filename]
    return [path for pattern in patterns for path in sorted(iglob(os.fsdecode(pattern)))]


def Walk(top: Any, in_order: bool = True) -> Iterator[tuple[str, list[str], list[str]]]:
    return os.walk(top, topdown=in_order)


def _transfer(
    move: Callable[[Any, Any], Any], oldpath: Any, newpath: Any, overwrite: bool = False
) -> None:
    if os.path.exists(newpath) and not overwrite:
        raise FileExistsError(f"{newpath} exists already. Pass overwrite=True to replace it.")
    move(oldpath, newpath)


Copy = functools.partial(_translating(_transfer), shutil.copyfile)
Rename = functools.partial(_translating(_transfer), os.replace)

# The spellings of `tf.io.gfile`.
copy, rename, remove, rmtree = Copy, Rename, Remove, DeleteRecursively
exists, isdir, listdir, glob, walk = Exists, IsDirectory, ListDirectory, Glob, Walk
makedirs, mkdir = MakeDirs, MkDir
__getattr__, __dir__ = namespace(__name__)
