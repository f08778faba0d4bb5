"""Comparing the priors on one table, by the probability of held-out rows."""

from collections.abc import Sequence
from itertools import product
from os import fspath
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.arguments import CountsLike, RandomState, listed, whole_number
from jaxcount.counts.prepared import as_counts
from jaxcount.inference.estimation import resolve
from jaxcount.inference.fitting import fit
from jaxcount.mcmc.schedules import seed_from
from jaxcount.processes.process import PROCESSES
from jaxcount.processes.published import PublishedProcess
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import CheckpointPath


def candidate_priors(
    discount: float | str | Sequence[float | str], processes: Sequence[str] | None = None
) -> dict[str, dict[str, Any]]:
    """The arguments of `fit` for each process with each discount, by a name for the pair."""
    discounts: list[Any] = list(discount) if np.ndim(discount) else [discount]  # type: ignore[arg-type]
    if not discounts:
        raise ValueError("discount is an empty list, so there is no prior to compare.")
    names = list(PROCESSES) if processes is None else listed(processes)
    if not names:
        raise ValueError("processes is an empty list, so there is no prior to compare.")
    priors = {}
    for value, name in product(discounts, names):
        process, _ = resolve(name, "default", value)
        arguments = {"process": name, "discount": value}
        title = process.name
        if not isinstance(process, PublishedProcess):
            arguments["kernel"] = "collapsed"  # It has no other.
        if value:
            title += "+discount" if value == "infer" else f"+discount={value:g}"
        priors[title] = arguments
    return priors


def compare_priors(
    counts: CountsLike,
    *,
    processes: Sequence[str] | None = None,
    discount: float | str | Sequence[float | str] = 0.0,
    num_folds: int = 5,
    random_state: RandomState = 0,
    progress: Progress | None = None,
    checkpoint: CheckpointPath = None,
    **options: Any,
) -> pd.DataFrame:
    """The processes, best first, by `Posterior.log_predictive` of rows that were held out.

    ``log_predictive`` is the mean for a row. ``difference`` is the gap to the best process, and
    ``standard_error`` that of the gap, over rows.

    Args:
        counts: rows × columns, with at least two rows.
        processes: the names of those to compare. By default all, of which ``"mgnbp"`` is by far the
            slowest.
        discount: as for `fit`, or a list such as ``[0, "infer"]`` to try each process with each.
            The rows are named as in ``"gnbp"``, ``"gnbp+discount"`` and ``"gnbp+discount=0.3"``.
        num_folds: the number of folds into which the rows are shuffled. Each is held out once.
        random_state: an integer, a NumPy generator, or None for a fresh seed.
        progress: called with the fits done and their total.
        checkpoint: the start of the names of the checkpoints, of which each fit has its own.
        **options: further arguments of `fit`. A discount and the marked GNBP always get the
            collapsed kernel.

    Examples:
        >>> counts = [[3, 0, 1, 7], [0, 2, 1, 12], [1, 1, 0, 9]]
        >>> sorted(compare_priors(counts, processes=["nbp", "gnbp"], num_folds=2).index)
        ['gnbp', 'nbp']
    """
    counts = as_counts(counts, options.get("layer"))
    rng = np.random.default_rng(seed_from(random_state))
    if len(counts) < 2:
        raise ValueError(f"Holding rows out needs at least 2, but counts has {len(counts)}.")
    if checkpoint is not None and random_state is None:
        raise ValueError("The folds of a checkpoint must be drawn again, so give a random_state.")
    num_folds = min(whole_number("num_folds", num_folds, minimum=2), len(counts))
    folds = rng.permutation(len(counts)) % num_folds
    priors = candidate_priors(discount, processes)
    scores = np.empty((len(priors), len(counts)))
    for index, (name, prior) in enumerate(priors.items()):
        for fold in range(num_folds):
            if checkpoint:
                options["checkpoint"] = f"{fspath(checkpoint)}-{name}-{fold + 1}"
            is_held_out = folds == fold
            posterior = fit(counts[~is_held_out], random_state=rng, **options | prior)
            scores[index, is_held_out] = posterior.log_predictive(counts[is_held_out])
            if progress is not None:
                progress(index * num_folds + fold + 1, len(priors) * num_folds)

    # Differences are paired by row, which takes out how hard each row is.
    gaps = scores - scores[scores.mean(1).argmax()]
    table = {
        "log_predictive": scores.mean(1),
        "difference": gaps.mean(1),
        "standard_error": gaps.std(1, ddof=1) / np.sqrt(len(counts)),
    }
    names = pd.Index(list(priors), name="process")
    return pd.DataFrame(table, names).sort_values("log_predictive", ascending=False)
