"""What several test modules share."""

import re
import subprocess
import sys
import textwrap
import tracemalloc
import warnings
from contextlib import contextmanager

import numpy as np

import eager

DTYPES = [
    np.dtype(name)
    for name in [
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "float16",
        "float32",
        "float64",
        "complex64",
        "complex128",
    ]
]


def this_numpy_has(call):
    """Whether the reference can run a call, given as text. NumPy 2.0 lacks a few functions and keywords."""
    return hasattr(np, "unstack") or not re.search(r"unstack|cumulative_|clip\(.*\b(min|max)=", call)


def sample(shape, dtype=float, seed=0, low=-2.0, high=2.0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(0 if dtype.kind == "u" or low >= 0 else -5, 6, shape), dtype=dtype)
    real, imaginary = rng.uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real, dtype=dtype)


def _strided(x):
    wide = np.zeros([2 * n for n in x.shape], x.dtype)
    key = (slice(None, None, 2),) * x.ndim + (...,)
    wide[key] = x
    return eager.array(wide)[key]


# Each gives a tensor with the values of an ndarray.
LAYOUTS = {
    "contiguous": eager.array,
    "transposed": lambda x: eager.array(x.T.copy()).T,
    "reversed": lambda x: eager.flip(eager.array(np.flip(x).copy())) if x.ndim else eager.array(x),
    "strided": _strided,
    "shared": lambda x: eager.asarray(x.copy(order="F")),
}


@contextmanager
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def assert_same(actual, desired):
    """Equal shape, dtype and values."""
    np.testing.assert_array_equal(actual.numpy(), np.asarray(desired), strict=True)


def peak_bytes(run):
    """The most memory that a call holds at once, beyond what was there before it."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_script(source, timeout=120, **options):
    """Runs Python in a process of its own, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _forward_gradient(f):
    def gradient(x):
        basis = eager.eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape)
        return eager.vmap(lambda t: eager.jvp(f, (x,), (t,))[1])(basis).reshape(x.shape)

    return gradient


def _mapped(derive):
    return lambda f: lambda x: eager.vmap(derive(f))(eager.stack([x, x]))[1]


# Each turns a scalar function of one tensor into its gradient.
GRADIENTS = {
    "reverse": eager.grad,
    "forward": _forward_gradient,
    "mapped reverse": _mapped(eager.grad),
    "fused reverse": lambda f: eager.fuse(eager.grad(f)),
    "reverse of fused": lambda f: eager.grad(eager.fuse(f)),
    "jitted reverse": lambda f: eager.jit(eager.grad(f)),
    "reverse of jitted": lambda f: eager.grad(eager.jit(f)),
    "reverse of mapped": lambda f: eager.grad(lambda x: eager.vmap(f)(eager.stack([x, x]))[1]),
}


def _under_grad(f):
    return lambda x: eager.grad(lambda x: (x.sum().real, f(x)), has_aux=True)(x)[1]


# Each leaves the values of a function of one tensor as they are, and runs it under transforms.
WRAPPINGS = {
    "plain": lambda f: f,
    "grad": _under_grad,
    "jvp": lambda f: lambda x: eager.jvp(f, (x,), (eager.ones_like(x),))[0],
    "vmap": lambda f: lambda x: eager.vmap(f)(x[None])[0],
    "vmap of grad": lambda f: lambda x: eager.vmap(_under_grad(f))(x[None])[0],
    "grad of vmap": lambda f: _under_grad(lambda x: eager.vmap(f)(x[None])[0]),
    "fuse": eager.fuse,
    "jit": eager.jit,
    "vmap of jit": lambda f: lambda x: eager.vmap(eager.jit(f))(x[None])[0],
    "jit of grad": lambda f: eager.jit(_under_grad(f)),
    "grad of grad": lambda f: _under_grad(_under_grad(f)),
}
