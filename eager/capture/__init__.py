"""Running a user's own ``if``, ``while`` and ``for`` on data that ``vmap`` or ``jit`` hides."""

from functools import cache
from types import ModuleType

from eager.transforms.calling.state import Converter


@cache
def _hooks() -> ModuleType:
    import eager.capture.hooks as hooks  # kept out of `import eager`

    return hooks


Converter.load = _hooks
