"""The Cells that join a network to its loss and its optimizer, and checkpoints."""

import os
from collections.abc import Callable
from typing import Any

import eager
from eager._core.dtypes import category_of
from eager._core.trees import tree_map
from eager.compat._bridge import unsupported
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._conventions import assign, lowered
from eager.compat.mindspore._parameter import Parameter, ParameterTuple
from eager.compat.mindspore._tensor import converted
from eager.compat.mindspore._transforms import GradOperation, jvp, pulled, vjp_along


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
        grads = self.grad_reducer(backward(tree_map(lambda _: self.sens, loss))[1])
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


def _file(name: Any) -> str:
    path: str = os.fspath(name)
    return path if path.endswith(".ckpt") else f"{path}.ckpt"


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: Any,
    integrated_save: bool = True,  # sharded tensors are always saved whole
    async_save: bool = False,  # the file is complete on return either way
    append_dict: dict[str, Any] | None = None,
    enc_key: Any = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
) -> None:
    """Write a Cell's Parameters, a dict, or a list of ``{"name": ..., "data": ...}``, through ``eager.save``."""
    if enc_key is not None or not integrated_save:
        unsupported("checkpoints that are encrypted or saved in slices")
    entries: list[tuple[Any, Any]]
    if isinstance(save_obj, eager.nn.Cell):
        entries = [(each.name, each) for each in save_obj.get_parameters()]
    elif isinstance(save_obj, dict):
        entries = list(save_obj.items())
    elif isinstance(save_obj, list):
        entries = [(each["name"], each["data"]) if isinstance(each, dict) else (each.name, each) for each in save_obj]
    else:
        raise TypeError(f"save_checkpoint: expected a Cell, a list or a dict, not {type(save_obj).__name__}")
    entries = [entry for entry in entries if choice_func is None or choice_func(entry[0])]
    entries += (append_dict or {}).items()
    names = [name for name, _ in entries]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"save_checkpoint: more than one entry is named {twice}; rename the Parameters")
    state = {name: each if isinstance(each, eager.Tensor) else converted(each) for name, each in entries}
    eager.save(_file(ckpt_file_name), state)


def load_checkpoint(
    ckpt_file_name: Any,
    net: Any = None,
    strict_load: bool = False,
    filter_prefix: Any = None,
    dec_key: Any = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: Any = None,
    choice_func: Callable[[str], bool] | None = None,
) -> dict[str, Any]:
    """The Parameters that ``save_checkpoint`` wrote, by name. With a ``net``, they are loaded into it too."""
    if dec_key is not None:
        unsupported("encrypted checkpoints")
    if not os.path.isfile(ckpt_file_name):
        raise ValueError(f"load_checkpoint: there is no file {os.fspath(ckpt_file_name)!r}")
    wanted = (
        ("",) if specify_prefix is None else (specify_prefix,) if isinstance(specify_prefix, str) else specify_prefix
    )
    unwanted = (filter_prefix,) if isinstance(filter_prefix, str) else filter_prefix or ()
    found = {
        name: Parameter(each, name)
        for name, each in eager.load(ckpt_file_name, device="cpu").items()
        if name.startswith(tuple(wanted)) and not name.startswith(tuple(unwanted))
        if choice_func is None or choice_func(name)
    }
    if net is not None:
        load_param_into_net(net, found, strict_load)
    return found


def load_param_into_net(net: Any, parameter_dict: dict[str, Any], strict_load: bool = False) -> tuple[Any, Any]:
    """Write the Parameters that the dict names, all or none, and list the net's and the dict's that are left over.

    Without ``strict_load``, a name also matches the one entry that ends in it, and dtypes of one kind are converted.
    """
    if not isinstance(net, eager.nn.Cell) or not isinstance(parameter_dict, dict):
        raise TypeError("load_param_into_net: expected a Cell and a dict of Parameters")
    parameters, targets, sources, used, missing = net.get_parameters(), [], [], set(), []
    unclaimed = [] if strict_load else sorted(parameter_dict.keys() - {each.name for each in parameters})
    for each in parameters:
        keys = [each.name] if each.name in parameter_dict else [k for k in unclaimed if k.endswith(f".{each.name}")]
        if len(keys) != 1:
            missing.append(each.name)
            continue
        source = lowered(converted(parameter_dict[keys[0]]))
        alike = not strict_load and category_of(source.dtype) == category_of(each.dtype)
        targets.append(each)
        sources.append(source.astype(each.dtype) if alike else source)
        used.add(keys[0])
    eager.ops.batch_assign(targets, sources)
    return missing, [key for key in parameter_dict if key not in used]


NAMES: dict[str, Any] = {
    each.__name__: each
    for each in (WithLossCell, WithEvalCell, WithGradCell, ForwardValueAndGrad, TrainOneStepCell, Jvp, Vjp)
} | {"ParameterUpdate": ParameterUpdate}
CHECKPOINTS: dict[str, Any] = {each.__name__: each for each in (save_checkpoint, load_checkpoint, load_param_into_net)}
