"""Naming devices, moving between them, and what goes wrong on them."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices import DEVICE, OTHER_VARIANT, WITHOUT_FLOAT64, driver
from helpers import WRAPPINGS, assert_same, run_script, sample

import eager
from eager import ops
from eager.testing import assert_allclose, check_grads, check_vmap

wrappings = pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)


def on_device(data, dtype=np.float32):
    return eager.array(data, dtype, device=DEVICE)


def events(f):
    with eager.profile() as run:
        f()
    return [(event.name, event.device) for event in run.events]


def test_devices_are_listed_best_first_and_named_by_strings():
    cpu, *others = eager.devices()
    assert (cpu, cpu.kind) == ("cpu", "cpu") and others == [f"opencl:{i}" for i in range(len(others))]
    assert all(isinstance(each, eager.Device) and each.name and each.memory > 1 << 20 for each in (cpu, *others))
    assert [each.kind for each in others] == sorted((each.kind for each in others), key="gpu accelerator cpu".index)
    assert eager.ones(1).device is cpu and eager.ones(1, "f4", device="opencl").device is others[0]
    if others[0].kind == "gpu":
        assert eager.ones(1, "f4", device="gpu").device is others[0]
    else:
        with pytest.raises(RuntimeError, match="no OpenCL driver offers a GPU"):
            eager.ones(1, device="gpu")


@pytest.mark.parametrize(
    ("name", "error", "says"),
    [
        ("opencl:99", ValueError, "choose from cpu, opencl:0"),
        ("cuda", ValueError, '"opencl:N"'),
        (0, TypeError, "name"),
    ],
)
def test_a_wrong_name_says_what_there_is(name, error, says):
    for use in (
        lambda: eager.ones(1, device=name),
        lambda: eager.ones(1).to_device(name),
        eager.default_device(name).__enter__,
    ):
        with pytest.raises(error, match=says):
            use()


MAKERS = [
    lambda **where: eager.Tensor([1, 2], **where),
    lambda **where: eager.Parameter([1, 2], **where),
    lambda **where: eager.array([np.ones(2), np.zeros(2)], "f4", **where),
    lambda **where: eager.asarray(np.arange(6).reshape(2, 3).T[::-1], **where),
    lambda **where: eager.asarray(3, **where),
    lambda **where: eager.zeros((2, 0), "f4", **where),
    lambda **where: eager.ones(3, bool, **where),
    lambda **where: eager.full((2, 2), [1, 2], **where),
    lambda **where: eager.full_like(np.ones(2, "f2"), 3, **where),
    lambda **where: eager.arange(5, **where),
    lambda **where: eager.eye(3, k=1, dtype="f4", **where),
    lambda **where: eager.random.default_rng(0).integers(9, size=4, **where),
]


@pytest.mark.parametrize("make", MAKERS)
def test_creation_goes_to_the_device_named_or_the_default(make):
    with eager.default_device(DEVICE):
        implied, named = make(), make(device="cpu")
    for x in (make(device=DEVICE), implied):
        assert x.device == DEVICE
        assert_same(x, make().numpy())
    assert named.device == make().device == "cpu"


def test_the_default_is_per_thread_nests_and_moves_no_tensor():
    x, make = eager.ones(2, "f4"), eager.jit(lambda: eager.ones(2, "f4"))
    assert make().device == "cpu"
    with pytest.raises(ZeroDivisionError), eager.default_device(DEVICE), ThreadPoolExecutor(1) as other:
        assert make().device == DEVICE
        assert other.submit(eager.ones, 1).result().device == "cpu"
        assert {each.device for each in (eager.array(x), eager.array([x, x]), eager.ones_like(x), copy.copy(x))} == {
            "cpu"
        }
        with eager.default_device("cpu"):
            assert eager.ones(1).device == "cpu"
        raise ZeroDivisionError
    assert eager.ones(1).device == "cpu" and eager.zeros_like(on_device([1])).device == DEVICE


def test_to_device_copies_keeps_what_a_tensor_is_and_carries_gradients():
    p = eager.Parameter(np.ones(2, "f4"), "w", requires_grad=False)
    moved = p.to_device(DEVICE)
    moved += 1
    assert (type(moved), moved.name, moved.requires_grad, p.tolist()) == (eager.Parameter, "w", False, [1, 1])
    assert moved.to_device(DEVICE) is moved and moved.to_device(OTHER_VARIANT).to_device("cpu").tolist() == [2, 2]
    assert hash(moved.sum().to_device("cpu")) == hash(4.0)

    def there_and_back(x):
        return eager.sin(eager.sin(x).astype("f8", device=DEVICE) * 2).to_device("cpu") * x

    for wrap in (lambda f: f, eager.jit, eager.fuse, eager.vmap):
        check_grads(wrap(there_and_back), [sample((3, 2))])


MIXES = [
    lambda x, y: x + y,
    lambda x, y: y[::-1] @ x,
    lambda x, y: x * eager.ones(2, "f4"),
    lambda x, y: eager.where(x > 0, x, y * 2),
    lambda x, y: eager.concat([y, x]),
    lambda x, y: x.__iadd__(y),
    lambda x, y: x.__setitem__(..., y),
    lambda x, y: y.__setitem__(0, x[0]),
    lambda x, y: ops.assign(y, x),
    lambda x, y: x[eager.array([0, 1])],
]


@wrappings
@pytest.mark.parametrize("mix", MIXES)
def test_tensors_on_two_devices_are_refused_by_name(wrap, mix):
    x, y = on_device([1, 2]), eager.array([3, 4], "f4")
    with pytest.raises(ValueError, match=f"two devices, (cpu and {DEVICE}|{DEVICE} and cpu)"):
        wrap(lambda x: mix(x, y.copy()))(x)
    assert (x.tolist(), y.tolist()) == ([1, 2], [3, 4])


def test_two_opencl_devices_do_not_mix_even_as_scalars():
    with pytest.raises(ValueError, match=f"{DEVICE} and {OTHER_VARIANT}"):
        on_device([1]).sum() + eager.ones(2, "f4", device=OTHER_VARIANT)


@wrappings
def test_ndarrays_lists_and_scalars_are_uploaded(wrap):
    a = sample((2, 3), "f4")

    def f(x):
        y = a.T[::-1] @ (x * a + np.float32(2)) * eager.ones(3, "f4", device="cpu").sum()
        y[0] = [1, 2, 3]
        y[[2, 1], 1] = np.arange(2.0)
        y += a[0]
        return y

    found = wrap(f)(on_device(a))
    assert found.device == DEVICE
    assert_allclose(found, f(eager.array(a)))


def test_an_ndarray_argument_meets_device_tensors_under_a_transform_as_it_does_outside():
    w, a = on_device(sample((3, 3))), sample((2, 3), "f4")

    def f(x):
        return ((x * 2)[::-1] @ w).sum()

    for transform, expected in [
        (eager.grad, np.broadcast_to(2 * w.numpy().sum(1), a.shape)),
        (eager.jit, f(a).numpy()),
        (eager.fuse, f(a).numpy()),
        (eager.vmap, [f(row).item() for row in a]),
        (lambda f: eager.jit(eager.grad(f)), np.broadcast_to(2 * w.numpy().sum(1), a.shape)),
    ]:
        found = transform(f)(a)
        assert isinstance(found, np.generic) or found.flags.writeable
        assert_allclose(found, np.float32(expected))
    assert_allclose(eager.grad(lambda s: (w * s).sum())(2.0), w.sum())


@pytest.mark.parametrize("transform", [eager.jit, eager.fuse, eager.vmap, eager.grad])
@pytest.mark.parametrize(
    "derive", [lambda a: a.copy(), np.ones_like, lambda a: a.astype("f2"), lambda a: a.round(1), lambda a: a.clip(0)]
)
def test_what_is_derived_from_an_ndarray_argument_is_uploaded_too(transform, derive):
    x, a = on_device([1, 2, 3]), sample((2, 3), "f4")
    expected = transform(lambda a: (np.float32([1, 2, 3]) * derive(a)).sum())(a)
    assert_allclose(transform(lambda a: (x * derive(a)).sum())(a), expected)


def test_ndarrays_and_numbers_meet_a_device_in_functions_of_several_steps():
    x, a = on_device([1, 2, 3]), np.zeros(3, "f4")
    assert eager.clip(a, x, x).tolist() == [1, 2, 3]
    eager.fuse(lambda a: a.__iadd__(x))(a)
    assert np.add(a, 1, out=x).tolist() == (eager.vmap(lambda _: 1)(x) + x - 1).tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match="on a device"):
        np.percentile(np.stack([a, a]), 50, axis=0, out=x)
    check_grads(lambda y: (y * y * x).sum(), [x], order=1)
    check_vmap(lambda y: y * x, [x])
    run_script(
        "import eager, numpy; eager.jit(lambda a: a * 2 + eager.ones(3, 'f4', device='opencl'))(numpy.ones(3, 'f4'))"
    )


def test_an_upload_takes_the_ndarray_as_it_was():
    for size in (10, 200_000):
        a, x, results = np.zeros(size, "f4"), eager.zeros(size, "f4", device=DEVICE), []
        for step in range(20):
            a[...] = step
            results.append(x + a)
        assert [each.mean().item() for each in results] == list(range(20))


def test_numpy_gets_copies_that_cannot_pass_for_the_tensor():
    x = on_device([1, 2])
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 5
    np.array(x)[0] = x.numpy()[0] = 5
    assert np.asarray(x).tolist() == np.from_dlpack(x.to_device("cpu")).tolist() == [1, 2]
    assert np.sin(x).device == DEVICE and np.median(x) == 1.5
    for share, error in [
        (lambda: np.asarray(x, copy=False), ValueError),
        (lambda: eager.asarray(np.ones(2), device=DEVICE, copy=False), ValueError),
        (lambda: memoryview(x), BufferError),
        (x.__dlpack__, BufferError),
    ]:
        with pytest.raises(error, match=DEVICE):
            share()


def test_pickles_keep_the_device_and_open_without_it():
    p = eager.Parameter(on_device([1, 2]), "w")
    for twin in (pickle.loads(pickle.dumps(p)), copy.deepcopy(p)):
        assert (twin.device, twin.name, twin.tolist()) == (DEVICE, "w", [1, 2])
    with eager.default_device(DEVICE):
        assert pickle.loads(pickle.dumps(eager.ones(1, device="cpu"))).device == "cpu"
    assert pickle.loads(pickle.dumps(p.sum())).device == DEVICE
    with pytest.warns(RuntimeWarning, match="opencl:9 was loaded on the CPU"):
        stray = pickle.loads(pickle.dumps(p).replace(b"opencl:0", b"opencl:9"))
    assert (stray.device, stray.name, stray.tolist()) == ("cpu", "w", [1, 2])


def test_repr_names_the_device_and_fetches_only_what_it_shows():
    assert repr(on_device([1, 2])) == f"Tensor([1., 2.], dtype=float32, device='{DEVICE}')"
    for shape in [(5000,), (40, 6, 50), (2,) * 12]:
        a = sample(shape, "f4")
        assert str(on_device(a)).replace(f", device='{DEVICE}'", "") == str(eager.array(a))
    assert "..." in repr(eager.broadcast_to(on_device([1, 2]), (10**6, 10**6, 2)))


def test_data_stays_on_the_device_and_the_profile_shows_when_it_does_not():
    x, w = on_device(sample((4, 6))), eager.Parameter(on_device(sample((6, 6))))

    def step():
        (gradient,) = eager.grad(lambda: eager.sort(ops.lrn(x @ w)[[2, 0]]).cumsum(1).max(), None, weights=[w])()
        ops.assign_sub(w, 0.1 * gradient)

    for run in (step, eager.fuse(step), eager.jit(step)):
        assert {device for _, device in events(run)} == {DEVICE}
    assert events(lambda: x[x > 0]) == [("greater", DEVICE), ("to_device", "cpu"), ("gather", DEVICE)]
    assert events(x.tolist) == [("to_device", "cpu")]


@pytest.mark.parametrize("mode", [eager.fuse, eager.jit])
def test_a_fused_region_is_one_kernel(mode):
    x, y, z = (on_device(sample((50,), seed=seed)) for seed in range(3))
    chain = mode(lambda x, y, z, rate: eager.tanh(x * y + z) * x + y * rate + eager.ones_like(x))
    assert events(lambda: chain(x, y, z, 0.5)) == [("fused", DEVICE)]
    expected = (x + y).numpy()
    step = mode(lambda: ops.assign(z, x + y).max())
    assert events(step) == [("fused", DEVICE)] and step() == expected.max()
    assert_same(z, expected)
    assert f"on {DEVICE}" in chain.explain(x, y, z, 0.5)


def test_jit_tells_devices_apart():
    double = eager.jit(lambda x: x * 2)
    for device in ("cpu", DEVICE, OTHER_VARIANT, "cpu"):
        found = double(eager.ones(2, "f4", device=device))
        assert (found.device, found.tolist()) == (device, [2, 2])


def test_a_kernel_may_have_more_geometry_than_fits_its_arguments():
    arrays = [sample((2,) * 7, "f4", seed).transpose(np.random.default_rng(seed).permutation(7)) for seed in range(16)]
    assert_same(eager.fuse(sum)([on_device(a) for a in arrays]), sum(arrays))


def test_shapes_and_scalars_build_no_programs():
    def work(n):
        x = on_device(sample((n + 20, 2 * n + 17, 16)))
        ops.lrn(x * (n + 0.5) + x[:, :1], 2, bias=n + 1.0, alpha=n / 7, beta=n / 50).sum(1).argmax()
        x[0] @ x[1].T

    for n in (0, 70):
        work(n)
    before = driver().builds
    for n in range(100):
        work(n)
    assert driver().builds - before <= 2


def test_a_device_without_float64_runs_float16_and_float32_and_says_what_it_lacks():
    a = sample((3, 5), "f4")

    def program(x):
        x[0] = np.arange(5.0)
        noise = eager.random.default_rng(0).standard_normal(5, "f4").astype(x.dtype)
        y = ops.lrn(eager.logaddexp(x * 0.1, noise) // 0.3 @ x.T, 1)
        return eager.sort(y).cumsum(0).mean() + y.std() + abs(x * 1j).max() + eager.deg2rad(x).sum()

    for dtype in (np.float16, np.float32):
        expected = eager.value_and_grad(program)(eager.array(a, dtype))
        with eager.default_device(WITHOUT_FLOAT64):
            found = eager.value_and_grad(program)(eager.array(a.astype(float), dtype))
        assert_allclose(found, expected, *[0.05, 0.05] * (dtype == np.float16))
    x = eager.array(a, device=WITHOUT_FLOAT64)
    for needs in [
        lambda: eager.ones(2, device=WITHOUT_FLOAT64),
        lambda: eager.ones(2, complex).to_device(WITHOUT_FLOAT64),
        lambda: x + np.ones(5),
        lambda: x.astype(int) < x,
        lambda: eager.jit(lambda x: x.astype(float).astype("f4"))(x),
    ]:
        with pytest.raises(TypeError, match=r"has no float64.*use float32"):
            needs()


def test_empty_tensors_work():
    x = eager.ones((0, 3), "f4", device=DEVICE)
    assert (x + x[:, :1]).shape == eager.sort(x).shape == x.cumsum(0).shape == x[[]].shape == (0, 3)
    assert x.sum(0).tolist() == [0] * 3 and x.prod().item() == 1 and x.max(1).shape == (0,)
    assert (x.T @ x).tolist() == [[0] * 3] * 3 and x.to_device("cpu").shape == (0, 3)
    x[x > 0] = x[on_device([], int)] = np.ones((0, 3))[:, 0].sum()


@pytest.mark.parametrize("device", [DEVICE, OTHER_VARIANT], ids=str)
def test_offsets_past_32_bits_work(device, full):
    size = 2**31 + 1000
    if size > driver(device).hardware.max_mem_alloc_size:
        pytest.skip("the device cannot hold such a buffer")
    if driver(device).on_cpu != (device.kind == "cpu") and not full:
        pytest.skip("slow in the other kind of device's variant; --full runs it")
    x = eager.ones(size, np.int8, device=device)
    x[-5:] += 2
    x[[size - 9]] = 7
    assert x[-10::2].tolist() == [1, 1, 1, 3, 3] and x[:: size - 1].tolist() == [1, 3]
    assert (x.sum().item(), x.argmax().item()) == (size + 16, size - 9)


@pytest.mark.parametrize("wrap", [lambda f: f, eager.fuse, eager.jit])
@pytest.mark.parametrize("bad", [4, -5, 2**40, -(2**63)])
def test_an_index_out_of_range_raises_and_writes_nothing(wrap, bad):
    x = on_device(np.arange(8).reshape(2, 4))
    for index in (on_device([0, bad, 1], int), np.array([0, bad, 1])):
        for use in (lambda x, i: x[:, i], lambda x, i: x.__setitem__((0, i), 9)):
            with pytest.raises(IndexError, match=f"index {bad} is out of bounds for an axis of size 4"):
                wrap(use)(x, index)
    assert x.ravel().tolist() == list(range(8))


def test_exhausted_memory_releases_the_pool_and_then_raises(monkeypatch):
    queue = driver(OTHER_VARIANT).queue
    monkeypatch.setattr(queue, "capacity", queue.pool.active_bytes + (40 << 20))

    def megabytes(count):
        return eager.ones(count << 20, np.int8, device=OTHER_VARIANT)

    kept = megabytes(8)
    for count in (20, 24, 28):
        megabytes(count)
        assert queue.pool.managed_bytes <= queue.capacity
    for attempt in (lambda: megabytes(36), eager.jit(lambda: (kept.fill(5), megabytes(36)))):
        with pytest.raises(MemoryError, match=OTHER_VARIANT):
            attempt()
    assert (kept + kept).max().item() == 2
    with pytest.raises(MemoryError):
        eager.empty(DEVICE.memory + 1, np.int8, device=DEVICE)


def test_a_loop_reuses_its_buffers():
    x = on_device(sample((1000,)))
    for step in range(300):
        x = x * 0.5 + 1
        if step == 5:
            before = driver().queue.pool.managed_bytes
    assert driver().queue.pool.managed_bytes <= before


def test_threads_share_a_device():
    def work(seed):
        x = on_device([seed] * 100)
        for _ in range(1500):
            x = x + np.ones(100, "f4")
        return x.mean().item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [1500, 1501, 1502, 1503]


def test_pyopencl_is_imported_on_first_use_and_a_missing_driver_says_what_to_install():
    run_script("""
        import sys
        import eager, pytest

        eager.ones(2, device="cpu").to_device("cpu"), eager.synchronize()
        assert "pyopencl" not in sys.modules
        import pyopencl

        def none():
            raise pyopencl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

        pyopencl.get_platforms = none
        assert eager.devices() == ["cpu"]
        for name in ("opencl", "gpu", "opencl:0"):
            with pytest.raises(RuntimeError, match=r"pip install 'pyopencl.pocl.'"):
                eager.ones(2, device=name)
    """)


@pytest.mark.unsanitized  # the driver is compiling at the fork, which the sanitizer's allocator may not survive
@pytest.mark.parametrize("use", ["x = eager.ones(9, 'f4', device='opencl') + 1", "x = eager.devices()"])
def test_a_forked_child_gets_an_error_and_not_a_hang(use):
    run_script(f"""
        import os, sys, warnings
        import eager, pytest

        warnings.simplefilter("ignore")
        {use}
        if (child := os.fork()) == 0:
            attempts = [lambda: eager.ones(2, "f4", device="opencl")]
            if isinstance(x, eager.Tensor):
                attempts += [x.numpy, x.sum, lambda: x.__iadd__(1), eager.synchronize]
            for attempt in attempts:
                with pytest.raises(RuntimeError, match="forked child"):
                    attempt()
            sys.exit(int(eager.ones(3).sum()))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3  # os.wait could take the driver's linker
        assert eager.ones(2, "f4", device="opencl").sum() == 2
    """)


@pytest.mark.skipif("Portable" not in driver().hardware.platform.name, reason="only PoCL needs a linker")
def test_a_missing_linker_is_an_error_and_not_an_abort():
    source = "import eager, pytest; pytest.raises(RuntimeError, eager.ones, 2, device='opencl').match('binutils')"
    run_script(source, env={**os.environ, "PATH": "/nonexistent"})


def test_programs_are_kept_on_disk_across_processes(tmp_path):
    places = dict.fromkeys(["XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"], str(tmp_path))
    found = []
    for _ in range(2):
        run_script("import eager; print(eager.ones(2, 'f4', device='opencl') + 1)", env={**os.environ, **places})
        found.append({path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size > 2000})
    assert found[0] and found[0] == found[1]


def test_the_module_reports_what_it_runs_on():
    report = subprocess.run([sys.executable, "-m", "eager"], capture_output=True, text=True, check=True).stdout
    for expected in (eager.__version__, np.__version__, "CPU features", "Threads", DEVICE, DEVICE.name):
        assert expected in report


def test_ctrl_c_while_pyopencl_loads_is_an_ordinary_interrupt():
    run_script("""
        import enum, os, signal, time, eager, pytest

        def interrupting(self, *args):
            if type(self).__module__.startswith("pyopencl") and not sent:  # its extension is calling
                sent.append(os.kill(os.getpid(), signal.SIGINT))
                time.sleep(0.05)

        sent, enum.Enum.__init__ = [], interrupting
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            eager.devices()
        assert len(eager.devices()) > 1
    """)
