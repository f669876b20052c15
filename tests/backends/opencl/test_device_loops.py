"""Loops over large arrays on a device: few kernels for each sweep, and no wait that a condition does not need."""

import array_loops
import numpy as np
import pytest
from devices import DEVICE, OTHER_VARIANT, traffic_of
from helpers import assert_same, sample

import eager
from eager.testing import assert_allclose

pytestmark = pytest.mark.usefixtures("no_stack_is_left")


def neighbours(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


def heat(u, trips):
    u = u.copy()
    for _ in range(trips):
        u[1:-1, 1:-1] += 0.1 * (neighbours(u) - 4 * u[1:-1, 1:-1])
    return u


def insulated(u, trips):
    u = u.copy()
    for _ in range(trips):
        u[1:-1, 1:-1] += 0.1 * (neighbours(u) - 4 * u[1:-1, 1:-1])
        u[0] = u[1]
    return u


def jacobi(u, trips):
    u, v = u.copy(), u.copy()
    for _ in range(trips):
        v[1:-1, 1:-1] = 0.25 * neighbours(u)
        u, v = v, u
    return u


def burgers(u, trips):
    u = u.copy()
    for _ in range(trips):
        u[1:-1] -= 0.01 * u[1:-1] * (u[2:] - u[:-2])
    return u


def slope_of(f):
    return lambda u, trips: eager.grad(lambda u: (f(u, trips) ** 2).sum())(u)


@pytest.mark.parametrize(
    ("f", "launches"),
    [
        pytest.param(f, launches, id=name)
        for name, (f, launches) in {
            "heat": (heat, 1),
            "jacobi": (jacobi, 1),
            "burgers": (burgers, 1),
            "with a boundary": (insulated, 3),
            "heat's slope": (slope_of(heat), 3),
            "burgers' slope": (slope_of(burgers), 5),
        }.items()
    ],
)
def test_a_trip_takes_few_launches_and_moves_nothing(f, launches):
    a, traffic = sample((128, 130), "f4"), []
    x = eager.array(a, device=DEVICE)
    for trips in (60, 101, 160):
        compiled = eager.jit(lambda u, trips=trips: f(u, trips))
        assert_allclose(compiled(x), f(eager.array(a), trips), atol=1e-5)
        traffic.append(traffic_of(lambda compiled=compiled: compiled(x)))
    assert tuple(np.subtract(traffic[2], traffic[0])) == (100 * launches, 0, 0) and traffic[0].downloads == 0
    assert_same(x, a)


@pytest.mark.parametrize("limit", [9.0, 1.9, 1.2, 0.7, 0.5, 0.4])
def test_a_condition_waits_once_a_trip_and_may_stop_the_sweeps_at_any(limit):
    def smoothed(u):
        trips = 0
        while abs(u[1:-1, 1:-1]).max() > limit:
            u[1:-1, 1:-1] = 0.2 * neighbours(u)
            trips += 1
        return trips

    a, compiled = sample((128, 130), "f4"), eager.jit(smoothed)
    a[[0, -1]] = a[:, [0, -1]] = 0  # so that it decays
    x, y = eager.array(a, device=DEVICE), eager.array(a, device=DEVICE)
    trips = smoothed(a)
    assert compiled(x) == trips
    assert traffic_of(lambda: compiled(y)).downloads <= trips + 2
    assert_allclose([x, y], [a, a])


@pytest.mark.parametrize("device", [DEVICE, OTHER_VARIANT], ids=str)
@pytest.mark.parametrize(("shape", "dtype"), [((5000,), "f4"), ((9, 2100), "f2"), ((7, 8, 9), "i4")], ids=str)
def test_additions_to_overlapping_boxes_keep_their_order(device, shape, dtype):
    def added(whole, source):
        for k in range(11):
            starts = [(k // 3**axis + axis) % 3 % 2 for axis in range(len(shape))]
            box = tuple(slice(start, start + length - 1) for start, length in zip(starts, shape, strict=True))
            whole[box] += (source, source[::-1], source[..., :1], source[-1:])[k % 4]

    a, b = sample(shape, dtype), sample(tuple(length - 1 for length in shape), dtype, 1)
    x, y = eager.array(a.T.copy(), device=device).T, eager.array(b, device=device)
    assert "to 11 boxes" in str(eager.jit(added).explain(x.copy(), y))
    copy = x.copy()
    eager.jit(added)(x, y), eager.jit(added)(copy, y), added(a, b)
    assert_same(x, a), assert_same(copy, a)


class Stencils(array_loops.Writer):
    def program(self):
        lines = [self.stencil() for _ in range(self.rng.randint(1, 3))]
        if self.rng.random() < 0.4:
            lines.insert(self.rng.randrange(len(lines) + 1), self.pick(["A, B = B, A", "A[0] = B[1]", "y[:] = x"]))
        loop = [f"for t in range({self.pick([24, 25])}):", *array_loops.indented(lines)]
        if self.rng.random() < 0.3:
            loop = ["for s in range(9):", *array_loops.indented([*loop, "A *= 0.5"])]
        body = ["A, B, x, y = A.copy(), B.copy(), x.copy(), y.copy()", *loop, "return (A * B).sum() + (x * y).sum()"]
        return "\n".join(["def f(A, B, x, y, p):", *array_loops.indented(body)])


def test_random_stencils_give_what_they_give_on_the_cpu(full):
    checked = 0
    for seed in range(60 if full else 3):
        text = Stencils(seed).program()
        with np.errstate(all="ignore"):
            wanted = array_loops.expected(text, seed)
        if array_loops.is_tame(wanted):
            with eager.default_device(DEVICE):
                assert array_loops.agree(array_loops.ours(text, seed), wanted), (seed, text)
            checked += 1
    assert checked
