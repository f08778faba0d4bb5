"""How far new rows use the features of training, and which of their other features are evidence.

A feature that no training row has is *unseen*. It may be a rare one, or an *unmeasured* one that
training could not have seen, such as a gene outside its panel. A feature that only one training row
has is *unique*. It would be unseen if that row were left out, so the unique features show how many
rare ones a new row should bring.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import warn
from jaxcount.counts.entries import numbered, row_indices_of
from jaxcount.counts.matching import FeatureIndices, positions_of
from jaxcount.counts.padding import positions_within
from jaxcount.counts.table import Counts
from jaxcount.runtime.caches import PicklesFields

# A row has too many unseen features once they are this many standard deviations above the mean.
_MOST_DEVIATIONS = 3.0
# An unseen feature's count is believed up to this multiple of the largest count of a unique one.
_MOST_COUNT_RATIO = 2
# An overlap is small if it is below this share of what rows like those of training would have.
_SMALL_OVERLAP = 0.5

# There is no warning about fewer entries, fewer missing features or a smaller share of the rows.
_FEWEST_ENTRIES = 20
_FEWEST_MISSING = 50
_LEAST_SHARE_OF_ROWS = 0.2

# A sample of rows that decides on a warning has at least about this size.
_ENTRIES_TO_JUDGE = 2**16
_ROWS_TO_JUDGE = 256


class _Coverage(NamedTuple):
    """How much of training lies in the columns that a new table names.

    Attributes:
        share: the share of training's non-zeros that those columns hold.
        num_missing: the number of features that training saw, and that the table lacks.
    """

    share: float
    num_missing: int


@dataclass(frozen=True)
class SeenFeatures(PicklesFields):
    """A summary of the training rows.

    The number of a row's non-zeros that are unique is modelled as beta-binomial.

    Attributes:
        columns: the columns that hold a count, in order.
        frequencies: for each of those, the number of rows that have it.
        median_size: the median number of non-zeros in a row.
        unique_share: the probability that a non-zero is unique.
        correlation: the correlation between two non-zeros of one row in being unique.
        unique_counts: the share of all counts that unique features hold.
        largest_unique: the largest count of a unique feature.
    """

    columns: np.ndarray
    frequencies: np.ndarray
    num_rows: int
    median_size: float
    unique_share: float
    correlation: float
    unique_counts: float
    largest_unique: int

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        codes, columns = numbered(matrix.indices)
        frequencies = np.bincount(codes)
        sizes = np.diff(matrix.indptr).astype(float)
        unique_entries = np.flatnonzero(frequencies[codes] == 1)
        num_unique = np.diff(np.searchsorted(unique_entries, matrix.indptr))
        unique_counts = matrix.data[unique_entries]

        # Laplace's rule of succession keeps the share p strictly between 0 and 1.
        share = (len(unique_entries) + 1) / (matrix.nnz + 2)
        # In a row of n non-zeros, the variance is p (1 − p) (n + n (n − 1) ρ). Summing that over
        # the rows, and solving for the correlation ρ, gives its moment estimate.
        squared_error = ((num_unique - share * sizes) ** 2).sum()
        excess = squared_error / (share * (1 - share)) - matrix.nnz
        num_pairs = max(sizes @ (sizes - 1), 1)
        return cls(
            columns=columns,
            frequencies=frequencies,
            num_rows=len(sizes),
            median_size=float(np.median(sizes)),
            unique_share=share,
            correlation=float(np.clip(excess / num_pairs, 0, 1)),
            unique_counts=float(unique_counts.sum() / max(matrix.data.sum(), 1)),
            largest_unique=int(unique_counts.max(initial=1)),
        )

    def with_rows(self, matrix: sparse.csr_array) -> Self:
        """This summary with further rows counted. Those so far still describe unique features."""
        later = self.of(matrix)
        columns, codes = np.unique(np.append(self.columns, later.columns), return_inverse=True)
        frequencies = np.bincount(codes, np.append(self.frequencies, later.frequencies)).astype(int)
        num_rows = self.num_rows + later.num_rows
        return replace(self, columns=columns, frequencies=frequencies, num_rows=num_rows)

    @cached_property
    def _feature_indices(self) -> FeatureIndices:
        return FeatureIndices(self.columns)

    @cached_property
    def _num_entries(self) -> int:
        return int(self.frequencies.sum())

    @cached_property
    def _histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct shares of rows that features occur in, and each one's share of entries."""
        frequencies, num_features = np.unique(self.frequencies, return_counts=True)
        return frequencies / self.num_rows, frequencies * num_features / self._num_entries

    def is_unseen(self, matrix: sparse.csr_array) -> np.ndarray:
        """For each entry, whether no training row has its feature."""
        return self._feature_indices(matrix.indices) == len(self.columns)

    def unmeasured(self, matrix: sparse.csr_array) -> np.ndarray:
        """For each entry, whether it is an unseen feature beyond what training leads one to expect.

        The further a row passes the limit, the fewer of its unseen features are believed. Those
        with the smallest counts are believed first.
        """
        unseen_entries = np.flatnonzero(self.is_unseen(matrix))
        is_unmeasured = np.zeros(matrix.nnz, bool)
        if not len(unseen_entries):
            return is_unmeasured
        unseen_indptr = unseen_entries.searchsorted(matrix.indptr)
        num_unseen = np.diff(unseen_indptr)
        row_indices = row_indices_of(unseen_indptr)

        # Each row's limit comes from the beta-binomial distribution. The number believed is
        # limit² / unseen, which is all of them up to the limit, and falls towards 0 beyond it.
        sizes = np.diff(matrix.indptr)
        mean = sizes * self.unique_share
        variance = mean * (1 - self.unique_share) * (1 + (sizes - 1) * self.correlation)
        limit = mean + _MOST_DEVIATIONS * np.sqrt(variance)
        num_believed = limit**2 // num_unseen.clip(1)

        # Within each row, the unseen entries are ranked from the smallest count up.
        unseen_entries = unseen_entries[np.lexsort((matrix.data[unseen_entries], row_indices))]
        is_surplus = positions_within(num_unseen) >= num_believed[row_indices]
        is_too_large = matrix.data[unseen_entries] > _MOST_COUNT_RATIO * self.largest_unique
        is_unmeasured[unseen_entries] = is_surplus | is_too_large
        return is_unmeasured

    def unmeasured_beside_known(self, matrix: sparse.csr_array) -> np.ndarray:
        """`unmeasured`, but only in rows that also have a fair number of seen features.

        This is for scores of novelty. A row with little else is novel whatever the reason, so all
        its unseen features count.
        """
        sizes = np.diff(matrix.indptr)
        row_indices = row_indices_of(matrix.indptr)
        num_unseen = np.bincount(row_indices[self.is_unseen(matrix)], minlength=len(sizes))
        has_enough_seen = sizes - num_unseen >= self.median_size / 2
        return self.unmeasured(matrix) & has_enough_seen[row_indices]

    def _coverage(self, counts: Counts, known: pd.Index | None) -> _Coverage:
        names = counts.column_names
        if known is None or names is None or names.equals(known) or not len(self.columns):
            return _Coverage(share=1.0, num_missing=0)

        # The shorter list is looked up in the other, which may be a vast range.
        if len(names) < len(self.columns):
            columns = positions_of(names, known)
            covered = self._feature_indices(columns)[columns >= 0]
            covered = covered[covered < len(self.columns)]
        else:
            covered = np.flatnonzero(positions_of(known.take(self.columns), names) >= 0)
        share = self.frequencies[covered].sum() / self._num_entries
        return _Coverage(float(share), len(self.columns) - len(covered))

    def _expected_coverage(self, num_entries: int) -> float:
        """The coverage that new rows would have, if they were like training and of this size."""
        probabilities, weights = self._histogram
        num_rows = num_entries * self.num_rows / self._num_entries
        # A feature that occurs in a share p of the rows is in one of n rows with probability
        # 1 − (1 − p)ⁿ. For less than one row, it is taken to be n p.
        probabilities_named = min(num_rows, 1) * (1 - (1 - probabilities) ** max(num_rows, 1))
        return weights @ probabilities_named

    def report(self, counts: Counts, matrix: sparse.csr_array, known: pd.Index | None) -> pd.Series:
        """The figures of `overlap`: how much of the new rows lies in features that training saw.

        ``matrix`` is ``counts`` in the columns of training, whose names are ``known``.
        """
        known_features = 1.0
        known_counts = 1.0
        total = matrix.data.sum()
        if total:
            is_seen = ~self.is_unseen(matrix)
            num_features = len(pd.unique(matrix.indices))
            known_features = len(pd.unique(matrix.indices[is_seen])) / num_features
            known_counts = matrix.data[is_seen].sum() / total
        shares = {
            "known_features": known_features,
            "known_counts": known_counts,
            "expected_known_counts": 1 - self.unique_counts,
            "training_covered": self._coverage(counts, known).share,
        }
        return pd.Series(shares, name="share")

    def warn_of_small_overlap(
        self, counts: Counts, matrix: sparse.csr_array, known: pd.Index | None
    ) -> None:
        """Warn if the new rows share much less with training than expected.

        The arguments are those of `report`.
        """
        if min(matrix.nnz, self._num_entries) < _FEWEST_ENTRIES:
            return
        # The matrix has the known columns and then the new ones, so at this width all are new. That
        # is ordinary for a text, and for a table it has already raised an error.
        shares_no_column = known is not None and matrix.shape[1] == len(known) + counts.shape[1]
        if shares_no_column:
            return
        advice = "Check that the names agree, and fit on the features that both tables measured."

        # The new rows may lie mostly in features that training never saw.
        is_seen = ~self.is_unseen(_sample_of_rows(matrix))
        share = is_seen.mean()
        usual_share = 1 - self.unique_share
        if share < _SMALL_OVERLAP * usual_share:
            warn(
                f"The overlap with training is small: it saw the features of only {share:.1%} of "
                f"these non-zeros, where {usual_share:.0%} would be usual. {advice}"
            )
            return

        # Or they may lack most features of training. A few short rows name few features anyway, so
        # they are compared with as many entries of training as were seen in the sample above.
        coverage = self._coverage(counts, known)
        if coverage.num_missing < _FEWEST_MISSING:
            return
        if coverage.share < _SMALL_OVERLAP * self._expected_coverage(is_seen.sum()):
            warn(
                f"The overlap with training is small: these rows lack {coverage.num_missing:,} of "
                f"its features, which hold {1 - coverage.share:.0%} of its non-zeros, and they "
                f"count as zeros. {advice}"
            )

    def check_measured(self, matrix: sparse.csr_array, width: int, remedy: str) -> None:
        """Guard a model that cannot leave unmeasured features out of its scores.

        Training certainly did not measure the columns from ``width`` on, so too many of those are
        an error. Too many unseen features in its own columns give only a warning. ``remedy`` ends
        both messages.
        """
        matrix = _sample_of_rows(matrix)
        row_indices = row_indices_of(matrix.indptr)
        is_unmeasured = self.unmeasured(matrix)

        def finding(is_counted: np.ndarray) -> str | None:
            share = len(pd.unique(row_indices[is_counted])) / max(matrix.shape[0], 1)
            if is_counted.sum() < _FEWEST_ENTRIES or share < _LEAST_SHARE_OF_ROWS:
                return None
            return f"{share:.0%} of the rows have far more unseen features than training suggests"

        certain = finding(is_unmeasured & (matrix.indices >= width))
        if certain:
            raise ValueError(
                f"{certain}, in columns that its table lacks. They would make the scores wrong. "
                f"Keep only the columns in column_names_, or {remedy}."
            )
        suspected = finding(is_unmeasured)
        if suspected:
            warn(
                f"{suspected}. They are scored as evidence, which is right only if training could "
                f"have seen them. Otherwise leave them out, or {remedy}."
            )


def _sample_of_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Evenly spaced rows, which are enough to decide on a warning."""
    stride = min(matrix.nnz // _ENTRIES_TO_JUDGE, matrix.shape[0] // _ROWS_TO_JUDGE)
    if stride <= 1:
        return matrix
    return matrix[np.arange(0, matrix.shape[0], stride)]


def without(matrix: sparse.csr_array, dropped: np.ndarray) -> sparse.csr_array:
    """The matrix without the entries that the mask marks. The others keep their order."""
    if not dropped.any():
        return matrix
    kept = np.flatnonzero(~dropped)
    indptr = kept.searchsorted(matrix.indptr)
    return sparse.csr_array((matrix.data[kept], matrix.indices[kept], indptr), matrix.shape)
