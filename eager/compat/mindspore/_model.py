"""``Model``: the loops that train and evaluate a network over a data set."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from eager.compat._checks import integer
from eager.compat._tables import ANY, also, only
from eager.compat.mindspore._amp import build_train_network
from eager.compat.mindspore._callbacks import Callback, Loss, LossMonitor, Progress, RunContext, get_metric_fn
from eager.compat.mindspore._training import WithEvalCell, WithLossCell


@contextmanager
def _telling(callbacks: Any, context: RunContext) -> Iterator[Callable[[str], None]]:
    """A function that tells each callback of an event."""
    listed = list(callbacks) if isinstance(callbacks, (list, tuple)) else [callbacks] * (callbacks is not None)
    if not all(isinstance(each, Callback) for each in listed):
        raise TypeError(f"callbacks must be a Callback or a list of them, not {callbacks!r}")

    def tell(event: str) -> None:
        for each in listed:
            getattr(each, f"on_{context.original_args().mode}_{event}")(context)

    with ExitStack() as stack:
        context.original_args().list_callback = listed
        for each in listed:
            stack.enter_context(each)
        yield tell


class Model:
    """A network with its loss, its optimizer and its metrics.

    As on MindSpore's CPU, callbacks are called at every step, whatever ``dataset_sink_mode`` is.
    """

    def __init__(
        self,
        network: Any,
        loss_fn: Any = None,
        optimizer: Any = None,
        metrics: Any = None,
        eval_network: Any = None,
        eval_indexes: Any = None,
        amp_level: str = "O0",
        **scaling: Any,
    ) -> None:
        self.predict_network, self._loss_fn, self._optimizer = network, loss_fn, optimizer
        if optimizer is not None:
            self.train_network = build_train_network(network, optimizer, loss_fn, amp_level, **scaling)
        elif amp_level != "O0" or scaling:
            raise ValueError(f"Model: amp_level and {list(scaling)} need an optimizer")
        else:
            self.train_network = network if loss_fn is None else WithLossCell(network, loss_fn)
        self._metrics = metrics if isinstance(metrics, dict) else {name: get_metric_fn(name) for name in metrics or ()}
        if self._metrics and eval_network is None:
            if loss_fn is None:
                raise ValueError("Model: metrics need a loss_fn or an eval_network")
            eval_network, eval_indexes = WithEvalCell(network, loss_fn), (0, 1, 2)
        self.eval_network, self._places = eval_network, eval_indexes

    def train(
        self,
        epoch: int,
        train_dataset: Any,
        callbacks: Any = None,
        dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """Take a step for each batch, from ``initial_epoch`` up to ``epoch``."""
        self.fit(
            epoch,
            train_dataset,
            None,
            1,
            callbacks,
            dataset_sink_mode,
            sink_size=sink_size,
            initial_epoch=initial_epoch,
        )

    @also(valid_dataset_sink_mode=ANY)
    def fit(
        self,
        epoch: int,
        train_dataset: Any,
        valid_dataset: Any = None,
        valid_frequency: Any = 1,
        callbacks: Any = None,
        dataset_sink_mode: bool = False,
        *,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """``train``, with an ``eval`` every so many epochs, or after those in a list."""
        epochs = range(integer("initial_epoch", initial_epoch, 0) + 1, integer("epoch", epoch, initial_epoch + 1) + 1)
        now = self._progress("train", train_dataset, epoch_num=len(epochs), train_dataset=train_dataset)
        only("Model.train", sink_size=(sink_size if dataset_sink_mode and sink_size != now.batch_num else -1, -1))
        context = RunContext(now)
        valid = range(0, epoch + 1, valid_frequency) if isinstance(valid_frequency, int) else valid_frequency
        with _telling(callbacks, context) as tell:
            tell("begin")
            for now.cur_epoch_num in epochs:
                tell("epoch_begin")
                for _ in self._steps(self.train_network, train_dataset, context, tell):
                    pass
                if valid_dataset is not None and now.cur_epoch_num in valid:
                    others = [each for each in now.list_callback if not isinstance(each, LossMonitor)]
                    found = self._evaluated(
                        valid_dataset, others, cur_epoch_num=now.cur_epoch_num, epoch_num=len(epochs)
                    )
                    now.update(metrics=found.metrics, eval_results=found.eval_results)
                tell("epoch_end")
                now.pop("metrics", None), now.pop("eval_results", None)
                if context.get_stop_requested():
                    break
            tell("end")

    def eval(self, valid_dataset: Any, callbacks: Any = None, dataset_sink_mode: bool = False) -> dict[str, Any]:
        """Each metric over the data set, by name."""
        return dict(self._evaluated(valid_dataset, callbacks).metrics)

    def predict(self, *predict_data: Any) -> Any:
        """The network's output, outside training."""
        return self.predict_network.set_train(False)(*predict_data)

    def _progress(self, mode: str, dataset: Any, **more: Any) -> Any:
        networks = {
            "network": self.predict_network,
            "train_network": self.train_network,
            "eval_network": self.eval_network,
        }
        now = Progress(networks, loss_fn=self._loss_fn, optimizer=self._optimizer, dataset_sink_mode=False, **more)
        now.update(mode=mode, cur_step_num=0, batch_num=dataset.get_dataset_size(), net_outputs=None)
        return now

    def _steps(self, network: Any, dataset: Any, context: RunContext, tell: Callable[[str], None]) -> Iterator[Any]:
        now = context.original_args()
        network.set_train(training := now.mode == "train")
        for batch in dataset.create_tuple_iterator(num_epochs=1):
            now.cur_step_num += 1
            now[f"{now.mode}_dataset_element"] = batch
            tell("step_begin")
            if self.predict_network.training != training:  # a callback has used it
                network.set_train(training)
            now.net_outputs = network(*batch)
            tell("step_end")
            yield now.net_outputs if isinstance(now.net_outputs, tuple) else (now.net_outputs,)
            if context.get_stop_requested():
                break

    def _evaluated(self, dataset: Any, callbacks: Any, **more: Any) -> Any:
        if not self._metrics:
            raise ValueError("Model: there is nothing to evaluate; give it metrics")
        now = self._progress("eval", dataset, valid_dataset=dataset, **more)
        metrics = self._metrics | ({} if self._places is None else {"eval_loss": Loss()})
        for metric in metrics.values():
            metric.clear()
        with _telling(callbacks, context := RunContext(now)) as tell:
            tell("begin")
            tell("epoch_begin")
            for outputs in self._steps(self.eval_network, dataset, context, tell):
                for metric in metrics.values():
                    places = self._places and self._places[slice(1) if isinstance(metric, Loss) else slice(1, 3)]
                    metric.update(*(outputs if places is None else [outputs[i] for i in places]))
            tell("epoch_end")
            now.eval_results = {name: metric.eval() for name, metric in metrics.items()}
            now.metrics = {name: now.eval_results[name] for name in self._metrics}
            tell("end")
        return now
