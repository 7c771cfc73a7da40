"""`tf.sparse`."""

from nbtfdbg.tf._api.arrays.sparse import SparseTensor, from_dense
from nbtfdbg.tf._api.arrays.sparse import sparse_add as add
from nbtfdbg.tf._api.arrays.sparse import sparse_concat as concat
from nbtfdbg.tf._api.arrays.sparse import sparse_fill_empty_rows as fill_empty_rows
from nbtfdbg.tf._api.arrays.sparse import sparse_placeholder as placeholder
from nbtfdbg.tf._api.arrays.sparse import sparse_reduce_max as reduce_max
from nbtfdbg.tf._api.arrays.sparse import sparse_reduce_sum as reduce_sum
from nbtfdbg.tf._api.arrays.sparse import sparse_reorder as reorder
from nbtfdbg.tf._api.arrays.sparse import sparse_reshape as reshape
from nbtfdbg.tf._api.arrays.sparse import sparse_retain as retain
from nbtfdbg.tf._api.arrays.sparse import sparse_slice as slice
from nbtfdbg.tf._api.arrays.sparse import sparse_tensor_dense_matmul as sparse_dense_matmul
from nbtfdbg.tf._api.arrays.sparse import sparse_tensor_to_dense as to_dense
from nbtfdbg.tf._api.arrays.sparse import sparse_to_indicator as to_indicator
from nbtfdbg.tf._api.arrays.sparse import sparse_transpose as transpose
from nbtfdbg.tf._api.math.segments import sparse_segment_mean as segment_mean
from nbtfdbg.tf._api.math.segments import sparse_segment_sqrt_n as segment_sqrt_n
from nbtfdbg.tf._api.math.segments import sparse_segment_sum as segment_sum
from nbtfdbg.tf._api.namespaces import namespace

matmul = sparse_dense_matmul

__all__ = [
    "SparseTensor", "add", "concat", "fill_empty_rows", "from_dense", "matmul", "placeholder",
    "reduce_max", "reduce_sum", "reorder", "reshape", "retain", "segment_mean", "segment_sqrt_n",
    "segment_sum", "slice", "sparse_dense_matmul", "to_dense", "to_indicator", "transpose",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
