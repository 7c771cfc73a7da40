"""The folder that dumps go to, and the budget that keeps them from filling the disk."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nbtfdbg.formats import dump_files
from nbtfdbg.runtime.options import ExtendedFetches

DEFAULT_BUDGET = 10 * 10**9
_LIMIT_VARIABLE = "TFDBG_DISK_BYTES_LIMIT"
_BLOCK = 4096  # what even the smallest file takes on most file systems
_WORTH_JOINING = 2**15  # bytes; copying fewer is quicker than a second system call
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)


class Disk:
    """Writes whole files until the budget is spent or a write fails, and from then on nothing.

    `stopped` is the reason, once there is one.
    """

    def __init__(self, budget: float | None = None) -> None:
        if budget is None:
            stated = os.environ.get(_LIMIT_VARIABLE) or str(DEFAULT_BUDGET)
            if not stated.strip().isdecimal():
                raise ValueError(f"{_LIMIT_VARIABLE} must be a number of bytes, not {stated!r}.")
            budget = int(stated)
        if not isinstance(budget, int | float | np.integer) or not budget >= 0:
            raise ValueError(f"disk_budget must be a number of bytes, not {budget!r}.")
        self.stopped: str | None = None
        self._budget = budget
        self._used = 0
        self._lock = threading.Lock()
        self._has_warned = False

    def make_folder(self, path: str) -> bool:
        if self._reserve(1):
            try:
                os.mkdir(path)
            except FileExistsError:
                pass
            except OSError as error:
                self._fail(error)
        return self.stopped is None

    def write(self, path: str, head: bytes, content: Any = b"") -> None:
        """`content` is a buffer of bytes that follows `head`."""
        if self._reserve(len(head) + len(content)):
            try:
                write_whole(path, head, content)
            except OSError as error:
                self._fail(error)

    def give_back_block(self) -> None:
        with self._lock:
            self._used -= _BLOCK

    def warn_if_stopped(self, folder: str) -> None:
        """Call this between runs: a warning can be made an error, which must not end a step."""
        with self._lock:
            if self.stopped is None or self._has_warned:
                return
            self._has_warned = True
        warnings.warn(
            f"Dumping stopped, since {self.stopped}. The program goes on, but the rest of "
            f"{folder} and all later runs are not kept. Earlier runs are whole.",
            RuntimeWarning,
            stacklevel=2,
        )

    def _reserve(self, size: int) -> bool:
        with self._lock:
            self._used += -(-size // _BLOCK) * _BLOCK
            if self._used > self._budget and self.stopped is None:
                self.stopped = f"its disk budget of {self._budget:,.0f} bytes is used up"
            return self.stopped is None

    def _fail(self, error: OSError) -> None:
        self.stopped = f"writing failed ({error.strerror or error})"


def write_whole(path: str, head: bytes, content: Any = b"") -> None:
    """Leaves no file if it fails or is interrupted. A file object costs more than the write."""
    parts = (head, content) if len(content) > _WORTH_JOINING else (b"".join((head, content)),)
    try:
        descriptor = os.open(path, _CREATE, 0o666)
        try:
            for part in parts:
                while (written := os.write(descriptor, part)) < len(part):
                    part = memoryview(part)[written:]
        finally:
            os.close(descriptor)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise


class SessionRoot:
    """Makes a folder for each run. They are numbered from 0, whatever the root holds already."""

    def __init__(self, path: str | os.PathLike[str], disk: Disk, may_hold_others: bool) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"Cannot dump into {self.path}, which is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        for name in () if may_hold_others else os.listdir(self.path):
            if not (dump_files.RUN_FOLDER.fullmatch(name) or name.startswith(".")):
                raise ValueError(
                    f"Cannot dump into {self.path}, which is not empty: it holds {name!r}. "
                    "Give a new folder, or one with nothing but earlier dumps."
                )
        self.disk = disk
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def new_run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None) -> str | None:
        """The folder with its two info files, or None if dumping has stopped."""
        with self._lock:  # so that the order of the times is that of the numbers
            folder = os.path.join(self.path, f"run_{time.time_ns() // 1000}_{next(self._numbers)}")
        while isinstance(fetches, ExtendedFetches):
            fetches = fetches.callers
        infos = {
            dump_files.FETCHES_FILE: fetches,
            dump_files.FEED_KEYS_FILE: feed_dict.keys() if feed_dict else feed_dict,
        }
        if self.disk.make_folder(folder):
            for name, info in infos.items():
                self.disk.write(f"{folder}/{name}", dump_files.message_event(repr(info)))
        self.disk.warn_if_stopped(folder)
        return None if self.disk.stopped else folder
