"""The one form of a recorded program: how it is made, printed and interpreted."""

from collections.abc import Callable
from typing import Any

# Gives the function that runs a Block by plans. ``eager.planning`` sets it: it rewrites Blocks by interpreting them, so
# it lies above the interpreter that needs it.
evaluator_of: Callable[[Any], Callable[[list[Any]], list[Any]]]
