"""Primitives, transforms' traces, and ``apply``, through which every operation passes."""

cimport cython
from cpython.list cimport PyList_GET_SIZE

cimport eager._core.device as device
cimport eager._core.modes as modes
from eager._core.modes cimport Mode
from eager._core.ownership cimport is_only_owner
from eager._core.value cimport FROM_NDARRAY, FROM_TENSOR, describe_as, device_of, from_number, in_host_memory

from contextlib import nullcontext
from threading import local
from time import perf_counter

cdef object threads = local()
cdef Mode inspectors = Mode("inspector"), profiles = Mode("profile"), switches = Mode("gradients")
cdef int general_routes = 0

newest_level = STANDING


@cython.final
cdef class ThreadState:
    """The modes that one thread is in."""

    def __cinit__(self):
        self.overlay = {}
        self.regions = []
        self.maps = []


cpdef ThreadState thread_state():
    state = getattr(threads, "state", None)
    if state is None:
        state = threads.state = ThreadState()
    return <ThreadState>state


cpdef object inspector():
    """What sees the result of each kernel here, or None."""
    return inspectors.get()


@cython.final
cdef class Switch:
    """Makes the standing tape record, or not."""

    def __cinit__(self, Trace tape=None, Primitive stop=None, level=None):
        self.tape, self.stop, self.level = tape, stop, newest_level if level is None else level

    def opened(self):
        """Its block. Only one that records has to keep operations on the general route."""
        return Observation(switches, self, self.tape is not None)


cpdef Switch gradient_switch():
    """The innermost open one, or None."""
    return <Switch>switches.get() if switches.blocks else None


def gradient_switches():
    return switches.get_all()


cpdef bint is_grad_enabled() except -1:
    """Whether operations are being recorded for ``backward()``, as they are inside ``enable_grad``."""
    cdef Switch switch = gradient_switch()
    return switch is not None and switch.tape is not None


def unrecorded():
    """A block that the standing tape does not see. Unlike ``no_grad``, it leaves the transforms alone."""
    return Switch().opened() if is_grad_enabled() else NO_BLOCK


cdef object NO_BLOCK = nullcontext()


cpdef bint is_profiled() except -1:
    return profiles.innermost() is not None and not thread_state().muted


cpdef Recorder recorder():
    """What is recording this thread's operations, or None. An inspector suspends ``fuse``."""
    cdef Recorder active = thread_state().recorder if observers else None
    return None if inspectors.blocks and active is not None and not active.level and inspector() else active


cpdef Recorder swap_recorder(Recorder new):
    """Make ``new``, which may be None, this thread's recorder, and return the one it replaces."""
    global observers
    cdef ThreadState state = thread_state()
    cdef Recorder old = state.recorder
    while new is not None and new.gave_way:
        new = new.outer
    state.recorder = new
    observers += (new is not None) - (old is not None)
    return old


cdef class Recorder:
    cdef object record(self, Primitive primitive, PyObject** operands, int count, object params, bint donate):
        raise NotImplementedError

    cpdef int flush(self) except -1:
        raise NotImplementedError

    cdef int supply(self, Value value) except -1:
        return self.flush()


@cython.no_gc
cdef class Wrapper(Value):
    """A value that a transform is following."""


@cython.final
@cython.no_gc
cdef class Deferred(Wrapper):
    """A recorded result."""


cdef int force(Value value) except -1:
    # A reference of our own: the flush, here or in another thread, clears the value's.
    cdef Recorder owner = (<Deferred>value).recorder if type(value) is Deferred else None
    if owner is not None:
        owner.supply(value)
    if value.data == NULL and not value.level:
        raise TypeError("this value has no data")
    return 0


def is_sole(list values not None, Py_ssize_t index):
    """Whether the list holds the only reference to that item."""
    item = values[index]
    return is_only_owner(<PyObject*>item, 2)


def is_followed(Value value not None):
    """Whether a transform, ``jit`` included, stands between the value and its data."""
    cdef Recorder owner = (<Deferred>value).recorder if type(value) is Deferred else None
    return value.level > 1 or (owner is not None and owner.tracing)


@cython.final
cdef class Observation:
    # A `with` block that keeps every operation on the general route, where a mode's value can see it.
    cdef Mode mode
    cdef readonly object value
    cdef object setting
    cdef bint observes

    def __cinit__(self, Mode mode not None, value, bint observes=True):
        self.mode, self.value, self.observes = mode, value, observes

    def __enter__(self):
        global observers
        if self.setting is not None:
            raise RuntimeError("this block is already open")
        self.setting = self.mode.set(self.value)
        observers += self.observes

    def __exit__(self, *_exception):
        global observers
        if self.setting is not None:
            self.setting.close()
            self.setting = None
            observers -= self.observes


def profiling(listener):
    """A block in which ``listener(name, device, seconds)`` is called after each kernel."""
    return Observation(profiles, listener)


def inspecting(new):
    """A block in which ``new`` is the inspector."""
    return Observation(inspectors, new)


def require_general_route(bint required):
    """Begin, or end, a stretch in which no thread takes a shortcut or reuses memory."""
    global observers, general_routes
    observers += 1 if required else -1
    general_routes += 1 if required else -1
    modes.general_route = general_routes != 0


def shortcuts_allowed():
    """As in shortcuts.pxd, for a shortcut in Python."""
    return not modes.general_route


cdef Py_ssize_t exits = 0


def exit_count():
    """How often Python has taken the numbers out of a value that a derivative follows, on any thread."""
    return exits


cpdef bint in_transform() except -1:
    """Whether this thread is inside ``grad``, ``jvp``, ``vmap``, ``fuse``, ``jit``, ``enable_grad`` or their kin."""
    return thread_state().depth != 0 or recorder() is not None or is_grad_enabled()


cdef class Pull:
    cdef bint wants(self, int index) noexcept:
        return False

    cdef int give(self, int index, Value cotangent) except -1:
        raise NotImplementedError

    cdef Value take(self, int index):
        raise NotImplementedError

    cdef bint has(self, int index) noexcept:
        return False

    cdef Value summed_to(self, Value cotangent, const Py_ssize_t* dims, int ndim):
        raise NotImplementedError


cdef class Refinement:
    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        raise NotImplementedError


cdef list as_list(PyObject** operands, int count):
    return [None if operands[i] == NULL else <object>operands[i] for i in range(count)]


cdef list as_values(object operands):
    cdef list values = []
    for operand in operands:
        value = operand if isinstance(operand, Value) else from_number(operand)
        if value is None:
            raise TypeError(f"a primitive takes values and Python numbers, not {type(operand).__name__}")
        values.append(value)
    return values


cdef int expect(Primitive primitive, int count, int low, int high) except -1:
    if not low <= count <= high:
        raise TypeError(f"{primitive.name} cannot take {count} operands")
    return 0


cdef class Primitive:
    """An operation on values. It never mutates, and it accepts extra leading axes on every operand.

    A Python subclass defines these, each taking the list of operands first and the parameters last:

    ``infer(operands, params)``
        All validation. Returns the result's ``spec``, or a tuple of them.
    ``axes(operands, params)``
        ``(labels of each operand, labels of the result)`` for the axes it addresses, as in einsum.
        ``*`` marks an axis that must be whole.
    ``kernel(operands, params)``
        Computes on dense values, on their device. Its result shares no memory with its operands.
    ``jvp(operands, result, tangents, params)``, ``vjp(operands, result, cotangent, wanted, params)``
        The derivative. An absent tangent, and an unwanted or zero cotangent, is None. ``vjp`` gets the
        result only if the class sets ``saves_result``, and only the specs of its ``linear`` operands.
    ``decompose(operands, params)``
        The same operation in other primitives, used in place of a missing ``kernel``, ``jvp`` or ``vjp``.
    """

    def __init__(self, str name not None, *, bint differentiable=True, int linear=0):
        self.name = name
        self.differentiable = differentiable
        self.linear = linear
        self.launches = True
        self.reversible = hasattr(self, "vjp")
        self.keeps_result = getattr(self, "saves_result", False)

    def __repr__(self):
        return f"<primitive {self.name}>"

    def __call__(self, *operands, params=None, bint donate=False):
        return apply_list(self, as_values(operands), params, donate)

    def result_spec(self, operands, params=None):
        """Validate a call and describe its result, without running it."""
        cdef list values = as_values(operands)
        return self.deduce(items(values), PyList_GET_SIZE(values), params)

    def compute(self, *operands, params=None):
        """Run the kernel as a step of another kernel: no recorder and no profile sees it."""
        cdef list values = as_values(operands)
        for value in values:
            if (<Value>value).data == NULL:
                raise TypeError("a kernel takes dense values")
        return self.run(items(values), PyList_GET_SIZE(values), params, False)

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Value each
        inferred = self.infer(as_list(operands, count), params)
        for each in inferred if type(inferred) is tuple else (inferred,):
            each.device = device_of(operands, count)
        return inferred

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        values = as_list(operands, count)
        self.infer(values, params)
        return (self.kernel if hasattr(self, "kernel") else self.decompose)(values, params)

    cdef bint can_fail(self, PyObject** operands) except -1:
        return self.checks_data

    cdef int saves(self, int slot, unsigned long long active) except -1:
        if slot == RESULT:
            return DATA if self.keeps_result else NOTHING
        return SHAPE if self.linear < 0 or slot < self.linear else DATA

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef int i
        wanted = [step.wants(i) for i in range(step.count)]
        cotangents = self.vjp(as_list(step.operands, step.count), step.result, cotangent, wanted, step.params)
        for i in range(step.count):
            if wanted[i] and cotangents[i] is not None:
                step.give(i, cotangents[i])
        return 0


cdef class Trace:
    """One call of a transform. A Python subclass defines ``interpret``."""

    def __cinit__(self):
        global newest_level
        newest_level += 1
        self.level = newest_level
        self.alive = True
        self.state = thread_state()
        self.refs = []

    def __init__(self, *, bint differentiates):
        self.differentiates = differentiates

    def owns(self, value):
        """Whether ``value`` is one of this trace's wrappers."""
        return type(value) is Wrapper and (<Wrapper>value).trace is self

    def wrap(self, Value inner not None, Value extra=None, *, int hidden_axes=0, bint weak=False):
        """A wrapper that looks like ``inner`` without its first ``hidden_axes`` axes, or like a Python number."""
        if inner.level >= self.level or not 0 <= hidden_axes <= inner.ndim or (weak and hidden_axes < inner.ndim):
            raise ValueError("a transform cannot wrap this value")
        cdef Wrapper wrapper = wrap(self, inner, extra, hidden_axes)
        wrapper.weak |= weak
        return wrapper

    def outlived(self, Wrapper value not None):
        """What a wrapper stands for once this trace has finished."""
        return value.inner

    def reveal(self, Wrapper value not None):
        """The data beneath a wrapper, for an explicit exit such as ``item()``."""
        global exits
        exits += 1
        return value.inner

    def follow_decomposition(self, primitive, list operands not None, params):
        """Differentiate ``decompose``, but take the value from the primitive's own kernel if it has one."""
        result = primitive.decompose(operands, params)
        if not getattr(primitive, "has_kernel", hasattr(primitive, "kernel")) or not self.owns(result):
            return result
        inners = [operand.inner if self.owns(operand) else operand for operand in operands]
        return self.wrap(primitive(*inners, params=params), result.extra)

    def admit(self):
        """Raise if this trace's wrappers cannot be written into a tensor that is older than it."""

    cdef object process(self, Primitive primitive, PyObject** operands, int count, object params, bint donate):
        # Ownership is counted here, before any Python frame holds a reference.
        cdef bint owns_inner = donate, owns_extra = donate
        if donate and (<Value>operands[0]).level == self.level:
            owns_inner = is_only_owner(<PyObject*>(<Wrapper>operands[0]).inner, 1)
            owns_extra = is_only_owner(<PyObject*>(<Wrapper>operands[0]).extra, 1)
        return self.interpret(primitive, as_list(operands, count), params, owns_inner, owns_extra)


cdef Wrapper wrap(Trace trace, Value inner, Value extra, int skip):
    cdef Wrapper wrapper = Wrapper.__new__(Wrapper)
    describe_as(wrapper, inner, skip)
    wrapper.level = trace.level
    wrapper.trace = trace
    wrapper.inner = inner
    wrapper.extra = extra
    return wrapper


cdef Value current(Value value):
    while value.level and not (<Wrapper>value).trace.alive:
        value = (<Wrapper>value).trace.outlived(value)
    return value


def settled(Value value not None):
    """``value`` without the wrappers of finished transforms."""
    return current(value)


cpdef Value dense(Value value):
    """The dense data of a value, on its device. A ``vmap`` or ``jit`` that hides it gives way, or raises."""
    if value is None:
        raise TypeError("expected a value")
    value = current(value)
    while value.data == NULL:
        if value.level:
            value = (<Wrapper>value).trace.reveal(value)
        else:
            force(value)
        value = current(value)
    return value


cpdef bint is_differentiated(Value value) except -1:
    """Whether a live ``grad``, ``vjp`` or ``jvp`` is following the value."""
    while value is not None and value.level:
        if (<Wrapper>value).trace.alive and (<Wrapper>value).trace.differentiates:
            return True
        value = (<Wrapper>value).inner
    return False


cpdef int report(str name, int where, double seconds) except -1:
    """Tell this thread's profiles of a kernel that has run."""
    for listener in profiles.get_all() if is_profiled() else ():
        listener(name, str(device.device_numbered(where)), seconds)
    return 0


cdef object run_observed(Primitive primitive, PyObject** operands, int count, object params, bint donate):
    if not observers or not primitive.launches or primitive.distributes or not is_profiled():
        return primitive.run(operands, count, params, donate)
    device.wait_for(device_of(operands, count))
    start = perf_counter()
    result = primitive.run(operands, count, params, donate)
    cdef Value first = result[0] if type(result) is tuple else result
    device.wait_for(first.device)
    if not first.weak:      # arithmetic on Python numbers is no kernel
        report(primitive.name, first.device, perf_counter() - start)
    return result


cdef int mixed_devices(Primitive primitive, int first, int second) except -1:
    raise ValueError(
        f"{primitive.name}: the tensors are on two devices, {device.device_numbered(first)} and "
        f"{device.device_numbered(second)}; move one with to_device"
    )


cdef int check_devices(Primitive primitive, PyObject** operands, int count) except -1:
    cdef int where = -1, i
    for i in range(count):
        if (<Value>operands[i]).device or ((<Value>operands[i]).role == FROM_TENSOR and (<Value>operands[i]).ndim):
            if where >= 0 and where != (<Value>operands[i]).device:
                mixed_devices(primitive, where, (<Value>operands[i]).device)
            where = (<Value>operands[i]).device
    return 0


cdef object apply_observed(Primitive primitive, PyObject** operands, int count, object params, bint donate):
    cdef Recorder active = recorder()
    cdef int i
    if active is not None:
        return active.record(primitive, operands, count, params, donate)
    for i in range(count):
        force(<Value>operands[i])
    result = run_observed(primitive, operands, count, params, donate)
    if observers and primitive.launches and inspector() is not None:
        inspector().after(primitive, result)
    return result


cpdef bint is_captured(Trace trace) except -1:
    """Whether this thread records the body of a branch or a loop, which takes the trace's wrappers as inputs."""
    cdef Recorder active = recorder()
    return trace is not None and active is not None and active.captures and trace.level < active.level


cdef object apply_wrapped(Primitive primitive, PyObject** operands, int count, object params, bint donate):
    cdef int top = 0, i
    for i in range(1, count):
        if (<Value>operands[i]).level > (<Value>operands[top]).level:
            top = i
    if (<Value>operands[top]).level == 0:
        return apply_observed(primitive, operands, count, params, donate)
    cdef Trace trace = (<Wrapper>operands[top]).trace
    if not trace.alive:
        return apply_list(primitive, [current(<Value>operands[i]) for i in range(count)], params, False)
    if observers and is_captured(trace):
        return apply_observed(primitive, operands, count, params, donate)
    result = trace.process(primitive, operands, count, params, donate)
    if primitive.refinement is None or donate or not trace.differentiates or (<Value>result).level != trace.level:
        return result
    return primitive.refinement.refine(primitive, operands, count, params, <Wrapper>result)


cdef object apply_slowly(Primitive primitive, PyObject** operands, int count, object params, bint donate):
    cdef int roles = 0, i
    if device.several:
        check_devices(primitive, operands, count)
    for i in range(count):
        roles |= (<Value>operands[i]).role
    result = apply_wrapped(primitive, operands, count, params, donate)
    if roles == FROM_NDARRAY:
        for each in result if type(result) is tuple else (result,):
            (<Value>each).role = FROM_TENSOR if (<Value>each).device else FROM_NDARRAY
    return result


cdef object apply(Primitive primitive, PyObject** operands, int count, object params, bint donate):
    cdef int i
    for i in range(count):
        if not in_host_memory(<Value>operands[i]) or (<Value>operands[i]).role == FROM_NDARRAY:
            return apply_slowly(primitive, operands, count, params, donate)
    if observers:
        return apply_observed(primitive, operands, count, params, donate)
    return primitive.run(operands, count, params, donate)


cdef object apply_list(Primitive primitive, list operands, object params, bint donate):
    return apply(primitive, items(operands), PyList_GET_SIZE(operands), params, donate)
