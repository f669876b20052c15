"""What every transform does at its edge: fresh cells for arguments, write-back, and NumPy in, NumPy out."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

import numpy as np

from eager._core import cell
from eager._core.convert import as_tensor, hold, operand
from eager._core.dispatch import Trace, concrete, recorder, settled, thread_state
from eager._core.host import peek, shareable
from eager._core.memory import retain
from eager._core.results import deliver
from eager._core.tape import fit
from eager._core.tensor import Tensor
from eager._core.trees import leaves, tree_map
from eager._core.value import Value

NUMBERS = (int, float, complex, np.number, np.bool_)
ARRAYS = (Tensor, np.ndarray, *NUMBERS)


class Boundary:
    """A ``with`` block around one call of a transformed function. Leaving it ends the trace.

    ``restore(value, detail)`` turns a stand-in's last value into what its argument should now hold.
    """

    def __init__(self, name: str, trace: Trace, restore: Callable[[Value, Any], Value]) -> None:
        self.name = name
        self.trace = trace
        self.restore = restore
        self.saw_tensor = False
        self.loans: list[tuple[Any, Tensor, cell.Loan, Any, Value | None]] = []
        self.others: Any = None  # the call's arguments, in which an ndarray could overlap a stand-in's

    def value_of(self, argument: Any) -> Value:
        """The value to wrap for a leaf of the arguments."""
        if not isinstance(argument, ARRAYS):
            raise TypeError(f"{self.name}: expected a tensor, an ndarray or a number, not {type(argument).__name__}")
        self.saw_tensor |= isinstance(argument, Tensor)
        return retain(operand(argument))

    def stand_in(self, argument: Any, value: Value, *, write_back: bool, without_axis: int | None = None) -> Tensor:
        """A fresh cell that holds ``value`` and that the function gets in place of ``argument``."""
        is_tensor = isinstance(argument, Tensor)
        if value.ndim == 0 and (without_axis is not None or is_scalar(argument)):
            return hold(value, True)
        if is_tensor:
            strides, readonly = cell.logical_strides(argument), cell.is_readonly(argument)
        else:
            strides = tuple(stride // argument.itemsize for stride in argument.strides)
            readonly = not argument.flags.writeable
        if without_axis is not None:
            strides = strides[:without_axis] + strides[without_axis + 1 :]
        fresh, loan = cell.stand_in(value, argument if is_tensor and write_back else None, strides, readonly)
        cell.standing_for_ndarray(fresh, is_ndarray(argument))
        if write_back:
            # On shared memory, keeping the first value lets the exit see whether NumPy has changed it too.
            shared = not is_tensor or cell.is_on_shared_memory(argument)
            self.loans.append((argument, fresh, loan, without_axis, value if shared else None))
        return fresh

    def __enter__(self) -> Self:
        self.state = thread_state()
        self.state.depth += 1
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.state.depth -= 1
        writes = []
        try:
            for argument, fresh, loan, detail, first in self.loans:
                loan.close()
                if loan.written and not loan.broken:
                    writes.append((argument, operand(fresh), detail, first))
        finally:
            cell.finish(self.trace)
        for argument, _, detail, first in writes:
            if first is not None:
                self._check_alone(argument, self.restore(first, detail))
        for argument, value, detail, _ in writes:
            in_place = isinstance(argument, Tensor) or shareable(argument)
            (as_tensor(argument) if in_place else argument)[...] = hold(self.restore(value, detail))

    def _check_alone(self, written: Any, first: Value) -> None:
        # Cells notice a second route to the same root. Memory shared with NumPy has to be compared.
        memory = _shared_memory(written)
        if memory is None or first.level:
            return
        arrays = [_shared_memory(leaf) for leaf in leaves(self.others)]
        overlaps = sum(array is not None and np.shares_memory(memory, array) for array in arrays) > 1
        if overlaps or not np.array_equal(memory, peek(concrete(first)), equal_nan=True):
            raise ValueError(
                f"{self.name}: the function wrote an argument that shares memory with another array that it "
                f"uses; pass a copy"
            )


def _shared_memory(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return np.asarray(leaf) if cell.is_on_shared_memory(leaf) else None
    return leaf if isinstance(leaf, np.ndarray) else None


def is_ndarray(leaf: Any) -> bool:
    return cell.stands_for_ndarray(leaf) if isinstance(leaf, Tensor) else isinstance(leaf, np.ndarray)


def is_scalar(leaf: Any) -> bool:
    return cell.is_scalar(leaf) if isinstance(leaf, Tensor) else not isinstance(leaf, np.ndarray)


def output_value(name: str, leaf: Any) -> Value:
    if not isinstance(leaf, ARRAYS):
        raise TypeError(f"{name}: the function must return arrays or numbers, not {type(leaf).__name__}")
    return retain(operand(leaf))


def freeze_aux(aux: Any) -> Any:
    """Reads the tensors in ``aux`` while the trace still runs."""
    return tree_map(lambda leaf: _Frozen(leaf) if isinstance(leaf, Tensor) else leaf, aux)


def deliver_aux(frozen: Any, *, numpy: bool) -> Any:
    return tree_map(
        lambda leaf: deliver(leaf.value, scalar=leaf.scalar, numpy=numpy) if isinstance(leaf, _Frozen) else leaf,
        frozen,
    )


class _Frozen:
    def __init__(self, tensor: Tensor) -> None:
        self.value = retain(operand(tensor))
        self.scalar = cell.is_scalar(tensor)


def differentiable(name: str, value: Value) -> Value:
    if value.dtype.kind not in "fc":
        raise TypeError(
            f"{name}: cannot differentiate with respect to {value.dtype} data; pass floats, as in 1.0 or "
            f"x.astype(float), or leave this argument out of argnums"
        )
    return value


def seed_for(what: str, given: Any, model: Value) -> Value:
    """A tangent or cotangent that the caller gave for ``model``, checked and in its dtype."""
    value = retain(operand(given))
    if value.shape != model.shape:
        raise ValueError(f"{what} has shape {value.shape} where {model.shape} is needed")
    if value.dtype.kind == "c" and model.dtype.kind != "c":
        raise TypeError(f"{what} is {value.dtype} where {model.dtype} is needed")
    return fit(value, model)


def without_trace(value: Value, _detail: Any) -> Value:
    return settled(value)


def keep_python_under_jit() -> None:
    """Tell a ``jit`` that is recording that another transform would learn too little from its operations."""
    active: Any = recorder()
    if active is not None and active.tracing:
        active.has_rules = True
