"""Several CPU devices, and two processes over loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from io import StringIO
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from support.saved_models import COUNTS, LABELS, NEW, answers, stop_at

import jaxcount as jc
from jaxcount.storage.archive import read_archive

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("cpu"),
    pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning"),
]


def devices(number):
    return jc.spread_over(jax.devices("cpu")[:number])


def test_chains_on_a_mesh_are_those_of_one_device():
    def fit():
        return jc.fit(COUNTS, num_chains=4, num_warmup=5, num_samples=5).samples

    with devices(3):
        spread = fit()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), spread, fit())


def test_classes_and_their_scores_on_a_mesh_are_those_of_one_device(monkeypatch):
    monkeypatch.setattr("jaxcount.counts.groups._MIN_SHARD_WORK", 1)
    monkeypatch.setattr("jaxcount.classification.device_scoring._ROWS_ON_CPU", 4)
    model = jc.NaiveBayes(refine=False, num_chains=2, random_state=0)
    expected = model.fit(COUNTS, LABELS).predict_joint_log_proba(COUNTS)
    with jc.spread_over(jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"))):
        found = model.fit(COUNTS, LABELS).predict_joint_log_proba(COUNTS)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_a_topic_model_on_a_mesh_resumes_there_and_nowhere_else(tmp_path):
    model = jc.TopicModel(
        smoothing=0.05, truncation=16, num_sweeps=200, num_chains=2, random_state=0
    )
    path = tmp_path / "run"
    with devices(3):
        unbroken = answers("topics", model.fit(COUNTS))
        with pytest.raises(KeyboardInterrupt):
            model.fit(COUNTS, checkpoint=path, progress=stop_at(1))
        np.testing.assert_array_equal(
            answers("topics", model.fit(COUNTS, checkpoint=path)), unbroken
        )
    assert model.transform(NEW).shape == (3, model.n_topics_)
    with pytest.raises(ValueError, match="num_devices=3, and not 1"):
        model.fit(COUNTS, checkpoint=path)


def test_what_is_not_a_device_is_refused():
    with pytest.raises(ValueError, match="a mesh or a list"), jc.spread_over(2):
        pass


@pytest.fixture
def launch(run, tmp_path):
    """Start two processes of a command, in the empty folder."""
    children = []

    def start(command):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
        line = f"-m jaxcount --coordinator 127.0.0.1:{port} --num-processes 2 --process-id {{}} "
        line += command
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        children.extend(
            subprocess.Popen([sys.executable, *line.format(i).split()], env=environment, **pipes)
            for i in (0, 1)
        )
        return children[-2:]

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(rng.gamma(0.5, 2, (2, 20))[np.arange(300) % 2])).add_prefix(
        "w"
    )
    table.assign(label=np.arange(300) % 2).to_csv("a.csv", index=False)
    yield start
    for child in children:
        child.kill()
        child.communicate()


def printed_by(children):
    outputs = [child.communicate(timeout=600) for child in children]
    assert [child.returncode for child in children] == [0, 0], outputs
    assert outputs[1][0] == ""
    return outputs[0][0]


def test_two_processes_classify_and_predict_as_one_does(run, launch):
    command = "classify a.csv a.csv --no-refine --num-warmup 10 --json"
    two = json.loads(printed_by(launch(f"{command} --save model")))
    one = json.loads(run(command).stdout)
    assert (two["predictions"], two["log_loss"]) == (
        one["predictions"],
        pytest.approx(one["log_loss"]),
    )
    command = "predict model a.csv --probabilities --batch-size 10"
    two, one = (
        pd.read_csv(StringIO(x)) for x in (printed_by(launch(command)), run(command).stdout)
    )
    assert two.row.tolist() == list(range(300))
    pd.testing.assert_frame_equal(two, one)


def test_when_one_process_dies_the_other_stops_and_the_run_resumes(run, launch):
    settings = {"smoothing": 0.05, "truncation": 8, "num_sweeps": 300}
    lines = [f"{key} = {json.dumps(x)}" for key, x in settings.items()]
    Path("a.toml").write_text(
        "\n".join(['command = "topics"', 'data = "a.csv"', "pictures = false", *lines])
    )
    checkpoint = Path("out/unfinished/1/fit")
    first, second = launch("run a.toml --output out")
    while first.poll() is None and not (
        checkpoint.exists() and read_archive(checkpoint, "checkpoint", {})["state"]
    ):
        time.sleep(0.01)
    second.kill()
    assert "Error: " in first.communicate(timeout=600)[1]
    assert first.returncode == 1

    printed_by(launch("run a.toml --output out"))
    with devices(2):
        unbroken = jc.TopicModel(random_state=0, **settings).fit(jc.read_counts("a.csv"))
    np.testing.assert_allclose(
        jc.load("out/model.jaxcount").components_, unbroken.components_, rtol=1e-6
    )


def test_sigterm_stops_a_distributed_run(launch):
    children = launch("topics a.csv --sampler blocked --num-sweeps 1000000 --checkpoint kept")
    while children[0].poll() is None and not any(Path("kept").glob("*")):
        time.sleep(0.01)
    for child in children:
        child.terminate()
    assert [child.wait(timeout=600) for child in children] == [-signal.SIGTERM] * 2
