"""`power`: how many rows a study needs, found by analysing studies that a pilot's fit simulates."""

import warnings
from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import (
    CountsLike,
    RandomState,
    number_between,
    option,
    probability,
    whole_number,
)
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.effects.depths import FEWEST_FEATURES
from jaxcount.effects.tables import feature_effects
from jaxcount.inference.fitting import fit
from jaxcount.inference.posteriors import simulation
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.mcmc.schedules import seed_from
from jaxcount.processes.sparse_draws import MAX_SPARSE_CELLS
from jaxcount.runtime.placement import small_job
from jaxcount.runtime.threads import Progress, parallel_map

_FEWEST_PILOT_ROWS = 3
_USUAL_PREVALENCE = 0.25


class _Design(NamedTuple):
    """One row of the result."""

    depth: int
    log2_fold_change: float
    num_rows: int


class _Plan(NamedTuple):
    """What all the simulated studies share.

    Attributes:
        candidates: the columns that may change.
        relative_depths: the totals of the pilot's rows, over their median.
    """

    designs: list[_Design]
    candidates: np.ndarray
    num_changed: int
    relative_depths: np.ndarray
    false_discovery_rate: float


def power(
    pilot: CountsLike | Posterior,
    *,
    num_rows: int | Sequence[int] = (10, 20, 40),
    log2_fold_change: float | Sequence[float] = 2.0,
    depth: int | Sequence[int] | None = None,
    features: Sequence[Hashable] | None = None,
    share: float = 0.1,
    false_discovery_rate: float = 0.05,
    num_studies: int = 20,
    layer: str | None = None,
    random_state: RandomState = 0,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """The power of `feature_effects` to compare two groups of rows like those of a pilot.

    It fits the `MarkedGNBP` to the pilot, simulates studies with known changes, and analyses each.
    A changed feature has its level in the pilot in one group, and is lower in the other.

    Args:
        pilot: rows × features, from one population. Or the result of fitting ``"mgnbp"`` to that,
            which saves the fit when you plan more than once.
        num_rows: the rows in each group. It may be a list, as may the next two, and every
            combination is tried.
        log2_fold_change: the size of each change.
        depth: the median total of a row, by default the pilot's. The totals vary as the pilot's do.
        features: the names, or else the positions, of those that may change. By default they are
            those that at least a quarter of the pilot's rows have.
        share: the fraction of those that change in each study.
        false_discovery_rate: the largest q-value that counts as a call.
        num_studies: the studies to simulate for each combination.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.
        progress: called with the work done and its total.

    Returns:
        A row for each combination, indexed by ``num_rows``, with its ``depth`` and
        ``log2_fold_change``. ``power`` is the share of the changes that are called in the right
        direction, and ``false_discovery_rate`` the mean share of calls that are not. Each has a
        Monte Carlo standard error, as ``power_error`` and ``false_discovery_error``. ``num_calls``
        is the mean number of calls, and ``attrs["num_changed"]`` the number of changes.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> pilot = rng.negative_binomial(5, rng.uniform(0.05, 0.5, 100), (10, 100))
        >>> plan = power(pilot, num_rows=6, log2_fold_change=[0.5, 3], num_studies=4)
        >>> (plan.power > 0.8).tolist()
        [False, True]
    """
    counts = pilot.counts if isinstance(pilot, Posterior) else as_counts(pilot, layer)
    totals = _row_totals(counts)
    candidates = _candidates(counts, features)
    if number_between(option("share"), share, 0, 1) == 0:
        raise ValueError(f"{option('share')} must be above 0, or no feature changes.")
    plan = _Plan(
        designs=_designs(counts, totals, depth, log2_fold_change, num_rows),
        candidates=candidates,
        num_changed=max(round(share * len(candidates)), 1),
        relative_depths=totals / np.median(totals),
        false_discovery_rate=probability(option("false_discovery_rate"), false_discovery_rate),
    )
    num_studies = whole_number(option("num_studies"), num_studies, minimum=2, maximum=10_000)
    rng = np.random.default_rng(seed_from(random_state))
    report = progress or (lambda done, total: None)

    # The fit counts as the first half of the work.
    def report_fit(done: int, total: int) -> None:
        report(done * num_studies // total, 2 * num_studies)

    posterior = pilot if isinstance(pilot, Posterior) else _fitted(counts, rng, report_fit)
    outcomes = []
    for outcome in parallel_map(lambda x: _outcomes(posterior, plan, x), rng.spawn(num_studies)):
        outcomes.append(outcome)
        report(num_studies + len(outcomes), 2 * num_studies)

    means = np.mean(outcomes, 0)
    errors = np.std(outcomes, 0, ddof=1) / np.sqrt(num_studies)
    table = pd.DataFrame(plan.designs).set_index("num_rows")
    table["power"] = means[:, 0]
    table["power_error"] = errors[:, 0]
    table["false_discovery_rate"] = means[:, 1]
    table["false_discovery_error"] = errors[:, 1]
    table["num_calls"] = means[:, 2]
    table.attrs = {"num_changed": plan.num_changed, "num_candidates": len(candidates)}
    return table


# Checking the request.


def _row_totals(counts: Counts) -> np.ndarray:
    """Those of the pilot's rows that have any count."""
    totals = counts.matrix.sum(1)
    totals = totals[totals > 0]
    if len(totals) < _FEWEST_PILOT_ROWS:
        raise ValueError(
            f"A pilot shows how features vary between rows, so it needs {_FEWEST_PILOT_ROWS} rows "
            f"with counts, not {len(totals)}."
        )
    num_features = len(np.unique(counts.matrix.indices))
    if num_features < FEWEST_FEATURES:
        raise ValueError(
            f"A pilot needs {FEWEST_FEATURES} features with counts, from which the analysis "
            f"estimates the depths, but it has {num_features}."
        )
    return totals


def _candidates(counts: Counts, features: Sequence[Hashable] | None) -> np.ndarray:
    columns, occurrences = np.unique(counts.matrix.indices, return_counts=True)
    if features is None:
        num_rows = np.count_nonzero(np.diff(counts.matrix.indptr))
        common = columns[occurrences >= _USUAL_PREVALENCE * num_rows]
        if not len(common):
            raise ValueError(
                f"No feature is in a quarter of the pilot's rows. Give the {option('features')} "
                "that may change."
            )
        return common
    names: list[Hashable] = [features] if np.isscalar(features) else list(features)
    chosen = simulation.columns_named(counts, names, option("features"))
    if not len(chosen):
        raise ValueError(f"{option('features')} is empty, so nothing can change.")
    for name, is_seen in zip(names, np.isin(chosen, columns), strict=True):
        if not is_seen:
            raise ValueError(
                f"The feature {name!r} has no count in the pilot, so no level is known."
            )
    return chosen


def _distinct(name: str, values: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    listed = list(dict.fromkeys(values)) if np.ndim(values) else [values]
    if not listed:
        raise ValueError(f"{name} is an empty list.")
    return listed


def _designs(
    counts: Counts, totals: np.ndarray, depth: object, log2_fold_change: object, num_rows: object
) -> list[_Design]:
    median = np.median(totals)
    deepest = int(simulation.MOST_EXTRA_DEPTH * median)
    name = option("depth")
    given = _distinct(name, round(median) if depth is None else depth)
    depths = [whole_number(name, x, minimum=1, maximum=deepest) for x in given]

    name = option("log2_fold_change")
    changes = [number_between(name, x, 0, 20) for x in _distinct(name, log2_fold_change)]
    if 0 in changes:
        raise ValueError(f"{name} must be above 0, or no feature changes.")

    # A simulated study may have a count of every feature in every row.
    most_rows = MAX_SPARSE_CELLS // (4 * len(np.unique(counts.matrix.indices)))
    name = option("num_rows")
    sizes = [whole_number(name, x, minimum=2, maximum=most_rows) for x in _distinct(name, num_rows)]
    return [_Design(*values) for values in product(depths, changes, sizes)]


# Simulating and analysing.


def _fitted(counts: Counts, rng: np.random.Generator, progress: Progress) -> Posterior:
    with warnings.catch_warnings():
        # Features that all vary alike put the discount at its limit, which does no harm here.
        warnings.filterwarnings("ignore", "The discount is about")
        rows = counts.matrix[np.diff(counts.matrix.indptr) > 0]
        return fit(
            rows, "mgnbp", discount="infer", num_chains=2, random_state=rng, progress=progress
        )


@small_job
def _outcomes(posterior: Posterior, plan: _Plan, rng: np.random.Generator) -> list[tuple]:
    """The power, the share of false calls and the calls of one study under each design.

    The designs share their features and rows, so that their differences have less noise.
    """
    most_rows = 2 * max(design.num_rows for design in plan.designs)
    abundances = simulation.abundances(posterior._fitted, rng, most_rows)
    relative_depths = rng.choice(plan.relative_depths, most_rows)
    groups = np.arange(most_rows) % 2
    changed = rng.choice(plan.candidates, plan.num_changed, replace=False)
    signs = rng.choice([-1, 1], plan.num_changed)

    outcomes = []
    for design in plan.designs:
        rows = slice(2 * design.num_rows)
        study = abundances[rows]
        for sign, is_lower in (1, 1 - groups[rows]), (-1, groups[rows]):
            columns = changed[signs == sign]
            falls = np.full(len(columns), -design.log2_fold_change)
            study = simulation.Changes(columns, falls, is_lower).applied(study)
        depths = np.ceil(design.depth * relative_depths[rows]).astype(np.int64)
        calls = _calls(simulation.at_depths(study, rng, depths), groups[rows], design, plan)
        num_right = (calls.reindex(changed) == signs).sum()
        num_false = len(calls) - num_right
        outcomes.append((num_right / plan.num_changed, num_false / max(len(calls), 1), len(calls)))
    return outcomes


def _calls(study: sparse.coo_array, groups: np.ndarray, design: _Design, plan: _Plan) -> pd.Series:
    """The direction of each call, by its column."""
    try:
        table = feature_effects(study, groups, groups=[0, 1])
    except ValueError as error:
        raise ValueError(
            f"A study of {design.num_rows} rows in a group, at a depth of {design.depth:,}, has "
            "too few counts to analyse. Plan for more rows or a greater depth."
        ) from error
    return np.sign(table.statistic[table.q_value <= plan.false_discovery_rate])
