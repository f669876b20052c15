"""In-place writes: overlap, refusal, independence, and what they mean under transforms."""

import operator

import numpy as np
import pytest
from helpers import GRADIENTS, WRAPPINGS, assert_same, sample

import eager
from eager import ops
from eager._core import storage
from eager.testing import assert_allclose

wrappings = pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
gradients = pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)


def overlapping(a):
    a += a.T
    a -= a[:, :1]
    a[1:] = a[:-1]
    a[::-1] *= a
    a[[1, 0]] = a[:2].copy() if isinstance(a, np.ndarray) else a[:2]  # NumPy 2.0.0 misses this overlap
    a += a
    return a


@wrappings
@pytest.mark.parametrize("width", [3, 16, 17, 700])
def test_overlapping_writes_give_numpys_result(wrap, width):
    a = sample((width, width))
    assert_same(wrap(overlapping)(eager.array(a)), overlapping(a.copy()))


@pytest.mark.parametrize("width", [3, 17, 700])
@pytest.mark.parametrize("order", "CF")
def test_overlapping_writes_to_shared_memory_give_numpys_result(width, order):
    a = sample((width, width)).copy(order)
    expected = overlapping(a.copy())
    overlapping(eager.asarray(a))
    np.testing.assert_array_equal(a, expected)
    eager.asarray(a)[1:] += a[:-1]
    expected[1:] += expected[:-1]
    np.testing.assert_array_equal(a, expected)


REFUSED = [
    (lambda x: eager.broadcast_to(x, (2, 3)).__setitem__(0, 1), ValueError),
    (lambda x: operator.iadd(eager.broadcast_to(x, (3,))[1:], 1), ValueError),
    (lambda x: x.__setitem__([0, 1, 3], 1), IndexError),
    (lambda x: x.__setitem__(slice(None), [1, 2]), ValueError),
    (lambda x: x.__setitem__(0, [1, 2]), ValueError),
    (lambda x: x.__setitem__(0, 1j), TypeError),
    (lambda x: x.__setitem__(0, "a"), TypeError),
    (lambda x: operator.iadd(x, eager.ones((2, 3))), ValueError),
    (lambda x: operator.imul(x, 1j), TypeError),
    (lambda x: operator.imatmul(x, eager.ones(3)), ValueError),
    (lambda x: ops.assign(x, np.ones(3, complex)), TypeError),
    (lambda x: ops.assign_sub(x, np.ones(4)), ValueError),
    (lambda x: ops.assign(x.sum(), 1.0), TypeError),
]


@wrappings
@pytest.mark.parametrize(("write", "error"), REFUSED)
def test_a_refused_write_changes_nothing(wrap, write, error):
    def attempt(x):
        with pytest.raises(error):
            write(x)
        return x

    assert wrap(attempt)(eager.arange(3.0)).tolist() == [0, 1, 2]


def test_refused_integer_writes_change_nothing():
    x = eager.array([2, 2, 2], eager.int8)
    for write, error in [
        (lambda: operator.ipow(x, eager.array([2, 2, -1], eager.int8)), ValueError),
        (lambda: operator.iadd(x, 300), OverflowError),
        (lambda: operator.itruediv(x, 2), TypeError),
        (lambda: x.__setitem__(0, 300), OverflowError),
        (lambda: x.__setitem__(0, np.int64(300)), OverflowError),
        (lambda: x.__setitem__(0, np.nan), ValueError),
        (lambda: x.__setitem__(..., [1, 2, 300]), OverflowError),
        (lambda: ops.assign(x, 1.5), TypeError),
    ]:
        with pytest.raises(error):
            write()
    assert x.tolist() == [2, 2, 2]


def test_read_only_memory_is_never_written():
    a = np.arange(3.0)
    a.flags.writeable = False
    for write in (lambda x: x.__setitem__(0, 5.0), lambda x: ops.assign_add(x[1:], 1)):
        with pytest.raises(ValueError, match="read-only"):
            write(eager.asarray(a))
    with pytest.raises(ValueError, match="read-only"):
        eager.vmap(lambda x: x.__setitem__(0, 1.0))(a[None])
    assert not np.asarray(eager.asarray(a)).flags.writeable
    assert a.tolist() == [0, 1, 2]


def test_assign_broadcasts_casts_and_returns_its_target():
    p = eager.Parameter(np.zeros((2, 2), np.float32), "dense.weight")
    assert ops.assign(p, [1, 2]) is p
    assert ops.assign_add(p, np.array([[0.5], [1.5]])) is p
    assert ops.assign_sub(p, 1) is p
    assert_same(p, np.float32([[0.5, 1.5], [1.5, 2.5]]))
    with pytest.raises(ValueError, match=r"assign_add: cannot write shape \(3,\) into parameter 'dense.weight'"):
        ops.assign_add(p, np.ones(3))
    with pytest.raises(TypeError, match="must be a tensor"):
        ops.assign(np.ones(2), 1)


def test_in_place_writes_allocate_nothing():
    x, y = eager.ones((100, 100)), eager.ones((100, 100))
    before = storage.usage()[1]
    ops.assign_add(x, y)
    ops.assign(x, y)
    x += x
    x[1:] *= y[1:]
    x.T[3] = 7
    assert storage.usage()[1] == before
    assert x[0, :4].tolist() == [2, 2, 2, 7]


@gradients
@pytest.mark.parametrize("through", [lambda x: x, lambda x: x[::-1], lambda x: x.reshape(1, 1)])
def test_overwriting_a_recorded_value_leaves_its_gradient(derive, through):
    def f(x):
        x = x.copy()
        y = (x * x).sum()
        through(x)[...] = 5
        return y

    assert derive(f)(eager.array([3.0])).tolist() == [6]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("shared_first", [True, False])
def test_overwriting_through_numpy_leaves_the_gradient(size, shared_first):
    x = eager.full(size, 3.0)
    outside = np.asarray(x) if shared_first else None
    pullbacks = [eager.vjp(lambda a: a * a, x)[1], eager.vjp(lambda a: a * x * 2, eager.ones(size))[1]]
    (outside if shared_first else np.asarray(x))[...] = 5
    assert x[0] == 5
    for pullback in pullbacks:
        assert pullback(eager.ones(size))[0].tolist() == [6] * size


@gradients
def test_the_last_of_duplicate_writes_alone_gets_gradient_and_reads_accumulate(derive):
    def write(v):
        out = eager.zeros(2)
        out[[0, 1, -2]] = v
        return (out * eager.array([10.0, 20.0])).sum()

    assert write(eager.array([1.0, 2.0, 3.0])) == 70
    assert derive(write)(eager.ones(3)).tolist() == [0, 20, 10]
    assert derive(lambda v: v[[0, 0, 2]].sum())(eager.ones(3)).tolist() == [2, 0, 1]


@wrappings
def test_scalars_keep_their_values(wrap):
    def f(x):
        a = x[0]
        x[0] = 5
        s = t = x.sum()
        s += 1
        x[0], x[1] = x[1], x[0]
        return eager.stack([a, t, s, x[0], x[1]])

    assert wrap(f)(eager.array([1.0, 2.0])).tolist() == [1, 7, 8, 2, 5]


def test_zero_dimensional_tensors_are_written_in_place():
    x = eager.zeros(2)
    cells = [eager.Parameter(0.0), eager.Tensor(0.0), eager.zeros(()), x[1, ...]]
    for cell in cells:
        cell -= 1
    assert [cell.item() for cell in cells] == [-1] * 4
    assert x.tolist() == [0, -1]


def test_results_never_alias_each_other():
    source = eager.ones(100)
    p, q = eager.Parameter(source), eager.Parameter(source)
    gx, gy = eager.grad(lambda x, y: (x + y).sum(), (0, 1))(source, source)
    nx, ny = eager.grad(lambda x, y: ((x + y) * source).sum(), (0, 1))(np.ones(100), np.ones(100))
    same, constant = eager.vmap(lambda x: (x, source[0]))(source)
    for written in (p, gx, nx, same, constant):
        written[0] = 9
    assert [x.sum().item() for x in (source, q, gy, ny, constant)] == [100, 100, 100, 100, 108]


@wrappings
def test_a_computed_index_gives_a_view(wrap):
    def f(a):
        row = a[eager.argmax(a[:, 0])]
        row *= 5
        row[1] += 1
        a[:, 0] += 1
        return eager.concat([a, row[None]])

    assert wrap(f)(eager.array([[1.0, 2.0], [3.0, 4.0]])).tolist() == [[2, 2], [16, 21], [16, 21]]


@wrappings
def test_real_and_imaginary_parts_are_views(wrap):
    def f(z):
        part = z.real
        z.imag[0] = 7
        z[1] = 1j
        z.real += 1
        return z + 10 * part

    assert wrap(f)(eager.array([1 + 2j, 3 + 4j])).tolist() == [22 + 7j, 11 + 1j]


@wrappings
def test_the_caller_sees_writes_to_arguments(wrap):
    x = eager.zeros((2, 3))
    wrap(lambda x: ops.assign_add(x[1], 1))(x.T[1:])
    assert x.tolist() == [[0, 0, 1], [0, 0, 1]]


@wrappings
@pytest.mark.parametrize("cut", [lambda x: x, lambda x: x.T, lambda x: x[:, :2], lambda x: x[::2]])
@pytest.mark.parametrize("turn", [lambda x: x, lambda x: x.T])
def test_reshape_of_an_argument_aliases_as_in_numpy(wrap, cut, turn):
    def f(a):
        turn(a).reshape(-1)[1] = 9
        return a

    ours, theirs = eager.zeros((3, 3)), np.zeros((3, 3))
    assert_same(wrap(f)(cut(ours)), f(cut(theirs)))
    assert_same(ours, theirs)


def test_a_mapped_ndarray_is_written_but_a_differentiated_one_is_not():
    a, other = np.zeros((2, 3)), np.zeros(1)
    eager.vmap(lambda x: ops.assign_add(x[:1], 1), in_axes=1)(a)
    assert a.tolist() == [[1, 1, 1], [0, 0, 0]]
    eager.grad(lambda x, y: (y.fill(4), ops.assign_add(x, 1).sum())[1])(a, other)
    assert (a.sum(), other[0]) == (3, 4)


def test_writes_before_an_exception_reach_the_caller():
    x = eager.zeros(2)
    with pytest.raises(ZeroDivisionError):
        eager.grad(lambda a: (a.fill(3), 1 / 0))(x)
    assert x.tolist() == [3, 3]


def test_writing_an_argument_that_is_also_reached_another_way_raises():
    x, a = eager.zeros(2), np.zeros((1, 2))
    for f in (lambda v: (v.fill(1), x.sum())[1], lambda v: (x.sum(), v.fill(1))[0], lambda v: (x.fill(0), v.sum())[1]):
        with pytest.raises(ValueError, match="another way"):
            eager.grad(f)(x)
    with pytest.raises(ValueError, match="another way"):
        eager.grad(lambda u, v: (v.fill(1), u.sum())[1], (0, 1))(x, x)
    with pytest.raises(ValueError, match="shares memory"):
        eager.vmap(lambda u, v: u.fill(1))(a, a)
    assert x.tolist() == [0, 0] == a[0].tolist()


def test_a_tracked_value_can_go_into_an_older_tensor():
    running = eager.zeros(2)

    def f(x):
        running[...] += 0.5 * x
        return (running * x).sum()

    assert eager.grad(f)(eager.array([2.0, 4.0])).tolist() == [2, 4]
    assert np.asarray(running).tolist() == [1, 2]
    assert eager.grad(lambda x: eager.grad(f)(x).sum())(eager.ones(2)).tolist() == [1, 1]
    assert np.asarray(running).tolist() == [1.5, 2.5]


def test_a_mapped_value_cannot_go_into_an_older_tensor():
    total = eager.zeros(2)
    for f in (lambda x: ops.assign_add(total, x), eager.grad(lambda x: ops.assign(total, x).sum())):
        with pytest.raises(ValueError, match="not mapped"):
            eager.vmap(f)(eager.ones((3, 2)))
    assert total.tolist() == [0, 0]


def test_a_tracked_value_cannot_go_into_shared_memory():
    a = np.zeros(2)
    with pytest.raises(ValueError, match=r"array\(a\)"):
        eager.grad(lambda x: ops.assign(eager.asarray(a), x).sum())(eager.ones(2))
    assert a.tolist() == [0, 0]


def recurrence(steps):
    def f(w):
        out = eager.ones((steps, 40))
        flat, order = out.reshape(-1), eager.arange(steps)
        for i in range(1, steps):
            out[i] = out[i - 1] * w
            out[i] *= w
            out[order[i : i + 1]] += w
            flat[40 * i] = out[i, 1]
        return out.sum()

    return f


LINEAR = {
    **WRAPPINGS,
    "backward": eager.grad,
    "mapped backward": lambda f: lambda w: eager.vmap(eager.grad(f))(w[None]),
    "second order": lambda f: eager.grad(lambda w: eager.grad(f)(w).sum()),
    "forward over reverse": lambda f: lambda w: eager.jvp(eager.grad(f), (w,), (w,)),
}


@pytest.mark.parametrize("wrap", LINEAR.values(), ids=LINEAR)
def test_a_loop_of_row_writes_allocates_in_proportion_to_its_length(wrap):
    def allocated(steps):
        before = storage.usage()[1]
        wrap(recurrence(steps))(eager.full(40, 0.5))
        return storage.usage()[1] - before

    assert allocated(1600) < 4.5 * allocated(400)


def test_a_loop_keeps_one_snapshot_of_an_unchanged_ndarray():
    matrix = np.eye(200) * 0.5

    def f(v):
        for step in range(50):
            v = matrix @ v + matrix.T @ v + matrix[:, ::2] @ v[::2] * 0
            if step == 25:
                matrix[0, 0] = 1
        assert storage.usage()[0] - before < 8 * matrix.nbytes
        return v.sum()

    before = storage.usage()[0]
    assert_allclose(eager.grad(f)(np.ones(200))[:2], [2.0**24, 1])


def test_a_mapped_ndarray_that_cannot_be_shared_is_written_all_the_same():
    a = np.zeros((2, 2), ">f8")
    eager.vmap(lambda row: row.__setitem__(0, 9))(a)
    assert a.tolist() == [[9, 0], [9, 0]]


def test_write_back_never_erases_a_write_made_another_way():
    a, z = np.zeros((2, 2)), eager.zeros(2, complex)
    with pytest.raises(ValueError, match="shares memory"):
        eager.vmap(lambda row: (a.fill(5), row.__setitem__(1, 7)))(a)
    with pytest.raises(ValueError, match="another way"):
        eager.grad(lambda part: (z.fill(5), part.fill(3), part.sum())[2])(z.real)
    assert (a.min(), a.max(), z.tolist()) == (5, 5, [5, 5])


def test_an_argument_may_be_overwritten_another_way_after_its_last_use():
    x = eager.array([3.0])
    assert eager.grad(lambda a: ((a * a).sum(), x.fill(5))[0])(x).tolist() == [6]
    assert x.tolist() == [5]


@wrappings
@pytest.mark.parametrize(
    ("cut", "view"),
    [
        (lambda x: x[0], lambda v: v[:, v[0].argmax()].ravel()),
        (lambda x: x[0, :, ::2], lambda v: v.reshape(-1).ravel()),
        (lambda x: x.T, lambda v: v[v[:, 0, 0].argmax()].T.reshape(-1)),
        (lambda x: x[:1].T, lambda v: v[v[:, 0, 0].argmax()].T.reshape(-1)),
        (lambda x: x[0] * 1j, lambda v: v.real.ravel()),
    ],
)
def test_views_of_computed_views_alias_as_in_numpy(wrap, cut, view):
    def f(v):
        view(v)[0] = 9
        return v

    assert_same(wrap(f)(cut(eager.zeros((2, 3, 4)))), f(cut(np.zeros((2, 3, 4)))))
