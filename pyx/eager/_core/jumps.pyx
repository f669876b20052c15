"""The tasks with which a plan branches and loops. One that returns 1 sends the plan to its label."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from eager._core.launch cimport Task, launch
from eager._core.layout cimport BOOL, INT64, itemsize
from eager._core.memory cimport copy_into, resident
from eager._core.storage cimport rehearsal
from eager._core.value cimport Value, is_contiguous, same_shape

cdef struct Test:
    bint is_flag
    int64_t number


cdef inline int64_t number_in(Test* test, char* data) noexcept nogil:
    return data[0] != 0 if test.is_flag else (<int64_t*>data)[0]


cdef int always(void* _config, char** _data) except -1 nogil:
    return 1


cdef int if_above(void* config, char** data) except -1 nogil:
    return number_in(<Test*>config, data[0]) > (<Test*>config).number


cdef int if_no_trip(void* config, char** data) except -1 nogil:
    (<int64_t*>data[1])[0] = 0
    return number_in(<Test*>config, data[0]) <= 0


cdef int if_another_trip(void* config, char** data) except -1 nogil:
    (<int64_t*>data[1])[0] += 1
    return data[0][0] != 0 if (<Test*>config).is_flag else (<int64_t*>data[1])[0] < (<int64_t*>data[0])[0]


cdef int copy_bytes(void* config, char** data) except -1 nogil:
    if (<Py_ssize_t*>config)[0] == 8:
        memcpy(data[1], data[0], 8)
    else:
        memcpy(data[1], data[0], (<Py_ssize_t*>config)[0])
    return 0


cdef int emit(Task task, object label, Value control, Value trip, int64_t number) except -1:
    cdef PyObject* places[2]
    cdef Test test = Test(control is not None and control.type == BOOL, number)
    if rehearsal() is None:
        raise RuntimeError("only a plan can jump")
    if control is not None:
        if control.ndim or control.type not in (BOOL, INT64) or not (trip is None or trip.type == INT64 and trip.size):
            raise TypeError("a jump depends on one bool or int64")
        control = resident(control, 0)
    places[0], places[1] = <PyObject*>control, <PyObject*>trip
    launch(task, &test, sizeof(test), places, (control is not None) + (trip is not None), 0)
    rehearsal().jumps[len(rehearsal().launches) - 1] = label
    return 0


class Label:
    """A place in a plan, which may be named before it is reached."""

    def __init__(self):
        self.position = None

    def place(self):
        self.position = len(rehearsal().launches)


def jump(label):
    emit(always, label, None, None, 0)


def jump_if_above(Value index not None, int64_t number, label):
    emit(if_above, label, index, None, number)


def enter_loop(Value control not None, Value trip not None, end):
    """Set ``trip`` to 0, and jump to the end unless ``control`` is true or a positive count."""
    emit(if_no_trip, end, control, trip, 0)


def repeat_loop(Value control not None, Value trip not None, start):
    """Count a trip, and jump to the start if ``control`` is true or a count that has not been reached."""
    emit(if_another_trip, start, control, trip, 0)


def move(Value target not None, Value source not None):
    """Launch a copy between two dense values that have one shape and do not overlap."""
    cdef PyObject* places[2]
    cdef Py_ssize_t nbytes = target.size * itemsize(target.type)
    if target.data == NULL or source.data == NULL or not same_shape(target, source):
        raise ValueError("a move takes two dense values of one shape")
    alike = target.type == source.type and not target.device and not source.device
    if alike and nbytes <= 1 << 16 and is_contiguous(target) and is_contiguous(source):
        places[0], places[1] = <PyObject*>source, <PyObject*>target
        launch(copy_bytes, &nbytes, sizeof(nbytes), places, 2, target.size)
    else:
        copy_into(target, source)
