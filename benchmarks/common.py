"""What the benchmarks share: data, clocks and fresh processes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_files


class Split(NamedTuple):
    train: sparse.csr_matrix
    train_labels: np.ndarray
    test: sparse.csr_matrix
    test_labels: np.ndarray


Part = Callable[[Path], None]
PUBLISHED = {"vocabulary": "infinite", "refine": False}


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("data", type=Path, help="the data folder; see docs/results.md")
    return result


def run_parts(description: str | None, parts: dict[str, Part]) -> None:
    """Run all parts on the data folder, or the one part that ``--only`` names."""
    options = parser(description)
    options.add_argument("--only", choices=parts)
    arguments = options.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.data)


def split_files(folder: Path) -> list[Path]:
    return [folder / f"{part}.svmlight.gz" for part in ("train", "test")]


def load_split(folder: Path) -> Split:
    """Plain matrices of one width, which every peer accepts."""
    split = Split(*load_svmlight_files(split_files(folder), zero_based=False))
    for matrix in (split.train, split.test):
        # LinearSVC refuses 64-bit indices.
        matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
    return split


def agreement(scores: Any, exact: np.ndarray) -> str:
    """How near a scorer's padded output is to the float64 scores."""
    found = np.asarray(scores)[: len(exact), : exact.shape[1]]
    same = (found.argmax(1) == exact.argmax(1)).mean()
    return f"the same class on {same:.3%}, and an error of at most {abs(found - exact).max():.1e}"


def seconds(work: Callable[[], Any]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def race(rounds: int, **entrants: Callable[[], Any]) -> dict[str, float]:
    """The median warm time of each. They take turns, so that a slow spell hits them alike."""
    times = [[seconds(work) for work in entrants.values()] for _ in range(rounds + 1)]
    return dict(zip(entrants, np.median(times[1:], axis=0).tolist(), strict=True))


def in_new_process(*arguments: Any, cache: str | None = None, **variables: str) -> dict[str, Any]:
    """The JSON that Python prints for these arguments, with ``wall`` seconds and ``peak`` GB.

    JAX's compilation cache is empty unless one is given. ``variables`` join the environment.
    """
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as output:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache or empty} | variables
        start = perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=output, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall = perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        output.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        return json.load(output) | {"wall": wall, "peak": peak}
