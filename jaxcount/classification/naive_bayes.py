"""The naive Bayes classifier with an open vocabulary."""

from copy import copy
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import probability, whole_number
from jaxcount.classification.device_scoring import (
    Engine,
    encode,
    is_worthwhile,
    make_scorer,
    precision,
)
from jaxcount.classification.explanations import explanation
from jaxcount.classification.labels import (
    UNKNOWN,
    class_log_prior,
    class_numbers,
    joined_classes,
    labels_of,
    warn_of_other_labels,
    weights_of,
    with_label,
)
from jaxcount.classification.learning import ClassifierSettings, Learned, learn
from jaxcount.classification.scorer import EncodedRows, Scorer
from jaxcount.classification.training_rows import TrainingRows
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.gene_ids import ids_of
from jaxcount.counts.matching import (
    TOKENS,
    align,
    extended,
    goes_by_position,
    refuse_other_naming,
)
from jaxcount.counts.overlap import SeenFeatures, without
from jaxcount.counts.padding import bucket
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator, check_size
from jaxcount.inference.estimation import Estimation, resolve
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.processes.published import published_process
from jaxcount.runtime.devices import current_mesh
from jaxcount.runtime.forks import refuse_if_forked
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import CheckpointPath
from jaxcount.storage.training_data import NoTrainingDataError

# From this many non-zeros on, an accelerator repays the compilation of its scorer.
_MANY_FOR_ACCELERATOR = 2**16


def _joined(earlier: pd.Series | None, later: pd.Series | None) -> pd.Series | None:
    """What two batches say of their features, by name. The earlier one wins."""
    if later is None:
        return earlier
    both = pd.concat([earlier, later])
    return both[~both.index.duplicated()]


class NaiveBayes(ClassifierMixin, CountEstimator):
    """A classifier in which each class is one random count matrix (Zhou, Padilla and Scott, 2016).

    A row is scored as the next row of each matrix. Features that a class has never seen are part
    of the model, and there is no smoothing to tune. By default the classes share a base measure,
    and the scores are refined into calibrated logits. The published rule is
    ``NaiveBayes(vocabulary="infinite", refine=False, class_prior="uniform")``.

    Input with named columns (`Counts`, a DataFrame) is matched by name, in any order and at any
    width. Genes are matched by ID where both sides have one. A plain matrix is matched by position,
    and must keep its width. The fitted model keeps its training counts for `partial_fit`, but
    `save` leaves them out by default.

    Args:
        process: ``"nbp"``, ``"gnbp"`` or ``"bnbp"``.
        vocabulary: ``"shared"``, where a class expects the features that others have seen;
            ``"infinite"``, where all that it has not seen are new columns; or ``"finite"``, where a
            fixed number of features share the mass.
        refine: whether to fit a temperature, class biases and feature weights to the training
            rows' leave-one-out scores.
        vocabulary_size: the number of features, for ``"finite"``. By default, the training width.
        class_prior: ``"empirical"``, ``"uniform"``, or a probability for each of ``classes_``: in
            their order, or by label in a dict or Series.
        method: ``"gibbs"``, or ``"map"`` to score under each class's mode alone.
        kernel: ``"published"``, which sweeps all classes at once and is the quicker for a few
            draws, or ``"collapsed"``, whose draws are nearly independent.
        hyperpriors: ``"default"``, ``"published"`` or a `Hyperpriors`.
        num_chains: independent chains for each class.
        num_warmup: the sweeps that each discards.
        num_samples: the draws that each keeps. Without ``refine``, every draw is scored.
        thinning: the sweeps for each kept draw.
        optimizer: any Optax optimiser, for ``"map"``. By default, L-BFGS.
        max_steps: the most steps that it takes.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Attributes:
        classes_: the labels, in sorted order.
        class_count_: the training rows of each class.
        class_log_prior_: the log of each class's prior probability.
        samples_: ``mass``, ``concentration`` and ``total_weight``, of shape (chain, draw, class),
            for the classes that have rows.
        n_features_in_: the width of the training matrix.
        column_names_: its column names, or None.
        feature_names_in_: the same as an array, if they are all strings.
        column_ids_: their gene IDs as a Series, if ``column_data`` had any, or None.
        descriptions_: their taxa or gene symbols as a Series, if ``column_data`` had any, or None.

    Examples:
        >>> train = pd.DataFrame({"goal": [4, 2, 0, 0], "vote": [0, 1, 5, 3]})
        >>> model = NaiveBayes(random_state=0).fit(train, ["sport", "sport", "news", "news"])
        >>> model.predict(pd.DataFrame({"referee": [1], "goal": [3]})).tolist()
        ['sport']

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    _learned: Learned
    _engine: Engine | None = None
    classes_: np.ndarray
    class_count_: np.ndarray

    def __init__(
        self,
        process: str = "gnbp",
        *,
        vocabulary: str = "shared",
        refine: bool = True,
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
        layer: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.process = process
        self.vocabulary = vocabulary
        self.refine = refine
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
        self.layer = layer
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        progress: Progress | None = None,
        checkpoint: CheckpointPath = None,
    ) -> Self:
        """Sample the posterior of every class, and fit the refinement.

        Args:
            X: rows × features: dense, sparse, a data frame, an AnnData or `Counts`.
            y: a label for each row, or the header of a column of ``obs`` or ``row_data``. By
                default, the labels of a `Counts`.
            sample_weight: how much each row counts beside the others: in the empirical class
                prior, in its class's feature totals, and in the refinement's loss. Only ratios
                matter, so a heavy row adds no certainty. 0 leaves a row out.
            progress: called from time to time with the work done and its total.
            checkpoint: a file in which the chains are kept. The same call resumes from it.
        """
        counts = as_counts(X, self.layer)
        self._learn(counts, y, sample_weight, None, None, progress, checkpoint)
        self._note_features(counts)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from more rows, which may bring new classes and, if named, new features.

        Only the classes of these rows are sampled again. The refinement is fitted anew to all the
        rows so far, so a saved model needs ``keep_training_data=True``. After an error, the model
        is as it was.

        Args:
            classes: labels to list in ``classes_`` before they have rows. It is never needed.
            sample_weight: as in `fit`, on one scale for all batches. By default, 1.
        """
        earlier = getattr(self, "_learned", None)
        if earlier is None:
            counts = as_counts(X, self.layer)
            self._learn(counts, y, sample_weight, classes, None, progress)
            self._note_features(counts)
            return self
        if not isinstance(earlier.training, TrainingRows):
            raise NoTrainingDataError.needed_by("partial_fit")
        counts = self._counts(X)
        self._learn(counts, y, sample_weight, classes, earlier, progress)
        descriptions = descriptions_of(counts.column_names, counts.column_data)
        self.descriptions_ = _joined(self.descriptions_, descriptions)
        self.column_ids_ = _joined(self.column_ids_, ids_of(counts))
        return self

    def _learn(
        self,
        counts: Counts,
        y: Any,
        sample_weight: Any,
        declared: Any,
        earlier: Learned | None,
        progress: Progress | None,
        checkpoint: CheckpointPath = None,
    ) -> None:
        schedule = Schedule(self.num_chains, self.num_warmup, self.num_samples, self.thinning)
        published_process(self.process)
        model = *resolve(self.process, self.hyperpriors), self.method, self.kernel, schedule
        estimation = Estimation(*model, self.optimizer, self.max_steps)
        names = counts.column_names
        matrix = counts.matrix
        check_size(counts, needs_features=earlier is None)
        labels = labels_of(counts, y)
        weights = weights_of(sample_weight, counts)
        if not weights.all():
            matrix, labels, weights = (part[weights > 0] for part in (matrix, labels, weights))
            counts = Counts(matrix, column_names=names)
        if earlier is not None:
            if goes_by_position(names, self.column_names_):
                matrix = self._matched(counts)
                names = self.column_names_
            else:
                refuse_other_naming(names, self.column_names_)
                names = extended(self.column_names_, names)
                matrix = align(matrix, counts.column_names, names).sorted_indices()
        classes = joined_classes(labels, declared, None if earlier is None else self.classes_)
        numbers = np.searchsorted(classes, labels)
        older = np.zeros(0, int)
        sizes = np.bincount(numbers, minlength=len(classes))
        shares = np.bincount(numbers, weights, len(classes))
        if earlier is not None:
            assert isinstance(earlier.training, TrainingRows)
            older = np.searchsorted(classes, self.classes_[self.class_count_ > 0])
            sizes[older] += self.class_count_[self.class_count_ > 0]
            shares[older] += np.bincount(earlier.training.groups, earlier.training.weights)
        log_prior = class_log_prior(self.class_prior, classes, shares)
        num_features = matrix.shape[1]
        if self.vocabulary_size is not None:
            num_features = whole_number(
                "vocabulary_size", self.vocabulary_size, minimum=num_features
            )

        settings = ClassifierSettings(self.process, self.vocabulary, self.refine, num_features)
        groups = np.cumsum(sizes > 0) - 1
        estimation, seed = estimation.resuming(checkpoint, [matrix, numbers], self.random_state)
        self._learned = learn(
            settings,
            estimation,
            matrix,
            groups[numbers],
            weights,
            seed,
            progress,
            earlier,
            groups[older],
        )
        self.classes_ = classes
        self.class_count_ = sizes
        self.class_log_prior_ = log_prior
        self.samples_ = {
            name: np.stack([getattr(group, name) for group in self._learned.draws], -1)
            for name in ("mass", "concentration", "total_weight")
        }
        self.n_features_in_ = matrix.shape[1]
        self.column_names_ = names

    @property
    def _seen(self) -> SeenFeatures:  # type: ignore[override]
        return self._learned.seen

    def _rows_to_score(self, X: Any) -> sparse.csr_array:
        """The rows in the columns of training, without the entries that are no evidence."""
        check_is_fitted(self)
        counts = self._counts(X)
        rows = self._aligned(counts)
        return without(rows, self._ignored(counts, rows))

    def _ignored(self, counts: Counts, rows: sparse.csr_array) -> np.ndarray:
        # A text of training could have had any word, but a table only its own columns.
        is_text = counts.column_names is not None and counts.column_names.name == TOKENS
        return self._learned.ignored(rows, rows.shape[1] if is_text else self.n_features_in_)

    def predict_joint_log_proba(self, X: Any, *, progress: Progress | None = None) -> np.ndarray:
        """Rows × classes: the logits, whose softmax is `predict_proba`.

        Without ``refine``, each is the log prior plus the log of the mean score over draws.
        """
        return self._logits(self._rows_to_score(X), progress)

    def _logits(self, rows: sparse.csr_array, progress: Progress | None = None) -> np.ndarray:
        source = self._engine or self._learned
        large = rows.nnz >= _MANY_FOR_ACCELERATOR
        if not self._engine and (large or current_mesh()) and is_worthwhile(self._learned, None):
            source = Engine(self._learned, np.float64)
        scores = source.scores(rows, progress)
        if not self.class_count_.all():
            scores, found = np.full((len(scores), len(self.classes_)), -np.inf), scores
            scores[:, self.class_count_ > 0] = found
        scores += self.class_log_prior_
        return scores

    def _for_many_batches(self, dtype: Any) -> Self:
        """A copy that keeps its scorer on the device."""
        check_is_fitted(self)
        with jax.enable_x64(True):
            dtype = None if dtype is None else precision(dtype)
            model = copy(self)
        model._engine = (
            Engine(self._learned, dtype) if is_worthwhile(self._learned, dtype) else None
        )
        return model

    def scorer(self, *, dtype: Any = None) -> Scorer:
        """The model as a pytree on the device, to call under your own ``jit`` and ``vmap``.

        ``scorer(model.encode(X))`` is `predict_joint_log_proba`, with padding: further rows that
        are empty, and further classes, up to a multiple of 8, that have −inf. Features are padded
        too, so after a small `partial_fit` a new scorer usually has the same shapes.

        Args:
            dtype: float32 or float64. By default, JAX's.
        """
        check_is_fitted(self)
        refuse_if_forked()
        classes = self.class_log_prior_, self.class_count_ > 0
        return jax.device_put(make_scorer(self._learned, *classes, precision(dtype)))

    def encode(
        self,
        X: Any,
        *,
        num_rows: int | None = None,
        num_nonzeros: int | None = None,
        dtype: Any = None,
    ) -> EncodedRows:
        """The rows as a pytree of NumPy arrays for `scorer`. It holds until the model learns more.

        Args:
            X: as for `predict`.
            num_rows: the capacity for rows. By default, their number is rounded up.
            num_nonzeros: the same for non-zeros. Batches of one capacity have the same shapes,
                so they stack, and share a program.
            dtype: that of the scorer.
        """
        matrix = self._rows_to_score(X)
        height = bucket(matrix.shape[0], 8) if num_rows is None else num_rows
        size = bucket(matrix.nnz, 8) if num_nonzeros is None else num_nonzeros
        whole_number("num_rows", height, minimum=max(matrix.shape[0], 1))
        whole_number("num_nonzeros", size, minimum=matrix.nnz, maximum=2**30)
        return encode(self._learned, matrix, height, size, precision(dtype))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of `predict_proba`, which do not underflow."""
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × classes. Without ``refine``, these probabilities are overconfident."""
        return softmax(self.predict_joint_log_proba(X), axis=1)

    def predict(
        self,
        X: Any,
        *,
        false_alarm_rate: float | None = None,
        unknown_label: Any = UNKNOWN,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """The most probable class of each row.

        Args:
            X: the rows.
            false_alarm_rate: if given, a row whose `novelty_score` is too high gets
                ``unknown_label``. That befalls this share of the rows that are like those of
                training. The threshold comes from training rows, each left out of its class, and
                the rate is rounded down to two significant digits.
            unknown_label: the answer for such rows. It must not be a class.
            progress: called from time to time with the rows done and their total.
        """
        check_is_fitted(self)
        counts = as_counts(X, self.layer)
        threshold = None
        if false_alarm_rate is not None:
            threshold = self._novelty_threshold(false_alarm_rate, unknown_label)
        best = self.predict_joint_log_proba(counts, progress=progress).argmax(1)
        if threshold is None:
            return self.classes_[best]
        is_unknown = self._learned.novelty(self._matched(self._counts(counts))) > threshold
        return with_label(self.classes_, unknown_label)[np.where(is_unknown, -1, best)]

    def _novelty_threshold(self, rate: Any, unknown_label: Any) -> float:
        if unknown_label in self.classes_.tolist():
            raise ValueError(f"{unknown_label!r} is a class, so give another unknown_label.")
        return self._learned.thresholds.at(probability("false_alarm_rate", rate))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. By default ``y`` is the labels of a `Counts`."""
        check_is_fitted(self)
        counts = as_counts(X, self.layer)
        labels = labels_of(counts, y)
        accuracy = super().score(counts, labels, weights_of(sample_weight, counts))
        warn_of_other_labels(labels, self.classes_[self.class_count_ > 0])
        return accuracy

    def explain(
        self,
        X: Any,
        *,
        label: Any = None,
        against: Any = None,
        top: int | None = None,
        names: Any = None,
    ) -> pd.DataFrame:
        """What each feature of each row adds to a class's logit, the largest effect first.

        A row's last line, ``"(baseline)"``, holds what no feature accounts for, so that its lines
        add up to its entry of `predict_joint_log_proba`.

        Args:
            X: the rows.
            label: the class to explain, or one for each row. By default, the prediction.
            against: a second class, or one for each row. The lines then add up to the log odds.
            top: how many features to list for a row. The rest become ``"(other features)"``.
            names: what to call the features: a name for each column, a fitted ``CountVectorizer``,
                or a dict or Series from their own names, such as ``descriptions_``.

        Returns:
            The columns ``row``, ``label``, ``feature``, ``count`` and ``contribution``. If X or
            the model has taxa or gene symbols, a last one has each feature's ``description``.
        """
        check_is_fitted(self)
        counts = self._counts(X)
        rows = self._aligned(counts)
        ignored = self._ignored(counts, rows)
        rows = without(rows, ignored)
        top = None if top is None else whole_number("top", top, minimum=0)
        logits = self._logits(rows)
        learned = self.class_count_ > 0
        logits = logits[:, learned]
        classes = self.classes_[learned]
        everyone = np.arange(len(counts))
        first, second = (
            None if given is None else class_numbers(name, given, classes, counts)
            for name, given in (("label", label), ("against", against))
        )
        first = logits.argmax(1) if first is None else first
        totals = logits[everyone, first] - (0 if second is None else logits[everyone, second])
        contributions = np.zeros(len(ignored))
        contributions[~ignored] = self._learned.contributions(rows, first, second)
        descriptions = descriptions_of(counts.column_names, counts.column_data)
        choices = {
            "feature": names,
            "description": self.descriptions_ if descriptions is None else descriptions,
        }
        return explanation(counts, classes[first], contributions, totals, top, choices)

    def novelty_score(self, X: Any) -> np.ndarray:
        """For each row, how strongly it seems to belong to none of the classes.

        The unit is a standard deviation among training rows with as many non-zeros, each left out
        of its class. A usual member scores about 0 at any length, and so does an empty row.
        """
        check_is_fitted(self)
        return self._learned.novelty(self._aligned(self._counts(X)))
