"""`explain` and `novelty_score`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support.corpus import WORDS, X_TEST, Y_TEST, X, Y, fitted

both_rules = pytest.mark.parametrize("refine", [False, True])


@both_rules
@pytest.mark.parametrize("top", [None, 0, 3])
def test_label_and_against_choose_the_total_and_top_loses_no_count(refine, top):
    model = fitted(refine=refine)
    rows = np.vstack([X_TEST, 0 * X[0]])
    logits = model.predict_joint_log_proba(rows)
    for options, expected in (
        ({}, logits.max(1)),
        ({"label": "b"}, logits[:, 1]),
        ({"label": ["c"] * 61, "against": "a"}, logits[:, 2] - logits[:, 0]),
    ):
        by_row = model.explain(rows, top=top, **options).groupby("row")
        np.testing.assert_allclose(by_row["contribution"].sum(), expected)
        assert by_row["count"].sum().tolist() == rows.sum(1).tolist()


def test_under_one_draw_the_raw_baseline_is_only_the_mean_over_classes():
    """The baseline is whatever the features leave, so only its value shows that they are right."""
    model = fitted(refine=False, num_samples=1, class_prior="uniform")
    means = model.predict_joint_log_proba(X_TEST).mean(1)
    for options, expected in ({"label": "a"}, means), ({"label": "c", "against": "a"}, 0):
        table = model.explain(X_TEST, **options)
        found = table.loc[table["feature"] == "(baseline)", "contribution"]
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_the_refined_baseline_is_the_same_for_every_row():
    table = fitted().explain(X_TEST, label="a")
    assert np.ptp(table.loc[table["feature"] == "(baseline)", "contribution"]) < 1e-10


@both_rules
def test_features_keep_their_names_and_the_deciding_one_comes_first(refine):
    model = fitted(pd.DataFrame(X_TEST, columns=WORDS), Y_TEST, refine=refine)
    row = pd.DataFrame({"never seen": [1], "word0": [1], "word4": [5]}, index=["mine"])
    table = model.explain(row, against="a")
    assert table[["row", "label", "feature", "count"]].values.tolist() == [
        ["mine", "b", "word4", 5],
        ["mine", "b", "word0", 1],
        ["mine", "b", "never seen", 1],
        ["mine", "b", "(baseline)", 0],
    ]
    assert table["contribution"][0] > 0 > table["contribution"][1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "z"}, "label is 'z', but the classes begin"),
        ({"against": ["a", "b"]}, "one for each of the 18 rows"),
        ({"top": -1}, "top must be at least 0"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        fitted().explain(X, **options)


def documents(labels, length, seed):
    topics = np.random.default_rng(0).dirichlet(np.full(400, 0.1), 5)
    return np.random.default_rng(seed).multinomial(length, topics[labels] * 0.6 + 0.4 / 400)


@both_rules
def test_novelty_is_comparable_between_lengths(refine):
    labels = np.arange(200) % 4
    model = fitted(documents(labels, 150, 1), labels, refine=refine)
    members, strangers = (
        [model.novelty_score(documents(kind, length, 2)) for length in (15, 40, 150)]
        for kind in (labels, np.full(200, 4))
    )
    assert np.abs(np.mean(members, 1)).max() < 0.5
    assert np.abs(np.std(members, 1) - 1).max() < 0.4
    assert roc_auc_score(np.repeat([0, 1], 600), np.ravel([members, strangers])) > 0.95
    assert model.novelty_score(np.zeros((1, 400))) == 0


def test_novelty_with_one_class():
    model = fitted(documents(np.zeros(40, int), 100, 1), np.zeros(40))
    scores = model.novelty_score(documents(np.repeat([0, 1], 50), 100, 2))
    assert scores[:50].max() < scores[50:].min()


@both_rules
def test_no_rows_give_empty_answers(refine):
    model = fitted(refine=refine)
    assert (model.novelty_score(X[:0]).shape, len(model.explain(X[:0]))) == ((0,), 0)


def test_novelty_needs_a_class_of_two_rows():
    with pytest.raises(ValueError, match="a class needs two rows"):
        fitted(X[:3], Y[:3]).novelty_score(X)
