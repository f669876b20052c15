"""``paddle.optimizer``, with its regularizers and its clipping. A rule is a step of ``eager.optim``."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import eager
from eager import optim
from eager.compat._bridge import lower, unsupported
from eager.compat._checks import within
from eager.compat._spellings import decayed, update
from eager.compat._tables import ANY, also, by_name
from eager.compat.paddle._schedules import LRScheduler
from eager.compat.paddle._tensor import lifted
from eager.extend import copy_as

_HOW = {"use_multi_tensor": ANY, "multi_precision": False, "name": None}


@dataclass
class L2Decay:
    """Adds ``coeff * parameter`` to a gradient."""

    coeff: float = 0.0


class L1Decay(L2Decay):
    """Adds ``coeff * sign(parameter)`` to a gradient."""


@dataclass
class ClipGradByGlobalNorm:
    """Scales all gradients down alike, to a norm of at most ``clip_norm`` together."""

    clip_norm: float

    def _clipped(self, grads: list[Any]) -> Any:
        return optim.clip_by_global_norm(grads, self.clip_norm)


class ClipGradByNorm(ClipGradByGlobalNorm):
    """Scales each gradient down to a norm of at most ``clip_norm``."""

    def _clipped(self, grads: list[Any]) -> Any:
        return [optim.clip_by_global_norm(each, self.clip_norm) for each in grads]


@dataclass
class ClipGradByValue:
    """Brings each element between ``min``, by default ``-max``, and ``max``."""

    max: float
    min: float | None = None

    def _clipped(self, grads: list[Any]) -> Any:
        return optim.clip_by_value(grads, -self.max if self.min is None else self.min, self.max)


def _stepped(rule: Callable[..., None], value: Any, grad: Any, l1: Any, l2: Any, **others: Any) -> None:
    rule(value, decayed(value, grad if l1 is None else decayed(eager.sign(value), grad, l1), l2), **others)


def _by_count(name: str) -> list[Any]:
    """Its words and its numbers in turn."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


class Optimizer:
    """The base of the optimizers. ``parameters`` may be groups, whose ``learning_rate`` multiplies the optimizer's."""

    _rule: Any

    def __init__(self, learning_rate: Any, parameters: Any, weight_decay: Any, grad_clip: Any, **options: Any) -> None:
        name = type(self).__name__
        given = [] if parameters is None or isinstance(parameters, (eager.Tensor, dict)) else list(parameters)
        usual = {"learning_rate": 1.0, "weight_decay": weight_decay, "grad_clip": grad_clip, **options}
        is_grouped = bool(given) and isinstance(given[0], dict)
        self._param_groups: list[dict[str, Any]] = [usual | x for x in (given if is_grouped else [{"params": given}])]
        for group in self._param_groups:
            if unknown := group.keys() - {"params", *usual}:
                unsupported(f"{name} with a group that has {sorted(unknown)}")
            group["params"] = [group["params"]] if isinstance(group["params"], eager.Tensor) else list(group["params"])
        self._parameter_list = members = [each for group in self._param_groups for each in group["params"]]
        if (
            not members
            or len(set(map(id, members))) < len(members)
            or not all(isinstance(x, eager.Tensor) for x in members)
        ):
            raise ValueError(f"{name}: parameters must list tensors of dynamic mode: at least one, and none twice")
        for group in self._param_groups if is_grouped else ():
            for each in group["params"]:  # as in Paddle, a group's settings replace those of a ParamAttr
                each.optimize_attr = {"learning_rate": group["learning_rate"]}
                if not isinstance(self, AdamW):
                    each.regularizer = group["weight_decay"]
        self._learning_rate = (
            learning_rate if isinstance(learning_rate, LRScheduler) else within("learning_rate", learning_rate)
        )
        self._states: list[dict[str, Any]] = [{} for _ in members]  # each is made at its parameter's first step
        self._shard_fn: Any = None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide paddle.optimizer.{type(self).__name__}.{name}")

    def _new_state(self, zeros: Any, group: dict[str, Any]) -> dict[str, Any]:
        """By Paddle's names for its tensors."""
        return {}

    def _arguments(self, parameter: Any, group: dict[str, Any]) -> dict[str, Any]:
        """Those of the rule, apart from the rate and the state."""
        decay = getattr(parameter, "regularizer", None) or group["weight_decay"]
        size = float(getattr(decay, "coeff", decay or 0)) or None
        return {"l1": size, "l2": None} if isinstance(decay, L1Decay) else {"l1": None, "l2": size}

    def _fresh(self, parameter: Any, group: dict[str, Any]) -> dict[str, Any]:
        zeros = eager.zeros_like(lower(parameter), np.promote_types(parameter.dtype, np.float32))
        return self._placed(parameter, self._new_state(zeros, group))

    def _placed(self, parameter: Any, state: dict[str, Any]) -> dict[str, Any]:
        place = self._shard_fn or (lambda name, parameter, x: x)
        return {name: copy_as(place(name, parameter, lifted(x)), eager.Tensor) for name, x in state.items()}

    def _place_with(self, shard_fn: Any) -> None:
        self._shard_fn = shard_fn
        self._states = list(map(self._placed, self._parameter_list, self._states))

    def step(self) -> None:
        """Update each parameter that has a ``grad`` and is not frozen."""
        rate, states, rows = self.get_lr(), iter(self._states), []
        for group in self._param_groups:
            found = [(x, next(states), lower(x.grad)) for x in group["params"]]
            found = [each for each in found if each[2] is not None and each[0].requires_grad]
            limited = {i: each[2] for i, each in enumerate(found) if getattr(each[0], "need_clip", True)}
            clipped = group["grad_clip"]._clipped(list(limited.values())) if group["grad_clip"] and limited else ()
            grads = dict(zip(limited, clipped, strict=False))
            for i, (parameter, state, grad) in enumerate(found):
                if type(group["grad_clip"]) is ClipGradByGlobalNorm and i in grads:
                    parameter.grad = grads[i]  # Paddle scales it in place
                state |= {} if state else self._fresh(parameter, group)
                state |= {name: x.to_device(grad.device) for name, x in state.items() if x.device != grad.device}
                own = rate * getattr(parameter, "optimize_attr", {}).get("learning_rate", 1)
                rows.append(
                    {
                        "value": parameter,
                        "grad": grads.get(i, grad),
                        "rate": own,
                        **state,
                        **self._arguments(parameter, group),
                    }
                )
        update(self, _stepped, {"rule": type(self)._rule}, rows)

    @also(startup_program=None, parameters=None, no_grad_set=None)
    def minimize(self, loss: Any) -> None:
        """``step()``. As in Paddle's dynamic mode, ``loss.backward()`` must have been called."""
        self.step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for each in self._parameter_list:
            if each.requires_grad:
                each.clear_gradient(set_to_zero)

    clear_gradients = clear_grad

    def get_lr(self) -> float:
        return float(self._learning_rate() if isinstance(self._learning_rate, LRScheduler) else self._learning_rate)

    def set_lr(self, value: float) -> None:
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr: this optimizer's learning rate comes from a schedule")
        self._learning_rate = within("learning_rate", value)

    def _names(self) -> list[str]:
        names = [x.name for x in self._parameter_list]
        if len(set(names)) < len(names):
            raise ValueError(f"{type(self).__name__}: its state goes by the parameters' names, which repeat in {names}")
        return names

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state, named after the parameters, and of the schedule's."""
        pairs = zip(self._names(), self._states, strict=True)
        found = {f"{name}_{slot}_0": lifted(each) for name, state in pairs for slot, each in state.items()}
        for name, each in found.items():
            each.name = name
        return found | (
            {"LR_Scheduler": self._learning_rate.state_dict()} if isinstance(self._learning_rate, LRScheduler) else {}
        )

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take all of a ``state_dict()``, or none of it. It may be that of another network that is built alike."""
        members = [(x, group) for group in self._param_groups for x in group["params"]]
        states = [self._fresh(*each) for each in members]
        slots = "|".join({name for state in states for name in state}) or "$^"
        stored: dict[str, dict[str, Any]] = {}
        for key in [key for key in state_dict if key != "LR_Scheduler"]:
            if not (parts := re.fullmatch(rf"(.*?)(?:\.dist)?_({slots})_\d+", key)):
                raise ValueError(f"set_state_dict: {type(self).__name__} has no state such as {key!r}")
            stored.setdefault(parts[1], {})[parts[2]] = state_dict[key]
        names = [name.removesuffix(".dist") for name in self._names()]
        if not stored.keys() <= set(names):
            trained = [name for name, (x, _) in zip(names, members, strict=True) if x.requires_grad]
            # Names count the layers that a process has made. The file's order is that of the first gradients.
            own, theirs = sorted(trained, key=_by_count), sorted(stored, key=_by_count)
            if [_by_count(x)[::2] for x in own] != [_by_count(x)[::2] for x in theirs]:
                raise ValueError(f"set_state_dict: the state is for {theirs}, but the parameters are {own}")
            stored = {name: stored[other] for name, other in zip(own, theirs, strict=True)}
        for name, state in zip(names, states, strict=True):
            given = {slot: eager.asarray(lower(x)) for slot, x in stored.get(name, {}).items()}
            if given and {slot: x.shape for slot, x in given.items()} != {slot: x.shape for slot, x in state.items()}:
                raise ValueError(f"set_state_dict: the state of {name!r} does not have the tensors and shapes it needs")
            for slot, x in given.items():
                state[slot][...] = x.to_device(state[slot].device)
        if isinstance(self._learning_rate, LRScheduler):
            self._learning_rate.set_state_dict(state_dict.get("LR_Scheduler", {}))
        self._states = [state if name in stored else {} for name, state in zip(names, states, strict=True)]

    set_dict = set_state_dict


class SGD(Optimizer):
    """``p -= learning_rate * g``."""

    _rule = staticmethod(optim.sgd_step)

    @also(**_HOW)
    def __init__(
        self, learning_rate: Any = 1e-3, parameters: Any = None, weight_decay: Any = None, grad_clip: Any = None
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)


class Momentum(Optimizer):
    """``v = momentum * v + g; p -= learning_rate * v``."""

    _rule = staticmethod(optim.sgd_step)

    @also(rescale_grad=1.0, **_HOW)
    def __init__(
        self,
        learning_rate: Any = 1e-3,
        momentum: float = 0.9,
        parameters: Any = None,
        use_nesterov: bool = False,
        weight_decay: Any = None,
        grad_clip: Any = None,
    ) -> None:
        options = {"momentum": within("momentum", momentum), "use_nesterov": use_nesterov}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **options)

    def _new_state(self, zeros: Any, group: dict[str, Any]) -> dict[str, Any]:
        return {"velocity": zeros}

    def _arguments(self, parameter: Any, group: dict[str, Any]) -> dict[str, Any]:
        return super()._arguments(parameter, group) | {"momentum": group["momentum"], "nesterov": group["use_nesterov"]}


def _adam(value: Any, grad: Any, rate: Any, betas: Any, eps: Any, shrink: Any = None, **state: Any) -> None:
    moments = [state[name] for name in ("moment1", "moment2", "moment2_max") if name in state]
    powers = [state[f"beta{i}_pow_acc"][0] for i in (1, 2)]
    optim.adam_step(value, grad, rate, moments, betas, powers, eps * eager.sqrt(1 - powers[1]), shrink=shrink)
    for i, beta in enumerate(betas, 1):
        state[f"beta{i}_pow_acc"] *= beta


class Adam(Optimizer):
    """Adam with bias correction. Each parameter counts its own steps."""

    _rule = staticmethod(_adam)

    @also(lazy_mode=False, **_HOW)
    def __init__(
        self,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        *,
        amsgrad: bool = False,
    ) -> None:
        options = {"beta1": within("beta1", beta1, 1), "beta2": within("beta2", beta2, 1), "amsgrad": amsgrad}
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, epsilon=within("epsilon", epsilon), **options
        )

    def _new_state(self, zeros: Any, group: dict[str, Any]) -> dict[str, Any]:
        powers = {f"{x}_pow_acc": eager.full(1, group[x], zeros.dtype, device=zeros.device) for x in ("beta1", "beta2")}
        return dict.fromkeys(("moment1", "moment2", "moment2_max")[: 2 + bool(group["amsgrad"])], zeros) | powers

    def _arguments(self, parameter: Any, group: dict[str, Any]) -> dict[str, Any]:
        return super()._arguments(parameter, group) | {
            "betas": (group["beta1"], group["beta2"]),
            "eps": group["epsilon"],
        }


class AdamW(Adam):
    """Adam in which ``weight_decay`` shrinks a parameter directly, if ``apply_decay_param_fun`` accepts its name."""

    @also(lr_ratio=None, lazy_mode=False, use_lowprecision_moment=False, **_HOW)
    def __init__(
        self,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Any = None,
        weight_decay: float = 0.01,
        *,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Any = None,
        amsgrad: bool = False,
    ) -> None:
        decay, self._decays = within("weight_decay", weight_decay), apply_decay_param_fun
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, decay, grad_clip, amsgrad=amsgrad)

    def _arguments(self, parameter: Any, group: dict[str, Any]) -> dict[str, Any]:
        shrink = float(group["weight_decay"]) if self._decays is None or self._decays(parameter.name) else None
        return super()._arguments(parameter, group | {"weight_decay": None}) | {"shrink": shrink}


NAMES = by_name(Optimizer, SGD, Momentum, Adam, AdamW)
REGULARIZERS = by_name(L1Decay, L2Decay)
CLIPPING = by_name(ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue)
