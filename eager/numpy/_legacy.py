"""Rows that the table's own modules are taking over."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core.tensor import Tensor
from eager.api import arithmetic, creation, manipulation, ordering, reductions


def _clip(x: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Tensor:
    if bounds and (a_min is not None or a_max is not None):
        raise ValueError("np.clip: pass a_min and a_max, or min and max, but not both")
    return arithmetic.clip(x, bounds.get("min", a_min), bounds.get("max", a_max))


# NumPy's function: ours, how many leading positional arguments mean the same, and the keywords that do.
FUNCTIONS: dict[Any, tuple[Callable[..., Any], int, str]] = {
    np.all: (reductions.all, 2, "axis keepdims"),
    np.any: (reductions.any, 2, "axis keepdims"),
    np.amax: (reductions.max, 2, "axis keepdims"),
    np.amin: (reductions.min, 2, "axis keepdims"),
    np.argmax: (reductions.argmax, 2, "axis keepdims"),
    np.argmin: (reductions.argmin, 2, "axis keepdims"),
    np.max: (reductions.max, 2, "axis keepdims"),
    np.mean: (reductions.mean, 3, "axis dtype keepdims"),
    np.min: (reductions.min, 2, "axis keepdims"),
    np.prod: (reductions.prod, 3, "axis dtype keepdims"),
    np.std: (Tensor.std, 2, "axis ddof keepdims"),
    np.sum: (reductions.sum, 3, "axis dtype keepdims"),
    np.var: (Tensor.var, 2, "axis ddof keepdims"),
    np.argsort: (ordering.argsort, 2, "axis stable"),
    np.cumprod: (Tensor.cumprod, 3, "axis dtype"),
    np.cumsum: (Tensor.cumsum, 3, "axis dtype"),
    np.sort: (ordering.sort, 2, "axis stable"),
    np.broadcast_to: (manipulation.broadcast_to, 2, "shape"),
    np.concatenate: (manipulation.concat, 2, "axis"),
    np.expand_dims: (manipulation.expand_dims, 2, "axis"),
    np.flip: (manipulation.flip, 2, "axis"),
    np.matrix_transpose: (manipulation.matrix_transpose, 1, ""),
    np.moveaxis: (manipulation.moveaxis, 3, "source destination"),
    np.ravel: (Tensor.ravel, 1, ""),
    np.reshape: (manipulation.reshape, 2, "shape copy"),
    np.squeeze: (manipulation.squeeze, 2, "axis"),
    np.stack: (manipulation.stack, 2, "axis"),
    np.swapaxes: (manipulation.swapaxes, 3, "axis1 axis2"),
    np.transpose: (manipulation.permute_dims, 2, "axes"),
    np.around: (arithmetic.round, 2, "decimals"),
    np.clip: (_clip, 3, "min max a_min a_max"),
    np.imag: (arithmetic.imag, 1, ""),
    np.real: (arithmetic.real, 1, ""),
    np.round: (arithmetic.round, 2, "decimals"),
    np.where: (arithmetic.where, 3, ""),
    np.copy: (creation.array, 1, ""),
    np.empty_like: (creation.empty_like, 2, "dtype device"),
    np.full_like: (creation.full_like, 3, "fill_value dtype device"),
    np.ones_like: (creation.ones_like, 2, "dtype device"),
    np.zeros_like: (creation.zeros_like, 2, "dtype device"),
    np.ndim: (lambda x: x.ndim, 1, ""),
    np.shape: (lambda x: x.shape, 1, ""),
    np.size: (lambda x, axis=None: np.size(np.broadcast_to(0, x.shape), axis), 2, "axis"),
}
if hasattr(np, "cumulative_sum"):  # from NumPy 2.1
    FUNCTIONS[np.cumulative_sum] = (ordering.cumulative_sum, 1, "axis dtype include_initial")
    FUNCTIONS[np.cumulative_prod] = (ordering.cumulative_prod, 1, "axis dtype include_initial")
