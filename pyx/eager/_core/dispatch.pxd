cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF

from eager._core.value cimport Value


cdef extern from "Python.h":
    PyObject** items "PySequence_Fast_ITEMS"(object)

# What a reverse rule needs of an operand or of the result.
cdef enum:
    NOTHING, SHAPE, DATA

cdef enum:
    RESULT = -1

cdef enum:
    STANDING = 2    # the level of the tape that `backward()` uses: above sharding, and beneath every transform


cdef class Pull:
    # One recorded operation, as its reverse rule sees it.
    cdef PyObject** operands    # as `saves` asked for them; a wanted operand always has its shape
    cdef int count
    cdef object result
    cdef object params

    cdef bint wants(self, int index) noexcept

    # Adds to an operand's cotangent, summing over broadcast axes and casting as needed.
    cdef int give(self, int index, Value cotangent) except -1

    # Removes an operand's cotangent so far, so that a rule can update it in place and give it back.
    cdef Value take(self, int index)
    cdef bint has(self, int index) noexcept
    cdef Value summed_to(self, Value cotangent, const Py_ssize_t* dims, int ndim)


cdef class Refinement:
    # What a differentiating trace knows of a primitive beyond the chain rule. It may replace the followed result.
    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result)


cdef class Primitive:
    cdef readonly str name
    cdef readonly bint differentiable
    cdef readonly bint reversible       # it has a reverse rule of its own, and need not be decomposed
    cdef readonly bint launches         # it runs a kernel, unlike a view
    cdef public bint checks_data        # its kernel may raise, depending on the elements
    cdef public bint writes             # its result is its first operand with some elements changed
    cdef public bint distributes        # its result may be sharded though its operands are not
    cdef bint keeps_result
    cdef public Refinement refinement
    cdef readonly int linear            # it is linear in this many leading operands together; -1 for all

    # Validates, and returns an abstract value for the result, or a tuple of them.
    cdef object deduce(self, PyObject** operands, int count, object params)

    # Computes on dense operands. With `donate`, no one else will read the first operand's Value.
    cdef object run(self, PyObject** operands, int count, object params, bint donate)

    cdef bint can_fail(self, PyObject** operands) except -1

    # `active` has a bit for each of the first 64 operands that gets a cotangent.
    cdef int saves(self, int slot, unsigned long long active) except -1

    # The caller owns one reference to `cotangent`; if that is the only one, the rule may donate it.
    cdef int pull(self, Pull step, object cotangent) except -1


cdef class Trace:
    # One call of a transform.
    cdef readonly Py_ssize_t level
    cdef readonly bint alive
    cdef readonly bint differentiates
    cdef ThreadState state
    cdef list refs                     # older refs that hold its wrappers in the overlay

    cdef object process(self, Primitive primitive, PyObject** operands, int count, object params, bint donate)


@cython.no_gc
cdef class Wrapper(Value):
    # A value that a transform is following: Tracked, Dual or Batched, according to its trace.
    cdef readonly Trace trace
    cdef readonly Value inner
    cdef readonly Value extra           # the tape's node, or the tangent
    cdef object lineage                 # how it came from a root; see roots.pyx


cdef class Recorder:
    # Takes the place of the kernels in one thread.
    cdef readonly bint tracing          # it records a Block, so there is no data to read
    cdef readonly Py_ssize_t level      # unless 0, refs born before this level are replaced by stand-ins
    cdef readonly bint captures         # and the values of older transforms and recordings become its inputs
    cdef readonly bint gave_way         # it has ended early, and `outer` serves in its place
    cdef public Recorder outer
    cdef dict stand_ins

    cdef object record(self, Primitive primitive, PyObject** operands, int count, object params, bint donate)
    cpdef int flush(self) except -1
    cdef int supply(self, Value value) except -1


@cython.final
@cython.no_gc
cdef class Deferred(Wrapper):
    # A recorded result, of level 0. A flush gives it data, and it is a dense value from then on. If its recording gives
    # way to plain Python, it becomes the wrapper of a finished trace, around what it stood for.
    cdef Recorder recorder
    cdef Py_ssize_t number
    cdef public object layout           # under `jit`, how it will be sharded


@cython.final
cdef class ThreadState:
    cdef dict overlay
    cdef public bint muted              # no profile sees its kernels
    cdef Recorder recorder
    cdef public list regions            # for each open `fuse`, whether it started the recorder
    cdef public list maps               # the running calls of vmap, outermost first
    cdef public int depth               # how many calls of transforms are running
    cdef public object creator          # makes new tensors sharded, or None


@cython.final
cdef class Switch:
    # What a block of `enable_grad` or `no_grad` does to the reading of tensors.
    cdef readonly Trace tape            # the standing tape, if it records
    cdef readonly Primitive stop        # otherwise this, unless None, stops the derivatives up to `level`
    cdef readonly Py_ssize_t level


# The newest level. A ref made now is inside every trace up to it.
cdef Py_ssize_t newest_level

# How many profiles, inspectors and recorders are open in any thread; `general_route` counts too. See shortcuts.pxd.
cdef int observers

cpdef ThreadState thread_state()
cpdef object inspector()
cpdef Switch gradient_switch()
cpdef bint is_grad_enabled() except -1
cpdef bint in_transform() except -1
cpdef bint is_profiled() except -1
cpdef Recorder recorder()
cpdef Recorder swap_recorder(Recorder new)

# Makes a value of level 0 dense, or else a finished trace's wrapper.
cdef int force(Value value) except -1
cdef object run_observed(Primitive primitive, PyObject** operands, int count, object params, bint donate)
cdef object apply(Primitive primitive, PyObject** operands, int count, object params, bint donate)
cdef object apply_list(Primitive primitive, list operands, object params, bint donate)
cdef Wrapper wrap(Trace trace, Value inner, Value extra, int skip)

# `value` without the wrappers of finished transforms.
cdef Value current(Value value)
cpdef Value dense(Value value)
cpdef int report(str name, int where, double seconds) except -1
cdef int mixed_devices(Primitive primitive, int first, int second) except -1
cpdef bint is_differentiated(Value value) except -1
cdef list as_list(PyObject** operands, int count)
cdef int expect(Primitive primitive, int count, int low, int high) except -1


cdef inline void put(list fresh, Py_ssize_t index, object item) noexcept:
    # Fills a slot of a list from PyList_New.
    Py_INCREF(item)
    items(fresh)[index] = <PyObject*>item


cdef inline Value apply1(Primitive primitive, Value x, object params):
    cdef PyObject* operands[1]
    operands[0] = <PyObject*>x
    return <Value>apply(primitive, operands, 1, params, False)


cdef inline Value apply2(Primitive primitive, Value x, Value y, object params, bint donate):
    cdef PyObject* operands[2]
    operands[0] = <PyObject*>x
    operands[1] = <PyObject*>y
    return <Value>apply(primitive, operands, 2, params, donate)
