import json
import shutil
from functools import cache

import numpy as np
import pytest
from support.saved_models import (
    COUNTS,
    FIRST_FORMAT,
    FITS,
    FOLDER,
    LABELS,
    STOPS,
    VARIED,
    answers,
    checkpoint_name,
    stop_at,
)

import jaxcount as jc
from jaxcount.classification import learning
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.inference.estimation import sampler_for
from jaxcount.inference.marginal import as_draw
from jaxcount.mcmc import jax_chains
from jaxcount.processes.process import PROCESSES as REGISTRY
from jaxcount.storage import checkpoints
from jaxcount.storage.archive import FORMAT_VERSION
from jaxcount.topics import topic_chains as topic_fitting

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _written_at_every_step(monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)


def topics(**settings):
    def fit(**options):
        model = jc.TopicModel("gnbp", num_sweeps=60, num_chains=2, random_state=1, **settings)
        return model.fit(COUNTS, heldout=COUNTS, **options)

    return fit


RUNS = {
    "posterior": ("posterior", lambda **x: jc.fit(COUNTS, num_warmup=600, num_samples=1100, **x)),
    "classifier": (
        "classifier",
        lambda **x: jc.NaiveBayes(num_samples=1100, random_state=0).fit(COUNTS, LABELS, **x),
    ),
    "collapsed": ("topics", topics(sampler="collapsed", smoothing="infer")),
    "blocked": ("topics", topics(sampler="blocked", smoothing=0.05, truncation=32)),
    "default topics": ("topics", topics()),
    "clusters": ("clusters", FITS["clusters"]),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_interrupted_at_every_step_ends_as_an_unbroken_one(tmp_path, name):
    kind, fit = RUNS[name]
    steps = []
    path = tmp_path / "run"
    unbroken = fit(progress=lambda done, total: steps.append(done))
    for _ in range(4 if kind != "topics" else 5):
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint=path, progress=stop_at(1))
    rest = []
    resumed = fit(checkpoint=path, progress=lambda done, total: rest.append(done))
    assert rest == steps[4 if kind != "topics" else 5 :]
    np.testing.assert_array_equal(answers(kind, resumed), answers(kind, unbroken))
    assert getattr(resumed, "heldout_perplexity_", 0) == getattr(unbroken, "heldout_perplexity_", 0)


def test_a_fresh_seed_is_remembered(tmp_path):
    model = jc.Clustering(num_sweeps=20, num_chains=2)
    with pytest.raises(KeyboardInterrupt):
        model.fit(COUNTS, checkpoint=tmp_path / "a", progress=stop_at(1))
    shutil.copy(tmp_path / "a", tmp_path / "b")
    first, second = (answers("clusters", model.fit(COUNTS, checkpoint=tmp_path / x)) for x in "ab")
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("counts", "labels", "settings", "message"),
    [
        (COUNTS[::-1], LABELS, {}, "other data"),
        (COUNTS, LABELS[::-1], {}, "other data"),
        (COUNTS, LABELS, {"num_warmup": 7}, "num_warmup=100, and not 7"),
        (COUNTS, LABELS, {"process": "bnbp"}, "process='gnbp', and not 'bnbp'"),
        (COUNTS, LABELS, {"random_state": 1}, "another random_state"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(tmp_path, counts, labels, settings, message):
    path = tmp_path / "run"
    FITS["classifier"](checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        jc.NaiveBayes(**{"random_state": 0} | settings).fit(counts, labels, checkpoint=path)
    assert path.read_bytes() == before


def test_another_file_is_never_overwritten(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a checkpoint"):
        FITS["posterior"](checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def stored(version, name, stop, folder):
    return shutil.copy(FOLDER / f"format-{version}" / checkpoint_name(name, stop), folder)


every_format = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@pytest.mark.usefixtures("cpu")
@every_format
@pytest.mark.parametrize("name", [name for name in STOPS if name in VARIED])
def test_a_finished_checkpoint_of_every_format_gives_its_answers(
    tmp_path, monkeypatch, version, name
):
    expected = json.loads((FOLDER / f"format-{version}" / "answers.json").read_text())[name]
    if version < 3:  # whose answers for these few rows were not shrunk
        monkeypatch.setattr(learning, "shrinkage", lambda *_: 1.0)
    if version == 1:  # whose answers came before this correction
        monkeypatch.setattr(SeenFeatures, "unmeasured", lambda _, rows: np.zeros(rows.nnz, bool))
    model = FITS[name](checkpoint=stored(version, name, STOPS[name][-1], tmp_path))
    # A checkpoint holds no refinement, and a new descent may stop a little elsewhere.
    tolerance = 1e-3 if getattr(model, "refine", False) else 1e-5
    np.testing.assert_allclose(answers(name, model), expected, rtol=tolerance, atol=1e-6)


@cache
def unbroken_progress(name):
    steps = []
    FITS[name](progress=lambda done, total: steps.append(done))
    return steps


@pytest.mark.usefixtures("cpu")
@every_format
@pytest.mark.parametrize(
    ("name", "stop"),
    [(name, stop) for name in STOPS for stop in STOPS[name][: -(name in VARIED) or None]],
)
def test_an_unfinished_checkpoint_goes_on_from_its_own_sweep(tmp_path, version, name, stop):
    if version < FIRST_FORMAT[name]:
        pytest.skip("This kind of model came after that format.")
    path = stored(version, name, stop, tmp_path)
    rest = []
    model = FITS[name](checkpoint=path, progress=lambda done, total: rest.append(done))
    assert rest == unbroken_progress(name)[stop:]
    assert np.isfinite(answers(name, model)).all()


def spy_on_restore(monkeypatch, owner, look):
    seen = []
    restore = owner.restore

    def spy(chain, dumped):
        draws = restore(chain, dumped)
        seen.append(look(chain, draws))
        return draws

    monkeypatch.setattr(owner, "restore", spy)
    return seen


@pytest.mark.usefixtures("cpu")
@every_format
@pytest.mark.parametrize("name", [name for name in STOPS if name.startswith("posterior_")])
def test_a_restored_chain_stands_at_its_last_draw(tmp_path, monkeypatch, version, name):
    restored = spy_on_restore(monkeypatch, jax_chains._JaxChain, lambda task, _: task.chain.state)
    samples = FITS[name](checkpoint=stored(version, name, STOPS[name][-1], tmp_path)).samples
    _, process, kernel = name.split("_")
    sampler = sampler_for(REGISTRY[process], kernel)
    assert len(restored) == 2
    for chain, state in enumerate(restored):
        draws = [state.draw]
        if kernel == "collapsed":
            draws.append(as_draw(*state.draw[:3], state.unconstrained_rows))
        for draw in draws:
            for key, value in sampler.parameters(draw, 15).named().items():
                np.testing.assert_allclose(value, samples[key][chain, -1], rtol=1e-12)


@pytest.mark.usefixtures("cpu")
@every_format
@pytest.mark.parametrize("name", [name for name in STOPS if name.startswith("topics_")])
def test_restored_topics_give_the_last_line_of_their_trace(tmp_path, monkeypatch, version, name):
    def lines(run, draws):
        return run.chain.sweep(run.priors, 0, kept=False)._asdict(), draws._asdict()

    restored = spy_on_restore(monkeypatch, topic_fitting._SettlingChain, lines)
    FITS[name](checkpoint=stored(version, name, STOPS[name][1], tmp_path))
    assert len(restored) == 2
    for found, last in restored:
        assert found == pytest.approx({key: last[key][-1] for key in found}, rel=1e-6)
