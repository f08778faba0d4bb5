"""Comparing the priors on one table, and the features of two groups."""

from collections.abc import Sequence
from itertools import product
from os import fspath
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.arguments import probability, whole_number
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.matching import positions_of
from jaxcount.counts.prepared import as_counts
from jaxcount.inference.estimation import resolve
from jaxcount.inference.fitting import fit
from jaxcount.inference.posteriors.checks import central_interval
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.mcmc.schedules import seed_from
from jaxcount.numerics.threads import Progress
from jaxcount.processes.process import PROCESSES
from jaxcount.storage.checkpoints import CheckpointPath


def candidate_priors(discount: float | str | Sequence[float | str]) -> dict[str, dict[str, Any]]:
    """The arguments of `fit` for each process with each discount, by a name for the pair."""
    discounts: list[Any] = list(discount) if np.ndim(discount) else [discount]  # type: ignore[arg-type]
    if not discounts:
        raise ValueError("discount is an empty list, so there is no prior to compare.")
    priors = {}
    for value, name in product(discounts, PROCESSES):
        process, _ = resolve(name, "default", value)
        suffix = "+discount" if value == "infer" else f"+discount={value:g}" * (value != 0)
        priors[process.name + suffix] = {"process": name, "discount": value} | (
            {"kernel": "collapsed"} if value else {}
        )
    return priors


def compare_priors(
    counts: Any,
    *,
    discount: float | str | Sequence[float | str] = 0.0,
    num_folds: int = 5,
    random_state: Any = 0,
    progress: Progress | None = None,
    checkpoint: CheckpointPath = None,
    **options: Any,
) -> pd.DataFrame:
    """The processes, best first, by `Posterior.log_predictive` of rows that were held out.

    ``log_predictive`` is the mean for a row. ``difference`` is the gap to the best process, and
    ``standard_error`` that of the gap, over rows.

    Args:
        counts: rows × columns, with at least two rows.
        discount: as for `fit`, or a list such as ``[0, "infer"]`` to try each process with each.
            The rows are named as in ``"gnbp"``, ``"gnbp+discount"`` and ``"gnbp+discount=0.3"``.
        num_folds: the number of folds into which the rows are shuffled. Each is held out once.
        random_state: an integer, a NumPy generator, or None for a fresh seed.
        progress: called with the fits done and their total.
        checkpoint: the start of the names of the checkpoints, of which each fit has its own.
        **options: further arguments of `fit`. A discount always gets the collapsed kernel.

    Examples:
        >>> table = compare_priors([[3, 0, 1, 7], [0, 2, 1, 12], [1, 1, 0, 9]], num_folds=2)
        >>> sorted(table.index)
        ['bnbp', 'gnbp', 'nbp']
    """
    counts = as_counts(counts, options.get("layer"))
    rng = np.random.default_rng(seed_from(random_state))
    if len(counts) < 2:
        raise ValueError(f"Holding rows out needs at least 2, but counts has {len(counts)}.")
    if checkpoint is not None and random_state is None:
        raise ValueError("The folds of a checkpoint must be drawn again, so give a random_state.")
    num_folds = min(whole_number("num_folds", num_folds, minimum=2), len(counts))
    folds = rng.permutation(len(counts)) % num_folds
    priors = candidate_priors(discount)
    scores = np.empty((len(priors), len(counts)))
    for done, ((place, name), fold) in enumerate(product(enumerate(priors), range(num_folds)), 1):
        options["checkpoint"] = checkpoint and f"{fspath(checkpoint)}-{name}-{fold + 1}"
        posterior = fit(counts[folds != fold], random_state=rng, **options | priors[name])
        scores[place, folds == fold] = posterior.log_predictive(counts[folds == fold])
        if progress is not None:
            progress(done, len(priors) * num_folds)
    gaps = scores - scores[scores.mean(1).argmax()]
    table = {
        "log_predictive": scores.mean(1),
        "difference": gaps.mean(1),
        "standard_error": gaps.std(1, ddof=1) / np.sqrt(len(counts)),
    }
    index = pd.Index(list(priors), name="process")
    return pd.DataFrame(table, index).sort_values("log_predictive", ascending=False)


def _seen(posterior: Posterior) -> pd.Index:
    features, names = np.unique(posterior.counts.matrix.indices), posterior.counts.column_names
    return pd.Index(features) if names is None else names.take(features)


def _observed_shares(posterior: Posterior, names: pd.Index) -> np.ndarray:
    matrix = posterior.counts.matrix
    totals = np.bincount(np.unique(matrix.indices, return_inverse=True)[1], matrix.data)
    return np.append(totals, 0)[positions_of(names, _seen(posterior))] / max(totals.sum(), 1)


def _shared_label(posterior: Posterior) -> str | None:
    labels = [] if posterior.counts.labels is None else pd.unique(posterior.counts.labels)
    return str(labels[0]) if len(labels) == 1 else None


def compare_features(
    first: Posterior,
    second: Posterior,
    *,
    groups: tuple[str, str] | None = None,
    level: float = 0.95,
    num_draws: int = 400,
    random_state: Any = 0,
) -> pd.DataFrame:
    """How each feature's weight differs between two fitted groups, the clearest differences first.

    These ratios are not fold changes: under the GNBP, an eightfold change in a patchy feature can
    show as twofold. For fold changes and a false discovery rate, use `feature_effects`.

    There is a line for every feature that either group has seen. ``first`` and ``second`` are its
    mean shares, ``log2_ratio`` is the median of log₂(first/second), and ``lower`` and ``upper``
    bound a central credible interval. The intervals are not corrected for their number, and are
    too narrow if a feature varies between rows more than the prior allows.

    The GNBP discounts bursts, so its shares follow how many rows have a feature more than how
    large its counts are. ``first_observed`` and ``second_observed`` are the plain shares of the
    pooled counts. If the features have taxa or gene symbols, ``description`` shows them.

    Args:
        first: the posterior of one group.
        second: that of the other, with named columns if the first has them.
        groups: names for the two, which replace ``first`` and ``second`` in the headers. Pictures
            use them or, by default, the label that each group's rows share.
        level: the probability of each interval.
        num_draws: the draws of `Posterior.feature_rates` to use.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Examples:
        >>> from jaxcount import fit
        >>> first, second = fit([[9, 1], [12, 0]], "nbp"), fit([[1, 8], [0, 11]], "nbp")
        >>> (compare_features(first, second).sort_index().log2_ratio > 0).tolist()
        [True, False]
    """
    probability("level", level)
    if groups is not None and (np.shape(groups) != (2,) or groups[0] == groups[1]):
        raise ValueError(f"groups must be two different names, not {groups!r}.")
    named = [group.counts.column_names is not None for group in (first, second)]
    if named[0] != named[1] or not (named[0] or first.counts.shape[1] == second.counts.shape[1]):
        raise ValueError("Both groups need named columns, or else the same number of columns.")
    names, others = _seen(first), _seen(second)
    if {names.inferred_type, others.inferred_type} == {"integer", "string"}:
        raise ValueError("One group names its columns with numbers, and the other with text.")
    names = names.append(others[positions_of(others, names) < 0])
    rng = np.random.default_rng(seed_from(random_state))
    rates = [
        group.feature_rates(names, num_draws=num_draws, random_state=rng).to_numpy()
        for group in (first, second)
    ]
    logs = [np.log2(np.maximum(shares, np.finfo(float).tiny)) for shares in rates]
    lower, median, upper = central_interval(logs[0] - logs[1], level)
    table = {"first": rates[0].mean(0), "second": rates[1].mean(0), "log2_ratio": median}
    order = np.argsort(-np.maximum(lower, -upper), kind="stable")
    table |= {"lower": lower, "upper": upper, "first_observed": _observed_shares(first, names)}
    table["second_observed"] = _observed_shares(second, names)
    result = pd.DataFrame(table, names)
    described = [
        descriptions_of(x.counts.column_names, x.counts.column_data) for x in (first, second)
    ]
    if any(x is not None for x in described):
        texts = pd.concat(described).to_dict()
        result["description"] = [texts.get(name, str(name)) for name in names]
    if groups is not None:
        pairs = zip(("first", "second"), groups, strict=True)
        result = result.rename(
            columns={old + end: f"{new}{end}" for old, new in pairs for end in ("", "_observed")}
        )
    result = result.iloc[order]
    result.attrs["groups"] = tuple(groups or map(_shared_label, (first, second)))
    return result
