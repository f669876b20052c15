"""Fit a predator-prey model to noisy counts, by differentiating a Runge-Kutta loop that fills an array.

python examples/ode_fit.py --plot ode_fit.png
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from scipy.optimize import least_squares

import eager
import eager.numpy as np

NAMES = ["prey growth", "predation", "predator death", "conversion", "first prey", "first predators"]
TRUTH = np.array([0.9, 0.045, 0.7, 0.02, 40.0, 8.0])
GUESS = np.array([1.0, 0.05, 0.6, 0.025, 30.0, 10.0])
YEARS, NOISE = 16.0, 0.1
STEPS_PER_COUNT = 2


def lotka_volterra(y: Any, rates: Any) -> Any:
    growth, predation, death, conversion = rates
    prey, predators = y
    return np.array([prey * (growth - predation * predators), predators * (conversion * prey - death)])


def solve(parameters: Any, steps: int) -> Any:
    rates, h = parameters[:4], YEARS / steps
    y = np.zeros((steps + 1, 2))
    y[0] = parameters[4:]
    for i in range(steps):
        k1 = lotka_volterra(y[i], rates)
        k2 = lotka_volterra(y[i] + h / 2 * k1, rates)
        k3 = lotka_volterra(y[i] + h / 2 * k2, rates)
        k4 = lotka_volterra(y[i] + h * k3, rates)
        y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def residuals(log_parameters: Any, counts: Any) -> Any:
    """In logarithms, which keep the parameters positive and make the noise additive."""
    y = solve(np.exp(log_parameters), STEPS_PER_COUNT * (len(counts) - 1))
    return np.log(y[::STEPS_PER_COUNT] / counts).ravel()


def plot(path: Path, counts: Any, estimate: Any) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[2, 1])
    fitted, guessed, years = solve(estimate, 400), solve(GUESS, 400), np.linspace(0, YEARS, 401)
    for k, name in enumerate(["prey", "predators"]):
        left.plot(np.linspace(0, YEARS, len(counts)), counts[:, k], ".", color=f"C{k}", label=f"{name}, counted")
        left.plot(years, guessed[:, k], ":", color=f"C{k}", alpha=0.6, label="first guess")
        left.plot(years, fitted[:, k], color=f"C{k}", label="fitted")
    left.set(xlabel="year", ylabel="population", ylim=(0, 1.35 * counts.max()))
    left.legend(ncols=2, loc="upper center")
    right.plot(*counts.T, ".", color="0.5")
    right.plot(*fitted.T, color="black")
    right.set(xlabel="prey", ylabel="predators")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--counts", type=int, default=49, help="how many times the animals were counted")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="save the counts and the fitted curves in this file")
    options = parser.parse_args()
    if options.counts < 12:
        parser.error("--counts must be at least 12, to resolve the cycles")

    populations = solve(TRUTH, 10 * (options.counts - 1))[::10]
    counts = populations * np.random.default_rng(options.seed).lognormal(0, NOISE, populations.shape)

    found = least_squares(residuals, np.log(GUESS), eager.jacobian(residuals), args=(counts,))
    if not found.success:
        raise RuntimeError(f"the fit did not converge: {found.message}")
    variance = np.sum(found.fun**2) / (counts.size - len(GUESS))
    estimate = np.exp(found.x)
    errors = estimate * np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))

    print(f"{found.njev} Jacobians; the counts scatter by {np.sqrt(variance):.1%} about the fit")
    print(f"{'':16} {'truth':>9} {'estimate':>9} {'SE':>9}")
    for row in zip(NAMES, TRUTH, estimate, errors, strict=True):
        print("{:16} {:9.4f} {:9.4f} {:9.4f}".format(*row))
    if options.plot:
        plot(options.plot, counts, estimate)


if __name__ == "__main__":
    main()
