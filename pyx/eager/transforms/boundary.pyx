"""What every transform does at its edge: fresh cells for arguments, and writing them back."""

cimport numpy as cnp

cimport eager._core.sharded as sharded
from eager._core.cell cimport Cell, Loan, finish, new_root, owner_of, read, root_of, stand_in as new_stand_in
from eager._core.convert cimport as_tensor, hold, operand
from eager._core.dispatch cimport concrete, current, recorder, thread_state
from eager._core.host cimport peek, shareable
from eager._core.layout cimport is_complex, is_inexact
from eager._core.memory cimport retain
from eager._core.traits cimport is_on_shared_memory
from eager._core.trees cimport is_edited
from eager._core.value cimport extent, same_shape

import numpy as np

from eager._core.convert import as_numpy
from eager._core.dispatch import is_followed
from eager._core.edits import Edits
from eager._core.frames import warn
from eager._core.overlap import any_shared
from eager._core.records import everything_in
from eager._core.tape import fit
from eager._core.tensor import Tensor
from eager._core.traits import followers, logical_strides
from eager.transforms.reach import arrays_within_reach

cnp.import_array()

# Every call with an ndarray looks through its arguments, but not into a data set or a list that holds itself.
cdef enum:
    LONGEST = 10000
    DEEPEST = 8

ARRAYS = (Tensor, np.ndarray, int, float, complex, np.number, np.bool_)


cdef class Boundary:
    """A ``with`` block around one call of a transformed function. Leaving it ends the trace.

    ``restore(value, detail)`` turns a stand-in's last value into what its argument should now hold. By default it
    takes the finished trace off.
    """

    def __cinit__(self):
        self.loans = []
        self.state = thread_state()

    def __init__(self, str name not None, Trace trace not None, restore=None):
        self.name, self.trace, self.restore = name, trace, restore

    cpdef Value value_of(self, argument):
        """The value to wrap for a leaf of the arguments."""
        if isinstance(argument, Cell):
            self.saw_tensor = True
        elif not isinstance(argument, ARRAYS):
            raise TypeError(f"{self.name}: expected a tensor, an ndarray or a number, not {type(argument).__name__}")
        return retain(operand(argument))

    cpdef object stand_in(self, argument, Value value, bint write_back, without_axis=None):
        """A fresh cell that holds ``value`` and that the function gets in place of ``argument``.

        Without ``write_back``, what the function writes into it stays private.
        """
        cdef bint is_tensor = isinstance(argument, Cell), readonly
        cdef Cell fresh
        if value is None:
            raise TypeError("a stand-in needs a value")
        if value.ndim == 0 and (without_axis is not None or is_scalar(argument)):
            return new_root(retain(value), True)
        if is_tensor:
            readonly = (<Cell>argument).readonly
            plain = (<Cell>argument).root is None and (<Cell>argument).origin is None and without_axis is None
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
        self.loans.append((argument, fresh, without_axis, value if shared else None, write_back))
        return fresh

    cpdef object copy_of(self, Nest nest, tree, list stand_ins):
        """What the function gets for ``tree``, of which ``nest`` was made."""
        copy = nest.rebuilt(stand_ins)
        if nest.mutable:
            self.copies = (nest.branches(tree), nest.branches(copy))
        return copy

    cpdef pass_on_edits(self):
        """Once the trace has ended, change the caller's containers as the function changed its copies."""
        copies, self.copies = self.copies, None
        others, self.others = self.others, None
        if copies is not None and is_edited(copies[1]):
            edits = Edits(copies[1])
            edits.apply(self.name, copies[0], [as_for_caller(self, leaf) for leaf in edits.leaves], others)

    def __enter__(self):
        self.state.depth += 1
        return self

    def __exit__(self, *exception):
        cdef Loan loan
        cdef list writes = [], shared = None, loans = self.loans
        self.state.depth -= 1
        self.loans = []
        try:
            for argument, fresh, detail, first, write_back in loans:
                loan = (<Cell>fresh).origin.loan
                loan.close()
                if loan.written and not loan.broken:
                    writes.append((argument, read(<Cell>fresh) if write_back else None, detail))
                if first is not None and not loan.broken:
                    shared = shared or []
                    shared.append((argument, first, detail, loan.written))
        finally:
            finish(self.trace)
            others, function, self.function = self.others, self.function, None
            if self.copies is None:
                self.others = None
        restore = self.restore or without_trace
        if shared and exception[0] is None and (writes or may_overlap(others)):
            check_alone(self.name, shared, restore, others, function)
        for argument, value, detail in writes:
            if value is not None:
                in_place = isinstance(argument, Cell) or shareable(argument)
                (as_tensor(argument) if in_place else argument)[...] = hold(restore(value, detail))
            elif isinstance(argument, Cell) and not is_on_shared_memory(argument):
                # This changes nothing, but makes the outer transform that has the ndarray look for a second route.
                argument[...] = hold(read(<Cell>argument))


cdef object as_for_caller(Boundary call, object leaf):
    if call.saw_tensor or not isinstance(leaf, Cell) or call.trace not in followers(owner_of(<Cell>leaf)):
        return leaf
    return as_numpy(hold(current(read(<Cell>leaf)), (<Cell>leaf).scalar))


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
    if isinstance(item, cnp.ndarray) or (isinstance(item, Cell) and is_on_shared_memory(item)):
        found.append(item)
    elif isinstance(item, (tuple, list, dict)) and depth < DEEPEST and 0 < len(item) <= LONGEST:
        for child in item.values() if isinstance(item, dict) else item:
            on_numpys_memory(found, child, depth + 1)
    return found


cdef tuple span_of(object array):
    cdef char* low
    cdef char* high
    cdef Py_ssize_t reach
    cdef int i
    if isinstance(array, Cell):
        extent(owner_of(<Cell>array).value, &low, &high)
    else:
        low = cnp.PyArray_BYTES(<cnp.ndarray>array)
        high = low + cnp.PyArray_ITEMSIZE(<cnp.ndarray>array)
        for i in range(cnp.PyArray_NDIM(<cnp.ndarray>array)):
            reach = (cnp.PyArray_DIM(<cnp.ndarray>array, i) - 1) * cnp.PyArray_STRIDE(<cnp.ndarray>array, i)
            low, high = low + min(reach, 0), high + max(reach, 0)
    return <size_t>low, <size_t>high


cdef int check_alone(str name, list shared, object restore, object others, object function) except -1:
    # Cells notice a second route to the same root. Memory shared with NumPy has to be compared.
    cdef Value first
    cdef set written = set()
    cdef bint clash = False, wrote = False
    for argument, value, detail, is_written in shared:
        first = restore(value, detail)
        if first.level or is_followed(first):
            continue    # an outer transform has the memory, and will look
        changed = not has_contents(shared_memory(argument), first)
        clash |= changed and is_written
        wrote |= is_written
        if changed or is_written:
            written.add(id(argument))
    if clash or (written and is_overlapped(everything_in(others), written)):
        raise ValueError(
            f"{name}: the function wrote an argument that shares memory with another array that it uses; pass a copy"
        )
    # A container may well hold the argument without the function's using it, as in `f(**params | {"w": w})`.
    named = arrays_within_reach(function, in_containers=False) if wrote else None
    if named and is_overlapped([each[0] for each in shared if each[3]] + named, written):
        warn(
            f"{name}: the function wrote an argument whose memory it also names as an outer array, and does not see "
            f"the write through that name; pass a copy"
        )
    return 0


cdef bint is_overlapped(list reached, set written) except -1:
    found = [(id(leaf), memory) for leaf in reached if (memory := shared_memory(leaf)) is not None]
    return any_shared([each[1] for each in found], {i for i, each in enumerate(found) if each[0] in written})


cdef bint has_contents(object memory, Value value) except -1:
    return np.array_equal(memory, peek(concrete(value)), equal_nan=True)


cdef object shared_memory(object leaf):
    if isinstance(leaf, Cell):
        return np.asarray(leaf) if is_on_shared_memory(leaf) else None
    return leaf if isinstance(leaf, cnp.ndarray) else None


cpdef bint is_ndarray(leaf) except -1:
    return root_of(<Cell>leaf).for_ndarray if isinstance(leaf, Cell) else isinstance(leaf, cnp.ndarray)


cpdef bint is_scalar(leaf) except -1:
    return (<Cell>leaf).scalar if isinstance(leaf, Cell) else not isinstance(leaf, cnp.ndarray)


cpdef Value output_value(str name, leaf):
    if not isinstance(leaf, ARRAYS):
        raise TypeError(f"{name}: the function must return arrays or numbers, not {type(leaf).__name__}")
    return retain(operand(leaf))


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
