"""What the last release pickled opens here, and does what it did there. tests/support/released.py wrote the file."""

import importlib
import lzma
import pickle
import re
import warnings

import numpy as np
import pytest
import released
from places import DATA

import eager


@pytest.fixture(scope="module")
def stored():
    return pickle.loads(lzma.decompress((DATA / "released.pickle.xz").read_bytes()))


def test_a_pickled_function_or_class_is_still_the_one_of_its_name(stored):
    assert len(stored["names"]) > 1000
    for (module, name), content in stored["names"].items():
        found, expected = pickle.loads(content), getattr(importlib.import_module(module), name)
        assert found is expected or type(found) is type(expected) is not type, f"{module}.{name}"


def reloaded(content, expected):
    """A state may have gained entries and changed its keys, but the old one must load."""
    item, state = pickle.loads(content), dict(zip(expected[::2], expected[1::2], strict=False))
    if not isinstance(item, eager.nn.Cell):
        return released.outcome(content, "state")
    item.load_state_dict({key: eager.array(value + 1) for key, value in state.items()})
    held = [each.numpy() for each in item.state_dict().values()]
    assert all(any(np.array_equal(x + 1, y) for y in held) for x in state.values())
    return expected


def check(name, content, use, expected):
    with warnings.catch_warnings(action="ignore"):
        found = released.outcome(content, use) if use != "state" else reloaded(content, expected)
    for x, y in zip(found, expected, strict=True):
        if isinstance(y, np.ndarray) and re.search(r"(?i)\.(svd|eigh?|qr)$", name):  # LAPACK chooses among the vectors
            assert (x.shape, x.dtype) == (y.shape, y.dtype)
        elif isinstance(y, np.ndarray):
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-4, strict=True)
        else:
            assert x == y


def test_a_pickled_object_does_what_it_did(stored):
    assert sum(map(len, stored["outcomes"].values())) > 500
    broken = []
    for name, content in stored["objects"].items():
        pickle.loads(content)
        for use, expected in stored["outcomes"][name].items():
            try:
                check(name, content, use, expected)
            except Exception as error:
                broken.append(f"{name}, {use}: {error!r:.300}")
    assert not broken, "\n".join(broken)
