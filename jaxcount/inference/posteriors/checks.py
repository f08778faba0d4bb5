"""Statistics of a matrix, set beside those of its replicas."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import probability

_BIN_ENDS = 2.0 ** np.arange(54)
"""Columns are binned by their totals: 1, 2, 3-4, 5-8 and so on."""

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
    log_x = np.log(x[y > 0])
    log_y = np.log(y[y > 0])
    if not (len(log_x) and np.ptp(log_x)):
        return 0.0
    return float(np.cov(log_x, log_y)[0, 1] / log_x.var(ddof=1))


def measure(matrix: sparse.coo_array) -> Measured:
    rows, columns = matrix.coords
    counts = matrix.data.clip(max=1e100)  # Their squares must stay finite.
    num_rows = matrix.shape[0]
    columns = pd.factorize(columns)[0]
    totals = np.bincount(columns, counts)
    num_present = np.bincount(columns)
    means = totals / num_rows
    # A column's squared deviations are those of its non-zeros, and then those of its zeros.
    squares = np.bincount(columns, (counts - means[columns]) ** 2)
    squares = squares + (num_rows - num_present) * means**2
    variances = squares / max(num_rows - 1, 1)
    row_sums = np.bincount(rows, counts, num_rows)
    row_richness = np.bincount(rows, minlength=num_rows)
    scalars = {
        "num_columns": len(totals),
        "num_nonzeros": len(counts),
        "total": counts.sum(),
        "largest_count": counts.max(initial=0),
        "smallest_row_sum": row_sums.min(),
        "largest_row_sum": row_sums.max(),
        "sd_of_row_sums": row_sums.std(),
        "sd_of_row_richness": row_richness.std(),
        "prevalence_slope": _log_slope(totals, num_present),
        "variance_slope": _log_slope(means, variances),
    }
    bins = np.searchsorted(_BIN_ENDS, totals)
    frequencies = np.bincount(bins, minlength=len(_BIN_ENDS) + 1)
    bin_sizes = np.where(frequencies, frequencies, np.nan)
    prevalence = np.bincount(bins, num_present / num_rows, len(frequencies)) / bin_sizes
    ratios = np.bincount(bins, variances / means, len(frequencies)) / bin_sizes
    return Measured(scalars, frequencies, prevalence, ratios, row_sums, row_richness)


def _bin_names(number: int) -> list[str]:
    """The headers of the first bins of column totals. The last has no upper end."""
    names = ["1", "2", *(f"{2 ** (i - 1) + 1}-{2**i}" for i in range(2, number))][: number - 1]
    return [*names, f"{2**number // 4 + 1}+"]


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """Statistics of a matrix and of its replicas. `Posterior.check` makes one.

    In each table the first row, ``"observed"``, is the matrix, and each other row is a replica.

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
    """Stack the statistics of the matrix and of its replicas into tables."""
    matrices = [observed, *replicas]
    index = pd.Index(["observed", *range(len(matrices) - 1)])
    # The bins stop at the matrix's largest total, and a replica's larger ones join the last bin.
    num_bins = np.flatnonzero(observed.frequencies).max(initial=0) + 1
    frequencies = np.add.reduceat([x.frequencies for x in matrices], np.arange(num_bins), axis=1)
    totals = pd.Index(2 ** np.arange(num_bins), name="total")

    def table(rows: list[np.ndarray], columns: pd.Index | None) -> pd.DataFrame:
        return pd.DataFrame(np.array(rows), index, columns)

    return Checks(
        statistics=pd.DataFrame([x.scalars for x in matrices], index),
        frequencies=pd.DataFrame(frequencies, index, _bin_names(num_bins)),
        row_sums=table([x.row_sums for x in matrices], row_names),
        row_richness=table([x.row_richness for x in matrices], row_names),
        prevalence=table([x.prevalence[:num_bins] for x in matrices], totals),
        variance_ratios=table([x.variance_ratios[:num_bins] for x in matrices], totals),
    )
