"""Random loops over arrays, as numerical codes have them: sweeps, stencils, triangular slices, masks and indices.

Under ``jit`` each must give what NumPy gives, and the slopes that the tape gives for the unrolled loops.
"""

import random
import warnings

import numpy as np
from python_programs import defined

import eager
import eager.numpy
from eager import grad, jit, vmap

SIZES = (9, 12, 18, 35, 70)
MOST_TRIPS = 10


class Writer:
    """Its programs write the matrices A and B and the vectors x and y, and read the indices in p."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick, self.n = self.rng.choice, size_for(seed)

    def index(self, counters):
        own = self.pick(counters)
        return self.pick([own, own, own, f"{own} - 1", f"n - 1 - {own}", f"p[{own}]", str(self.rng.randrange(self.n))])

    def line(self, counters, cut):
        matrix, k = self.pick("AB"), self.index(counters)
        return self.pick([f"{matrix}[{k}, {cut}]", f"{matrix}[{cut}, {k}]", f"{self.pick('xy')}[{cut}]"])

    def cuts(self, counters):
        """Slices of one length."""
        i = self.pick(counters)
        return self.pick([[f":{i}", f"1:{i} + 1", f"n - {i}:"], [f"{i}:", f":n - {i}"], [":", "::-1"], [f"{i} + 1:"]])

    def element(self, counters):
        return self.pick(
            [
                f"{self.pick('AB')}[{self.index(counters)}, {self.index(counters)}]",
                f"{self.pick('xy')}[{self.index(counters)}]",
            ]
        )

    def vector(self, counters, cuts):
        a, b = (self.line(counters, self.pick(cuts)) for _ in "ab")
        forms = [
            "{a} * {b}",
            "np.tanh({a})",
            "{s} * {a}",
            "np.flip({a})",
            "np.maximum({a}, 0.1) * {b}",
            "{a} / (2 + {b} * {b})",
        ]
        forms += ["np.where({a} > 0.2, {b}, 0.5 * {a})", "{a} - {b}"]
        return self.pick(forms).format(a=a, b=b, s=self.element(counters))

    def number(self, counters):
        cuts = self.cuts(counters)
        a, b = (self.line(counters, self.pick(cuts)) for _ in "ab")
        element, other = self.element(counters), self.element(counters)
        return self.pick(
            [
                f"{a} @ {b} / n",
                f"{a} @ {b} / n",
                f"({self.vector(counters, cuts)}).sum() / n",
                f"{element} * {other}",
                f"min({element}, {other})",
                f"(x[p] * {self.line(counters, ':')}).mean()",
            ]
        )

    def stencil(self):
        rank = self.pick([1, 2, 2])
        names = "AB" if rank == 2 else "xy"

        def box():
            return f"{self.pick(names)}[{', '.join(self.pick(['1:-1', '2:', ':-2']) for _ in range(rank))}]"

        terms = [
            self.pick([f"0.2 * {box()}", f"0.1 * {box()} * {box()}", box() + " / 5"])
            for _ in range(self.rng.randint(1, 4))
        ]
        target, total = box(), " + ".join(terms)
        return self.pick([f"{target} = {total}", f"{target} = {total}", f"{target} -= 0.3 * ({target} - ({total}))"])

    def simple(self, counters):
        kind, cuts, sign = self.rng.random(), self.cuts(counters), self.pick(["=", "+=", "-="])
        if kind < 0.45:
            return [f"{self.element(counters)} {sign} 0.5 * np.tanh({self.number(counters)})"]
        if kind < 0.65:
            return [f"{self.line(counters, self.pick(cuts))} {sign} 0.1 * ({self.vector(counters, cuts)})"]
        if kind < 0.8:
            return [self.stencil() for _ in range(self.rng.randint(1, 3))]
        i = self.pick(counters)
        return [
            self.pick(
                [
                    f"s = 0.9 * s + {self.number(counters)}",
                    f"{self.element(counters)} *= 0.9",
                    "x[p] += 0.05 * y",
                    f"y[:{i}] += A[:{i}] @ x / (9 * n)",
                    f"x[{i}:] = y @ B[:, {i}:] / n",
                    "y[:] = (A * B).sum(0) / n",
                    "y[x > 0.3] *= 0.9",
                    f"B[{i}] = 0.25",
                    "A[1:-1, 1:-1] = 0.125",
                    "A += np.outer(x, y) / 50",
                ]
            )
        ]

    def body(self, counters):
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            kind = self.rng.random()
            if kind < 0.3 and len(counters) == 1:
                lines += self.loop(counters)
            elif kind < 0.42:
                lines += [f"if {self.element(counters)} > 0.1:", *indented(self.simple(counters))]
                lines += ["else:", *indented(self.simple(counters))] * self.rng.randint(0, 1)
            else:
                lines += self.simple(counters)
        return lines

    def loop(self, counters):
        name, last = "ij"[len(counters)], min(self.n - 1, MOST_TRIPS)
        stride = max((self.n - 1) // last, 1)
        ranges = [f"1, {last + 1}", f"1, n, {stride}", f"n - 1, 0, -{stride}"]
        ranges += ["1, min(i, 6)", "i, min(i + 5, n)"] * len(counters)
        return [f"for {name} in range({self.pick(ranges)}):", *indented(self.body([*counters, name]))]

    def program(self):
        lines = ["A, B, x, y, s, n = A.copy(), B.copy(), x.copy(), y.copy(), x[0] * 1, len(x)", *self.loop([])]
        terms = ["(A * A).sum()", "np.sin(B).sum()", "(x * np.cos(np.arange(n))).sum()", "y[3] * y[1]", "s", "A[2, 3]"]
        lines.append(f"return {' + '.join(self.rng.sample(terms, self.rng.randint(1, 4)))}")
        return "\n".join(["def f(A, B, x, y, p):", *indented(lines), ""])


def indented(lines):
    return [f"    {each}" for each in lines]


def size_for(seed):
    return SIZES[seed % len(SIZES)]


def data_for(seed):
    rng, n = np.random.default_rng(seed), size_for(seed)
    return [*rng.uniform(-0.7, 0.7, (2, n, n)), *rng.uniform(-0.7, 0.7, (2, n)), rng.integers(-n, n, n)]


def slopes(f):
    return grad(f, (0, 1, 2, 3))


def curvature(f):
    return grad(lambda *args: sum((each * each).sum() for each in grad(f, (0, 2))(*args)), (0, 2))


def twice(f, mapped):
    def both(*args):
        pairs = [eager.stack([x, x[::-1]]) for x in args]
        if mapped:
            return vmap(f)(*pairs)
        return [eager.stack(x) for x in zip(*[f(*[x[k] for x in pairs]) for k in (0, 1)], strict=True)]

    return both


# What is compiled, and what must give the same.
STACKS = {
    "jit": (jit, None),
    "jit(grad)": (lambda f: jit(slopes(f)), slopes),
    "grad(jit)": (lambda f: slopes(jit(f)), slopes),
    "jit(grad) of one": (lambda f: jit(grad(f, 2)), lambda f: grad(f, 2)),
    "jit(grad) of two": (lambda f: jit(grad(f, (0, 3))), lambda f: grad(f, (0, 3))),
    "jit(grad(grad))": (lambda f: jit(curvature(f)), curvature),
    "jit(vmap(grad))": (lambda f: jit(twice(slopes(f), True)), lambda f: twice(slopes(f), False)),
}


def stack_for(seed):
    return list(STACKS)[seed % len(STACKS)]


def results(f, data, convert=eager.array):
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(x) for x in eager._core.trees.leaves(f(*map(convert, data)))]


def ours(text, seed):
    return results(STACKS[stack_for(seed)][0](defined(text, eager.numpy)["f"]), data_for(seed))


def expected(text, seed):
    if (plain := STACKS[stack_for(seed)][1]) is None:
        return results(defined(text, np)["f"], data_for(seed), np.array)
    return results(plain(defined(text, eager.numpy)["f"]), data_for(seed))


def is_tame(wanted):
    return all((abs(x) < 1e6).all() for x in wanted)


def agree(found, wanted):
    return all(np.allclose(x, y, 1e-8, 1e-9 * max(abs(y).max(), 1)) for x, y in zip(found, wanted, strict=True))
