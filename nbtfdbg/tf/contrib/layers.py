"""`tf.contrib.layers`."""

from nbtfdbg.tf._api.layers.contrib_layers import *  # noqa: F403
from nbtfdbg.tf._api.layers.contrib_layers import __all__
from nbtfdbg.tf._api.namespaces import namespace

__getattr__, __dir__ = namespace(__name__)
