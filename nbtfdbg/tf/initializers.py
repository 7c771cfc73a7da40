"""`tf.initializers`."""

from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.state.initializers import Constant as constant
from nbtfdbg.tf._api.state.initializers import GlorotNormal as glorot_normal
from nbtfdbg.tf._api.state.initializers import GlorotUniform as glorot_uniform
from nbtfdbg.tf._api.state.initializers import Identity as identity
from nbtfdbg.tf._api.state.initializers import Ones as ones
from nbtfdbg.tf._api.state.initializers import Orthogonal as orthogonal
from nbtfdbg.tf._api.state.initializers import RandomNormal as random_normal
from nbtfdbg.tf._api.state.initializers import RandomUniform as random_uniform
from nbtfdbg.tf._api.state.initializers import TruncatedNormal as truncated_normal
from nbtfdbg.tf._api.state.initializers import UniformUnitScaling as uniform_unit_scaling
from nbtfdbg.tf._api.state.initializers import VarianceScaling as variance_scaling
from nbtfdbg.tf._api.state.initializers import Zeros as zeros
from nbtfdbg.tf._api.state.initializers import he_normal, he_uniform, lecun_normal, lecun_uniform
from nbtfdbg.tf._api.state.variable_collections import (
    global_variables_initializer as global_variables,
)
from nbtfdbg.tf._api.state.variable_collections import (
    local_variables_initializer as local_variables,
)
from nbtfdbg.tf._api.state.variable_collections import variables_initializer as variables

__all__ = [
    "constant",
    "global_variables",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "lecun_normal",
    "lecun_uniform",
    "local_variables",
    "ones",
    "orthogonal",
    "random_normal",
    "random_uniform",
    "truncated_normal",
    "uniform_unit_scaling",
    "variables",
    "variance_scaling",
    "zeros",
]
__getattr__, __dir__ = namespace(__name__)
