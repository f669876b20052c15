"""Storage, values, dispatch, the tape and the tensor: extension modules built from ``pyx/``."""
