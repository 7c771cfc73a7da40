"""A list of kernel launches on fixed buffers, which one native loop replays."""

import array
import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtfdbg.kernels import machine_code
from nbtfdbg.kernels.argument_kinds import INTEGER, REAL, TABLE
from nbtfdbg.kernels.buffers import aligned_empty, data_address
from nbtfdbg.kernels.compiler import Kernel, kernel
from nbtfdbg.kernels.denormals import FLUSH
from nbtfdbg.kernels.intrinsics import address_of, advance, call, switch_denormals
from nbtfdbg.kernels.threads import (
    ARGUMENTS,
    FUNCTION,
    SELF,
    SHARE_COST,
    SHARE_OUT,
    SHARES,
    TASKS,
    THREADS,
    pool,
)

__all__ = ["Allocator", "ErrorFactory", "Program", "aligned_empty"]

Allocator = Callable[[tuple[int, ...], np.dtype], np.ndarray]
ErrorFactory = Callable[[], BaseException]


@kernel
def _replay(start: int, stop: int, records: Any, offsets: Any, pool: Any) -> int:
    """Runs launches in order. Gives zero, or one more than the index of the one that failed."""
    mode = switch_denormals(FLUSH)
    failed = 0
    for index in range(start, stop):
        launch = advance(records, offsets[index])
        status = 0
        if launch[SHARES] > 1 and pool[THREADS] > 1:
            status = call(pool[SHARE_OUT], address_of(pool, SELF), address_of(launch, 0), 0)
        elif launch[TASKS] > 0:
            status = call(launch[FUNCTION], address_of(launch, ARGUMENTS), 0, launch[TASKS])
        if status:
            failed = index + 1
            break
    switch_denormals(mode)
    return failed


@functools.cache
def _native_replay() -> Callable[[Any, int, int], int]:
    return machine_code.releasing_gil(_replay.address((np.dtype(np.int64),) * 3))


class Program:
    """Launches that are bound once and run many times.

    `allocate(shape, dtype)` supplies the buffers of `empty`. It may hand out the same memory
    again once an op is done with it, so such a buffer holds garbage at the start of every run.
    """

    def __init__(self, allocate: Allocator | None = None) -> None:
        self._allocate = allocate or aligned_empty
        self._records = array.array("q")
        self._offsets = array.array("q")
        self._errors: list[ErrorFactory | None] = []
        self._kernels: list[Kernel] = []
        self._kept: list[object] = []
        self._wants_threads = False
        self._replay_arguments: Any = None
        self.stopped_at: int | None = None

    def __len__(self) -> int:
        return len(self._offsets)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
        """A C-contiguous buffer for a launch to write. Never fill it while binding."""
        return self._allocate(tuple(shape), np.dtype(dtype))

    def keep(self, owner: object) -> None:
        """Keeps alive the memory of an array whose address a launch was given as an integer."""
        self._kept.append(owner)

    def add(
        self,
        kernel: Kernel,
        tasks: int,
        *args: np.ndarray | int | float | tuple[int, ...],
        cost: float = 0,
        error: ErrorFactory | None = None,
    ) -> None:
        """Appends a launch of `kernel(start, stop, *args)` that covers `range(tasks)`.

        The range may be cut anywhere and its parts run at once, so a task's result must not
        depend on the cut. `cost` is a guess at the whole launch's nanoseconds on one core, and
        decides how many threads share it. If the kernel fails, `run` raises `error()`.
        """
        signature: list[np.dtype | str] = []
        words: list[int] = []
        tables: list[int] = []
        for argument in args:
            if isinstance(argument, np.ndarray):
                signature.append(argument.dtype)
                words.append(data_address(argument))
            elif isinstance(argument, tuple):
                signature.append(TABLE)
                words.append(len(args) + len(tables))
                tables += argument
            elif isinstance(argument, (float, np.floating)):
                signature.append(REAL)
                words += struct.unpack("q", struct.pack("d", argument))
            else:
                signature.append(INTEGER)
                words.append(argument)
        shares = min(tasks, int(cost // SHARE_COST))
        offset = len(self._records)
        self._replay_arguments = None
        self._records.fromlist([kernel.address(tuple(signature)), tasks, shares, *words, *tables])
        self._kept.append(args)
        self._kernels.append(kernel)
        self._errors.append(error)
        self._offsets.append(offset)
        if shares > 1:
            self._wants_threads = True

    def run(self, start: int = 0, stop: int | None = None) -> None:
        """Runs the launches in `range(start, stop)`, without the GIL and with denormals flushed."""
        count = len(self._offsets)
        if stop is None:
            stop = count
        if start < 0 or stop > count:
            raise IndexError(f"Launches {start} to {stop} are not all in a program of {count}.")
        self.stopped_at = None
        if start >= stop:
            return
        if self._wants_threads and not pool.is_ready:
            pool.prepare()
        if self._replay_arguments is None:
            addresses = self._records.buffer_info()[0], self._offsets.buffer_info()[0], pool.address
            self._replay_arguments = (ctypes.c_int64 * 3)(*addresses)
        failed = _native_replay()(self._replay_arguments, start, stop)
        if failed:
            self.stopped_at = index = failed - 1
            error = self._errors[index]
            raise error() if error else RuntimeError(f"Kernel {self._kernels[index].name} failed.")
