"""`tf.contrib.framework`."""

from nbtfdbg.tf import nest
from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf.train import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    list_variables,
    load_checkpoint,
    load_variable,
)

__all__ = [
    "create_global_step", "get_global_step", "get_or_create_global_step", "list_variables",
    "load_checkpoint", "load_variable", "nest",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
