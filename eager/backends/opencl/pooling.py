"""Max pooling on a device."""

from functools import lru_cache

from eager._core.value import Value
from eager.backends.opencl.driver import Driver, arrays, longs, source
from eager.backends.opencl.geometry import Call
from eager.backends.opencl.library import DType, element_macros

Axis = tuple[int, ...]  # its length, and the windows' count, size, stride and padding


def pool(driver: Driver, spreads: bool, moved: Value, keys: Value, out: Value, down: Axis, across: Axis) -> None:
    _prepare(driver, "spread" if spreads else "pick", out.dtype, out.size, down + across)(moved, keys, out)


@lru_cache(256)
def _prepare(driver: Driver, name: str, dtype: DType, count: int, sizes: Axis) -> Call:
    return driver.launch(
        element_macros(dtype) + source("pool"), name, count, arrays(*[dtype] * 3) + longs(count, *sizes)
    )
