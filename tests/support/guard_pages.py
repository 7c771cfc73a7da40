"""Puts every NumPy array flush against an inaccessible page, so that an overrun kills the process.

Kernels take bare pointers, which Numba's bounds checking does not see. This replaces NumPy's
allocator (NEP 49) in the calling thread, which covers feeds, constants, variables and scratch.
Each array gets a mapping of its own: a page that holds its size, a fence, the data, and a fence.
"""

import ctypes
import mmap
import sys

import numba
import numba.extending
import numpy as np

from nbtfdbg.kernels import buffers, memory
from nbtfdbg.runtime.arena import Arena

SIDES = ("after", "before")
_PAGE = mmap.PAGESIZE
_READ_WRITE, _NO_ACCESS = mmap.PROT_READ | mmap.PROT_WRITE, 0
_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANON


def _c_function(name, argument_count):
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (argument_count + 1))((name, ctypes.CDLL(None)))


_mmap, _munmap = _c_function("mmap", 6), _c_function("munmap", 2)
_mprotect, _memcpy = _c_function("mprotect", 3), _c_function("memcpy", 3)


@numba.extending.intrinsic
def _word_at(_, address):
    pointer = numba.types.CPointer(numba.int64)

    def emit(context, builder, _, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), emit


def _malloc(is_after, size):
    size = max(size, 1)
    span = -(-size // _PAGE) * _PAGE
    base = _mmap(0, span + 3 * _PAGE, _READ_WRITE, _FLAGS, -1, 0)
    if base == -1:
        return 0
    _word_at(base)[0] = size
    data = base + 2 * _PAGE
    if _mprotect(data + span if is_after else data - _PAGE, _PAGE, _NO_ACCESS) & 1:
        return 0
    return data + span - size if is_after else data


def _compile():
    """Native functions, as NumPy also frees arrays while an exception is on its way."""

    def native(function):
        arguments = [numba.int64] * function.__code__.co_argcount
        return numba.cfunc(numba.int64(*arguments))(function)

    malloc = native(_malloc)

    @native
    def size_at(data):
        return _word_at(data // _PAGE * _PAGE - 2 * _PAGE)[0]

    @native
    def calloc(is_after, count, size):
        return malloc(is_after, count * size)

    @native
    def free(is_after, data, size):
        return _munmap(data // _PAGE * _PAGE - 2 * _PAGE, size_at(data) + 3 * _PAGE) if data else 0

    @native
    def realloc(is_after, old, size):
        new = malloc(is_after, size)
        if new and old:
            _memcpy(new, old, min(size, size_at(old)))
            free(is_after, old, 0)
        return new

    return malloc, calloc, realloc, free


def install(side):
    """Lasts until the process ends. `side` says where the inaccessible page is."""
    functions = _compile()
    addresses = tuple(function.address for function in functions)
    handler = memory.Handler(b"guard_pages", 1, side == "after", addresses)
    memory.set_allocator(memory.allocator_of(handler, functions))
    memory._account.cache_clear()  # a run's allocator counts bytes, and then calls this one
    _remove_slack()


def _remove_slack():
    """Alignment and the arena's size classes leave spare bytes, in which an overrun would hide."""
    aligned_empty = buffers.aligned_empty
    for name, module in list(sys.modules.items()):
        if name.startswith("nbtfdbg.") and vars(module).get("aligned_empty") is aligned_empty:
            module.aligned_empty = np.empty
    Arena.allocate = lambda self, shape, dtype: np.empty(shape, dtype)
