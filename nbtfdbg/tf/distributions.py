"""`tf.distributions`."""

from nbtfdbg.tf._api.distributions import Bernoulli, Categorical, Normal, kl_divergence
from nbtfdbg.tf._api.missing import missing_name_handler

__all__ = ["Bernoulli", "Categorical", "Normal", "kl_divergence"]
__getattr__ = missing_name_handler(__name__)
