"""`tf.distributions`."""

from nbtfdbg.tf._api.math.distributions import Bernoulli, Categorical, Normal, kl_divergence
from nbtfdbg.tf._api.namespaces import namespace

__all__ = ["Bernoulli", "Categorical", "Normal", "kl_divergence"]
__getattr__, __dir__ = namespace(__name__)
