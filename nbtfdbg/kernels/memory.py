"""Refusing memory that the machine does not have.

The system grants far more than it holds, and kills the process when the pages are used. Any op may
take a size from an attribute or a tensor's values, so the check is in NumPy's allocator (NEP 49):
a few native instructions keep count of the room that is left, and NumPy raises `MemoryError`.
"""

import ctypes
import functools
import importlib
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from llvmlite import ir

from nbtfdbg.kernels import machine_code
from nbtfdbg.kernels.machine_code import WORD

_USABLE_SHARE = 0.9
_ALWAYS_GRANTED = 64 * 2**20  # so that small runs go on when the machine is full
_SECONDS_BETWEEN_LOOKS = 1.0
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

_FUNCTIONS = {"malloc": 1, "calloc": 2, "realloc": 2, "free": 2}  # arguments after the context
_CAPSULE_NAME = b"mem_handler"
_POINTER, _OBJECT = ctypes.c_void_p, ctypes.py_object


class NoRoomError(MemoryError):
    """Raised before anything is allocated."""


class Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`. Each function's first argument is `context`."""

    _fields_ = [
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_int64),
        ("functions", ctypes.c_int64 * len(_FUNCTIONS)),
    ]


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_open_capsule = _python_api("PyCapsule_GetPointer", _POINTER, _OBJECT, ctypes.c_char_p)
_numpy_core = importlib.import_module("numpy._core._multiarray_umath")
_numpy_table = _numpy_core._ARRAY_API  # noqa: SLF001 (NumPy's C API)
_numpy_api = (ctypes.c_size_t * 306).from_address(_open_capsule(_numpy_table, None))
set_allocator = ctypes.PYFUNCTYPE(_OBJECT, _OBJECT)(_numpy_api[304])  # gives the one before
_get_allocator = ctypes.PYFUNCTYPE(_OBJECT)(_numpy_api[305])


def allocator_of(handler: Handler, *needed: object) -> object:
    """What `set_allocator` takes. It is never freed, as arrays outlive every module."""
    _python_api("Py_IncRef", None, _OBJECT)((handler, _CAPSULE_NAME, needed))
    new_capsule = _python_api("PyCapsule_New", _OBJECT, _POINTER, ctypes.c_char_p, _POINTER)
    return new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None)


def available_bytes() -> int:
    available = psutil.virtual_memory().available + psutil.swap_memory().free
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    if limit.isdecimal():
        return min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


class _Account:
    """`words` are the room in bytes, then the context and functions of the real allocator."""

    def __init__(self) -> None:
        real = _get_allocator()
        inner = Handler.from_address(_open_capsule(real, _CAPSULE_NAME))
        self.words = (ctypes.c_int64 * 6)(0, inner.context, *inner.functions)
        self.next_look = 0.0
        handler = Handler(b"nbtfdbg", 1, ctypes.addressof(self.words))
        with machine_code.lock:
            object_file = machine_code.emit_object(machine_code.parse(_counting_module()))
            fill_in = machine_code.holding_gil(machine_code.load(object_file, "counting_allocator"))
        fill_in(ctypes.addressof(handler.functions), 0, 0)
        self.allocator = allocator_of(handler, self.words, real)

    def look(self) -> None:
        self.words[0] = max(int(available_bytes() * _USABLE_SHARE), _ALWAYS_GRANTED)
        self.next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS


_account = functools.cache(_Account)


class within_memory:
    """In this context, NumPy refuses an array that would not fit beside those that exist."""

    def __enter__(self) -> None:
        account = _account()
        if time.monotonic() > account.next_look:
            account.look()
        self._outer = set_allocator(account.allocator)

    def __exit__(self, kind: object, *_: object) -> None:
        set_allocator(self._outer)
        if kind is not None:  # the user may free some memory and try again at once
            _account().next_look = 0.0


def copy_within_memory(array: np.ndarray) -> np.ndarray:
    require_room(array.nbytes)
    return array.copy()


def require_room(nbytes: int) -> None:
    """For what NumPy does not allocate: strings and lists of a size that the graph chooses."""
    if nbytes > _ALWAYS_GRANTED and nbytes > (usable := available_bytes() * _USABLE_SHARE):
        raise NoRoomError(
            f"it needs {nbytes // 2**20:,} MiB of memory, and {usable / 2**20:,.0f} MiB are free"
        )


def _counting_module() -> ir.Module:
    """The four functions, and an entry that writes their addresses to its argument block."""
    module = ir.Module()
    entry = ir.Function(module, machine_code.ENTRY_TYPE, "counting_allocator")
    builder = ir.IRBuilder(entry.append_basic_block())
    for index, name in enumerate(_FUNCTIONS):
        address = builder.ptrtoint(_counting(module, name, index), WORD)
        builder.store(address, builder.gep(entry.args[0], [WORD(index)]))
    builder.ret(WORD(0))
    return module


def _counting(module: ir.Module, name: str, index: int) -> ir.Function:
    signature = ir.FunctionType(WORD, [WORD] * (1 + _FUNCTIONS[name]))
    function = ir.Function(module, signature, f"counting_{name}")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    context, *arguments = function.args
    words = builder.inttoptr(context, WORD.as_pointer())
    room, inner_context, inner = (
        builder.load(builder.gep(words, [WORD(place)])) for place in (0, 1, 2 + index)
    )
    size = builder.mul(*arguments) if name == "calloc" else arguments[-1]
    if name == "free":
        builder.store(builder.add(room, size), words)
    else:
        with builder.if_then(builder.icmp_signed(">", size, room)):
            builder.ret(WORD(0))
        if name != "realloc":  # which is not told the old size
            builder.store(builder.sub(room, size), words)
    inner = builder.inttoptr(inner, signature.as_pointer())
    builder.ret(builder.call(inner, [inner_context, *arguments]))
    return function
