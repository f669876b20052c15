"""What ``grad``, ``vjp`` and ``jvp`` return, and their conventions at awkward points."""

import itertools
import sys
from collections import namedtuple

import numpy as np
import pytest
from helpers import GRADIENTS, run_script, sample

import eager
from eager._core import storage
from eager._core.convert import operand, result
from eager._core.dispatch import Primitive
from eager._core.value import spec
from eager.testing import assert_allclose, check_grads, check_vmap

gradients = pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
Pair = namedtuple("Pair", "left right")


def forward(f):
    return lambda x: eager.jvp(f, (x,), (1.0,))[1]


def test_gradients_have_the_structure_of_their_arguments():
    def f(tree, k, z):
        return tree["a"].left * tree["b"][0].sum() * k + z

    tree = {"a": Pair(2.0, None), "b": [eager.ones(2), eager.ones(1)]}
    of_z, of_tree = eager.grad(f, (-1, 0))(tree, 3, 1.0)
    assert isinstance(of_tree["a"], Pair)
    assert_allclose((of_z, of_tree), (1, {"a": Pair(6, None), "b": [[6, 6], [0]]}))


def test_weights_and_aux_are_arranged_as_documented():
    w, frozen = eager.Parameter([2.0]), eager.Parameter([3.0], requires_grad=False)

    def f(x):
        return (w * frozen * x).sum(), "note"

    options = {"weights": [w, frozen, w], "has_aux": True}
    (value, aux), (of_x, of_weights) = eager.value_and_grad(f, **options)(5.0)
    assert_allclose((value, of_x, of_weights), (30, 6, ([15], [0], [15])))
    grads, aux = eager.grad(f, None, **options)(5.0)
    assert (aux, type(grads), type(grads[0])) == ("note", tuple, eager.Tensor)
    assert np.asarray(w).tolist() == [2]


def test_weights_compose_with_other_transforms():
    w = eager.Parameter([2.0])
    of_w = eager.grad(lambda x: (w**3 * x).sum(), None, weights=[w])
    assert eager.vmap(of_w)(eager.array([1.0, 2.0]))[0].tolist() == [[12], [24]]
    assert eager.grad(lambda: of_w(1.0)[0].sum(), None, weights=[w])()[0].tolist() == [12]


def test_weights_may_be_shared_with_numpy_and_written():
    w = eager.Parameter([2.0])
    outside = np.asarray(w)

    def f():
        loss = (w * w).sum()
        w[...] -= 1
        assert outside.tolist() == [1]
        return loss + (w * w).sum()

    assert eager.grad(f, None, weights=[w])()[0].tolist() == [6]
    assert outside.tolist() == [1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: eager.grad(lambda x: x)(np.ones(1)), TypeError, "scalar"),
        (lambda: eager.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: eager.grad(lambda x: None)(1.0), TypeError, "NoneType"),
        (lambda: eager.grad(lambda x: x * 1j)(1.0), TypeError, "real"),
        (lambda: eager.grad(lambda x: x, has_aux=True)(1.0), TypeError, "aux"),
        (lambda: eager.grad(lambda x: x, 1)(1.0), TypeError, "argnums"),
        (lambda: eager.grad(lambda x: x, (0, -1))(1.0), ValueError, "twice"),
        (lambda: eager.grad(lambda x: x, None), ValueError, "weights"),
        (lambda: eager.grad(lambda x: x, weights=[eager.ones(1)]), TypeError, "Parameters"),
        (lambda: eager.grad(lambda x: 1.0)("a"), TypeError, "str"),
        (lambda: eager.jvp(eager.sin, (np.ones(2),), (np.ones(3),)), ValueError, "shape"),
        (lambda: eager.jvp(eager.sin, (1.0,), (1.0, 1.0)), ValueError, "tangents"),
        (lambda: eager.vjp(eager.sin, np.ones(2))[1](1.0), ValueError, "shape"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_pullback_can_be_called_again_and_mapped():
    out, pullback = eager.vjp(lambda x: {"y": x * x[::-1]}, eager.array([2.0, 3.0]))
    out["y"] += 1
    for _ in range(2):
        assert eager.vmap(pullback)({"y": eager.eye(2)})[0].tolist() == [[3, 2], [3, 2]]


def test_stop_gradient_stops_every_level_but_keeps_the_batch():
    second = eager.grad(eager.grad(lambda x: x**2 * eager.stop_gradient(x)))
    assert eager.vmap(second)(eager.array([1.0, 3.0])).tolist() == [2, 6]


@gradients
def test_the_branch_not_taken_adds_no_nan(derive):
    assert derive(lambda x: eager.where(x > 0, eager.sqrt(x), x).sum())(eager.array([-1.0, -4.0])).tolist() == [1, 1]
    data = eager.array([1.0, np.nan])
    assert derive(lambda w: eager.where(eager.isfinite(data), data * w, 0).sum())(eager.ones(2)).tolist() == [1, 0]


@gradients
def test_powers_at_zero(derive):
    assert derive(lambda x: x**0 + x**1 + x**2)(eager.zeros(())) == 1
    assert derive(lambda y: 0**y)(eager.ones(())) == 0
    point = eager.array([23.0, 0.0])
    for first in (0, 1):
        mixed = derive(lambda p, first=first: eager.grad(lambda p: p[0] ** p[1])(p)[first])(point)[1 - first]
        assert_allclose(mixed, 1 / 23)


@gradients
@pytest.mark.parametrize(
    ("f", "at", "expected"),
    [
        (eager.max, [1, 3, 3, 3], [0, 1 / 3, 1 / 3, 1 / 3]),
        (eager.min, [1, 1, np.inf], [0.5, 0.5, 0]),
        (eager.max, [1, np.nan], [0, 1]),
        (lambda x: eager.maximum(x[0], x[1]), [2, 2], [0.5, 0.5]),
        (lambda x: eager.minimum(x[0], x[1]), [np.inf, np.inf], [0.5, 0.5]),
        (lambda x: abs(x).sum(), [-1, 0, 1], [-1, 0, 1]),
        (lambda x: eager.maximum(x, 0).sum(), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: x.clip(0, 1).sum(), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
        (lambda x: eager.sqrt((x * x).sum()), [0, 0], [0, 0]),
        (lambda x: eager.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: eager.logaddexp(x[0], x[1]), [1e17, 1e17], [0.5, 0.5]),
        (lambda x: eager.logaddexp(x, 0).sum(), [np.inf, -np.inf], [1, 0]),
        (lambda x: eager.atan2(x[0], x[1]), [1e-200, 1e-200], [5e199, -5e199]),
        (eager.std, [2, 2, 2], [0, 0, 0]),
        (eager.prod, [2, 0, 3], [0, 6, 0]),
        (eager.prod, [0, 0, 3], [0, 0, 0]),
        (lambda x: eager.grad(eager.prod)(x)[0], [0, 0, 3], [0, 3, 0]),
        (lambda x: eager.sqrt(x[0]) ** 2, [0], [1]),
        (lambda x: (eager.array([100], eager.int8) ** x).sum(), [1], [100 * np.log(100)]),
    ],
)
def test_conventions_at_kinks_and_zeros(derive, f, at, expected):
    assert_allclose(derive(f)(eager.array(at, float)), expected)


def test_arange_is_differentiable_in_its_start_and_step():
    assert eager.grad(lambda a, b: eager.arange(a, 2.5, b).sum(), (0, 1))(0.0, 1.0) == (3, 3)


def test_nested_gradients_do_not_confuse_their_variables():
    for outer, inner in itertools.product((eager.grad, forward), repeat=2):
        assert outer(lambda x, inner=inner: x * inner(lambda y: x + y)(1.0))(1.0) == 1


@pytest.mark.parametrize("f", [lambda x: eager.sin(x) ** 2, lambda x: (eager.exp(x) - 1) ** 2])
def test_second_derivatives_survive_a_zero_cotangent(f):
    for outer, inner in itertools.product((eager.grad, forward), repeat=2):
        assert outer(inner(f))(0.0) == 2


def test_an_argument_is_distinct_from_the_same_tensor_in_a_closure():
    x = eager.array([1.0, 2.0])
    assert eager.grad(lambda a: (a * x).sum())(x).tolist() == [1, 2]


def test_a_number_argument_is_a_scalar():
    def f(x):
        term = total = x
        total += term
        return term * 10 + total

    assert eager.value_and_grad(f)(1.0) == (12, 12)


def test_the_gradient_of_a_complex_argument_points_uphill():
    assert_allclose(eager.grad(lambda z: abs(z) ** 2)(3 + 4j), 6 + 8j)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_no_trace(error):
    w, kept = eager.Parameter([1.0]), []

    def f(x):
        w[...] *= x
        kept.append(x * 2)
        raise error

    with pytest.raises(error):
        eager.grad(f, weights=[w])(3.0)
    assert (np.asarray(w).tolist(), float(kept[0])) == ([3], 6)
    assert eager.grad(lambda x: (w * x * kept[0]).sum())(1.0) == 18


def test_a_tensor_kept_from_inside_does_not_keep_the_tape():
    kept, x = [], eager.ones(10_000)

    def f(x):
        kept.append(eager.sin(eager.sin(eager.sin(x))).mean())
        return x.sum()

    before = storage.usage()[0]
    eager.grad(f)(x)
    assert storage.usage()[0] == before
    assert_allclose(kept[0], np.sin(np.sin(np.sin(1))))


@pytest.mark.unsanitized
def test_a_million_operations_need_no_recursion_and_give_their_memory_back():
    run_script("""
        import threading, eager

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        def chain(x):
            for _ in range(1_000_000):
                x = x * 1.0
            return x.sum()

        def writes(x):
            out = eager.zeros(2)
            for i in range(1_000_000):
                out[i & 1] = x
            return out.sum()

        def main():
            before = resident()
            for f, slope in ((chain, 1), (writes, 2)):
                assert eager.grad(f)(1.0) == slope
                eager.vjp(f, 1.0)
                assert resident() < before + 100e6
            done.append(True)

        done = []
        threading.stack_size(512 * 1024)
        thread = threading.Thread(target=main)
        thread.start()
        thread.join()
        assert done
    """)


def test_a_backward_pass_makes_no_python_call_for_common_operations():
    def f(x, length):
        for _ in range(length):
            y = eager.stack([eager.tanh(x[0]), x[1] * x.sum()])
            x = eager.eye(2) @ eager.concat([y[:1], y[[1]]]) / 2
            x[0] += 1
            x[[1]] = x[0]
        return x.sum()

    def calls(length):
        pullback, seen = eager.vjp(lambda x: f(x, length), eager.ones(2))[1], []
        sys.setprofile(lambda frame, event, _: seen.append(event))
        try:
            pullback(1.0)
        finally:
            sys.setprofile(None)
        return seen.count("call")

    calls(1)  # resolves the loops
    assert calls(20) == calls(2)


class SumAndProduct(Primitive):
    def infer(self, operands, params):
        return (spec(np.broadcast_shapes(*(x.shape for x in operands)), operands[0].dtype),) * 2

    def axes(self, operands, params):
        return ("", ""), ("", "")

    def kernel(self, operands, params):
        return operands[0] + operands[1], operands[0] * operands[1]

    def jvp(self, operands, results, tangents, params):
        da, db = (0 * x if t is None else t for x, t in zip(operands, tangents, strict=True))
        return da + db, da * operands[1] + db * operands[0]

    def vjp(self, operands, results, cotangents, wanted, params):
        of_sum, of_product = (0 * operands[0] if c is None else c for c in cotangents)
        return [of_sum + of_product * other for other in operands[::-1]]


@pytest.mark.parametrize("used", [slice(0, 1), slice(1, 2), slice(None)])
def test_a_primitive_may_have_several_results(used):
    def f(a, b):
        return [result(x) for x in SumAndProduct("sum_and_product")(operand(a), operand(b))[used]]

    check_grads(f, (sample((3,)), sample((3,), seed=1)))
    check_vmap(f, (sample((3,)), sample((3,), seed=1)))
