"""NumPy's basic, integer-array and boolean indexing, for reads and writes."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from libc.string cimport memcmp, memcpy

from eager._core.convert cimport fitted, operand, owned_value
from eager._core.dispatch cimport Primitive, apply_list, items
from eager._core.keys cimport (
    Key, clamped, integer_indices, is_plain_slice, parse, position_on, selection_params, slice_axis,
)
from eager._core.layout cimport BOOL, FLOAT32, FLOAT64, MAX_DIMS, as_tuple, check_rank, is_integer, itemsize
from eager._core.memory cimport copy_into, overlaps, retain, reusable
from eager._core.ownership cimport has_private_memory, is_only_owner
from eager._core.path cimport whole
from eager._core.picks cimport is_pick_of, picked
from eager._core.ref cimport (
    check_writable, is_plain, new_root, new_view, path_of, read, read_along, read_through, root_of, write,
)
from eager._core.sharded cimport layout_of
from eager._core.shortcuts cimport is_plain_value
from eager._core.value cimport abstract, allocate, in_host_memory, is_shared
from eager._kernels.assign cimport UPDATE, reshape, view
from eager._kernels.index cimport GATHER, SCATTER, SCATTER_ADD
from eager._kernels.pointwise cimport cast, check_fits

import numpy as np

from eager._core.value import operators
from eager._kernels.mask import place, selected

cnp.import_array()

cdef enum:
    BRIEF = 4096    # elements that a kernel gets through without releasing the GIL


cdef Value whole_mask(Ref ref, Ref root, object key):
    # The key's value if it is a mask over every axis, and it and the tensor are plain. Otherwise None.
    cdef Value mask
    if not is_plain(root) or root.for_ndarray:
        return None
    if isinstance(key, Ref):
        if not is_plain(root_of(<Ref>key)) or root_of(<Ref>key).value.type != BOOL:
            return None
    elif not cnp.PyArray_CheckExact(key) or cnp.PyArray_TYPE(key) != cnp.NPY_BOOL:
        return None
    mask = operand(key)
    if not is_plain_value(mask) or not 0 < mask.ndim == (root.value.ndim if ref is root else ref.path.ndim):
        return None
    if memcmp(mask.dims, root.value.dims if ref is root else ref.path.dims, mask.ndim * sizeof(Py_ssize_t)):
        return None
    return mask


cdef Value moved(Value value, int count, int shift):
    # With the first `count` axes swapped with the `shift` axes that follow them.
    cdef int order[MAX_DIMS]
    cdef int i
    if count == 0 or shift == 0:
        return value
    for i in range(value.ndim):
        order[i] = i if i >= count + shift else i + count if i < shift else i - shift
    return view(value, whole(value.dims, value.ndim).permuted(order))


cdef Value without_leading_ones(Value source, int ndim, object shape):
    cdef int extra = source.ndim - ndim, i
    for i in range(extra):
        if source.dims[i] != 1:
            raise ValueError(f"cannot write shape {source.shape} into {shape}")
    return reshape(source, source.dims + extra, ndim) if extra > 0 else source


cdef int scatter(Primitive primitive, Ref root, Key key, list indices, Value source) except -1:
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef tuple params = selection_params(key, indices)
    cdef int rank = params[1], i
    cdef int ndim = rank + key.path.ndim - len(indices)
    check_rank(ndim)
    if source.ndim > ndim:
        source = without_leading_ones(source, ndim, f"a selection with {ndim} axes")
    if key.position and rank and source.ndim:
        for i in range(ndim):
            dims[i] = 1 if i < ndim - source.ndim else source.dims[i - ndim + source.ndim]
        source = moved(reshape(source, dims, ndim), key.position, rank)
    cdef list operands = [None, source, *indices]
    cdef PyObject* places[MAX_DIMS + 2]
    memcpy(places, items(operands), len(operands) * sizeof(PyObject*))
    return write(root, primitive, places, len(operands), params, 0)


cdef Ref view_of(Ref ref, Path path):
    if ref.scalar:
        return new_root(retain(view(read(ref), path)), False)
    ref = new_view(ref, path)
    if path.ndim == 0 and layout_of(ref.root.value) is not None:
        read(ref)      # now, while every rank is here
    return ref


cdef char* element_of(Ref ref, Ref root, object key) noexcept:
    # The address that a key of exact ints names in a plain tensor, or NULL if anything needs more thought.
    cdef PyObject* single = <PyObject*>key
    cdef PyObject** parts = &single
    cdef Py_ssize_t count = 1, offset = 0, index, length
    cdef Py_ssize_t* strides = root.value.strides
    cdef int i
    if not is_plain(root):
        return NULL
    if type(key) is tuple:
        parts = items(key)
        count = len(<tuple>key)
    if ref is root:
        if count != root.value.ndim:
            return NULL
    elif count != ref.path.ndim or ref.path.flat or ref.path.rank != root.value.ndim:
        return NULL
    else:
        for i in range(ref.path.rank):
            offset += ref.path.start[i] * strides[i]
    for i in range(count):
        if type(<object>parts[i]) is not int:
            return NULL
        index = clamped(parts[i], NULL)
        length = root.value.dims[i] if ref is root else ref.path.dims[i]
        if index < 0:
            index += length
        if not 0 <= index < length:
            return NULL
        if ref is root:
            offset += index * strides[i]
        elif ref.path.axis[i] >= 0:
            offset += index * ref.path.step[i] * strides[ref.path.axis[i]]
    return root.value.data + offset * itemsize(root.value.type)


cdef Value last_element = None


cdef Value element_at(const char* address, int type):
    # The last element that was read has usually been used up by now, and its memory can serve again.
    global last_element
    if (
        last_element is None or last_element.type != type or not is_only_owner(<PyObject*>last_element, 1)
        or not has_private_memory(last_element, 1)
    ):
        fresh = abstract(NULL, 0, type)
        allocate(fresh)
        last_element = fresh
    memcpy(last_element.data, address, itemsize(type))
    return last_element


cdef Path row_path(Path base, Py_ssize_t position):
    cdef Path path = base.derive(base.ndim - 1)
    cdef int i
    path.advance(base, 0, position)
    for i in range(1, base.ndim):
        path.copy_axis(i - 1, base, i)
    path.finish()
    return path


cdef list recent_paths = [None] * 64


cdef Path element_path(Py_ssize_t length, Py_ssize_t position):
    # A loop reads the same few elements of small vectors, and a tape would keep a path for each read.
    cdef Py_ssize_t slot = (<size_t>length * 11 + position) & 63
    cdef Path path = <Path>items(recent_paths)[slot]
    if path is None or path.source[0] != length or path.start[0] != position:
        path = recent_paths[slot] = row_path(whole(&length, 1), position)
    return path


cdef object get_item(Ref ref, object key):
    cdef Ref root = root_of(ref)
    cdef Path base, path
    cdef Value value
    cdef char* address
    cdef int i
    if is_plain_slice(key) and not ref.scalar:
        base = path_of(ref)
        if base.ndim:
            path = base.derive(base.ndim)
            slice_axis(path, 0, base, 0, key)
            for i in range(1, base.ndim):
                path.copy_axis(i, base, i)
            path.finish()
            return new_view(ref, path)
    address = element_of(ref, root, key)
    if address != NULL:
        return new_root(element_at(address, root.value.type), True)
    if type(key) is int and not ref.scalar:
        if ref is root and root.value.ndim == 1:
            path = element_path(root.value.dims[0], position_on(key, root.value.dims[0], 0))
            return new_root(retain(read_along(root, path)), True)
        base = path_of(ref)
        if base.ndim > 1:
            return new_view(ref, row_path(base, position_on(key, base.dims[0], 0)))
    value = whole_mask(ref, root, key)
    if value is not None:
        return new_root(selected(read(ref), value), False)
    cdef Key parsed = parse(path_of(ref), key)
    if parsed.element:
        return new_root(retain(read_along(root, parsed.path)), True)
    if parsed.arrays is None:
        return view_of(ref, parsed.path)
    if parsed.picks and (parsed.path.ndim > parsed.covered or parsed.ellipsis):
        return picked(ref, parsed)
    cdef list indices = integer_indices(parsed, root)
    cdef tuple params = selection_params(parsed, indices)
    cdef int rank = params[1]
    value = read_through(root, GATHER, indices, params)
    return new_root(moved(value, rank, parsed.position), value.ndim == 0 and not parsed.ellipsis)


cdef Value source_for(Ref root, object data):
    cdef Value source = operand(data)
    if isinstance(data, Ref) and (<Ref>data).root is root and not is_shared(source):
        return retain(source)
    return source


cdef inline bint is_alone(Ref root) noexcept:
    return root.writer == NULL and (is_only_owner(<PyObject*>root.value, 1) or is_shared(root.value))


cdef bint store_directly(Ref root, Path path, Value source) except -1:
    # A small write to a plain tensor with one owner needs neither the lock nor a new value.
    cdef int i
    if path.size > BRIEF or path.broadcasts or not (is_plain(root) and in_host_memory(source) and is_alone(root)):
        return False
    for i in range(1, source.ndim + 1):
        if source.dims[source.ndim - i] != path.dims[path.ndim - i] and source.dims[source.ndim - i] != 1:
            return False
    if root.value.weak or not reusable(root.value) or (is_shared(root.value) and overlaps(root.value, source)):
        return False
    cdef Value target = root.value if path.is_whole() else path.locate(root.value)
    if target is None or source is root.value:
        return False
    check_fits(source, target.type)
    copy_into(target, source)
    return True


cdef int store(Ref root, Path path, Value source) except -1:
    cdef PyObject* operands[2]
    if source.ndim > path.ndim:
        source = without_leading_ones(source, path.ndim, path.shape)
    if store_directly(root, path, source):
        return 0
    operands[1] = <PyObject*>source
    return write(root, UPDATE, operands, 2, path, 0)


cdef bint blend(Ref root, Key key, Value source) except -1:
    # A write through one mask that does not depend on how many elements it selects is a `where`:
    # quicker, and possible when a transform hides the mask.
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef Value mask = key.arrays[0]
    cdef int rest = key.path.ndim - key.covered, i
    if len(key.arrays) > 1 or mask.type != BOOL or mask.ndim == 0 or (rest and in_host_memory(mask)):
        return False
    if mask.size == 0 and mask.shape != as_tuple(key.path.dims, mask.ndim):
        return False
    if source.size == 1 and source.ndim <= rest + 1:
        source = without_leading_ones(source, 0, "a masked selection")
    elif source.ndim > rest - key.position:
        return False
    for i in range(key.path.ndim):
        dims[i] = mask.dims[i] if i < mask.ndim else 1
    source = apply_list(
        operators["where"].primitive,
        [reshape(mask, dims, key.path.ndim), cast(source, root.value.type), read_along(root, key.path)], None, False,
    )
    store(root, key.path, source)
    return True


cdef bint set_element(Ref ref, Ref root, object key, object data) except -1:
    cdef int type = root.value.type
    cdef char* address
    if not is_alone(root):
        return False
    address = element_of(ref, root, key)
    if address == NULL or not reusable(root.value):
        return False
    if isinstance(data, Ref):
        if not (<Ref>data).scalar or not in_host_memory((<Ref>data).value) or (<Ref>data).value.type != type:
            return False
        if (<Ref>data).watched:
            return False
        memcpy(address, (<Ref>data).value.data, itemsize(type))
    elif isinstance(data, float) and type == FLOAT64:
        (<double*>address)[0] = PyFloat_AS_DOUBLE(data)
    elif isinstance(data, float) and type == FLOAT32:
        (<float*>address)[0] = PyFloat_AS_DOUBLE(data)
    else:
        return False
    return True


cdef bint store_masked(Ref root, Path path, Value mask, Value source) except -1:
    cdef PyObject* operands[3]
    if source.ndim > 1 or not in_host_memory(source) or (source.size == 1 and path.size > BRIEF):
        return False
    operands[1], operands[2] = <PyObject*>source, <PyObject*>mask
    write(root, place, operands, 3, path, 0)
    return True


cdef inline bint is_flag(object key) except -1:
    return isinstance(key, Ref) and root_of(<Ref>key).value.type == BOOL and path_of(<Ref>key).ndim == 0


cdef bint store_if(Ref ref, Ref flag, object data) except -1:
    # As `blend`, for a mask with no axes.
    cdef Ref root = root_of(ref)
    cdef Value source = cast(operand_as(data, root), root.value.type)
    if source.size == 1:
        source = apply_list(operators["where"].primitive, [read(flag), source, read(ref)], None, False)
        store(root, path_of(ref), source)
        return True
    return False


cdef int set_item(Ref ref, object key, object data) except -1:
    cdef Ref root = root_of(ref)
    # Array API code patches a reduction's result through a mask, whatever its rank.
    if (ref.scalar or ref.readonly) and not (ref.scalar and is_flag(key)):
        check_writable(ref, "item assignment")
    if set_element(ref, root, key, data):
        return 0
    if is_flag(key) and (ref.scalar or not is_plain(root_of(<Ref>key))) and store_if(ref, <Ref>key, data):
        return 0
    if key is Ellipsis and not (isinstance(data, Ref) and (<Ref>data).root is root):
        return store(root, path_of(ref), operand_as(data, root))
    cdef Value mask = whole_mask(ref, root, key), source = None if mask is None else operand_as(data, root)
    if mask is not None and is_plain(root) and store_masked(root, path_of(ref), mask, source):
        return 0
    cdef Key parsed = parse(path_of(ref), key)
    if isinstance(data, Ref) and (<Ref>data).root is root and parsed.arrays is None:
        if parsed.path.equals((<Ref>data).path):
            return 0    # the second half of `x[i] += y`
    if parsed.picks and is_pick_of(data, root, parsed):
        return 0        # the same, where `i` is hidden
    if source is None:
        source = operand_as(data, root)
    if parsed.element and source.ndim:
        raise ValueError(f"cannot write shape {source.shape} into one element")
    if parsed.arrays is None:
        return store(root, parsed.path, source)
    if blend(root, parsed, source):
        return 0
    return scatter(SCATTER, root, parsed, integer_indices(parsed, root), source)


cdef Value operand_as(object data, Ref root):
    if isinstance(data, (list, tuple)):
        return owned_value(data, root.value.dtype)
    if is_integer(root.value.type) and isinstance(data, (np.integer, np.floating)):
        data = data.item()
    return fitted(source_for(root, data), root.value.type)


def add_at(Ref ref not None, key, data):
    """``ref[key] += data``, except that an element named several times gets each of its terms."""
    cdef Ref root = root_of(ref)
    check_writable(ref, "add.at")
    cdef Key parsed = parse(path_of(ref), key)
    if parsed.arrays is None:
        set_item(ref, key, get_item(ref, key) + data)
    else:
        scatter(SCATTER_ADD, root, parsed, integer_indices(parsed, root), operand_as(data, root))
