"""Primitives whose kernel is a Python function on ndarrays, such as a call to LAPACK."""

from eager._core.callback import Hosted

__all__ = ["Hosted"]
