"""The names that `tf.train` borrows from this layer, which lies above it."""

from nbtfdbg.hooks.creators import ChiefSessionCreator, Scaffold, SessionCreator
from nbtfdbg.hooks.hook import Hook as SessionRunHook
from nbtfdbg.hooks.hook import SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.loggers import LoggingTensorHook, StepCounterHook
from nbtfdbg.hooks.monitored import (
    MonitoredSession,
    MonitoredTrainingSession,
    SingularMonitoredSession,
)
from nbtfdbg.hooks.profilers import ProfilerHook
from nbtfdbg.hooks.savers import CheckpointSaverHook, CheckpointSaverListener, SummarySaverHook
from nbtfdbg.hooks.stoppers import NanLossDuringTrainingError, NanTensorHook, StopAtStepHook
from nbtfdbg.hooks.triggers import SecondOrStepTimer
from nbtfdbg.hooks.values import FeedFnHook, FinalOpsHook

__all__ = [
    "CheckpointSaverHook",
    "CheckpointSaverListener",
    "ChiefSessionCreator",
    "FeedFnHook",
    "FinalOpsHook",
    "LoggingTensorHook",
    "MonitoredSession",
    "MonitoredTrainingSession",
    "NanLossDuringTrainingError",
    "NanTensorHook",
    "ProfilerHook",
    "Scaffold",
    "SecondOrStepTimer",
    "SessionCreator",
    "SessionRunArgs",
    "SessionRunContext",
    "SessionRunHook",
    "SessionRunValues",
    "SingularMonitoredSession",
    "StepCounterHook",
    "StopAtStepHook",
    "SummarySaverHook",
]
