"""MindSpore's optimizers and schedules: its arguments and groups, translated for the rules in ``eager.optim``."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

import eager
from eager import optim
from eager._core import cell
from eager.compat._bridge import unsupported
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._composite import HyperMap
from eager.compat.mindspore._conventions import function, lowered, settle, snapshot
from eager.compat.mindspore._parameter import Parameter, ParameterTuple
from eager.compat.mindspore._tensor import converted
from eager.optim.variants import DampenedSGD, FoldedAdam, UncorrectedAdamW

_GROUP_KEYS = ("params", "lr", "weight_decay", "order_params", "grad_centralization")


def _scheduled(schedule: Callable[..., Any], step: eager.Tensor) -> Any:
    return lowered(converted(schedule(step))).reshape(())


def _as_rate(rate: Any) -> Any:
    if callable(rate):
        return partial(_scheduled, rate)
    if isinstance(rate, (bool, str)) or rate is None:
        raise TypeError(f"learning_rate must be a number, a Tensor, a sequence or a schedule, not {rate!r}")
    rates = np.array(rate.numpy() if isinstance(rate, eager.Tensor) else rate, float)
    if rates.ndim > 1:
        raise ValueError(f"learning_rate must have at most one axis, unlike shape {rates.shape}")
    return partial(operator.getitem, eager.array(rates, device="cpu")) if rates.size != 1 else rates.item()


def _as_parameter(view_of: eager.Tensor, kind: type[Any], name: str | None, requires_grad: bool) -> Any:
    view = cell.alias(view_of, kind)
    view.name, view.requires_grad = name, requires_grad
    return view


class Optimizer(Cell):
    """The base of the optimizers. ``opt(grads)`` updates ``opt.parameters`` from gradients in that order.

    A subclass of a program's own defines ``construct``, in which ``get_lr()`` counts the step.
    """

    _rule: ClassVar[Any] = optim.Optimizer
    _spares_norms = True  # without groups, Parameters named "beta" or "gamma" do not decay
    _slots: ClassVar[dict[str, str]] = {}  # each attribute that shows state, and that state's name in the rule

    def __init__(
        self, learning_rate: Any, parameters: Any, weight_decay: float = 0.0, loss_scale: float = 1.0, **options: Any
    ) -> None:
        super().__init__(auto_prefix=False)
        if not loss_scale > 0:
            raise ValueError(f"{self.cls_name}: loss_scale must be positive, not {loss_scale}")
        self.loss_scale, self.reciprocal_scale, self.weight_decay = loss_scale, 1 / loss_scale, weight_decay
        rows = self._rows(parameters, _as_rate(learning_rate), weight_decay)
        self.parameters = ParameterTuple(each for each, _, _ in rows)
        if len(set(self.parameters)) < len(rows):
            raise ValueError(f"{self.cls_name}: a Parameter is given twice")
        self.is_group_lr = self.is_group and any(rate != rows[0][1] for _, rate, _ in rows)
        self.dynamic_lr, self.hyper_map = any(callable(rate) for _, rate, _ in rows), HyperMap()
        self.decay_flags = tuple(callable(decay) or decay > 0 for _, _, decay in rows)
        self._decays = tuple(_as_rate(decay) if callable(decay) else decay for _, _, decay in rows)
        # Plain views, so that the rule computes under eager's conventions.
        groups = [
            {
                "params": [_as_parameter(each, eager.Parameter, each.name, each.requires_grad) for each, _, _ in run],
                "lr": rate,
                "weight_decay": 0.0 if callable(decay) else decay,
            }
            for (rate, decay), run in groupby(rows, lambda row: row[1:])
        ]
        self._engine = self._rule(groups, groups[0]["lr"], weight_decay=0.0, **options)
        self._tie()

    def _tie(self) -> None:
        """Make the rule's parameters views of ours, and its groups share a fixed rate. Copying undoes both."""
        views = [_as_parameter(each, eager.Parameter, each.name, each.requires_grad) for each in self.parameters]
        self._engine.parameters, supply = tuple(views), iter(views)
        for group in self._engine._groups:
            group.members = [next(supply) for _ in group.members]
            if not self.is_group_lr:
                group.rate = self._engine._groups[0].rate

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._tie()

    def _rows(self, parameters: Any, rate: Any, decay: float) -> list[tuple[Any, Any, float]]:
        """Each Parameter in order, with its learning rate and its weight decay."""
        if isinstance(parameters, (eager.Tensor, dict)) or not hasattr(parameters, "__iter__"):
            raise TypeError(f"{self.cls_name}: params must be a list of Parameters or of dicts")
        given = list(parameters)
        self.is_group = bool(given) and isinstance(given[0], dict)
        rows: list[tuple[Any, Any, Any]] = []
        order = None
        for group in given if self.is_group else [{"params": given}]:
            if not isinstance(group, dict) or not set(group) <= set(_GROUP_KEYS):
                raise KeyError(f"{self.cls_name}: a group is a dict with keys from {_GROUP_KEYS}, unlike {group!r}")
            if group.get("grad_centralization"):
                unsupported("grad_centralization")
            if "order_params" in group:
                order = {each: i for i, each in enumerate(group["order_params"])}
                continue
            own = _as_rate(group["lr"]) if "lr" in group else rate
            for each in group["params"]:
                if not isinstance(each, eager.Parameter):
                    raise TypeError(f"{self.cls_name}: params must hold Parameters, not {type(each).__name__}")
                is_norm = any(word in (each.name or "") for word in ("beta", "gamma"))
                spared = self._spares_norms and is_norm and not self.is_group
                rows.append((each, own, 0.0 if spared else group.get("weight_decay", decay)))
        if not rows or (order is not None and set(order) != {row[0] for row in rows}):
            raise ValueError(f"{self.cls_name}: params must not be empty, and order_params must list all of them")
        return rows if order is None else sorted(rows, key=lambda row: order[row[0]])

    def _state(self) -> dict[str, Any]:
        """The rule's tensors as frozen Parameters, through which they can be read and written."""
        engine = vars(self).get("_engine")
        if engine is None:
            return {}
        found = {"global_step": _as_parameter(engine._step[None], Parameter, "global_step", False)}
        if not self.is_group_lr and engine._groups[0].schedule is None:
            found["learning_rate"] = _as_parameter(engine._groups[0].rate, Parameter, "learning_rate", False)
        for label, slot in self._slots.items():
            pairs = [pair for pair in zip(engine._keys, engine._state, strict=True) if slot in pair[1]]
            found[label] = ParameterTuple(
                _as_parameter(state[slot], Parameter, f"{label}.{key}", False) for key, state in pairs
            )
        return found

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        return iter([*super()._attributes(), *self._state().items()])

    def __getattr__(self, name: str) -> Any:
        if name in ("global_step", "learning_rate", *self._slots) and name in (state := self._state()):
            return state[name]
        raise AttributeError(f"eager does not provide mindspore.nn.{self.cls_name}.{name}")

    def __setattr__(self, name: str, item: Any) -> None:
        if name in ("global_step", "learning_rate") and "_engine" in vars(self):
            getattr(self, name).set_data(item)
        else:
            super().__setattr__(name, item)

    def get_lr(self) -> Any:
        """The learning rate of this step, or with different rates one for each Parameter."""
        engine, rates = self._engine, []
        for group in engine._groups:
            rate = group.rate if group.schedule is None else group.schedule(engine.step_count)
            rates += [snapshot(converted(rate, np.float32))] * len(group.members)
        if self._rule is optim.Optimizer:
            engine._step += 1
        return tuple(rates) if self.is_group_lr else rates[0]

    def decay_weight(self, gradients: Any) -> tuple[Any, ...]:
        """The gradients, not yet unscaled, with each Parameter's weight decay added."""
        rows = zip(gradients, self.parameters, self.get_weight_decay(), self.decay_flags, strict=True)
        return tuple(grad + each * (decay * self.loss_scale) if flag else grad for grad, each, decay, flag in rows)

    def get_weight_decay(self) -> tuple[Any, ...]:
        """Each Parameter's weight decay at this step."""
        return tuple(snapshot(each(self._engine.step_count)) if callable(each) else each for each in self._decays)

    def _with_scheduled_decay(self, gradients: tuple[Any, ...]) -> list[Any]:
        """Apply the decays that the rule lacks, since its own are fixed."""
        found, decays, rates = list(gradients), self.get_weight_decay(), self.get_lr()
        for i, each in enumerate(self.parameters):
            if not callable(self._decays[i]) or not each.requires_grad:
                continue
            if self._rule is UncorrectedAdamW:
                each -= (each * ((rates[i] if self.is_group_lr else rates) * decays[i])).astype(each.dtype)
            else:
                found[i] = found[i] + each * decays[i]
        return found

    def scale_grad(self, gradients: Any) -> tuple[Any, ...]:
        """The gradients divided by ``loss_scale``."""
        return tuple(gradients if self.loss_scale == 1 else (each * self.reciprocal_scale for each in gradients))

    def construct(self, gradients: Any) -> Any:
        if not isinstance(gradients, (tuple, list)) or not all(isinstance(each, eager.Tensor) for each in gradients):
            raise TypeError(f"{self.cls_name}: expected a tuple of Tensors, one for each of its parameters")
        if len(gradients) != len(self.parameters):
            raise ValueError(f"{self.cls_name}: {len(self.parameters)} parameters have {len(gradients)} gradients")
        for each, view in zip(self.parameters, self._engine.parameters, strict=True):
            settle(each)
            view.requires_grad = each.requires_grad
        gradients = self.scale_grad(gradients)
        if any(map(callable, self._decays)):
            gradients = self._with_scheduled_decay(gradients)
        pairs = zip(lowered(gradients), self.parameters, strict=True)
        self._engine([grad.astype(each.dtype, copy=False).to_device(each.device) for grad, each in pairs])
        return True


class Momentum(Optimizer):
    """``v = momentum * v + g; p -= learning_rate * v``."""

    _rule = optim.SGD
    _slots: ClassVar = {"moments": "velocity"}

    def __init__(
        self,
        params: Any,
        learning_rate: Any,
        momentum: float,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        nesterov = use_nesterov and momentum > 0
        super().__init__(learning_rate, params, weight_decay, loss_scale, momentum=momentum, nesterov=nesterov)


class SGD(Optimizer):
    """``Momentum`` with ``dampening``, in which every Parameter decays."""

    _rule, _spares_norms = DampenedSGD, False
    _slots: ClassVar = {"accum": "velocity"}

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        if nesterov and dampening:
            raise ValueError("SGD: nesterov needs a dampening of 0")
        options = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(learning_rate, params, weight_decay, loss_scale, **options)


class Adam(Optimizer):
    """Adam with the bias correction in its step size, so that ``eps`` is added to the uncorrected root."""

    _rule = FoldedAdam
    _slots: ClassVar = {"moment1": "moment1", "moment2": "moment2", "vhat": "vhat"}

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,  # every write to a tensor is locked
        use_nesterov: bool = False,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
        *,
        use_lazy: bool = False,  # it acts only on sparse gradients, and there are none
        use_offload: bool = False,  # a place to compute the same step
    ) -> None:
        options = {"beta1": beta1, "beta2": beta2, "eps": eps, "nesterov": use_nesterov, "amsgrad": use_amsgrad}
        super().__init__(learning_rate, params, weight_decay, loss_scale, **options)


class AdamWeightDecay(Optimizer):
    """Adam without bias correction, in which ``weight_decay`` shrinks the Parameter directly."""

    _rule = UncorrectedAdamW
    _slots: ClassVar = {"moments1": "moment1", "moments2": "moment2"}

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, beta1=beta1, beta2=beta2, eps=eps)


class LearningRateSchedule(Cell):
    """The base of the schedules: Cells that map the number of steps taken to a learning rate."""

    _schedule: Callable[[Any], Any]

    def construct(self, global_step: Any) -> Any:
        return function(lambda step: self._schedule(converted(step, np.float32)).astype(np.float32))(global_step)


class ExponentialDecayLR(LearningRateSchedule):
    def __init__(self, learning_rate: float, decay_rate: float, decay_steps: int, is_stair: bool = False) -> None:
        self._schedule = optim.ExponentialDecay(learning_rate, decay_rate, decay_steps, is_stair)


class CosineDecayLR(LearningRateSchedule):
    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        self._schedule = optim.CosineDecay(max_lr, decay_steps, min_lr)


class WarmUpLR(LearningRateSchedule):
    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        self._schedule = optim.LinearDecay(0.0, warmup_steps, learning_rate)


NAMES: dict[str, Any] = {each.__name__: each for each in (Optimizer, Momentum, SGD, Adam, AdamWeightDecay)}
SCHEDULES: dict[str, Any] = {
    each.__name__: each for each in (LearningRateSchedule, ExponentialDecayLR, CosineDecayLR, WarmUpLR)
}
