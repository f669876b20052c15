"""Saving and loading dicts of tensors, and resuming from them."""

import json
import os
import pickle
import signal
import struct
import subprocess
import sys
import tempfile
import tty
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import DTYPES, LAYOUTS, assert_same, run_script, sample
from places import DATA
from safetensors import safe_open
from safetensors.numpy import load as load_bytes
from safetensors.numpy import load_file, save_file

import eager
from eager import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def assert_same_state(found, expected):
    """Equal keys in the same order, and equal bits."""
    assert list(found) == list(expected)
    for key, each in expected.items():
        if isinstance(each, dict):
            assert_same_state(found[key], each)
        else:
            each = each.numpy() if isinstance(each, eager.Tensor) else np.asarray(each)
            assert_same(found[key], each)
            assert found[key].numpy().tobytes() == each.tobytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_dtype_shape_and_layout_comes_back(path, layout):
    shapes = [(), (1,), (0,), (2, 0, 3), (3, 1), (2, 3, 4)]
    arrays = {f"{dtype}{shape}": sample(shape, dtype) for dtype in DTYPES for shape in shapes}
    eager.save(path, {name: LAYOUTS[layout](each) for name, each in arrays.items()})
    assert_same_state(eager.load(path), arrays)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_fortran_reversed_and_broadcast_values_come_back(path, dtype):
    x = sample((3, 4), dtype)
    arrays = {"f": np.asfortranarray(x), "r": x[::-1, ::-1], "b": np.broadcast_to(x[0], (5, 4)), "one": x[:1, ::-4]}
    tensors = {name: eager.asarray(each) for name, each in arrays.items()}
    for state in (arrays, tensors, tensors | {"b": eager.broadcast_to(eager.array(x[0]), (5, 4))}):
        eager.save(path, state)
        assert_same_state(eager.load(path), arrays)


def test_nesting_order_odd_keys_and_odd_numbers_come_back(path):
    odd = np.array([np.nan, -0.0, np.inf, 5e-324])
    state = {"z": {"b": odd, "a": {"x/y": odd, "": 1.5}, "none": {}}, "a": 3, "größe.0": True, "j": 1j, "e": {}}
    for each in (state, {}, {"only": {}}):
        eager.save(str(path), each)
        assert_same_state(eager.load(str(path)), each)


def test_a_big_endian_array_keeps_its_values(path):
    eager.save(path, {"x": np.arange(3, dtype=">i4")})
    assert eager.load(path)["x"].tolist() == [0, 1, 2]


def test_loaded_tensors_are_writable_and_free_of_the_file(path):
    eager.save(path, {"x": eager.ones(3)})
    first, second = eager.load(path)["x"], eager.load(path)["x"]
    path.write_bytes(b"")
    first += 1
    assert (first.tolist(), second.tolist()) == ([2, 2, 2], [1, 1, 1])


def test_tensors_are_saved_from_and_loaded_onto_a_device(path):
    x = eager.array(sample((2, 3), "float32"), device="opencl")
    eager.save(path, {"in": {"x": x.T}})
    here, there = eager.load(path)["in"]["x"], eager.load(path, device="opencl")["in"]["x"]
    assert (here.device, there.device) == (eager.zeros(1).device, x.device)
    assert here.tolist() == there.tolist() == x.T.tolist()


def test_saving_inside_fuse_writes_the_pending_values(path):
    eager.fuse(lambda x: eager.save(path, {"x": x + 1}))(eager.ones(3))
    assert_same(eager.load(path)["x"], np.full(3, 2.0))


def test_safetensors_reads_our_files_and_we_read_its(path):
    arrays = {str(dtype): sample((2, 3), dtype) for dtype in DTYPES if dtype != np.complex128}
    eager.save(path, {"net": arrays, "z": np.array([1 + 2j])})
    theirs = load_file(path)
    assert theirs.pop("z").tolist() == [[1, 2]] and len(theirs) == len(arrays)
    for name, each in arrays.items():
        np.testing.assert_array_equal(theirs[f"net/{name}"], each, strict=True)
    for metadata in (None, {"format": "pt"}):
        save_file(theirs, path, metadata)
        found = eager.load(path)
        assert_same_state({name: found.pop(name) for name in theirs}, theirs)
        assert not found


def edit(path, change):
    """Change the entries as another tool would, keeping the metadata."""
    with safe_open(path, "np") as stored:
        metadata = stored.metadata()
    save_file(change(load_file(path)), path, metadata)


def test_entries_that_another_tool_added_or_removed_are_so(path):
    x = np.ones(2)
    eager.save(path, {"net": {"w": x, "b": x}, "optimizer": {"m": x}, "none": {}})
    edit(path, lambda entries: {"net/w": entries["net/w"], "extra": 2 * x})
    assert_same_state(eager.load(path), {"net": {"w": x}, "none": {}, "extra": 2 * x})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda entries: entries | {"z": entries["z"].astype(np.int64)}, "'z'.*complex128"),
        (lambda entries: entries | {"z": np.ones((2, 4))}, "'z'.*complex128"),
        (lambda entries: entries | {"net": np.ones(1)}, "'net'.*both"),
    ],
)
def test_entries_that_contradict_the_metadata_are_refused(path, change, cause):
    eager.save(path, {"z": np.ones(2, complex), "net": {"w": np.ones(1)}})
    edit(path, change)
    with pytest.raises(ValueError, match=rf"run\.safetensors.*{cause}"):
        eager.load(path)


def test_a_file_of_version_1_opens_whole():
    assert_same_state(
        eager.load(DATA / "checkpoint_v1.safetensors"),
        {
            "model": {"dense.weight": np.arange(6, dtype=np.float32).reshape(2, 3), "a/b": np.array([True, False])},
            "step": np.int64(7),
            "phase": np.array([1 + 2j, -3j]),
            "nothing": np.zeros((0, 2), np.float16),
            "extras": {"none": {}},
        },
    )


def test_a_file_cut_anywhere_is_refused(path):
    eager.save(path, {"x": eager.ones(4)})
    whole = path.read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"run\.safetensors.*truncated"):
            eager.load(path)


@pytest.mark.parametrize("size", [0x280, 0x480])
def test_a_cut_file_that_starts_like_a_pickle_is_called_truncated(path, size):
    path.write_bytes(struct.pack("<Q", size) + b'{"x":')
    with pytest.raises(ValueError, match="truncated"):
        eager.load(path)


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return lambda file: file.write(struct.pack("<Q", len(text)) + text + data)


def with_notes(notes):
    return with_header({"__metadata__": {"eager": notes}})


FOREIGN = {
    "empty": (lambda file: None, "it is empty"),
    "pickle": (lambda file: pickle.dump({"x": np.ones(3)}, file), "a pickle"),
    "zip": (lambda file: np.savez(file, x=np.ones(3)), "a zip archive"),
    "npy": (lambda file: np.save(file, np.ones(3)), r"a \.npy file"),
    "text": (lambda file: file.write(b"weights, to follow\n"), "no safetensors file"),
    "lfs": (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "float8": (with_header({"w": {"dtype": "F8_E5M2", "shape": [2], "data_offsets": [0, 2]}}, b"00"), "'w' is F8_E5M2"),
    "newer": (with_notes('{"version": 2}'), "version 2.*newer eager"),
    "no JSON": (with_notes("yes"), "metadata is damaged"),
    "no paths": (with_notes('{"version": 1}'), "metadata is damaged"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_named_with_the_cause(path, kind):
    fill, cause = FOREIGN[kind]
    with path.open("wb") as file:
        fill(file)
    with pytest.raises(ValueError, match=rf"run\.safetensors: .*{cause}"):
        eager.load(path)


def test_a_missing_file_or_a_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"run\.safetensors"):
        eager.load(path)
    with pytest.raises(FileNotFoundError, match=r"run\.safetensors/inner'"):
        eager.save(path / "inner", {})
    path.mkdir()
    for use in (eager.load, lambda path: eager.save(path, {})):
        with pytest.raises(IsADirectoryError, match=r"/run\.safetensors'"):
            use(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ([eager.ones(1)], TypeError, "state must be a dict"),
        ({"a": 1, "b": {"c": "text"}}, TypeError, "'b/c'.*str"),
        ({"a": np.array(["text"])}, TypeError, "entry 'a'"),
        ({"a": 2**70}, TypeError, "entry 'a'"),
        ({0: eager.ones(1)}, TypeError, "keys must be strings"),
        ({"a/b": 1, "a": {"b": 2}}, ValueError, "'a/b'"),
        ({"__metadata__": 1}, ValueError, "__metadata__"),
    ],
)
def test_a_bad_state_is_named_and_the_old_file_stays(path, state, error, message):
    eager.save(path, {"old": 1})
    with pytest.raises(error, match=message):
        eager.save(path, state)
    assert list(eager.load(path)) == ["old"] and list(path.parent.iterdir()) == [path]


# Past the limit a write fails as on a full disk, or kills the process if it does not ignore the signal.
OVERFLOW = """
import resource, signal, eager

signal.signal(signal.SIGXFSZ, signal.{})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    eager.save({!r}, dict(new=eager.ones(100_000)))
except OSError as error:
    print(error)
"""


def test_a_full_disk_keeps_the_old_file_and_leaves_no_draft(path):
    eager.save(path, {"old": 1})
    printed = run_script(OVERFLOW.format("SIG_IGN", str(path)))
    assert str(path) in printed and "too large" in printed
    assert list(eager.load(path)) == ["old"] and list(path.parent.iterdir()) == [path]


def test_dying_while_saving_keeps_the_old_file(path):
    eager.save(path, {"old": 1})
    died = subprocess.run([sys.executable, "-c", OVERFLOW.format("SIG_DFL", str(path))], timeout=120)
    assert died.returncode == -signal.SIGXFSZ
    assert list(eager.load(path)) == ["old"]
    eager.save(path, {"new": 1})
    assert list(eager.load(path)) == ["new"]


def test_an_interrupt_keeps_the_old_file_and_leaves_no_draft(path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    eager.save(path, {"old": 1})
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        eager.save(path, {"new": 1})
    assert list(eager.load(path)) == ["old"] and list(path.parent.iterdir()) == [path]


def test_saving_follows_a_link_and_keeps_the_permissions(path):
    (usual := path.with_name("usual")).touch()
    eager.save(path, {"old": 1})
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    eager.save(link, {"new": 1})
    assert link.is_symlink() and list(eager.load(path)) == ["new"] and path.stat().st_mode & 0o777 == 0o640


def test_a_link_to_nothing_gets_its_file_and_a_loop_of_links_is_refused(path):
    (link := path.with_name("latest")).symlink_to(path.name)
    eager.save(link, {"new": 1})
    assert link.is_symlink() and list(eager.load(path)) == ["new"]
    path.unlink()
    path.symlink_to(link.name)
    with pytest.raises(OSError, match=r"symbolic links.*latest"):
        eager.save(link, {"new": 1})
    assert link.is_symlink() and path.is_symlink()


@pytest.mark.parametrize("name", ["模" * 82, "模" * 85, "😀" * 63, "a" * 255, os.fsdecode(b"\xff" * 255)], ids=range(5))
def test_any_legal_name_can_be_saved_to(tmp_path, name):
    for step in range(2):
        eager.save(tmp_path / name, {"step": step})
        assert eager.load(tmp_path / name)["step"] == step and os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("through_a_link", [False, True])
def test_a_named_pipe_stays_and_carries_the_state(path, through_a_link):
    os.mkfifo(path)
    (link := path.with_name("latest")).symlink_to(path)
    state = {"net": {"w": sample((300, 300)).T, "z": np.array([1j])}, "none": {}}
    with ThreadPoolExecutor(1) as writer:
        saving = writer.submit(eager.save, link if through_a_link else path, state)
        assert_same_state(eager.load(path), state)
        saving.result()
    assert path.is_fifo() and link.is_symlink() and len(os.listdir(path.parent)) == 2


def test_a_state_goes_from_one_process_to_another_through_standard_streams():
    writing = "import eager; eager.save('/dev/stdout', {'x': eager.arange(100_000)})"
    with subprocess.Popen([sys.executable, "-c", writing], stdout=subprocess.PIPE) as writer:
        printed = run_script("import eager; print(eager.load('/dev/stdin')['x'].sum())", stdin=writer.stdout)
    assert int(printed) == sum(range(100_000))


@pytest.mark.parametrize("opened", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_a_file_that_is_named_by_its_descriptor_is_written_in_place(tmp_path, opened):
    with opened(dir=tmp_path) as file:
        before = os.listdir(tmp_path)
        eager.save(f"/dev/fd/{file.fileno()}", {"x": 7})
        assert load_bytes(file.read())["x"] == 7 and os.listdir(tmp_path) == before


def test_a_device_is_written_to_and_stays():
    screen, terminal = os.openpty()
    try:
        tty.setraw(terminal)
        eager.save(os.ttyname(terminal), {"x": 7})
        assert load_bytes(os.read(screen, 4096))["x"] == 7 and Path(os.ttyname(terminal)).is_char_device()
    finally:
        os.close(screen)
        os.close(terminal)


class Run:
    def __init__(self, seed, compiled=lambda f: f):
        eager.random.seed(seed)
        self.net = nn.SequentialCell([nn.Dense(4, 8), nn.ReLU(), nn.Dropout(0.5), nn.Dense(8, 1)]).set_train()
        self.optimizer = eager.optim.Adam(self.net.trainable_params(), learning_rate=0.01)
        self.data = eager.random.default_rng(seed)
        self.parts = {"net": self.net, "optimizer": self.optimizer, "data": self.data, "random": eager.random}
        self.step = compiled(self._step)

    def _step(self):
        x = self.data.normal(size=(16, 4)).astype("float32")
        gradient = eager.grad(lambda x: ((self.net(x) - x[:, :1]) ** 2).mean(), weights=self.net.trainable_params())
        self.optimizer(gradient(x)[1])

    def train(self, steps):
        for _ in range(steps):
            self.step()
        return {name: part.state_dict() for name, part in self.parts.items()}


@pytest.mark.parametrize("compiled", [lambda f: f, eager.jit], ids=["plain", "jit"])
def test_a_run_with_dropout_resumes_bit_for_bit(path, compiled):
    first = Run(0, compiled)
    eager.save(path, first.train(3))
    expected = first.train(4)

    def resumed(without=None):
        second = Run(1, compiled)
        second.train(1)
        for name, state in eager.load(path).items():
            if name != without:
                second.parts[name].load_state_dict(state)
        return second.train(4)

    assert_same_state(resumed(), expected)
    for name in first.parts:
        with pytest.raises(AssertionError):
            assert_same_state(resumed(without=name)["net"], expected["net"])


@pytest.mark.parametrize("compiled", [lambda f: f, eager.jit], ids=["plain", "jit"])
def test_a_snapshot_stays_put_while_training_goes_on(path, compiled):
    run = Run(0, compiled)
    snapshot = run.train(2)
    eager.save(path, snapshot)
    for name, part in run.parts.items():
        part.load_state_dict(snapshot[name])
    later = run.train(2)
    assert_same_state(snapshot, eager.load(path))
    assert later["net"] and all((each != snapshot["net"][name]).any() for name, each in later["net"].items())


@pytest.mark.parametrize("part", ["net", "optimizer", "data"])
@pytest.mark.parametrize("fault", ["shape", "dtype", "name"])
def test_a_load_whose_last_entry_is_bad_names_it_and_changes_nothing(part, fault):
    run = Run(0)
    state, before = run.train(1)[part], run.train(1)
    name, last = state.popitem()
    state |= {"shape": {name: last[None]}, "dtype": {name: last.astype("int8")}, "name": {"other": last}}[fault]
    with pytest.raises(TypeError if fault == "dtype" else ValueError, match=f"'{name}'"):
        run.parts[part].load_state_dict(state)
    assert_same_state(run.train(0), before)


@pytest.fixture
def index(tmp_path):
    """A checkpoint in two shards, of which the second is a link to another folder and has an old copy of ``a``."""
    folder = tmp_path / "model"
    folder.mkdir()
    eager.save(folder / "1.safetensors", {"a": eager.arange(3.0), "b": {"c": 1}})
    eager.save(tmp_path / "blob", {"a": 0.0, "d": 2j, "unlisted": 5})
    (folder / "2.safetensors").symlink_to("../blob")
    shards = {"a": "1.safetensors", "d": "2.safetensors", "b/c": "1.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    return folder / "model.safetensors.index.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_shards_of_an_index_load_as_one(index, encoding):
    index.write_text(index.read_text(), encoding)
    expected = {"a": np.arange(3.0), "b": {"c": 1}, "d": 2j, "unlisted": 5}
    eager.testing.assert_allclose(eager.load(index), expected, 0, 0)


@pytest.mark.parametrize(
    ("shards", "error", "message"),
    [
        ({"a": "3.safetensors"}, FileNotFoundError, "'3.safetensors' is missing"),
        ({"a": "../blob"}, ValueError, "'../blob' is outside"),
        ({"a": "/blob"}, ValueError, "'/blob' is outside"),
        ({"d": "1.safetensors"}, ValueError, "'1.safetensors' has no entry 'd'"),
        ({"d": "2.safetensors", "b/c": "1.safetensors"}, ValueError, "two shards have the entry 'a'"),
        ({"a": "model.safetensors.index.json"}, ValueError, "no safetensors file"),
        ({"a": 1}, ValueError, "weight_map"),
        (None, ValueError, "weight_map"),
    ],
)
def test_a_bad_shard_is_refused_by_name(index, shards, error, message):
    index.write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(error, match=f"cannot read .*index.json: .*{message}"):
        eager.load(index)


def test_a_truncated_index_is_refused(index):
    index.write_text(index.read_text()[:-9])
    with pytest.raises(ValueError, match=r"index\.json: it is truncated"):
        eager.load(index)


@pytest.mark.parametrize("mode", [lambda f: f, eager.jit], ids=["eager", "jit"])
def test_a_lenient_load_reports_what_it_skipped(mode):
    layer = eager.nn.Dense(1, 1)
    skipped = mode(lambda x: layer.load_state_dict({"bias": x, "scale": x}, strict=False))(eager.ones(1, "f4"))
    assert (skipped.missing_keys, skipped.unexpected_keys, layer.bias.item()) == (["weight"], ["scale"], 1)


def test_a_file_that_was_saved_under_the_name_of_an_index_loads(index):
    eager.save(index, {"a": 1})
    assert eager.load(index) == {"a": 1}
