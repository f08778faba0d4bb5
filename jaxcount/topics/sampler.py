"""What the two topic samplers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.inference.programs import advance_chain
from jaxcount.numerics.devices import AXIS
from jaxcount.numerics.execution import one_kernel_if_small
from jaxcount.topics.corpus import Corpus, Layout, Shapes
from jaxcount.topics.parameters import Parameters, Tallies, TopicPrior, update_smoothing


class Assignment(NamedTuple):
    """A chain's state on the host, without padding. Either sampler can go on from it.

    A table's label is unique within its row, and below twice the padded length of the longest.
    """

    topics: np.ndarray
    tables: np.ndarray | None
    parameters: Parameters


class Snapshot(NamedTuple):
    """A draw, on the device. ``spare`` is the weight of all empty topics, whose own are 0."""

    parameters: Parameters
    topics: Any
    word_counts: Any
    sizes: Any
    weights: Any
    spare: Any


@dataclass(frozen=True)
class TopicSampler(ABC):
    """A state's ``draw`` is its `Parameters`. Only the blocked sampler can have a mesh."""

    prior: TopicPrior
    shapes: Shapes
    infers_smoothing: bool
    truncation: int
    mesh: Mesh | None = None
    sequential: ClassVar[bool]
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
    def snapshot(self, state: Any, layout: Layout) -> Snapshot: ...

    @abstractmethod
    def assignment(self, state: Any, corpus: Corpus) -> Assignment:
        """From a state on the host."""

    def advancer(self, layout: Layout) -> Callable[..., Any]:
        """A function from a (key, state), priors and sweeps to the new pair."""
        return lambda chain, *others: advance_chain(self, chain, layout, *others)[0]

    def enlarged(self, before: Any, after: Any, corpus: Corpus) -> Any:
        """The earlier state with more room, if the steps since then ran out of it. Else None."""
        return None

    def tidied(self, state: Any, corpus: Corpus) -> Any:
        """The same state, perhaps with its topics renumbered so that steps are quicker."""
        return state

    def _updated(
        self, seed: Array, old: Parameters, tallies: Tallies, priors: PriorArrays
    ) -> Parameters:
        update = partial(self.prior.update, finite=self.most_topics < np.inf)
        return one_kernel_if_small(update, tallies, seed, old, priors)

    def _smoothed(
        self, seed: Array, old: Parameters, topics: Array, counts: Array, layout: Layout
    ) -> Parameters:
        if not self.infers_smoothing:
            return old
        cells = layout.cell_counts(counts, topics)
        if self.mesh is not None:
            cells = lax.all_gather(cells, AXIS, tiled=True)
        arguments = cells, counts.sum(0), layout.num_words, self.shapes.commonest
        return old._replace(smoothing=update_smoothing(seed, old.smoothing, *arguments))


def padded(parameters: Parameters, corpus: Corpus) -> Parameters:
    mass, c, exposure, smoothing = (np.asarray(value, float) for value in parameters)
    return Parameters(mass, c, corpus.per_row(exposure), smoothing)


def unpadded(parameters: Parameters, corpus: Corpus) -> Parameters:
    return parameters._replace(exposure=parameters.exposure[: len(corpus.lengths)])
