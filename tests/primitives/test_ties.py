"""At repeated eigenvalues and singular values a derivative is right, or it warns. A right one does not warn."""

import numpy as np
import pytest
from helpers import sample

import eager
from eager import linalg

ROTATION = np.linalg.qr(sample((3, 3))).Q
WEIGHTS, DIRECTION = sample((3, 3), seed=1), sample((3, 3), seed=2)
TIED = {
    "identity": np.eye(3),
    "diagonal": np.diag([2.0, 2.0, 7.0]),
    "ones": np.diag([1.0, 1.0, 3.0]),
    "rotated": (ROTATION * [2, 2, 7]) @ ROTATION.T,
}
APART = (ROTATION * [1, 2, 7]) @ ROTATION.T


def of_eigh(f):
    def function(a):
        w, v = linalg.eigh(a)
        return (v * f(w)) @ v.T.conj()

    return function


def of_svd(a):
    u, s, vh = linalg.svd(a, full_matrices=False)
    return (u * s) @ vh


def of_eig(a):
    w, v = linalg.eig(a)
    return ((v * eager.exp(w)) @ linalg.inv(v)).real


def whitening(a):
    w, v = linalg.eigh(a)
    return v @ (eager.eye(3) / eager.sqrt(w)) @ v.T


FUNCTIONS = {"sqrt": of_eigh(eager.sqrt), "log": of_eigh(eager.log), "svd": of_svd, "eig": of_eig, "white": whitening}


def reverse(f):
    return lambda a: (eager.grad(f)(a) * np.resize(DIRECTION, a.shape)).sum()


def forward(f):
    return lambda a: eager.jvp(f, (a,), (np.resize(DIRECTION, a.shape).astype(a.dtype),))[1]


def mapped(f):
    return lambda a: eager.vmap(f)(eager.stack([APART, a]))[1]


WAYS = {
    "plain": lambda mode, f: mode(f),
    "jit": lambda mode, f: eager.jit(mode(f)),
    "of jit": lambda mode, f: mode(eager.jit(f)),
    "fuse": lambda mode, f: eager.fuse(mode(f)),
    "vmap": lambda mode, f: mapped(mode(f)),
    "of vmap": lambda mode, f: mode(mapped(f)),
    "checkpoint": lambda mode, f: mode(eager.checkpoint(f)),
}
both_modes = pytest.mark.parametrize("mode", [reverse, forward])


def difference(f, a, step=1e-6):
    change = step * np.resize(DIRECTION, a.shape)
    return float(f(a + change) - f(a - change)) / (2 * step)


@both_modes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_the_matrix_warns_at_a_tie_and_only_there(mode, name):
    for weights in (WEIGHTS, np.ones((3, 3)), np.eye(3, k=1) * [0, 1, 0]):

        def loss(a, weights=weights):
            return (FUNCTIONS[name](a) * weights).sum()

        assert mode(loss)(APART) == pytest.approx(difference(loss, APART), rel=1e-6, abs=1e-5)
        for a in TIED.values():
            for dtype in (np.float64, np.float32):
                with pytest.warns(eager.EagerWarning, match="repeated values") as caught:
                    mode(loss)(a.astype(dtype))
                assert caught[0].filename == __file__


@both_modes
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["sqrt", "svd"])
def test_each_call_under_a_transform_warns_by_its_own_data(mode, way, name):
    def loss(a):
        return (FUNCTIONS[name](a) * WEIGHTS).sum()

    slope = WAYS[way](mode, loss)
    for _ in range(2):
        assert slope(eager.array(APART)) == pytest.approx(difference(loss, APART), abs=1e-6)
        with pytest.warns(eager.EagerWarning):
            slope(eager.array(TIED["rotated"]))


def shifted_svd(a):
    u, s, vh = linalg.svd(a)
    return (u * (s - 2)) @ vh


@both_modes
@pytest.mark.parametrize("weights", [WEIGHTS, np.ones((3, 3)), np.eye(3, k=1) * [0, 1, 0], 1 - np.eye(3)])
@pytest.mark.parametrize(
    ("function", "points"),
    [
        (of_eigh(lambda w: eager.log(w / 2)), [2 * np.eye(3), TIED["diagonal"], TIED["rotated"]]),
        (of_eigh(lambda w: w - 2), [2 * np.eye(3), TIED["diagonal"], TIED["rotated"]]),
        (of_eigh(lambda w: eager.log(w) - eager.log(w).mean()), [k * np.eye(3) for k in range(2, 12)]),
        (shifted_svd, [2 * np.eye(3), TIED["diagonal"], TIED["rotated"]]),
    ],
)
def test_a_function_that_is_zero_at_the_tie_warns(mode, weights, function, points):
    for a in points:
        with pytest.warns(eager.EagerWarning, match="repeated values"):
            mode(lambda a: (function(a) * weights).sum())(a)


def projector(a):
    vectors = linalg.eigh(a).eigenvectors[:, :2]
    return (vectors @ vectors.T * WEIGHTS).sum()


def polar(a):
    u, _, vh = linalg.svd(a)
    return (u @ vh * WEIGHTS).sum()


def leading_part(a):
    u, s, vh = linalg.svd(a)
    return (u[:, :1] * s[:1] @ vh[:1] * WEIGHTS).sum()


def masked_part(a):
    w, v = linalg.eigh(a)
    return ((v * eager.where(w > 5, w, 0)) @ v.T * WEIGHTS).sum()


def explained_share(a):
    w, v = linalg.eigh(a)
    return w[-1] / w.sum() + (v[:, -1] ** 2 * WEIGHTS[0]).sum()


def projector_and_largest(a):
    w, v = linalg.eigh(a)
    return (v[:, :2] @ v[:, :2].T * WEIGHTS).sum() * w[-1]


RIGHT = [
    *(projector, polar, leading_part, masked_part, explained_share, projector_and_largest),
    *(lambda a, f=f: eager.exp(f(a)).sum().real for f in (linalg.eigvalsh, linalg.svdvals, linalg.eigvals)),
    lambda a: eager.log(linalg.eigh(a).eigenvalues).sum(),
]


@both_modes
@pytest.mark.parametrize("way", ["plain", "jit", "vmap"])
@pytest.mark.parametrize("loss", RIGHT)
def test_a_derivative_that_is_right_at_a_tie_does_not_warn(mode, way, loss):
    slope = WAYS[way](mode, loss)
    for a in (TIED["diagonal"], TIED["rotated"]):
        assert slope(eager.array(a)) == pytest.approx(difference(loss, a), abs=1e-5)


def test_a_change_that_keeps_the_tie_does_not_warn():
    root = eager.jvp(lambda t: FUNCTIONS["sqrt"](t * np.eye(3)), (4.0,), (1.0,))[1]
    np.testing.assert_allclose(root, np.eye(3) / 4)
    np.testing.assert_allclose(eager.grad(lambda a: linalg.trace(FUNCTIONS["sqrt"](a)))(4 * np.eye(3)), np.eye(3) / 4)


@both_modes
def test_a_lone_singular_value_of_zero_warns_unless_the_matrix_is_square(mode):
    def loss(a):
        return (of_svd(a) * np.resize(WEIGHTS, a.shape)).sum()

    square = (ROTATION * [0, 2, 7]) @ ROTATION.T
    assert mode(loss)(square) == pytest.approx((WEIGHTS * DIRECTION).sum())
    for a in (np.outer([1.0, 2, 3], [1, 2]), np.outer([1.0, 2], [1, 2, 3])):
        with pytest.warns(eager.EagerWarning, match="svd"):
            mode(loss)(a)


@both_modes
def test_a_defective_matrix_warns(mode):
    with pytest.warns(eager.EagerWarning, match="eig"):
        mode(lambda a: eager.exp(linalg.eigvals(a)).sum().real)(np.array([[1.0, 1], [0, 1]]))


def test_a_loss_on_one_of_the_tied_vectors_warns():
    with pytest.warns(eager.EagerWarning, match="eigh"):
        eager.grad(lambda a: (linalg.eigh(a).eigenvectors[:, 0] @ WEIGHTS[0]) ** 2)(TIED["rotated"])


@pytest.mark.parametrize("outer", [reverse, forward])
@both_modes
@pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.svdvals])
def test_second_derivatives_warn_only_if_they_depend_on_the_tied_values(outer, mode, values):
    a = TIED["rotated"]
    for wrap in (lambda f: f, eager.jit):
        with pytest.warns(eager.EagerWarning):
            outer(mode(wrap(lambda a: eager.log(values(a)).sum())))(a)
        with pytest.warns(eager.EagerWarning):
            outer(wrap(mode(lambda a: ((values(a) - 2) ** 2).sum())))(a)
    slope = mode(lambda a: values(a).max() ** 2)
    assert outer(slope)(a) == pytest.approx(difference(slope, a), rel=1e-5)
