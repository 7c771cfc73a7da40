"""`tf.random`."""

from nbtfdbg.tf._api.math.random_ops import (
    categorical,
    get_seed,
    multinomial,
    set_random_seed,
    stateless_categorical,
    stateless_multinomial,
    stateless_normal,
    stateless_truncated_normal,
    stateless_uniform,
    truncated_normal,
)
from nbtfdbg.tf._api.math.random_ops import random_gamma as gamma
from nbtfdbg.tf._api.math.random_ops import random_normal as normal
from nbtfdbg.tf._api.math.random_ops import random_poisson as poisson
from nbtfdbg.tf._api.math.random_ops import random_shuffle as shuffle
from nbtfdbg.tf._api.math.random_ops import random_uniform as uniform
from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.nn.sampled_losses import (
    log_uniform_candidate_sampler,
    uniform_candidate_sampler,
)

__all__ = [
    "categorical",
    "gamma",
    "get_seed",
    "log_uniform_candidate_sampler",
    "multinomial",
    "normal",
    "poisson",
    "set_random_seed",
    "shuffle",
    "stateless_categorical",
    "stateless_multinomial",
    "stateless_normal",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
    "uniform_candidate_sampler",
]
__getattr__, __dir__ = namespace(__name__)
