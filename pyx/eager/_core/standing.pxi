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


cdef list reached_from(list outputs):
    cdef Node node
    cdef list reached = list({node.number: node for node in map(node_of, outputs)}.values())
    cdef set seen = {node.number for node in reached}
    cdef Py_ssize_t i
    for node in reached:
        for i in range(node.count):
            if node.links[i] != NULL and (<Node>node.links[i]).number not in seen:
                seen.add((<Node>node.links[i]).number)
                reached.append(<Node>node.links[i])
    return reached


def node_of(Wrapper value not None):
    if value.trace is not standing:
        raise ValueError("this value is not on the standing tape")
    return value.extra


cdef Sweep sweep_over(list reached):
    # With a slot for each node that can be reached, so that its cost does not depend on what else was recorded.
    cdef Sweep sweep = Sweep.__new__(Sweep)
    cdef Node node
    cdef Py_ssize_t i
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
    cdef list tensors = [], found = [], layouts = []
    cdef Sweep sweep = sweep_over(reached_from([output]))
    sweep.add_to(<Node>output.extra, cotangent)
    sweep.run(consume)
    for i in range(sweep.length):
        if sweep.numbers[i] < 0 and sweep.slots[i].cotangent != NULL:
            leaf = <Node>sweep.slots[i].node
            if (tensor := leaf.params()) is not None:
                tensors.append(tensor)
                found.append(<Value>sweep.slots[i].cotangent)
                layouts.append(leaf.layout)
    return list(zip(tensors, finished(found, layouts), strict=True))


@cython.final
cdef class Route:
    # The part of a graph that leads to some nodes, whose cotangents are wanted.
    cdef dict found         # by the numbers of those nodes
    cdef set leading        # the numbers of the nodes that come from them
    cdef bint is_recorded   # the pass is itself recorded
    cdef list operands      # what `follow` has given the rule that is running

    cdef int plan(self, list reached) except -1:
        cdef Node node
        cdef int i
        by_number = {node.number: node for node in reached}
        self.leading = set()
        for number in sorted(by_number):
            node = by_number[number]
            if node.params is SPENT or node.params is SEVERED:      # no one knows what it came from
                if number > min(self.found):
                    self.leading.add(number)
            for i in range(node.count):
                if node.links[i] != NULL:
                    parent = (<Node>node.links[i]).number
                    if parent in self.found or parent in self.leading:
                        self.leading.add(number)
        return 0

    cdef bint passes(self, Node node, object cotangent) except -1:
        if node.number in self.found:
            self.found[node.number] = cotangent
        return node.number in self.leading

    cdef int follow(self, Node node, Pull step) except -1:
        # Gives a rule what was saved as values on the tape. Each of several results gets a second node.
        cdef int i
        if node.params is CONNECTED:
            raise NotImplementedError(
                "gradients: create_graph cannot go through jit, checkpoint, a custom rule or a recorded loop; take "
                "the inner derivative with eager.grad"
            )
        self.operands = as_list(step.operands, node.count)
        for i in range(node.count):
            if node.links[i] != NULL and step.operands[i] != node.links[i]:
                self.operands[i] = wrap(standing, <Value>step.operands[i], <Node>node.links[i], 0)
        step.operands = items(self.operands)
        if type(node.result) is tuple:
            count = len(node.result)
            step.result = tuple([standing.part(node, i, node.result[i], count) for i in range(count)])
        elif node.result is not None:
            step.result = wrap(standing, <Value>node.result, node, 0)
        return 0


def gradients_at(list outputs not None, list cotangents not None, list inputs not None, bint consume, bint recorded):
    """The cotangent of each input, or None. Only the operations between the inputs and the outputs are visited."""
    cdef list reached = reached_from(outputs), nodes = list(map(node_of, inputs))
    cdef Route route = Route.__new__(Route)
    cdef Node node
    if not reached or not nodes:
        return [None] * len(nodes)
    route.found, route.is_recorded = {node.number: None for node in nodes}, recorded
    route.plan(reached)
    cdef Sweep sweep = sweep_over(reached)
    sweep.route = route
    for output, cotangent in zip(outputs, cotangents, strict=True):
        sweep.add_to(<Node>node_of(output), <Value?>cotangent)
    sweep.run(consume)
    for node in reached:
        if not node.count and sweep.slot_of(node).cotangent != NULL:
            route.passes(node, <object>sweep.slot_of(node).cotangent)
    return finished([route.found[node.number] for node in nodes], [node.layout for node in nodes])
