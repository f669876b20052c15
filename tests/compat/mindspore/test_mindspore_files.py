"""The MindSpore face: checkpoints that MindSpore wrote, and the files and pickles of the face's first release."""

import pickle
import runpy
from pathlib import Path

import faces
import numpy as np
import pytest
from faces import Net, close
from places import DATA, SUPPORT

import eager.compat
import eager.compat.mindspore as ms
from eager.compat.mindspore import Parameter, Tensor, nn

_own_context = faces._own_context  # a fixture
REAL = DATA / "frameworks"
WRITERS = ["2.10.0", "2.0.0", "face"]


@pytest.fixture(scope="module")
def program():
    eager.compat.install("mindspore")
    yield runpy.run_path(SUPPORT / "frameworks/mindspore_files.py")
    eager.compat.uninstall()


@pytest.fixture(scope="module")
def prefixes(program, tmp_path_factory):
    program["write"](own := tmp_path_factory.mktemp("checkpoints") / "face")
    return {writer: own if writer == "face" else REAL / f"mindspore_{writer}" for writer in WRITERS}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_checkpoint_keeps_every_dtype_scalars_and_strings(program, prefixes, writer):
    program["check_values"](prefixes[writer])


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam", "adamw"])
@pytest.mark.parametrize("strict", [False, True])
def test_training_resumes_from_a_checkpoint(program, prefixes, writer, optimizer, strict):
    program["check_resuming"](prefixes[writer], optimizer, strict)


def test_the_face_writes_the_bytes_that_mindspore_does(prefixes, tmp_path):
    assert Path(f"{prefixes['face']}_values.ckpt").read_bytes() == (REAL / "mindspore_2.10.0_values.ckpt").read_bytes()
    ms.save_checkpoint({"a": Tensor([1.5, -2], ms.bfloat16)}, tmp_path / "a.ckpt")
    assert (tmp_path / "a.ckpt").read_bytes() == (REAL / "mindspore_2.10.0_bfloat16.ckpt").read_bytes()


@pytest.mark.parametrize(("name", "dtype"), [("bfloat16", "bfloat16"), ("checksum", "float32")])
def test_bfloat16_and_checksums_are_read(name, dtype):
    found = ms.load_checkpoint(REAL / f"mindspore_2.10.0_{name}.ckpt")["a"]
    assert (found.dtype.name, found.tolist()) == (dtype, [1.5, -2])


def test_a_truncated_or_foreign_file_is_named_and_changes_no_weight(program, tmp_path):
    whole, summed = ((REAL / f"mindspore_2.10.0_{name}.ckpt").read_bytes() for name in ("adam", "checksum"))
    np.savez(tmp_path / "arrays.npz", np.ones(2))
    contents = [b"", b"\nsome text\n", pickle.dumps({}), (tmp_path / "arrays.npz").read_bytes(), whole + b"\0"]
    contents += [whole[:1], whole[:20], whole[:-1], summed[:-1], summed.replace(b"\xc0", b"\xc1", 1)]
    contents += [(DATA / "face_safetensors.ckpt").read_bytes()[:-1]]
    step = program["trainer"]("adam")
    before = [each.tolist() for each in step.get_parameters()]
    for content in contents:
        (tmp_path / "bad.ckpt").write_bytes(content)
        with pytest.raises(ValueError, match=r"cannot read .*bad\.ckpt"):
            ms.load_checkpoint(tmp_path / "bad.ckpt", step)
    assert [each.tolist() for each in step.get_parameters()] == before


def test_a_wrong_shape_changes_no_weight():
    net = Net()
    with pytest.raises(ValueError, match=r"dense\.bias"):
        ms.load_param_into_net(net, {"a": Parameter(7.0), "dense.bias": Parameter([1.0, 2.0, 3.0])})
    close(net.a, 0.5)


def test_parameters_that_a_checkpoint_lacks_are_logged(tmp_path, caplog):
    ms.save_checkpoint({"a": Tensor(7.0)}, tmp_path / "part.ckpt")
    ms.load_checkpoint(tmp_path / "part.ckpt", Net())
    assert "nothing for ['dense.weight', 'dense.bias']" in caplog.text


def test_a_prefix_is_seen_past_though_an_optimizers_state_has_the_same_ending():
    net, saved = nn.Dense(3, 2), ms.load_checkpoint(REAL / "mindspore_2.10.0_adam.ckpt")
    assert ms.load_param_into_net(net, saved)[0] == []
    close(net.weight, saved["0.weight"].asnumpy(), 0)


@pytest.mark.parametrize("name", ["0.bn2d.gamma", "0.gamma"], ids=["mindspore", "first release"])
def test_batch_norm_3d_loads_either_name(name):
    net = nn.SequentialCell(nn.BatchNorm3d(1))
    ms.load_param_into_net(net, {name: Parameter([3.0])})
    close(net[0].gamma, [3])


# What release 6f7d0e7 wrote


@pytest.fixture
def released():
    return pickle.loads((DATA / "faces.pickle").read_bytes())


def test_pickled_layers_give_what_they_gave(released):
    x, expected = released["x"], released["expected"]
    close(released["cells"](Tensor(x)), expected["cells"])
    close(released["line"](Tensor(x[0, :, :1])), expected["line"])


@pytest.mark.parametrize("name", ["momentum", "sgd", "plain", "adam", "decay"])
def test_a_pickled_optimizer_takes_its_next_step(released, name):
    optimizer = released["optimizers"][name]
    optimizer((released["gradient"],) * len(optimizer.parameters))
    for found, expected in zip(optimizer.parameters, released["expected"][name], strict=True):
        close(found, expected)


@pytest.mark.parametrize("earlier_steps", [0, 5])
def test_training_resumes_from_a_checkpoint_in_safetensors(released, earlier_steps):
    saved = ms.load_checkpoint(DATA / "face_safetensors.ckpt")
    w, u = (Parameter(np.zeros(3, np.float32), name) for name in "wu")
    for optimizer in (nn.Adam([w], 0.1), nn.AdamWeightDecay([u], 0.1)):
        for _ in range(earlier_steps):
            optimizer((released["gradient"],))
        assert ms.load_param_into_net(optimizer, saved)[0] == []
        optimizer((released["gradient"],))
    for found, expected in zip((w, u), released["expected"]["resumed"], strict=True):
        close(found, expected)
