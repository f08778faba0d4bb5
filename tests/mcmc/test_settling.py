"""A run whose length is left open goes on until its chains settle."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest
from support.processes import COUNTS
from support.saved_models import TABLE, stop_at

import jaxcount as jc
from jaxcount.clustering import cluster_chains
from jaxcount.inference import fitting
from jaxcount.mcmc.diagnostics import unsettled
from jaxcount.mcmc.runner import Chain, joined, run_until_settled
from jaxcount.mcmc.schedules import Schedule
from jaxcount.storage import checkpoints
from jaxcount.storage.archive import read_archive, write_archive
from jaxcount.topics import topic_chains, topic_model


@pytest.fixture(autouse=True)
def _written_at_every_step(monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)


class Height(NamedTuple):
    value: np.ndarray


class Climber(Chain):
    """It rises by one in each sweep, up to its top."""

    def __init__(self, top):
        self.top = top
        self.height = 0

    def advance(self, step):
        self.height = min(self.height + step.stop - step.start, self.top)
        return Height(np.array([self.height]))


def climbed(top, num_sweeps=None, num_warmup=None):
    """The sweeps at which the kept draws were made."""

    def gather(blocks, steps):
        is_kept = [step.kept for step in steps]
        return joined(blocks).value[:, is_kept], [step.stop for step in steps if step.kept]

    return run_until_settled(
        [Climber(top)],
        Schedule.of_sweeps(1, num_sweeps, num_warmup, 5, usual_sweeps=100),
        None,
        None,
        gather=gather,
        unsettled=lambda result: unsettled(result[0], "height", drift=0.1, spread=0.1),
    )[1]


@pytest.mark.parametrize(
    ("top", "first", "last"), [(40, 55, 100), (150, 205, 300), (400, 505, 700)]
)
def test_a_run_stops_after_the_first_round_that_settles(top, first, last):
    assert climbed(top) == list(range(first, last + 1, 5))


def test_a_run_that_never_settles_stops_at_its_budget():
    with pytest.warns(jc.ConvergenceWarning, match="still rising.*stops after 1,500 sweeps"):
        assert climbed(np.inf)[-1] == 1_500


@pytest.mark.parametrize(
    ("lengths", "last"),
    [({"num_sweeps": 100}, 100), ({"num_warmup": 20}, 100), ({"num_warmup": 150}, 300)],
)
def test_a_length_that_is_given_is_kept(lengths, last):
    with pytest.warns(jc.ConvergenceWarning, match="still rising"):
        assert climbed(np.inf, **lengths)[-1] == last


def test_a_fit_that_settles_at_once_is_that_of_the_usual_length():
    done = []
    found = jc.fit(COUNTS, progress=lambda *x: done.append(x))
    usual = jc.fit(COUNTS, num_warmup=500, num_samples=500)
    np.testing.assert_array_equal(found.samples["probs"], usual.samples["probs"])
    assert done[-1] == (1_000, 1_000)


def test_a_slow_kernel_goes_on_until_its_chains_agree():
    counts = np.random.default_rng(0).poisson(np.linspace(0.1, 8, 30), (6, 30))
    with pytest.warns(jc.ConvergenceWarning, match="chains disagree"):
        jc.fit(counts, kernel="published", num_warmup=500)
    posterior = jc.fit(counts, kernel="published")
    assert posterior.samples["mass"].shape == (4, 500)
    assert posterior.summary().r_hat.max() < 1.05


@pytest.fixture
def _first_draws_disagree(monkeypatch):
    """The draws of the usual length are taken to disagree, and any others to agree."""
    first = jc.fit(COUNTS, num_warmup=500).samples["mass"]
    monkeypatch.setattr(
        fitting, "disagreement", lambda x: "No" if np.array_equal(x["mass"], first) else None
    )


@pytest.mark.usefixtures("_first_draws_disagree")
def test_a_fit_resumes_exactly_through_a_later_round(tmp_path):
    steps = []
    path = tmp_path / "run"
    unbroken = jc.fit(COUNTS, progress=lambda done, total: steps.append(done))
    longer = jc.fit(COUNTS, num_warmup=2_000, thinning=2)
    np.testing.assert_array_equal(unbroken.samples["probs"], longer.samples["probs"])
    for _ in steps:
        with pytest.raises(KeyboardInterrupt):
            jc.fit(COUNTS, checkpoint=path, progress=stop_at(1))
    resumed = jc.fit(COUNTS, checkpoint=path, progress=stop_at(1))
    np.testing.assert_array_equal(resumed.samples["probs"], unbroken.samples["probs"])
    with pytest.raises(ValueError, match="a budget of 15,000 sweeps, and not 1,000"):
        jc.fit(COUNTS, num_warmup=500, checkpoint=path)


def test_a_checkpoint_from_before_there_were_budgets_resumes_under_either_call(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        jc.fit(COUNTS, num_warmup=500, checkpoint=tmp_path / "a", progress=stop_at(1))
    saved = read_archive(tmp_path / "a", "checkpoint", {})
    del saved["settings"]["budget"]
    write_archive(tmp_path / "a", "checkpoint", saved, {}, compress=False)
    shutil.copy(tmp_path / "a", tmp_path / "b")
    expected = jc.fit(COUNTS).samples["mass"]
    for name, lengths in ("a", {}), ("b", {"num_warmup": 500}):
        resumed = jc.fit(COUNTS, checkpoint=tmp_path / name, **lengths)
        np.testing.assert_array_equal(resumed.samples["mass"], expected)


def test_topics_that_are_still_dying_out_go_on(monkeypatch):
    monkeypatch.setattr(topic_model, "_USUAL_SWEEPS", 40)
    counts = np.random.default_rng(0).poisson(np.kron(np.eye(12), np.full((8, 10), 3.0)))
    options = {"smoothing": 0.05, "thinning": 2, "initial_topics": 1_000, "random_state": 0}
    with pytest.warns(jc.ConvergenceWarning, match="still"):
        short = jc.TopicModel(num_sweeps=40, **options).fit(counts)
    model = jc.TopicModel(**options).fit(counts)
    assert model.trace_.num_topics[:20].tolist() == short.trace_.num_topics.tolist()
    assert 12 <= model.n_topics_ < short.n_topics_


def read(model):
    return model.draws_ if isinstance(model, jc.Clustering) else model.components_


ESTIMATORS = {
    "clusters": lambda **x: jc.Clustering(num_chains=2, random_state=0, **x),
    "topics": lambda **x: jc.TopicModel(random_state=0, **x),
}


@pytest.mark.parametrize(("kind", "usual"), [("clusters", 100), ("topics", 200)])
def test_an_estimator_that_settles_at_once_is_that_of_the_usual_length(kind, usual):
    found, expected = (ESTIMATORS[kind](num_sweeps=x).fit(TABLE) for x in (None, usual))
    np.testing.assert_array_equal(read(found), read(expected))
    assert found.trace_.equals(expected.trace_)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_estimator_keeps_only_its_last_round_and_resumes_in_it(kind, monkeypatch, tmp_path):
    def clusters(kept, _):
        return "No" if kept.labels.shape[1] == 10 else None

    def topics(trace, _):
        return "No" if trace.sweep.max() == 100 else None

    monkeypatch.setattr(cluster_chains, "unsettled_clusters", clusters)
    monkeypatch.setattr(topic_chains, "_unsettled_topics", topics)
    monkeypatch.setattr(topic_model, "_SWEEPS_AFTER_SEARCH", 100)
    unbroken = ESTIMATORS[kind](thinning=5).fit(TABLE)
    trace = unbroken.trace_.query("chain == 0")
    assert trace.sweep[~trace.warmup].tolist() == list(range(205, 301, 5))
    if kind == "clusters":
        assert unbroken.draws_.shape == (2, 20, len(TABLE))
        betas = trace.set_index("sweep").filter(like="cluster_beta").squeeze()
        assert betas.loc[105:150].nunique() > 1
        assert betas.loc[155:].nunique() == 1
    path = tmp_path / "run"
    for calls in 15, 5, 1, 14, 15:  # in the first round, at its end, and in the second
        with pytest.raises(KeyboardInterrupt):
            ESTIMATORS[kind](thinning=5).fit(TABLE, checkpoint=path, progress=stop_at(calls))
    resumed = ESTIMATORS[kind](thinning=5).fit(TABLE, checkpoint=path)
    np.testing.assert_allclose(read(resumed), read(unbroken))
