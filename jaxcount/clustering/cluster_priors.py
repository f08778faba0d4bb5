"""Comparing the priors of a clustering by the probability of held-out rows."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from os import fspath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from jaxcount.arguments import CountsLike, RandomState
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.clustering.left_to_right import Estimate
from jaxcount.clustering.prior_families import FAMILIES
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.mcmc.schedules import seed_from
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import CheckpointPath

FEWEST_ROWS = 5
_MOST_SET_ASIDE = 500


class PriorScore(NamedTuple):
    """A fit under one prior, and its log probability of the held-out rows."""

    model: Clustering
    evidence: Estimate


def num_set_aside(num_rows: int) -> int:
    """The number of rows to hold out by default, which is a fifth up to a limit."""
    return min(num_rows // FEWEST_ROWS, _MOST_SET_ASIDE)


def split_rows(
    counts: Counts, size: int, seed: RandomState, *, shuffle: bool
) -> tuple[Counts, Counts]:
    """The remaining rows, and ``size`` rows that are chosen at random or else are the last."""
    order = np.arange(len(counts))
    if shuffle:
        order = np.random.default_rng(seed).permutation(len(counts))
    return counts[np.sort(order[:-size])], counts[np.sort(order[-size:])]


def score_priors(
    template: Clustering,
    counts: Counts,
    heldout: Counts,
    priors: Iterable[str],
    *,
    checkpoint_for: Callable[[str], CheckpointPath],
    progress_for: Callable[[str], AbstractContextManager[Progress | None]],
    fitted: Clustering | None = None,
) -> dict[str, PriorScore]:
    """Fit each prior with the settings of ``template``, and score ``heldout`` under it.

    ``fitted`` is a fit to ``counts`` that the caller already has, which is used for its own prior.
    """
    scores = {}
    for prior in priors:
        if fitted is not None and prior == fitted.prior:
            model = fitted.cut(None)
        else:
            model = clone(template).set_params(prior=prior, n_clusters=None)
            if prior != template.prior:  # A fixed value means something else under another prior.
                model.set_params(concentration="infer", discount="infer", probs="infer")
            with progress_for(f"Sampling: {prior}") as progress:
                model.fit(counts, progress=progress, checkpoint=checkpoint_for(prior))
        with progress_for(f"Scoring: {prior}") as progress:
            evidence = model.log_evidence(
                heldout, random_state=template.random_state, progress=progress
            )
        scores[prior] = PriorScore(model, evidence)
    return scores


def score_table(scores: dict[str, PriorScore]) -> pd.DataFrame:
    """A row for each prior."""
    rows = [
        (prior, model.n_clusters_, float(evidence), evidence.standard_error)
        for prior, (model, evidence) in scores.items()
    ]
    return pd.DataFrame(rows, columns=["prior", "clusters", "log_evidence", "standard_error"])


def compare_cluster_priors(
    counts: CountsLike,
    heldout: CountsLike = None,
    *,
    random_state: RandomState = 0,
    checkpoint: CheckpointPath = None,
    **options: Any,
) -> pd.DataFrame:
    """The four priors of `Clustering`, best first, by `Clustering.log_evidence` of held-out rows.

    This is the comparison of Wallach et al. (2010). The columns are the number of ``clusters`` that
    each prior finds, ``log_evidence``, and the Monte Carlo ``standard_error`` of that.

    Args:
        counts: the rows to fit.
        heldout: the rows to score. By default a fifth of ``counts``, up to 500, is set aside.
        random_state: an integer, a NumPy generator, or None for a fresh seed.
        checkpoint: the start of the names of the checkpoints, of which each fit has its own.
        **options: further arguments of `Clustering`. A fixed parameter applies only to ``prior``.

    Examples:
        >>> topics = np.repeat(np.eye(3), 10, axis=1)
        >>> rows = np.random.default_rng(0).poisson(2 * np.tile(topics, (20, 1)))
        >>> compare_cluster_priors(rows).clusters.tolist()
        [3, 3, 3, 3]
    """
    if checkpoint is not None and random_state is None:
        raise ValueError("The rows of a checkpoint must be drawn again, so give a random_state.")
    seed = random_state if isinstance(random_state, int) else seed_from(random_state)
    template = Clustering(random_state=seed, **options)
    counts = as_counts(counts, template.layer)
    if heldout is None:
        if len(counts) < FEWEST_ROWS:
            raise ValueError(
                f"Setting a fifth aside needs five rows, but counts has {len(counts)}."
            )
        size = num_set_aside(len(counts))
        counts, heldout = split_rows(counts, size, seed, shuffle=template.shuffle)

    def checkpoint_for(prior: str) -> CheckpointPath:
        return f"{fspath(checkpoint)}-{prior}" if checkpoint else checkpoint

    scores = score_priors(
        template,
        counts,
        as_counts(heldout, template.layer),
        FAMILIES,
        checkpoint_for=checkpoint_for,
        progress_for=lambda title: nullcontext(),
    )
    return score_table(scores).set_index("prior").sort_values("log_evidence", ascending=False)
