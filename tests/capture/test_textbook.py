"""Textbook methods, written as for NumPy, run under ``jit(vmap(grad(f)), strict=True)``."""

import math

import numpy
import pytest
from capturing import assert_alike, by_batch, by_loop, check_slopes, check_values

import eager
import eager.numpy as np
from eager import grad, jit, vmap

RANDOM = numpy.random.default_rng(1)


def kepler_by_newton(mean_anomaly, eccentricity=0.6):
    anomaly = mean_anomaly
    for _ in range(50):
        step = (anomaly - eccentricity * math.sin(anomaly) - mean_anomaly) / (1 - eccentricity * math.cos(anomaly))
        anomaly -= step
        if abs(step) < 1e-13:
            return anomaly
    raise RuntimeError("no convergence")


def newton_with_a_line_search(target):
    def residual(x):
        return np.array([x[0] ** 3 + x[1], np.arctan(x[1]) - 0.2 * x[0]]) - target

    x = np.ones(2)
    while np.linalg.norm(r := residual(x)) > 1e-12:
        jacobian = np.array([[3 * x[0] ** 2, 1.0], [-0.2, 1 / (1 + x[1] ** 2)]])
        step, t = np.linalg.solve(jacobian, -r), 1.0
        while np.linalg.norm(residual(x + t * step)) > (1 - 1e-4 * t) * np.linalg.norm(r):
            t /= 2
        x += t * step
    return x[0] + 2 * x[1]


def bisect(f, low, high, tolerance=1e-12):
    if f(low) * f(high) > 0:
        raise ValueError(f"no change of sign between {low} and {high}")
    while high - low > tolerance:
        middle = (low + high) / 2
        if f(middle) == 0:
            return middle
        elif f(low) * f(middle) < 0:
            high = middle
        else:
            low = middle
    return (low + high) / 2


def cube_root_by_bisection(a):
    x = bisect(lambda x: x**3 - a, 0, 4)
    return x - (x**3 - a) / (3 * x**2)


def runge_kutta(f, y, end, tolerance=1e-7):
    """Bogacki and Shampine's pair."""
    t, h = 0, 0.1
    while t < end:
        h = min(h, end - t)
        k1 = f(y)
        k2 = f(y + h / 2 * k1)
        k3 = f(y + 3 * h / 4 * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = np.abs(h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - f(new) / 8)).max()
        if error <= tolerance:
            t += h
            y = new
        h *= min(4, max(0.2, 0.9 * (tolerance / (error + 1e-30)) ** (1 / 3)))
    return y


def pendulum(damping):
    return runge_kutta(lambda y: np.array([y[1], -np.sin(y[0]) - damping * y[1]]), np.array([1.0, 0.0]), 1.0)[0]


def kalman_likelihood(noise, observations):
    transition, seen = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    x, covariance, likelihood = np.zeros(2), np.eye(2), 0
    for z in observations:
        x = transition @ x
        covariance = transition @ covariance @ transition.T + noise * np.eye(2)
        if np.isnan(z):
            continue
        spread = seen @ covariance @ seen.T + 0.5
        gain = covariance @ seen.T @ np.linalg.inv(spread)
        surprise = z - seen @ x
        x += gain @ surprise
        covariance -= gain @ seen @ covariance
        likelihood -= 0.5 * (np.log(spread[0, 0]) + surprise[0] ** 2 / spread[0, 0])
    return likelihood


def with_gaps(count):
    series = RANDOM.normal(size=(3, count)).cumsum(1)
    series[RANDOM.random(series.shape) < 0.3] = numpy.nan
    return series


def insertion_sort(x):
    x = x.copy()
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key
    return x @ np.arange(len(x)) ** 2


def bubble_sort(x):
    x, swapped = x.copy(), True
    while swapped:
        swapped = False
        for i in range(len(x) - 1):
            if x[i] > x[i + 1]:
                x[i], x[i + 1] = x[i + 1], x[i]
                swapped = True
    return x @ np.arange(len(x))


def bouncing_balls(speeds):
    position, velocity, dt = np.array([0.2, 0.6]), speeds.copy(), 0.01
    for _ in range(300):
        velocity -= 9.8 * dt
        position += dt * velocity
        if position[0] < 0 and velocity[0] < 0:
            position[0] = -position[0]
            velocity[0] *= -0.9
        if position[1] - position[0] < 0.1 and velocity[1] < velocity[0]:
            velocity[[0, 1]] = velocity[[1, 0]]
    return position.sum()


def elimination_with_pivots(matrix):
    a, b, n = matrix.copy(), np.arange(1.0, 5.0), len(matrix)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    for i in reversed(range(n)):
        b[i] = (b[i] - a[i, i + 1 :] @ b[i + 1 :]) / a[i, i]
    return b.sum()


def conjugate_gradients(b):
    a = 3 * np.eye(4) + np.eye(4, k=1) + np.eye(4, k=-1)
    x = np.zeros_like(b)
    r = b - a @ x
    p, old = r.copy(), r @ r
    for _ in range(20):
        step = old / (p @ a @ p)
        x += step * p
        r -= step * (a @ p)
        if np.sqrt(new := r @ r) < 1e-10:
            break
        p, old = r + new / old * p, new
    return x @ x


PROGRAMS = {
    kepler_by_newton: [[0.3, 1.5, 2.9]],
    newton_with_a_line_search: [[[2.0, 0.3], [9.0, -0.5], [1.5, 0.9]]],
    cube_root_by_bisection: [[0.7, 9.0, 30.0]],
    pendulum: [[0.1, 0.8, 3.0]],
    kalman_likelihood: [[0.1, 0.5, 2.0], with_gaps(12)],
    lambda noise, z: kalman_likelihood(noise, z): [[0.1, 0.5, 2.0], with_gaps(300)],
    insertion_sort: [RANDOM.normal(size=(3, 7))],
    bubble_sort: [RANDOM.normal(size=(3, 6))],
    bouncing_balls: [RANDOM.normal(size=(3, 2))],
    elimination_with_pivots: [RANDOM.normal(size=(3, 4, 4)) + 2 * numpy.eye(4)[::-1]],
    conjugate_gradients: [RANDOM.normal(size=(3, 4))],
}


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_a_method_gives_numpys_values_and_their_slopes(f):
    check_values(f, *PROGRAMS[f], tolerance=1e-9)
    check_slopes(f, *PROGRAMS[f], tolerance=2e-5)


def test_a_failed_bracket_raises_the_programs_own_error():
    with pytest.raises(ValueError, match="no change of sign between 0 and 4"):
        jit(vmap(grad(cube_root_by_bisection)), strict=True)(eager.array([8.0, 100.0]))


def test_a_rejection_sampler_draws_its_distribution():
    generator = eager.random.default_rng(2)

    def gamma(shape):
        """Marsaglia and Tsang's method."""
        d = shape - 1 / 3
        while True:
            x = generator.standard_normal()
            v = (1 + x / math.sqrt(9 * d)) ** 3
            if v <= 0:
                continue
            if math.log(generator.random()) < x * x / 2 + d - d * v + d * math.log(v):
                return d * v

    sampler = jit(vmap(eager.value_and_grad(gamma), randomness="different"), strict=True)
    draws, slopes = map(numpy.asarray, sampler(eager.full(20_000, 3.0)))
    assert abs(draws.mean() - 3) < 0.05 and abs(draws.var() - 3) < 0.15 and abs(slopes.mean() - 1) < 0.02


def test_a_sort_in_place_leaves_its_argument_sorted():
    def selection_sort(x):
        for i in range(len(x)):
            least = i
            for j in range(i + 1, len(x)):
                if x[j] < x[least]:
                    least = j
            x[i], x[least] = x[least], x[i]
        return x[0]

    data = RANDOM.normal(size=(4, 30))
    assert_alike(by_batch(jit(vmap(selection_sort), strict=True), data), by_loop(selection_sort, data))
