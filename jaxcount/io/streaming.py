"""Scoring more rows than memory holds."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from jaxcount.arguments import CountsLike, choose
from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.runtime.threads import ahead
from jaxcount.topics.topic_model import TopicModel

# The methods that answer for each row by itself. The first is the default.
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


def _methods_of(model: object) -> tuple[str, ...]:
    for cls, methods in _METHODS.items():
        if isinstance(model, cls):
            return methods
    raise ValueError(
        "Expected a NaiveBayes, a TopicModel, a Clustering, a pipeline that ends in one of those, "
        f"or a Posterior, not a {type(model).__name__}. Only these score each row by itself."
    )


def batch_function(
    model: BaseEstimator | Posterior, method: str | None, dtype: DTypeLike | None
) -> Callable[[CountsLike], np.ndarray]:
    """The model's method, made ready for many calls. The arguments are as in `score_batches`."""
    if isinstance(model, Pipeline):
        score = batch_function(model[-1], method, dtype)
        if len(model) == 1:
            return score
        transformers = model[:-1]
        return lambda batch: score(transformers.transform(batch))

    methods = _methods_of(model)
    method = method or methods[0]
    choose("method", method, dict.fromkeys(methods))
    if isinstance(model, NaiveBayes):
        model = model._for_many_batches(dtype)
    elif dtype is not None:
        raise ValueError("Only a classifier has a choice of precision.")
    return getattr(model, method)


def score_batches(
    model: BaseEstimator | Posterior,
    batches: Iterable[CountsLike],
    *,
    method: str | None = None,
    dtype: DTypeLike | None = None,
) -> Iterator[np.ndarray]:
    """A model's answer for each batch, in order. Only a few batches are held at a time.

    The next ones are read and prepared while earlier ones are scored.

    Args:
        model: a fitted `NaiveBayes`, `TopicModel` or `Clustering`, a pipeline that ends in one of
            those, or a `Posterior`. A `HiddenMarkovModel` is refused, since its answer for a row
            depends on the rows around it.
        batches: whatever the method takes, such as the result of `read_batches`.
        method: the name of one that answers row by row. By default ``"predict"``, or else
            ``"transform"`` or ``"log_predictive"``.
        dtype: float32 or float64, for a classifier. By default it is float64. Float32 runs on
            JAX's default device, and suits a GPU that is slow in float64.

    Examples:
        >>> model = NaiveBayes(random_state=0).fit([[4, 0], [3, 1], [0, 5], [0, 3]], list("aabb"))
        >>> [part.tolist() for part in score_batches(model, ([[0, n]] for n in (2, 9)))]
        [['b'], ['b']]
    """
    return ahead(batch_function(model, method, dtype), batches)
