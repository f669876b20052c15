"""Checks for array code: closeness, derivatives against finite differences, and ``vmap`` against a loop."""

from eager._core.exports import publish
from eager.testing.batching import check_vmap
from eager.testing.closeness import assert_allclose
from eager.testing.derivatives import check_grads

__all__ = ["assert_allclose", "check_grads", "check_vmap"]
__dir__ = publish(globals())
