"""Reads what stands between the brackets into a path, and the arrays that index along it."""

cimport cython
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.pyport cimport PY_SSIZE_T_MAX

from eager._core.convert cimport operand
from eager._core.dispatch cimport Primitive, apply2
from eager._core.host cimport concrete
from eager._core.layout cimport BOOL, INT64, MAX_DIMS, UINT64, as_tuple, is_integer
from eager._core.memory cimport retain
from eager._core.ref cimport is_plain, path_of, read, root_of
from eager._core.sharded cimport layout_of
from eager._core.value cimport Value, from_number, item_at
from eager._kernels.pointwise cimport cast

import numpy as np

from eager._core.bounds import distance, is_hidden
from eager._core.hidden import AS_BOUND, HiddenData
from eager._kernels.mask import positions
from eager._kernels.slices import window_start

INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays are valid indices, not {}"
)

cdef enum:
    # A window that is longer than its axis raises only when it is reached, which in a loop may be never. Past this
    # length it raises at once, since a plan would set memory aside for it.
    LONGEST_MISFIT = 1 << 16


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Key:
    pass


@cython.final
@cython.no_gc
@cython.internal
cdef class Window:
    # A slice with hidden bounds and a fixed length. It takes two axes of a path, both along the one that it cuts: the
    # places where it can lie, which an index addresses, and the positions within it.
    cdef Value start, stop
    cdef Py_ssize_t step, length
    cdef Py_ssize_t size        # of the axis that it cuts

    cdef int set_axes(self, Path path, int index, Path base, int axis) except -1:
        cdef Py_ssize_t stride = abs(self.step), reach
        self.size = base.dims[axis]
        cdef bint fits = self.length <= ((self.size - 1) // stride + 1 if self.size else 0)
        if not fits and self.length > max(self.size, LONGEST_MISFIT):
            raise IndexError(f"a slice with hidden bounds and length {self.length} exceeds an axis of size {self.size}")
        if not fits or self.length == 0:
            path.new_axis(index, fits)
            path.new_axis(index + 1, self.length)
            return 0
        reach = (self.length - 1) * stride
        path.copy_axis(index, base, axis)
        path.copy_axis(index + 1, base, axis)
        path.dims[index], path.dims[index + 1] = self.size - reach, self.length
        if self.length > 1:
            path.step[index + 1] *= self.step
        if self.step < 0:
            path.advance(base, axis, reach)
        return 0

    cdef Value place(self):
        params = (self.size, self.step, self.length)
        return apply2(<Primitive?>window_start, widened(self.start), widened(self.stop), params, False)


cdef Value widened(Value bound):
    if bound.type in (INT64, UINT64):
        return bound
    return cast(bound, INT64)


cdef bint is_unusual_tensor(object bound) noexcept:
    return isinstance(bound, Ref) and not is_plain(root_of(<Ref>bound))


cdef Value hidden_bound(object bound):
    # Its value if it is a 0-d integer that a transform hides, and otherwise None.
    cdef Value value
    if may_be_hidden(<PyObject*>bound) and is_integer(root_of(<Ref>bound).value.type):
        if path_of(<Ref>bound).ndim == 0:
            value = read(<Ref>bound)
            if is_hidden(value):
                return retain(value)
    return None


cdef Py_ssize_t saturated(object number) except? -1:
    number = PyNumber_Index(number)
    return max(clamped(<PyObject*>number, NULL), -PY_SSIZE_T_MAX)


cdef object window_or_slice(slice cut):
    cdef Window window = Window.__new__(Window)
    window.start, window.stop = hidden_bound(cut.start), hidden_bound(cut.stop)
    if window.start is None and window.stop is None:
        return cut
    window.step = 1 if cut.step is None else saturated(cut.step)
    if window.step == 0:
        raise ValueError("slice step cannot be zero")
    gap = None
    if cut.start is not None and cut.stop is not None:
        if window.start is None:
            window.start = from_number(saturated(cut.start))
        if window.stop is None:
            window.stop = from_number(saturated(cut.stop))
        gap = distance(window.start, window.stop)
    if gap is None:
        try:
            cut.indices(0)      # the transform that hides a bound says so in its own words
        except HiddenData as error:
            raise error.advising(AS_BOUND) from None
        return cut
    window.length = max(saturated(-(-gap // <object>window.step)), 0)
    return window


cdef object normalised(object item, list picks):
    # An int, a slice, a window, None, Ellipsis, or an integer or boolean value.
    cdef Value value
    if type(item) is int or is_plain_slice(item) or item is None or item is Ellipsis:
        return item
    if type(item) is slice:
        item = window_or_slice(item)
        if type(item) is Window:
            picks.append(item)
        return item
    if type(item) is Value and (<Value>item).type == INT64 and not (<Value>item).weak:
        return item
    if not isinstance(item, Ref) and not isinstance(item, (np.ndarray, bool, np.bool_)) and PyIndex_Check(item):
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
    if isinstance(item, Ref) and (<Ref>item).scalar:
        if value.data != NULL:
            value = concrete(value)
            return item_at(value.data, value.type)
        picks.append(item)
        return retain(value)    # not yet cast, so that `has_same_numbers` can recognise it
    return cast(value, INT64)


cdef bint mask_fits(Value mask, const Py_ssize_t* dims) noexcept:
    # An axis of length 0 selects nothing from an axis of any length.
    cdef int i
    for i in range(mask.ndim):
        if mask.dims[i] != 0 and mask.dims[i] != dims[i]:
            return False
    return True


cdef int add_window(Key key, Window window) except -1:
    if key.arrays is None:
        key.arrays = []
    if key.windows is None:
        key.windows = {}
    key.windows[len(key.arrays)] = window
    key.arrays.append(window.start)
    return 0


cdef Key parse(Path base, object key):
    cdef Key parsed = Key.__new__(Key)
    cdef tuple parts = tuple(key) if isinstance(key, tuple) else (key,)
    cdef list picks = None
    cdef Py_ssize_t used = 0, ndim = base.ndim
    cdef int axis = 0, index = 0, runs = 0, windows = 0, span, i
    cdef int order[MAX_DIMS]
    cdef bint addressed[MAX_DIMS]
    cdef bint advanced, previous = False
    cdef Value array
    for item in parts:
        if not (type(item) is int or is_plain_slice(item) or item is None or item is Ellipsis):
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
        elif type(item) is Window:
            used += 1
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
        advanced = not (type(item) is slice or item is None or item is Ellipsis or type(item) is Window)
        if advanced and not previous:
            runs += 1
            parsed.position = index - windows if runs == 1 else 0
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
        elif type(item) is Window:
            (<Window>item).set_axes(path, index, base, axis)
            add_window(parsed, <Window>item)
            addressed[index] = True
            windows += 1
            index += 2
            axis += 1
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


cdef list integer_indices(Key key, Ref root):
    # One mask over axes that merge gives one index into them all, and the key's path is merged to match.
    cdef list indices = []
    cdef Value array
    cdef Path merged = merged_path(key) if layout_of(root.value) is None and not root.watched else None
    cdef Py_ssize_t i
    for i, array in enumerate(key.arrays):
        if array.type == BOOL:
            indices.extend(positions(concrete(array), merged is not None))
        elif key.windows is not None and i in key.windows:
            indices.append((<Window>key.windows[i]).place())
        else:
            indices.append(array if array.type == INT64 else cast(array, INT64))   # a weak one will do
    if merged is not None:
        key.path = merged
    return indices


cdef bint has_same_numbers(Key first, Key second) except -1:
    cdef Window one, other
    cdef Py_ssize_t i
    if not (first.picks and second.picks) or len(first.arrays) != len(second.arrays):
        return False
    for i in range(len(first.arrays)):
        one = None if first.windows is None else first.windows.get(i)
        other = None if second.windows is None else second.windows.get(i)
        if first.arrays[i] is not second.arrays[i] or (one is None) != (other is None):
            return False
        if one is not None and (one.stop is not other.stop or one.step != other.step or one.size != other.size):
            return False
    return True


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
