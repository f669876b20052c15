"""``__array_ufunc__``: a ufunc's keywords and methods, in terms of its row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eager._core import ref, traits
from eager._core.calls import ORDINARY, ufunc_protocol
from eager._core.convert import as_tensor, operand
from eager._core.dispatch import inspector, is_followed, recorder
from eager._core.functions import assign_with
from eager._core.tensor import Tensor
from eager._core.trees import leaves
from eager.api.arithmetic import astype, where
from eager.api.fallback import in_numpy
from eager.api.operands import as_operand
from eager.numpy import _ufunc_methods
from eager.numpy._registry import Unsupported
from eager.numpy._ufunc_rows import UFUNCS, cast, is_from_scipy, is_tracked_polynomial, kind_of, row_of
from eager.transforms.boundary import keep_python_under_jit
from eager.transforms.foreign import call_with_ndarrays

Rows = Callable[[str], Callable[..., Any] | None]

_INHERITED = np.ndarray.__array_ufunc__


def _is_foreign(x: Any) -> bool:
    handler = getattr(type(x), "__array_ufunc__", _INHERITED)
    return handler is not _INHERITED and not isinstance(x, Tensor) and not hasattr(x, "__pandas_priority__")


def check_out(name: str, out: Any) -> None:
    if not isinstance(out, (Tensor, np.ndarray)):
        raise TypeError(f"{name}: out must be a tensor or an ndarray, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError(f"{name}: out is read-only or a scalar; write to a copy")


def store(name: str, found: Any, out: Any, mask: Tensor | None = None, *, uploads: bool = False) -> Any:
    """Writes ``found`` into a tensor or an ndarray, where ``mask`` holds. The caller has approved the cast."""
    found = astype(found, out.dtype, copy=False) if isinstance(out, Tensor) else as_tensor(found)
    if isinstance(out, Tensor):
        found = found.to_device(out.device) if uploads else found
        return assign_with(name, out, found if mask is None else where(mask, found, out), None)
    source = ref.share(found, f"{name} into an ndarray")
    np.copyto(out, source, "unsafe", True if mask is None else mask.numpy())
    return out


def deliver(name: str, found: Any, out: Any, casting: Any = "same_kind") -> Any:
    """Writes the result of a function into ``out``, which must have its shape."""
    check_out(name, out)
    found = as_tensor(found)
    if found.shape != out.shape:
        raise ValueError(f"{name}: cannot write shape {found.shape} into an out of shape {out.shape}")
    if not np.can_cast(found.dtype, out.dtype, casting):
        raise TypeError(f"{name}: cannot write {found.dtype} into an out of dtype {out.dtype}")
    return store(name, found, out)


def _call(name: str, ufunc: np.ufunc, inputs: Any, kwargs: dict[str, Any]) -> Any:
    options = dict(kwargs)
    outs, flags = options.pop("out", (None,) * ufunc.nout), options.pop("where", True)
    dtype, signature, casting = options.pop("dtype", None), options.pop("signature", None), options.pop("casting", None)
    core = {key: options.pop(key) for key in ("axis", "keepdims") if key in options and ufunc is np.vecdot}
    for key, value in options.items():
        if value not in {"order": ("K", "A", "C", None), "subok": (True, False), "keepdims": (False,)}.get(key, ()):
            raise Unsupported(f"its argument {key}= is not supported")
    for out in outs:
        if out is not None:
            check_out(name, out)
    if dtype is not None:
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    if signature is not None or casting is not None:
        asked = (*map(kind_of, inputs), *[None if out is None else out.dtype for out in outs])
        fixed = {} if signature is None else {"signature": signature}
        dtypes = ufunc.resolve_dtypes(asked, casting=casting or "same_kind", **fixed)
        if fixed:
            inputs = [cast(x, each) for x, each in zip(inputs, dtypes, strict=False)]
    mask = None if flags is True else _ufunc_methods.mask_of(name, flags)
    if mask is not None and inspector():  # the elements left out must not stop debug_nans
        inputs = [x if operand(x).weak else where(mask, x, True) for x in inputs]
    found = UFUNCS[ufunc](*inputs, **core)
    results = list(found) if ufunc.nout > 1 else [found]
    for result, out in zip(results, outs, strict=True):
        if out is None:
            continue
        if not np.can_cast(result.dtype, out.dtype, casting or "same_kind"):
            raise TypeError(f"{name}: cannot write {result.dtype} into an out of dtype {out.dtype}; pass casting=")
        shapes = (result.shape, out.shape, () if mask is None else mask.shape)
        if result.shape != out.shape and (ufunc.signature or np.broadcast_shapes(*shapes) != out.shape):
            raise ValueError(f"{name}: cannot write shape {result.shape} into an out of shape {out.shape}")
    uploads = not any(isinstance(x, Tensor) for x in inputs)
    for k, out in enumerate(outs):
        if out is not None:
            results[k] = store(name, results[k], out, mask, uploads=uploads)
        elif mask is not None:  # NumPy leaves the other elements unspecified
            results[k] = where(mask, results[k], np.zeros((), results[k].dtype))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _method(name: str, ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    if method == "__call__":
        return _call(name, ufunc, inputs, kwargs)
    if ufunc.signature:
        raise Unsupported("it is not elementwise")
    if method == "outer":
        first, second = map(as_operand, inputs)
        return _call(name, ufunc, (first[(..., *[None] * second.ndim)], second), kwargs)
    options = {key: value for key, value in kwargs.items() if key not in ("out", "array", "indices")}
    found = getattr(_ufunc_methods, method)(ufunc, *inputs, **options)
    return deliver(name, found, kwargs["out"][0], "unsafe") if "out" in kwargs else found


def _are_hidden_constants(inputs: Any) -> bool:
    """Whether ``vmap`` or ``jit`` hides the data of these operands, and no derivative follows them."""
    tensors, active = [x for x in leaves(inputs) if isinstance(x, Tensor)], recorder()
    hidden = (active is not None and active.tracing) or any(is_followed(operand(x)) for x in tensors)
    return hidden and not any(map(traits.is_tracked, tensors))


def _any_call(polynomials: Rows, self: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    for other in (*inputs, *kwargs.get("out", ())) if kwargs else inputs:
        if type(other) not in ORDINARY and _is_foreign(other):
            return NotImplemented
    row, reason = UFUNCS.get(ufunc) or row_of(ufunc), ""
    try:
        if row is None and method == "__call__" and not kwargs and is_tracked_polynomial(ufunc, inputs):
            row = polynomials(ufunc.__name__)
        if row is not None and method == "__call__" and not kwargs:
            return row(*inputs)
        if row is not None:
            return _method(_name(ufunc, method), ufunc, method, inputs, kwargs)
    except Unsupported as error:
        reason = f" ({error})"
    if row is None and method == "__call__" and not kwargs and _are_hidden_constants(inputs):
        keep_python_under_jit()  # a transform around the recording may track or map what are constants here
        return call_with_ndarrays(ufunc, *inputs)
    found = in_numpy(_name(ufunc, method) + reason, getattr(ufunc, method), inputs, kwargs)
    outs = kwargs.get("out", ())
    if len(outs) > 1:
        return tuple(result if out is None else out for result, out in zip(found, outs, strict=True))
    return outs[0] if outs else found


def _name(ufunc: np.ufunc, method: str) -> str:
    name = ufunc.__name__
    prefix = "np." if getattr(np, name, None) is ufunc else "scipy.special." if is_from_scipy(ufunc) else "the ufunc "
    return prefix + name + ("" if method == "__call__" else f".{method}")


def array_ufunc(polynomials: Rows) -> Callable[..., Any]:
    """Tensor's ``__array_ufunc__``, given what finds the rule for one of SciPy's orthogonal polynomials by name."""
    return ufunc_protocol(UFUNCS, partial(_any_call, polynomials))
