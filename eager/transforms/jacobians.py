"""Jacobians and Hessians, from one call of the function and a ``vmap`` over directions."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eager._core.convert import as_tensor, operand
from eager._core.dtypes import is_complex, is_inexact
from eager._core.tensor import Tensor
from eager._core.trees import Nest
from eager._core.value import Value
from eager._core.wrapper import Transformed
from eager.transforms.boundary import ARRAYS, differentiable
from eager.transforms.calling.entry import for_derivatives
from eager.transforms.forward import push_forward
from eager.transforms.reverse import as_argnums, grad, vjp
from eager.transforms.rules import uses
from eager.transforms.taping import linearize, positions_of
from eager.transforms.vectorizing import vmap

__all__ = ["elementwise_grad", "hessian", "hvp", "jacfwd", "jacobian", "jacrev"]

Function = Callable[..., Any]
Argnums = int | Sequence[int]
# A block for each result and then for each argument, in the order of their leaves.
Blocks = list[list[Any]]


class _Call:
    """A function of the chosen arguments alone. It does not hold those, so that it is no second route to them."""

    def __init__(self, f: Function, args: tuple[Any, ...], kwargs: dict[str, Any], positions: list[int]) -> None:
        self.primals = tuple(args[position] for position in positions)
        self.others = (tuple(None if i in positions else each for i, each in enumerate(args)), kwargs)
        self.inputs = Nest(self.primals)
        self.tensors = any(isinstance(leaf, Tensor) for leaf in self.inputs.leaves)
        self.function = partial(_with_chosen, f, positions, self.others)


def _with_chosen(f: Function, positions: list[int], others: Any, *chosen: Any) -> Any:
    given = dict(zip(positions, chosen, strict=True))
    return f(*[given.get(i, each) for i, each in enumerate(others[0])], **others[1])


def _specs(name: str, nest: Nest) -> list[Value]:
    for leaf in nest.leaves:
        if not isinstance(leaf, ARRAYS):
            raise TypeError(f"{name}: expected a tensor, an ndarray or a number, not {type(leaf).__name__}")
    return list(map(operand, nest.leaves))


def _check_kinds(name: str, inputs: list[Value], outputs: list[Value]) -> None:
    if any(is_complex(x.dtype) for x in inputs) and any(is_complex(y.dtype) for y in outputs):
        raise TypeError(
            f"{name}: one matrix cannot hold the derivative of complex results by complex arguments; pass or return "
            f"the real and imaginary parts separately, or use jvp or vjp"
        )


def _along_basis(linear: Callable[[list[Any]], list[Any]], models: list[Value], tensors: bool) -> Blocks:
    """``linear`` of each unit vector: for each model and each result, an array with the model's axes in front.

    A complex model has a second unit vector for each element, whose result is the imaginary part.
    """
    widths = [x.size * (2 if is_complex(x.dtype) else 1) for x in models]
    ends = list(itertools.accumulate(widths, initial=0))
    basis = []
    for x, start in zip(models, ends, strict=False):
        rows = np.eye(ends[-1], x.size, -start, x.dtype)
        if is_complex(x.dtype):
            rows += 1j * np.eye(ends[-1], x.size, -start - x.size, x.dtype)
        rows = rows.reshape(ends[-1], *x.shape)
        basis.append(as_tensor(rows) if tensors else rows)
    if ends[-1] == 1:
        found = [each[None] for each in linear([rows[0, ...] for rows in basis])]
    else:
        found = vmap(linear, randomness="same")(basis)
    blocks = []
    for x, start in zip(models, ends, strict=False):
        middle = start + x.size
        parts = [each[start:middle] for each in found]
        if is_complex(x.dtype):
            parts = [part + 1j * each[middle : middle + x.size] for part, each in zip(parts, found, strict=True)]
        blocks.append([part.reshape((*x.shape, *part.shape[1:])) for part in parts])
    return blocks


def _results_first(blocks: Blocks, inputs: list[Value], count: int) -> Blocks:
    return [
        [row[i].transpose((*range(x.ndim, row[i].ndim), *range(x.ndim))) for row, x in zip(blocks, inputs, strict=True)]
        for i in range(count)
    ]


def _forward(name: str, call: _Call, inputs: list[Value]) -> tuple[Nest, Blocks]:
    outputs = []

    def push(tangents: list[Any]) -> list[Any]:
        outputs.append(Nest(push_forward(call.function, call.primals, call.inputs.rebuilt(tangents), call.others)[1]))
        _check_kinds(name, inputs, _specs(name, outputs[0]))
        return outputs[0].leaves

    blocks = _along_basis(push, inputs, call.tensors)
    return outputs[0], _results_first(blocks, inputs, len(outputs[0].leaves))


def _reverse(name: str, call: _Call, inputs: list[Value]) -> tuple[Nest, Blocks]:
    before = uses.reverse_rules
    result, pullback = linearize(call.function, call.primals, call.others)
    output = Nest(result)
    outputs, tensors = _specs(name, output), call.tensors
    _check_kinds(name, inputs, outputs)

    def pull(cotangents: list[Any]) -> list[Any]:
        return Nest(pullback(output.rebuilt(cotangents))).leaves

    tall = sum(y.size for y in outputs) > max(4 * sum(x.size for x in inputs), 64)
    # A user's reverse rule need be neither linear nor differentiable, so it is only ever called.
    if name == "jacrev" or not tall or uses.reverse_rules != before or any(not is_inexact(y.dtype) for y in outputs):
        return output, _along_basis(pull, outputs, tensors)
    # The pullback is linear, and its own pullback is forward mode: a pass for each input, and f is not run again.
    nothing = [np.zeros(y.shape, y.dtype) for y in outputs]
    push = vjp(pull, list(map(as_tensor, nothing)) if tensors else nothing)[1]
    return output, _results_first(_along_basis(lambda each: push(each)[0], inputs, tensors), inputs, len(outputs))


def _by_arguments(transform: Function, f: Function, argnums: Argnums, derive: Function) -> Function:
    """``derive(the call, pick)``, where ``pick`` unpacks a lone argument's tuple."""
    name = transform.__name__
    if not callable(f):
        raise TypeError(f"{name}: expected a function, not {type(f).__name__}")
    wanted = as_argnums(name, argnums)
    if wanted is None or wanted == []:
        raise TypeError(f"{name}: argnums must be an int or a sequence of ints, not {argnums!r}")

    def derived(*args: Any, **kwargs: Any) -> Any:
        call = _Call(for_derivatives(f), args, kwargs, positions_of(name, wanted, len(args)))
        return derive(call, (lambda each: each[0]) if isinstance(wanted, int) else tuple)

    return Transformed(derived).made_by(transform, f, argnums=wanted)


def _jacobian(transform: Function, f: Function, argnums: Argnums, mode: Function) -> Function:
    name = transform.__name__

    def derive(call: _Call, pick: Function) -> Any:
        output, blocks = mode(name, call, [differentiable(name, x) for x in _specs(name, call.inputs)])
        return output.rebuilt(
            [pick(call.inputs.rebuilt([x.copy() if x.ndim else x[()] for x in row])) for row in blocks]
        )

    return _by_arguments(transform, f, argnums, derive)


def jacfwd(f: Function, argnums: Argnums = 0) -> Function:
    """As ``jacobian``, in forward mode: one batched pass that is as wide as the arguments, and no tape."""
    return _jacobian(jacfwd, f, argnums, _forward)


def jacrev(f: Function, argnums: Argnums = 0) -> Function:
    """As ``jacobian``, in reverse mode: one batched pass that is as wide as the results."""
    return _jacobian(jacrev, f, argnums, _reverse)


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the derivative of each result by each argument, with the result's axes first.

    For nests it gives the results' nest, with the arguments' nest at each leaf. The batched pass is as wide as the
    results, or as the arguments if those are much fewer.

    >>> eager.jacobian(lambda x: x * x[0])(eager.array([2.0, 3.0]))
    Tensor([[4., 0.],
            [3., 2.]])
    """
    return _jacobian(jacobian, f, argnums, _reverse)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the second derivatives of ``f``: the Jacobian of its Jacobian."""
    twice: Any = _jacobian(hessian, _jacobian(hessian, f, argnums, _reverse), argnums, _reverse)
    renamed: Function = twice.made_by(hessian, f, argnums=argnums)
    return renamed


def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of the sum of ``f``'s real results: for an elementwise ``f``, its slope at each element."""

    def derive(call: _Call, pick: Function) -> Any:
        result, pullback = linearize(call.function, call.primals, call.others)
        output = Nest(result)
        outputs = _specs("elementwise_grad", output)
        if any(is_complex(y.dtype) for y in outputs):
            raise TypeError("elementwise_grad: the function must return real numbers; use vjp")
        return pick(pullback(output.rebuilt([np.ones(y.shape, y.dtype) for y in outputs])))

    return _by_arguments(elementwise_grad, f, argnums, derive)


def hvp(f: Function) -> Function:
    """``hvp(f)(x, v, *args)`` is the Hessian of ``f(x, *args)`` times ``v``, as SciPy's ``hessp`` is called.

    It costs a few gradients, and forms no matrix.
    """
    if not callable(f):
        raise TypeError(f"hvp: expected a function, not {type(f).__name__}")
    gradient = grad(f)

    def product(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        call = _Call(gradient, (x, *args), kwargs, [0])
        return linearize(call.function, call.primals, call.others)[1](v)[0]

    multiplied = Transformed(product).made_by(hvp, f)
    multiplied.__wrapped__ = product  # type: ignore[attr-defined]  # whose signature it has
    return multiplied
