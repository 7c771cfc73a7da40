"""A notebook debugger for TensorFlow graphs that names the cause of a NaN.

Names are imported on first use, so that `%load_ext nbtfdbg` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nbtfdbg.graph import collector as _collector
from nbtfdbg.graph import slots as _slots

if TYPE_CHECKING:
    from nbtfdbg import autograph, dumping, figures, hooks, op_selector, tensor_tracer, tf, widgets
    from nbtfdbg.api.opening import open
    from nbtfdbg.api.stop_on_fault import StopOnFaultHook
    from nbtfdbg.diagnosis.analysis import Recording
    from nbtfdbg.diagnosis.findings import Finding
    from nbtfdbg.diagnosis.training.registry import silent_rule
    from nbtfdbg.dumping import (
        DebugDumpDir,
        DumpingDebugHook,
        DumpingDebugWrapperSession,
        WatchOptions,
        has_inf_or_nan,
    )
    from nbtfdbg.engines.embedded.recorder import record
    from nbtfdbg.experiments.comparing import compare
    from nbtfdbg.hooks.hook import Hook
    from nbtfdbg.hooks.monitored import MonitoredSession
    from nbtfdbg.hooks.wrapper import SessionWrapper
    from nbtfdbg.kernels.statistics import TensorStats, tensor_stats
    from nbtfdbg.runs.run import Run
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
    "experiments.comparing": ["compare"],
    "diagnosis.findings": ["Finding"],
    "api.opening": ["open"],
    "engines.embedded.recorder": ["record"],
    "diagnosis.analysis": ["Recording"],
    "runs.run": ["Run"],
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
_slots.lenders["nbtfdbg.tf.train"] = "nbtfdbg.hooks.tensorflow_names"
_slots.engines["tensorflow"] = "nbtfdbg.engines.tensorflow.tools"


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *__all__):
        raise AttributeError(f"module 'nbtfdbg' has no attribute {name!r}")
    with _collector.pausing_collection():
        module = importlib.import_module(f"nbtfdbg.{_HOMES.get(name, name)}")
        if name in _HOMES and not _HOMES[name].startswith(
            ("hooks", "kernels", "magics", "runtime")
        ):
            _wire()
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__


def _looking_on(watcher: Any) -> Any:
    from nbtfdbg.engines.activation import looking_on

    return looking_on(watcher)


_slots.onlookers.append(_looking_on)


def _wire() -> None:
    """Makes `record` see real TensorFlow, and a bare `Recording` display its verdict card."""
    from nbtfdbg.diagnosis.analysis import notebook, renderers
    from nbtfdbg.engines.activation import Watch
    from nbtfdbg.engines.embedded.recorder import other_engines
    from nbtfdbg.experiments import summaries as reports
    from nbtfdbg.views import card_html, card_text, experiments
    from nbtfdbg.views.card import card_of
    from nbtfdbg.views.notebook import show, widget_of

    other_engines[:] = [Watch]
    notebook.update(show=show, widget=widget_of)
    reports.renderers.update({"text/plain": experiments.as_text, "text/html": experiments.as_html})
    renderers.setdefault("text/plain", lambda recording: card_text.render(card_of(recording)))
    renderers.setdefault("text/html", lambda recording: card_html.render(card_of(recording)))
