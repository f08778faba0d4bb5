"""Fitted models in files.

A file holds a model's settings, its public attributes and its state, which `saving.states` defines.
`tests/saved` holds files that every version must open, so a change to any of their keys needs a new
format version and a migration like `saving.format1_models`.
"""

import warnings
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import flag
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator
from jaxcount.estimators.columns import ColumnCounter
from jaxcount.estimators.selection import FeatureFilter
from jaxcount.estimators.text import TextCounter
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.saving import format1_models, states
from jaxcount.sequences.hidden_markov import HiddenMarkovModel
from jaxcount.storage.archive import read_archive, write_archive
from jaxcount.storage.training_data import is_training_data
from jaxcount.storage.values import Builders, Kind, record

_TRANSFORMERS = TextCounter, ColumnCounter, FeatureFilter
_ESTIMATORS = {cls.__name__: cls for cls in (*states.ESTIMATORS, *_TRANSFORMERS)}
# The private attributes that scikit-learn defines, and that change a model's output.
_OUTPUT_SETTINGS = "_n_features_out", "_sklearn_output_config"


def _savable_settings(model: BaseEstimator) -> dict[str, object]:
    """The arguments of a model's constructor. A file holds no code."""
    settings = model.get_params(deep=False)
    if settings.get("optimizer") is not None:
        message = "An optimizer is code, so it was not saved. Set it again before any more fitting."
        warnings.warn(message, UserWarning, stacklevel=2)
        settings["optimizer"] = None
    for name, value in settings.items():
        if callable(value):
            raise ValueError(
                f"The {name} of the {type(model).__name__} is a function, and a file holds no "
                "code. Save the model that follows it by itself."
            )
    return settings


def _estimator_parts(cls: type, model: BaseEstimator, *, keep: bool) -> dict[str, object]:
    """What a file holds of a model of the class ``cls``, or of a subclass."""
    if isinstance(model, CountEstimator | FeatureFilter | HiddenMarkovModel):
        check_is_fitted(model)
    settings = _savable_settings(model)

    attributes = {}
    for name, value in vars(model).items():
        is_public = not name.startswith("_") or name in _OUTPUT_SETTINGS
        is_wanted = keep or not is_training_data(cls, name)
        if is_public and is_wanted and name not in settings:
            attributes[name] = value

    state = None
    if cls in states.ESTIMATORS:
        state = states.ESTIMATORS[cls].state_of(model, keep=keep)
    return {"settings": settings, "attributes": attributes, "state": state}


def _estimator(
    cls: type,
    settings: dict[str, object],
    attributes: dict[str, object],
    state: states.State | None,
) -> BaseEstimator:
    """The inverse of `_estimator_parts`."""
    model = cls(**settings)
    vars(model).update(attributes)
    if state is not None:
        vars(model).update(states.ESTIMATORS[cls].attributes_from(state))
    return model


def _kinds(*, keep: bool) -> dict[str, Kind]:
    """The classes that a file may hold. ``keep`` says whether to write their training data."""
    estimators = {
        name: Kind(cls, partial(_estimator_parts, cls, keep=keep), partial(_estimator, cls))
        for name, cls in _ESTIMATORS.items()
    }
    posterior_parts = partial(states.posterior_state, keep=keep)
    return estimators | {
        "Pipeline": Kind(Pipeline, lambda pipeline: {"steps": pipeline.steps}, Pipeline),
        "Posterior": Kind(Posterior, posterior_parts, states.posterior_from),
        "Counts": record(Counts),
        "Hyperpriors": record(Hyperpriors),
    }


def _estimator_of_format_1(name: str, **parts: states.State) -> BaseEstimator:
    return _estimator(_ESTIMATORS[name], **format1_models.estimator_parts(name, **parts))


def _posterior_of_format_1(draws: states.State, **others: object) -> Posterior:
    return states.posterior_from(**format1_models.posterior_state(draws, **others))


_BUILDERS_OF_FORMAT_1: Builders = {
    **dict.fromkeys(format1_models.RECORDS, dict),
    **{name: partial(_estimator_of_format_1, name) for name in _ESTIMATORS},
    "Posterior": _posterior_of_format_1,
}


def save(
    model: BaseEstimator | Posterior | Counts,
    path: str | PathLike[str],
    *,
    keep_training_data: bool = False,
) -> None:
    """Write a fitted estimator, a pipeline of ours, a `Posterior` or `Counts` to one file.

    The file holds JSON and arrays, and no pickle. One that is already there is replaced only once
    the new one is whole.

    Args:
        model: what to save. `Counts` are always saved whole.
        path: the file.
        keep_training_data: whether to include the training rows and all that describes them, which
            ``partial_fit`` and attributes such as ``labels_`` need. Without it, an estimator's file
            holds what its predictions need, and a `Posterior`'s holds its counts without the rows'
            names, labels and metadata.
    """
    if not isinstance(model, (*_ESTIMATORS.values(), Pipeline, Posterior, Counts)):
        raise TypeError(
            "save takes a model, a posterior or Counts, and then a path, not a "
            f"{type(model).__name__}."
        )
    keep = flag("keep_training_data", keep_training_data)
    write_archive(Path(path), "model", model, _kinds(keep=keep), compress=True)


def load(path: str | PathLike[str]) -> Any:
    """What `save` wrote. It predicts as it did before.

    Raises:
        ValueError: if the file is damaged, or in the format of a later version.
    """
    return read_archive(Path(path), "model", _kinds(keep=True), {1: _BUILDERS_OF_FORMAT_1})
