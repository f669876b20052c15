"""Generated code with a forbidden page on each side of every buffer, since the sanitizers cannot see into it.

An operand is copied to such a place before the code runs, and back afterwards.
"""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from eager._core.replay import place_in_buffer
from eager.backends.llvm import compiling
from eager.codegen import building, frames, scalars
from eager.codegen.arrays import Stored
from eager.codegen.nests import Buffer, For, Load, Store, buffers_of, everything

BYTE = np.dtype(np.uint8)
protect = ctypes.CDLL(None).mprotect
protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(builder, nbytes, at_end):
    """The address of so many bytes, which end at a forbidden page or else start at one."""
    room = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), BYTE)
    builder.kept.append(memory)
    start = memory.ctypes.data + mmap.PAGESIZE
    assert protect(start - mmap.PAGESIZE, mmap.PAGESIZE, 0) == protect(start + room, mmap.PAGESIZE, 0) == 0
    return start + (room - nbytes) * at_end


def reach_of(value):
    strides = tuple(step * value.dtype.itemsize for step in value.steps)
    return Stored(value.shape, value.dtype, None, scalars.ZERO, strides).reach() if value.size else (0, 0)


def copying(target, source, low, high):
    counter, byte = scalars.counter(scalars.Affine(high - low)), scalars.variable(BYTE)
    place = scalars.of(counter) + low
    return For(counter, [Load(byte, source, place), Store(target, place, byte)])


def guard(nest, operands, at_end):
    builder, statements = nest.builder, list(everything(nest.body))
    # The examples that share a vector have their own arrays in registers.
    groups = [each for each in statements if type(each) is For and each.abreast]
    private = {x for each in groups for y in everything(each.body) for x in buffers_of(y) if x.born > each.born}
    lent = {x for each in statements if type(each) is not Load for x in buffers_of(each)}
    for buffer in dict.fromkeys(x for each in statements for x in buffers_of(each)):
        if buffer.is_scratch and buffer not in private:
            buffer.word = builder.word(guarded(builder, buffer.nbytes, at_end))
        elif buffer.operand is not None:
            (low, high), real = reach_of(operands[buffer.operand]), Buffer(0, operand=buffer.operand)
            buffer.operand, buffer.word = None, builder.word(guarded(builder, high - low, at_end) - low)
            nest.body.insert(0, copying(buffer, real, low, high))
            nest.body += [copying(real, buffer, low, high)] * (buffer in lent)


@contextmanager
def guard_pages(at_end):
    launch, constant, done = compiling.CompiledNest.launch, frames._constant, set()

    def launch_guarded(nest, operands):
        if nest not in done:
            done.add(nest)
            guard(nest, operands, at_end)
        return launch(nest, operands)

    def guarded_constant(builder, value):
        if isinstance(found := constant(builder, value), Stored):
            low, high = found.reach()
            ctypes.memmove(start := guarded(builder, high - low, at_end), place_in_buffer(value) + low, high - low)
            builder.words[found.buffer.word] = start - low
        return found

    with (
        mock.patch.object(compiling.CompiledNest, "launch", launch_guarded),
        mock.patch.object(frames, "_constant", guarded_constant),
        mock.patch.object(building, "_WORTH_THREADS", 2**63),
    ):
        yield
