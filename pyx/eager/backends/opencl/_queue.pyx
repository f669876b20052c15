"""A device's command queue: its buffers, copies to and from it, and launches.

pyopencl makes the objects. Commands are queued through the same library from C, as tasks, so that a launch costs
little more than the driver takes and a plan replays them without the GIL. The queue runs in order, which is why a
buffer can be reused as soon as its last user has been queued.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.stdlib cimport calloc, malloc
from libc.string cimport memcpy

cimport eager._core.pool as pool
cimport eager._core.storage as storage
from eager._core.device cimport BUFFER_BITS, OFFSET_BITS
from eager._core.dispatch cimport items
from eager._core.launch cimport MAX_OPERANDS, Task, enqueue
from eager._core.layout cimport itemsize, type_of
from eager._core.loops cimport InnerLoop, Loop, Pair, cast_loop
from eager._core.value cimport Value

import ctypes
import gc
import time

import pyopencl as cl

cdef enum:
    STAGING = 8 << 20
    STAGED = 512 << 10      # larger uploads wait for the queue instead
    BACKLOG = 2048          # the host runs ahead of the device by at most twice this many launches
    BATCH = 16              # small launches are sent to the device in batches
    LONG_QUEUE = 128        # launches; a wait for as many must answer Ctrl-C, and can afford to wake a little late
    MOST_ARGUMENTS = 64     # arrays
    LARGE = 1 << 14         # work-items

ctypedef int (*Handler)(void*) noexcept nogil
ctypedef int (*Waiter)(unsigned int, void**) noexcept nogil
ctypedef int (*Setter)(void*, unsigned int, size_t, const void*) noexcept nogil
ctypedef int (*Launcher)(
    void*, void*, unsigned int, const size_t*, const size_t*, const size_t*, unsigned int, void*, void**
) noexcept nogil
ctypedef int (*Copier)(void*, void*, unsigned int, size_t, size_t, void*, unsigned int, void*, void*) noexcept nogil
ctypedef int (*Mover)(void*, void*, void*, size_t, size_t, size_t, unsigned int, void*, void*) noexcept nogil

# Symbols are looked up through pyopencl's extension, so they come from the loader that it is linked to.
cdef object library = ctypes.CDLL(cl._cl.__file__)


cdef void* symbol(str name) except NULL:
    return <void*><size_t>ctypes.cast(getattr(library, name), ctypes.c_void_p).value


cdef Handler cl_finish = <Handler>symbol("clFinish")
cdef Handler cl_flush = <Handler>symbol("clFlush")
cdef Handler cl_release_event = <Handler>symbol("clReleaseEvent")
cdef Waiter cl_wait = <Waiter>symbol("clWaitForEvents")
cdef Setter cl_set_argument = <Setter>symbol("clSetKernelArg")
cdef Launcher cl_launch = <Launcher>symbol("clEnqueueNDRangeKernel")
cdef Copier cl_read = <Copier>symbol("clEnqueueReadBuffer")
cdef Copier cl_write = <Copier>symbol("clEnqueueWriteBuffer")
cdef Mover cl_move = <Mover>symbol("clEnqueueCopyBuffer")

cdef frozenset OUT_OF_MEMORY = frozenset([
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_RESOURCES, cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
])

# The handle of each buffer by its number; a free entry holds the next free number. Tasks read it without the GIL,
# so it never moves. Its pages are touched only as they are needed.
cdef void** handles = <void**>calloc(1 << BUFFER_BITS, sizeof(void*))
cdef Py_ssize_t first_free = 0
cdef Py_ssize_t never_used = 1
if handles == NULL:
    raise MemoryError()

cdef unsigned int generation = pool.generation


cpdef int check_process() except -1 nogil:
    """Raise in a forked child, where the driver's threads are gone and a wait would never end."""
    if pool.generation != generation:
        with gil:
            raise RuntimeError(
                "OpenCL cannot be used in a forked child once its parent has used it; start the process with "
                "multiprocessing.get_context('spawn'), or pass it tensors on the CPU"
            )
    return 0


cdef int check(int status) except -1 nogil:
    if status:
        with gil:
            raise (MemoryError if status in OUT_OF_MEMORY else RuntimeError)(
                f"the OpenCL driver reported {cl.status_code.to_string(status, 'error %d')}"
            )
    return 0


cdef inline void** handle_at(const char* address) noexcept nogil:
    return handles + (<size_t>address >> OFFSET_BITS & (1 << BUFFER_BITS) - 1)


cdef inline size_t offset_of(const char* address) noexcept nogil:
    return <size_t>address & (<size_t>1 << OFFSET_BITS) - 1


@cython.final
@cython.no_gc
cdef class Buffer:
    """The memory of one storage. It goes back to the pool, or else to the driver, when this dies."""

    cdef readonly Py_ssize_t number
    cdef object memory
    cdef Queue queue            # which counts the bytes that are not the pool's
    cdef Py_ssize_t unpooled

    def __dealloc__(self):
        global first_free
        if self.unpooled:
            self.queue.unpooled -= self.unpooled
        if self.number:
            handles[self.number] = <void*>first_free
            first_free = self.number


cdef struct State:
    void* queue
    PyThread_type_lock lock     # guards the rest, and kernels' arguments until their launch is queued
    size_t launches
    size_t downloads, uploaded  # counted for tests alone, and not exactly if threads share the queue
    void* milestone
    char* staging
    size_t staged

cdef struct Copy:
    State* state
    size_t nbytes


cdef int download(void* config, char** data) except -1 nogil:
    cdef Copy* copy = <Copy*>config
    check_process()
    copy.state.downloads += 1
    return check(
        cl_read(copy.state.queue, handle_at(data[1])[0], True, offset_of(data[1]), copy.nbytes, data[0], 0, NULL, NULL)
    )


cdef int upload(void* config, char** data) except -1 nogil:
    # The source may change as soon as this returns. A small one is set aside, so that the host need not wait.
    cdef State* state = (<Copy*>config).state
    cdef size_t nbytes = (<Copy*>config).nbytes, offset = offset_of(data[0])
    cdef void* handle = handle_at(data[0])[0]
    cdef int status = 0
    check_process()
    state.uploaded += nbytes
    if nbytes > STAGED:
        return check(cl_write(state.queue, handle, True, offset, nbytes, data[1], 0, NULL, NULL))
    PyThread_acquire_lock(state.lock, WAIT_LOCK)
    if state.staged + nbytes > STAGING:
        status = cl_finish(state.queue)
        state.staged = 0
    memcpy(state.staging + state.staged, data[1], nbytes)
    status = status or cl_write(state.queue, handle, False, offset, nbytes, state.staging + state.staged, 0, NULL, NULL)
    state.staged += (nbytes + 1023) // 1024 * 1024
    PyThread_release_lock(state.lock)
    return check(status)


cdef int move(void* config, char** data) except -1 nogil:
    cdef Copy* copy = <Copy*>config
    check_process()
    return check(
        cl_move(
            copy.state.queue, handle_at(data[1])[0], handle_at(data[0])[0], offset_of(data[1]), offset_of(data[0]),
            copy.nbytes, 0, NULL, NULL,
        )
    )


@cython.final
cdef class Queue:
    """``capacity`` bounds the bytes in use, and ``spare`` those that are kept for reuse."""

    cdef State state
    cdef readonly str name
    cdef readonly object context    # a driver may refuse its handle once it is released, even while a queue uses it
    cdef readonly object commands
    cdef readonly object pool
    cdef object allocator
    cdef Py_ssize_t unpooled        # bytes in use outside the pool
    cdef public Py_ssize_t capacity
    cdef Py_ssize_t spare
    cdef size_t awaited     # the number of launches at the last wait

    def __cinit__(self, str name not None, context, Py_ssize_t capacity, Py_ssize_t spare):
        from pyopencl.tools import ImmediateAllocator, MemoryPool
        self.name, self.context, self.capacity, self.spare = name, context, capacity, spare
        self.commands = cl.CommandQueue(context)
        self.allocator = ImmediateAllocator(self.commands)
        self.pool = MemoryPool(self.allocator)
        self.state.queue = <void*><size_t>self.commands.int_ptr
        self.state.lock = PyThread_allocate_lock()
        self.state.staging = <char*>malloc(STAGING)
        if self.state.lock == NULL or self.state.staging == NULL:
            raise MemoryError()

    @property
    def traffic(self):
        """So far: the launches, the downloads, which each wait for the device, and the bytes uploaded."""
        return self.state.launches, self.state.downloads, self.state.uploaded

    cdef int sleep_through_backlog(self) except -1:
        # The driver's own waits are deaf to signals.
        cdef size_t launches = self.state.launches
        check_process()
        if launches - self.awaited >= LONG_QUEUE:
            marker, start = cl.enqueue_marker(self.commands), time.perf_counter()
            self.commands.flush()
            while marker.command_execution_status > cl.command_execution_status.COMPLETE:
                time.sleep(min((time.perf_counter() - start) / 64, 0.01))
        self.awaited = launches
        return 0

    cpdef finish(self):
        """Wait for everything that is queued."""
        self.sleep_through_backlog()
        with nogil:
            check(cl_finish(self.state.queue))

    cpdef Py_ssize_t bytes_in_use(self) except -1:
        return <Py_ssize_t>self.pool.active_bytes + self.unpooled

    cdef object request(self, allocator, Py_ssize_t nbytes):
        # A CPU driver grants any request and the process is killed later, so the capacity is checked here.
        if nbytes >> OFFSET_BITS or self.bytes_in_use() + nbytes > self.capacity:
            return None
        try:
            return allocator(nbytes)
        except cl.Error as error:
            if error.code not in OUT_OF_MEMORY:
                raise
            return None

    cdef object from_pool(self, Py_ssize_t nbytes):
        cdef Py_ssize_t before = self.pool.managed_bytes
        memory = self.request(self.pool, nbytes)
        cdef Py_ssize_t after = self.pool.managed_bytes
        if after > before and (after - self.pool.active_bytes > self.spare or after + self.unpooled > self.capacity):
            self.pool.free_held()
        return memory

    def allocate(self, Py_ssize_t nbytes):
        global first_free, never_used
        check_process()
        cdef Buffer buffer = Buffer.__new__(Buffer)
        cdef Py_ssize_t size = max(nbytes, 64)
        buffer.memory = self.from_pool(size)
        if buffer.memory is None:
            gc.collect()
            self.pool.free_held()
            self.finish()
            buffer.memory = self.from_pool(size)
        if buffer.memory is None:
            # The pool rounds a size up, perhaps past the largest buffer or the memory that is left.
            buffer.memory = self.request(self.allocator, size)
            if buffer.memory is not None:
                buffer.queue, buffer.unpooled = self, size
                self.unpooled += size
        if buffer.memory is None or (first_free == 0 and never_used >> BUFFER_BITS):
            raise MemoryError(
                f"cannot allocate {nbytes:,} bytes on {self.name}, where tensors hold {self.bytes_in_use():,} of "
                f"{self.capacity:,} and one may hold {self.commands.device.max_mem_alloc_size:,}"
            )
        cdef void* handle = <void*><size_t>buffer.memory.int_ptr
        if first_free:
            buffer.number, first_free = first_free, <Py_ssize_t>handles[first_free]
        else:
            buffer.number, never_used = never_used, never_used + 1
        handles[buffer.number] = handle
        return buffer

    def transfer(self, Value target not None, Value source not None):
        """Copy between the CPU and this device. The two values are laid out alike, without gaps."""
        cdef Copy copy = Copy(&self.state, target.size * itemsize(target.type))
        cdef PyObject* places[2]
        if bool(target.device) == bool(source.device) or target.size != source.size or target.type != source.type:
            raise ValueError("a transfer takes two values that differ only in their device")
        if source.device and storage.rehearsal() is None:
            self.sleep_through_backlog()
        places[0], places[1] = <PyObject*>target, <PyObject*>source
        enqueue(upload if target.device else download, &copy, sizeof(copy), places, 2, self)

    def copy(self, size_t target, size_t source, size_t nbytes):
        """For a task that is running: copy between two addresses, of which one at least is on this device."""
        cdef Copy copy = Copy(&self.state, nbytes)
        cdef char* data[2]
        cdef Task task = (move if source >> 63 else upload) if target >> 63 else download
        data[0], data[1] = <char*>target, <char*>source
        with nogil:
            task(&copy, data)


cdef enum:
    ARRAY, NUMBER, CONSTANT

cdef struct Argument:
    int kind, operand
    size_t size
    Loop convert
    void* conversion
    Pair constant

cdef struct Command:
    # Its arguments follow it in memory.
    State* state
    void* kernel
    size_t size, group
    int count


cdef int set_arguments(Command* command, char** data) noexcept nogil:
    cdef Argument* argument = <Argument*>(command + 1)
    cdef Py_ssize_t[2] steps = [0, 0]
    cdef Py_ssize_t one = 1, offset
    cdef char* ends[2]
    cdef Pair number
    cdef int position = 0, status = 0, _i
    for _i in range(command.count):
        if argument.kind == ARRAY:
            offset = offset_of(data[argument.operand]) // argument.size
            status |= cl_set_argument(command.kernel, position, sizeof(void*), handle_at(data[argument.operand]))
            position += 1
            status |= cl_set_argument(command.kernel, position, sizeof(offset), &offset)
        elif argument.kind == NUMBER:
            ends[0], ends[1] = data[argument.operand], <char*>&number
            argument.convert(ends, &one, steps, argument.conversion)
            status |= cl_set_argument(command.kernel, position, argument.size, &number)
        else:
            status |= cl_set_argument(command.kernel, position, argument.size, &argument.constant)
        position += 1
        argument += 1
    return status


cdef int run_command(void* config, char** data) except -1 nogil:
    cdef Command* command = <Command*>config
    cdef State* state = command.state
    cdef void* event = NULL
    check_process()
    PyThread_acquire_lock(state.lock, WAIT_LOCK)
    state.launches += 1
    cdef int status = set_arguments(command, data) or cl_launch(
        state.queue, command.kernel, 1, NULL, &command.size, &command.group, 0, NULL,
        NULL if state.launches % BACKLOG else &event,
    )
    if command.size >= LARGE or state.launches % BATCH == 0:
        cl_flush(state.queue)
    if event != NULL:
        if state.milestone != NULL:
            status = cl_wait(1, &state.milestone)
            cl_release_event(state.milestone)
        state.milestone = event
    PyThread_release_lock(state.lock)
    return check(status)


@cython.final
cdef class Launch:
    """A kernel over ``groups`` work-groups of ``group`` items, ready to be called on values.

    Each of ``arguments`` is a NumPy scalar, or ``(position, dtype, wanted)`` for the value at that position of the
    call. With ``wanted`` None, the kernel gets its buffer and then its offset in elements. Otherwise it is one
    element on the CPU, which the kernel gets in that dtype.
    """

    cdef bytes command
    cdef Queue queue
    cdef object kernel
    cdef list operands      # (position, whether it is on the device, its type)

    def __cinit__(self, Queue queue not None, kernel, size_t groups, size_t group, list arguments not None):
        cdef InnerLoop loop
        self.queue, self.kernel, self.operands = queue, kernel, []
        self.command = PyBytes_FromStringAndSize(NULL, sizeof(Command) + len(arguments) * sizeof(Argument))
        cdef Command* command = <Command*><char*>self.command
        cdef Argument* argument = <Argument*>(command + 1)
        command[0] = Command(&queue.state, <void*><size_t>kernel.int_ptr, groups * group, group, len(arguments))
        for each in arguments:
            if type(each) is tuple:
                argument.operand, dtype, wanted = each
                argument.kind = ARRAY if wanted is None else NUMBER
                argument.size = itemsize(type_of(dtype if wanted is None else wanted))
                loop = cast_loop(type_of(dtype), type_of(dtype if wanted is None else wanted))
                argument.convert, argument.conversion = loop.function, loop.data
                self.operands.append((argument.operand, wanted is None, type_of(dtype)))
            else:
                argument.kind, argument.size = CONSTANT, itemsize(type_of(each.dtype))
                raw = each.tobytes()
                memcpy(&argument.constant, <char*>raw, argument.size)
            argument += 1

    def __call__(self, *values):
        cdef Value value
        cdef char* data[MOST_ARGUMENTS]
        cdef char* command = self.command
        for value in values:
            if value is None or value.data == NULL or len(values) > MOST_ARGUMENTS:
                raise TypeError("a launch takes a few dense values")
        for position, on_device, code in self.operands:
            value = values[position]
            if (value.device != 0) is not on_device or value.type != code:
                raise TypeError("this launch was made for other values")
        if not (<Command*><char*>self.command).size:
            return
        if len(values) <= MAX_OPERANDS:
            enqueue(run_command, <char*>self.command, len(self.command), items(values), len(values), self)
            return
        if storage.rehearsal() is not None:
            raise TypeError("a launch of so many values cannot be part of a plan")
        for position, value in enumerate(values):
            data[position] = value.data
        with nogil:
            run_command(command, data)


def layout_key(list values not None, Value space not None):
    """Bytes that are equal for values of equal shapes, strides, dtypes and devices."""
    cdef Value value
    cdef Py_ssize_t words = space.ndim + 1
    for value in values:
        words += 2 * value.ndim + 1
    cdef bytes key = PyBytes_FromStringAndSize(NULL, words * sizeof(Py_ssize_t))
    cdef Py_ssize_t* word = <Py_ssize_t*><char*>key
    word[0] = space.ndim << 8 | space.device
    memcpy(word + 1, space.dims, space.ndim * sizeof(Py_ssize_t))
    word += space.ndim + 1
    for value in values:
        word[0] = value.ndim << 16 | value.type << 8 | value.device
        memcpy(word + 1, value.dims, 2 * value.ndim * sizeof(Py_ssize_t))
        word += 2 * value.ndim + 1
    return key
