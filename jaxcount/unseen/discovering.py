"""`discovery`, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.interpolate import PchipInterpolator

from jaxcount.arguments import (
    CountsLike,
    RandomState,
    number_between,
    probability,
    warn,
    whole_number,
)
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts, describe
from jaxcount.mcmc.schedules import seed_from
from jaxcount.runtime.threads import parallel_map
from jaxcount.unseen import classical
from jaxcount.unseen.rare_features import (
    Presences,
    RareDraws,
    RareModel,
    Totals,
    frequencies_of,
)

MAX_ROWS_AHEAD = 10_000_000
_MAX_DEPTH = 1e6

_NUM_KNOTS = 64
"""A forecast is computed at this many evenly spaced numbers of rows, and as many geometric ones."""

_RAREFACTION_POINTS = 200
_INTERVAL_COLUMNS = ("mean", "lower", "upper")

_MOST_FILTERED_TOTAL = 40
"""The highest limit on a feature's total count at which a filter is looked for."""


class _Stream(IntEnum):
    """Each use of random numbers has its own stream, so no answer depends on earlier calls."""

    PRESENCES = 0
    TOTALS = 1
    FORECAST = 2
    RAREFACTION = 3
    RICHNESS = 4
    BACKTEST = 5


class _NewFeatures(NamedTuple):
    """Efforts × posterior draws: the expected number of new features, and a drawn number."""

    expected: np.ndarray
    drawn: np.ndarray


class _Trial(NamedTuple):
    """One random split of a back-test. The fields are the columns of `Discovery.backtest`."""

    rows_fitted: int
    rows_ahead: int
    new_features: int
    forecast: float
    chao: float
    error: float
    chao_error: float
    interval_held: bool


def _interval(draws: np.ndarray, level: float, axis: int = -1) -> np.ndarray:
    """The two ends of a central interval, along a new first axis."""
    tail = (1 - probability("level", level)) / 2
    return np.quantile(draws, [tail, 1 - tail], axis, method="inverted_cdf")


@dataclass(frozen=True, repr=False)
class Richness:
    """The total number of features, seen or not. Printing it says the result in words.

    Attributes:
        observed: the features that were seen.
        median, lower, upper: the posterior's median and central interval. Any may be infinite.
        level: the probability of that interval.
        chao: the Chao2 estimate, which is a lower bound.
    """

    observed: int
    median: float
    lower: float
    upper: float
    level: float
    chao: float

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.upper))

    def __repr__(self) -> str:
        percent = f"{100 * self.level:g}%"
        if self.is_bounded:
            verdict = (
                f"There are about {self.median:,.0f} in all, with a {percent} interval from "
                f"{self.lower:,.0f} to {self.upper:,.0f}."
            )
        elif np.isfinite(self.lower):
            verdict = (
                f"These data do not bound the total: its {percent} interval starts at "
                f"{self.lower:,.0f} and has no upper end."
            )
        else:
            verdict = "These data do not bound the total: new features show no sign of running out."
        return (
            f"Features seen: {self.observed:,}. {verdict} Chao's lower bound is {self.chao:,.0f}."
        )


class Discovery:
    """What further sampling would find. `discovery` makes one.

    Attributes:
        counts: the table.
        num_features: the number of features that it has seen.
        samples: 4,000 posterior draws of the ``mass``, ``concentration`` and ``discount`` behind
            `forecast` and `richness`.
    """

    def __init__(self, counts: Counts, seed: int) -> None:
        self.counts = counts
        self._seed = seed
        self.num_features = len(classical.incidences(counts.matrix))
        self._presences = Presences.of(counts.matrix)
        self._presence_draws = self._presences.sample(self._rng(_Stream.PRESENCES))
        self.samples: dict[str, np.ndarray] = self._presence_draws._asdict()

    def __repr__(self) -> str:
        return f"Discovery({describe(self.counts)})"

    def _rng(self, stream: _Stream) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream.value])

    @property
    def _has_counts(self) -> bool:
        """Whether the table holds more than presences."""
        return bool(self.counts.matrix.data.max() > 1)

    @cached_property
    def _totals(self) -> Totals:
        return Totals.of(self.counts.matrix)

    @cached_property
    def _total_draws(self) -> RareDraws:
        return self._totals.sample(self._rng(_Stream.TOTALS))

    def _new_features(self, model: RareModel, draws: RareDraws, more: np.ndarray) -> _NewFeatures:
        """The new features from each of these rising multiples of the table's effort."""
        expected = model.expected_new(draws, more)
        # The increments are drawn, so that each drawn curve only rises.
        increments = np.diff(expected, axis=0, prepend=0).clip(0)
        drawn = model.draw_numbers(increments, self._rng(_Stream.FORECAST)).cumsum(0)
        return _NewFeatures(expected, drawn)

    def _forecast_at_knots(self, num_rows: int) -> tuple[np.ndarray, _NewFeatures]:
        """Some numbers of further rows, from 1 to ``num_rows``, and the new features of each."""
        whole_number("num_rows", num_rows, minimum=1, maximum=MAX_ROWS_AHEAD)
        even = np.linspace(1, num_rows, _NUM_KNOTS).round()
        geometric = np.geomspace(1, num_rows, _NUM_KNOTS).round()
        knots = np.union1d(even, geometric)
        more = knots / len(self.counts)
        return knots, self._new_features(self._presences, self._presence_draws, more)

    def forecast(self, num_rows: int, *, level: float = 0.9) -> pd.DataFrame:
        """How many new features the next 1, 2, ... ``num_rows`` rows will bring in all.

        The columns are ``mean``, and ``lower`` and ``upper``, the ends of a central interval. The
        new rows are taken to be like the earlier ones. Beyond 64 rows, the table is interpolated
        between about a hundred of its rows, which include the last.
        """
        knots, new = self._forecast_at_knots(num_rows)
        values = np.vstack([new.expected.mean(1), _interval(new.drawn, level)]).T
        if len(knots) < num_rows:
            # This interpolant is monotone, as the forecast itself is.
            values = PchipInterpolator(knots, values)(np.arange(1, num_rows + 1))
        index = pd.RangeIndex(1, num_rows + 1, name="rows")
        table = pd.DataFrame(values, index, _INTERVAL_COLUMNS)
        return table.round({"lower": 0, "upper": 0}).astype({"lower": int, "upper": int})

    def forecast_draws(self, num_rows: int) -> np.ndarray:
        """The draws behind the last row of `forecast`, one for each of the `samples`."""
        _, new = self._forecast_at_knots(num_rows)
        return new.drawn[-1]

    def forecast_depth(
        self, depths: float | Sequence[float], *, level: float = 0.9
    ) -> pd.DataFrame:
        """How many new features deeper counting of the same rows would bring, as in `forecast`.

        It needs counts that were sampled independently, such as reads. A word tends to be repeated
        within its text, so this falls short on text.

        Args:
            depths: one or more multiples of the present total count. 2 means as much again.
            level: the probability of the interval.
        """
        if not self._has_counts:
            raise ValueError("Deeper counting needs counts, but this table holds only presences.")
        wanted = [number_between("depths", x, 1, _MAX_DEPTH) for x in np.ravel(depths).tolist()]
        rising, positions = np.unique(np.array(wanted, float), return_inverse=True)
        new = self._new_features(self._totals, self._total_draws, rising - 1)
        means = new.expected.mean(1)
        lower, upper = _interval(new.drawn, level)
        columns = {"mean": means[positions], "lower": lower[positions], "upper": upper[positions]}
        return pd.DataFrame(columns, pd.Index(wanted, name="depth"))

    def rarefaction(self, *, level: float = 0.9) -> pd.DataFrame:
        """The features in fewer of the rows: the exact mean, and an interval over choices of rows.

        It has up to 200 numbers of rows, from 1 to all of them.
        """
        matrix = self.counts.matrix
        points = np.linspace(1, len(self.counts), _RAREFACTION_POINTS)
        num_rows = np.unique(points.round().astype(int))
        curves = classical.accumulated(matrix, num_rows, self._rng(_Stream.RAREFACTION))
        lower, upper = _interval(curves, level, axis=0)
        columns = {"mean": classical.rarefied(matrix, num_rows), "lower": lower, "upper": upper}
        return pd.DataFrame(columns, pd.Index(num_rows, name="rows"))

    def coverage(self, *, level: float = 0.9) -> pd.DataFrame:
        """Sample coverage: how much of any further data would be of features already seen.

        In the result, ``presences`` is the share of a new row's features. Unless the table holds
        only presences, ``counts`` is the share of further counts in the same rows.
        """

        def summary(model: RareModel, draws: RareDraws, num_units: int, total: int) -> list[float]:
            """The table has ``num_units`` rows or counts, which hold ``total`` observations."""
            # One more unit brings total/num_units observations, of which these are of new features.
            (new,) = model.expected_new(draws, np.array([1 / num_units]))
            shares = (1 - new * num_units / total).clip(0)
            return [shares.mean(), *_interval(shares, level)]

        matrix = self.counts.matrix
        presences = summary(self._presences, self._presence_draws, len(self.counts), matrix.nnz)
        summaries = {"presences": presences}
        if self._has_counts:
            total_count = matrix.data.sum()
            summaries["counts"] = summary(self._totals, self._total_draws, total_count, total_count)
        return pd.DataFrame(summaries, _INTERVAL_COLUMNS).T.rename_axis("coverage")

    def richness(self, *, level: float = 0.9) -> Richness:
        """The total number of features. It is finite only under a discount below 0."""
        unseen = self._presences.unseen(self._presence_draws)
        is_finite = np.isfinite(unseen)
        rng = self._rng(_Stream.RICHNESS)
        unseen[is_finite] = self._presences.draw_numbers(unseen[is_finite], rng)
        totals = self.num_features + unseen
        lower, upper = _interval(totals, level).tolist()
        return Richness(
            observed=self.num_features,
            median=float(np.quantile(totals, 0.5, method="inverted_cdf")),
            lower=lower,
            upper=upper,
            level=level,
            chao=self.num_features + classical.chao_unseen(self.counts.matrix),
        )

    def backtest(
        self,
        shares: float | Sequence[float] = (0.5, 0.2, 0.1),
        *,
        num_splits: int = 20,
        level: float = 0.9,
    ) -> pd.DataFrame:
        """How well a part of this table forecasts the rest, beside Chao's extrapolation.

        The result lists each share that leaves at least two rows to fit. ``new_features``,
        ``forecast`` and ``chao`` are means over random splits. ``error`` and ``chao_error`` are
        mean absolute errors, and ``interval_held`` is how often the interval held the truth.

        Args:
            shares: the shares of the rows to fit.
            num_splits: the random splits for each.
            level: the probability of the interval.
        """
        num_rows = len(self.counts)
        level = probability("level", level)
        whole_number("num_splits", num_splits, minimum=1)
        rows_by_share = {}
        for share in np.ravel(shares).tolist():
            rows_fitted = min(round(probability("shares", share) * num_rows), num_rows - 1)
            if rows_fitted >= 2:
                rows_by_share[share] = rows_fitted
        if not rows_by_share:
            raise ValueError(
                "A back-test fits at least 2 rows and holds out 1, which these shares of "
                f"{num_rows} rows do not allow."
            )

        # Each trial has its own generator, so the order of the threads makes no difference.
        sizes = np.repeat(list(rows_by_share.values()), num_splits)
        rngs = self._rng(_Stream.BACKTEST).spawn(len(sizes))
        trials = parallel_map(lambda i: self._trial(sizes[i], level, rngs[i]), range(len(sizes)))
        means = np.reshape(list(trials), (len(rows_by_share), num_splits, -1)).mean(1)
        table = pd.DataFrame(means, pd.Index(list(rows_by_share), name="share"), _Trial._fields)
        return table.astype({"rows_fitted": int, "rows_ahead": int})

    def _trial(self, rows_fitted: int, level: float, rng: np.random.Generator) -> _Trial:
        """Fit this number of random rows, and forecast the new features of the others."""
        num_rows = len(self.counts)
        rows_ahead = num_rows - rows_fitted
        part = self.counts.matrix[rng.permutation(num_rows)[:rows_fitted]]
        truth = self.num_features - len(classical.incidences(part))
        chao = classical.chao_forecast(part, rows_ahead)

        model = Presences.of(part)
        (expected,) = model.expected_new(model.sample(rng), np.array([rows_ahead / rows_fitted]))
        forecast = expected.mean()
        lower, upper = _interval(model.draw_numbers(expected, rng), level)
        return _Trial(
            rows_fitted=rows_fitted,
            rows_ahead=rows_ahead,
            new_features=truth,
            forecast=forecast,
            chao=chao,
            error=abs(forecast - truth),
            chao_error=abs(chao - truth),
            interval_held=lower <= truth <= upper,
        )


def _looks_filtered(times_seen: np.ndarray, most_times: int) -> bool:
    """Whether there is a gap at the rare end, and then a step that sampling would seldom make.

    ``times_seen`` has each feature's incidence, or its total. A feature that was seen more than
    ``most_times`` times is too common to be a sign of a filter.
    """
    seen_once, seen_twice = frequencies_of(times_seen)[:2]
    nearly_rarest = min(max(2 * times_seen.min(), 3), most_times)
    starts_with_a_crowd = seen_once == 0 and (times_seen <= nearly_rarest).sum() >= 8
    rises_steeply = most_times >= 2 and seen_twice >= 20 and 3 * seen_once < seen_twice
    return bool(starts_with_a_crowd or rises_steeply)


def _warn_if_filtered(matrix: sparse.csr_array) -> None:
    """Warn if rare features seem to have been removed, by their incidence or by their total."""
    num_rows = matrix.shape[0]
    _, features, incidence = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    totals = np.bincount(features, matrix.data)
    for are_rarest, times_seen, most_times in (
        ("are in only one row", incidence, num_rows // 2),
        ("have a total count of 1", totals, _MOST_FILTERED_TOTAL),
    ):
        if _looks_filtered(times_seen, most_times):
            seen_once = np.count_nonzero(times_seen == 1)
            warn(
                f"{seen_once or 'None'} of the {len(times_seen):,} features {are_rarest}, which is "
                "too few beside the next rarest. The table seems to have been filtered of its rare "
                "features, so forecasts and richness will be too low. Use the table from before "
                "any filter."
            )
            return
    if incidence.min() > 1 and num_rows > 2:
        warn(
            f"Every feature is in at least {incidence.min():,} rows. Either sampling is nearly "
            "complete, or the table has been filtered of its rare features and forecasts will be "
            "too low. Check also that its rows are the samples; if not, transpose it."
        )


def discovery(
    counts: CountsLike, *, layer: str | None = None, random_state: RandomState = 0
) -> Discovery:
    """Estimate what a table has not seen: new features in further data, coverage and richness.

    It fits a stable beta process to the numbers of features that occur in exactly 1, 2, 3, ...
    rows. With mass γ, discount a and b = c + J, M more rows are expected to bring γ[Γ(b + M)/Γ(b +
    M − a) − Γ(b)/Γ(b − a)]/a new features. It warns if the table seems to have been filtered of its
    rare features, on which every estimate rests.

    Args:
        counts: at least two rows of counts or of presences, in any form that `fit` takes.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Examples:
        >>> found = discovery([[3, 0, 1, 7, 0], [0, 2, 1, 12, 0], [1, 0, 0, 9, 1]])
        >>> found.num_features, list(found.forecast(10).columns)
        (5, ['mean', 'lower', 'upper'])

    References:
        Teh and Görür (2009). Indian buffet processes with power-law behavior. NeurIPS.
    """
    counts = as_counts(counts, layer)
    if len(counts) < 2:
        raise ValueError(
            "Telling rare features from common ones needs at least 2 rows, but counts has "
            f"{len(counts)}."
        )
    if not counts.matrix.nnz:
        raise ValueError("Every count is zero, so there is no feature to forecast from.")
    _warn_if_filtered(counts.matrix)
    return Discovery(counts, seed_from(random_state))
