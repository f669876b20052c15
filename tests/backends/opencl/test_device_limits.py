"""What OpenCL lets a driver refuse or leave out, although PoCL does not."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pytest
from devices import DEVICE, driver
from helpers import assert_same, sample

import eager
from eager._core.convert import operand
from eager.backends.opencl import driver as drivers
from eager.backends.opencl import headers, pocl
from eager.backends.opencl.backend import Backend


def test_the_context_lives_as_long_as_its_queue(monkeypatch):
    made = weakref.WeakSet()

    class Watched(cl.Context):
        def __init__(self, devices):
            super().__init__(devices)
            made.add(self)

    monkeypatch.setattr(cl, "Context", Watched)
    device = Backend(driver().hardware, "opencl:watched").device
    x = eager.array([1, 2], device=device)
    gc.collect()
    assert len(made) == 1 and x.tolist() == [1, 2]


@pytest.mark.parametrize(("on_cpu", "limit"), [(False, 48), (True, 1), pytest.param(False, 1, marks=pytest.mark.full)])
def test_kernels_keep_to_their_own_limit_on_work_groups(monkeypatch, on_cpu, limit):
    launched, launch = {}, drivers.Launch

    def noted(queue, kernel, groups, group, arguments):
        launched[kernel.function_name] = max(group, launched.get(kernel.function_name, 0))
        return launch(queue, kernel, groups, group, arguments)

    monkeypatch.setattr(drivers, "Launch", noted)
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: limit)
    device = Backend(driver().hardware, f"opencl:small_{on_cpu}_{limit}", on_cpu=on_cpu).device
    a = np.random.default_rng(0).integers(-99, 99, (37, 700))
    x = eager.array(a, device=device)
    for f in (lambda x: x + 1, lambda x: x.sum(1), lambda x: x.sum(0), lambda x: x.cumsum(1), lambda x: x @ x.T):
        assert_same(f(x), f(a))
    assert len(launched) >= 5 and max(launched.values()) <= limit


def test_normal_numbers_are_right_and_denormals_can_be_moved_where_arithmetic_flushes_them(monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-denorms-are-zero")
    device = Backend(driver().hardware, "opencl:flushing").device
    a = sample((4, 6), "f4") * np.float32(1e-40)
    x = eager.array(a, device=device)
    assert_same(x.T.copy()[[3, 1]], a.T[[3, 1]])
    halves = np.arange(1024, dtype=np.uint16).view(np.float16)
    assert_same(eager.array(halves, device=device) * 3, halves * 3)


def test_the_largest_buffer_that_the_device_allows_can_be_had_and_is_counted(monkeypatch):
    queue, largest = driver().queue, driver().hardware.max_mem_alloc_size
    monkeypatch.setattr(queue, "capacity", queue.pool.active_bytes + largest + (1 << 20))
    for _ in range(2):
        x = eager.empty(largest, np.int8, device=DEVICE)
        x[-2:] = 7
        assert x[-2:].tolist() == [7, 7]
        with pytest.raises(MemoryError, match=DEVICE):
            eager.empty(2 << 20, np.int8, device=DEVICE)
        del x


@pytest.mark.parametrize(
    ("call", "expected"), [("cbrt(x[0])", 3), ("PASTED(cb, rt)(x[0])", 3), ("(float)abs(-(1L << 40))", 2.0**40)]
)
def test_a_program_has_every_built_in_function_however_it_names_it(call, expected):
    x = eager.array([27], "f4", device=DEVICE)
    text = f"#define PASTED(a, b) a##b\nKERNEL f(ARRAY(float, x)) {{ if (!get_global_id(0)) x[0] = {call}; }}"
    driver().launch(text, "f", 1, drivers.arrays("f4"))(operand(x))
    assert x.item() == pytest.approx(expected)


@pytest.mark.skipif(not pocl.is_wheel(driver().hardware), reason="other drivers get their own header")
def test_the_pocl_wheel_compiles_with_a_small_part_of_its_header():
    text = headers.self_contained(driver().hardware, "kernel void f(global double *x) { x[0] = cbrt(x[0]); }")
    assert len(text) < 100_000
    cl.Program(driver().queue.context, text).build(["-cl-std=CL1.2", "-w", headers.TURN_OFF])
