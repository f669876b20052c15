"""Values and slopes against mpmath, over each dtype's whole range. docs/accuracy.md states what this holds them to."""

import re

import mpmath as mp
import numpy as np
import pytest
from devices import DEVICE
from exact import EXACT, FUNCTIONS, LEFT_OUT, direction_at, exact_at, movement, operands_for
from places import ROOT

import eager

# The allowed error, in units of the dtype's epsilon times the exact number.
UNITS = {"float16": 2, "float32": 6, "float64": 6, "complex64": 8, "complex128": 8}
UNITS_ON_A_DEVICE = {**dict.fromkeys(UNITS, 16), "float16": 2}

# The rows of the manual's table: functions, which of their numbers, where, and the weaker promise.
INEXACT = [
    ("tanh softmax", "slope", "everywhere", "absolute"),
    ("tan", "slope", "complex", "absolute"),
    ("log_softmax cross_entropy binary_cross_entropy", "both", "everywhere", "absolute"),
    ("pow logaddexp logaddexp2", "slope", "everywhere", "operands"),
    ("pow exp2 sign direction", "both", "complex", "operands"),
    ("tanh_gelu quick_gelu", "both", "float64, device", "operands"),
    ("logaddexp logaddexp2 kl_div", "value", "everywhere", "operands"),
    ("entr hardswish kl_div binary_cross_entropy_with_logits", "slope", "everywhere", "operands"),
    ("silu gelu mish gamma gammaln", "slope", "float64, device", "operands"),
    ("digamma polygamma betaln", "both", "float64, device", "operands"),
    ("xlog1py", "value", "device", "operands"),
    ("divide quotient hypot pow exp2 gamma normal_hazard soft_margin_loss", "slope", "everywhere", "result"),
]


def weaker_promises(name, part, dtype, device):
    places = {"everywhere", dtype.name, "complex" if dtype.kind == "c" else "real"}
    if device != "cpu":
        places.add("device")
    return {
        promise
        for names, parts, where, promise in INEXACT
        if name in names.split() and parts in (part, "both") and places & set(where.split(", "))
    }


def evaluated(function, followed, operands, directions):
    """The value, and for each followed operand its tangent and the cotangents of the value's parts."""
    value, slopes = function(*operands), []
    for i in followed:

        def of_one(x, i=i):
            return function(*operands[:i], x, *operands[i + 1 :])

        pull = eager.vjp(of_one, operands[i])[1]
        cotangents = [pull(unit * eager.ones_like(value))[0] for unit in (1, 1j)[: 1 + (value.dtype.kind == "c")]]
        slopes.append((eager.jvp(of_one, (operands[i],), (directions[i],))[1], cotangents))
    return value, slopes


def computed(name, arrays, device):
    """Each array of results, with its place in what ``exact_at`` returns and its description."""
    followed = [i for i, slope in enumerate(EXACT[name].slopes or arrays) if slope is not None]
    directions = [direction_at(EXACT[name], each) for each in arrays]

    def run(*given):
        return evaluated(FUNCTIONS[name], followed, given[: len(arrays)], given[len(arrays) :])

    # Under jit a device builds one kernel for them all.
    value, slopes = (run if device == "cpu" else eager.jit(run))(
        *[eager.array(each, device=device) for each in arrays + directions]
    )
    yield 0, "value", value.numpy()
    for i, (tangent, cotangents) in zip(followed, slopes, strict=True):
        assert tangent.dtype == value.dtype
        yield i + 1, f"forward slope {i}", tangent.numpy()
        parts = [np.where(directions[i] == 1, each.numpy().real, each.numpy().imag) for each in cotangents]
        yield i + 1, f"reverse slope {i}", np.stack(parts, -1).view(value.dtype)[:, 0]


def is_normal(number, limits):
    return float(limits.tiny) <= abs(number) <= float(limits.max)


def is_near(found, exact, place, point, row, units, promises):
    wanted, limits = exact[place], np.finfo(point[0].dtype)
    if "result" in promises and not is_normal(exact[0], limits):
        return True
    if abs(wanted) > float(limits.max):
        return abs(found) > limits.max / 2 or (found.dtype.kind == "c" and not np.isfinite(found))
    error = abs(mp.mpc(complex(found)) - wanted)
    allowed = units * float(limits.eps) * max(abs(wanted), "absolute" in promises)
    if error <= allowed or (not is_normal(wanted, limits) and error <= float(limits.tiny)):
        return True
    return "operands" in promises and error <= allowed + units * movement(row, point, place)


def compare(name, dtype, count, device="cpu"):
    row, arrays = EXACT[name], operands_for(name, dtype, count)
    points = list(zip(*arrays, strict=True))
    exacts = [exact_at(row, point) for point in points]
    units = (UNITS if device == "cpu" else UNITS_ON_A_DEVICE)[dtype.name]
    faults = []
    for place, what, results in computed(name, arrays, device):
        promises = weaker_promises(name, "slope" if place else "value", dtype, device)
        cases = [case for case in zip(results, exacts, points, strict=True) if case[1][place] is not None]
        assert len(cases) > count / 4, what
        faults += [
            f"{what} at {', '.join(map(str, point))} is {found!s}, not {mp.nstr(exact[place], 17)}"
            for found, exact, point in cases
            if not is_near(found, exact, place, point, row, units, promises)
        ]
    assert not faults, "\n".join(faults)


CASES = [
    pytest.param(name, np.dtype(dtype), id=f"{name}-{dtype}")
    for name, row in EXACT.items()
    for dtype in UNITS
    if row.complex or dtype.startswith("float")
]


def test_every_row_is_compared_or_has_a_reason_not_to_be():
    left_out = " ".join(LEFT_OUT.values()).split()
    assert sorted(FUNCTIONS) == sorted([*EXACT, *left_out])


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_values_and_slopes_are_right_over_the_whole_range(name, dtype, full):
    compare(name, dtype, 1000 if full else 24)


@pytest.mark.sampled(100)
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_a_device_is_right_over_the_whole_range(name, dtype, full):
    compare(name, dtype, 200 if full else 24, DEVICE)


def test_the_manual_lists_exactly_what_is_inexact():
    page = (ROOT / "docs/accuracy.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (value|slope|both) \| ([^|]*) \| (\w+) \|", page, re.MULTILINE)
    assert [(re.sub("[`,]", "", names), *rest) for names, *rest in rows] == INEXACT
    assert {name for names, *_ in INEXACT for name in names.split()} <= set(EXACT)
