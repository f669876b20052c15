"""Reverse mode: nodes that link to their parents, and a backward sweep that makes no Python call."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort

cimport eager._core.dispatch as dispatch
cimport eager._core.sharded as sharded
from eager._core.dispatch cimport (
    DATA, RESULT, SHAPE, STANDING, Primitive, Pull, Trace, Wrapper, apply, apply2, as_list, inspector, is_grad_enabled,
    items, thread_state, wrap,
)
from eager._core.layout cimport MAX_DIMS, is_inexact, itemsize
from eager._core.memory cimport retain_for_tape
from eager._core.ownership cimport has_private_memory, is_only_owner
from eager._core.path cimport Path, whole as whole_path
from eager._core.sharded cimport conformed, layout_of
from eager._core.storage cimport unlink
from eager._core.value cimport Value, abstract, describe_as, same_shape
from eager._kernels.assign cimport VIEW, accumulator, broadcast, reshape, zeros_like
from eager._kernels.index cimport GATHER, SCATTER, SCATTER_ADD
from eager._kernels.pointwise cimport add
from eager._kernels.reduce cimport sum_over
from eager._kernels.transfer cimport placed

from weakref import ref

include "bypass.pxi"


cdef struct Slot:
    PyObject* node
    PyObject* cotangent


@cython.final
@cython.no_gc
cdef class Node(Value):
    """One recorded operation. As a value it is abstract: the shape and dtype of its result.

    An operation with several results is one node, with a child node for each result.
    """

    cdef Primitive primitive    # None for a leaf and for such a child
    cdef object params          # a child's: (its index, the number of results or None)
    cdef object result
    cdef object layout          # how the result was sharded
    cdef Py_ssize_t number
    cdef int count
    cdef int readers            # the passes that are in its rule, in any thread
    cdef PyObject** links       # each operand's node or NULL, then what was saved of each
    cdef PyObject* few[4]
    cdef PyObject* earlier      # the tape's list of the nodes that still hold something; not owned
    cdef PyObject** listed_at

    def __dealloc__(self):
        delist(self)
        unlink(self.links, 2 * self.count)
        if self.links != self.few:
            PyMem_Free(self.links)


cdef inline void delist(Node node) noexcept:
    if node.listed_at != NULL:
        node.listed_at[0] = node.earlier
        if node.earlier != NULL:
            (<Node>node.earlier).listed_at = node.listed_at
        node.listed_at = NULL


cdef void spend(Node node) noexcept:
    delist(node)
    node.params = SPENT
    node.result = None
    unlink(node.links, 2 * node.count)


cdef inline void relink(PyObject** place, object link) noexcept:
    cdef PyObject* old = place[0]
    Py_XINCREF(<PyObject*>link)
    place[0] = <PyObject*>link
    Py_XDECREF(old)


cdef Node new_node(int count):
    cdef Node node = Node.__new__(Node)
    node.links = node.few
    if count > 2:
        node.links = <PyObject**>PyMem_Calloc(2 * count, sizeof(PyObject*))
        if node.links == NULL:
            raise MemoryError()
    node.count = count
    return node


@cython.final
cdef class Tape(Trace):
    """One call of ``grad`` or ``vjp``, or the standing tape."""

    cdef Py_ssize_t length
    cdef Py_ssize_t lowest          # the standing tape's leaves count down, so that each is older than any node
    cdef PyObject* latest
    cdef public object diversion    # unless None, the tape's own thread calls it in place of recording an operation
    cdef public bint pulled_once    # its one backward pass follows at once, as in `grad`
    cdef Py_ssize_t spare, spare_end    # the unused numbers before the diversion's node
    cdef double produced                # elements of the parts that were made since the diversion began
    cdef double charged                 # and how many of those an array's account has paid for
    cdef object __weakref__
    cdef dict lines                 # where each node was made, while a thread has an inspector

    def __init__(self):
        self.differentiates = True
        started[:] = [each for each in started if is_alive(each())]
        started.append(ref(self))

    def __dealloc__(self):
        while self.latest != NULL:
            delist(<Node>self.latest)

    cpdef release(self):
        """Free all that was saved, which a tensor that outlives the transform would otherwise keep."""
        cdef Node node
        while self.latest != NULL:
            node = <Node>self.latest
            spend(node)

    cdef Wrapper track(self, Node node, Value value):
        describe_as(node, value, 0)
        if sharded.engine is not None:
            node.layout = layout_of(value)
        node.number = self.length
        self.length += 1
        node.earlier, node.listed_at = self.latest, &self.latest
        if self.latest != NULL:
            (<Node>self.latest).listed_at = &node.earlier
        self.latest = <PyObject*>node
        if dispatch.observers and inspector() is not None:
            self.lines = self.lines or {}
            self.lines[node.number] = inspector().line()
        return wrap(self, value, node, 0)

    def watch(self, Value value not None):
        """Start following ``value``. The wrapper's ``extra`` is the leaf to ask ``backward`` for."""
        return self.track(new_node(0), value)

    def as_leaf(self, Value value not None, Node leaf, tensor):
        """Follow a tensor's value from the leaf that it had last, if that still fits."""
        if leaf is None or not is_alike(leaf, value):
            leaf = <Node>self.track(new_node(0), value).extra
            self.lowest -= 1
            leaf.number, leaf.params = self.lowest, ref(tensor)
        return wrap(self, value, leaf, 0)

    def severed(self, Value value not None):
        """Follow ``value``, with a history that no backward pass may enter."""
        cdef Node node = new_node(1)
        node.params = SEVERED
        return self.track(node, value)

    cdef object process(self, Primitive primitive, PyObject** operands, int count, object params, bint donate):
        if donate and (<Value>operands[0]).level == self.level:
            donate = is_only_owner(<PyObject*>(<Wrapper>operands[0]).inner, 1)
        if primitive.differentiable and self.diversion is not None and self.state is thread_state():
            if (<Value>operands[0]).size >= large:
                result = self.bypass(primitive, operands, count, params, donate)
                if result is not None:
                    return result
            return self.diversion(primitive, as_list(operands, count), params, donate)
        return self.record(primitive, operands, count, params, donate)

    cdef object bypass(self, Primitive primitive, PyObject** operands, int count, object params, bint donate):
        # Records a small read or write of a large value from outside the stretch, which then need not keep that
        # value. Returns None if the stretch should have the operation.
        cdef Py_ssize_t size = (<Value>operands[0]).size, used = elements_used(primitive, operands, count, params)
        if used < 0 or self.index_in(self.diversion.node, <Value>operands[0]) is not None:
            return None
        if not primitive.writes:
            return self.bypass_read(primitive, operands, count, params, used) if used <= size // FEW else None
        # What crosses into the next node is kept, and must be less than the copy that this write would have left.
        if not donate or used > size // 2 or self.produced > size or not is_reusable(operands[0]):
            return None
        result = self.record(primitive, operands, count, params, True)
        self.diversion.split()
        return result

    cdef object bypass_read(self, Primitive primitive, PyObject** operands, int count, object params, Py_ssize_t used):
        cdef Value data = innermost(<Value>operands[0])
        cdef Node node
        if data.data == NULL or (<Value>operands[0]).level != self.level:
            return None
        cdef Py_ssize_t parent = (<Node>(<Wrapper>operands[0]).extra).number
        cdef bint splits = self.spare == self.spare_end or parent >= self.spare
        # `retain_for_tape` charges the same account for a view.
        cdef double kept = (0 if primitive is VIEW else used) + (self.produced - self.charged if splits else 0)
        if kept and not charge(data, kept * (data.size // max((<Value>operands[0]).size, 1))):
            return None
        if splits:
            self.charged = self.produced
            self.diversion.split()
        result = self.record(primitive, operands, count, params, False)
        if (<Value>result).level == self.level:
            node = <Node>(<Wrapper>result).extra
            if self.lines and node.number in self.lines:
                self.lines[self.spare] = self.lines.pop(node.number)
            node.number = self.spare
            self.spare += 1
        return result

    cdef object record(self, Primitive primitive, PyObject** operands, int count, object params, bint donate):
        if primitive.differentiable and not primitive.reversible:
            return self.follow_decomposition(primitive, as_list(operands, count), params)
        cdef Node node = new_node(count)
        cdef PyObject** saved = node.links + count
        cdef unsigned long long active = 0
        cdef int i, need
        for i in range(count):
            if (<Value>operands[i]).level == self.level:
                relink(node.links + i, (<Wrapper>operands[i]).extra)
                relink(saved + i, (<Wrapper>operands[i]).inner)
                active |= 1ULL << min(i, 63)
            else:
                relink(saved + i, <object>operands[i])
        if not primitive.differentiable:
            return apply(primitive, saved, count, params, donate)
        result = apply(primitive, saved, count, params, donate and primitive.saves(0, active) != DATA)
        if type(result) is not tuple and not is_inexact((<Value?>result).type):
            return result
        for i in range(count):
            need = primitive.saves(i, active)
            if need == DATA:
                relink(saved + i, retain_for_tape(<Value>saved[i]))
            elif node.links[i] != NULL:
                relink(saved + i, <object>node.links[i])
            elif need == SHAPE:
                relink(saved + i, abstract((<Value>saved[i]).dims, (<Value>saved[i]).ndim, (<Value>saved[i]).type))
            else:
                Py_XDECREF(saved[i])
                saved[i] = NULL
        node.primitive = primitive
        node.params = params
        if primitive.saves(RESULT, active) == DATA:
            node.result = result
        if type(result) is not tuple:
            return self.track(node, <Value>result)
        self.track(node, result[0])
        return tuple([self.part(node, i, result[i], len(result)) for i in range(len(result))])

    cpdef Value part(self, Node node, Py_ssize_t index, Value value, count=None):
        """Follow ``value`` as one result of a node. Without a ``count``, the node's cotangent is a dict by index."""
        if node is None or value is None or value.level >= self.level:
            raise ValueError("a part takes a node and a value from beneath the tape")
        if not is_inexact(value.type):
            return value
        cdef Node part = new_node(1)
        relink(part.links, node)
        part.params = (index, count)
        self.produced += value.size
        return self.track(part, value)

    def reserve(self):
        """A node for an operation whose results, added with ``part``, may be known before its operands are."""
        cdef Node node = new_node(0)
        self.track(node, abstract(NULL, 0, 0))
        return node

    def divert(self, stretch not None, bint begins):
        """Hand this thread's operations to ``stretch``, and reserve its next node.

        The stretch has that as its ``node``, and a method ``split()`` that connects it and comes here again.
        """
        cdef Node node = new_node(0)
        self.spare = self.length
        self.spare_end = self.length = self.length + SPARE
        self.track(node, abstract(NULL, 0, 0))
        self.diversion, self.state = stretch, thread_state()
        if begins:
            self.produced = self.charged = 0
        return node

    def connect(self, Node node not None, Primitive rule not None, list operands not None):
        """Give a reserved node its operands, which are older than it. ``rule.vjp`` gets the specs of the tracked."""
        cdef Node filled = new_node(len(operands)), parent
        cdef int i
        if node.count or node.params is SPENT:
            raise ValueError("this node is not a reserved one")
        for i in range(filled.count):
            if self.owns(operands[i]):
                parent = <Node?>(<Wrapper>operands[i]).extra
                if parent.number >= node.number:
                    raise ValueError("an operand is newer than its node")
                relink(filled.links + i, parent)
                relink(filled.links + filled.count + i, parent)
        if filled.links == filled.few:
            node.few = filled.few
        else:
            node.links, filled.links = filled.links, filled.few
        node.primitive, node.params, node.count, filled.count = rule, CONNECTED, filled.count, 0

    cpdef index_in(self, Node node, value):
        """Which part of a node the value is, or None."""
        cdef Node own = <Node?>(<Wrapper>value).extra if self.owns(value) else None
        if own is not None and own.primitive is None and own.count == 1 and own.links[0] == <PyObject*>node:
            return own.params[0]

    def is_newer(self, Node node not None, value):
        """Whether the value was recorded after a node, and is no part of it."""
        if not self.owns(value) or self.index_in(node, value) is not None:
            return False
        return (<Node?>(<Wrapper>value).extra).number > node.number

    def backward(
        self, list outputs not None, list cotangents not None, list leaves not None, *, bint consume, bint zeros=True,
        bint donate=False,
    ):
        """The cotangent of each leaf. ``consume`` frees what each node saved once it has been used.

        Without ``zeros``, a leaf that nothing reaches gets None. ``donate`` empties ``cotangents``, so that they can
        be updated in place.
        """
        cdef Sweep sweep = Sweep.__new__(Sweep)
        cdef Node leaf
        cdef Value cotangent
        cdef Py_ssize_t i
        sweep.slots = <Slot*>PyMem_Calloc(self.length + 1, sizeof(Slot))
        if sweep.slots == NULL:
            raise MemoryError()
        sweep.length, sweep.lines = self.length, self.lines
        if len(outputs) != len(cotangents):
            raise ValueError("there must be a cotangent for each output")
        for i in range(len(outputs)):
            output, cotangent = outputs[i], cotangents[i]
            if type(output) is Wrapper and (<Wrapper>output).trace is self and cotangent is not None:
                sweep.add_to((<Wrapper>output).extra, cotangent)
        if donate:
            cotangent = None
            cotangents.clear()
        sweep.run(consume)
        gradients = []
        for leaf in leaves:
            if leaf is None or leaf.number >= sweep.length:
                raise ValueError("this leaf is not on the tape")
            found = sweep.slots[leaf.number].cotangent
            gradients.append(<Value>found if found != NULL else zeros_like(leaf) if zeros else None)
        if sharded.engine is not None:
            gradients = sharded.engine.finished(gradients, [leaf.layout for leaf in leaves])
        if consume:
            self.release()
        return gradients


@cython.final
cdef class Sweep(Pull):
    # The state of one backward pass. It lives outside the nodes, so that passes may nest or run in threads.
    cdef Slot* slots
    cdef Py_ssize_t length
    cdef Py_ssize_t* numbers    # unless NULL, only the nodes with these numbers have slots; in rising order
    cdef PyObject** parents
    cdef dict lines
    cdef Route route            # unless None, the pass goes only to some nodes of the standing tape

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.length):
            Py_XDECREF(self.slots[i].node)
            Py_XDECREF(self.slots[i].cotangent)
        PyMem_Free(self.slots)
        PyMem_Free(self.numbers)

    cdef inline Slot* slot_of(self, Node node) noexcept:
        return self.slots + (node.number if self.numbers == NULL else position(self.numbers, self.length, node.number))

    cdef object remove(self, Slot* slot):
        cotangent = <object>slot.cotangent
        slot.cotangent = NULL
        Py_XDECREF(<PyObject*>cotangent)
        return cotangent

    cdef int run(self, bint consume) except -1:
        cdef Py_ssize_t number
        cdef Node node
        cdef Slot* whole
        for number in range(self.length - 1, -1, -1):
            if self.slots[number].cotangent == NULL or (<Node>self.slots[number].node).count == 0:
                continue
            PyErr_CheckSignals()
            node = <Node>self.slots[number].node
            if self.route is not None and not self.route.passes(node, <object>self.slots[number].cotangent):
                continue
            self.slots[number].node = NULL
            Py_XDECREF(<PyObject*>node)
            cotangent = self.remove(self.slots + number)
            if node.params is SPENT or node.params is SEVERED:
                raise RuntimeError("this tape has been consumed" if self.numbers == NULL else dead_end(node))
            if node.primitive is None:
                whole = self.slot_of(<Node>node.links[0])
                if whole.cotangent == NULL:
                    relink(&whole.node, <object>node.links[0])
                    relink(&whole.cotangent, {} if node.params[1] is None else [None] * node.params[1])
                if self.numbers != NULL and node.params[1] and (<list>whole.cotangent)[node.params[0]] is not None:
                    cotangent = add(cotangent, (<list>whole.cotangent)[node.params[0]], False)  # see `Route.follow`
                (<object>whole.cotangent)[node.params[0]] = cotangent
            else:
                self.parents = node.links
                self.operands = node.links + node.count
                self.count = node.count
                self.result = node.result
                self.params = node.params
                if self.route is not None and self.route.is_recorded:
                    self.route.follow(node, self)
                node.readers += 1
                try:
                    if dispatch.observers and inspector() is not None:
                        with inspector().pulling(node.primitive, self.lines and self.lines.get(node.number)):
                            node.primitive.pull(self, cotangent)
                    else:
                        node.primitive.pull(self, cotangent)
                finally:
                    node.readers -= 1
            if consume and not node.readers:
                spend(node)
        return 0

    cdef int add_to(self, Node node, Value cotangent) except -1:
        cdef Slot* slot = self.slot_of(node)
        cdef bint owned
        if not same_shape(cotangent, node):
            return self.add_to(node, self.summed_to(cotangent, node.dims, node.ndim))
        if cotangent.type != node.type or cotangent.weak or cotangent.device != node.device:
            return self.add_to(node, placed(cotangent, node.type, node.device))
        if node.layout is not None:
            cotangent = sharded.engine.split_like(cotangent, node.layout)
        if slot.node == NULL:
            relink(&slot.node, node)
        if slot.cotangent == NULL:
            relink(&slot.cotangent, cotangent)
        else:
            owned = is_only_owner(slot.cotangent, 1)
            if layout_of(<Value>slot.cotangent) is None and layout_of(cotangent) is None:
                relink(&slot.cotangent, add(<Value>slot.cotangent, cotangent, owned))
            else:   # this form leaves a sum over ranks pending
                path = whole_path(node.dims, node.ndim)
                relink(&slot.cotangent, apply2(accumulator(), <Value>slot.cotangent, cotangent, path, owned))
        return 0

    cdef bint wants(self, int index) noexcept:
        return self.parents[index] != NULL

    cdef bint has(self, int index) noexcept:
        return self.slot_of(<Node>self.parents[index]).cotangent != NULL

    cdef int give(self, int index, Value cotangent) except -1:
        return self.add_to(<Node>self.parents[index], cotangent)

    cdef Value take(self, int index):
        if self.has(index):
            return <Value>self.remove(self.slot_of(<Node>self.parents[index]))
        cdef Node node = <Node>self.parents[index]
        return zeros_like(node) if node.layout is None else sharded.engine.split_like(zeros_like(node), node.layout)

    cdef Value summed_to(self, Value cotangent, const Py_ssize_t* dims, int ndim):
        cdef uint64_t inner = 0, outer = 0
        cdef int k
        for k in range(cotangent.ndim):
            if k >= ndim:
                outer |= <uint64_t>1 << k
            elif dims[ndim - 1 - k] == 1 and cotangent.dims[cotangent.ndim - 1 - k] != 1:
                inner |= <uint64_t>1 << k
        if inner and outer:
            return reshape(sum_over(cotangent, inner | outer, True), dims, ndim)
        if inner or outer:
            cotangent = sum_over(cotangent, inner | outer, inner != 0)
        return broadcast(cotangent, dims, ndim)


cdef class Accumulating(Primitive):
    """A reverse rule that adds to its operands' cotangents itself, so that it can do so in place.

    A subclass defines ``accumulate(cotangents, totals)``. It gets its results' cotangents by index, and a list of each
    operand's sum so far or None. It may empty both, and returns the new sums by operand.
    """

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef int i
        totals = [step.take(i) if step.wants(i) and step.has(i) else None for i in range(step.count)]
        for i, total in self.accumulate(cotangent, totals).items():
            if not (0 <= i < step.count and step.wants(i)):
                raise ValueError(f"{self.name}: operand {i} gets no cotangent")
            step.give(i, <Value?>total)
        return 0


cdef object SPENT = object(), SEVERED = object(), CONNECTED = object()
cdef list started = []     # weakly, since a call may fail between making its tape and starting it


cdef inline bint is_alive(Tape tape) noexcept:
    return tape is not None and tape.alive


def running_tapes():
    """The tapes of this thread's calls that have not returned, outermost first."""
    tapes = [each() for each in started[:]]
    tapes = [tape for tape in tapes if is_alive(tape) and (<Tape>tape).state is thread_state()]
    # All threads share the standing tape, and one at a time may divert it.
    is_free = is_grad_enabled() and (standing.diversion is None or standing.state is thread_state())
    return [standing, *tapes] if is_free else tapes


cdef list finished(list gradients, list layouts):
    # Each gradient, or None, sharded as its layout says.
    return gradients if sharded.engine is None else sharded.engine.finished(gradients, layouts)


def brought(Value value not None, Value model not None, layout):
    """``value`` in the dtype and on the device of ``model``, and sharded as ``layout`` says."""
    return conformed(placed(value, model.type, model.device), layout)


def fit(Value value not None, Value model not None):
    """A tangent, brought to the shape, dtype, device and sharding of ``model``."""
    value = placed(value, model.type, model.device)
    return conformed(value if same_shape(value, model) else broadcast(value, model.dims, model.ndim), layout_of(model))


include "standing.pxi"
