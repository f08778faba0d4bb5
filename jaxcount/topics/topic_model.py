"""The topic model that finds its own number of topics.

To add an option, store it in ``__init__`` and describe it in the class's docstring. If the chains
depend on it, check it in `TopicModel._settings`, which hands it to them in `TopicSettings` or in a
field of a sampler. If they do not, check it in the method that uses it, and leave it out of what
``fit`` records in a checkpoint, so that a run can be resumed with another value.
"""

from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import (
    CountsLike,
    RandomState,
    choose,
    is_inferred,
    number_between,
    option,
    warn,
    whole_number,
)
from jaxcount.counts.gene_ids import named_by_id
from jaxcount.counts.matching import positions_of, vocabulary_size
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator, check_size, check_tokens
from jaxcount.mcmc.schedules import Schedule, seed_from
from jaxcount.processes.hyperpriors import Hyperpriors, as_arrays, resolve_hyperpriors
from jaxcount.runtime.devices import current_mesh, on_accelerator
from jaxcount.runtime.placement import on_cpu, placed
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath, saved_settings
from jaxcount.storage.training_data import training_data
from jaxcount.topics import topic_starts
from jaxcount.topics.assignments import ChainState
from jaxcount.topics.blocked_sampler import BlockedSampler
from jaxcount.topics.collapsed_sampler import CollapsedSampler
from jaxcount.topics.corpus import Corpus, Shapes
from jaxcount.topics.factorisation import WORD_PRIOR
from jaxcount.topics.fitted_topics import (
    MEASURES,
    Topics,
    TopWords,
    coherence,
    entry_probabilities,
    perplexity,
    widened,
)
from jaxcount.topics.fold_in import fold_in, known_words
from jaxcount.topics.grouped_rules import grouped_rule
from jaxcount.topics.heldout_tokens import halves, heldout_matrix, in_order_of
from jaxcount.topics.later_rows import with_rows
from jaxcount.topics.merging import DUST, cut_topics
from jaxcount.topics.threaded_sampler import ThreadedSampler
from jaxcount.topics.topic_chains import TopicFit, TopicSampler, TopicSettings, fit_topics, job_of

_PUBLISHED = Hyperpriors(mass=(0.01, 0.01), concentration=(0.01, 0.01), row=(0.01, 0.01))
# Rows have exposures far below 1, and a prior that each of them shares would outweigh the data.
_DEFAULT = Hyperpriors(row=_PUBLISHED.row)
_SMOOTHING_RANGE = (1e-6, 1e6)
_PUBLISHED_SMOOTHING = 0.05  # It is also the first value of one that is inferred.
_MOST_COUNTED_TOKENS = 2**50

# The first round's sweeps: from a random start, after a search, and after a search of deep counts,
# which a sweep hardly moves.
_USUAL_SWEEPS = 1_000
_SWEEPS_AFTER_SEARCH = 200
_SWEEPS_OF_DEEP_COUNTS = 10
_DEEP_COUNT = 50  # as a mean over the non-zeros


def predates_threads(checkpoint: CheckpointPath) -> bool:
    """Whether a run began before there was a threaded sampler, or ``smoothing="auto"``."""
    saved = saved_settings(checkpoint)
    return bool(saved) and not saved.get("may_use_threads")


class TopicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CountEstimator):
    """A topic model with a BNBP or GNBP prior on the document-topic counts (Zhou, 2014).

    By default it finds as many topics as a reader can use. Columns are matched as in `NaiveBayes`,
    and empty ones play no part. The fitted model keeps its training counts, the state of its chains
    and ``document_topics_``, but `save` leaves them out by default.

    Args:
        process: ``"bnbp"``, or ``"gnbp"``, which is a hierarchical Dirichlet process.
        n_topics: the most topics that there may be. With ``smoothing="auto"`` it takes the place of
            the number that would be chosen.
        smoothing: ``"auto"`` chooses the number of topics by held-out tokens, and then samples them
            with η = 0.1. A number, or ``"infer"``, gives the published model, in which the number
            of topics is sampled. It is η, of the Dirichlet prior on a topic's words, and less gives
            more topics.
        sampler: ``"blocked"``, which divides a chain among the cores, or runs it on a GPU; or
            ``"collapsed"``, which has no truncation. ``"auto"`` is the second for the published
            model on a CPU, and otherwise the first.
        num_sweeps: the Gibbs sweeps of each chain, warm-up included. By default they make 200, or
            10 for deep counts, or 1,000 for the published model. Unless ``num_warmup`` is given,
            they go on until they settle, up to 15 times as long.
        num_warmup: the sweeps that each chain discards. By default, half.
        thinning: the sweeps between draws. Each draw is traced and, after warm-up, averaged.
        num_chains: independent chains, which run in parallel.
        initial_topics: how many topics to start with, which should be too many. By default the
            search has 64. The published model has the square root of the number of tokens, up to
            1,024, or all the atoms of the blocked sampler, or a factorisation with ``n_topics`` if
            that is at most 50.
        truncation: the atoms with which the blocked sampler starts the published model. It adds
            more if it needs them.
        hyperpriors: ``"published"``, which is 0.01 for all; ``"default"``, which is that for the
            rows alone; or a `Hyperpriors`.
        max_tokens: the largest total for the samplers that keep every token, which are the
            collapsed one and the blocked one on a GPU.
        warm_start: whether another `fit` starts from where the last one ended. To add documents,
            use `partial_fit`.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Attributes:
        n_topics_: the number of topics.
        components_: topics × features, the largest topic first. Each row sums to 1.
        topic_sizes_: the training tokens of each topic, as a mean over draws.
        document_topics_: training rows × topics. Each row sums to 1. After `partial_fit`, the
            training rows are those of the last batch.
        heldout_perplexity_: that of ``heldout``, over all draws and chains, or None.
        trace_: a DataFrame with a row for each chain and draw.
        best_chain_: the chain with the highest mean ``log_likelihood``.
        n_features_in_: the width of the training matrix.
        column_names_: its column names, or None.
        column_ids_: their gene IDs, or None.
        feature_names_in_: the same as an array, if they are all strings.
        descriptions_: their taxa or gene symbols as a Series, if ``column_data`` had any, or None.

    Examples:
        >>> rows = [[9, 6, 0, 0], [0, 0, 8, 4]] * 10
        >>> counts = pd.DataFrame(rows, columns=["goal", "match", "vote", "law"])
        >>> TopicModel(random_state=0).fit(counts).top_words(2).values.tolist()
        [['goal', 'match'], ['vote', 'law']]

    References:
        Zhou (2014). Beta-negative binomial process and exchangeable random partitions for
        mixed-membership modeling. NeurIPS.
    """

    trace_: pd.DataFrame
    heldout_perplexity_: float | None
    _topics: Topics
    _assignments: list[ChainState] = training_data()
    _matrix: sparse.csr_array = training_data()
    document_topics_: np.ndarray = training_data()

    def __init__(
        self,
        process: str = "bnbp",
        *,
        n_topics: int | None = None,
        smoothing: float | str = "auto",
        sampler: str = "auto",
        num_sweeps: int | None = None,
        num_warmup: int | None = None,
        thinning: int = 10,
        num_chains: int = 1,
        initial_topics: int | None = None,
        truncation: int = 512,
        hyperpriors: Hyperpriors | str = "default",
        max_tokens: int = 50_000_000,
        warm_start: bool = False,
        layer: str | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.process = process
        self.n_topics = n_topics
        self.smoothing = smoothing
        self.sampler = sampler
        self.num_sweeps = num_sweeps
        self.num_warmup = num_warmup
        self.thinning = thinning
        self.num_chains = num_chains
        self.initial_topics = initial_topics
        self.truncation = truncation
        self.hyperpriors = hyperpriors
        self.max_tokens = max_tokens
        self.warm_start = warm_start
        self.layer = layer
        self.random_state = random_state

    @property
    def _searches(self) -> bool:
        return isinstance(self.smoothing, str) and self.smoothing == "auto"

    @property
    def _is_always_on_cpu(self) -> bool:
        """The default's few topics need too little work to repay a device's compilation."""
        return self.sampler == "collapsed" or (self._searches and self.sampler == "auto")

    def _placed(
        self, corpus: Corpus, schedule: Schedule, checkpoint: CheckpointPath
    ) -> AbstractContextManager[object]:
        if self._is_always_on_cpu:
            return on_cpu()
        job = job_of(corpus, schedule, is_blocked=self.sampler == "blocked")
        return placed(job, began_on=saved_settings(checkpoint).get("backend"))

    def _most_topics(self) -> float:
        if self.n_topics is None:
            return np.inf
        return whole_number("n_topics", self.n_topics, minimum=1)

    def _settings(self, corpus: Corpus, *, may_use_threads: bool = True) -> TopicSettings:
        """Check the options of the model and of its sampler."""
        priors = as_arrays(resolve_hyperpriors(self.hyperpriors, _DEFAULT, _PUBLISHED))
        infers_smoothing = is_inferred(self.smoothing)
        smoothing = WORD_PRIOR if self._searches else _PUBLISHED_SMOOTHING
        if not (infers_smoothing or self._searches):
            smoothing = number_between(
                "smoothing", self.smoothing, *_SMOOTHING_RANGE, besides=("auto", "infer")
            )
        rule = grouped_rule(self.process)
        most_topics = self._most_topics()
        truncation = int(min(whole_number("truncation", self.truncation, minimum=1), most_topics))

        mesh = current_mesh()
        has_devices = on_accelerator() or mesh is not None
        choices = {"auto": has_devices or self._searches, "collapsed": False, "blocked": True}
        is_blocked = choose("sampler", self.sampler, choices)
        stays_on_host = not has_devices or self._is_always_on_cpu

        sampler: TopicSampler
        if not is_blocked:
            sampler = CollapsedSampler(rule, infers_smoothing, most_topics)
        elif stays_on_host and may_use_threads:
            num_atoms = None if self._searches else truncation
            sampler = ThreadedSampler(rule, infers_smoothing, num_atoms, most_topics)
        else:
            shapes = Shapes.of(corpus)
            sampler = BlockedSampler(rule, shapes, infers_smoothing, truncation, mesh, most_topics)
        self._check_total(corpus, keeps_tokens=not isinstance(sampler, ThreadedSampler))
        return TopicSettings(sampler, priors, smoothing, self._searches)

    def _check_total(self, corpus: Corpus, *, keeps_tokens: bool) -> None:
        limit = whole_number("max_tokens", self.max_tokens, minimum=1, maximum=2**30)
        total = corpus.matrix.data.sum(dtype=float)
        if total > _MOST_COUNTED_TOKENS:
            raise ValueError(f"X has {total:,.0f} tokens, and the limit is 2⁵⁰. Thin the counts.")
        if keeps_tokens and total > limit:
            raise ValueError(
                f"X has {total:,.0f} tokens, and this sampler keeps each one. The limit is "
                f"max_tokens={limit:,}: raise it, or use the default sampler and smoothing."
            )

    def _schedule(self, corpus: Corpus) -> Schedule:
        usual = _USUAL_SWEEPS
        if self._searches:
            is_deep = corpus.matrix.data.mean() > _DEEP_COUNT
            usual = _SWEEPS_OF_DEEP_COUNTS if is_deep else _SWEEPS_AFTER_SEARCH
        return Schedule.of_sweeps(
            self.num_chains, self.num_sweeps, self.num_warmup, self.thinning, usual_sweeps=usual
        )

    def fit(
        self,
        X: CountsLike,
        y: object = None,
        *,
        heldout: CountsLike = None,
        progress: Progress | None = None,
        checkpoint: CheckpointPath = None,
    ) -> Self:
        """Sample the topics.

        Args:
            X: documents × words: dense, sparse, a data frame, an AnnData or `Counts`.
            y: ignored.
            heldout: other tokens of the same documents, to score but not to learn from.
            progress: called from time to time with the sweeps done and their total.
            checkpoint: a file in which the chains are kept. The same call resumes from it.
        """
        counts = as_counts(X, self.layer)
        check_size(counts)
        check_tokens(counts.matrix)
        if heldout is not None:
            heldout = heldout_matrix(counts, as_counts(heldout, self.layer))
        corpus = Corpus.of(counts.matrix)

        # A run goes on as it began, under the defaults of its own release.
        may_use_threads = not predates_threads(checkpoint)
        options = self
        if self._searches and not may_use_threads:
            options = clone(self).set_params(smoothing=_PUBLISHED_SMOOTHING)
        schedule = options._schedule(corpus)

        # A warm start on the same counts continues the chains. On others it takes only the topics.
        continues = self.warm_start and self._was_fitted_to(counts)
        earlier_sweeps = int(self.trace_.sweep.max()) if continues else 0
        earlier_sizes = self._topics.sizes if self._is_warm else None
        recorded = options.get_params() | schedule.lengths | {"may_use_threads": may_use_threads}
        with options._placed(corpus, schedule, checkpoint):
            settings = options._settings(corpus, may_use_threads=may_use_threads)
            file, seed = Checkpoint.of(
                checkpoint,
                data=[counts, heldout, earlier_sizes],
                settings=recorded,
                seed=seed_from(self.random_state),
                is_always_on_cpu=options._is_always_on_cpu,
            )
            # A chain that goes on must not use its random numbers again.
            rng = np.random.default_rng([seed, earlier_sweeps])
            chain_seed = seed_from(rng)

            num_chains = schedule.num_chains
            if continues:
                starts = topic_starts.continued(settings, self._assignments, num_chains)
            elif self._is_warm:
                starts = [self._start_from_topics(counts, corpus)] * num_chains
            else:
                initial = self._initial_topics()
                starts = topic_starts.fresh(settings, corpus, num_chains, initial, rng)
            states, settings = topic_starts.prepared(starts, settings, corpus, rng)

            result = fit_topics(
                settings,
                corpus,
                states,
                schedule,
                seed=chain_seed,
                earlier_sweeps=earlier_sweeps,
                heldout=heldout,
                progress=progress,
                checkpoint=file,
            )
        self._keep(result, counts, earlier_sweeps)
        self._set_topics(options._without_dust(result.topics))
        return self

    def partial_fit(self, X: CountsLike, y: object = None) -> Self:
        """Add documents, which may bring new topics and, if their columns are named, new words.

        The first call is `fit`. A later one adds its rows' expected counts to the topics. It needs
        no earlier row, so a saved model will do, and memory does not grow with the documents. The
        topics are numbered by size again. After an error, the model is as it was.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        counts = self._counts(X)
        check_size(counts, needs_features=False)
        matrix, column_names = self._with_earlier_columns(counts)
        topics = self._topics
        if matrix.nnz:
            corpus = Corpus.of(matrix)
            self._check_total(corpus, keeps_tokens=False)
            rng = np.random.default_rng([seed_from(self.random_state), self._seen.num_rows])
            # The published model keeps its topics, since only its sampler can add one.
            num_topics: int | None = self.n_topics_
            if self._searches:
                bound = self._most_topics()
                num_topics = None if bound == np.inf else max(int(bound), self.n_topics_)
            topics = self._without_dust(with_rows(topics, corpus, num_topics, rng))
        self._set_topics(replace(topics, by_row=fold_in(topics, matrix).proportions))

        self._seen = self._seen.with_rows(matrix)
        self._matrix = matrix
        self._assignments = []
        self._row_names = counts.row_names
        self.heldout_perplexity_ = None
        self.n_features_in_ = matrix.shape[1]
        self.column_names_ = column_names
        self._note_further_features(counts)
        return self

    def cut(self, n_topics: int) -> Self:
        """A copy of this model, in which the most alike topics are merged until this many are left.

        It samples nothing, and each topic of a finer cut lies within one of a coarser cut.
        """
        check_is_fitted(self)
        if whole_number("n_topics", n_topics, minimum=1) > self.n_topics_:
            raise ValueError(
                f"A cut only merges topics, and this model has {self.n_topics_}. For more, fit "
                f"again with {option('n_topics')}={n_topics}."
            )
        result = copy(self).set_params(n_topics=n_topics)
        result._set_topics(cut_topics(self._topics, n_topics))
        if n_topics < self.n_topics_:
            result.heldout_perplexity_ = None
        return result

    def _without_dust(self, topics: Topics) -> Topics:
        """The topics with any tiny ones merged away, if their number is ours to choose."""
        is_ours = self._searches and self.n_topics is None
        return cut_topics(topics, np.inf, DUST) if is_ours else topics

    def _initial_topics(self) -> int | None:
        if self.initial_topics is None:
            return None
        return whole_number("initial_topics", self.initial_topics, minimum=1, maximum=2**30)

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "_topics")

    def _was_fitted_to(self, counts: Counts) -> bool:
        """Whether the last fit had these counts and this process, so that its chains can go on."""
        if not getattr(self, "_assignments", None) or self._matrix.shape != counts.shape:
            return False
        if self.column_names_ is None:
            has_same_names = counts.column_names is None
        else:
            has_same_names = self.column_names_.equals(counts.column_names)
        if not has_same_names or self._topics.process != self.process:
            return False
        old = self._matrix.sorted_indices()
        new = counts.matrix.sorted_indices()
        return (
            np.array_equal(old.indptr, new.indptr)
            and np.array_equal(old.indices, new.indices)
            and np.array_equal(old.data, new.data)
        )

    def _start_from_topics(self, counts: Counts, corpus: Corpus) -> topic_starts.Start:
        """A start on new counts, from the topics of the last fit."""
        warn(
            "warm_start on other counts replaces the earlier documents, and forgets the words that "
            "only they had. To add documents, use partial_fit."
        )
        counts = named_by_id(counts, self.column_names_, self.column_ids_)
        matrix = self._aligned(counts)
        columns = corpus.columns
        if self.column_names_ is not None and counts.column_names is not None:
            columns = positions_of(counts.column_names.take(columns), self.column_names_)
        return topic_starts.from_topics(corpus, self._topics, aligned=matrix, columns=columns)

    def _keep(self, result: TopicFit, counts: Counts, earlier_sweeps: int) -> None:
        """Set the fitted attributes. The trace of any earlier sweeps now counts as warm-up."""
        trace = result.trace.assign(sweep=result.trace.sweep + earlier_sweeps)
        if earlier_sweeps:
            trace = pd.concat([self.trace_.assign(warmup=True), trace])
        self.trace_ = trace.sort_values(["chain", "sweep"], ignore_index=True)
        self._assignments = result.assignments
        self._matrix = counts.matrix
        self.best_chain_ = result.best_chain
        self._note_features(counts)
        self.heldout_perplexity_ = result.heldout_perplexity
        self._seen = SeenFeatures.of(counts.matrix)

    def _set_topics(self, topics: Topics) -> None:
        self._topics = topics
        self.topic_sizes_ = topics.sizes
        if len(topics.by_row):  # A saved model may have none.
            self.document_topics_ = topics.by_row
        self.n_topics_ = len(topics.sizes)
        self._n_features_out = self.n_topics_  # scikit-learn names the output columns from this.

    @property
    def components_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._topics.components(self.n_features_in_)

    def transform(self, X: CountsLike) -> np.ndarray | pd.DataFrame:
        """Rows × topics: each row's proportions, with the topics fixed. Unseen words are ignored.

        This is a quick approximation that draws nothing. For the training rows,
        ``document_topics_`` is the mean over draws.
        """
        check_is_fitted(self)
        counts = self._counts(X)
        proportions = fold_in(self._topics, self._aligned(counts)).proportions
        # scikit-learn takes row names from a DataFrame alone.
        output = getattr(self, "_sklearn_output_config", {})
        wants_pandas = output.get("transform", get_config()["transform_output"]) == "pandas"
        if wants_pandas and not isinstance(X, pd.DataFrame):
            return pd.DataFrame(proportions, counts.row_names)
        return proportions

    def topic_counts(self, X: CountsLike) -> Counts:
        """Rows × topics: each row's tokens by topic, with all that X says about its rows.

        The expected counts are rounded so that each row keeps its total. Unseen words follow the
        row's proportions. `feature_effects` can then relate the topics to a group or a date.
        """
        check_is_fitted(self)
        counts = self._counts(X)
        matrix = self._aligned(counts)
        by_topic = fold_in(self._topics, matrix).whole_counts(matrix.sum(1))
        return Counts(
            by_topic,
            row_names=counts.row_names,
            column_names=[f"topic{topic}" for topic in range(self.n_topics_)],
            labels=counts.labels,
            row_data=counts.row_data,
        )

    def perplexity(self, X: CountsLike, heldout: CountsLike = None) -> float:
        """The perplexity of new documents' ``heldout`` tokens, given their tokens in ``X``.

        Without ``heldout``, a random half of the tokens of ``X`` is held out, under a fixed seed.
        """
        check_is_fitted(self)
        counts = self._counts(X)
        topics = self._topics
        given = self._aligned(counts)
        if heldout is None:
            given, scored = halves(given)
        else:
            scored = self._matched(in_order_of(counts, self._counts(heldout)), "heldout")
        # Held-out words that training lacks widen the vocabulary.
        num_words = vocabulary_size(topics.columns, topics.num_words, scored)
        by_word = widened(topics.by_word, num_words - topics.num_words)
        by_row = fold_in(topics, given).proportions
        probabilities = entry_probabilities(by_row, by_word, topics.columns, scored)
        return perplexity(probabilities, scored)

    def score(self, X: CountsLike, y: object = None) -> float:
        """−ln `perplexity`, so that higher is better."""
        return -float(np.log(self.perplexity(X)))

    def _word_names(self, words: np.ndarray, names: object) -> np.ndarray:
        """What to call the words with these indices. ``names`` is as in `top_words`."""
        return self._named(self._topics.columns[words], names)

    def _top(self, top: int, rank_by: str) -> TopWords:
        check_is_fitted(self)
        distinctive = choose("rank_by", rank_by, {"probability": False, "distinctiveness": True})
        return self._topics.top(whole_number("top", top, minimum=1), distinctive=distinctive)

    def top_words(
        self, top: int = 10, *, rank_by: str = "probability", names: object = None
    ) -> pd.DataFrame:
        """Topics × ranks: the first words, by name or else by column number.

        A topic that holds fewer words has None at the remaining ranks.

        Args:
            top: the number of words.
            rank_by: ``"probability"``, or ``"distinctiveness"``, which is p ln(p/q), where p is a
                word's probability in the topic and q in all topics together.
            names: what to call the features: a name for each column, a fitted ``CountVectorizer``,
                or a dict or Series from their own names, such as ``descriptions_``.
        """
        words, is_held = self._top(top, rank_by)
        cells = np.where(is_held, self._word_names(words, names), np.array(None))
        return pd.DataFrame(cells, dtype=object).rename_axis(index="topic", columns="rank")

    def word_table(
        self, top: int = 10, *, rank_by: str = "probability", names: object = None
    ) -> pd.DataFrame:
        """The `top_words` as rows of ``topic``, ``rank``, ``word`` and ``probability``.

        A last column has each word's ``description``, if the model has ``descriptions_``.
        """
        words, is_held = self._top(top, rank_by)
        topic, rank = is_held.nonzero()
        words = words[is_held]
        table = pd.DataFrame({"topic": topic, "rank": rank, "word": self._word_names(words, names)})
        table["probability"] = self._topics.by_word[words, topic]
        if self.descriptions_ is not None:
            table["description"] = self._word_names(words, self.descriptions_)
        return table

    def coherence(
        self, X: CountsLike = None, *, top: int = 10, measure: str = "npmi"
    ) -> np.ndarray:
        """For each topic, how often its top words share a document. Higher is better.

        Args:
            X: the reference documents. By default, those of training, which a saved model lacks.
            top: the number of words.
            measure: ``"npmi"``, from −1 to 1, or ``"umass"``. Each is a mean over pairs. A topic
                of one word has the lowest score.
        """
        check_is_fitted(self)
        choose("measure", measure, MEASURES)
        topics = self._topics
        matrix = self._matrix if X is None else self._aligned(self._counts(X))
        if len(topics.columns) < 2:
            raise ValueError("Coherence compares words, but training had only one.")
        ranked = topics.top(whole_number("top", top, minimum=2))
        held_words = [words[is_held] for words, is_held in zip(*ranked, strict=True)]
        return coherence(known_words(topics, matrix), held_words, measure)

    def stability(
        self, X: CountsLike = None, *, num_starts: int = 2, random_state: RandomState = 0
    ) -> np.ndarray:
        """For each topic, from 0 to 1, how much of it is found again from independent starts.

        That is the share of its 20 most distinctive words that are also those of the nearest topic
        of another fit, as a mean over ``num_starts`` fits.

        Args:
            X: the documents to fit. By default, those of training, which a saved model lacks.
            num_starts: the number of further fits, each with this model's settings and one chain.
            random_state: an integer, a NumPy generator, or None for a fresh seed.
        """
        check_is_fitted(self)
        matrix = self._matrix if X is None else self._aligned(self._counts(X))
        # The starts differ from this model's own, even under the same seed.
        generators = np.random.default_rng(seed_from(random_state)).spawn(
            whole_number("num_starts", num_starts, minimum=1)
        )
        other = clone(self).set_params(num_chains=1, warm_start=False, layer=None)
        fits = (other.set_params(random_state=rng).fit(matrix)._topics for rng in generators)
        return np.mean([self._topics.shares_found_in(topics) for topics in fits], 0)

    def to_pyldavis(self, *, names: object = None) -> dict[str, Any]:
        """The arguments of ``pyLDAvis.prepare``, which then numbers the topics as we do.

        ``names`` is as in `top_words`.
        """
        check_is_fitted(self)
        topics = self._topics
        by_word = topics.by_word[:-1].T
        vocabulary = self._word_names(np.arange(len(topics.columns)), names)
        return {
            "topic_term_dists": by_word / by_word.sum(1, keepdims=True),
            "doc_topic_dists": self.document_topics_,
            "doc_lengths": self._matrix.sum(1),
            "vocab": list(map(str, vocabulary)),
            "term_frequency": known_words(topics, self._matrix).sum(0),
            "sort_topics": False,
            "start_index": 0,
        }
