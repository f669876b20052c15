"""The statements of random programs: templates, and the filling of their fields."""

import math
from dataclasses import dataclass


class Unsuitable(Exception):
    """What was drawn makes no sense for the variables at hand."""


@dataclass(frozen=True)
class Variable:
    name: str
    example: object  # NumPy's value in some call, for its shape, dtype and rough size
    memory: str  # the same for any two variables that may overlap
    is_writable: bool = True
    is_tensor: bool = True  # an ndarray or a Python number is only ever a further operand
    from_ndarray: bool = False  # a derivative keeps a write to it private, where NumPy would not


@dataclass(frozen=True)
class Family:
    """The letter before a template is the kind of its operands: any number, real, or floating point.

    `a` is a tensor, `b` and `c` broadcast to it, and `p` and `q` broadcast to `a[key]`. The other fields are the
    methods of `Fields`.
    """

    effect: str  # "view", "new", or "write"
    templates: str
    has_sums: bool = False  # a plan may add them up in another order
    reads_data: bool = False  # which `jit` and `vmap` refuse

    def draw(self, rng):
        kind, template = rng.choice(self.templates.strip().splitlines()).split(" ", 1)
        return {"n": "biufc", "r": "biuf", "f": "f", "z": "fc"}[kind], template


VIEWS = Family(
    "view",
    """
n {a}[{slices}]
n {a}[{slices}]
n {a}.transpose({order})
n {a}.reshape({shape})
n xp.flip({a}, {axis})
n xp.broadcast_to({a}, (2, *{a}.shape))
n xp.moveaxis({a}, {axis}, 0)
n xp.diagonal({a}, {shift})
n {a}.real
""",
)
# Views that are tied to their source by a link, since no path of slices leads to them.
LINKS = Family(
    "view",
    """
n {a}[{computed_slices}]
z {a}.{part}
""",
)
ELEMENTWISE = Family(
    "new",
    """
n {a}.copy()
n {a} + {b}
n {a} * {b}
n {a} * {b} - {c}
n -{a} * (1 / 3) + 2
n {a} * {number}
n {a} - {number}
n xp.conj({a}) * abs({b} + 0.137)
n {a}.astype({dtype})
n zeros({a}.shape, {dtype})
z xp.sin({a} / 2) * {b}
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
""",
)
LOOKUPS = Family(
    "new",
    """
n {a}[{lists}]
n {a}[{computed_slices}] * {scalar}
n xp.take({a}, {indices}, {axis})
f xp.take_along_axis({a}, xp.argsort(untied({a}), {axis}), {axis})
""",
)
STRUCTURAL = Family(
    "new",
    """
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
""",
)
REDUCTIONS = Family(
    "new",
    """
n {a}.sum({axes})
n ({a} * {b}).sum({axes})
n {a}.mean({axes})
n xp.cumsum({a}, {axis})
r {a}.max({axes})
r ({a} - {b}).min({axes})
r ({a} > 0.137).any({axes})
f untied({a}).argmax({axis})
f xp.cos({a}).prod({axes})
f xp.cumprod(xp.cos({a}), {axis})
f {a}.var({axes})
f xp.std({a} + xp.cumsum({a} * {a} + 1, -1))
f xp.sum({a}, {axes}, where={b} > 0.137)
f xp.median(untied({a}), {axis})
""",
    has_sums=True,
)
PRODUCTS = Family(
    "new",
    """
n {a} @ xp.swapaxes({a}, -1, -2) / {a}.shape[-1]
n {a} @ {row}
n {a} @ {matrix}
n {matrix}.T @ {a}[..., None]
z xp.sin({a} @ {matrix} / 4) @ {matrix}.T
n xp.outer({a}, {row})
n xp.tensordot({a}, xp.broadcast_to({b}, {a}.shape), ([{axis}], [{axis}]))
n xp.einsum('...ij,...kj,j->...ki', {a}, {a}, {row})
n xp.einsum('i...,i...->...', {a}, xp.broadcast_to({b}, {a}.shape))
""",
    has_sums=True,
)
LIBRARY = Family(
    "new",
    """
n xp.trace({a})
f xp.linalg.solve(definite({a}), {a})
f xp.linalg.solve(definite({matrix}), {a}[..., None])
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
""",
    has_sums=True,
)
WRITES = Family(
    "write",
    """
n {a}[{key}] = new({p})
n {a}[{key}] = new({p} * {q})
n {a}[{key}] = 1
n {a}[{key}] += {p}
n {a}[{key}] -= {p} * {q}
f {a}[{key}] *= xp.cos({p})
n {whole} += {b}
n {whole} *= {b}
z {whole} += {number}
n {a}[...] = new({b})
n {a}[1:] = new({a}[:-1])
n {a}[::-1] += {a}
n {a}[0], {a}[-1] = new({a}[-1].copy()), new({a}[0].copy())
r {a}[{a} > 0.537] = 0
n xp.multiply({b}, {c}, out={a})
f for i in range(1, min(len({a}), 4)): {a}[i] = xp.tanh({a}[i - 1]) + {a}[i] * {a}[0]
f for i in range(2): {whole} -= xp.sin({b}) / (i + 2)
""",
)
OTHER_WRITES = Family(
    "write",
    """
n np.add.at({a}, np.s_[{key}], new({p}))
n xp.copyto({a}, new({b}), where=abs({c}) > 0.537)
z {a}.{part}[{key}] = new({p}.real)
z {a}.{part}[...] *= {b}.real
n {a}[:].fill(2)
r {a}.sort({axis})
f xp.cumsum(xp.broadcast_to({b}, {a}.shape).copy(), {axis}, out={a})
""",
    has_sums=True,
)
# Reading flushes what `fuse` has recorded.
READS = Family(
    "write",
    """
n {a}.tolist()
f if abs({a}).sum() > 1.137: {whole} *= -1
""",
    reads_data=True,
)

WITHOUT_SUMS = (VIEWS, LINKS, ELEMENTWISE, ELEMENTWISE, LOOKUPS, WRITES, WRITES)
EVERYTHING = (*WITHOUT_SUMS, LOOKUPS, STRUCTURAL, REDUCTIONS, PRODUCTS, LIBRARY, WRITES, OTHER_WRITES, READS)

# Arithmetic on a Python float `k`, which must stay Python's when a transform takes `k` as an argument.
NUMBERS = ("{k}", "({k} * {k} - 1)", "(({k} > 0) + ({k} > 1))", "({k} // 0.3 - ({k} < 1))", "(abs({k}) % 0.7)")


def pick(rng, variables):
    """The later of the variables are likelier, so that statements build on each other."""
    if not variables:
        raise Unsuitable
    return rng.choices(variables, range(3, len(variables) + 3))[0]


class Fields(dict):
    """The fields of one template, each drawn when it is first needed."""

    def __init__(self, rng, subject, variables, kinds, dtypes, is_local):
        self.rng, self.dtypes, self.is_local = rng, dtypes, is_local
        self["a"], self.x = subject.name, subject.example
        self.numbers = [each.name for each in variables if type(each.example) is float]
        self.arrays = [each for each in variables if type(each.example) is not float and each.example.size]
        self.operands = [each for each in self.arrays if each.example.dtype.kind in kinds]

    def __missing__(self, name):
        return self.setdefault(name, getattr(self, name)())

    def whole(self):
        # An augmented assignment to the bare name of an outer variable would make that name local.
        return self["a"] if self.is_local else f"{self['a']}[...]"

    def part(self):
        return self.rng.choice(["real", "imag"]) if self.x.dtype.kind == "c" else "real"

    def number(self):
        return self.rng.choice(NUMBERS).format(k=self.rng.choice(self.numbers)) if self.numbers else "0.75"

    def _fitted(self, shape, operands):
        chosen = pick(self.rng, operands)
        name, x, size = chosen.name, chosen.example, math.prod(shape)
        if x.ndim <= len(shape) and all(m in (1, n) for m, n in zip(x.shape[::-1], shape[::-1], strict=False)):
            return name
        if x.shape[::-1] == shape:
            return f"{name}.T"
        if x.size >= size:
            start = self.rng.randint(0, x.size - size)
            return f"{name}.reshape(-1)[{start}:{start + size}].reshape({shape})"
        return f"{name}.reshape(-1)[-{shape[-1] if x.size >= shape[-1] else 1}:]"

    def b(self):
        return self._fitted(self.x.shape, self.operands)

    def p(self):
        self["key"]
        return self._fitted(self.x[self.example_key].shape, self.operands)

    c, q = b, p

    def scalar(self):
        return self._fitted((), self.operands)

    def row(self):
        tensors = [each for each in self.operands if each.is_tensor]
        return f"xp.broadcast_to({self._fitted(self.x.shape[-1:], tensors)}, {self.x.shape[-1:]})"

    def matrix(self):
        """One that `a` can be multiplied by."""
        length = self.x.shape[-1]
        chosen = pick(self.rng, [each for each in self.operands if each.example.size >= length])
        if chosen.example.ndim == 2 and length in chosen.example.shape:
            return chosen.name if len(chosen.example) == length else f"{chosen.name}.T"
        columns = min(chosen.example.size // length, 3)
        return f"{chosen.name}.reshape(-1)[:{length * columns}].reshape({length}, {columns})"

    def axis(self):
        return self.rng.randrange(-self.x.ndim, self.x.ndim)

    def axes(self):
        some = tuple(self.rng.sample(range(self.x.ndim), self.rng.randint(1, self.x.ndim)))
        return f"{self.rng.choice([None, self.axis(), some])}, keepdims={self.rng.random() < 0.5}"

    # A part of an index is a pair: its text, and an index that selects the same shape.

    def _slice(self, length):
        if length and self.rng.random() < 0.2:
            position = self.rng.randrange(-length, length)
            return str(position), position
        low, high = sorted(self.rng.randint(0, length) for _ in range(2))
        bounds = self.rng.choice(
            [("", ""), ("", ""), (1, ""), ("", -1), ("", "", -1), ("", "", 2), (low, high + 1), (high, low, -2)]
        )
        return ":".join(map(str, bounds)), slice(*[None if bound == "" else bound for bound in bounds])

    def _computed_position(self, length):
        source = pick(self.rng, [each for each in self.arrays if each.is_tensor])
        if source.example.size == 1:
            return f"({source.name}.real * 7 + 0.137).astype(int).sum() % {length}", 0
        return f"untied({source.name}).argmax() % {length}", 0

    def _positions(self, length):
        sources = [each for each in self.arrays if each.is_tensor and each.example.size >= 3]
        if sources and self.rng.random() < 0.6:
            return f"xp.argsort(untied({pick(self.rng, sources).name}), None)[:3] % {length}", [0] * 3
        positions = [self.rng.randrange(-length, length) for _ in range(3)]
        return str(positions), positions

    def _index(self, parts):
        self.example_key = tuple(example for _, example in parts)
        return ", ".join(text for text, _ in parts) or "()"

    def _index_with(self, special):
        parts = list(map(self._slice, self.x.shape))
        for axis in self.rng.sample(range(self.x.ndim), self.rng.randint(1, min(self.x.ndim, 2))):
            parts[axis] = special(self.x.shape[axis])
        return self._index(parts)

    def slices(self):
        parts, cut = list(map(self._slice, self.x.shape)), self.rng.randint(0, self.x.ndim)
        return self._index(self.rng.choice([parts, [("...", ...), *parts[cut:]], [*parts[:cut], ("None", None)]]))

    def computed_slices(self):
        return self._index_with(self._computed_position)

    def lists(self):
        return self._index_with(self._positions)

    def key(self):
        return self.rng.choice([self.slices, self.slices, self.computed_slices, self.lists])()

    def indices(self):
        return self.rng.choice([self._positions, self._computed_position])(self.x.shape[self["axis"]])[0]

    def order(self):
        return tuple(self.rng.sample(range(self.x.ndim), self.x.ndim))

    def shape(self):
        rows = self.rng.choice([n for n in range(1, min(self.x.size, 200) + 1) if self.x.size % n == 0])
        return self.rng.choice([(-1,), (rows, -1), (rows, 1, -1)])

    def shift(self):
        return self.rng.randint(-2, 2)

    def dtype(self):
        return {"f4": "single", "f8": "float", "c16": "complex", "i8": "int"}[self.rng.choice(self.dtypes)]

    def padding(self):
        return repr(self.rng.choice(["constant", "edge", "reflect", "wrap"]))
