"""Class labels and their prior."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import constraints
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxcount.arguments import choose, warn
from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.table import Counts, column_of
from jaxcount.distributions.parameters import check

UNKNOWN = "unknown"


def labels_of(counts: Counts, y: Any) -> np.ndarray:
    y = column_of(counts.row_data, y, "y") if isinstance(y, str) else y
    y = counts.labels if y is None else for_each_row("y", y, counts.row_names)
    if y is None:
        raise ValueError("NaiveBayes requires y to be passed, but the target y is None.")
    # Before NumPy can turn a NaN among strings into the label "nan".
    missing = np.argwhere(np.atleast_1d(pd.isna(np.asarray(y, object))))
    if len(missing):
        raise ValueError(f"The label of row {missing[0, 0]} is missing (None or NaN).")
    y = column_or_1d(y, warn=True)
    if y.dtype == object and not isinstance(y[0] if len(y) else "", str):
        # Numbers stay objects after the rows with no label have been removed.
        y = pd.Series(y).infer_objects().to_numpy()
    if len(y) != len(counts):
        raise ValueError(f"X has {len(counts)} rows, but y has {len(y)} labels.")
    with warnings.catch_warnings(action="ignore"):  # that many small classes look like regression
        check_classification_targets(y)
    return y


def joined_classes(*parts: Any) -> np.ndarray:
    """The labels of all the parts that are not None, in order."""
    distinct = [np.unique(np.asarray(part)) for part in parts if part is not None and len(part)]
    examples = {isinstance(part[0], str): part.tolist()[0] for part in distinct}
    if len(examples) > 1:
        raise ValueError(
            f"The labels mix text, such as {examples[True]!r}, with numbers, such as "
            f"{examples[False]!r}. Use one kind in every batch."
        )
    return np.unique(np.concatenate(distinct))


def warn_of_other_labels(labels: np.ndarray, classes: np.ndarray) -> None:
    others = ~pd.Index(labels).isin(classes)
    if others.any():
        warn(
            f"{others.sum():,} of {len(labels):,} rows have labels that training lacked, such as "
            f"{pd.unique(labels[others])[:3].tolist()}, and count as errors. In cross-validation, "
            "pass y, so that scikit-learn puts every class in every fold."
        )


def weights_of(sample_weight: Any, counts: Counts) -> np.ndarray:
    num_rows = len(counts)
    if sample_weight is None:
        return np.ones(num_rows)
    sample_weight = for_each_row("sample_weight", sample_weight, counts.row_names)
    check("sample_weight", sample_weight, constraints.nonnegative)
    weights = np.array(sample_weight, float)
    if weights.shape not in ((), (num_rows,)):
        raise ValueError(f"X has {num_rows} rows, but sample_weight has shape {weights.shape}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is no row to learn from.")
    return weights * np.ones(num_rows)


def with_label(classes: np.ndarray, label: Any) -> np.ndarray:
    """The classes and then one more. NumPy would turn numbers into text to join them with text."""
    alike = np.asarray(label).dtype.kind == classes.dtype.kind
    return np.append(classes if alike else classes.astype(object), label)


def class_numbers(name: str, labels: Any, classes: np.ndarray, counts: Counts) -> np.ndarray:
    """For each row, the position among the classes of its label, or of the one label given."""
    num_rows = len(counts)
    labels = np.asarray(for_each_row(name, labels, counts.row_names), object)
    if labels.shape not in ((), (num_rows,)):
        raise ValueError(f"{name} must be one class, or one for each of the {num_rows} rows.")
    positions = {label: place for place, label in enumerate(classes.tolist())}
    for label in labels.flat:
        if label not in positions:
            raise ValueError(f"{name} is {label!r}, but the classes begin {classes[:8].tolist()}.")
    return np.array([positions[label] for label in np.broadcast_to(labels, num_rows)], int)


def class_log_prior(class_prior: Any, classes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    if isinstance(class_prior, Mapping | pd.Series):
        given = dict(class_prior)
        if set(given) != set(classes.tolist()):
            raise ValueError(
                f"class_prior is for {list(given)[:8]}, but the classes are {classes[:8].tolist()}."
            )
        class_prior = [given[label] for label in classes.tolist()]
    if isinstance(class_prior, str):
        weights = choose("class_prior", class_prior, {"empirical": sizes, "uniform": sizes > 0})
        with np.errstate(divide="ignore"):  # a class may have no rows yet
            return np.log(weights / weights.sum())
    prior = np.asarray(class_prior)
    fits = prior.shape == sizes.shape and prior.dtype.kind in "iuf"
    if not (fits and (prior > 0).all() and np.isclose(prior.sum(), 1)):
        raise ValueError(
            f"class_prior must be 'empirical', 'uniform' or {len(sizes)} positive probabilities "
            f"that sum to 1, not {class_prior!r}."
        )
    return np.log(prior / prior.sum())
