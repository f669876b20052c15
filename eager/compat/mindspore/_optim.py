"""MindSpore's optimizers and schedules. Their state is Parameters, and a rule is a step of ``eager.optim``."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import eager
from eager import optim
from eager.compat._bridge import lower, unsupported
from eager.compat._checks import flag, is_float, within
from eager.compat._spellings import decayed, update
from eager.compat._tables import ANY, also, by_name
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._composite import HyperMap
from eager.compat.mindspore._conventions import function, lowered, settle, snapshot
from eager.compat.mindspore._parameter import Parameter, ParameterTuple
from eager.compat.mindspore._tensor import converted
from eager.extend import copy_as, view_as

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
    if rates.size == 1:
        return within("learning_rate", rates.item())
    return partial(operator.getitem, eager.array(rates, device="cpu"))


def _state(data: eager.Tensor, name: str, is_optional: bool = False) -> Any:
    made = view_as(data, Parameter)  # a view, which stays on its device whatever the target is
    made.name, made.requires_grad, made._is_optional = name, False, is_optional
    return made


def _number(value: Any, name: str, is_optional: bool = False) -> Any:
    made = _state(eager.array(value, device="cpu"), name, is_optional)
    made._is_wide = True
    return made


class Optimizer(Cell):
    """The base of the optimizers. ``opt(grads)`` updates ``opt.parameters`` from gradients in that order.

    A subclass of a program's own defines ``construct``, in which ``get_lr()`` counts the step.
    """

    _rule: Any = None
    _spares_norms = True  # without groups, Parameters named "beta" or "gamma" do not decay
    _slots: dict[str, str]  # the attribute that holds each of the rule's tensors for every Parameter

    def __init__(self, learning_rate: Any, parameters: Any, weight_decay: float = 0.0, loss_scale: float = 1.0) -> None:
        super().__init__(auto_prefix=False)
        if not loss_scale > 0:
            raise ValueError(f"{self.cls_name}: loss_scale must be positive, not {loss_scale}")
        self.loss_scale, self.reciprocal_scale, self.weight_decay = loss_scale, 1 / loss_scale, weight_decay
        members, rates, decays = zip(*self._rows(parameters, _as_rate(learning_rate), weight_decay), strict=True)
        self.parameters, self.hyper_map = ParameterTuple(members), HyperMap()
        if len(set(members)) < len(members):
            raise ValueError(f"{self.cls_name}: a Parameter is given twice")
        self._decays = tuple(_as_rate(x) if callable(x) else within("weight_decay", x) for x in decays)
        self.decay_flags = tuple(callable(each) or each > 0 for each in self._decays)
        self._set_rates(rates)

    def _set_rates(self, rates: Any) -> None:
        self._rates, self._slots = rates, {}
        self.is_group_lr, self.dynamic_lr = any(each != rates[0] for each in rates), any(map(callable, rates))
        self.global_step = _number([0], "global_step")
        if not self.is_group_lr and not self.dynamic_lr:
            self.learning_rate = _number(rates[0], "learning_rate")

    def _keep(self, slot: str, attribute: str, prefix: str = "", fill: int = 0, is_optional: bool = False) -> None:
        """Make a tensor for each Parameter, which the rule gets as ``slot``."""
        names = [each.name and each.name.removesuffix(".dist") for each in self.parameters]
        keys = names if len({*names, None}) > len(names) else range(len(names))
        made = [eager.full_like(x, fill, np.promote_types(x.dtype, np.float32)) for x in lower(self.parameters)]
        kept = [_state(x, f"{prefix or attribute}.{key}", is_optional) for x, key in zip(made, keys, strict=True)]
        setattr(self, attribute, ParameterTuple(copy_as(x, Parameter, x) for x in kept))
        self._slots[slot] = attribute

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        engine = state.pop("_engine", None)
        vars(self).update(state)
        if engine is None:
            return
        # A pickle of the first release holds an optimizer of `eager.optim`, whose fields become Parameters.
        fields = engine.__getstate__()
        groups = fields["_groups"]
        self._set_rates([schedule or rate.item() for members, _, schedule, rate in groups for _ in members])
        self._start(**{key: value for key, value in groups[0][1].items() if key != "weight_decay"})
        self.global_step.set_data(fields["_step"].item())
        for i, kept in enumerate(fields["_state"]):
            for slot, value in kept.items():
                getattr(self, self._slots[slot])[i].set_data(value)

    def _start(self, *args: Any, **options: Any) -> None:
        """Take the rule's options, and make its state."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide mindspore.nn.{self.cls_name}.{name}")

    def _now(self, settings: Any) -> list[Any]:
        """Each setting at this step, of which some may be schedules."""
        found = {each: each(lower(self.global_step)[0]) for each in set(settings) if callable(each)}
        return [found.get(each, each) for each in settings]

    def _current_rates(self) -> list[Any]:
        return (
            self._now(self._rates) if self.is_group_lr or self.dynamic_lr else [self.learning_rate] * len(self._rates)
        )

    def get_lr(self) -> Any:
        """The learning rate of this step, or with different rates one for each Parameter."""
        rates = [
            snapshot(converted(each, np.float32)) for each in self._current_rates()[: None if self.is_group_lr else 1]
        ]
        if self._rule is None:
            lower(self.global_step)[...] += 1
        return tuple(rates) if self.is_group_lr else rates[0]

    def get_weight_decay(self) -> tuple[Any, ...]:
        """Each Parameter's weight decay at this step."""
        return tuple(snapshot(each) if isinstance(each, eager.Tensor) else each for each in self._now(self._decays))

    def decay_weight(self, gradients: Any) -> tuple[Any, ...]:
        """The gradients, not yet unscaled, with each Parameter's weight decay added."""
        rows = zip(gradients, self.parameters, self.get_weight_decay(), self.decay_flags, strict=True)
        return tuple(grad + each * (decay * self.loss_scale) if flag else grad for grad, each, decay, flag in rows)

    def scale_grad(self, gradients: Any) -> tuple[Any, ...]:
        """The gradients divided by ``loss_scale``."""
        return tuple(gradients if self.loss_scale == 1 else (each * self.reciprocal_scale for each in gradients))

    def _shared(self) -> dict[str, Any]:
        """The arguments of the rule that are the same for every Parameter. It may advance what counts the steps."""
        raise NotImplementedError(f"{self.cls_name} must define construct")

    def construct(self, gradients: Any) -> Any:
        if not isinstance(gradients, (tuple, list)) or not all(isinstance(each, eager.Tensor) for each in gradients):
            raise TypeError(f"{self.cls_name}: expected a tuple of Tensors, one for each of its parameters")
        if (shapes := [x.shape for x in gradients]) != (wanted := [x.shape for x in self.parameters]):
            raise ValueError(f"{self.cls_name}: parameters of shapes {wanted} have gradients of shapes {shapes}")
        rows, rates, decays = [], self._current_rates(), self._now(self._decays)
        for i, (value, grad) in enumerate(zip(self.parameters, lowered(self.scale_grad(gradients)), strict=True)):
            if not value.requires_grad:
                continue
            if not is_float(value.dtype):
                raise TypeError(
                    f"{self.cls_name}: {value.name!r} is {value.dtype}, and only real floats can be trained"
                )
            row = {"value": value, **{slot: getattr(self, name)[i] for slot, name in self._slots.items()}}
            for each in row.values():
                settle(each)
            decay = decays[i] if self.decay_flags[i] else None
            rows.append(row | {"grad": grad.to_device(value.device), "rate": rates[i], "decay": decay})
        update(self, type(self)._rule, self._shared(), rows)
        lower(self.global_step)[...] += 1
        return True


def _descend(value: Any, grad: Any, rate: Any, decay: Any, stat: Any = None, **options: Any) -> None:
    grad = decayed(value, grad, decay)
    if "dampening" in options:
        # A checkpoint of MindSpore 2.0 lacks the count, and one of the face's first release lacks `stat`.
        is_first = (stat != 0) & (options.pop("step")[0] == 0)
        grad = eager.where(is_first, grad, grad * (1 - options.pop("dampening")))
    optim.sgd_step(value, grad, rate, **options)
    if stat is not None:
        stat[...] = 0


class Momentum(Optimizer):
    """``v = momentum * v + g; p -= learning_rate * v``."""

    _rule = _descend

    def __init__(
        self,
        params: Any,
        learning_rate: Any,
        momentum: float,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._start(momentum, use_nesterov)

    def _start(self, momentum: float, nesterov: bool) -> None:
        self.momentum, self.use_nesterov = _number(within("momentum", momentum), "momentum", True), bool(nesterov)
        self._keep("velocity", "moments", is_optional=not momentum)

    def _shared(self) -> dict[str, Any]:
        return {"momentum": self.momentum, "nesterov": self.use_nesterov}


class SGD(Optimizer):
    """``Momentum`` in which every Parameter decays. After one step, ``v`` takes ``1 - dampening`` of a gradient."""

    _rule, _spares_norms = _descend, False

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
        if nesterov and (dampening or not momentum):
            raise ValueError("SGD: nesterov needs a momentum, and a dampening of 0")
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._start(momentum, dampening, nesterov)

    def _start(self, momentum: float, dampening: float, nesterov: bool) -> None:
        self.momentum = _number(within("momentum", momentum), "momentum", True)
        self.dampening, self.nesterov = within("dampening", dampening) * bool(momentum), bool(nesterov)
        self._keep("velocity", "accum", is_optional=not momentum)
        self._keep("stat", "stat", fill=1, is_optional=True)  # by which MindSpore knows the first step

    def _shared(self) -> dict[str, Any]:
        shared = {"momentum": self.momentum, "nesterov": self.nesterov}
        if self.dampening:
            shared |= {"dampening": self.dampening, "step": self.global_step}
        return shared


def _adam(value: Any, grad: Any, rate: Any, decay: Any, decouples: bool, **options: Any) -> None:
    moments = [options.pop(name) for name in ("moment1", "moment2", "vhat") if name in options]
    grad, shrink = (grad, decay) if decouples else (decayed(value, grad, decay), None)
    optim.adam_step(value, grad, rate, moments, shrink=shrink, **options)


class AdamWeightDecay(Optimizer):
    """Adam without bias correction, in which ``weight_decay`` shrinks the Parameter directly."""

    _rule = _adam

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._start(beta1, beta2, eps)

    def _start(self, beta1: float, beta2: float, eps: float) -> None:
        self.beta1, self.beta2, self.eps = within("beta1", beta1, 1), within("beta2", beta2, 1), within("eps", eps)
        self._keep("moment1", "moments1", "adam_m")
        self._keep("moment2", "moments2", "adam_v")

    def _shared(self) -> dict[str, Any]:
        return {"betas": (self.beta1, self.beta2), "eps": self.eps, "decouples": True}


class Adam(Optimizer):
    """Adam with the bias correction in its step size, so that ``eps`` is added to the uncorrected root."""

    _rule = _adam

    @also(use_lazy=ANY, use_offload=ANY)  # there are no sparse gradients, and one place to compute the step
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
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._start(beta1, beta2, eps, use_nesterov, use_amsgrad)

    def _start(self, beta1: float, beta2: float, eps: float, nesterov: bool, amsgrad: bool) -> None:
        self.beta1, self.beta2, self.eps = within("beta1", beta1, 1), within("beta2", beta2, 1), within("eps", eps)
        self.use_nesterov = bool(nesterov) and not amsgrad
        self.beta1_power, self.beta2_power = (_number(1.0, f"beta{i}_power", True) for i in (1, 2))
        self.beta1_power._follows_count = self.beta2_power._follows_count = True  # loading a count alone resets them
        for name in ("moment1", "moment2", "vhat")[: 2 + flag("Adam: use_amsgrad", amsgrad)]:
            self._keep(name, name)

    def _shared(self) -> dict[str, Any]:
        betas, powers = (self.beta1, self.beta2), (self.beta1_power, self.beta2_power)
        for beta, power in zip(betas, lower(powers), strict=True):
            # A checkpoint without the powers leaves them at 1, and has the count.
            power[...] = beta * eager.where(power == 1, beta ** lower(self.global_step)[0], power)
        return {"betas": betas, "powers": powers, "eps": self.eps, "nesterov": self.use_nesterov, "decouples": False}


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


NAMES = by_name(Optimizer, Momentum, SGD, Adam, AdamWeightDecay)
SCHEDULES = by_name(LearningRateSchedule, ExponentialDecayLR, CosineDecayLR, WarmUpLR)
