"""Paths: slices, permutations, broadcasts and reshapes in one composable form."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcmp

from eager._core.layout cimport BOOL, MAX_DIMS, as_tuple, check_rank, checked_size
from eager._core.slabs cimport use_slabs
from eager._core.value cimport alias


cdef Path blank(int rank, int ndim):
    cdef Path path = Path.__new__(Path)
    cdef size_t nbytes = (2 * rank + 3 * ndim) * sizeof(Py_ssize_t)
    path.source = path.room
    if nbytes > sizeof(path.room):
        check_rank(ndim)
        path.spill = PyBytes_FromStringAndSize(NULL, nbytes)
        path.source = <Py_ssize_t*><char*>path.spill
    path.rank = rank
    path.ndim = ndim
    path.start = path.source + rank
    path.dims = path.start + rank
    path.axis = path.dims + ndim
    path.step = path.axis + ndim
    return path


cdef Path whole(const Py_ssize_t* dims, int ndim):
    cdef Path path = blank(ndim, ndim)
    cdef int i
    path.size = 1
    for i in range(ndim):
        path.source[i] = path.dims[i] = dims[i]
        path.start[i] = 0
        path.axis[i] = i
        path.step[i] = 1
        path.size *= dims[i]
    return path


cdef Path flattened(Path path, const Py_ssize_t* strides):
    cdef Py_ssize_t c_order[MAX_DIMS]
    cdef Py_ssize_t stride = 1
    cdef Path flat = path.derive(path.ndim)
    cdef int i
    if strides == NULL:
        for i in range(path.rank - 1, -1, -1):
            c_order[i] = stride
            stride *= path.source[i]
        strides = c_order
    flat.flat = True
    for i in range(path.rank):
        flat.start[i] = 0
        flat.start[0] += path.start[i] * strides[i]
    for i in range(path.ndim):
        flat.copy_axis(i, path, i)
        if path.axis[i] >= 0:
            flat.axis[i] = 0
            flat.step[i] *= strides[path.axis[i]]
    flat.finish()
    return flat


cdef Path regrouped(Path path, const Py_ssize_t* dims, int ndim):
    # Deals the new axes out, fastest first, from runs of old axes that walk one source axis evenly.
    cdef Path result = path.derive(ndim)
    cdef Py_ssize_t left = 1, step = 0, axis = -1
    cdef int old = path.ndim, i
    for i in range(ndim - 1, -1, -1):
        result.new_axis(i, dims[i])
        if dims[i] == 1 or path.size == 0:
            continue
        while left % dims[i]:
            old -= 1
            if path.dims[old] == 1:
                continue
            if left == 1:
                axis = path.axis[old]
                step = path.step[old]
            elif path.axis[old] != axis or path.step[old] != step * left:
                return None
            left *= path.dims[old]
        result.axis[i] = axis
        result.step[i] = step
        step *= dims[i]
        left //= dims[i]
    result.finish()
    return result


@cython.final
@cython.no_gc
cdef class Path:
    """Where a view's elements lie in its source."""

    @property
    def shape(self):
        return as_tuple(self.dims, self.ndim)

    @property
    def source_shape(self):
        return as_tuple(self.source, self.rank)

    def __repr__(self):
        return f"<path from {self.source_shape} to {self.shape}>"

    def __eq__(self, other):
        return type(other) is Path and self.equals(<Path>other)

    def __hash__(self):
        cdef size_t mixed = self.flat
        cdef int i
        for i in range(2 * self.rank + 3 * self.ndim):
            mixed = (mixed ^ <size_t>self.source[i]) * 1099511628211ULL
        return <Py_ssize_t>(mixed >> 1)

    @property
    def covers_all(self):
        """Whether the view is its source, element for element."""
        return self.is_whole()

    def parts(self):
        """``(source shape, flat, start, [(length, source axis, step)])``, as ``make_path`` takes them."""
        axes = tuple([(self.dims[i], self.axis[i], self.step[i]) for i in range(self.ndim)])
        return self.source_shape, self.flat, as_tuple(self.start, min(self.rank, 1) if self.flat else self.rank), axes

    def labels(self):
        """Einsum labels for the source's axes and the view's; an axis that is cut or merged has none."""
        source = ["*"] * self.rank
        view = ["*"] * self.ndim
        for i in range(0 if self.flat else self.ndim):
            if self.axis[i] >= 0 and self.step[i] == 1 and self.dims[i] == self.source[self.axis[i]] > 1:
                source[self.axis[i]] = view[i] = chr(ord("a") + self.axis[i])
        return "".join(source), "".join(view)

    cdef Path derive(self, int ndim):
        cdef Path path = blank(self.rank, ndim)
        cdef int i
        path.flat = self.flat
        for i in range(2 * self.rank):
            path.source[i] = self.source[i]
        return path

    cdef void copy_axis(self, int index, Path other, int other_index) noexcept:
        self.dims[index] = other.dims[other_index]
        self.axis[index] = other.axis[other_index]
        self.step[index] = other.step[other_index]

    cdef void new_axis(self, int index, Py_ssize_t length) noexcept:
        self.dims[index] = length
        self.axis[index] = -1
        self.step[index] = 0

    cdef void advance(self, Path other, int other_index, Py_ssize_t distance) noexcept:
        if other.axis[other_index] >= 0:
            self.start[other.axis[other_index]] += distance * other.step[other_index]

    cdef void finish(self) noexcept:
        cdef int i
        self.size = 1
        self.broadcasts = False
        for i in range(self.ndim):
            self.size *= self.dims[i]
            self.broadcasts |= self.dims[i] > 1 and self.step[i] == 0
        self.broadcasts &= self.size != 0

    cdef Path permuted(self, const int* order):
        cdef Path path = self.derive(self.ndim)
        cdef int i
        for i in range(self.ndim):
            path.copy_axis(i, self, order[i])
        path.finish()
        return path

    cdef Path stretched(self, const Py_ssize_t* dims, int ndim):
        cdef Path path = self.derive(ndim)
        cdef int extra = ndim - self.ndim, i
        cdef bint fits = extra >= 0
        checked_size(dims, ndim, BOOL)
        for i in range(ndim if fits else 0):
            if i < extra or (self.dims[i - extra] == 1 and dims[i] != 1):
                path.new_axis(i, dims[i])
            else:
                path.copy_axis(i, self, i - extra)
                fits &= path.dims[i] == dims[i]
        if not fits:
            raise ValueError(f"broadcast_to: cannot broadcast shape {self.shape} to {as_tuple(dims, ndim)}")
        path.finish()
        return path

    cdef Path unstretched(self):
        cdef Path path = self.derive(self.ndim)
        cdef int i
        for i in range(self.ndim):
            path.copy_axis(i, self, i)
            if self.step[i] == 0:
                path.new_axis(i, 1)
        path.finish()
        return path

    cdef Path reshaped(self, const Py_ssize_t* dims, int ndim):
        cdef Path path = regrouped(self, dims, ndim)
        if path is None and not self.flat and self.rank > 1:
            return regrouped(flattened(self, NULL), dims, ndim)
        return path

    cdef Path reshaped_from(self, const Py_ssize_t* dims, int ndim, const Py_ssize_t* strides):
        return regrouped(self if self.flat else flattened(self, strides), dims, ndim)

    cdef tuple strides_from(self, const Py_ssize_t* strides):
        cdef Path path = self if self.flat or self.rank == 0 else flattened(self, strides)
        return as_tuple(path.step, path.ndim)

    cdef Path inverse(self):
        cdef Path back, path
        cdef Py_ssize_t stride = 1, total = 1
        cdef bint permutes = not self.flat
        cdef int i
        for i in range(self.rank):
            total *= self.source[i]
        if self.size != total or self.size == 0 or self.broadcasts:
            return None
        back = whole(self.dims, self.ndim)
        for i in range(self.ndim):
            if permutes and self.dims[i] > 1:
                permutes = self.step[i] in (1, -1) and self.dims[i] == self.source[self.axis[i]]
        if permutes:
            path = back.derive(self.rank)
            for i in range(self.rank):
                path.new_axis(i, 1)
            for i in range(self.ndim):
                if self.dims[i] > 1:
                    path.copy_axis(self.axis[i], back, i)
                    path.step[self.axis[i]], path.start[i] = self.step[i], self.start[self.axis[i]]
            path.finish()
            return path
        path = self if self.flat else flattened(self, NULL)
        for i in range(self.ndim - 1, -1, -1):
            if self.dims[i] > 1 and path.step[i] != stride:
                return None
            stride *= self.dims[i]
        return back.reshaped(self.source, self.rank)

    cdef bint is_whole(self) noexcept:
        cdef int i
        if self.flat or self.rank != self.ndim:
            return False
        for i in range(self.ndim):
            if self.dims[i] != self.source[i] or (self.dims[i] > 1 and (self.axis[i] != i or self.step[i] != 1)):
                return False
        return True

    cdef bint equals(self, Path other) noexcept:
        return (
            self.rank == other.rank and self.ndim == other.ndim and self.flat == other.flat
            and memcmp(self.source, other.source, (2 * self.rank + 3 * self.ndim) * sizeof(Py_ssize_t)) == 0
        )

    cdef int leading_axes(self, Value value) except -1:
        cdef int lead = value.ndim - self.rank, i
        cdef bint fits = lead >= 0
        for i in range(self.rank if fits else 0):
            fits &= value.dims[lead + i] == self.source[i]
        if not fits:
            raise ValueError(f"a view of shape {self.source_shape} cannot read shape {value.shape}")
        return lead

    cdef Value locate(self, Value value):
        cdef int lead = self.leading_axes(value), i
        cdef Py_ssize_t* strides = value.strides + lead
        cdef Py_ssize_t shift = 0, unit = 0, span = 0
        if self.flat:
            for i in range(self.rank - 1, -1, -1):
                if self.source[i] == 1:
                    continue
                if span == 0:
                    unit = strides[i]
                    span = 1
                if strides[i] != unit * span and value.size and self.size:
                    return None
                span *= self.source[i]
            strides = &unit
        if self.size and value.size:
            for i in range(1 if self.flat else self.rank):
                shift += self.start[i] * strides[i]
        cdef Value view = alias(value, lead + self.ndim, shift)
        view.size = self.size
        for i in range(lead):
            view.dims[i] = value.dims[i]
            view.strides[i] = value.strides[i]
            view.size *= value.dims[i]
        for i in range(self.ndim):
            view.dims[lead + i] = self.dims[i]
            view.strides[lead + i] = self.step[i] * strides[self.axis[i]] if self.axis[i] >= 0 else 0
        if self.broadcasts:
            checked_size(view.dims, view.ndim, view.type)
        return view


use_slabs(Path)


def make_path(tuple source not None, bint flat, start, tuple axes not None):
    """The path with these ``parts``. It raises if that would reach outside its source."""
    cdef Path path = blank(len(source), len(axes))
    cdef int i
    path.flat = flat
    for i in range(path.rank):
        path.source[i], path.start[i] = source[i], start[i] if i == 0 or not flat else 0
    for i in range(path.ndim):
        path.dims[i], path.axis[i], path.step[i] = axes[i]
    lengths = [checked_size(path.source, path.rank, BOOL)] if flat else source
    if checked_size(path.dims, path.ndim, BOOL):
        for axis, length in enumerate(lengths):
            reaches = [(n - 1) * step for n, along, step in axes if along == axis]
            low, high = sum([min(each, 0) for each in reaches]), sum([max(each, 0) for each in reaches])
            if not 0 <= start[axis] + low <= start[axis] + high < length:
                raise ValueError("this path reaches outside its source")
    if not all([-1 <= along < len(lengths) for _, along, _ in axes]):
        raise ValueError("this path names an axis that its source lacks")
    path.finish()
    return path
