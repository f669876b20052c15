"""What generated code calls, and its launch as a task.

The code holds no address. It gets them in a table of *words*, whose first are ``SERVICES``, so it can be cached.
"""

from cpython.exc cimport PyErr_Occurred
from cpython.object cimport PyObject
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from posix.time cimport nanosleep, timespec

from eager._core.launch cimport MAX_OPERANDS, Task, launch
from eager._core.layout cimport INT64
from eager._core.logs cimport Log, cut_back, enlarge, stacks
from eager._core.pool cimport chunk_start, out_of_memory, parallel_for
from eager._core.replay cimport blame_pending, poll
from eager._core.value cimport Value, abstract, allocate


cdef extern from "platform.h" nogil:
    Py_ssize_t eager_fetch_add(Py_ssize_t*, Py_ssize_t)
    Py_ssize_t eager_load(Py_ssize_t*)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    pthread_t pthread_self()
    int pthread_equal(pthread_t, pthread_t)

cdef enum:
    SEATS = 128     # threads that may join a loop
    SPINS = 50000

# Makes the trips from `start` to `stop` of a parallel loop. It returns -1 if it has raised, or was told to stop.
ctypedef int (*Trips)(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch, void* crew) noexcept nogil

# A task whose error stays set, for `spread` to find.
ctypedef int (*Unchecked)(void* config, char** data) noexcept nogil

cdef struct Crew:
    Trips trips
    void* context
    Py_ssize_t count, chunks, scratch
    bint polls
    pthread_t caller
    Py_ssize_t next, working, stopping, seated
    Py_ssize_t failed       # the chunk that stopped the others

cdef struct Addresses:
    Py_ssize_t first, count


cdef int look_up(void* context, Log* _stacks) noexcept nogil:
    # At a back edge. Passing the stacks makes the code store what it knows of them, for a signal's handler.
    cdef Crew* crew = <Crew*>context
    if crew != NULL and eager_load(&crew.stopping):
        return -1
    return (<Unchecked><void*>poll)(NULL, NULL) if crew == NULL or pthread_equal(crew.caller, pthread_self()) else 0


cdef int run_chunk(Crew* crew, Py_ssize_t chunk, char* scratch, void* watcher) noexcept nogil:
    cdef Py_ssize_t start = chunk_start(crew.count, crew.chunks, chunk)
    cdef Py_ssize_t stop = chunk_start(crew.count, crew.chunks, chunk + 1)
    return crew.trips(crew.context, start, stop, scratch + (-<size_t>scratch & 63), watcher)


cdef int take_chunks(Crew* crew) noexcept nogil:
    cdef Py_ssize_t chunk, mark = stacks().used
    cdef char* scratch = <char*>malloc(crew.scratch + 64)
    if scratch == NULL:
        return 1
    eager_fetch_add(&crew.working, 1)
    while not eager_load(&crew.stopping):
        chunk = eager_fetch_add(&crew.next, 1)
        if chunk >= crew.chunks:
            break
        if run_chunk(crew, chunk, scratch, crew) or (crew.polls and look_up(crew, NULL)):
            if eager_fetch_add(&crew.stopping, 1) == 0:
                crew.failed = chunk
    free(scratch)
    cut_back(stacks(), mark)
    eager_fetch_add(&crew.working, -1)
    return 0


cdef int take_seat(void* context, Py_ssize_t _seat) noexcept nogil:
    # Only the caller's thread sees Ctrl-C. So the others leave it a seat, and it looks up until they have finished.
    cdef Crew* crew = <Crew*>context
    cdef bint is_caller = pthread_equal(crew.caller, pthread_self())
    cdef timespec pause = timespec(0, 100000)
    cdef Py_ssize_t spins = 0
    eager_fetch_add(&crew.seated, is_caller)
    cdef int failed = eager_load(&crew.next) < crew.chunks and not eager_load(&crew.stopping) and take_chunks(crew)
    while crew.polls and (eager_load(&crew.working) > 0 if is_caller else eager_load(&crew.seated) == 0):
        spins += 1
        if spins > SPINS:
            nanosleep(&pause, NULL)
            if is_caller and look_up(crew, NULL):
                eager_fetch_add(&crew.stopping, 1)
    return failed


cdef bint has_raised() noexcept with gil:
    return PyErr_Occurred() != NULL


cdef int raise_again(Crew* crew) except -1 nogil:
    # An exception is lost with the worker that raised it. No trip changes what another reads, so it can be made again.
    cdef char* scratch = <char*>malloc(crew.scratch + 64)
    cdef int failed = scratch != NULL and run_chunk(crew, crew.failed, scratch, NULL)
    free(scratch)
    return -1 if failed else out_of_memory()


cdef int spread(
    Trips trips, void* context, Py_ssize_t count, Py_ssize_t chunks, Py_ssize_t scratch, Py_ssize_t polls
) except -1 nogil:
    cdef Crew crew
    crew.trips, crew.context, crew.count, crew.chunks, crew.scratch = trips, context, count, chunks, scratch
    crew.polls, crew.caller = polls, pthread_self()
    crew.next = crew.working = crew.stopping = crew.seated = 0
    parallel_for(take_seat, &crew, min(chunks, SEATS))
    if not crew.stopping:
        return 0
    return -1 if has_raised() else raise_again(&crew)


# By name, the address of each function that generated code may call.
SERVICES = {
    "look_up": <size_t>look_up,
    "spread": <size_t>spread,
    "stacks": <size_t>stacks,
    "enlarge": <size_t>enlarge,
    "cut_back": <size_t>cut_back,
    "blame": <size_t>blame_pending,
}


cdef int note_addresses(void* config, char** data) except -1 nogil:
    cdef Addresses* addresses = <Addresses*>config
    memcpy(<char**>data[0] + addresses.first, data + 1, addresses.count * sizeof(char*))
    return 0


cdef int run_by_table(void* config, char** data) except -1 nogil:
    return (<Task*>config)[0](<Task*>config + 1, <char**>data[0])


cdef int note_all(Value table, list operands) except -1:
    cdef PyObject* places[MAX_OPERANDS]
    cdef Addresses addresses
    cdef Py_ssize_t first, i
    places[0] = <PyObject*>table
    for first in range(0, len(operands), MAX_OPERANDS - 1):
        addresses = Addresses(first, min(len(operands) - first, MAX_OPERANDS - 1))
        for i in range(addresses.count):
            places[i + 1] = <PyObject*>operands[first + i]
        launch(note_addresses, &addresses, sizeof(addresses), places, addresses.count + 1, 0)
    return 0


def launch_code(size_t entry, bytes words not None, list operands not None, Py_ssize_t work):
    """Launch the function at ``entry`` on dense values. A task has few operands, so many go in a table."""
    cdef PyObject* places[MAX_OPERANDS]
    cdef Py_ssize_t count = len(operands), i
    for i in range(count):
        if operands[i] is None or (<Value?>operands[i]).data == NULL:
            raise TypeError("generated code takes dense values")
    if count <= MAX_OPERANDS:
        for i in range(count):
            places[i] = <PyObject*>operands[i]
        launch(<Task>entry, <char*>words, len(words), places, count, work)
        return
    cdef Value table = abstract(&count, 1, INT64)
    allocate(table)
    note_all(table, operands)
    words = (<char*>&entry)[:sizeof(entry)] + words
    places[0] = <PyObject*>table
    launch(run_by_table, <char*>words, len(words), places, 1, work)
    note_all(table, operands)   # so that the plan keeps their memory until now


def address_in(bytes config not None):
    return <size_t><char*>config
