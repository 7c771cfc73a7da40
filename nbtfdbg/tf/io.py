"""`tf.io`."""

from nbtfdbg.tf._api.missing import missing_name_handler
from nbtfdbg.tf._api.parsing import (
    FixedLenFeature,
    VarLenFeature,
    decode_raw,
    parse_example,
    parse_single_example,
)

__all__ = [
    "FixedLenFeature",
    "VarLenFeature",
    "decode_raw",
    "parse_example",
    "parse_single_example",
]
__getattr__ = missing_name_handler(__name__)
