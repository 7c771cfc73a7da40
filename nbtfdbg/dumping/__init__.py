"""Writing and reading tfdbg dumps. These are the names of TensorFlow's `tf_debug`."""

from nbtfdbg.dumping.callbacks import (
    OnRunEndRequest,
    OnRunEndResponse,
    OnRunStartAction,
    OnRunStartRequest,
    OnRunStartResponse,
    OnSessionInitAction,
    OnSessionInitRequest,
    OnSessionInitResponse,
)
from nbtfdbg.dumping.dump_dir import (
    DebugDumpDir,
    WatchKeyDoesNotExistInDebugDumpDirError,
    has_inf_or_nan,
)
from nbtfdbg.dumping.watches import WatchOptions
from nbtfdbg.dumping.wrappers import (
    BaseDebugWrapperSession,
    DumpingDebugHook,
    DumpingDebugWrapperSession,
    NonInteractiveDebugWrapperSession,
)
from nbtfdbg.formats.dump_files import InconvertibleTensorProto
from nbtfdbg.storage.dumps.folder import DebugTensorDatum

__all__ = [
    "BaseDebugWrapperSession",
    "DebugDumpDir",
    "DebugTensorDatum",
    "DumpingDebugHook",
    "DumpingDebugWrapperSession",
    "InconvertibleTensorProto",
    "NonInteractiveDebugWrapperSession",
    "OnRunEndRequest",
    "OnRunEndResponse",
    "OnRunStartAction",
    "OnRunStartRequest",
    "OnRunStartResponse",
    "OnSessionInitAction",
    "OnSessionInitRequest",
    "OnSessionInitResponse",
    "WatchKeyDoesNotExistInDebugDumpDirError",
    "WatchOptions",
    "has_inf_or_nan",
]
