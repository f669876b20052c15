"""Random array programs with transforms, branches and loops inside them, as source that NumPy and eager both run.

Each statement is tried once on NumPy as it is drawn, which rejects those that make no sense and gives the shape of the
result. The generator tracks which variables may overlap, and so keeps to the manual's rules for writes.
"""

import itertools
import math
import random
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import program_control as control
from helpers import sample
from program_statements import EVERYTHING, LINKS, VIEWS, Fields, Unsuitable, Variable, pick
from program_transforms import CUSTOM_RULES, DERIVATIVES, FORMS, constant, example_results, numpy_names

# Each is drawn as often as it is listed.
MIXED_TRANSFORMS = (
    *["vmap"] * 8,
    *["jit"] * 4,
    *["grad"] * 5,
    *["fuse", "checkpoint", "vjp", "jvp"] * 2,
    *["jacrev", "jacfwd", *CUSTOM_RULES],
)
_NUMPY = numpy_names()
_sample = cache(sample)


@dataclass(frozen=True)
class Recipe:
    """What programs to draw."""

    families: Sequence = EVERYTHING
    transforms: Sequence = MIXED_TRANSFORMS
    # The main function's transforms are one of these. None stands for any of `transforms`.
    outermost: Sequence = (
        (),
        (None,),
        (None,),
        (None, None),
        (None, None, None),
        ("grad",),
        ("grad", None),
        (None, "grad"),
    )
    length: int = 7  # the most statements in the main function
    depth: int = 3  # the most functions inside one another
    control: float = 0.5  # the share of programs that have branches or loops
    nesting: int = 3  # the most of those inside one another
    sizes: Sequence = (1, 2, 2, 3, 3, 3, 4)
    dtypes: Sequence = (("f8",), ("f8",), ("f8",), ("f8", "c16"), ("f8", "c16"), ("f4", "f8"), ("f4", "c16", "i8"))


@dataclass(frozen=True)
class Program:
    seed: int
    inputs: tuple  # the shape and dtype of x0, x1, ...
    lines: tuple
    order: int  # the most derivatives inside one another
    has_sums: bool
    may_be_refused: bool  # it may write an argument or a carry that it also reaches another way

    @cached_property
    def source(self):
        parameters = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        return "\n    ".join([f"def program({parameters}):", *self.lines])

    @cached_property
    def _code(self):
        return compile(self.source, f"<program {self.seed}>", "exec")

    def __str__(self):
        arguments = ", ".join(f"sample({shape}, {dtype!r}, {i})" for i, (shape, dtype) in enumerate(self.inputs))
        return f"{self.source}\n\nprogram({arguments})"

    def function(self, names):
        namespace = dict(names)
        exec(self._code, namespace)
        return namespace.pop("program")

    def arguments(self):
        return [_sample(shape, dtype, i).copy() for i, (shape, dtype) in enumerate(self.inputs)]

    @property
    def is_single(self):
        return "single" in self.source or any(dtype == "f4" for _, dtype in self.inputs)

    @cached_property
    def stacks(self):
        """The transforms of each function, outermost first."""
        runs = itertools.groupby(map(str.strip, self.lines), lambda line: line.startswith("@"))
        return [tuple(line[1:].partition("(")[0] for line in run) for decorates, run in runs if decorates]

    @cached_property
    def forms(self):
        """The kinds of branch and loop in it, and "nested" if one is anywhere inside the function of another."""
        found, enclosing = set(), []
        for line in self.lines:
            text = line.lstrip()
            del enclosing[(len(line) - len(text)) // 4 :]
            if text.startswith("def "):
                enclosing.append(text.startswith("def b"))
            elif (called := re.match(r"r\d+ = (\w+)", text)) and called[1] in FORMS:
                found |= {called[1], "nested"} if any(enclosing) else {called[1]}
        return found


@dataclass
class _Draft:
    """What all the functions of a program share while it is drawn."""

    recipe: Recipe
    rng: random.Random
    dtypes: Sequence
    largest: int
    highest_order: int  # finite differences lose digits with each order
    has_control: bool
    order: int = 0
    has_sums: bool = False
    may_be_refused: bool = False
    written_in_forms: set = field(default_factory=set)  # memories
    counter: itertools.count = field(default_factory=itertools.count)

    def name(self, letter):
        return f"{letter}{next(self.counter)}"


@dataclass(frozen=True)
class _Layer:
    """One transform of a function."""

    name: str
    lent: tuple = ()  # the arguments that it maps or differentiates, which the function gets stand-ins for
    in_axes: tuple = ()
    out_axis: int = 0
    size: int = 0

    def __str__(self):
        if self.name == "vmap":
            return f"@vmap({self.in_axes}, {self.out_axis})"
        return f"@{self.name}({', '.join(map(str, self.lent))})" if self.lent else f"@{self.name}"

    def parameters(self, arguments):
        if self.name != "vmap":
            return arguments
        pairs = zip(arguments, self.in_axes, strict=True)
        return [x if axis is None else x[(slice(None),) * axis + (0,)] for x, axis in pairs]

    def results(self, returned):
        if self.name == "vmap":
            return [np.stack([x] * self.size, self.out_axis) for x in returned]
        return example_results(self.name, returned) if self.name in DERIVATIVES else returned

    def lets_write(self, position):
        """Whether the function may write this argument, or with None an outer variable."""
        if self.name == "vmap":
            return position in self.lent
        return self.name != "jacfwd" and self.name not in CUSTOM_RULES


def _is_inexact(x):
    return type(x) is float or x.dtype.kind in "fc"


def _draw_layer(rng, name, arguments):
    if name in DERIVATIVES:
        inexact = [i for i, x in enumerate(arguments) if _is_inexact(x)]
        return _Layer(name, tuple(i for i in inexact if rng.random() < 0.75) or (pick(rng, inexact),))
    if name != "vmap":
        return _Layer(name)
    shapes = [getattr(x, "shape", ()) for x in arguments]
    leader = pick(rng, [i for i, shape in enumerate(shapes) if shape and min(shape)])
    size = rng.choice(shapes[leader])

    def axis_of(i):
        axes = [axis for axis, length in enumerate(shapes[i]) if length == size]
        return rng.choice(axes) if axes and (i == leader or rng.random() < 0.4) else None

    in_axes = tuple(map(axis_of, range(len(shapes))))
    lent = tuple(i for i, axis in enumerate(in_axes) if axis is not None)
    return _Layer(name, lent, in_axes, rng.choice([0, 0, -1]), size)


@dataclass(frozen=True)
class _Function:
    name: str
    arguments: list
    results: list


class _Body:
    """The statements of one function."""

    def __init__(self, draft, outer, parameters, transforms=(), depth=0, nesting=0, counters=()):
        self.draft, self.rng = draft, draft.rng
        self.transforms, self.depth = transforms, depth  # all those that it runs under
        self.nesting, self.counters = nesting, counters  # of the branches and loops around it
        self.variables, self.outer_count = [*outer, *parameters], len(outer)
        self.namespace = _NUMPY | {each.name: each.example for each in self.variables}
        self.namespace |= {each.name: each.low for each in counters}
        self.lines, self.repeatable = [], []

    def inside(self, outer, counter=None, transforms=()):
        """The body of a branch or a loop."""
        counters = (*self.counters, counter) if counter else self.counters
        return _Body(self.draft, outer, [], self.transforms + transforms, self.depth, self.nesting + 1, counters)

    def wants_form(self, count):
        """Whether the next of `count` statements is a branch or a loop. The main function has at least one."""
        if not self.draft.has_control or self.nesting >= self.draft.recipe.nesting:
            return False
        if self.depth == 1 and not self.nesting and not any(line.startswith("def b") for line in self.lines):
            return self.rng.random() < 1 / count
        return self.rng.random() < (0.16 / self.nesting if self.nesting else 0.2 if self.depth > 1 else 0.04)

    def fill(self, count):
        families = (*self.draft.recipe.families, *control.BODY_FAMILIES * bool(self.nesting))
        rate = 0.15 if self.draft.has_control else 0.25  # of transformed functions
        while count:
            chance = self.rng.random()
            try:
                if self.wants_form(count):
                    control.add_form(self)
                elif 0 < self.depth < self.draft.recipe.depth and chance < rate / (self.depth + self.nesting / 2):
                    self.keep(
                        self.define(self.draw_stack([None] * self.rng.choice([1, 1, 1, 2])), self.rng.randint(1, 4))
                    )
                elif chance > 0.75 and self.repeatable:
                    self.keep(self.call_again(self.repeatable.pop()))
                else:
                    self.statement(self.rng.choice(families))
                count -= 1
            except Unsuitable:
                pass

    def add(self, variable):
        self.variables.append(variable)
        self.namespace[variable.name] = variable.example
        return variable

    def tensors(self, kinds="biufc"):
        return [each for each in self.variables if each.is_tensor and each.example.dtype.kind in kinds]

    # Statements.

    def statement(self, family, subject=None):
        if family.reads_data and {"jit", "vmap"} & set(self.transforms):
            raise Unsuitable
        kinds, template = family.draw(self.rng)
        subject = subject or self.draw_subject(family, kinds)
        is_local = not any(each is subject for each in self.variables[: self.outer_count])
        if not self.draft.has_control:
            fields = Fields(self.rng, subject, self.variables, kinds, self.draft.dtypes, is_local)
        elif control.is_too_slow(family, subject):
            raise Unsuitable
        else:
            fields = control.ControlFields(self, subject, self.variables, kinds, is_local)
        try:
            text = template.format_map(fields)
            example = (exec if family.effect == "write" else eval)(text, self.namespace)
        except (ValueError, TypeError, IndexError, ZeroDivisionError, Warning):
            raise Unsuitable from None
        self.draft.has_sums |= family.has_sums
        if family.effect == "write":
            if self.nesting:
                self.draft.written_in_forms.add(subject.memory)
            return self.lines.append(text)
        if example.size > self.draft.largest or example.ndim > 4 or not (abs(example) < 100).all():
            raise Unsuitable
        name = self.draft.name("v")
        if family.effect == "view":
            self.lines.append(f"{name} = {text}")
            return self.add(replace(subject, name=name, example=example))
        self.lines.append(f"{name} = new({text})")
        return self.add(Variable(name, example.copy(), name))

    def draw_subject(self, family, kinds):
        candidates = self.tensors(kinds)
        if family.effect == "write":
            # A scalar's flags say that it is read-only.
            candidates = [each for each in candidates if each.is_writable and each.example.flags.writeable]
        return pick(self.rng, [each for each in candidates if each.example.ndim or self.rng.random() < 0.2])

    # Inner functions.

    def draw_stack(self, outline):
        transforms = self.draft.recipe.transforms
        if self.draft.has_control:  # only these two hide the data that decide
            transforms = (*transforms, *(name for name in transforms if name in ("vmap", "jit")))
        stack = tuple(name or self.rng.choice(transforms) for name in outline)
        if sum(name in DERIVATIVES for name in self.transforms + stack) > self.draft.highest_order:
            raise Unsuitable
        if "jacfwd" in stack and self.draft.largest > 4000:  # a tangent for each element would take gigabytes
            raise Unsuitable
        return stack

    def draw_arguments(self, stack):
        """The first is a tensor, so that the results are. The others may overlap it, or be NumPy's or Python's."""
        is_custom = any(name in CUSTOM_RULES for name in stack)
        tensors = self.tensors("fc" if is_custom else "biufc")
        arguments = [pick(self.rng, tensors)]
        for _ in range(self.rng.choice([0, 1, 1, 1, 2])):
            chance = self.rng.random()
            if chance < 0.25:
                arguments.append(self.statement(self.rng.choice([VIEWS, LINKS]), arguments[0]))
            elif chance < 0.75 or is_custom:
                arguments.append(pick(self.rng, tensors))
            elif chance < 0.9:
                number = round(self.rng.randrange(-100, 200) / 100 + 0.0037, 4)
                arguments.append(Variable(repr(number), number, self.draft.name("k"), False, False))
            else:
                name, shape = self.draft.name("c"), arguments[0].example.shape or (2,)
                self.lines.append(f"{name} = constant({shape})")
                arguments += [Variable(name, constant(shape), name, False, False, True)] * self.rng.randint(1, 2)
        return arguments

    def permissions(self, layers, arguments):
        """The outer variables that a function sees, and for each argument whether it may write it.

        An argument that is lent is written only where nothing else reaches its memory, except in a program that
        `may_be_refused`.
        """
        outer = [] if any(layer.name in CUSTOM_RULES for layer in layers) else self.variables
        if not all(layer.lets_write(None) for layer in layers):
            outer = [replace(each, is_writable=False) for each in outer]
        lent = sorted({i for layer in layers for i in layer.lent})
        lent_memory = {arguments[i].memory for i in lent}
        writable = [each.is_writable and each.memory not in lent_memory for each in arguments]
        outer = [replace(each, is_writable=False) if each.memory in lent_memory else each for each in outer]
        for i in lent:
            argument = arguments[i]
            if not _can_be_written(argument, layers[0], i):
                continue
            is_alone = sum(each.memory == argument.memory for each in arguments) == 1
            if is_alone and self.rng.random() < 0.6:
                writable[i] = True
                outer = [each for each in outer if each.memory != argument.memory]
            elif self.rng.random() < (0.04 if argument.is_tensor else 0.7):
                writable[i] = self.draft.may_be_refused = True
        return outer, [may and all(layer.lets_write(i) for layer in layers) for i, may in enumerate(writable)]

    def define(self, stack, length):
        """Adds a transformed function and a call of it, and gives the name of the call's list and its results."""
        arguments = self.draw_arguments(stack)
        examples, layers = [each.example for each in arguments], []
        for name in stack:
            layers.append(_draw_layer(self.rng, name, examples))
            examples = layers[-1].parameters(examples)
        if self.draft.has_control and any(map(control.has_too_many_examples, layers)):
            raise Unsuitable
        outer, writable = self.permissions(layers, arguments)
        parameters = []
        for i, (argument, example) in enumerate(zip(arguments, examples, strict=True)):
            becomes_tensor = "jit" in stack or any(i in layer.lent for layer in layers)
            is_tensor = argument.is_tensor or (becomes_tensor and type(example) is not float)
            name = self.draft.name("p" if is_tensor else "k")
            parameters.append(
                replace(argument, name=name, example=example, is_writable=writable[i], is_tensor=is_tensor)
            )

        counters = () if any(name in CUSTOM_RULES for name in stack) else self.counters
        body = _Body(self.draft, outer, parameters, self.transforms + stack, self.depth + 1, self.nesting, counters)
        body.fill(length)
        function = _Function(self.draft.name("f"), arguments, self.results_of(layers, body.finish()))
        header = f"def {function.name}({', '.join(each.name for each in parameters)}):"
        self.lines += [*map(str, layers), header, *(f"    {line}" for line in body.lines)]
        self.draft.order = max(self.draft.order, sum(name in DERIVATIVES for name in body.transforms))
        # NumPy sees a write to a differentiated ndarray, and eager keeps it private.
        is_private = any(may and not each.is_tensor for may, each in zip(writable, arguments, strict=True))
        if "jit" in stack and not is_private:
            self.repeatable.append(function)
        return self.call(function, [each.name for each in arguments])

    def finish(self):
        """Returns some variables. The others are dead or temporary, which plans and tapes treat differently."""
        last = self.tensors("fc")[-1:]
        if not last:
            raise Unsuitable
        mentions = Counter(re.findall(r"\w+", " ".join(self.lines)))
        others = [each for each in self.variables[self.outer_count :] if each.is_tensor and each is not last[0]]

        def chance(variable):
            # One that nothing uses would be checked by nothing, and so might a write in a branch or a loop.
            return 0.7 if mentions[variable.name] == 1 or variable.memory in self.draft.written_in_forms else 0.35

        returned = last + [each for each in others if self.rng.random() < chance(each)]
        self.lines.append(f"return [{', '.join(each.name for each in returned)}]")
        return returned

    def results_of(self, layers, returned):
        if all(layer.name in ("fuse", "checkpoint") for layer in layers):
            return returned  # these two hand on the function's own tensors
        examples = [each.example for each in returned]
        for layer in reversed(layers):
            examples = layer.results(examples)
        return [Variable("", example.copy(), self.draft.name("m")) for example in examples]

    def call(self, function, arguments):
        name = self.draft.name("r")
        self.lines.append(f"{name} = {function.name}({', '.join(arguments)})")
        return name, function.results

    def call_again(self, function):
        """With other data, and with fewer of the arguments overlapping."""

        def varied(argument):
            if not argument.is_tensor or self.rng.random() < 0.4:
                return argument.name
            return f"xp.flip({argument.name}).copy()" if argument.example.ndim else f"{argument.name}.copy()"

        return self.call(function, map(varied, function.arguments))

    def keep(self, call):
        name, results = call
        for i in dict.fromkeys([self.rng.choice([0, self.rng.randrange(len(results))]), len(results) - 1]):
            variable = self.add(replace(results[i], name=self.draft.name("v")))
            self.lines.append(f"{variable.name} = {name}[{i if i < len(results) - 1 else -1}]")


def _can_be_written(argument, outermost, position):
    if argument.is_tensor:
        return argument.is_writable and argument.example.flags.writeable and not argument.from_ndarray
    # Only a differentiated ndarray can take whatever is written, since the write stays private.
    return type(argument.example) is np.ndarray and outermost.name in DERIVATIVES and position in outermost.lent


def generate(seed, recipe):
    rng = random.Random(seed)
    has_control = random.Random(f"control {seed}").random() < recipe.control
    with warnings.catch_warnings(action="error"):
        while True:
            try:
                return _draw_program(seed, recipe, rng, has_control)
            except Unsuitable:
                pass


def _draw_program(seed, recipe, rng, has_control):
    dtypes = rng.choice(recipe.dtypes)
    m, n, k = rng.choices(recipe.sizes, k=3)
    shapes = [(m, n), rng.choice([(m, n), (n, m), (n,), (min(k, 3), m, n)])]
    shapes = control.draw_shapes(rng, shapes) if has_control else shapes
    inputs = tuple((shape, rng.choice(dtypes)) for shape in shapes)
    largest, highest_order = 100 + 4 * max(map(math.prod, shapes)), 1 if "f4" in dtypes else 2
    draft = _Draft(recipe, rng, dtypes, largest, highest_order, has_control)
    variables = [Variable(f"x{i}", _sample(*each, i).copy(), f"x{i}") for i, each in enumerate(inputs)]

    top = _Body(draft, [], variables)
    top.fill(rng.choice([0, 0, 1, 2]))
    stack = top.draw_stack(rng.choice(recipe.outermost))
    length = rng.randint(recipe.length // 2, recipe.length)
    calls = [top.define(stack, (length + 1) // 2 if has_control else length), *map(top.call_again, top.repeatable)]
    lines = (*top.lines, f"return [{', '.join(f'*{name}' for name, _ in calls)}, x0, x1]")
    return Program(seed, inputs, lines, draft.order, draft.has_sums or draft.order > 0, draft.may_be_refused)
