"""Recover how a ball was thrown, and how it bounces, from a few noisy sightings, by differentiating plain Python.

python examples/bouncing_ball.py --plot bouncing_ball.png
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from scipy.optimize import least_squares

import eager
import eager.numpy as np

NAMES = ["forward speed", "upward speed", "restitution", "drag"]
TRUTH = np.array([3.0, 2.0, 0.8, 0.04])
GUESS = np.array([2.3, 1.7, 0.77, 0.02])
GRAVITY, WALL, SECONDS, STEP, NOISE = 9.81, 5.0, 3.5, 0.001, 0.03


def position(throw: Any, time: Any) -> Any:
    """Where the ball is after so long. A step ends where the ball lands, so the result is smooth in the throw."""
    forward, upward, restitution, drag = throw
    x, y = 0.0, 1.5
    while time > 0 and abs(upward) + y > 1e-3:  # or it has come to rest
        step = min(time, STEP)
        lands = y + step * upward - GRAVITY * step * step / 2 < 0
        if lands:
            step = (upward + np.sqrt(upward * upward + 2 * GRAVITY * y)) / GRAVITY
        x, y = x + step * forward, y + step * upward - GRAVITY * step * step / 2
        kept = 1 - step * drag * np.sqrt(forward * forward + upward * upward)
        forward, upward = kept * forward, kept * upward - step * GRAVITY
        if lands:
            y, upward = 0.0, -restitution * upward
        if x > WALL:
            x, forward = WALL - restitution * (x - WALL), -restitution * forward
        time -= step
    return np.array([x, y])


track = eager.jit(eager.vmap(position, (None, 0)), strict=True)
slopes = eager.jit(eager.vmap(eager.jacobian(position), (None, 0)), strict=True)


def plot(path: Path, seen: Any, estimate: Any) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes, times = figure.subplots(), np.linspace(0, SECONDS, 700)
    axes.plot(*track(GUESS, times).T, ":", color="0.6", label="first guess")
    axes.plot(*track(estimate, times).T, label="fitted")
    axes.plot(*seen.T, ".", color="C3", label="seen")
    axes.plot([0, WALL, WALL], [0, 0, 2], color="black")
    axes.set(aspect="equal", xlabel="metres")
    axes.legend(ncols=3, loc="upper center")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sightings", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="save the sightings and the fitted path in this file")
    options = parser.parse_args()
    if options.sightings < 10:
        parser.error("--sightings must be at least 10, to see each bounce")

    times = np.linspace(0.1, SECONDS, options.sightings)
    seen = track(TRUTH, times) + np.random.default_rng(options.seed).normal(0, NOISE, (len(times), 2))

    found = least_squares(lambda p: (track(p, times) - seen).ravel(), GUESS, lambda p: slopes(p, times).reshape(-1, 4))
    if not found.success:
        raise RuntimeError(f"the fit did not converge: {found.message}")
    variance = np.sum(found.fun**2) / (seen.size - len(GUESS))
    errors = np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))

    print(f"{found.njev} Jacobians; the sightings lie {np.sqrt(variance):.3f} m from the fit")
    print(f"{'':16} {'truth':>9} {'estimate':>9} {'SE':>9}")
    for row in zip(NAMES, TRUTH, found.x, errors, strict=True):
        print("{:16} {:9.4f} {:9.4f} {:9.4f}".format(*row))
    if options.plot:
        plot(options.plot, seen, found.x)


if __name__ == "__main__":
    main()
