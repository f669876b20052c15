"""Refs: the mutable state of tensors, read through one function and written through one."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyTypeObject
from cpython.pythread cimport PyThread_get_thread_ident

cimport eager._core.dispatch as dispatch
cimport eager._core.pool as pool
from eager._core.dispatch cimport (
    STANDING, Recorder, Switch, Trace, Wrapper, apply, apply1, apply_list, as_list, current, gradient_switch,
    is_differentiated, mixed_devices, recorder, thread_state,
)
from eager._core.host cimport concrete, export, plain
from eager._core.layout cimport FLOAT64, MAX_DIMS, is_inexact, is_integer
from eager._core.memory cimport copy_into, in_c_order, packed_copy, retain
from eager._core.ownership cimport has_private_memory, is_only_owner
from eager._core.path cimport whole
from eager._core.sharded cimport SHARDED, layout_of
from eager._core.shortcuts cimport is_unobserved
from eager._core.value cimport FROM_NDARRAY, FROM_TENSOR, abstract, allocate, describe_as, is_contiguous, is_shared
from eager._kernels.assign cimport VIEW, view
from eager._kernels.transfer cimport placed

from eager._core.dispatch import unrecorded
from eager._core.hidden import AS_NDARRAY, HiddenData
from eager._core.tape import standing_tape
from eager._core.value import operators


cdef extern from "<unistd.h>" nogil:
    int usleep(unsigned int)

cdef Py_ssize_t[1] no_elements = [0]
cdef Value BLANK = abstract(no_elements, 1, FLOAT64)
allocate(BLANK)


# A cycle through refs also runs through a dict or a list, where the collector breaks it.
@cython.no_gc_clear
cdef class Ref:
    def __cinit__(self):
        self.value = BLANK
        self.birth = dispatch.newest_level
        self.tracked = True


include "spares.pxi"
include "links.pxi"
include "leases.pxi"
include "watchers.pxi"
include "leaves.pxi"


@cython.final
cdef class Origin:
    pass


@cython.final
cdef class Entry:
    # One thread's private state for a root that is older than a running transform.
    cdef Ref ref
    cdef Value value            # stands in for the ref's value, or None
    cdef Value initial          # the ref's value when `value` took its place
    cdef Trace trace            # the one that will settle `value`
    cdef bint written
    cdef list loans


@cython.final
cdef class Loan:
    """The tie between a transform's argument and the fresh ref that stands in for it."""

    cdef int close(self) except -1:
        if self.lender is not None:
            entry = entry_for(self.lender)
            entry.loans.remove(self)
            tidy(entry)
            self.lender = None
        return 0


cdef Ref new_root(Value value, bint scalar):
    cdef Ref ref = new_tensor()
    ref.value = value
    ref.scalar = scalar
    return ref


cdef Ref new_view(Ref base, Path path):
    cdef Switch switch = gradient_switch()
    cdef Ref root = root_of(base) if switch is None or switch.stop is None else root_for_view(root_of(base), switch)
    cdef Ref ref = new_tensor()
    ref.root = root
    ref.root.views += 1
    if ref.root.tracked:
        tell_collector(ref)
    ref.path = path
    ref.readonly = base.readonly
    return ref


cdef Path path_of(Ref ref):
    return whole(ref.value.dims, ref.value.ndim) if ref.root is None else ref.path


cdef Entry find_entry(Ref root):
    return thread_state().overlay.get(<size_t><void*>root) if root.watched else None


cdef Entry entry_for(Ref root):
    cdef Entry entry = find_entry(root)
    if entry is None:
        entry = Entry.__new__(Entry)
        entry.ref = root
        entry.loans = []
        thread_state().overlay[<size_t><void*>root] = entry
        root.watched += 1
    return entry


cdef int tidy(Entry entry) except -1:
    if entry.value is None and not entry.loans:
        del thread_state().overlay[<size_t><void*>entry.ref]
        entry.ref.watched -= 1
    return 0


cdef int conflict(Loan loan) except -1:
    loan.broken = True
    raise ValueError(
        "a transformed function cannot write an argument whose memory it also reaches another way, through a "
        "closure or a second argument; pass a copy, or use only one of the two"
    )


cdef int note_access(Entry entry, bint writing) except -1:
    cdef Loan loan
    for loan in entry.loans:
        if loan.written:
            conflict(loan)
        loan.reached = True
        loan.stale |= writing
    return 0


cdef inline Ref in_effect(Ref root):
    return bound(root) if dispatch.observers else root


cdef Ref bound(Ref root):
    # While `jit` records, the function reads and writes a stand-in for each older ref that it reaches.
    cdef Recorder active = recorder()
    if active is None or root.birth >= active.level or is_linked(root):
        return root
    pair = active.stand_ins.get(<size_t><void*>root)
    if pair is None:
        pair = active.stand_ins[<size_t><void*>root] = (root, new_root(active.value_for(root), root.scalar))
        (<Ref>pair[1]).birth = active.level
        (<Ref>pair[1]).for_ndarray = root.for_ndarray
    return <Ref>pair[1]


cdef inline Value read_root(Ref root):
    return as_read(root, value_in(root))


cdef Value value_in(Ref root):
    if is_tied(root):
        watchers[<size_t><void*>root].reading()
    root = in_effect(root)
    while waited_for(root):
        pass
    cdef Entry entry = find_entry(root)
    if entry is not None:
        note_access(entry, False)
        if type(entry.value) is Vacancy:
            (<object>(<Vacancy>entry.value).lease).recall()
        if entry.value is not None:
            return entry.value
    if type(root.value) is Vacancy:
        refill(root)
        return value_in(root)
    if is_linked(root):
        return read_link(root, VIEW, None, path_of(root))
    if root.origin is not None and root.origin.loan.stale and root.origin.loan.lender is not None:
        conflict(root.origin.loan)
    if root.value.level and not (<Wrapper>root.value).trace.alive:
        root.value = current(root.value)
    return root.value if lease_of(root) is None else lease_of(root).read()


cdef inline Value marked(Value value, Ref root):
    if value.role != FROM_NDARRAY and not root.scalar:
        value.role = FROM_NDARRAY if root.for_ndarray else FROM_TENSOR
    return value


cdef Value read(Ref ref):
    if ref.root is not None:
        return marked(read_along(ref.root, ref.path), ref.root)
    if is_direct(ref) and ref.writer == NULL and is_unobserved():
        return marked(ref.value, ref)
    return marked(read_root(ref), ref)


cdef Value read_along(Ref root, Path path):
    if is_linked(root):
        return read_link(root, VIEW, None, path)
    cdef Value found = None if lease_of(root) is None else read_leased(root, VIEW, None, path)
    return view(read(root), path) if found is None else found


cdef Value read_through(Ref root, Primitive primitive, list others, object params):
    if is_linked(root):
        return read_link(root, primitive, others, params)
    cdef Value found = None if lease_of(root) is None else read_leased(root, primitive, others, params)
    return apply_list(primitive, [read(root), *others], params, False) if found is None else found


cdef int check_writable(Ref ref, str operation) except -1:
    if ref.scalar:
        raise TypeError(f"{operation}: a scalar cannot be written; make a 0-d tensor with eager.array(x)")
    if ref.readonly:
        raise ValueError(f"{operation}: the destination is read-only; write to a copy")
    return 0


cdef bint waited_for(Ref root) except -1:
    if root.writer == NULL or root.writer_generation != pool.generation:
        return False
    if root.writer == <void*>PyThread_get_thread_ident():
        return False
    PyErr_CheckSignals()
    with nogil:
        usleep(20)
    return True


cdef int lock(Ref root) except -1:
    # Kernels run without the GIL, and two writers would each rebind the ref to a value without the other's.
    while waited_for(root):
        pass
    if root.writer != NULL and root.writer_generation == pool.generation:
        raise RuntimeError("a tensor was written from inside a write to itself")
    root.writer = <void*>PyThread_get_thread_ident()
    root.writer_generation = pool.generation
    root.held = False
    return 0


cdef int wait_for_all(list refs) except -1:
    cdef Ref ref
    cdef bint waited = True
    while waited:
        waited = False
        for ref in refs:
            waited |= waited_for(root_of(ref))
    return 0


cdef int overlay(Ref root, Value value, bint written) except -1:
    refill(root)
    cdef Entry entry = entry_for(root)
    if entry.trace is not (<Wrapper>value).trace:
        entry.trace = (<Wrapper>value).trace
        entry.trace.refs.append(root)
    if entry.value is None:
        entry.initial = root.value
    entry.value = value
    entry.written |= written
    return 0


cdef int place(Ref root, Value value, bint written) except -1:
    # Keeps the value in this thread's overlay for as long as a transform younger than the ref follows it.
    if value.level > root.birth:
        return overlay(root, value, written)
    refill(root)
    cdef Entry entry = find_entry(root)
    if entry is not None:
        if written and entry.value is not None and entry.initial is not root.value:
            value = changes_onto(root.value, entry.initial, value)
        entry.value = entry.initial = entry.trace = None
        entry.written = False
        tidy(entry)
    if written and not is_shared(root.value):
        root.value = value
    return 0


cdef Value changes_onto(Value latest, Value before, Value after):
    # Another thread, or NumPy, may have written other elements meanwhile.
    return operators["where"](operators["not_equal"](after, before), after, latest)


cdef bint admit(Ref root, Value value, bint overlaid) except -1:
    # Raises if the root cannot hold this value, and says whether it would need the overlay.
    cdef bint younger = False
    cdef Trace trace
    value = current(value)
    while value.level > SHARDED:
        trace = (<Wrapper>value).trace
        if trace.level > root.birth:
            trace.admit()
            if trace.state is not thread_state():
                raise RuntimeError(
                    "only the thread that called a transform can write its values into an older tensor"
                )
            younger = True
        # A shared weight is followed in the overlay, and each write is mirrored in its memory.
        if is_shared(root.value) and not (overlaid and trace.level > root.birth):
            raise ValueError(
                f"cannot write a {'tracked' if trace.differentiates else 'mapped'} value into memory shared "
                f"with NumPy; make the target with eager.array(a), which copies, in place of asarray(a)"
            )
        value = current((<Wrapper>value).inner)
    return younger


cdef int write_slowly(Ref root, Primitive primitive, PyObject** operands, int count, object params) except -1:
    cdef Entry entry = find_entry(root)
    cdef Loan loan = None if root.origin is None else root.origin.loan
    cdef Value base
    cdef bint younger = False, donate
    cdef int i
    if entry is not None:
        note_access(entry, True)
    if is_linked(root):
        forget(root.origin.link)
        return root.origin.link.update(primitive, as_list(operands + 1, count - 1), params)
    if loan is not None and loan.reached and loan.lender is not None:
        conflict(loan)
    for i in range(1, count):
        younger |= admit(root, <Value>operands[i], entry is not None and entry.value is not None)
    cdef Link lease = lease_of(root)
    if lease is not None and (<Wrapper>root.value).trace.alive:
        if is_undisturbed(root) and lease.update(primitive, as_list(operands + 1, count - 1), params):
            loan.written = True
            return 0
        (<object>lease).close()
    base = value_in(root)
    donate = is_only_owner(<PyObject*>base, 2) or is_shared(base)
    cdef bint mirrors = is_shared(root.value) and base is not root.value
    if mirrors or (younger and base is root.value):
        donate = False      # other threads go on seeing the ref's own value
    operands[0] = <PyObject*>base
    cdef Value value = apply(primitive, operands, count, params, donate)
    if mirrors:
        copy_into(root.value, concrete(changes_onto(root.value, concrete(base), concrete(value))))
    place(root, value, True)
    if loan is not None:
        loan.written = True
    return 0


cdef int write(
    Ref root, Primitive primitive, PyObject** operands, int count, object params, int aliases
) except -1:
    if not is_tied(root):
        return write_alone(root, primitive, operands, count, params, aliases)
    watcher, others = watchers[<size_t><void*>root], [retain(x) for x in as_list(operands + 1, count - 1)]
    write_alone(root, primitive, operands, count, params, 0)
    watcher.written(primitive, others, params)
    return 0


cdef int write_alone(
    Ref root, Primitive primitive, PyObject** operands, int count, object params, int aliases
) except -1:
    cdef Value base
    cdef bint simple, donate, severs
    cdef int i
    cdef list downloads = None
    marked(root.value, root)
    for i in range(1, count):
        if (<Value>operands[i]).device and (<Value>operands[i]).device != root.value.device:
            if root.value.role != FROM_NDARRAY:
                mixed_devices(primitive, root.value.device, (<Value>operands[i]).device)
            downloads = [placed(<Value>operands[i], (<Value>operands[i]).type, root.value.device), downloads]
            operands[i] = <PyObject*>downloads[0]
    if dispatch.observers:
        root = bound(root)
        if primitive.checks_data and recorder() is not None and not recorder().tracing:
            recorder().flush()  # this write will run at once, and pending readers would make it copy
    # A link reads the tensor that it leads to and then writes it, and no other thread may come between.
    cdef Ref locked = in_effect(owner_of(root)) if is_linked(root) else root
    cdef bint held = locked.held and locked.writer == <void*>PyThread_get_thread_ident()
    if not held:
        lock(locked)
        locked.held = locked is not root
    try:
        simple = is_direct(root)
        severs = (dispatch.observers or not simple) and prepare_write(root)
        for i in range(1, count):
            simple &= (<Value>operands[i]).data != NULL
        if not simple:
            write_slowly(root, primitive, operands, count, params)
            if severs:      # also if all of it was replaced, perhaps by what was read from it
                base = (<Wrapper>root.value).inner if root.value.level == STANDING else retain(root.value)
                root.value = standing_tape.severed(base) if base.level < STANDING else base
            return 0
        base = root.value
        operands[0] = <PyObject*>base
        donate = is_only_owner(operands[0], 2 + aliases * (operands[0] == operands[1])) or is_shared(base)
        root.value = apply(primitive, operands, count, params, donate)
        return 0
    finally:
        if not held:
            locked.writer = NULL


cdef int put_in_c_order(Ref root) except -1:
    # Otherwise each read through a flat path would copy the whole root.
    if root.watched == 0 and root.writer == NULL and recorder() is None:
        lock(root)
        try:
            root.value = in_c_order(root.value)
        finally:
            root.writer = NULL
    return 0


cpdef object share(Ref ref, str action):
    """An ndarray on the tensor's own memory, which the tensor then writes in place; a copy if that is elsewhere."""
    if ref is None:
        raise TypeError("share takes a tensor")
    try:
        return shared(ref, action)
    except HiddenData as error:
        # Only a mask or an argument of NumPy's own functions may have been meant as a choice.
        sure = is_integer(root_of(ref).value.type) or action.endswith("into an ndarray")
        raise error.advising(AS_NDARRAY, instead=sure) from None


cdef object shared(Ref ref, str action):
    if root_of(ref).value.device or layout_of(root_of(ref).value) is not None:
        return export(plain(read(ref), action), ref.scalar)
    if not is_linked(root_of(ref)):
        plain(read_root(root_of(ref)), action)     # first, since a transform that gives way changes the ref
    cdef Ref root = in_effect(root_of(ref))
    cdef Value value = None if is_linked(root) else plain(read_root(root), action)
    if ref.scalar or value is not root.value:
        value = plain(read(ref), action)
        return export(packed_copy(value, value.type), ref.scalar)
    lock(root)
    try:
        value = plain(root.value, action)
        if not is_shared(value) and not (
            is_only_owner(<PyObject*>value, 2) and has_private_memory(value, 1) and is_contiguous(value)
        ):
            value = root.value = packed_copy(value, value.type)
        return export(value if ref.root is None else ref.path.locate(value), not ref.readonly)
    finally:
        root.writer = NULL


cdef bint in_c_strides(tuple shape, object strides) except -1:
    cdef Py_ssize_t expected = 1, length, i
    if len(strides) != len(shape):
        raise ValueError("there must be a stride for each axis")
    for i in range(len(shape) - 1, -1, -1):
        length = shape[i]
        if length != 1 and strides[i] != expected:
            return False
        expected *= length
    return True


def linked(Link link not None, Ref parent not None, Value model not None, strides):
    """A view of ``parent``, like ``model``, that reads and writes through ``link``."""
    cdef Ref ref = new_linked(link, parent, model, model.type)
    ref.origin.strides = None if in_c_strides(model.shape, strides) else tuple(strides)
    return ref


cdef Ref new_linked(Link link, Ref parent, Value model, int type):
    cdef Ref ref = new_root(abstract(model.dims, model.ndim, type, model.device), False)
    ref.origin = Origin.__new__(Origin)
    ref.origin.link, ref.origin.parent, ref.readonly = link, parent, parent.readonly
    parent.views += 1   # for good: a link remembers its parent's shape
    if parent.root is not None:
        parent.root.views += 1
    tell_collector(ref)
    return ref


cpdef Ref stand_in(Value value, Ref argument, strides, bint readonly):
    """A fresh ref for a transform's argument, with a loan that reports whether it was written.

    ``strides`` are the argument's, or None for C order. Without an ``argument`` nothing is watched.
    """
    if value is None:
        raise TypeError("a stand-in needs a value")
    cdef Ref ref = new_root(value, False)
    cdef Loan loan = Loan.__new__(Loan)
    cdef Entry entry
    ref.origin = Origin.__new__(Origin)
    ref.origin.loan = loan
    ref.origin.strides = None if strides is None or in_c_strides(value.shape, strides) else tuple(strides)
    ref.readonly = readonly
    if argument is not None:
        loan.lender = in_effect(owner_of(argument))
        entry = entry_for(loan.lender)
        loan.reached = len(entry.loans) != 0
        entry.loans.append(loan)
    return ref


cdef Ref owner_of(Ref ref):
    ref = root_of(ref)
    while ref.origin is not None and ref.origin.parent is not None:
        ref = root_of(ref.origin.parent)
    return ref


cdef tuple strides_along(Ref root, Path path):
    cdef Py_ssize_t strides[MAX_DIMS]
    cdef bint c_ordered = root.origin is None or root.origin.strides is None
    for i, stride in enumerate(() if c_ordered else root.origin.strides):
        strides[i] = stride
    return spaced(root, path.strides_from(<Py_ssize_t*>NULL if c_ordered else strides))


cdef tuple spaced(Ref root, tuple strides):
    return tuple([2 * each for each in strides]) if root.origin is not None and root.origin.interleaved else strides


def alias(Ref ref not None, kind):
    """A view of all of a tensor, as an instance of ``kind``. No ``__init__`` runs."""
    # Declaring it a `type` would refuse a class that has a metaclass.
    if not isinstance(kind, type) or not issubclass(kind, tensor_class):
        raise TypeError(f"{kind!r} is no tensor class")
    cdef Ref twin = <Ref>eager_instantiate(<PyTypeObject*>kind, ())
    twin.root, twin.path, twin.readonly = root_of(ref), path_of(ref), ref.readonly or ref.scalar
    twin.root.views += 1
    return twin


def rewrite(Ref root not None, Primitive primitive not None, list others not None, params):
    """Rebind a root to ``primitive(its value, *others)``, in place if it is the value's only owner."""
    cdef PyObject* operands[MAX_DIMS + 2]
    cdef Value other
    if root.root is not None or not 0 < len(others) <= MAX_DIMS + 1 or None in others:
        raise ValueError("rewrite takes a root and the other operands of a write")
    for i, other in enumerate(others):
        operands[i + 1] = <PyObject*>other
    write(root, primitive, operands, len(others) + 1, params, 0)


def check_holds(Ref root not None, Value value not None):
    """Raise what a write of this value into the root would, because of the transforms that follow it."""
    root = in_effect(root)
    cdef Entry entry = find_entry(root)
    admit(root, value, entry is not None and entry.value is not None)


def relocate(Ref root not None, Value value not None):
    """Give a root an equal value that is on another device, or sharded otherwise."""
    global moves
    if root.root is not None or root.origin is not None or root.watched or value.level > SHARDED:
        raise ValueError("only a plain tensor can be moved in place, and not under a transform")
    if recorder() is not None and recorder().tracing:
        raise ValueError("a tensor cannot be moved in place under jit")
    if value.shape != root.value.shape or value.type != root.value.type:
        raise ValueError("a move keeps a tensor's shape and dtype")
    lock(root)
    root.value, root.writer = value, NULL
    moves += 1


cdef int set_shape(Ref ref, Ref reshaped) except -1:
    # `reshaped` is a view of the ref, and all that is left of it afterwards.
    global moves
    cdef Recorder active = recorder()
    cdef bint is_older = active is not None and ref.birth < active.level
    cdef bint is_bound = ref.scalar or is_older or ref.leaf is not None or ref.value.level == STANDING
    if root_of(reshaped) is not root_of(ref) or is_bound or ref.views > (ref.root is None):
        raise AttributeError("this tensor's shape cannot be set in place; write x = x.reshape(shape)")
    if ref.root is not None:
        ref.path = reshaped.path
    elif ref.origin is not None or ref.watched or is_shared(ref.value):
        raise AttributeError("this tensor's shape cannot be set in place; write x = x.reshape(shape)")
    else:
        ref.value = retain(read(reshaped))
    moves += active is None
    return 0


cdef int hand_over(Ref stand_in, Ref root) except -1:
    # A recording has given way, so the transforms that began inside it must find their state at the root itself.
    cdef Entry entry = find_entry(stand_in), theirs
    cdef Loan loan
    if entry is None:
        return 0
    root = in_effect(root)
    if entry.value is not None:
        overlay(root, entry.value, entry.written)
    while entry.loans:
        loan, theirs = entry.loans.pop(), entry_for(root)
        loan.lender = root
        theirs.loans.append(loan)
    entry.value = None
    return tidy(entry)


def own_value(Ref root not None):
    """What a root holds, apart from the running transforms that are younger than it."""
    return root.value


def move_count():
    return moves


def make_ancient(Ref root not None):
    """Count a root as older than every transform, as state that a module makes on first use must be."""
    root.birth = STANDING


def follow_weight(Ref weight not None, Wrapper value not None):
    """Make this thread see ``value`` in the ref until the value's trace finishes."""
    if weight.root is not None or value.shape != weight.value.shape or value.type != weight.value.type:
        raise ValueError("a weight is a root, followed by a value of its own shape and dtype")
    overlay(in_effect(weight), value, False)


cpdef finish(Trace trace):
    """End a trace, and give the older refs that it wrote their final values."""
    if trace is None:
        raise TypeError("finish takes a trace")
    cdef Ref root
    cdef Entry entry
    trace.alive = False
    while trace.refs:
        root = trace.refs.pop()
        entry = find_entry(root)
        if entry is not None and entry.value is not None:
            lock(root)
            try:
                place(root, current(entry.value), entry.written)
            finally:
                root.writer = NULL
