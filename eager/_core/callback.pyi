from collections.abc import Callable

from eager._core.value import Value

def on_arrays(function: Callable[..., object], *values: Value) -> None: ...
