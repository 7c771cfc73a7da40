"""`tf.train`."""

from tensorboard.compat.proto.saver_pb2 import SaverDef

from nbtfdbg.formats.events import read_events as summary_iterator
from nbtfdbg.formats.examples import BytesList, Example, Feature, Features, FloatList, Int64List
from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.saving.checkpoints import (
    NewCheckpointReader,
    checkpoint_exists,
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
    remove_checkpoint,
    update_checkpoint_state,
)
from nbtfdbg.tf._api.saving.meta_graphs import export_meta_graph, write_graph
from nbtfdbg.tf._api.saving.saver import Saver, import_meta_graph
from nbtfdbg.tf._api.training.global_step import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    global_step,
)
from nbtfdbg.tf._api.training.moving_averages import ExponentialMovingAverage
from nbtfdbg.tf._api.training.optimizer import Optimizer
from nbtfdbg.tf._api.training.optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    ProximalAdagradOptimizer,
    ProximalGradientDescentOptimizer,
    RMSPropOptimizer,
)
from nbtfdbg.tf._api.training.schedules import (
    cosine_decay,
    cosine_decay_restarts,
    exponential_decay,
    inverse_time_decay,
    linear_cosine_decay,
    natural_exp_decay,
    piecewise_constant,
    polynomial_decay,
)
from nbtfdbg.tf._api.training.schedules import piecewise_constant as piecewise_constant_decay

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "BytesList",
    "Example",
    "ExponentialMovingAverage",
    "Feature",
    "Features",
    "FloatList",
    "FtrlOptimizer",
    "GradientDescentOptimizer",
    "Int64List",
    "MomentumOptimizer",
    "NewCheckpointReader",
    "Optimizer",
    "ProximalAdagradOptimizer",
    "ProximalGradientDescentOptimizer",
    "RMSPropOptimizer",
    "Saver",
    "SaverDef",
    "checkpoint_exists",
    "cosine_decay",
    "cosine_decay_restarts",
    "create_global_step",
    "exponential_decay",
    "export_meta_graph",
    "get_checkpoint_state",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "import_meta_graph",
    "inverse_time_decay",
    "latest_checkpoint",
    "linear_cosine_decay",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "natural_exp_decay",
    "piecewise_constant",
    "piecewise_constant_decay",
    "polynomial_decay",
    "remove_checkpoint",
    "summary_iterator",
    "update_checkpoint_state",
    "write_graph",
]
__getattr__, __dir__ = namespace(__name__)
