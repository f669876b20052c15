"""The categories of dtypes, by name. ``dtype.kind`` will not do, since for bfloat16 it is that of raw bytes."""

cimport numpy as cnp

from eager._core.layout cimport BFLOAT16, DTYPES, FLOAT16, type_numbered

import sys

import numpy as np

cnp.import_array()


cdef inline char letter(cnp.dtype dtype) noexcept:
    return b"f" if dtype.kind == b"V" and type_numbered(dtype.type_num) == BFLOAT16 else dtype.kind


def category_of(cnp.dtype dtype not None):
    """NumPy's letter for the category, such as ``"f"`` for any real float."""
    return chr(letter(dtype))


def is_bool(cnp.dtype dtype not None):
    return letter(dtype) == b"b"


def is_integer(cnp.dtype dtype not None):
    return letter(dtype) in b"iu"


def is_exact(cnp.dtype dtype not None):
    """Whether it is bool or an integer type, which have no derivatives."""
    return letter(dtype) in b"biu"


def is_float(cnp.dtype dtype not None):
    return letter(dtype) == b"f"


def is_complex(cnp.dtype dtype not None):
    return letter(dtype) == b"c"


def is_inexact(cnp.dtype dtype not None):
    return letter(dtype) in b"fc"


def is_half(cnp.dtype dtype not None):
    """Whether it is float16 or bfloat16, which are computed in float32."""
    return BFLOAT16 <= type_numbered(dtype.type_num) <= FLOAT16


def is_bfloat16(cnp.dtype dtype not None):
    return type_numbered(dtype.type_num) == BFLOAT16


def float_info(dtype):
    """``np.finfo``, for bfloat16 too."""
    if not is_bfloat16(np.dtype(dtype)):
        return np.finfo(dtype)
    import ml_dtypes
    return ml_dtypes.finfo(dtype)


def common_dtype(*dtypes_and_numbers):
    """``np.result_type``, which for three operands with bfloat16 among them may depend on their order."""
    if "ml_dtypes" not in sys.modules:
        return np.result_type(*dtypes_and_numbers)
    given = [x if type(x) in (bool, int, float, complex) else np.result_type(x) for x in dtypes_and_numbers]
    cdef list others = [x for x in given if not (isinstance(x, cnp.dtype) and is_bfloat16(x))]
    if len(others) == len(given):
        return np.result_type(*dtypes_and_numbers)
    if any([isinstance(x, cnp.dtype) and is_half(x) for x in others]):
        return np.result_type(np.float32, *others)
    found = np.result_type(np.float16, *others)
    return DTYPES[<int>BFLOAT16] if found == np.float16 else found


class _IsBfloat16(type):
    def __instancecheck__(cls, item):
        return isinstance(item, cnp.generic) and is_bfloat16(item.dtype)


class Bfloat16Scalar(metaclass=_IsBfloat16):
    """For ``isinstance``: NumPy's scalars of bfloat16 are no ``np.number``."""
