"""Eager arrays whose loops, views and in-place writes mean the same under ``grad``, ``vmap``, ``fuse`` and ``jit``.

>>> def cube(x):
...     out = eager.ones(4)
...     for i in range(1, 4):
...         out[i] = out[i - 1] * x
...     return out[-1]
>>> eager.vmap(eager.grad(cube))(eager.array([1.0, 2.0])).tolist()
[3.0, 12.0]

Tensors      Tensor, Parameter and the functions of the Array API standard. ``np.*`` takes tensors too
Derivatives  grad, value_and_grad, vjp, jvp, jacobian, hessian, hvp, custom_vjp, custom_jvp, checkpoint,
             sparse_jacobian, sparse_hessian
             enable_grad, no_grad, set_grad_enabled, Tensor.backward, gradients
Batching     vmap
Graph mode   fuse, jit
Devices      devices, default_device, synchronize, Tensor.to_device, set_num_threads, get_num_threads
Tools        save, load, profile, debug_nans, flatten, tree_map, EagerWarning

eager.numpy        NumPy, with constructors that transforms can follow
eager.scipy        SciPy, with derivatives
eager.linalg       Linear algebra
eager.fft          Fourier transforms
eager.special      Special functions
eager.stats        Densities
eager.random       Random numbers
eager.ops          In-place assignment, and the functions that networks are made of
eager.nn           Layers and losses
eager.optim        Optimizers
eager.distributed  Sharded tensors
eager.testing      Checks of derivatives and of batching
eager.extend       For libraries that are built on eager
eager.compat       Runs MindSpore and Paddle programs

The package's other modules are private.
"""

import sys as _sys
from typing import TYPE_CHECKING

if getattr(_sys.flags, "gil", None) == 0:  # otherwise a free-threaded Python turns the GIL on for the extensions
    raise ImportError("eager needs the GIL, which PYTHON_GIL=0 or -X gil=0 has turned off; run Python without that")

try:
    from eager._core.tensor import Tensor as Tensor
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("eager."):
        raise
    raise ImportError(
        f"eager's extension modules are not built in {__path__[0]}. If this is a source checkout, start Python "
        f"in another directory, or build it in place with `pip install -e .`"
    ) from error

from eager import capture as _capture  # noqa: F401  (it plugs into the transforms)
from eager import methods as _methods  # noqa: F401  (it completes Tensor)
from eager import planning as _planning  # noqa: F401  (it plugs into the IR's interpreter)
from eager._core import exports as _exports
from eager._core.frames import EagerWarning as EagerWarning
from eager._core.parameter import Parameter as Parameter
from eager._core.parameter import ParameterTuple as ParameterTuple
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
from eager.transforms.forward import *
from eager.transforms.imperative import *
from eager.transforms.reverse import *
from eager.transforms.vectorizing import *

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

if TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bfloat16

    from eager import compat as compat
    from eager import distributed as distributed
    from eager import extend as extend
    from eager import fft as fft
    from eager import linalg as linalg
    from eager import nn as nn
    from eager import numpy as numpy
    from eager import ops as ops
    from eager import optim as optim
    from eager import random as random
    from eager import scipy as scipy
    from eager import special as special
    from eager import stats as stats
    from eager import testing as testing
    from eager.checkpoints import load as load
    from eager.checkpoints import save as save
    from eager.graph.fuse import fuse as fuse
    from eager.graph.jit import jit as jit
    from eager.sparsity import *
    from eager.transforms.checkpointing import *
    from eager.transforms.control.forms import *
    from eager.transforms.custom import *
    from eager.transforms.debugging import *
    from eager.transforms.jacobians import *
    from eager.transforms.nests import *
else:
    # These names and the submodules load on first use, which keeps `import eager` fast.
    _ON_DEMAND = {
        "api.bfloat16": ["bfloat16"],
        "checkpoints": ["load", "save"],
        "graph.fuse": ["fuse"],
        "graph.jit": ["jit"],
        "sparsity": ["sparse_hessian", "sparse_jacobian"],
        "transforms.checkpointing": ["checkpoint"],
        "transforms.control.forms": ["cond", "fori_loop", "scan", "switch", "while_loop"],
        "transforms.custom": ["custom_jvp", "custom_vjp"],
        "transforms.debugging": ["debug_nans"],
        "transforms.jacobians": ["elementwise_grad", "hessian", "hvp", "jacfwd", "jacobian", "jacrev"],
        "transforms.nests": ["flatten", "tree_map"],
    }
    _HOMES = {name: module for module, names in _ON_DEMAND.items() for name in names}
    # `from eager import *` must not start MPI, or hide NumPy.
    _UNSTARRED = ("compat", "distributed", "extend", "numpy", "scipy")
    _PRIVATE = (
        "TYPE_CHECKING api backends capture codegen formats graph ir methods planning primitives transforms".split()
    )

    __all__ = sorted({*globals(), *_HOMES, *_exports.SUBMODULES} - {*_UNSTARRED, *_PRIVATE})
    __all__ = [name for name in __all__ if name[0].isalpha()]  # pytest adds names that begin with @
    __dir__ = _exports.publish(globals(), *_UNSTARRED)

    def __getattr__(name):
        if name in _exports.SUBMODULES or name in _UNSTARRED:
            return __import__(f"eager.{name}", fromlist=["__name__"])
        if name not in _HOMES:
            in_numpy = name[:1] != "_" and name in __import__("numpy").__all__
            advice = f"; NumPy's is eager.numpy.{name}, with `import eager.numpy as np`" if in_numpy else ""
            raise AttributeError(f"module 'eager' has no attribute {name!r}{advice}")
        found = globals()[name] = getattr(__import__(f"eager.{_HOMES[name]}", fromlist=[name]), name)
        _exports.adopt(__name__, [found])
        return found
