"""What ``paddle.Model`` calls as it goes: callbacks and metrics."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from eager.compat._bridge import on_host
from eager.compat._checks import choice
from eager.compat._data import ranks_of
from eager.compat._tables import by_name
from eager.compat.paddle import _schedules
from eager.compat.paddle._creation import to_tensor


class Callback:
    """Defines any of ``on_train_begin(logs)``, ``on_epoch_end(epoch, logs)`` and their kin."""

    model: Any = None
    params: Any = None

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params


for _stage in "epoch train eval predict train_batch eval_batch predict_batch".split():
    for _edge in ("begin", "end"):
        setattr(Callback, f"on_{_stage}_{_edge}", lambda self, *args, **kwargs: None)


@dataclass(eq=False)
class ProgBarLogger(Callback):
    """Prints the loss and the metrics at the end of a pass, and with ``verbose=2`` every ``log_freq`` steps."""

    log_freq: int = 1
    verbose: int = 2

    def _begin(self, title: str, steps: int | None) -> None:
        self._start, self._steps = time.perf_counter(), steps
        if self.verbose:
            print(title)

    def _show(self, step: int, logs: Any) -> None:
        done = step + 1
        if self.verbose and (done == self._steps or (self.verbose > 1 and done % self.log_freq == 0)):
            found = [(name, np.ravel(logs[name])) for name in self.params["metrics"] if name in logs]
            parts = [f"{name}: {' '.join(f'{x:.4f}' for x in values)}" for name, values in found]
            pace = f"{1000 * (time.perf_counter() - self._start) / done:.0f}ms/step"
            print(" - ".join([f"step {done}/{self._steps or '?'}", *parts, pace]), flush=True)

    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _show

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_eval_begin(self, logs: Any) -> None:
        self._begin("Eval begin...", logs["steps"])

    def on_predict_begin(self, logs: Any) -> None:
        self._begin("Predict begin...", logs["steps"])


@dataclass(eq=False)
class ModelCheckpoint(Callback):
    """Saves ``<save_dir>/<epoch>`` every so many epochs, and ``<save_dir>/final``."""

    save_freq: int = 1
    save_dir: Any = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.save_dir and epoch % self.save_freq == 0:
            self.model.save(f"{self.save_dir}/{epoch}")

    def on_train_end(self, logs: Any = None) -> None:
        if self.save_dir:
            self.model.save(f"{self.save_dir}/final")


@dataclass(eq=False)
class LRScheduler(Callback):
    """Steps the optimizer's schedule."""

    by_step: bool = True
    by_epoch: bool = False

    def __post_init__(self) -> None:
        if self.by_step and self.by_epoch:
            raise ValueError("LRScheduler: choose by_step or by_epoch, not both")

    def _step(self, is_due: bool) -> None:
        if is_due and isinstance(
            schedule := getattr(self.model._optimizer, "_learning_rate", None), _schedules.LRScheduler
        ):
            schedule.step()

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        self._step(self.by_step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._step(self.by_epoch)


@dataclass(eq=False)
class EarlyStopping(Callback):
    """Stops once ``patience`` evaluations in a row have not bettered ``monitor``. It saves the best in ``save_dir``."""

    monitor: str = "loss"
    mode: str = "auto"
    patience: int = 0
    verbose: int = 1
    min_delta: float = 0
    baseline: float | None = None
    save_best_model: bool = True

    def on_train_begin(self, logs: Any = None) -> None:
        mode = choice(("auto", "min", "max"), "EarlyStopping: mode", self.mode)
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in self.monitor) else -1
        self.wait_epoch, self.best_value = 0, -self._sign * np.inf if self.baseline is None else self.baseline

    def on_eval_end(self, logs: Any) -> None:
        value = np.ravel(logs[self.monitor])[0]
        self.wait_epoch += 1
        if self._sign * (value - self.best_value) > abs(self.min_delta):
            self.wait_epoch, self.best_value = 0, value
            if self.save_best_model and self.params["save_dir"]:
                self.model.save(f"{self.params['save_dir']}/best_model")
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                print("Early stopping.")


class Metric:
    """The base of the metrics, which define ``reset``, ``update``, ``accumulate`` and ``name``."""

    def compute(self, *args: Any) -> Any:
        """What ``update`` gets, from the outputs and the labels."""
        return args


def _hits(scores: Any, labels: Any, k: int) -> Any:
    """Whether each of the ``k`` best classes is the label, which may be one-hot."""
    scores, labels = on_host(scores), on_host(labels)
    labels = labels.argmax(-1) if labels.shape == scores.shape and scores.shape[-1] > 1 else labels
    return (ranks_of(scores, k) == labels.reshape(*scores.shape[:-1], 1)).astype(np.float32)


def accuracy(input: Any, label: Any, k: int = 1) -> Any:
    """The share of labels that are among the ``k`` best classes."""
    return to_tensor(_hits(input, label, k).sum(-1).mean())


class Accuracy(Metric):
    """That share over all updates, for each ``k`` in ``topk``."""

    def __init__(self, topk: Any = (1,), name: str | None = None) -> None:
        self.topk, self._name = topk, [(name or "acc") + (f"_top{k}" if max(topk) > 1 else "") for k in topk]
        self.reset()

    def name(self) -> list[str]:
        return self._name

    def reset(self) -> None:
        self.total, self.count = np.zeros(len(self.topk)), 0

    def compute(self, *args: Any) -> Any:
        return to_tensor(_hits(args[0], args[1], max(self.topk)))

    def update(self, correct: Any, *args: Any) -> Any:
        hits = on_host(correct).reshape(-1, correct.shape[-1])
        totals = np.array([hits[:, :k].sum() for k in self.topk], float)
        self.total, self.count = self.total + totals, self.count + len(hits)
        return (totals / len(hits)).squeeze().tolist()

    def accumulate(self) -> Any:
        return (self.total / max(self.count, 1)).squeeze().tolist()


CALLBACKS = by_name(Callback, ProgBarLogger, ModelCheckpoint, LRScheduler, EarlyStopping)
METRICS = by_name(Metric, Accuracy, accuracy)
