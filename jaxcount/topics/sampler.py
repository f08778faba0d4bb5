"""What the two topic samplers share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.topics.corpus import Corpus, Layout, Shapes
from jaxcount.topics.parameters import Parameters, TopicPrior, update_smoothing


class Assignment(NamedTuple):
    """A chain's state on the host, without padding. Either sampler can go on from it."""

    topics: np.ndarray
    tables: np.ndarray | None
    parameters: Parameters

    def seated(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """Each token's table, by default one for each row and topic, and a token of each table."""
        tables = corpus.first_in_cell(self.topics) if self.tables is None else self.tables
        return tables, np.unique(corpus.rows * np.int64(2**32) + tables, return_index=True)[1]


class Snapshot(NamedTuple):
    """An assignment, its occupied slots, the weight of every slot, and that of all other topics."""

    assignment: Assignment
    slots: np.ndarray
    weights: np.ndarray
    spare: float


@dataclass(frozen=True)
class TopicSampler(ABC):
    """A state's ``draw`` is its `Parameters`."""

    prior: TopicPrior
    shapes: Shapes
    infers_smoothing: bool
    truncation: int
    fusible = False  # some steps are scatters

    @property
    def most_topics(self) -> float:
        return np.inf

    @abstractmethod
    def initial_topics(self, corpus: Corpus) -> int: ...

    @abstractmethod
    def start(self, assignment: Assignment, corpus: Corpus) -> Any:
        """The state, as NumPy arrays."""

    @abstractmethod
    def step(self, key: Array, state: Any, layout: Layout, priors: PriorArrays) -> tuple[Any, Any]:
        """Update the parameters, and then every token."""

    @abstractmethod
    def snapshot(self, state: Any, corpus: Corpus) -> Snapshot:
        """From a state on the host."""

    def enlarged(self, before: Any, after: Any, corpus: Corpus) -> Any:
        """The earlier state with more room, if the steps since then ran out of it. Else None."""
        return None

    def tidied(self, state: Any, corpus: Corpus) -> Any:
        """The same state, perhaps with its topics renumbered so that steps are quicker."""
        return state

    def _smoothed(
        self, seed: Array, old: Parameters, topics: Array, counts: Array, layout: Layout
    ) -> Parameters:
        if not self.infers_smoothing:
            return old
        real = jnp.arange(len(topics)) < layout.num_tokens
        cells = jnp.where(real, counts[layout.tokens.words, topics], 0)
        sizes = jnp.zeros(counts.shape[1], jnp.int32).at[topics].add(real)
        arguments = cells, sizes, layout.num_words, self.shapes.commonest
        return old._replace(smoothing=update_smoothing(seed, old.smoothing, *arguments))


def padded(parameters: Parameters, corpus: Corpus) -> Parameters:
    mass, c, exposure, smoothing = (np.asarray(value, float) for value in parameters)
    return Parameters(mass, c, corpus.per_row(exposure), smoothing)


def unpadded(parameters: Parameters, corpus: Corpus) -> Parameters:
    return parameters._replace(exposure=parameters.exposure[: len(corpus.lengths)])
