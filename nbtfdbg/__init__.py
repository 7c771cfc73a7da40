"""A notebook debugger for TensorFlow graphs that names the cause of a NaN.

Names are imported on first use, so that `%load_ext nbtfdbg` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nbtfdbg.graph import collector as _collector

if TYPE_CHECKING:
    from nbtfdbg import autograph, dumping, figures, hooks, op_selector, tensor_tracer, tf, widgets
    from nbtfdbg.api.handles import Finding, Run, compare
    from nbtfdbg.api.opening import open
    from nbtfdbg.api.recording import Recording, record
    from nbtfdbg.api.stop_on_fault import StopOnFaultHook
    from nbtfdbg.diagnosis.training.registry import silent_rule
    from nbtfdbg.dumping import (
        DebugDumpDir,
        DumpingDebugHook,
        DumpingDebugWrapperSession,
        WatchOptions,
        has_inf_or_nan,
    )
    from nbtfdbg.hooks.hook import Hook
    from nbtfdbg.hooks.monitored import MonitoredSession
    from nbtfdbg.hooks.wrapper import SessionWrapper
    from nbtfdbg.kernels.statistics import TensorStats, tensor_stats
    from nbtfdbg.runtime.model import Model, load
    from nbtfdbg.tensor_tracer.tracer import TensorTracer

__all__ = [
    "DebugDumpDir",
    "DumpingDebugHook",
    "DumpingDebugWrapperSession",
    "Finding",
    "Hook",
    "Model",
    "MonitoredSession",
    "Recording",
    "Run",
    "SessionWrapper",
    "StopOnFaultHook",
    "TensorStats",
    "TensorTracer",
    "WatchOptions",
    "autograph",
    "compare",
    "dumping",
    "figures",
    "has_inf_or_nan",
    "hooks",
    "load",
    "op_selector",
    "open",
    "record",
    "silent_rule",
    "tensor_stats",
    "tensor_tracer",
    "tf",
    "widgets",
]

_MODULES = {
    "diagnosis.training.registry": ["silent_rule"],
    "dumping.dump_dir": ["DebugDumpDir", "has_inf_or_nan"],
    "dumping.watches": ["WatchOptions"],
    "dumping.wrappers": ["DumpingDebugHook", "DumpingDebugWrapperSession"],
    "api.handles": ["Finding", "Run", "compare"],
    "api.recording": ["Recording", "record"],
    "api.opening": ["open"],
    "tensor_tracer.tracer": ["TensorTracer"],
    "api.stop_on_fault": ["StopOnFaultHook"],
    "hooks.hook": ["Hook"],
    "hooks.monitored": ["MonitoredSession"],
    "hooks.wrapper": ["SessionWrapper"],
    "kernels.statistics": ["TensorStats", "tensor_stats"],
    "magics.extension": ["load_ipython_extension", "unload_ipython_extension"],
    "runtime.model": ["Model", "load"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *__all__):
        raise AttributeError(f"module 'nbtfdbg' has no attribute {name!r}")
    with _collector.pausing_collection():
        module = importlib.import_module(f"nbtfdbg.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
