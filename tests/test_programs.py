"""Random programs give NumPy's values in every mode, and the derivatives of finite differences.

``--full`` runs many more. A failure prints the shortest program that still fails.
"""

import random

import numpy as np
import pytest
from devices import DEVICE
from helpers import LAYOUTS, quietly, sample
from programs import BRANCHING, EXACT, generate

import eager
from eager import distributed as dist
from eager import numpy as xp

LARGE = (3, 37, 130, 257)  # past the sizes at which kernels tile, release the GIL and use threads
MESHES = [dist.ProcessMesh(range(2)), dist.ProcessMesh(range(3)), dist.ProcessMesh([[0, 1], [2, 3]])]


class Unstable(Exception):
    """Rounding decides the result, as at a tie or a kink, so NumPy is no reference."""


def laid_out(x, rng):
    # The copy is a root in C order, as NumPy's argument is, whatever the strides of its memory.
    return eager.array(LAYOUTS[rng.choice(list(LAYOUTS))](x))


def shared(x, rng):
    return eager.asarray(x.copy())


def on_device(x, rng):
    return eager.array(x, device=DEVICE)


def sharded(x, rng):
    choices = [dist.Replicate(), dist.Partial(), *map(dist.Shard, [*range(x.ndim)] * 2)]
    return dist.shard_tensor(x, rng.mesh, [rng.choice(choices) for _ in rng.mesh.shape])


def plain(f):
    return f


def there(wrap):
    def run(f):
        wrapped = wrap(f)

        def call(*args):
            with eager.default_device(DEVICE):
                return wrapped(*args)

        return call

    return run


def mapped(f):
    def call(*args):
        results = eager.vmap(f)(*[eager.stack([x * 0.5, x]) for x in args])
        return [x[1] for x in results]

    return call


def on_copies(f):
    return lambda *args: f(*[x.copy() for x in args])


def tensors(program, arrays, place):
    rng = random.Random(program.seed)
    rng.mesh = rng.choice(MESHES)
    return [place(x, rng) for x in arrays]


def is_close(found, expected, tolerance):
    scale = max(1, np.abs(expected).max(initial=0))
    return np.all(np.abs(np.subtract(found, expected, dtype=complex)) <= tolerance * scale)


def nudged(x, noise):
    return x * (1 + noise * sample(x.shape, x.dtype, 99)) if x.dtype.kind in "fc" else x.copy()


def check_values(program, wrap, place):
    reference, ours = program.function(np), wrap(program.function(xp))
    noise, tolerance = (1e-6, 1e-3) if program.is_single else (1e-13, 1e-9)
    for call in range(2):
        arrays = program.arguments(call)
        with quietly():
            expected = reference(*[x.copy() for x in arrays])
            nearby = reference(*[nudged(x, noise) for x in arrays])
        if not all(is_close(a, b, tolerance / 4) for a, b in zip(nearby, expected, strict=True)):
            raise Unstable
        arguments = tensors(program, arrays, place)
        found = ours(*arguments)
        if wrap is not mapped:
            found, expected = found + arguments, expected + expected[: len(arrays)]
        for i, (a, b) in enumerate(zip(found, expected, strict=True)):
            assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {i} of call {call}"
            assert is_close(a.numpy(), b, tolerance), f"result {i} of call {call}:\n{a}\nis not\n{b}"


def check_bits(program, wrap, place):
    f = program.function(xp)
    wrapped = wrap(f)
    for call in range(2):
        layouts = random.Random(program.seed + call).choices(list(LAYOUTS.values()), k=2)
        found, expected = ([lay(x) for lay, x in zip(layouts, program.arguments(call), strict=True)] for _ in range(2))
        for a, b in zip(wrapped(*found) + found, f(*expected) + expected, strict=True):
            np.testing.assert_array_equal(a.numpy(), b.numpy(), strict=True)


def scalar(f):
    def total(*args):
        results = [x for x in on_copies(f)(*args) if x.dtype.kind in "fc"]
        weights = [sample(x.shape, np.result_type(x.dtype, float), i) for i, x in enumerate(results)]
        return sum((x * w).sum().real for x, w in zip(results, weights, strict=True))

    return total


# Each gives the derivative of a scalar function along a direction.
def reverse(inside=plain, outside=plain):
    def slope(f, args, direction):
        gradients = outside(eager.grad(inside(f), (0, 1)))(*args)
        assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in args]
        return sum((g * d).sum() for g, d in zip(gradients, direction, strict=True))

    return slope


def forward(inside=plain, outside=plain):
    return lambda f, args, direction: outside(lambda x, d: eager.jvp(inside(f), x, d)[1])(tuple(args), tuple(direction))


def second(outer, inner):
    return lambda f, args, direction: outer(lambda *args: inner(f, args, direction), args, direction)


def mapped_scalar(f):
    return lambda *args: mapped(lambda *args: [f(*args)])(*args)[0]


def check_slope(program, slope, place, order=1):
    arrays = program.arguments()
    direction = [sample(x.shape, x.dtype, 50 + i, -1, 1) for i, x in enumerate(arrays)]
    reference = scalar(program.function(np, single=np.float64))

    def at(step):
        return reference(*[x.astype(float) + step * d.astype(float) for x, d in zip(arrays, direction, strict=True)])

    # One-sided differences of second order. They agree unless there is a kink nearby.
    step, weights = (1e-6, [-1.5, 2, -0.5]) if order == 1 else (1e-4, [2, -5, 4, -1])
    with quietly():
        left, right = (sum(w * at(k * h) for k, w in enumerate(weights)) / h**order for h in (-step, step))
    tolerance = 3e-3 if program.is_single or order == 2 else 1e-5
    if not is_close(left, right, tolerance / 4):
        raise Unstable
    found = slope(scalar(program.function(xp)), tensors(program, arrays, place), tensors(program, direction, place))
    assert is_close(found.item(), (left + right) / 2, tolerance), f"{found} is not {(left + right) / 2}"


def check_curvature(program, slope, place):
    check_slope(program, slope, place, order=2)


def failure(check, program):
    try:
        with quietly():
            program.function(np)(*program.arguments())
    except Exception:
        return None  # a line that it needs has been dropped
    try:
        check(program)
    except Unstable:
        return None
    except Exception as error:
        return error


def shortest(check, program, error):
    for i in reversed(range(len(program.lines))):
        if type(found := failure(check, program.without(i))) is type(error):
            program, error = program.without(i), found
    return program, error


# The check and its arguments, options for the generator, and the number of programs: by default, and with --full.
RUNS = {
    "eager": (check_values, plain, laid_out, {}, 20, 900),
    "eager, large": (check_values, plain, laid_out, {"sizes": LARGE}, 2, 60),
    "eager, shared": (check_values, plain, shared, {}, 5, 180),
    "fuse": (check_values, eager.fuse, laid_out, {}, 10, 600),
    "fuse, large": (check_values, eager.fuse, laid_out, {"sizes": LARGE}, 2, 60),
    "fuse, shared": (check_values, eager.fuse, shared, {}, 5, 180),
    "fuse, with reads": (check_values, eager.fuse, laid_out, {"families": BRANCHING, "length": 25}, 5, 240),
    "jit": (check_values, eager.jit, laid_out, {}, 10, 600),
    "jit, large": (check_values, eager.jit, laid_out, {"sizes": LARGE}, 2, 60),
    "jit, shared": (check_values, eager.jit, shared, {}, 5, 180),
    "jit, long": (check_values, eager.jit, laid_out, {"length": 40}, 1, 120),
    "jit, mixed": (check_values, eager.jit, laid_out, {"dtypes": ["f4", "c16", "i8"]}, 5, 240),
    "vmap": (check_values, mapped, laid_out, {}, 5, 300),
    "sharded": (check_values, plain, sharded, {}, 8, 360),
    "sharded, large": (check_values, plain, sharded, {"sizes": LARGE}, 1, 30),
    "sharded fuse": (check_values, eager.fuse, sharded, {}, 3, 120),
    "sharded jit": (check_values, eager.jit, sharded, {}, 3, 120),
    "OpenCL": (check_values, there(plain), on_device, {"dtypes": ["f4"], "length": 6}, 1, 24),
    "OpenCL jit": (check_values, there(eager.jit), on_device, {"dtypes": ["f4"], "length": 6}, 0, 6),
    "bits of fuse": (check_bits, eager.fuse, None, {"families": EXACT, "length": 25, "sizes": (4, 4, 130)}, 5, 120),
    "bits of jit": (check_bits, eager.jit, None, {"families": EXACT, "length": 25, "sizes": (4, 4, 130)}, 5, 120),
    "reverse": (check_slope, reverse(), laid_out, {}, 10, 600),
    "reverse, large": (check_slope, reverse(), laid_out, {"sizes": LARGE}, 1, 30),
    "forward": (check_slope, forward(), laid_out, {}, 5, 300),
    "reverse of vmap": (check_slope, reverse(mapped_scalar), laid_out, {}, 3, 180),
    "vmap of reverse": (check_slope, reverse(outside=mapped), laid_out, {}, 3, 180),
    "forward of vmap": (check_slope, forward(mapped_scalar), laid_out, {}, 3, 120),
    "reverse of checkpoint": (check_slope, reverse(eager.checkpoint), laid_out, {}, 3, 180),
    "forward of checkpoint": (check_slope, forward(eager.checkpoint), laid_out, {}, 2, 60),
    "fuse of reverse": (check_slope, reverse(outside=eager.fuse), laid_out, {}, 3, 180),
    "jit of reverse": (check_slope, reverse(outside=eager.jit), laid_out, {}, 3, 180),
    "jit of forward": (check_slope, forward(outside=eager.jit), laid_out, {}, 2, 60),
    "reverse of jit": (check_slope, reverse(eager.jit), laid_out, {}, 3, 120),
    "sharded reverse": (check_slope, reverse(), sharded, {}, 3, 180),
    "sharded forward": (check_slope, forward(), sharded, {}, 2, 60),
    "OpenCL reverse": (check_slope, reverse(there(plain)), on_device, {"dtypes": ["f4"], "length": 6}, 0, 6),
    "forward of reverse": (check_curvature, second(forward(), reverse()), laid_out, {}, 3, 120),
    "reverse of reverse": (check_curvature, second(reverse(), reverse()), laid_out, {}, 3, 120),
}


@pytest.mark.parametrize("name", RUNS)
def test_random_programs(name, full):
    check, wrap, place, options, short, long = RUNS[name]
    first, count, unstable = 10_000 * list(RUNS).index(name), long if full else short, 0
    for seed in range(first, first + count):
        program = generate(seed, **options)
        try:
            check(program, wrap, place)
        except Unstable:
            unstable += 1
        except Exception as error:
            program, cause = shortest(lambda program: check(program, wrap, place), program, error)
            raise AssertionError(f"this program fails in the run {name!r}:\n\n{program}") from cause
    print(f"{name}: {count - unstable} programs compared, {unstable} unstable")
    assert unstable <= 1 + count // 5
