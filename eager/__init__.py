"""Eager arrays whose loops, views and in-place writes mean the same under ``grad`` and ``vmap``."""

from typing import TYPE_CHECKING

try:
    from eager._core.tensor import Tensor
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("eager."):
        raise
    raise ImportError(
        f"eager's extension modules are not built in {__path__[0]}. If this is a source checkout, start Python "
        f"in another directory, or build it in place with `pip install -e .`"
    ) from error

from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from eager import ops
from eager._core.parameter import Parameter
from eager.api import protocols as _protocols  # noqa: F401  (it completes Tensor)
from eager.api.arithmetic import astype, clip, imag, matmul, real, round, where
from eager.api.creation import (
    arange,
    array,
    asarray,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from eager.api.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    stack,
    swapaxes,
)
from eager.api.profiling import profile
from eager.api.reductions import all, any, argmax, argmin, max, mean, min, prod, std, sum, var
from eager.primitives.elementwise import *  # noqa: F403
from eager.transforms.batching import vmap
from eager.transforms.forward import jvp
from eager.transforms.reverse import grad, stop_gradient, value_and_grad, vjp

__version__ = "0.1.0"

if TYPE_CHECKING:
    from eager import testing as testing
else:
    _INTERNAL = {"TYPE_CHECKING", "api", "primitives", "transforms"}
    _ON_DEMAND = ["testing"]
    __all__ = sorted(name for name in [*globals(), *_ON_DEMAND] if name[0] != "_" and name not in _INTERNAL)

    def __getattr__(name):
        if name in _ON_DEMAND:
            return __import__(f"eager.{name}", fromlist=[name])
        raise AttributeError(f"module 'eager' has no attribute {name!r}")

    def __dir__():
        return __all__
