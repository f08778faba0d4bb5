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
from jaxcount.counts.entries import summed
from jaxcount.counts.table import Counts, describe
from jaxcount.mcmc.schedules import seed_from
from jaxcount.runtime.threads import parallel_map
from jaxcount.unseen import hill_numbers
from jaxcount.unseen.filters import cut_of
from jaxcount.unseen.rare_features import RareDraws, RareModel, rare_model
from jaxcount.unseen.samples import Samples, as_table

MAX_ROWS_AHEAD = 10_000_000
_MAX_DEPTH = 1e6

_NUM_KNOTS = 64
"""A forecast is computed at this many evenly spaced numbers of rows, and as many geometric ones."""

_RAREFACTION_POINTS = 200
_RAREFACTION_KNOTS = 30
_INTERVAL_COLUMNS = ("mean", "lower", "upper")


class FilteredTableError(ValueError):
    """The table lacks its rare features."""


class _Stream(IntEnum):
    """Each use of random numbers has its own stream, so no answer depends on earlier calls."""

    MODEL = 0
    TOTALS = 1
    FORECAST = 2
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
        lower: a lower confidence limit that holds for any community. It is finite.
        median, upper: the model's median, and the interval's upper end. Either may be infinite.
        level: the probability of that interval.
        chao: Chao's estimate of a lower bound: Chao2, or Chao1 for one sample.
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
        least = f"at least {self.lower:,.0f} in all, with {50 * (1 + self.level):g}% confidence"
        verdict = "These data do not bound the total from above."
        if self.is_bounded:
            verdict = (
                f"If the rare features follow the model, there are about {self.median:,.0f}, and "
                f"at most {self.upper:,.0f}."
            )
        return (
            f"Features seen: {self.observed:,}. There are {least}, and Chao's estimate of that "
            f"bound is {self.chao:,.0f}. {verdict}"
        )


def _sample_of(matrix: sparse.csr_array) -> Samples:
    """One row is a sample of counts, and several are one of presences."""
    return Samples.of_counts(matrix) if matrix.shape[0] == 1 else Samples.of_rows(matrix)


def _pooled(matrix: sparse.csr_array) -> sparse.csr_array:
    return summed(matrix, np.zeros(matrix.shape[0], int))


class Discovery:
    """What further sampling would find. `discovery` makes one.

    Attributes:
        counts: the table.
        unit: what effort is measured in: ``"rows"`` or, for one sample, ``"counts"``. Those are its
            individuals or reads, and every ``num_rows`` below is then a number of them.
        size: the effort so far.
        num_features: the number of features that it has seen.
        samples: 4,000 posterior draws of the ``mass``, ``concentration`` and ``discount`` behind
            `forecast` and `richness`.
    """

    def __init__(self, counts: Counts, seed: int) -> None:
        self.counts = counts
        self._seed = seed
        self.unit = "counts" if len(counts) == 1 else "rows"
        self._sample = _sample_of(counts.matrix)
        self.size = int(self._sample.sizes[0])
        self.num_features = int(self._sample.num_features[0])
        self._model = rare_model(self._sample)
        self._draws = self._model.sample(self._rng(_Stream.MODEL))
        self.samples: dict[str, np.ndarray] = self._draws._asdict()

    def __repr__(self) -> str:
        return f"Discovery({describe(self.counts)})"

    def _rng(self, stream: _Stream) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream.value])

    @cached_property
    def _why_no_counts(self) -> str | None:
        """What keeps the features' totals from saying what deeper counting would find."""
        if self.unit == "counts":
            return None
        if self.counts.matrix.data.max() == 1:
            return "holds only presences"
        if cut_of(self.counts.matrix.data) is not None:
            return "seems to have lost its counts of 1, as to a denoiser"
        return None

    @cached_property
    def _totals(self) -> Samples:
        return Samples.of_counts(_pooled(self.counts.matrix))

    @cached_property
    def _fit_to_totals(self) -> tuple[RareModel, RareDraws]:
        if self.unit == "counts":
            return self._model, self._draws
        model = rare_model(self._totals)
        return model, model.sample(self._rng(_Stream.TOTALS))

    def _new_features(self, model: RareModel, draws: RareDraws, more: np.ndarray) -> _NewFeatures:
        """The new features from each of these rising multiples of the table's effort."""
        expected = model.expected_new(draws, more)
        return _NewFeatures(expected, model.draw_new(expected, more, self._rng(_Stream.FORECAST)))

    def _forecast_at_knots(self, num_rows: int) -> tuple[np.ndarray, _NewFeatures]:
        """Some numbers of further rows, from 1 to ``num_rows``, and the new features of each."""
        whole_number("num_rows", num_rows, minimum=1, maximum=MAX_ROWS_AHEAD)
        even = np.linspace(1, num_rows, _NUM_KNOTS).round()
        geometric = np.geomspace(1, num_rows, _NUM_KNOTS).round()
        knots = np.union1d(even, geometric)
        return knots, self._new_features(self._model, self._draws, knots / self.size)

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
        index = pd.RangeIndex(1, num_rows + 1, name=self.unit)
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
        if self._why_no_counts:
            raise ValueError(f"Deeper counting needs counts, but this table {self._why_no_counts}.")
        wanted = [number_between("depths", x, 1, _MAX_DEPTH) for x in np.ravel(depths).tolist()]
        rising, positions = np.unique(np.array(wanted, float), return_inverse=True)
        new = self._new_features(*self._fit_to_totals, rising - 1)
        means = new.expected.mean(1)
        lower, upper = _interval(new.drawn, level)
        columns = {"mean": means[positions], "lower": lower[positions], "upper": upper[positions]}
        return pd.DataFrame(columns, pd.Index(wanted, name="depth"))

    def rarefaction(self, *, level: float = 0.9) -> pd.DataFrame:
        """The features that less effort would have found: the exact mean over all subsamples.

        The interval is for the mean of new samples of that size, so it can compare sites. There are
        up to 200 sizes, from 1 to the table's own.
        """
        sample = self._sample
        critical = hill_numbers.critical_values(sample, probability("level", level))
        sizes = np.unique(np.linspace(1, self.size, _RAREFACTION_POINTS).round())
        means = np.array([hill_numbers.estimates(sample, x, (0,)).item(1) for x in sizes[:, None]])
        # An error visits every row, and changes slowly with the size, so it is interpolated.
        knots = np.unique(np.geomspace(1, self.size, _RAREFACTION_KNOTS).round())
        errors = [hill_numbers.log_errors(sample, x, (0,)).item() for x in knots[:, None]]
        factors = np.exp(critical * np.interp(sizes, knots, errors))
        lines = np.column_stack([means, (means / factors).clip(min(means[0], 1)), means * factors])
        return pd.DataFrame(lines, pd.Index(sizes.astype(int), name=self.unit), _INTERVAL_COLUMNS)

    def coverage(self, *, level: float = 0.9) -> pd.DataFrame:
        """Sample coverage: how much of any further data would be of features already seen.

        In the result, ``presences`` is the share of a new row's features, given several rows.
        ``counts`` is the share of further counts in the same rows, if `forecast_depth` applies.
        """
        level = probability("level", level)
        samples = {"presences": self._sample} if self.unit == "rows" else {}
        if not self._why_no_counts:
            samples["counts"] = self._totals
        summaries = {
            name: np.concatenate(
                [*hill_numbers.estimates(x, x.sizes, ()), *hill_numbers.coverage_bounds(x, level)]
            )
            for name, x in samples.items()
        }
        return pd.DataFrame(summaries, _INTERVAL_COLUMNS).T.rename_axis("coverage")

    def richness(self, *, level: float = 0.9) -> Richness:
        """The total number of features. The model bounds it only under a discount below 0."""
        unseen = self._model.unseen(self._draws)
        is_finite = np.isfinite(unseen)
        unseen[is_finite] = self._model.draw_numbers(unseen[is_finite], self._rng(_Stream.RICHNESS))
        _, most = _interval(unseen, level)
        median = np.quantile(unseen, 0.5, method="inverted_cdf")
        sample = self._sample
        (least,), (highest_bound,) = hill_numbers.unseen_bounds(sample, level)
        (chao,) = hill_numbers.chao_unseen(sample.seen(1), sample.seen(2), sample.sizes)
        return Richness(
            observed=self.num_features,
            median=self.num_features + float(max(median, least)),
            lower=self.num_features + float(least),
            upper=self.num_features + float(max(most, highest_bound)),
            level=level,
            chao=self.num_features + float(chao),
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
        num_rows = self.size
        level = probability("level", level)
        whole_number("num_splits", num_splits, minimum=1)
        rows_by_share = {}
        for share in np.ravel(shares).tolist():
            rows_fitted = min(round(probability("shares", share) * num_rows), num_rows - 1)
            if rows_fitted >= 2:
                rows_by_share[share] = rows_fitted
        if not rows_by_share:
            raise ValueError(
                f"A back-test fits at least 2 {self.unit} and holds out 1, which these shares of "
                f"{num_rows} {self.unit} do not allow."
            )

        # Each trial has its own generator, so the order of the threads makes no difference.
        sizes = np.repeat(list(rows_by_share.values()), num_splits)
        rngs = self._rng(_Stream.BACKTEST).spawn(len(sizes))
        trials = parallel_map(lambda i: self._trial(sizes[i], level, rngs[i]), range(len(sizes)))
        means = np.reshape(list(trials), (len(rows_by_share), num_splits, -1)).mean(1)
        table = pd.DataFrame(means, pd.Index(list(rows_by_share), name="share"), _Trial._fields)
        return table.astype({"rows_fitted": int, "rows_ahead": int})

    def _subsample(self, size: int, rng: np.random.Generator) -> Samples:
        matrix = self.counts.matrix
        if self.unit == "rows":
            return Samples.of_rows(matrix[rng.permutation(self.size)[:size]])
        # NumPy draws without replacement only from fewer than 10⁹, where thinning is hardly other.
        if self.size < 10**9:
            kept = rng.multivariate_hypergeometric(matrix.data, size)
        else:
            kept = rng.binomial(matrix.data, size / self.size)
        return Samples.of_counts(sparse.csr_array(kept[None]))

    def _trial(self, rows_fitted: int, level: float, rng: np.random.Generator) -> _Trial:
        """Fit this number of random rows, and forecast the new features of the others."""
        rows_ahead = self.size - rows_fitted
        part = self._subsample(rows_fitted, rng)
        truth = self.num_features - int(part.num_features[0])
        chao = hill_numbers.estimates(part, np.array([self.size], float), (0,))[1, 0]
        chao -= part.num_features[0]

        model = rare_model(part)
        more = np.array([rows_ahead / rows_fitted])
        expected = model.expected_new(model.sample(rng), more)
        forecast = expected.mean()
        lower, upper = _interval(model.draw_new(expected, more, rng)[0], level)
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


def refuse_if_filtered(matrix: sparse.csr_array) -> None:
    """Raise if rare features seem to have been removed, by their incidence or by their total."""
    num_rows = matrix.shape[0]
    _, features, incidences = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    cuts = {"are in at least {} rows": cut_of(incidences, num_rows)}
    # If every row has lost its own singletons, a new row will too, and presences still serve.
    if num_rows == 1 or (matrix.data.max() > 1 and cut_of(matrix.data) is None):
        cuts["have a total of at least {}"] = cut_of(np.bincount(features, matrix.data))
    for rule, cut in cuts.items():
        if cut is not None:
            raise FilteredTableError(
                f"All or nearly all features {rule.format(cut)}, and many are just that rare. So "
                "the table seems to have been filtered of its rare features, on which forecasts, "
                "coverage and richness rest. Use the table from before any filter. For rarefaction "
                "alone, use diversity with a depth."
            )


def discovery(
    counts: CountsLike, *, layer: str | None = None, random_state: RandomState = 0
) -> Discovery:
    """Estimate what a table has not seen: new features in further data, coverage and richness.

    It fits a stable beta process to the numbers of features that occur in exactly 1, 2, 3, ...
    rows. With mass γ, discount a and b = c + J, M more rows are expected to bring γ[Γ(b + M)/Γ(b +
    M − a) − Γ(b)/Γ(b − a)]/a new features. One sample is fitted by its features' counts.
    It refuses a table that has been filtered of its rare features, on which every estimate rests.

    Args:
        counts: rows of counts or of presences, in any form that `fit` takes. Or the counts of one
            sample, as a vector, a dict, one row or one column.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Examples:
        >>> found = discovery([[3, 0, 1, 7, 0], [0, 2, 1, 12, 0], [1, 0, 0, 9, 1]])
        >>> found.num_features, list(found.forecast(10).columns)
        (5, ['mean', 'lower', 'upper'])

    References:
        Teh and Görür (2009). Indian buffet processes with power-law behavior. NeurIPS.
    """
    counts = as_table(counts, layer)
    matrix = counts.matrix
    if not matrix.nnz:
        raise ValueError("Every count is zero, so there is no feature to forecast from.")
    if len(counts) == 1 and matrix.data.max() == 1:
        raise ValueError(
            "Telling rare features from common ones needs counts or at least 2 rows, but this is "
            "one row of presences."
        )
    refuse_if_filtered(matrix)
    least_rows = np.unique(matrix.indices, return_counts=True)[1].min()
    if least_rows > 1 and len(counts) > 2:
        warn(
            f"Every feature is in at least {least_rows:,} rows. Either sampling is nearly "
            "complete, or the table has been filtered of its rare features and forecasts will be "
            "too low. Check also that its rows are the samples; if not, transpose it."
        )
    return Discovery(counts, seed_from(random_state))
