"""The scientific examples, run on small problems whose truth is known."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parent.parent / "examples"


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
