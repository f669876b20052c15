"""The scientific examples, run on small problems whose truth is known."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from places import EXAMPLES
from scipy.integrate import odeint
from scipy.optimize import least_squares


def recovered(printed, path, parameters):
    """The printed table, once its estimates are seen to lie near the truth and the plot not to be blank."""
    table = np.array([row.split() for row in re.findall(r"^[a-z ]+((?: +-?\d+\.\d{4})+)$", printed, re.M)], float)
    truth, estimate, error = table.T[:3]
    assert len(table) == parameters
    assert (abs(estimate - truth) < 3 * error).all() and (error < 0.4 * abs(truth)).all(), printed
    with Image.open(path) as drawn:
        assert np.asarray(drawn.convert("L")).std() > 0
    return table


def test_the_weibull_hessian_agrees_with_a_forked_bootstrap(tmp_path):
    command = [sys.executable, EXAMPLES / "weibull.py", "--replicates", "100", "--plot", tmp_path / "plot.png"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    table = recovered(done.stdout, tmp_path / "plot.png", 4)
    np.testing.assert_allclose(table[:, 2], table[:, 3], rtol=0.25)


@pytest.mark.parametrize(
    ("name", "size", "parameters"),
    [("ode_fit.py", "--counts=25", 6), ("gaussian_process.py", "--points=60", 3), ("bouncing_ball.py", "--seed=1", 4)],
)
def test_a_fit_recovers_the_truth(name, size, parameters, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, size, "--plot", str(tmp_path / "plot.png")])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    recovered(capsys.readouterr().out, tmp_path / "plot.png", parameters)


def test_the_fit_to_the_pelts_and_its_derivative_are_those_of_scipy_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lynx_hare.py", "--plot", str(tmp_path / "plot.png")])
    example = runpy.run_path(str(EXAMPLES / "lynx_hare.py"), run_name="__main__")
    printed = capsys.readouterr().out

    def fit(pelts):
        def errors(p):
            a, b, c, d, *first = np.exp(p)
            change = lambda y, t: [y[0] * (a - b * y[1]), y[1] * (d * y[0] - c)]  # noqa: E731
            return np.log(odeint(change, first, example["YEARS"], rtol=1e-11, atol=1e-11).T / pelts).ravel()

        return least_squares(errors, np.log(example["GUESS"]), "3-point", ftol=1e-14, xtol=1e-14).x

    estimates = np.array(re.findall(r"^[a-z ]+ (\d+\.\d{4}) ", printed, re.M), float)
    np.testing.assert_allclose(estimates, np.exp(fit(example["PELTS"])), 1e-4, 1e-4)
    animal, year, change = re.search(r"more (\w+) in (\d+) would change that by (.*)", printed).groups()
    step = np.zeros((2, 21))
    step[int(animal == "lynx"), int(year) - 1900] = 0.01
    low, high = (example["period"](fit(example["PELTS"] * (1 + k * step))) for k in (-1, 1))
    np.testing.assert_allclose(float(change), 5 * (high - low), atol=2e-4)
    with Image.open(tmp_path / "plot.png") as drawn:
        assert np.asarray(drawn.convert("L")).std() > 0
