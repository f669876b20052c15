"""Differentiation and batching, and what is built on them: Jacobians, custom rules and checkpoints."""
