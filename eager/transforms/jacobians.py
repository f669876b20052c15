"""Jacobians and Hessians, from one call of the function and a ``vmap`` over directions."""

import itertools
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from eager._core.convert import as_tensor, operand
from eager._core.results import holds_tensor
from eager._core.trees import leaves, tree_map, unflatten
from eager._core.value import Value
from eager.transforms.batching import vmap
from eager.transforms.boundary import ARRAYS, differentiable
from eager.transforms.forward import jvp
from eager.transforms.reverse import as_argnums, grad, vjp
from eager.transforms.rules import uses
from eager.transforms.taping import positions_of

__all__ = ["elementwise_grad", "hessian", "hvp", "jacfwd", "jacobian", "jacrev"]

Function = Callable[..., Any]
Argnums = int | Sequence[int]
# A block for each result and then for each argument, in the order of their leaves.
Blocks = list[list[Any]]


def _specs(name: str, tree: Any) -> list[Value]:
    for leaf in leaves(tree):
        if not isinstance(leaf, ARRAYS):
            raise TypeError(f"{name}: expected a tensor, an ndarray or a number, not {type(leaf).__name__}")
    return list(map(operand, leaves(tree)))


def _check_kinds(name: str, inputs: list[Value], outputs: list[Value]) -> None:
    if any(x.dtype.kind == "c" for x in inputs) and any(y.dtype.kind == "c" for y in outputs):
        raise TypeError(
            f"{name}: one matrix cannot hold the derivative of complex results by complex arguments; pass or return "
            f"the real and imaginary parts separately, or use jvp or vjp"
        )


def _along_basis(linear: Callable[[list[Any]], list[Any]], models: list[Value], tensors: bool) -> Blocks:
    """``linear`` of each unit vector: for each model and each result, an array with the model's axes in front.

    A complex model has a second unit vector for each element, whose result is the imaginary part.
    """
    widths = [x.size * (2 if x.dtype.kind == "c" else 1) for x in models]
    ends = list(itertools.accumulate(widths, initial=0))
    basis = []
    for x, start in zip(models, ends, strict=False):
        rows = np.eye(ends[-1], x.size, -start, x.dtype)
        if x.dtype.kind == "c":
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
        if x.dtype.kind == "c":
            parts = [part + 1j * each[middle : middle + x.size] for part, each in zip(parts, found, strict=True)]
        blocks.append([part.reshape((*x.shape, *part.shape[1:])) for part in parts])
    return blocks


def _results_first(blocks: Blocks, inputs: list[Value], count: int) -> Blocks:
    return [
        [row[i].transpose((*range(x.ndim, row[i].ndim), *range(x.ndim))) for row, x in zip(blocks, inputs, strict=True)]
        for i in range(count)
    ]


def _forward(name: str, f: Function, primals: tuple[Any, ...], inputs: list[Value]) -> tuple[Any, Blocks]:
    outline = []

    def push(tangents: list[Any]) -> list[Any]:
        found = jvp(f, primals, unflatten(primals, tangents))[1]
        _check_kinds(name, inputs, _specs(name, found))
        outline.append(tree_map(lambda _: 0, found))
        return leaves(found)

    blocks = _along_basis(push, inputs, holds_tensor(primals))
    return outline[0], _results_first(blocks, inputs, len(leaves(outline[0])))


def _reverse(name: str, f: Function, primals: tuple[Any, ...], inputs: list[Value]) -> tuple[Any, Blocks]:
    before = uses.reverse_rules
    output, pullback = vjp(f, *primals)
    outputs, tensors = _specs(name, output), holds_tensor(primals)
    _check_kinds(name, inputs, outputs)

    def pull(cotangents: list[Any]) -> list[Any]:
        return leaves(pullback(unflatten(output, cotangents)))

    tall = sum(y.size for y in outputs) > max(4 * sum(x.size for x in inputs), 64)
    # A user's reverse rule need be neither linear nor differentiable, so it is only ever called.
    if name != "jacobian" or not tall or uses.reverse_rules != before or any(y.dtype.kind not in "fc" for y in outputs):
        return output, _along_basis(pull, outputs, tensors)
    # The pullback is linear, and its own pullback is forward mode: a pass for each input, and f is not run again.
    nothing = [np.zeros(y.shape, y.dtype) for y in outputs]
    push = vjp(pull, list(map(as_tensor, nothing)) if tensors else nothing)[1]
    return output, _results_first(_along_basis(lambda each: push(each)[0], inputs, tensors), inputs, len(outputs))


def _by_arguments(name: str, f: Function, argnums: Argnums, derive: Function) -> Function:
    """``derive(f of the chosen arguments, those arguments, pick)``, where ``pick`` unpacks a lone argument's tuple."""
    if not callable(f):
        raise TypeError(f"{name}: expected a function, not {type(f).__name__}")
    wanted = as_argnums(name, argnums)
    if wanted is None or wanted == []:
        raise TypeError(f"{name}: argnums must be an int or a sequence of ints, not {argnums!r}")

    @wraps(f, updated=())
    def derived(*args: Any, **kwargs: Any) -> Any:
        positions = positions_of(name, wanted, len(args))

        def partial(*chosen: Any) -> Any:
            given = dict(zip(positions, chosen, strict=True))
            return f(*[given.get(i, each) for i, each in enumerate(args)], **kwargs)

        primals = tuple(args[position] for position in positions)
        return derive(partial, primals, (lambda each: each[0]) if isinstance(wanted, int) else tuple)

    return derived


def _jacobian(name: str, f: Function, argnums: Argnums, mode: Function) -> Function:
    def derive(partial: Function, primals: tuple[Any, ...], pick: Function) -> Any:
        output, blocks = mode(name, partial, primals, [differentiable(name, x) for x in _specs(name, primals)])
        rows = [pick(unflatten(primals, [x.copy() if x.ndim else x[()] for x in row])) for row in blocks]
        return unflatten(output, rows)

    return _by_arguments(name, f, argnums, derive)


def jacfwd(f: Function, argnums: Argnums = 0) -> Function:
    """As ``jacobian``, in forward mode: one batched pass that is as wide as the arguments, and no tape."""
    return _jacobian("jacfwd", f, argnums, _forward)


def jacrev(f: Function, argnums: Argnums = 0) -> Function:
    """As ``jacobian``, in reverse mode: one batched pass that is as wide as the results."""
    return _jacobian("jacrev", f, argnums, _reverse)


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the derivative of each result by each argument, with the result's axes first.

    For nests it gives the results' nest, with the arguments' nest at each leaf. The batched pass is as wide as the
    results, or as the arguments if those are much fewer.

    >>> eager.jacobian(lambda x: x * x[0])(eager.array([2.0, 3.0]))
    Tensor([[4., 0.],
            [3., 2.]])
    """
    return _jacobian("jacobian", f, argnums, _reverse)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the second derivatives of ``f``: the Jacobian of its Jacobian."""
    return _jacobian("hessian", _jacobian("hessian", f, argnums, _reverse), argnums, _reverse)


def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of the sum of ``f``'s real results: for an elementwise ``f``, its slope at each element."""

    def derive(partial: Function, primals: tuple[Any, ...], pick: Function) -> Any:
        output, pullback = vjp(partial, *primals)
        outputs = _specs("elementwise_grad", output)
        if any(y.dtype.kind == "c" for y in outputs):
            raise TypeError("elementwise_grad: the function must return real numbers; use vjp")
        return pick(pullback(unflatten(output, [np.ones(y.shape, y.dtype) for y in outputs])))

    return _by_arguments("elementwise_grad", f, argnums, derive)


def hvp(f: Function) -> Function:
    """``hvp(f)(x, v, *args)`` is the Hessian of ``f(x, *args)`` times ``v``, as SciPy's ``hessp`` is called.

    It costs a few gradients, and forms no matrix.
    """
    if not callable(f):
        raise TypeError(f"hvp: expected a function, not {type(f).__name__}")
    gradient = grad(f)

    def product(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        return vjp(lambda point: gradient(point, *args, **kwargs), x)[1](v)[0]

    return product
