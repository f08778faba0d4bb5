"""What the two topic samplers share."""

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
        topic_tables, row_tables: the tables of each topic and of each row, or None if not known.
    """

    topics: np.ndarray
    parameters: TopicParameters
    topic_tables: np.ndarray | None = None
    row_tables: np.ndarray | None = None


def ample_topics(corpus: Corpus) -> int:
    """Topics die far more easily than they are born, so a chain starts with too many."""
    limits = isqrt(len(corpus.words)), _MOST_INITIAL_TOPICS, MAX_CELLS // (4 * corpus.size)
    return max(min(limits), 1)


def split_topics(start: Assignment, num_topics: int, rng: np.random.Generator) -> Assignment:
    """Divide topics at random, the large ones into the most parts, to make this many in all."""
    sizes = np.bincount(start.topics)
    parts = (sizes > 0) + rng.multinomial(num_topics - np.count_nonzero(sizes), sizes / sizes.sum())
    topics = (parts.cumsum() - parts)[start.topics] + rng.integers(parts[start.topics])
    return Assignment(topics.astype(np.int32), start.parameters)


class TraceRow(NamedTuple):
    """The scalars of one draw. The likelihood is p(words | topics of the tokens)."""

    num_topics: Any
    mass: Any
    concentration: Any
    smoothing: Any
    log_likelihood: Any


class TopicChain(ABC):
    """One chain of either sampler, with the means over its kept draws."""

    @abstractmethod
    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceRow:
        """Each sweep updates the parameters, and then every token. The last gives a draw."""

    def make_room(self, *, may_split: bool) -> None:  # noqa: B027
        """Grow a capacity that is nearly full. ``may_split`` allows a move that is not exact."""

    @abstractmethod
    def forget_draws(self) -> None:
        """Start the means over draws afresh."""

    @abstractmethod
    def assignment(self) -> Assignment: ...

    @abstractmethod
    def topics(self) -> Topics:
        """The topics of the last draw, each averaged over the draws in which it existed."""

    @abstractmethod
    def heldout_probabilities(self) -> np.ndarray:
        """The mean over draws for each held-out non-zero."""

    @abstractmethod
    def dump(self) -> dict[str, Any]:
        """The ``state`` and the ``averages``, as named arrays for a checkpoint."""

    @abstractmethod
    def restore(self, dumped: dict[str, Any]) -> None: ...
