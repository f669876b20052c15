"""What ``Model`` calls as it goes: callbacks and metrics."""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from eager.compat._bridge import on_host
from eager.compat._checks import choice, integer
from eager.compat._data import ranks_of
from eager.compat._tables import ANY, also, by_name, only
from eager.compat.mindspore._checkpoints import save_checkpoint
from eager.extend import leaves


class Progress(dict[str, Any]):
    """What callbacks are told, as items and as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(
                f"eager does not provide {name!r} among a callback's arguments; there are {list(self)}"
            )
        return self[name]

    __setattr__ = dict.__setitem__


@dataclass
class RunContext:
    _progress: Any
    _stops: bool = False

    def original_args(self) -> Any:
        return self._progress

    def request_stop(self) -> None:
        self._stops = True

    def get_stop_requested(self) -> bool:
        return self._stops


class Callback:
    """Defines any of ``on_train_begin``, ``on_eval_step_end`` and their kin, or ``begin``, ``step_end`` and theirs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


for _event in "begin epoch_begin step_begin step_end epoch_end end".split():
    setattr(Callback, _event, lambda self, run_context: None)
    for _mode in ("train", "eval"):
        setattr(Callback, f"on_{_mode}_{_event}", lambda self, run_context, own=_event: getattr(self, own)(run_context))


def _step_in_epoch(progress: Any) -> Any:
    return (progress.cur_step_num - 1) % progress.batch_num + 1


class LossMonitor(Callback):
    """Prints the loss every so many steps, and raises if it is not finite."""

    def __init__(self, per_print_times: int = 1) -> None:
        self._every = integer("LossMonitor: per_print_times", per_print_times, 0)

    def step_end(self, run_context: RunContext) -> None:
        now = run_context.original_args()
        loss = float(on_host(leaves(now.net_outputs)[0]).mean())
        where = f"epoch: {now.get('cur_epoch_num', 1)} step: {_step_in_epoch(now)}"
        if not np.isfinite(loss):
            raise ValueError(f"LossMonitor: the loss is {loss} at {where}, so training stops")
        if self._every and now.cur_step_num % self._every == 0:
            print(f"{where}, loss is {loss}", flush=True)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        if (now := run_context.original_args()).get("metrics"):
            print(f"Eval result: epoch {now.cur_epoch_num}, metrics: {now.metrics}")


class TimeMonitor(Callback):
    """Prints how long each epoch took."""

    @also(data_time=False)
    def __init__(self, data_size: int | None = None) -> None:
        self.data_size, self._starts = data_size, dict[str, float]()

    def epoch_begin(self, run_context: RunContext) -> None:
        self._starts[run_context.original_args().mode] = time.perf_counter()

    def epoch_end(self, run_context: RunContext) -> None:
        now = run_context.original_args()
        spent, steps = 1000 * (time.perf_counter() - self._starts[now.mode]), now.batch_num or self.data_size or 1
        print(f"{now.mode.title()} epoch time: {spent:5.3f} ms, per step time: {spent / steps:5.3f} ms", flush=True)


class CheckpointConfig:
    """When ``ModelCheckpoint`` saves, and what. ``append_info`` lists ``"epoch_num"``, ``"step_num"`` and dicts."""

    @also(keep_checkpoint_per_n_minutes=0, integrated_save=ANY, async_save=ANY, enc_key=None, exception_save=False)
    def __init__(
        self,
        save_checkpoint_steps: int | None = 1,
        save_checkpoint_seconds: int | None = 0,
        keep_checkpoint_max: int | None = 5,
        *,
        saved_network: Any = None,
        append_info: Any = None,
    ) -> None:
        self.save_checkpoint_steps = integer("save_checkpoint_steps", save_checkpoint_steps or 0, 0)
        self.save_checkpoint_seconds = integer("save_checkpoint_seconds", save_checkpoint_seconds or 0, 0)
        self.keep_checkpoint_max, self.saved_network = (
            integer("keep_checkpoint_max", keep_checkpoint_max or 1, 1),
            saved_network,
        )
        self.append_dict: dict[str, Any] = {}
        for each in append_info or ():
            is_dict = isinstance(each, dict)
            self.append_dict |= each if is_dict else {choice(("epoch_num", "step_num"), "append_info", each): 0}


class ModelCheckpoint(Callback):
    """Saves ``<prefix>-<epoch>_<step>.ckpt``, and removes its own oldest files. A prefix in use gets a number."""

    def __init__(self, prefix: str = "CKP", directory: Any = None, config: CheckpointConfig | None = None) -> None:
        if not isinstance(prefix, str) or "/" in prefix:
            raise ValueError(f"ModelCheckpoint: prefix must be a string without a slash, not {prefix!r}")
        self._folder, self._config = Path(directory or ".").resolve(), config or CheckpointConfig()
        self._folder.mkdir(parents=True, exist_ok=True)
        found = [re.fullmatch(rf"{re.escape(prefix)}(?:_(\d+))?-.*\.ckpt", x.name) for x in self._folder.iterdir()]
        taken = [int(each[1] or 0) for each in found if each]
        self._prefix = f"{prefix}_{max(taken) + 1}" if taken else prefix
        self._files: list[Path] = []
        self._step, self._time, self.latest_ckpt_file_name = 0, time.monotonic(), ""

    def on_train_begin(self, run_context: RunContext) -> None:
        self._step, self._time = 0, time.monotonic()

    def step_end(self, run_context: RunContext) -> None:
        steps, seconds = self._config.save_checkpoint_steps, self._config.save_checkpoint_seconds
        now = run_context.original_args()
        if now.cur_step_num >= self._step + steps if steps else seconds and time.monotonic() > self._time + seconds:
            self._save(now)

    def end(self, run_context: RunContext) -> None:
        self._save(run_context.original_args())

    def _save(self, now: Any) -> None:
        if now.mode != "train" or now.cur_step_num == self._step:
            return
        path = self._folder / f"{self._prefix}-{now.cur_epoch_num}_{_step_in_epoch(now)}.ckpt"
        counts = {"epoch_num": now.cur_epoch_num, "step_num": now.cur_step_num}
        extra = {key: x + counts[key] if key in counts else x for key, x in self._config.append_dict.items()}
        network = now.train_network if self._config.saved_network is None else self._config.saved_network
        save_checkpoint(network, path, append_dict=extra)
        self._step, self._time, self.latest_ckpt_file_name = now.cur_step_num, time.monotonic(), str(path)
        self._files = [*(each for each in self._files if each != path), path]
        while len(self._files) > self._config.keep_checkpoint_max:
            self._files.pop(0).unlink(missing_ok=True)


class Metric:
    """The base of the metrics, which define ``clear()``, ``update(*inputs)`` and ``eval()``."""

    _convert_data = staticmethod(on_host)


class _Mean(Metric):
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._total, self._count = 0.0, 0

    def update(self, *inputs: Any) -> None:
        scores = self._scores(*map(on_host, inputs))  # type: ignore[attr-defined]
        self._total, self._count = self._total + float(scores.sum()), self._count + scores.size

    def eval(self) -> float:
        if not self._count:
            raise RuntimeError(f"{type(self).__name__}: eval() needs an update() first")
        return self._total / self._count

    def __call__(self, *inputs: Any) -> float:
        self.clear()
        self.update(*inputs)
        return self.eval()


class Loss(_Mean):
    """The mean of the batches' losses."""

    def _scores(self, loss: Any) -> Any:
        return loss.mean()


class TopKCategoricalAccuracy(_Mean):
    """The share of labels, which may be one-hot, that are among the ``k`` best classes. Those are on axis 1."""

    def __init__(self, k: int) -> None:
        self.k = integer("k", k, 1)
        self.clear()

    def _scores(self, scores: Any, labels: Any) -> Any:
        is_one_hot = labels.shape == scores.shape and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()
        labels, scores = labels.argmax(1) if is_one_hot else labels, np.moveaxis(scores, 1, -1)
        labels = labels[:, 0] if labels.shape == (len(scores), 1) and scores.ndim == 2 else labels
        if labels.shape != scores.shape[:-1]:
            raise ValueError(f"{type(self).__name__}: expected labels of shape {scores.shape[:-1]}, not {labels.shape}")
        return (ranks_of(scores, self.k) == labels[..., None]).any(-1)


class Accuracy(TopKCategoricalAccuracy):
    """The share of labels that have the best score."""

    def __init__(self, eval_type: str = "classification") -> None:
        only("Accuracy", eval_type=(eval_type, "classification"))
        super().__init__(1)


class Top1CategoricalAccuracy(Accuracy):
    pass


class Top5CategoricalAccuracy(TopKCategoricalAccuracy):
    def __init__(self) -> None:
        super().__init__(5)


_BY_NAME: dict[str, Any] = dict.fromkeys(("accuracy", "acc", "top_1_accuracy"), Accuracy)
_BY_NAME |= {"loss": Loss, "top_5_accuracy": Top5CategoricalAccuracy}


def get_metric_fn(name: str) -> Any:
    """A new metric of that name."""
    if name not in _BY_NAME:
        raise KeyError(f"eager does not provide the metric {name!r}; choose from {list(_BY_NAME)}")
    return _BY_NAME[name]()


CALLBACKS = by_name(Callback, RunContext, LossMonitor, TimeMonitor, CheckpointConfig, ModelCheckpoint)
METRICS = by_name(
    Metric, Loss, Accuracy, TopKCategoricalAccuracy, Top1CategoricalAccuracy, Top5CategoricalAccuracy, get_metric_fn
)
