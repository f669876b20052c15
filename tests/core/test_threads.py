"""Threads and forks."""

import importlib.util
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_same, run_script, sample

import eager
from eager._core.caching import cached_property


def in_threads(work, count=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_a_forked_child_can_run_threaded_kernels_while_the_parent_is_in_one():
    run_script("""
        import os, threading, eager

        x = eager.ones(2_000_000)
        stop = threading.Event()

        def churn():
            while not stop.is_set():
                x[...] *= 1.0

        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(20):
            child = os.fork()
            if child == 0:
                x += 1
                os._exit(0 if x.sum() == 4_000_000 else 1)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        thread.join()
    """)


def test_threads_differentiate_the_same_tensors_and_parameters():
    w, x = eager.Parameter(sample((200, 200))), eager.array(sample((200, 200), seed=1))
    together = threading.Barrier(4)

    def gradient(k, meet=lambda: None):
        def f(x):
            meet()
            loss = eager.tanh(w * x * k).sum()
            meet()
            return loss

        of_x, (of_w,) = eager.grad(f, weights=[w])(x)
        return eager.stack([of_x, of_w])

    for _ in range(5):
        for k, found in enumerate(in_threads(lambda k: gradient(k, together.wait))):
            assert_same(found, gradient(k))


def test_threads_writing_different_rows_lose_nothing():
    out = eager.zeros((4, 100_000))

    def fill(row):
        for _ in range(100):
            out[row] += 1
            out[row, 0] = out[row, 0] + 1
            assert out.sum() >= 0

    in_threads(fill)
    assert (out[:, 1:] == 100).all()
    assert (out[:, 0] == 200).all()


def test_another_thread_sees_only_plain_values_in_an_older_tensor():
    running = eager.zeros(1)

    def f(x):
        running[0] = x
        assert in_threads(lambda _: np.asarray(running).tolist(), 1) == [[0]]
        return running.sum()

    assert (eager.grad(f)(3.0), running.tolist()) == (1, [3])


def test_threads_under_grad_writing_one_older_tensor_lose_nothing():
    seen, together = eager.zeros(4), threading.Barrier(4)

    def f(x, k):
        seen[k] = x * x
        together.wait()
        return x

    in_threads(lambda k: eager.grad(f)(k + 1.0, k))
    assert seen.tolist() == [1, 4, 9, 16]


def test_results_do_not_depend_on_the_thread_count():
    script = """
        import hashlib, numpy as np, eager
        x = eager.array(np.random.default_rng(0).standard_normal((1500, 1501)))
        results = [x.sum(), x.sum(0), x.sum(1), eager.tanh(x.T), eager.ops.lrn(x, beta=0.6, axis=0)]
        print([hashlib.sha1(result.numpy().tobytes()).hexdigest() for result in results])
    """
    assert len({run_script(script, env={**os.environ, "OMP_NUM_THREADS": count}) for count in "128"}) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_it_can_be_imported_beside_other_numerical_libraries(order):
    names = ["eager", "sklearn.linear_model", *(["torch"] if importlib.util.find_spec("torch") else [])]
    run_script(f"""
        import {", ".join(names[::order])}
        import numpy as np, threadpoolctl
        a = np.ones((600, 600))
        pools = len(threadpoolctl.threadpool_info())
        for _ in range(5):
            assert (eager.exp(eager.asarray(a @ a) * 0) @ a).max() == 600
        assert len(threadpoolctl.threadpool_info()) == pools
    """)


def test_it_brings_no_blas_or_openmp_of_its_own():
    run_script("""
        import numpy, threadpoolctl
        before = threadpoolctl.threadpool_info()
        import eager
        x = eager.ones((600, 600))
        eager.ops.lrn(x @ x + x)
        assert [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] != "eager"] == before
    """)


@pytest.mark.parametrize("size", [50, 100_000])
def test_eager_fused_and_jitted_threads_share_one_tensor(size):
    count = eager.zeros(size)

    def bump():
        return eager.ops.assign_add(count, 1)[0]

    forms = [bump, eager.fuse(bump), eager.jit(bump), eager.fuse(lambda: (bump(), (count * 2).sum().item()))]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        in_threads(lambda k: [forms[(k + i * k) % 4]() for i in range(500)])
    finally:
        sys.setswitchinterval(interval)
    assert count.min() == count.max() == 2000


@pytest.mark.parametrize("wrapped", ["outside", "inside", "both"])
def test_a_checkpoint_may_sum_terms_from_other_threads(wrapped):
    def term(x, k):
        return (eager.sin(x * k) * x).sum()

    def total(x):
        shifted = x + 1
        each = term if wrapped == "outside" else eager.checkpoint(term)
        with ThreadPoolExecutor(4) as pool:
            return sum(found * shifted[0] for found in pool.map(lambda k: each(shifted, k), range(12)))

    x = eager.linspace(0, 1, 20_000)
    expected = eager.grad(lambda x: sum(term(x + 1, k) * (x[0] + 1) for k in range(12)))(x)
    for _ in range(10):
        eager.testing.assert_allclose(
            eager.grad(total if wrapped == "inside" else eager.checkpoint(total))(x), expected
        )


def test_cached_properties_that_use_each_other_do_not_deadlock():
    both_inside = threading.Barrier(2, timeout=60)

    class Nested:
        def __init__(self, inner=None):
            self.inner = inner

        def ask(self, name):
            if self.inner is None:
                return 1
            both_inside.wait()
            return 1 + getattr(self.inner, name)

        @cached_property
        def first(self):
            return self.ask("second")

        @cached_property
        def second(self):
            return self.ask("first")

    found = []
    threads = [
        threading.Thread(target=lambda name=name: found.append(getattr(Nested(Nested()), name)), daemon=True)
        for name in ("first", "second")
    ]
    for each in threads:
        each.start()
    for each in threads:
        each.join(60)
    assert found == [2, 2]
