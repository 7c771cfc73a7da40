"""The pool of threads that shares out a launch's tasks.

A launch is cut into chunks, and each thread is offered the same stretch of them every time, so
that data stays in its core's cache. A thread takes its own chunks from the front, then other
threads' from the back. The caller does the same, so a launch ends even if no worker ever wakes.

Workers never hold the GIL. They spin for a fraction of a millisecond, then sleep on a lock.
"""

import ctypes
import operator
import os
import threading
from typing import Any

import numpy as np

from nbtfdbg.kernels import machine_code
from nbtfdbg.kernels.compiler import kernel
from nbtfdbg.kernels.denormals import FLUSH
from nbtfdbg.kernels.intrinsics import (
    address_of,
    atomic_add,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    pause,
    pointer_at,
    switch_denormals,
)

# A launch's record: these words, then the kernel's argument block.
FUNCTION, TASKS, SHARES, ARGUMENTS = range(4)

# Work, in nanoseconds, below which handing it to another core costs more than it saves.
SHARE_COST = 750
_CHUNKS_PER_THREAD = 4
_MAX_THREADS = 256

# Waiting is counted in pauses, which take 15 to 50 ns each.
_PAUSES_BEFORE_YIELD = 512
_PAUSES_BEFORE_SLEEP = 8192

# The pool is one array of words. Groups that different threads write lie on different lines.
_LINE = 16
# Written by Python: the number of threads that may be used, the addresses of functions, and the
# pool's own address, which makes that word the argument block of the kernels below.
THREADS, SHARE_OUT, _WORK, _YIELD, _ACQUIRE, _RELEASE, SELF = range(7)
_TAKEN = _LINE
# The current launch.
_FUNCTION, _BLOCK, _TASKS, _CHUNKS, _SHARERS, _STATUS, _DONE = range(2 * _LINE, 2 * _LINE + 7)
# One line for each thread. An offer holds its first chunk in the high half and its end in the low.
_OFFER, _ASLEEP, _LOCK = range(3 * _LINE, 3 * _LINE + 3)
_HALF = 32
_LOW_HALF = (1 << _HALF) - 1


@kernel
def _work(thread: int, sharers: int, pool: Any) -> None:
    """Runs chunks until no thread has any on offer."""
    for turn in range(sharers):
        slot = _OFFER + (thread + turn) % sharers * _LINE
        while True:
            offer = atomic_load(pool, slot)
            first, end = offer >> _HALF, offer & _LOW_HALF
            if first >= end:
                break
            chunk = end - 1 if turn else first
            if compare_and_swap(pool, slot, offer, offer - 1 if turn else offer + (1 << _HALF)):
                # Only now is it safe to read the launch: it cannot end before this chunk does.
                tasks, chunks = pool[_TASKS], pool[_CHUNKS]
                start, stop = tasks * chunk // chunks, tasks * (chunk + 1) // chunks
                status = call(pool[_FUNCTION], pool[_BLOCK], start, stop)
                if status:
                    atomic_store(pool, _STATUS, status)
                atomic_add(pool, _DONE, 1)


@kernel
def _serve(thread: int, unused: int, pool: Any) -> None:
    """The whole life of a worker."""
    switch_denormals(FLUSH)
    line = thread * _LINE
    pauses = 0
    while True:
        offer = atomic_load(pool, _OFFER + line)
        pause()
        pauses += 1
        if offer >> _HALF < offer & _LOW_HALF:
            sharers = max(atomic_load(pool, _SHARERS), thread + 1)
            call(pool[_WORK], address_of(pool, SELF), thread, sharers)
            pauses = 0
        elif pauses == _PAUSES_BEFORE_SLEEP:
            atomic_store(pool, _ASLEEP + line, 1)
            call(pool[_ACQUIRE], pool[_LOCK + line], 1)
            pauses = 0
        elif pauses % _PAUSES_BEFORE_YIELD == 0:
            call(pool[_YIELD])


@kernel
def _share_out(record: int, unused: int, pool: Any) -> int:
    """Runs the launch whose record is at an address; alone if another caller has the pool."""
    launch = pointer_at(pool, record)
    block, tasks = address_of(launch, ARGUMENTS), launch[TASKS]
    if not compare_and_swap(pool, _TAKEN, 0, 1):
        return call(launch[FUNCTION], block, 0, tasks)
    sharers = min(pool[THREADS], launch[SHARES])
    # Small chunks even out the threads' luck, but each costs a claim.
    per_thread = min(1 + launch[SHARES] // (4 * sharers), _CHUNKS_PER_THREAD)
    chunks = sharers * per_thread
    pool[_FUNCTION] = launch[FUNCTION]
    pool[_BLOCK] = block
    pool[_TASKS] = tasks
    pool[_CHUNKS] = chunks
    pool[_SHARERS] = sharers
    pool[_STATUS] = 0
    pool[_DONE] = 0
    for thread in range(sharers):
        line, first = thread * _LINE, thread * per_thread
        atomic_store(pool, _OFFER + line, (first << _HALF) + first + per_thread)
        if atomic_load(pool, _ASLEEP + line):
            atomic_store(pool, _ASLEEP + line, 0)
            call(pool[_RELEASE], pool[_LOCK + line])
    call(pool[_WORK], address_of(pool, SELF), 0, sharers)
    pauses = 0
    while atomic_load(pool, _DONE) < chunks:
        pause()
        pauses += 1
        if pauses % _PAUSES_BEFORE_YIELD == 0:
            call(pool[_YIELD])  # The thread that we wait for may be waiting for this core.
    status = pool[_STATUS]
    atomic_store(pool, _TAKEN, 0)
    return status


def _c_function(name: str, result: Any = None, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _c_address(name: str) -> int | None:
    return ctypes.cast(_c_function(name), ctypes.c_void_p).value


def _default_thread_count() -> int:
    setting = os.environ.get("NUMBA_NUM_THREADS")
    if setting:
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Pool:
    """The memory that the native loops share, and the workers that have been started on it."""

    def __init__(self) -> None:
        size = _OFFER + _MAX_THREADS * _LINE
        # Never freed: a worker may still be spinning on it while the interpreter shuts down.
        allocate = _c_function("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        memory = allocate(size + _LINE, 8)
        self.address = memory + -memory % (8 * _LINE)
        self._words = np.ctypeslib.as_array((ctypes.c_int64 * size).from_address(self.address))
        self.count = min(max(_default_thread_count(), 1), _MAX_THREADS)
        self.forget_workers()

    def forget_workers(self) -> None:
        """Returns to the state before any thread was started, as the child of a fork must."""
        self._words[:] = 0
        self._started = 1  # The caller is thread 0.
        self.is_ready = False

    def prepare(self) -> None:
        """Starts the workers that are missing, and lets launches use `count` threads."""
        with machine_code.lock:
            while self._started < self.count:
                self._start_worker(self._started)
                self._started += 1
            self._words[THREADS] = self.count
            self.is_ready = True

    def _start_worker(self, thread: int) -> None:
        words, pointer = self._words, self._words.dtype
        words[SELF] = self.address
        words[_WORK] = _work.address((pointer,))
        words[SHARE_OUT] = _share_out.address((pointer,))
        words[_YIELD] = _c_address("sched_yield")
        words[_ACQUIRE] = _c_address("PyThread_acquire_lock")
        words[_RELEASE] = _c_address("PyThread_release_lock")
        serve = machine_code.releasing_gil(_serve.address((pointer,)))
        lock = _c_function("PyThread_allocate_lock", ctypes.c_void_p)()
        _c_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
        words[_LOCK + thread * _LINE] = lock
        arguments = (self.address + 8 * SELF, thread, 0)
        threading.Thread(None, serve, f"nbtfdbg-kernels-{thread}", arguments, daemon=True).start()


pool = _Pool()
os.register_at_fork(after_in_child=pool.forget_workers)


def thread_count() -> int:
    """How many threads a launch may use, the caller included."""
    return pool.count


def set_thread_count(count: int) -> None:
    """Changes `thread_count()`, also for programs that are already bound. No result changes."""
    if not 1 <= operator.index(count) <= _MAX_THREADS:
        raise ValueError(f"The number of threads must be from 1 to {_MAX_THREADS}, not {count}.")
    with machine_code.lock:
        pool.count = count
        pool.is_ready = False
