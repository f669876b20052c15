import pytest


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="on a device, cross every operation with every dtype")


@pytest.fixture
def full(request):
    return request.config.getoption("--full")
