"""What eager.scipy promises beyond the derivatives of its table: names, results, callbacks, and refusals."""

import copy
import math
import pickle
import runpy
import subprocess
import sys

import numpy
import pytest
import scipy
import scipy.sparse.linalg
from devices import DEVICE
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose
from places import ROOT

import eager
import eager.numpy as np
from eager import grad, jit, jvp, vmap
from eager.scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse, special, stats

MODES = {"reverse": grad, "forward": lambda f: lambda x: jvp(f, (x,), (1.0,))[1], "jit": lambda f: jit(grad(f))}
modes = pytest.mark.parametrize("derivative", MODES.values(), ids=MODES)


# Names and results


def test_every_way_to_import_gives_one_module():
    import eager.scipy.sparse.linalg
    from eager.scipy.sparse.linalg import spsolve
    from eager.scipy.spatial import distance

    assert eager.scipy.sparse.linalg.spsolve is spsolve is sparse.linalg.spsolve
    assert distance is scipy.spatial.distance and eager.scipy.constants.pi == math.pi
    assert dir(optimize) == [name for name in dir(scipy.optimize) if name[0] != "_"]
    assert optimize.brentq.__doc__ == scipy.optimize.brentq.__doc__
    with pytest.raises(ImportError):
        import eager.scipy.nothing
    with pytest.raises(AttributeError):
        _ = optimize.nothing


def test_scipy_is_needed_only_once_it_is_used():
    code = """if True:
        import sys
        sys.modules["scipy"] = None
        from eager import *
        import eager, eager.numpy as np
        assert grad(lambda a: random.default_rng(0).gamma(a) + np.i0(a))(2.0) > 0
        try:
            import eager.scipy
        except ImportError as error:
            print(error)
    """
    assert "pip install" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_name_without_a_rule_is_scipys_own_and_refuses_a_tracked_tensor_by_name():
    assert linalg.schur is scipy.linalg.schur and stats.rice is scipy.stats.rice
    assert_allclose(signal.medfilt(eager.array([1.0, 5.0, 2.0])), [1, 2, 2])
    calls = {
        "schur": lambda x: linalg.schur(np.outer(x, x))[0],
        "medfilt": signal.medfilt,
        "struve": lambda x: special.struve(0, x),
        "pdf": lambda x: stats.rice.pdf(x, 1),
        "mean": lambda x: stats.gamma(x).mean(),
        "leastsq": lambda x: optimize.leastsq(lambda y: y - x, np.zeros(3))[0],
        "golden": lambda x: optimize.golden(lambda y: (y - x[0]) ** 2),
        "linprog": lambda x: optimize.linprog(x).x,
        "lsqr": lambda x: sparse.linalg.lsqr(sparse.diags_array(x), np.ones(3))[0],
        "qr.*pivoting": lambda x: linalg.qr(np.outer(x, x), pivoting=True)[1],
        "minimize": lambda x: (
            optimize.minimize(lambda y: (y[0] - x[0]) ** 2, [0.0], constraints={"type": "ineq", "fun": sum}).x
        ),
        "scipy.special.jv": lambda x: special.jv(x, 1.0),
        "binom.*by n": lambda x: stats.binom.pmf(1, x, 0.5),
    }
    for name, call in calls.items():
        with pytest.raises(TypeError, match=name):
            grad(lambda x, call=call: call(x).sum())(eager.array([1.0, 2.0, 3.0]))


def test_ndarrays_give_scipys_own_results_and_tensors_give_tensors():
    a = numpy.array([[2.0, 1.0], [1.0, 3.0]])
    assert type(linalg.solve(a, a[0])) is numpy.ndarray and type(linalg.solve(eager.array(a), a[0])) is eager.Tensor
    assert type(sparse.csr_array(eager.array(a))) is scipy.sparse.csr_array
    found = optimize.minimize(lambda x: (x @ a @ x) + x[0], eager.ones(2))
    assert type(found) is scipy.optimize.OptimizeResult and type(found.x) is eager.Tensor
    assert isinstance(stats.norm, scipy.stats.rv_continuous) and stats.norm(1, 2).var() == 4
    assert isinstance(interpolate.CubicSpline([0, 1], a), scipy.interpolate.PPoly)
    assert isinstance(scipy.sparse.csr_array(a), sparse.csr_array) and not isinstance(a, sparse.csr_array)
    assert stats.kstest([0.1, 0.5], stats.norm.cdf).pvalue == scipy.stats.kstest([0.1, 0.5], "norm").pvalue
    assert special.jv.nin == 2 and special.jv(0, [0.0], out=a[0, :1]) == 1 == a[0, 0]


def test_results_keep_their_fields_under_grad():
    def check(a):
        solution = integrate.solve_ivp(lambda t, y: -a * y, (0, 1), [1.0], t_eval=[0.5, 1])
        theirs = scipy.integrate.solve_ivp(lambda t, y: -2 * y, (0, 1), [1.0], t_eval=[0.5, 1])
        assert type(solution) is type(theirs) and solution.keys() == theirs.keys()
        assert (solution.nfev, solution.message, solution.success) == (theirs.nfev, theirs.message, True)
        root, report = optimize.brentq(lambda x: x * x - a, 0, 2, full_output=True)
        assert report.converged is True and report.flag == "converged" and report.root is root
        found = optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0])
        assert found.success is True and found.hess_inv.shape == (1, 1) and isinstance(found.nit, int)
        assert isinstance(matrix := sparse.diags_array(a * np.ones(2)).tocsr(), sparse.csr_array) and sparse.issparse(
            matrix
        )
        return root

    assert_allclose(grad(check)(2.0), 0.5 / 2**0.5)


def test_functions_distributions_and_splines_pickle():
    for each in (optimize.brentq, special.jv, stats.norm, interpolate.CubicSpline):
        assert pickle.loads(pickle.dumps(each)) is each
    for each, call in [
        (stats.gamma(2, scale=3), lambda f, x: f.cdf(x)),
        (interpolate.CubicSpline([0, 1], [1, 3]), lambda f, x: f(x)),
    ]:
        assert grad(lambda x: call(pickle.loads(pickle.dumps(each)), x))(0.5) == grad(lambda x: call(each, x))(0.5) > 0  # noqa: B023


def test_scipys_polynomial_objects_take_tracked_tensors():
    assert_allclose(grad(special.legendre(2))(0.5), 1.5)


def test_float32_stays_float32():
    x = eager.ones((2, 20), np.float32)
    calls = [special.j0, eager.scipy.fft.dct, integrate.simpson, lambda x: ndimage.gaussian_filter(x, 1)]
    calls += [lambda x: linalg.sqrtm(x[:, :2] + np.eye(2, dtype=x.dtype)), lambda x: signal.convolve(x, x)]
    for call in calls:
        assert [each.dtype for each in jvp(call, (x,), (x,))] == [np.float32] * 2


def test_tensors_on_a_device_give_results_there():
    a, x = scipy.sparse.csr_array([[2.0, 1], [0, 3]]), numpy.array([0.3, 0.6])
    spline = interpolate.CubicSpline([0, 1, 2], [1, 3, 2])
    for call in (special.j0, stats.gamma(2).logsf, spline, lambda x: a @ x, lambda x: signal.lfilter([1], [1, 0.5], x)):
        found = jvp(call, *[(eager.array(x, device=DEVICE),)] * 2)
        assert [each.device for each in found] == [DEVICE] * 2
        assert_allclose([each.numpy() for each in found], jvp(call, (x,), (x,)))


def test_check_finite_is_heeded():
    with pytest.raises(ValueError, match="infs or NaNs"):
        jit(linalg.inv)(eager.array([[np.nan]]))
    assert np.isnan(jit(lambda a: linalg.inv(a, True, check_finite=False))(eager.array([[np.nan]])))


# Callbacks


def test_solvers_get_our_jacobians():
    rosen = lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)  # noqa: E731
    ours, theirs = (each.minimize(rosen, numpy.zeros(6)) for each in (optimize, scipy.optimize))
    assert ours.nfev < theirs.nfev / 4 and abs(ours.x - 1).max() < abs(theirs.x - 1).max()
    for method in ("trust-exact", "trust-ncg", "Newton-CG"):
        assert_allclose(optimize.minimize(optimize.rosen, [0, 0], method=method).x, 1, 1e-3)
    for m, n in [(3, 2), (20, 2), (20, 10)]:
        a = numpy.random.default_rng(0).normal(size=(m, n))
        assert (optimize.least_squares(lambda x, a: a @ x - 1, numpy.ones(n), args=(a,)).jac == a).all()
    assert (
        optimize.root(lambda x: [x[0] ** 2 - 2], [1]).njev and optimize.fsolve(np.cos, 1, full_output=True)[1]["njev"]
    )


@pytest.mark.parametrize("opaque", [numpy.asarray, lambda x: numpy.array(x.tolist())])
def test_a_function_that_we_cannot_differentiate_gets_finite_differences_and_a_warning(opaque):
    with pytest.warns(eager.EagerWarning, match="finite differences"):
        found = optimize.minimize(lambda x: ((opaque(x) - 3) ** 2).sum(), [0.0, 1.0])
    assert_allclose(found.x, 3, 1e-6)
    with pytest.raises(ZeroDivisionError):
        optimize.minimize(lambda x: opaque(x) * (1 / 0), [0.0])


def kinked(x, a):
    if x < 1:
        return math.exp(x) - math.e + 1 - a
    return x * x - a


PLAIN_PROGRAMS = {
    "a kink at the start": lambda sp: sp.optimize.minimize(lambda x: ((abs(x) - 1) ** 2).sum(), [0.0, 0.0]).x,
    "a penalty": lambda sp: sp.optimize.minimize(lambda x: 1e10 if x[0] <= 0 else 5 * x[0] - np.log(x[0]), [0.9]).x,
    "an infinite slope": lambda sp: sp.optimize.minimize(lambda x: 9 * x[0] - x[0] ** 0.5, [1.0], bounds=[(0, None)]).x,
    "a log of its values": lambda sp: sp.optimize.minimize(lambda x: [x[0].item(), (x[0] - 2) ** 2][1], [0.0]).x,
    "bounds once": lambda sp: sp.optimize.minimize(lambda x: (x[0] - 2) ** 2, [0], bounds=zip([0], [1], strict=True)).x,
    "integers": lambda sp: sp.optimize.curve_fit(lambda x, a, c: a * x + c, [0, 1, 2], [1, 3, 6], [1, 0], 0.1)[1],
    "a fit by its key": lambda sp: (
        sp.stats.goodness_of_fit(sp.stats.norm, [1, 2, 3, 5], n_mc_samples=9, rng=1).statistic
    ),
    "a seed": lambda sp: (setattr(law := sp.stats.norm(), "random_state", 1), copy.deepcopy(law).rvs())[1],
    "a scalar": lambda sp: (sp.sparse.csr_matrix(numpy.eye(2)) * (2.0 if sp is scipy else eager.array(2.0))).toarray(),
}


@pytest.mark.parametrize("program", PLAIN_PROGRAMS.values(), ids=PLAIN_PROGRAMS)
def test_a_plain_program_gives_what_it_did(program):
    assert_allclose(program(eager.scipy), program(scipy), 1e-3)


def test_a_callback_that_takes_numbers_out_of_its_argument_is_noticed():
    with pytest.warns(eager.EagerWarning, match="item"):
        assert_allclose(
            optimize.minimize(lambda x: (x[0].item() - 1) ** 2 + x[1] ** 2, [0.0, 1.0]).x, [1, 0], atol=1e-5
        )
    with pytest.raises(TypeError, match="item"):
        grad(lambda a: optimize.brentq(lambda x: np.asarray(x).item() ** 3 + x - a, 0, 2))(1.0)


def test_a_callback_keeps_its_effects_and_may_not_change_its_answers():
    def end(k, latches):
        seen = [0.0]

        def rate(t, y):
            seen[0] = max(seen[0], t)
            return -k * y + latches * (seen[0] > 1)

        found = integrate.solve_ivp(rate, (0, 3), [1.0], rtol=1e-8).y[0, -1]
        assert seen == [3]
        return found

    assert_allclose(grad(end)(0.5, False), -3 * math.exp(-1.5), 1e-5)
    with pytest.raises(RuntimeError, match="other results"):
        grad(end)(0.5, True)


def test_a_callback_may_close_over_many_tensors():
    def found(x):
        terms = list(x)
        total = lambda t: sum(c * t**k for k, c in enumerate(terms))  # noqa: E731
        return integrate.quad(total, 0, 1)[0] + optimize.brentq(lambda t: t - total(1), -99, 99)

    assert_allclose(jit(grad(found), strict=True)(eager.ones(30)), 1 + 1 / np.arange(1, 31))


def test_a_callback_may_branch_and_use_math():
    root = lambda a: optimize.brentq(kinked, -5, 5, (a,))  # noqa: E731
    expected = [1 / (math.e - 0.5), 0.25]
    assert_allclose([grad(root)(0.5), grad(root)(4.0)], expected)
    assert_allclose(jit(vmap(grad(root)), strict=True)(eager.array([0.5, 4.0])), expected)

    def filled(k):
        def rate(t, y):
            change = np.zeros(1)
            change[0] = k * math.cos(t) if t < 1 else 0.0
            return change

        return integrate.solve_ivp(rate, (0, 2), [0.0], rtol=1e-9, atol=1e-10).y[0, -1]

    assert_allclose([grad(filled)(2.0), jit(grad(filled), strict=True)(2.0)], math.sin(1), 1e-6)


def test_a_callback_that_needs_its_numbers_is_differentiated_by_args():
    forcing = lambda t: scipy.stats.rice.pdf(t, 1)  # noqa: E731
    area = scipy.stats.rice.cdf(2, 1)
    calls = [
        lambda a: integrate.quad(lambda t, a: a * forcing(t), 0, 2, (a,))[0],
        lambda a: integrate.odeint(lambda y, t, a: a * forcing(t), 0, [0, 2], (a,))[1, 0],
        lambda a: integrate.solve_ivp(lambda t, y: a * forcing(t), (0, 2), [0], rtol=1e-7).y[0, -1],
    ]
    assert_allclose([grad(call)(3.0) for call in calls], area, 1e-5)
    with pytest.raises(TypeError, match="Pass that tensor in `args`"):
        grad(lambda a: integrate.quad(lambda t: a * forcing(t) if t > 1 else 0.0, 0, 2)[0])(3.0)


def test_a_callback_sees_what_it_closed_over_when_the_solver_ran():
    def total(a):
        scale = a * np.ones(1)
        found = (
            integrate.quad(lambda x: scale[0] ** 2 * x, 0, 1)[0]
            + integrate.odeint(lambda y, t: scale**2, 0, [0, 1])[1, 0]
        )
        scale[0] = 100
        return found

    assert_allclose([grad(total)(3.0), grad(total)(2.0)], [9, 6])


def test_solvers_nest_and_have_derivatives_of_any_order():
    cube_root = lambda a: optimize.brentq(lambda x: x**3 - a, 0, 9, xtol=1e-15)  # noqa: E731
    assert_allclose(grad(grad(grad(grad(cube_root))))(1.0), -80 / 81)
    area = lambda b: integrate.quad(lambda x: cube_root(b * x), 1, 2)[0]  # noqa: E731
    assert_allclose(eager.hessian(area)(1.0), -2 / 9 * 0.75 * (2 ** (4 / 3) - 1))

    def rate_for(target):

        def miss(k):
            return (
                integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], t_eval=[1], rtol=1e-09, atol=1e-12).y[0, 0]
                - target
            )

        return optimize.brentq(miss, 0, 5)

    assert_allclose([grad(rate_for)(0.5), jit(grad(rate_for))(0.5)], -2, 1e-6)


def test_a_jitted_solver_serves_any_later_transform():
    root = jit(lambda a: optimize.newton(lambda x: x * x - a, 1.0))
    assert_allclose([root(4.0), grad(root)(4.0), grad(grad(root))(4.0), root(9.0)], [2, 1 / 4, -1 / 32, 3])
    assert_allclose(grad(eager.checkpoint(root))(4.0), 1 / 4)


# Differential equations


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_compiled_steps_are_scipys_own(method):
    def solve(package, mu):
        rate = lambda t, y: [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]  # noqa: E731
        found = package.solve_ivp(rate, (0, 9), [2, 0], method, numpy.linspace(0, 9, 7), max_step=1.5)
        return found.y, found.nfev

    for mu, y, calls in zip(
        [1.0, 4.0], *jit(vmap(lambda mu: solve(integrate, mu)))(eager.array([1.0, 4.0])), strict=True
    ):
        assert_allclose(y, solve(scipy.integrate, mu)[0], 1e-9)
        assert calls == solve(scipy.integrate, mu)[1]


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_solution_at_rest_has_accurate_derivatives(method):
    end = lambda a: integrate.solve_ivp(lambda t, y: a * np.cos(9 * t) - y, (0, 20), [0.0], method, rtol=1e-6).y[0, -1]  # noqa: E731
    assert_allclose(grad(end)(0.0), (math.cos(180) + 9 * math.sin(180)) / 82, 1e-3)


@modes
def test_the_time_of_a_jump_has_no_derivative(derivative):
    def dose(t, switch, rate):
        return rate if t < switch else 0.0

    calls = [
        lambda *args: integrate.solve_ivp(lambda t, y: dose(t, *args), (0, 2), [0.0], rtol=1e-8).y[0, -1],
        lambda *args: integrate.quad(dose, 0, 2, args)[0],
    ]
    for call in calls:
        assert_allclose(derivative(lambda rate, call=call: call(1.0, rate))(3.0), 1, 1e-4)
        with pytest.raises(TypeError, match="where the function jumps"):
            derivative(lambda switch, call=call: call(switch, 3.0))(1.0)


def test_the_derivative_heeds_the_solvers_options_and_the_problems_scale():
    def pulse(a):
        return integrate.odeint(lambda y, t: a * np.exp(-(((t - 5) / 0.05) ** 2)), 0, [0, 5, 10], tcrit=[5])[-1, 0]

    assert_allclose(grad(pulse)(0.5), pulse(1.0), 1e-5)
    relative = lambda k: integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], "BDF", atol=0).y[0, -1]  # noqa: E731
    assert_allclose(grad(relative)(1.0), -1 / math.e, 1e-5)
    narrow = lambda k: integrate.quad(lambda x: 1 / (1 + (1e-6 * k * x) ** 2), -1, 1)[0]  # noqa: E731
    assert_allclose(grad(narrow)(1e9), 2e-15 * (1e3 / (1 + 1e6) - math.atan(1e3)) * 1e3, 1e-6)
    assert abs(grad(lambda c: integrate.quad(lambda x: 1e9 * np.exp(-((x - c) ** 2)), -9, 9)[0])(0.0)) < 1e-3


def test_an_integral_whose_kink_or_pole_moves_refuses_what_it_would_get_wrong():
    option = lambda k: integrate.quad(lambda x: np.maximum(x - k, 0) * np.exp(-x), 0, 30)[0]  # noqa: E731
    assert_allclose(grad(option)(0.3), -math.exp(-0.3), 1e-6)
    for derivative in (grad(grad(option)), grad(lambda k: integrate.quad(lambda x: k * (x < k), 0, 1)[0])):
        with pytest.raises(ValueError, match="split the integral"):
            derivative(0.3)


def test_an_interpolant_keeps_its_first_state_and_takes_tracked_times():
    def later(a):
        y0 = np.array([a])
        solution = integrate.solve_ivp(lambda t, y: -y * y, (0, 2), y0, dense_output=True, rtol=1e-8).sol
        y0[:] = 5
        return solution(1.0)[0]

    assert_allclose(grad(later)(0.5), 4 / 9, 1e-5)
    at = lambda t: integrate.solve_ivp(lambda t, y: -y, (0, 2), [1], dense_output=True, rtol=1e-8).sol(t)[0]  # noqa: E731
    assert_allclose(grad(at)(1.0), -1 / math.e, 1e-5)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_a_solution_that_is_not_found_again_has_no_derivative(method):
    def chaos(rho):
        rate = lambda t, y: [10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]  # noqa: E731
        return integrate.solve_ivp(rate, (0, 30), [1, 1, 1], method, numpy.arange(30)).y.sum()

    with pytest.raises(RuntimeError, match="another solution"):
        grad(chaos)(28.0)


def test_a_very_stiff_equation():
    def last(package, k):
        def rate(t, y):
            slow, fast = 1e4 * y[1] * y[2] - k * y[0], 3e7 * y[1] ** 2
            return [slow, -slow - fast, fast]

        return package.solve_ivp(rate, (0, 1e4), [1, 0, 0], "LSODA", rtol=1e-10, atol=1e-14).y[0, -1]

    expected = (last(scipy.integrate, 0.04001) - last(scipy.integrate, 0.03999)) / 2e-5
    assert_allclose(grad(lambda k: last(integrate, k))(0.04), expected, 1e-4)


def test_each_of_many_events_moves():

    def crossings(w):
        return integrate.solve_ivp(
            lambda t, y: [y[1], -w * w * y[0]], (0, 5), [1, 0], events=lambda t, y: y[0], rtol=1e-09, atol=1e-09
        ).t_events[0]

    assert_allclose(eager.jacobian(crossings)(2.0), -np.pi * np.array([0.5, 1.5, 2.5]) / 4, 1e-6)


def test_hidden_data_give_nan_for_what_a_solution_did_not_reach():
    def empty(t, y):
        return y[0]

    def drained(speed):
        found = integrate.solve_ivp(lambda t, y: -speed, (0, 2), [1.0], t_eval=[0.25, 1], events=empty)
        return found.y[0], found.t_events[0], found.status

    empty.terminal = True
    y, times, status = vmap(drained)(eager.array([2.0, 0.25]))
    assert_allclose(y, [[0.5, np.nan], [0.9375, 0.75]])
    assert_allclose(times, [[0.5], [np.nan]])
    assert status.tolist() == [1, 0]
    with pytest.raises(TypeError, match="pass t_eval"):
        jit(lambda k: integrate.solve_ivp(lambda t, y: k * y, (0, 1), [1.0]).y[0, 1])(1.0)


# Failures

UNCONVERGED = {
    "root": lambda a: optimize.root(lambda x: x * x + a, [1.0]).x[0],
    "brentq": lambda a: optimize.brentq(lambda x: np.exp(x) - a, -9, 9, maxiter=2, disp=False),
    "minimize": lambda a: optimize.minimize(lambda x: np.cosh(x[0] - 5 * a), [0.0], options={"maxiter": 1}).fun,
    "least_squares": lambda a: optimize.least_squares(lambda x: np.exp(x) - a, [5.0], max_nfev=2).x[0],
    "solve_ivp": lambda a: integrate.solve_ivp(lambda t, y: a * y * y, (0, 9), [1.0], t_eval=[0.1, 8]).y[0, 0],
    "cg": lambda a: sparse.linalg.cg(sparse.diags_array(a + np.arange(5.0)), np.ones(5), maxiter=1)[0][0],
}
SINGULAR = {
    "double root": lambda a: optimize.newton(lambda x: x * x - (a - 2), 1.0, lambda x: 2 * x),
    "jump": lambda a: optimize.brentq(lambda x: x - a + 5 * np.sign(x - 1), -9, 9),
    "flat minimum": lambda a: optimize.minimize(lambda x: (x[0] - 1) ** 4 + (a - 2) * x[0], [0.0], tol=1e-9).x[0],
    "valley": lambda a: optimize.least_squares(lambda x: x[0] * x[1] * np.arange(3.0) - a, [1.0, 2.0]).x[0],
    "kink": lambda a: optimize.minimize_scalar(lambda x: np.maximum((x - a) ** 2, (x + 1) ** 2)).fun,
    "sqrtm": lambda a: linalg.sqrtm(np.diag(np.array([a - 2, 1])))[0, 0],
    "sylvester": lambda a: linalg.solve_sylvester(a * np.eye(2), -2 * np.eye(2), np.eye(2))[0, 0],
    "spsolve": lambda a: sparse.linalg.spsolve(
        sparse.csc_array(a * np.array([[0.1, 0.2, -0.3], [0.7, -0.9, 0.2], [-0.8, 0.7, 0.1]])), np.arange(3.0)
    )[0],
    "eigsh": lambda a: sparse.linalg.eigsh(
        sparse.diags_array([1.0, 1, 5, 5])
        + a * sparse.eye_array(4, k=0) * (a - 2)
        + (a - 2) * sparse.csr_array(np.ones((4, 4))),
        2,
    )[1][2, 0],
}


@modes
@pytest.mark.parametrize("name", UNCONVERGED)
def test_a_result_that_has_not_converged_has_no_derivative(name, derivative):
    assert np.isfinite(UNCONVERGED[name](2.0))
    with pytest.raises(RuntimeError, match=f"{name} did not converge"):
        derivative(UNCONVERGED[name])(2.0)


@modes
@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_system_has_no_derivative(name, derivative, recwarn):
    with pytest.raises(LinAlgError, match="singular"):
        derivative(SINGULAR[name])(2.0)


def test_a_failure_that_nothing_uses_does_not_raise():
    def root_or_one(a):
        found = optimize.root(lambda x: x * x - a, [1.0])
        return np.where(found.success, found.x[0], a)

    assert_allclose(vmap(grad(root_or_one))(eager.array([4.0, -1.0])), [0.25, 1])
    assert_allclose(grad(lambda a: optimize.minimize(lambda x: (x[0] * x[1] - 1) ** 2 + a * a, [1.0, 2.0]).fun)(3.0), 6)


def test_scipys_own_reports_of_failure_come_through():
    with pytest.raises(ValueError, match="different signs"):
        jit(lambda a: optimize.brentq(lambda x: x * x + a, 0, 1))(1.0)
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        jit(lambda a: optimize.fsolve(lambda x: x * x + a, 1.0))(1.0)
    with pytest.warns(integrate.IntegrationWarning), pytest.raises(RuntimeError, match="quad did not converge"):
        grad(lambda a: integrate.quad(lambda x: a / x, 0, 1)[0])(1.0)


def test_a_field_without_a_rule_is_not_silently_constant():
    curvature = lambda a: optimize.minimize(lambda x: a * (x[0] - 1) ** 2, [0.0]).hess_inv[0, 0]  # noqa: E731
    with pytest.raises(TypeError, match="hess_inv"):
        grad(curvature)(2.0)
    assert np.isnan(jvp(curvature, (2.0,), (1.0,))[1])


# Sparse arrays


def test_a_sparse_gradient_is_never_dense_and_factors_once(monkeypatch):
    n, factored = 200_000, []
    splu = scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *args, **kwargs: factored.append(1) or splu(*args, **kwargs)
    )

    def total(d):
        return sparse.linalg.spsolve(sparse.diags_array([d, -1.0], offsets=[0, 1], shape=(n, n)), np.ones(n)).sum()

    assert_allclose(grad(total)(eager.full(n, 3.0))[n // 2], -0.25)
    assert factored == [1]


def test_sparse_operators_mean_what_scipys_do():
    k = scipy.sparse.csr_matrix([[2.0, -1], [-1, 2]])

    def program(p):
        a = alias = k * p
        a *= 2
        return alias.sum() + ((scipy.sparse.csr_array(k) - a) * k).sum() + (k @ (p * np.ones(2))).sum() + a.sum(0).A1[0]

    for stack in (jit(program), lambda p: jvp(program, (p,), (1.0,))[0]):
        assert stack(1.5) == program(1.5)
    with pytest.raises(TypeError, match=r"np\.matrix"):
        grad(lambda p: ((p * k).todense() ** 2).sum())(1.0)


def test_operators_and_preconditioners_within_a_transform():
    k, b = scipy.sparse.csc_array([[2.0, -1], [0, 2]]), numpy.array([1.0, 3.0])

    def total(p):
        helper = sparse.linalg.LinearOperator((2, 2), sparse.linalg.spilu(k).solve)
        own = sparse.linalg.LinearOperator((2, 2), lambda x: k @ x, lambda x: k.T @ x)
        fixed = sparse.linalg.lsqr(own.T.T, b)[0].sum()
        return sparse.linalg.gmres(p * own + own, b, rtol=0, atol=1e-12, M=helper)[0].sum() / fixed

    assert_allclose(grad(total)(1.0), -0.25)


def test_a_zero_that_is_tracked_stays_stored():
    assert grad(lambda a: (sparse.csr_array(a) @ np.ones(2)).sum())(eager.zeros((2, 2))).tolist() == [[1, 1], [1, 1]]


def test_tied_eigenvalues_have_a_sum_with_a_derivative():
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(6, 6))
    lowest = lambda k: sparse.linalg.eigsh(k * sparse.kronsum(line, line), 3, sigma=0)[0].sum()  # noqa: E731
    assert_allclose(grad(lowest)(2.0), lowest(1.0))


def test_the_manuals_table_is_current():
    page = runpy.run_path(str(ROOT / "docs/scipy_table.py"))
    assert page["PAGE"].read_text() == page["page"](), "run `make reference`"


def test_a_network_may_be_the_right_hand_side():
    net = eager.nn.Dense(2, 2, activation=eager.tanh, dtype=np.float64)
    weights = net.trainable_params()

    def loss(method):
        rate = lambda t, y, options: options["gain"] * net(y)  # noqa: E731
        return integrate.solve_ivp(rate, (0, 1), [1, 2], method, [1], args=({"gain": 2},), rtol=1e-9).y.sum()

    slopes = grad(loss, None, weights=weights)
    found = [slopes("RK45"), jit(slopes, strict=True)("RK45"), slopes("LSODA")]
    weights[0][0, 1] += 1e-4
    high = loss("RK45")
    weights[0][0, 1] -= 2e-4
    assert_allclose([each[0][0, 1] for each in found], (high - loss("RK45")) / 2e-4, 1e-3, 1e-4)
