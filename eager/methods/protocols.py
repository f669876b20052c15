"""The protocols through which NumPy and other libraries reach a tensor."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eager._core import callers, ref, traits
from eager._core.convert import operand
from eager._core.dispatch import is_followed
from eager._core.dtypes import is_exact
from eager._core.tensor import Tensor, add_attribute
from eager.api.fallback import is_elsewhere

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU, _DLPACK_OPENCL = (1, 0), 4
_NUMPY_HAS_DLPACK_1 = not np.__version__.startswith("2.0.")


def _first_ufunc(*args: Any, **kwargs: Any) -> Any:
    """``__array_ufunc__`` until its first call, which keeps NumPy's tables out of ``import eager``."""
    from eager.numpy._ufuncs import array_ufunc

    add_attribute("__array_ufunc__", method := array_ufunc(_polynomial_rule))
    return method(*args, **kwargs)


def _first_function(*args: Any, **kwargs: Any) -> Any:
    """The same for ``__array_function__``."""
    from eager.numpy._dispatch import array_function

    add_attribute("__array_function__", array_function)
    return array_function(*args, **kwargs)


def _polynomial_rule(name: str) -> Callable[..., Any] | None:
    from eager.scipy._special import UFUNCS

    return UFUNCS.get(name)


def _array_namespace(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(f"api_version {api_version!r} is not supported; use None or one of {', '.join(_API_VERSIONS)}")
    return sys.modules["eager"]


def _refusal(function: str | None) -> TypeError:
    exits = "Use eager.stop_gradient(x), x.item() or x.numpy() if that is intended"
    if function is not None:
        return TypeError(
            f"{function} would drop the gradient of its input, which it converts as np.asarray does; use the functions "
            f"of eager.numpy, eager.scipy or eager.special, write df.values @ x for df @ x, or give it a derivative "
            f"with eager.custom_vjp(numpy=True). {exits}"
        )
    return TypeError(
        f"np.asarray would drop the gradient of its input, as would any conversion to an ndarray. With `import "
        f"eager.numpy as np`, np.array([x, y]) and writes into np.zeros(n) or np.copy(a) keep it. Write a @ x for "
        f"a.dot(x), and x.astype(float) for np.float64(x). {exits}"
    )


def _hidden_from(function: str, error: TypeError) -> TypeError:
    """For a library's function that asks for the data that ``vmap`` or ``jit`` hides."""
    advice = "have it called on ndarrays by wrapping it in eager.custom_vjp(f, numpy=True)"
    if function.startswith("scipy.special.") and os.environ.get("SCIPY_ARRAY_API"):
        advice += ", or unset SCIPY_ARRAY_API, with which SciPy converts for every ufunc that eager.special lacks"
    return TypeError(f"{function} converts its input as np.asarray does; {advice}. {error}")


def _needs_own_operator(self: Tensor) -> bool:
    """Whether SciPy's sparse arrays could not take this tensor as an array, or not as a scalar."""
    return not self.ndim or is_followed(operand(self))


def _takes_operator(self: Tensor) -> bool:
    """For the buffer protocol, which NumPy tries before ``__array__``."""
    return callers.is_sparse_operator() and _needs_own_operator(self)


def _with_sparse(self: Tensor, name: str, left: Any, right: Any) -> Any:
    from eager.scipy._sparse import operate

    return operate(name, left, right)


def _array(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    if copy is False and is_elsewhere(self):
        raise ValueError(f"a tensor that is sharded or on a device, here {self.device}, needs a copy to be an ndarray")
    if "scipy.sparse" in sys.modules and callers.is_sparse_operator() and _needs_own_operator(self):
        return np.array(None)
    if not traits.is_tracked(self):
        try:
            array = ref.share(self, "np.asarray")
        except TypeError as error:
            if (function := callers.library_calling()) is None:
                raise
            raise _hidden_from(function, error) from None
        return np.array(array, dtype=dtype, copy=copy)
    if (dtype is not None and is_exact(np.dtype(dtype))) or callers.is_pytest_approx():  # neither drops a gradient
        return np.array(self.numpy(), dtype=dtype, copy=copy)
    raise _refusal(callers.library_calling())


class _PandasPriority:
    """Above a DataFrame's, so that pandas leaves arithmetic to the tensor. But its ``+=`` cannot, and must not try."""

    def __get__(self, instance: Tensor | None, owner: type | None = None) -> int:
        return 0 if callers.is_pandas_updating() else 5000


def _labelled_like(self: Tensor, model: Any) -> Any:
    """A comparison with a Series or a DataFrame, as the only kind of mask that pandas takes."""
    if not hasattr(model, "axes") or model.shape != self.shape or is_followed(operand(self)):
        return self
    return type(model)(self.numpy(), *model.axes)


def _dlpack(
    self: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    if stream is not None:
        raise ValueError(f"DLPack: a tensor is exported in host memory, so stream must be None, not {stream!r}")
    if dl_device is not None and tuple(dl_device) != _DLPACK_CPU:
        raise BufferError(f"DLPack can export a tensor only to the CPU, {_DLPACK_CPU}, not to {dl_device}")
    if is_elsewhere(self) and (copy is False or (dl_device is None and self.device != "cpu")):
        raise BufferError(
            f"DLPack can only copy a tensor that is sharded or on a device, here {self.device}, to the CPU"
        )
    array = ref.share(self, "DLPack")
    reversed_for_torch = min(array.strides, default=0) < 0 and callers.is_pytorch()
    if reversed_for_torch and copy is False:
        raise BufferError("DLPack: PyTorch cannot share a tensor with a reversed axis; pass x.copy()")
    if is_elsewhere(self) or reversed_for_torch or (copy and not _NUMPY_HAS_DLPACK_1):
        array = array.copy()
    options: dict[str, Any] = {"max_version": max_version, "copy": copy}
    return array.__dlpack__(**(options if _NUMPY_HAS_DLPACK_1 else {}))


def _dlpack_device(self: Tensor) -> tuple[int, int]:
    return _DLPACK_CPU if self.device == "cpu" else (_DLPACK_OPENCL, traits.spec_of(self).device - 1)


add_attribute("__array_ufunc__", _first_ufunc)
add_attribute("__array_function__", _first_function)
add_attribute("__array_namespace__", _array_namespace)
add_attribute("__array__", _array)
add_attribute("__pandas_priority__", _PandasPriority())
add_attribute("_labelled_like", _labelled_like)
add_attribute("_takes_operator", _takes_operator)
add_attribute("_with_sparse", _with_sparse)
add_attribute("__dlpack__", _dlpack)
add_attribute("__dlpack_device__", _dlpack_device)
