"""Running the chains of a topic model, and gathering their results."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.mcmc.diagnostics import trace_table, unsettled
from jaxcount.mcmc.runner import Chain, joined, run_until_settled
from jaxcount.mcmc.schedules import Schedule, Segment
from jaxcount.numerics import splitmix
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint
from jaxcount.topics.assignments import Assignment, TopicChain, TraceRow
from jaxcount.topics.blocked_sampler import BlockedSampler
from jaxcount.topics.collapsed_sampler import CollapsedSampler
from jaxcount.topics.corpus import Corpus
from jaxcount.topics.fitted_topics import Topics, perplexity

TopicSampler = BlockedSampler | CollapsedSampler

SETTLING = 50
"""For the first 50 sweeps of warm-up, the priors of γ and of the rows have rates of at least 1.

Random topics predict nothing. Left free, these could grow until each token had its own topic.
"""


class TopicFit(NamedTuple):
    topics: Topics
    chain: int
    trace: pd.DataFrame
    heldout_perplexity: float | None
    assignments: list[Assignment]


class _SettlingChain(Chain):
    """A chain of either sampler, under firmer priors at first, and with room to grow later.

    It has made ``earlier`` sweeps in other fits.
    """

    def __init__(self, chain: TopicChain, priors: PriorArrays, earlier: int) -> None:
        self.chain = chain
        self.priors = priors
        self.earlier = earlier
        mass, row = (np.maximum(prior, (0, 1)) for prior in (priors.mass, priors.row))
        self.firm_priors = from_numpy(priors._replace)(mass=mass, row=row)

    def begin_round(self, schedule: Schedule, done: int) -> None:
        self.chain.forget_draws()
        self.settling = min(SETTLING, schedule.num_warmup // 2) - self.earlier - done
        # A chain starts with surplus topics, and needs time to shed them before they are counted.
        self.halfway = schedule.num_warmup // 2 // schedule.thinning * schedule.thinning

    def advance(self, step: Segment) -> TraceRow:
        if step.start >= self.halfway:
            self.chain.make_room(may_split=step.start == self.halfway and not step.kept)
        priors = self.priors if step.kept or step.start >= self.settling else self.firm_priors
        line = self.chain.sweep(priors, step.stop - step.start, kept=step.kept)
        return TraceRow._make(np.array([np.asarray(x).item()]) for x in line)

    def dump(self) -> dict[str, Any]:
        return self.chain.dump()

    def restore(self, dumped: dict[str, Any]) -> TraceRow:
        self.chain.restore(dumped)
        return TraceRow(**dumped["draws"])


def fit_topics(
    sampler: TopicSampler,
    corpus: Corpus,
    starts: list[Assignment],
    priors: PriorArrays,
    schedule: Schedule,
    done: int,
    seed: int,
    heldout: sparse.csr_array | None,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> TopicFit:
    """Run the chains of a topic model, and gather their results.

    The topics are those of the chain with the highest likelihood. Perplexity pools them all.

    The chains have already made ``done`` sweeps.
    """
    with jax.enable_x64(True):
        seeds = splitmix.branches(np.uint64(seed), len(starts))
        chains = sampler.chains(corpus, starts, seeds, heldout)
    trace = run_until_settled(
        [_SettlingChain(chain, priors, done) for chain in chains],
        schedule,
        progress,
        checkpoint,
        gather=lambda lines, steps: trace_table(steps, joined(lines)._asdict()),
        unsettled=lambda trace: _unsettled_topics(trace, len(corpus.words)),
        in_turn=sampler.mesh is not None,
    )
    means = trace[~trace.warmup].groupby("chain").mean()
    score = None
    if heldout is not None:
        pooled = np.mean([chain.heldout_probabilities() for chain in chains], 0)
        score = perplexity(pooled, heldout)
    best = int(means.log_likelihood.idxmax())
    last = [chain.assignment() for chain in chains]
    return TopicFit(chains[best].topics(), best, trace, score, last)


def _unsettled_topics(trace: pd.DataFrame, num_tokens: int) -> str | None:
    """A message if draws drift or disagree by more than a topic or two, or a few hundred nats."""
    kept = trace[~trace.warmup].pivot(index="chain", columns="sweep")
    log_numbers = np.log(kept.num_topics.to_numpy() + 10.0)
    per_token = kept.log_likelihood.to_numpy() / (num_tokens + 1_000)
    finding = unsettled(log_numbers, "number of topics", drift=0.15, spread=0.6)
    return finding or unsettled(per_token, "log likelihood", drift=0.1, spread=0.3)
