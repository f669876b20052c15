"""An allocator for the small objects that a tape holds by the million.

Python's own hands its arenas back at once, and faulting them in again would add half to each operation of a
long tape. Slabs are huge pages, and a few empty ones are kept. The GIL guards everything here.
"""

from cpython.exc cimport PyErr_NoMemory
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uintptr_t
from libc.string cimport memset
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

ctypedef PyObject* (*Allocate)(PyTypeObject*, Py_ssize_t) except NULL
ctypedef void (*Release)(void*) noexcept

cdef extern from "platform.h":
    """
    /* The sanitizer must see each object come and go. Free-threaded CPython reads objects that may just have been
       freed, which is safe only in its own allocator's memory. */
    #if defined(__SANITIZE_ADDRESS__) || defined(Py_GIL_DISABLED)
    #define eager_set_allocator(type, allocate, release) ((void)(allocate), (void)(release))
    #else
    #define eager_set_allocator(type, allocate, release) ((type)->tp_alloc = allocate, (type)->tp_free = release)
    #endif
    """
    void eager_set_allocator(PyTypeObject*, Allocate, Release)
    void eager_use_huge_pages(char* data, size_t nbytes)
    PyObject* PyObject_Init(PyObject*, PyTypeObject*)
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t pointer, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t pointer)
    void prefetch "__builtin_prefetch"(const void*)
    enum: EAGER_TRACE_DOMAIN

cdef enum:
    SLAB = 2 * 1024 * 1024  # and aligned to that, so an object finds its slab
    HEADER = 64
    GRAIN = 16
    CLASSES = 32
    SPARES = 16

cdef struct Slab:
    Slab* next              # among the slabs of its size that have room, or among the spares
    Slab* previous
    void** freed
    char* untouched
    int size
    int live
    int capacity

cdef Slab* open_slabs[CLASSES]
cdef bint used_before[CLASSES]
cdef Slab* spares = NULL
cdef int spare_count = 0

# Whether tracemalloc is on. Asking costs a lock in newer Pythons, so only every 256th allocation asks.
cdef bint traced = False
cdef unsigned char allocations = 0


cdef void enlist(Slab* slab) noexcept:
    cdef Slab** head = open_slabs + slab.size // GRAIN
    slab.previous = NULL
    slab.next = head[0]
    if slab.next != NULL:
        slab.next.previous = slab
    head[0] = slab


cdef void delist(Slab* slab) noexcept:
    if slab.previous != NULL:
        slab.previous.next = slab.next
    else:
        open_slabs[slab.size // GRAIN] = slab.next
    if slab.next != NULL:
        slab.next.previous = slab.previous


cdef Slab* map_slab(bint huge) noexcept:
    cdef char* memory = <char*>mmap(NULL, 2 * SLAB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    cdef size_t skip = -<uintptr_t>memory & (SLAB - 1)
    if <void*>memory == MAP_FAILED:
        return NULL
    if skip:
        munmap(memory, skip)
    munmap(memory + skip + SLAB, SLAB - skip)
    if huge:
        eager_use_huge_pages(memory + skip, SLAB)
    return <Slab*>(memory + skip)


cdef Slab* new_slab(int size) noexcept:
    global spares, spare_count
    cdef Slab* slab = spares
    if slab != NULL:
        spares = slab.next
        spare_count -= 1
    else:
        slab = map_slab(used_before[size // GRAIN])     # a program with few objects touches few pages
        if slab == NULL:
            return NULL
    used_before[size // GRAIN] = True
    slab[0] = Slab(NULL, NULL, NULL, <char*>slab + HEADER, size, 0, (SLAB - HEADER) // size)
    enlist(slab)
    return slab


cdef void retire(Slab* slab) noexcept:
    global spares, spare_count
    delist(slab)
    if spare_count == SPARES:
        munmap(slab, SLAB)
    else:
        slab.next = spares
        spares = slab
        spare_count += 1


cdef PyObject* allocate(PyTypeObject* cls, Py_ssize_t _items) except NULL:
    global traced, allocations
    cdef size_t grains = (<size_t>cls.tp_basicsize + GRAIN - 1) // GRAIN
    cdef Slab* slab = open_slabs[grains]
    cdef void* memory
    if slab == NULL:
        slab = new_slab(grains * GRAIN)
        if slab == NULL:
            PyErr_NoMemory()
            return NULL
    if slab.freed != NULL:
        memory = slab.freed
        slab.freed = <void**>slab.freed[0]
        prefetch(slab.freed)
    else:
        memory = slab.untouched
        slab.untouched += slab.size
        prefetch(slab.untouched + 1024)
    slab.live += 1
    if slab.live == slab.capacity:
        delist(slab)
    allocations += 1
    if traced or allocations == 0:
        traced = PyTraceMalloc_Track(EAGER_TRACE_DOMAIN, <uintptr_t>memory, slab.size) != -2
    memset(memory, 0, slab.size)
    return PyObject_Init(<PyObject*>memory, cls)


cdef void release(void* memory) noexcept:
    cdef Slab* slab = <Slab*>(<uintptr_t>memory & ~<uintptr_t>(SLAB - 1))
    if traced:
        PyTraceMalloc_Untrack(EAGER_TRACE_DOMAIN, <uintptr_t>memory)
    (<void**>memory)[0] = slab.freed
    slab.freed = <void**>memory
    if slab.live == slab.capacity:
        enlist(slab)
    slab.live -= 1
    if slab.live == 0 and (slab.next != NULL or slab.previous != NULL):
        retire(slab)


cdef void use_slabs(type cls) noexcept:
    eager_set_allocator(<PyTypeObject*>cls, allocate, release)
