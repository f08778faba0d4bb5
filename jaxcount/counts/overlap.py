"""How far new rows use the features of training, and which of their other features are evidence.

A feature that no training row has may be a rare one, or one that training never measured, such as a
gene outside its panel. Training rows, each left out in turn, show how many of the first kind a row
brings.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import warn
from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import Places, positions_of
from jaxcount.counts.padding import positions_within
from jaxcount.counts.table import Counts
from jaxcount.runtime.caches import PicklesFields

_DEVIATIONS = 3.0  # above the mean, at which a row's number of unseen features is too large
_LARGER_COUNTS = 2  # an unseen feature's count is believed up to this multiple of training's
_SMALL_OVERLAP = 0.5  # of what rows like those of training would have
_ENOUGH_ENTRIES = 20
_ENOUGH_MISSING = 50
_MANY_ROWS = 0.2
_ENTRIES_TO_JUDGE = 2**16


@dataclass(frozen=True)
class SeenFeatures(PicklesFields):
    """A summary of the training rows. A feature is *unique* if only one of them has it.

    Attributes:
        columns: those that hold a count, in order.
        frequencies: the rows that have each.
        median_size: of the rows' numbers of non-zeros.
        unique_share, correlation: the mean and the correlation within rows of a beta-binomial
            distribution for how many of a row's non-zeros are unique.
        unique_counts: the share of all counts that unique features hold.
        largest_unique: the largest count of one.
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
        codes, columns = pd.factorize(matrix.indices, sort=True)
        frequencies = np.bincount(codes)
        sizes = np.diff(matrix.indptr).astype(float)
        entries = np.flatnonzero(frequencies[codes] == 1)
        unique = np.diff(np.searchsorted(entries, matrix.indptr))
        counts = matrix.data[entries]
        share = (len(entries) + 1) / (matrix.nnz + 2)
        excess = ((unique - share * sizes) ** 2).sum() / (share * (1 - share)) - matrix.nnz
        return cls(
            columns=columns,
            frequencies=frequencies,
            num_rows=len(sizes),
            median_size=float(np.median(sizes)),
            unique_share=share,
            correlation=float(np.clip(excess / max(sizes @ (sizes - 1), 1), 0, 1)),
            unique_counts=float(counts.sum() / max(matrix.data.sum(), 1)),
            largest_unique=int(counts.max(initial=1)),
        )

    @cached_property
    def _places(self) -> Places:
        return Places(self.columns)

    def is_unseen(self, matrix: sparse.csr_array) -> np.ndarray:
        return self._places(matrix.indices) == len(self.columns)

    def unmeasured(self, matrix: sparse.csr_array) -> np.ndarray:
        """Which entries are unseen features beyond what training gives reason to expect.

        The further a row passes the limit, the fewer of its unseen features are believed. Those
        with the smallest counts stay.
        """
        entries = np.flatnonzero(self.is_unseen(matrix))
        result = np.zeros(matrix.nnz, bool)
        if not len(entries):
            return result
        sizes = np.diff(matrix.indptr)
        indptr = entries.searchsorted(matrix.indptr)
        unseen = np.diff(indptr)
        mean = sizes * self.unique_share
        row_indices = row_indices_of(indptr)
        variance = mean * (1 - self.unique_share) * (1 + (sizes - 1) * self.correlation)
        believed = (mean + _DEVIATIONS * np.sqrt(variance)) ** 2 // unseen.clip(1)
        entries = entries[np.lexsort((matrix.data[entries], row_indices))]
        too_large = matrix.data[entries] > _LARGER_COUNTS * self.largest_unique
        result[entries] = (positions_within(unseen) >= believed[row_indices]) | too_large
        return result

    def unmeasured_beside_known(self, matrix: sparse.csr_array) -> np.ndarray:
        """`unmeasured`, for the novelty score.

        The same, but a row of little else keeps them, since it is novel whatever the reason.
        """
        sizes = np.diff(matrix.indptr)
        row_indices = row_indices_of(matrix.indptr)
        known = sizes - np.bincount(row_indices[self.is_unseen(matrix)], minlength=len(sizes))
        return self.unmeasured(matrix) & (known >= self.median_size / 2)[row_indices]

    def _training_share(self, counts: Counts, known: pd.Index | None) -> tuple[float, int]:
        """The share of training's non-zeros in the features that the rows name, and the others."""
        if known is None or counts.column_names is None or counts.column_names.equals(known):
            return 1.0, 0
        names = counts.column_names
        if len(names) < len(self.columns):
            found = positions_of(names, known)
            named = self._places(found)[found >= 0]
            named = named[named < len(self.columns)]
        else:
            named = np.flatnonzero(positions_of(known.take(self.columns), names) >= 0)
        share = self.frequencies[named].sum() / self._num_entries if len(self.columns) else 1.0
        return float(share), len(self.columns) - len(named)

    @cached_property
    def _num_entries(self) -> int:
        return int(self.frequencies.sum())

    @cached_property
    def _histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct shares of rows that features occur in, and each one's share of entries."""
        values, repeats = np.unique(self.frequencies, return_counts=True)
        return values / self.num_rows, values * repeats / self._num_entries

    def report(self, counts: Counts, matrix: sparse.csr_array, known: pd.Index | None) -> pd.Series:
        """The figures of `overlap`: how much of the new rows lies in features that training saw.

        ``matrix`` is ``counts`` in the columns of training, whose names are ``known``.
        """
        seen = ~self.is_unseen(matrix)
        features = len(pd.unique(matrix.indices))
        total = matrix.data.sum()
        shares = {
            "known_features": len(pd.unique(matrix.indices[seen])) / features if total else 1.0,
            "known_counts": matrix.data[seen].sum() / total if total else 1.0,
            "expected_known_counts": 1 - self.unique_counts,
            "training_covered": self._training_share(counts, known)[0],
        }
        return pd.Series(shares, name="share")

    def warn_of_small_overlap(
        self, counts: Counts, matrix: sparse.csr_array, known: pd.Index | None
    ) -> None:
        """Warn if the new rows share much less with training than expected.

        A text may have no known word at all, and `aligned` has refused any such table.
        """
        if min(matrix.nnz, self._num_entries) < _ENOUGH_ENTRIES or (
            known is not None and matrix.shape[1] == len(known) + counts.shape[1]
        ):
            return
        seen = ~self.is_unseen(_sample(matrix))
        advice = "Check that the names agree, and fit on the features that both tables measured."
        share = seen.mean()
        if share < _SMALL_OVERLAP * (1 - self.unique_share):
            warn(
                f"The overlap with training is small: it saw the features of only {share:.1%} of "
                f"these non-zeros, where {1 - self.unique_share:.0%} would be usual. {advice}"
            )
            return
        covered, missing = self._training_share(counts, known)
        if missing < _ENOUGH_MISSING:
            return
        # A few short rows name few features, so they are compared with as many entries of training.
        probabilities, weights = self._histogram
        num_rows = seen.sum() * self.num_rows / self._num_entries
        expected = weights @ (min(num_rows, 1) * (1 - (1 - probabilities) ** max(num_rows, 1)))
        if covered < _SMALL_OVERLAP * expected:
            warn(
                f"The overlap with training is small: these rows lack {missing:,} of its features, "
                f"which hold {1 - covered:.0%} of its non-zeros, and they count as zeros. {advice}"
            )

    def check_measured(self, matrix: sparse.csr_array, width: int, remedy: str) -> None:
        """Guard a model that cannot leave unmeasured features out of its scores.

        Training is known not to have measured the columns from ``width`` on, so too many of those
        are refused. Of the others, it can only be suspected.
        """
        matrix = _sample(matrix)
        row_indices = row_indices_of(matrix.indptr)
        unmeasured = self.unmeasured(matrix)

        def finding(entries: np.ndarray) -> str | None:
            share = len(pd.unique(row_indices[entries])) / max(matrix.shape[0], 1)
            if entries.sum() < _ENOUGH_ENTRIES or share < _MANY_ROWS:
                return None
            return f"{share:.0%} of the rows have far more unseen features than training suggests"

        certain = finding(unmeasured & (matrix.indices >= width))
        if certain:
            raise ValueError(
                f"{certain}, in columns that its table lacks. They would make the scores wrong. "
                f"Keep only the columns in column_names_, or {remedy}."
            )
        suspected = finding(unmeasured)
        if suspected:
            warn(
                f"{suspected}. They are scored as evidence, which is right only if training could "
                f"have seen them. Otherwise leave them out, or {remedy}."
            )


def _sample(matrix: sparse.csr_array) -> sparse.csr_array:
    """Evenly spaced rows, which are enough to decide on a warning."""
    step = min(matrix.nnz // _ENTRIES_TO_JUDGE, matrix.shape[0] // 256)
    return matrix[np.arange(0, matrix.shape[0], step)] if step > 1 else matrix


def without(matrix: sparse.csr_array, dropped: np.ndarray) -> sparse.csr_array:
    """The matrix without some entries. The others keep their order."""
    if not dropped.any():
        return matrix
    kept = np.flatnonzero(~dropped)
    arrays = matrix.data[kept], matrix.indices[kept], kept.searchsorted(matrix.indptr)
    return sparse.csr_array(arrays, matrix.shape)
