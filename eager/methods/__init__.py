"""Importing this completes Tensor and Parameter with their methods and protocols.

It lies above NumPy's tables, SciPy's rules and sharding, and imports each when a method first needs it.
"""

import sys

from eager.methods import flat, ndarray, own, parameter_data, pickling, printing, protocols  # noqa: F401

# Where the pickles of version 0.1 look for an unbound method, such as `Tensor.numpy`, and for the class of `x.flat`.
_IN_PICKLES = {
    "eager.api.flat": flat,
    "eager.api.methods": own,
    "eager.api.numpy_methods": ndarray,
    "eager.api.pickling": pickling,
    "eager.api.printing": printing,
    "eager.api.protocols": protocols,
}
sys.modules.update(_IN_PICKLES)
