"""The topic model that finds its own number of topics.

To add an option, store it in ``__init__`` and describe it in the class's docstring. If the chains
depend on it, check it in `TopicModel._settings`, which hands it to them in `TopicSettings` or in a
field of a sampler. If they do not, check it in the method that uses it, and leave it out of what
``fit`` records in a checkpoint, so that a run can be resumed with another value.
"""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import (
    CountsLike,
    RandomState,
    choose,
    is_inferred,
    number_between,
    whole_number,
)
from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.gene_ids import ids_of, named_by_id
from jaxcount.counts.matching import aligned, positions_of, vocabulary_size
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator, check_size, check_tokens
from jaxcount.mcmc.schedules import Schedule, seed_from
from jaxcount.processes.hyperpriors import Hyperpriors, as_arrays, resolve_hyperpriors
from jaxcount.runtime.devices import current_mesh, on_accelerator
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath
from jaxcount.storage.training_data import training_data
from jaxcount.topics import topic_starts
from jaxcount.topics.assignments import Assignment
from jaxcount.topics.blocked_sampler import BlockedSampler
from jaxcount.topics.collapsed_sampler import CollapsedSampler
from jaxcount.topics.corpus import Corpus, Shapes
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
from jaxcount.topics.topic_chains import TopicFit, TopicSampler, TopicSettings, fit_topics

_PUBLISHED = Hyperpriors(mass=(0.01, 0.01), concentration=(0.01, 0.01), row=(0.01, 0.01))
# Rows have exposures far below 1, and a prior that each of them shares would outweigh the data.
_DEFAULT = Hyperpriors(row=_PUBLISHED.row)
_SMOOTHING_RANGE = (1e-6, 1e6)
_FIRST_SMOOTHING = 0.05  # if it is inferred
_USUAL_SWEEPS = 1_000


class TopicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CountEstimator):
    """A topic model with a BNBP or GNBP prior on the document-topic counts (Zhou, 2014).

    The number of topics is inferred. Columns are matched as in `NaiveBayes`, and empty ones play no
    part. The fitted model keeps its training counts, the topic of each token and
    ``document_topics_``, but `save` leaves them out by default.

    Args:
        process: ``"bnbp"``, or ``"gnbp"``, which is a hierarchical Dirichlet process.
        n_topics: the most topics that there may be. By default there is no bound.
        smoothing: η, of the Dirichlet prior on a topic's words. Less gives more topics. Or
            ``"infer"``.
        sampler: ``"collapsed"``, which has no truncation; ``"blocked"``, which draws all tokens at
            once; or ``"auto"``, which is the first on one CPU and the second elsewhere.
        num_sweeps: the Gibbs sweeps of each chain, warm-up included. By default they make 1,000
            and, unless ``num_warmup`` is given, go on until they settle, up to 15,000.
        num_warmup: the sweeps that each chain discards. By default, half.
        thinning: the sweeps between draws. Each draw is traced and, after warm-up, averaged.
        num_chains: independent chains, which run in parallel.
        initial_topics: how many a chain starts with. By default the square root of the number of
            tokens, up to 1,024, or all the atoms of the blocked sampler. With ``n_topics`` of up to
            50, the default start is a Poisson factorisation.
        truncation: the atoms with which the blocked sampler starts. It adds more if it needs them.
        hyperpriors: ``"published"``, which is 0.01 for all; ``"default"``, which is that for the
            rows alone; or a `Hyperpriors`.
        max_tokens: a matrix with a larger total is refused. Time and memory grow with the total.
        warm_start: whether another `fit` starts from where the last one ended.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Attributes:
        n_topics_: the occupied topics in the last draw of the best chain.
        components_: topics × features, the largest topic first. Each row sums to 1.
        topic_sizes_: the training tokens of each topic, as a mean over draws.
        document_topics_: training rows × topics. Each row sums to 1.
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
        >>> TopicModel(num_sweeps=200, random_state=0).fit(counts).top_words(2).values[:2].tolist()
        [['goal', 'match'], ['vote', 'law']]

    References:
        Zhou (2014). Beta-negative binomial process and exchangeable random partitions for
        mixed-membership modeling. NeurIPS.
    """

    trace_: pd.DataFrame
    _topics: Topics
    _assignments: list[Assignment] = training_data()
    _matrix: sparse.csr_array = training_data()
    document_topics_: np.ndarray = training_data()

    def __init__(
        self,
        process: str = "bnbp",
        *,
        n_topics: int | None = None,
        smoothing: float | str = 0.05,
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

    def _settings(self, corpus: Corpus) -> TopicSettings:
        """Check the options of the model and of its sampler."""
        priors = as_arrays(resolve_hyperpriors(self.hyperpriors, _DEFAULT, _PUBLISHED))
        infers_smoothing = is_inferred(self.smoothing)
        smoothing = _FIRST_SMOOTHING
        if not infers_smoothing:
            smoothing = number_between(
                "smoothing", self.smoothing, *_SMOOTHING_RANGE, besides="infer"
            )
        rule = grouped_rule(self.process)
        truncation = whole_number("truncation", self.truncation, minimum=1)

        mesh = current_mesh()
        prefers_blocked = on_accelerator() or mesh is not None
        choices = {"auto": prefers_blocked, "collapsed": False, "blocked": True}
        is_blocked = choose("sampler", self.sampler, choices)
        most_topics = np.inf
        if self.n_topics is not None:
            most_topics = whole_number("n_topics", self.n_topics, minimum=1)

        sampler: TopicSampler
        if is_blocked:
            truncation = int(min(truncation, most_topics))
            shapes = Shapes.of(corpus)
            sampler = BlockedSampler(rule, shapes, infers_smoothing, truncation, mesh, most_topics)
        else:
            sampler = CollapsedSampler(rule, infers_smoothing, most_topics)
        return TopicSettings(sampler, priors, smoothing)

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
        schedule = Schedule.of_sweeps(
            self.num_chains,
            self.num_sweeps,
            self.num_warmup,
            self.thinning,
            usual_sweeps=_USUAL_SWEEPS,
        )
        self._check_total(counts)
        if heldout is not None:
            heldout = _heldout_matrix(counts, as_counts(heldout, self.layer))
        corpus = Corpus.of(counts.matrix)
        settings = self._settings(corpus)

        # A warm start on the same counts continues the chains. On others it takes only the topics.
        continues = self.warm_start and self._was_fitted_to(counts)
        earlier_sweeps = int(self.trace_.sweep.max()) if continues else 0
        earlier_sizes = self._topics.sizes if self._is_warm else None
        file, seed = Checkpoint.of(
            checkpoint,
            data=[counts, heldout, earlier_sizes],
            settings=self.get_params() | schedule.lengths,
            seed=seed_from(self.random_state),
        )
        # A chain that goes on must not use its random numbers again.
        rng = np.random.default_rng([seed, earlier_sweeps])
        chain_seed = seed_from(rng)

        if continues:
            starts = topic_starts.continued(settings, self._assignments, schedule.num_chains)
        elif self._is_warm:
            starts = self._starts_from_topics(settings, counts, corpus, rng)
        else:
            starts = topic_starts.fresh(settings, corpus, schedule, self._initial_topics(), rng)
        most_topics = settings.sampler.most_topics
        starts = [topic_starts.within_bound(start, most_topics, rng) for start in starts]

        result = fit_topics(
            settings,
            corpus,
            starts,
            schedule,
            seed=chain_seed,
            earlier_sweeps=earlier_sweeps,
            heldout=heldout,
            progress=progress,
            checkpoint=file,
        )
        self._keep(result, counts, earlier_sweeps)
        return self

    def _check_total(self, counts: Counts) -> None:
        check_size(counts)
        limit = whole_number("max_tokens", self.max_tokens, minimum=1, maximum=2**30)
        check_tokens(counts.matrix)
        total = counts.matrix.data.sum()
        if total > limit:
            raise ValueError(
                f"X has {total:,} tokens, and every sweep samples each one. The limit is "
                f"max_tokens={limit:,}: raise it, or thin the counts."
            )

    def _initial_topics(self) -> int | None:
        if self.initial_topics is None:
            return None
        return whole_number("initial_topics", self.initial_topics, minimum=1, maximum=2**30)

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "_topics")

    def _was_fitted_to(self, counts: Counts) -> bool:
        """Whether the last fit had these counts and this process, so that its chains can go on."""
        if not hasattr(self, "_matrix") or self._matrix.shape != counts.shape:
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

    def _starts_from_topics(
        self, settings: TopicSettings, counts: Counts, corpus: Corpus, rng: np.random.Generator
    ) -> list[Assignment]:
        """A start for each chain on new counts, from the topics of the last fit."""
        counts = named_by_id(counts, self.column_names_, self.column_ids_)
        matrix = self._aligned(counts)
        columns = corpus.columns
        if self.column_names_ is not None and counts.column_names is not None:
            columns = positions_of(counts.column_names.take(columns), self.column_names_)
        smoothing = settings.smoothing
        return [
            topic_starts.from_topics(
                corpus, self._topics, rng, aligned=matrix, columns=columns, smoothing=smoothing
            )
            for _ in range(self.num_chains)
        ]

    def _keep(self, result: TopicFit, counts: Counts, earlier_sweeps: int) -> None:
        """Set the fitted attributes. The trace of any earlier sweeps now counts as warm-up."""
        trace = result.trace.assign(sweep=result.trace.sweep + earlier_sweeps)
        if earlier_sweeps:
            trace = pd.concat([self.trace_.assign(warmup=True), trace])
        self.trace_ = trace.sort_values(["chain", "sweep"], ignore_index=True)
        self._topics = result.topics
        self._assignments = result.assignments
        self._matrix = counts.matrix
        self.best_chain_ = result.best_chain
        self._note_features(counts)
        self.topic_sizes_ = result.topics.sizes
        self.document_topics_ = result.topics.by_row
        self.n_topics_ = len(self.topic_sizes_)
        self._n_features_out = self.n_topics_  # scikit-learn names the output columns from this.
        self.heldout_perplexity_ = result.heldout_perplexity
        self._seen = SeenFeatures.of(counts.matrix)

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
        proportions = fold_in(self._topics, self._aligned(counts))
        # scikit-learn takes row names from a DataFrame alone.
        output = getattr(self, "_sklearn_output_config", {})
        wants_pandas = output.get("transform", get_config()["transform_output"]) == "pandas"
        if wants_pandas and not isinstance(X, pd.DataFrame):
            return pd.DataFrame(proportions, counts.row_names)
        return proportions

    def perplexity(self, X: CountsLike, heldout: CountsLike = None) -> float:
        """The perplexity of new documents' ``heldout`` tokens, given their tokens in ``X``.

        Without ``heldout``, a random half of the tokens of ``X`` is held out, under a fixed seed.
        """
        check_is_fitted(self)
        counts = self._counts(X)
        topics = self._topics
        given = self._aligned(counts)
        if heldout is None:
            given, scored = _halves(given)
        else:
            scored = self._matched(_in_order_of(counts, self._counts(heldout)), "heldout")
        # Held-out words that training lacks widen the vocabulary.
        num_words = vocabulary_size(topics.columns, topics.num_words, scored)
        by_word = widened(topics.by_word, num_words - topics.num_words)
        probabilities = entry_probabilities(fold_in(topics, given), by_word, topics.columns, scored)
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


def _in_order_of(counts: Counts, heldout: Counts) -> Counts:
    """The held-out tokens, checked, with their rows matched to those of the counts."""
    if len(heldout) != len(counts):
        raise ValueError(
            f"heldout has {len(heldout):,} rows and X has {len(counts):,}, "
            "but they must hold tokens of the same documents."
        )
    check_tokens(heldout.matrix, "heldout")
    if heldout.row_names is None:
        return heldout
    rows = pd.Series(np.arange(len(heldout)), heldout.row_names)
    return heldout[for_each_row("heldout", rows, counts.row_names).to_numpy()]


def _heldout_matrix(counts: Counts, heldout: Counts) -> sparse.csr_array:
    """The held-out tokens of a fit, with their rows and columns matched to those of the counts."""
    heldout = _in_order_of(counts, heldout)
    heldout = named_by_id(heldout, counts.column_names, ids_of(counts))
    return aligned(
        heldout.matrix,
        names=heldout.column_names,
        known=counts.column_names,
        width=counts.shape[1],
        model="TopicModel",
        argument="heldout",
    )


def _halves(matrix: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Divide the tokens at random, under a fixed seed. The second half has at least one."""
    check_tokens(matrix)
    heldout = matrix.copy()
    heldout.data = np.random.default_rng(0).binomial(matrix.data, 0.5)
    if not heldout.data.any():
        heldout.data[0] = 1
    heldout.eliminate_zeros()
    return matrix - heldout, heldout
