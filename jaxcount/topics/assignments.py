"""What the two topic samplers share."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.topic_prior import TopicParameters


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


class TraceLine(NamedTuple):
    """The scalars of one draw. The likelihood is p(words | topics of the tokens)."""

    num_topics: Any
    mass: Any
    concentration: Any
    smoothing: Any
    log_likelihood: Any


class TopicChain(ABC):
    """One chain of either sampler, with the means over its kept draws."""

    @abstractmethod
    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceLine:
        """Each sweep updates the parameters, and then every token. The last gives a draw."""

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
