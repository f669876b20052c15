"""A jitted function's call: find the recording for this signature, and replay its plan."""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_New
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject

cimport eager._core.ref as refs_module
cimport eager._core.dispatch as dispatch
cimport eager._core.sharded as sharded
from eager._core.convert cimport as_tensor, hold, operand
from eager._core.device cimport default_number
from eager._core.dispatch cimport Recorder, dense, force, inspector, is_grad_enabled, items, put, recorder, thread_state
from eager._core.host cimport peek, shareable
from eager._core.indexing cimport store
from eager._core.layout cimport MAX_DIMS
from eager._core.memory cimport overlaps, packed_copy, retain, reusable
from eager._core.ownership cimport has_private_memory, is_only_owner
from eager._core.ref cimport Ref, is_direct, lock, new_root, owner_of, path_of, read, root_of, wait_for_all
from eager._core.replay cimport Plan, same_layout
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.traits cimport layout_in
from eager._core.value cimport Value, is_shared

from collections import Counter

import numpy as np

from eager._core.ref import is_leaf, watcher_of
from eager._core.dtypes import is_inexact
from eager._core.hidden import Limit
from eager._core.overlap import any_shared, have_same_elements, warn_of_second_name
from eager._core.records import attributes, is_record
from eager._core.tensor import Tensor
from eager._core.traits import is_c_ordered, logical_strides, marked_as_ndarray

cnp.import_array()


cdef extern from "Python.h":
    # Unlike `hasattr` it raises nothing on a miss, which would cost as much as the rest of a call.
    PyObject* class_attribute "_PyType_Lookup"(PyTypeObject*, object name)

cdef enum:
    MOST_SIGNATURES = 64
    MOST_LAYOUTS = 8
    FEW_WRITES = 8
    WORDS = 2 * MAX_DIMS

cdef object TENSOR = Tensor
cdef object LINKED = object()


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Arguments:
    """One call's arguments, flattened."""

    cdef readonly list refs        # a tensor for each run-time input
    cdef Py_ssize_t words[WORDS]    # the signature: the tensors' types and shapes,
    cdef int length
    cdef list rest                  # and everything else, or None
    cdef dict arrays                # id to (ndarray, tensor), so that one passed twice is one tensor
    cdef bint saw_tensor

    @property
    def numpy(self):
        """Whether there was an ndarray and no tensor."""
        return self.arrays is not None and not self.saw_tensor

    cdef int note(self, object item) except -1:
        if self.rest is None:
            self.rest = []
        self.rest.append(len(self.refs))
        self.rest.append(item)
        return 0

    cdef object key(self):
        words = (<char*>self.words)[:self.length * sizeof(Py_ssize_t)]
        return words if self.rest is None else (words, *self.rest)

    cdef int add_ref(self, Ref ref) except -1:
        cdef Py_ssize_t* dims = ref.value.dims if ref.root is None else ref.path.dims
        cdef int ndim = ref.value.ndim if ref.root is None else ref.path.ndim, i
        cdef PyObject* value = <PyObject*>(ref.value if ref.root is None else ref.root.value)
        self.refs.append(ref)
        if self.length + ndim + 1 > WORDS:
            self.note((<char*>self.words)[:self.length * sizeof(Py_ssize_t)])
            self.length = 0
        self.words[self.length] = (
            (<Value>value).type | (<Value>value).weak << 4 | ref.scalar << 6 | ref.readonly << 7
            | root_of(ref).for_ndarray << 8 | (<Value>value).device << 9 | ndim << 16
        )
        for i in range(ndim):
            self.words[self.length + 1 + i] = dims[i]
        self.length += ndim + 1
        if (ref.root is not None or ref.origin is not None) and not is_c_ordered(ref):
            self.note(logical_strides(ref))
        if sharded.engine is not None and (layout := layout_in(ref)) is not None:
            self.note((layout, tuple(layout.mesh.dim_names)))
        if type(ref) is not TENSOR:
            self.note((type(ref), getattr(ref, "name", None), is_leaf(ref)))
        return 0

    cdef int add(self, object item, object name, int depth) except -1:
        if isinstance(item, Ref):
            self.saw_tensor = True
            return self.add_ref(<Ref>item)
        if isinstance(item, (float, complex)) or (isinstance(item, cnp.generic) and is_inexact(item.dtype)):
            return self.add_ref(new_root(operand(item), True))
        if isinstance(item, cnp.ndarray):
            if self.arrays is None:
                self.arrays = {}
            if id(item) not in self.arrays:
                self.arrays[id(item)] = (item, marked_as_ndarray(as_tensor(item)))
            return self.add_ref(self.arrays[id(item)][1])
        if not isinstance(item, (tuple, list, dict)):
            if not is_dataclass(item):
                return self.add_static(item, name, depth)
            if is_in_signature(item):
                return self.add_hashable(item)
            if not is_record(item):
                return self.add_static(item, name, depth)
            self.note(type(item))
            item = attributes(item)
        if depth > 200:
            raise ValueError(f"jit: argument {name!r} is nested too deeply")
        self.note((type(item), len(item)))
        if isinstance(item, dict):
            self.add_static(tuple(item), name, depth)
        for child in item.values() if isinstance(item, dict) else item:
            self.add(child, name, depth + 1)
        return 0

    cdef int add_static(self, object item, object name, int depth) except -1:
        # 1, 1.0 and True are equal, and so are the two zeros, but they do not compute alike.
        if isinstance(item, tuple) and depth < 200:
            self.note((type(item), len(item)))
            for child in item:
                self.add_static(child, name, depth + 1)
            return 0
        try:
            hash(item)
        except TypeError as error:
            raise TypeError(
                f"jit: argument {name!r} is part of the signature, so it must be hashable, and "
                f"{type(item).__name__} is not"
            ) from error
        return self.add_hashable(item)

    cdef int add_hashable(self, object item) except -1:
        self.note((type(item), repr(item) if isinstance(item, (float, complex, cnp.inexact)) else item))
        if is_dataclass(item):
            self.note(tuple([type(getattr(item, field, None)) for field in item.__dataclass_fields__]))
        return 0


cdef inline bint is_dataclass(object item) noexcept:
    return class_attribute(Py_TYPE(item), "__dataclass_fields__") != NULL


cdef bint is_in_signature(object record) except -1:
    try:
        hash(record)
    except TypeError:
        return False
    return True


def is_opened(record):
    """Whether ``jit`` takes this dataclass apart."""
    return not is_in_signature(record)


@cython.final
cdef class Replay:
    """A recording, ready to call. Its inputs are the arguments and the ``bound`` refs.

    Its results are the new values of the ``written`` inputs and then the function's. ``recording`` has
    ``plan(values)``, ``interpret(values, refs)`` and ``deliver(values, numpy)``. If the function ``edits``
    dataclasses among its arguments, it also has ``edited(the delivered results, args, kwargs)``.
    """

    cdef object recording
    cdef list bound
    cdef list written
    cdef list distinct          # the inputs for which it matters whether another input has the same root
    cdef list assumed           # (object, attribute, value): what must still hold for the recording to be used
    cdef object guard           # gives the lock of the batch copies that it has, or is None
    cdef list plans
    cdef dict aliased           # the variants for calls in which those inputs do share a root
    cdef bint draws
    cdef bint planned           # its kernels depend neither on how it is sharded nor on which way each example goes
    cdef bint has_rules         # it calls functions with derivatives of their own, which a recording would lose
    cdef int lone               # the function returns one tensor: 1, or 2 if that is a scalar
    cdef public bint edits
    cdef public list private_writes     # those of `written` that only a differentiated copy was written for
    cdef public str runs_python     # why no recording can serve these calls, or None
    cdef public object taken    # what it has taken of the function's own branches and loops
    cdef unsigned long long used, recorded
    cdef Py_ssize_t moves

    def __cinit__(
        self, recording, list bound not None, list written not None,
        list distinct not None, list assumed not None, guard, bint draws, bint planned, bint has_rules, int lone,
    ):
        self.recording, self.bound, self.written = recording, bound, written
        self.distinct, self.assumed, self.draws, self.lone = distinct, assumed, draws, lone
        self.guard, self.planned, self.plans, self.aliased = guard, planned, [], {}
        self.has_rules, self.moves = has_rules, refs_module.moves

    cdef bint holds(self) except -1:
        for subject, attribute, value in self.assumed:
            if getattr(subject, attribute) is not value:
                return False
        return self.moves == refs_module.moves or not self.bound

    cdef Plan plan_for(self, list values):
        cdef Plan plan
        for plan in self.plans:
            if plan.suits(items(values)):
                return plan
        plan = self.recording.plan(values)
        if plan is None or len(plan.inputs) != len(values) or not plan.suits(items(values)):
            raise RuntimeError("this plan was made for other inputs")
        self.plans = [plan, *self.plans[:MOST_LAYOUTS - 1]]
        return plan

    cdef list read_inputs(self, list refs):
        cdef list values = PyList_New(len(refs))
        cdef Py_ssize_t i
        for i in range(len(values)):
            put(values, i, read(<Ref>items(refs)[i]))
        if self.written:
            check_shared_memory(values, self.written, self.private_writes)
        return values

    cdef list run(self, list refs):
        # The results, with None for each write that is done; or None if a transform follows an input.
        cdef list values = self.read_inputs(refs), results
        cdef Py_ssize_t count = len(self.written), index, i
        cdef Ref ref
        for i in range(len(refs)):
            if (<Value>items(values)[i]).level:
                return None
            if (<Value>items(values)[i]).data == NULL:
                force(<Value>items(values)[i])
        for index in self.written:
            if is_overwritable(<Ref>refs[index], items(values)[index]):
                continue
            ref = (<Ref>refs[index]).root
            if ref is not None and is_direct(ref) and is_view_of(<Value>values[index], ref):
                # Writing the view back would copy its root, and a MemoryError then would come after other writes.
                ref.value = packed_copy(ref.value, ref.value.type)
                values[index] = read(<Ref>refs[index])
            if not is_overwritable(<Ref>refs[index], items(values)[index]):
                values[index] = packed_copy(<Value>values[index], (<Value>values[index]).type)
        results = self.plan_for(values).run(items(values))
        for i in range(len(results)):
            if i < count and lies_in(<Value>results[i], <Ref>refs[self.written[i]], <Value>values[self.written[i]]):
                results[i] = None
            elif is_shared(<Value>items(results)[i]) or (<Value>items(results)[i]).offset:
                results[i] = retain(results[i])
        for i in range(count):
            ref = refs[self.written[i]]
            if results[i] is not None and ref.root is None and is_direct(ref) and not is_shared(ref.value):
                ref.value = results[i]
                results[i] = None
        return results

    cdef object call(self, Arguments arguments):
        cdef list refs = arguments.refs, results = None, held = None
        cdef Ref ref
        cdef Py_ssize_t count = len(self.written), i
        cdef bint recorded = dispatch.observers and recorder() is not None
        if shortcuts_allowed() and self.planned and not recorded:
            if count:
                held = lock_written(refs, self.written)
            try:
                results = self.run(refs)
            finally:
                for i in range(count):
                    (<Ref>held[i]).writer = NULL
        cdef bint direct = results is not None
        if not direct:
            if dispatch.observers and recorder() is not None and recorder().tracing:
                recorder().assume(self.assumed)
                recorder().guard = recorder().guard or self.guard
                recorder().draws |= self.draws
            if self.taken is not None:
                self.taken.pass_on()
            results = self.recording.interpret(self.read_inputs(refs), refs)
        for i in range(count):
            ref = refs[self.written[i]]
            if results[i] is not None:
                store(root_of(ref), path_of(ref), results[i])
        if count and arguments.arrays is not None:
            copy_back(arguments.arrays, refs, self.written)
        if self.lone and (arguments.saw_tensor or arguments.arrays is None):
            return new_root(results[count], self.lone == 2) if direct else hold(results.pop(), self.lone == 2)
        del results[:count]
        return self.recording.deliver(results, arguments.numpy)


cdef int copy_back(dict arrays, list refs, list written) except -1:
    # The tensor for an ndarray whose memory cannot be shared is a copy.
    cdef set targets = None
    for array, tensor in arrays.values():
        if not shareable(array):
            if targets is None:
                targets = {id(refs[index]) for index in written}
            if id(tensor) in targets:
                array[...] = tensor
    return 0


cdef inline bint is_view_of(Value value, Ref root) noexcept:
    return value.storage is root.value.storage


cdef bint needs_guard(list refs) except -1:
    # Copy-on-write keeps a replay's batch copies whole, except in memory that is shared with NumPy.
    if dispatch.observers and recorder() is not None and recorder().tracing:
        return False
    for ref in refs:
        if is_shared(root_of(<Ref>ref).value):
            return True
    return False


cdef bint is_overwritable(Ref ref, PyObject* value) except -1:
    # The caller's list of inputs holds one reference to the value.
    cdef Ref root = root_of(ref)
    if not is_direct(root) or not is_view_of(<Value>value, root):
        return False
    if ref is root:
        return is_shared(root.value) or (is_only_owner(value, 2) and reusable(<Value>value))
    return is_shared(root.value) or (is_only_owner(<PyObject*>root.value, 1) and has_private_memory(root.value, 2))


cdef bint lies_in(Value result, Ref ref, Value given) noexcept:
    # Whether the plan wrote the result into the ref's own memory.
    return result.data == given.data and same_layout(result, given) and given.storage is root_of(ref).value.storage


cdef list lock_written(list refs, list written):
    # Waiting with no lock held, and then taking them all under the GIL, cannot deadlock.
    cdef list held = []
    cdef Ref ref
    wait_for_all(refs)
    for index in written:
        ref = root_of(refs[index])
        lock(ref)
        held.append(ref)
    return held


cdef int check_shared_memory(list values, list written, list private_writes) except -1:
    if not is_overlapped(values, written):
        return 0
    cdef list landing = [index for index in written if index not in (private_writes or ())]
    if not private_writes or is_overlapped(values, landing) or has_twin(values, written):
        raise ValueError("jit: the function writes an array that shares memory with another; pass a copy")
    warn_of_second_name("jit")
    return 0


cdef bint has_twin(list values, list written) except -1:
    cdef dict arrays = {i: peek(values[i]) for i in range(len(values)) if is_shared(<Value>values[i])}
    for index in arrays.keys() & written:
        for position, other in arrays.items():
            if position != index and have_same_elements(arrays[index], other):
                return True
    return False


cdef bint is_overlapped(list values, list written) except -1:
    cdef Value target, other
    cdef Py_ssize_t compared = 0
    for index in written:
        target = values[index]
        if not is_shared(target):
            continue
        compared += 1
        if compared > FEW_WRITES:
            shared = [i for i in range(len(values)) if is_shared(<Value>values[i])]
            chosen = set(written)
            return any_shared([peek(values[i]) for i in shared], {k for k, i in enumerate(shared) if i in chosen})
        for position, other in enumerate(values):
            if position != index and is_shared(other) and overlaps(target, other) and shares(target, other):
                return True
    return False


cdef bint shares(Value first, Value second) except -1:
    return np.shares_memory(peek(first), peek(second))


cdef object alias_pattern(list refs, Py_ssize_t arguments, list distinct):
    # None, unless one of the `distinct` inputs shares its data with another input. It is LINKED if that may be
    # through a link or a tie, which no signature can describe.
    cdef dict first = {}
    cdef list pattern = []
    cdef Py_ssize_t i
    cdef Ref root
    cdef bint linked = False
    cdef int tied = 0
    for i in range(len(refs)):
        root = root_of(refs[i])
        if root.watched and watcher_of(root) is not None and (tied := tied + 1) > 1:
            return LINKED
        if root.origin is not None and root.origin.link is not None:
            root, linked = owner_of(root), True
            if is_shared(root.value):
                return LINKED
        pattern.append(first.setdefault(id(root), i))
    if len(first) < len(refs):
        counts = Counter(pattern)
        for index in distinct:
            if counts[pattern[index]] > 1:
                if linked:
                    return LINKED
                roots = [root_of(ref) for ref in refs[:arguments]]
                return (*pattern, *[(<Ref>ref).path for ref in refs[:arguments]], *[root.shape for root in roots])
    return None


cdef inline bint needs_python(Replay replay, list refs) except -1:
    # Whether an outer transform would learn too little from the recorded operations.
    if replay.written and dispatch.observers and is_grad_enabled():
        for index in replay.written:
            if is_leaf(owner_of(refs[index])):     # only the Python can tell if an optimizer writes it
                return True
    if not (replay.has_rules or replay.draws):
        return False
    cdef Recorder active = recorder()
    if replay.draws and (thread_state().maps or (active is not None and active.captures)):
        return True
    return replay.has_rules and (thread_state().depth or is_grad_enabled() or (active is not None and active.tracing))


class Finished(BaseException):
    """A recording gave way, and the Python ran to its end. It holds the Replay for later calls, and a result."""


cdef class Compiled:
    """The calling half of ``jit``. A subclass defines ``record``, ``unrecorded`` and ``retreat``."""

    cdef dict replays
    cdef frozenset static
    cdef unsigned long long clock

    def __cinit__(self):
        self.replays = {}
        self.static = frozenset()

    def __init__(self, static):
        self.static = frozenset(static)

    cdef Arguments flatten(self, tuple args, dict kwargs):
        cdef Arguments arguments = Arguments.__new__(Arguments)
        cdef Py_ssize_t i
        arguments.refs = []
        if default_number():
            arguments.note(default_number())
        for i in range(len(args)):
            if len(self.static) and i in self.static:
                arguments.add_static(args[i], i, 0)
            else:
                arguments.add(args[i], i, 0)
        for name, item in kwargs.items():
            arguments.note(name)
            if name in self.static:
                arguments.add_static(item, name, 0)
            else:
                arguments.add(item, name, 0)
        return arguments

    def forget(self):
        """Drop every recording."""
        self.replays = {}

    cdef Replay find(self, dict replays, object key, tuple args, dict kwargs, list refs, bint by_root, bint runs):
        cdef Replay replay = replays.get(key)
        if replay is None or ((replay.assumed or replay.bound) and not replay.holds()):
            try:
                replay = self.record(args, kwargs, refs, by_root, runs)
            except Finished as finished:
                keep(replays, key, <Replay?>finished.args[0])
                raise
            keep(replays, key, replay)
            replay.recorded = self.clock + 1
        self.clock += 1
        replay.used = self.clock
        return replay

    cdef Replay prepare(self, Arguments arguments, tuple args, dict kwargs, bint runs):
        # Afterwards `arguments.refs` are the replay's input refs.
        cdef list refs = arguments.refs
        cdef Replay replay = self.find(self.replays, arguments.key(), args, kwargs, refs, False, runs)
        if replay.bound:
            arguments.refs = refs + replay.bound
        pattern = alias_pattern(arguments.refs, len(refs), replay.distinct) if replay.distinct else None
        if pattern is LINKED:
            return python_replay("it writes a tensor that it also gets as a view that is no slice", [])
        if pattern is not None:
            replay = self.find(replay.aliased, pattern, args, kwargs, refs, True, runs)
            arguments.refs = distinct_roots(refs) + replay.bound
        return replay

    def __call__(self, *args, **kwargs):
        if dispatch.observers and inspector() is not None:
            return self.unrecorded(args, kwargs)
        cdef Arguments arguments = self.flatten(args, kwargs)
        cdef Replay replay
        try:
            replay = self.prepare(arguments, args, kwargs, True)
        except Finished as finished:
            return finished.args[1]
        if replay.runs_python is not None or needs_python(replay, arguments.refs):
            return self.unrecorded(args, kwargs)
        try:
            if replay.guard is None or not needs_guard(arguments.refs):
                results = replay.call(arguments)
            else:
                with replay.guard():
                    results = replay.call(arguments)
        except Exception as error:
            if replay.taken is None or not (isinstance(error, Limit) or replay.taken.handles):
                raise
            limit = error.with_traceback(None)
        else:
            return replay.recording.edited(results, args, kwargs) if replay.edits else results
        return self.retreat(limit, replay.taken, replay.recorded == replay.used, args, kwargs)

    def inputs_for(self, tuple args not None, dict kwargs not None):
        """``(the Replay, its recording, its input values or None if it has no plan)`` for a call, which is not made."""
        cdef Arguments arguments = self.flatten(args, kwargs)
        cdef Replay replay = self.prepare(arguments, args, kwargs, False)
        if not replay.planned:
            return replay, replay.recording, None
        return replay, replay.recording, [dense(value) for value in replay.read_inputs(arguments.refs)]


cdef int keep(dict replays, object key, Replay replay) except -1:
    cdef Replay other
    if replay is None:
        raise TypeError("record must return a Replay")
    if len(replays) >= MOST_SIGNATURES:
        stale = min([(other.used, i) for i, other in enumerate(replays.values())])[1]
        replays.pop(list(replays)[stale], None)
    replays[key] = replay
    return 0


cpdef Replay python_replay(str reason, list assumed):
    """What stands for a recording where the Python has to run, for as long as the ``assumed`` facts hold."""
    cdef Replay replay = Replay(None, [], [], [], assumed, None, False, False, False, 0)
    replay.runs_python = reason or ""
    return replay


cpdef list distinct_roots(list refs):
    """The root of each tensor, in order and without repeats."""
    cdef Ref ref
    return list({id(root_of(ref)): root_of(ref) for ref in refs if ref is not None}.values())
