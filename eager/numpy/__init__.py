"""NumPy, with the functions and constructors that transforms can follow: ``import eager.numpy as np``.

Outside any transform and given no tensor, each name gives what NumPy's does.
"""

from eager.numpy import _namespace

__getattr__, __dir__ = _namespace.mirror("numpy", globals())
