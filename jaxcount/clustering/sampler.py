"""One step of a clustering's chain: the parameters, a Gibbs sweep, and split-merge moves."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.clustering.documents import Documents
from jaxcount.clustering.likelihoods import Likelihood, Seen, Smoothing
from jaxcount.clustering.parameters import Family, update_betas, update_prior
from jaxcount.clustering.split_merge import Partition, split_merge
from jaxcount.clustering.sweep import Gibbs
from jaxcount.clustering.tallies import DocumentScorer, Tallies
from jaxcount.numerics import streams
from jaxcount.numerics.execution import one_kernel
from jaxcount.partitions.labels import summary
from jaxcount.partitions.seating import LANES


class Layout(NamedTuple):
    documents: Documents
    neighbours: Any
    num_words: Any


class Moves(NamedTuple):
    """Which of the prior's parameters and of the βs are inferred, and the proposals of a step."""

    prior: Any
    betas: Any
    num_split_merges: Any


class Draw(NamedTuple):
    """Padding has the label −1. The log joint is that before the labels last moved."""

    labels: Any
    prior: Any
    log_betas: Any
    log_joint: Any


class State(NamedTuple):
    """``full`` says that the slots have run out, so the steps must be made again with more."""

    draw: Draw
    full: Any


@dataclass(frozen=True)
class ClusterSampler:
    """The draws do not depend on the number of slots."""

    likelihood: Likelihood
    family: Family
    num_lines: int
    num_slots: int
    fusible = False  # some steps are scatters

    def step(self, key: Array, state: State, layout: Layout, moves: Moves) -> tuple[State, Draw]:
        seeds, (labels, free, log_betas, _) = streams.seeds(key, 4), state.draw
        scorer = DocumentScorer(self.likelihood, layout.documents)
        num_rows = layout.documents.num_rows
        tallies = Tallies.empty(self.num_slots // LANES, self.num_lines, LANES)
        record = jnp.zeros((len(layout.documents.words), len(Seen._fields)), jnp.int32)
        tallies, record = one_kernel(scorer.record, labels, tallies, record)
        seen = Seen(*lax.optimization_barrier(record.T))

        def log_likelihood(betas: Array) -> Array:
            return scorer.log_likelihood(Smoothing(betas, layout.num_words), seen)

        members, firsts = summary(labels, self.num_slots)
        partition = members, firsts, num_rows
        free = update_prior(seeds[0], self.family, free, moves.prior, *partition)
        log_betas = update_betas(seeds[1], log_likelihood, log_betas, moves.betas)
        weights, betas = self.family.weights(free), jnp.exp(log_betas)
        log_joint = weights.log_joint(*partition) + log_likelihood(betas)

        gibbs = Gibbs(scorer, weights, Smoothing(betas, layout.num_words))
        seating = gibbs.seating(labels, members, tallies, firsts, 0, num_rows)
        seating = one_kernel(gibbs.reseat, seeds[2], seating, 0, num_rows)
        start = Partition(seating.labels, seating.tallies[2:], state.full | seating.full)
        labels, _, full = split_merge(
            gibbs, self.num_slots, seeds[3], start, layout.neighbours, moves.num_split_merges
        )
        ranks = jnp.argsort(jnp.argsort(summary(labels, self.num_slots)[1])).astype(jnp.int32)
        draw = Draw(jnp.where(labels < 0, -1, ranks[labels]), free, log_betas, log_joint)
        return State(draw, full), draw
