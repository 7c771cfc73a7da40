"""`tf.strings`."""

from nbtfdbg.tf._api.data.strings import (
    as_string,
    length,
    lower,
    reduce_join,
    regex_full_match,
    regex_replace,
    split,
    substr,
    upper,
)
from nbtfdbg.tf._api.data.strings import string_join as join
from nbtfdbg.tf._api.data.strings import string_strip as strip
from nbtfdbg.tf._api.data.strings import string_to_hash_bucket_fast as to_hash_bucket_fast
from nbtfdbg.tf._api.data.strings import string_to_number as to_number
from nbtfdbg.tf._api.namespaces import namespace

__all__ = [
    "as_string", "join", "length", "lower", "reduce_join", "regex_full_match", "regex_replace",
    "split", "strip", "substr", "to_hash_bucket_fast", "to_number", "upper",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
