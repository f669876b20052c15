"""A program on a tape: its forward part runs at once, and one node holds its backward part."""

cimport cython

from eager._core.dispatch cimport Recorder, Trace, Wrapper, recorder
from eager._core.memory cimport retain_for_tape
from eager._core.tape cimport Accumulating
from eager._core.value cimport Value
from eager.ir.interpreter cimport bind

from functools import partial

from eager._core.tape import running_tapes
from eager.ir.programs import Custom


cdef class Split:
    """``forward`` takes a program's operands, and gives its results and then residuals.

    Some results are ``tracked``, and the backward pass needs the operands that are ``kept``. A subclass defines
    ``backward(present, summed)``: a program, and the operands whose cotangents are its results. It takes the kept
    operands, the residuals, the cotangents of the ``present`` results, and the totals of the ``summed`` operands.
    """

    cdef public object forward
    cdef public tuple tracked
    cdef public list kept
    cdef dict backwards

    def __cinit__(self):
        self.tracked, self.kept, self.backwards = (), [], {}

    cpdef tuple backward_for(self, tuple present, tuple summed):
        found = self.backwards.get((present, summed))
        if found is None:
            found = self.backwards[present, summed] = self.backward(present, summed)
        return found

    cpdef dict pull(self, list saved, dict cotangents, dict totals):
        """The operands' cotangents. It uses up the ``saved`` operands and residuals, and the totals that it adds."""
        cdef tuple present = tuple(sorted(cotangents) if len(cotangents) > 1 else cotangents), summed = tuple(totals)
        program, reached = self.backward_for(present, summed)
        for i in present:
            saved.append(cotangents.pop(i))
        for i in summed:
            saved.append(totals.pop(i))
        cdef list found = bind(program, saved)
        return {reached[i]: found[i] for i in range(len(reached))}

    cpdef dict pull_onto(self, list saved, dict cotangents, dict totals):
        cdef dict found = self.pull(saved, cotangents, totals)
        for k, total in totals.items():
            found[k] = total + found[k] if k in found else total
        return found


@cython.final
cdef class Pullback(Accumulating):
    cdef Split split
    cdef list saved

    def accumulate(self, dict cotangents not None, list totals not None):
        cdef dict sums = {k: totals[k] for k in range(len(totals)) if totals[k] is not None}
        totals.clear()
        return self.split.pull_onto(self.saved[:], cotangents, sums)


def follow(split_of, Trace tape not None, program, list operands not None):
    """The tape's rule for a program, which ``split_of(program, active, stacked, operands)`` splits."""
    if isinstance(program, Custom):
        return program.again(operands)
    if tape.diversion is not None and tape in running_tapes():
        return list(tape.diversion(program, operands, None, False))
    cdef tuple active = tuple([(<Value?>x).level == tape.level for x in operands])
    cdef list inners = [(<Wrapper>x).inner if (<Value>x).level == tape.level else x for x in operands], found
    cdef Recorder tracing = recorder()
    cdef bint stacked = tracing is not None and tracing.tracing and tracing.lends_stacks(tape, inners)
    cdef Pullback pullback = Pullback.__new__(Pullback)
    cdef Split split = (<dict?>program.known).get(key := (active, stacked))
    if split is None:
        split = program.derived(key, partial(split_of, program, active, stacked, inners))
    pullback.name, pullback.split = program.name, split
    pullback.saved = [retain_for_tape(<Value>inners[k]) for k in split.kept]
    node = tape.reserve()
    tape.connect(node, pullback, operands)
    operands.clear()
    found = bind(split.forward, inners)
    pullback.saved.extend(found[len(split.tracked):])
    return [tape.part(node, i, found[i]) if split.tracked[i] else found[i] for i in range(len(split.tracked))]
