"""The ways out of a tracked tensor, and what an error says to a user who took a wrong one."""

import array
import io
import os
import pickle
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.stats
from places import ROOT

import eager
from eager._core import traits

MANUAL = (ROOT / "docs/transforms.md").read_text()
EXITS = re.search(r"(?s)never dropped in silence\n(.*?)\n## ", MANUAL)[1]


def test_each_attribute_that_gives_the_numbers_without_their_gradient_is_a_listed_exit():
    def outcome(name, number):
        p, found = eager.Parameter([[number]]), []

        def f():
            item = getattr(p, name)
            item = item() if callable(item) else item
            is_followed = isinstance(item, eager.Tensor) and traits.is_tracked(item)
            found.append(None if is_followed or name == "flat" else repr(item))
            return p.sum()

        try:
            eager.grad(f, None, weights=[p])()
        except (TypeError, ValueError, RuntimeError):
            return None
        return found[0]

    names = [name for name in dir(eager.Parameter) if name[0] != "_"]
    exits = {name for name in names if outcome(name, 0.25) != outcome(name, 0.375)}
    assert exits == set(re.findall(r"`\.(\w+)", EXITS))


@pytest.mark.parametrize(
    "leave",
    [
        bytes,
        memoryview,
        np.frombuffer,
        np.from_dlpack,
        pickle.dumps,
        lambda x: x.view(np.uint8),
        lambda x: np.asarray(x.flat),
        lambda x: array.array("d", x),
        lambda x: np.save(io.BytesIO(), x),
        lambda x: np.savez(io.BytesIO(), x=x),
        lambda x: np.savetxt(io.StringIO(), x),
        lambda x: eager.save("state.safetensors", {"x": x}),
    ],
)
def test_memory_and_files_refuse_a_tracked_tensor(leave, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = eager.ones(2)
    for differentiate in (lambda: eager.grad(leave)(x), lambda: eager.jvp(leave, (x,), (x,))):
        with pytest.raises(TypeError, match="would drop the gradient"):
            differentiate()


@pytest.mark.parametrize("name", ["linalg.cholesky", "linalg.eigh", "linalg.expm", "stats.sem", "fft.dct"])
@pytest.mark.parametrize("transform", [eager.grad, partial(eager.jit, strict=True), partial(eager.vmap, strict=True)])
def test_a_refusal_names_the_function_that_was_called(name, transform):
    package, function = name.split(".")
    with pytest.raises(TypeError, match=rf"^scipy\.{name} .*custom_vjp"):
        transform(getattr(getattr(scipy, package), function))(eager.eye(2)[None])


def test_scipys_array_api_mode_is_named_with_a_way_out_that_works():
    code = """if True:
        import eager, scipy.special
        x = eager.ones(2)
        try:
            eager.jit(scipy.special.i0e, strict=True)(x)
        except TypeError as error:
            print(error)
        assert (eager.jit(eager.custom_vjp(scipy.special.i0e, numpy=True))(x) == scipy.special.i0e(x)).all()
    """
    said = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"SCIPY_ARRAY_API": "1"}, text=True)
    assert re.match(r"scipy\.special\.i0e .*custom_vjp\(f, numpy=True\).*unset SCIPY_ARRAY_API", said)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: x.flatten(1), "eager.ops.flatten(x, 1)"),
        (lambda x: x.view(-1, 3), "x.reshape(-1, 3)"),
        (lambda x: x.view((6,)), "x.reshape(6)"),
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: x.argmax(dim=1), "axis="),
        (lambda x: x.mean(1, keepdim=True), "keepdims="),
        (lambda x: x.std(unbiased=False), "ddof="),
    ],
)
def test_a_habit_from_pytorch_is_named_with_its_spelling_here(call, advice):
    with pytest.raises(TypeError, match=f"PyTorch.*{re.escape(advice)}"):
        call(eager.ones((2, 3)))


def test_a_name_that_only_numpy_has_points_to_eager_numpy():
    names = [name for name in np.__all__ if name[0] != "_" and not hasattr(eager, name)]
    assert "cumsum" in names
    for name in names:
        with pytest.raises(AttributeError, match=rf"eager\.numpy\.{name}\b"):
            getattr(eager, name)
    with pytest.raises(AttributeError, match=r"has no attribute 'no_such_name'$"):
        eager.no_such_name  # noqa: B018
