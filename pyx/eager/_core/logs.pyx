"""Memory that grows while a plan runs: the stacks of reverse mode, and the journal that undoes a failed call."""

from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from eager._core.launch cimport launch
from eager._core.layout cimport MAX_DIMS, itemsize
from eager._core.pool cimport out_of_memory
from eager._core.storage cimport rehearsal
from eager._core.value cimport step_along

import threading


cdef extern from *:
    """
    static _Thread_local struct { char *data; Py_ssize_t used, capacity; } eager_logs[2];
    static _Thread_local Py_ssize_t eager_kept_below;
    #define eager_exchange(place, value) __atomic_exchange_n(place, value, __ATOMIC_ACQ_REL)
    """
    char eager_logs[]
    Py_ssize_t eager_kept_below     # cutting the stacks back to less than this frees something that is kept
    void* eager_exchange(void**, void*) noexcept nogil

cdef extern from "platform.h" nogil:
    void eager_use_huge_pages(char* data, size_t nbytes)

cdef enum:
    HUGE_PAGES = 1 << 25
    LEAST_SPARE = 1 << 17
    MOST_SPARE = 1 << 26

# Fresh pages cost more than a compiled loop's pushes do, so the last stacks' memory is kept. It starts with its size.
cdef void* spare = NULL

# Each thread's ``kept``: what its records refer to, each with the value of eager_kept_below before it came.
cdef object threads = threading.local()

# It follows the bytes that it describes, since the journal is read backwards.
cdef struct Saved:
    char* address
    Py_ssize_t nbytes

cdef struct Saving:
    Py_ssize_t counter          # which of the plan's counters has the bytes saved of this input, or -1 for all
    Py_ssize_t before, span     # the input starts so many bytes before the target, and has so many
    Py_ssize_t cost, run        # bytes of the journal in all, and of the target in each record
    int ndim
    bint indexed
    Reach axes[MAX_DIMS + 1]


cdef Log* stacks() noexcept nogil:
    return <Log*>eager_logs


cdef Log* journal() noexcept nogil:
    return <Log*>eager_logs + 1


cdef int enlarge(Log* log, Py_ssize_t nbytes) except -1 nogil:
    # A large block is remapped and not copied, so it can grow in small steps.
    if log.data == NULL and log == stacks():
        log.data = <char*>eager_exchange(&spare, NULL)
        log.capacity = (<Py_ssize_t*>log.data)[0] if log.data != NULL else 0
        if nbytes <= log.capacity:
            return 0
    cdef Py_ssize_t capacity = log.used + nbytes + log.used // 8 + 1024
    cdef char* data = <char*>PyMem_RawRealloc(log.data, capacity) if capacity > log.used else NULL
    if data == NULL:
        return out_of_memory()
    if capacity >= HUGE_PAGES:     # from the start of its first page, so that it stays one mapping, which can be moved
        eager_use_huge_pages(data - (<size_t>data & 4095), capacity + (<size_t>data & 4095))
    log.data, log.capacity = data, capacity
    return 0


def keep_with_stacks(thing):
    """Keep it alive for as long as the record that is pushed next."""
    global eager_kept_below
    vars(threads).setdefault("kept", []).append((thing, eager_kept_below))
    eager_kept_below = stacks().used + 1


def last_kept():
    """The newest thing that this thread's stacks keep alive, or None."""
    return threads.kept[-1][0] if eager_kept_below else None


cdef void release_kept() noexcept with gil:
    global eager_kept_below
    while stacks().used < eager_kept_below:
        eager_kept_below = threads.kept.pop()[1]


cdef void cut_back(Log* log, Py_ssize_t mark) noexcept nogil:
    log.used = min(log.used, max(mark, 0))
    if log == stacks() and log.used < eager_kept_below:
        release_kept()
    if log.used == 0 and log.data != NULL:
        if log == stacks() and LEAST_SPARE <= log.capacity <= MOST_SPARE:
            (<Py_ssize_t*>log.data)[0] = log.capacity
            log.data = <char*>eager_exchange(&spare, log.data)
        PyMem_RawFree(log.data)
        log.data, log.capacity = NULL, 0


cdef class StackScope:
    """A ``with`` block whose stacks are freed when it ends."""

    cdef Py_ssize_t mark

    def __enter__(self):
        self.mark = stacks().used

    def __exit__(self, *_exception):
        cut_back(stacks(), self.mark)


def stack_bytes():
    """How much this thread's stacks hold."""
    return stacks().used


cdef void roll_back(Py_ssize_t mark) noexcept nogil:
    cdef Log* log = journal()
    cdef Saved saved
    while log.used > mark:
        memcpy(&saved, log.data + log.used - sizeof(Saved), sizeof(Saved))
        log.used -= sizeof(Saved) + saved.nbytes
        memcpy(saved.address, log.data + log.used, saved.nbytes)


cdef int save_run(Log* log, char* address, Py_ssize_t nbytes) except -1 nogil:
    cdef Saved saved = Saved(address, nbytes)
    cdef char* record = extend(log, nbytes + sizeof(Saved))
    memcpy(record, address, nbytes)
    memcpy(record + nbytes, &saved, sizeof(Saved))
    return 0


cdef int save_from(Log* log, Saving* saving, int axis, char* target, char* offsets) except -1 nogil:
    cdef Reach* reach = saving.axes + axis
    cdef Py_ssize_t i
    if axis == saving.ndim:
        return save_run(log, target + ((<int64_t*>offsets)[0] if saving.indexed else 0), saving.run)
    for i in range(reach.length):
        save_from(log, saving, axis + 1, target + i * reach.target, offsets + i * reach.offsets)
    return 0


cdef int save(void* config, char** data) except -1 nogil:
    # Once the records of an input come to its size, one copy of it ends them.
    cdef Saving* saving = <Saving*>config
    cdef int64_t* spent = <int64_t*>data[0] + saving.counter
    if spent[0] < 0:
        return 0
    spent[0] += saving.cost
    if spent[0] < saving.span:
        return save_from(journal(), saving, 0, data[1], data[1 + saving.indexed])
    spent[0] = -1
    return save_run(journal(), data[1] - saving.before, saving.span)


cdef int save_for_undo(Value target, Value offsets, const Reach* axes, int ndim) except -1:
    cdef PyObject* places[3]
    cdef Saving saving
    cdef Py_ssize_t buffer = target.storage.serial, runs = 1
    cdef int i
    running = rehearsal()
    if running is None or buffer not in running.journaled or target.size == 0:
        return 0
    counters = <Value?>running.counters
    if not 0 < buffer <= counters.size:
        raise ValueError("only an input has a counter")
    saving.counter, saving.before, saving.span = buffer - 1, target.offset, target.storage.nbytes
    saving.run, saving.indexed = itemsize(target.type), offsets is not None
    while ndim and (axes[ndim - 1].length == 1 or (axes[ndim - 1].target == saving.run and not axes[ndim - 1].offsets)):
        ndim -= 1
        saving.run *= axes[ndim].length
    for i in range(ndim):
        saving.axes[i] = axes[i]
        runs *= axes[i].length
    saving.ndim, saving.cost = ndim, runs * (saving.run + sizeof(Saved))
    places[0], places[1], places[2] = <PyObject*>counters, <PyObject*>target, <PyObject*>offsets
    return launch(save, &saving, <char*>(saving.axes + ndim) - <char*>&saving, places, 2 + saving.indexed, runs)


def before_writing(Value target not None):
    """In a rehearsal, let the plan undo the write to all of ``target`` that comes next, if it may have to."""
    cdef Reach axes[MAX_DIMS]
    cdef int i
    if target.data == NULL:
        raise TypeError("only a dense value is written")
    for i in range(target.ndim):
        axes[i] = Reach(target.dims[i], 0, step_along(target, i - target.ndim))
    save_for_undo(target, None, axes, target.ndim)
