"""What all optimizers share: groups, state, and one fused update of every parameter."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from eager._core import ref, traits
from eager._core.caching import cached_property
from eager._core.convert import hold, operand
from eager._core.dispatch import swap_recorder, unrecorded
from eager._core.dtypes import is_float
from eager._core.parameter import Parameter
from eager._core.tape import brought
from eager._core.tensor import Tensor
from eager._core.value import spec
from eager.api.copying import check_alike, copy_all, entries_of, snapshot
from eager.api.creation import array, zeros, zeros_like
from eager.graph.jit import jit
from eager.ops.arguments import real

Rate = float | Callable[[Tensor], Any]
Params = Iterable[Parameter] | Iterable[Mapping[str, Any]]


class _Group:
    def __init__(self, members: list[Parameter], options: dict[str, Any], rate: Rate) -> None:
        self.members, self.options = members, options
        self.schedule: Callable[[Tensor], Any] | None = None
        self.rate = zeros((), device="cpu")  # a tensor, so that a jitted step sees it change
        self.set_rate(rate)

    def set_rate(self, rate: Rate) -> None:
        if not callable(rate):
            if not isinstance(rate, numbers.Real) or not 0 <= rate < np.inf:
                raise ValueError(f"learning_rate must be a schedule or a number that is not negative, not {rate!r}")
            self.rate[...] = rate
        self.schedule = rate if callable(rate) else None


class Optimizer:
    """The base of the optimizers. ``opt(grads)`` updates ``opt.parameters`` in place, from gradients in that order.
    ``opt.step()`` does so from their ``grad``.

    ``params`` are Parameters, or groups such as ``{"params": [...], "lr": 0.1, "weight_decay": 0}`` that override
    the other arguments. ``learning_rate`` is a number, or a function of the number of steps taken so far. Frozen
    Parameters are left alone.
    """

    def __init__(self, params: Params, learning_rate: Rate, **options: Any) -> None:
        name = type(self).__name__
        if isinstance(params, (Tensor, Mapping)) or not isinstance(params, Iterable):
            raise TypeError(
                f"{name}: params must be a sequence of Parameters or of groups, not {type(params).__name__}"
            )
        given: list[Any] = list(params)
        self._groups = []
        for group in given if given and all(isinstance(each, Mapping) for each in given) else [{"params": given}]:
            own = {key: value for key, value in group.items() if key not in ("params", "lr", "learning_rate")}
            if "params" not in group or not own.keys() <= options.keys() or {"lr", "learning_rate"} <= group.keys():
                raise ValueError(f"{name}: a group has 'params' and any of {['lr', *options]}, unlike {list(group)}")
            rate: Any = group.get("lr", group.get("learning_rate", learning_rate))
            # As Python floats, since a NumPy float64 would widen the whole update.
            own = {
                key: value if isinstance(value, bool) else real(name, key, value)
                for key, value in (options | own).items()
            }
            self._check(**own)
            self._groups.append(_Group(list(group["params"]), own, rate))
        self.parameters = tuple(each for group in self._groups for each in group.members)
        if not all(isinstance(each, Parameter) for each in self.parameters):
            raise TypeError(f"{name}: params must hold Parameters, as trainable_params() does")
        if not self.parameters or len(set(self.parameters)) < len(self.parameters):
            raise ValueError(f"{name}: params must hold at least one Parameter, and none twice")
        for each in self.parameters:
            if each.requires_grad and not is_float(each.dtype):
                raise TypeError(f"{name}: parameter {each.name!r} is {each.dtype}, and only real floats can be trained")
        names = [each.name and each.name.removesuffix(".dist") for each in self.parameters]
        self._keys = names if len({*names, None}) > len(names) else list(map(str, range(len(names))))
        self._step = zeros((), np.int64, device="cpu")
        self._state = [
            {
                slot: zeros_like(each, np.promote_types(each.dtype, np.float32))
                for slot in self._slots_for(**group.options)
            }
            for group in self._groups
            for each in group.members
        ]
        self._moves = ref.move_count()

    def _check(self, **options: Any) -> None:
        """Raise if a group's options are out of range."""

    def _slots_for(self, **options: Any) -> tuple[str, ...]:
        """The names of the tensors that it keeps for each parameter."""
        return ()

    def _factors(self, rate: Tensor, step: Tensor, **options: Any) -> Sequence[Tensor]:
        """The numbers that a group's update needs at this step, which counts from 1."""
        return (rate,)

    def _updated(
        self, value: Tensor, grad: Tensor, state: dict[str, Tensor], *factors: Tensor, **options: Any
    ) -> Tensor:
        """One parameter's next value. It writes ``state`` itself."""
        raise NotImplementedError

    @property
    def step_count(self) -> Tensor:
        """The number of steps taken."""
        return self._step[()]

    @property
    def learning_rate(self) -> Tensor:
        """The first group's rate for the next step. Setting it sets every group's."""
        group = self._groups[0]
        return (group.rate if group.schedule is None else array(group.schedule(self.step_count), float))[()]

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        for group in self._groups:
            if group.schedule is not None or callable(rate):
                raise ValueError(
                    "only a fixed learning_rate can be set, and only to a number; a schedule stays as it is"
                )
        for group in self._groups:
            group.set_rate(float(rate) if isinstance(rate, Tensor) else rate)

    def __call__(self, grads: Sequence[Any]) -> None:
        if not isinstance(grads, (tuple, list)):
            raise TypeError(f"{type(self).__name__}: expected a sequence of gradients, not {type(grads).__name__}")
        self._apply(grads, False)

    def step(self) -> None:
        """Update each parameter from its ``grad``, which ``backward()`` has filled. One that has none is left alone."""
        grads = [each.grad for each in self.parameters]
        if any(each is not None for each in grads):
            self._apply(grads, True)

    def zero_grad(self) -> None:
        """Set each parameter's ``grad`` to None."""
        for each in self.parameters:
            each.grad = None

    def _apply(self, grads: Sequence[Any], skips: bool) -> None:
        with unrecorded():
            if self._moves != ref.move_count():
                self._follow_parameters()
            # Schedules run outside the recording, so that they may branch on the step.
            self._fused(grads, skips, *[each.schedule(self._step[()]) + 0.0 for each in self._groups if each.schedule])

    @cached_property
    def _fused(self) -> Callable[..., None]:
        return jit(self._update)

    def _update(self, grads: Sequence[Any], skips: bool, *scheduled: Any) -> None:
        name, skipped = type(self).__name__, set()
        if skips:
            skipped = {each for each, grad in zip(self.parameters, grads, strict=True) if grad is None}
            grads = [each if grad is None else grad for each, grad in zip(self.parameters, grads, strict=True)]
        if len(grads) == 2 and any(isinstance(each, (tuple, list)) for each in grads):
            raise TypeError(
                f"{name}: expected a gradient for each parameter, not a nested pair. grad(f, weights=ws) "
                f"gives (argument_grads, weight_grads): pass argnums=None for the weights' alone. With value_and_grad "
                f"or has_aux, unpack the result first"
            )
        for i, (parameter, grad) in enumerate(zip(self.parameters, grads, strict=False)):
            if not isinstance(grad, Tensor):
                raise TypeError(f"{name}: the gradient of parameter {parameter.name or i!r} is {type(grad).__name__}")
            if grad.device != parameter.device and not traits.is_from_ndarray(grad):
                raise ValueError(
                    f"{name}: parameter {parameter.name or i!r} is on {parameter.device}, its gradient on {grad.device}"
                )
        found = [(None, traits.spec_of(each) if isinstance(each, Tensor) else spec((), bool)) for each in grads]
        check_alike(name, entries_of(list(self.parameters)), found)
        self._step += 1
        rates, rest = iter(scheduled), iter(zip(grads, self._state, strict=True))
        for group in self._groups:
            rate = group.rate if group.schedule is None else array(next(rates), float, device="cpu")
            factors = self._factors(rate, self._step, **group.options)
            for parameter, (grad, state) in zip(group.members, rest, strict=False):
                operand(parameter)  # binds it, so that jit notices if it is frozen or thawed
                if parameter.requires_grad and parameter not in skipped:
                    wide = np.promote_types(parameter.dtype, np.float32)
                    value, grad, *numbers = (each.astype(wide, copy=False) for each in (parameter, grad, *factors))
                    parameter[...] = self._updated(value, grad, state, *numbers, **group.options)

    def _follow_parameters(self) -> None:
        """Bring the state to where ``to_device`` or ``shard_layer`` has moved its parameters."""
        outer = swap_recorder(None)
        try:
            for parameter, state in zip(self.parameters, self._state, strict=True):
                place = (traits.spec_of(parameter).device, traits.layout_in(parameter))
                for each in state.values():
                    if (traits.spec_of(each).device, traits.layout_in(each)) != place:
                        ref.relocate(each, brought(operand(each), spec((), each.dtype, place[0]), place[1]))
        finally:
            swap_recorder(outer)
        self._moves = ref.move_count()

    def _tensors(self) -> dict[str, Tensor]:
        rates = {f"learning_rate.{i}": group.rate for i, group in enumerate(self._groups) if group.schedule is None}
        slots = {
            f"{slot}.{key}": each
            for key, state in zip(self._keys, self._state, strict=True)
            for slot, each in state.items()
        }
        return {"step": self._step, **rates, **slots}

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot of the step, the fixed learning rates, and each parameter's state, by its name or its position."""
        found = self._tensors()
        return dict(zip(found, map(hold, snapshot(list(found.values()))), strict=True))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take all of a ``state_dict()``, or none of it."""
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict: expected a dict of tensors, not {type(state).__name__}")
        copy_all("load_state_dict", self._tensors(), state)

    def __getstate__(self) -> dict[str, Any]:
        groups = [(group.members, group.options, group.schedule, group.rate) for group in self._groups]
        return {key: value for key, value in vars(self).items() if key != "_fused"} | {"_groups": groups, "_moves": -1}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _groups=[])
        for members, options, schedule, rate in state["_groups"]:
            self._groups.append(_Group(members, options, schedule or rate.item()))

    def __repr__(self) -> str:
        options = "".join(f", {key}={value}" for key, value in self._groups[0].options.items())
        rate = self._groups[0].schedule or self._groups[0].rate.item()
        return f"{type(self).__name__}({len(self.parameters)} parameters, learning_rate={rate}{options})"
