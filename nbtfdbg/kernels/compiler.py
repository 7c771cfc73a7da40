"""Declares kernels, and compiles each on first use for the dtypes of its arguments.

A kernel is a Numba function `(start, stop, *args)` that does the tasks in `range(start, stop)`.
It returns nothing, or a status that is not zero if it failed. What `Program.add` is given
reaches it as follows:

    array          a bare pointer to its first element, indexed `x[i]`, with no shape or strides.
                   float16 and bfloat16 come as uint16
    int, bool      int64
    float          float64
    tuple of ints  a pointer to int64

Kernels cannot allocate. They may call functions marked `@helper` or `@intrinsic`. None of the
three decorators imports Numba: that happens only when a kernel is missing from the disk cache.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

from nbtfdbg.kernels import disk_cache, machine_code
from nbtfdbg.kernels.argument_kinds import Signature
from nbtfdbg.kernels.denormals import keeping_denormals

# Each is called with a kernel's name just before it is compiled, but not when it is only loaded.
compile_listeners: list[Callable[[str], None]] = []

_loaded: dict[str, int] = {}


class Kernel:
    """A function over a range of tasks, and the addresses of its compiled forms."""

    def __init__(self, function: Callable[..., int | None], key: object = None) -> None:
        if function.__closure__ and key is None:
            raise TypeError(f"{function.__qualname__} is a closure, so it needs a cache key.")
        self.function = function
        self.name = function.__name__
        self._key = key
        self._addresses: dict[Signature, int] = {}

    def address(self, signature: Signature) -> int:
        """Where the native function for `signature` is, after loading or compiling it."""
        address = self._addresses.get(signature)
        if address is None:
            with machine_code.lock:
                address = self._addresses[signature] = self._load(signature)
        return address

    def _load(self, signature: Signature) -> int:
        function = self.function
        identity = (
            function.__module__,
            function.__qualname__,
            disk_cache.source_digest(function.__code__.co_filename),
            self._key,
            signature,
        )
        symbol = "kernel_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        if symbol not in _loaded:
            object_file = disk_cache.read(symbol) or self._compile(signature, symbol)
            _loaded[symbol] = machine_code.load(object_file, symbol)
        return _loaded[symbol]

    def _compile(self, signature: Signature, symbol: str) -> bytes:
        # Python and LLVM fold constants with the processor's own arithmetic.
        with keeping_denormals():
            for listener in tuple(compile_listeners):
                listener(self.name)
            from nbtfdbg.kernels import lowering

            object_file = lowering.compile_kernel(self.function, signature, symbol)
        disk_cache.write(symbol, object_file)
        return object_file


def kernel(function: Callable[..., int | None] | None = None, *, key: object = None) -> Any:
    """Marks a kernel: `@kernel`, or `@kernel(key=...)` inside a factory.

    The `repr` of `key` must be the same in every process, and cover all that the closure holds.
    """
    return functools.partial(Kernel, key=key) if function is None else Kernel(function, key)


class _Callee:
    """Something that kernels call. It becomes a Numba function when Numba first meets it."""

    def __init__(self, define: Callable[[Any], Any]) -> None:
        self._define = define

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from nbtfdbg.kernels import lowering

        self._definition = self._define(lowering)  # Numba's types refer to it only weakly.
        return lowering.type_of(self._definition)

    def __call__(self, *args: Any) -> Any:
        raise TypeError("Helpers and intrinsics can only be called from a kernel.")


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a Numba function that kernels call. It is always inlined."""
    return _Callee(lambda lowering: lowering.define_helper(function))


def intrinsic(returns: type | str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Marks a function `(builder, *values)` that emits LLVM IR at the place where it is called.

    `returns` is a NumPy scalar type, LIKE_FIRST_ARGUMENT or None.
    """
    return lambda emit: _Callee(lambda lowering: lowering.define_intrinsic(emit, returns))
