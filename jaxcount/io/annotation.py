"""A model's results, put into an AnnData."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.clustering.hierarchy import Hierarchy
from jaxcount.counts.containers import is_anndata
from jaxcount.counts.gene_ids import named_by_id
from jaxcount.counts.matching import goes_by_position, positions_of
from jaxcount.counts.table import Counts
from jaxcount.extras import require
from jaxcount.topics.topic_model import TopicModel

KEYS = {NaiveBayes: "jaxcount_label", Clustering: "jaxcount_cluster", TopicModel: "jaxcount_topic"}


class _Results(NamedTuple):
    """``probabilities`` is rows × groups, and ``profiles`` is groups × training columns."""

    answers: pd.Categorical
    confidence: np.ndarray
    probabilities: np.ndarray
    profiles: Any


def _is_training(model: Any, counts: Counts, training: sparse.csr_array) -> bool:
    if len(counts) != training.shape[0] or counts.matrix.nnz != training.nnz:
        return False
    return not (model._matched(counts)[:, : training.shape[1]] != training).nnz


def _shares(totals: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / np.maximum(totals.sum(1), 1)) @ totals


def _numbered(codes: np.ndarray, size: int) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, list(map(str, range(size))))


def _of_classifier(model: NaiveBayes, counts: Counts, false_alarm_rate: float | None) -> _Results:
    probabilities = model.predict_proba(counts)
    learned = model._learned
    answers = pd.Categorical.from_codes(probabilities.argmax(1), model.classes_)
    if false_alarm_rate is not None:
        found = model.predict(counts, false_alarm_rate=false_alarm_rate).astype(str)
        answers = pd.Categorical(found, list(dict.fromkeys([*model.classes_.astype(str), *found])))
    # A class may have been declared without any rows.
    slots = sparse.eye_array(len(model.classes_), format="csc")[:, model.class_count_ > 0]
    profiles = slots @ _shares(learned.class_totals)
    return _Results(answers, probabilities.max(1), probabilities, profiles)


def _of_clustering(model: Clustering, counts: Counts) -> _Results:
    probabilities = model.membership_proba(counts)
    tree = model._hierarchy
    labels = probabilities.argmax(1)
    confidence = probabilities.max(1)
    if isinstance(tree, Hierarchy) and _is_training(model, counts, tree.matrix):
        labels = model.labels_
        confidence = 1 - model.uncertainty_
    return _Results(
        _numbered(labels, model.n_clusters_), confidence, probabilities, _shares(model._totals)
    )


def _of_topics(model: TopicModel, counts: Counts) -> _Results:
    is_training = hasattr(model, "_matrix") and _is_training(model, counts, model._matrix)
    shares = np.array(model.document_topics_ if is_training else model.transform(counts))
    return _Results(
        _numbered(shares.argmax(1), model.n_topics_), shares.max(1), shares, model.components_
    )


def _feature_names(adata: Any, model: Any) -> pd.Index:
    """The names under which the model knows the AnnData's features."""
    # A reader numbers repeated names in this way.
    names = require("anndata.utils", extra="formats").make_index_unique(adata.var_names)
    no_rows = sparse.csr_array((0, len(names)), dtype=int)
    features = Counts(no_rows, column_names=names, column_data=adata.var.set_axis(names))
    return named_by_id(features, model.column_names_, model.column_ids_).column_names


def add_results(
    adata: Any,
    model: Any,
    rows: Any,
    *,
    key: str | None = None,
    false_alarm_rate: float | None = None,
) -> None:
    """``rows`` holds the counts of the AnnData's observations, in their order."""
    if not isinstance(model, NaiveBayes | Clustering | TopicModel):
        raise ValueError(
            f"Expected a classifier, a clustering or a topic model, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    counts = model._counts(rows)
    if isinstance(model, NaiveBayes):
        results = _of_classifier(model, counts, false_alarm_rate)
    elif false_alarm_rate is not None:
        raise ValueError(f"false_alarm_rate needs a classifier, not a {type(model).__name__}.")
    elif isinstance(model, Clustering):
        results = _of_clustering(model, counts)
    else:
        results = _of_topics(model, counts)
    known = model.column_names_
    if goes_by_position(counts.column_names, known):
        known = counts.column_names
    places = np.arange(adata.n_vars)
    if known is not None:
        places = positions_of(_feature_names(adata, model), known)
    profiles = (
        sparse.csc_array(results.profiles)[:, places.clip(0)].toarray().T * (places >= 0)[:, None]
    )
    key = key or next(name for kind, name in KEYS.items() if isinstance(model, kind))
    adata.obs[key], adata.obs[f"{key}_confidence"] = results.answers, results.confidence
    adata.obsm[key] = results.probabilities
    adata.varm[key] = profiles


def annotate(
    adata: Any, model: Any, *, key: str | None = None, false_alarm_rate: float | None = None
) -> None:
    """Add a model's results for the observations of an AnnData to it, in place.

    ``obs[key]`` gets each one's class, cluster or main topic, and ``obs[key + "_confidence"]`` the
    probability or share of that. ``obsm[key]`` gets those of all the groups, and ``varm[key]`` each
    feature's share of each group's counts, which is 0 for one that the model lacks. Their columns
    are in the order of the categories of ``obs[key]``. If these are the rows of training, clusters
    and topics are the sampled ones, unless the model was saved without its training data.

    Args:
        adata: the AnnData. The model's ``layer`` says where its counts are.
        model: a fitted `NaiveBayes`, `Clustering` or `TopicModel`, or a pipeline that ends in one.
        key: by default ``"jaxcount_label"``, ``"jaxcount_cluster"`` or ``"jaxcount_topic"``.
            Earlier results under it are replaced.
        false_alarm_rate: as in `NaiveBayes.predict`.
    """
    if not is_anndata(adata):
        raise TypeError(
            f"annotate takes an AnnData and then a model, not a {type(adata).__name__}."
        )
    rows = adata
    if isinstance(model, Pipeline):
        if (
            len(model) > 1
            and getattr(model[-1], "layer", None)
            and not getattr(model[0], "layer", None)
        ):
            raise ValueError(
                "The first step of the pipeline reads the AnnData, so give layer to it."
            )
        rows = model[:-1].transform(adata) if len(model) > 1 else adata
        model = model[-1]
    add_results(adata, model, rows, key=key, false_alarm_rate=false_alarm_rate)
