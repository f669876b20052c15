"""Plans: the launches of a rehearsed run, replayed on other buffers in one ``nogil`` loop.

Any kernel can be replayed, since each goes through ``launch`` with its addresses apart from its configuration.
Until it first overwrites an input without saving it in the journal, a plan can stop and leave no trace, so that is when
it looks for signals.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals, PyErr_Fetch, PyErr_NormalizeException, PyErr_Restore
from cpython.list cimport PyList_New
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy, memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cimport eager._core.dispatch as dispatch
from eager._core.device cimport device_storage, wait_for
from eager._core.dispatch cimport as_list, force, is_profiled, items, put, report
from eager._core.launch cimport MAX_OPERANDS, WORTH_RELEASING
from eager._core.logs cimport cut_back, journal, roll_back, stacks
from eager._core.memory cimport overlaps, retain
from eager._core.ownership cimport has_private_memory, is_only_owner
from eager._core.storage cimport Storage, forget_snapshot, new_storage, rehearsal, set_rehearsal
from eager._core.value cimport Value, describe_as, extent, is_broadcast, same_shape

from time import perf_counter

from eager._core.hidden import blame


cdef extern from *:
    "static _Thread_local double eager_next_poll;"
    double eager_next_poll

cdef enum:
    ABSOLUTE, FIRST_INPUT

cdef enum:
    FEW_BUFFERS = 64
    MOST_LAYOUTS = 8
    LAUNCH_WORK = 64
    POLL_WORK = 1 << 20

# The note on an exception that came too late to leave the inputs as they were.
SPOILED = "The plan had begun to write in place, so the tensors that it writes are partly updated."


cdef int clear(void* config, char** data) except -1 nogil:
    memset(data[0], 0, (<Py_ssize_t*>config)[0])
    return 0


cdef int poll(void* _config, char** _data) except -1 nogil:
    # The GIL takes 5 ms to come back from a busy thread, so the clock decides whether to ask for it.
    global eager_next_poll
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    cdef double seconds = now.tv_sec + 1e-9 * now.tv_nsec
    if seconds >= eager_next_poll:
        eager_next_poll = seconds + 0.1
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline Storage storage_on(int device, Py_ssize_t nbytes):
    return device_storage(device, nbytes) if device else new_storage(nbytes, False)


cdef Value placed_like(Value model, Storage storage, Py_ssize_t offset):
    cdef Value value = Value.__new__(Value)
    describe_as(value, model, 0)
    memcpy(value.strides, model.strides, model.ndim * sizeof(Py_ssize_t))
    value.storage = storage
    value.offset = offset
    value.data = storage.data + offset
    return value


@cython.final
cdef class Rehearsal:
    """A ``with`` block in which this thread's kernels are noted and not run.

    Buffers are numbered from 1, inputs first.
    """

    cdef readonly list sizes        # bytes, by buffer
    cdef readonly list launches     # (task, configuration, [(buffer, offset)], work)
    cdef readonly dict devices      # of the buffers that are not on the CPU
    cdef readonly list keep
    cdef readonly dict jumps        # the label of each launch that may jump
    cdef readonly list origins      # (the first launch, the one after the last, the user's line) of what may raise
    cdef public set journaled       # the inputs that a write must save now,
    cdef public Value counters      # and for each input, how much has been saved
    cdef object outer

    def __cinit__(self):
        self.sizes = [0]
        self.launches = []
        self.devices = {}
        self.keep = []
        self.origins = []
        self.jumps = {}
        self.journaled = set()

    def __enter__(self):
        self.outer = rehearsal()
        set_rehearsal(self)
        return self

    def __exit__(self, *exception):
        set_rehearsal(self.outer)

    def allocated(self, Py_ssize_t nbytes, bint zeroed):
        self.sizes.append(nbytes)
        if zeroed:
            config = (<char*>&nbytes)[:sizeof(nbytes)]
            self.launches.append((<size_t>clear, config, [(len(self.sizes) - 1, 0)], nbytes))
        return len(self.sizes) - 1

    def launched(self, task, config, list operands, work):
        cdef Value value
        places = []
        for value in operands:
            if value.storage.serial == 0:
                self.keep.append(value.storage)
            places.append((value.storage.serial, value.offset if value.storage.serial else <size_t>value.data))
        self.launches.append((task, config, places, work))

    def input_like(self, Value model not None):
        """A placeholder for a dense input, on a buffer of its own."""
        cdef char* low
        cdef char* high
        if model.data == NULL or rehearsal() is not self:
            raise ValueError("a running rehearsal takes dense inputs")
        extent(model, &low, &high)
        return placed_like(model, storage_on(model.device, high - low), model.data - low)


def layout_of(Value value not None):
    """A dense value's shape, dtype and strides, and the offset of its placeholder, without its data."""
    cdef Value layout = Value.__new__(Value)
    cdef char* low
    cdef char* high
    describe_as(layout, value, 0)
    if value.data != NULL:
        memcpy(layout.strides, value.strides, value.ndim * sizeof(Py_ssize_t))
        extent(value, &low, &high)
        layout.offset = value.data - low
    return layout


def buffer_of(Value value not None):
    """The number of a rehearsed value's buffer; 0 for a constant."""
    return value.storage.serial if value.data != NULL else 0


def place_in_buffer(Value value not None):
    """Where a rehearsed value starts in its buffer, in bytes. For a constant it is the address."""
    return value.offset if buffer_of(value) else <size_t>value.data


def is_overwritable(Value value not None):
    return value.data != NULL and not value.weak and not is_broadcast(value)


def clashes(Value source not None, Value target not None, bint read_first):
    """Whether writing ``target`` could spoil what an elementwise kernel reads from ``source``."""
    cdef int i
    if source.data == NULL or target.data == NULL or source.storage is not target.storage:
        return False
    if read_first and source.data == target.data and same_shape(source, target):
        for i in range(source.ndim):
            if source.dims[i] > 1 and source.strides[i] != target.strides[i]:
                return True
        return False
    return overlaps(source, target)


cdef int run_calls(
    Call* calls, Py_ssize_t* next_call, Py_ssize_t end, char** bases, Py_ssize_t* allowance, bint gives_up
) except -1 nogil:
    # After an error, `next_call` is the one that follows the call that failed. It returns 1 if it has given up, which
    # it does at a back edge once its loops have spent the allowance.
    cdef char* data[MAX_OPERANDS]
    cdef Call* call
    cdef Py_ssize_t position = next_call[0], work = 0
    cdef int i
    while position < end:
        call = calls + position
        for i in range(call.count):
            data[i] = <char*>(<size_t>bases[call.places[i].buffer] + call.places[i].offset)
        next_call[0] = position = position + 1
        if call.task(call.config, data) and call.target >= 0:
            next_call[0] = position = call.target
            work += call.work
            if work >= POLL_WORK:
                allowance[0], work = max(allowance[0] - work, 0), 0
                poll(NULL, NULL)
            if gives_up and call.work and work >= allowance[0]:
                return 1
    allowance[0] = max(allowance[0] - work, 0)
    return 0


cdef tuple with_polls(list launches, list kernels):
    # Both lists again, with a poll wherever enough work has passed and no input is overwritten yet, and the new
    # position of each launch.
    cdef list polled = [], renumbered = [], moved = []
    cdef Py_ssize_t start = 0, end, work = 0
    cdef bint overwritten = False
    for name, device, end, overwrites in [*kernels, (None, 0, len(launches), True)]:
        PyErr_CheckSignals()
        for i in range(start, end):
            if work >= POLL_WORK and not overwritten:
                polled.append((<size_t>poll, b"", [], 0))
                work = 0
            overwritten |= overwrites
            moved.append(len(polled))
            polled.append(launches[i])
            work += min(launches[i][3] + LAUNCH_WORK, POLL_WORK)
        renumbered.append((name, device, len(polled), overwrites))
        start = end
    return polled, renumbered[:-1], moved


@cython.final
cdef class Plan:
    """A finished rehearsal. ``offsets`` has an arena and a place in it for each buffer that is no input or result.

    Each of ``kernels`` is ``(name, device, the number of launches up to its end, whether it overwrites an input)``.
    A ``scoped`` plan opens a scope for stacks.
    """

    def __cinit__(
        self, Rehearsal rehearsed not None, list inputs not None, list results not None, dict offsets not None,
        list arenas not None, list kernels not None, keep, bint scoped,
    ):
        cdef Py_ssize_t used = 0, work = 0, i
        cdef Value value
        launches, self.kernels, moved = with_polls(rehearsed.launches, kernels)
        self.inputs, self.arenas = inputs, arenas
        self.keep = [keep, rehearsed.keep, launches]
        self.models = results
        self.length = len(launches)
        self.logs = rehearsed.counters is not None or bool(rehearsed.jumps) or scoped
        self.homes = <Py_ssize_t*>PyMem_Malloc(len(results) * sizeof(Py_ssize_t) + 1)
        self.calls = <Call*>PyMem_Malloc(self.length * sizeof(Call) + 1)
        self.places = <Place*>PyMem_Malloc(sum([len(each[2]) for each in launches]) * sizeof(Place) + 1)
        if self.calls == NULL or self.places == NULL or self.homes == NULL:
            raise MemoryError()
        numbers = {i + 1: FIRST_INPUT + i for i in range(len(inputs))}
        numbers[0] = ABSOLUTE
        for i, value in enumerate(results):
            self.homes[i] = numbers.setdefault(buffer_of(value), FIRST_INPUT + len(inputs) + i)
        for i, (task, config, places, cost) in enumerate(launches):
            PyErr_CheckSignals()
            self.calls[i] = Call(<Task><size_t>task, <char*>config, self.places + used, len(places), -1, 0)
            work += min(cost + LAUNCH_WORK, WORTH_RELEASING)
            for buffer, offset in places:
                if 0 < buffer <= len(inputs):   # a replay counts from the input's first element
                    self.places[used] = Place(numbers[buffer], offset - (<Value?>inputs[buffer - 1]).offset)
                elif buffer in numbers:
                    self.places[used] = Place(numbers[buffer], offset)
                else:
                    arena, start = offsets[buffer]
                    self.places[used] = Place(FIRST_INPUT + len(inputs) + len(results) + arena, start + offset)
                used += 1
        self.heavy = work >= WORTH_RELEASING
        self.work = sum([min(each[3], 1 << 40) + LAUNCH_WORK for each in launches])
        self.origins = [(moved[start], moved[end - 1] + 1, line) for start, end, line in rehearsed.origins]
        for position, label in rehearsed.jumps.items():
            i = moved[position]
            is_back = label.position <= position
            self.calls[i].target = moved[label.position] if is_back else moved[label.position - 1] + 1
            trip = launches[self.calls[i].target:i + 1]
            self.calls[i].work = sum([min(each[3] + LAUNCH_WORK, POLL_WORK) for each in trip])
            self.heavy |= self.calls[i].work > 0

    def __dealloc__(self):
        PyMem_Free(self.calls)
        PyMem_Free(self.places)
        PyMem_Free(self.homes)

    cdef bint suits(self, PyObject** inputs) noexcept:
        cdef PyObject** models = items(self.inputs)
        cdef Py_ssize_t i
        for i in range(len(self.inputs)):
            if not same_layout(<Value>inputs[i], <Value>models[i]):
                return False
        return True

    def upgrade_after(self, upgrade, Py_ssize_t first, Py_ssize_t patience, Py_ssize_t overhead, bint restarts):
        """Once its runs have done so much work, replay ``upgrade(inputs)`` in its place, unless that is None.

        The ``first`` run may do more than the ``patience``, and each is let off the ``overhead`` of the other plan. One
        that ``restarts`` does not wait for a long loop to end: it takes back its writes, and the other plan begins.
        """
        self.upgrade, self.allowance, self.patience, self.overhead = upgrade, first, patience, overhead
        self.restarts = restarts

    cdef list run(self, PyObject** inputs):
        cdef list results
        cdef Py_ssize_t allowance
        if self.upgrade is not None:
            allowance = self.allowance + self.overhead - self.work
            if self.allowance and allowance > 0:
                self.allowance = allowance
                results = self.replay(inputs, self.restarts)
                self.allowance = min(self.allowance, self.patience)
                if results is not None:
                    return results
            upgrade = self.upgrade      # another thread may have been first
            if upgrade is not None:
                self.quicker = upgrade(as_list(inputs, len(self.inputs)))
                self.upgrade = None
        cdef Plan plan = self if self.quicker is None else self.quicker
        return plan.replay(inputs, False)

    cdef list replay(self, PyObject** inputs, bint gives_up):
        # Everything is allocated before anything runs, so that a MemoryError changes nothing.
        cdef char* few[FEW_BUFFERS]
        cdef char** bases = few
        cdef Py_ssize_t count = len(self.inputs), buffer, shift, i
        cdef list results = PyList_New(len(self.models)), arenas = None
        cdef Py_ssize_t first_arena = FIRST_INPUT + count + len(results)
        cdef Py_ssize_t next_call = 0, saved = 0, pushed = 0, allowance = self.allowance
        cdef bint gave_up = False
        cdef Value model, source
        if first_arena + len(self.arenas) > FEW_BUFFERS:
            spill = bytearray((first_arena + len(self.arenas)) * sizeof(char*))
            bases = <char**><char*>spill
        bases[<int>ABSOLUTE] = NULL
        if self.arenas:
            arenas = [storage_on(device, nbytes) for device, nbytes in self.arenas]
            for i in range(len(arenas)):
                bases[first_arena + i] = (<Storage>items(arenas)[i]).data
        for i in range(count):
            bases[FIRST_INPUT + i] = (<Value>inputs[i]).data
        for i in range(len(results)):
            model, buffer = <Value>items(self.models)[i], self.homes[i]
            if buffer == FIRST_INPUT + count + i:
                source = placed_like(model, storage_on(model.device, model.storage.nbytes), model.offset)
                bases[buffer] = source.storage.data
            elif buffer >= FIRST_INPUT + count:
                source = placed_like(model, (<Value>items(results)[buffer - FIRST_INPUT - count]).storage, model.offset)
            elif buffer >= FIRST_INPUT:
                source = <Value>inputs[buffer - FIRST_INPUT]
                shift = model.offset - (<Value>items(self.inputs)[buffer - FIRST_INPUT]).offset
                source = placed_like(model, source.storage, source.offset + shift)
            else:
                source = placed_like(model, model.storage, model.offset)
            put(results, i, source)
        if self.logs:
            saved, pushed = journal().used, stacks().used
        try:
            if dispatch.observers and is_profiled():
                run_profiled(self, &next_call, bases)
            elif self.heavy:
                with nogil:
                    gave_up = run_calls(self.calls, &next_call, self.length, bases, &allowance, gives_up)
            else:
                gave_up = run_calls(self.calls, &next_call, self.length, bases, &allowance, gives_up)
        except BaseException as error:
            if self.logs:
                take_back(saved, pushed)
            for start, end, line in self.origins:
                if start < next_call <= end:
                    blame(error, line)
            if has_overwritten(self, next_call):
                error.add_note(SPOILED)
            raise
        self.allowance = allowance
        if gave_up:
            take_back(saved, pushed)
            return None
        if self.logs:
            cut_back(journal(), saved)
        return results


cdef void take_back(Py_ssize_t saved, Py_ssize_t pushed) noexcept:
    roll_back(saved)
    cut_back(journal(), saved)
    cut_back(stacks(), pushed)


cdef void blame_pending(PyObject* line) noexcept with gil:
    cdef PyObject* parts[3]
    PyErr_Fetch(parts, parts + 1, parts + 2)
    PyErr_NormalizeException(parts, parts + 1, parts + 2)
    try:
        if parts[1] != NULL:
            blame(<object>parts[1], <object>line)
    finally:
        PyErr_Restore(parts[0], parts[1], parts[2])


cdef bint has_overwritten(Plan plan, Py_ssize_t next_call) except -1:
    cdef Py_ssize_t start = 0
    for _name, _device, end, overwrites in plan.kernels:
        if overwrites:
            return next_call > start
        start = end
    return False


cdef int run_profiled(Plan plan, Py_ssize_t* next_call, char** bases) except -1:
    cdef Py_ssize_t end, allowance = 0
    for name, device, end, _overwrites in [*plan.kernels, (None, 0, plan.length, False)]:
        wait_for(device)
        start = perf_counter()
        with nogil:
            run_calls(plan.calls, next_call, end, bases, &allowance, False)
        wait_for(device)
        if name:
            report(name, device, perf_counter() - start)
    return 0


@cython.final
cdef class Plans:
    """A Block's plans, by the layouts of its inputs and by which of those it may overwrite.

    ``make(inputs, donated)`` gives a new one. Only the ``writable`` inputs are worth donating.
    """

    cdef object make
    cdef list writable, known

    def __cinit__(self, make, list writable not None):
        self.make, self.writable, self.known = make, writable, []

    def __call__(self, list inputs not None):
        """The results. It empties ``inputs``, and overwrites those that no one else holds."""
        cdef list donated = [], results
        cdef Plan plan = None
        cdef Py_ssize_t i
        for i in range(len(inputs)):
            if (<Value?>inputs[i]).data == NULL:
                force(inputs[i])
        for i in self.writable:
            if 0 <= i < len(inputs) and is_only_owner(items(inputs)[i], 1) and has_private_memory(inputs[i], 1):
                forget_snapshot((<Value>inputs[i]).storage)
                donated.append(i)
        for given, plan in self.known:
            if given == donated and len(plan.inputs) == len(inputs) and plan.suits(items(inputs)):
                break
        else:
            plan = self.make(inputs, donated)
            if plan is None or len(plan.inputs) != len(inputs) or not plan.suits(items(inputs)):
                raise RuntimeError("this plan was made for other inputs")
            self.known = [(donated, plan), *self.known[:MOST_LAYOUTS - 1]]
        results = plan.run(items(inputs))
        inputs.clear()
        for i in range(len(results)):
            results[i] = retain(results[i])
        return results
