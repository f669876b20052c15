# Part of boundary.pyx: a large mapped tensor, of which the function pays only for the elements that it uses.

cdef Py_ssize_t large = 4096    # elements from which a copy costs more than a lease


def lease_from(Py_ssize_t size):
    """Set the size from which ``vmap`` leases an argument, so that tests can do it on small ones. Returns the last."""
    global large
    large, size = size, large
    return size


@cython.final
cdef class Lease(Link):
    """Turns each read and write of one example into one of the whole batch, on the value of the argument's root.

    To write in place it takes that value away from the root, and notes what it overwrites. Whoever comes to the root
    meanwhile gets the old value rebuilt from those notes, so no one sees a write before the call ends.
    All that changes a lease does so under the stand-in's lock.
    """

    cdef Trace trace
    cdef Ref ref, root    # the stand-in, which is None once the lease has ended, and the argument's root
    cdef object shelf
    cdef Path path          # from the root to the argument, with the mapped axis first
    cdef Value value        # the root's, with the function's writes
    cdef Value left         # what is on the shelf: a vacancy, or the value without those writes
    cdef list undo          # while it is a vacancy
    cdef Value batch        # the stand-in's value, if it has been asked for since the last write
    cdef Value examples     # 0, 1, 2, ...
    cdef Py_ssize_t spent
    cdef object tracing     # the recording that it began in, or None. There it only translates: a plan writes in place

    def read(self):
        cdef Value batch = self.batch, value = self.value
        if batch is not None:
            return batch
        if value is None:
            raise RuntimeError("this lease has ended")
        # What is remembered here outlives a later recording, and so must not be part of it.
        active = swap_recorder(self.tracing)
        try:
            batch = wrap(self.trace, retain(view(value, self.path)), None, 1)
        finally:
            swap_recorder(active)
        if value is self.value:
            self.batch = batch
        return batch

    cdef Path composed(self, Path inner):
        # The path from the root to what `inner` selects of every example, or None.
        cdef Path outer = self.path, path
        cdef Py_ssize_t[2] merged = [outer.dims[0], outer.size // outer.dims[0]]
        cdef int i
        if inner.rank != outer.ndim - 1:
            return None
        if inner.flat:
            outer = outer.reshaped(merged, 2)
            if outer is None or (outer.flat and not (self.tracing is None and is_contiguous(innermost(self.value)))):
                return None
        path = outer.derive(inner.ndim + 1)
        path.copy_axis(0, outer, 0)
        for i in range(outer.ndim - 1):
            path.advance(outer, i + 1, inner.start[i])
        for i in range(inner.ndim):
            if inner.axis[i] < 0:
                path.new_axis(i + 1, inner.dims[i])
            else:
                path.copy_axis(i + 1, outer, inner.axis[i] + 1)
                path.dims[i + 1] = inner.dims[i]
                path.step[i + 1] *= inner.step[i]
        path.finish()
        return path

    cdef Value unwrapped(self, Value value, int ndim):
        # An operand for the whole batch, which broadcasts against the batch axis and `ndim` more. Or None.
        cdef Py_ssize_t dims[MAX_DIMS + 1]
        cdef int i
        value = current(value)
        if value.level > self.trace.level or value.ndim > ndim or value.device or layout_of(value) is not None:
            return None
        if value.level < self.trace.level:
            return value
        dims[0] = self.path.dims[0]
        for i in range(ndim):
            dims[ndim - i] = value.dims[value.ndim - 1 - i] if i < value.ndim else 1
        return reshape((<Wrapper>value).inner, dims, ndim + 1)

    cdef tuple translated(self, list sources, list indices, object params):
        # The other operands and the parameters for the whole batch, or None. Examples become one more indexed axis.
        cdef Py_ssize_t dims[MAX_DIMS + 1]
        cdef Path inner = params[0] if indices else params, path
        cdef int rank = params[1] if indices else 0, ndim = rank + inner.ndim - len(indices), i
        path = self.composed(inner) if rank + inner.ndim < MAX_DIMS // 2 else None
        if path is None:
            return None
        operands = [self.unwrapped(each, ndim) for each in sources] + [self.unwrapped(each, rank) for each in indices]
        if any([each is None for each in operands]):
            return None
        if not indices:
            return operands, path
        if self.examples is None:
            self.examples = retain(operand(np.arange(path.dims[0], dtype=np.int64)))
        for i in range(rank + 1):
            dims[i] = 1 if i else path.dims[0]
        operands.insert(len(sources), reshape(self.examples, dims, rank + 1))
        return operands, (path, rank + 1, "distinct") if rank == 0 or len(params) > 2 else (path, rank + 1)

    cdef Value select(self, Primitive primitive, list others, object params):
        # None leaves it to the general route.
        cdef Value value = self.value, own = self.ref.value, found
        cdef int roles = own.role
        if recorder() is not self.tracing:
            return None
        if primitive is GATHER:
            GATHER.result_spec([own, *others], params)
        elif primitive is not VIEW or (<Path>params).is_whole():
            return None
        call = self.translated([], others or [], params)
        if call is None:
            if primitive is VIEW and self.tracing is None:   # or each read along a flat path would copy
                in_c_order(self.read())
            return None
        found = wrap(self.trace, apply_list(primitive, [value, *call[0]], call[1], False), None, 1)
        for each in others or ():
            roles |= (<Value>each).role
        if roles == FROM_NDARRAY:
            found.role = FROM_NDARRAY
        return found

    cdef int update(self, Primitive primitive, list others, object params) except -1:
        # 0 leaves it to the general route.
        cdef bint indexed = primitive is SCATTER or primitive is SCATTER_ADD, stays = True
        cdef Primitive reader = GATHER if indexed else VIEW
        if recorder() is not self.tracing:
            return 0
        if not indexed and not (primitive.writes and primitive.linear and type(params) is Path):
            return 0
        primitive.result_spec([self.ref.value, *others], params)
        call = self.translated(others[:1], others[1:], params)
        if call is None:
            return 0
        cdef list operands = call[0]
        params = call[1]
        cdef list indices = [retain(each) for each in operands[1:]]
        # Each note costs some bytes of its own. Past half of the argument, a copy is the cheaper.
        self.spent += reader.result_spec([self.value, *indices], params).size + large // 64
        if self.spent > self.path.size // 2:
            return 0
        self.batch = None
        for each in operands:
            stays &= is_followed_like(each, self.value)
        if not stays:   # undoing would leave the root with a transform that it did not have
            self.give_back(False)
        elif self.tracing is None and self.value is self.left and is_only_owner(<PyObject*>self.value, 3):
            empty = vacancy(self.value, self)
            if is_only_owner(<PyObject*>self.value, 3) and self.shelf.swap(self.value, empty):
                self.left, self.undo = empty, []
        if self.undo is not None:
            before = retain(apply_list(reader, [self.value, *indices], params, False))
            self.undo.append((SCATTER if indexed else UPDATE, [before, *indices], params))
        cdef bint donate = is_only_owner(<PyObject*>self.value, 1)
        self.value = apply_list(primitive, [self.value, operands[0], *indices], params, donate)
        self.batch = None   # another thread may have read meanwhile
        return 1

    cdef int give_back(self, bint last) except -1:
        # Fills the vacancy with the root's old value. If this is the `last` use of `value`, it may do so in place.
        if self.undo is None:
            return 0
        cdef Value value = self.value
        cdef bint donate
        active = swap_recorder(None)
        try:
            for primitive, operands, params in reversed(self.undo):
                donate = is_only_owner(<PyObject*>value, 2 if last and value is self.value else 1)
                value = apply_list(primitive, [value, *operands], params, donate)
                if last:
                    self.value = value
        finally:
            swap_recorder(active)
        self.shelf.swap(self.left, value)
        self.left, self.undo = value, None
        return 0

    cdef int end(self) except -1:
        self.batch = None
        self.give_back(True)
        self.ref = self.root = self.shelf = self.value = self.left = self.examples = self.tracing = None
        return 0

    def recall(self):
        """Give the root its old value back, and go on with a value apart."""
        cdef Ref ref = self.ref
        if ref is None:
            return
        cdef bint took = take_turn(ref)
        try:
            self.give_back(False)
        finally:
            if took:
                ref.writer = NULL

    def close(self):
        """Make the stand-in an ordinary one, which holds its own value."""
        cdef Ref ref = self.ref
        cdef Value batch = self.read()
        self.end()
        ref.value = batch

    cdef int settle(self, bint written) except -1:
        # Ends the lease, and hands the writes to the root or drops them.
        cdef Ref ref = self.ref, root = self.root
        cdef Value batch = None
        cdef Path path = self.path
        if ref is None:
            return 0
        cdef bint took = take_turn(ref)
        try:
            if written and self.tracing is not None and read(root) is self.left:
                batch, path = self.value, path_of(root)
            elif written and self.tracing is None and self.shelf.write(self.left, self.value):
                self.undo = None
            elif written:
                batch = retain(view(self.value, self.path))
        finally:
            try:
                self.end()
            finally:
                if took:
                    ref.writer = NULL
        if batch is not None:
            store(root, path, batch)
        return 0


cdef bint take_turn(Ref ref) except -1:
    # Locks the ref, unless this thread has done so already.
    if ref.writer == <void*>PyThread_get_thread_ident():
        return False
    lock(ref)
    return True


cdef Value innermost(Value value):
    while value.level:
        value = (<Wrapper>value).inner
    return value


cdef bint is_followed_like(Value value, Value model) except -1:
    # Whether every transform that follows the value follows the model.
    while value.level:
        while model.level > value.level:
            model = (<Wrapper>model).inner
        if model.level != value.level and (<Wrapper>value).trace.alive:
            return False
        value = (<Wrapper>value).inner
    return True


cdef bint may_lend(Value value, object tracing) except -1:
    cdef Value inner = innermost(value)
    if tracing is not None and type(inner) is Deferred:
        return not inner.device and layout_of(value) is None and (<Deferred>inner).layout is None
    return in_host_memory(inner)


cdef Lease new_lease(Trace trace, Ref argument, int axis):
    # None unless the argument is part of a value in host memory that only tensors can change.
    cdef int order[MAX_DIMS]
    cdef Ref root = root_of(argument)
    cdef Path path = path_of(argument)
    cdef int i
    tracing = recorder()
    if path.ndim < 2 or path.size == 0 or path.broadcasts or not shortcuts_allowed():
        return None
    if tracing is not None and (not tracing.tracing or (axis == 0 and path.is_whole())):
        return None
    if (root.origin is not None and root.origin.link is not None) or is_on_shared_memory(root):
        return None
    if root.watched and watcher_of(root) is not None:
        return None
    if root.value.level == STANDING or is_grad_enabled() or (gradient_switch() is not None and not is_direct(root)):
        return None     # what a read gives is not what the root holds
    if not may_lend(root.value, tracing):   # as for a root that is leased itself
        return None
    cdef Value value = read(root)
    if not may_lend(value, tracing) or is_shared(value) or value.level > trace.level:
        return None
    for i in range(path.ndim):
        order[i] = axis if i == 0 else i - 1 if i <= axis else i
    cdef Lease lease = Lease.__new__(Lease)
    lease.trace, lease.root, lease.shelf, lease.path = trace, root, Shelf(root), path.permuted(order)
    lease.value = lease.left = value
    lease.tracing = tracing
    return lease
