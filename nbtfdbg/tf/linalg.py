"""`tf.linalg`."""

from nbtfdbg.tf._api.clipping import global_norm
from nbtfdbg.tf._api.matrices import cholesky, cholesky_solve, logdet, slogdet
from nbtfdbg.tf._api.matrices import matrix_determinant as det
from nbtfdbg.tf._api.matrices import matrix_inverse as inv
from nbtfdbg.tf._api.matrices import matrix_solve as solve
from nbtfdbg.tf._api.matrices import matrix_triangular_solve as triangular_solve
from nbtfdbg.tf._api.missing import missing_name_handler
from nbtfdbg.tf._api.normalization import l2_normalize
from nbtfdbg.tf._api.products import einsum, matmul, matrix_transpose, matvec, tensordot, trace
from nbtfdbg.tf._api.products import matrix_transpose as transpose
from nbtfdbg.tf._api.reductions import norm

__all__ = [
    "cholesky", "cholesky_solve", "det", "einsum", "global_norm", "inv", "l2_normalize", "logdet",
    "matmul", "matrix_transpose", "matvec", "norm", "slogdet", "solve", "tensordot", "trace",
    "transpose", "triangular_solve",
]  # fmt: skip
__getattr__ = missing_name_handler(__name__)
