"""Eager arrays whose loops, views and in-place writes mean the same under ``grad`` and ``vmap``."""

from typing import TYPE_CHECKING

try:
    from eager._core.tensor import Tensor as Tensor
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("eager."):
        raise
    raise ImportError(
        f"eager's extension modules are not built in {__path__[0]}. If this is a source checkout, start Python "
        f"in another directory, or build it in place with `pip install -e .`"
    ) from error

from eager import ops as ops
from eager._core.parameter import Parameter as Parameter
from eager._core.parameter import ParameterTuple as ParameterTuple
from eager.api import protocols as _protocols  # noqa: F401  (it completes Tensor)
from eager.api.arithmetic import *
from eager.api.constants import *
from eager.api.contractions import *
from eager.api.creation import *
from eager.api.inspection import *
from eager.api.inspection import __array_namespace_info__ as __array_namespace_info__
from eager.api.manipulation import *
from eager.api.ordering import *
from eager.api.placement import *
from eager.api.profiling import *
from eager.api.rearranging import *
from eager.api.reductions import *
from eager.api.searching import *
from eager.primitives.elementwise import *
from eager.transforms.batching import *
from eager.transforms.forward import *
from eager.transforms.reverse import *

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

if TYPE_CHECKING:
    from eager import distributed as distributed
    from eager import fft as fft
    from eager import linalg as linalg
    from eager import nn as nn
    from eager import optim as optim
    from eager import random as random
    from eager import testing as testing
    from eager.checkpoints import load as load
    from eager.checkpoints import save as save
    from eager.graph.fuse import fuse as fuse
    from eager.graph.jit import jit as jit
    from eager.transforms.checkpointing import *
    from eager.transforms.custom import *
    from eager.transforms.debugging import *
    from eager.transforms.jacobians import *
    from eager.transforms.nests import *
else:
    # `from eager import *` must not start MPI, or hide NumPy.
    _INTERNAL = {"TYPE_CHECKING", "compat", "distributed", "numpy", "api", "primitives", "transforms"}
    _ON_DEMAND = {"fuse": "graph.fuse", "jit": "graph.jit", "load": "checkpoints", "save": "checkpoints"}
    _ON_DEMAND |= {name: name for name in ("distributed", "nn", "optim", "random", "testing")}
    _ON_DEMAND |= {name: name for name in ("compat", "fft", "linalg", "numpy", "special", "stats")}
    _ON_DEMAND |= {"checkpoint": "transforms.checkpointing", "debug_nans": "transforms.debugging"}
    _ON_DEMAND |= dict.fromkeys(["custom_jvp", "custom_vjp"], "transforms.custom")
    _ON_DEMAND |= dict.fromkeys(["flatten", "tree_map"], "transforms.nests")
    _ON_DEMAND |= dict.fromkeys("elementwise_grad hessian hvp jacfwd jacobian jacrev".split(), "transforms.jacobians")
    __all__ = sorted(name for name in [*globals(), *_ON_DEMAND] if name[0] != "_" and name not in _INTERNAL)

    def __getattr__(name):
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'eager' has no attribute {name!r}")
        module = __import__(f"eager.{_ON_DEMAND[name]}", fromlist=[name])
        return globals().setdefault(name, module if _ON_DEMAND[name] == name else getattr(module, name))

    def __dir__():
        return [*__all__, "compat", "distributed", "numpy"]
