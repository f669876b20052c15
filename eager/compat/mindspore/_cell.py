"""The face's Cell and its containers, on those of ``eager.nn``."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np

import eager
from eager import nn
from eager.compat._bridge import dotted, unsupported
from eager.compat._checks import check_inputs
from eager.compat.mindspore import _context, _graph, _integers
from eager.compat.mindspore._conventions import (
    Precision,
    as_dtype,
    cast,
    in_precision,
    lifted,
    lifted_like,
    lowered,
    settle,
    snapshot,
)
from eager.compat.mindspore._parameter import Parameter
from eager.compat.mindspore._standins import derivative, followed, restored, seed_like
from eager.compat.mindspore._tensor import Placeholder
from eager.extend import leaves, map_leaves, unflatten

_PRECISIONS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}


class HookHandle:
    """What registering a hook returns."""

    def __init__(self, hooks: dict["HookHandle", Any]) -> None:
        self._hooks = hooks

    def remove(self) -> None:
        self._hooks.pop(self, None)


class _WrongCount(ValueError, TypeError):
    """MindSpore raises one or the other, depending on its mode."""


def _check_gradients(inputs: list[Any], grads: list[Any]) -> None:
    for i, (x, grad) in enumerate(zip(inputs, grads, strict=True)):
        if getattr(grad, "dtype", None) != x.dtype:
            raise TypeError(f"check_bprop: input {i} is a tensor of {x.dtype}, unlike its gradient {grad!r}")
        if grad.shape != x.shape:
            raise ValueError(f"check_bprop: input {i} has shape {x.shape}, but its gradient has shape {grad.shape}")


def _with_bprop(cell: Any, *args: Any, **kwargs: Any) -> Any:
    """``cell.construct``, whose gradient is ``cell.bprop(*inputs, output, its cotangent)``."""
    passed = set(map(id, leaves(args)))
    if any(_integers.is_followed(each) and id(each) not in passed for each in cell.get_parameters()):
        unsupported("the gradient of the Parameters of a Cell that defines bprop")
    if not any(map(_integers.is_followed, leaves(args))):
        return cell.construct(*args, **kwargs)
    places = [i for i, leaf in enumerate(leaves(args)) if isinstance(leaf, eager.Tensor)]
    models = [leaves(args)[i] for i in places]
    wholes = {i: eager.stop_gradient(lowered(x)) for i, x in enumerate(models) if _integers.is_whole(x)}
    kept: list[Any] = []

    def inputs(given: Any) -> tuple[Any, ...]:
        found = {place: snapshot(wholes.get(i, x)) for i, (place, x) in enumerate(zip(places, given, strict=True))}
        rebuilt: tuple[Any, ...] = unflatten(args, [found.get(i, leaf) for i, leaf in enumerate(leaves(args))])
        return rebuilt

    def forward(*given: Any) -> Any:
        kept[:] = [cell.construct(*inputs(given), **kwargs)]
        return list(map(followed, leaves(kept[0]))), (given, lowered(leaves(kept[0])))

    def backward(saved: Any, douts: Any) -> Any:
        given, outputs = saved
        output, dout = (unflatten(kept[0], each) for each in (map(snapshot, outputs), map(derivative, outputs, douts)))
        grads = cell.bprop(*inputs(given), output, dout)
        grads = leaves(grads if isinstance(grads, (tuple, list)) else (grads,))
        if len(grads) != len(leaves(args)):
            raise _WrongCount(f"bprop must return a gradient for each of {len(leaves(args))} inputs, not {len(grads)}")
        if _context.settings["check_bprop"]:
            _check_gradients(models, [grads[place] for place in places])
        return tuple(seed_like(x, grads[place]) for x, place in zip(given, places, strict=True))

    values = eager.custom_vjp(lambda *given: forward(*given)[0]).defvjp(forward, backward)(*map(followed, models))
    found = zip(leaves(kept[0]), values, strict=True)
    return unflatten(kept[0], [restored(x, value) if _integers.is_whole(x) else snapshot(value) for x, value in found])


def _settle_all(tree: Any) -> None:
    for item in leaves(tree):
        for each in item.get_parameters() if isinstance(item, nn.Cell) else [item]:
            if isinstance(each, eager.Tensor):
                settle(each)


def _on_target(x: Any) -> Any:
    if not isinstance(x, eager.Tensor) or x.device == _context.device():
        return x
    return lifted_like(x, lowered(x))


class Cell(nn.Cell):
    """The base of layers and networks. Calling one runs ``construct``, in graph mode under ``fuse``.

    Without ``auto_prefix``, the Cells attached to it keep the names of their Parameters.
    """

    _auto_prefix = True
    _holds_plain_cells = False
    _precision: Precision | None = None
    _declared: tuple[Any, ...] | None = None
    _listed: Mapping[str, list[str]] = MappingProxyType({})  # the names with which each ParameterTuple's members came
    __hooks: tuple[dict[HookHandle, Any], dict[HookHandle, Any]] | None = None
    bprop: Callable[..., Any] | None = None
    requires_grad = False
    phase = "train"

    def __init__(self, auto_prefix: bool = True, flags: dict[str, Any] | None = None) -> None:
        self._auto_prefix = auto_prefix
        if flags:
            self.add_flags(**flags)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._declared is not None:
            check_inputs("set_inputs", self._declared, args)
        if self._holds_plain_cells:
            # The layers of ``eager.nn`` move nothing themselves.
            _settle_all(self)
            args, kwargs = map_leaves(_on_target, (args, kwargs))
        return _graph.run(self.__forward, args, kwargs, _graph.in_graph_mode())

    def __forward(self, *args: Any, **kwargs: Any) -> Any:
        construct = partial(_with_bprop, self) if self.bprop is not None else self.construct
        if self._precision is not None:
            construct = partial(in_precision, self._precision, construct)
        if self._eager_hooks is not None:
            construct = partial(self.__with_eagers_hooks, construct)
        if self.__hooks is None:
            return construct(*args, **kwargs)
        for hook in list(self.__hooks[0].values()):
            if (found := hook(self, args)) is not None:
                args = found if isinstance(found, tuple) else (found,)
        output = construct(*args, **kwargs)
        for hook in list(self.__hooks[1].values()):
            if (found := hook(self, args, output)) is not None:
                output = found
        return output

    def __with_eagers_hooks(self, construct: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def inner(*args: Any, **kwargs: Any) -> Any:
            return _graph.run(construct, args, kwargs, False)

        return _graph.as_face(self._eager_hooks.run(self, inner, args, kwargs))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{self.cls_name} has no attribute {name!r}, and eager does not provide mindspore.nn.Cell.{name}"
        )

    def __setattr__(self, name: str, item: Any) -> None:
        held = vars(self).get(name)
        if isinstance(held, Parameter) and isinstance(item, (eager.Tensor, int, float)):
            if item is held:  # the end of `self.weight += x`
                return
            if not isinstance(item, eager.Parameter):
                held.set_data(item)
                return
        self._note(item)
        super().__setattr__(name, item)
        if isinstance(item, eager.ParameterTuple):
            self.__list(name, item)

    def _names(self, item: Any) -> bool:
        return self._auto_prefix or not isinstance(item, nn.Cell)

    def __list(self, name: str, members: Any) -> None:
        """Let the members go by their names, unless one of those is another Parameter's path already."""
        listed = vars(self)["_listed"] = {key: names for key, names in self._listed.items() if key != name}
        taken = dict(self._walk(eager.Parameter))
        if all(taken.get(each.name, each) is each for each in members):
            listed[name] = [each.name for each in members]

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        # The members of a ParameterTuple count as attributes, so that a parent renames them too.
        for name, item in super()._attributes():
            listed = name in self._listed and isinstance(item, eager.ParameterTuple)
            yield from zip(self._listed[name], item, strict=True) if listed else [(name, item)]

    def _note(self, item: Any) -> None:
        members = item.values() if isinstance(item, dict) else item if isinstance(item, (tuple, list)) else [item]
        if any(isinstance(each, nn.Cell) and not isinstance(each, Cell) for each in members):
            vars(self)["_holds_plain_cells"] = True

    def _replaced(self, replace: Callable[[Any], Any], made: dict[int, nn.Cell]) -> nn.Cell:
        return super()._replaced(lambda each: lifted_like(each, replace(each)), made)

    @property
    def cls_name(self) -> str:
        return type(self).__name__

    def name_cells(self) -> OrderedDict[str, Any]:
        """The Cells directly below this one, by name."""
        return OrderedDict((name, item) for name, item in self._members() if isinstance(item, nn.Cell))

    def cells(self) -> list[Any]:
        """The Cells directly below this one."""
        return list(self.name_cells().values())

    def cells_and_names(self, cells: Any = None, name_prefix: str = "") -> Iterator[tuple[str, nn.Cell]]:
        """This Cell and each one below it, except ``cells``, with its path."""
        found = super().cells_and_names()
        return ((dotted(name_prefix, name), each) for name, each in found if not cells or each not in cells)

    def parameters_and_names(self, name_prefix: str = "", expand: bool = True) -> Iterator[tuple[str, Any]]:
        """Each Parameter with its path; without ``expand``, only this Cell's own."""
        own = ((name, item) for name, item in self._members() if isinstance(item, eager.Parameter))
        return ((dotted(name_prefix, name), each) for name, each in (self._walk(eager.Parameter) if expand else own))

    def get_parameters(self, expand: bool = True) -> list[Any]:
        """Every Parameter, frozen ones included."""
        return [each for _, each in self.parameters_and_names(expand=expand)]

    def trainable_params(self, recurse: bool = True) -> list[Any]:
        """The Parameters with ``requires_grad``."""
        return [each for each in self.get_parameters(recurse) if each.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Any]:
        """The Parameters without ``requires_grad``."""
        return [each for each in self.get_parameters(recurse) if not each.requires_grad]

    def parameters_dict(self, recurse: bool = True) -> OrderedDict[str, Any]:
        """Every Parameter, by its name."""
        return OrderedDict((each.name, each) for each in self.get_parameters(recurse))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Any:
        """As ``eager.nn.Cell``'s. It also takes the first release's keys, which number an optimizer's moments."""
        if not isinstance(state, Mapping):
            return super().load_state_dict(state, strict)
        own, state = dict(self.parameters_and_names()), dict(state)
        numbered = {
            id(each): dotted(path, f"{name}.{i}")
            for path, cell in self.cells_and_names()
            for name, item in vars(cell).items()
            if isinstance(item, eager.ParameterTuple)
            for i, each in enumerate(item)
        }
        for path in own.keys() - state.keys():
            earlier = numbered.get(id(own[path]), path).replace("bn2d.", "")
            if earlier in state and earlier not in own:
                state[path] = state.pop(earlier)
            elif strict and getattr(own[path], "_is_optional", False):
                kept = snapshot(own[path])
                state[path] = eager.ones_like(kept) if getattr(own[path], "_follows_count", False) else kept
        return super().load_state_dict(state, strict)

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Name each Parameter ``prefix`` and its path."""
        for name, each in self.parameters_and_names(expand=recurse):
            each.name = prefix + name

    def init_parameters_data(self, auto_parallel_mode: bool = False) -> dict[Any, Any]:
        """Each Parameter, mapped to itself: they have their data from the start."""
        if auto_parallel_mode:
            unsupported("automatic parallelism")
        return {each: each for each in self.get_parameters()}

    def insert_child_to_cell(self, child_name: str, child_cell: nn.Cell) -> None:
        self.__insert(child_name, child_cell, nn.Cell)

    def insert_param_to_cell(self, param_name: str, param: Any, check_name_contain_dot: bool = True) -> None:
        self.__insert(param_name, param, eager.Parameter, check_name_contain_dot)

    def __insert(self, name: str, item: Any, kind: type, check_dots: bool = True) -> None:
        if not name or (check_dots and "." in name):
            raise KeyError(f"a name must be neither empty nor dotted, unlike {name!r}")
        if item is not None and not isinstance(item, kind):
            raise TypeError(f"expected a {kind.__name__}, not {type(item).__name__}")
        setattr(self, name, item)

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """Call ``fn`` on each Cell below this one, and then on this one."""
        for each in self.cells():
            Cell.apply(each, fn)
        fn(self)
        return self

    def set_train(self, mode: bool = True) -> Self:
        self.phase = "train" if mode else "predict"
        return super().set_train(mode)

    def set_grad(self, requires_grad: bool = True) -> Self:
        """Note that gradients will be wanted. Any Cell can be differentiated without it."""
        self.requires_grad = requires_grad
        return self

    def set_inputs(self, *inputs: Any) -> None:
        """Declare the shapes and dtypes that calls must have. A length of None stands for any."""
        vars(self)["_declared"] = tuple(
            Placeholder(each.shape, each.dtype) if isinstance(each, eager.Tensor) else each for each in inputs
        )

    def get_inputs(self) -> tuple[Any, ...] | None:
        return self._declared

    def set_jit_config(self, jit_config: _graph.JitConfig) -> None:
        self.jit_config_dict = dict(jit_config.jit_config_dict)

    def add_flags(self, **flags: Any) -> Self:
        """Set attributes for MindSpore's compiler. ``fp16``, ``bf16`` and ``fp32`` act as ``to_float`` does."""
        for name, dtype in _PRECISIONS.items():
            if flags.get(name):
                self._precision = Precision(as_dtype(dtype))
        for name, value in flags.items():
            setattr(self, name, value)
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        return self.apply(lambda each: Cell.add_flags(each, **flags))

    def to_float(self, dst_type: Any) -> Self:
        """Cast the floating inputs and Parameters on every call, here and below. The Parameters keep their dtype."""
        if as_dtype(dst_type).name not in _PRECISIONS.values():
            raise ValueError(f"to_float: expected one of {list(_PRECISIONS.values())}, not {as_dtype(dst_type)}")
        return self.add_flags_recursive(**{name: as_dtype(dst_type).name == each for name, each in _PRECISIONS.items()})

    def register_forward_pre_hook(self, hook_fn: Callable[..., Any]) -> Any:
        """Call ``hook_fn(cell, inputs)`` before ``construct``. What it returns replaces the inputs."""
        return self.__hook(0, hook_fn)

    def register_forward_hook(self, hook_fn: Callable[..., Any]) -> Any:
        """Call ``hook_fn(cell, inputs, output)`` after ``construct``. What it returns replaces the output."""
        return self.__hook(1, hook_fn)

    def register_backward_hook(self, hook_fn: Callable[..., Any]) -> Any:
        """Call ``hook_fn(cell, grad_input, grad_output)`` in a backward pass. Its result replaces ``grad_input``."""

        def hook(cell: Cell, *grads: Any) -> Any:
            found = lowered(hook_fn(cell, *lifted(grads)))
            return (found,) if isinstance(found, eager.Tensor) else found

        return self.register_full_backward_hook(hook if callable(hook_fn) else hook_fn)

    def __hook(self, stage: int, hook: Callable[..., Any]) -> HookHandle:
        if not callable(hook):
            raise TypeError(f"a hook must be a function, not {type(hook).__name__}")
        self.__hooks = self.__hooks or ({}, {})
        handle = HookHandle(self.__hooks[stage])
        self.__hooks[stage][handle] = hook
        return handle


def _to_float32(_cell: Cell, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The hook that pickles of a Cell in float32 may name."""
    return tuple(cast(inputs, np.float32))


def _refusing(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: unsupported(f"mindspore.nn.Cell.{name}")


for _name in "compile compile_and_run recompute set_auto_parallel set_boost shard".split():
    setattr(Cell, _name, _refusing(_name))


class SequentialCell(Cell, nn.SequentialCell):
    """Calls each of its Cells on the result of the one before. They may come in a list, or by name in a dict."""

    _labels: tuple[str, ...] = ()

    def __init__(self, *args: Any) -> None:
        named = args[0] if len(args) == 1 and isinstance(args[0], dict) else None
        nn.SequentialCell.__init__(self, *(args if named is None else named.values()))
        if named is not None:
            vars(self)["_labels"] = tuple(named)
            self.update_parameters_name()

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        for name, item in super()._attributes():
            if item is self._cells and self._labels:
                yield from zip([*self._labels, *map(str, range(len(self._labels), len(item)))], item, strict=False)
            else:
                yield name, item

    def _hold(self, cells: list[Any]) -> None:
        super()._hold(cells)
        self._note(cells)

    @property
    def cell_list(self) -> list[nn.Cell]:
        return list(self._cells)


class CellList(Cell, nn.CellList):
    """A list of Cells. ``vmap`` over one runs its members as an ensemble."""

    def __init__(self, *args: Any, auto_prefix: bool = True) -> None:
        self._auto_prefix = auto_prefix
        nn.CellList.__init__(self, *args)

    def _hold(self, cells: list[Any]) -> None:
        kept = (
            [] if self._auto_prefix else [p for each in cells if isinstance(each, Cell) for p in each.get_parameters()]
        )
        names = [each.name for each in kept]
        super()._hold(cells)
        for each, name in zip(kept, names, strict=True):
            each.name = name


class BatchWrite(Cell):
    """Called as ``(dst, src)``, it copies every parameter of ``src`` into ``dst`` at once, and returns True."""

    def construct(self, dst: Any, src: Any) -> bool:
        _settle_all((dst, src))
        return eager.ops.batch_assign(dst, src)


class BatchRead(Cell):
    """The same copy as ``BatchWrite``, for the side that reads."""

    construct = BatchWrite.construct


NAMES: dict[str, Any] = {each.__name__: each for each in (Cell, SequentialCell, CellList)}
EXCHANGE: dict[str, Any] = {each.__name__: each for each in (BatchRead, BatchWrite)}
