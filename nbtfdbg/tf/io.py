"""`tf.io`."""

from nbtfdbg.tf import gfile
from nbtfdbg.tf._api.data.parsing import (
    FixedLenFeature,
    VarLenFeature,
    decode_raw,
    parse_example,
    parse_single_example,
)
from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.saving.meta_graphs import write_graph

__all__ = [
    "FixedLenFeature",
    "VarLenFeature",
    "decode_raw",
    "gfile",
    "parse_example",
    "parse_single_example",
    "write_graph",
]
__getattr__, __dir__ = namespace(__name__)
