# Part of cell.pyx: making and freeing tensors.

from cpython.object cimport destructor


cdef extern from *:
    """
    #define eager_instantiate(type, arguments) (type)->tp_new(type, arguments, NULL)
    #define eager_has_weak_references(item) (*(PyObject**)((char*)(item) + Py_TYPE(item)->tp_weaklistoffset) != NULL)
    """
    object eager_instantiate(PyTypeObject*, tuple)
    bint eager_has_weak_references(PyObject*)
    object revived "PyObject_Init"(PyObject*, PyTypeObject*)
    void track "PyObject_GC_Track"(PyObject*)
    void untrack "PyObject_GC_UnTrack"(PyObject*)

cdef enum:
    SPARES = 64

cdef object tensor_class = Cell
ctypedef void (*Free)(PyObject*) noexcept
cdef Free free_tensor

# Dead tensors of exactly that class, whose fields are as in a new one. The GIL guards them.
cdef PyObject* spares[SPARES]
cdef int spare_count = 0


cdef int set_tensor_type(object tensor_type) except -1:
    global tensor_class, free_tensor
    tensor_class, free_tensor = tensor_type, <Free>(<PyTypeObject*>tensor_type).tp_dealloc
    (<PyTypeObject*>tensor_type).tp_dealloc = <destructor>retire
    return 0


cdef void retire(PyObject* dead) noexcept:
    # Making and freeing its result is a quarter of a small operation.
    global spare_count
    cdef Cell root = (<Cell>dead).root
    if root is not None:
        root.views -= 1
        root = None
    if dead.ob_type != <PyTypeObject*>tensor_class or spare_count == SPARES or eager_has_weak_references(dead):
        free_tensor(dead)
        return
    if (<Cell>dead).tracked:
        untrack(dead)
    (<Cell>dead).value = BLANK
    if (<Cell>dead).root is not None:
        (<Cell>dead).root = (<Cell>dead).path = None
    if (<Cell>dead).origin is not None:
        (<Cell>dead).origin = None
    if (<Cell>dead).leaf is not None:
        (<Cell>dead).leaf = None
    if spare_count == SPARES:   # what it held was freed first
        free_tensor(dead)
        return
    spares[spare_count] = dead
    spare_count += 1


cdef inline Cell new_tensor():
    # The collector is told only of tensors that could be part of a cycle.
    global spare_count
    cdef Cell cell
    if spare_count == 0:
        cell = <Cell>eager_instantiate(<PyTypeObject*>tensor_class, ())
        untrack(<PyObject*>cell)
    else:
        spare_count -= 1
        cell = <Cell>revived(spares[spare_count], <PyTypeObject*>tensor_class)
        cell.birth, cell.writer, cell.views = dispatch.newest_level, NULL, 0
    cell.tracked = cell.scalar = cell.readonly = cell.for_ndarray = False
    return cell


cdef inline void tell_collector(Cell cell) noexcept:
    track(<PyObject*>cell)
    cell.tracked = True
