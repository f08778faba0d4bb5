"""`diversity`, and the table that it returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from jaxcount.arguments import CountsLike, flag, option, probability, warn, whole_number
from jaxcount.counts.missing import are_missing
from jaxcount.counts.table import Counts, row_values
from jaxcount.unseen import hill_numbers
from jaxcount.unseen.filters import cut_of
from jaxcount.unseen.hill_numbers import ORDERS
from jaxcount.unseen.samples import Samples, as_table

TOO_SMALL = "too few counts or rows to estimate from"
NO_RARE_FEATURES = "needs the singletons, which the table lacks"
NO_REPEATS = "no feature was seen twice"
FAR = "more than twice the sample's effort"

FEWEST_UNITS = 3
_MANY_PAIRS = 5
_MAX_DEPTH = 2**53

_UNSEEN_ENTROPY = 1.0
"""The estimate of entropy takes the unseen features as equally common, and so falls short where
they have a long tail. Its upper end allows their share this many more nats."""


def _denoised_rows(matrix: sparse.csr_array, samples: Samples) -> np.ndarray:
    """Which rows have lost their singletons. In a table from two studies, only some may have."""
    is_cut = np.full(matrix.shape[0], cut_of(matrix.data) is not None)
    for row in np.flatnonzero(~is_cut & (samples.seen(1) == 0) & (samples.seen(2) >= _MANY_PAIRS)):
        is_cut[row] = cut_of(matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]) is not None
    return is_cut


class Survey(NamedTuple):
    """A table's samples.

    Attributes:
        groups: each sample's group, if they are rows and have groups.
        lacks_singletons: for each sample, whether its rarest features seem to have been removed.
    """

    samples: Samples
    names: pd.Index
    groups: pd.Series | None
    lacks_singletons: np.ndarray

    @classmethod
    def of(cls, counts: Counts, by: ArrayLike | None, presences: bool | None) -> "Survey":
        matrix = counts.matrix
        if not matrix.nnz:
            raise ValueError("Every count is zero, so there is no diversity to measure.")
        if presences is None:
            presences = len(counts) > 1 and matrix.data.max() == 1
        groups = None if by is None else row_values(counts, by, option("by"))
        if groups is not None:
            groups = groups.astype(object).mask(are_missing(groups))
            if groups.isna().all():
                raise ValueError(f"No row has a value of {groups.name}.")
        if not flag("presences", presences):
            names = pd.RangeIndex(len(counts)) if counts.row_names is None else counts.row_names
            samples = Samples.of_counts(matrix)
            return cls(
                samples,
                pd.Index(names.tolist(), tupleize_cols=False),
                groups,
                _denoised_rows(matrix, samples),
            )

        incidences = np.unique(matrix.indices, return_counts=True)[1]
        is_cut = cut_of(incidences, len(counts)) is not None
        if groups is None:
            return cls(Samples.of_rows(matrix), pd.Index(["all"]), None, np.array([is_cut]))
        has_group = groups.notna().to_numpy()
        if not has_group.all():
            warn(f"Rows with no {groups.name} are left out: {(~has_group).sum():,}.")
        codes, names = pd.factorize(groups[has_group], sort=True)
        return cls(
            Samples.of_rows(matrix[has_group], codes),
            pd.Index(names),
            None,
            np.full(len(names), is_cut),
        )

    def table(
        self,
        orders: tuple[int, ...],
        efforts: np.ndarray,
        level: float,
        *,
        at_coverage: bool = False,
    ) -> pd.DataFrame:
        """The result of `diversity` at an effort for each sample, indexed by their positions."""
        samples = self.samples
        coverages, *values = hill_numbers.estimates(samples, efforts, orders)
        errors = hill_numbers.log_errors(samples, efforts, orders, at_coverage=at_coverage)
        factors = np.exp(hill_numbers.critical_values(samples, level) * errors)
        own_coverages, *observed = hill_numbers.estimates(samples, samples.sizes.clip(1), orders)
        has_features = samples.num_features > 0
        is_beyond = efforts > samples.sizes
        is_small = ~has_features | (samples.sizes < FEWEST_UNITS)
        has_no_repeats = samples.seen(1) == samples.num_features
        has_coverage = ~(is_small | self.lacks_singletons)

        parts = []
        for order, seen, estimate, factor in zip(orders, observed, values, factors, strict=True):
            lower = self._least(order, estimate, factor, efforts, level)
            is_far = np.isfinite(efforts) & (efforts > 2 * samples.sizes) & (order == 0)
            is_unbounded = has_no_repeats & is_beyond
            has_no_upper_end = is_far | is_unbounded | (np.isinf(efforts) & (order == 0))
            upper = np.where(has_no_upper_end, np.inf, estimate * factor)
            if order == 1:
                far_share = 1 - (2 * samples.sizes / efforts).clip(max=1)
                upper *= np.exp(_UNSEEN_ENTROPY * (1 - own_coverages) * far_share)
            is_unsupported = self.lacks_singletons & is_beyond & (order < 2)
            is_missing = is_small | is_unsupported
            columns = {
                "sample": self.names,
                "order": order,
                "observed": np.where(has_features, seen, 0),
                "estimate": np.where(is_missing, np.nan, estimate),
                "lower": np.where(is_missing, np.nan, lower),
                "upper": np.where(is_missing, np.nan, upper),
                "depth": np.where(is_small & at_coverage, np.nan, efforts),
                "coverage": np.where(has_coverage, coverages, np.nan),
                "sample_depth": samples.sizes.astype(np.int64),
                "sample_coverage": np.where(has_coverage, own_coverages, np.nan),
                "note": np.select(
                    [is_small, is_unsupported, is_unbounded, is_far],
                    [TOO_SMALL, NO_RARE_FEATURES, NO_REPEATS, FAR],
                    "",
                ),
            }
            parts.append(pd.DataFrame(columns))
        table = pd.concat(parts)
        if self.groups is not None:
            table.insert(1, "group", self.groups[table.index].to_numpy())
        return table

    def _least(
        self,
        order: int,
        estimate: np.ndarray,
        factor: np.ndarray,
        efforts: np.ndarray,
        level: float,
    ) -> np.ndarray:
        """The lower ends of the intervals."""
        samples = self.samples
        seen = samples.num_features
        lower = estimate / factor
        if order == 0:
            # Far beyond the sample, the same share of the bound's unseen features has been found.
            unseen = hill_numbers.chao_unseen(samples.seen(1), samples.seen(2), samples.sizes)
            found = (estimate - seen) / unseen.clip(1e-300)
            of_bound = seen + found * hill_numbers.unseen_bounds(samples, level)[0]
            lower = np.where(efforts > 2 * samples.sizes, of_bound, lower)

        # If no feature repeats, every removal is alike. But no pair among so many is improbable if
        # the inverse Simpson index is under this, and no order is below that index.
        least_inverse = (seen * (seen - 1) / 2 / -np.log((1 - level) / 2)).clip(1)
        observations = (efforts * seen.clip(1) / samples.sizes.clip(1)).clip(1)
        without_pairs = 1 / (1 / observations + (1 - 1 / observations) / least_inverse)
        lower = np.where(samples.seen(1) == seen, without_pairs, lower)
        return np.minimum(lower.clip(1), estimate)


def checked_orders(orders: int | Sequence[int]) -> tuple[int, ...]:
    given = np.ravel(orders).tolist()
    if not given or not set(given) <= set(ORDERS):
        raise ValueError(f"{option('orders')} must be one or more of 0, 1 and 2, not {orders!r}.")
    return tuple(dict.fromkeys(map(int, given)))


def diversity(
    counts: CountsLike,
    *,
    orders: int | Sequence[int] = (0, 1, 2),
    depth: int | Sequence[int] | None = None,
    coverage: float | None = None,
    level: float = 0.9,
    by: ArrayLike | None = None,
    presences: bool | None = None,
    layer: str | None = None,
) -> pd.DataFrame:
    """The Hill numbers of each sample: its effective number of features.

    Order 0 is richness, order 1 the exponential of Shannon's entropy, and order 2 the inverse
    Simpson index. By default they are asymptotic: those of the whole community that was sampled. To
    compare samples at equal effort, give a depth or a coverage.

    Args:
        counts: rows × features, in which each row is a sample, or the counts of one sample.
        orders: any of 0, 1 and 2.
        depth: the total count to which each sample is rarefied or extrapolated, or a list of them.
            For presences, it is a number of rows.
        coverage: the share of its community that each sample is to cover, in place of a depth.
        level: the probability of each interval.
        by: a header of ``row_data``, ``"label"``, or a group for each row.
        presences: whether to use only which rows have each feature. The rows are then the units of
            one sample, or of one for each group. By default, a table of 0 and 1 is taken so.
        layer: the AnnData layer that holds the counts.

    Returns:
        A line for each ``sample`` and ``order``, with any ``group``. ``observed`` is the value in
        the sample as it is. The ``estimate``, from ``lower`` to ``upper``, holds at the ``depth``
        and ``coverage`` that follow, beside the sample's own. Asymptotic richness is Chao's lower
        bound, and has no upper end. ``note`` says why an estimate is NaN or has no upper end.

    Examples:
        >>> table = diversity([[8, 4, 2, 1, 1], [9, 9, 9, 9, 0]], orders=0, depth=10)
        >>> table.estimate.round(2).tolist()
        [4.12, 3.87]

    References:
        Chao, Gotelli, Hsieh, Sander, Ma, Colwell and Ellison (2014). Rarefaction and extrapolation
        with Hill numbers. Ecological Monographs 84, 45-67.
    """
    orders = checked_orders(orders)
    level = probability(option("level"), level)
    if depth is not None and coverage is not None:
        raise ValueError(f"Give {option('depth')} or {option('coverage')}, but not both.")
    survey = Survey.of(as_table(counts, layer), by, presences)

    ones = np.ones(len(survey.names))
    if coverage is not None:
        coverage = probability(option("coverage"), coverage)
        if survey.lacks_singletons.any():
            raise ValueError(
                "Coverage is estimated from the singletons, and samples seem to have been filtered "
                f"of them. Give a {option('depth')}, or the table from before any filter."
            )
        all_efforts = [hill_numbers.efforts_for(survey.samples, coverage)]
    elif depth is None:
        all_efforts = [np.inf * ones]
    else:
        given = np.ravel(depth).tolist()
        if not given:
            raise ValueError(f"{option('depth')} is an empty list.")
        depths = [whole_number(option("depth"), x, minimum=1, maximum=_MAX_DEPTH) for x in given]
        all_efforts = [x * ones for x in depths]

    at_coverage = coverage is not None
    parts = [survey.table(orders, x, level, at_coverage=at_coverage) for x in all_efforts]
    table = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    if (table.note == NO_RARE_FEATURES).any():
        warn(
            "Samples seem to have been filtered of their singletons, as by a denoiser. So they "
            "cannot support orders 0 and 1 beyond their own depth, and those estimates are "
            f"NaN. Use order 2, or a {option('depth')} that the samples reach."
        )
    return table
