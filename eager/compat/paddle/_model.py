"""``paddle.Model``: the loops that train and evaluate a network. And ``summary``."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from eager import Tensor
from eager.compat._bridge import on_host
from eager.compat._checks import integer
from eager.compat._tables import ANY, also
from eager.compat.paddle._autograd import load, save
from eager.compat.paddle._callbacks import LRScheduler, ModelCheckpoint, ProgBarLogger
from eager.compat.paddle._context import no_grad
from eager.compat.paddle._creation import to_tensor
from eager.compat.paddle._io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset
from eager.extend import leaves

Tell = Callable[..., None]


def _loader(data: Any, batch_size: int, shuffle: bool = False, drop_last: bool = False) -> Any:
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=batch_size, drop_last=drop_last)
    if isinstance(data, Dataset):
        return DataLoader(
            data, batch_sampler=DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
        )
    return data


def _length(loader: Any, most: int | None = None) -> int | None:
    with suppress(TypeError):
        return min(len(loader), most or len(loader))
    return most


def _tensors(data: Any) -> list[Any]:
    return [to_tensor(each) for each in (data if isinstance(data, (list, tuple)) else leaves(data))]


def _state_in(path: str) -> dict[str, Any]:
    if not isinstance(found := load(path), dict):
        raise ValueError(f"Model.load: {path} holds a {type(found).__name__}, not a state_dict")
    return found


class Model:
    """A network, to which ``prepare`` adds a loss, an optimizer and metrics.

    Of a batch, the first items are the inputs: one for each of ``inputs``, or for each parameter of ``forward``.
    """

    def __init__(self, network: Any, inputs: Any = None, labels: Any = None) -> None:
        self.network, self._inputs, self._labels, self.stop_training = network, leaves(inputs), leaves(labels), False
        found = inspect.signature(network.forward).parameters.values()
        self._count = len(self._inputs) or sum(each.kind < each.VAR_POSITIONAL for each in found)
        self.prepare()

    @also(amp_configs=None)
    def prepare(self, optimizer: Any = None, loss: Any = None, metrics: Any = None) -> None:
        self._optimizer, self._loss, self._metrics = optimizer, loss, leaves(metrics)

    def parameters(self, *args: Any, **kwargs: Any) -> Any:
        return self.network.parameters(*args, **kwargs)

    def _batch(self, inputs: Any, labels: Any) -> tuple[list[Any], Any]:
        """The losses, and what Paddle reports of a batch."""
        given = [*leaves(self.network(*_tensors(inputs))), *_tensors(labels)]
        losses = leaves(self._loss(*given)) if self._loss is not None else []
        with no_grad():
            scores = [each.update(*map(on_host, leaves(each.compute(*given)))) for each in self._metrics]
        numbers = list(map(on_host, losses))
        return losses, (numbers, scores) if numbers and scores else numbers or scores

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("Model: call prepare with an optimizer and a loss before training")
        self.network.train()
        (first, *others), report = self._batch(inputs, labels)
        sum(others, first).backward()
        if update:
            self._optimizer.step()
            self.network.clear_gradients()
        return report

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        self.network.eval()
        with no_grad():
            return self._batch(inputs, labels)[1]

    def predict_batch(self, inputs: Any) -> list[Any]:
        with no_grad():
            return list(map(on_host, leaves(self.network.eval()(*_tensors(inputs)))))

    def _names(self) -> list[str]:
        return ["loss"] * (self._loss is not None) + leaves([each.name() for each in self._metrics])

    def _telling(self, callbacks: Any, verbose: int, log_freq: int, *usual: Any, **params: Any) -> Tell:
        """A function that tells an event to the callbacks, and to those of the usual kinds that they lack."""
        given = leaves(callbacks)
        logger, *others = (
            [x] * all(not isinstance(own, type(x)) for own in given) for x in (ProgBarLogger(log_freq, verbose), *usual)
        )
        listed = [*logger, *given, *leaves(others)]
        for each in listed:
            each.set_model(self)
            each.set_params({"epochs": None, "steps": None, "verbose": verbose, "metrics": self._names(), **params})

        def tell(event: str, *args: Any) -> None:
            for each in listed:
                getattr(each, f"on_{event}")(*args)

        return tell

    def _pass(
        self, mode: str, loader: Any, tell: Tell, logs: dict[str, Any], most: int | None, every: int = 1
    ) -> Iterator[Any]:
        """What each batch reports. ``logs`` is kept up to date."""
        for each in self._metrics:
            each.reset()
        last = _length(loader)
        for step, batch in enumerate(islice(loader, most)):
            data = leaves(batch)
            tell(f"{mode}_batch_begin", step, logs)
            inputs, labels, updates = (
                data[: self._count],
                data[self._count :],
                (step + 1) % every == 0 or step + 1 == last,
            )
            if mode == "predict":
                report = self.predict_batch(inputs)
            else:
                report = (
                    self.train_batch(inputs, labels, updates) if mode == "train" else self.eval_batch(inputs, labels)
                )
                losses = (
                    [[x.item() for x in (report[0] if self._metrics else report)]] if self._loss is not None else []
                )
                logs.update(zip(self._names(), losses + leaves([x.accumulate() for x in self._metrics]), strict=True))
            logs.update(step=step, batch_size=len(data[0]))
            tell(f"{mode}_batch_end", step, logs)
            yield report

    def _whole(self, mode: str, loader: Any, tell: Tell, most: int | None = None) -> tuple[dict[str, Any], list[Any]]:
        logs: dict[str, Any] = {}
        tell(f"{mode}_begin", {"steps": _length(loader, most), "metrics": self._names()})
        reports = list(self._pass(mode, loader, tell, logs, most))
        tell(f"{mode}_end", logs)
        return logs, reports

    @also(num_workers=ANY)
    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        batch_size: Any = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: Any = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        *,
        callbacks: Any = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train for so many epochs, or for ``num_iters`` steps. A Dataset is batched, and a loader is used as it is."""
        sizes, every = leaves(batch_size), integer("accumulate_grad_batches", accumulate_grad_batches, 1)
        loader, left = (
            _loader(train_data, sizes[0], shuffle, drop_last),
            num_iters and integer("num_iters", num_iters, 1),
        )
        epochs = -(-left // steps) if left and (steps := _length(loader)) else epochs
        params = {"epochs": epochs, "steps": _length(loader, left), "save_dir": save_dir}
        tell = self._telling(
            callbacks, verbose, log_freq, ModelCheckpoint(save_freq, save_dir), LRScheduler(), **params
        )
        logs: dict[str, Any] = {}
        self.stop_training = False
        tell("train_begin", {})
        for epoch in range(epochs):
            tell("epoch_begin", epoch, {})
            taken = sum(1 for _ in self._pass("train", loader, tell, logs, left, every))
            tell("epoch_end", epoch, logs)
            if eval_data is not None and epoch % eval_freq == 0:
                self._whole("eval", _loader(eval_data, sizes[-1]), tell)
            left = left and left - taken
            if self.stop_training or left == 0:
                break
        tell("train_end", logs)

    @also(num_workers=ANY)
    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        *,
        callbacks: Any = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Each metric over the data and, as in Paddle, the loss of the last batch."""
        tell = self._telling(callbacks, verbose, log_freq)
        logs = self._whole("eval", _loader(eval_data, batch_size), tell, num_iters)[0]
        return {name: logs[name] for name in self._names()}

    @also(num_workers=ANY)
    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        *,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Any = None,
    ) -> list[Any]:
        """For each of the network's outputs, its batches, or with ``stack_outputs`` one array."""
        batches = self._whole("predict", _loader(test_data, batch_size), self._telling(callbacks, verbose, 2))[1]
        return [np.vstack(each) if stack_outputs else each for each in zip(*batches, strict=True)]

    @also(training=True)
    def save(self, path: Any) -> None:
        """Write ``<path>.pdparams``, and ``<path>.pdopt`` if there is an optimizer."""
        save(self.network.state_dict(), f"{path}.pdparams")
        if self._optimizer is not None:
            save(self._optimizer.state_dict(), f"{path}.pdopt")

    def load(self, path: Any, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Read what ``save`` wrote. If a file cannot be read or does not fit, nothing changes."""
        stem, own = str(path).removesuffix(".pdparams").removesuffix(".pdopt"), self.network.state_dict()
        stored = {key: x for key, x in _state_in(f"{stem}.pdparams").items() if key in own and isinstance(x, Tensor)}
        state = {key: x for key, x in stored.items() if (x.shape, x.dtype) == (own[key].shape, own[key].dtype)}
        if misfits := [key for key in own if key not in state]:
            if not skip_mismatch:
                raise ValueError(f"Model.load: {stem}.pdparams has nothing that fits {misfits}")
            warnings.warn(f"Model.load: skipping {misfits}, and the optimizer's state", stacklevel=2)
        if self._optimizer is not None and not (reset_optimizer or misfits) and Path(f"{stem}.pdopt").exists():
            stored = _state_in(f"{stem}.pdopt")
            try:
                self._optimizer.set_state_dict(stored)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Model.load: {stem}.pdopt does not fit the optimizer: {error}") from error
        self.network.set_state_dict(own | state)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        return summary(self.network, self._inputs if input_size is None else input_size, dtype)


def summary(net: Any, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Print each layer's output shape and number of parameters, for ``input`` or for inputs of these shapes."""
    if input is None:
        sizes = (
            input_size
            if isinstance(input_size, (list, tuple)) and not isinstance(input_size[0], (int, type(None)))
            else [input_size]
        )
        kinds = dtypes if isinstance(dtypes, (list, tuple)) else [dtypes or "float32"] * len(sizes)
        specs = [(getattr(x, "shape", x), getattr(x, "dtype", kind)) for x, kind in zip(sizes, kinds, strict=True)]
        input = [np.zeros([max(n or 1, 1) for n in shape], kind) for shape, kind in specs]
    rows = [("Layer", "Output shape", "Parameters")]

    def note(layer: Any, inputs: Any, outputs: Any) -> None:
        shapes = ", ".join(str(list(x.shape)) for x in leaves(outputs))
        rows.append((f"{type(layer).__name__}-{len(rows)}", shapes, f"{sum(x.size for x in layer.parameters()):,}"))

    with ExitStack() as stack, no_grad():
        for each in net.sublayers(include_self=True):
            stack.callback(setattr, each, "training", each.training)
            if not each.sublayers():
                stack.callback(each.register_forward_post_hook(note).remove)
        net.eval()(*_tensors(input))
    total, trained = (
        sum(x.size for x in net.parameters() if x.trainable or everything) for everything in (True, False)
    )
    print(*[f"{name:<24}{shapes:<32}{count:>12}" for name, shapes, count in rows], sep="\n")
    print(f"Total params: {total:,}\nTrainable params: {trained:,}")
    return {"total_params": total, "trainable_params": trained}
