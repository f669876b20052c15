"""``paddle.optimizer.lr``. A row gives the rate after ``n`` calls of ``step()``, and its keywords are its settings."""

import inspect
import math
from bisect import bisect_right
from typing import Any

from eager.compat._bridge import on_host
from eager.compat._checks import choice, within
from eager.compat._tables import Configured, by_name, class_of, settings_of


class LRScheduler:
    """The base of the schedules, which define ``get_lr()`` from ``base_lr`` and ``last_epoch``."""

    keys: Any = ("last_epoch", "last_lr")

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        self.base_lr = self.last_lr = within("learning_rate", learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        LRScheduler.step(self)

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {self.last_lr}.")

    def state_keys(self) -> None:
        """A subclass may set ``keys``, the attributes that are its state."""

    def state_dict(self) -> dict[str, Any]:
        self.state_keys()
        inner = getattr(self, "learning_rate", None)
        found = {key: getattr(self, key) for key in self.keys}
        return found | ({"LinearWarmup_LR": inner.state_dict()} if isinstance(inner, LRScheduler) else {})

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        if missing := self.state_dict().keys() - state_dict.keys():
            raise ValueError(f"{type(self).__name__}.set_state_dict: the state lacks {sorted(missing)}")
        if isinstance(inner := getattr(self, "learning_rate", None), LRScheduler):
            inner.set_state_dict(state_dict["LinearWarmup_LR"])
        vars(self).update({key: state_dict[key] for key in self.keys})

    set_dict = set_state_dict


class _Formula(Configured, LRScheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        Configured.__init__(self, *args, **kwargs)
        rate, marks = vars(self).get("learning_rate", 0.1), vars(self).get("milestones", vars(self).get("boundaries"))
        if marks is not None and list(marks) != sorted(marks):
            raise ValueError(f"{type(self).__name__}: the epochs {marks} must be in rising order")
        if marks is not None and "values" in vars(self) and len(vars(self)["values"]) <= len(marks):
            raise ValueError(f"{type(self).__name__}: {len(marks)} boundaries need {len(marks) + 1} values")
        LRScheduler.__init__(self, rate() if isinstance(rate, LRScheduler) else rate, self.last_epoch, self.verbose)

    def get_lr(self) -> float:
        options = {key: x for key, x in self._options().items() if key not in ("last_epoch", "verbose")}
        if isinstance(options.get("learning_rate"), (int, float)):
            options["learning_rate"] = self.base_lr
        return float(self._row(self.last_epoch, **options))


def _polynomial(
    n: int, *, learning_rate: float, decay_steps: int, end_lr: float = 1e-4, power: float = 1.0, cycle: bool = False
) -> Any:
    span = decay_steps * max(math.ceil(n / decay_steps), 1) if cycle else decay_steps
    return end_lr + (learning_rate - end_lr) * (1 - min(n / span, 1)) ** power


def _warmup(n: int, *, learning_rate: Any, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    if n < warmup_steps:
        return start_lr + (end_lr - start_lr) * n / warmup_steps
    if isinstance(learning_rate, LRScheduler):
        learning_rate.step(n - warmup_steps)
        return learning_rate()
    return learning_rate


_ROWS: dict[str, Any] = {
    "StepDecay": lambda n, *, learning_rate, step_size, gamma=0.1: learning_rate * gamma ** (n // step_size),
    "MultiStepDecay": lambda n, *, learning_rate, milestones, gamma=0.1: (
        learning_rate * gamma ** bisect_right(milestones, n)
    ),
    "PiecewiseDecay": lambda n, *, boundaries, values: values[
        -1 if n >= boundaries[-1] else bisect_right(boundaries, n)
    ],
    "ExponentialDecay": lambda n, *, learning_rate, gamma: learning_rate * gamma**n,
    "NaturalExpDecay": lambda n, *, learning_rate, gamma: learning_rate * math.exp(-gamma * n),
    "InverseTimeDecay": lambda n, *, learning_rate, gamma: learning_rate / (1 + gamma * n),
    "LambdaDecay": lambda n, *, learning_rate, lr_lambda: learning_rate * lr_lambda(n),
    "CosineAnnealingDecay": lambda n, *, learning_rate, T_max, eta_min=0: (
        eta_min + (learning_rate - eta_min) * (1 + math.cos(math.pi * n / T_max)) / 2
    ),
    "NoamDecay": lambda n, *, d_model, warmup_steps, learning_rate=1.0: (
        n and learning_rate * d_model**-0.5 * min(n**-0.5, n * warmup_steps**-1.5)
    ),
    "PolynomialDecay": _polynomial,
    "LinearWarmup": _warmup,
}


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by ``factor`` after more than ``patience`` calls of ``step(metric)`` bring no gain."""

    keys = ("cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr")

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.factor = choice(("min", "max"), "mode", mode), within("factor", factor, 1)
        self.threshold, self.threshold_mode = threshold, choice(("rel", "abs"), "threshold_mode", threshold_mode)
        self.patience, self.cooldown, self.min_lr, self.epsilon = patience, cooldown, min_lr, epsilon
        self.best: Any = None
        self.cooldown_counter = self.num_bad_epochs = 0
        super().__init__(learning_rate)
        self.verbose = verbose

    def get_lr(self) -> float:
        lower = max(self.last_lr * self.factor, self.min_lr)
        if self.num_bad_epochs <= self.patience:
            return self.last_lr
        self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        return lower if self.last_lr - lower > self.epsilon else self.last_lr

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        value, sign = on_host(metrics).item(), 1 if self.mode == "max" else -1
        if self.cooldown_counter:
            self.cooldown_counter -= 1
        elif self.best is None or sign * (value - self.best) > self.threshold * (
            self.best if self.threshold_mode == "rel" else 1
        ):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        super().step(epoch)


def _settings(row: Any) -> inspect.Signature:
    common = settings_of(lambda *, last_epoch=-1, verbose=False: None)
    return inspect.Signature([*settings_of(row).parameters.values(), *common.parameters.values()])


NAMES = by_name(LRScheduler, ReduceOnPlateau)
NAMES |= {name: class_of(name, row, _Formula, settings=_settings(row)) for name, row in _ROWS.items()}
