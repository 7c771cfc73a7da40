"""`tf.linalg`."""

from nbtfdbg.tf._api.math.clipping import global_norm
from nbtfdbg.tf._api.math.diagonals import diag as tensor_diag
from nbtfdbg.tf._api.math.diagonals import diag_part as tensor_diag_part
from nbtfdbg.tf._api.math.diagonals import eye
from nbtfdbg.tf._api.math.diagonals import matrix_band_part as band_part
from nbtfdbg.tf._api.math.diagonals import matrix_diag as diag
from nbtfdbg.tf._api.math.diagonals import matrix_diag_part as diag_part
from nbtfdbg.tf._api.math.diagonals import matrix_set_diag as set_diag
from nbtfdbg.tf._api.math.matrices import (
    adjoint,
    cholesky,
    cholesky_solve,
    logdet,
    pinv,
    qr,
    slogdet,
    svd,
)
from nbtfdbg.tf._api.math.matrices import matrix_determinant as det
from nbtfdbg.tf._api.math.matrices import matrix_inverse as inv
from nbtfdbg.tf._api.math.matrices import matrix_solve as solve
from nbtfdbg.tf._api.math.matrices import matrix_solve_ls as lstsq
from nbtfdbg.tf._api.math.matrices import matrix_triangular_solve as triangular_solve
from nbtfdbg.tf._api.math.matrices import self_adjoint_eig as eigh
from nbtfdbg.tf._api.math.matrices import self_adjoint_eigvals as eigvalsh
from nbtfdbg.tf._api.math.products import (
    cross,
    einsum,
    matmul,
    matrix_transpose,
    matvec,
    tensordot,
    trace,
)
from nbtfdbg.tf._api.math.products import matrix_transpose as transpose
from nbtfdbg.tf._api.math.reductions import norm
from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.nn.normalization import l2_normalize

__all__ = [
    "adjoint", "band_part", "cholesky", "cholesky_solve", "cross", "det", "diag", "diag_part",
    "eigh", "eigvalsh", "einsum", "eye", "global_norm", "inv", "l2_normalize", "logdet", "lstsq",
    "matmul", "matrix_transpose", "matvec", "norm", "pinv", "qr", "set_diag", "slogdet", "solve",
    "svd", "tensor_diag", "tensor_diag_part", "tensordot", "trace", "transpose", "triangular_solve",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
