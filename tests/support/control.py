"""Functions that branch and loop, each written against a namespace that is ``eager`` or plain Python on NumPy."""

from types import SimpleNamespace

import numpy as np

import eager


def _while_loop(condition, body, carry):
    while condition(carry):
        carry = body(carry)
    return carry


def _fori_loop(lower, upper, body, carry):
    for i in range(int(lower), int(upper)):
        carry = body(i, carry)
    return carry


def _scan(f, carry, xs=None, length=None, reverse=False):
    ys = []
    for i in range(len(xs) if length is None else length)[:: -1 if reverse else 1]:
        carry, y = f(carry, None if xs is None else xs[i])
        ys.append(np.array(y))
    return carry, np.stack(ys[:: -1 if reverse else 1])


PYTHON = SimpleNamespace(
    cond=lambda pred, a, b, *operands: a(*operands) if pred else b(*operands),
    switch=lambda index, branches, *operands: branches[min(max(int(index), 0), len(branches) - 1)](*operands),
    while_loop=_while_loop,
    fori_loop=_fori_loop,
    scan=_scan,
    checkpoint=lambda f: f,
    jit=lambda f: f,
    vmap=lambda f: lambda x: np.stack([f(each) for each in x]),
    **{name: getattr(np, name) for name in "zeros ones sin cos tanh exp log sqrt stack argmax eye".split()},
    solve=np.linalg.solve,
)
EAGER = SimpleNamespace(
    **{name: getattr(eager, name) for name in vars(PYTHON) if name != "solve"}, solve=eager.linalg.solve
)

CASES = {}


def case(f):
    """Each takes a namespace and four numbers, and gives one."""
    CASES[f.__name__] = f
    return f


def whole(x):
    return (x * 3).astype(int)


@case
def numbers_that_become_vectors(m, x):
    def add(i, carry):
        total, last = carry
        total += m.fori_loop(0, 2, lambda j, part: part * 0.5 + x[j] * x, 0.3 * last)
        return total, 0.5 * total

    total, _ = m.fori_loop(0, 1 + whole(x[0] * x[0]) % 3, add, (0, 0.1))
    root = m.while_loop(lambda y: abs(y * y - 1 - x * x).max() > 1e-13, lambda y: (y + (1 + x * x) / y) / 2, 2.0)
    return (total * root * m.scan(lambda c, t: (c * 0.5 + t * x, t), 1, x)[0]).sum()


@case
def elementwise_branch(m, x):
    return m.cond(x[0] > 0, lambda y: m.sqrt(y) * x[1], lambda y: m.log(-y) + 2, x[0])


@case
def branch_with_a_product(m, x):
    a = x.reshape(2, 2)
    return m.cond(x[0] > 0, lambda: (m.sqrt(a[0, 0]) * a @ a).sum(), lambda: (a.T @ m.sin(a))[0, 1])


@case
def branch_that_writes(m, x):
    y = m.zeros(40)

    def fill():
        y[3:7] = x * x
        y[5] += x[1]

    m.cond(x[1] > 0, fill, lambda: None)
    m.cond(x[2] > 0, lambda: y.__setitem__(4, y[5] * x[3] + 1), lambda: y.__setitem__(..., y * x[0]))
    return (y * y).sum() + y[4]


@case
def three_ways(m, x):
    branches = [lambda y: y.sum(), lambda y: 1.5, lambda y: (y[::-1] * m.cos(y)).max()]
    return m.switch(whole(x[0]), branches, x) * x[1]


@case
def newton(m, x):
    a = x @ x + 1
    return m.while_loop(lambda y: abs(y * y - a) > 1e-13 * a, lambda y: 0.5 * (y + a / y), 1.0)


@case
def doubling_with_a_count(m, x):
    count, y = m.while_loop(
        lambda c: abs(c[1]).sum() < 9, lambda c: (c[0] + 1, c[1] * 1.5 + m.sin(c[1][::-1]) / 9), (0, x)
    )
    return y[0] * y[2] / (count + 1)


@case
def recurrence_in_place(m, x):
    y = m.zeros(50) + x[0]

    def body(i, total):
        y[i + 1] = m.tanh(y[i] * x[1] + x[i % 4])
        return total + y[i] * i

    return m.fori_loop(0, 9, body, 0) + (y * y).sum()


@case
def hidden_bounds(m, x):
    y = m.ones((12, 4))

    def body(i, carry):
        y[i + 4] *= carry
        return m.sin(carry) + y[i + 3] * x

    return m.fori_loop(whole(m.tanh(x[0])), 3 + whole(m.tanh(x[1])), body, x).sum() + (y * y).sum()


@case
def carried_array_written(m, x):
    def body(i, y):
        y[i] = y[i - 1] * x[i % 4] + 1
        return y

    start = m.zeros(48) + x[3]
    return m.fori_loop(1, 7, body, start)[6] + start[4]


@case
def swapped_buffers(m, x):
    first, second = m.zeros(40), m.zeros(40)
    first[:4] = x

    def body(_, pair):
        u, v = pair
        v[1:-1] = m.sin(u[:-2]) * x[0] + u[2:]
        return v, u

    u, v = m.fori_loop(0, 3 + whole(m.tanh(x[2])), body, (first, second))
    return u.sum() + 2 * v[2] + 3 * first[3] + 5 * second[2]


@case
def written_and_dropped(m, x):
    def body(_, y):
        y[0] += y[1] * y[2]
        return m.cos(y)

    start = x * 1
    return m.fori_loop(0, 3, body, start).sum() * start[0]


@case
def scanned(m, x):
    a = x.reshape(2, 2)
    h, ys = m.scan(lambda h, t: (m.tanh(a @ h + t), h[0] * t), m.ones(2), x * x)
    return h.sum() + (ys * x).sum()


@case
def scanned_backwards(m, x):
    total, ys = m.scan(lambda total, row: (total * row[0] + 1, row * total), 1, x.reshape(2, 2), reverse=True)
    return total + ys[0, 1] - 2 * ys[1, 0]


@case
def branch_in_a_loop(m, x):
    counts = m.zeros(64)

    def body(i, y):
        def count():
            counts[whole(abs(y)) % 64] += y * x[1]
            return y - 0.7

        return m.cond(y > 0, count, lambda: y * y + x[i % 4])

    return m.fori_loop(0, 6, body, x[0]) + (counts * counts).sum()


@case
def loop_in_a_branch(m, x):
    def shrink(y):
        return m.while_loop(lambda y: y @ y > 0.3, lambda y: y * (0.6 + 0.1 * m.sin(x)), y)

    return m.cond(x[3] > 0, shrink, m.cos, x) @ x


@case
def insertion_sort(m, x):
    y = m.zeros(40)
    y[:4] = x

    def insert(i, _):
        def swap(j):
            y[j - 1], y[j] = y[j], y[j - 1] * 1.01
            return j - 1

        m.while_loop(lambda j: (j > 0) & (y[j - 1] > y[j]), swap, i)

    m.fori_loop(1, 4, insert, None)
    return y[0] * y[1] + y[2] ** 2 - y[3]


@case
def triangular_loops(m, x):
    def outer(i, state):
        inner = lambda j, total: total * m.cos(x[j]) + state["v"][i]  # noqa: E731
        return {"total": m.fori_loop(0, i, inner, state["total"]), "v": m.sin(state["v"]) + state["total"]}

    return m.fori_loop(0, 4, outer, {"v": x, "total": 0.5})["total"]


@case
def singular_on_the_other_side(m, x):
    a = m.eye(2) * (x[0] + abs(x[0]))
    return m.cond(x[0] > 0, lambda: m.solve(a, x[2:]).sum(), lambda: x[1] ** 2)


@case
def checkpointed_steps(m, x):
    table = m.zeros(2000)

    @m.checkpoint
    def step(i, h):
        table[i + 1] = m.sin(table[i] + h[0])
        return m.tanh(m.tanh(h * x) + table[i + 1])

    return m.fori_loop(0, 4, step, x).sum() + table[3]


@case
def checkpointed_loop(m, x):
    return m.checkpoint(lambda y: newton(m, y) * branch_with_a_product(m, m.sin(y)))(x)


@case
def jitted_body(m, x):
    step = m.jit(lambda y, w: m.cond(y[0] > 0, lambda: y * w - 1, lambda: m.cos(y) @ w * w))
    return m.fori_loop(0, 3, lambda _, y: step(y, x), x).sum()


@case
def mapped_body(m, x):
    def each(y):
        return m.while_loop(lambda y: abs(y) > 0.5, lambda y: y * (0.5 + 0.2 * m.sin(x[0])), y)

    return m.fori_loop(0, 2, lambda _, y: m.vmap(each)(y * 3) + x, x) @ x
