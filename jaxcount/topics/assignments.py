"""What the two topic samplers share: a chain's state on the host, and the interface of a chain."""

from abc import ABC, abstractmethod
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.topics.corpus import MAX_CELLS, Corpus
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.topic_prior import TopicParameters

_MOST_INITIAL_TOPICS = 1024


class Assignment(NamedTuple):
    """A chain's state on the host, without padding. Either sampler can go on from it.

    Attributes:
        topics: the topic of each token, row after row.
        topic_tables, row_tables: the number of tables in each topic and in each row, or None if
            they are not known.
    """

    topics: np.ndarray
    parameters: TopicParameters
    topic_tables: np.ndarray | None = None
    row_tables: np.ndarray | None = None


def ample_topics(corpus: Corpus) -> int:
    """A number of topics that should be too many, since they die more easily than they are born."""
    affordable = MAX_CELLS // (4 * corpus.cells_per_topic)
    return max(min(isqrt(corpus.num_tokens), _MOST_INITIAL_TOPICS, affordable), 1)


def split_topics(start: Assignment, num_topics: int, rng: np.random.Generator) -> Assignment:
    """Divide topics at random, the large ones into the most parts, to make this many in all."""
    sizes = np.bincount(start.topics)
    num_added = num_topics - np.count_nonzero(sizes)
    num_parts = (sizes > 0) + rng.multinomial(num_added, sizes / sizes.sum())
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
    """One chain of either sampler, with the means over its kept draws."""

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
    def assignment(self) -> Assignment:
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
