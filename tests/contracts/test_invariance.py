"""An answer survives what should not matter."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support.corpus import WORDS, corpus

import jaxcount as jc

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")

X, Y = corpus(45, favoured=3, others=0.3)
NEW = corpus(12, 1, favoured=3, others=0.3)[0]
FITS = {
    "classifier": lambda x: jc.NaiveBayes(random_state=0).fit(x, Y).predict_proba,
    "topics": lambda x, **o: jc.TopicModel(num_sweeps=60, random_state=0, **o).fit(x).transform,
    "clusters": lambda x: jc.Clustering(num_sweeps=20, random_state=0).fit(x).membership_proba,
    "posterior": lambda x: jc.fit(x, "nbp", num_warmup=20, num_samples=8).log_predictive,
}
every_model = pytest.mark.parametrize("name", FITS)
seeded = pytest.mark.parametrize("seed", range(3))


def frame(rows):
    return pd.DataFrame(rows, columns=WORDS)


@cache
def usual(name):
    return FITS[name](frame(X))


def agree(found, name):
    assert_allclose(found, usual(name)(frame(NEW)), rtol=1e-6, atol=1e-9)


@every_model
@seeded
def test_empty_columns(name, seed):
    rng = np.random.default_rng(seed)
    width = [31, 33_000, 2**31 - 1][seed]
    places = np.sort(rng.choice(width, 30, replace=False))

    def spread(rows):
        rows = sparse.csr_array(rows)
        return sparse.csr_array(
            (rows.data, places[rows.indices], rows.indptr), (rows.shape[0], width)
        )

    agree(FITS[name](spread(X))(spread(NEW)), name)


@every_model
@seeded
def test_the_order_of_the_new_rows_columns(name, seed):
    agree(usual(name)(frame(NEW).sample(frac=1, axis=1, random_state=seed)), name)


@pytest.mark.parametrize("name", ["classifier", "topics", "clusters"])
@seeded
def test_the_order_of_the_training_columns(name, seed):
    """It changes the random numbers, but not which rows go together."""
    options = {"n_topics": 3} if name == "topics" else {}
    shuffled = FITS[name](frame(X).sample(frac=1, axis=1, random_state=seed), **options)
    assert pd.factorize(shuffled(frame(NEW)).argmax(1))[0].tolist() == [0, 1, 2] * 4


@every_model
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.uint8,
        np.float32,
        np.asfortranarray,
        jax.numpy.asarray,
        sparse.csc_matrix,
        sparse.coo_array,
        pd.DataFrame,
        jc.prepare,
    ],
)
def test_the_container_and_the_dtype(name, convert):
    answer = FITS[name](convert(X))
    agree(answer(convert(NEW)), name)
    agree(answer(NEW), name)


@every_model
@pytest.mark.parametrize("table", [pl.DataFrame, pa.table])
def test_every_data_frame_has_names(name, table):
    backwards = table({word: frame(NEW)[word].to_numpy() for word in WORDS[::-1]})
    agree(usual(name)(backwards), name)
    agree(FITS[name](table(dict(zip(WORDS, X.T, strict=True))))(backwards), name)


@pytest.mark.parametrize("name", ["classifier", "topics", "clusters"])
@seeded
def test_features_that_training_never_measured(name, seed):
    further = np.random.default_rng(seed).poisson(2, (len(NEW), 12))
    agree(usual(name)(frame(NEW).join(pd.DataFrame(further).add_prefix("gene"))), name)


@every_model
def test_strict_promotion(name):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = FITS[name](frame(X))(frame(NEW))
    agree(found, name)


@every_model
def test_masked_cells_are_refused(name):
    with pytest.raises(ValueError, match="missing value"):
        FITS[name](np.ma.masked_greater(X, 5))


@every_model
def test_a_small_overlap_is_warned_of(name):
    renamed = frame(NEW).rename(columns=lambda word: word if word == "word0" else f"other {word}")
    with pytest.warns(UserWarning, match="overlap with training is small"):
        usual(name)(renamed)


@every_model
def test_names_in_another_case_are_refused(name):
    renamed = frame(NEW).rename(columns=lambda word: word if word == "word0" else word.title())
    with pytest.raises(ValueError, match="spelt in another way"):
        usual(name)(renamed)
