"""Posterior predictive checks: statistics of replicated matrices beside the observed ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.options import probability

_EDGES = 2.0 ** np.arange(54)


class Measured(NamedTuple):
    scalars: dict[str, float]
    frequencies: np.ndarray
    row_sums: np.ndarray


def measure(matrix: sparse.coo_array) -> Measured:
    (rows, columns), counts = matrix.coords, matrix.data.clip(max=1e100)
    totals = np.bincount(pd.factorize(columns)[0], counts)
    row_sums = np.bincount(rows, counts, matrix.shape[0])
    scalars = {
        "num_columns": len(totals),
        "num_nonzeros": len(counts),
        "total": counts.sum(),
        "largest_count": counts.max(initial=0),
        "smallest_row_sum": row_sums.min(),
        "largest_row_sum": row_sums.max(),
        "sd_of_row_sums": row_sums.std(),
    }
    frequencies = np.bincount(np.searchsorted(_EDGES, totals), minlength=len(_EDGES) + 1)
    return Measured(scalars, frequencies, row_sums)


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
            ``smallest_row_sum``, ``largest_row_sum`` and ``sd_of_row_sums``.
        frequencies: the frequency of frequencies: how many columns total 1, 2, 3-4, 5-8 and so on.
        row_sums: the sum of each row.
    """

    statistics: pd.DataFrame
    frequencies: pd.DataFrame
    row_sums: pd.DataFrame

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self, *, level: float = 0.9) -> pd.DataFrame:
        """Each statistic as observed, with the median and a central interval of its replicas.

        ``p_value`` is twice the smaller share of replicas that are at least, or at most, as large.
        A value near 0 marks something that the prior cannot reproduce.
        """
        table = self.statistics.join(self.frequencies.add_prefix("columns_of_"))
        observed, replicas = table.iloc[0], table.iloc[1:]
        smaller = np.minimum((replicas >= observed).mean(), (replicas <= observed).mean())
        lower, median, upper = central_interval(replicas.to_numpy(), level)
        columns = {"observed": observed, "median": median, "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"p_value": (2 * smaller).clip(upper=1)})


def central_interval(draws: np.ndarray, level: float) -> np.ndarray:
    """The lower end, the median and the upper end along the first axis."""
    tail = (1 - probability("level", level)) / 2
    return np.quantile(draws, [tail, 0.5, 1 - tail], 0, method="inverted_cdf")


def collect(observed: Measured, replicas: Iterable[Measured], row_names: pd.Index | None) -> Checks:
    scalars, frequencies, row_sums = zip(observed, *replicas, strict=True)
    index = pd.Index(["observed", *range(len(scalars) - 1)])
    last = np.flatnonzero(observed.frequencies).max(initial=0)
    binned = np.add.reduceat(np.array(frequencies), np.arange(last + 1), axis=1)
    return Checks(
        pd.DataFrame(list(scalars), index),
        pd.DataFrame(binned, index, _bin_names(last + 1)),
        pd.DataFrame(np.array(row_sums), index, row_names),
    )
