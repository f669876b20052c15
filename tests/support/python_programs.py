"""Random Python functions with branches, loops, early exits, swaps, aliases and writes.

Under a stack of transforms each must give what a plain loop over the examples gives, with NumPy for the values and
``grad`` of one example at a time for the slopes. ``python tests/support/python_programs.py --count 100000`` is the long
run.
"""

import argparse
import faulthandler
import gc
import linecache
import math
import random
import signal
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np

import eager
import eager.numpy
from eager import grad, jit, vmap

HEAD = """\
def clipped(y, top):
    if y > top:
        return top
    y *= 0.9
    return y

def bump(z, y):
    if y < 0:
        z[1] -= y
    return z

def f(x, a, n):
    u, v, w = x * 1.0, np.sin(x) + a, np.zeros(4)
    s, t, k, j = a, 0.5, 0, 1
"""
ARRAYS, FLOATS, INTS = ("u", "v", "w", "x"), ("s", "t"), ("k", "j")
EXAMPLES = 4


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.loops = random.Random(seed), [], 0
        self.counters, self.left = [], self.random.randint(4, 16)
        self.aliases = self.random.random() < 0.6
        self.is_odd = self.random.random() < 0.2  # it may raise, have effects, or leave a name unset

    def pick(self, *options):
        found = self.random.choice(options)
        return found() if callable(found) else found

    def array(self):
        return self.pick(*ARRAYS)

    def integer(self, depth=0):
        simple = [*INTS, "n", "1", "2", *self.counters * 2]
        if depth or self.random.random() < 0.6:
            return self.pick(*simple)
        one, other = self.integer(1), self.integer(1)
        return self.pick(f"({one} + {other})", f"({one} * {other} % 7)", f"({one} // 2)", f"min({one}, {other})")

    def index(self):
        return self.pick("0", "-1", "2", lambda: f"{self.integer()} % 4", lambda: f"{self.integer()} % 4")

    def cut(self):
        i = self.index()
        return self.pick(f":{i}", f"{i}:", f"{i}:{self.index()}", f"{i}::-1", f"{i}:{i} + 2")

    def number(self, depth=0):
        def inner():
            return self.number(depth + 1)

        simple = [*FLOATS, *FLOATS, "a", "0.3", "-1.25", lambda: f"{self.array()}[{self.index()}]"]
        if depth > 1 or self.random.random() < 0.4:
            return self.pick(*simple)
        z, cut = self.array(), self.cut()
        return self.pick(
            lambda: f"({inner()} + {inner()})",
            lambda: f"({inner()} - 0.7 * {inner()})",
            lambda: f"np.tanh({inner()} * {inner()})",
            lambda: f"math.sin({inner()})",
            lambda: f"{self.pick('max', 'min')}({inner()}, {inner()})",
            lambda: f"({inner()} if {self.condition(1)} else {inner()})",
            lambda: f"clipped({inner()}, 0.8)",
            lambda: f"0.1 * ({self.integer()} % 5)",
            f"0.2 * {z}.sum()",
            f"0.2 * {z}[{cut}].sum()",
            f"np.tanh({z}[{cut}] @ {self.array()}[{cut}])",
            f"0.2 * ({z}[{z} > 0.11] * a).sum()",
        )

    def condition(self, depth=0):
        def inner():
            return self.condition(1)

        simple = [
            lambda: f"{self.number(2)} > {self.random.uniform(-1, 1):.3f}",
            lambda: f"{self.number(1 + depth)} < {self.random.uniform(-1, 1):.3f}",
            lambda: f"{self.integer()} % {self.pick(2, 3)} == {self.pick(0, 1)}",
        ]
        if depth or self.random.random() < 0.7:
            return self.pick(*simple)
        return self.pick(
            lambda: f"{inner()} and {inner()}",
            lambda: f"{inner()} or {inner()}",
            lambda: f"not {inner()}",
            lambda: f"-0.41 < {self.number(2)} < 0.77",
            lambda: f"any(e > 0.93 for e in {self.array()})",
            lambda: f"{self.integer()} in (1, 3)",
        )

    def result(self):
        return f"return {self.number(1)} + (u + 2 * v + 3 * w + 4 * x) @ np.cos(np.arange(4.0)) + 0.01 * (k + 2 * j)"

    def simple(self):
        one, other = self.random.sample(ARRAYS, 2)
        y, i, cut = self.pick(*FLOATS), self.pick(*INTS), self.cut()
        options = [
            lambda: f"{y} = np.tanh({self.number()})",
            lambda: f"{y} = {self.number(1)} * 0.5",
            lambda: f"{y} += 0.1 * np.sin({self.number()})",
            "s, t = t, s",
            lambda: f"{i} = {self.integer()} % 11",
            f"{i} += 1",
            lambda: f"{one}[{self.index()}] = np.tanh({self.number()})",
            lambda: f"{one}[{self.index()}] += 0.1 * np.sin({self.number(1)})",
            lambda: f"{one} = np.sin({other}) * np.cos({self.number(1)})",
            f"{one} *= 0.9",
            f"{one} += 0.1 * np.sin({other})",
            f"{one}[{cut}] = 0.5 * {other}[{cut}]",
            f"{one}[{cut}] *= 0.8",
            f"m = {other} > 0.21; {one}[m] = np.sin({one}[m]) * {other}[m]",
            f"{one}, {other} = {other}, {one}",
            f"{one} = {other}.copy()",
        ]
        if self.aliases:
            options += [
                f"{one} = {other}",
                f"{one} = {other}[::-1]",
                lambda: f"{one} = {other} if {self.condition(1)} else {self.array()}",
                lambda: f"{one} = bump({other}, np.tanh({self.number(2)}))",
            ]
        if self.is_odd:
            options += [
                lambda: f"q = {self.number(1)}",
                f"{y} = np.tanh(q)",
                lambda: f"assert {self.number(2)} > -1.3",
                lambda: f"{y} = {one}[{self.integer()}]",
                f"{i} = ({i} * 6364136223846793005 + 1) % 13",
                f"{y} = 2 ** -int({i} % 3) * 1.0",
                "if a > 0: log.append(k)",
            ]
        return self.pick(*options)

    def block(self, depth, count):
        for _ in range(count):
            self.statement(depth)
        if depth > 1 and self.random.random() < 0.2:
            self.add(depth, self.pick(self.result, *["break", "continue"] * 2 * bool(self.loops)))

    def add(self, depth, line):
        self.lines.append("    " * depth + line)

    def statement(self, depth):
        self.left -= 1
        kind = self.random.random() if depth < 4 and self.left > 0 else 1
        if kind < 0.25:
            self.add(depth, f"if {self.condition()}:")
            self.block(depth + 1, self.pick(1, 1, 2))
            for line in self.pick([], [], ["else:"], [f"elif {self.condition()}:", "else:"]):
                self.add(depth, line)
                self.block(depth + 1, 1)
        elif kind < 0.42:
            self.loop(depth)
        else:
            self.add(depth, self.simple())

    def loop(self, depth):
        name = f"i{len(self.lines)}"
        long = [f"range({self.pick(9, 40, 260)})"] * (not self.loops)
        source = self.pick("range(3)", "range(n)", f"range(1, {self.integer()} % 5)", "rows", "while", "while", *long)
        if source == "while":
            self.add(depth, f"{name} = 0")
            self.add(depth, f"while {name} < {self.pick(3, 5)} and ({self.condition()}):")
            self.add(depth + 1, f"{name} += 1")
        elif source == "rows":
            self.add(depth, f"for {name}, t in enumerate({self.array()}):")
        else:
            self.add(depth, f"for {name} in {source}:")
        self.loops, self.counters = self.loops + 1, [*self.counters, name]
        self.block(depth + 1, self.pick(1, 2, 3))
        self.loops, self.counters = self.loops - 1, self.counters[:-1]
        if self.random.random() < 0.15:
            self.add(depth, "else:")
            self.block(depth + 1, 1)

    def program(self):
        while self.left > 0:
            self.statement(1)
        self.add(1, self.result())
        return HEAD + "\n".join(self.lines) + "\n"


def defined(text, numpy):
    """The module's variables. Its source can be found, as a notebook's can."""
    linecache.cache["<program>"] = (len(text), None, text.splitlines(True), "<program>")
    names = {"np": numpy, "math": math, "log": []}
    exec(compile(text, "<program>", "exec"), names)
    return names


def looped(f):
    def each(xs, numbers, counts):
        found = [f(xs[i], numbers[i], counts[i]) for i in range(len(xs))]
        return (
            [eager.stack(list(x)) for x in zip(*found, strict=True)] if type(found[0]) is tuple else eager.array(found)
        )

    return each


def slopes(f):
    return grad(f, (0, 1))


def of_sum(mapped):
    return slopes(lambda *args: mapped(*args).sum())


VALUES = {
    "vmap": vmap,
    "jit": lambda f: looped(jit(f)),
    "jit(vmap)": lambda f: jit(vmap(f)),
    "vmap(jit)": lambda f: vmap(jit(f)),
    "vmap(vmap)": lambda f: lambda *args: vmap(vmap(f))(*[x.reshape(2, 2, *x.shape[1:]) for x in args]).reshape(-1),
}
SLOPES = {
    "vmap(grad)": lambda f: vmap(slopes(f)),
    "jit(grad)": lambda f: looped(jit(slopes(f))),
    "grad(jit)": lambda f: looped(slopes(jit(f))),
    "grad(vmap)": lambda f: of_sum(vmap(f)),
    "jit(vmap(grad))": lambda f: jit(vmap(slopes(f))),
    "jit(grad(vmap))": lambda f: jit(of_sum(vmap(f))),
}
STACKS = VALUES | SLOPES
PYTHONS = (AssertionError, IndexError, NameError)


def outcome(f, data, convert):
    """``[results..., what is left in the first argument]``, or the type of an error that Python may raise."""
    args = [convert(each) for each in data]
    try:
        found = f(*args)
    except PYTHONS as error:
        return type(error)
    return [np.array(each) for each in (*(found if isinstance(found, (list, tuple)) else [found]), args[0])]


def agree(first, second):
    if isinstance(first, type) or isinstance(second, type):
        return isinstance(first, type) and isinstance(second, type)  # examples may raise in another order
    return all(x.shape == y.shape and np.allclose(x, y, 1e-8, 1e-9) for x, y in zip(first, second, strict=True))


def judged(text, seed, stacks=tuple(STACKS), within=nullcontext):
    """What became of a program: "agrees", "falls back", "refused", "unstable", or the fault."""
    rng, stack = np.random.default_rng(seed), stacks[seed % len(stacks)]
    data = rng.uniform(-1.5, 1.5, (EXAMPLES, 4)), rng.uniform(-1.5, 1.5, EXAMPLES), rng.integers(0, 5, EXAMPLES)

    def wanted(data):
        names = defined(text, np if stack in VALUES else eager.numpy)
        f, convert = (names["f"], np.array) if stack in VALUES else (slopes(names["f"]), eager.array)
        with np.errstate(all="ignore"):
            return outcome(looped(f), data, convert), names["log"]

    try:
        expected, log = wanted(data)
    except Exception as error:
        return f"the loop raises {type(error).__name__}: {error}"
    names = defined(text, eager.numpy)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            with within():
                found = outcome(STACKS[stack](names["f"]), data, eager.array)
        except Exception as error:
            return f"{stack} raises {type(error).__name__}: {error}"
    if any(each.category is not eager.EagerWarning or "strict=True" not in str(each.message) for each in warned):
        return f"{stack} warns: {warned[0].message}"
    if agree(found, expected):
        if not isinstance(found, type) and len(names["log"]) != len(log):
            return f"{stack} has {len(names['log'])} effects in place of {len(log)}"
        return "falls back" if warned else "agrees"
    nudged = [(data[0] * (1 + e), data[1] * (1 - e), data[2]) for e in (1e-13, -1e-13, 3e-15)]
    if not all(agree(wanted(each)[0], expected) for each in nudged):
        return "unstable"
    return f"{stack} gives {found} in place of {expected}"


FINE = ("agrees", "falls back", "unstable")


def shrunk(text, seed, judged):
    """Without the statements that the fault does not need."""
    lines, start = text.splitlines(True), text.count("\n", 0, text.index("def f")) + 1
    kind = judged(text, seed).split()[:4]
    for i in reversed(range(start, len(lines) - 1)):
        depth = len(lines[i]) - len(lines[i].lstrip())
        end = next(k for k in range(i + 1, len(lines)) if len(lines[k]) - len(lines[k].lstrip()) <= depth)
        for trial in (lines[:i] + lines[end:], [*lines[:i], " " * depth + "pass\n", *lines[end:]]):
            try:
                if (
                    not lines[i].endswith("= 0\n")
                    and "+= 1\n" not in lines[i]
                    and judged("".join(trial), seed).split()[:4] == kind
                ):
                    lines = trial
                    break
            except (SyntaxError, NameError):
                continue
    return "".join(lines)


class Endless(BaseException):
    pass


def interrupt(*_):
    raise Endless


def run(seed, judged=judged, fine=FINE, writer=Writer):
    verdict = judged(text := writer(seed).program(), seed)
    if verdict in fine:
        return verdict
    text = shrunk(text, seed, judged)
    return f"seed {seed}: {judged(text, seed)}\n{text[text.index('def f') :]}"


def run_for_a_minute(run, seed):
    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 60)
    try:
        return run(seed)
    except Endless:
        return f"seed {seed}: no answer in a minute"


def main(description, kinds, fine):
    """Each of the ``kinds`` gives the verdict for a seed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=None)
    parser.add_argument("--kind", choices=kinds, default=next(iter(kinds)))
    options, tally = parser.parse_args(), Counter()
    gc.set_threshold(50_000)  # syntax trees make the collector take a good part of the time
    seeds, step = range(options.first, options.first + options.count), 1000 * (options.jobs or 1)
    for start in range(0, options.count, step):  # new processes, which begin with no memory in use
        with ProcessPoolExecutor(options.jobs, initializer=faulthandler.enable) as pool:
            work = partial(run_for_a_minute, kinds[options.kind])
            for verdict in pool.map(work, seeds[start : start + step], chunksize=20):
                tally[verdict if verdict in fine else "wrong"] += 1
                if verdict not in fine:
                    print(verdict, flush=True)
        print(dict(tally), flush=True)
    sys.exit("wrong" in tally)


if __name__ == "__main__":
    main(__doc__, {"python": run}, FINE)
