"""Reading and writing several tensors as one.

Values never change, so a snapshot is a list of them and a whole write only rebinds: under the GIL neither can be
seen half done. The bytes are copied when one of the two sides is next written in place, if it still has to be.
"""

from eager._core.dispatch cimport is_grad_enabled, recorder
from eager._core.indexing cimport store
from eager._core.ref cimport Ref, check_writable, is_direct, lock, path_of, read, root_of, wait_for_all
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.value cimport Value, is_shared, same_shape


cdef inline bint can_rebind(object item) noexcept:
    if not isinstance(item, Ref):
        return False
    cdef Ref ref = <Ref>item
    return (
        ref.root is None and is_direct(ref) and not (ref.scalar or ref.readonly or is_shared(ref.value))
        and shortcuts_allowed() and not is_grad_enabled()
    )


cdef inline bint can_hold(Ref ref, Value value) noexcept:
    return (
        value.data != NULL and value.type == ref.value.type and value.device == ref.value.device and not value.weak
        and same_shape(value, ref.value)
    )


def rebind_all(list targets not None, list sources not None, list busy not None):
    """Give each target its source's value if all are plain, alike and idle, and ``busy`` is empty. Or return False."""
    cdef list values = []
    cdef Py_ssize_t i
    if len(targets) != len(sources) or recorder() is not None or busy:
        return False
    for i in range(len(targets)):
        if not (can_rebind(targets[i]) and can_rebind(sources[i]) and can_hold(targets[i], (<Ref>sources[i]).value)):
            return False
        if (<Ref>targets[i]).writer or (<Ref>sources[i]).writer:
            return False
        values.append((<Ref>sources[i]).value)
    for i in range(len(targets)):
        (<Ref>targets[i]).value, values[i] = values[i], (<Ref>targets[i]).value
    return True


cdef list checked(list refs):
    if not all([isinstance(ref, Ref) for ref in refs]):
        raise TypeError("expected tensors")
    return refs


def read_together(list refs not None):
    """The values that the tensors have at one moment. They are still to be retained."""
    cdef Ref ref
    wait_for_all(checked(refs))
    return [read(ref) for ref in refs]


def check_target(Ref ref not None, str operation not None):
    check_writable(ref, operation)


def write_together(list refs not None, list values not None):
    """Write retained values, while other threads wait to read or write any of the tensors."""
    cdef Ref ref
    cdef Value value
    cdef list roots = list({id(root_of(ref)): root_of(ref) for ref in checked(refs)}.values()), held = []
    cdef bint recorded = recorder() is not None
    wait_for_all(roots)
    try:
        for ref in roots:
            lock(ref)
            ref.held = True
            held.append(ref)
        for ref, value in zip(refs, values, strict=True):
            if value is None:
                raise TypeError("expected values")
            if not recorded and can_rebind(ref) and can_hold(ref, value):
                ref.value = value
            else:
                store(root_of(ref), path_of(ref), value)
    finally:
        for ref in held:
            ref.writer, ref.held = NULL, False
