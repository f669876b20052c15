"""What a tensor is, asked without reading its elements: its strides, owner and sharding, and what it stands for."""

cimport eager._core.sharded as sharded
from eager._core.cell cimport in_c_strides, owner_of, path_of, read, root_of, strides_along
from eager._core.dispatch cimport Wrapper, is_differentiated
from eager._core.path cimport Path
from eager._core.sharded cimport SHARDED, layout_of
from eager._core.value cimport LOOSE, Value, abstract, is_shared


def logical_strides(Cell cell not None):
    """The strides that NumPy's array would have, in elements."""
    return strides_along(root_of(cell), path_of(cell))


def is_c_ordered(Cell cell not None):
    """Whether NumPy's array would be C-contiguous."""
    return (cell.root is None and cell.origin is None) or in_c_strides(path_of(cell).shape, logical_strides(cell))


cpdef bint is_on_shared_memory(Cell cell) except -1:
    return cell is not None and is_shared(owner_of(cell).value)


def is_readonly(Cell cell not None):
    return cell.readonly


def stands_for_ndarray(Cell cell not None):
    return root_of(cell).for_ndarray


def standing_for_ndarray(Cell cell not None, bint flag=True):
    """Mark a tensor as what a function got in place of an ndarray, whose differentiated copy stays private."""
    root_of(cell).for_ndarray = flag
    return cell


def is_loose(Cell cell not None):
    """Whether the tensor would be an ndarray but for a transform, and so may meet tensors on a device."""
    return root_of(cell).for_ndarray or root_of(cell).value.role == LOOSE


def loosen(Value value not None):
    if not value.device:
        value.role = LOOSE
    return value


def is_tracked(Cell cell not None):
    """Whether a live ``grad``, ``vjp`` or ``jvp`` follows the tensor. It takes no view, which could communicate."""
    return is_differentiated(read(root_of(cell)))


def owner(Cell cell not None):
    """The tensor whose value a view shows, or the tensor itself."""
    return owner_of(cell)


def is_linked(Cell cell not None):
    """Whether it is a view that no path can express, of which NumPy can have only a copy."""
    return owner_of(cell) is not root_of(cell)


def root_of_view(Cell cell not None):
    """The root that a view's path starts from, which may have a link, or the tensor itself."""
    return root_of(cell)


def path_from_root(Cell cell not None):
    return path_of(cell)


def is_same_view(Cell first not None, Cell second not None):
    return root_of(first) is root_of(second) and path_of(first).equals(path_of(second))


def is_root(Cell cell not None):
    return cell.root is None


def followers(Cell root not None):
    """The traces that made this root and follow its value."""
    cdef Value value = root.value
    found = []
    while value.level > SHARDED:
        found.append((<Wrapper>value).trace)
        value = (<Wrapper>value).inner
    return found


def is_scalar(Cell cell not None):
    return cell.scalar


def spec_of(Cell cell not None):
    """The shape, dtype, device and weakness of a tensor, without reading it."""
    cdef Path path = path_of(cell)
    cdef Value spec = abstract(path.dims, path.ndim, root_of(cell).value.type, root_of(cell).value.device)
    spec.weak = root_of(cell).value.weak
    return spec


cpdef object layout_in(Cell cell):
    """How a tensor is sharded, or None. It communicates nothing."""
    if cell is None:
        raise TypeError("expected a tensor, not None")
    cdef Cell root = root_of(cell)
    if sharded.engine is None or layout_of(owner_of(root).value) is None:
        return None
    layout = layout_of(root.origin.link.read() if root is not owner_of(root) else root.value)
    if cell is not root:
        layout = sharded.engine.layout_along(root.value, layout, cell.path)
    return layout.seen_with(path_of(cell).ndim)


def has_shared_value(Value value not None):
    """Whether NumPy can write the value's memory."""
    return is_shared(value)


def is_made_since(Cell cell not None, Py_ssize_t level):
    """Whether the tensor was made after the trace or recording of this level began."""
    return cell.birth >= level


def redirect(Cell view not None, Cell root not None):
    """Make a view show all of another tensor, which has its shape."""
    if view.root is None or root.root is not None or path_of(view).shape != path_of(root).shape:
        raise ValueError("only a view can be redirected, and only to a root of its shape")
    view.root, view.path = root, path_of(root)
    root.views += 1
