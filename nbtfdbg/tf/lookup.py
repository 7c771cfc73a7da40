"""`tf.lookup`."""

from nbtfdbg.tf._api.missing import missing_name_handler
from nbtfdbg.tf._api.tables import (
    KeyValueTensorInitializer,
    StaticHashTable,
    TextFileIndex,
    TextFileInitializer,
)

__all__ = ["KeyValueTensorInitializer", "StaticHashTable", "TextFileIndex", "TextFileInitializer"]
__getattr__ = missing_name_handler(__name__)
