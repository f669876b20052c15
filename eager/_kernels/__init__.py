"""Native primitives and their ``nogil`` loops: extension modules built from ``pyx/``."""
