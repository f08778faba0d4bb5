"""The naive Bayes classifier with an open vocabulary.

This file checks the user's arguments, and maps labels and column names to numbers. `learning` does
the fitting and the scoring. To add an option:

1. Add it to `NaiveBayes.__init__`, which must only store it, and to the class's docstring.
2. If it changes the draws, pass it on in `NaiveBayes._estimation`. Add it to `Learned.sampled_with`
   too, so that `partial_fit` samples again when it changes.
3. If it changes how draws become scores, give `ClassifierSettings` a field, and pass it on in
   `NaiveBayes._settings`. Fitting and scoring then read it from `Learned.settings`.
4. Store any such new field in `saving.states`.
"""

from copy import copy
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import CountsLike, RandomState, probability, whole_number
from jaxcount.classification.device_scoring import (
    Engine,
    encode,
    engine_for,
    make_scorer,
    precision,
)
from jaxcount.classification.explanations import explanation
from jaxcount.classification.labels import (
    UNKNOWN,
    ClassPrior,
    class_log_prior,
    class_numbers,
    joined_classes,
    labels_of,
    warn_of_other_labels,
    weights_of,
    with_label,
)
from jaxcount.classification.learning import (
    Batch,
    ClassifierSettings,
    EarlierFit,
    Learned,
    Lengths,
    learn,
    usual_lengths,
)
from jaxcount.classification.scorer import EncodedRows, Scorer
from jaxcount.classification.training_rows import TrainingRows
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.matching import are_tokens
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

if TYPE_CHECKING:
    import optax

_LEAST_CAPACITY = 8
"""By default, `encode` pads the rows and the non-zeros to at least this number."""


class _ClassTally(NamedTuple):
    """The classes in sorted order, with the number and the summed weight of their rows so far."""

    classes: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray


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
        num_warmup: the sweeps that each discards. By default 100, or 20 for a large table of small
            counts under the GNBP's published kernel, where more hardly change a prediction.
        num_samples: the draws that each keeps. Without ``refine``, every draw is scored.
        thinning: the sweeps for each kept draw. By default 4, or 1 for such a table.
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
        class_prior: ClassPrior = "empirical",
        method: str = "gibbs",
        kernel: str = "published",
        hyperpriors: Hyperpriors | str = "default",
        num_chains: int = 1,
        num_warmup: int | None = None,
        num_samples: int = 8,
        thinning: int | None = None,
        optimizer: "optax.GradientTransformation | None" = None,
        max_steps: int = 2_000,
        layer: str | None = None,
        random_state: RandomState = None,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _estimation(self, usual: Lengths) -> Estimation:
        """The options that decide how each class is sampled, checked."""
        schedule = Schedule(
            self.num_chains,
            usual.num_warmup if self.num_warmup is None else self.num_warmup,
            self.num_samples,
            usual.thinning if self.thinning is None else self.thinning,
        )
        published_process(self.process)  # This refuses any process that cannot classify.
        process, hyperpriors = resolve(self.process, self.hyperpriors)
        return Estimation(
            process=process,
            hyperpriors=hyperpriors,
            method=self.method,
            sampler=self.kernel,
            schedule=schedule,
            optimizer=self.optimizer,
            max_steps=self.max_steps,
        )

    def _settings(self, width: int) -> ClassifierSettings:
        """The options that decide how draws become scores, checked, for a matrix of this width."""
        num_features = width
        if self.vocabulary_size is not None:
            num_features = whole_number("vocabulary_size", self.vocabulary_size, minimum=width)
        return ClassifierSettings(
            process=self.process,
            vocabulary=self.vocabulary,
            refine=self.refine,
            num_features=num_features,
        )

    # Fitting.

    def fit(
        self,
        X: CountsLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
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
        self._learn(counts, y, sample_weight, progress=progress, checkpoint=checkpoint)
        self._note_features(counts)
        return self

    def partial_fit(
        self,
        X: CountsLike,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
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
            self._learn(counts, y, sample_weight, declared=classes, progress=progress)
            self._note_features(counts)
            return self

        if not isinstance(earlier.training, TrainingRows):
            raise NoTrainingDataError.needed_by("partial_fit")
        counts = self._counts(X)
        self._learn(counts, y, sample_weight, declared=classes, earlier=earlier, progress=progress)
        self._note_further_features(counts)
        return self

    def _learn(
        self,
        counts: Counts,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        *,
        declared: ArrayLike | None = None,
        earlier: Learned | None = None,
        progress: Progress | None = None,
        checkpoint: CheckpointPath = None,
    ) -> None:
        """Fit these rows together with those of ``earlier``, which is the model's present state.

        ``declared`` holds labels to list as classes even if they have no rows.
        """
        estimation = self._estimation(
            usual_lengths(counts.matrix, self.process, self.kernel, earlier, checkpoint)
        )
        check_size(counts, needs_features=earlier is None)
        labels = labels_of(counts, y)
        weights = weights_of(sample_weight, counts)
        if not weights.all():
            is_kept = weights > 0
            counts = Counts(counts.matrix[is_kept], column_names=counts.column_names)
            labels = labels[is_kept]
            weights = weights[is_kept]
        matrix = counts.matrix
        column_names = counts.column_names
        if earlier is not None:
            matrix, column_names = self._with_earlier_columns(counts)

        tally = self._tally_classes(labels, weights, declared, earlier)
        log_prior = class_log_prior(self.class_prior, tally.classes, tally.weights)
        settings = self._settings(matrix.shape[1])
        positions = np.searchsorted(tally.classes, labels)

        # `learn` numbers only the classes that have rows. A new class can shift the old numbers.
        fitted_classes = tally.classes[tally.sizes > 0]
        batch = Batch(matrix, np.searchsorted(fitted_classes, labels), weights)
        earlier_fit = None
        if earlier is not None:
            earlier_fit = EarlierFit(earlier, np.searchsorted(fitted_classes, self._fitted_classes))
        with estimation.placed(matrix, checkpoint, num_groups=len(fitted_classes)):
            data = [matrix, positions]
            estimation, seed = estimation.resuming(checkpoint, data, self.random_state)
            learned = learn(
                settings, estimation, batch, seed=seed, earlier=earlier_fit, progress=progress
            )

        # Nothing has been changed until here, so an error leaves the model as it was.
        self._learned = learned
        self.classes_ = tally.classes
        self.class_count_ = tally.sizes
        self.class_log_prior_ = log_prior
        self.samples_ = {
            name: np.stack([getattr(class_draws, name) for class_draws in learned.draws], -1)
            for name in ("mass", "concentration", "total_weight")
        }
        self.n_features_in_ = matrix.shape[1]
        self.column_names_ = column_names

    def _tally_classes(
        self,
        labels: np.ndarray,
        weights: np.ndarray,
        declared: ArrayLike | None,
        earlier: Learned | None,
    ) -> _ClassTally:
        """The classes of this batch, those declared, and those of any earlier batches."""
        classes = joined_classes(labels, declared, None if earlier is None else self.classes_)
        positions = np.searchsorted(classes, labels)
        sizes = np.bincount(positions, minlength=len(classes))
        class_weights = np.bincount(positions, weights, len(classes))
        if earlier is not None:
            earlier_rows = earlier.training
            assert isinstance(earlier_rows, TrainingRows)
            earlier_positions = np.searchsorted(classes, self._fitted_classes)
            sizes[earlier_positions] += self.class_count_[self._has_rows]
            class_weights[earlier_positions] += np.bincount(
                earlier_rows.groups, earlier_rows.weights
            )
        return _ClassTally(classes, sizes, class_weights)

    @property
    def _has_rows(self) -> np.ndarray:
        """A mask of ``classes_``. `partial_fit` can declare a class before it has any rows."""
        return self.class_count_ > 0

    @property
    def _fitted_classes(self) -> np.ndarray:
        """The classes that have rows, which are the only ones that ``_learned`` knows."""
        return self.classes_[self._has_rows]

    @property
    def _seen(self) -> SeenFeatures:  # type: ignore[override]
        return self._learned.seen

    # Predicting.

    def _rows_to_score(self, X: CountsLike) -> sparse.csr_array:
        """The rows with the training columns first, and without the entries that are ignored."""
        check_is_fitted(self)
        counts = self._counts(X)
        rows = self._aligned(counts)
        return without(rows, self._ignored_entries(counts, rows))

    def _ignored_entries(self, counts: Counts, rows: sparse.csr_array) -> np.ndarray:
        # A text of training could have had any word, but a table only its own columns.
        is_text = are_tokens(counts.column_names)
        measured_width = rows.shape[1] if is_text else self.n_features_in_
        return self._learned.ignored_entries(rows, measured_width)

    def _logits(self, rows: sparse.csr_array, progress: Progress | None = None) -> np.ndarray:
        """Rows × ``classes_``, with the class prior. A class without rows has −inf."""
        scores = self._scoring_for(rows).scores(rows, progress)
        if not self._has_rows.all():
            fitted_scores = scores
            scores = np.full((len(fitted_scores), len(self.classes_)), -np.inf)
            scores[:, self._has_rows] = fitted_scores
        scores += self.class_log_prior_
        return scores

    def _scoring_for(self, rows: sparse.csr_array) -> Engine | Learned:
        """What scores these rows: JAX through an `Engine`, or else the CPU's compiled loops."""
        return self._engine or engine_for(self._learned, rows) or self._learned

    def _for_many_batches(self, dtype: DTypeLike | None) -> Self:
        """A copy that scores in this precision, and on the present mesh, from any thread."""
        check_is_fitted(self)
        # An engine turns float64 on for itself, so that choice is always allowed.
        with jax.enable_x64(True):
            dtype = precision(dtype)
        model = copy(self)
        model._engine = None
        if dtype == np.float32:
            model._engine = Engine.of(self._learned, dtype)
        elif current_mesh() is not None:
            model._engine = engine_for(self._learned, sparse.csr_array((1, 1)))
        return model

    def predict_joint_log_proba(
        self, X: CountsLike, *, progress: Progress | None = None
    ) -> np.ndarray:
        """Rows × classes: the logits, whose softmax is `predict_proba`.

        Without ``refine``, each is the log prior plus the log of the mean score over draws.
        """
        return self._logits(self._rows_to_score(X), progress)

    def predict_log_proba(self, X: CountsLike) -> np.ndarray:
        """The logarithms of `predict_proba`, which do not underflow."""
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def predict_proba(self, X: CountsLike) -> np.ndarray:
        """Rows × classes. Without ``refine``, these probabilities are overconfident."""
        return softmax(self.predict_joint_log_proba(X), axis=1)

    def predict(
        self,
        X: CountsLike,
        *,
        false_alarm_rate: float | None = None,
        unknown_label: object = UNKNOWN,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """The most probable class of each row.

        Args:
            X: the rows.
            false_alarm_rate: if given, a row whose `novelty_score` is too high gets
                ``unknown_label``. This is the share of rows like those of training that get it
                by mistake. The threshold comes from training rows, each left out of its class, and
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

        # Scoring has already warned of a small overlap, so these rows are only matched.
        is_unknown = self._learned.novelty(self._matched(self._counts(counts))) > threshold
        answers = with_label(self.classes_, unknown_label)
        return answers[np.where(is_unknown, len(self.classes_), best)]

    def _novelty_threshold(self, false_alarm_rate: float, unknown_label: object) -> float:
        if unknown_label in self.classes_.tolist():
            raise ValueError(f"{unknown_label!r} is a class, so give another unknown_label.")
        return self._learned.thresholds.at(probability("false_alarm_rate", false_alarm_rate))

    def score(
        self, X: CountsLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The accuracy. By default ``y`` is the labels of a `Counts`."""
        check_is_fitted(self)
        counts = as_counts(X, self.layer)
        labels = labels_of(counts, y)
        accuracy = super().score(counts, labels, weights_of(sample_weight, counts))
        warn_of_other_labels(labels, self._fitted_classes)
        return accuracy

    def novelty_score(self, X: CountsLike) -> np.ndarray:
        """For each row, how strongly it seems to belong to none of the classes.

        The unit is a standard deviation among training rows with as many non-zeros, each left out
        of its class. A usual member scores about 0 at any length, and so does an empty row.
        """
        check_is_fitted(self)
        return self._learned.novelty(self._aligned(self._counts(X)))

    def explain(
        self,
        X: CountsLike,
        *,
        label: object = None,
        against: object = None,
        top: int | None = None,
        names: object = None,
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
        is_ignored = self._ignored_entries(counts, rows)
        rows = without(rows, is_ignored)
        if top is not None:
            top = whole_number("top", top, minimum=0)

        # Each row gets the number of a class to explain, and perhaps of one to compare it with.
        classes = self._fitted_classes
        logits = self._logits(rows)[:, self._has_rows]
        if label is None:
            explained = logits.argmax(1)
        else:
            explained = class_numbers("label", label, classes, counts)
        row_indices = np.arange(len(counts))
        totals = logits[row_indices, explained]
        compared = None
        if against is not None:
            compared = class_numbers("against", against, classes, counts)
            totals -= logits[row_indices, compared]

        contributions = np.zeros(len(is_ignored))
        contributions[~is_ignored] = self._learned.contributions(rows, explained, compared)
        descriptions = descriptions_of(counts.column_names, counts.column_data)
        return explanation(
            counts,
            contributions,
            labels=classes[explained],
            totals=totals,
            top=top,
            names=names,
            descriptions=self.descriptions_ if descriptions is None else descriptions,
        )

    # Scoring under the user's own JAX transformations.

    def scorer(self, *, dtype: DTypeLike | None = None) -> Scorer:
        """The model as a pytree on the device, to call under your own ``jit`` and ``vmap``.

        ``scorer(model.encode(X))`` is `predict_joint_log_proba`, with padding: further rows that
        are empty, and further classes, up to a multiple of 8, that have −inf. Features are padded
        too, so after a small `partial_fit` a new scorer usually has the same shapes.

        Args:
            dtype: float32 or float64. By default, JAX's.
        """
        check_is_fitted(self)
        refuse_if_forked()
        scorer = make_scorer(self._learned, self.class_log_prior_, self._has_rows, precision(dtype))
        return jax.device_put(scorer)

    def encode(
        self,
        X: CountsLike,
        *,
        num_rows: int | None = None,
        num_nonzeros: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> EncodedRows:
        """The rows as a pytree of NumPy arrays for `scorer`, valid until the model learns more.

        Args:
            X: as for `predict`.
            num_rows: the capacity for rows. By default, their number is rounded up.
            num_nonzeros: the same for non-zeros. Batches of one capacity have the same shapes,
                so they stack, and share a program.
            dtype: that of the scorer.
        """
        matrix = self._rows_to_score(X)
        if num_rows is None:
            num_rows = bucket(matrix.shape[0], _LEAST_CAPACITY)
        if num_nonzeros is None:
            num_nonzeros = bucket(matrix.nnz, _LEAST_CAPACITY)
        whole_number("num_rows", num_rows, minimum=max(matrix.shape[0], 1))
        whole_number("num_nonzeros", num_nonzeros, minimum=matrix.nnz, maximum=2**30)
        return encode(self._learned.classes, matrix, num_rows, num_nonzeros, precision(dtype))
