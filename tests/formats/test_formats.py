"""MindSpore's and Paddle's files through ``save`` and ``load``. The faces' tests read what those frameworks wrote."""

import pickle
from collections import OrderedDict

import numpy as np
import pytest
from helpers import DTYPES, assert_same

import eager

NAMES = {"mindspore": "net.ckpt", "paddle": "net.pdparams"}
STATE = {"weight": eager.arange(6.0).reshape(2, 3).T, "steps": eager.array(3)}


@pytest.fixture(params=NAMES)
def format(request):
    return request.param


@pytest.fixture
def path(tmp_path, format):
    return tmp_path / NAMES[format]


def test_every_dtype_and_shape_comes_back(path, format):
    dtypes = [np.dtype(each) for each in (*DTYPES, eager.bfloat16)]
    dtypes = [each for each in dtypes if format != "paddle" or each != np.uint16]
    arrays = [np.arange(6).astype(dtype).reshape(2, 3).T for dtype in dtypes]
    state = {f"é.{i}": each for i, each in enumerate([*arrays, np.array(2.5), np.zeros((0,)), np.zeros((2, 0))])}
    eager.save(path, {key: eager.array(each) for key, each in state.items()}, format=format)
    found = eager.load(path)
    assert list(found) == list(state)
    for key, each in state.items():
        assert_same(found[key], each)
        found[key][...] = 0


def test_the_name_does_not_choose_what_is_written(path, format):
    eager.save(path, STATE)
    assert path.read_bytes()[8:9] == b"{" and eager.load(path)["steps"] == 3
    eager.save(other := path.with_suffix(".bin"), STATE, format=format)
    assert eager.load(other, format=format)["steps"] == 3
    with pytest.raises(ValueError, match="format must be one of"):
        eager.load(other, format="torch")


def test_a_file_that_is_cut_inside_an_entry_is_named(path, format):
    eager.save(path, {"weight": STATE["weight"]}, format=format)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=path.name):
            eager.load(path)


def test_a_damaged_file_loads_or_is_named(path, format):
    eager.save(path, STATE, format=format)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            eager.load(path)
        except ValueError as error:
            refused += 1
            assert path.name in str(error)
    assert refused > 100


def test_a_file_of_the_other_framework_is_named(path, format):
    eager.save(path, STATE, format=next(each for each in NAMES if each != format))
    with pytest.raises(ValueError, match=path.name):
        eager.load(path)


def test_a_state_that_the_format_cannot_hold_leaves_the_old_file(path, format):
    eager.save(path, STATE, format=format)
    with pytest.raises(TypeError):
        eager.save(path, {**STATE, "bad": object()}, format=format)
    assert list(eager.load(path)) == list(STATE) and len(list(path.parent.iterdir())) == 1


@pytest.mark.parametrize("protocol", range(2, 6))
def test_paddles_containers_are_read_in_any_protocol(tmp_path, protocol):
    x = np.arange(6, dtype=">f4").reshape(2, 3).T
    (path := tmp_path / "a.pdopt").write_bytes(pickle.dumps(OrderedDict(a=[x, (1, "b", None)], c={2: 0.5}), protocol))
    found = eager.load(path)
    assert found["a"][0].tolist() == x.tolist() and (found["a"][1], found["c"]) == ((1, "b", None), {2: 0.5})


CALLS = []


def mark():
    CALLS.append(1)


class Calling:
    def __reduce__(self):
        return mark, ()


@pytest.mark.parametrize("held", [Calling(), np.array([Calling()]), np.zeros(1, [("a", "O")])])
def test_loading_a_pickle_calls_nothing_that_it_names(tmp_path, held):
    (path := tmp_path / "a.pdparams").write_bytes(pickle.dumps({"weight": held}))
    with pytest.raises(ValueError, match=r"a\.pdparams"):
        eager.load(path)
    assert not CALLS


def test_a_pickle_of_great_depth_is_refused(tmp_path):
    (path := tmp_path / "a.pdparams").write_bytes(b"\x80\x04}" + b")" + b"\x85" * 10**6 + b"K\x01s.")
    with pytest.raises(ValueError, match="deep"):
        eager.load(path)
