import shutil

import numpy as np
import pytest
from saved_models import COUNTS, FITS, FOLDER, LABELS, RESUMABLE, answers, stop_at

import jaxcount as jc
from jaxcount.storage import checkpoints
from jaxcount.storage.archive import FORMAT_VERSION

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
    "blocked": ("topics", topics(sampler="blocked", truncation=32)),
    "clusters": ("clusters", FITS["clusters"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_interrupted_at_every_step_ends_as_an_unbroken_one(tmp_path, name):
    (kind, fit), steps, path = RUNS[name], [], tmp_path / "run"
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
    FITS["classifier"](checkpoint=(path := tmp_path / "run"))
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        jc.NaiveBayes(**{"random_state": 0} | settings).fit(counts, labels, checkpoint=path)
    assert path.read_bytes() == before


def test_another_file_is_never_overwritten(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a checkpoint"):
        FITS["posterior"](checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("kind", RESUMABLE)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_checkpoints_of_every_format_resume(tmp_path, version, kind):
    path = shutil.copy(FOLDER / f"format-{version}" / f"{kind}.checkpoint", tmp_path)
    steps, rest = [], []
    FITS[kind](progress=lambda done, total: steps.append(done))
    model = FITS[kind](checkpoint=path, progress=lambda done, total: rest.append(done))
    assert rest == steps[1:]
    assert np.isfinite(answers(kind, model)).all()
