"""The Cells that join a network to its loss and its optimizer."""

from typing import Any

import eager
from eager.compat._tables import by_name
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._conventions import assign
from eager.compat.mindspore._parameter import ParameterTuple
from eager.compat.mindspore._transforms import GradOperation, jvp, pulled, vjp_along
from eager.extend import map_leaves


class WithLossCell(Cell):
    """``loss_fn(backbone(data), label)``."""

    def __init__(self, backbone: Any, loss_fn: Any) -> None:
        super().__init__(auto_prefix=False)
        self._backbone, self._loss_fn = backbone, loss_fn

    @property
    def backbone_network(self) -> Any:
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class WithEvalCell(Cell):
    """Gives ``(loss, outputs, label)``."""

    def __init__(self, network: Any, loss_fn: Any, add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network, self._loss_fn, self.add_cast_fp32 = network, loss_fn, add_cast_fp32

    def construct(self, data: Any, label: Any) -> Any:
        outputs = self._network(data)
        if self.add_cast_fp32:
            outputs, label = outputs.float(), label.float() if label.is_floating_point() else label
        return self._loss_fn(outputs, label), outputs, label


class WithGradCell(Cell):
    """Gives the gradients of a network's trainable Parameters."""

    def __init__(self, network: Any, loss_fn: Any = None, sens: Any = None) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.sens, self.weights = network, sens, ParameterTuple(network.trainable_params())
        self.network_with_loss = (network if loss_fn is None else WithLossCell(network, loss_fn)).set_train()

    def construct(self, *inputs: Any) -> Any:
        return pulled(self.network_with_loss, inputs, {}, (), self.weights, False)[1](self.sens)[1]


class ForwardValueAndGrad(Cell):
    """Gives a network's output, and what ``GradOperation`` gives."""

    def __init__(
        self,
        network: Any,
        weights: Any = None,
        get_all: bool = False,
        get_by_list: bool = False,
        sens_param: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.weights, self.grad = network, weights, GradOperation(get_all, get_by_list, sens_param)

    def construct(self, *inputs: Any) -> Any:
        return self.grad.with_output(self.network, self.weights, inputs, {})


class TrainOneStepCell(Cell):
    """Takes one step of ``optimizer`` down the gradient of ``sens`` times the network's output, and returns that."""

    def __init__(self, network: Any, optimizer: Any, sens: float | None = 1.0, return_grad: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.optimizer, self.weights = network, optimizer, optimizer.parameters
        self.sens, self.return_grad = 1.0 if sens is None else sens, return_grad
        # For subclasses, which write their own step with these.
        self.grad, self.grad_reducer, self.reducer_flag = GradOperation(False, True, True), _unchanged, False

    def construct(self, *inputs: Any) -> Any:
        loss, backward = pulled(self.network, inputs, {}, (), self.weights, False)
        grads = self.grad_reducer(backward(map_leaves(lambda _: self.sens, loss))[1])
        del backward  # what the tape saved would make the update copy the Parameters
        self.optimizer(grads)
        if self.return_grad:
            return loss, {each.name: grad for each, grad in zip(self.weights, grads, strict=True)}
        return loss


class ParameterUpdate(Cell):
    """Writes its input into ``param``."""

    def __init__(self, param: Any) -> None:
        if not isinstance(param, eager.Parameter):
            raise TypeError(f"ParameterUpdate: expected a Parameter, not {type(param).__name__}")
        super().__init__(auto_prefix=False)
        self._param = param

    def construct(self, x: Any) -> Any:
        assign("assign", self._param, x)
        return x


def _unchanged(x: Any) -> Any:
    return x


class Jvp(Cell):
    """``jvp`` of ``fn``, called as ``(*inputs, v)``."""

    def __init__(self, fn: Any) -> None:
        self.fn = fn

    def construct(self, *args: Any) -> Any:
        return jvp(self.fn, args[:-1], args[-1])


class Vjp(Jvp):
    """Called as ``(*inputs, v)``, it gives the output of ``fn`` and the pullback of ``v``."""

    def construct(self, *args: Any) -> Any:
        return vjp_along(self.fn, args[:-1], args[-1])


NAMES = by_name(
    WithLossCell, WithEvalCell, WithGradCell, ForwardValueAndGrad, TrainOneStepCell, ParameterUpdate, Jvp, Vjp
)
