"""Gene IDs in posteriors, later batches, saved files and annotations."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxcount as jc
from jaxcount.counts.features import descriptions_of

KINDS = np.arange(12) % 2
VALUES = np.random.default_rng(0).poisson(np.array([[9, 1, 3], [1, 9, 3]])[KINDS])


def genes(order, names):
    about = pd.DataFrame({"gene_ids": [f"ENSG{number}" for number in order]}, names)
    return jc.Counts(VALUES[:, order], column_names=names, column_data=about)


TRAINING = genes([0, 1, 2], ["TBCE", "TBCE-1", "ACTB"])
SWAPPED = genes([1, 0, 2], ["TBCE", "TBCE-1", "RENAMED"])


def test_a_posterior_matches_by_id_before_and_after_saving(tmp_path):
    posterior = jc.fit(TRAINING, "nbp", method="map")
    jc.save(posterior, tmp_path / "model")
    for model in posterior, jc.load(tmp_path / "model"):
        assert_allclose(model.log_predictive(SWAPPED), posterior.log_predictive(TRAINING))


def test_a_saved_posterior_keeps_the_descriptions_of_its_features(tmp_path):
    about = pd.DataFrame({"symbol": ["CD4", "LYZ", "LYZ"]}, list("abc"))
    counts = jc.Counts(VALUES, column_names=list("abc"), column_data=about)
    jc.save(jc.fit(counts, "nbp", method="map"), tmp_path / "model")
    loaded = jc.load(tmp_path / "model")
    descriptions = descriptions_of(loaded.counts.column_names, loaded.counts.column_data)
    assert descriptions.tolist() == ["CD4", "LYZ (b)", "LYZ (c)"]


def test_later_batches_are_matched_by_id_and_add_their_own(tmp_path):
    model = jc.NaiveBayes(random_state=0).partial_fit(TRAINING[:, :2], KINDS)
    jc.save(model.partial_fit(SWAPPED, KINDS), tmp_path / "model")
    loaded = jc.load(tmp_path / "model")
    assert loaded.column_ids_.to_dict() == {"TBCE": "ENSG0", "TBCE-1": "ENSG1", "RENAMED": "ENSG2"}
    assert loaded.score(TRAINING, KINDS) == 1
    assert_allclose(loaded.predict_proba(TRAINING), model.predict_proba(SWAPPED))


def test_a_batch_that_names_its_features_in_another_way_is_refused():
    frame = pd.DataFrame(VALUES, columns=["Cd4", "Lyz", "Actb"])
    model = jc.NaiveBayes(random_state=0).fit(frame, KINDS)
    with pytest.raises(ValueError, match="No column name matches"):
        model.partial_fit(frame.rename(columns=str.upper), KINDS)


def test_an_annotation_gives_each_gene_its_own_profile():
    model = jc.NaiveBayes(random_state=0).fit(TRAINING, KINDS)
    adata = anndata.AnnData(SWAPPED.matrix.toarray(), var=SWAPPED.column_data)
    jc.annotate(adata, model)
    totals = pd.DataFrame(adata.X).groupby(KINDS).sum().to_numpy().T
    assert_allclose(adata.varm["jaxcount_label"], totals / totals.sum(0))
