"""The pytest plugin of ``eager``. It lies outside the package, so that a run that does not use it imports nothing."""

import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pytest

_TARGETS = ("cpu", "gpu", "gpu_training", "ascend_training", "ascend910b_training")
_MARKS = [
    *(f"level{number}" for number in range(5)),
    *(f"env_{kind}" for kind in ("onecard", "single", "card")),
    *(f"platform_{host}_{target}" for host in ("x86", "arm") for target in _TARGETS),
]
_IMPORTED = pytest.StashKey[dict[Any, Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("eager")
    group.addoption("--eager-compat", action="store_true", help="make `import mindspore` and `import paddle` use eager")
    group.addoption(
        "--eager-device",
        action="append",
        metavar="NAME",
        help="give the eager_device fixture only this device, such as cpu or opencl; repeat it or use commas for more",
    )


def _install() -> None:
    from eager.compat import install

    try:
        install()
    except RuntimeError as error:
        raise pytest.UsageError(f"--eager-compat: {error}") from error


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.eager_compat:  # a conftest.py may import a face
        _install()


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("eager_device"):
        _devices(config)
    if config.getoption("eager_compat"):
        _install()
        for mark in _MARKS:
            config.addinivalue_line("markers", f"{mark}: a label that MindSpore's tests carry")
        # Each test file gets the context that it would have alone: what its import set, and nothing from the others.
        contexts = ModuleType("eager_contexts")
        vars(contexts).update(
            pytest_make_collect_report=pytest.hookimpl(wrapper=True)(_collect_apart),
            eager_context=pytest.fixture(_run_apart, autouse=True, scope="module", name="_eager_context"),
        )
        config.pluginmanager.register(contexts)


def _contexts() -> dict[Any, Any]:
    """The module that holds each face's settings, and those settings now."""
    from eager.compat.mindspore import _context as mindspore
    from eager.compat.paddle import _context as paddle

    return {face: face.snapshot() for face in (mindspore, paddle)}


def _restore(contexts: dict[Any, Any]) -> None:
    for face, state in contexts.items():
        face.restore(state)


def _collect_apart(collector: pytest.Collector) -> Any:
    if not isinstance(collector, pytest.Module):
        return (yield)
    before = _contexts()
    try:
        return (yield)
    finally:
        collector.stash.setdefault(_IMPORTED, _contexts())
        _restore(before)


def _run_apart(request: pytest.FixtureRequest) -> Iterator[None]:
    before = _contexts()
    _restore(request.node.stash.get(_IMPORTED, before))
    yield
    _restore(before)


def _devices(config: pytest.Config) -> list[str]:
    import eager

    names = [name.strip() for each in config.getoption("eager_device") or () for name in each.split(",")]
    if not names:
        return list(eager.devices())
    try:
        return list(dict.fromkeys(eager.zeros((), bool, device=name).device for name in names))
    except (RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"--eager-device: {error}") from error


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marks = metafunc.definition.iter_markers("parametrize")
    listed = [str(mark.args[0] if mark.args else mark.kwargs.get("argnames")) for mark in marks]
    chosen = any(re.search(r"\beager_device\b", names) for names in listed)
    if "eager_device" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("eager_device", _devices(metafunc.config), indirect=True, ids=str)


@pytest.fixture
def eager_device(request: pytest.FixtureRequest) -> Iterator[str]:
    """Runs the test once for each of ``eager.devices()``, with that as the default device."""
    import eager

    with eager.default_device(request.param) as device:
        yield device
