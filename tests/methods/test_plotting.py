"""What the submodules give for ndarrays serves matplotlib as a number, and is still a tensor."""

from numbers import Real

import numpy as np
import pytest
import scipy.special
import scipy.stats
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import eager

X = np.array([0.1, -0.2, 0.3])


def drawn(share):
    figure = Figure((2, 2), dpi=30)
    axes = figure.subplots()
    axes.plot(X, alpha=share)
    axes.plot(-X, color=(share, 0, 0))
    axes.imshow(np.eye(2), alpha=share)
    axes.text(0, 0, "a", rotation=90 * share)
    return FigureCanvasAgg(figure).print_to_buffer()


@pytest.mark.parametrize(
    "share",
    [
        lambda special, stats, xp: np.exp(X - special.logsumexp(X))[0],
        lambda special, stats, xp: special.logsumexp(X - 1),
        lambda special, stats, xp: stats.norm.pdf(X)[1],
        lambda special, stats, xp: xp.linalg.norm(X),
        lambda special, stats, xp: xp.fft.fft(X)[0].real,
    ],
)
def test_matplotlib_takes_a_scalar_result_as_a_number(share):
    ours = share(eager.special, eager.stats, eager)
    assert drawn(ours) == drawn(share(scipy.special, scipy.stats, np))
    assert ours.__class__ is eager.Tensor and not isinstance(ours, Real)
