"""The settings that Paddle keeps for the whole process: static mode, the default dtype and the device."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import wraps
from inspect import isgeneratorfunction
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import refuse_target, unsupported
from eager.compat._checks import as_dtype, is_float
from eager.extend import in_transform


@dataclass
class Settings:
    static: bool = False
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009  (a dtype is immutable)
    device: str = "cpu"


_grad_enabled = ContextVar("grad_enabled", default=True)  # each asyncio task has its own


class _Thread(threading.local):
    recorded: Settings | None = None  # those under which the operation that is being evaluated was recorded

    @property
    def grad_enabled(self) -> bool:
        return _grad_enabled.get()

    @grad_enabled.setter
    def grad_enabled(self, enabled: bool) -> None:
        _grad_enabled.set(enabled)


settings, thread = Settings(), _Thread()


def snapshot() -> tuple[Settings, bool]:
    """The settings and this thread's gradient mode, for ``restore``."""
    return replace(settings), thread.grad_enabled


def restore(state: tuple[Settings, bool]) -> None:
    """Bring back what a ``snapshot`` holds."""
    vars(settings).update(vars(state[0]))
    thread.grad_enabled = state[1]


@contextmanager
def under(state: Settings) -> Iterator[None]:
    outer, thread.recorded = thread.recorded, state
    try:
        with nullcontext() if state.device == "cpu" else eager.default_device(state.device):
            yield
    finally:
        thread.recorded = outer


def dtype_of(dtype: Any = None) -> np.dtype[Any]:
    """The dtype of that name, or the default one."""
    if dtype is None:
        return (thread.recorded or settings).dtype
    if isinstance(dtype, str) and dtype.startswith("float8"):
        unsupported(f"the dtype {dtype}")
    return as_dtype(dtype)


def set_default_dtype(d: Any) -> None:
    """Choose the dtype of new floating tensors."""
    if d is None or not is_float(dtype_of(d)):
        raise TypeError(f"set_default_dtype: expected float16, float32 or float64, not {d!r}")
    settings.dtype = dtype_of(d)


def get_default_dtype() -> str:
    """The name of the dtype of new floating tensors."""
    return settings.dtype.name


def enable_static() -> None:
    """Record operations from now on, for an Executor to evaluate."""
    settings.static = True


def disable_static(place: Any = None) -> None:
    """Compute operations at once, which is the default."""
    if place is not None:
        set_device(place)
    settings.static = False


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """A block in dynamic mode, perhaps on another device."""
    static, device = settings.static, settings.device
    disable_static(place)
    try:
        yield
    finally:
        settings.static, settings.device = static, device


def in_dynamic_mode() -> bool:
    """Whether operations are computed at once."""
    return not settings.static


class _Gradients:
    def __init__(self, mode: bool) -> None:
        self.mode, self._outer = bool(mode), list[bool]()

    def __enter__(self) -> None:
        self._outer.append(thread.grad_enabled)
        thread.grad_enabled = self.mode

    def __exit__(self, *error: object) -> None:
        thread.grad_enabled = self._outer.pop()

    def __call__(self, func: Any) -> Any:
        def call(f: Any, /, *args: Any, **kwargs: Any) -> Any:
            with _Gradients(self.mode):
                return f(*args, **kwargs)

        def steps(*args: Any, **kwargs: Any) -> Any:
            generator, sent = func(*args, **kwargs), None
            try:
                while True:
                    sent = yield call(generator.send, sent)
            except StopIteration as end:
                return end.value

        return wraps(func)(steps if isgeneratorfunction(func) else lambda *args, **kwargs: call(func, *args, **kwargs))


def recording() -> AbstractContextManager[None]:
    """The block around one of Paddle's operations. Inside a transform, only that transform takes derivatives."""
    return eager.enable_grad() if thread.grad_enabled and not in_transform() else nullcontext()


def no_grad(func: Any = None) -> Any:
    """A block, or a decorator, in which no gradient flows through Paddle's operations."""
    return _Gradients(False) if func is None else _Gradients(False)(func)


def enable_grad(func: Any = None) -> Any:
    """A block, or a decorator, that undoes ``no_grad``."""
    return _Gradients(True) if func is None else _Gradients(True)(func)


class set_grad_enabled:
    """Let gradients flow through Paddle's operations or not: from now on, in a block, or in a decorated function."""

    def __init__(self, mode: bool) -> None:
        self.mode, self.outer = bool(mode), thread.grad_enabled
        thread.grad_enabled = self.mode

    def __enter__(self) -> None:
        thread.grad_enabled = self.mode

    def __exit__(self, *error: object) -> None:
        thread.grad_enabled = self.outer

    def __call__(self, func: Any) -> Any:
        thread.grad_enabled = self.outer
        return _Gradients(self.mode)(func)


class Place:
    """Where a tensor is. Paddle's GPUs are the OpenCL devices, best first."""

    def __init__(self, name: str) -> None:
        self.name = name

    def is_cpu_place(self) -> bool:
        return self.name == "cpu"

    def is_gpu_place(self) -> bool:
        return self.name != "cpu"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Place({self.name})"


class CPUPlace(Place):
    """The CPU."""

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """The OpenCL device of that number."""

    def __init__(self, device_id: int) -> None:
        super().__init__(f"gpu:{device_id}")


def place_of(device: str) -> Place:
    found = eager.empty(0, device=device).device
    return CPUPlace() if found == "cpu" else CUDAPlace(int(found.partition(":")[2]))


_warned: set[str] = set()


def device_of(place: Any) -> Any:
    """``eager``'s device for a Place or for Paddle's name of one."""
    name = place.name if isinstance(place, Place) else place
    found = re.fullmatch(r"(?:gpu|cuda)(?::(\d+))?", name) if isinstance(name, str) else None
    if isinstance(name, str) and name.startswith(("npu", "ascend", "xpu")):
        refuse_target(name, 'paddle.set_device("cpu")', 'paddle.set_device("gpu")')
    if name is None or found is None:
        return name
    device = eager.empty(0, device=f"opencl:{found[1] or 0}").device
    if device.kind != "gpu" and str(device) not in _warned:
        _warned.add(str(device))
        warnings.warn(f"{name} is the OpenCL device {device!r}, which is no GPU", RuntimeWarning, stacklevel=3)
    return str(device)


def set_device(device: Any) -> Place:
    """Make new tensors on ``"cpu"``, ``"gpu"`` or ``"gpu:N"``."""
    if not isinstance(device, (str, Place, eager.Device)):
        raise TypeError(f'set_device: expected a Place or a name such as "cpu" or "gpu:0", not {device!r}')
    found = str(device_of(device))
    place = place_of(found)
    settings.device = found
    return place


def get_device() -> str:
    """The name of the device on which new tensors are made."""
    return place_of(settings.device).name
