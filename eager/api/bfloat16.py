"""The dtype ``bfloat16``, apart from the others since ``ml_dtypes`` is slow to import."""

from ml_dtypes import bfloat16

__all__ = ["bfloat16"]
