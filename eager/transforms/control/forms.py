"""``cond``, ``switch``, ``while_loop``, ``fori_loop`` and ``scan``.

Each is the plain Python branch or loop for as long as it can see the data that decide. Otherwise, and for any loop
under ``jit``, it records its functions as one node.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eager._core.convert import as_numpy, hold, operand
from eager._core.dtypes import is_exact
from eager._core.edits import warn_of_lost_edits
from eager._core.functions import join
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.trees import Nest, is_edited
from eager._core.value import Value
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import astype
from eager.primitives.elementwise import greater, minimum, subtract
from eager.transforms.boundary import ARRAYS
from eager.transforms.calling.state import is_recording, passed_on
from eager.transforms.control.agreement import Model, converted
from eager.transforms.control.loops import Carry, Outcome, recorded_loop
from eager.transforms.control.peeling import if_it_starts, spread
from eager.transforms.control.regions import flag_of, is_hidden, recorded_branch, with_tensors

__all__ = ["cond", "fori_loop", "scan", "switch", "while_loop"]

_INT64 = np.dtype(np.int64)
_NOTHING: tuple[Any, list[Value]] = (None, [])


def _check_functions(name: str, **functions: Any) -> None:
    for role, each in functions.items():
        if not callable(each):
            raise TypeError(f"{name}: {role} must be a function, not {type(each).__name__}")


def _check_predicate(name: str, what: str, x: Any) -> None:
    if not isinstance(x, ARRAYS):
        raise TypeError(f"{name}: {what} must be a bool or a tensor of one element, not {type(x).__name__}")
    if isinstance(x, (Tensor, np.ndarray)) and x.size != 1:
        raise ValueError(f"{name}: {what} must have one element, not shape {x.shape}; use any() or all()")


def _integer(name: str, what: str, x: Any) -> Any:
    """A Python int, or the int64 value of one that is hidden."""
    if isinstance(x, (Tensor, np.ndarray, np.generic)):
        if x.ndim or not is_exact(x.dtype):
            raise TypeError(f"{name}: {what} must be one integer, not {x.dtype} of shape {x.shape}")
        if not is_hidden(x):
            return int(x)
        value = operand(x)
        value = minimum(value, np.iinfo(_INT64).max) if x.dtype == np.uint64 else value
        return retain(value if value.dtype == _INT64 else astype(value, params=_INT64))
    if not hasattr(x, "__index__"):
        raise TypeError(f"{name}: {what} must be an integer, not {type(x).__name__}")
    return operator.index(x)


def _chosen(name: str, index: Value, branches: Sequence[Callable[..., Any]], operands: tuple[Any, ...]) -> Any:
    nest = Nest(operands, numeric=False)
    leaves = list(map(with_tensors, nest.leaves))

    def call(branch: Callable[..., Any]) -> Any:
        copy = nest.rebuilt(leaves)
        containers = nest.branches(copy) if nest.mutable else []
        output = branch(*copy)
        if is_edited(containers):
            warn_of_lost_edits(name, containers, records_too=True)
        return output

    return recorded_branch(name, index, [partial(call, each) for each in branches])


def cond(pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """``if_true(*operands) if pred else if_false(*operands)``, also where ``vmap`` or ``jit`` hides ``pred``.

    The functions may close over tensors and write them in place. Their results must have the same nest, shapes and
    dtypes. Under ``vmap`` each sees only the examples that take it.

    >>> eager.vmap(lambda x: eager.cond(x > 0, eager.sqrt, eager.negative, x))(eager.array([4.0, -3.0]))
    Tensor([2., 3.])
    """
    _check_functions("cond", if_true=if_true, if_false=if_false)
    _check_predicate("cond", "pred", pred)
    if_true, if_false = passed_on(if_true), passed_on(if_false)
    if not is_hidden(pred):
        return if_true(*operands) if pred else if_false(*operands)
    return _chosen("cond", flag_of(pred), (if_false, if_true), operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """``branches[index](*operands)``, as ``cond`` is for two. An index past either end chooses the branch at that end.

    >>> eager.vmap(lambda i: eager.switch(i, [lambda: 10, lambda: 20]))(eager.array([1, 0, 7]))
    Tensor([20, 10, 20])
    """
    if not isinstance(branches, Sequence) or isinstance(branches, str):
        raise TypeError(f"switch: branches must be a list or a tuple of functions, not {type(branches).__name__}")
    if not branches:
        raise ValueError("switch: there must be at least one branch")
    _check_functions("switch", **{f"branches[{i}]": each for i, each in enumerate(branches)})
    index, branches = _integer("switch", "index", index), list(map(passed_on, branches))
    if isinstance(index, int) or len(branches) == 1:
        return branches[min(max(index, 0), len(branches) - 1) if isinstance(index, int) else 0](*operands)
    return _chosen("switch", index, branches, operands)


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """``carry = body(carry)``, starting from ``init``, for as long as ``condition(carry)``. It returns the last carry.

    The carry is a nest that keeps its shapes and dtypes, except that a Python number takes the type that the loop
    settles on. Under ``vmap`` each example makes its own number of trips. It has derivatives in both modes.

    >>> halved = lambda x: eager.while_loop(lambda y: y > 1, lambda y: y / 2, x)
    >>> eager.vmap(eager.grad(halved))(eager.array([3.0, 20.0]))
    Tensor([0.25   , 0.03125])
    """
    _check_functions("while_loop", condition=condition, body=body)
    condition, body = passed_on(condition), passed_on(body)

    def tested(tree: Any) -> Any:
        found = condition(tree)
        _check_predicate("while_loop", "the condition's result", found)
        return found

    carry = Carry("while_loop", init)
    del init
    while not is_hidden(going := tested(carry.tree)):
        if not going:
            return carry.tree
        if is_recording():
            break
        carry.advance(body(carry.tree))
    flag = flag_of(going)

    def peeled(tree: Any) -> Outcome:
        def loop() -> Any:
            return while_loop(condition, body, carry.conformed(body(tree))[0])

        return if_it_starts("while_loop", flag, tree, loop) if is_hidden(going) else loop(), []

    step = lambda _, tree: (body(tree), _NOTHING)  # noqa: E731
    return recorded_loop(carry, flag, (condition, body), step, peeled, lambda tree: flag_of(tested(tree)))[0]


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """``carry = body(i, carry)`` for each ``i`` in ``range(lower, upper)``, with a carry as in ``while_loop``.

    Either bound may be a tensor. ``i`` computes as a Python int does, and indexes tensors, as in ``x[i]`` and
    ``x[i:i + 2]``, also where it is hidden.

    >>> eager.jit(lambda x: eager.fori_loop(0, 3, lambda i, total: total + i * x[i], 0))(eager.array([5.0, 6.0, 7.0]))
    Tensor(20.)
    """
    _check_functions("fori_loop", body=body)
    lower, upper, body = _integer("fori_loop", "lower", lower), _integer("fori_loop", "upper", upper), passed_on(body)
    carry, visible = Carry("fori_loop", init), isinstance(lower, int) and isinstance(upper, int)
    del init
    if visible and (upper <= lower or not is_recording()):
        for i in range(lower, upper):
            carry.advance(body(i, carry.tree))
        return carry.tree
    if any(isinstance(x, int) and not -(2**62) <= x <= 2**62 for x in (lower, upper)):
        raise OverflowError("fori_loop: under vmap or jit the bounds must be within 2**62 of zero")

    def number(bound: Any) -> Any:
        return bound if isinstance(bound, int) else hold(as_number(bound), True)

    def step(trip: Tensor, tree: Any) -> tuple[Any, Any]:
        return body(trip if isinstance(lower, int) and not lower else trip + number(lower), tree), _NOTHING

    def peeled(tree: Any) -> Outcome:
        def loop() -> Any:
            return fori_loop(number(lower) + 1, number(upper), body, carry.conformed(body(number(lower), tree))[0])

        return loop() if visible else if_it_starts("fori_loop", greater(upper, lower), tree, loop), []

    return recorded_loop(carry, operand(upper - lower) if visible else subtract(upper, lower), body, step, peeled)[0]


def _length(sequences: list[Any], length: Any) -> int:
    for each in sequences:
        if not isinstance(each, (Tensor, np.ndarray)):
            raise TypeError(f"scan: xs must hold tensors or ndarrays, not {type(each).__name__}")
        if each.ndim == 0:
            raise ValueError("scan: xs has a 0-d array, which has no first axis to step along")
    lengths = [len(each) for each in sequences]
    if length is not None:
        lengths.append(_integer("scan", "length", length))
        if not isinstance(lengths[-1], int):
            raise TypeError("scan: length gives the results' shape, so it cannot be hidden; use fori_loop")
    if not lengths:
        raise ValueError("scan: with no array in xs it needs a length")
    if len(set(lengths)) > 1 or lengths[0] < 0:
        raise ValueError(f"scan: xs and length must give one length that is not negative, and give {lengths}")
    return lengths[0]


def _parts(output: Any) -> Sequence[Any]:
    if not isinstance(output, (tuple, list)) or len(output) != 2:
        raise TypeError("scan: the function must return (carry, y); return (carry, None) if there is no y")
    return output


def _outputs(tree: Any) -> Model:
    model = Model("scan", "y", "{} is {} at one step and {} at another", tree)
    for leaf, kind in zip(model.leaves, model.types, strict=True):
        if kind is None:
            raise TypeError(f"scan: y must hold arrays or numbers, not {type(leaf).__name__}")
    return model


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """``carry, y = f(carry, x)`` for each row ``x`` of ``xs``. It returns the last carry and the ``y`` stacked.

    All three may be nests, and the carry is as in ``while_loop``. With ``xs=None``, ``length`` is the number of steps.
    With ``reverse`` the steps run from the last to the first, and each ``y`` keeps the position of its ``x``.

    >>> eager.scan(lambda total, x: (total + x, total), 0, eager.array([1.0, 2.0, 3.0]))
    (Tensor(6.), Tensor([0., 1., 3.]))
    """
    _check_functions("scan", f=f)
    inputs, f = Nest(xs), passed_on(f)
    count, carry = _length(inputs.leaves, length), Carry("scan", init)
    del init
    if count and not is_recording():
        return _plain_scan(f, carry, inputs, range(count)[::-1] if reverse else range(count))
    sequences = list(map(with_tensors, inputs.leaves))
    outputs: list[Nest] = []

    def step(trip: Tensor, tree: Any) -> tuple[Any, Any]:
        position = count - 1 - trip if reverse else trip
        tree, y = _parts(f(tree, inputs.rebuilt([each[position] for each in sequences])))
        outputs[:] = [_outputs(y).nest]
        return tree, (position, [retain(operand(leaf)) for leaf in outputs[0].leaves])

    def peeled(tree: Any) -> Outcome:
        if count:
            tree, ys = _peeled_scan(f, carry, tree, inputs, count, reverse)
        else:
            tree, ys = scan(f, spread(tree, carry.types), xs, length, reverse)
        outputs[:] = [Nest(ys)]
        return tree, list(map(operand, outputs[0].leaves))

    tree, stacked = recorded_loop(carry, operand(count), f, step, peeled, length=count)
    return tree, outputs[0].rebuilt(map(hold, stacked))


def _peeled_scan(
    f: Callable[..., Any], carry: Carry, tree: Any, inputs: Nest, count: int, reverse: bool
) -> tuple[Any, Any]:
    sequences = list(map(with_tensors, inputs.leaves))
    first, others = (-1, slice(-1)) if reverse else (0, slice(1, None))
    tree, y = _parts(f(tree, inputs.rebuilt([each[first] for each in sequences])))
    tree, model = carry.conformed(tree)[0], _outputs(y)
    model.widening = [True] * len(model.leaves)
    parts = [[join([retain(operand(leaf))], 0, True)] for leaf in model.leaves]
    if count > 1:
        tree, ys = scan(f, tree, inputs.rebuilt([each[others] for each in sequences]), count - 1, reverse)
        for k, rest in enumerate(model.flattened(ys)):
            model.admit(k, rest[0])
            parts[k] = [converted(x, model.types[k]) for x in (*parts[k], operand(rest))][:: -1 if reverse else 1]
    return tree, model.nest.rebuilt([hold(join(each, 0, False)) for each in parts])


def _plain_scan(f: Callable[..., Any], carry: Carry, inputs: Nest, positions: range) -> tuple[Any, Any]:
    model, rows, saw_tensor = None, [], False
    for position in positions:
        tree, y = _parts(f(carry.tree, inputs.rebuilt([each[position] for each in inputs.leaves])))
        if model is None:
            model = _outputs(y)
            model.widening = [any(carry.widening)] * len(model.leaves)
        leaves = model.flattened(y)
        for k, leaf in enumerate(leaves):
            saw_tensor |= isinstance(leaf, Tensor)
            kind = model.types[k]
            if getattr(leaf, "shape", None) != kind.shape or leaf.dtype != kind.dtype or not leaf.ndim:
                model.admit(k, leaf)
        rows.append([retain(operand(leaf)) for leaf in leaves])  # as they are now: a later step may write them
        carry.advance(tree)
        del tree, y, leaves
    assert model is not None, "there is a step"
    columns = zip(*rows[:: positions.step], strict=True)
    stacked = [
        hold(join([converted(x, kind) for x in each], 0, True)) for each, kind in zip(columns, model.types, strict=True)
    ]
    saw_tensor |= any(isinstance(x, Tensor) for x in inputs.leaves + carry.leaves)
    numpy = bool(inputs.leaves) and not saw_tensor
    return carry.tree, model.nest.rebuilt(map(as_numpy, stacked) if numpy else stacked)
