"""All that converted code calls, and the transforms that call it."""

# ruff: noqa: F401
import sys
from collections.abc import Callable
from typing import Any

from eager._core.trees import leaves, tree_map
from eager.capture import units
from eager.capture.branches import (
    Jump,
    as_bool,
    both,
    branch,
    chosen,
    either,
    load,
    opposite,
    otherwise,
    raising,
    rest,
    test,
)
from eager.capture.calls import appender, last_item, ndarray_of, summed, with_list
from eager.capture.calls import callee as callee
from eager.capture.effects import effect, made, owner, rebinding, shown
from eager.capture.items import Items, item, iterated
from eager.capture.loops import trips
from eager.capture.operators import (
    attribute,
    attribute_place,
    augmented,
    binary,
    compared,
    handled,
    is_none,
    item_place,
    unary,
    update,
)
from eager.capture.ragged import Ragged, plain
from eager.capture.regions import Handling
from eager.capture.steps import STEPPERS


def jumped(kind: int) -> Jump:
    return Jump(kind, frozenset([kind]))


def stepper(f: Any) -> Callable[..., Any]:
    """For a call that gives a ``for`` its items."""
    return STEPPERS.get(id(f)) or callee(f)


def with_lengths(output: Any) -> Any:
    """A transform's result, whose shapes cannot stay hidden."""
    return tree_map(plain, output) if any(isinstance(x, Ragged) for x in leaves(output)) else output


units.hooks.cell_contents = sys.modules[__name__]
