"""Branches and loops with draws, weights, shards, ndarrays and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from control import EAGER, PYTHON
from control_stacks import BATCH, GRADIENTS, VALUES, hiders, looped, slope, total_of, trips, values
from meshes import LINE, every_placement, spread
from numpy.testing import assert_allclose, assert_array_equal

import eager
from eager import cond, fori_loop, grad, jit, nn, ops, optim, scan, switch, vmap, while_loop

pytestmark = pytest.mark.usefixtures("no_stack_is_left")

# Random numbers


def walk(m, rng, x):
    def body(c):
        noise = m.cond(c[1] > 0, lambda: rng.normal(size=3).sum(), lambda: rng.random() + rng.integers(3))
        return c[0] + 1, c[1] + x[1] * noise

    y = m.while_loop(lambda c: (c[0] < 9) & (rng.random() < 0.9), body, (0, x[0]))[1]
    return y + m.scan(lambda h, t: (h + t * rng.uniform(), 0), 0, x)[0] + rng.normal()


@pytest.mark.parametrize("stack", ["jit", "jit(grad)", "grad(jit)"])
def test_jit_draws_the_numbers_of_the_plain_loop(stack):
    ours, theirs = eager.random.default_rng(2), eager.random.default_rng(2)
    found = {**VALUES, **GRADIENTS}[stack](lambda x: walk(EAGER, ours, x))(eager.array(BATCH))
    plain = lambda x: walk(PYTHON, theirs, x)  # noqa: E731
    assert_allclose(found, looped(plain if stack == "jit" else grad(plain))(eager.array(BATCH)), rtol=1e-12)
    assert ours.random() == theirs.random()


def test_the_default_generator_goes_on_through_a_jitted_loop():
    f = jit(lambda: scan(lambda _, __: (None, eager.random.random()), None, length=3)[1])
    eager.random.seed(4)
    found = f().tolist() + f().tolist()
    eager.random.seed(4)
    assert found == [eager.random.random().item() for _ in range(6)]


def draws(rng, count):
    found = eager.zeros(4)
    fori_loop(0, count, lambda i, _: found.__setitem__(i, rng.random()), None)
    return found


@pytest.mark.parametrize("outer", [lambda f: f, jit], ids=["plain", "jit"])
class TestDrawsUnderVmap:
    COUNTS = np.array([2, 0, 4, 2])

    def test_need_a_meaning(self, outer):
        rng = eager.random.default_rng(0)
        with pytest.raises((ValueError, RuntimeError, TypeError), match="randomness"):
            outer(vmap(lambda n: draws(rng, n)))(self.COUNTS)

    def test_are_shared_if_the_same(self, outer):
        rng, theirs = eager.random.default_rng(0), eager.random.default_rng(0)
        found = outer(vmap(lambda n: draws(rng, n), randomness="same"))(self.COUNTS)
        numbers = [theirs.random().item() for _ in range(4)]
        assert found.tolist() == [numbers[:n] + [0] * (4 - n) for n in self.COUNTS]
        assert rng.random() == theirs.random()

    def test_never_repeat_if_different(self, outer):
        rng = eager.random.default_rng(0)
        f = outer(vmap(lambda n: eager.concat([draws(rng, n), draws(rng, 4 - n)]), randomness="different"))
        found = np.array([f(self.COUNTS) for _ in range(2)])
        assert ((found[..., :4] > 0) == (np.arange(4) < self.COUNTS[:, None])).all()
        assert len(np.unique(found[found > 0])) == 2 * 4 * 4

    def test_are_independent_in_a_rejection_sampler(self, outer):
        rng = eager.random.default_rng(0)

        def sample(limit):
            return while_loop(lambda y: y > limit, lambda _: rng.random(), 1.0)

        found = outer(vmap(sample, randomness="different"))(np.full(4000, 0.25))
        assert len(np.unique(found)) == 4000
        assert abs(np.sort(found) - np.linspace(0, 0.25, 4000)).max() < 0.25 * 0.03

    @pytest.mark.parametrize(("outside", "inside", "count"), [("same", "different", 3), ("different", "same", 2)])
    def test_follow_each_level(self, outer, outside, inside, count):
        rng = eager.random.default_rng(0)
        f = vmap(vmap(lambda n: draws(rng, n)[0], randomness=inside), randomness=outside)
        assert len(np.unique(outer(f)(np.array([[1, 2, 3], [3, 1, 2]])))) == count

    def test_are_those_of_the_forward_pass_in_a_gradient(self, outer):
        rng = eager.random.default_rng(0)
        f = eager.value_and_grad(lambda x, n: fori_loop(0, n, lambda _, y: y * rng.normal(), x))
        value, found = outer(vmap(f, randomness="different"))(np.full(4, 2.0), self.COUNTS)
        assert_allclose(found, value / 2, rtol=1e-12)


# Parameters and Cells

W = np.random.default_rng(6).normal(size=(8, 8)) / 3


def recurrent(m, w, x):
    return m.fori_loop(0, trips(x), lambda _, h: m.cond(h[1] > 0, lambda: m.tanh(w @ h), lambda: h * w[0] + 1), x).sum()


@hiders
def test_each_example_has_its_gradient_of_a_weight(each):
    w = eager.Parameter(W)
    (found,) = each(grad(lambda x: recurrent(EAGER, w, x), None, weights=[w]))(eager.array(BATCH))
    assert_allclose(found, [slope(lambda w, x=x: recurrent(PYTHON, w, x), W) for x in BATCH], atol=1e-7)


@values
@pytest.mark.parametrize("outer", [lambda f: f, jit], ids=["plain", "jit"])
def test_a_training_step_sees_the_weights_of_the_step_before(outer, each):
    w, expected = eager.Parameter(W), W.copy()
    loss = total_of(each(lambda x: recurrent(EAGER, w, x)))

    @outer
    def train(batch):
        ops.assign_sub(w, 0.1 * grad(loss, None, weights=[w])(batch)[0])

    for _ in range(2):
        train(eager.array(BATCH))
        expected -= 0.1 * slope(lambda w: sum(recurrent(PYTHON, w, x) for x in BATCH), expected)
    assert_allclose(w, expected, atol=1e-7)


@pytest.mark.parametrize("optimizer", [lambda ws: optim.SGD(ws, 0.05, 0.9), lambda ws: optim.Adam(ws, 0.05)])
def test_a_whole_training_loop_is_one_scan(optimizer):
    def trained(run):
        eager.random.seed(0)
        net = nn.SequentialCell(
            nn.BatchNorm2d(2), nn.Flatten(), nn.Dense(8, 3), nn.Dropout(p=0.2), nn.Tanh(), nn.Dense(3, 1)
        )
        net.set_train()
        update = optimizer(net.trainable_params())

        def step(_, x):
            loss, grads = eager.value_and_grad(lambda: ((net(x) - 1) ** 2).mean(), None, weights=update.parameters)()
            update(grads)
            return None, loss

        batches = eager.array(np.random.default_rng(0).normal(size=(3, 5, 2, 2, 2)), "f4")
        losses = run(step, batches)
        return eager.flatten([losses(), losses(), [p.data for p in net.get_parameters()]])[0]

    expected = trained(lambda step, batches: lambda: eager.stack([step(None, x)[1] for x in batches]))
    assert_allclose(trained(lambda step, xs: jit(lambda: scan(step, None, xs)[1])), expected, rtol=1e-3, atol=1e-4)


@values
def test_cells_are_branches_and_only_the_chosen_one_gets_a_gradient(each):
    eager.random.seed(0)
    experts = [nn.Dense(8, 2) for _ in range(3)]
    batch = BATCH.astype("f4")
    f = grad(lambda x: switch(trips(x), experts, x).sum(), None, weights=[expert.weight for expert in experts])
    found = each(f)(eager.array(batch))
    for k, x in enumerate(batch):
        assert_allclose([g[k].numpy() for g in found], [[x * (np.clip(trips(x), 0, 2) == i)] * 2 for i in range(3)])


# Shards


@pytest.mark.parametrize("placements", every_placement(LINE, 2), ids=str)
def test_a_carry_may_be_placed_otherwise_after_a_trip(placements):
    def f(m, w):
        return m.scan(lambda h, row: (m.tanh(h.T @ w) + row, h.sum()), w, w)[1].sum()

    value, found = jit(eager.value_and_grad(lambda w: f(EAGER, w)))(spread(W, LINE, placements))
    assert found.placements == placements
    assert_allclose(value.item(), f(PYTHON, W), rtol=1e-10)
    assert_allclose(found.numpy(), slope(lambda w: f(PYTHON, w), W), rtol=1e-5, atol=1e-6)


# ndarrays, threads and text


@values
@pytest.mark.parametrize("given", [np.array, eager.array])
def test_ndarrays_serve_as_operands_init_and_xs(given, each):
    def f(m, x):
        h = m.cond(x[0] > 0, lambda a, b: a @ x + b, lambda a, b: a[0] - b, W, W[1])
        h = m.fori_loop(0, trips(x), lambda i, c: (c[0] + c[1][i] * h, c[1]), (np.ones(8), W))[0]
        h, ys = m.scan(lambda c, row: (np.tanh(c * row + h), c @ row), np.zeros(8), W, reverse=True)
        return h + ys

    before = W.copy()
    assert_allclose(each(lambda x: f(EAGER, x))(given(BATCH)), [f(PYTHON, x) for x in BATCH], rtol=1e-11)
    assert_array_equal(W, before)


@pytest.mark.parametrize("outer", [lambda f: f, jit], ids=["plain", "jit"])
def test_ndarrays_in_give_ndarrays_out(outer):
    total, ys = outer(lambda xs: scan(lambda total, x: (total + x, total), np.zeros(8), xs))(BATCH)
    assert type(total) is type(ys) is np.ndarray
    assert_allclose(np.vstack([ys[1:], total]), BATCH.cumsum(0))


@pytest.mark.parametrize(
    "f", [lambda a, body: fori_loop(0, 3, body, a), lambda a, body: cond(a[0] > 0, body, body, 1, a)]
)
def test_a_jitted_body_writes_an_ndarray_argument(f):
    def body(i, a):
        a[i : i + 2] *= 2
        return a

    a, expected, call = BATCH[0].copy(), BATCH[0].copy(), jit(lambda a: f(a, body))
    for _ in range(2):
        assert_array_equal(call(a), f(expected, body))
        assert_array_equal(a, expected)


@values
def test_an_ndarray_made_in_the_function_may_be_carried_and_written(each):
    def f(m, x):
        def body(i, counts):
            counts[i] += i + 1
            return counts

        return m.fori_loop(0, trips(x), body, np.zeros(4)) * x[1]

    call = each(lambda x: f(EAGER, x))
    for _ in range(2):
        assert_allclose(call(eager.array(BATCH)), [f(PYTHON, x) for x in BATCH])


def test_threads_that_write_one_tensor_in_a_jitted_loop_lose_no_write():
    counts = eager.zeros(5000)

    @jit
    def count(n):
        fori_loop(0, n, lambda i, _: counts.__setitem__(i, counts[i] + 1), None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, eager.arange(0, 4000, 50)))
    assert_array_equal(counts, (np.arange(0, 4000, 50) > np.arange(5000)[:, None]).sum(1))


def test_explain_indents_each_body_under_its_node_and_writes_nothing():
    def f(x):
        def body(i, y):
            x[i] = 0.0
            return cond(y > 1, lambda y: while_loop(lambda y: y > 1, eager.log, y), eager.exp, y)

        return fori_loop(0, 5, body, x.sum())

    x = eager.ones(5)
    lines = jit(f).explain(x).partition("\n\n")[0].splitlines()
    words = ("= repeat 5 times", "= cond", "= while", "= log(")
    depth = [len(line) - len(line.lstrip()) for word in words for line in lines if word in line]
    assert len(depth) == 4 and depth == sorted(set(depth))
    assert x.tolist() == [1] * 5
