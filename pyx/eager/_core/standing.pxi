# Part of tape.pyx: the standing tape, which never ends. Its nodes live for as long as a tensor leads to them.

cdef Tape standing = Tape.__new__(Tape)
standing.differentiates, standing.level = True, STANDING
standing_tape = standing


cdef bint is_alike(Node leaf, Value value) except -1:
    if leaf.type != value.type or leaf.device != value.device or not same_shape(leaf, value):
        return False
    return sharded.engine is None or leaf.layout == layout_of(value)


cdef int compare_numbers(const void* first, const void* second) noexcept nogil:
    return ((<Py_ssize_t*>first)[0] > (<Py_ssize_t*>second)[0]) - ((<Py_ssize_t*>first)[0] < (<Py_ssize_t*>second)[0])


cdef Py_ssize_t position(const Py_ssize_t* numbers, Py_ssize_t count, Py_ssize_t number) noexcept:
    cdef Py_ssize_t low = 0, middle
    while count - low > 1:
        middle = (low + count) // 2
        low, count = (middle, count) if numbers[middle] <= number else (low, middle)
    return low


cdef str dead_end(Node node):
    if node.params is SEVERED:
        return (
            "backward: a recorded tensor was written while recording was off, and then used, so its gradient is "
            "unknown. Write it inside enable_grad, or write to x.detach()"
        )
    return (
        "backward: an earlier backward() has freed a part of this graph. Give that call retain_graph=True; or, for "
        "a tensor that is carried from one step to the next, write x = x.detach()"
    )


cdef Sweep sweep_from(Node last):
    # With a slot for each node that can be reached, so that its cost does not depend on what else was recorded.
    cdef Sweep sweep = Sweep.__new__(Sweep)
    cdef list reached = [last]
    cdef set seen = {last.number}
    cdef Node node
    cdef Py_ssize_t i
    for node in reached:
        for i in range(node.count):
            if node.links[i] != NULL and (<Node>node.links[i]).number not in seen:
                seen.add((<Node>node.links[i]).number)
                reached.append(<Node>node.links[i])
    sweep.slots = <Slot*>PyMem_Calloc(len(reached), sizeof(Slot))
    sweep.numbers = <Py_ssize_t*>PyMem_Calloc(len(reached), sizeof(Py_ssize_t))
    if sweep.slots == NULL or sweep.numbers == NULL:
        raise MemoryError()
    for i, node in enumerate(reached):
        sweep.numbers[i] = node.number
    sweep.length, sweep.lines = len(reached), standing.lines
    qsort(sweep.numbers, sweep.length, sizeof(Py_ssize_t), compare_numbers)
    return sweep


def leaf_gradients(Wrapper output not None, Value cotangent not None, bint consume):
    """Each tensor that a backward pass from ``output`` reaches, with its gradient."""
    cdef Node leaf
    cdef Py_ssize_t i
    cdef list found = []
    if output.trace is not standing:
        raise ValueError("this value is not on the standing tape")
    cdef Sweep sweep = sweep_from(<Node>output.extra)
    sweep.add_to(<Node>output.extra, cotangent)
    sweep.run(consume)
    for i in range(sweep.length):
        if sweep.numbers[i] < 0 and sweep.slots[i].cotangent != NULL:
            leaf = <Node>sweep.slots[i].node
            if (tensor := leaf.params()) is not None:
                found.append((tensor, conformed(<Value>sweep.slots[i].cotangent, leaf.layout)))
    return found
