"""Primitives whose kernel is a Python function on ndarrays, such as a call to LAPACK."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.callback import on_arrays
from eager._core.dispatch import Primitive
from eager._core.memory import fresh, resident
from eager._core.value import Value


class Hosted(Primitive):
    """A subclass defines ``on_host`` in place of ``kernel``, beside ``infer``, ``axes`` and its derivative.

    **It always computes on the CPU.** Operands on a device are downloaded, which waits for that device, and the
    results are uploaded to it. ``fuse`` and ``jit`` replay the transfers and the call, so the parameters must be
    hashable. With ``checks_data``, ``on_host`` may raise, and ``fuse`` runs it at its own line.
    """

    def __init__(self, name: str, *, differentiable: bool = True, linear: int = 0, checks_data: bool = False) -> None:
        super().__init__(name, differentiable=differentiable, linear=linear)
        self.checks_data = checks_data

    def infer(self, operands: list[Value], params: Any) -> Any:
        raise NotImplementedError

    def on_host(self, arrays: Sequence[NDArray[Any]], params: Any) -> Any:
        """The result, or a sequence of them where ``infer`` gives a tuple. Each is broadcast and cast to its spec.

        The arrays may have extra leading axes and any strides. They must be neither written nor kept.
        """
        raise NotImplementedError

    def kernel(self, operands: list[Value], params: Any) -> Any:
        specs, count, device = self.infer(operands, params), len(operands), 0
        several = type(specs) is tuple
        for x in operands:
            device |= x.device
        if device:
            operands = [resident(x, 0) for x in operands]
        results = [fresh(each.shape, each.dtype, 0) for each in (specs if several else (specs,))]

        def fill(*arrays: NDArray[Any]) -> None:
            found = self.on_host(arrays[:count], params)
            if several:
                for target, source in zip(arrays[count:], found, strict=True):
                    np.copyto(target, source)
            else:
                np.copyto(arrays[count], found)

        on_arrays(fill, *operands, *results)
        if device:
            results = [resident(each, device) for each in results]
        return tuple(results) if several else results[0]
