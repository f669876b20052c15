"""``nn.Layer`` and its containers: a Cell with Paddle's names."""

import itertools
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from textwrap import indent
from typing import Any, Self

import eager
from eager.compat._bridge import dotted, unsupported
from eager.compat.paddle import _context, _graph
from eager.compat.paddle._parameters import attributes_of, create_parameter
from eager.compat.paddle._tensor import fitting, lifted, put, unique_name
from eager.nn import Cell

_PARAMETERS: Any = (eager.Parameter, _graph.Parameter)


class _Hook:
    def __init__(self, hooks: list["_Hook"], function: Callable[..., Any]) -> None:
        self.hooks, self.function = hooks, function
        hooks.append(self)

    def remove(self) -> None:
        if self in self.hooks:
            self.hooks.remove(self)


class Layer(Cell):
    """The base of layers and networks. A subclass defines ``forward``. A new Layer is ``training``."""

    __module__ = "eager.compat.paddle.nn"
    _training = True
    _static: Any = None  # what `jit.to_static` has put around `forward`

    def __init__(self, name_scope: str | None = None, dtype: Any = None) -> None:
        scope = name_scope or re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        self._full_name, self._dtype = unique_name(scope), _context.dtype_of(dtype).name
        self._created = {"w": 0, "b": 0}
        self._buffers: dict[str, bool] = {}  # whether each is in the state_dict
        self._before: list[_Hook] = []
        self._after: list[_Hook] = []

    def __setattr__(self, name: str, item: Any) -> None:
        if "_full_name" not in vars(self) and isinstance(item, (Cell, *_PARAMETERS)):
            raise ValueError(f"{type(self).__name__}.__init__ must call super().__init__() first")
        if isinstance(vars(self).get(name), _PARAMETERS) and not isinstance(item, (type(None), *_PARAMETERS)):
            raise TypeError(f"cannot replace the parameter {name!r} with a {type(item).__name__}; use set_value")
        super().__setattr__(name, item)

    def _names(self, item: Any) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{type(self).__name__} has no attribute {name!r}, and eager does not provide paddle.nn.Layer.{name}"
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def construct(self, *inputs: Any, **kwargs: Any) -> Any:
        # A transform hands its function plain tensors, and `forward` expects Paddle's methods.
        inputs = tuple(lifted(each, fresh=False) if type(each) is eager.Tensor else each for each in inputs)
        for hook in list(vars(self).get("_before", ())):
            if (changed := hook.function(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        outputs = (
            self.forward(*inputs, **kwargs) if self._static is None else self._static(self.forward, inputs, kwargs)
        )
        for hook in list(vars(self).get("_after", ())):
            if (changed := hook.function(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Any:
        """Call ``hook(layer, inputs)`` before ``forward``. What it returns replaces the inputs."""
        return _Hook(self._before, hook)

    def register_forward_post_hook(self, hook: Callable[..., Any]) -> _Hook:
        """Call ``hook(layer, inputs, outputs)`` after ``forward``. What it returns replaces the outputs."""
        return _Hook(self._after, hook)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for each in self.parameters():
            each.clear_gradient(set_to_zero)

    def full_name(self) -> str:
        return self._full_name

    def train(self) -> Self:
        return self.set_train(True)

    def eval(self) -> Self:
        return self.set_train(False)

    def create_parameter(
        self, shape: Any, attr: Any = None, dtype: Any = None, is_bias: bool = False, default_initializer: Any = None
    ) -> Any:
        """A parameter named after this layer. It belongs to the layer once it is an attribute."""
        if attr is False:
            return None
        kind, attr = "b" if is_bias else "w", attributes_of(attr)
        if attr.name is None:
            attr = replace(attr, name=f"{self._full_name}.{kind}_{self._created[kind]}")
            self._created[kind] += 1
        return create_parameter(
            shape, self._dtype if dtype is None else dtype, None, attr, is_bias, default_initializer
        )

    def _attach(self, name: str, item: Any, kind: Any, what: str) -> Any:
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"the name of {what} must be a string without dots, not {name!r}")
        if item is not None and not isinstance(item, kind):
            raise TypeError(f"{name!r} must be {what}, not {type(item).__name__}")
        setattr(self, name, item)
        return item

    def add_parameter(self, name: str, parameter: Any) -> Any:
        return self._attach(name, parameter, _PARAMETERS, "a parameter")

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        return self._attach(name, sublayer, Cell, "a Layer")

    def register_buffer(self, name: str, tensor: Any, persistable: bool = True) -> None:
        """Keep a tensor that is not trained, and that is in the ``state_dict`` if it is ``persistable``."""
        self._attach(name, tensor, (eager.Tensor, _graph.Value), "a tensor")
        self._buffers[name] = persistable

    def named_children(self) -> Iterator[tuple[str, Any]]:
        return iter({id(each): (name, each) for name, each in self._members() if isinstance(each, Cell)}.values())

    def children(self) -> Iterator[Any]:
        return (each for _, each in self.named_children())

    def named_sublayers(self, prefix: str = "", include_self: bool = False) -> Iterator[tuple[str, Any]]:
        return ((dotted(prefix, path), each) for path, each in self.cells_and_names() if path or include_self)

    def sublayers(self, include_self: bool = False) -> list[Any]:
        return [each for _, each in self.named_sublayers(include_self=include_self)]

    def _held(self, prefix: str, below: bool, wanted: Callable[[Any, str, Any], bool]) -> Iterator[tuple[str, Any]]:
        for path, layer in self.cells_and_names() if below else [("", self)]:
            yield from ((dotted(prefix, path, key), x) for key, x in layer._members() if wanted(layer, key, x))

    def named_parameters(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Any]]:
        return _once(self._held(prefix, include_sublayers, lambda layer, key, x: isinstance(x, _PARAMETERS)))

    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        return [each for _, each in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Any]]:
        return _once(self._held(prefix, include_sublayers, lambda *member: _persistence(*member) is not None))

    def buffers(self, include_sublayers: bool = True) -> list[Any]:
        return [each for _, each in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call ``fn`` on each Layer below, children first, and then on this one."""
        for each in self.children():
            Layer.apply(each, fn) if isinstance(each, Layer) else fn(each)
        fn(self)
        return self

    def state_dict(self, include_sublayers: bool = True, structured_name_prefix: str = "") -> dict[str, Any]:
        """The parameters and persistable buffers themselves, by their paths."""

        def stored(layer: Any, key: str, x: Any) -> bool:
            return isinstance(x, _PARAMETERS) or bool(_persistence(layer, key, x))

        return OrderedDict((structured_name_prefix + path, x) for path, x in self._held("", include_sublayers, stored))

    def set_state_dict(self, state_dict: Mapping[str, Any], use_structured_name: bool = True) -> tuple[list[str], ...]:
        """Write what ``state_dict`` has, all or nothing. It gives the missing keys and the unexpected ones."""
        targets = {path if use_structured_name else x.name: x for path, x in self.state_dict().items()}
        found = {
            key: fitting("set_state_dict", x, state_dict[key]).copy() for key, x in targets.items() if key in state_dict
        }
        if missing := [key for key in targets if key not in found]:
            warnings.warn(f"set_state_dict: nothing was given for {missing}", UserWarning, stacklevel=2)
        for key, value in found.items():
            if isinstance(targets[key], _graph.Value):
                targets[key].set_value(value)
            else:
                put(targets[key], ..., value)
        return missing, [key for key in state_dict if key not in targets]

    set_dict = load_dict = set_state_dict

    def to(self, device: Any = None, dtype: Any = None) -> Self:
        """Move every tensor to ``device``, in place."""
        if dtype is not None:
            unsupported("Layer.to with a dtype; call paddle.set_default_dtype before building the layer")
        return self if device is None else self.to_device(_context.device_of(device))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)

    def __repr__(self) -> str:
        lines = [f"({name}): {each!r}" for name, each in self.named_children()]
        below = "\n" + indent("\n".join(lines), "  ") + "\n" if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{below})"


def _persistence(layer: Any, key: str, item: Any) -> bool | None:
    """Whether a buffer is in the state_dict, or None for what is no buffer."""
    found: bool | None = None if item is None else vars(layer).get("_buffers", {}).get(key)
    return found


def _once(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    found: dict[int, tuple[str, Any]] = {}
    for path, each in pairs:
        found.setdefault(id(each), (path, each))
    return iter(found.values())


class _Sequence(Layer):
    """Its members are its attributes of one kind, in the order of their assignment."""

    _holds: Any = (Cell, "a Layer")

    def _keys(self) -> list[str]:
        return [key for key, each in vars(self).items() if isinstance(each, self._holds[0])]

    def _renumber(self, members: list[Any]) -> Self:
        for each in members:
            if not isinstance(each, self._holds[0]):
                raise TypeError(f"each member of a {type(self).__name__} must be {self._holds[1]}, not {each!r}")
        for key in self._keys():
            delattr(self, key)
        vars(self).update((str(i), each) for i, each in enumerate(members))
        return self

    def append(self, member: Any) -> Self:
        key = next(str(i) for i in itertools.count(len(self)) if str(i) not in vars(self))
        self._attach(key, member, *self._holds)
        return self

    def extend(self, members: Iterable[Any]) -> Self:
        for each in list(members):
            self.append(each)
        return self

    def insert(self, index: int, member: Any) -> None:
        members = list(self)
        members.insert(index, member)
        self._renumber(members)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._part(self._keys()[key])
        return vars(self)[key if isinstance(key, str) else self._keys()[key]]

    def _part(self, keys: list[str]) -> Any:
        return LayerList([vars(self)[key] for key in keys])

    def __setitem__(self, key: int | str, member: Any) -> None:
        self._attach(key if isinstance(key, str) else self._keys()[key], member, *self._holds)

    def __delitem__(self, key: Any) -> None:
        members = list(self)
        del members[key]
        self._renumber(members)

    def __len__(self) -> int:
        return len(self._keys())

    def __iter__(self) -> Iterator[Any]:
        return iter([vars(self)[key] for key in self._keys()])


class LayerList(_Sequence):
    """A list of Layers."""

    def __init__(self, sublayers: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._renumber(list(sublayers or ()))


class ParameterList(_Sequence):
    """A list of parameters."""

    _holds = (_PARAMETERS, "a parameter")

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._renumber(list(parameters or ()))

    def _part(self, keys: list[str]) -> Any:
        return ParameterList([vars(self)[key] for key in keys])


class Sequential(_Sequence):
    """Calls each Layer on the result of the one before. They are given alone, as (name, layer) pairs, or in a dict."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for each in layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else layers:
            self.add_sublayer(*each) if isinstance(each, (tuple, list)) else self.append(each)

    def _part(self, keys: list[str]) -> Any:
        return Sequential(*[(key, vars(self)[key]) for key in keys])

    def forward(self, input: Any) -> Any:
        for each in self:
            input = each(input)
        return input
