"""The default length of the classifier's chains."""

import numpy as np
import pytest
from support.corpus import X_TEST, X, Y, fitted

import jaxcount as jc
from jaxcount.classification import learning


@pytest.fixture(autouse=True)
def _a_small_table_counts_as_large(monkeypatch):
    monkeypatch.setattr(learning, "_MANY_ENTRIES", np.count_nonzero(X))


def lengths(model):
    schedule = model._learned.sampled_with[-1]
    return schedule.num_warmup, schedule.thinning


def test_only_a_large_table_of_small_counts_gets_short_chains():
    options = {"process": "gnbp", "refine": False}
    assert lengths(fitted(**options)) == (20, 1)
    assert lengths(fitted(X[1:], Y[1:], **options)) == (100, 4)
    assert lengths(fitted(10 * X, **options)) == (100, 4)
    assert lengths(fitted(kernel="collapsed", **options)) == (100, 4)
    assert lengths(fitted(process="bnbp", refine=False)) == (100, 4)
    assert lengths(fitted(num_warmup=7, **options)) == (7, 1)


def test_a_later_batch_keeps_the_lengths_and_so_the_other_classes_draws():
    model = fitted(process="gnbp", refine=False)
    before = model.samples_["mass"]
    model.partial_fit(X[:1], Y[:1])
    assert lengths(model) == (20, 1)
    assert (model.samples_["mass"][..., 1:] == before[..., 1:]).all()


def test_a_checkpoint_with_the_longer_chains_resumes_under_the_defaults(tmp_path):
    def answers(**options):
        model = jc.NaiveBayes("gnbp", refine=False, random_state=0, **options)
        return model.fit(X, Y, checkpoint=tmp_path / "run").predict_proba(X_TEST)

    expected = answers(num_warmup=100, thinning=4)
    assert (answers() == expected).all()
