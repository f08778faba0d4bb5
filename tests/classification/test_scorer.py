"""The traceable scorers, and streams of batches."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from support.compilations import compilations

import jaxcount as jc
from jaxcount.classification import device_scoring, scorer
from jaxcount.runtime import devices

RNG = np.random.default_rng(0)
LABELS = np.arange(60) % 3
RATES = RNG.gamma(0.2, 4, (3, 80))
TRAIN = pd.DataFrame(RNG.poisson(RATES[LABELS] * (RNG.random((60, 80)) < 0.5))).add_prefix("w")
# Counts of every tier, new features, a row longer than any in training, and an empty one.
TEST = pd.DataFrame(RNG.poisson(RATES[LABELS[:9]] * np.c_[[0, 1, 1, 1, 2, 5, 9, 30, 900]]))
TEST = TEST.add_prefix("w").assign(new=np.arange(9) % 3 * 70, other=np.arange(9) % 2).iloc[:, ::-1]
MODELS = [
    ("gnbp", "shared", True),
    ("bnbp", "infinite", True),
    ("nbp", "finite", True),
    ("gnbp", "infinite", False),
    ("bnbp", "shared", False),
    ("nbp", "finite", False),
]


@cache
def fitted(process="gnbp", vocabulary="shared", refine=True):
    model = jc.NaiveBayes(
        process, vocabulary=vocabulary, refine=refine, num_samples=2, random_state=0
    )
    return model.partial_fit(TRAIN, LABELS * 2, classes=[-1, 0, 1, 2, 4])


@pytest.mark.slow
@pytest.mark.parametrize("settings", MODELS)
def test_a_scorer_equals_the_classifier(settings):
    model = fitted(*settings)
    scores = np.asarray(model.scorer()(model.encode(TEST)))
    np.testing.assert_allclose(
        scores[:9, :5], model.predict_joint_log_proba(TEST), rtol=1e-9, atol=1e-9
    )
    assert scores.shape == (16, 8)
    assert (scores[:, 5:] == -np.inf).all()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [MODELS[0], MODELS[2], MODELS[4]])
def test_a_scorer_in_float32_is_close_to_the_classifier(settings):
    model = fitted(*settings)
    with jax.enable_x64(False):
        scores = model.scorer()(model.encode(TEST))
        with pytest.raises(ValueError, match="jax_enable_x64"):
            model.scorer(dtype="float64")
    assert scores.dtype == np.float32
    np.testing.assert_allclose(
        scores[:9, :5], model.predict_joint_log_proba(TEST), rtol=2e-3, atol=1e-3
    )


@pytest.mark.slow
def test_a_scorer_works_under_a_users_jit_and_vmap():
    model = fitted()
    parts = (TEST[:4], TEST[4:8])
    rows = [model.encode(part, num_rows=4, num_nonzeros=400, dtype="float32") for part in parts]
    stacked = jax.device_put(jax.tree.map(lambda *x: np.stack(x), *rows))
    best = jax.jit(jax.vmap(lambda scorer, rows: scorer(rows).argmax(1), (None, 0)))
    scorer = model.scorer(dtype="float32")
    with jax.transfer_guard("disallow"):
        found = best(scorer, stacked)
    assert model.classes_[np.ravel(found)].tolist() == model.predict(TEST[:8]).tolist()
    with pytest.raises(ValueError, match="the same dtype"):
        scorer(model.encode(TEST))
    with pytest.raises(ValueError, match="num_nonzeros must be at least"):
        model.encode(TEST, num_nonzeros=3)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [MODELS[0], MODELS[4]])
def test_a_scorer_in_its_form_for_a_gpu_equals_the_classifier(settings, monkeypatch):
    model = fitted(*settings)
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    score = jax.jit(lambda *x: scorer._score.__wrapped__(*x))
    given = model.scorer(), model.encode(TEST)
    found = score(*given)[:9, :5]
    monkeypatch.undo()
    np.testing.assert_allclose(found, model.predict_joint_log_proba(TEST), rtol=1e-9, atol=1e-9)


@pytest.mark.slow
def test_a_new_class_and_new_features_need_no_new_program():
    model = jc.NaiveBayes(num_samples=2, random_state=0).fit(TRAIN, LABELS)
    before = np.asarray(model.scorer()(model.encode(TEST)))
    model.partial_fit(TEST[1:4], [7, 7, 0])
    with compilations() as made:
        after = np.asarray(model.scorer()(model.encode(TEST)))
    assert not made
    assert (np.isfinite(before[0]).sum(), np.isfinite(after[0]).sum()) == (3, 4)
    np.testing.assert_allclose(after[:9, :4], model.predict_joint_log_proba(TEST), atol=1e-9)


def test_what_a_scorer_cannot_hold_is_refused(monkeypatch):
    huge = jc.NaiveBayes("nbp", refine=False, random_state=0).fit(TRAIN * 10**8, LABELS)
    with pytest.raises(ValueError, match="too large for float32"):
        huge.scorer(dtype="float32")
    monkeypatch.setattr(device_scoring, "MAX_CELLS", 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        huge.scorer()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")
@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_a_posteriors_scorer_equals_its_log_predictive(process):
    posterior = jc.fit(TRAIN, process, num_chains=1, num_warmup=20, num_samples=8)
    scores = jax.jit(lambda scorer, rows: scorer(rows))(posterior.scorer(), posterior.encode(TEST))
    np.testing.assert_allclose(scores[:9], posterior.log_predictive(TEST), rtol=1e-9)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize(
    ("dtype", "programs", "tolerance"),
    [("float64", [], 1e-9), ("float32", ["jit(_score_alone)"], 1e-3)],
)
def test_batches_of_any_size_share_one_program(dtype, programs, tolerance, monkeypatch):
    monkeypatch.setattr(device_scoring, "_ROWS_ON_CPU", 8)
    model = fitted()
    batches = [TEST, TRAIN, TEST[:1], TEST[:0], TRAIN.iloc[:7, :30]]
    scorer._score.clear_cache()
    with compilations() as made:
        found = list(jc.score_batches(model, batches, method="predict_proba", dtype=dtype))
    assert made == programs
    for batch, chances in zip(batches, found, strict=True):
        np.testing.assert_allclose(chances, model.predict_proba(batch), atol=tolerance)


def test_a_stream_reads_only_a_little_ahead_and_owes_what_came_before_an_error():
    taken = []
    found = []

    def batches():
        for number in range(30):
            taken.append(number)
            yield ["w1 w2 w2"]
        raise OSError("The disk failed.")

    results = jc.score_batches(make_pipeline(jc.TextCounter(), fitted(*MODELS[5])), batches())
    next(results)
    assert len(taken) < 10
    with pytest.raises(OSError, match="disk"):
        found.extend(results)
    assert len(found) == 29
    with pytest.raises(ValueError, match="method must be one of"):
        jc.score_batches(fitted(), [], method="fit")
    with pytest.raises(ValueError, match=r"NaiveBayes, .* Posterior, not a HiddenMarkovModel"):
        jc.score_batches(jc.HiddenMarkovModel(), [])


def test_a_scorer_asks_for_encoded_rows():
    counts = np.array([[3, 0, 1], [0, 2, 1], [1, 0, 0], [2, 2, 0]])
    for model in jc.NaiveBayes().fit(counts, [0, 1, 0, 1]), jc.fit(counts, "nbp", method="map"):
        with pytest.raises(TypeError, match=r"takes \w+\.encode.*not ndarray"):
            model.scorer()(counts)
