"""Differentiation and batching."""
