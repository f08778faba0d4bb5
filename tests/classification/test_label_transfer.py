"""Carrying labels to other rows: overlap, unknown rows, weak signals and weights."""

import json
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from support.corpus import WORDS, X_TEST, X, Y, corpus, fitted

import jaxcount as jc
from jaxcount.counts.matching import TOKENS

PROFILES = np.random.default_rng(0).lognormal(0, 0.7, (4, 120))


def cells(types, seed):
    """Every gene is common, as in a panel."""
    return pd.DataFrame(np.random.default_rng(seed).poisson(PROFILES[types])).add_prefix("g")


TYPES = np.repeat([0, 1, 2], [120, 70, 10])
QUERY_TYPES = np.arange(900) % 3
REFERENCE = cells(TYPES, 1)
QUERY = cells(QUERY_TYPES, 2)


@pytest.fixture(scope="module")
def model():
    return fitted(REFERENCE, TYPES)


@pytest.mark.parametrize("process", ["nbp", "gnbp", "bnbp"])
@pytest.mark.parametrize("vocabulary", ["shared", "infinite", "finite"])
def test_genes_outside_the_panel_are_no_evidence(process, vocabulary):
    model = fitted(REFERENCE.iloc[:, :80], TYPES, process=process, vocabulary=vocabulary)
    assert_allclose(model.predict_proba(QUERY), model.predict_proba(QUERY.iloc[:, :80]))
    assert model.score(QUERY, QUERY_TYPES) > 0.95


def test_the_published_rule_refuses_genes_outside_the_panel():
    model = fitted(REFERENCE.iloc[:, :80], TYPES, refine=False)
    for method in model.predict, model.explain:
        with pytest.raises(ValueError, match=r"far more unseen features.*column_names_"):
            method(QUERY)
    assert model.score(QUERY[model.column_names_], QUERY_TYPES) > 0.95


@pytest.mark.parametrize("kind", ["words", "empty columns"])
def test_the_published_rule_scores_what_training_could_have_seen(kind):
    training = REFERENCE.iloc[:, :80]
    query = QUERY
    if kind == "words":
        query = QUERY.rename_axis(columns=TOKENS)
    else:
        training = training.reindex(columns=QUERY.columns, fill_value=0)
    model = fitted(training, TYPES, refine=False)
    with pytest.warns(UserWarning, match="far more unseen features"):
        scores = model.predict_joint_log_proba(query)
    assert (scores < model.predict_joint_log_proba(QUERY.iloc[:, :80]) - 20).all()


def test_the_overlap_is_reported(model):
    rows = pd.DataFrame({"g0": [6, 0], "g1": [0, 3], "other": [1, 0], "empty": [0, 0]})
    covered = (REFERENCE[["g0", "g1"]] > 0).values.sum() / (REFERENCE > 0).values.sum()
    assert model.overlap(rows).tolist() == pytest.approx([2 / 3, 0.9, 1, covered])


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_unknown_is_answered_at_the_chosen_rate(model, rate):
    known, new = (model.predict(x, false_alarm_rate=rate) for x in (QUERY, cells([3] * 50, 3)))
    assert 0.3 * rate < (known == "unknown").mean() < 1.7 * rate
    assert (new == "unknown").all()
    assert (known == model.predict(QUERY))[known != "unknown"].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"false_alarm_rate": 1.5}, "false_alarm_rate"),
        ({"false_alarm_rate": 0.001}, "at least 1/201"),
        ({"false_alarm_rate": 0.1, "unknown_label": 2}, "is a class"),
    ],
)
def test_a_rate_or_label_that_will_not_do_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.predict(QUERY, **options)


def test_the_commands_answer_unknown_as_the_model_does(run, model):
    types = np.arange(80) % 4
    query = cells(types, 4)
    query.assign(label=types).to_csv("test.csv", index=False)
    REFERENCE.assign(label=TYPES).to_csv("train.csv", index=False)
    options = "--label-column label --false-alarm-rate 0.1"
    result = run(f"classify train.csv test.csv {options} --json --output out --save model")
    report = json.loads(result.stdout)
    saved = jc.load("model")
    assert report["predictions"] == saved.predict(query, false_alarm_rate=0.1).tolist()
    assert report["novelty"] == pytest.approx(saved.novelty_score(query))
    assert report["unknown"]["other_labels"] == report["overlap"]["known_counts"] == 1
    printed = run(f"predict model test.csv {options}")
    assert "Training saw 100.0% of the features" in printed.stderr
    for table in pd.read_csv("out/predictions.csv"), pd.read_csv(StringIO(printed.stdout)):
        assert table.prediction.tolist() == list(map(str, report["predictions"]))
        assert table.nearest.tolist() == model.predict(query).tolist()
        assert_allclose(table.novelty, report["novelty"], 1e-5)


def test_without_a_signal_the_probabilities_are_near_the_class_shares():
    rng = np.random.default_rng(0)
    labels = np.arange(360) % 3 == 0
    excesses = []
    for _ in range(8):
        rows = rng.negative_binomial(0.1, 0.3, (360, 400))
        chances = fitted(rows[:60], labels[:60]).predict_proba(rows[60:])
        excesses.append(log_loss(labels[60:], chances) - entropy([1, 2]))
    assert np.mean(excesses) < 0.03


def weighted(rows, labels, weights, **options):
    return jc.NaiveBayes(random_state=0, **options).fit(rows, labels, sample_weight=weights)


def test_only_the_ratios_of_weights_matter_and_zero_leaves_a_row_out():
    weights = np.arange(18) % 4
    chances = weighted(X, Y, weights).predict_proba(X_TEST)
    kept = weighted(X[weights > 0], Y[weights > 0], 1024 * weights[weights > 0])
    assert_allclose(kept.predict_proba(X_TEST), chances, atol=1e-6)
    assert_allclose(weighted(X, Y, [4] * 18).predict_proba(X_TEST), fitted().predict_proba(X_TEST))


@pytest.mark.parametrize("refine", [False, True])
def test_heavy_rows_outweigh_light_ones_with_other_labels(refine):
    rows, labels = corpus(120)
    light = np.arange(120) >= 30
    given = np.where(light, np.roll(labels, 1), labels)
    weights = np.where(light, 0.01, 1)
    test, truth = corpus(60, 1)
    assert fitted(rows, given, refine=refine).score(test, truth) < 0.3
    assert weighted(rows, given, weights, refine=refine).score(test, truth) > 0.95
    model = jc.NaiveBayes(refine=refine, random_state=0).partial_fit(rows[:30], given[:30])
    model.partial_fit(rows[30:], given[30:], sample_weight=weights[30:])
    assert model.score(test, truth) > 0.95


def test_weights_set_the_empirical_prior_and_are_saved(tmp_path):
    jc.save(weighted(X, Y, np.where(Y == "a", 2, 1)), tmp_path / "model", keep_training_data=True)
    model = jc.load(tmp_path / "model").partial_fit(X[:1], ["b"], sample_weight=[6])
    assert_allclose(np.exp(model.class_log_prior_), [0.4, 0.4, 0.2])


@pytest.mark.parametrize("weights", [[1] * 17, [-1] + [1] * 17, [np.nan] * 18, [0] * 18])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match=r"sample.weight"):
        weighted(X, Y, weights)


def test_a_number_and_its_text_stay_one_name():
    model = fitted(pd.DataFrame([[9, 0], [0, 9]] * 3, columns=["1", "0"]), list("ab") * 3)
    model.partial_fit(pd.DataFrame([[0, 0, 9]] * 3 + [[9, 0, 0]]), list("cccb"))
    assert len(model.column_names_) == 3
    assert model.predict(pd.DataFrame(9 * np.eye(3), columns=list("012"))).tolist() == list("bac")


def test_partial_fit_follows_a_changed_kernel():
    model = fitted(pd.DataFrame(X, columns=WORDS))
    before = model.samples_["mass"][..., 1]
    model.set_params(kernel="collapsed").partial_fit(pd.DataFrame(X[:1], columns=WORDS), ["a"])
    assert not np.array_equal(model.samples_["mass"][..., 1], before)


@pytest.mark.filterwarnings("ignore:The overlap with training is small")
def test_folds_that_lack_a_class_are_warned_of():
    counts = jc.Counts(X, labels=Y)[np.argsort(Y)]
    with pytest.warns(UserWarning, match="labels"):
        cross_val_score(jc.NaiveBayes(random_state=0), counts, cv=3, error_score="raise")
