"""The end of a backward pass, where each gradient takes its argument's layout and small ones share an all-reduce."""

from collections import defaultdict
from itertools import accumulate
from typing import Any

from eager._core.functions import join
from eager._core.memory import retain
from eager._core.sharded import layout_of
from eager._core.value import Value
from eager._core.views import narrow, reshape
from eager.distributed.layout import Layout
from eager.distributed.moves import conformed

_SMALL = 1 << 16  # bytes of a gradient that costs less to copy twice than to send by itself


def _followers(value: Any) -> tuple[int, ...]:
    return (value.level, *_followers(value.inner)) if value.level > 1 else ()


def _kind(gradient: Value | None, goal: Layout | None) -> Any:
    """What gradients must have in common to share an all-reduce, or None for one that has no use for that."""
    if gradient is None or (now := layout_of(gradient)) is None or set(now.splits) - {None} != {"sum"}:
        return None
    if (goal and any(goal.splits)) or not gradient.ndim or not 0 < gradient.size * gradient.dtype.itemsize <= _SMALL:
        return None
    # Once joined, each would be followed by every transform that follows another.
    return now, gradient.dtype, gradient.device, _followers(gradient)


def finished(gradients: list[Any], layouts: list[Layout | None]) -> list[Value | None]:
    """The gradients in these layouts. An absent one is None."""
    alike: dict[Any, list[int]] = defaultdict(list)
    for k, kind in enumerate(map(_kind, gradients, layouts)):
        alike[kind].append(k)
    for kind, members in alike.items():
        if kind is not None and len(members) > 1:
            parts = [gradients[k] for k in members]
            total = conformed(join([reshape(x, (x.size,), None) for x in parts], -1, False), kind[0].recut(None))
            for k, x, end in zip(members, parts, accumulate(x.size for x in parts), strict=True):
                gradients[k] = retain(reshape(narrow(total, -1, end - x.size, end), x.shape, None))
    return [None if x is None else conformed(x, layout) for x, layout in zip(gradients, layouts, strict=True)]
