"""Random programs of views and writes, against NumPy: plain, and under every transform."""

import operator

import numpy as np
from helpers import GRADIENTS, WRAPPINGS, sample
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import eager
from eager.testing import assert_allclose

START = sample((3, 4), low=-1, high=1)


def begin(xp, x):
    return [x.copy(), xp.zeros((2, 3)), x[0].copy()]


def replay(steps, xp, x):
    """Every array that the program leaves behind, end to end."""
    arrays = begin(xp, x)
    for step in steps:
        step(xp, arrays)
    return xp.concat([array.reshape(-1) for array in arrays])


class ViewsAndWrites(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.steps = []
        self.theirs, self.ours = begin(np, START), begin(eager, eager.array(START))

    def pick(self, data, suits=lambda array: True):
        choices = [i for i, array in enumerate(self.theirs) if suits(array)]
        return data.draw(st.sampled_from(choices[::-1]))

    def target(self, data):
        return self.pick(data, lambda array: array.ndim and array.flags.writeable)

    def source(self, data, shape):
        """Some live array, or a piece of one, that broadcasts to the shape."""
        j = self.pick(data, lambda array: array.size)
        found, size = self.theirs[j], int(np.prod(shape))
        if found.shape == shape[len(shape) - found.ndim :] and found.ndim <= len(shape):
            return lambda arrays: arrays[j]
        if found.size >= size:
            return lambda arrays: arrays[j].reshape(-1)[:size].reshape(shape)
        return lambda arrays: arrays[j].reshape(-1)[-1]

    def do(self, step):
        self.steps.append(step)
        step(np, self.theirs)
        step(eager, self.ours)

    def derive(self, i, make):
        self.do(lambda xp, arrays: arrays.append(make(xp, arrays[i])))

    @rule(data=st.data())
    def index(self, data):
        i = self.pick(data, lambda array: array.ndim)
        key = data.draw(basic_indices(self.theirs[i].shape, allow_newaxis=True, max_dims=3))
        self.derive(i, lambda xp, x: x[key])

    @rule(data=st.data())
    def permute(self, data):
        i = self.pick(data, lambda array: array.ndim)
        order = data.draw(st.permutations(range(self.theirs[i].ndim)))
        self.derive(i, lambda xp, x: x.transpose(order))

    @rule(data=st.data())
    def reshape(self, data):
        i = self.pick(data, lambda array: array.ndim and array.size)
        size = self.theirs[i].size
        rows = data.draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0]))
        shape = data.draw(st.sampled_from([(-1,), (rows, -1), (rows, 1, -1)]))
        self.derive(i, lambda xp, x: x.reshape(shape))

    @rule(data=st.data())
    def broadcast(self, data):
        self.derive(self.pick(data, lambda array: 0 < array.ndim < 3), lambda xp, x: xp.broadcast_to(x, (2, *x.shape)))

    @rule(data=st.data())
    def compute(self, data):
        # A root is in C order, so NumPy's result is copied into that too.
        self.derive(self.pick(data), lambda xp, x: xp.sin(x * x).copy())

    @rule(data=st.data())
    def copy(self, data):
        self.derive(self.pick(data), lambda xp, x: x.copy())

    @rule(data=st.data())
    def write(self, data):
        i = self.target(data)
        key = data.draw(basic_indices(self.theirs[i].shape))
        source = self.source(data, self.theirs[i][key].shape)

        def step(xp, arrays):
            value = source(arrays)
            # NumPy's own 1-d assignment can read what it has just written when the strides differ.
            arrays[i][key] = value if xp is eager else np.copy(value)

        self.do(step)

    @rule(data=st.data(), apply=st.sampled_from([operator.iadd, operator.isub, operator.imul]))
    def augment(self, data, apply):
        i = self.pick(data, lambda array: not isinstance(array, np.ndarray) or array.flags.writeable)
        source = self.source(data, self.theirs[i].shape)
        self.do(lambda xp, arrays: arrays.__setitem__(i, apply(arrays[i], source(arrays))))

    @rule(data=st.data())
    def scatter(self, data):
        i = self.pick(data, lambda array: array.ndim and array.size and array.flags.writeable)
        length = self.theirs[i].shape[-1]
        key = (..., data.draw(st.lists(st.integers(-length, length - 1), min_size=1, max_size=3)))
        source = self.source(data, self.theirs[i][key].shape)
        self.do(
            lambda xp, arrays: arrays[i].__setitem__(key, source(arrays) if xp is eager else np.copy(source(arrays)))
        )

    @invariant()
    def every_array_is_numpys(self):
        for ours, theirs in zip(self.ours, self.theirs, strict=True):
            assert ours.shape == theirs.shape
            assert np.allclose(ours.numpy(), theirs, rtol=1e-12, atol=1e-12)

    def teardown(self):
        expected = replay(self.steps, np, START)
        weights = sample(expected.shape, seed=1)
        # A complex step gives the derivative to full precision, from NumPy alone.
        gradient = np.zeros_like(START)
        for place in np.ndindex(START.shape):
            x = START.astype(complex)
            x[place] += 1e-30j
            gradient[place] = (replay(self.steps, ComplexNumpy, x) @ weights).imag * 1e30
        for wrap in WRAPPINGS.values():
            assert_allclose(wrap(lambda x: replay(self.steps, eager, x))(eager.array(START)), expected)
        for derive in GRADIENTS.values():
            assert_allclose(derive(lambda x: replay(self.steps, eager, x) @ weights)(eager.array(START)), gradient)


class ComplexNumpy:
    concat, sin, broadcast_to = map(staticmethod, (np.concat, np.sin, np.broadcast_to))

    @staticmethod
    def zeros(shape):
        return np.zeros(shape, complex)


TestViewsAndWrites = ViewsAndWrites.TestCase
TestViewsAndWrites.settings = settings(
    max_examples=200, stateful_step_count=14, derandomize=True, deadline=None, database=None
)
