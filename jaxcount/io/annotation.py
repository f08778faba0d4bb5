"""A model's results, put into an AnnData."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import CountsLike
from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.clustering.hierarchy import Hierarchy
from jaxcount.counts.containers import is_anndata
from jaxcount.counts.gene_ids import named_by_id
from jaxcount.counts.matching import goes_by_position, positions_of
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator
from jaxcount.extras import require
from jaxcount.topics.topic_model import TopicModel

KEYS = {NaiveBayes: "jaxcount_label", Clustering: "jaxcount_cluster", TopicModel: "jaxcount_topic"}


class _Results(NamedTuple):
    """A model's results for some rows. A group is a class, a cluster or a topic.

    Attributes:
        answers: the group of each row.
        confidence: the probability or share of that group.
        probabilities: rows × groups.
        profiles: groups × training columns: each feature's share of each group's counts.
    """

    answers: pd.Categorical
    confidence: np.ndarray
    probabilities: np.ndarray
    profiles: np.ndarray | sparse.sparray


def _are_training_rows(model: CountEstimator, counts: Counts, training: sparse.csr_array) -> bool:
    if len(counts) != training.shape[0] or counts.matrix.nnz != training.nnz:
        return False
    matched = model._matched(counts)[:, : training.shape[1]]
    return (matched != training).nnz == 0


def _row_shares(totals: sparse.csr_array) -> sparse.csr_array:
    """Each row divided by its sum."""
    return sparse.diags_array(1 / np.maximum(totals.sum(1), 1)) @ totals


def _numbered_groups(codes: np.ndarray, num_groups: int) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, list(map(str, range(num_groups))))


def _of_classifier(model: NaiveBayes, counts: Counts, false_alarm_rate: float | None) -> _Results:
    probabilities = model.predict_proba(counts)
    learned = model._learned
    if false_alarm_rate is None:
        answers = pd.Categorical.from_codes(probabilities.argmax(1), model.classes_)
    else:
        # The answer for an unknown row is one more category, after the classes.
        predicted = model.predict(counts, false_alarm_rate=false_alarm_rate).astype(str)
        categories = list(dict.fromkeys([*model.classes_.astype(str), *predicted]))
        answers = pd.Categorical(predicted, categories)

    # A class may have been declared without any rows. It has no totals, and its profile is zero.
    identity = sparse.eye_array(len(model.classes_), format="csc")
    to_all_classes = identity[:, model.class_count_ > 0]
    profiles = to_all_classes @ _row_shares(learned.class_totals)
    return _Results(answers, probabilities.max(1), probabilities, profiles)


def _of_clustering(model: Clustering, counts: Counts) -> _Results:
    probabilities = model.membership_proba(counts)
    tree = model._hierarchy
    labels = probabilities.argmax(1)
    confidence = probabilities.max(1)
    if isinstance(tree, Hierarchy) and _are_training_rows(model, counts, tree.matrix):
        labels = model.labels_
        confidence = 1 - model.uncertainty_
    answers = _numbered_groups(labels, model.n_clusters_)
    return _Results(answers, confidence, probabilities, _row_shares(model._totals))


def _of_topics(model: TopicModel, counts: Counts) -> _Results:
    if hasattr(model, "_matrix") and _are_training_rows(model, counts, model._matrix):
        shares = np.array(model.document_topics_)
    else:
        shares = np.array(model.transform(counts))
    answers = _numbered_groups(shares.argmax(1), model.n_topics_)
    return _Results(answers, shares.max(1), shares, model.components_)


def _feature_names(adata: Any, model: CountEstimator) -> pd.Index:
    """The names under which the model knows the AnnData's features."""
    # A reader numbers repeated names in this way.
    names = require("anndata.utils", extra="formats").make_index_unique(adata.var_names)
    no_rows = sparse.csr_array((0, len(names)), dtype=int)
    features = Counts(no_rows, column_names=names, column_data=adata.var.set_axis(names))
    return named_by_id(features, model.column_names_, model.column_ids_).column_names


def _training_columns(adata: Any, model: CountEstimator, counts: Counts) -> np.ndarray:
    """The model's column for each of the AnnData's features, or −1 for one that it lacks."""
    known = model.column_names_
    if goes_by_position(counts.column_names, known):
        # An earlier step of a pipeline may have dropped features, and the counts name the rest.
        known = counts.column_names
    if known is None:
        return np.arange(adata.n_vars)
    return positions_of(_feature_names(adata, model), known)


def add_results(
    adata: Any,
    model: BaseEstimator,
    rows: CountsLike,
    *,
    key: str | None = None,
    false_alarm_rate: float | None = None,
) -> None:
    """`annotate`, where ``rows`` holds the counts of the AnnData's observations, in their order."""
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

    columns = _training_columns(adata, model, counts)
    profiles = sparse.csc_array(results.profiles)[:, columns.clip(0)].toarray().T
    profiles = profiles * (columns >= 0)[:, None]

    if not key:
        key = next(default for cls, default in KEYS.items() if isinstance(model, cls))
    adata.obs[key] = results.answers
    adata.obs[f"{key}_confidence"] = results.confidence
    adata.obsm[key] = results.probabilities
    adata.varm[key] = profiles


def _input_of_last_step(pipeline: Pipeline, adata: Any) -> CountsLike:
    if len(pipeline) == 1:
        return adata
    if getattr(pipeline[-1], "layer", None) and not getattr(pipeline[0], "layer", None):
        raise ValueError("The first step of the pipeline reads the AnnData, so give layer to it.")
    return pipeline[:-1].transform(adata)


def annotate(
    adata: Any,
    model: BaseEstimator,
    *,
    key: str | None = None,
    false_alarm_rate: float | None = None,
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
        rows = _input_of_last_step(model, adata)
        model = model[-1]
    add_results(adata, model, rows, key=key, false_alarm_rate=false_alarm_rate)
