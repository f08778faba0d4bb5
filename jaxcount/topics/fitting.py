"""Running the chains of a topic model, and gathering their results."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import random
from scipy import sparse

from jaxcount.inference.chains import advance_chain, follow
from jaxcount.inference.diagnostics import ConvergenceWarning
from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.numerics.execution import Progress
from jaxcount.topics.averages import Averages, log_likelihood
from jaxcount.topics.corpus import Corpus, Layout
from jaxcount.topics.fitted import Topics, perplexity
from jaxcount.topics.sampler import Assignment, TopicSampler

_BINDING = 0.9


class Sweeps(NamedTuple):
    total: int
    warmup: int
    thinning: int

    def plan(self) -> list[tuple[bool, np.ndarray]]:
        return [
            (kept, np.array([min(self.thinning, stop - done)]))
            for kept, start, stop in ((False, 0, self.warmup), (True, self.warmup, self.total))
            for done in range(start, stop, self.thinning)
        ]


class Fit(NamedTuple):
    topics: Topics
    chain: int
    trace: pd.DataFrame
    heldout_perplexity: float | None
    assignments: list[Assignment]


@dataclass
class _Chain:
    sampler: TopicSampler
    corpus: Corpus
    layout: Layout
    priors: PriorArrays
    key: Any
    state: Any
    averages: Averages

    def __post_init__(self) -> None:
        self.lines: list[dict[str, Any]] = []

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        sampler, corpus = self.sampler, self.corpus
        state = self.state if kept else sampler.tidied(self.state, corpus)
        while state is not None:
            chain = advance_chain(sampler, (self.key, state), self.layout, self.priors, sweeps)[0]
            state = sampler.enlarged(state, chain[1], corpus)
        self.key, self.state = chain
        snapshot = sampler.snapshot(jax.device_get(self.state), corpus)
        self.assignment = topics, _, parameters = snapshot.assignment
        numbers = np.zeros(len(snapshot.weights), np.int32)
        numbers[snapshot.slots] = np.arange(len(snapshot.slots))
        topics, size = numbers[topics], len(snapshot.slots)
        word_counts = corpus.by_word(topics, size)
        if kept:
            self.averages.add(snapshot, word_counts, corpus.by_row(topics, size))
        smoothing = float(parameters.smoothing)
        self.lines.append(
            {
                "sweep": int(sweeps.sum()) + (self.lines[-1]["sweep"] if self.lines else 0),
                "warmup": not kept,
                "num_topics": len(snapshot.slots),
                "mass": float(parameters.mass),
                "concentration": float(parameters.concentration),
                "smoothing": smoothing,
                "log_likelihood": log_likelihood(word_counts, smoothing, corpus.num_words),
            }
        )


def fit_topics(
    sampler: TopicSampler,
    corpus: Corpus,
    starts: list[Assignment],
    priors: PriorArrays,
    sweeps: Sweeps,
    seed: int,
    heldout: sparse.csr_array | None,
    progress: Progress | None,
) -> Fit:
    """The topics are those of the chain with the highest likelihood. Perplexity pools them all."""
    with jax.enable_x64(True):
        shared = sampler, corpus, jax.device_put(corpus.layout()), priors
        chains = [
            _Chain(
                *shared,
                random.fold_in(random.key(seed), index),
                jax.device_put(sampler.start(start, corpus)),
                Averages(sampler.prior.rule, corpus, heldout),
            )
            for index, start in enumerate(starts)
        ]
    follow(sweeps.plan(), lambda *step: chains[step[2]].advance(*step[:2]), len(chains), progress)

    lines = [{"chain": i} | line for i, chain in enumerate(chains) for line in chain.lines]
    trace = pd.DataFrame(lines)
    means = trace[~trace.warmup].groupby("chain").mean()
    if (most := means.num_topics.max()) >= _BINDING * sampler.most_topics:
        message = (
            f"{most:.0f} of the {sampler.most_topics} atoms were in use, so the truncation limits "
            "the number of topics. Raise truncation or, if that number is still falling, "
            "num_sweeps."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    score = None
    if heldout is not None:
        pooled = np.mean([c.averages.probabilities / c.averages.num_draws for c in chains], 0)
        score = perplexity(pooled, heldout)
    best = int(means.log_likelihood.idxmax())
    return Fit(chains[best].averages.topics(), best, trace, score, [c.assignment for c in chains])
