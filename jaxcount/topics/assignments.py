"""What the topic samplers share: a chain's state on the host, and the interface of a chain."""

from abc import ABC, abstractmethod
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.topics.corpus import MAX_CELLS, Corpus
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.topic_prior import TopicParameters

_MOST_INITIAL_TOPICS = 1024

# Once the topics fill this share of the atoms, a truncation grows to this many for each topic.
NEARLY_FULL = 0.9
ATOMS_PER_TOPIC = 1.5


class Assignment(NamedTuple):
    """The state of a chain that gives each token a topic, without padding.

    Attributes:
        topics: the topic of each token, row after row.
        topic_tables, row_tables: the number of tables in each topic and in each row, or None if
            they are not known.
    """

    topics: np.ndarray
    parameters: TopicParameters
    topic_tables: np.ndarray | None = None
    row_tables: np.ndarray | None = None


class Tally(NamedTuple):
    """The state of a chain that keeps only counts. The names of the fields are stored.

    A sweep draws θ and φ from the counts before it replaces them. So the counts of a start need not
    come from any one assignment of the tokens.
    """

    row_counts: np.ndarray  # (rows, atoms)
    word_counts: np.ndarray  # (words, atoms)
    parameters: TopicParameters
    topic_tables: np.ndarray
    row_tables: np.ndarray

    @classmethod
    def of(
        cls, row_counts: np.ndarray, word_counts: np.ndarray, parameters: TopicParameters
    ) -> "Tally":
        """A state whose tables are not known, so that each of a row's topics gets one."""
        is_used = row_counts > 0
        return cls(row_counts, word_counts, parameters, is_used.sum(0), is_used.sum(1))

    @classmethod
    def from_named(cls, arrays: dict[str, Any]) -> "Tally":
        """The state whose arrays and parameters are stored side by side."""
        parameters = TopicParameters._make(arrays[name] for name in TopicParameters._fields)
        return cls._make(arrays.get(name, parameters) for name in cls._fields)

    @property
    def num_atoms(self) -> int:
        return self.row_counts.shape[1]

    def split(self, num_topics: int, rng: np.random.Generator) -> "Tally":
        """Divide topics at random, the large ones into the most parts, to make this many in all."""
        num_parts = _numbers_of_parts(self.row_counts.sum(0), num_topics, rng)

        def divided(counts: np.ndarray) -> np.ndarray:
            columns = zip(counts.T, num_parts, strict=True)
            return np.hstack([rng.multinomial(x, np.full(n, 1 / n)) for x, n in columns if n])

        return Tally.of(divided(self.row_counts), divided(self.word_counts), self.parameters)


ChainState = Assignment | Tally


def ample_topics(corpus: Corpus) -> int:
    """A number of topics that should be too many, since they die more easily than they are born."""
    affordable = MAX_CELLS // (4 * corpus.cells_per_topic)
    return max(min(isqrt(corpus.num_tokens), _MOST_INITIAL_TOPICS, affordable), 1)


def _numbers_of_parts(sizes: np.ndarray, num_topics: int, rng: np.random.Generator) -> np.ndarray:
    num_added = num_topics - np.count_nonzero(sizes)
    return (sizes > 0) + rng.multinomial(num_added, sizes / sizes.sum())


def split_topics(start: Assignment, num_topics: int, rng: np.random.Generator) -> Assignment:
    """`Tally.split` for tokens."""
    num_parts = _numbers_of_parts(np.bincount(start.topics), num_topics, rng)
    first_parts = num_parts.cumsum() - num_parts
    topics = first_parts[start.topics] + rng.integers(num_parts[start.topics])
    return Assignment(topics.astype(np.int32), start.parameters)


class TraceRow(NamedTuple):
    """The scalars of one draw, or an array of each. The fields are columns of ``trace_``.

    The likelihood is p(words | topics of the tokens).
    """

    num_topics: Any
    mass: Any
    concentration: Any
    smoothing: Any
    log_likelihood: Any


class TopicChain(ABC):
    """One chain of any sampler, with the means over its kept draws."""

    @abstractmethod
    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceRow:
        """Make some sweeps, each of which updates the parameters and then every token.

        The last one gives a draw. If it is ``kept``, it joins the means.
        """

    def grow_if_crowded(self, *, may_split: bool) -> None:  # noqa: B027
        """Raise a capacity that is nearly full. ``may_split`` allows a move that is not exact."""

    @abstractmethod
    def forget_draws(self) -> None:
        """Start the means over draws afresh."""

    @abstractmethod
    def assignment(self) -> ChainState:
        """The present state."""

    @abstractmethod
    def topics(self) -> Topics:
        """The topics of the last draw, each averaged over the draws in which it existed."""

    @abstractmethod
    def heldout_probabilities(self) -> np.ndarray:
        """For each held-out non-zero, the mean over draws of its word's probability in its row."""

    @abstractmethod
    def dump(self) -> dict[str, Any]:
        """The ``state`` and the ``averages``, as named arrays for a checkpoint."""

    @abstractmethod
    def restore(self, dumped: dict[str, Any]) -> None:
        """Go back to what `dump` returned."""
