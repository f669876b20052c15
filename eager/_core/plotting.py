"""matplotlib converts arrays, but takes an opacity, a colour or an angle only if ``isinstance(x, Real)``.

Registering Tensor as a Real would make a number of every array. So a real scalar gives matplotlib's checks, and no one
else, a class that is one.
"""

import sys
from numbers import Real
from typing import Any

from eager._core.dtypes import category_of


class _RealScalar:
    pass


Real.register(_RealScalar)


def apparent_class(scalar: Any) -> type:
    """What ``scalar.__class__`` is for the code that asks."""
    check = sys._getframe().f_back
    asker = check.f_back if check is not None and check.f_globals.get("__name__") == "abc" else None
    is_plotting = asker is not None and asker.f_globals.get("__name__", "").startswith(("matplotlib.", "mpl_toolkits."))
    return _RealScalar if is_plotting and category_of(scalar.dtype) in "iuf" else type(scalar)
