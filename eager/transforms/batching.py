"""The trace of ``vmap``. Each mapped value is a wrapper that hides the first axis of its inner value."""

from collections.abc import Callable
from typing import Any, NoReturn

from eager._core.dispatch import Trace
from eager._core.hidden import HiddenData
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import narrow, reshape
from eager._kernels.assign import InPlace
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import Pointwise, astype
from eager._kernels.stacks import pop
from eager.primitives.integers import guard_integers

NO_ONE_NUMBER = (
    "vmap: a mapped value differs from one example to the next, so it has no one number or ndarray",
    "No shape may depend on it. In place of a selection, or an `if` that is not captured, choose with eager.where",
    "Or branch with eager.cond, loop with eager.while_loop, and join conditions with & and |",
)


class Batching(Trace):
    """One call of ``vmap``."""

    def __init__(self, randomness: str | None) -> None:
        super().__init__(differentiates=False)
        self.randomness = randomness
        self.size = 0
        self.give_way: Callable[[Value], None] | None = None  # makes the call go on with its first example, or raises
        self.gave_way = False
        self.first_draws: dict[int, tuple[Tensor, Value]] = {}  # generators' states, and what they held at first
        self.has_numbers = False  # some of its wrappers may stand for Python numbers
        self.guards = True  # and no Block has the checks that keep those from wrapping

    @staticmethod
    def of_blocks(size: int) -> "Batching":
        """A trace that follows recorded operations."""
        trace = Batching(None)
        trace.size, trace.has_numbers, trace.guards = size, True, False
        return trace

    def example_of(self, batch: Value, weak: int) -> Value:
        self.has_numbers |= bool(weak)
        return self.wrap(batch, hidden_axes=1, weak=bool(weak))

    def _with_numbers(self, primitive: Any, operands: list[Any], params: Any, donate: bool) -> Any:
        """A batch is never weak, so each number is first converted as the operation would convert it."""
        types: Any = primitive.result_spec(operands, params)
        if self.guards:
            guard_integers(primitive, operands, params, types)
        operation = primitive.operation if isinstance(primitive, InPlace) else primitive
        dtypes = operation.loop_dtypes(operands) if isinstance(operation, Pointwise) else [x.dtype for x in operands]
        for i, (x, dtype) in enumerate(zip(operands, dtypes, strict=True)):
            if x.weak and self.owns(x):
                operands[i] = self.wrap(x.inner if x.dtype == dtype else astype(x.inner, params=dtype), hidden_axes=1)
        found = self._batched(primitive, operands, params, donate)
        if type(types) is tuple:
            return tuple(self.example_of(x.inner, kind.weak) for x, kind in zip(found, types, strict=True))
        return self.example_of(
            found.inner if found.dtype == types.dtype else astype(found.inner, params=types.dtype), types.weak
        )

    def interpret(self, primitive: Any, operands: list[Any], params: Any, donate: bool, _: bool) -> Any:
        self.has_numbers |= primitive is as_number
        if self.has_numbers and (primitive in (pop, as_number) or any(x.weak and self.owns(x) for x in operands)):
            return self._with_numbers(primitive, operands, params, donate)
        return self._batched(primitive, operands, params, donate)

    def _batched(self, primitive: Any, operands: list[Any], params: Any, donate: bool) -> Any:
        # Primitives broadcast their leading axes, so the batch axis only has to be in front of them all.
        level = self.level
        inners = [x.inner if x.level == level else x for x in operands]
        if len(operands) > 1:
            labels = primitive.axes(operands, params)[0]
            leading = [x.ndim - len(own) for x, own in zip(operands, labels, strict=True)]
            most = max(0, *leading)
            for i, x in enumerate(operands):
                if x.level == level and leading[i] < most:
                    inners[i] = reshape(x.inner, (x.inner.shape[0], *[1] * (most - leading[i]), *x.shape), None)
                    donate &= i != 0
        try:
            result = primitive(*inners, params=params, donate=donate)
        except ValueError:
            primitive.result_spec(operands, params)  # raises the same error in terms of one example
            raise
        if isinstance(result, tuple):
            return tuple(self.wrap(each, hidden_axes=1) for each in result)
        return self.wrap(result, hidden_axes=1)

    def reveal(self, value: Any) -> Value:
        if self.give_way is None:
            raise HiddenData(*NO_ONE_NUMBER)
        self.give_way(value)
        return value  # type: ignore[no-any-return]

    def outlived(self, value: Any) -> Value:
        if not self.gave_way:
            raise RuntimeError(
                "this tensor was mapped by a vmap that has finished; return it from the function instead"
            )
        first = retain(reshape(narrow(value.inner, -value.inner.ndim, 0, 1), value.shape, None))
        return as_number(first) if value.weak else first

    def admit(self) -> NoReturn:
        raise ValueError(
            "vmap: cannot write a mapped value into a tensor that is not mapped; make the tensor inside the "
            "function, or pass it as a mapped argument"
        )
