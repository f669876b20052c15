"""What every transform does at its edge: fresh refs for arguments, and writing them back."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

cimport eager._core.sharded as sharded
from eager._core.convert cimport as_tensor, hold, operand
from eager._core.dispatch cimport (
    STANDING, Deferred, Primitive, Wrapper, apply_list, current, force, gradient_switch, is_grad_enabled, recorder,
    swap_recorder, thread_state, wrap,
)
from eager._core.host cimport concrete, peek, shareable
from eager._core.indexing cimport store
from eager._core.layout cimport MAX_DIMS, axis_index, is_complex, is_inexact
from eager._core.memory cimport in_c_order, retain
from eager._core.ownership cimport is_only_owner
from eager._core.path cimport Path
from eager._core.ref cimport (
    Link, Loan, Ref, finish, is_direct, lock, new_root, owner_of, path_of, read, root_of, stand_in as new_stand_in,
)
from eager._core.sharded cimport layout_of
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.traits cimport is_on_shared_memory
from eager._core.trees cimport is_edited
from eager._core.value cimport FROM_NDARRAY, abstract, extent, in_host_memory, is_contiguous, is_shared, same_shape
from eager._kernels.assign cimport UPDATE, VIEW, reshape, view
from eager._kernels.index cimport GATHER, SCATTER, SCATTER_ADD

import numpy as np

from eager._core.ref import Shelf, vacancy, watcher_of
from eager._core.convert import as_numpy
from eager._core.dispatch import is_followed
from eager._core.dtypes import Bfloat16Scalar
from eager._core.edits import Edits, warn_of_lost_edits
from eager._core.overlap import any_shared, have_same_elements, warn_of_second_name
from eager._core.reach import arrays_within_reach
from eager._core.records import everything_in
from eager._core.tape import fit
from eager._core.tensor import Tensor
from eager._core.traits import followers, logical_strides

cnp.import_array()

# Every call with an ndarray looks through its arguments, but not into a data set or a list that holds itself.
cdef enum:
    LONGEST = 10000
    DEEPEST = 8

ARRAYS = (Tensor, np.ndarray, int, float, complex, np.number, np.bool_, Bfloat16Scalar)

include "lease.pxi"


cdef class Boundary:
    """A ``with`` block around one call of a transformed function. Leaving it ends the trace.

    ``restore(value, detail)`` turns a stand-in's last value into what its argument should now hold. By default it
    takes the finished trace off.
    """

    def __cinit__(self):
        self.state = thread_state()

    def __init__(self, str name not None, Trace trace not None, restore=None):
        self.name, self.trace, self.restore = name, trace, restore

    cpdef Value value_of(self, argument):
        """The value to wrap for a leaf of the arguments."""
        if isinstance(argument, Ref):
            self.saw_tensor = True
        elif not isinstance(argument, ARRAYS):
            raise TypeError(f"{self.name}: expected a tensor, an ndarray or a number, not {type(argument).__name__}")
        return retain(operand(argument))

    cpdef object stand_in(self, argument, Value value, bint write_back, without_axis=None):
        """A fresh ref that holds ``value`` and that the function gets in place of ``argument``.

        Without ``write_back``, what the function writes into it stays private.
        """
        cdef bint is_tensor = isinstance(argument, Ref), readonly
        cdef Ref fresh
        if value is None:
            raise TypeError("a stand-in needs a value")
        if value.ndim == 0 and (without_axis is not None or is_scalar(argument)):
            return new_root(retain(value), True)
        if is_tensor:
            readonly = (<Ref>argument).readonly
            plain = (<Ref>argument).root is None and (<Ref>argument).origin is None and without_axis is None
            strides = None if plain else logical_strides(argument)
        else:
            readonly = not cnp.PyArray_ISWRITEABLE(<cnp.ndarray?>argument)
            plain = cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>argument) and without_axis is None
            strides = None if plain else tuple([stride // argument.itemsize for stride in argument.strides])
        if without_axis is not None:
            strides = strides[:without_axis] + strides[without_axis + 1:]
        fresh = new_stand_in(value, argument if is_tensor else None, strides, readonly)
        fresh.for_ndarray = is_ndarray(argument)
        # On shared memory, keeping the first value lets the exit see whether NumPy has changed it too.
        shared = not is_tensor or is_on_shared_memory(argument)
        if self.loans is None:
            self.loans = []
        self.loans.append((argument, fresh, without_axis, value if shared else None, write_back, None))
        return fresh

    def leased(self, argument, axis):
        """The stand-in for a large tensor that is mapped along ``axis``, or None if it needs an ordinary one."""
        if not isinstance(argument, Ref):
            return None
        cdef Ref ref = <Ref>argument
        if (ref.value.size if ref.root is None else ref.path.size) < large:
            return None
        axis = axis_index("vmap: in_axes", axis, path_of(ref).ndim)
        cdef Lease lease = new_lease(self.trace, ref, axis)
        if lease is None:
            return None
        self.saw_tensor = True
        empty = vacancy(abstract(lease.path.dims, lease.path.ndim, lease.value.type), lease)
        lease.ref = self.stand_in(argument, wrap(self.trace, empty, None, 1), True, axis)
        self.loans[-1] = (argument, lease.ref, axis, None, True, lease)
        return lease.ref

    def narrow(self, first_of):
        """Let each mapped stand-in stand for ``first_of(argument, axis)`` from now on."""
        for i, (argument, fresh, axis, first, write_back, lease) in enumerate(self.loans or ()):
            if lease is not None and (<Lease>lease).ref is not None:
                lease.close()
            self.loans[i] = (first_of(argument, axis), fresh, axis, first, write_back, None)

    def drop_writes(self):
        """Leave the arguments as they were, whatever the function has written."""
        self.narrow(lambda argument, _: argument)
        self.loans = [(*each[:4], False, None) for each in self.loans or ()]

    cpdef object copy_of(self, Nest nest, tree, list stand_ins):
        """What the function gets for ``tree``, of which ``nest`` was made."""
        copy, self.primals = nest.rebuilt(stand_ins), tree
        if nest.mutable:
            self.copies = nest.branches(copy)
            self.originals = nest.branches(tree) if nest.has_records else None
        return copy

    cpdef pass_on_edits(self):
        """Once the trace has ended, change the caller's dataclasses as the function changed its copies."""
        copies, originals, others = self.copies, self.originals, self.others
        self.copies = self.originals = self.others = None
        if copies is None or not is_edited(copies):
            return
        warn_of_lost_edits(self.name, copies)
        if originals is not None:
            edits = Edits(copies)
            edits.apply(self.name, originals, [as_for_caller(self, leaf) for leaf in edits.leaves], others)

    def __enter__(self):
        self.state.depth += 1
        return self

    def __exit__(self, kind, _error, _traceback):
        self.leave(kind is not None)

    cdef int leave(self, bint failed) except -1:
        cdef list loans = self.loans
        self.state.depth -= 1
        self.loans = None
        try:
            return end_loans(self, loans, failed)
        finally:
            for each in loans or ():
                if (<tuple>each)[5] is not None:
                    (<Lease>(<tuple>each)[5]).settle(False)


cdef int end_loans(Boundary call, list loans, bint failed) except -1:
    cdef Loan loan
    cdef list writes = None
    cdef tuple each
    cdef bint shared = False
    try:
        for each in loans or ():
            argument, fresh, detail, first, write_back, lease = each
            loan = (<Ref>fresh).origin.loan
            loan.close()
            if loan.written and not loan.broken:
                writes = writes or []
                if lease is not None and (<Lease>lease).ref is not None:
                    writes.append((argument, lease, detail))
                else:
                    writes.append((argument, read(<Ref>fresh) if write_back else None, detail))
            elif lease is not None:     # so that another argument on the same root can be written in place
                (<Lease>lease).settle(False)
            shared |= first is not None
    finally:
        finish(call.trace)
        others, function, primals = call.others, call.function, call.primals
        call.function = call.primals = None
        if call.originals is None:
            call.others = None
    if shared and not failed and (writes or may_overlap(others)):
        check_alone(call.name, loans, call.restore or without_trace, others, primals, function)
    if writes:
        write_all(writes, call.restore or without_trace)
    return 0


cdef int write_all(list writes, object restore) except -1:
    for argument, value, detail in writes:
        if type(value) is Lease:
            (<Lease>value).settle(True)
        elif value is not None:
            in_place = isinstance(argument, Ref) or shareable(argument)
            (as_tensor(argument) if in_place else argument)[...] = hold(restore(value, detail))
        elif isinstance(argument, Ref) and not is_on_shared_memory(argument):
            touch(<Ref>argument)
    return 0


cdef int touch(Ref argument) except -1:
    # A write that changes nothing, but makes the outer transform that has the ndarray look for a second route.
    active = recorder()
    before = read(root_of(argument)) if active is not None and active.tracing else None
    argument[...] = hold(read(argument))
    if before is not None:
        active.note_touch(before, read(root_of(argument)))
    return 0


cdef object as_for_caller(Boundary call, object leaf):
    if call.saw_tensor or not isinstance(leaf, Ref) or call.trace not in followers(owner_of(<Ref>leaf)):
        return leaf
    return as_numpy(hold(current(read(<Ref>leaf)), (<Ref>leaf).scalar))


def without_trace(Value value not None, _detail):
    return current(value)


cdef bint may_overlap(object arguments) except -1:
    # Whether the memory that two of them share with NumPy spans the same addresses.
    cdef list arrays = on_numpys_memory([], arguments, 0)
    cdef Py_ssize_t i
    if len(arrays) < 2:
        return False
    cdef list spans = [span_of(each) for each in arrays]
    spans.sort()
    for i in range(1, len(spans)):
        if spans[i][0] < spans[i - 1][1]:
            return True
    return False


cdef list on_numpys_memory(list found, object item, int depth):
    if type(item) is tuple:
        if depth < DEEPEST and len(<tuple>item) <= LONGEST:
            for child in <tuple>item:
                on_numpys_memory(found, child, depth + 1)
    elif isinstance(item, (tuple, list, dict)):
        if depth < DEEPEST and 0 < len(item) <= LONGEST:
            for child in item.values() if isinstance(item, dict) else item:
                on_numpys_memory(found, child, depth + 1)
    elif isinstance(item, cnp.ndarray) or (isinstance(item, Ref) and is_on_shared_memory(item)):
        found.append(item)
    return found


cdef tuple span_of(object array):
    cdef char* low
    cdef char* high
    cdef Py_ssize_t reach
    cdef int i
    if isinstance(array, Ref):
        extent(owner_of(<Ref>array).value, &low, &high)
    else:
        low = cnp.PyArray_BYTES(<cnp.ndarray>array)
        high = low + cnp.PyArray_ITEMSIZE(<cnp.ndarray>array)
        for i in range(cnp.PyArray_NDIM(<cnp.ndarray>array)):
            reach = (cnp.PyArray_DIM(<cnp.ndarray>array, i) - 1) * cnp.PyArray_STRIDE(<cnp.ndarray>array, i)
            low, high = low + min(reach, 0), high + max(reach, 0)
    return <size_t>low, <size_t>high


cdef int check_alone(str name, list loans, object restore, object others, object primals, object function) except -1:
    # Refs notice a second route to the same root. Memory shared with NumPy has to be compared.
    cdef Value first
    cdef Loan loan
    cdef list lent = [], wrote = []
    cdef set written = set(), public = set()
    cdef bint clash = False
    for argument, fresh, detail, value, write_back, _ in loans:
        loan = (<Ref>fresh).origin.loan
        if value is None or loan.broken:
            continue
        first = restore(value, detail)
        if first.level or is_followed(first):
            continue    # an outer transform has the memory, and will look
        lent.append(argument)
        changed = not has_contents(shared_memory(argument), first)
        if changed and loan.written:
            if write_back:
                raise overlap_error(name)
            clash = True
        if changed or loan.written:
            written.add(id(argument))
        if loan.written:
            wrote.append(argument)
            if write_back:
                public.add(id(argument))
    if not written:
        return 0
    reached = everything_in(others)
    if is_overlapped(reached, written):
        if is_overlapped(reached, public) or is_overlapped(lent, written):
            raise overlap_error(name)
        if is_passed_again([each for each in lent if id(each) in written], others, primals):
            raise overlap_error(name)
    elif not clash:
        if not wrote or not is_overlapped(wrote + arrays_within_reach(function), written):
            return 0
    warn_of_second_name(name)
    return 0


cdef object overlap_error(str name):
    return ValueError(
        f"{name}: the function wrote an argument that shares memory with another array that it uses; pass a copy"
    )


cdef bint is_passed_again(list written, object others, object primals) except -1:
    # Whether an argument that is not differentiated, and is in no container, has just the elements of a written one.
    cdef list direct = []
    for group in others:
        if isinstance(group, (tuple, list, dict)):
            direct.extend(group.values() if isinstance(group, dict) else group)
    identities = [id(each) for each in direct]
    for each in written if primals is None else primals:
        if id(each) in identities:
            del direct[identities.index(id(each))]
            identities.remove(id(each))
    for each in direct:
        if (memory := shared_memory(each)) is not None:
            for argument in written:
                if have_same_elements(memory, shared_memory(argument)):
                    return True
    return False


cdef bint is_overlapped(list reached, set written) except -1:
    found = [(id(leaf), memory) for leaf in reached if (memory := shared_memory(leaf)) is not None]
    return any_shared([each[1] for each in found], {i for i, each in enumerate(found) if each[0] in written})


cdef bint has_contents(object memory, Value value) except -1:
    return np.array_equal(memory, peek(concrete(value)), equal_nan=True)


cdef object shared_memory(object leaf):
    if isinstance(leaf, Ref):
        return np.asarray(leaf) if is_on_shared_memory(leaf) else None
    return leaf if isinstance(leaf, cnp.ndarray) else None


cpdef bint is_ndarray(leaf) except -1:
    return root_of(<Ref>leaf).for_ndarray if isinstance(leaf, Ref) else isinstance(leaf, cnp.ndarray)


cpdef bint is_scalar(leaf) except -1:
    return (<Ref>leaf).scalar if isinstance(leaf, Ref) else not isinstance(leaf, cnp.ndarray)


cpdef Value output_value(str name, leaf):
    if not isinstance(leaf, ARRAYS):
        raise TypeError(f"{name}: the function must return arrays or numbers, not {type(leaf).__name__}")
    cdef Value value = operand(leaf)
    if type(value) is Deferred and value.data == NULL and not getattr((<Deferred>value).recorder, "running", True):
        force(value)    # which raises: it has escaped from a recording, and so from the transform
    return retain(value)


cpdef Value differentiable(str name, Value value):
    if value is None or not is_inexact(value.type):
        raise TypeError(
            f"{name}: cannot differentiate with respect to {getattr(value, 'dtype', None)} data; pass floats, as in "
            f"1.0 or x.astype(float), or leave this argument out of argnums"
        )
    return value


cdef inline bint is_like(Value value, Value model) noexcept:
    return value.type == model.type and value.device == model.device and not value.weak and sharded.engine is None


cpdef Value seed_for(str what, given, Value model):
    """A tangent or cotangent that the caller gave for ``model``, checked and in its dtype."""
    cdef Value value = retain(operand(given))
    if model is None:
        raise TypeError("a seed needs a model")
    if not same_shape(value, model):
        raise ValueError(f"{what} has shape {value.shape} where {model.shape} is needed")
    if is_complex(value.type) and not is_complex(model.type):
        raise TypeError(f"{what} is {value.dtype} where {model.dtype} is needed")
    return value if is_like(value, model) else fit(value, model)


def keep_python_under_jit():
    """Tell a ``jit`` that is recording that another transform would learn too little from its operations."""
    active = recorder()
    if active is not None and active.tracing:
        active.has_rules = True
