"""The loss of a classifier against integer labels, in plain operations and as one primitive for the CPU."""

from typing import Any

import numpy as np

from eager._core.convert import hold, operand
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.entropy import Entropy
from eager.api.arithmetic import where
from eager.api.operands import as_operand
from eager.ops.activations import log_softmax, softmax
from eager.ops.layers import take_rows


def _chosen(operation: str, labels: Tensor, count: int) -> Tensor:
    """Whether each class, on a new last axis, is the label. Unlike indexing, a mask leaves a sharded batch in place."""
    classes = np.arange(count)
    mask: Tensor = take_rows(operation, "labels", as_operand(classes), labels)[..., None] == classes
    return mask


def surprise(operation: str, log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """Minus each label's entry along the last axis."""
    return -where(_chosen(operation, labels, log_probabilities.shape[-1]), log_probabilities, 0).sum(-1)


class CrossEntropy(Entropy):
    """Of logits, with classes on the last axis, and int64 labels."""

    def axes(self, operands: list[Value], params: None) -> tuple[tuple[str, ...], str]:
        return ("*", ""), ""

    def decompose(self, operands: list[Value], params: None) -> Value:
        logits, labels = map(hold, operands)
        return operand(surprise(self.name, log_softmax(logits), labels))

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: None
    ) -> list[Value | None]:
        return [_gradient(*operands, cotangent), None]


class CrossEntropyGrad(Entropy):
    def axes(self, operands: list[Value], params: None) -> tuple[tuple[str, ...], str]:
        return ("*", "", ""), "*"

    def decompose(self, operands: list[Value], params: None) -> Value:
        logits, labels, cotangent = map(hold, operands)
        return operand(cotangent[..., None] * (softmax(logits) - _chosen("cross_entropy", labels, logits.shape[-1])))


labelled_entropy, _gradient = CrossEntropy("cross_entropy"), CrossEntropyGrad("cross_entropy_grad")
