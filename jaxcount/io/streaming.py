"""Scoring more rows than memory holds."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from jaxcount.arguments import choose
from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.runtime.threads import ahead
from jaxcount.topics.topic_model import TopicModel

_METHODS = {
    NaiveBayes: (
        "predict",
        "predict_proba",
        "predict_log_proba",
        "predict_joint_log_proba",
        "novelty_score",
    ),
    TopicModel: ("transform",),
    Clustering: ("predict", "membership_proba"),
    Posterior: ("log_predictive",),
}


def batch_function(model: Any, method: str | None, dtype: Any) -> Callable[[Any], np.ndarray]:
    """The method, made ready for many calls."""
    if isinstance(model, Pipeline):
        last = batch_function(model[-1], method, dtype)
        earlier = model[:-1]
        return lambda batch: last(earlier.transform(batch) if len(earlier) else batch)
    names = next((names for cls, names in _METHODS.items() if isinstance(model, cls)), None)
    if names is None:
        raise ValueError(f"Expected a fitted model or a posterior, not a {type(model).__name__}.")
    method = method or names[0]
    choose("method", method, dict.fromkeys(names))
    if isinstance(model, NaiveBayes):
        model = model._for_many_batches(dtype)
    elif dtype is not None:
        raise ValueError("Only a classifier has a choice of precision.")
    return getattr(model, method)


def score_batches(
    model: Any, batches: Iterable[Any], *, method: str | None = None, dtype: Any = None
) -> Iterator[np.ndarray]:
    """A model's answer for each batch, in order. Only a few batches are held at a time.

    The next ones are read and prepared while earlier ones are scored.

    Args:
        model: a fitted estimator, a pipeline that ends in one, or a `Posterior`.
        batches: whatever the method takes, such as the result of `read_batches`.
        method: the name of one that answers row by row. By default ``"predict"``, or else
            ``"transform"`` or ``"log_predictive"``.
        dtype: float32 or float64, for a classifier. By default it is float64, except for a refined
            classifier on an accelerator.

    Examples:
        >>> model = NaiveBayes(random_state=0).fit([[4, 0], [3, 1], [0, 5], [0, 3]], list("aabb"))
        >>> [part.tolist() for part in score_batches(model, ([[0, n]] for n in (2, 9)))]
        [['b'], ['b']]
    """
    return ahead(batch_function(model, method, dtype), batches)
