"""How the types of a kernel's arguments are told to the compiler."""

import numpy as np

# For each argument: an array's dtype, or one of the three names below.
Signature = tuple[np.dtype | str, ...]
INTEGER, REAL, TABLE = "integer", "real", "table"
LIKE_FIRST_ARGUMENT = "like the first argument"  # for what an intrinsic returns
