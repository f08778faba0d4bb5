"""Running the chains of a topic model, and gathering their results."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax, random
from scipy import sparse

from jaxcount.inference.chains import follow
from jaxcount.inference.diagnostics import ConvergenceWarning
from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.inference.schedules import Sweeps
from jaxcount.numerics.special import log_rising
from jaxcount.numerics.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint, leaves_of, refilled
from jaxcount.topics.averages import Averages
from jaxcount.topics.corpus import Corpus, Layout
from jaxcount.topics.fitted import Topics, perplexity
from jaxcount.topics.sampler import Assignment, Snapshot, TopicSampler

_BINDING = 0.9

SETTLING = 50
"""For so many sweeps of warm-up, the priors of γ and of the rows have rates of at least 1.

Random topics predict nothing. Left free, these could grow until each token had its own topic.
"""


class Fit(NamedTuple):
    topics: Topics
    chain: int
    trace: pd.DataFrame
    heldout_perplexity: float | None
    assignments: list[Assignment]


class _Line(NamedTuple):
    """Of the trace. The likelihood is p(words | topics of the tokens)."""

    num_topics: Any
    mass: Any
    concentration: Any
    smoothing: Any
    log_likelihood: Any


@partial(jax.jit, static_argnums=0)
def _observe(sampler: TopicSampler, state: Any, layout: Layout) -> tuple[Snapshot, _Line]:
    snapshot = sampler.snapshot(state, layout)
    mass, c, _, smoothing = snapshot.parameters
    # Each token takes a share of its cell's term, since most cells are empty.
    counts = jnp.arange(sampler.shapes.commonest + 1.0)
    shares = lax.optimization_barrier(log_rising(smoothing, counts) / jnp.maximum(counts, 1))
    words = shares[layout.cell_counts(snapshot.word_counts, snapshot.topics)].sum()
    topics = log_rising(layout.num_words * smoothing, snapshot.sizes.astype(float)).sum()
    return snapshot, _Line((snapshot.sizes > 0).sum(), mass, c, smoothing, words - topics)


@dataclass
class _Chain:
    sampler: TopicSampler
    corpus: Corpus
    layout: Layout
    run: Callable[..., Any]
    priors: PriorArrays
    key: Any
    state: Any
    averages: Averages
    settling: int

    def __post_init__(self) -> None:
        self.lines: list[dict[str, Any]] = []
        self.done = 0
        mass, row = (np.maximum(prior, (0, 1)) for prior in (self.priors.mass, self.priors.row))
        self.firm_priors = self.priors._replace(mass=mass, row=row)

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        sampler, corpus = self.sampler, self.corpus
        state = self.state if kept else sampler.tidied(self.state, corpus)
        priors = self.priors if kept or self.done >= self.settling else self.firm_priors
        while state is not None:
            chain = self.run((self.key, state), priors, sweeps)
            state = sampler.enlarged(state, chain[1], corpus)
        self.key, self.state = chain
        snapshot, line = _observe(sampler, self.state, self.layout)
        if kept:
            self.averages.add(snapshot, self.layout)
        self.done += int(sweeps.sum())
        values = {name: x.item() for name, x in jax.device_get(line)._asdict().items()}
        self.lines.append({"sweep": self.done, "warmup": not kept} | values)

    def dump(self) -> Any:
        return [leaves_of((self.key, self.state)), self.averages.dump(), self.lines]

    def restore(self, dumped: Any) -> None:
        self.key, self.state = jax.device_put(refilled((self.key, self.state), dumped[0]))
        self.averages.restore(dumped[1])
        self.lines, self.done = dumped[2], dumped[2][-1]["sweep"]


def fit_topics(
    sampler: TopicSampler,
    corpus: Corpus,
    starts: list[Assignment],
    priors: PriorArrays,
    sweeps: Sweeps,
    done: int,
    seed: int,
    heldout: sparse.csr_array | None,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> Fit:
    """The topics are those of the chain with the highest likelihood. Perplexity pools them all.

    The chains have already made ``done`` sweeps.
    """
    with jax.enable_x64(True):
        layout = jax.device_put(corpus.layout())
        shared = sampler, corpus, layout, sampler.advancer(layout), priors
        chains = [
            _Chain(
                *shared,
                random.fold_in(random.key(seed), index),
                jax.device_put(sampler.start(start, corpus)),
                Averages(sampler.prior.rule, corpus, heldout),
                min(SETTLING, sweeps.warmup // 2) - done,
            )
            for index, start in enumerate(starts)
        ]
    follow(sweeps.plan(), chains, progress, checkpoint, in_turn=sampler.mesh is not None)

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
        pooled = np.mean([chain.averages.mean_probabilities() for chain in chains], 0)
        score = perplexity(pooled[: heldout.nnz], heldout)
    best = int(means.log_likelihood.idxmax())
    last = [sampler.assignment(jax.device_get(chain.state), corpus) for chain in chains]
    return Fit(chains[best].averages.topics(), best, trace, score, last)
