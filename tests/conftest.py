import zlib
from collections import defaultdict
from itertools import filterfalse

import pytest

from eager._core.logs import stack_bytes


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Machine code goes into a folder of this run's, so that each run compiles it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EAGER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long tests, and every case on a device")


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def no_stack_is_left():
    yield
    assert stack_bytes() == 0


def is_passed_over(item):
    sampled = item.get_closest_marker("sampled")
    return bool(sampled and zlib.crc32(item.name.encode()) % sampled.args[0])


def quick_cases(items):
    """Sampling leaves every test at least one case."""
    tests = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("full"):
            tests[item.nodeid.partition("[")[0]].append(item)
    return {item for cases in tests.values() for item in list(filterfalse(is_passed_over, cases)) or cases[:1]}


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        kept = quick_cases(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]
