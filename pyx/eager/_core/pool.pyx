"""A small thread pool that starts on first need, sleeps when idle and resets at ``fork``.

OpenMP would hang forked children and spin against BLAS's threads.
"""

from libc.stdlib cimport atoi, getenv

include "quota.pxi"


cdef extern from "platform.h" nogil:
    const char* eager_instruction_set()
    int eager_most_lanes()
    Py_ssize_t eager_fetch_add(Py_ssize_t*, Py_ssize_t)
    Py_ssize_t eager_load(Py_ssize_t*)

cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    int fegetenv(fenv_t*)
    int fesetenv(const fenv_t*)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_trylock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)

cdef extern from * nogil:
    """
    #include <pthread.h>
    #include <sched.h>
    #include <signal.h>
    #include <unistd.h>

    /* threadpoolctl tells this library from others of its file name by this symbol. */
    __attribute__((visibility("default"))) char eager_thread_pool;

    static int eager_usable_cpus(void) {
    #ifdef __linux__
        cpu_set_t allowed;
        if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    #endif
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    }

    /* Workers block every signal, so that Ctrl-C reaches a Python thread. They get the stack that is usual with glibc,
       where musl would give 128 kB and macOS 512 kB. */
    static int eager_start_thread(void *(*body)(void *)) {
        pthread_t thread;
        pthread_attr_t options;
        sigset_t all, before;
        pthread_attr_init(&options);
        pthread_attr_setstacksize(&options, 8 << 20);
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        int failed = pthread_create(&thread, &options, body, NULL);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&options);
        return failed ? 0 : (pthread_detach(thread), 1);
    }
    """
    int eager_usable_cpus()
    bint eager_start_thread(void* (*body)(void*) noexcept nogil)

cdef enum:
    MAX_THREADS = 64            # by default
    SPINS = 200000

cdef struct Pool:
    pthread_mutex_t caller      # held by the one thread whose job is running
    pthread_mutex_t lock
    pthread_cond_t posted
    pthread_cond_t finished
    int chosen                  # the program's own number of threads, if not 0; a forked child keeps it
    int available               # 0 until first need
    int workers
    int openings                # how many more workers may join the job
    Py_ssize_t busy
    Job job
    void* context
    fenv_t arithmetic           # the caller's rounding and flush-to-zero modes, which each thread has for itself
    Py_ssize_t chunks
    Py_ssize_t next
    Py_ssize_t failures

cdef Pool pool


cdef void reset() noexcept nogil:
    global generation
    generation += 1
    pthread_mutex_init(&pool.caller, NULL)
    pthread_mutex_init(&pool.lock, NULL)
    pthread_cond_init(&pool.posted, NULL)
    pthread_cond_init(&pool.finished, NULL)
    pool.available = pool.workers = pool.openings = pool.busy = 0


reset()
pthread_atfork(NULL, NULL, reset)


def instruction_set():
    """What the hand-written loops use on this processor."""
    return eager_instruction_set().decode()


lanes = eager_most_lanes()


def use_lanes(int count):
    """Let tests and benchmarks run the kernels for narrower vectors, of 4 or 8 floats. Returns the last width."""
    global lanes
    if count not in (4, 8, 16):
        raise ValueError(f"vectors hold 4, 8 or 16 floats, not {count}")
    lanes, count = min(count, eager_most_lanes()), lanes
    return count


cdef int available_threads() noexcept nogil:
    cdef int threads = min(eager_usable_cpus(), cpu_quota(b"/proc/self"), MAX_THREADS)
    cdef char* setting = getenv("OMP_NUM_THREADS")
    if setting != NULL and atoi(setting) > 0:
        threads = min(threads, atoi(setting))
    return max(threads, 1)


cpdef int thread_count() noexcept nogil:
    """How many threads large kernels may use."""
    if pool.chosen:
        return pool.chosen
    if pool.available == 0:
        pool.available = available_threads()
    return pool.available


def set_thread_count(int count):
    """Choose that number, for the jobs that start from now on."""
    if count < 1:
        raise ValueError(f"set_num_threads: the number of threads must be at least 1, not {count}")
    pool.chosen = count


cdef void take_chunks() noexcept nogil:
    cdef Py_ssize_t chunk = eager_fetch_add(&pool.next, 1)
    while chunk < pool.chunks:
        if pool.job(pool.context, chunk):
            eager_fetch_add(&pool.failures, 1)
        chunk = eager_fetch_add(&pool.next, 1)


cdef void* work(void* _unused) noexcept nogil:
    pthread_mutex_lock(&pool.lock)
    while True:
        while pool.openings == 0:
            pthread_cond_wait(&pool.posted, &pool.lock)
        pool.openings -= 1
        eager_fetch_add(&pool.busy, 1)
        pthread_mutex_unlock(&pool.lock)
        fesetenv(&pool.arithmetic)
        take_chunks()
        pthread_mutex_lock(&pool.lock)
        if eager_fetch_add(&pool.busy, -1) == 1:
            pthread_cond_signal(&pool.finished)


cdef bint share(Job job, void* context, Py_ssize_t chunks) noexcept nogil:
    cdef int helpers = min(thread_count(), chunks, MAX_CHUNKS) - 1
    cdef int _i
    while pool.workers < helpers and eager_start_thread(work):
        pool.workers += 1
    pthread_mutex_lock(&pool.lock)
    pool.job = job
    pool.context = context
    fegetenv(&pool.arithmetic)
    pool.chunks = chunks
    pool.next = pool.failures = 0
    pool.openings = helpers
    pthread_mutex_unlock(&pool.lock)
    for _i in range(helpers):
        pthread_cond_signal(&pool.posted)
    take_chunks()
    # What is left is at most one chunk a worker: less than going to sleep would cost.
    for _i in range(SPINS):
        if eager_load(&pool.busy) == 0:
            break
    pthread_mutex_lock(&pool.lock)
    pool.openings = 0
    while pool.busy:
        pthread_cond_wait(&pool.finished, &pool.lock)
    pthread_mutex_unlock(&pool.lock)
    return pool.failures != 0


cdef int out_of_memory() except -1 with gil:
    raise MemoryError("cannot allocate a kernel's scratch memory")


cdef int parallel_for(Job job, void* context, Py_ssize_t chunks) except -1 nogil:
    cdef Py_ssize_t chunk
    cdef bint failed = False
    if chunks > 1 and thread_count() > 1 and pthread_mutex_trylock(&pool.caller) == 0:
        failed = share(job, context, chunks)
        pthread_mutex_unlock(&pool.caller)
    else:
        for chunk in range(chunks):
            failed |= job(context, chunk) != 0
    return out_of_memory() if failed else 0
