"""Statistics of a matrix, set beside those of its replicas."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import probability

_EDGES = 2.0 ** np.arange(54)


_SLOPES = "prevalence_slope", "variance_slope"
# A miss is a share of the value plus this, so that a few columns more or less are no large miss.
_FLOOR_OF_COUNTS = 10
_FLOOR_OF_SLOPES = 1


class Measured(NamedTuple):
    """The statistics of one matrix."""

    scalars: dict[str, float]
    frequencies: np.ndarray  # (bins of column totals,), as are the next two
    prevalence: np.ndarray
    variance_ratios: np.ndarray
    row_sums: np.ndarray  # (rows,)
    row_richness: np.ndarray  # (rows,)


def _log_slope(x: np.ndarray, y: np.ndarray) -> float:
    """The slope of ln y against ln x, where y is positive. It is 0 if x does not vary there."""
    x = np.log(x[y > 0])
    y = np.log(y[y > 0])
    return float(np.cov(x, y)[0, 1] / x.var(ddof=1)) if len(x) and np.ptp(x) else 0.0


def measure(matrix: sparse.coo_array) -> Measured:
    (rows, columns) = matrix.coords
    counts = matrix.data.clip(max=1e100)
    size = matrix.shape[0]
    columns = pd.factorize(columns)[0]
    totals = np.bincount(columns, counts)
    num_rows = np.bincount(columns)
    means = totals / size
    squares = np.bincount(columns, (counts - means[columns]) ** 2) + (size - num_rows) * means**2
    variances = squares / max(size - 1, 1)
    row_sums = np.bincount(rows, counts, size)
    row_richness = np.bincount(rows, minlength=size)
    scalars = {
        "num_columns": len(totals),
        "num_nonzeros": len(counts),
        "total": counts.sum(),
        "largest_count": counts.max(initial=0),
        "smallest_row_sum": row_sums.min(),
        "largest_row_sum": row_sums.max(),
        "sd_of_row_sums": row_sums.std(),
        "sd_of_row_richness": row_richness.std(),
        "prevalence_slope": _log_slope(totals, num_rows),
        "variance_slope": _log_slope(means, variances),
    }
    bins = np.searchsorted(_EDGES, totals)
    frequencies = np.bincount(bins, minlength=len(_EDGES) + 1)
    prevalence, ratios = (
        np.bincount(bins, x, len(frequencies)) / np.where(frequencies, frequencies, np.nan)
        for x in (num_rows / size, variances / means)
    )
    return Measured(scalars, frequencies, prevalence, ratios, row_sums, row_richness)


def _bin_names(number: int) -> list[str]:
    """The last bin is open."""
    names = ["1", "2", *(f"{2 ** (i - 1) + 1}-{2**i}" for i in range(2, number))][: number - 1]
    return [*names, f"{2**number // 4 + 1}+"]


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """Statistics of a matrix and of its replicas. `Posterior.check` makes one.

    In each table the first line, ``"observed"``, is the matrix, and each other line is a replica.

    Attributes:
        statistics: ``num_columns``, ``num_nonzeros``, ``total``, ``largest_count``,
            ``smallest_row_sum``, ``largest_row_sum``, ``sd_of_row_sums``,
            ``sd_of_row_richness``, and two slopes over columns on log scales: ``prevalence_slope``,
            of the rows that have a column against its total, and ``variance_slope``, of its
            variance against its mean, which is the exponent of Taylor's law.
        frequencies: the frequency of frequencies: how many columns total 1, 2, 3-4, 5-8 and so on.
        row_sums: the sum of each row.
        row_richness: the number of features in each row.
        prevalence: for columns that total up to 1, 2, 4, 8 and so on, and more than half of that,
            the mean share of rows that have them. It is NaN where a matrix has no such column.
        variance_ratios: for the same columns, the mean of their variance over their mean.

    Examples:
        >>> from jaxcount import fit
        >>> posterior = fit([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> posterior.check(10).statistics.shape
        (11, 10)
    """

    statistics: pd.DataFrame
    frequencies: pd.DataFrame
    row_sums: pd.DataFrame
    row_richness: pd.DataFrame
    prevalence: pd.DataFrame
    variance_ratios: pd.DataFrame

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self, *, level: float = 0.9) -> pd.DataFrame:
        """Each statistic as observed, with the median and a central interval of its replicas.

        ``p_value`` is twice the smaller share of replicas that are at least, or at most, as large.
        A value near 0 marks something that the prior cannot reproduce. ``miss`` says by how
        much: the distance outside the interval, as a share of the smaller of the observed value and
        the nearer end. Ten is first added to a count, and one to a slope.
        """
        table = self.statistics.join(self.frequencies.add_prefix("columns_of_"))
        observed = table.iloc[0]
        replicas = table.iloc[1:]
        smaller = np.minimum((replicas >= observed).mean(), (replicas <= observed).mean())
        lower, median, upper = central_interval(replicas.to_numpy(), level)
        columns = {"observed": observed, "median": median, "lower": lower, "upper": upper}
        nearest = observed.clip(lower, upper)
        floors = np.where(observed.index.isin(_SLOPES), _FLOOR_OF_SLOPES, _FLOOR_OF_COUNTS)
        miss = abs(observed - nearest) / (np.minimum(abs(observed), abs(nearest)) + floors)
        return pd.DataFrame(columns | {"p_value": (2 * smaller).clip(upper=1), "miss": miss})


def central_interval(draws: np.ndarray, level: float) -> np.ndarray:
    """The lower end, the median and the upper end along the first axis."""
    tail = (1 - probability("level", level)) / 2
    return np.quantile(draws, [tail, 0.5, 1 - tail], 0, method="inverted_cdf")


def collect(observed: Measured, replicas: Iterable[Measured], row_names: pd.Index | None) -> Checks:
    scalars, frequencies, prevalence, ratios, row_sums, richness = zip(
        observed, *replicas, strict=True
    )
    index = pd.Index(["observed", *range(len(scalars) - 1)])
    last = np.flatnonzero(observed.frequencies).max(initial=0)
    binned = np.add.reduceat(np.array(frequencies), np.arange(last + 1), axis=1)
    totals = pd.Index(2 ** np.arange(last + 1), name="total")
    return Checks(
        pd.DataFrame(list(scalars), index),
        pd.DataFrame(binned, index, _bin_names(last + 1)),
        pd.DataFrame(np.array(row_sums), index, row_names),
        pd.DataFrame(np.array(richness), index, row_names),
        pd.DataFrame(np.array(prevalence)[:, : last + 1], index, totals),
        pd.DataFrame(np.array(ratios)[:, : last + 1], index, totals),
    )
