"""Cores and GPUs that other processes also use. The GPUs are mocks."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import joblib
import pytest

from jaxcount.cli import launch
from jaxcount.runtime import threads

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
EIGHT = "0,1,2,3,4,5,6,7"


@pytest.mark.parametrize(
    ("visible", "tasks", "task", "others", "expected"),
    [
        (EIGHT, "1(x4)", 0, {}, list(range(8))),
        (EIGHT, "8(x4)", 5, {}, [5]),
        (EIGHT, "8(x2),2", 1, {}, [4, 5, 6, 7]),
        ("GPU-5d2c", "8(x4)", 5, {}, [0]),
        ("2,3", "2(x4)", 1, {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        (EIGHT, "1(x4)", 0, {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
        ("", "1(x4)", 0, {}, None),
    ],
)
def test_slurm_tasks_divide_the_gpus_of_their_node(visible, tasks, task, others, expected):
    environment = {"CUDA_VISIBLE_DEVICES": visible, "SLURM_STEP_TASKS_PER_NODE": tasks}
    environment |= {"SLURM_NODEID": "2", "SLURM_LOCALID": str(task)}
    assert launch._gpus_of_task(environment | others) == expected


@pytest.mark.parametrize(
    ("limit", "expected"), [("", 6), ("2", 2), ("3,1", 3), ("64", 6), ("0", 6)]
)
def test_threads_keep_within_the_quota_and_the_limit(monkeypatch, limit, expected):
    monkeypatch.setattr(threads, "_cores_within_quota", lambda: 6)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert threads.num_cores() == expected


@pytest.mark.slow
def test_a_joblib_worker_takes_its_share_of_cores_and_reserves_no_gpu_memory(monkeypatch):
    def work():
        from jax._src import xla_bridge

        import jaxcount as jc

        start = xla_bridge._init_backend
        settings = []
        xla_bridge._init_backend = lambda x: settings.append(os.getenv(PREALLOCATE)) or start(x)
        jc.NaiveBayes("nbp", refine=False).fit([[3, 0], [0, 2]], ["a", "b"])
        return set(settings), threads.num_cores()

    monkeypatch.delenv(PREALLOCATE, raising=False)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(work)()]) == [({"false"}, 1)]


def test_a_command_reserves_no_gpu_memory_and_keeps_a_cpu(run, monkeypatch):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    Path("a.csv").write_text("a,b\n1,2\n")
    before = jax.config.jax_platforms
    jax.config.update("jax_platforms", "cuda")
    try:
        assert run("inspect a.csv").exit_code == 0
        assert (jax.config.jax_platforms, os.environ[PREALLOCATE]) == ("cuda,cpu", "false")
    finally:
        jax.config.update("jax_platforms", before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "starts"),
    [("inspect", False), ("discover", False), ("cluster", False), ("fit", True)],
)
def test_only_commands_that_need_jax_start_its_back_end(tmp_path, command, starts):
    (tmp_path / "a.csv").write_text("a,b,c,d\n1,2,0,0\n0,5,1,0\n3,1,0,1\n0,4,0,0\n")
    line = [sys.executable, "-m", "jaxcount", command, tmp_path / "a.csv"]
    child = subprocess.run(line, env=os.environ | {"JAX_PLATFORMS": "absent"}, capture_output=True)
    assert (child.returncode != 0, b"'absent'" in child.stderr) == (starts, starts), child.stderr
