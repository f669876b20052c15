"""Checkpoints of which each rank writes, and reads, its own part."""

import json
import textwrap

import numpy as np
import pytest
from helpers import assert_same, sample
from meshes import LINE, PAIR, PLANE, collectives, every_placement, spread
from mpi_jobs import job
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import eager
from eager import nn
from eager.distributed import Partial, ProcessMesh, Replicate, Shard, shard_tensor
from eager.testing import assert_allclose


@pytest.mark.parametrize("mesh", [None, ProcessMesh(range(3)), ProcessMesh([[0, 1, 2], [3, 4, 5]])], ids=str)
def test_every_placement_loads_on_any_mesh(mesh, tmp_path):
    a = sample((5, 3))
    state = {str(placements): spread(a, PLANE, placements) for placements in every_placement(PLANE, 2)}
    eager.save(tmp_path / "run", state, sharded=True)
    loaded = {}
    assert not collectives(lambda: loaded.update(eager.load(tmp_path / "run", mesh=mesh)))
    assert list(loaded) == list(state)
    for name, x in loaded.items():
        assert_allclose(x, a)
        assert x.process_mesh == (mesh or PLANE)
        kept = state[name].placements
        assert x.placements == (kept if len(x.placements) == 2 else [*filter(Shard.is_shard, kept), Replicate()][:1])


def test_any_dtype_shape_and_nesting_comes_back(tmp_path):
    dtypes = [*"?bBhHiIlLefdFD", "bfloat16"]
    arrays = {each: eager.array(sample((5, 2)) * 9 + 10).astype(each) for each in dtypes}
    others = {"scalar": shard_tensor(2.5, LINE, [Partial()]), "none": shard_tensor(np.ones((0, 2)), LINE, [Shard(0)])}
    others |= {"slice": shard_tensor(np.arange(16), LINE, [Shard(0)])[2:], "dense": eager.arange(3), "number": 1j}
    state = {"cut": {k: shard_tensor(x, LINE, [Shard(0)]) for k, x in arrays.items()}, "empty": {}, **others}
    eager.save(tmp_path, state, sharded=True)
    loaded = eager.load(tmp_path, mesh=PAIR)
    assert list(loaded) == list(state) and loaded["empty"] == {} and loaded["slice"].placements == [Replicate()]
    for name, x in arrays.items():
        assert loaded["cut"][name].dtype == x.dtype and loaded["cut"][name].tolist() == x.tolist()
    for name, x in others.items():
        assert_same(loaded[name], np.asarray(x))


def test_each_block_is_written_once_by_a_rank_that_holds_it(tmp_path):
    net = nn.Dense(3, 5)
    weight = net.weight.numpy().copy()
    net.weight = shard_tensor(net.weight, PLANE, [Replicate(), Shard(0)])
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        assert not collectives(lambda: eager.save(tmp_path, net.state_dict(), sharded=True))
    assert [load_file(file)["weight"].shape for file in sorted(tmp_path.glob("part-*"))] == [(3, 3), (2, 3)]
    assert len(list(tmp_path.iterdir())) == 4
    other = nn.Dense(3, 5)
    other.load_state_dict(eager.load(tmp_path))
    assert_same(other.weight, weight)


def test_what_cannot_be_saved_or_loaded_is_refused_by_name(tmp_path):
    state, folder, single = {"x": shard_tensor(np.arange(8.0), PAIR, [Shard(0)])}, tmp_path / "run", tmp_path / "one"
    eager.save(folder, state, sharded=True)
    eager.save(single, state)
    for call, error, says in [
        (lambda: eager.save(single, state, sharded=True), FileExistsError, "one"),
        (lambda: eager.save(folder, state, sharded=1), TypeError, "True or False"),
        (lambda: eager.save(folder, state, sharded=True, format="paddle"), ValueError, "format cannot"),
        (lambda: eager.load(single, mesh=PAIR), ValueError, "mesh is for"),
        (lambda: eager.load(folder, mesh=[0, 1]), TypeError, "ProcessMesh"),
        (lambda: eager.load(folder / "checkpoint.safetensors"), ValueError, "load its folder"),
        (lambda: eager.grad(lambda x: eager.save(folder, {"x": x}, sharded=True))(state["x"]), TypeError, "gradient"),
    ]:
        with pytest.raises(error, match=says):
            call()
    part = next(folder.glob("part-*"))
    for damage, error, says in [
        (lambda: save_file({"x": np.ones(5)}, part), ValueError, "does not have shape"),
        (lambda: save_file({"x": np.ones(4, "f4")}, part), ValueError, "holds float32"),
        (lambda: part.write_bytes(part.read_bytes()[:-1]), ValueError, "damaged"),
        (part.unlink, FileNotFoundError, part.name),
    ]:
        damage()
        with pytest.raises(error, match=says):
            eager.load(folder)
    with safe_open(folder / "checkpoint.safetensors", "np") as file:
        notes = json.loads(file.metadata()["eager"])
    for change in [
        {"save": "../run"},
        {"sharded": {"x": {}}},
        {"sharded": {"x": {**notes["sharded"]["x"], "cuts": [-2]}}},
    ]:
        save_file({}, folder / "checkpoint.safetensors", {"eager": json.dumps(notes | change)})
        with pytest.raises(ValueError, match="damaged"):
            eager.load(folder)


def test_a_save_spares_an_ordinary_checkpoint_and_clears_away_unfinished_ones(tmp_path, monkeypatch):
    state, manifest = {"x": shard_tensor(np.arange(8.0), PAIR, [Shard(0)])}, tmp_path / "checkpoint.safetensors"
    eager.save(manifest, {"mine": 1})
    with pytest.raises(FileExistsError, match="would be replaced"):
        eager.save(tmp_path, state, sharded=True)
    assert list(eager.load(manifest)) == ["mine"]
    manifest.write_bytes(b"damaged")
    eager.save(tmp_path, state, sharded=True)

    def until_the_disk_is_full(arrays, draft, metadata):
        if "checkpoint" in draft.name:
            raise OSError("full")
        save_file(arrays, draft, metadata)

    monkeypatch.setattr("eager.checkpoints.save_file", until_the_disk_is_full)
    for _ in range(3):
        with pytest.raises(OSError, match="full"):
            eager.save(tmp_path, {"x": -state["x"]}, sharded=True)
    assert len(list(tmp_path.glob("part-*"))) == 4
    assert_same(eager.load(tmp_path)["x"], np.arange(8.0))


@pytest.mark.parametrize("transform", [eager.jit, eager.vmap, lambda f: eager.jit(eager.vmap(f))])
def test_a_transform_gives_way_to_a_save_and_to_local_value(transform, tmp_path):
    a = sample((1, 4))
    for f in [lambda x: eager.save(tmp_path, {"x": x}, sharded=True) or x[..., 2:], lambda x: x.local_value(0)]:
        with pytest.warns(eager.EagerWarning, match="needs a tensor's data"):
            assert_same(transform(f)(shard_tensor(a, PAIR, [Shard(1)])), a[:, 2:])
    assert_same(eager.load(tmp_path)["x"].ravel(), a[0])


def test_a_job_that_is_killed_while_it_saves_leaves_a_checkpoint_for_another_number_of_ranks(tmp_path):
    folder = tmp_path / "run"
    start = f"folder, a = {str(folder)!r}, np.arange(35.0).reshape(7, 5)\n"
    killed = """
        import pathlib
        x = dist.shard_tensor(a, mesh, [Shard(0)])
        eager.save(folder, {"x": x, "step": 1}, sharded=True)
        def replace(draft, target, replace=pathlib.Path.replace):
            if rank == %d and %r in target.name:
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(draft, target)
        pathlib.Path.replace = replace
        eager.save(folder, {"x": -x, "step": 2}, sharded=True)
    """
    for victim in [(1, "part"), (0, "checkpoint")]:
        assert job(start + textwrap.dedent(killed % victim), tmp_path)[0] != 0
        assert_allclose(eager.load(folder), {"x": np.arange(35.0).reshape(7, 5), "step": 1})
    resumed = """
        import pytest
        with eager.profile() as run:
            state = eager.load(folder)
            eager.save(folder, state, sharded=True)
        assert not any(event.name.startswith("all_") for event in run.events)
        assert state["x"].process_mesh == mesh and state["x"].local_value().tolist() == a[3 * rank :][:3].tolist()
        assert len(os.listdir(folder)) == 4
        with pytest.raises(FileNotFoundError, match="must share"):
            eager.save(folder + "-elsewhere" * (rank == 2), state, sharded=True)
        with pytest.raises(ValueError, match="differ"):
            eager.save(folder, {str(rank): x}, sharded=True)
        assert eager.load(folder)["x"].tolist() == a.tolist()
    """
    assert job(start + textwrap.dedent(resumed), tmp_path, 3) == (0, "")
