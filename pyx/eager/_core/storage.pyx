"""Host memory: inline when tiny, and recycled when large, since page faults cost as much as arithmetic."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Realloc
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memmove, memset

from eager._core.slabs cimport use_slabs


cdef extern from "platform.h":
    enum: EAGER_TRACE_DOMAIN
    void eager_use_huge_pages(char* data, size_t nbytes)
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t pointer, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t pointer)

cdef extern from *:
    "static _Thread_local void *eager_rehearsal;"
    void* eager_rehearsal

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(start, nbytes)
    #define ASAN_UNPOISON_MEMORY_REGION(start, nbytes)
    #endif
    """
    # AddressSanitizer must be told of padding and of recycled blocks, which look alive to it.
    void forbid "ASAN_POISON_MEMORY_REGION"(void* start, size_t nbytes)
    void allow "ASAN_UNPOISON_MEMORY_REGION"(void* start, size_t nbytes)

cdef enum:
    ALIGNMENT = 64
    RECYCLED = 32 * 1024
    HUGE_PAGES = 4 * 1024 * 1024
    CACHE_BYTES = 256 * 1024 * 1024
    CACHE_ENTRIES = 64

cdef struct Block:
    void* memory
    Py_ssize_t capacity

# Oldest first. The GIL guards all of this.
cdef Block cache[CACHE_ENTRIES]
cdef int cached = 0
cdef Py_ssize_t cached_bytes = 0
cdef Py_ssize_t live_bytes = 0

# Key to the address of a Storage, whose allocation removes the entry when it dies.
cdef dict snapshots = {}

# Functions that free tensors which no one can reach, called before an allocation is given up.
reclaimers = []

# References that dying objects have let go of. Draining them in a loop keeps a long chain off the C stack.
cdef PyObject** doomed = NULL
cdef Py_ssize_t doomed_count = 0
cdef Py_ssize_t doomed_capacity = 0
cdef bint draining = False


cdef void let_go(PyObject* link) noexcept:
    global doomed, doomed_count, doomed_capacity
    cdef PyObject** grown
    if link == NULL or references(link) > 1:
        Py_XDECREF(link)
        return
    if doomed_count == doomed_capacity:
        grown = <PyObject**>PyMem_Realloc(doomed, (2 * doomed_capacity + 64) * sizeof(PyObject*))
        if grown == NULL:
            Py_XDECREF(link)
            return
        doomed = grown
        doomed_capacity = 2 * doomed_capacity + 64
    doomed[doomed_count] = link
    doomed_count += 1


cdef void unlink(PyObject** links, int count) noexcept:
    global doomed_count, draining
    cdef PyObject* link
    cdef int i
    for i in range(count):
        link = links[i]
        links[i] = NULL
        let_go(link)
    if not draining:
        draining = True
        while doomed_count:
            doomed_count -= 1
            Py_XDECREF(doomed[doomed_count])
        draining = False


cdef void* take_cached(int index) noexcept:
    global cached, cached_bytes
    cdef void* memory = cache[index].memory
    cached_bytes -= cache[index].capacity
    cached -= 1
    memmove(&cache[index], &cache[index + 1], (cached - index) * sizeof(Block))
    return memory


cdef void recycle(void* memory, Py_ssize_t capacity) noexcept:
    global cached, cached_bytes
    if not RECYCLED <= capacity <= CACHE_BYTES:
        free(memory)
        return
    while cached == CACHE_ENTRIES or cached_bytes + capacity > CACHE_BYTES:
        free(take_cached(0))
    forbid(memory, capacity + ALIGNMENT)
    cache[cached] = Block(memory, capacity)
    cached += 1
    cached_bytes += capacity


cpdef void release_cache() noexcept:
    """Return every recycled block to the system."""
    while cached:
        free(take_cached(cached - 1))


def usage():
    """Bytes in storages above the small size: ``(alive now, ever handed out, waiting for reuse)``.

    Only the second counts devices too.
    """
    return live_bytes, total_bytes, cached_bytes


@cython.final
@cython.no_gc
cdef class Storage:
    pass    # a __dealloc__ here would cost every small operation a tenth of its time


use_slabs(Storage)


@cython.final
@cython.no_gc
cdef class Allocation:
    # The memory of one storage above the small size.
    cdef Block block
    cdef Py_ssize_t nbytes
    cdef object snapshot_key

    def __dealloc__(self):
        global live_bytes
        if self.snapshot_key is not None:
            snapshots.pop(self.snapshot_key, None)
        if self.block.memory != NULL:
            PyTraceMalloc_Untrack(EAGER_TRACE_DOMAIN, <uintptr_t>self.block.memory)
            live_bytes -= self.nbytes
            recycle(self.block.memory, self.block.capacity)


@cython.final
@cython.no_gc
cdef class Adoption:
    """The owner of a storage whose memory is that of an ndarray, which NumPy reports to tracemalloc itself."""

    cdef object array
    cdef Py_ssize_t nbytes

    def __cinit__(self, array, Py_ssize_t nbytes):
        global live_bytes, total_bytes
        self.array, self.nbytes = array, nbytes
        live_bytes += nbytes
        total_bytes += nbytes

    def __dealloc__(self):
        global live_bytes
        live_bytes -= self.nbytes


cdef void* reserve(Py_ssize_t nbytes, bint zeroed) noexcept:
    cdef size_t padded = <size_t>nbytes + ALIGNMENT
    cdef char* memory = <char*>(calloc(padded, 1) if zeroed else malloc(padded))
    if memory != NULL and nbytes >= HUGE_PAGES:
        eager_use_huge_pages(memory, nbytes)
    return memory


cdef Block find_block(Py_ssize_t nbytes, bint zeroed) noexcept:
    cdef Block block
    cdef int i
    for i in range(cached - 1 if nbytes >= RECYCLED and not zeroed else -1, -1, -1):
        if 0 <= cache[i].capacity - nbytes <= nbytes // 4:
            block = cache[i]
            take_cached(i)
            return block
    # Up to an eighth more, whose pages cost nothing until they are used, lets a size that grows slowly reuse it too.
    cdef Py_ssize_t capacity = nbytes + nbytes // 8 if RECYCLED <= nbytes <= CACHE_BYTES // 8 else nbytes
    return Block(reserve(capacity, zeroed), capacity)


cdef int attach_allocation(Storage storage, Py_ssize_t nbytes, bint zeroed) except -1:
    global live_bytes, total_bytes
    cdef Allocation allocation = Allocation.__new__(Allocation)
    allocation.block = find_block(nbytes, zeroed)
    if allocation.block.memory == NULL:
        for reclaim in reclaimers:
            reclaim()
        release_cache()
        allocation.block = find_block(nbytes, zeroed)
    if allocation.block.memory == NULL:
        raise MemoryError(f"cannot allocate {nbytes:,} bytes for a tensor")
    allocation.nbytes = nbytes
    storage.owner = allocation
    storage.data = <char*>allocation.block.memory + (-<uintptr_t>allocation.block.memory & (ALIGNMENT - 1))
    forbid(allocation.block.memory, allocation.block.capacity + ALIGNMENT)
    allow(storage.data, nbytes)
    PyTraceMalloc_Track(EAGER_TRACE_DOMAIN, <uintptr_t>allocation.block.memory, nbytes)
    live_bytes += nbytes
    total_bytes += nbytes
    return 0


cdef object rehearsal():
    return <object>eager_rehearsal if rehearsals and eager_rehearsal != NULL else None


cdef void set_rehearsal(object listener) noexcept:
    # The caller keeps the listener alive.
    global eager_rehearsal, rehearsals
    rehearsals += (listener is not None) - (eager_rehearsal != NULL)
    eager_rehearsal = NULL if listener is None else <void*>listener


cdef Storage new_storage(Py_ssize_t nbytes, bint zeroed):
    cdef Storage storage = Storage.__new__(Storage)
    storage.nbytes = nbytes
    if rehearsals and eager_rehearsal != NULL:
        storage.serial = rehearsal().allocated(nbytes, zeroed)
        storage.data = <char*>storage.payload
    elif nbytes <= <Py_ssize_t>sizeof(storage.payload):
        storage.data = <char*>storage.payload   # a new object is all zeros
        forbid(storage.data + nbytes, sizeof(storage.payload) - nbytes)
    elif nbytes <= SMALL:
        storage.owner = PyBytes_FromStringAndSize(NULL, nbytes)
        storage.data = <bytes>storage.owner
        if zeroed:
            memset(storage.data, 0, nbytes)
    else:
        attach_allocation(storage, nbytes, zeroed)
    return storage


cdef Storage foreign_storage(char* data, Py_ssize_t nbytes, object owner):
    cdef Storage storage = Storage.__new__(Storage)
    storage.data = data
    storage.nbytes = nbytes
    storage.owner = owner
    storage.sharers = 1
    return storage


cdef Storage last_snapshot(object key):
    address = snapshots.get(key)
    return None if address is None else <Storage><void*><uintptr_t>address


cdef int remember_snapshot(Storage storage, object key) except -1:
    cdef Storage previous = last_snapshot(key)
    if previous is not None:
        forget_snapshot(previous)
    if type(storage.owner) is Allocation:
        snapshots[key] = <uintptr_t><void*>storage
        (<Allocation>storage.owner).snapshot_key = key
    return 0


cdef int forget_snapshot(Storage storage) except -1:
    if type(storage.owner) is Allocation and (<Allocation>storage.owner).snapshot_key is not None:
        del snapshots[(<Allocation>storage.owner).snapshot_key]
        (<Allocation>storage.owner).snapshot_key = None
    return 0
