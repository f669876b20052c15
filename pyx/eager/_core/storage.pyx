"""Host memory: inline when tiny, and recycled when large, since page faults cost as much as arithmetic."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memmove, memset


cdef extern from *:
    """
    #include <sys/mman.h>
    static void eager_use_huge_pages(char *data, size_t nbytes) {
    #ifdef MADV_HUGEPAGE
        size_t skip = -(uintptr_t)data & 4095;
        madvise(data + skip, nbytes - skip, MADV_HUGEPAGE);
    #endif
    }
    """
    void eager_use_huge_pages(char* data, size_t nbytes)
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t pointer, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t pointer)

cdef enum:
    SMALL = 512                 # up to here Python's allocator is quickest
    ALIGNMENT = 64
    RECYCLED = 32 * 1024
    HUGE_PAGES = 4 * 1024 * 1024
    CACHE_BYTES = 256 * 1024 * 1024
    CACHE_ENTRIES = 64
    TRACE_DOMAIN = 0xEA6E

cdef struct Block:
    void* memory
    Py_ssize_t capacity

# Oldest first. The GIL guards all of this.
cdef Block cache[CACHE_ENTRIES]
cdef int cached = 0
cdef Py_ssize_t cached_bytes = 0
cdef Py_ssize_t live_bytes = 0
cdef Py_ssize_t total_bytes = 0

# Key to the address of a Storage, which removes its entry when it dies.
cdef dict snapshots = {}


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
    cache[cached] = Block(memory, capacity)
    cached += 1
    cached_bytes += capacity


cpdef void release_cache() noexcept:
    """Return every recycled block to the system."""
    while cached:
        free(take_cached(cached - 1))


def usage():
    """Bytes in storages above the small size: ``(alive now, ever handed out, waiting for reuse)``."""
    return live_bytes, total_bytes, cached_bytes


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Storage:
    def __dealloc__(self):
        global live_bytes
        if self.snapshot_key is not None:
            forget_snapshot(self)
        if self.capacity:
            PyTraceMalloc_Untrack(TRACE_DOMAIN, <uintptr_t>self.block)
            live_bytes -= self.nbytes
            recycle(self.block, self.capacity)
        elif self.block:
            PyMem_Free(self.block)


cdef void* reserve(Py_ssize_t nbytes, bint zeroed) noexcept:
    cdef size_t padded = <size_t>nbytes + ALIGNMENT
    return calloc(padded, 1) if zeroed else malloc(padded)


cdef int attach_block(Storage storage, Py_ssize_t nbytes, bint zeroed) except -1:
    global live_bytes, total_bytes
    cdef int i
    cdef bint fresh = True
    if nbytes >= RECYCLED and not zeroed:
        for i in range(cached - 1, -1, -1):
            if 0 <= cache[i].capacity - nbytes <= nbytes // 4:
                storage.capacity = cache[i].capacity
                storage.block = take_cached(i)
                fresh = False
                break
    if fresh:
        storage.block = reserve(nbytes, zeroed)
        if storage.block == NULL:
            release_cache()
            storage.block = reserve(nbytes, zeroed)
        if storage.block == NULL:
            raise MemoryError(f"cannot allocate {nbytes:,} bytes for a tensor")
        storage.capacity = nbytes
    storage.data = <char*>storage.block + (-<uintptr_t>storage.block & (ALIGNMENT - 1))
    if fresh and nbytes >= HUGE_PAGES:
        eager_use_huge_pages(storage.data, nbytes)
    PyTraceMalloc_Track(TRACE_DOMAIN, <uintptr_t>storage.block, nbytes)
    live_bytes += nbytes
    total_bytes += nbytes
    return 0


cdef Storage new_storage(Py_ssize_t nbytes, bint zeroed):
    cdef Storage storage = Storage.__new__(Storage)
    storage.nbytes = nbytes
    if nbytes > SMALL:
        attach_block(storage, nbytes, zeroed)
        return storage
    if nbytes <= <Py_ssize_t>sizeof(storage.payload):
        storage.data = <char*>storage.payload
    else:
        storage.block = PyMem_Malloc(nbytes)
        if storage.block == NULL:
            raise MemoryError()
        storage.data = <char*>storage.block
    if zeroed:
        memset(storage.data, 0, nbytes)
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
        previous.snapshot_key = None
    snapshots[key] = <uintptr_t><void*>storage
    storage.snapshot_key = key
    return 0


cdef int forget_snapshot(Storage storage) except -1:
    if storage.snapshot_key is not None:
        snapshots.pop(storage.snapshot_key, None)
        storage.snapshot_key = None
    return 0
