"""Session wrappers, and the hooks that they call around each run."""

from nbtfdbg.formats.timeline import Timeline
from nbtfdbg.hooks import tensorflow_names
from nbtfdbg.hooks.hook import Hook
from nbtfdbg.hooks.loggers import LossLogger, StepRateLogger, TensorLogger
from nbtfdbg.hooks.profilers import TimelineHook
from nbtfdbg.hooks.recoverable import RecoverableSession
from nbtfdbg.hooks.savers import CheckpointSaver, SummarySaver
from nbtfdbg.hooks.stoppers import NaNChecker, StopCriteria, Stopper
from nbtfdbg.hooks.tensorflow_names import *  # noqa: F403
from nbtfdbg.hooks.triggered import TriggeredHook
from nbtfdbg.hooks.triggers import HookTrigger, NoHookTrigger, StepHookTrigger, TimeHookTrigger
from nbtfdbg.hooks.wrapper import SessionWrapper

__all__ = [
    "CheckpointSaver",
    "Hook",
    "HookTrigger",
    "LossLogger",
    "NaNChecker",
    "NoHookTrigger",
    "RecoverableSession",
    "SessionWrapper",
    "StepHookTrigger",
    "StepRateLogger",
    "StopCriteria",
    "Stopper",
    "SummarySaver",
    "TensorLogger",
    "TimeHookTrigger",
    "Timeline",
    "TimelineHook",
    "TriggeredHook",
]
__all__ += tensorflow_names.__all__
