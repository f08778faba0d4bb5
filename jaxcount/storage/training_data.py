"""The attributes of an estimator that hold or describe its training rows, which a file omits."""

from typing import Any, Self

from sklearn.utils.validation import check_is_fitted


class NoTrainingDataError(ValueError, AttributeError):
    """A model that was saved without its training data was asked for something that needs it.

    It is an `AttributeError` too, so that ``hasattr`` works.
    """

    @classmethod
    def needed_by(cls, purpose: str) -> "NoTrainingDataError":
        return cls(
            f"{purpose} needs the training data, and this model was saved without it. Fit the "
            "model again, and save it with jaxcount.save(model, path, keep_training_data=True)."
        )


class _TrainingData:
    """A descriptor that says why an attribute is missing.

    It has no ``__set__``, so Python consults it only if the instance lacks the attribute.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._purpose = "This call" if name.startswith("_") else name

    def __get__(self, model: object, owner: type) -> Self:
        if model is None:
            return self
        check_is_fitted(model)
        raise NoTrainingDataError.needed_by(self._purpose)


def training_data() -> Any:
    """Declare, in an estimator's class, an attribute that is saved only on request."""
    return _TrainingData()


def is_training_data(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), _TrainingData)
