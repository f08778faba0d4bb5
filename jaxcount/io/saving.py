"""Fitted models in files.

A file holds a model's settings, its public attributes and its state, which `io.states` defines.
`tests/saved` holds files that every version must open, so a change to any of their keys needs a new
format version and a migration like `io.format1_models`.
"""

import warnings
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxcount.counts.table import Counts
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.io import format1_models, states
from jaxcount.models.columns import ColumnCounter
from jaxcount.models.estimator import CountEstimator
from jaxcount.models.hidden_markov import HiddenMarkovModel
from jaxcount.models.selection import FeatureFilter
from jaxcount.models.text import TextCounter
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.storage.archive import read_archive, write_archive
from jaxcount.storage.values import Kind, record

_TRANSFORMERS = TextCounter, ColumnCounter, FeatureFilter
_ESTIMATORS = {cls.__name__: cls for cls in (*states.ESTIMATORS, *_TRANSFORMERS)}
# The private attributes that scikit-learn defines, and that change a model's output.
_OUTPUT_SETTINGS = "_n_features_out", "_sklearn_output_config"


def _estimator_parts(cls: type, model: Any) -> dict[str, Any]:
    if isinstance(model, CountEstimator | FeatureFilter | HiddenMarkovModel):
        check_is_fitted(model)
    settings = model.get_params(deep=False)
    attributes = {
        name: value
        for name, value in vars(model).items()
        if name not in settings and (not name.startswith("_") or name in _OUTPUT_SETTINGS)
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
    state = states.ESTIMATORS[cls][0](model) if cls in states.ESTIMATORS else None
    return {"settings": settings, "attributes": attributes, "state": state}


def _estimator(cls: type, settings: dict[str, Any], attributes: dict[str, Any], state: Any) -> Any:
    model = cls(**settings)
    vars(model).update(attributes | ({} if state is None else states.ESTIMATORS[cls][1](state)))
    return model


def _estimator_of_format_1(name: str, **parts: Any) -> Any:
    return _estimator(_ESTIMATORS[name], **format1_models.estimator_parts(name, **parts))


_KINDS = {
    **{
        name: Kind(cls, partial(_estimator_parts, cls), partial(_estimator, cls))
        for name, cls in _ESTIMATORS.items()
    },
    "Pipeline": Kind(Pipeline, lambda x: {"steps": x.steps}, Pipeline),
    "Posterior": Kind(Posterior, states.posterior_state, states.posterior_from),
    "Counts": record(Counts),
    "Hyperpriors": record(Hyperpriors),
}
_BUILDERS_OF_FORMAT_1: dict[str, Any] = {
    **dict.fromkeys(format1_models.RECORDS, dict),
    **{name: partial(_estimator_of_format_1, name) for name in _ESTIMATORS},
    "Posterior": lambda **parts: states.posterior_from(**format1_models.posterior_state(**parts)),
}


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted estimator, a pipeline of ours, a `Posterior` or `Counts` to one file.

    The file holds JSON and arrays, and no pickle. One that is already there is replaced only once
    the new one is whole. It includes what the model keeps of its training counts.
    """
    if not isinstance(model, (*_ESTIMATORS.values(), Pipeline, Posterior, Counts)):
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
    return read_archive(Path(path), "model", _KINDS, {1: _BUILDERS_OF_FORMAT_1})
