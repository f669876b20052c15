"""The loss of a classifier against integer labels, in plain operations and as one primitive for the CPU."""

from typing import Any

import numpy as np

from eager._core.convert import hold, operand
from eager._core.dispatch import Primitive
from eager._core.memory import fresh
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager._kernels import entropy
from eager.api.arithmetic import as_operand, where
from eager.ops.activations import log_softmax, softmax
from eager.ops.layers import take_rows
from eager.primitives.helpers import repeated_to


def _chosen(operation: str, labels: Tensor, count: int) -> Tensor:
    """Whether each class, on a new last axis, is the label. Unlike indexing, a mask leaves a sharded batch in place."""
    classes = np.arange(count)
    mask: Tensor = take_rows(operation, "labels", as_operand(classes), labels)[..., None] == classes
    return mask


def surprise(operation: str, log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """Minus each label's entry along the last axis."""
    return -where(_chosen(operation, labels, log_probabilities.shape[-1]), log_probabilities, 0).sum(-1)


def _rows(operands: list[Value]) -> tuple[int, ...]:
    rows = operands[0].shape[:-1]
    if rows == operands[1].shape == operands[-1].shape:
        return rows
    return np.broadcast_shapes(rows, operands[1].shape, operands[-1].shape)


class CrossEntropy(Primitive):
    """Of logits, with classes on the last axis, and int64 labels."""

    def infer(self, operands: list[Value], params: None) -> Value:
        return spec(_rows(operands), operands[0].dtype)

    def axes(self, operands: list[Value], params: None) -> tuple[tuple[str, ...], str]:
        return ("*", ""), ""

    def kernel(self, operands: list[Value], params: None) -> Value:
        (logits, labels), rows, dtype = operands, _rows(operands), operands[0].dtype
        losses, room = fresh(rows, dtype, 0), fresh(shape := (*rows, logits.shape[-1]), dtype, 0)
        if 0 not in rows:
            entropy.fill(
                False, repeated_to(logits, shape, dtype), repeated_to(labels, rows, labels.dtype), losses, room
            )
        return losses

    def decompose(self, operands: list[Value], params: None) -> Value:
        logits, labels = map(hold, operands)
        return operand(surprise(self.name, log_softmax(logits), labels))

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: None
    ) -> list[Value | None]:
        return [_gradient(*operands, cotangent), None]


class CrossEntropyGrad(Primitive):
    def infer(self, operands: list[Value], params: None) -> Value:
        return spec((*_rows(operands), operands[0].shape[-1]), operands[0].dtype)

    def axes(self, operands: list[Value], params: None) -> tuple[tuple[str, ...], str]:
        return ("*", "", ""), "*"

    def kernel(self, operands: list[Value], params: None) -> Value:
        (logits, labels, cotangent), rows, dtype = operands, _rows(operands), operands[0].dtype
        out = fresh(shape := (*rows, logits.shape[-1]), dtype, 0)
        if 0 not in rows:
            logits, labels = repeated_to(logits, shape, dtype), repeated_to(labels, rows, labels.dtype)
            entropy.fill(True, logits, labels, repeated_to(cotangent, rows, dtype), out)
        return out

    def decompose(self, operands: list[Value], params: None) -> Value:
        logits, labels, cotangent = map(hold, operands)
        return operand(cotangent[..., None] * (softmax(logits) - _chosen("cross_entropy", labels, logits.shape[-1])))


labelled_entropy, _gradient = CrossEntropy("cross_entropy"), CrossEntropyGrad("cross_entropy_grad")
labelled_entropy.checks_data = _gradient.checks_data = True
