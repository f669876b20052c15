"""What to write in place of a call that is spelled as in PyTorch."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

_KEYWORDS = {"dim": "axis=", "keepdim": "keepdims=", "unbiased": "ddof=1 or ddof=0"}

FLATTEN = "for PyTorch's x.flatten(1), write eager.ops.flatten(x, 1) or x.reshape(len(x), -1)"


def refuse_keywords(name: str, keywords: Iterable[str]) -> None:
    for keyword in keywords:
        if keyword in _KEYWORDS:
            raise TypeError(f"{name}: {keyword}= is PyTorch's keyword; write {_KEYWORDS[keyword]}, as in NumPy")


def refusing_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of NumPy's functions, for the calls of a method that are off its fast path."""

    def call(*args: Any, **kwargs: Any) -> Any:
        refuse_keywords(function.__name__, kwargs)
        return function(*args, **kwargs)

    return call


def refusing_lengths(view: Callable[..., Any]) -> Callable[..., Any]:
    """``Tensor.view``, which takes a dtype where PyTorch's takes a shape."""

    @wraps(view)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        lengths = args[0] if len(args) == 1 and isinstance(args[0], (tuple, list)) else args
        if lengths and all(isinstance(length, int) for length in lengths):
            shape = ", ".join(map(str, lengths))
            raise TypeError(
                f"view: expected a dtype, as in NumPy; for PyTorch's x.view({shape}), write x.reshape({shape})"
            )
        return view(self, *args, **kwargs)

    return method
