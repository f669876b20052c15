# Part of ref.pyx: a stand-in that works on its lender's whole value, and the lender that has given that value up.
# The lease itself is in transforms/lease.pxi.


@cython.final
@cython.no_gc
cdef class Vacancy(Value):
    """Takes the place of a value that a lease has: in the lender, and beneath the stand-in's wrapper."""

    cdef Link lease


def vacancy(Value model not None, Link lease not None):
    cdef Vacancy empty = Vacancy.__new__(Vacancy)
    describe_as(empty, model, 0)
    empty.lease = lease
    return empty


cdef inline Link lease_of(Ref root):
    if root.value.level and type((<Wrapper>root.value).inner) is Vacancy:
        return (<Vacancy>(<Wrapper>root.value).inner).lease
    return None


cdef inline bint is_undisturbed(Ref root) except -1:
    # Whether a leased stand-in may go to its lease, since `read_root` would find nothing to note or redirect.
    if is_stopped(gradient_switch(), root.value):
        return False
    return not root.watched and not root.origin.loan.stale and (<Wrapper>root.value).trace.alive


cdef Value read_leased(Ref root, Primitive primitive, list others, object params):
    # None if the general route has to do it.
    while waited_for(root):
        pass
    cdef Link lease = lease_of(root)
    if lease is None or not is_undisturbed(root):
        return None
    marked(root.value, root)
    return lease.select(primitive, others, params)


cdef inline int refill(Ref root) except -1:
    while type(root.value) is Vacancy:
        (<object>(<Vacancy>root.value).lease).recall()
    return 0


@cython.final
cdef class Shelf:
    """Where the thread that made it finds a root's value: in its overlay, or else in the ref."""

    cdef Ref root
    cdef Entry entry

    def __cinit__(self, Ref root not None):
        cdef Entry entry = find_entry(root)
        self.root, self.entry = root, None if entry is None or entry.value is None else entry

    cdef Value held(self):
        return self.root.value if self.entry is None else self.entry.value

    def swap(self, Value old not None, Value new not None):
        """Put ``new`` in the place of ``old``, and say whether that was there. No other thread can come between."""
        # A writer may be about to donate what it has read, but it waits for a vacancy to be filled.
        if self.held() is not old or (self.root.writer != NULL and type(old) is not Vacancy):
            return False
        if self.entry is None:
            self.root.value = new
        else:
            self.entry.value = new
        return True

    def write(self, Value old not None, Value new not None):
        """Rebind the root from ``old`` to ``new``, or return False if a write would have more to do than that."""
        cdef Ref root = self.root
        cdef Entry entry = find_entry(root)
        cdef Loan loan = None if root.origin is None else root.origin.loan
        if (entry is not None and entry.loans) or (loan is not None and loan.reached) or recorder() is not None:
            return False
        if self.entry is not (None if entry is None or entry.value is None else entry) or is_shared(root.value):
            return False
        if self.entry is None and new.level > root.birth:
            return False
        if type(old) is not Vacancy:    # which only a value of the same transforms replaces
            admit(root, new, self.entry is not None)
            if self.entry is not None and new.level != old.level:
                return False
        if not self.swap(old, new):
            return False
        if self.entry is not None:
            self.entry.written = True
        if loan is not None:
            loan.written = True
        return True
