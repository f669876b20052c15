"""What ``fuse`` and ``jit`` save: kernels, buffers and Python calls, in plans of bounded size and number."""

import functools
import gc
import sys
import weakref

import numpy as np
from graphs import allocated, kernels, modes
from helpers import assert_same, sample

import eager
from eager import ops
from eager.graph.fuse import _cache
from eager.testing import assert_allclose


@modes
def test_a_chain_is_one_kernel_and_allocates_only_its_result(mode):
    f = mode(lambda x, y, z: eager.tanh(x * y + z.astype("f4")) * x + 0.5)
    x, y, z = eager.ones((300, 400), "f4"), eager.ones(400, "f4"), eager.ones((300, 400), "i2")
    assert kernels(f, x, y, z) == ["fused"]
    assert allocated(f, x, y, z) == x.nbytes


@modes
def test_add_assign_and_max_is_one_pass_with_no_temporary(mode):
    p, x = eager.Parameter(np.zeros(100_000)), eager.arange(100_000.0)

    @mode
    def f(x, y):
        s = x + y
        ops.assign(p, s)
        return s.max()

    assert kernels(f, x, x) == ["fused"]
    assert allocated(f, x, x) == 0
    assert f(x, x * 2) == p[-1] == 3 * x[-1]


@modes
def test_writes_to_views_go_straight_to_their_place(mode):
    @mode
    def f(a, x):
        a[1] = eager.exp(x) + 1
        a[:, ::2] *= 2

    a, x = eager.zeros((2, 10_000)), eager.zeros(10_000)
    assert allocated(f, a, x) == 0
    assert a[:, :2].tolist() == [[0, 0], [4, 2]]


@modes
def test_dead_and_repeated_work_is_removed_and_buffers_are_reused(mode):
    def f(x):
        x @ x.T
        return eager.exp(x) @ x + eager.exp(x) @ x

    def deep(x):
        for _ in range(20):
            x = eager.tanh(x @ x)
        return x

    x = eager.eye(100)
    assert kernels(mode(f), x) == ["exp", "matmul", "add"]
    assert allocated(mode(deep), x) < 3.1 * x.nbytes


@modes
def test_explain_lists_kernels_and_buffers_and_changes_nothing(mode):
    p = eager.Parameter(np.zeros(1000, "f4"))
    text = mode(lambda x: ops.assign(p, x + x).max()).explain(eager.ones(1000, "f4"))
    assert text.startswith("1 kernel:\n  1. fused over (1000,): add, max")
    assert "float32[1000], overwritten in place" in text
    assert p.sum() == 0


def test_a_replay_makes_no_python_call():
    f = eager.jit(lambda x: ops.lrn((x @ x)[[1, 0]].T * x.max(0)).sum(0))
    x, seen = eager.eye(2), []
    f(x)
    sys.setprofile(lambda frame, event, _: seen.append(event))
    f(x)
    sys.setprofile(None)
    assert "call" not in seen


def test_the_caches_are_bounded():
    class Tag:
        pass

    f, tags = eager.jit(lambda x, tag: x + 1), []
    for n in range(400):
        tag = Tag()
        tags.append(weakref.ref(tag))
        assert eager.fuse(eager.sum)(f(eager.ones(n), tag)) == 2 * n
    gc.collect()
    assert sum(tag() is not None for tag in tags) <= 64
    assert len(_cache.plans) <= 256


@modes
def test_a_long_region_and_a_wide_one_are_split(mode):
    def long(x):
        for _ in range(3000):
            x = x * 0.999 + 0.001
        return x

    def wide(xs):
        return functools.reduce(eager.hypot, [x * (i + 0.5) for i, x in enumerate(xs)]), [x + 1 for x in xs]

    xs = [eager.array(sample((2000,), "f4", seed)) for seed in range(70)]
    assert_same(mode(long)(xs[0]), long(xs[0]))
    assert_allclose(mode(wide)(xs), wide(xs), 0, 0)


@modes
def test_an_input_with_negative_strides_may_be_rearranged(mode):
    a = sample((3, 4))
    flipped = eager.flip(eager.array(a)).copy()
    assert_same(mode(lambda x: eager.sort(x, axis=0))(flipped), np.sort(np.flip(a), 0))


def test_buffers_are_reused_by_temporaries_that_grow_little_by_little():
    def f(x):
        return sum(eager.sort(x[:n]).sum() for n in range(8000, 8800, 8))

    x = eager.ones(9000)
    assert allocated(eager.jit(f), x) < 6 * x.nbytes
