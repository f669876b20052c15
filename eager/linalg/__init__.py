"""Linear algebra on stacks of matrices: the Array API's extension and a few of SciPy's functions, with derivatives."""

from numpy.linalg import LinAlgError

from eager._core.exports import publish
from eager.api.arithmetic import matmul
from eager.api.contractions import tensordot, vecdot
from eager.api.manipulation import matrix_transpose
from eager.linalg._factors import (
    EighResult,
    EigResult,
    QRResult,
    SVDResult,
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from eager.linalg._norms import matrix_norm, norm, vector_norm
from eager.linalg._products import cross, diagonal, expm, matrix_power, outer, trace
from eager.linalg._systems import (
    LstsqResult,
    SlogdetResult,
    cho_solve,
    det,
    inv,
    lstsq,
    matrix_rank,
    pinv,
    slogdet,
    solve,
    solve_triangular,
)

__all__ = [
    "EigResult", "EighResult", "LinAlgError", "LstsqResult", "QRResult", "SVDResult", "SlogdetResult", "cho_solve",
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "expm", "inv", "lstsq", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip
__dir__ = publish(globals())
