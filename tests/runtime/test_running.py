"""The compiled loops from a read-only installation, from several threads, and interrupted."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.saved_models import COUNTS, FITS, answers

import jaxcount as jc
from jaxcount.clustering import document_gibbs
from jaxcount.runtime import threads
from jaxcount.topics import collapsed_sampler

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")

CALL = """
import logging, numpy
from jaxcount.topics.loops import topic_sums
logging.basicConfig(level="INFO")
cells = numpy.zeros(2)
topic_sums.count_cells(numpy.uint32([0, 3]), numpy.uint32([0, 1, 0]), numpy.zeros(2), cells)
print(topic_sums.__file__, cells)
"""


@pytest.mark.slow
def test_a_read_only_installation_keeps_its_loops_elsewhere_or_nowhere(tmp_path):
    package = tmp_path / "jaxcount"
    shutil.copytree(Path(jc.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not stop a superuser, but a file where a folder is wanted does.
    blocked = package / "runtime" / "__pycache__"
    blocked.touch()

    def compiles(home):
        variables = {name: x for name, x in os.environ.items() if "CACHE" not in name}
        variables |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(home))
        command = [sys.executable, "-c", CALL]
        result = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, env=variables
        )
        assert result.stdout == f"{package / 'topics/loops/topic_sums.py'} [2. 1.]\n", result.stderr
        return "Compiling" in result.stderr

    assert [compiles(home) for home in (blocked, tmp_path, tmp_path)] == [True, True, False]
    with (package / "numerics/loops/special_functions.py").open("a") as file:
        file.write("# An upgrade may change only a helper, in another folder than the loop.\n")
    assert compiles(tmp_path)


def test_fits_in_several_threads_equal_those_made_in_turn():
    def fit(name):
        return answers(name, FITS[name]())

    names = ["posterior", "classifier", "topics", "clusters"] * 2
    with ThreadPoolExecutor(len(names)) as pool:
        for name, found in zip(names, list(pool.map(fit, names)), strict=True):
            np.testing.assert_array_equal(found, fit(name))


@pytest.mark.parametrize(
    ("model", "module", "name"),
    [
        (partial(jc.TopicModel, smoothing=0.05), collapsed_sampler.token_loops, "sweep"),
        (jc.Clustering, document_gibbs, "reseat"),
    ],
)
def test_a_loop_gives_up_as_soon_as_its_fit_is_interrupted(model, module, name, monkeypatch):
    loop = getattr(module, name)
    unchanged = []

    def interrupted(*arguments):
        labels = arguments[3][0]
        before = labels.copy()
        threads.stop_flag()[0] = True
        result = loop(*arguments)
        unchanged.append((labels == before).all())
        return result

    monkeypatch.setattr(module, name, interrupted)
    with pytest.raises(CancelledError):
        model(num_chains=1, random_state=0).fit(COUNTS)
    assert unchanged == [True]


def test_a_team_takes_no_further_task_once_its_fit_is_interrupted():
    done = []

    def fit(_):
        flag = threads.stop_flag()
        threads.Team(1).run(lambda task, _: (done.append(task), flag.fill(task == 2)), range(9))

    with pytest.raises(CancelledError):
        list(threads.parallel_map(fit, [0]))
    assert done == [0, 1, 2]


def test_an_interrupted_caller_stops_its_threads():
    flags = []
    results = threads.parallel_map(lambda _: flags.append(threads.stop_flag()), range(2))
    next(results)
    assert not flags[0][0]
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    assert flags[0][0]
    assert not threads.stop_flag()[0]
