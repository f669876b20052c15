"""Reading and writing several tensors as one.

Values never change, so a snapshot is a list of them and a whole write only rebinds: under the GIL neither can be
seen half done. The bytes are copied when one of the two sides is next written in place, if it still has to be.
"""

from eager._core.cell cimport Cell, check_writable, lock, path_of, read, root_of, wait_for_all
from eager._core.dispatch cimport is_grad_enabled, recorder
from eager._core.indexing cimport store
from eager._core.shortcuts cimport is_direct, shortcuts_allowed
from eager._core.value cimport Value, is_shared, same_shape


cdef inline bint can_rebind(object item) noexcept:
    if not isinstance(item, Cell):
        return False
    cdef Cell cell = <Cell>item
    return (
        cell.root is None and is_direct(cell) and not (cell.scalar or cell.readonly or is_shared(cell.value))
        and shortcuts_allowed() and not is_grad_enabled()
    )


cdef inline bint can_hold(Cell cell, Value value) noexcept:
    return (
        value.data != NULL and value.type == cell.value.type and value.device == cell.value.device and not value.weak
        and same_shape(value, cell.value)
    )


def rebind_all(list targets not None, list sources not None, list busy not None):
    """Give each target its source's value if all are plain, alike and idle, and ``busy`` is empty. Or return False."""
    cdef list values = []
    cdef Py_ssize_t i
    if len(targets) != len(sources) or recorder() is not None or busy:
        return False
    for i in range(len(targets)):
        if not (can_rebind(targets[i]) and can_rebind(sources[i]) and can_hold(targets[i], (<Cell>sources[i]).value)):
            return False
        if (<Cell>targets[i]).writer or (<Cell>sources[i]).writer:
            return False
        values.append((<Cell>sources[i]).value)
    for i in range(len(targets)):
        (<Cell>targets[i]).value, values[i] = values[i], (<Cell>targets[i]).value
    return True


cdef list checked(list cells):
    if not all([isinstance(cell, Cell) for cell in cells]):
        raise TypeError("expected tensors")
    return cells


def read_together(list cells not None):
    """The values that the tensors have at one moment. They are still to be retained."""
    cdef Cell cell
    wait_for_all(checked(cells))
    return [read(cell) for cell in cells]


def check_target(Cell cell not None, str operation not None):
    check_writable(cell, operation)


def write_together(list cells not None, list values not None):
    """Write retained values, while other threads wait to read or write any of the tensors."""
    cdef Cell cell
    cdef Value value
    cdef list roots = list({id(root_of(cell)): root_of(cell) for cell in checked(cells)}.values()), held = []
    cdef bint recorded = recorder() is not None
    wait_for_all(roots)
    try:
        for cell in roots:
            lock(cell)
            cell.held = True
            held.append(cell)
        for cell, value in zip(cells, values, strict=True):
            if value is None:
                raise TypeError("expected values")
            if not recorded and can_rebind(cell) and can_hold(cell, value):
                cell.value = value
            else:
                store(root_of(cell), path_of(cell), value)
    finally:
        for cell in held:
            cell.writer, cell.held = NULL, False
