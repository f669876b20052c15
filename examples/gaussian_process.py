"""Fit a Gaussian process's hyperparameters by maximizing the marginal likelihood with Newton's method.

python examples/gaussian_process.py --plot gaussian_process.png
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from scipy.optimize import minimize

import eager
import eager.numpy as np
from eager.stats import multivariate_normal

TRUTH = {"amplitude": 1.5, "length": 0.8, "noise": 0.25}
SPAN = 20.0


def kernel(hyper: dict[str, Any], a: Any, b: Any) -> Any:
    return hyper["amplitude"] ** 2 * np.exp(-0.5 * (np.subtract.outer(a, b) / hyper["length"]) ** 2)


def covariance(hyper: dict[str, Any], x: Any) -> Any:
    matrix = kernel(hyper, x, x)
    matrix[np.diag_indices(len(x))] += hyper["noise"] ** 2
    return matrix


def fit(x: Any, y: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The hyperparameters, and their standard errors."""
    start, unflatten = eager.flatten({"amplitude": 1.0, "length": 1.0, "noise": 1.0})

    def loss(logarithms: Any) -> Any:
        return -multivariate_normal.logpdf(y, cov=covariance(unflatten(np.exp(logarithms)), x))

    objective, curvature = eager.value_and_grad(loss), eager.hvp(loss)
    found = minimize(objective, np.log(start), method="trust-ncg", jac=True, hessp=curvature)
    if not found.success:
        raise RuntimeError(f"the fit did not converge: {found.message}")
    relative_errors = np.sqrt(np.diag(np.linalg.inv(eager.hessian(loss)(found.x))))
    return unflatten(np.exp(found.x)), unflatten(np.exp(found.x) * relative_errors)


def predict(hyper: dict[str, Any], x: Any, y: Any, grid: Any) -> tuple[Any, Any]:
    """The mean and the standard deviation of the function on a grid, given the data."""
    between = kernel(hyper, x, grid)
    weights = np.linalg.solve(covariance(hyper, x), between)
    return y @ weights, np.sqrt(hyper["amplitude"] ** 2 - np.sum(between * weights, axis=0))


def plot(path: Path, hyper: dict[str, Any], x: Any, y: Any) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    grid = np.linspace(-2, SPAN + 2, 500)
    mean, deviation = predict(hyper, x, y, grid)
    axes.fill_between(grid, mean - 2 * deviation, mean + 2 * deviation, alpha=0.25, label="two standard deviations")
    axes.plot(grid, mean, label="posterior mean")
    axes.plot(x, y, ".", color="black", label="data")
    axes.set(xlabel="x", ylabel="y", title=", ".join(f"{name} {value:.2f}" for name, value in hyper.items()))
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="save the data and the posterior in this file")
    options = parser.parse_args()
    if options.points < 40:
        parser.error("--points must be at least 40, to tell the noise from the function")

    rng = np.random.default_rng(options.seed)
    x = np.sort(rng.uniform(0, SPAN, options.points))
    y = np.linalg.cholesky(covariance(TRUTH, x)) @ rng.standard_normal(options.points)
    hyper, errors = fit(x, y)

    print(f"{'':10} {'truth':>8} {'estimate':>9} {'SE':>8}")
    for name, value in TRUTH.items():
        print(f"{name:10} {value:8.4f} {hyper[name]:9.4f} {errors[name]:8.4f}")
    if options.plot:
        plot(options.plot, hyper, x, y)


if __name__ == "__main__":
    main()
