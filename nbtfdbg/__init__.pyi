# Type checkers read this file, and so does `lazy_loader`, which needs the imports to be relative.

from . import autograph as autograph
from . import dumping as dumping
from . import figures as figures
from . import hooks as hooks
from . import op_selector as op_selector
from . import tensor_tracer as tensor_tracer
from . import tf as tf
from . import widgets as widgets
from .api.handles import Finding as Finding
from .api.handles import Run as Run
from .api.handles import compare as compare
from .api.opening import open as open
from .api.recording import Recording as Recording
from .api.recording import record as record
from .api.stand_in import as_tensorflow as as_tensorflow
from .api.stop_hook import StopOnFaultHook as StopOnFaultHook
from .api.stopping import FaultError as FaultError
from .diagnosis.layers.history import LayerHistory as LayerHistory
from .diagnosis.training.registry import silent_rule as silent_rule
from .dumping.dump_dir import DebugDumpDir as DebugDumpDir
from .dumping.dump_dir import has_inf_or_nan as has_inf_or_nan
from .dumping.watches import WatchOptions as WatchOptions
from .dumping.wrappers import DumpingDebugHook as DumpingDebugHook
from .dumping.wrappers import DumpingDebugWrapperSession as DumpingDebugWrapperSession
from .hooks.hook import Hook as Hook
from .hooks.monitored import MonitoredSession as MonitoredSession
from .hooks.wrapper import SessionWrapper as SessionWrapper
from .kernels.statistics import TensorStats as TensorStats
from .kernels.statistics import tensor_stats as tensor_stats
from .magics.extension import load_ipython_extension as load_ipython_extension
from .magics.extension import unload_ipython_extension as unload_ipython_extension
from .runtime.model import Model as Model
from .runtime.model import load as load
from .tensor_tracer.tracer import TensorTracer as TensorTracer

__version__: str
