"""`make gpu`, with stand-ins for its two long steps."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["make", "timeout"])), reason="needs GNU tools"
)


def make_gpu(python, results):
    line = ["make", "gpu", f"PYTHON={python}", f"RESULTS={results}"]
    environment = {"PATH": os.environ["PATH"], "JAX_PLATFORMS": "cpu"}
    return subprocess.run(line, cwd=ROOT, env=environment, capture_output=True)


@pytest.mark.parametrize("failing", ["", "benchmarks/accelerator.py", "-m"])
def test_both_steps_are_recorded_and_either_can_fail_it(tmp_path, failing):
    python = tmp_path / "python"
    results = tmp_path / "results"
    python.write_text(f'#!/bin/sh\necho "ran $*"\ntest "$1" != "{failing}"\n')
    python.chmod(0o755)
    child = make_gpu(python, results)
    benchmark, tests = results.read_text().splitlines()
    assert (child.returncode != 0) == bool(failing)
    assert benchmark == "ran benchmarks/accelerator.py"
    files = [word for word in tests.split() if word.startswith("tests/")]
    assert files
    assert all((ROOT / name).exists() for name in files)


@pytest.mark.slow
def test_it_fails_at_once_without_a_gpu(tmp_path):
    child = make_gpu(sys.executable, tmp_path / "results")
    assert child.returncode
    assert b"gpu" in child.stderr
    assert not (tmp_path / "results").exists()
