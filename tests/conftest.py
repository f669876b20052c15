import zlib

import pytest


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long tests, and every case on a device")


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


def is_left_out(item):
    sampled = item.get_closest_marker("sampled")
    return item.get_closest_marker("full") or (sampled and zlib.crc32(item.name.encode()) % sampled.args[0])


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
        items[:] = [item for item in items if not is_left_out(item)]
