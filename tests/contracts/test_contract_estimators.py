"""What every estimator of count rows promises."""

import inspect
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator
from support.corpus import WORDS, X_TEST, X, Y

import jaxcount as jc

ESTIMATORS = {
    "classifier": (jc.NaiveBayes(num_warmup=10), "predict_proba"),
    "topics": (jc.TopicModel(num_sweeps=4, initial_topics=3), "transform"),
    "clusters": (jc.Clustering(num_sweeps=4, num_chains=1), "membership_proba"),
}
TRAIN, NEW = (pd.DataFrame(x, columns=WORDS) for x in (X, X_TEST[:6]))


@pytest.fixture(params=ESTIMATORS)
def kind(request):
    return request.param


def new(kind):
    return clone(ESTIMATORS[kind][0]).set_params(random_state=0)


@cache
def fitted(kind):
    return new(kind).fit(TRAIN, Y)


def answer(kind, rows=NEW, model=None):
    return getattr(model or fitted(kind), ESTIMATORS[kind][1])(rows)


def test_every_public_estimator_is_here():
    public = {getattr(jc, name) for name in jc.__all__} - {
        jc.TextCounter,
        jc.ColumnCounter,
        jc.FeatureFilter,
        jc.HiddenMarkovModel,  # whose rows are steps in order
    }
    found = {x for x in public if isinstance(x, type) and issubclass(x, BaseEstimator)}
    assert found == {type(model) for model, _ in ESTIMATORS.values()}


@pytest.mark.slow
def test_scikit_learns_checks(kind):
    model, _ = ESTIMATORS[kind]
    failing = {"check_clustering": "it feeds negative numbers"}
    of_weights = (
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
        "check_classifiers_one_label_sample_weights",
    )
    failing |= dict.fromkeys(of_weights, "it feeds fractions, whatever the tags ask for")
    results = check_estimator(model, expected_failed_checks=failing, on_skip=None)
    least = 50 if isinstance(model, jc.NaiveBayes) else 35
    assert sum(result["status"] == "passed" for result in results) > least


def test_options_are_keywords(kind):
    _, *options = inspect.signature(type(new(kind))).parameters.values()
    assert {option.kind for option in options} == {inspect.Parameter.KEYWORD_ONLY}


def test_each_row_gets_shares_of_its_own(kind):
    rows = pd.concat([NEW, 0 * NEW[:1]])
    shares = answer(kind, rows)
    assert shares.min() >= 0
    np.testing.assert_allclose(shares.sum(1), np.ones(7))
    np.testing.assert_allclose(answer(kind, rows[2:3]), shares[2:3], atol=1e-6)
    parts = jc.score_batches(fitted(kind), [rows[:4], rows[4:]], method=ESTIMATORS[kind][1])
    np.testing.assert_allclose(np.vstack(list(parts)), shares, atol=1e-6)


@pytest.mark.parametrize("convert", [np.float32, sparse.coo_matrix, np.ndarray.tolist, jc.Counts])
def test_every_kind_of_matrix_gives_one_fit(kind, convert):
    model = new(kind).fit(convert(X), Y)
    np.testing.assert_array_equal(answer(kind, convert(NEW.to_numpy()), model), answer(kind))


def test_columns_are_matched_by_name(kind):
    other = NEW.iloc[:, ::-1].assign(unseen=0)
    np.testing.assert_allclose(answer(kind, other), answer(kind), atol=1e-6)
    assert np.isfinite(answer(kind, other.assign(unseen=3))).all()
    with pytest.raises(ValueError, match="fitted on named columns"):
        answer(kind, NEW.to_numpy())
    with pytest.raises(ValueError, match="No column name matches"):
        answer(kind, NEW.add_prefix("other "))


def test_copies_answer_alike(kind, tmp_path):
    jc.save(fitted(kind), tmp_path / "model")
    for copy in jc.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted(kind))):
        np.testing.assert_array_equal(answer(kind, model=copy), answer(kind))


def test_progress_rises_to_its_total(kind):
    calls = []
    new(kind).fit(TRAIN, Y, progress=lambda done, total: calls.append(done / total))
    assert (sorted(calls), calls[-1]) == (calls, 1)


@pytest.mark.parametrize("bad", [-1, 0.5, np.nan])
def test_a_refused_fit_names_the_cell_and_changes_nothing(kind, bad):
    model = new(kind)
    table = TRAIN.astype(float)
    table.iloc[3, 2] = bad
    with pytest.raises(NotFittedError):
        answer(kind, model=model)
    with pytest.raises(ValueError, match="row 3, column 'word2'"):
        model.fit(TRAIN, Y).fit(table, Y)
    np.testing.assert_array_equal(answer(kind, model=model), answer(kind))
