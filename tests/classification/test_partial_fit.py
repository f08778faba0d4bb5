import numpy as np
import pandas as pd
import pytest
from support.corpus import WORDS, X_TEST, Y_TEST, X, Y, corpus, fitted

import jaxcount as jc


def named(counts):
    """Only the columns that these rows use, backwards."""
    return pd.DataFrame(counts, columns=WORDS).loc[:, counts.any(0)].iloc[:, ::-1]


def test_a_first_batch_is_a_fit():
    model = jc.NaiveBayes(random_state=0).partial_fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(X_TEST), fitted().predict_proba(X_TEST))


@pytest.mark.parametrize("refine", [False, True])
def test_batches_with_new_classes_and_features_end_near_one_fit(refine):
    rows, labels = corpus(90, 2, 0.5, 0.15)
    test = named(corpus(300, 3, 0.5, 0.15)[0])
    # With the default 8 draws, any two fits differ by about the bound below.
    settings = {"refine": refine, "num_samples": 128}
    order = np.argsort(labels)[::-1]
    model = jc.NaiveBayes(random_state=0, **settings)
    for batch in np.split(order, [1, 3, 20, 40, 41, 70]):
        model.partial_fit(named(rows[batch]), labels[batch])
    assert (model.classes_.tolist(), model.class_count_.tolist()) == (list("abc"), [30] * 3)
    assert sorted(model.feature_names_in_) == sorted(WORDS)
    whole = fitted(named(rows), labels, **settings)
    assert np.abs(model.predict_proba(test) - whole.predict_proba(test)).mean() < 0.01


def test_only_the_classes_of_a_batch_are_sampled_again():
    model = fitted(X[Y != "a"], Y[Y != "a"])
    before = model.samples_["mass"]
    after = model.partial_fit(X_TEST[Y_TEST != "b"], Y_TEST[Y_TEST != "b"]).samples_["mass"]
    np.testing.assert_array_equal(after[..., 1], before[..., 0])
    assert (after[..., 2] != before[..., 1]).all()


def test_changed_settings_resample_every_class():
    model = fitted().set_params(process="nbp", num_samples=3).partial_fit(X[:1], Y[:1])
    assert model.samples_["mass"].shape == (1, 3, 3)
    assert model.score(X_TEST, Y_TEST) > 0.9


def test_a_class_may_be_declared_before_it_has_rows():
    model = jc.NaiveBayes(random_state=0).partial_fit(X[Y != "b"], Y[Y != "b"], list("abc"))
    assert not model.predict_proba(X_TEST)[:, 1].any()
    assert model.partial_fit(X[Y == "b"], Y[Y == "b"]).score(X_TEST, Y_TEST) > 0.9


def test_fit_starts_afresh():
    assert fitted().fit(X[:2], Y[:2]).class_count_.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (X[:2, :5], Y[:2], "X has 5 features, but NaiveBayes is expecting 30"),
        (X[:2], [1, 2], "mix text, such as 'a', with numbers"),
        (-X[:2], Y[:2], "[Nn]egative"),
    ],
)
def test_a_refused_batch_leaves_the_model_as_it_was(rows, labels, message):
    model = fitted()
    before = model.predict_proba(X_TEST)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(rows, labels)
    np.testing.assert_array_equal(model.predict_proba(X_TEST), before)
