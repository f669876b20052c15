"""Comparing arrays, and nests of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.dtypes import float_info, is_bfloat16, is_inexact
from eager._core.tensor import Tensor
from eager._core.trees import Nest, matching_leaves
from eager.api.creation import array

# By the bytes in one real number.
_TOLERANCES = {1: 3e-2, 2: 4e-3, 4: 1e-5, 8: 1e-9}


def to_numpy(x: Any) -> NDArray[Any]:
    return x.numpy() if isinstance(x, Tensor) else np.array(x)


def placed_like(x: Tensor, model: Any) -> Tensor:
    """A copy of ``x`` where ``model`` is: on its device, and sharded as it is."""
    x = array(x, device=model.device if isinstance(model, Tensor) else None)
    if isinstance(model, Tensor) and model.is_dist():
        from eager.distributed import reshard

        return reshard(x, model.process_mesh, model.placements)
    return x


def precision(*dtypes: np.dtype[Any]) -> int | None:
    """The bytes in the narrowest real number among the dtypes, or 1 for bfloat16; None if all of them are exact."""
    return min((1 if is_bfloat16(x) else float_info(x).bits // 8 for x in dtypes if is_inexact(x)), default=None)


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    equal_nan: bool = True,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless the two arrays, or nests of arrays, have the same shape and close values.

    ``desired`` may also be a nested list for an array, or one number for all of its elements. Each tolerance
    defaults to 3e-2, 4e-3, 1e-5 or 1e-9 by the narrower floating dtype, from bfloat16 up, or to 0 for integers.
    """
    __tracebackhide__ = True
    nest = Nest(actual)
    try:
        found, expected = nest.leaves, matching_leaves("desired", desired, nest.outline)
    except ValueError as error:
        if not isinstance(actual, (list, tuple)) or not isinstance(desired, (Tensor, np.ndarray)):
            raise AssertionError(f"{error} {err_msg}".strip()) from None
        found, expected = [np.array([to_numpy(each) for each in actual])], [desired]
    for got, wanted in zip(map(to_numpy, found), map(to_numpy, expected), strict=True):
        if got.shape != wanted.shape and wanted.ndim:
            raise AssertionError(f"shape {got.shape} is not the desired {wanted.shape} {err_msg}".strip())
        width = precision(got.dtype, wanted.dtype)
        if width is None and not rtol and not atol:
            np.testing.assert_array_equal(got, wanted, err_msg=err_msg)
            continue
        got, wanted = (x.astype(np.float32) if is_bfloat16(x.dtype) else x for x in (got, wanted))
        default = 0.0 if width is None else _TOLERANCES[width]
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(
                got,
                wanted,
                rtol=default if rtol is None else rtol,
                atol=default if atol is None else atol,
                equal_nan=equal_nan,
                err_msg=err_msg,
            )
