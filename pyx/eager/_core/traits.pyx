"""What a tensor is, asked without reading its elements: its strides, owner and sharding, and what it stands for."""

cimport eager._core.sharded as sharded
from eager._core.dispatch cimport Wrapper, is_differentiated
from eager._core.path cimport Path
from eager._core.ref cimport in_c_strides, owner_of, path_of, read, root_of, strides_along
from eager._core.sharded cimport SHARDED, layout_of
from eager._core.value cimport FROM_NDARRAY, Value, abstract, is_shared


def logical_strides(Ref ref not None):
    """The strides that NumPy's array would have, in elements."""
    return strides_along(root_of(ref), path_of(ref))


def is_c_ordered(Ref ref not None):
    """Whether NumPy's array would be C-contiguous."""
    return (ref.root is None and ref.origin is None) or in_c_strides(path_of(ref).shape, logical_strides(ref))


cpdef bint is_on_shared_memory(Ref ref) except -1:
    return ref is not None and is_shared(owner_of(ref).value)


def is_readonly(Ref ref not None):
    return ref.readonly


def is_marked_as_ndarray(Ref ref not None):
    return root_of(ref).for_ndarray


def marked_as_ndarray(Ref ref not None, bint flag=True):
    """Mark a tensor as what a function got in place of an ndarray, whose differentiated copy stays private."""
    root_of(ref).for_ndarray = flag
    return ref


def is_from_ndarray(Ref ref not None):
    """Whether the tensor would be an ndarray but for a transform, and so may meet tensors on a device."""
    return root_of(ref).for_ndarray or root_of(ref).value.role == FROM_NDARRAY


def loosen(Value value not None):
    if not value.device:
        value.role = FROM_NDARRAY
    return value


def is_tracked(Ref ref not None):
    """Whether a live ``grad``, ``vjp`` or ``jvp`` follows the tensor. It takes no view, which could communicate."""
    return is_differentiated(read(root_of(ref)))


def owner(Ref ref not None):
    """The tensor whose value a view shows, or the tensor itself."""
    return owner_of(ref)


def is_linked(Ref ref not None):
    """Whether it is a view that no path can express, of which NumPy can have only a copy."""
    return owner_of(ref) is not root_of(ref)


def root_of_view(Ref ref not None):
    """The root that a view's path starts from, which may have a link, or the tensor itself."""
    return root_of(ref)


def path_from_root(Ref ref not None):
    return path_of(ref)


def is_same_view(Ref first not None, Ref second not None):
    return root_of(first) is root_of(second) and path_of(first).equals(path_of(second))


def is_root(Ref ref not None):
    return ref.root is None


def followers(Ref root not None):
    """The traces that made this root and follow its value."""
    cdef Value value = root.value
    found = []
    while value.level > SHARDED:
        found.append((<Wrapper>value).trace)
        value = (<Wrapper>value).inner
    return found


def is_scalar(Ref ref not None):
    return ref.scalar


def spec_of(Ref ref not None):
    """The shape, dtype, device and weakness of a tensor, without reading it."""
    cdef Path path = path_of(ref)
    cdef Value spec = abstract(path.dims, path.ndim, root_of(ref).value.type, root_of(ref).value.device)
    spec.weak = root_of(ref).value.weak
    return spec


cpdef object layout_in(Ref ref):
    """How a tensor is sharded, or None. It communicates nothing."""
    if ref is None:
        raise TypeError("expected a tensor, not None")
    cdef Ref root = root_of(ref)
    if sharded.engine is None or layout_of(owner_of(root).value) is None:
        return None
    layout = layout_of(root.origin.link.read() if root is not owner_of(root) else root.value)
    if ref is not root:
        layout = sharded.engine.layout_along(root.value, layout, ref.path)
    return layout.seen_with(path_of(ref).ndim)


def has_shared_value(Value value not None):
    """Whether NumPy can write the value's memory."""
    return is_shared(value)


def is_made_since(Ref ref not None, Py_ssize_t level):
    """Whether the tensor was made after the trace or recording of this level began."""
    return ref.birth >= level


def redirect(Ref view not None, Ref root not None):
    """Make a view show all of another tensor, which has its shape."""
    if view.root is None or root.root is not None or path_of(view).shape != path_of(root).shape:
        raise ValueError("only a view can be redirected, and only to a root of its shape")
    view.root, view.path = root, path_of(root)
    root.views += 1
