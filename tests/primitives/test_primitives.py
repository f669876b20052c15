"""What a subclass of Primitive gets without writing it."""

import numpy as np
import pytest
from helpers import sample

from eager._core.convert import hold, operand
from eager._core.value import spec
from eager.primitives.hosted import Hosted
from eager.testing import check_grads, check_vmap


def filled(cotangents):
    return [0.0 if each is None else each for each in cotangents]


class Pair(Hosted):
    """Two results, elementwise in two operands."""

    def infer(self, operands, params):
        shape = np.broadcast_shapes(*[x.shape for x in operands])
        return spec(shape, np.float64), spec(shape, np.float64)

    def axes(self, operands, params):
        return ("", ""), ("", "")


class SumAndDifference(Pair):
    def on_host(self, arrays, params):
        return arrays[0] + arrays[1], arrays[0] - arrays[1]

    def vjp(self, operands, result, cotangents, wanted, params):
        return list(self(*filled(cotangents)))


class ProductAndDouble(Pair):
    multilinear = True

    def on_host(self, arrays, params):
        return arrays[0] * arrays[1], 2 * arrays[0] * arrays[1]

    def vjp(self, operands, result, cotangents, wanted, params):
        first, second = filled(cotangents)
        return [(first + 2 * second) * other for other in reversed(operands)]


@pytest.mark.parametrize(
    "primitive", [SumAndDifference("pair", linear=2), ProductAndDouble("pair")], ids=["linear", "multilinear"]
)
def test_linear_and_multilinear_primitives_with_several_results_need_no_forward_rule(primitive):
    def f(a, b):
        first, second = map(hold, primitive(operand(a), operand(b)))
        return first * second

    a, b = sample((3,)), sample((3,), seed=1)
    check_grads(f, (a, b))
    check_grads(lambda a: f(a, b), (a,))
    check_vmap(f, (a, b))
