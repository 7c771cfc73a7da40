"""`tf.lookup`."""

from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.state.tables import (
    KeyValueTensorInitializer,
    StaticHashTable,
    TextFileIndex,
    TextFileInitializer,
)

__all__ = ["KeyValueTensorInitializer", "StaticHashTable", "TextFileIndex", "TextFileInitializer"]
__getattr__, __dir__ = namespace(__name__)
