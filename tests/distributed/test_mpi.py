"""Real MPI jobs on this machine, each with a time limit."""

import os
import re
import subprocess
import sys
import textwrap

import pytest
from helpers import run_script
from mpi_jobs import MPIEXEC, SETTINGS, START, job, mpiexec
from places import ROOT


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.full)])
def test_the_tests_of_one_process_pass_on_every_rank(ranks, full):
    # The ranks would race to remove old temporary folders.
    options = ["-m", "pytest", "-qx", "--tb=short", "-p", "no:cacheprovider", "-o", "tmp_path_retention_count=9999"]
    options += ["--full"] * full
    files = [f"tests/distributed/test_{name}.py" for name in ("placements", "sharded", "sharded_programs")]
    status, output = mpiexec(ranks, *options, *files, timeout=3000 if full else 400)
    assert status == 0 and output.count(" passed") == ranks, output


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.sampled(2))])
@pytest.mark.parametrize(
    ("failure", "says"),
    [
        ("raise KeyError('lost')", ["Rank 1 failed", "in fail", "KeyError: 'lost'"]),
        ("sys.exit(0)", ["Rank 1 exited with status 0", "in fail"]),
        ("sys.exit(3)", ["Rank 1 exited with status 3", "in fail"]),
        ("raise SystemExit", ["Rank 1 exited"]),
        ("from mpi4py import MPI; MPI.Finalize(); sys.exit(0)", ["Rank 1 exited"]),
        ("print(x)", ["every rank must run the same operations"]),
        ("os._exit(0)", ["Rank 1 exited with status 0", "in fail"]),
        ("os.kill(os.getpid(), signal.SIGKILL)", []),
    ],
)
def test_a_rank_that_fails_or_leaves_ends_the_job(ranks, failure, says, tmp_path):
    source = f"""
        def fail():
            {failure}

        x.sum()
        if rank == 1:
            fail()
        total = x.sum()
        print("survived")
    """
    status, output = job(source, tmp_path, ranks)
    assert status != 0 and "survived" not in output and all(text in output for text in says), output


def test_ranks_may_finish_at_different_times_and_start_children(tmp_path):
    source = """
        import subprocess, time

        loss = x.mean()
        try:
            sys.exit(2)
        except SystemExit:
            pass
        if rank == 0:
            time.sleep(6)
            child = "import eager.distributed as d; print('child of', d.get_world_size())"
            subprocess.run([sys.executable, "-c", child], check=True)
            print("loss", loss)
    """
    assert job(source, tmp_path) == (0, "child of 1\nloss 3.5\n")


def test_layers_made_before_the_first_sharded_tensor_agree_and_a_seed_is_kept(tmp_path):
    source = """
        import eager
        {prelude}
        from eager import distributed as dist
        draws = dist.dtensor_from_local(eager.random.random(1), dist.ProcessMesh([0, 1]), [dist.Shard(0)]).tolist()
        assert len(set(draws)) == {distinct}
    """
    for prelude, distinct in [("eager.random", 1), ("import os; eager.random.seed(os.getpid())", 2)]:
        status, output = mpiexec(
            2, "-c", textwrap.dedent(source).format(prelude=prelude, distinct=distinct), timeout=30
        )
        assert status == 0, output


def test_reductions_that_overflow_give_numpys_results_in_every_dtype(tmp_path):
    source = """
        UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
        for dtype in map(np.dtype, "?bBhHiIlLefd"):
            # Long enough for an MPI's vector loops. Random bits overflow, and hold NaNs.
            bits = np.random.default_rng(0).integers(2 if dtype == bool else 256, size=(2, 8192), dtype=np.uint8)
            pieces = bits.view(dtype)
            for kind, ufunc in UFUNCS.items():
                for placement in (Replicate(), Shard(0)):
                    pending = dist.dtensor_from_local(pieces[rank], mesh, [Partial(kind)])
                    with np.errstate(all="ignore"):
                        expected = ufunc(*pieces)
                    found = dist.reshard(pending, mesh, [placement]).numpy()
                    np.testing.assert_array_equal(found, expected, f"{kind} to {placement}", strict=True)
    """
    assert job(source, tmp_path) == (0, "")


def test_exits_can_be_pickled_and_sent_to_workers(tmp_path):
    source = """
        import copy, pickle, subprocess

        try:
            sys.exit(3)
        except SystemExit as error:
            assert [each.code for each in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error))] == [3, 3]
        for leave in (sys.exit, os._exit):
            worker = "import pickle, sys; pickle.load(sys.stdin.buffer)(5)"
            assert subprocess.run([sys.executable, "-c", worker], input=pickle.dumps(leave)).returncode == 5
    """
    assert job(source, tmp_path) == (0, "")


def test_ranks_that_reach_their_launcher_by_a_port_join_the_job():
    if "HYDRA" not in subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout:
        pytest.skip("only MPICH's launcher has this option")
    source = f"{START}assert (dist.get_world_size(), x.local_value()[0]) == (2, 4 * rank)"
    assert mpiexec(2, "-c", source, timeout=30, options=["-pmi-port"]) == (0, "")


def test_a_program_that_started_mpi_itself_is_in_the_job_whatever_its_launcher():
    forget = "[os.environ.pop(name) for name in list(os.environ) if name.startswith(('PMI', 'OMPI'))]"
    source = f"import os, mpi4py.MPI; {forget}{START}assert dist.get_world_size() == 2"
    assert mpiexec(2, "-c", source, timeout=30) == (0, "")


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4", "srun --mpi=pmix"),
        ("SLURM_PROCID=3 SLURM_NTASKS=4", "srun --mpi=pmix"),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", "that MPI's own `mpiexec`"),
        pytest.param("SLURM_PROCID=0 SLURM_NTASKS=4", None, id="a batch script"),
        pytest.param("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1", None, id="a step of one task"),
        pytest.param("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1", None, id="a terminal"),
    ],
)
def test_a_process_that_cannot_reach_its_fellows_says_so_when_asked_its_rank(variables, advice):
    source = """
        import warnings
        with warnings.catch_warnings(record=True, action="always") as caught:
            from eager import distributed as dist
            assert (dist.get_rank(), dist.get_world_size()) == (0, 1)
        for each in caught:
            print(each.filename, each.category.__name__, each.message)
    """
    settings = dict(each.split("=") for each in variables.split())
    lines = run_script(source, env={**os.environ, **SETTINGS, **settings}).splitlines()
    assert len(lines) == (2 if advice else 0)
    assert all(line.startswith("<string> EagerWarning") and advice in line for line in lines)


@pytest.mark.full
@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 16 << 30, reason="needs 16 GB")
def test_messages_past_2_gib_arrive(tmp_path):
    source = """
        size = 2**31 + 5
        big = dist.dtensor_from_fn(eager.zeros, mesh, [Shard(0)], (1, size), np.int8)
        big[0, -1] = 7
        whole = dist.reshard(big, mesh, [Replicate()]).local_value()
        assert whole[0, -2:].tolist() == [0, 7]
        del big
        total = dist.reshard(dist.dtensor_from_local(whole, mesh, [Partial()]), mesh, [Replicate()])
        assert total.local_value()[0, -2:].tolist() == [0, 14]
    """
    assert job(source, tmp_path, timeout=200) == (0, "")


def test_mpi4py_is_imported_only_under_a_launcher_and_named_if_it_is_missing():
    run_script("import sys, eager.distributed; assert 'mpi4py' not in sys.modules")
    source = """
        import sys, pytest
        sys.modules["mpi4py"] = None
        with pytest.raises(ImportError, match="`mpi` extra"):
            import eager.distributed
    """
    run_script(source, env={**os.environ, "PMI_RANK": "0"})


def test_the_example_matches_the_unsharded_losses_with_and_without_mpi():
    example = "examples/parallel_digits.py"
    alone = subprocess.run([sys.executable, example], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert len(alone.splitlines()) == 4 and "gather" not in alone
    assert float(re.findall(r"accuracy ([\d.]+)%", alone)[0]) > 85
    assert mpiexec(4, example, timeout=120) == (0, alone)
