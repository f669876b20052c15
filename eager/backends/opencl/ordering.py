"""Sorting and running totals on a device."""

from functools import cache, partial

import numpy as np

from eager._core.memory import fresh
from eager._core.value import Value
from eager.backends.opencl.driver import Driver, arrays, longs, source
from eager.backends.opencl.geometry import Call
from eager.backends.opencl.library import DType, Library, element_macros

_POSITION = np.dtype(np.int64)
_FIRST_RUN = 32
_SPAN = 64
_ROW_RUN = 5  # odd, so that items' runs start in different banks of local memory


@cache
def _sort_source(dtype: DType) -> str:
    library = Library()
    precedes = library.function("precedes", "", (dtype, dtype, np.dtype(bool)))
    return library.around(f"{element_macros(dtype)}#define PRECEDES {precedes}\n{source('sort')}")


def sort(driver: Driver, keys: Value, length: int) -> tuple[Value, Value]:
    """Each run of ``length`` elements of a C-ordered value sorted stably, and where in its run each element was."""
    dtype, count = keys.dtype, keys.size

    def blank() -> tuple[Value, Value]:
        return fresh(keys.shape, dtype, driver.number), fresh(keys.shape, _POSITION, driver.number)

    launch, width = partial(driver.launch, _sort_source(dtype)), _FIRST_RUN
    done = blank()
    launch("sort_runs", count, arrays(dtype, dtype, _POSITION) + longs(count, length, width))(keys, *done)
    spare = blank() if width < length else done
    while width < length:
        arguments = arrays(dtype, _POSITION, dtype, _POSITION) + longs(count, length, width)
        launch("merge_runs", count, arguments)(*done, *spare)
        done, spare, width = spare, done, 2 * width
    return done


@cache
def _scan_source(combine: str, dtype: DType) -> str:
    library = Library()
    function = library.row(combine, dtype, dtype, dtype)
    return library.around(f"{element_macros(dtype)}#define COMBINE {function}\n{source('scan')}")


def scan(driver: Driver, combine: str, x: Value, length: int, inner: int) -> Value:
    """The running totals of a C-ordered value that is not float16, along an axis of this length and stride."""
    dtype, out = x.dtype, fresh(x.shape, x.dtype, driver.number)
    if x.size == 0:
        return out
    launch = partial(driver.launch, _scan_source(combine, dtype), RUN=_ROW_RUN)
    lines, operands = x.size // length, arrays(dtype, dtype, dtype)

    def by_rows(group: int) -> tuple[Call, int, int]:
        span = group * _ROW_RUN
        chunks = -(-length // span)
        return launch("scan_rows", lines * chunks * group, operands + longs(length, chunks), group), span, chunks

    if inner == 1 and length > _SPAN and not driver.on_cpu:
        scan_chunks, span, chunks = driver.fitted(by_rows)
    else:
        span, chunks = _SPAN, -(-length // _SPAN)
        sizes = longs(lines * chunks, length, inner, span, chunks)
        scan_chunks = launch("scan_columns", lines * chunks, operands + sizes)
    totals = fresh((lines * chunks,), dtype, driver.number)
    scan_chunks(x, out, totals)
    if chunks > 1:
        carry = launch("carry", x.size, arrays(dtype, dtype) + longs(x.size, length, inner, span, chunks))
        carry(out, scan(driver, combine, totals, chunks, inner))
    return out
