"""Has Numba translate a kernel to LLVM IR. The only module that imports Numba."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from nbtfdbg.kernels import machine_code
from nbtfdbg.kernels.argument_kinds import INTEGER, LIKE_FIRST_ARGUMENT, REAL, TABLE, Signature
from nbtfdbg.kernels.byte_types import BYTE_FLOATS
from nbtfdbg.kernels.machine_code import WORD

_STATUS_OF_EXCEPTION = -1
_SCALAR_TYPES = {INTEGER: types.int64, REAL: types.float64, TABLE: types.CPointer(types.int64)}


def define_helper(function: Callable[..., Any]) -> Any:
    """The Numba function behind a `@helper`."""
    return numba.njit(
        function,
        _nrt=False,
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def define_intrinsic(emit: Callable[..., Any], returns: type | str | None) -> Any:
    """The Numba function behind an `@intrinsic`."""

    def define(typing_context: Any, *arguments: Any) -> tuple[Any, Callable[..., Any]]:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
            result = emit(builder, *cgutils.unpack_tuple(builder, packed[0], len(arguments)))
            return context.get_dummy_value() if returns is None else result

        if returns is None:
            result_type = types.none
        elif returns == LIKE_FIRST_ARGUMENT:
            result_type = types.unliteral(arguments[0])
        else:
            result_type = numba.from_dtype(np.dtype(returns))
        return result_type(types.StarArgTuple.from_types(arguments)), generate

    define.__name__ = emit.__name__
    return numba.extending.intrinsic(define)


def type_of(definition: Any) -> Any:
    """Numba's type for a helper or an intrinsic."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(definition)


class _Collector(codegen.JITCodeLibrary):
    """Receives Numba's IR as it is. Numba's own library would optimise it three times over."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.modules: list[ir.Module] = []
        self.callees: dict[Any, None] = {}

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.callees[library] = None

    def link(self) -> llvm.ModuleRef:
        linked, *others = (machine_code.parse(module) for module in self.modules)
        for module in others:
            linked.link_in(module)
        for library in self.callees:
            module = library._get_module_for_linking()  # noqa: SLF001 (Numba's)
            linked.link_in(module, preserve=True)
        return linked


def _argument_type(kind: np.dtype | str) -> Any:
    if isinstance(kind, str):
        return _SCALAR_TYPES[kind]
    if kind.name in ("float16", "bfloat16"):
        return types.CPointer(types.uint16)
    if kind.kind not in "biufc" or not kind.isnative or kind in BYTE_FLOATS:
        raise TypeError(f"Kernels cannot take arrays of dtype {kind}.")
    return types.CPointer(numba.from_dtype(kind))


def _entry_module(compiled: Any, signature: Signature, symbol: str) -> ir.Module:
    """The function `symbol`, which unpacks an argument block and calls the kernel."""
    context, description = compiled.target_context, compiled.fndesc
    module = context.create_module(symbol)
    entry = ir.Function(module, machine_code.ENTRY_TYPE, symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    block, *values = entry.args
    for index, (kind, numba_type) in enumerate(zip(signature, description.argtypes[2:])):
        word = builder.load(builder.gep(block, [WORD(index)]))
        if isinstance(kind, np.dtype):
            values.append(builder.inttoptr(word, context.get_value_type(numba_type)))
        elif kind == TABLE:
            values.append(builder.gep(block, [word]))
        else:
            values.append(builder.bitcast(word, context.get_value_type(numba_type)))

    callee = context.declare_function(module, description)
    outcome, status = context.call_conv.call_function(
        builder, callee, description.restype, description.argtypes, values
    )
    if description.restype == types.none:
        status = WORD(0)
    else:
        status = context.cast(builder, status, description.restype, types.int64)
    builder.ret(builder.select(outcome.is_error, WORD(_STATUS_OF_EXCEPTION), status))
    return module


def optimized_module(function: Callable[..., Any], signature: Signature, symbol: str) -> Any:
    """The LLVM module whose one public function, `symbol`, runs the kernel."""
    flags = compiler.Flags()
    flags.nrt = False
    flags.error_model = "numpy"
    flags.forceinline = flags.no_rewrites = True
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    arguments = (types.int64, types.int64, *map(_argument_type, signature))
    expected = function.__code__.co_argcount
    if len(arguments) != expected:
        raise TypeError(
            f"{function.__name__} takes {expected - 2} arguments after its range of tasks, "
            f"but was given {len(signature)}."
        )
    with global_compiler_lock:
        library = _Collector(symbol)
        contexts = cpu_target.typing_context, cpu_target.target_context
        compiled = compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)
        library.add_ir_module(_entry_module(compiled, signature, symbol))
        module = library.link()
        machine_code.optimize(module, symbol)
    return module


def compile_kernel(function: Callable[..., Any], signature: Signature, symbol: str) -> bytes:
    """The object file of a kernel."""
    module = optimized_module(function, signature, symbol)
    for needed in module.functions:
        # A later process loads the object without Numba, and would crash on the missing symbol.
        if needed.is_declaration and needed.name.startswith(("numba", "NRT_", "_ZN")):
            raise TypeError(f"{function.__name__} needs {needed.name} from Numba's runtime.")
    return machine_code.emit_object(module)
