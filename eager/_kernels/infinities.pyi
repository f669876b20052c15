from typing import Any

import numpy as np

from eager._core.loops import InnerLoop

def standard_loop(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> InnerLoop: ...
