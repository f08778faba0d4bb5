"""Fitted models in files.

The names below and the fields of their classes are the file format. `tests/saved` holds files that
every version must open, so a change to either needs a migration in that kind's ``build``.
"""

import warnings
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxcount.classification import learning, novelty, refinement
from jaxcount.clustering.fitted import Clusters
from jaxcount.counts.table import Counts
from jaxcount.inference import kernel
from jaxcount.inference.hyperpriors import Hyperpriors
from jaxcount.inference.posterior import Posterior
from jaxcount.inference.sampling import GroupDraws
from jaxcount.inference.schedules import Schedule
from jaxcount.models.clustering import Clustering
from jaxcount.models.estimator import CountEstimator
from jaxcount.models.naive_bayes import NaiveBayes
from jaxcount.models.text import TextCounter
from jaxcount.models.topic_model import TopicModel
from jaxcount.storage.archive import read_archive, write_archive
from jaxcount.storage.values import Kind, record
from jaxcount.topics import fitted, fitting, parameters, sampler


def _estimator_parts(model: Any) -> dict[str, Any]:
    if isinstance(model, CountEstimator):
        check_is_fitted(model)
    settings = model.get_params(deep=False)
    learnt = {name: value for name, value in vars(model).items() if name not in settings}
    # scikit-learn keeps its own configuration in such attributes.
    learnt = {
        name: x
        for name, x in learnt.items()
        if name not in ("_metadata_request", "_parent_callback_ctx")
    }
    if settings.get("optimizer") is not None:
        message = "An optimizer is code, so it was not saved. Set it again before any more fitting."
        warnings.warn(message, UserWarning, stacklevel=2)
        settings["optimizer"] = None
    if functions := [name for name, value in settings.items() if callable(value)]:
        raise ValueError(
            f"The {functions[0]} of the {type(model).__name__} is a function, and a file holds no "
            "code. Save the model that follows it by itself."
        )
    return {"settings": settings, "learnt": learnt}


def _estimator(cls: type, settings: dict[str, Any], learnt: dict[str, Any]) -> Any:
    model = cls(**settings)
    vars(model).update(learnt)
    return model


_KINDS = {
    **{
        cls.__name__: Kind(cls, _estimator_parts, partial(_estimator, cls))
        for cls in (NaiveBayes, TopicModel, Clustering, TextCounter)
    },
    "Pipeline": Kind(Pipeline, lambda x: {"steps": x.steps}, Pipeline),
    "Posterior": Kind(Posterior, Posterior._parts, Posterior),
    "Counts": record(Counts),
    "Hyperpriors": record(Hyperpriors),
    "Schedule": record(Schedule),
    "Parameters": record(kernel.Parameters),
    "GroupDraws": record(GroupDraws),
    "Learned": Kind(learning.Learned, learning.Learned.parts, learning.Learned.of),
    "ClassifierSettings": record(learning.Settings),
    "Refinement": record(refinement.Refinement),
    "Temperature": record(refinement.Temperature),
    "Novelty": record(novelty.Novelty),
    "NoveltyFit": record(novelty.Fit),
    "TopicFit": record(fitting.Fit),
    "Topics": record(fitted.Topics),
    "Assignment": record(sampler.Assignment),
    "TopicParameters": record(parameters.Parameters),
    "Clusters": record(Clusters),
}


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted estimator, a pipeline of ours, a `Posterior` or `Counts` to one file.

    The file holds JSON and arrays, and no pickle. One that is already there is replaced only once
    the new one is whole. It includes what the model keeps of its training counts.
    """
    if not isinstance(model, CountEstimator | TextCounter | Pipeline | Posterior | Counts):
        raise TypeError(
            "save takes a model, a posterior or Counts, and then a path, not a "
            f"{type(model).__name__}."
        )
    write_archive(Path(path), "model", model, _KINDS, compress=True)


def load(path: str | PathLike[str]) -> Any:
    """What `save` wrote. It predicts as it did before, and can go on learning.

    Raises:
        ValueError: if the file is damaged, or in the format of a later version.
    """
    return read_archive(Path(path), "model", _KINDS)
