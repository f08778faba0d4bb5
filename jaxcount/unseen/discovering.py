"""`discovery`, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.interpolate import PchipInterpolator

from jaxcount.arguments import number_between, probability, warn, whole_number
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
_KNOTS = 64
_CURVE_POINTS = 200
_INTERVAL = "mean", "lower", "upper"
_BACKTEST = (
    "rows_fitted",
    "rows_ahead",
    "new_features",
    "forecast",
    "chao",
    "error",
    "chao_error",
    "interval_held",
)


def _ends(draws: np.ndarray, level: float, axis: int = -1) -> np.ndarray:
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
        share = f"{100 * self.level:g}%"
        if self.is_bounded:
            verdict = (
                f"There are about {self.median:,.0f} in all, with a {share} interval from "
                f"{self.lower:,.0f} to {self.upper:,.0f}."
            )
        elif np.isfinite(self.lower):
            verdict = (
                f"These data do not bound the total: its {share} interval starts at "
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
        self.num_features = len(classical.rows_of_each(counts.matrix))
        self._by_rows = Presences.of(counts.matrix)
        self._draws = self._by_rows.sample(self._rng(0))
        self.samples: dict[str, np.ndarray] = self._draws._asdict()

    def __repr__(self) -> str:
        return f"Discovery({describe(self.counts)})"

    def _rng(self, purpose: int) -> np.random.Generator:
        """Each method has its own stream, so no answer depends on the calls before it."""
        return np.random.default_rng([self._seed, purpose])

    @property
    def _has_counts(self) -> bool:
        return bool(self.counts.matrix.data.max() > 1)

    @cached_property
    def _by_counts(self) -> tuple[Totals, RareDraws]:
        model = Totals.of(self.counts.matrix)
        return model, model.sample(self._rng(1))

    def _paths(
        self, model: RareModel, draws: RareDraws, more: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Efforts × draws: the expected and the drawn new features, at rising efforts."""
        expected = model.expected(draws, more)
        steps = np.diff(expected, axis=0, prepend=0).clip(0)
        return expected, model.counted(steps, self._rng(2)).cumsum(0)

    def _ahead(self, num_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some numbers of rows up to ``num_rows``, and the `_paths` at those."""
        whole_number("num_rows", num_rows, minimum=1, maximum=MAX_ROWS_AHEAD)
        knots = np.union1d(*(f(1, num_rows, _KNOTS).round() for f in (np.linspace, np.geomspace)))
        return knots, *self._paths(self._by_rows, self._draws, knots / len(self.counts))

    def forecast(self, num_rows: int, *, level: float = 0.9) -> pd.DataFrame:
        """How many new features the next 1, 2, ... ``num_rows`` rows will bring in all.

        The columns are ``mean``, and ``lower`` and ``upper``, the ends of a central interval. The
        new rows are taken to be like the earlier ones. Beyond 64 rows, the table is interpolated
        between about a hundred of its lines, which include the last.
        """
        knots, expected, drawn = self._ahead(num_rows)
        rows = np.arange(1, num_rows + 1)
        values = np.vstack([expected.mean(1), _ends(drawn, level)]).T
        if len(knots) < num_rows:
            values = PchipInterpolator(knots, values)(rows)
        table = pd.DataFrame(values, pd.RangeIndex(1, num_rows + 1, name="rows"), _INTERVAL)
        return table.round({"lower": 0, "upper": 0}).astype({"lower": int, "upper": int})

    def forecast_draws(self, num_rows: int) -> np.ndarray:
        """The draws behind the last line of `forecast`, one for each of the `samples`."""
        return self._ahead(num_rows)[2][-1]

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
        distinct, places = np.unique(np.array(wanted, float), return_inverse=True)
        expected, drawn = self._paths(*self._by_counts, distinct - 1)
        columns = (x[places] for x in (expected.mean(1), *_ends(drawn, level)))
        return pd.DataFrame(
            dict(zip(_INTERVAL, columns, strict=True)), pd.Index(wanted, name="depth")
        )

    def rarefaction(self, *, level: float = 0.9) -> pd.DataFrame:
        """The features in fewer of the rows: the exact mean, and an interval over choices of rows.

        It has up to 200 numbers of rows, from 1 to all of them.
        """
        matrix = self.counts.matrix
        rows = np.unique(np.linspace(1, len(self.counts), _CURVE_POINTS).round().astype(int))
        columns = (
            classical.rarefied(matrix, rows),
            *_ends(classical.accumulated(matrix, rows, self._rng(3)), level, 0),
        )
        return pd.DataFrame(dict(zip(_INTERVAL, columns, strict=True)), pd.Index(rows, name="rows"))

    def coverage(self, *, level: float = 0.9) -> pd.DataFrame:
        """Sample coverage: how much of any further data would be of features already seen.

        The line ``presences`` is the share of a new row's features. Unless the table holds only
        presences, the line ``counts`` is the share of further counts in the same rows.
        """
        matrix = self.counts.matrix
        parts = {"presences": (self._by_rows, self._draws, len(self.counts), matrix.nnz)}
        if self._has_counts:
            parts["counts"] = *self._by_counts, matrix.data.sum(), matrix.data.sum()  # type: ignore[assignment]
        lines = {}
        for name, (model, draws, num_units, total) in parts.items():
            new = model.expected(draws, np.array([1 / num_units]))[0]
            shares = (1 - new * num_units / total).clip(0)
            lines[name] = shares.mean(), *_ends(shares, level)
        return pd.DataFrame(lines, _INTERVAL).T.rename_axis("coverage")

    def richness(self, *, level: float = 0.9) -> Richness:
        """The total number of features. It is finite only under a discount below 0."""
        unseen = self._by_rows.unseen(self._draws)
        finite = np.isfinite(unseen)
        unseen[finite] = self._by_rows.counted(unseen[finite], self._rng(4))
        seen = self.num_features
        totals = self.num_features + unseen
        median = float(np.quantile(totals, 0.5, method="inverted_cdf"))
        lower, upper = _ends(totals, level).tolist()
        return Richness(
            seen, median, lower, upper, level, seen + classical.chao_unseen(self.counts.matrix)
        )

    def backtest(
        self,
        shares: float | Sequence[float] = (0.5, 0.2, 0.1),
        *,
        num_splits: int = 20,
        level: float = 0.9,
    ) -> pd.DataFrame:
        """How well a part of this table forecasts the rest, beside Chao's extrapolation.

        There is a line for each share that leaves at least two rows to fit. ``new_features``,
        ``forecast`` and ``chao`` are means over random splits. ``error`` and ``chao_error`` are
        mean absolute errors, and ``interval_held`` is how often the interval held the truth.

        Args:
            shares: the shares of the rows to fit.
            num_splits: the random splits for each.
            level: the probability of the interval.
        """
        matrix = self.counts.matrix
        size = len(self.counts)
        level = probability("level", level)
        whole_number("num_splits", num_splits, minimum=1)
        fitted = {
            x: min(round(probability("shares", x) * size), size - 1)
            for x in np.ravel(shares).tolist()
        }
        fitted = {share: number for share, number in fitted.items() if number >= 2}
        if not fitted:
            raise ValueError(
                "A back-test fits at least 2 rows and holds out 1, which these shares of "
                f"{size} rows do not allow."
            )

        def trial(task: tuple[int, np.random.Generator]) -> list[float]:
            number, rng = task
            part = matrix[rng.permutation(size)[:number]]
            ahead = size - number
            truth = self.num_features - len(classical.rows_of_each(part))
            chao = classical.chao_forecast(part, ahead)
            model = Presences.of(part)
            (expected,) = model.expected(model.sample(rng), np.array([ahead / number]))
            mean = expected.mean()
            (lower, upper) = _ends(model.counted(expected, rng), level)
            return [
                number,
                ahead,
                truth,
                mean,
                chao,
                abs(mean - truth),
                abs(chao - truth),
                lower <= truth <= upper,
            ]

        numbers = np.repeat(list(fitted.values()), num_splits)
        trials = list(
            parallel_map(trial, zip(numbers, self._rng(5).spawn(len(numbers)), strict=True))
        )
        means = np.reshape(trials, (len(fitted), num_splits, -1)).mean(1)
        table = pd.DataFrame(means, pd.Index(list(fitted), name="share"), _BACKTEST)
        return table.astype({"rows_fitted": int, "rows_ahead": int})


def _warn_if_filtered(matrix: sparse.csr_array) -> None:
    """A filter leaves a gap at the rare end, and then a step that sampling would seldom make."""
    _, columns, num_rows = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    measures = {
        "are in only one row": num_rows,
        "have a total count of 1": np.bincount(columns, matrix.data),
    }
    for (rarest, times), most in zip(measures.items(), (matrix.shape[0] // 2, 40), strict=True):
        once, twice = frequencies_of(times)[:2]
        nearly = (times <= min(max(2 * times.min(), 3), most)).sum()
        if (not once and nearly >= 8) or (most >= 2 and twice >= 20 and 3 * once < twice):
            warn(
                f"{once or 'None'} of the {len(times):,} features {rarest}, which is too few "
                "beside the next rarest. The table seems to have been filtered of its rare "
                "features, so forecasts and richness will be too low. Use the table from before "
                "any filter."
            )
            return
    if num_rows.min() > 1 and matrix.shape[0] > 2:
        warn(
            f"Every feature is in at least {num_rows.min():,} rows. Either sampling is nearly "
            "complete, or the table has been filtered of its rare features and forecasts will be "
            "too low. Check also that its rows are the samples; if not, transpose it."
        )


def discovery(counts: Any, *, layer: str | None = None, random_state: Any = 0) -> Discovery:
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
