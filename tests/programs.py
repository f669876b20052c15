"""Random array programs, as Python source that NumPy and eager both run.

Each statement is drawn from a template and tried on NumPy, which rejects those that make no sense.
"""

import random
import warnings
from dataclasses import dataclass, replace

import numpy as np
import scipy.special
from helpers import sample

import eager

# The letter before a template is the kind of its operands: any number, real, or floating point. `a` is an array,
# `b` and `c` broadcast to it, and `p` and `q` broadcast to `a[key]`. The other fields are the methods of `_Fields`.
VIEWS = """
n {a}[{slices}]
n {a}[{slices}]
n {a}.transpose({order})
n {a}.reshape({shape})
n xp.flip({a}, {axis})
n xp.broadcast_to({a}, (2, *{a}.shape))
n xp.moveaxis({a}, {axis}, 0)
n xp.diagonal({a}, {shift})
n {a}.real
"""
# Their results are the same bits however they are fused.
ELEMENTWISE = """
n {a}.copy()
n {a} + {b}
n {a} * {b} - {c}
n -{a} * (1 / 3) + 2
n xp.conj({a}) * abs({b})
n {a}.astype({dtype})
n zeros({a}.shape, {dtype})
f xp.tanh({a}) * xp.sin({b})
f xp.exp(-{a} * {a}) / (1 + {b} ** 2)
f xp.log1p({a} * {a}) + xp.sqrt({b} * {b} + 1)
f xp.arctan2({a}, 2 + {b} * {b})
f xp.logaddexp({a}, {b})
f {a} * (0.5 - 1j) + {b}
f ({a} * 3 + 0.137).astype(np.int32)
r xp.maximum({a}, {b})
r xp.clip({a}, -0.637, 0.837)
r xp.where({a} > {b} + 0.137, {c}, 0.25)
r {a} < 0.137
f (xp.tanh({a}) * 9 + 9.137).astype(np.uint8) // 2 - 3 * ({b} > 0.137)
n {a}.imag + xp.square({b})
"""
STRUCTURAL = """
n {a}[{lists}]
n xp.take({a}, {indices}, {axis})
n xp.roll({a}, {shift}, {axis})
n xp.tile({a}, (2, 1))
n xp.repeat({a}, 2, {axis})
n xp.concatenate([{a}, xp.broadcast_to({b}, {a}.shape)], {axis})
n xp.stack([{a}, xp.broadcast_to({b}, {a}.shape)], {axis})
n xp.pad({a}, (1, 2), {padding})
n xp.triu({a}, {shift})
n xp.delete({a}, 0, {axis})
n xp.diag({row}, {shift})
n xp.diff({a}, axis={axis})
r xp.sort({a}, {axis})
f xp.take_along_axis({a}, xp.argsort({a}, {axis}, stable=True), {axis})
"""
REDUCTIONS = """
n {a}.sum({axes})
n ({a} * {b}).sum({axes})
n {a}.mean({axes})
n xp.cumsum({a}, {axis})
r {a}.max({axes})
r ({a} - {b}).min({axes})
r ({a} > 0.137).any({axes})
f {a}.argmax({axis})
f xp.cos({a}).prod({axes})
f xp.cumprod(xp.cos({a}), {axis})
f {a}.var({axes})
f xp.std({a} + xp.cumsum({a} * {a} + 1, -1))
f xp.sum({a}, {axes}, where={b} > 0.137)
f xp.median({a}, {axis})
"""
LIBRARY = """
n {a} @ xp.swapaxes({a}, -1, -2) / {a}.shape[-1]
n {a} @ {row}
n xp.outer({a}, {row})
n xp.trace({a})
n xp.tensordot({a}, xp.broadcast_to({b}, {a}.shape), ([{axis}], [{axis}]))
n xp.einsum('...ij,...kj,j->...ki', {a}, {a}, {row})
n xp.einsum('i...,i...->...', {a}, xp.broadcast_to({b}, {a}.shape))
f xp.linalg.solve(definite({a}), {a})
f xp.linalg.cholesky(definite({a}))
f xp.linalg.inv(definite({a}))
f xp.linalg.eigvalsh(definite({a})).sum(-1)
f xp.polyval({row}[:4], xp.tanh({a}))
f xp.linalg.slogdet(definite({a}))[1]
f xp.linalg.norm({a} * {a} + 1, axis={axis})
f xp.fft.rfft({a}, axis={axis}, norm='ortho')
f special.erf({a}) + special.expit({b})
f special.gammaln(1 + {a} * {a})
f special.logsumexp({a}, axis={axis})
"""
WRITES = """
n {a}[{key}] = new({p})
n {a}[{key}] = new({p} * {q})
n {a}[{key}] = 1
n {a}[{key}] += {p}
n {a}[{key}] -= {p} * {q}
f {a}[{key}] *= xp.cos({p})
n {a} += {b}
n {a} *= {b}
n {a}[...] = new({b})
n {a}[1:] = new({a}[:-1])
n {a}[::-1] += {a}
n {a}[0], {a}[-1] = new({a}[-1].copy()), new({a}[0].copy())
r {a}[{a} > 0.537] = 0
n xp.multiply({b}, {c}, out={a})
f for i in range(1, min(len({a}), 5)): {a}[i] = xp.tanh({a}[i - 1]) + {a}[i] * {a}[0]
f for i in range(3): {a} -= xp.sin({b}) / (i + 2)
"""
OTHER_WRITES = """\
n np.add.at({writable}, np.s_[{key}], new({p}))
n xp.copyto({a}, new({b}), where=abs({c}) > 0.537)
n {a}.real[{key}] = new({p}.real)
n {a}[:].fill(2)
r {a}.sort({axis})
f xp.cumsum(xp.broadcast_to({b}, {a}.shape).copy(), {axis}, out={a})
"""
# Reading flushes what `fuse` has recorded.
READS = """\
n {a}.tolist()
f if abs({a}).sum() > 1.137: {a} *= -1
"""

EVERYTHING = (VIEWS, ELEMENTWISE, STRUCTURAL, REDUCTIONS, LIBRARY, WRITES, WRITES + OTHER_WRITES)
BRANCHING = (*EVERYTHING, WRITES + READS * 8)
EXACT = (VIEWS, ELEMENTWISE, ELEMENTWISE, WRITES, WRITES)

# NumPy lays a result out like its operands, and whether `reshape` aliases follows from that; in eager a result is
# in C order. Also, NumPy's own assignment can read what it has just written. `new` removes both differences.
PRELUDE = """\
zeros = np.zeros if xp is np else eager.zeros

def new(x):
    return x.copy() if xp is np else x

def definite(x):
    x = xp.tanh(x)
    return x @ xp.swapaxes(x, -1, -2) / x.shape[-1] + xp.eye(x.shape[-2], dtype=x.dtype)
"""


def _namespace(xp, single=np.float32):
    names = {
        "eager": eager,
        "np": np,
        "xp": xp,
        "special": scipy.special if xp is np else eager.special,
        "single": single,
    }
    exec(PRELUDE, names)
    return names


_NUMPY = _namespace(np)


@dataclass(frozen=True)
class Program:
    seed: int
    inputs: tuple  # the shape and dtype of x0, x1, ...
    lines: tuple
    returned: tuple

    def source(self):
        arguments = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        defined = {line.split(" = ")[0] for line in self.lines}
        results = ", ".join([arguments, *(name for name in self.returned if name in defined)])
        return "\n    ".join([f"def program({arguments}):", *self.lines, f"return [{results}]"])

    def __str__(self):
        arguments = ", ".join(f"sample({shape}, {dtype!r}, {i})" for i, (shape, dtype) in enumerate(self.inputs))
        return f"# seed {self.seed}\nsingle = np.float32\n\n{PRELUDE}\n{self.source()}\n\nprogram({arguments})"

    def function(self, xp, single=np.float32):
        """It returns its arguments, which it may have written, and some of its variables."""
        names = _namespace(xp, single)
        exec(self.source(), names)
        return names["program"]

    def arguments(self, call=0):
        return [sample(shape, dtype, 10 * call + i) for i, (shape, dtype) in enumerate(self.inputs)]

    @property
    def is_single(self):
        return "single" in self.source() or any(dtype == "f4" for _, dtype in self.inputs)

    def without(self, i):
        return replace(self, lines=self.lines[:i] + self.lines[i + 1 :])


class _Fields(dict):
    """The fields of one template, each drawn when it is first needed."""

    def __init__(self, rng, arrays, kinds, dtypes):
        self.rng, self.dtypes = rng, dtypes
        self.arrays = {name: x for name, x in arrays.items() if x.dtype.kind in kinds}
        self["a"] = self.pick(lambda x: x.ndim or rng.random() < 0.2)
        self.x = self.arrays[self["a"]]

    def __missing__(self, name):
        return self.setdefault(name, getattr(self, name)())

    def pick(self, suits):
        names = [name for name, x in self.arrays.items() if suits(x)]
        return self.rng.choices(names, range(2, len(names) + 2))[0]

    def fitted(self, shape):
        name = self.pick(lambda x: x.size)
        x, size = self.arrays[name], int(np.prod(shape))
        if x.ndim <= len(shape) and all(m in (1, n) for m, n in zip(x.shape[::-1], shape[::-1], strict=False)):
            return name
        if x.shape[::-1] == shape:
            return f"{name}.T"
        if x.size >= size:
            start = self.rng.randint(0, x.size - size)
            return f"{name}.reshape(-1)[{start}:{start + size}].reshape({shape})"
        return f"{name}.reshape(-1)[-{shape[-1] if x.size >= shape[-1] else 1}:]"

    def b(self):
        return self.fitted(self.x.shape)

    def p(self):
        return self.fitted(eval(f"x[{self['key']}]", {"x": self.x, "np": np}).shape)

    c, q = b, p

    def writable(self):
        if not self.x.flags.writeable:
            raise ValueError("NumPy's ufunc.at would not notice")
        return self["a"]

    def row(self):
        return f"xp.broadcast_to({self.fitted(self.x.shape[-1:])}, {self.x.shape[-1:]})"

    def axis(self):
        return self.rng.randrange(-self.x.ndim, self.x.ndim)

    def axes(self):
        some = tuple(self.rng.sample(range(self.x.ndim), self.rng.randint(1, self.x.ndim)))
        return f"{self.rng.choice([None, self.axis(), some])}, keepdims={self.rng.random() < 0.5}"

    def _parts(self):
        def part(n):
            low, high = sorted(self.rng.randint(0, n) for _ in range(2))
            ranges = [":", ":", "1:", ":-1", "::-1", "::2", f"{low}:{high + 1}", f"{high}:{low}:-2"]
            return self.rng.choice([*ranges, *map(str, self.rng.sample(range(-n, n), min(n, 2)))])

        return [part(n) for n in self.x.shape]

    def slices(self):
        parts, cut = self._parts(), self.rng.randint(0, self.x.ndim)
        return ", ".join(self.rng.choice([parts, ["...", *parts[cut:]], [*parts[:cut], "None"]])) or "..."

    def key(self):
        return self.slices() if self.rng.random() < 0.6 else self.lists()

    def lists(self):
        parts = self._parts()
        for axis in self.rng.sample(range(self.x.ndim), self.rng.randint(1, min(self.x.ndim, 2))):
            parts[axis] = str(self._indices(self.x.shape[axis]))
        return ", ".join(parts)

    def _indices(self, length):
        return [self.rng.randrange(-length, length) for _ in range(3)]

    def indices(self):
        return self._indices(self.x.shape[self["axis"]])

    def order(self):
        return tuple(self.rng.sample(range(self.x.ndim), self.x.ndim))

    def shape(self):
        rows = self.rng.choice([n for n in range(1, 200) if self.x.size % n == 0])
        return self.rng.choice([(-1,), (rows, -1), (rows, 1, -1)])

    def shift(self):
        return self.rng.randint(-2, 2)

    def dtype(self):
        return self.rng.choice(
            [{"f4": "single", "f8": "float", "c16": "complex", "i8": "int"}[each] for each in self.dtypes]
        )

    def padding(self):
        return repr(self.rng.choice(["constant", "edge", "reflect", "wrap"]))


def _run(lines, arrays, largest):
    """The variables that the lines leave. It raises if they fail, or give numbers that cannot be compared."""
    names = _NUMPY | arrays
    with warnings.catch_warnings(action="error"):
        exec("\n".join(lines), names)
    arrays = {name: x for name, x in names.items() if name[1:].isdigit()}
    if any(x.size > largest or x.ndim > 4 or not (abs(x) < 500).all() for x in arrays.values()):
        raise ValueError("too large")
    return arrays


def generate(seed, families=EVERYTHING, length=14, sizes=(1, 2, 3, 4, 5), dtypes=None):
    rng = random.Random(seed)
    dtypes = dtypes or rng.choice([["f8"], ["f8"], ["f4", "f8"]])
    m, n, k = (rng.choice(sizes) for _ in range(3))
    shapes = [(m, n), rng.choice([(m, n), (n, m), (n,), (min(k, 3), m, n)])]
    program = Program(seed, tuple((shape, rng.choice(dtypes)) for shape in shapes), (), ())
    lines, largest = [], 400 + 4 * max(map(np.prod, shapes))

    def from_the_start():
        return _run(lines, {f"x{i}": x for i, x in enumerate(program.arguments())}, largest)

    arrays = from_the_start()
    while len(lines) < length:
        family = rng.choice(families)
        kind, template = rng.choice(family.strip().splitlines()).split(" ", 1)
        try:
            line = template.format_map(_Fields(rng, arrays, {"n": "biufc", "r": "biuf", "f": "f"}[kind], dtypes))
            if not family.startswith(WRITES):
                line = f"v{len(lines)} = " + (line if family is VIEWS else f"new({line})")
            arrays = _run([line], arrays, largest)
            lines.append(line)
        except (ValueError, TypeError, IndexError, ZeroDivisionError, Warning):
            if family.startswith(WRITES):
                arrays = from_the_start()
    # What is not returned is dead or temporary, which a plan treats differently.
    returned = [name for name in arrays if name[0] == "v" and (seed % 3 == 0 or rng.random() < 0.5)]
    return replace(program, lines=tuple(lines), returned=tuple(returned))
