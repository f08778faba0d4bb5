import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import cross_val_score
from support.compilations import compilations
from support.corpus import WORDS, X_TEST, Y_TEST, X, Y, corpus, fitted
from support.pairs import each_pair
from support.processes import PROCESSES

import jaxcount as jc
from jaxcount.counts.matching import TOKENS


@each_pair(
    process=PROCESSES,
    vocabulary=["shared", "infinite", "finite"],
    hyperpriors=["default", "published"],
    refine=[False, True],
)
def test_awkward_classes_and_rows(process, vocabulary, hyperpriors, refine):
    lone = np.eye(32, dtype=int)[30] * 6
    train = np.vstack([np.pad(X, ((0, 0), (0, 2))), lone, 0 * lone, 0 * lone])
    labels = [*Y, "lone", "empty", "empty"]
    options = {"vocabulary": vocabulary, "hyperpriors": hyperpriors, "refine": refine}
    model = fitted(train, labels, process=process, **options)
    assert model.score(np.pad(X_TEST, ((0, 0), (0, 2))), Y_TEST) > 0.9
    rows = np.array([0 * lone, lone, np.roll(lone, 1)])
    assert np.isfinite(model.predict_joint_log_proba(rows)).all()
    np.testing.assert_allclose(model.predict_proba(rows).sum(1), 1)
    assert model.predict(rows[1:2]) == "lone"
    if refine:
        np.testing.assert_allclose(model.predict_proba(rows)[0], model.class_count_ / 21)
    elif process == "nbp":
        assert model.predict(rows[:1]) == "empty"
    else:
        # The row's own parameter explains its length, so an empty row leaves the prior.
        ratios = model.predict_proba(rows)[0] / (model.class_count_ / 21)
        if hyperpriors == "published":
            np.testing.assert_allclose(ratios, 1, atol=0.005)
        else:  # nearly so, but for the classes of almost no tokens
            np.testing.assert_allclose(ratios[:3], 1, atol=0.23)
            assert ratios.max() < 2.7


def test_named_columns_match_in_any_order_and_at_any_width():
    plain = fitted(np.pad(X, ((0, 0), (0, 2))))
    rows = np.column_stack([X_TEST, X_TEST[:, :2]]) * (np.arange(32) != 4)
    expected = plain.predict_joint_log_proba(rows)

    model = fitted(pd.DataFrame(X, columns=WORDS))
    frame = pd.DataFrame(rows, columns=[*WORDS, "new", "newer"]).drop(columns="word4").iloc[:, ::-1]
    for named in (frame, jc.Counts(frame)):
        np.testing.assert_allclose(model.predict_joint_log_proba(named), expected, rtol=1e-12)
    assert model.feature_names_in_.tolist() == WORDS
    assert not hasattr(plain, "feature_names_in_")


def test_numbers_in_a_header_match_indices():
    model = fitted(jc.Counts(X, column_names=range(30)))
    expected = model.predict_joint_log_proba(pd.DataFrame(X_TEST))
    header = pd.DataFrame(X_TEST).rename(columns=str).iloc[:, ::-1].assign(other=0)
    np.testing.assert_allclose(model.predict_joint_log_proba(header), expected, rtol=1e-12)


def test_a_vast_range_of_hashed_features_costs_nothing():
    def hashed(counts, width):
        rows, columns = counts.nonzero()
        matrix = sparse.coo_array(
            (counts[rows, columns], (rows, columns * 10**10)), (len(counts), width)
        )
        return jc.Counts(matrix, column_names=range(width))

    model = fitted(hashed(X, 10**12))
    np.testing.assert_allclose(
        model.predict_joint_log_proba(hashed(X_TEST, 2 * 10**12)),
        fitted().predict_joint_log_proba(X_TEST),
        rtol=1e-12,
    )


def test_names_that_cannot_be_matched():
    named = fitted(pd.DataFrame(X, columns=WORDS))
    with pytest.raises(ValueError, match="X has no names"):
        named.predict(X_TEST)
    with pytest.raises(ValueError, match="No column name matches"):
        named.predict(pd.DataFrame({"other": [1]}))
    with pytest.warns(UserWarning, match="go by position"):
        fitted().predict(pd.DataFrame(X_TEST, columns=WORDS))


def test_counts_carry_their_labels_through_cross_validation():
    counts = jc.Counts(X_TEST, column_names=WORDS, labels=Y_TEST)
    assert cross_val_score(jc.NaiveBayes(random_state=0), counts, counts.labels, cv=3).min() > 0.8
    assert fitted(counts[:30], None).score(counts[30:]) > 0.9


def test_class_priors_shift_the_scores():
    uniform = fitted(X[:4], Y[:4], class_prior="uniform").predict_joint_log_proba(X_TEST)
    given = [0.2, 0.7, 0.1]
    by_label = pd.Series({"b": 0.7, "a": 0.2, "c": 0.1})
    for setting, prior in (("empirical", [0.5, 0.25, 0.25]), (given, given), (by_label, given)):
        scores = fitted(X[:4], Y[:4], class_prior=setting).predict_joint_log_proba(X_TEST)
        np.testing.assert_allclose(scores, uniform + np.log(prior) + np.log(3))


@pytest.mark.parametrize("refine", [False, True])
def test_vocabulary_size_stands_for_columns_of_zeros(refine):
    options = {"vocabulary": "finite", "refine": refine}
    wide = fitted(np.pad(X, ((0, 0), (0, 70))), **options)
    np.testing.assert_allclose(
        fitted(vocabulary_size=100, **options).predict_joint_log_proba(X_TEST),
        wide.predict_joint_log_proba(np.pad(X_TEST, ((0, 0), (0, 70)))),
    )


@pytest.mark.parametrize("refine", [False, True])
def test_other_batch_sizes_and_classes_need_no_new_program(refine):
    model = fitted(refine=refine)
    rows = corpus(3_000)[0]
    with compilations() as compiled:
        copy = pickle.loads(pickle.dumps(model))
        predictions = [copy.predict(rows[:size]) for size in (0, 1, 7, 65, 500, 3_000)]
        fitted(X[:14], Y[:14] == "a", refine=refine).predict(jc.prepare(rows[:9]))
    assert not compiled
    for part in predictions:
        np.testing.assert_array_equal(part, predictions[-1][: len(part)])


@pytest.mark.filterwarnings("ignore:.*far more unseen features")
@pytest.mark.parametrize("refine", [False, True])
def test_using_a_model_never_changes_it(refine):
    model = fitted(pd.DataFrame(X, columns=WORDS), refine=refine)
    rows = pd.DataFrame(X_TEST, columns=pd.Index([*WORDS[1:], "new"], name=TOKENS))
    methods = model.predict, model.predict_proba, model.explain, model.novelty_score
    before = joblib.hash(pickle.loads(pickle.dumps(model)))
    for method in methods:
        method(rows)
    assert joblib.hash(pickle.loads(pickle.dumps(model))) == before


@pytest.mark.filterwarnings("ignore:.*far more unseen features")
def test_one_class_has_a_finite_score_which_is_the_one_that_it_has_among_others():
    for refine in False, True:
        scores = fitted(X, ["only"] * len(X), refine=refine).predict_joint_log_proba(X_TEST)
        assert scores.shape == (len(X_TEST), 1)
        assert np.isfinite(scores).all()

    # Only the published rule scores each class without regard to the others.
    options = {"vocabulary": "infinite", "refine": False, "method": "map", "class_prior": "uniform"}
    alone, among = (
        fitted(X[rows], Y[rows], **options).predict_joint_log_proba(X_TEST)[:, 0]
        for rows in (Y == "a", Y != "c")
    )
    np.testing.assert_allclose(alone, among + np.log(2), atol=1e-3)


def test_classes_of_one_row_each():
    assert fitted(X[:3], Y[:3]).score(X_TEST, Y_TEST) > 0.8


def test_input_is_left_as_it_was():
    matrix = sparse.csr_array(([2.0, 0.0, 1.0, 3.0], [2, 1, 2, 0], [0, 3, 4]), (2, 3))
    fitted(matrix, ["a", "b"]).predict(matrix)
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([2, 0, 1, 3], [2, 1, 2, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": Y[:5]}, "18 rows, but y has 5"),
        ({"labels": [*Y[:16], np.nan, "a"]}, "label of row 16 is missing"),
        ({"counts": X / 2}, r"fractional value \(0.5\) at row 0, column \d"),
        ({"vocabulary": "open"}, "vocabulary must be one of"),
        ({"refine": "no"}, "refine must be True or False"),
        ({"vocabulary_size": 3}, "vocabulary_size must be at least 30"),
        ({"class_prior": [0.5, 0.5]}, "3 positive probabilities"),
        ({"class_prior": {"a": 1}}, r"is for \['a'\], but the classes are"),
        ({"class_prior": "flat"}, "class_prior must be one of"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(**options)
