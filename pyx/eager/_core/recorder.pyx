"""The recorder: operations become nodes, and a flush runs them through a plan cached by their structure."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.string cimport memcpy

cimport eager._core.pool as pool
cimport eager._core.sharded as sharded
from eager._core.device cimport check_holds
from eager._core.dispatch cimport (
    Deferred, Primitive, Recorder, Trace, as_list, current, dense, force, inspector, items, recorder, run_observed,
    swap_recorder, thread_state,
)
from eager._core.host cimport plain
from eager._core.layout cimport INT64
from eager._core.memory cimport retain
from eager._core.ownership cimport has_private_memory, is_only_owner
from eager._core.ref cimport Ref, hand_over
from eager._core.replay cimport Plan
from eager._core.sharded cimport SHARDED, layout_of
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.storage cimport forget_snapshot, references
from eager._core.value cimport WEAK, Value, describe_as, is_shared

import gc

from eager._core.frames import origin, users_line
from eager._core.replay import SPOILED
from eager._core.storage import reclaimers
from eager._core.value import spec


cdef extern from "<unistd.h>" nogil:
    int usleep(unsigned int)

cdef enum:
    LONGEST_FLUSH = 2048    # nodes; it bounds what a long region holds and what one plan costs to make
    # A recording keeps its inputs alive. It is flushed once they come to this many bytes and many times the largest.
    MOST_BYTES = 48 << 20
    MANY_INPUTS = 8
    SMALL_INPUT = 8 << 10   # bytes that are not worth counting, since the number of nodes bounds their sum


@cython.final
@cython.no_gc
cdef class Entry:
    # One recorded operation. One with several results is followed by an entry for each, with no primitive.
    cdef Primitive primitive
    cdef object params
    cdef list operands
    cdef Deferred result
    cdef object fallible    # False, True, or under `jit` the user's line


cpdef Deferred type_of(Value value):
    """All that a Block knows of a value: its shape, dtype, device, weakness and sharding."""
    if value is None:
        raise TypeError("only a value has a type")
    cdef Deferred found = Deferred.__new__(Deferred)
    describe_as(found, value, 0)
    found.number = -1
    if sharded.engine is not None and (layout := layout_of(value)) is not None:
        found.layout = layout.seen_with(value.ndim) if value.level > SHARDED else layout
    return found


def new_type(shape, dtype, int device=0, bint weak=False, layout=None):
    cdef Deferred found = type_of(spec(shape, dtype, device))
    found.weak, found.layout = WEAK if weak and not found.ndim and not device else 0, layout
    return found


def recorders():
    """The thread's recorder, and then those whose values it captures, innermost first."""
    cdef list found = []
    active = recorder()
    while active is not None:
        found.append(active)
        active = active.outer if active.captures else None
    return found


cdef class Recording(Recorder):
    """Records one thread's operations.

    A subclass defines ``plan_for(key, describe)``, or ``reveal(value)`` if it is tracing. If it is ``isolated``,
    it defines ``value_for(root)``: the value that the function sees in a ref older than the recording. One that
    ``captures`` makes an input of each value that it meets from an older transform or recording.
    """

    cdef readonly bint shards   # it has recorded a sharded value
    cdef bint failed            # its last flush raised
    cdef public list captors    # the outer recordings of `jit` whose values it met in something that is no tensor
    cdef readonly dict captured     # by the id of each such value: it, and what takes its place
    cdef public object guard_integers   # unless None, it sees each operation on a recorded Python int
    cdef Trace span             # which gives it its level
    cdef list entries
    cdef set counted            # the addresses of the storages that the entries keep,
    cdef Py_ssize_t kept_bytes  # their sum
    cdef Py_ssize_t largest     # and the largest of them
    cdef void* flusher
    cdef unsigned int flusher_generation

    def __cinit__(self):
        self.entries = []
        self.stand_ins = {}

    def __init__(self, *, bint tracing, bint isolated, bint captures=False):
        self.tracing, self.captures = tracing, captures
        self.captured = {} if captures else None
        self.span = Trace(differentiates=False) if isolated else None
        self.level = self.span.level if isolated else 0

    @property
    def length(self):
        """How many operations it holds."""
        return len(self.entries)

    cdef int supply(self, Value value) except -1:
        if not self.tracing:
            return self.flush()
        self.reveal(value)
        return 0

    def fill(self, Value own not None, Value found not None):
        """Give one of its results the data that it has in every call."""
        if not self.owns(own) or found.data == NULL or (own.shape, own.type) != (found.shape, found.type):
            raise ValueError("only a recorded result can be filled, and only with dense data of its type")
        fill(<Deferred>own, found)

    def give_way(self, list held not None, list values not None):
        """End early. The ``held`` results stand for these values, and older refs take their stand-ins' place."""
        cdef Deferred own
        if self.span is None or not all([self.owns(each) for each in held]):
            raise ValueError("only an isolated recording can give way, and only with its own results")
        self.gave_way, self.span.alive = True, False
        for own, value in zip(held, values, strict=True):
            own.inner, own.trace, own.level, own.recorder = <Value?>value, self.span, self.level, None
        swap_recorder(recorder())
        for root, stand_in in self.stand_ins.values():
            hand_over(<Ref>stand_in, <Ref>root)

    def bindings(self):
        """``(older root, its stand-in)`` for each that the function has reached, in that order."""
        return list(self.stand_ins.values())

    def rebind(self, root, stand_in):
        """Show the function this ref in place of an older root."""
        self.stand_ins[id(<Ref?>root)] = (root, <Ref?>stand_in)

    def unbind(self, root):
        del self.stand_ins[id(root)]

    def definition(self, Value value not None):
        """``(primitive, params, operands)`` of a value that it has recorded, or None for any other."""
        cdef Entry entry
        if self.tracing and self.owns(value) and 0 <= (<Deferred>value).number < len(self.entries):
            entry = self.entries[(<Deferred>value).number]
            return entry.primitive, entry.params, entry.operands[:]

    cpdef bint owns(self, Value value) except -1:
        return type(value) is Deferred and (<Deferred>value).recorder is self

    cpdef Deferred placeholder(self, Value model, layout=None):
        """An input with the shape and dtype of ``model``, sharded as ``layout`` says, and with no data."""
        if model is None:
            raise TypeError("a placeholder needs a model")
        cdef Deferred value = Deferred.__new__(Deferred)
        describe_as(value, model, 0)
        value.recorder = self
        value.number = -1
        value.layout = layout
        return value

    cdef Deferred append(self, Primitive primitive, params, list operands, Value model, fallible, layout):
        cdef Entry entry = Entry.__new__(Entry)
        entry.primitive, entry.params, entry.operands, entry.fallible = primitive, params, operands, fallible
        if model.device:
            check_holds(model.device, model.type)
        entry.result = self.placeholder(model, layout)
        if self.tracing:
            entry.result.number = len(self.entries)
        self.entries.append(entry)
        return entry.result

    cdef object record(self, Primitive primitive, PyObject** operands, int count, object params, bint donate):
        cdef list kept = []
        cdef Value operand
        cdef bint has_integer = False
        cdef int i
        if primitive.distributes and not self.tracing:
            return primitive.run(operands, count, params, False)    # what it does to each piece is recorded
        inferred = primitive.deduce(operands, count, params)
        cdef bint fallible = primitive.can_fail(operands)
        cdef bint writes_shared = donate and is_shared(<Value>operands[0])
        if writes_shared or (fallible and not self.tracing):
            # NumPy must see the write now, and an error that depends on the data belongs to this line.
            for i in range(count):
                if self.tracing:
                    plain(<Value>operands[i], "writing into an ndarray")
                else:
                    force(<Value>operands[i])
            if self.gave_way:
                kept = [dense(each) for each in as_list(operands, count)]
                return primitive.run(items(kept), count, params, donate)
            if self.captures:   # the body may not run
                self.reveal(None)
            return run_observed(primitive, operands, count, params, donate)
        if not primitive.launches and is_shared(<Value>operands[0]):
            return primitive.run(operands, count, params, False)   # so that only the view gets a snapshot
        if not self.tracing and self.is_full():
            self.flush()
        for i in range(count):
            operand = self.adopted(<Value>operands[i])
            has_integer |= operand.weak and operand.type == INT64 and operand.data == NULL
            if operand.data != NULL and operand.storage.nbytes > SMALL_INPUT:
                self.count_input(operand)
            kept.append(operand)
        if has_integer and self.guard_integers is not None:
            self.guard_integers(primitive, kept, params, inferred)
        layout, risk = None, fallible and (origin.line or users_line())
        if self.tracing and sharded.engine is not None:
            layout = sharded.engine.layout_after(primitive, kept, params)
            self.shards |= layout is not None
        if type(inferred) is not tuple:
            return self.append(primitive, params, kept, inferred, risk, layout)
        whole = self.append(primitive, params, kept, inferred[0], risk, layout)
        return tuple([self.append(None, i, [whole], inferred[i], False, layout) for i in range(len(inferred))])

    cdef inline bint is_full(self) noexcept:
        cdef bint heavy = self.kept_bytes > MOST_BYTES and self.kept_bytes > MANY_INPUTS * self.largest
        return heavy or len(self.entries) >= LONGEST_FLUSH

    cdef int count_input(self, Value value) except -1:
        address = <size_t><void*>value.storage
        if self.counted is None:
            self.counted = set()
        if address not in self.counted:
            self.counted.add(address)
            self.kept_bytes += value.storage.nbytes
            self.largest = max(self.largest, value.storage.nbytes)
        return 0

    def note(self, Primitive primitive not None, list operands not None, params):
        """Record an operation on sharded values as a whole, as ``jit`` does: they are split up at each replay."""
        cdef Value operand
        for operand in operands:
            if operand is None or operand.level > SHARDED or not self.tracing:
                raise TypeError("only jit records sharded values")
        return self.record(primitive, items(operands), len(operands), params, False)

    def note_program(self, Primitive program not None, list operands not None, list types not None, bint fallible):
        """Record a node that holds Blocks. Its results have these types."""
        cdef Value each
        cdef list kept = [self.adopted(<Value?>each) for each in operands], results = []
        if not self.tracing or any([each.level > SHARDED for each in kept]):
            raise TypeError("only a Block holds programs, and it holds no transform's values")
        whole = self.append(program, None, kept, types[0] if types else spec((), bool), fallible, None)
        for i, each in enumerate(types):
            results.append(self.append(None, i, [whole], each, False, layout_of(each)))
            self.shards |= layout_of(each) is not None
        return results

    cdef Value adopted(self, Value value):
        # It is dense, sharded, this recording's own, or one of a captor's.
        if self.captures:
            value = current(value)
        cdef Recorder owner = (<Deferred>value).recorder if type(value) is Deferred else None
        if self.captures and (value.level or (owner is not None and owner is not self and owner.tracing)):
            if id(value) not in self.captured:
                if owner is not None and not owner.running:
                    force(value)
                self.captured[id(value)] = (value, self.placeholder(value, type_of(value).layout))
            return self.captured[id(value)][1]
        if value.level == SHARDED:
            self.shards = True
        elif value.data == NULL and owner is not self:
            if self.tracing and owner is not None and owner.tracing and owner.running:
                self.captors = [*(self.captors or ()), owner]
            else:
                force(value)
        return retain(value) if is_shared(value) else value

    cdef tuple structure(self, list entries, list inputs, list uses):
        # (primitive, params, operand numbers) for each entry, where input k is numbered ~k. It extends
        # `inputs`, and counts in `uses` how often the entries refer to each entry and then to each input.
        cdef dict known = {<size_t>items(inputs)[k]: k for k in range(len(inputs))}
        cdef list nodes = [], numbers
        cdef Entry entry
        cdef Value operand
        cdef Py_ssize_t count = len(entries), number
        uses.extend([0] * (count + len(inputs)))
        for entry in entries:
            PyErr_CheckSignals()
            numbers = []
            for operand in entry.operands:
                number = number_of(operand, known, inputs)
                if count + len(inputs) > len(uses):
                    uses.append(0)
                uses[number if number >= 0 else count + ~number] += 1
                numbers.append(number)
            entry.result.number = len(nodes)
            nodes.append((entry.primitive, entry.params, tuple(numbers)))
        return tuple(nodes)

    def graph(self, list inputs not None, list results not None):
        """``(nodes, the results' numbers)`` of a trace so far. Its constants are added to ``inputs``."""
        cdef Value value
        results = [self.adopted(<Value?>value) for value in results]
        entries = self.entries[:]
        structure = self.structure(entries, inputs, [])
        known = {<size_t><void*>value: k for k, value in enumerate(inputs)}
        return described(structure, entries), [number_of(value, known, inputs) for value in results]

    def own(self, Value value not None):
        """What stands for ``value`` in the recording."""
        return self.adopted(value)

    def held(self, list inputs not None):
        """The recorded values, and those of ``inputs``, that something holds beside the recording and that list."""
        cdef list uses = [], everything = inputs[:], found = []
        cdef Py_ssize_t count = len(self.entries), i
        self.structure(self.entries, everything, uses)
        for i in range(len(inputs)):
            if references(items(inputs)[i]) > 2 + <Py_ssize_t>uses[count + i]:
                found.append(inputs[i])
        for i in range(count):
            if references(<PyObject*>(<Entry>items(self.entries)[i]).result) > 1 + <Py_ssize_t>uses[i]:
                found.append((<Entry>self.entries[i]).result)
        return found

    def discard(self):
        """Forget a trace."""
        self.entries, self.stand_ins = [], {}
        if self.captures:
            self.captured = {}

    cpdef int flush(self) except -1:
        """Run everything that is recorded and still wanted."""
        cdef void* me = <void*>PyThread_get_thread_ident()
        if self.tracing:
            self.reveal(None)
            return 0
        while self.flusher != NULL and self.flusher_generation == pool.generation:
            if self.flusher == me:
                raise RuntimeError("a fused value was read from inside its own flush")
            PyErr_CheckSignals()
            with nogil:
                usleep(20)
        if not self.entries:
            return 0
        self.flusher, self.flusher_generation = me, pool.generation
        outer = swap_recorder(None)
        try:
            self.failed = True
            self.run_entries(self.entries[:])
            self.failed, self.counted, self.kept_bytes, self.largest = False, None, 0, 0
        finally:
            self.flusher = NULL
            swap_recorder(outer)
        return 0

    cdef bint is_wanted(self) noexcept:
        # Whether anything but the entries holds one of their results.
        cdef Py_ssize_t holders = 0
        cdef Entry entry
        for entry in self.entries:
            holders += references(<PyObject*>entry.result) - 1
            for operand in entry.operands:
                holders -= type(operand) is Deferred and (<Deferred>operand).recorder is self
        return holders > 0

    cdef int run_entries(self, list entries) except -1:
        # Reference counts tell which results someone still holds, and which inputs no one does.
        cdef list inputs = [], uses = [], wanted = [], donated = [], layouts = []
        cdef tuple structure = self.structure(entries, inputs, uses)
        cdef Py_ssize_t count = len(entries), i
        cdef PyObject* each
        cdef Value found
        for i in range(count):
            if not is_only_owner(<PyObject*>(<Entry>items(entries)[i]).result, 1 + <Py_ssize_t>uses[i]):
                wanted.append(i)
        for i in range(len(inputs)):
            each = items(inputs)[i]
            if is_only_owner(each, 1 + <Py_ssize_t>uses[count + i]) and not (<Value>each).weak:
                if has_private_memory(<Value>each, 1):
                    forget_snapshot((<Value>each).storage)
                    donated.append(i)
            layouts.append((<char*>(<Value>each).dims)[:2 * (<Value>each).ndim * sizeof(Py_ssize_t)])
            layouts.append((<Value>each).type + 16 * (<Value>each).weak + 64 * (<Value>each).device)
        key = (structure, tuple(layouts), tuple(wanted), tuple(donated))
        cdef Plan plan = self.plan_for(key, Description(structure, entries, inputs, wanted, donated))
        if plan is None or len(plan.inputs) != len(inputs) or not plan.suits(items(inputs)):
            raise RuntimeError("this plan was made for other inputs")
        try:
            values = plan.run(items(inputs))
        except BaseException as error:
            if SPOILED in getattr(error, "__notes__", ()):
                for i in range(count):
                    (<Entry>entries[i]).result.recorder = LOST
                del self.entries[:count]
            raise
        for i, found in zip(wanted, values, strict=True):
            fill((<Entry>entries[i]).result, found)
        del self.entries[:count]
        return 0


cdef void fill(Deferred result, Value found) noexcept:
    memcpy(result.strides, found.strides, result.ndim * sizeof(Py_ssize_t))
    result.storage, result.offset, result.data = found.storage, found.offset, found.data
    result.recorder = None


@cython.final
cdef class Lost(Recorder):
    # The recorder of results whose inputs a failed flush has overwritten: trying again would give wrong numbers.
    cpdef int flush(self) except -1:
        raise RuntimeError("this tensor's data was lost when a fused kernel failed while writing in place")


cdef Lost LOST = Lost()

# Recordings whose region ended with work pending. Each forms a cycle with its results, which the collector cannot see.
cdef list stalled = []


def drop_unwanted(*_collection):
    """Free the stalled recordings whose results no one holds."""
    cdef Recording recording
    for recording in stalled[:]:
        if recording.flusher == NULL and not recording.is_wanted() and recording in stalled:
            stalled.remove(recording)
            recording.entries = []


reclaimers.append(drop_unwanted)


cdef class Scope:
    """A ``with`` block that records into a new ``kind`` of Recording, unless the thread records already.

    Ctrl-C could stop an ``__exit__`` in Python at its first line, and leave the recorder on.
    """

    cdef object kind

    def __init__(self, kind):
        self.kind = kind

    def __enter__(self):
        cdef Recording recording = None
        if recorder() is None and inspector() is None and shortcuts_allowed():
            recording = self.kind(tracing=False, isolated=False)
        thread_state().regions.append(recording is not None)
        if recording is not None:
            swap_recorder(recording)
        return self

    def __exit__(self, _kind, error, _traceback):
        cdef Recording recording = swap_recorder(None) if thread_state().regions.pop() else None
        if recording is None:
            return
        try:
            # To run what is pending would make an interrupt wait for the work that it is meant to stop.
            if error is None or not (recording.failed or isinstance(error, KeyboardInterrupt)):
                recording.flush()
        finally:
            if recording.entries:
                stalled.append(recording)
                if drop_unwanted not in gc.callbacks:
                    gc.callbacks.append(drop_unwanted)
            if stalled:
                drop_unwanted()


cdef Py_ssize_t number_of(Value value, dict known, list inputs) except? -1:
    if value.data == NULL and type(value) is Deferred and (<Deferred>value).number >= 0:
        return (<Deferred>value).number
    number = known.setdefault(<size_t><void*>value, len(inputs))
    if number == len(inputs):
        inputs.append(value)
    return ~number


cdef list described(tuple structure, list entries):
    cdef Entry entry
    cdef list nodes = []
    for node, entry in zip(structure, entries):
        PyErr_CheckSignals()
        nodes.append((*node, type_of(entry.result), entry.fallible))
    return nodes


@cython.final
cdef class Description:
    """Called on a cache miss, it gives ``(inputs, nodes, results, donated)`` for the planner."""

    cdef tuple parts

    def __cinit__(self, *parts):
        self.parts = parts

    def __call__(self):
        structure, entries, inputs, wanted, donated = self.parts
        return inputs, described(structure, entries), wanted, donated
