"""Checks for array code: closeness, derivatives against finite differences, and ``vmap`` against a loop."""

from eager.testing.batching import check_vmap
from eager.testing.closeness import assert_allclose
from eager.testing.derivatives import check_grads

__all__ = ["assert_allclose", "check_grads", "check_vmap"]


def __dir__() -> list[str]:
    return __all__
