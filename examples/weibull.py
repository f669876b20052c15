"""Fit a Weibull regression to censored lifetimes, with standard errors from the Hessian and from a bootstrap.

python examples/weibull.py --plot weibull.png
"""

import argparse
import multiprocessing
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

import eager
import eager.numpy as np

NAMES = ["log shape", "intercept", "treated", "age"]
TRUTH = np.array([np.log(1.5), 2.0, 0.7, -0.3])
STUDY_ENDS = 20.0


def simulate(rows: int, seed: int) -> tuple[Any, Any, Any]:
    """Each patient's covariates, the time for which they were followed, and whether that ended in the event."""
    rng = np.random.default_rng(seed)
    covariates = np.column_stack([np.ones(rows), rng.integers(2, size=rows), rng.standard_normal(rows)])
    lifetime = np.exp(covariates @ TRUTH[1:]) * rng.weibull(np.exp(TRUTH[0]), rows)
    leaves = np.minimum(rng.exponential(30, rows), STUDY_ENDS)
    return covariates, np.minimum(lifetime, leaves), lifetime <= leaves


def negative_log_likelihood(theta: Any, covariates: Any, time: Any, observed: Any) -> Any:
    z = np.exp(theta[0]) * (np.log(time) - covariates @ theta[1:])
    log_likelihood = -np.exp(z)  # everyone survived until their time
    log_likelihood[observed] += theta[0] + z[observed] - np.log(time[observed])  # and some then had the event
    return -np.sum(log_likelihood)


def fit(data: tuple[Any, ...], start: Any) -> Any:
    found = minimize(eager.value_and_grad(negative_log_likelihood), start, data, method="L-BFGS-B", jac=True)
    if not found.success:
        raise RuntimeError(f"the fit did not converge: {found.message}")
    return found.x


def refit(data: tuple[Any, ...], start: Any, seed: Any) -> Any:
    """The estimate from patients drawn with replacement."""
    rows = len(data[0])
    drawn = np.random.default_rng(seed).integers(rows, size=rows)
    return fit(tuple(column[drawn] for column in data), start)


def kaplan_meier(time: Any, observed: Any) -> tuple[Any, Any]:
    order = np.argsort(time)
    at_risk = np.arange(len(time), 0, -1)
    return time[order], np.cumprod(1 - observed[order] / at_risk)


def plot(path: Path, data: tuple[Any, ...], estimate: Any, errors: Any, replicates: Any) -> None:
    covariates, time, observed = data
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    grid = np.linspace(0, STUDY_ENDS, 200)
    for arm, name in enumerate(["control", "treated"]):
        chosen = covariates[:, 1] == arm
        scales = np.exp(covariates[chosen] @ estimate[1:])
        survival = np.exp(-((grid[:, None] / scales) ** np.exp(estimate[0]))).mean(axis=1)
        curve = kaplan_meier(time[chosen], observed[chosen])
        left.step(*curve, where="post", color=f"C{arm}", alpha=0.5, label=f"{name}, Kaplan-Meier")
        left.plot(grid, survival, "--", color=f"C{arm}", label=f"{name}, fitted")
    left.set(xlabel="time", ylabel="survival")
    left.legend()

    effects = estimate[2] + errors[2] * np.linspace(-4, 4, 200)
    right.hist(replicates[:, 2], bins=20, density=True, color="0.8", label="bootstrap")
    right.plot(effects, eager.stats.norm.pdf(effects, estimate[2], errors[2]), label="from the Hessian")
    right.axvline(TRUTH[2], color="black", linestyle=":", label="truth")
    right.set(xlabel="effect of treatment on log lifetime", ylabel="density")
    right.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--replicates", type=int, default=400, help="the size of the bootstrap")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="save the survival curves and the bootstrap in this file")
    options = parser.parse_args()
    if options.rows < 50 or options.replicates < 2 or options.workers < 1:
        parser.error("this needs at least 50 rows, 2 replicates and 1 worker")

    data = simulate(options.rows, options.seed)
    estimate = fit(data, np.zeros(4))
    information = eager.hessian(negative_log_likelihood)(estimate, *data)
    errors = np.sqrt(np.diag(np.linalg.inv(information)))

    seeds = np.random.SeedSequence(options.seed).spawn(options.replicates)
    # Left alone, the BLAS threads that L-BFGS-B starts in each worker would spin against each other.
    with threadpool_limits(1), multiprocessing.get_context("fork").Pool(options.workers) as pool:
        replicates = np.array(pool.map(partial(refit, data, estimate), seeds))

    print(f"{options.rows} patients, {1 - data[2].mean():.0%} censored")
    print(f"{'':10} {'truth':>8} {'estimate':>9} {'Hessian SE':>11} {'bootstrap SE':>13}")
    for row in zip(NAMES, TRUTH, estimate, errors, replicates.std(axis=0, ddof=1), strict=True):
        print("{:10} {:8.4f} {:9.4f} {:11.4f} {:13.4f}".format(*row))
    if options.plot:
        plot(options.plot, data, estimate, errors, replicates)


if __name__ == "__main__":
    main()
