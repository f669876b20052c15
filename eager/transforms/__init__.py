"""Differentiation and batching, and what is built on them: Jacobians, custom rules and checkpoints."""

from eager.primitives import roots as _roots  # noqa: F401  (it completes the derivatives of squares)
