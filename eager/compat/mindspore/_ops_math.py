"""Elementwise operators and matrix products."""

import math
from functools import reduce
from typing import Any, Literal

import numpy as np

import eager
from eager import Tensor, linalg, optim, special, where
from eager.compat._checks import axis_index, category_of, is_inexact
from eager.compat._spellings import numpy
from eager.compat.mindspore._conventions import promoted
from eager.compat.mindspore._ops_arguments import Floats, Inexact, Ints, Tensors, ranked, same_dtype, same_shape
from eager.compat.mindspore._ops_table import Plain, op, row, rows


def unary(plain: Plain) -> Plain:
    def call(x: Tensor) -> Any:
        return plain(x)

    return call


def inexact(plain: Plain) -> Plain:
    def call(x: Inexact) -> Any:
        return plain(x).astype(x.dtype, copy=False)

    return call


def binary(plain: Plain) -> Plain:
    return lambda x, y: plain(*promoted(x, y))


def _is_float(*operands: Any) -> bool:
    return any(isinstance(x, Tensor) and is_inexact(x.dtype) for x in operands)


def _inexact_binary(plain: Plain) -> Plain:
    return lambda x, y: plain(*promoted(x, y, 0.0)[:2])


def _rounding(plain: Plain) -> Plain:
    return unary(lambda x: plain(x) if _is_float(x) else x)


def _truncated(x: Any, y: Any) -> Any:
    return eager.trunc(x / y) if _is_float(x, y) else (x - eager.fmod(x, y)) // y


def _quotient(x: Any, y: Any) -> Any:
    return x / y if _is_float(x, y) else _truncated(x, y)


def _power(x: Any, y: Any) -> Any:
    if _is_float(x, y) or (isinstance(y, int) and y >= 0):
        return eager.pow(x, y)
    powers = eager.pow(x, abs(y))
    return where((y < 0) & (abs(x) != 1), 0, powers)


def _unless_zero(flag: Any, x: Tensor) -> Tensor:
    return where(flag == 0, 0, x).astype(x.dtype, copy=False)


rows(
    unary,
    {
        "Abs ComplexAbs +abs +absolute": eager.abs,
        "Neg +neg +negative neg_tensor": eager.negative,
        "+positive": eager.positive,
        "Square +square": eager.square,
        "Sign +sign +sgn": eager.sign,
        "+signbit": eager.signbit,
        "Reciprocal Inv +inv": lambda x: eager.reciprocal(x) if _is_float(x) else _truncated(1, x),
        "Conj +conj": eager.conj,
        "Real +real": eager.real,
        "Imag +imag": eager.imag,
        "Angle +angle": lambda x: numpy.angle(x),
        "IsNan +isnan": eager.isnan,
        "IsInf +isinf": eager.isinf,
        "IsFinite +isfinite": eager.isfinite,
        "+isposinf": lambda x: x == math.inf,
        "+isneginf": lambda x: x == -math.inf,
        "+isreal": lambda x: eager.imag(x) == 0,
        "LogicalNot +logical_not": eager.logical_not,
        "Invert +invert bitwise_not": eager.bitwise_invert,
        "FloatStatus": lambda x: eager.any(eager.logical_not(eager.isfinite(x))).astype(x.dtype).reshape(1),
        "Eps": lambda x: eager.full_like(x, eager.finfo(x.dtype).eps),
        "+is_signed": lambda x: category_of(x.dtype) in "if",
        "+frac": lambda x: eager.fmod(x, 1),
    },
)
rows(
    _rounding,
    {
        "Floor +floor": eager.floor,
        "Ceil +ceil": eager.ceil,
        "Round Rint round": eager.rint,
        "Trunc +trunc": eager.trunc,
    },
)
rows(
    inexact,
    {
        "Sqrt +sqrt": eager.sqrt,
        "Rsqrt +rsqrt": lambda x: 1 / eager.sqrt(x),
        "+reciprocal": eager.reciprocal,
        "Exp +exp tensor_exp": eager.exp,
        "exp2": eager.exp2,
        "Expm1 +expm1 tensor_expm1": eager.expm1,
        "Log +log": eager.log,
        "+log2": eager.log2,
        "+log10": eager.log10,
        "Log1p +log1p": eager.log1p,
        "Sin +sin": eager.sin,
        "Cos +cos": eager.cos,
        "Tan +tan": eager.tan,
        "Asin +asin +arcsin": eager.asin,
        "ACos +acos +arccos": eager.acos,
        "Atan +atan +arctan": eager.atan,
        "Sinh +sinh": eager.sinh,
        "Cosh +cosh": eager.cosh,
        "Tanh +tanh": eager.tanh,
        "Asinh +asinh +arcsinh": eager.asinh,
        "Acosh +acosh +arccosh": eager.acosh,
        "Atanh +atanh +arctanh": eager.atanh,
        "+deg2rad": eager.deg2rad,
        "+rad2deg": eager.rad2deg,
        "Sinc +sinc": lambda x: numpy.sinc(x),
        "Erf +erf": special.erf,
        "Erfc +erfc": special.erfc,
        "Erfinv +erfinv": special.erfinv,
        "Lgamma +lgamma": special.gammaln,
        "Digamma +digamma": special.digamma,
        "MatrixInverse +inverse": linalg.inv,
        "pinv": linalg.pinv,
        "MatrixDeterminant +det +matrix_determinant": linalg.det,
    },
)
rows(
    binary,
    {
        "Add TensorAdd AddV2 +add tensor_add": eager.add,
        "Sub +sub tensor_sub": eager.subtract,
        "Mul +mul +multiply tensor_mul": eager.multiply,
        "Div RealDiv tensor_div": _quotient,
        "FloorDiv floor_div +floor_divide floordiv tensor_floordiv": eager.floor_divide,
        "TruncateDiv truncate_div": _truncated,
        "FloorMod floor_mod floormod tensor_mod +remainder": eager.remainder,
        "Mod TruncateMod truncate_mod +fmod": eager.fmod,
        "DivNoNan": lambda x, y: _unless_zero(y, _quotient(x, y)),
        "MulNoNan": lambda x, y: _unless_zero(y, x * y),
        "Pow +pow pows tensor_pow": _power,
        "SquaredDifference": lambda x, y: eager.square(x - y),
        "Maximum +maximum": eager.maximum,
        "Minimum +minimum": eager.minimum,
        "Fmax +fmax": np.fmax,
        "Fmin +fmin": np.fmin,
        "Equal +equal +eq": eager.equal,
        "NotEqual +not_equal +ne": eager.not_equal,
        "Less +less +lt tensor_lt": eager.less,
        "LessEqual +less_equal +le tensor_le": eager.less_equal,
        "Greater +greater +gt tensor_gt": eager.greater,
        "GreaterEqual +greater_equal +ge tensor_ge": eager.greater_equal,
        "EqualCount": lambda x, y: (x == y).sum().astype(x.dtype).reshape(1),
        "LogicalAnd +logical_and": eager.logical_and,
        "LogicalOr +logical_or": eager.logical_or,
        "LogicalXor +logical_xor": eager.logical_xor,
        "BitwiseAnd +bitwise_and": eager.bitwise_and,
        "BitwiseOr +bitwise_or": eager.bitwise_or,
        "BitwiseXor +bitwise_xor": eager.bitwise_xor,
        "LeftShift +bitwise_left_shift": eager.bitwise_left_shift,
        "RightShift +bitwise_right_shift": eager.bitwise_right_shift,
        "Gcd +gcd": np.gcd,
        "Lcm +lcm": np.lcm,
        "+inner": np.inner,
        "kron": np.kron,
        "Ger +ger +outer": lambda x, y: numpy.outer(ranked("outer", x, 1), ranked("outer", y, 1)),
        "+mm": lambda x, y: ranked("mm", x, 2) @ ranked("mm", y, 2),
        "mv": lambda x, y: ranked("mv", x, 2) @ ranked("mv", y, 1),
        "+matmul": eager.matmul,
        "+dot": np.dot,
    },
)
rows(
    _inexact_binary,
    {
        "+true_divide": eager.divide,
        "Xdivy +xdivy": lambda x, y: _unless_zero(x, x / y),
        "Xlogy +xlogy": special.xlogy,
        "Atan2 +atan2 +arctan2": eager.atan2,
        "Hypot +hypot": eager.hypot,
        "+copysign": eager.copysign,
        "NextAfter +nextafter": eager.nextafter,
        "+logaddexp": eager.logaddexp,
        "+logaddexp2": eager.logaddexp2,
        "Heaviside +heaviside": np.heaviside,
        "+ldexp": lambda x, y: x * eager.exp2(y),
        "Complex": lambda x, y: x + y * 1j,
        "Polar polar": lambda x, y: x * eager.exp(y * 1j),
    },
)


@op("+div +divide")
def _div(x: Any, y: Any, *, rounding_mode: Literal["floor", "trunc"] | None = None) -> Any:
    divisions: dict[Any, Plain] = {None: _quotient, "floor": eager.floor_divide, "trunc": _truncated}
    return divisions[rounding_mode](*promoted(x, y))


@op("+subtract")
def _subtract(x: Any, y: Any, *, alpha: Any = 1) -> Any:
    x, y, alpha = promoted(x, y, alpha)
    return x - alpha * y


@op("AddN AccumulateNV2 addn accumulate_n")
def _add_all(x: Tensors) -> Tensor:
    same_shape("AddN", *x)
    return reduce(eager.add, x)


@op("Addcmul +addcmul")
def _addcmul(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Any:
    x, tensor1, tensor2, value = promoted(x, tensor1, tensor2, value)
    return x + value * tensor1 * tensor2


@op("Addcdiv +addcdiv")
def _addcdiv(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Any:
    x, tensor1, tensor2, value = promoted(x, tensor1, tensor2, value)
    return x + _quotient(value * tensor1, tensor2)


@op("Lerp +lerp")
def _lerp(x: Floats, end: Floats, weight: Any) -> Any:
    x, end, weight = promoted(x, end, weight)
    return x + weight * (end - x)


@op("Logit +logit")
def logit(x: Inexact, *, eps: float | None = None) -> Any:
    return special.logit(x if eps is None or eps < 0 else eager.clip(x, eps, 1 - eps)).astype(x.dtype, copy=False)


@op("+clamp clip")
def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    if min is None and max is None:
        raise ValueError("clip: give at least one bound")
    if isinstance(x, (tuple, list)):
        return type(x)(_clamp(each, min, max) for each in x)
    # The whole gradient passes at a bound, where ``maximum`` would halve it.
    y, low, high = promoted(x, min, max)
    y = y if low is None else where(y < low, low, y)
    return (y if high is None else where(y > high, high, y)).astype(x.dtype, copy=False)


row("clip_by_value", lambda x, clip_value_min=None, clip_value_max=None: _clamp(x, clip_value_min, clip_value_max))


@op("clip_by_global_norm")
def _clip_by_global_norm(x: Any, clip_norm: float = 1.0, use_norm: Any = None) -> tuple[Any, ...]:
    if use_norm is not None or clip_norm <= 0:
        raise ValueError(
            f"clip_by_global_norm: clip_norm must be positive and use_norm None, not {clip_norm, use_norm}"
        )
    return tuple(optim.clip_by_global_norm(x, clip_norm))


@op("NanToNum +nan_to_num")
def _nan_to_num(x: Tensor, *, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    return numpy.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)


@op("ApproximateEqual +approximate_equal")
def _approximate_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Any:
    x, y = promoted(x, y)
    return abs(x - y) < tolerance


@op("+isclose")
def _isclose(x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    same_dtype("isclose: the inputs", x, y)
    return numpy.isclose(x, y, rtol, atol, equal_nan)


@op("IsClose")
def _is_close(x: Tensor, y: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True) -> Any:
    return _isclose(x, y, rtol, atol, equal_nan)


@op("BatchMatMul +bmm")
def _batch_matmul(x: Tensor, y: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    same_dtype("MatMul: the inputs", x, y)
    if min(x.ndim, y.ndim) < 2:
        raise ValueError(f"BatchMatMul takes matrices or stacks of them, not shapes {x.shape} and {y.shape}")
    return (x.mT if transpose_a else x) @ (y.mT if transpose_b else y)


@op("MatMul")
def _matmul(x: Tensor, y: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return _batch_matmul(
        ranked("MatMul", x, 2), ranked("MatMul", y, 2), transpose_a=transpose_a, transpose_b=transpose_b
    )


def _added(product: Plain) -> Plain:
    def call(x: Tensor, mat1: Tensor, mat2: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
        x, mat1, mat2, beta, alpha = promoted(x, mat1, mat2, beta, alpha)
        return beta * x + alpha * product(mat1, mat2)

    return call


rows(
    _added,
    {
        "+addmm +addmv +baddbmm": eager.matmul,
        "+addbmm": lambda x, y: (x @ y).sum(0, x.dtype),
        "+addr": np.outer,
    },
)
row("tensor_dot", lambda x, y, axes: numpy.tensordot(*promoted(x, y), axes))
row("einsum", lambda equation, *operands: numpy.einsum(equation, *promoted(*operands)))
row("Einsum", lambda operands, *, equation: numpy.einsum(equation, *promoted(*operands)))
row("MatrixPower +matrix_power", lambda x, *, n: linalg.matrix_power(x, n))
row("LogMatrixDeterminant +slogdet +log_matrix_determinant", unary(lambda x: tuple(linalg.slogdet(x))))


@op("Cholesky +cholesky")
def _cholesky(x: Floats, *, upper: bool = False) -> Any:
    return linalg.cholesky(x, upper=upper)


@op("MatrixSolve matrix_solve")
def _solve(matrix: Inexact, rhs: Inexact, *, adjoint: bool = False) -> Any:
    return linalg.solve(eager.conj(matrix.mT) if adjoint else matrix, rhs)


@op("+svd")
def _svd(x: Floats, *, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return linalg.svdvals(x)
    left, values, right = linalg.svd(x, full_matrices=full_matrices)
    return values, left, right.mT


@op("Svd")
def _svd_primitive(x: Floats, *, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    found = _svd(x, full_matrices=full_matrices, compute_uv=compute_uv)
    return found if compute_uv else (found, eager.zeros(1, x.dtype), eager.zeros(1, x.dtype))


@op("batch_dot")
def _batch_dot(x: Tensor, y: Tensor, axes: Ints | None = None) -> Any:
    same_dtype("batch_dot: the inputs", x, y)
    if min(x.ndim, y.ndim) < 2 or len(x) != len(y):
        raise ValueError(f"batch_dot takes two batches of one length, not shapes {x.shape} and {y.shape}")
    axes = (-1, -1 if y.ndim == 2 else -2) if axes is None else axes
    pair = [axis_index("batch_dot", axis, each.ndim) - 1 for axis, each in ((axes[0], x), (axes[-1], y))]
    if len(axes) > 2 or -1 in pair:
        raise ValueError(f"batch_dot: axes {axes} must name one axis of each input, and not the batch's")
    found = eager.vmap(lambda a, b: numpy.tensordot(a, b, pair))(x, y)
    return found[:, None] if found.ndim == 1 else found


@op("Cross +cross")
def _cross(x: Tensor, y: Tensor, *, dim: int | None = None) -> Any:
    same_shape("cross", x, y)
    if dim is None and 3 not in x.shape:
        raise ValueError(f"cross: shape {x.shape} has no axis of length 3")
    axis = axis_index("cross", x.shape.index(3) if dim is None else dim, x.ndim)
    return linalg.cross(*promoted(x, y), axis=axis - x.ndim)


@op("Qr")
def _qr(x: Inexact, *, full_matrices: bool = False) -> Any:
    return tuple(linalg.qr(x, mode="complete" if full_matrices else "reduced"))


row("qr", lambda x, mode="reduced": tuple(linalg.qr(x, mode=mode)))
