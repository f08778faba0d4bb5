"""The naive Bayes classifier with an open vocabulary."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from jaxcount.counts.matching import align
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.inference.chains import Schedule, seed_from
from jaxcount.inference.estimation import Estimation
from jaxcount.inference.hyperpriors import Hyperpriors
from jaxcount.inference.registry import resolve
from jaxcount.inference.scoring import Scorer
from jaxcount.numerics.execution import Progress
from jaxcount.options import choose, whole_number
from jaxcount.processes.vocabularies import VOCABULARIES


class NaiveBayes(ClassifierMixin, BaseEstimator):
    """The classifier of Zhou, Padilla and Scott (2016): each class is one random count matrix.

    A row's likelihood is its score as the next row of that matrix, averaged over posterior draws.
    Features that a class has never seen are part of the model, and there is no smoothing to tune.

    Input with named columns (`Counts`, a DataFrame) is matched by name, in any order and at any
    width. A plain matrix is matched by position, and must keep its width.

    Args:
        process: ``"nbp"``, ``"gnbp"`` or ``"bnbp"``.
        vocabulary: ``"infinite"``, where unseen features are new columns, or ``"finite"``, where a
            fixed number of features share the mass.
        vocabulary_size: that number. By default it is the width of the training matrix.
        class_prior: ``"empirical"``, ``"uniform"``, or a probability for each of ``classes_``.
        method: ``"gibbs"``, or ``"map"`` to score under each class's mode alone.
        kernel: ``"published"``, which sweeps all classes at once and is the quicker for a few
            draws, or ``"collapsed"``, whose draws are nearly independent.
        hyperpriors: ``"default"``, ``"published"`` or a `Hyperpriors`.
        num_chains: independent chains for each class.
        num_warmup: the sweeps that each discards.
        num_samples: the draws that each keeps. Prediction time grows with all draws kept.
        thinning: the sweeps for each kept draw.
        optimizer: any Optax optimiser, for ``"map"``. By default, L-BFGS.
        max_steps: the most steps that it takes.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Attributes:
        classes_: the labels, in sorted order.
        class_count_: the training rows of each class.
        class_log_prior_: the log of each class's prior probability.
        samples_: ``mass``, ``concentration`` and ``total_weight``, of shape (chain, draw, class).
        n_features_in_: the width of the training matrix.
        column_names_: its column names, or None.
        feature_names_in_: the same as an array, if they are all strings.

    Example:
        >>> train = pd.DataFrame({"goal": [4, 2, 0, 0], "vote": [0, 1, 5, 3]})
        >>> model = NaiveBayes(random_state=0).fit(train, ["sport", "sport", "news", "news"])
        >>> model.predict(pd.DataFrame({"referee": [1], "goal": [3]})).tolist()
        ['sport']
    """

    def __init__(
        self,
        process: str = "gnbp",
        *,
        vocabulary: str = "infinite",
        vocabulary_size: int | None = None,
        class_prior: Any = "empirical",
        method: str = "gibbs",
        kernel: str = "published",
        hyperpriors: Hyperpriors | str = "default",
        num_chains: int = 1,
        num_warmup: int = 100,
        num_samples: int = 8,
        thinning: int = 4,
        optimizer: Any = None,
        max_steps: int = 2_000,
        random_state: Any = None,
    ) -> None:
        self.process = process
        self.vocabulary = vocabulary
        self.vocabulary_size = vocabulary_size
        self.class_prior = class_prior
        self.method = method
        self.kernel = kernel
        self.hyperpriors = hyperpriors
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.thinning = thinning
        self.optimizer = optimizer
        self.max_steps = max_steps
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        # This tag is scikit-learn's way to ask for whole numbers.
        tags.input_tags.categorical = True
        tags.classifier_tags.poor_score = True
        return tags

    def fit(self, X: Any, y: Any = None, *, progress: Progress | None = None) -> Self:
        """Sample the posterior of every class.

        Args:
            X: rows × features: dense, sparse, a DataFrame, `Counts` or the result of `prepare`.
            y: a label for each row. By default, the labels of a `Counts`.
            progress: called from time to time with the work done and its total.
        """
        kernel, hyperpriors = resolve(self.process, self.hyperpriors)
        choose("vocabulary", self.vocabulary, VOCABULARIES)
        schedule = Schedule(self.num_chains, self.num_warmup, self.num_samples, self.thinning)
        estimation = Estimation(
            kernel, hyperpriors, self.method, self.kernel, schedule, self.optimizer, self.max_steps
        )
        seed, counts = seed_from(self.random_state), as_counts(X)
        for size, axis in zip(counts.shape, ("sample", "feature"), strict=True):
            if not size:
                raise ValueError(
                    f"X has 0 {axis}(s) (shape={counts.shape}) while a minimum of 1 is required."
                )
        classes, groups, sizes = np.unique(_labels(counts, y), False, True, True)
        log_prior = _class_log_prior(self.class_prior, sizes)
        num_features = counts.shape[1]
        if self.vocabulary_size is not None:
            num_features = whole_number(
                "vocabulary_size", self.vocabulary_size, minimum=num_features
            )

        draws = estimation.run_groups(counts.matrix, groups, seed, progress)
        self._scorer = Scorer.from_draws(
            self.process, self.vocabulary, hyperpriors, draws, num_features
        )
        self.classes_, self.class_count_, self.class_log_prior_ = classes, sizes, log_prior
        self.samples_ = {
            name: np.stack([getattr(group, name) for group in draws], -1)
            for name in ("mass", "concentration", "total_weight")
        }
        self.n_features_in_, self.column_names_ = counts.shape[1], counts.column_names
        return self

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.column_names_ is None or self.column_names_.inferred_type != "string":
            raise AttributeError("feature_names_in_ needs column names that are all strings.")
        return self.column_names_.to_numpy(object)

    def predict_joint_log_proba(self, X: Any, *, progress: Progress | None = None) -> np.ndarray:
        """Rows × classes: the log prior plus the log of the mean score over draws."""
        check_is_fitted(self)
        scores = self._scorer.log_likelihood(self._aligned(as_counts(X)), progress)
        return scores + self.class_log_prior_

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × classes. Like those of any naive Bayes, these probabilities are too sure."""
        return softmax(self.predict_joint_log_proba(X), axis=1)

    def predict(self, X: Any, *, progress: Progress | None = None) -> np.ndarray:
        best = self.predict_joint_log_proba(X, progress=progress).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. By default ``y`` is the labels of a `Counts`."""
        counts = as_counts(X)
        return super().score(counts, _labels(counts, y), sample_weight)

    def _aligned(self, counts: Counts) -> sparse.csr_array:
        known, names = self.column_names_, counts.column_names
        if known is None:
            if counts.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {counts.shape[1]} features, but NaiveBayes is expecting "
                    f"{self.n_features_in_} features as input. Only named columns may vary."
                )
            if names is not None and not names.equals(pd.RangeIndex(len(names))):
                message = "NaiveBayes was fitted without column names, so these go by position."
                warnings.warn(message, UserWarning, stacklevel=4)
            return counts.matrix
        if names is None:
            raise ValueError(
                "NaiveBayes was fitted on named columns, but X has no names. "
                "Pass a DataFrame, or Counts(X, column_names=model.column_names_)."
            )
        matrix = align(counts.matrix, names, known)
        if len(names) and matrix.shape[1] == len(known) + len(names):
            message = (
                f"No column name matches those of training, such as {known[:3].tolist()}: "
                f"X has {names[:3].tolist()}. Every feature counts as unseen."
            )
            warnings.warn(message, UserWarning, stacklevel=4)
        return matrix


def _labels(counts: Counts, y: Any) -> np.ndarray:
    y = counts.labels if y is None else y
    if y is None:
        raise ValueError("NaiveBayes requires y to be passed, but the target y is None.")
    # Before NumPy can turn a NaN among strings into the label "nan".
    missing = np.argwhere(np.atleast_1d(pd.isna(np.asarray(y, object))))
    if len(missing):
        raise ValueError(f"The label of row {missing[0, 0]} is missing (None or NaN).")
    y = column_or_1d(y, warn=True)
    if len(y) != len(counts):
        raise ValueError(f"X has {len(counts)} rows, but y has {len(y)} labels.")
    with warnings.catch_warnings(action="ignore"):  # that many small classes look like regression
        check_classification_targets(y)
    return y


def _class_log_prior(class_prior: Any, sizes: np.ndarray) -> np.ndarray:
    if isinstance(class_prior, str):
        weights = choose("class_prior", class_prior, {"empirical": sizes, "uniform": sizes > 0})
        return np.log(weights / weights.sum())
    prior = np.asarray(class_prior)
    fits = prior.shape == sizes.shape and prior.dtype.kind in "iuf"
    if not (fits and (prior > 0).all() and np.isclose(prior.sum(), 1)):
        raise ValueError(
            f"class_prior must be 'empirical', 'uniform' or {len(sizes)} positive probabilities "
            f"that sum to 1, not {class_prior!r}."
        )
    return np.log(prior / prior.sum())
