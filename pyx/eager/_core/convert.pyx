"""From Python's and NumPy's objects to values and tensors."""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow

from eager._core.device cimport default_number, device_number, device_numbered
from eager._core.dispatch cimport items
from eager._core.host cimport borrow, concrete, from_numpy_scalar, from_python, refuse_mask, shareable
from eager._core.layout cimport BOOL, DTYPES, FLOAT64, INT64, check_rank, is_complex, is_integer, itemsize, type_of
from eager._core.memory cimport retain
from eager._core.path cimport Path, whole
from eager._core.ref cimport new_root, new_view, read, root_of, share
from eager._core.value cimport WEAK, abstract, alias, allocate, from_number, is_contiguous, item_at
from eager._kernels.concat cimport stack
from eager._kernels.pointwise cimport cast, check_fits
from eager._kernels.transfer cimport placed

import warnings

import numpy as np

from eager._core.dispatch import is_followed

cnp.import_array()


cdef enum:
    NUMBERS, STRANGERS, TENSORS     # a stranger runs code of its own when it is converted


cdef int contents(object sequence, int depth) except -1:
    cdef int found = NUMBERS
    check_rank(depth)
    for item in sequence:
        if type(item) is float or type(item) is int:
            continue
        if isinstance(item, Ref):
            return TENSORS
        if isinstance(item, (list, tuple)):
            found = max(found, contents(item, depth + 1))
            if found == TENSORS:
                return found
        elif isinstance(item, cnp.ndarray):
            refuse_mask(item)
        elif not isinstance(item, (bool, complex, cnp.generic)):
            found = STRANGERS
    return found


cdef inline bint holds_tensor(object sequence, int depth) except -1:
    return contents(sequence, depth) == TENSORS


cdef tuple frozen(object sequence, int depth):
    # NumPy crashes if a list changes while it converts one of the items.
    check_rank(depth)
    return tuple([frozen(item, depth + 1) if isinstance(item, (list, tuple)) else item for item in sequence])


cdef Value from_numbers(object sequence, object dtype):
    # A list or tuple of floats alone, or of ints alone that fit int64, in the dtype that holds them; otherwise None.
    cdef Py_ssize_t length = len(sequence) if type(sequence) is list or type(sequence) is tuple else 0, i
    cdef int overflow = 0
    if length == 0 or not (type(sequence[0]) is float or type(sequence[0]) is int):
        return None
    cdef Value value = abstract(&length, 1, FLOAT64 if type(sequence[0]) is float else INT64)
    if dtype is not None and dtype is not DTYPES[value.type]:
        return None
    allocate(value)
    if len(sequence) != length:     # an allocation can run finalizers
        return None
    for i in range(length):
        item = <object>items(sequence)[i]
        if value.type == FLOAT64 and type(item) is float:
            (<double*>value.data)[i] = item
        elif value.type == INT64 and type(item) is int and not overflow:
            (<long long*>value.data)[i] = PyLong_AsLongLongAndOverflow(item, &overflow)
        else:
            return None
    return None if overflow else value


cdef Value from_sequence(object sequence, object dtype, int depth):
    cdef Value value = from_numbers(sequence, dtype)
    if value is not None:
        return value
    cdef list values = []
    cdef int kind = contents(sequence, depth)
    if kind != TENSORS:
        return from_python(sequence if kind == NUMBERS else frozen(sequence, depth), dtype)
    for item in tuple(sequence):
        value = from_sequence(item, dtype, depth + 1) if isinstance(item, (list, tuple)) else operand(item)
        values.append(value if dtype is None else converted(value, type_of(dtype)))
    return stack(values, 0)


cdef Value try_operand(object data):
    if isinstance(data, Ref):
        return read(<Ref>data)
    cdef Value value = from_number(data)
    if value is not None:
        return value
    if isinstance(data, cnp.ndarray):
        return borrow(data)
    if isinstance(data, cnp.generic):
        return from_numpy_scalar(data)
    if isinstance(data, (list, tuple, range)):
        return from_sequence(data, None, 1)
    if isinstance(data, (int, float, complex)):
        return from_python(data, None)
    return None


cpdef Value operand(object data):
    """The value of a tensor or an array-like, for use at once. Python numbers are weak."""
    cdef Value value = try_operand(data)
    if value is not None:
        return value
    if isinstance(data, Value):
        return data
    if data is None or isinstance(data, (str, bytes, dict, set)):
        raise TypeError(f"cannot make a tensor of {type(data).__name__}")
    return borrow(np.asanyarray(data))


cdef Value fitted(Value value, int type):
    if is_complex(value.type) and not is_complex(type) and type != BOOL:
        if value.weak:
            raise TypeError(f"cannot convert a Python complex to {DTYPES[type]}")
        warnings.warn(
            "Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 1
        )
    if value.weak == WEAK and value.type == FLOAT64 and is_integer(type) and value.data != NULL:
        return fitted(from_number(int(item_at(value.data, FLOAT64))), type)
    check_fits(value, type)
    return value


cdef Value converted(Value value, int type):
    return cast(fitted(value, type), type)


cdef Value owned_value(object data, object dtype):
    if isinstance(data, (list, tuple, range)):
        return from_sequence(data, None if dtype is None else DTYPES[type_of(dtype)], 1)
    cdef Value value = operand(data)
    if dtype is not None:
        return retain(converted(value, type_of(dtype)))
    if value.weak > WEAK:
        raise OverflowError(f"Python integer {data} does not fit any integer dtype; pass a float dtype")
    return retain(cast(value, value.type))


cdef int destination(object data, object device) except -2:
    # -1 to stay with the tensors in `data`.
    if device is not None:
        return device_number(device)
    cdef int default = default_number()
    if default == 0 or isinstance(data, Ref) or (isinstance(data, (list, tuple)) and holds_tensor(data, 1)):
        return -1
    return default


cdef Value owned_value_on(object data, object dtype, object device):
    cdef int target = destination(data, device)
    cdef Value value
    if target < 0:
        return owned_value(data, dtype)
    if isinstance(data, (Ref, cnp.ndarray)):
        value = operand(data)
        if value.device != target:
            code = value.type if dtype is None else type_of(dtype)
            return placed(fitted(value, code), code, target)
    value = owned_value(data, dtype)
    return placed(value, value.type, target)


cdef Ref on_ndarray(cnp.ndarray array):
    # Anything but C order is a view of the memory it spans, so that later views alias just as NumPy's do.
    cdef Value value = borrow(array), span
    cdef Path path
    cdef Ref ref
    cdef int i
    if is_contiguous(value):
        ref = new_root(value, False)
    else:
        span = alias(value, 1, -(value.offset // itemsize(value.type)))
        span.size = span.dims[0] = value.storage.nbytes // itemsize(value.type)
        span.strides[0] = 1
        path = whole(span.dims, 1).derive(value.ndim)
        path.start[0] = value.offset // itemsize(value.type)
        for i in range(value.ndim):
            path.new_axis(i, value.dims[i])
            if value.strides[i] and value.dims[i] > 1:
                path.axis[i] = 0
                path.step[i] = value.strides[i]
        path.finish()
        ref = new_view(new_root(span, False), path)
        ref.readonly = path.broadcasts
    ref.readonly |= not cnp.PyArray_ISWRITEABLE(array)
    return ref


def create(data, dtype, copy, device):
    """``convert`` onto a device, or with None onto the default one unless ``data`` holds tensors."""
    cdef int target = destination(data, device)
    if target < 0 or (target == root_of(<Ref>data).value.device if isinstance(data, Ref) else target == 0):
        if target < 0 or not isinstance(data, (list, tuple)):
            return convert(data, dtype, copy)
    if copy is not None and copy not in (True, False):
        raise TypeError(f"copy must be True, False or None, not {copy!r}")
    if copy is not None and not copy:
        raise ValueError(f"asarray: this {type(data).__name__} cannot reach {device_numbered(target)} without a copy")
    return new_root(owned_value_on(data, dtype, device), False)


@cython.binding(True)
def asarray(data, dtype=None, *, device=None, copy=None):
    """``data`` as a tensor, sharing its memory if it can. ``copy=False`` raises ValueError if it cannot."""
    if dtype is device is copy is None and isinstance(data, Ref) and not (<Ref>data).scalar:
        return data
    return create(data, dtype, copy, device)


def convert(data, dtype, copy):
    """``asarray``: ``copy`` is True for always, False for never, None for when sharing is impossible."""
    cdef bint same
    if copy is not None and copy not in (True, False):
        raise TypeError(f"copy must be True, False or None, not {copy!r}")
    if not copy:
        if isinstance(data, Ref):
            same = dtype is None or type_of(dtype) == value_type(<Ref>data)
            if same and not (<Ref>data).scalar:
                return data
        elif not isinstance(data, (list, tuple, range, int, float, complex, cnp.generic, str, bytes)):
            if data is not None and not isinstance(data, (cnp.ndarray, Value)):
                # DLPack never copies unasked, and PyTorch's __array__ cannot be told not to.
                shares = copy is not None and hasattr(data, "__dlpack__")
                data = np.from_dlpack(data) if shares else np.array(data, copy=copy, subok=True)
            if isinstance(data, cnp.ndarray) and shareable(data):
                if dtype is None or type_of(dtype) == type_of(np.asarray(data).dtype):
                    return on_ndarray(data)
        if copy is not None:
            raise ValueError(f"asarray: this {type(data).__name__} cannot become a tensor without a copy")
    return new_root(owned_value(data, dtype), False)


cdef inline int value_type(Ref ref) noexcept:
    return ref.value.type if ref.root is None else ref.root.value.type


cpdef Ref as_tensor(object data):
    """``data`` if it is a tensor, and otherwise a tensor that shares its memory where that is possible."""
    return data if isinstance(data, Ref) else convert(data, None, None)


def result(Value value not None):
    """A tensor for the fresh result of an operation: a scalar if it is 0-d."""
    return new_root(value, value.ndim == 0)


cpdef Ref hold(Value value, bint scalar=False):
    """A tensor of its own for a value that others may use too. Only a scalar stays weak."""
    if value is None:
        raise TypeError("hold takes a value")
    scalar &= value.ndim == 0
    return new_root(retain(value if scalar else cast(value, value.type)), scalar)


def as_numpy(Ref tensor not None):
    """The ndarray or NumPy scalar for a transform's result, or the tensor itself if an outer transform follows it."""
    cdef Value value = read(tensor)
    cdef bint scalar = tensor.scalar
    if is_followed(value):
        return tensor
    if scalar or value.device or value.level:
        tensor = new_root(retain(concrete(cast(value, value.type))), False)
    value = None    # so that the export needs no copy
    array = share(tensor, "a result")
    return array[()] if scalar else array
