"""Local response normalisation on a device."""

import math
from functools import lru_cache, partial

from eager._core.memory import fresh
from eager._core.value import Value
from eager.backends.opencl.driver import Argument, Driver, arrays, longs, source
from eager.backends.opencl.geometry import Call
from eager.backends.opencl.library import DType, c_type, element_macros, widened

_LONGEST_REACH = 12  # beyond it, a window's channels would not stay in registers
_CPU_LANES = 16

Sizes = tuple[int, int, int]  # outer, channels, inner


def window(
    driver: Driver, name: str, sizes: Sizes, reach: tuple[int, int], response: tuple[float, ...], *values: Value
) -> None:
    """``window_sum``, ``lrn`` or ``lrn_grad`` of x and perhaps dy, into the last value. All are laid out alike."""
    _prepare(driver, name, values[0].dtype, sizes, reach, response)(*values)


@lru_cache(256)
def _prepare(
    driver: Driver, name: str, dtype: DType, sizes: Sizes, reach: tuple[int, int], response: tuple[float, ...]
) -> Call:
    wide = widened(dtype)
    numbers: list[Argument] = [] if name == "window_sum" else list(map(wide.type, response))
    if name != "window_sum" and sum(reach) <= _LONGEST_REACH:
        return _in_registers(driver, name, dtype, sizes, reach, response[2], numbers)
    count, launch = math.prod(sizes), partial(driver.launch, element_macros(dtype) + source("lrn"))
    rest = longs(count, *sizes[1:], *reach) + numbers
    if name != "lrn_grad":
        return launch(name, count, arrays(dtype, dtype) + rest)
    first = launch("lrn_terms", count, arrays(dtype, dtype, wide) + rest)
    second = launch("lrn_grad", count, arrays(dtype, wide, dtype) + rest)

    def call(x: Value, dy: Value, dx: Value) -> None:
        parts = fresh((2, count), wide, driver.number)
        first(x, dy, parts)
        second(x, parts, dx)

    return call


def _in_registers(
    driver: Driver, name: str, dtype: DType, sizes: Sizes, reach: tuple[int, int], beta: float, numbers: list[Argument]
) -> Call:
    outer, channels, inner = sizes
    lanes = _CPU_LANES if driver.on_cpu and inner >= _CPU_LANES else 1
    # With few columns, neighbouring items read neighbouring memory only if their chunks are short.
    chunk = 8 if driver.on_cpu or inner >= 16 else 4
    count = outer * -(-channels // chunk) * -(-inner // lanes)
    half, width = "_half" * (dtype.itemsize == 2), str(lanes) * (lanes > 1)
    text = element_macros(dtype) + (
        f"typedef {c_type(dtype)}{width} V;\ntypedef {'uint' if math.prod(sizes) < 1 << 31 else 'ulong'} Index;\n"
        f"#define LOAD_LANES(place) {f'vload{half}{width}(0, place)' if half or width else '*(place)'}\n"
        f"#define STORE_LANES(v, place) {f'vstore{half}{width}(v, 0, place)' if half or width else '*(place) = v'}\n"
    )
    arguments = arrays(*[dtype] * (2 + (name == "lrn_grad"))) + longs(count, channels, inner) + numbers
    macros = {"BEFORE": reach[0], "AFTER": reach[1], "CHUNK": chunk, "LANES": lanes, "GRADIENT": name == "lrn_grad"}
    quarters = {0.5: 2, 0.75: 3}.get(beta, 0)
    return driver.launch(text + source("lrn"), name, count, arguments, QUARTERS=quarters, **macros)
