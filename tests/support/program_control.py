"""The branches and loops of random programs. Each adds its functions, a call, and variables for the results to a body.

Two limits of a recorded form shape them. A result that may be a strided view is copied at once. A carried array
and whatever overlaps it are not both in reach of a loop that writes either, unless the program `may_be_refused`.
"""

from dataclasses import dataclass, replace

import numpy as np
from program_statements import (
    ELEMENTWISE,
    LIBRARY,
    LINKS,
    LOOKUPS,
    PRODUCTS,
    WRITES,
    Fields,
    Unsuitable,
    Variable,
    pick,
)

MOST_TRIPS = 4
BODY_FAMILIES = (WRITES, WRITES, WRITES, LINKS, LINKS, LOOKUPS)  # besides the recipe's
_LONGEST_VMAP, _LONGEST_MATRIX = 5, 48


def draw_shapes(rng, shapes):
    """These or longer ones: recorded forms change their strategy at 32 and at 1,024 elements for each example."""
    chance = rng.random()
    if chance < 0.6:
        return shapes
    m, n = rng.randint(2, 4), rng.randint(33, 40) if chance < 0.95 else rng.randint(1025, 1100)
    return [rng.choice([(m, n), (m, n), (n, m)]), rng.choice([(m, n), (n,), (m, 3), (2, m, n)])]


def is_too_slow(family, subject):
    return family in (PRODUCTS, LIBRARY) and max(subject.example.shape, default=0) > _LONGEST_MATRIX


def has_too_many_examples(layer):
    return layer.size > _LONGEST_VMAP


@dataclass(frozen=True)
class LoopCounter:
    """An integer that is never outside `low` and `high`, both included."""

    name: str
    low: int
    high: int


class ControlFields(Fields):
    """Fields that also index at loop counters, and take slices of a fixed length from computed positions."""

    def __init__(self, body, subject, variables, kinds="biufc", is_local=False):
        super().__init__(body.rng, subject, variables, kinds, body.draft.dtypes, is_local)
        self.counters, self.new_name = body.counters, body.draft.name

    def _counter(self, chance):
        return self.rng.choice(self.counters) if self.counters and self.rng.random() < chance else None

    def number(self):
        counter = self._counter(0.5)
        return f"({counter.name} * 0.25 - 0.6)" if counter else super().number()

    def _computed_position(self, length):
        if not (counter := self._counter(0.65)):
            return super()._computed_position(length)
        shift = self.rng.choice([0, 0, 1, -1])
        text = f"({counter.name} + {shift})" if shift else counter.name
        return text if -length <= counter.low + shift and counter.high + shift < length else f"{text} % {length}", 0

    def _position_or_window(self, length):
        if length < 2 or self.rng.random() < 0.65:
            return self._computed_position(length)
        width, counter = self.rng.choice([2, 2, self.rng.randint(1, length)]), self._counter(0.65)
        if counter and counter.low >= 0 and counter.high + width <= length:
            return f"{counter.name}:{counter.name} + {width}", slice(width)
        starts, name = length - width + 1, self.new_name("j")
        start = f"{counter.name} % {starts}" if counter else super()._computed_position(starts)[0]
        return f"({name} := {start}):{name} + {width}", slice(width)

    def computed_slices(self):
        return self._index_with(self._position_or_window)

    def key(self):
        return self.computed_slices() if self.rng.random() < 0.4 else super().key()

    def integer(self, count):
        """One of `range(count)`."""
        counter = self._counter(0.25)
        return f"{counter.name} % {count}" if counter else super()._computed_position(count)[0]

    def predicate(self):
        a, threshold = self["a"], self.rng.choice([-0.437, 0.137, 0.137, 0.637])
        element = f"{a}[{', '.join(str(self.rng.randrange(n)) for n in self.x.shape)}]" if self.x.ndim else a
        options = [
            *[f"{element}.real {self.rng.choice('<>')} {threshold}"] * 4,
            f"{a}.real.sum() > {threshold}",
            f"({a}.real > 1.337).any()",
            f"{a}.reshape(-1)[-1:].real < {threshold}",
            f"{self.integer(2)} == 0",
            *(f"{each.name} % 2 == 1" for each in self.counters[-1:]),
            *(f"{name} > 0.437" for name in self.numbers[-1:]),
        ]
        return self.rng.choice(options)


class _Nest:
    """A way to hold some leaves: bare, or in tuples and dicts."""

    def __init__(self, rng, count):
        self.kind = rng.choice(["tuple", "dict", *["bare"] * 3 * (count == 1), *["both"] * (count > 1)])
        self.keys = "zamb"[:count]  # not in sorted order

    def around(self, leaves):
        if not leaves or self.kind == "bare":
            return leaves[0] if leaves else "None"
        entries = [f"{key!r}: {leaf}" for key, leaf in zip(self.keys, leaves, strict=True)]
        if self.kind == "both":
            return f"({leaves[0]}, {{{', '.join(entries[1:])}}})"
        return (
            f"{{{', '.join(entries)}}}" if self.kind == "dict" else f"({', '.join(leaves)}{',' * (len(leaves) == 1)})"
        )

    def paths(self, name):
        steps = {
            "bare": lambda i, key: "",
            "tuple": lambda i, key: f"[{i}]",
            "dict": lambda i, key: f"[{key!r}]",
            "both": lambda i, key: f"[1][{key!r}]" if i else "[0]",
        }
        return [name + steps[self.kind](i, key) for i, key in enumerate(self.keys)]


def _filled(variables):
    return [each for each in variables if each.is_tensor and each.example.size]


def _fields(body, variables=None):
    variables = body.variables if variables is None else variables
    return ControlFields(body, pick(body.rng, _filled(variables)), variables)


def _bind(body, letter, text):
    name = body.draft.name(letter)
    body.lines.append(f"{name} = {text}")
    return name


def _alias(body, letter, text, variable):
    return body.add(replace(variable, name=_bind(body, letter, text)))


def _fresh(body, text, example):
    name = _bind(body, "v", text)
    return body.add(Variable(name, example.copy(), name))


def _from_number(body, text):
    """A tensor from what is a Python number on some paths, and a tensor of some real dtype on others."""
    return _fresh(body, f"new({text} + zeros((), float))", np.float64(0.5))


def _integer(body, count):
    return _bind(body, "j", _fields(body).integer(count))


def _mixed(body, model, other):
    """A new tensor of the type of `model` that depends on both, and that stays moderate when this is repeated."""
    a, b = model.name, ControlFields(body, model, [other])["b"]
    kind = model.example.dtype.kind
    if kind in "fc":
        text = f"{a} * 0.6 + " + (f"{b} * 0.3" if kind == "c" else f"xp.sin({b}.real * 0.9)")
    else:
        text = f"{a} ^ ({b}.real > 0.137)"
    return _fresh(body, f"new(({text}).astype({a}.dtype))", model.example[()])


def _outcome(inner, model, made):
    """A new tensor like `model`, through which some of the variables that a function has `made` are checked."""
    others = inner.rng.sample(made, min(len(made), 2)) or [pick(inner.rng, _filled(inner.variables))]
    for other in others:
        model = _mixed(inner, model, other)
    return model


def _fill(inner, least=1):
    """Adds statements, and gives the tensors that they make."""
    before = len(inner.variables)
    inner.fill(inner.rng.randint(least, 3 if inner.nesting == 1 else 2))
    return _filled(inner.variables[before:])


def _may_stay(body, model, is_view):
    """Whether a result that is this variable on some paths is used as it is. It counts as C-ordered on all of them."""
    stays = model.example.ndim and model.example.flags.c_contiguous and not is_view and body.rng.random() < 0.8
    body.draft.may_be_refused |= bool(stays or is_view)
    return stays


def _define(body, inner, parameters, returned):
    name = body.draft.name("b")
    lines = [*inner.lines, f"return {returned}"]
    body.lines += [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in lines)]
    return name


def _unpack(inner, letter, nest, variables):
    """Gives the name of a parameter that holds these variables, and their names inside the function."""
    name = inner.draft.name(letter)
    pairs = zip(nest.paths(name), variables, strict=True)
    return name, [_alias(inner, "p" if each.is_tensor else "k", path, each) for path, each in pairs]


# Branches.


def _branches(body, count):
    """Defines functions whose results agree. Gives their names, their operands, and a way to keep a call's results."""
    rng, tensors = body.rng, _filled(body.variables)
    operands = [pick(rng, tensors) for _ in range(rng.choice([0, 0, 1, 2]))]
    models = [pick(rng, tensors) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
    given, returned = _Nest(rng, len(operands)), _Nest(rng, len(models))
    passed_on = [rng.random() < 0.1 for _ in models]
    names, ways = [], [set() for _ in models]
    for _ in range(count):
        inner = body.inside(body.variables)
        parameter, _ = _unpack(inner, "c", given, operands)
        made, results = _fill(inner, least=0), []
        for model, is_passed_on, seen in zip(models, passed_on, ways, strict=True):
            chance, x = rng.random(), model.example
            if is_passed_on or chance < 0.15:
                way, text = "same", model.name
            elif chance < 0.25 and x.ndim:
                way, text = "view", f"{model.name}[::-1]"
            elif chance < 0.4 and not x.ndim and x.dtype.kind == "f":
                way, text = "number", rng.choice(["1.5", "0"])
            else:
                way, text = "new", _outcome(inner, model, made).name
            seen.add(way)
            results.append(text)
        names.append(_define(body, inner, [parameter] * bool(operands), returned.around(results)))

    def keep(call):
        for path, model, seen in zip(returned.paths(_bind(body, "r", call)), models, ways, strict=True):
            if seen == {"same"} or ("number" not in seen and _may_stay(body, model, "view" in seen)):
                _alias(body, "v", path, model)
            elif "number" in seen:
                _from_number(body, path)
            else:
                _fresh(body, path if seen == {"new"} else f"{path}.copy()", model.example[()])

    return names, [given.around([each.name for each in operands])] * bool(operands), keep


def _cond(body):
    predicate = _bind(body, "j", _fields(body).predicate())
    names, operands, keep = _branches(body, 2)
    keep(f"cond({', '.join([predicate, *names, *operands])})")


def _switch(body):
    count = body.rng.choice([1, 2, 3, 3, 3])
    index = f"{_integer(body, count + 2)} - 1" if body.rng.random() < 0.4 else _integer(body, max(count, 2))
    names, operands, keep = _branches(body, count)
    branches = f"[{', '.join(names)}]"
    keep(f"switch({', '.join([index, branches, *operands])})")


# Loops.


@dataclass
class _Leaf:
    """One leaf of a carry."""

    # "private": a copy that only the loop reaches. "lent": a variable that the body reaches only through the carry.
    # "read": a variable that the body does not write by any name. "shared": one that it may write by any name.
    # "number": a Python float throughout. "widening": a Python number that becomes a tensor. "counter": of the trips.
    role: str
    init: str
    variable: Variable | None = None
    is_passed_on: bool = False
    turns: bool = False  # it may become another view of its array


class _Carry:
    def __init__(self, body, counter_from=None):
        self.body, self.rng, self.given = body, body.rng, []
        self.leaves, self.swapped = [] if counter_from is None else [_Leaf("counter", counter_from)], None
        self._draw_leaves()
        lent, read = self._memories("lent"), self._memories("read")
        reached = [each for each in body.variables if each.memory not in lent]
        self.outer = [replace(each, is_writable=False) if each.memory in read else each for each in reached]
        self.nest = _Nest(self.rng, len(self.leaves))
        self.init = self.nest.around([leaf.init for leaf in self.leaves])

    def _draw_leaves(self):
        rng, body = self.rng, self.body
        if rng.random() < 0.2:
            model = pick(rng, [each for each in _filled(body.variables) if each.example.ndim])
            pair = [_mixed(body, model, pick(rng, _filled(body.variables))) for _ in range(2)]
            self.swapped = len(self.leaves)
            self.leaves += [_Leaf("lent", each.name, each) for each in pair]
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2]) if self.swapped is None else rng.choice([0, 0, 1])):
            chance = rng.random()
            if chance < 0.1:
                self.leaves.append(_Leaf("number", "0.7137"))
            elif chance < 0.3:
                self.leaves.append(_Leaf("widening", rng.choice(["0", "1", "0.0", "-1.5"])))
            else:
                self.leaves.append(self._draw_array())

    def _memories(self, *roles):
        return {leaf.variable.memory for leaf in self.leaves if leaf.role in roles}

    def _draw_array(self):
        taken = self._memories("lent", "shared")
        variable = pick(self.rng, [each for each in _filled(self.body.variables) if each.memory not in taken])
        chance, x = self.rng.random(), variable.example
        if chance < 0.3:
            copy = Variable("", x[()].copy(), self.body.draft.name("m"))
            return _Leaf("private", f"{variable.name}.copy()", copy)
        if x.ndim and variable.is_writable and x.flags.writeable and variable.memory not in self._memories("read"):
            if chance < 0.7:
                return _Leaf("lent", variable.name, variable)
            if chance < 0.72:
                self.body.draft.may_be_refused = True
                return _Leaf("shared", variable.name, variable)
        return _Leaf("read", variable.name, replace(variable, is_writable=False))

    def enter(self, counter=None, transforms=()):
        """The loop's body, with the carry unpacked, and the name of the parameter that holds it."""
        inner, parameter = self.body.inside(self.outer, counter, transforms), self.body.draft.name("c")
        for leaf, path in zip(self.leaves, self.nest.paths(parameter), strict=True):
            if leaf.variable:
                given = _alias(inner, "p", path, leaf.variable)
            elif leaf.role == "number":
                given = _alias(inner, "k", path, Variable("", 0.7137, inner.draft.name("m"), False, False))
            elif leaf.role == "widening":
                given = _bind(inner, "k", path)
                _from_number(inner, given)
            else:
                inner.lines.append(f"{counter.name} = {path}")
                given = counter.name
            self.given.append(given)
        return inner, parameter

    def visible(self, parameter):
        """What the loop's condition may read, given the name of its parameter."""
        pairs = zip(self.leaves, self.nest.paths(parameter), strict=True)
        return self.outer + [replace(leaf.variable, name=path) for leaf, path in pairs if leaf.variable]

    def next(self, inner, made):
        results = [self._next(inner, made, *each) for each in zip(self.leaves, self.given, strict=True)]
        if (i := self.swapped) is not None:
            results[i], results[i + 1] = results[i + 1], results[i]
            self.leaves[i].is_passed_on = self.leaves[i + 1].is_passed_on = False
        return self.nest.around(results)

    def _next(self, inner, made, leaf, given):
        if leaf.role == "counter":
            return f"{given} + 1"
        if leaf.role == "number":
            return f"{given.name} * -0.7 + 0.9"
        if leaf.role == "widening":
            other = pick(self.rng, made or _filled(inner.variables))
            term = _bind(inner, "j", f"xp.sin({other.name}.reshape(-1)[-1].real * 0.9)")
            return f"{given} * 0.5 + {term}"
        chance, x = self.rng.random(), given.example
        if chance < (0.45 if given.is_writable and x.ndim else 0.1):
            leaf.is_passed_on = True
            return given.name
        if leaf.role == "read" and chance < 0.3:
            leaf.turns = True
            return self.rng.choice([leaf.init, f"{given.name}[::-1]" if x.ndim else leaf.init])
        return _outcome(inner, given, made).name

    def _is_alone(self, leaf):
        return self.swapped is None or all(leaf is not each for each in self.leaves[self.swapped : self.swapped + 2])

    def keep(self, result):
        body = self.body
        for leaf, path in zip(self.leaves, self.nest.paths(result), strict=True):
            if not leaf.variable:
                _from_number(body, path)
            elif leaf.role == "private":
                _fresh(body, path, leaf.variable.example)
            elif leaf.is_passed_on or (self._is_alone(leaf) and _may_stay(body, leaf.variable, leaf.turns)):
                _alias(body, "v", path, leaf.variable)
            else:
                _fresh(body, f"{path}.copy()", leaf.variable.example[()])


def _bound(body, low, high):
    """From `low` to `high`, both included: its text, and the least and the most that it can be."""
    if body.rng.random() < 0.4:
        value = body.rng.choice([*range(low, high + 1), high - 1])
        return str(value), value, value
    return _integer(body, high - low + 1) + (f" + {low}" if low else ""), low, high


def _most_trips(body):
    return max(2, MOST_TRIPS - body.nesting)


def _fori_loop(body):
    lower, low, _ = ("0", 0, 0) if body.rng.random() < 0.6 else _bound(body, *body.rng.choice([(-1, 1), (0, 2)]))
    upper, _, high = _bound(body, 0, _most_trips(body))
    carry, counter = _Carry(body), LoopCounter(body.draft.name("i"), low, max(low, high - 1))
    inner, parameter = carry.enter(counter)
    name = _define(body, inner, [counter.name, parameter], carry.next(inner, _fill(inner)))
    carry.keep(_bind(body, "r", f"fori_loop({lower}, {upper}, {name}, {carry.init})"))


def _while_loop(body):
    """Its first leaf counts the trips up to a limit, so it ends whatever the data."""
    rng, has_test = body.rng, body.rng.random() < 0.5
    limit, _, high = (str(_most_trips(body)), 0, _most_trips(body)) if has_test else _bound(body, 0, _most_trips(body))
    carry = _Carry(body, "0" if rng.random() < 0.75 else _integer(body, 2))
    inner, parameter = carry.enter(LoopCounter(body.draft.name("i"), 0, max(0, high - 1)))
    name = _define(body, inner, [parameter], carry.next(inner, _fill(inner)))
    condition = f"{carry.nest.paths(parameter)[0]} < {limit}"
    if has_test:
        condition = f"({condition}) & ({_fields(body, carry.visible(parameter)).predicate()})"
    carry.keep(_bind(body, "r", f"while_loop(lambda {parameter}: {condition}, {name}, {carry.init})"))


def _draw_sequences(body, outer, length):
    """The text of each array that a scan steps along, and a variable for its rows."""
    sequences = []
    for _ in range(body.rng.choice([0, 1, 1, 1, 2, 3])):
        options = [(each, axis) for each in _filled(outer) for axis, n in enumerate(each.example.shape) if n >= length]
        if not options or body.rng.random() < 0.1:
            row = Variable("", np.ones(2), body.draft.name("m"), False, False, True)
            sequences.append((f"constant(({length}, 2))", row))
            continue
        variable, axis = pick(body.rng, options)
        text, x = f"xp.moveaxis({variable.name}, {axis}, 0)" if axis else variable.name, variable.example
        row = replace(variable, example=np.moveaxis(x, axis, 0)[0])
        sequences.append((text if x.shape[axis] == length else f"{text}[:{length}]", row))
    return sequences


def _scan(body):
    rng, carry = body.rng, _Carry(body)
    length = 0 if rng.random() < 0.06 else rng.choice([1, 2, *range(2, _most_trips(body) + 1)])
    sequences = _draw_sequences(body, carry.outer, length)
    texts, rows = [text for text, _ in sequences], [row for _, row in sequences]
    counter = LoopCounter(body.draft.name("i"), 0, max(0, length - 1)) if rng.random() < 0.4 else None
    # With no steps the function is recorded for its types, as under jit.
    inner, parameter = carry.enter(counter, () if length else ("jit",))
    nest, step = _Nest(rng, len(rows) + bool(counter)), body.draft.name("s")
    for path, row in zip(nest.paths(step), rows, strict=False):
        _alias(inner, "p" if row.is_tensor else "k", path, row)
    if counter:
        texts.append(f"xp.arange({length})")
        inner.lines.append(f"{counter.name} = {nest.paths(step)[-1]}")
    made = _fill(inner)
    small = [each for each in _filled(inner.variables) if each.example.ndim < 4]
    outputs = [pick(rng, small) for _ in range(rng.choice([0, 1, 1, 2]))]
    stacked = _Nest(rng, len(outputs))
    returned = f"{carry.next(inner, made)}, {stacked.around([each.name for each in outputs])}"
    arguments = [_define(body, inner, [parameter, step], returned), carry.init, nest.around(texts)]
    arguments += [f"length={length}"] * (not texts or rng.random() < 0.2) + ["reverse=True"] * (rng.random() < 0.35)
    result = _bind(body, "r", f"scan({', '.join(arguments)})")
    carry.keep(f"{result}[0]")
    for path, each in zip(stacked.paths(f"{result}[1]"), outputs, strict=True):
        _fresh(body, path, np.repeat(np.asarray(each.example)[None], length, 0))


def add_form(body):
    """Adds a branch or a loop to a body, or raises `Unsuitable` and adds nothing."""
    lines, variables = len(body.lines), len(body.variables)
    try:
        if body.rng.random() < 0.5:  # something of the body's own, which the form may write even under vmap
            body.statement(ELEMENTWISE)
        body.rng.choice([_cond, _cond, _switch, _while_loop, _while_loop, _fori_loop, _fori_loop, _scan, _scan])(body)
    except Unsuitable:
        del body.lines[lines:], body.variables[variables:]
        raise
