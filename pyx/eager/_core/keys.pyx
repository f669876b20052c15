"""Reads what stands between the brackets into a path, and the arrays that index along it."""

cimport cython
from cpython.number cimport PyIndex_Check, PyNumber_Index

from eager._core.convert cimport operand
from eager._core.dispatch cimport concrete
from eager._core.layout cimport BOOL, INT64, MAX_DIMS, as_tuple, is_integer
from eager._core.sharded cimport layout_of
from eager._core.value cimport Value, item_at
from eager._kernels.pointwise cimport cast

import numpy as np

from eager._kernels.mask import positions

INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays are valid indices, not {}"
)


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Key:
    pass


cdef object normalised(object item, list picks):
    # An int, a slice, None, Ellipsis, or an integer or boolean value.
    cdef Value value
    if type(item) is int or type(item) is slice or item is None or item is Ellipsis:
        return item
    if type(item) is Value and (<Value>item).type == INT64 and not (<Value>item).weak:
        return item
    if not isinstance(item, Cell) and not isinstance(item, (np.ndarray, bool, np.bool_)) and PyIndex_Check(item):
        return PyNumber_Index(item)
    try:
        value = operand(item)
    except TypeError as error:
        raise IndexError(INVALID.format(type(item).__name__)) from error
    if value.size == 0 and isinstance(item, (list, tuple, range)):
        value = cast(value, INT64)
    if value.type == BOOL:
        return value
    if not is_integer(value.type):
        raise IndexError(INVALID.format(value.dtype if value.ndim else type(item).__name__))
    if isinstance(item, Cell) and (<Cell>item).scalar:
        if value.data != NULL:
            value = concrete(value)
            return item_at(value.data, value.type)
        picks.append(item)
    return cast(value, INT64)


cdef bint mask_fits(Value mask, const Py_ssize_t* dims) noexcept:
    # An axis of length 0 selects nothing from an axis of any length.
    cdef int i
    for i in range(mask.ndim):
        if mask.dims[i] != 0 and mask.dims[i] != dims[i]:
            return False
    return True


cdef Key parse(Path base, object key):
    cdef Key parsed = Key.__new__(Key)
    cdef tuple parts = tuple(key) if isinstance(key, tuple) else (key,)
    cdef list picks = None
    cdef Py_ssize_t used = 0, ndim = base.ndim
    cdef int axis = 0, index = 0, runs = 0, span, i
    cdef int order[MAX_DIMS]
    cdef bint addressed[MAX_DIMS]
    cdef bint advanced, previous = False
    cdef Value array
    for item in parts:
        if not (type(item) is int or type(item) is slice or item is None or item is Ellipsis):
            picks = []
            parts = tuple([normalised(item, picks) for item in parts])
            break
    for item in parts:
        if item is Ellipsis:
            if parsed.ellipsis:
                raise IndexError("an index can only have a single ellipsis ('...')")
            parsed.ellipsis = True
        elif item is None:
            ndim += 1
        elif isinstance(item, Value) and (<Value>item).type == BOOL:
            used += (<Value>item).ndim
            ndim += (<Value>item).ndim == 0
        else:
            used += 1
            ndim -= isinstance(item, int)
    if used > base.ndim:
        raise IndexError(f"too many indices: the tensor has shape {base.shape}, but {used} axes were indexed")
    if ndim > MAX_DIMS:
        raise IndexError(f"the result of indexing would have {ndim} dimensions, more than {<int>MAX_DIMS}")
    cdef Path path = base.derive(ndim)
    for i in range(ndim):
        addressed[i] = False
    for item in parts:
        advanced = not (type(item) is slice or item is None or item is Ellipsis)
        if advanced and not previous:
            runs += 1
            parsed.position = index if runs == 1 else 0
        previous = advanced
        span = 0
        if type(item) is slice:
            slice_axis(path, index, base, axis, item)
            index += 1
            axis += 1
        elif item is None:
            path.new_axis(index, 1)
            index += 1
        elif item is Ellipsis:
            span = base.ndim - used
        elif not isinstance(item, Value):
            path.advance(base, axis, position_on(item, base.dims[axis], axis))
            axis += 1
        else:
            array = <Value>item
            span = array.ndim if array.type == BOOL else 1
            if parsed.arrays is None:
                parsed.arrays = []
            parsed.arrays.append(array)
            if span == 0:
                path.new_axis(index, 1)
                addressed[index] = True
                index += 1
            elif array.type == BOOL and not mask_fits(array, base.dims + axis):
                raise IndexError(
                    f"a boolean index of shape {array.shape} does not match the axes it indexes, "
                    f"{as_tuple(base.dims + axis, span)}"
                )
        for i in range(span):
            path.copy_axis(index + i, base, axis + i)
            addressed[index + i] = advanced
        index += span
        axis += span
    for i in range(base.ndim - axis):
        path.copy_axis(index + i, base, axis + i)
    path.finish()
    parsed.path = path
    parsed.element = ndim == 0 and not parsed.ellipsis
    if parsed.arrays is not None:
        parsed.picks = len(picks) == len(parsed.arrays)
        for i in range(ndim):
            if addressed[i]:
                order[parsed.covered] = i
                parsed.covered += 1
        index = parsed.covered
        for i in range(ndim):
            if not addressed[i]:
                order[index] = i
                index += 1
        parsed.path = path.permuted(order)
    return parsed


cdef list integer_indices(Key key, Cell root):
    # One mask over axes that merge gives one index into them all, and the key's path is merged to match.
    cdef list indices = []
    cdef Value array
    cdef Path merged = merged_path(key) if layout_of(root.value) is None and not root.watched else None
    for array in key.arrays:
        if array.type == BOOL:
            indices.extend(positions(concrete(array), merged is not None))
        else:
            indices.append(array)
    if merged is not None:
        key.path = merged
    return indices


cdef Path merged_path(Key key):
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int i
    if key.covered < 2 or len(key.arrays) > 1 or (<Value>key.arrays[0]).size == 0:
        return None
    dims[0] = (<Value>key.arrays[0]).size
    for i in range(key.covered, key.path.ndim):
        dims[1 + i - key.covered] = key.path.dims[i]
    return key.path.reshaped(dims, 1 + key.path.ndim - key.covered)


cdef tuple selection_params(Key key, list indices):
    cdef int rank = 0
    for index in indices:
        rank = max(rank, (<Value>index).ndim)
    if len(key.arrays) == 1 and (<Value>key.arrays[0]).type == BOOL:
        return key.path, rank, "distinct"
    return key.path, rank
