"""Turns LLVM modules into object files, and object files into functions of this process."""

import ctypes
import functools
import os
import re
import threading

import llvmlite.binding as llvm
from llvmlite import ir

from nbtfdbg.kernels import target

WORD = ir.IntType(64)

# Every native function has one signature: (argument block, start, stop) -> status.
ENTRY_TYPE = ir.FunctionType(WORD, [WORD.as_pointer(), WORD, WORD])
_ENTRY_CTYPES = (ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
releasing_gil = ctypes.CFUNCTYPE(*_ENTRY_CTYPES)
holding_gil = ctypes.PYFUNCTYPE(*_ENTRY_CTYPES)

_BIND_RUNTIME_CALLS_EAGERLY = '!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}'
_LIBRARY_FUNCTION = re.compile(r"^declare (?!.*@llvm\.).*", re.MULTILINE)

# Held while compiling or loading. A fork waits for it, so no child inherits half a compilation.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def _new_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(target.TRIPLE).create_target_machine(
        cpu=target.CPU_NAME, features=target.CPU_FEATURES, reloc="pic", codemodel="small", jit=True
    )


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    # llvmlite's memory manager keeps an object's sections together, as the small code model needs.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(), use_lmm=True)


def parse(module: ir.Module) -> llvm.ModuleRef:
    """Hands a module that was built in Python to LLVM."""
    parsed = llvm.parse_assembly(str(module))
    parsed.triple = target.TRIPLE
    parsed.data_layout = str(_machine().target_data)
    parsed.verify()
    return parsed


def optimize(module: llvm.ModuleRef, entry: str) -> None:
    """Optimises `module` in place, dropping whatever the function `entry` does not need."""
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry:
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # Hot loops are unrolled and packed into vectors by hand; more of it only slows compilation.
    tuning.loop_unrolling = False
    tuning.slp_vectorization = False
    tuning.loop_vectorization = True
    passes = llvm.create_pass_builder(_machine(), tuning)
    passes.getModulePassManager().run(module, passes)


def emit_object(module: llvm.ModuleRef) -> bytes:
    """The object file of `module`."""
    # The loader reserves no room for lazily bound calls, and aborts the process when it meets one.
    # This goes by the text, as some releases of llvmlite put a function's attribute on its result.
    eager = llvm.parse_assembly(_LIBRARY_FUNCTION.sub(r"\g<0> nonlazybind", str(module)))
    eager.link_in(llvm.parse_assembly(_BIND_RUNTIME_CALLS_EAGERLY))
    return _machine().emit_object(eager)


def load(object_file: bytes, entry: str) -> int:
    """Maps an object file for the life of the process, and gives the address of `entry`."""
    with lock:
        engine = _engine()
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        engine.finalize_object()
        return engine.get_function_address(entry)
