"""What NumPy would say of a tensor's memory: its order, strides, base and flags. All follow from the logical layout."""

from typing import Any, NamedTuple

from eager._core import traits
from eager._core.tensor import Tensor
from eager._core.views import permute


def is_f_ordered(x: Tensor) -> bool:
    return traits.is_c_ordered(permute(x, None))


def in_fortran_order(x: Tensor, order: str | None) -> bool:
    """Whether NumPy's ``order=`` asks for the first axis of ``x`` to vary fastest."""
    letter = "C" if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return x.ndim > 1 and (letter == "F" or (letter != "C" and is_f_ordered(x) and not traits.is_c_ordered(x)))


class Flags(NamedTuple):
    """``x.flags``: what NumPy would say of an array with this history. They cannot be set."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool
    writeable: bool
    aligned: bool = True

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    def __getitem__(self, key: Any) -> Any:
        names = {name.upper(): name for name in (*self._fields, "contiguous")}
        return getattr(self, (names | {name[0].upper(): name for name in self._fields})[key])


def base(self: Tensor) -> Tensor | None:
    """The tensor that a view shows; otherwise None."""
    owner = traits.owner(self)
    return None if owner is self else owner


def flags(self: Tensor) -> Flags:
    """The tensor's order, and whether it is a view or can be written."""
    writable = not traits.is_readonly(self) and not traits.is_scalar(self)
    return Flags(
        self.size == 0 or traits.is_c_ordered(self), self.size == 0 or is_f_ordered(self), base(self) is None, writable
    )


def strides(self: Tensor) -> tuple[int, ...]:
    """The strides in bytes that ``np.asarray`` of the tensor has on the CPU."""
    return tuple(stride * self.dtype.itemsize for stride in traits.logical_strides(self))
