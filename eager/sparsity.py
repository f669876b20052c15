"""``sparse_jacobian`` and ``sparse_hessian``, which import SciPy only once they are called."""

from collections.abc import Callable
from typing import Any

from eager._core.wrapper import Transformed
from eager.transforms.calling.entry import for_derivatives
from eager.transforms.calling.state import passed_on
from eager.transforms.reverse import grad

__all__ = ["sparse_hessian", "sparse_jacobian"]


def _sparse(transform: Callable[..., Any], f: Any, sparsity: Any, derive: Callable[[Any], Any]) -> Callable[..., Any]:
    from eager.scipy._jacobians import by_colouring

    if not callable(f):
        raise TypeError(f"{transform.__name__}: expected a function, not {type(f).__name__}")
    derived = by_colouring(transform.__name__, derive(for_derivatives(f)), sparsity)
    return Transformed(derived).made_by(transform, f, sparsity=sparsity)


def sparse_jacobian(f: Callable[..., Any], sparsity: Any = None) -> Callable[..., Any]:
    """The function that gives the Jacobian of ``f`` by its first argument, both flattened, as SciPy's ``csr_array``.

    The pattern is read from a recording of ``f``, unless ``sparsity`` gives one, whose nonzeros must cover it.

    >>> eager.sparse_jacobian(lambda x: x[1:] * x[:-1])(eager.array([1.0, 2.0, 3.0])).toarray().tolist()
    [[2.0, 1.0, 0.0], [0.0, 3.0, 2.0]]
    """
    return _sparse(sparse_jacobian, f, sparsity, lambda f: f)


def sparse_hessian(f: Callable[..., Any], sparsity: Any = None) -> Callable[..., Any]:
    """As ``sparse_jacobian``, of the gradient of the real scalar ``f``."""
    return _sparse(sparse_hessian, f, sparsity, lambda f: grad(lambda *args, **kwargs: passed_on(f)(*args, **kwargs)))
