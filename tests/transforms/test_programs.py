"""Random programs give NumPy's values and the derivatives of finite differences, with and without shortcuts.

``--full`` runs many more, and ``python tests/support/programs.py`` as many as you like. A failure prints a shrunk
program.
"""

from dataclasses import replace

import pytest
from devices import DEVICE
from program_generator import Recipe, generate
from program_statements import EVERYTHING, READS, WITHOUT_SUMS
from program_transforms import EAGER_NAMES, TRANSFORMS
from programs import Tally, assert_programs_agree, laid_out, report

import eager
from eager import distributed as dist

LARGE = (3, 37, 130, 257)  # past the sizes at which kernels tile, release the GIL and use threads
MESHES = [dist.ProcessMesh(range(2)), dist.ProcessMesh(range(3)), dist.ProcessMesh([[0, 1], [2, 3]])]


def shared(arrays, rng):
    return list(map(eager.asarray, arrays))


def sharded(arrays, rng):
    mesh = rng.choice(MESHES)

    def placement(x):
        return rng.choice([dist.Replicate(), dist.Partial(), *map(dist.Shard, [*range(x.ndim)] * 2)])

    return [dist.shard_tensor(x, mesh, [placement(x) for _ in mesh.shape]) for x in arrays]


def one_function(*stacks, length=14, dtypes=(("f8",), ("f8",), ("f4", "f8")), **options):
    """Longer functions with none inside them. A stack is the names of its transforms, outermost first."""
    return Recipe(outermost=[stack.split() for stack in stacks], length=length, depth=1, dtypes=dtypes, **options)


PLANS = ("fuse", "jit")
FIRST_ORDER = (
    "grad",
    "jvp",
    "grad vmap",
    "vmap grad",
    "jvp vmap",
    "grad checkpoint",
    "fuse grad",
    "jit grad",
    "grad jit",
)

# The programs, where their arguments are, and how many run: by default, and with --full.
RUNS = {
    "plain": (one_function(""), laid_out, 20, 900),
    "plans": (one_function(*PLANS), laid_out, 20, 1200),
    "long plans": (one_function(*PLANS, length=40), laid_out, 4, 200),
    "plans of mixed dtypes": (one_function(*PLANS, dtypes=[("f4", "c16", "i8")]), laid_out, 10, 300),
    "plans without sums": (
        one_function(*PLANS, families=WITHOUT_SUMS, length=25, sizes=(4, 4, 130)),
        laid_out,
        10,
        300,
    ),
    "fuse with reads": (one_function("fuse", families=(*EVERYTHING, READS, READS), length=25), laid_out, 5, 240),
    "first derivatives": (one_function(*FIRST_ORDER), laid_out, 40, 2000),
    "second derivatives": (one_function("jvp grad", "grad grad", "vjp jvp", dtypes=[("f8",)]), laid_out, 6, 300),
    "large": (one_function("", *PLANS, "grad", sizes=LARGE), laid_out, 6, 120),
    "shared with NumPy": (Recipe(transforms=[*PLANS, "checkpoint"], outermost=[(), (None,)]), shared, 20, 600),
    "sharded": (one_function("", "", *PLANS, "grad", "jvp"), sharded, 20, 900),
    "sharded and large": (one_function("", sizes=LARGE), sharded, 2, 30),
    "sharded and nested": (Recipe(), sharded, 10, 300),
}


def test_programs_with_transforms_inside_them_agree_with_numpy(full):
    count = 10_000 if full else 600
    tally = assert_programs_agree(Recipe(), range(count))
    assert tally.outcomes["to the bit"] > 0.9 * count
    assert {name for stack in tally.stacks for name in stack} == set(TRANSFORMS)


@pytest.mark.parametrize("name", RUNS)
def test_programs_of_each_kind_agree_with_numpy(name, full):
    recipe, place, short, long = RUNS[name]
    first = 10_000 * list(RUNS).index(name)
    assert_programs_agree(recipe, range(first, first + (long if full else short)), place)


@pytest.mark.parametrize(("stack", "long"), [("", 24), ("jit", 6), ("grad", 6)], ids=["plain", "jit", "grad"])
def test_programs_on_a_device_agree_with_numpy(stack, long, full):
    with eager.default_device(DEVICE):
        assert_programs_agree(one_function(stack, length=4, dtypes=[("f4",)]), range(long if full else 1))


def test_a_seed_names_one_program():
    first, again, other = (str(generate(seed, Recipe())) for seed in (1, 1, 2))
    assert first == again != other


def test_a_wrong_gradient_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(EAGER_NAMES, "checkpoint", lambda f: lambda *args: f(*eager.stop_gradient(args)))
    tally = Tally()
    for seed in range(5):
        tally.run(generate(seed, one_function("grad checkpoint")))
    program, error = tally.failures[0]
    shown = report(program, laid_out, error)
    assert "@checkpoint" in shown and "differs from NumPy's" in shown
    assert shown.count("\n    ") <= 7 < len(program.lines)


def test_a_kink_is_counted_as_unstable_and_not_as_checked():
    lines = ("@grad(0)", "def f(p):", "    return [abs(p)]", "return f(x0 * 0)")
    tally = Tally()
    tally.run(replace(generate(0, one_function("grad", dtypes=[("f8",)])), lines=lines))
    assert tally.outcomes["unstable"] == 1 and not tally.is_convincing(1)
