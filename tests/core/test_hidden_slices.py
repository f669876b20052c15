"""Slices and indices whose numbers a transform hides, against NumPy's loops."""

import warnings

import numpy as np
import pytest
from graphs import kernels
from helpers import LAYOUTS, assert_same, sample
from meshes import LINE, PLANE, every_placement, spread

import eager
from eager._core.convert import hold, operand
from eager._core.dispatch import recorder
from eager._core.hidden import HiddenData
from eager._kernels.numbers import as_number
from eager.distributed import Shard, shard_tensor
from eager.testing import check_grads

A = sample((8, 7))
STARTS, OTHERS = np.array([1, 2, 2, 1]), np.array([0, 3, 2, 1])

KEYS = {
    "rows": lambda i, j: np.s_[i : i + 2],
    "around": lambda i, j: np.s_[i - 1 : i + 2, j],
    "doubled": lambda i, j: np.s_[2 * i : 2 * i + 2],
    "blocks": lambda i, j: np.s_[i * 2 : (i + 1) * 2],
    "columns": lambda i, j: np.s_[:, i : i + 3],
    "patch": lambda i, j: np.s_[i : i + 2, j : j + 2],
    "sum": lambda i, j: np.s_[i + j : 3 + j + i],
    "stepped": lambda i, j: np.s_[i : i + 5 : 2, ::-2],
    "backwards": lambda i, j: np.s_[i + 4 : i - 1 : -2, 3],
    "negative": lambda i, j: np.s_[-i - 3 : -i],
    "new axes": lambda i, j: np.s_[None, j, ..., None, i : i + 1],
    "all": lambda i, j: np.s_[i - i : 8, j],
    "empty": lambda i, j: np.s_[i:i],
    "nonlinear": lambda i, j: np.s_[i * j % 4 : i * j % 4 + 2],
    "array after": lambda i, j: np.s_[i : i + 3, [4, 0]],
    "array before": lambda i, j: np.s_[[[1], [5]], None, j : j + 3],
    "mask": lambda i, j: np.s_[i : i + 2, A[0] > 0],
}
keys = pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)


def scalar(number, dtype=np.int64):
    return eager.array([number], dtype)[0]


def weakened(i):
    return hold(as_number(operand(i)), True)


def looped(f):
    return lambda *batches: eager.stack([f(*[each[k] for each in batches]) for k in range(len(batches[0]))])


# Each maps `f` over the first axis of its arguments.
HIDERS = {
    "jit": lambda f: looped(eager.jit(f)),
    "weak": lambda f: looped(eager.jit(lambda x, *numbers: f(x, *map(weakened, numbers)))),
    "fuse": lambda f: looped(eager.fuse(lambda x, *numbers: f(x, *[i + 0 for i in numbers]))),
    "vmap": eager.vmap,
    "jit of vmap": lambda f: eager.jit(eager.vmap(f)),
    "vmap of jit": lambda f: eager.vmap(eager.jit(f)),
}
hiders = pytest.mark.parametrize("hide", HIDERS.values(), ids=HIDERS)
STRICT_HIDERS = [
    lambda f: looped(eager.jit(f, strict=True)),
    lambda f: eager.vmap(f, strict=True),
    lambda f: eager.jit(eager.vmap(f), strict=True),
]


def check(hide, f, a=A, numbers=(STARTS, OTHERS), place=eager.array):
    """The results of ``f``, and what it leaves in its first argument."""
    batch = np.stack([a * (k + 1) for k in range(len(numbers[0]))])
    x = place(batch)
    found = hide(f)(x, *map(eager.array, numbers))
    wanted = np.stack([np.array(f(row, *map(int, each))) for row, *each in zip(batch, *numbers, strict=True)])
    np.testing.assert_allclose(found.numpy(), wanted, 1e-12, 1e-12, strict=True)
    np.testing.assert_allclose(x.numpy(), batch, 1e-12, 1e-12, strict=True)


def reads_and_writes(key):
    def f(x, i, j):
        part = x[key(i, j)]
        x[key(i, j)] += 1
        x *= 2
        part -= 3
        x[key(i, j)] *= part
        before = x[key(i, j)] + 0
        x[key(i, j)] = before[::-1] / 2
        return before + part

    return f


def loss_through(key):
    def loss(x, i, j):
        y = x * x
        y[key(i, j)] *= x[key(i, j)]
        y[key(i, j)] += 1
        return (y * A).sum() + (x[key(i, j)] ** 3).sum()

    return loss


def mapped_loss(key):
    return lambda x: eager.vmap(loss_through(key), (None, 0, 0))(x, STARTS, OTHERS).sum()


def looped_gradient(key):
    return sum(eager.grad(loss_through(key))(A, int(i), int(j)) for i, j in zip(STARTS, OTHERS, strict=True))


@keys
@hiders
def test_a_slice_of_fixed_length_reads_writes_and_aliases_as_numpys_does(key, hide):
    check(hide, reads_and_writes(key))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_can_be_sliced(layout):
    for key in KEYS.values():
        f, a, x = reads_and_writes(key), A.copy(), LAYOUTS[layout](A)
        assert_same(eager.jit(f)(x, scalar(2), scalar(3)), f(a, 2, 3))
        assert_same(x, a)


@hiders
def test_overlapping_slices_are_copied_as_numpy_copies_them(hide):
    def f(x, i, j):
        x[i : i + 3] = x[j : j + 3]
        x[j : j + 3] += x[i : i + 3]
        x[i : i + 2] = x[1:3]
        x[i] = x[j]
        x[i, j : j + 2] = x[i, i : i + 2]
        return x

    check(hide, f)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
def test_bounds_may_be_elements_of_any_integer_dtype(dtype):
    f = lambda x, p: x[p[0] : p[0] + 4, p[1].astype(int) - 1 : (p[1] + 1).astype(int)]  # noqa: E731
    p = np.array([[1, 2], [4, 5]], dtype)
    wanted = np.stack([f(A, each) for each in p])
    assert_same(eager.jit(f)(eager.array(A), eager.array(p[1])), wanted[1])
    assert_same(eager.vmap(f, (None, 0))(eager.array(A), eager.array(p)), wanted)
    assert_same(eager.jit(eager.vmap(f, (None, 0)))(eager.array(A), eager.array(p)), wanted)


def test_a_bound_may_be_a_0d_tensor_that_was_changed_in_place():
    def f(x, i):
        stop = i.copy()
        stop += 2
        return x[i:stop]

    assert_same(eager.jit(f)(eager.array(A), eager.array(3)), A[3:5])


@pytest.mark.parametrize("outer", [lambda f: f, eager.jit], ids=["plain", "jit"])
def test_nested_maps_may_each_give_part_of_a_bound(outer):
    f = lambda x, i, j: x[i + j : j + i + 2, j : j + 3]  # noqa: E731
    both = eager.vmap(eager.vmap(f, (None, None, 0)), (None, 0, None))
    found = outer(both)(eager.array(A), eager.array(STARTS[:3]), eager.array(OTHERS))
    assert_same(found, [[f(A, i, j) for j in OTHERS] for i in STARTS[:3]])


def test_visible_batches_need_only_be_equally_far_apart():
    x, f = eager.array(A), eager.vmap(lambda x, i, j: x[i:j], (None, 0, 0))
    assert_same(f(x, STARTS, STARTS + 3), [A[i : i + 3] for i in STARTS])
    assert_same(eager.jit(lambda x: f(x, STARTS, STARTS + 3))(x), [A[i : i + 3] for i in STARTS])
    with pytest.raises(HiddenData, match="length"):
        f(x, STARTS[:0], STARTS[:0])
    with pytest.warns(eager.EagerWarning, match="length that"), pytest.raises(ValueError, match="unlike shapes"):
        f(x, STARTS, OTHERS)


def test_a_long_history_of_a_bound_is_no_obstacle():
    def f(x, i):
        stop = i
        for _ in range(1500):
            stop = stop + 1
        return x[i : stop - 1498]

    assert_same(eager.jit(f)(eager.array(A), scalar(3)), A[3:5])


@pytest.mark.parametrize("hide", STRICT_HIDERS)
def test_a_result_whose_length_varies_is_refused_with_advice(hide):
    for f in [lambda x, i, j: x[:i], lambda x, i, j: x[i:], lambda x, i, j: x[i:j], lambda x, i, j: x[0, i : 2 * i]]:
        with pytest.raises(HiddenData, match=r"length that depends on the data.*reduce"):
            check(hide, f)
    with pytest.raises(HiddenData, match="step"):
        check(hide, lambda x, i, j: x[i : i + 2 : j])
    with pytest.raises(ValueError, match="step cannot be zero"):
        check(hide, lambda x, i, j: x[i : i + 2 : 0])
    for f in [lambda x, i, j: x[i : i + 2.0], lambda x, i, j: x[i:"a"], lambda x, i, j: x[i : i[None] + 1]]:
        with pytest.raises(TypeError):
            check(hide, f)
    for f in [lambda x, i, j: x[i : i + 2**62], lambda x, i, j: x[i : i + 9], lambda x, i, j: x[:0][i : i + 1]]:
        with pytest.raises((IndexError, HiddenData), match="length"):
            check(hide, f)
    check(hide, lambda x, i, j: x[i : i + 2 : 10**30])


@pytest.mark.parametrize("start", [7, 8, -1, -2, -9, 2**62])
def test_a_slice_that_python_cuts_short_is_cut_short(start):
    def f(x, i):
        x[0] = 0
        x[i : i + 2] += 1

    x, a = eager.array(A), A.copy()
    eager.jit(f, strict=True)(x, scalar(start))
    f(a, start)
    assert_same(x, a)
    with pytest.raises(IndexError, match=f"slice {start}:{start + 2} has length [01] on an axis of size 8.*at 2"):
        eager.vmap(lambda i: x[i : i + 2], strict=True)(eager.array([0, start]))


def test_a_bound_that_wraps_does_so_as_in_numpy():
    x = eager.arange(300)
    assert eager.jit(lambda i: x[i : i + 2].sum(), strict=True)(scalar(255, np.uint8)) == 0
    with pytest.warns(eager.EagerWarning):
        assert eager.jit(lambda i: x[i - 3 : i - 1])(scalar(0, np.uint64)).size == 0


@hiders
def test_a_bad_index_raises_though_its_view_is_never_used(hide):
    def f(x, i, j):
        x[i + 6]
        return x

    with pytest.raises(IndexError, match="index 8 is out of bounds"):
        check(hide, f)


@keys
def test_derivatives_agree_with_a_loop_and_with_finite_differences(key):
    x, loss, wanted = eager.array(A), loss_through(key), looped_gradient(key)
    each = eager.vmap(eager.grad(loss), (None, 0, 0))
    for gradient in [
        eager.grad(mapped_loss(key)),
        eager.jit(eager.grad(mapped_loss(key))),
        lambda x: eager.jit(each)(x, STARTS, OTHERS).sum(0),
    ]:
        np.testing.assert_allclose(gradient(x).numpy(), wanted, 1e-12, 1e-12)
    check_grads(mapped_loss(key), (x,))
    jitted = eager.jit(loss)
    check_grads(lambda x: jitted(x, scalar(2), scalar(1)), (x,))


def test_large_overlapping_windows_each_add_to_a_gradient():
    starts, length = np.arange(400) * 3 % 97, 2000
    gradient = eager.grad(lambda x: eager.vmap(lambda i: x[i : i + length])(starts).sum())(eager.zeros(2100))
    assert_same(gradient, np.bincount((starts[:, None] + np.arange(length)).ravel(), minlength=2100) * 1.0)


INNER = {
    "element": lambda i, j: 2,
    "hidden element": lambda i, j: j - 2,
    "slice": lambda i, j: np.s_[1:3],
    "reversed": lambda i, j: np.s_[::-2, None],
    "window": lambda i, j: np.s_[i - 1 : i + 1],
    "array": lambda i, j: [2, 0, 2],
    "nothing": lambda i, j: np.s_[2:2],
}


@hiders
@pytest.mark.parametrize("inner", INNER.values(), ids=INNER)
def test_a_view_of_a_pick_reads_and_writes_its_root(hide, inner):
    def f(x, i, j):
        total = 0
        for outer in [j, np.s_[:, i], np.s_[j + 3 : j : -1], np.s_[i : i + 5 : 2, j : j + 3]]:
            x[outer][inner(i, j)] += 2
            x[outer][inner(i, j)] *= 3
            x[outer].T[inner(i, j)] = 0.5
            total = total + x[outer][inner(i, j)].sum() + x[outer][(*np.index_exp[inner(i, j)], ...)].sum()
        return total

    check(hide, f)
    if hide is eager.vmap:
        check_grads(lambda x: hide(lambda i, j: f(x * x, i, j))(STARTS, OTHERS), (eager.array(A),))


@hiders
def test_reshapes_broadcasts_and_parts_of_a_window_stay_views(hide):
    def f(x, i, j):
        x[i : i + 2].reshape(-1)[5:9] += 1
        x[i : i + 2].real[1, j] = 4
        x.imag[j : j + 2][1] *= 2
        np.add.at(x[i : i + 3], ([0, 0, 2], j), 1)
        np.add.at(x, (slice(i, i + 2), [1, 1]), 1)
        return np.broadcast_to(x[i : i + 2], (3, 2, 7))

    check(hide, f, A * (1 + 2j))


def test_a_write_through_a_pick_is_refused_where_one_through_a_view_is():
    def add(x, i):
        x[i][1:3] += 0.5

    def assign(x, i):
        x[i : i + 2][0] = np.ones(3)

    with pytest.raises(TypeError, match="cannot be cast"):
        eager.jit(add)(eager.zeros((4, 4), int), scalar(1))
    with pytest.raises(ValueError, match="cannot write shape"):
        eager.jit(assign)(eager.zeros((4, 4)), scalar(1))
    with pytest.raises(ValueError, match="read-only"):
        eager.jit(add)(eager.broadcast_to(eager.zeros(4), (4, 4)), scalar(1))


def test_a_write_through_a_pick_costs_only_its_elements():
    @eager.jit
    def f(x, j, k):
        x[j][3] = 1
        x[j][k] = 2
        x[j][2:4] += 3
        x[j][k : k + 2] *= 4
        return x[j][k] + x[j][3]

    x = eager.zeros((3, 100_000))
    assert "100000]" not in f.explain(x, scalar(1), scalar(7)).replace("3, 100000]", "")
    assert f(x, scalar(1), scalar(7)) == 12
    assert x[1, :9].tolist() == [0, 0, 3, 4, 0, 0, 0, 8, 0]


@pytest.mark.parametrize("number", [lambda i: i, weakened, lambda i: i.astype(np.int32)])
@pytest.mark.parametrize("key", [lambda i: i, lambda i: slice(i, i + 2), lambda i: np.s_[i, i - 1 : i + 1]])
def test_adding_in_place_records_one_gather_and_one_scatter(key, number):
    def f(x, i):
        x[key(number(i))] += 1
        names.extend(node[0].name for node in recorder().graph([], [])[0])

    names = []
    eager.jit(f)(eager.array(A), scalar(2))
    assert [name for name in names if name in ("gather", "scatter", "assign_add")] == [
        "gather",
        "assign_add",
        "scatter",
    ]


def test_a_weak_index_is_not_copied():
    def f(x, i):
        x[weakened(i)] += 1
        x[0, weakened(i)] = 1

    assert "astype" not in kernels(eager.jit(f), eager.array(A), scalar(2))


def random_key(rng, shape):
    """A function from the hidden numbers to a key, whose slices may or may not fit."""
    makers = []
    for size in shape:
        kind, which, shift = rng.integers(6), rng.integers(2), int(rng.integers(-size - 1, size))
        step = int(rng.choice([1, 1, 1, 2, 3, -1, -2]))
        gap = int(rng.integers(-1, 5)) * (1 if step > 0 else -1)
        if rng.random() < 0.2:
            makers.append(lambda n: None)
        makers.append(
            [
                lambda n, shift=shift, size=size: shift % size,
                lambda n, which=which: n[which] - 1,
                lambda n, step=step: slice(None, None, step),
                lambda n, w=which, shift=shift, gap=gap, step=step: slice(n[w] + shift, n[w] + (shift + gap), step),
            ][min(kind, 3)]
        )
    if rng.random() < 0.3:
        makers[rng.integers(len(makers))] = lambda n: ...
    return lambda *numbers: tuple(make(numbers) for make in makers)


def fits(key, shape):
    """Whether Python gives each slice the length that its bounds suggest."""
    items = [each for each in key if each is not None]
    if ... in items:
        at = items.index(...)
        items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + 1)
    return all(
        len(range(size)[cut]) == len(range(cut.start, cut.stop, cut.step))
        for cut, size in zip(items, shape, strict=True)
        if isinstance(cut, slice) and cut.start is not None
    )


def test_random_keys_agree_with_numpy_also_where_it_cuts_short():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(400):
        shape = tuple(map(int, rng.integers(3, 9, rng.integers(1, 4))))
        key, numbers = random_key(rng, shape), rng.integers(0, 3, (2, 2))
        hide = HIDERS[rng.choice([name for name in HIDERS if name != "fuse"])]

        def f(x, i, j, key=key):
            part = x[key(i, j)]
            x[key(i, j)] += 1
            x[key(j, i)] = x[key(j, i)] * 2
            return part

        pairs = [*numbers.T.tolist(), *numbers.T[:, ::-1].tolist()]
        outcomes.append(all(fits(key(*pair), shape) for pair in pairs))
        if outcomes[-1]:
            check(hide, f, sample(shape), numbers)
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", eager.EagerWarning)
                check(hide, lambda *args, f=f: f(*args).sum(), sample(shape), numbers)
    assert 100 < sum(outcomes) < 350


@pytest.mark.parametrize("name", ["rows", "around", "columns", "patch", "backwards", "array after"])
def test_windows_work_on_a_device(name):
    from devices import DEVICE

    key, place = KEYS[name], lambda a: eager.array(a, device=DEVICE)
    for hide in HIDERS["weak"], HIDERS["jit"]:
        check(hide, reads_and_writes(key), place=place)
    for outer in [lambda f: f, eager.jit]:
        loss = lambda x, i, j: (eager.vmap(lambda i, j: x[key(i, j)])(i, j) ** 2).sum()  # noqa: E731
        wanted = eager.grad(loss)(eager.array(A), eager.array(STARTS), eager.array(OTHERS))
        for numbers in [(STARTS, OTHERS), (place(STARTS), place(OTHERS))]:
            np.testing.assert_allclose(outer(eager.grad(loss))(place(A), *numbers).numpy(), wanted.numpy(), 1e-12)


def test_many_overlapping_windows_each_add_to_a_gradient_on_a_device():
    from devices import DEVICE, OTHER_VARIANT

    starts = np.arange(300) * 7 % 41
    total = lambda x: eager.vmap(lambda i: x[i : i + 20, :, i // 9 : i // 9 + 3])(starts).sum()  # noqa: E731
    wanted = eager.grad(total)(np.zeros((60, 2, 8)))
    for device in DEVICE, OTHER_VARIANT:
        assert_same(eager.grad(total)(eager.zeros((60, 2, 8), device=device)), wanted)


@pytest.mark.parametrize("name", ["rows", "around", "columns", "patch", "all", "empty"])
def test_windows_work_on_sharded_tensors(name):
    key = KEYS[name]
    f, wanted = reads_and_writes(key), looped_gradient(key)
    for placements in every_placement(PLANE, 2)[::3]:
        for number in [lambda i: i, weakened]:
            a, x = A.copy(), spread(A, PLANE, placements)
            found = eager.jit(lambda x, i, j, number=number: f(x, number(i), number(j)))(x, scalar(2), scalar(3))
            np.testing.assert_allclose(found.numpy(), f(a, 2, 3), 1e-12, 1e-12)
            np.testing.assert_allclose(x.numpy(), a, 1e-12, 1e-12)
        gradient = eager.grad(mapped_loss(key))(spread(A, PLANE, placements))
        np.testing.assert_allclose(gradient.numpy(), wanted, 1e-12, 1e-12)
    starts, others = (shard_tensor(each, LINE, [Shard(0)]) for each in (STARTS, OTHERS))
    total = lambda x, i, j: eager.vmap(loss_through(key), (None, 0, 0))(x, i, j).sum()  # noqa: E731
    for outer in [lambda f: f, eager.jit]:
        np.testing.assert_allclose(outer(eager.grad(total))(eager.array(A), starts, others).numpy(), wanted, 1e-12)
