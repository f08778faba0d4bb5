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
from jaxcount.runtime.placement import Job
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint
from jaxcount.topics.assignments import ChainState, TopicChain, TraceRow
from jaxcount.topics.blocked_sampler import BlockedSampler
from jaxcount.topics.collapsed_sampler import CollapsedSampler
from jaxcount.topics.corpus import Corpus
from jaxcount.topics.fitted_topics import Topics, perplexity
from jaxcount.topics.threaded_sampler import ThreadedSampler

TopicSampler = BlockedSampler | CollapsedSampler | ThreadedSampler

_FIRM_SWEEPS = 50
"""For this many sweeps of warm-up, the priors of γ and of the rows have rates of at least 1.

Random topics predict nothing. Under vague priors, these parameters could grow until each token had
its own topic.
"""


class TopicSettings(NamedTuple):
    """The options of `TopicModel`, checked. Those that change a sweep belong to the sampler."""

    sampler: TopicSampler
    priors: PriorArrays
    smoothing: float  # its fixed value or, if it is inferred, its first
    searches: bool  # whether `topics.topic_search` settles the number of topics before the chains


class TopicFit(NamedTuple):
    """The result of all chains."""

    topics: Topics  # those of the best chain
    best_chain: int  # the one with the highest mean likelihood
    trace: pd.DataFrame
    heldout_perplexity: float | None  # over the draws of all chains
    assignments: list[ChainState]  # where each chain ended


class _SettlingChain(Chain):
    """A chain of any sampler, which has firmer priors at first, and may grow later.

    It has made ``earlier_sweeps`` in other fits.
    """

    def __init__(self, chain: TopicChain, priors: PriorArrays, earlier_sweeps: int) -> None:
        self.chain = chain
        self.priors = priors
        self.earlier_sweeps = earlier_sweeps
        least_shape_and_rate = (0, 1)
        self.firm_priors = from_numpy(priors._replace)(
            mass=np.maximum(priors.mass, least_shape_and_rate),
            row=np.maximum(priors.row, least_shape_and_rate),
        )

    def begin_round(self, schedule: Schedule, done: int) -> None:
        self.chain.forget_draws()
        half_warmup = schedule.num_warmup // 2
        self.firm_until = min(_FIRM_SWEEPS, half_warmup) - self.earlier_sweeps - done
        # A chain starts with surplus topics, and needs time to shed them before they are counted.
        # It may grow from the start of the segment that is halfway through the warm-up.
        self.grows_from = half_warmup // schedule.thinning * schedule.thinning

    def advance(self, segment: Segment) -> TraceRow:
        if segment.start >= self.grows_from:
            may_split = segment.start == self.grows_from and not segment.kept
            self.chain.grow_if_crowded(may_split=may_split)
        is_firm = not segment.kept and segment.start < self.firm_until
        priors = self.firm_priors if is_firm else self.priors
        trace_row = self.chain.sweep(priors, segment.stop - segment.start, kept=segment.kept)
        # The runner collects arrays that have an axis of draws.
        return TraceRow._make(np.array([np.asarray(value).item()]) for value in trace_row)

    def dump(self) -> dict[str, Any]:
        return self.chain.dump()

    def restore(self, dumped: dict[str, Any]) -> TraceRow:
        self.chain.restore(dumped)
        return TraceRow(**dumped["draws"])


def job_of(corpus: Corpus, schedule: Schedule, *, is_blocked: bool) -> Job:
    """What the chains cost. A CPU's blocked one uses every core, and takes large counts whole."""
    num_sweeps = schedule.num_chains * schedule.num_sweeps
    num_tokens = corpus.matrix.data.sum(dtype=float)
    num_steps = min(num_tokens, 4.0 * corpus.matrix.nnz) if is_blocked else num_tokens
    return Job(
        on_one_core=num_sweeps * num_steps * 7e-8,
        most_cores=np.inf if is_blocked else schedule.num_chains,
        on_device=num_sweeps * (1e-3 + num_tokens * 2e-9),
        compiling=30,
    )


def fit_topics(
    settings: TopicSettings,
    corpus: Corpus,
    starts: list[Any],
    schedule: Schedule,
    *,
    seed: int,
    earlier_sweeps: int,
    heldout: sparse.csr_array | None,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> TopicFit:
    """Run a chain from each start. ``earlier_sweeps`` is above 0 if they go on from another fit."""
    with jax.enable_x64(True):
        seeds = splitmix.branches(np.uint64(seed), len(starts))
        chains = settings.sampler.chains(corpus, starts, seeds, heldout)
    trace = run_until_settled(
        [_SettlingChain(chain, settings.priors, earlier_sweeps) for chain in chains],
        schedule,
        progress,
        checkpoint,
        gather=lambda blocks, segments: trace_table(segments, joined(blocks)._asdict()),
        unsettled=lambda trace: _unsettled_topics(trace, corpus.num_tokens),
        in_turn=settings.sampler.mesh is not None,
    )

    heldout_perplexity = None
    if heldout is not None:
        probabilities = np.mean([chain.heldout_probabilities() for chain in chains], 0)
        heldout_perplexity = perplexity(probabilities, heldout)
    chain_means = trace[~trace.warmup].groupby("chain").mean()
    best_chain = int(chain_means.log_likelihood.idxmax())
    assignments = [chain.assignment() for chain in chains]
    return TopicFit(chains[best_chain].topics(), best_chain, trace, heldout_perplexity, assignments)


def _unsettled_topics(trace: pd.DataFrame, num_tokens: int) -> str | None:
    """A message if draws drift or disagree by more than a topic or two, or a few hundred nats."""
    kept = trace[~trace.warmup].pivot(index="chain", columns="sweep")
    # The limits are relative, and the added constants keep them wide enough for a small corpus.
    log_numbers = np.log(kept.num_topics.to_numpy() + 10.0)
    per_token = kept.log_likelihood.to_numpy() / (num_tokens + 1_000)
    finding = unsettled(log_numbers, "number of topics", drift=0.15, spread=0.6)
    return finding or unsettled(per_token, "log likelihood", drift=0.1, spread=0.3)
