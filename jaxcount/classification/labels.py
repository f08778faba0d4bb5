"""Checks on what a classifier is told of its rows: their labels, their weights, and the prior."""

import warnings
from collections.abc import Hashable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from numpyro.distributions import constraints
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxcount.arguments import choose, warn
from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.table import Counts, column_of
from jaxcount.distributions.parameters import check

UNKNOWN = "unknown"

ClassPrior: TypeAlias = str | ArrayLike | Mapping[Hashable, float] | pd.Series
"""The name of a rule, or a probability for each class: in order, or by label."""


def labels_of(counts: Counts, y: ArrayLike | None) -> np.ndarray:
    """A label for each row. ``y`` holds them, is a header of ``row_data``, or is None."""
    if isinstance(y, str):
        y = column_of(counts.row_data, y, "y")
    given = counts.labels if y is None else for_each_row("y", y, counts.row_names)
    if given is None:
        raise ValueError("NaiveBayes requires y to be passed, but the target y is None.")

    # This must come before NumPy can turn a NaN among strings into the label "nan".
    missing = np.argwhere(np.atleast_1d(pd.isna(np.asarray(given, object))))
    if len(missing):
        raise ValueError(f"The label of row {missing[0, 0]} is missing (None or NaN).")
    labels = column_or_1d(given, warn=True)
    if labels.dtype == object and len(labels) and not isinstance(labels[0], str):
        # Numbers stay objects after a user has removed the rows with no label.
        labels = pd.Series(labels).infer_objects().to_numpy()
    if len(labels) != len(counts):
        raise ValueError(f"X has {len(counts)} rows, but y has {len(labels)} labels.")
    # scikit-learn would warn that many small classes look like a regression's targets.
    with warnings.catch_warnings(action="ignore"):
        check_classification_targets(labels)
    return labels


def weights_of(sample_weight: ArrayLike | None, counts: Counts) -> np.ndarray:
    """A weight for each row. By default it is 1, and a single number serves all rows."""
    num_rows = len(counts)
    if sample_weight is None:
        return np.ones(num_rows)
    given = for_each_row("sample_weight", sample_weight, counts.row_names)
    check("sample_weight", given, constraints.nonnegative)
    weights = np.array(given, float)
    if weights.shape not in ((), (num_rows,)):
        raise ValueError(f"X has {num_rows} rows, but sample_weight has shape {weights.shape}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is no row to learn from.")
    return weights * np.ones(num_rows)


def joined_classes(*parts: ArrayLike | None) -> np.ndarray:
    """The distinct labels of all the parts that are not None, in sorted order."""
    distinct = [np.unique(np.asarray(part)) for part in parts if part is not None and np.size(part)]
    firsts = [labels.tolist()[0] for labels in distinct]
    texts = [label for label in firsts if isinstance(label, str)]
    numbers = [label for label in firsts if not isinstance(label, str)]
    if texts and numbers:
        raise ValueError(
            f"The labels mix text, such as {texts[-1]!r}, with numbers, such as "
            f"{numbers[-1]!r}. Use one kind in every batch."
        )
    return np.unique(np.concatenate(distinct))


def warn_of_other_labels(labels: np.ndarray, classes: np.ndarray) -> None:
    is_other = ~pd.Index(labels).isin(classes)
    if is_other.any():
        warn(
            f"{is_other.sum():,} of {len(labels):,} rows have labels that training lacked, such as "
            f"{pd.unique(labels[is_other])[:3].tolist()}, and count as errors. In "
            "cross-validation, pass y, so that scikit-learn puts every class in every fold."
        )


def with_label(classes: np.ndarray, label: object) -> np.ndarray:
    """The classes and then one more label."""
    extra = np.asarray(label)
    # NumPy would turn numbers into text to join them with text.
    if extra.dtype.kind != classes.dtype.kind:
        classes = classes.astype(object)
    return np.append(classes, extra)


def class_numbers(argument: str, given: object, classes: np.ndarray, counts: Counts) -> np.ndarray:
    """For each row, the position among the classes of its label, or of the one label given."""
    num_rows = len(counts)
    labels = np.asarray(for_each_row(argument, given, counts.row_names), object)
    if labels.shape not in ((), (num_rows,)):
        raise ValueError(f"{argument} must be one class, or one for each of the {num_rows} rows.")
    positions = {label: position for position, label in enumerate(classes.tolist())}
    for label in labels.flat:
        if label not in positions:
            raise ValueError(
                f"{argument} is {label!r}, but the classes begin {classes[:8].tolist()}."
            )
    return np.array([positions[label] for label in np.broadcast_to(labels, num_rows)], int)


def class_log_prior(
    class_prior: ClassPrior, classes: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    """The log of each class's prior probability. ``class_weights`` sums its rows' weights."""
    if isinstance(class_prior, str):
        rules = {"empirical": class_weights, "uniform": class_weights > 0}
        weights = choose("class_prior", class_prior, rules)
        with np.errstate(divide="ignore"):  # A class may have no rows yet.
            return np.log(weights / weights.sum())

    if isinstance(class_prior, Mapping | pd.Series):
        by_label = dict(class_prior)
        if set(by_label) != set(classes.tolist()):
            raise ValueError(
                f"class_prior is for {list(by_label)[:8]}, but the classes are "
                f"{classes[:8].tolist()}."
            )
        class_prior = [by_label[label] for label in classes.tolist()]

    prior = np.asarray(class_prior)
    has_a_number_for_each = prior.shape == classes.shape and prior.dtype.kind in "iuf"
    if not (has_a_number_for_each and (prior > 0).all() and np.isclose(prior.sum(), 1)):
        raise ValueError(
            f"class_prior must be 'empirical', 'uniform' or {len(classes)} positive probabilities "
            f"that sum to 1, not {class_prior!r}."
        )
    return np.log(prior / prior.sum())
