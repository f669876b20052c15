"""Primitives, and the rows from which the operators are made.

A row is one function on plain tensors. Its keyword-only parameters are the constructor arguments of its class, and the
others the arguments of a call; the function and the method take both. Its names say where it goes: ``Add`` is a class,
``G.AbsGrad`` a gradient's class, ``add`` a function, ``.add`` a method, and ``+add`` a function and a method.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar

import numpy as np

from eager import Tensor
from eager.compat._bridge import unsupported
from eager.compat.mindspore._conventions import function, lowered, snapshot, writable
from eager.compat.mindspore._integers import carrier_of, carrying, follow_write
from eager.compat.mindspore._ops_arguments import check_for
from eager.compat.mindspore._tensor import converted
from eager.extend import map_leaves

Plain = Callable[..., Any]
_Plain = TypeVar("_Plain", bound=Plain)

CLASSES: dict[str, Any] = {}
FUNCTIONS: dict[str, Any] = {}
GRADS: dict[str, Any] = {}
METHODS: dict[str, Any] = {}

# MindSpore's releases differ in what they call these parameters.
_SYNONYMS = [
    ("mat1", "batch1", "mat", "vec1"),
    ("x", "input", "input_x", "inputs", "x1", "tensor", "tensors", "logits", "input_params", "variable", "A"),
    ("x", "mat", "dividend", "abs"),
    ("y", "other", "input_y", "x2", "exponent", "mat2", "vec2", "divisor", "batch2", "vec", "tensor2", "angle"),
    ("y", "value", "values"),
    ("fill_value", "value"),
    ("condition", "cond"),
    ("axis", "dim", "dims", "axes"),
    ("input_perm", "axis"),
    ("axis0", "dim0"),
    ("axis1", "dim1"),
    ("keep_dims", "keepdims", "keepdim"),
    ("indices", "index", "input_indices"),
    ("target", "labels", "label"),
    ("shape", "size"),
    ("kernel_size", "ksize"),
    ("pad_mode", "padding"),
]
_PRODUCTS = set("Conv2D Conv2DTranspose conv1d conv2d conv3d conv_transpose2d MatMul BatchMatMul +matmul dense".split())
_SEEDS = [("seed", "seed2"), ("Seed0", "Seed1")]


class OutOfRange(IndexError, RuntimeError, ValueError):
    """An index outside a tensor, for which MindSpore's kernels raise one or another of these."""


class Primitive:
    """An operator: made with its attributes, and called with its inputs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attrs: dict[str, Any] = {}
        self.instance_name = ""

    def __call__(self, *inputs: Any) -> Any:
        if type(self) is not Primitive or self.name not in CLASSES:
            unsupported(f"a kernel for the primitive {self.name!r}")
        made = CLASSES[self.name]
        return made(**{key: self.attrs[key] for key in made.row.attributes if key in self.attrs})(*inputs)

    def __repr__(self) -> str:
        listed = ", ".join(f"{key}={value}" for key, value in self.attrs.items())
        return f"Prim[{self.name}]" + (f"<{listed}>" if listed else "")

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Set an attribute. Only the constructor's own affect results."""
        self.attrs[name] = vars(self)[name] = value
        return self

    def del_prim_attr(self, name: str) -> Self:
        self.attrs.pop(name, None)
        vars(self).pop(name, None)
        return self

    def init_prim_io_names(self, inputs: Any, outputs: Any) -> None:
        self.add_prim_attr("input_names", inputs).add_prim_attr("output_names", outputs)

    def set_prim_instance_name(self, instance_name: str) -> Self:
        self.instance_name = instance_name
        return self

    def set_device(self, device_target: str) -> Self:
        """Note a preferred target. The operator still runs on the context's."""
        if device_target not in ("CPU", "GPU", "Ascend"):
            raise ValueError(f"set_device: the target must be 'CPU', 'GPU' or 'Ascend', not {device_target!r}")
        return self.add_prim_attr("primitive_target", device_target)

    def shard(self, in_strategy: Any = None, out_strategy: Any = None) -> Self:
        """Note a strategy, which has no effect in one process."""
        return self.add_prim_attr("in_strategy", in_strategy).add_prim_attr("out_strategy", out_strategy)

    def recompute(self, mode: bool = True) -> Self:
        """Note a preference for time over memory, which changes no result."""
        return self.add_prim_attr("recompute", mode)


class PrimitiveWithInfer(Primitive):
    """A base for operators that define ``__call__`` in Python."""


class PrimitiveWithCheck(Primitive):
    """A base for operators that define ``__call__`` in Python."""


def prim_attr_register(init: Plain) -> Plain:
    """Make the arguments of a Primitive's ``__init__`` its attributes."""
    signature = inspect.signature(init)

    @wraps(init)
    def registering(self: Primitive, *args: Any, **kwargs: Any) -> None:
        Primitive.__init__(self, type(self).__name__)
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        for name, value in list(bound.arguments.items())[1:]:
            self.add_prim_attr(name, value)
        init(self, *args, **kwargs)

    return registering


def _as_tensor(leaf: Any) -> Any:
    """A NumPy function that ``eager`` does not implement gives an ndarray."""
    return converted(leaf) if isinstance(leaf, (np.ndarray, np.generic)) else leaf


class Row:
    """Binds and checks the arguments of ``plain``, which writes the inputs named in ``writes``: always, or ``when`` a
    flag is set.
    """

    def __init__(self, plain: Plain, writes: str = "", when: str = "", is_product: bool = False) -> None:
        found = inspect.signature(plain).parameters
        self.plain, self.writes, self.when = plain, writes.split(), when
        self.gathers = any(each.kind is each.VAR_POSITIONAL for each in found.values())
        self.inputs = [name for name, each in found.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.attributes = [name for name, each in found.items() if each.kind is each.KEYWORD_ONLY]
        self.defaults = {name: each.default for name, each in found.items() if each.default is not each.empty}
        self.checks = {name: check_for(each.annotation) for name, each in found.items()}
        self.run = function(self._checked, is_product)

    def bind(self, label: str, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(names):
            raise TypeError(f"{label} takes at most {len(names)} arguments here, not {len(args)}")
        given = dict(zip(names, args, strict=False))
        for key, value in kwargs.items():
            spellings = [key, *[word for group in _SYNONYMS if key in group for word in group]]
            name = next((word for word in spellings if word in names), None)
            if name is None:
                raise TypeError(f"{label}: eager does not provide the argument {key!r}; there are {names}")
            if name in given:
                raise TypeError(f"{label} got two values for {key!r}")
            given[name] = value
        for name in names:
            if name not in given and name not in self.defaults:
                raise TypeError(f"{label} needs the argument {name!r}")
        return given

    def check(self, label: str, given: dict[str, Any]) -> dict[str, Any]:
        return {name: self.checks[name](f"{label}: {name}", value) for name, value in given.items()}

    def fits(self, label: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        try:
            self.check(label, self.bind(label, self.inputs + self.attributes, args, kwargs))
        except TypeError:
            return False
        return True

    def _checked(self, label: str, given: dict[str, Any], rest: tuple[Any, ...]) -> Any:
        given = self.check(label, given)
        leading = [given.pop(name) for name in self.inputs] if rest else []
        try:
            return map_leaves(_as_tensor, self.plain(*leading, *rest, **given))
        except IndexError as error:
            if isinstance(error, ValueError):
                raise
            raise OutOfRange(f"{label}: {error}") from error

    def call(self, label: str, args: tuple[Any, ...], kwargs: dict[str, Any], attributes: Any = None) -> Any:
        names = self.inputs + self.attributes if attributes is None else self.inputs
        cut = len(self.inputs) if self.gathers else len(args)
        given = self.bind(label, names, args[:cut], kwargs) | (attributes or {})
        if not self.writes or (self.when and not given.get(self.when)):
            return self.run(label, given, args[cut:])
        # A tensor that cannot move to the context's device is lowered to a copy, so the row writes one of its own.
        targets = {name: given[name] for name in self.writes if isinstance(given[name], Tensor)}
        copies = {name: carrying(snapshot(lowered(x)), carrier_of(x)) for name, x in targets.items()}
        found = self.run(label, given | copies, args[cut:])
        for name, copy in copies.items():
            view = writable(targets[name])
            view[...] = lowered(copy).to_device(view.device)
            follow_write(targets[name], found)  # a row that can write integers returns its target
        return found


class Operator(Primitive):
    row: Row
    _draws = 0  # moves a seeded operator along its stream

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(type(self).__name__)
        row = type(self).row  # an attribute may have that name too
        given = row.bind(self.name, row.attributes, args, kwargs)
        row.check(self.name, given)
        for name in row.attributes:
            self.add_prim_attr(name, given[name] if name in given else row.defaults[name])

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        row = type(self).row
        attributes = {name: self.attrs[name] for name in row.attributes}
        for first, second in _SEEDS:
            if attributes.get(first) or attributes.get(second):
                attributes[second] = (attributes[second] or attributes[first]) + (self._draws << 32)
                self._draws += 1
        return row.call(self.name, inputs, named, attributes)


def _as_function(name: str, made: Row) -> Plain:
    def call(*args: Any, **kwargs: Any) -> Any:
        return made.call(name, args, kwargs)

    call.__name__ = call.__qualname__ = name
    call.__module__, vars(call)["row"] = "eager.compat.mindspore.ops", made
    call.__doc__ = f"MindSpore's ``{name}({', '.join(made.inputs + made.attributes)})``."
    return call


def row(names: str, plain: Plain, writes: str = "", when: str = "") -> None:
    made = Row(plain, writes, when, not _PRODUCTS.isdisjoint(names.split()))
    for spelling in names.split():
        name = spelling.removeprefix("G.").lstrip("+.")
        if name[0].isupper():
            table, path = (GRADS, "._grad_ops") if spelling.startswith("G.") else (CLASSES, "")
            summary = f"MindSpore's ``{name}({', '.join(made.attributes)})({', '.join(made.inputs)})``."
            body = {"row": made, "__doc__": summary, "__module__": f"eager.compat.mindspore.ops.operations{path}"}
            table[name] = type(name, (Operator,), body)
            continue
        for table in {"+": [FUNCTIONS, METHODS], ".": [METHODS]}.get(spelling[0], [FUNCTIONS]):
            table[name] = _as_function(name, made)


def op(names: str, writes: str = "", when: str = "") -> Callable[[_Plain], _Plain]:
    """``row`` as a decorator."""

    def register(plain: _Plain) -> _Plain:
        row(names, plain, writes, when)
        return plain

    return register


def rows(adapt: Callable[[Plain], Plain], table: dict[str, Plain]) -> None:
    """Rows that share a signature and its conventions, which ``adapt`` gives each."""
    for names, plain in table.items():
        row(names, adapt(plain))


def earlier(name: str, plain: Plain) -> None:
    """Give a function its signature before 2.0 as well, for the calls that its own does not fit."""
    new, old = FUNCTIONS[name], Row(plain)

    @wraps(new)
    def call(*args: Any, **kwargs: Any) -> Any:
        fits = not new.row.fits(name, args, kwargs) and old.fits(name, args, kwargs)
        return old.call(name, args, kwargs) if fits else new(*args, **kwargs)

    FUNCTIONS[name] = call
