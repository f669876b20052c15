"""Three programs of one example each, in Python and by hand in OpenCL C."""

from typing import Any

import numpy as np

import eager


def kepler(orbit: Any) -> Any:
    """The eccentric anomaly, by Newton's method."""
    mean, eccentricity = orbit[0], orbit[1]
    anomaly = mean
    for _ in range(50):
        step = (anomaly - eccentricity * eager.sin(anomaly) - mean) / (1 - eccentricity * eager.cos(anomaly))
        anomaly = anomaly - step
        if abs(step) < 1e-5:
            break
    return anomaly


def march(direction: Any) -> Any:
    """How far a ray goes before it meets a ball or the floor."""
    direction = direction / eager.sqrt((direction * direction).sum())
    travelled = direction[0] * 0
    for _ in range(200):
        point = direction * travelled
        point[2] -= 4
        gap = eager.minimum(eager.sqrt((point * point).sum()) - 1, point[1] + 1.5)
        if gap < 1e-3 or travelled > 30:
            return travelled
        travelled = travelled + gap
    return travelled


def bounce(start: Any) -> Any:
    """Where a ball ends up that is thrown over a soft floor with friction."""
    x, height, across, up = start[0] * 0, start[0], start[1], start[2]
    for _ in range(300):
        force = -9.8
        if height < 0:
            force = force - 900 * height - 3 * up
            across = across * 0.99
        up = up + 0.005 * force
        x, height = x + 0.005 * across, height + 0.005 * up
    return x + height


BY_HAND = """
kernel void kepler(global const float *orbits, global float *out) {
    const size_t i = get_global_id(0);
    const float mean = orbits[2 * i], eccentricity = orbits[2 * i + 1];
    float anomaly = mean;
    for (int k = 0; k < 50; k++) {
        const float step = (anomaly - eccentricity * sin(anomaly) - mean) / (1 - eccentricity * cos(anomaly));
        anomaly -= step;
        if (fabs(step) < 1e-5f) break;
    }
    out[i] = anomaly;
}

kernel void march(global const float *directions, global float *out) {
    const size_t i = get_global_id(0);
    float x = directions[3 * i], y = directions[3 * i + 1], z = directions[3 * i + 2], travelled = 0;
    const float size = sqrt(x * x + y * y + z * z);
    x /= size, y /= size, z /= size;
    for (int k = 0; k < 200; k++) {
        const float a = x * travelled, b = y * travelled, c = z * travelled - 4;
        const float gap = fmin(sqrt(a * a + b * b + c * c) - 1, b + 1.5f);
        if (gap < 1e-3f || travelled > 30) break;
        travelled += gap;
    }
    out[i] = travelled;
}

kernel void bounce(global const float *starts, global float *out) {
    const size_t i = get_global_id(0);
    float x = 0, height = starts[3 * i], across = starts[3 * i + 1], up = starts[3 * i + 2];
    for (int k = 0; k < 300; k++) {
        float force = -9.8f;
        if (height < 0) {
            force = force - 900 * height - 3 * up;
            across *= 0.99f;
        }
        up += 0.005f * force;
        x += 0.005f * across, height += 0.005f * up;
    }
    out[i] = x + height;
}
"""

# The least and the greatest of each number of an example.
PROGRAMS = {
    kepler: ([0.1, 0], [3, 0.8]),
    march: ([-0.5, -0.5, 1], [0.5, 0.5, 1]),
    bounce: ([0.5, 0, -1], [2, 3, 1]),
}


def examples_for(program: Any, count: int) -> Any:
    low, high = PROGRAMS[program]
    return np.random.default_rng(0).uniform(low, high, (count, len(low))).astype(np.float32)
