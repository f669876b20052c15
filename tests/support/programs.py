"""Checks random programs against NumPy and finite differences, and eager's shortcuts against its general route.

    python tests/support/programs.py --count 100000 --first 0

A seed names a program. One that fails is shrunk, and printed in the names of `program_transforms.py`.
"""

import argparse
import random
import re
import sys
import time
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from helpers import LAYOUTS, quietly, sample
from program_generator import Recipe, generate
from program_transforms import EAGER_NAMES, FORMS, TRANSFORMS, UNFUSED_NAMES, numpy_names

import eager
from eager._core.shortcuts import general_route

# By the order of the program's derivatives.
STEPS = (0, 2e-6, 5e-5)
TOLERANCES = (1e-9, 1e-6, 1e-4)
SINGLE_TOLERANCE = 2e-3

REFUSAL = re.compile(
    "reaches another way|shares memory with another array|also names as another array"
    "|shares its elements with another tensor"
)


class Unstable(Exception):
    """Rounding, a kink or a tie in a predicate decides the result, so NumPy is no reference."""


class Refused(Exception):
    """The program writes an argument or a carry that it also reaches another way, and eager has said so."""


class Mismatch(AssertionError):
    """Its message is a kind of fault, a colon, and the details."""


def laid_out(arrays, rng):
    # The copy is a root in C order, as NumPy's argument is, whatever the strides of its memory.
    return [eager.array(rng.choice(list(LAYOUTS.values()))(x)) for x in arrays]


def on_eager(program, place, names=EAGER_NAMES):
    arguments = place(program.arguments(), random.Random(program.seed))
    try:
        with warnings.catch_warnings(action="error"):
            return [x.numpy() for x in program.function(names)(*arguments)]
    except (ValueError, eager.EagerWarning) as error:
        if program.may_be_refused and REFUSAL.search(str(error)):
            raise Refused from error
        if "the matrix has repeated values" in str(error):
            raise Unstable from error
        raise


def _on_numpy(program, stride=1.0, variation=0):
    """In double precision. A `variation` moves the arguments by about as much as rounding might."""
    arguments = [x.astype(float) if x.dtype.kind == "f" else x for x in program.arguments()]
    for x in arguments:
        if variation and x.dtype.kind in "fc":
            x *= 1 + (1e-6 if program.is_single else 1e-13) * sample(x.shape, x.dtype, variation)
    with quietly():
        return program.function(numpy_names(stride * STEPS[program.order], single=np.float64))(*arguments)


def _in_own_dtypes(program):
    with quietly():
        return program.function(numpy_names(step=1e-2))(*program.arguments())


def _is_close(found, expected, tolerance):
    scale = max(1, np.abs(expected).max(initial=0))
    return np.abs(np.subtract(found, expected, dtype=complex)).max(initial=0) <= tolerance * scale


def _is_stable(program, expected, tolerance):
    others = [_on_numpy(program, stride, i + 1) for i, stride in enumerate([-1, 0.5, -0.5, 2, -2, 1] * 2)]
    if program.is_single and not program.order:
        others.append(_in_own_dtypes(program))
    return all(_is_close(a, b, tolerance / 4) for other in others for a, b in zip(other, expected, strict=True))


def _shown(x):
    return f"{x.dtype}{list(x.shape)} {x.ravel()[:24].tolist()}{'...' * (x.size > 24)}"


def _compare(kind, found, expected, agree):
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        if not agree(a, b):
            raise Mismatch(f"{kind}: result {i} is\n{_shown(a)}, and not\n{_shown(b)}")


def _same_type(a, b):
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def _same_bits(a, b):
    return _same_type(a, b) and a.tobytes() == b.tobytes()


def check(program, place=laid_out):
    """Raises unless eager runs the program as NumPy does, on both routes. Says how well the two routes agree."""
    expected = _on_numpy(program)
    if not all((abs(x) < 1e6).all() for x in expected):
        raise Unstable

    def tolerance(order):
        return SINGLE_TOLERANCE if program.is_single else TOLERANCES[order]

    def compare_roughly(kind, found, reference, order):
        try:
            _compare(kind, found, reference, partial(_is_close, tolerance=tolerance(order)))
        except Mismatch:
            if _is_stable(program, expected, tolerance(program.order)):
                raise
            raise Unstable from None

    found = on_eager(program, place)
    _compare(
        "a type differs from NumPy's", found, _in_own_dtypes(program) if program.is_single else expected, _same_type
    )
    compare_roughly("a value differs from NumPy's", found, expected, program.order)
    with general_route():
        general = on_eager(program, place)
    is_fused = any(name in ("jit", "fuse") for stack in program.stacks for name in stack)
    if program.has_sums and not all(map(_same_bits, found, general)):
        # A plan may regroup a sum. So may donation, more rarely: sums follow the layout, which a donor hands on.
        _compare("a shortcut changes a type", found, general, _same_type)
        compare_roughly("a shortcut changes a value", found, general, 0)
        return "regrouped by a plan" if is_fused else "regrouped by layout"
    _compare("a shortcut changes bits", found, general, _same_bits)
    if is_fused and not program.has_sums:
        _compare("fusion changes bits", found, on_eager(program, place, UNFUSED_NAMES), _same_bits)
    return "to the bit"


def _kind(error):
    text = str(error).partition(":")[0] if isinstance(error, Mismatch) else re.sub(r"\(.*\)|\d+", "_", str(error))
    return f"{type(error).__name__}: {text[:100]}"


def _without(lines, i):
    """The lines apart from the statement at `i` and those that need what it defines.

    They are all kept if the function of a branch or a loop would lose its result.
    """
    gone, kept, skipped_body = set(), [], None
    for j, line in enumerate(lines):
        indent = line[: len(line) - len(line.lstrip())]
        if skipped_body and line.startswith(skipped_body):
            continue
        skipped_body = None
        if returned := re.fullmatch(r" *return \[(.*)\]", line):
            names = [name for name in returned[1].split(", ") if name.lstrip("*") not in gone]
            kept.append(f"{indent}return [{', '.join(names) or 'x0.copy()'}]")
        elif j != i and gone.isdisjoint(re.findall(r"\w+", line)):
            kept.append(line)
        elif line.lstrip().startswith("return"):
            return lines
        elif defined := re.match(r" *(?:def (\w+)|(\w+) = )", line):
            gone.add(defined[1] or defined[2])
            skipped_body = defined[1] and f"{indent} "
            while defined[1] and kept and kept[-1].lstrip().startswith("@"):
                kept.pop()
    return tuple(kept)


def _simpler_lines(line):
    if returned := re.fullmatch(r"( *return )\[(.*,.*)\]", line):
        names = returned[2].split(", ")
        for i in range(len(names)):
            yield f"{returned[1]}[{', '.join(names[:i] + names[i + 1 :])}]"
    elif assigned := re.fullmatch(r"( *v\d+ = )(?!\w+\.copy\(\)$)(.*)", line):
        for name in dict.fromkeys([*re.findall(r"\b[xpv]\d+\b", assigned[2]), "x0", "x1"]):
            yield f"{assigned[1]}{name}.copy()"
    elif decided := re.fullmatch(r"( *j\d+ = )(?![01]$).*", line):
        yield from (f"{decided[1]}1", f"{decided[1]}0")


def _simpler_versions(lines, i):
    """While anything is written, none of them makes two variables overlap, which could break the manual's rules."""
    writes = not all(re.match(r" *(@|def |return |\w+ = )", line) for line in lines)
    indent, text = re.fullmatch("( *)(.*)", lines[i]).groups()
    if writes and text.startswith("@") and text not in ("@fuse", "@checkpoint"):
        if text != "@copying":
            yield (*lines[:i], f"{indent}@copying", *lines[i + 1 :])
    elif not text.startswith("return") and (fewer := _without(lines, i)) != lines:
        yield fewer
    for line in _simpler_lines(lines[i]):
        yield (*lines[:i], line, *lines[i + 1 :])
    if not writes and (copied := re.fullmatch(r"(v\d+) = (\w+)\.copy\(\)", text)):
        yield tuple(re.sub(rf"\b{copied[1]}\b", copied[2], line) for line in lines[:i] + lines[i + 1 :])


def _failure(program, place):
    try:
        _on_numpy(program)
    except Exception:
        return None  # a line that it needs has been dropped
    try:
        check(program, place)
    except (Unstable, Refused):
        return None
    except Exception as error:
        return error


def shrink(program, place, error):
    """A program that fails in the same way, and from which nothing more can be dropped; and its error."""
    before = None
    while before != program.lines:
        before = program.lines
        for i in reversed(range(len(before))):
            for lines in _simpler_versions(program.lines, i) if i < len(program.lines) else ():
                found = _failure(simpler := replace(program, lines=lines), place)
                if found is not None and _kind(found) == _kind(error):
                    program, error = simpler, found
                    break
    return program, error


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    stacks: Counter = field(default_factory=Counter)  # of the checked programs' functions
    forms: Counter = field(default_factory=Counter)  # how many checked programs have each
    failures: list = field(default_factory=list)  # programs and their errors

    def run(self, program, place=laid_out):
        try:
            self.outcomes[check(program, place)] += 1
        except (Unstable, Refused) as reason:
            self.outcomes[type(reason).__name__.lower()] += 1
        except Exception as error:
            self.outcomes["failed"] += 1
            self.failures.append((program, error))
        else:
            self.outcomes["checked"] += 1
            self.stacks.update(set(program.stacks))
            self.forms.update([*program.forms, "any"] if program.forms else [])

    def is_convincing(self, count):
        """Whether nearly all of the programs were compared, and hardly any needed the excuse of their layout."""
        enough = self.outcomes["checked"] >= max(1, 0.9 * count - 1)
        return enough and self.outcomes["regrouped by layout"] <= 1 + count / 100

    def __str__(self):
        def counts(*names):
            return ", ".join(f"{self.outcomes[name]} {name}" for name in names)

        routes = counts("to the bit", "regrouped by a plan", "regrouped by layout")
        forms = ", ".join(f"{self.forms[name]} {name}" for name in (*FORMS, "nested"))
        return (
            f"{counts('checked')} (against the general route: {routes}; "
            f"{self.forms['any']} with control flow: {forms}), {counts('unstable', 'refused', 'failed')}"
        )


def report(program, place, error):
    program, error = shrink(program, place, error)
    return f"# seed {program.seed}\n{program}\n\n{type(error).__name__}: {error}\n"


def assert_programs_agree(recipe, seeds, place=laid_out):
    tally = Tally()
    for seed in seeds:
        tally.run(generate(seed, recipe), place)
        for program, error in tally.failures:
            raise AssertionError(f"this program fails:\n\n{report(program, place, error)}") from error
    assert tally.is_convincing(len(seeds)), tally
    return tally


def _print_stacks(stacks):
    print(f"\nChecked functions, in {len(stacks)} different stacks. A row is a transform; a column is one inside it.")
    print(" " * 16 + "".join(f"{name.replace('custom', 'c')[:7]:>8}" for name in ("any", *TRANSFORMS)))
    for outer in TRANSFORMS:
        within = [(stack[stack.index(outer) + 1 :], count) for stack, count in stacks.items() if outer in stack]
        counts = [sum(count for rest, count in within if inner in (None, *rest)) for inner in (None, *TRANSFORMS)]
        print(f"{outer:<16}" + "".join(f"{count:>8}" for count in counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000, help="how many programs to draw")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", type=int, default=3, help="how many failures of each kind to shrink and print")
    options = parser.parse_args()
    tally, kinds, start = Tally(), {}, time.process_time()
    for seed in range(options.first, options.first + options.count):
        tally.run(generate(seed, Recipe()))
        if tally.failures:
            program, error = tally.failures.pop()
            seeds = kinds.setdefault(_kind(error), [])
            seeds.append(seed)
            if len(seeds) <= options.show:
                print(report(program, laid_out, error), flush=True)
    _print_stacks(tally.stacks)
    print(f"\n{options.count} programs in {time.process_time() - start:.0f} s of CPU time: {tally}")
    for kind, seeds in kinds.items():
        print(f"{len(seeds)} of {kind}; seeds {', '.join(map(str, seeds[:20]))}")
    return 0 if not kinds and tally.is_convincing(options.count) else 1


if __name__ == "__main__":
    sys.exit(main())
