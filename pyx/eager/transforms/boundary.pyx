"""What every transform does at its edge: fresh cells for arguments, and writing them back."""

cimport numpy as cnp

cimport eager._core.sharded as sharded
from eager._core.cell cimport Cell, Loan, finish, new_root, read, root_of, stand_in as new_stand_in
from eager._core.convert cimport as_tensor, hold, operand
from eager._core.dispatch cimport concrete, current, recorder, thread_state
from eager._core.host cimport peek, shareable
from eager._core.layout cimport is_complex, is_inexact
from eager._core.memory cimport retain
from eager._core.traits cimport is_on_shared_memory
from eager._core.trees cimport leaves
from eager._core.value cimport same_shape

import numpy as np

from eager._core.tape import fit
from eager._core.tensor import Tensor
from eager._core.traits import logical_strides

cnp.import_array()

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
        """A fresh cell that holds ``value`` and that the function gets in place of ``argument``."""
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
        fresh = new_stand_in(value, argument if is_tensor and write_back else None, strides, readonly)
        fresh.for_ndarray = is_ndarray(argument)
        if write_back:
            # On shared memory, keeping the first value lets the exit see whether NumPy has changed it too.
            shared = not is_tensor or is_on_shared_memory(argument)
            self.loans.append((argument, fresh, without_axis, value if shared else None))
        return fresh

    def __enter__(self):
        self.state.depth += 1
        return self

    def __exit__(self, *exception):
        cdef Loan loan
        cdef list writes = [], loans = self.loans
        self.state.depth -= 1
        self.loans = []
        try:
            for argument, fresh, detail, first in loans:
                loan = (<Cell>fresh).origin.loan
                loan.close()
                if loan.written and not loan.broken:
                    writes.append((argument, read(<Cell>fresh), detail, first))
        finally:
            finish(self.trace)
            others, self.others = self.others, None
        restore = self.restore or without_trace
        for argument, _, detail, first in writes:
            if first is not None:
                check_alone(self.name, argument, restore(first, detail), others)
        for argument, value, detail, _ in writes:
            in_place = isinstance(argument, Cell) or shareable(argument)
            (as_tensor(argument) if in_place else argument)[...] = hold(restore(value, detail))


def without_trace(Value value not None, _detail):
    return current(value)


cdef int check_alone(str name, object written, Value first, object others) except -1:
    # Cells notice a second route to the same root. Memory shared with NumPy has to be compared.
    memory = shared_memory(written)
    if memory is None or first.level:
        return 0
    arrays = [shared_memory(leaf) for leaf in leaves(others)]
    overlaps = sum([array is not None and np.shares_memory(memory, array) for array in arrays]) > 1
    if overlaps or not np.array_equal(memory, peek(concrete(first)), equal_nan=True):
        raise ValueError(
            f"{name}: the function wrote an argument that shares memory with another array that it uses; pass a copy"
        )
    return 0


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
