"""One call under a tape: from the arguments to the leaves, and from their cotangents to what the caller gets."""

cimport cython

from eager._core.convert cimport hold, operand
from eager._core.dispatch cimport Wrapper, current
from eager._core.layout cimport is_complex
from eager._core.memory cimport retain
from eager._core.ref cimport Ref, read, root_of
from eager._core.trees cimport Nest, leaves, leaves_like, nest_of, unflatten
from eager._core.value cimport UNMARKED, Value
from eager.transforms.boundary cimport Boundary, differentiable, is_ndarray, is_scalar, output_value, seed_for

import inspect

from eager._core.ref import follow_weight
from eager._core.convert import as_numpy
from eager._core.frames import warn
from eager._core.tape import Tape


cdef class Taping(Boundary):
    """A call under a tape, with the leaves that gradients are wanted for."""

    cdef list watched
    cdef list scalars
    cdef list followed      # each weight that is not frozen, and then the value that the function finds in it

    def __cinit__(self, str name not None, others):
        self.name, self.trace, self.others = name, Tape(), others
        self.watched, self.scalars = [], []

    def __init__(self, name, others):
        pass

    cpdef watch(self, argument):
        """What the function gets for a leaf of its arguments."""
        cdef Wrapper tracked = self.trace.watch(differentiable(self.name, self.value_of(argument)))
        self.watched.append(tracked.extra)
        self.scalars.append(is_scalar(argument))
        return self.stand_in(argument, tracked, not is_ndarray(argument))

    cpdef watch_weights(self, weights):
        cdef dict seen = {}
        cdef Wrapper tracked
        self.saw_tensor, self.followed = True, []
        for weight in weights:
            if id(weight) not in seen:
                value, trained = self.value_of(weight), weight.requires_grad
                tracked = self.trace.watch(differentiable(self.name, value) if trained else value)
                if trained:
                    follow_weight(weight, tracked)
                    self.followed.append(weight)
                    self.followed.append(tracked)
                seen[id(weight)] = tracked.extra
            self.watched.append(seen[id(weight)])
            self.scalars.append(False)

    cpdef check_weights_reached(self, outputs):
        """Warn if the function, which has just returned these, neither read nor wrote any weight."""
        cdef list followed = self.followed
        cdef Py_ssize_t i
        self.followed = None
        if not followed:
            return
        for i in range(0, len(followed), 2):
            if (<Value>followed[i + 1]).role != UNMARKED:   # reading a tensor marks its value
                return
        for i in range(0, len(followed), 2):
            if read(<Ref>followed[i]) is not followed[i + 1]:
                return
        if all([is_constant(each, self.trace.level) for each in outputs]):
            return
        warn(
            f"{self.name}: no weight was reached, so the weights' gradients are all zero. Compute the loss from the "
            f"weights inside the function, and in its thread: a result from before the call is a constant"
        )

    cdef object delivered(self, Value value, bint scalar):
        tensor = hold(current(value), scalar)
        return tensor if self.saw_tensor else as_numpy(tensor)

    cpdef list gradients(self, list outputs, list cotangents, bint consume):
        """The gradient for each leaf, in the order of watching."""
        cdef list found = self.trace.backward(outputs, cotangents, self.watched, consume=consume)
        cdef Py_ssize_t i
        for i in range(len(found)):
            found[i] = hold(current(<Value>found[i]), self.scalars[i])
        # Only now is each tensor its value's one owner, so that NumPy can have the memory.
        return found if self.saw_tensor else [as_numpy(each) for each in found]


cdef bint is_constant(object output, Py_ssize_t level) except -1:
    # A number, or what `zeros(())` or `array(0.0)` gave during the call. Arithmetic and reductions give scalars.
    return not isinstance(output, Ref) or (not (<Ref>output).scalar and root_of(<Ref>output).birth >= level)


cdef Value loss_value(str name, object output):
    if isinstance(output, (tuple, list)):
        raise TypeError(f"{name}: the function must return one scalar; to return more, pass has_aux=True")
    cdef Value value = output_value(name, output)
    if value.ndim:
        raise TypeError(f"{name}: the function must return a scalar, not shape {value.shape}; sum it or use vjp")
    if is_complex(value.type):
        raise TypeError(f"{name}: the function must return a real number, not {value.dtype}; use vjp")
    return value


cpdef list positions_of(str name, argnums, Py_ssize_t count):
    """The positions, from the left, that checked ``argnums`` name among so many arguments."""
    cdef list positions = []
    for position in () if argnums is None else (argnums,) if isinstance(argnums, int) else argnums:
        if not -count <= position < count:
            raise TypeError(f"{name}: argnums is {argnums}, but the call has {count} positional arguments")
        if position % count in positions:
            raise ValueError(f"{name}: argnums {argnums} names an argument twice")
        positions.append(position % count)
    return positions


@cython.final
cdef class Differentiation:
    """What ``grad`` or ``value_and_grad`` makes of a function, less its name and docstring."""

    cdef str name
    cdef object f, argnums, weights
    cdef bint has_aux, with_value

    def __cinit__(self, str name not None, f, argnums, weights, bint has_aux, bint with_value):
        self.name, self.f, self.argnums, self.weights = name, f, argnums, weights
        self.has_aux, self.with_value = has_aux, with_value

    @property
    def __signature__(self):
        # From Python 3.13, `inspect` describes a partial by what it calls, and would show the `self` of `__call__`.
        return inspect.signature(lambda *args, **kwargs: None)

    def __call__(self, *args, **kwargs):
        return differentiate(self.name, self.f, self.argnums, self.weights, self.has_aux, self.with_value, args, kwargs)


cdef object differentiate(str name, f, argnums, weights, bint has_aux, bint with_value, tuple args, dict kwargs):
    cdef list positions = positions_of(name, argnums, len(args)), arguments = list(args), found, frozen = []
    cdef Taping call = Taping.__new__(Taping, name, (args, kwargs))
    cdef tuple chosen = tuple([args[position] for position in positions]), given
    cdef Nest nest = nest_of(chosen)
    cdef Py_ssize_t count = len(nest.leaves), i
    call.function, call.trace.pulled_once = f, True
    call.state.depth += 1   # `with call`, less its two calls through Python
    try:
        given = call.copy_of(nest, chosen, [call.watch(leaf) for leaf in nest.leaves])
        for i in range(len(given)):
            arguments[positions[i]] = given[i]
        given = None
        if weights is not None:
            call.watch_weights(weights)
        output = f(*arguments, **kwargs)
        if has_aux:
            if not isinstance(output, (tuple, list)) or len(output) != 2:
                raise TypeError(f"{name}: with has_aux=True the function must return (value, aux)")
            output, aux = output
            frozen = [retain(operand(leaf)) if isinstance(leaf, Ref) else None for leaf in leaves(aux)]
        loss = loss_value(name, output)
        if weights is not None:
            call.check_weights_reached((output,))
    except BaseException:
        call.leave(True)
        raise
    call.leave(False)
    arguments = output = None
    if nest.mutable:
        call.pass_on_edits()
    found = call.gradients([loss], [operand(1.0)], True)
    grads = nest.rebuilt(found if weights is None else found[:count])
    if isinstance(argnums, int):
        grads = grads[0]
    if weights is not None:
        grads = tuple(found[count:]) if argnums is None else (grads, tuple(found[count:]))
    if has_aux:
        pairs = zip(leaves(aux), frozen)
        aux = unflatten(aux, [leaf if x is None else call.delivered(x, is_scalar(leaf)) for leaf, x in pairs])
    if not with_value:
        return (grads, aux) if has_aux else grads
    return (call.delivered(loss, True), aux) if has_aux else call.delivered(loss, True), grads


@cython.final
@cython.embedsignature(False)
cdef class Pullback:
    """Maps a cotangent of the output to one for each primal."""

    cdef Taping call
    cdef list values
    cdef object inputs, outputs

    def __cinit__(self, Taping call not None, list values not None, inputs, outputs):
        self.call, self.values, self.inputs, self.outputs = call, values, inputs, outputs

    def __call__(self, cotangent):
        cdef list seeds = leaves_like("vjp: the cotangent", cotangent, self.outputs)
        cdef Py_ssize_t i
        for i in range(len(seeds)):
            seeds[i] = seed_for("vjp: a cotangent", seeds[i], self.values[i])
        return unflatten(self.inputs, self.call.gradients(self.values, seeds, False))


def linearize(f, tuple primals not None, tuple others=()):
    """One call of ``vjp``. ``others`` is the ``(args, kwargs)`` that ``f`` has been given already."""
    cdef Taping call = Taping.__new__(Taping, "vjp", (primals, *others) if others else (primals,))
    cdef Nest inputs = nest_of(primals), outputs
    cdef list results, values
    cdef Py_ssize_t i
    call.function = f
    call.state.depth += 1
    try:
        outputs = nest_of(f(*call.copy_of(inputs, primals, [call.watch(leaf) for leaf in inputs.leaves])))
        results = outputs.leaves
        values = [output_value("vjp", leaf) for leaf in results]
    except BaseException:
        call.leave(True)
        raise
    call.leave(False)
    if inputs.mutable:
        call.pass_on_edits()
    for i in range(len(results)):
        results[i] = call.delivered(values[i], is_scalar(results[i]))
    return outputs.rebuilt(results), Pullback.__new__(Pullback, call, values, inputs.outline, outputs.outline)
