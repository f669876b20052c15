"""Fit Lotka and Volterra's equations to the pelts of hares and lynx that the Hudson's Bay Company bought.

python examples/lynx_hare.py --plot lynx_hare.png

It is SciPy code with two imports changed. The counts, in thousands from 1900 to 1920, are those of the Stan project's
example models (knitr/lotka-volterra).
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import eager
import eager.numpy as np
from eager.scipy import integrate, optimize

YEARS = np.arange(1900.0, 1921)
HARES = "30 47.2 70.2 77.4 36.3 20.6 18.1 21.4 22 25.4 27.1 40.3 57 76.6 52.3 19.5 11.2 7.6 14.6 16.2 24.7"
LYNX = "4 6.1 9.8 35.2 59.4 41.7 19 13 8.3 9.1 7.4 8 12.3 19.5 45.7 51.1 29.7 15.8 9.7 10.1 8.6"
PELTS = np.array([HARES.split(), LYNX.split()], float)

NAMES = ["hare growth", "predation", "lynx death", "conversion", "first hares", "first lynx"]
GUESS = np.array([0.5, 0.025, 0.8, 0.025, 30.0, 4.0])


def populations(log_parameters: Any, years: Any) -> Any:
    growth, predation, death, conversion, *first = np.exp(log_parameters)

    def change(t: Any, y: Any) -> Any:
        hares, lynx = y
        return [hares * (growth - predation * lynx), lynx * (conversion * hares - death)]

    return integrate.solve_ivp(change, (years[0], years[-1]), first, t_eval=years, rtol=1e-8, atol=1e-8).y


def fit(pelts: Any) -> Any:
    """In logarithms, which keep the parameters positive and make the scatter additive."""
    return optimize.least_squares(lambda p: np.log(populations(p, YEARS) / pelts).ravel(), np.log(GUESS))


def period(log_parameters: Any) -> Any:
    """The years that a small swing about the equilibrium takes."""
    return 2 * np.pi / np.exp((log_parameters[0] + log_parameters[2]) / 2)


def plot(path: Path, log_parameters: Any, influence: Any) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    years = np.linspace(YEARS[0], YEARS[-1], 401)
    for k, name in enumerate(["hares", "lynx"]):
        top.plot(YEARS, PELTS[k], "o", color=f"C{k}", label=f"{name}, counted")
        top.plot(years, populations(log_parameters, years)[k], color=f"C{k}", label="fitted")
        bottom.bar(YEARS + 0.4 * k - 0.2, 0.1 * influence[k], 0.4, color=f"C{k}")
    top.set(ylabel="pelts, in thousands", ylim=(0, 100))
    top.legend(ncols=2, loc="upper center")
    bottom.set(xlabel="year", xticks=YEARS[::4], ylabel="years added to the period\nby 10% more pelts")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plot", type=Path, help="save the counts, the fit and each count's influence in this file")
    options = parser.parse_args()

    found = fit(PELTS)  # with our Jacobian, through the solver
    if not found.success:
        raise RuntimeError(f"the fit did not converge: {found.message}")
    variance = 2 * found.cost / (PELTS.size - len(GUESS))
    estimate = np.exp(found.x)
    errors = estimate * np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))
    print(f"The counts scatter by {np.sqrt(variance):.0%} about the fit")
    print(f"{'':12} {'estimate':>9} {'SE':>9}")
    for row in zip(NAMES, estimate, errors, strict=True):
        print("{:12} {:9.4f} {:9.4f}".format(*row))

    # The whole fit has a derivative too: how much does each count move the answer?
    influence = PELTS * eager.grad(lambda pelts: period(fit(pelts).x))(PELTS)
    k, year = np.unravel_index(np.argmax(abs(influence)), influence.shape)
    print(f"Small swings take {period(found.x):.2f} years")
    print(f"10% more {['hares', 'lynx'][k]} in {YEARS[year]:.0f} would change that by {0.1 * influence[k, year]:.4f}")
    if options.plot:
        plot(options.plot, found.x, influence)


if __name__ == "__main__":
    main()
