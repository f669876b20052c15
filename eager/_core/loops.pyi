from typing import Any

import numpy as np

class InnerLoop:
    @property
    def dtypes(self) -> tuple[np.dtype[Any], ...]: ...

def ufunc_loop(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> InnerLoop: ...
