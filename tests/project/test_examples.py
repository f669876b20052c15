"""The example programs, run briefly."""

import json
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
from PIL import Image
from places import EXAMPLES

import eager


def run(name, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, timeout=300)


def demo(*arguments):
    return run("demo.py", "--steps", "4", *arguments)


def is_drawn(path):
    with Image.open(path) as drawn:
        return np.asarray(drawn.convert("L")).std() > 0


def test_the_demo_learns_agrees_with_numpy_and_draws(tmp_path):
    done = demo("--out", tmp_path / "demo.png")
    assert done.returncode == 0, done.stderr
    first, last = map(float, re.search(r"loss (\S+) -> (\S+)", done.stdout).groups())
    assert last < first
    with Image.open(tmp_path / "demo.png") as drawn:
        assert drawn.size == (1280, 427)


def test_the_demo_takes_a_users_picture_and_explains_a_bad_one(tmp_path):
    Image.radial_gradient("L").save(tmp_path / "grey.png")
    Image.new("RGB", (10, 10)).save(tmp_path / "tiny.png")
    assert demo(tmp_path / "grey.png", "--out", tmp_path / "out.png").returncode == 0
    assert "at least" in demo(tmp_path / "tiny.png").stderr
    assert "cannot use" in demo(tmp_path / "missing.png").stderr


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_alexnet_learns_the_digits(tmp_path, device):
    done = run("digits.py", "--device", device, "--epochs", "4", "--plot", tmp_path / "digits.png")
    assert done.returncode == 0, done.stderr
    assert float(re.search(rf"accuracy (\S+)% on {device}", done.stdout)[1]) > 85
    assert is_drawn(tmp_path / "digits.png")


def test_cartpoles_actors_improve_with_the_learners_weights(tmp_path):
    done = run("cartpole.py", "--actors", "2", "--rounds", "25", "--plot", tmp_path / "returns.png")
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr and "leaked" not in done.stderr
    assert float(re.search(r"mean return (\S+)", done.stdout)[1]) > 80  # random play gets about 22
    assert is_drawn(tmp_path / "returns.png")


@pytest.fixture
def resnet_state():
    """Random weights with timm's names. Those of the normalisations all differ, so that a mix-up shows."""
    example, rng = runpy.run_path(str(EXAMPLES / "resnet18.py")), np.random.default_rng(0)
    state = {"bn1.num_batches_tracked": np.array(0)}
    for path, parameter in example["ResNet18"]().parameters_and_names():
        spread = (parameter.size / len(parameter)) ** -0.5
        drawn = rng.random(parameter.shape, np.float32)
        state[example["timm_name"](path)] = drawn + 0.5 if parameter.ndim == 1 else (2 * drawn - 1) * spread
    return state


def test_resnet18_agrees_with_pytorch_and_names_the_top_class(tmp_path, resnet_state):
    resnet_state["fc.bias"][7] = 50
    eager.save(tmp_path / "model.safetensors", resnet_state)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"7": "rooster, cock"}}))
    done = run("resnet18.py", "--weights", tmp_path, "--check", "--repeats", "1", "--plot", tmp_path / "top.png")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0] == "100.0%  rooster"
    assert float(re.search(r"logits: (\S+)", done.stdout)[1]) < 1e-3
    assert is_drawn(tmp_path / "top.png")


def test_resnet18s_check_can_fail(tmp_path, resnet_state):
    resnet_state["fc.weight"] *= 1e7  # which magnifies the rounding errors too
    eager.save(tmp_path / "model.safetensors", resnet_state)
    done = run("resnet18.py", "--weights", tmp_path, "--check", "--repeats", "0")
    assert done.returncode == 1 and "differ from PyTorch's" in done.stderr


def test_resnet18_explains_missing_and_incomplete_weights(tmp_path):
    assert re.search("error: .*model.safetensors", run("resnet18.py", "--weights", tmp_path).stderr)
    eager.save(tmp_path / "model.safetensors", {"fc.bias": eager.zeros(1000)})
    assert re.search("error: .*no value for .*conv1.weight", run("resnet18.py", "--weights", tmp_path).stderr)


@pytest.fixture
def tiny_gpt2(tmp_path):
    """A folder like a published one, with random weights and a token for each word."""
    example, words = runpy.run_path(str(EXAMPLES / "gpt2.py")), "the sea is wide and grey".split()
    config = {
        "model_type": "gpt2",
        "n_embd": 16,
        "n_head": 2,
        "n_layer": 2,
        "n_positions": 64,
        "vocab_size": len(words),
    }
    rng, net = np.random.default_rng(0), example["GPT2"](config)
    drawn = [
        example["published"](path, rng.normal(0, 0.3, x.shape).astype("f4")) for path, x in net.state_dict().items()
    ]
    eager.save(tmp_path / "model.safetensors", {f"transformer.{name}": x for name, x in drawn})
    (tmp_path / "config.json").write_text(json.dumps(config))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "the"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "text").write_text(" ".join(words * 200))
    return tmp_path


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gpt2_decodes_with_its_cache_as_pytorch_does_without(tiny_gpt2, dtype):
    done = run("gpt2.py", "the sea", "--model", tiny_gpt2, "--tokens", "9", "--dtype", dtype, "--check")
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()[0].split()) == 11 and "difference from PyTorch's" in done.stdout


def test_gpt2_explains_what_it_cannot_do(tiny_gpt2):
    assert "from 1 to 64 tokens" in run("gpt2.py", "the sea", "--model", tiny_gpt2, "--tokens", "63").stderr
    (tiny_gpt2 / "model.safetensors").unlink()
    assert re.search("error: .*model.safetensors", run("gpt2.py", "--model", tiny_gpt2).stderr)


def test_fine_tuning_lowers_the_held_out_loss(tiny_gpt2):
    done = run("finetune.py", tiny_gpt2 / "text", "--model", tiny_gpt2, "--rate", "0.01", "--save", tiny_gpt2 / "new")
    assert done.returncode == 0, done.stderr
    before, after = map(float, re.search(r"loss (\S+) -> (\S+)", done.stdout).groups())
    assert after < before / 2 and "wte.embedding_table" in eager.load(tiny_gpt2 / "new")
