"""Tables that a fit of any process simulates: replicas, further rows, and whole studies.

Under either GNBP, a count is Poisson with a mean of its row's odds times a latent *abundance*. The
odds say only how deeply the row is sampled. So a row of a given total is a multinomial draw from
its abundances, which a row of very large odds reveals.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from numpyro.distributions import constraints
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.distributions.parameters import check
from jaxcount.inference.algorithms import algorithms_of
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.processes.row_parameters import Probability
from jaxcount.runtime.threads import parallel_map

Result = TypeVar("Result")

_EXTRA_LOG_ODDS = 16.0
"""The rows that reveal abundances are so much deeper than the deepest fitted row."""

MOST_EXTRA_DEPTH = 10_000
"""A row may be this many times as deep as that one, and its variance is then right to 0.1%."""

_LARGEST_LOG2_CHANGE = 100


def replicas(
    fitted: Fitted, rng: np.random.Generator, reduce: Callable[[sparse.coo_array], Result]
) -> Iterator[Result]:
    """A fresh matrix for each draw, reduced as soon as it is made."""
    generators = rng.spawn(len(fitted))
    draw_matrix = algorithms_of(fitted.process).draw_matrix

    def replica(i: int) -> Result:
        return reduce(draw_matrix(fitted.parameters_at(i), generators[i]))

    return parallel_map(replica, range(len(fitted)))


def _further_rows(
    fitted: Fitted, rng: np.random.Generator, choose: Callable[[np.ndarray], np.ndarray]
) -> sparse.coo_array:
    """Further rows under one draw at random, with the matrix's own columns first.

    ``choose`` gives their parameters, from those of the fitted rows.
    """
    fitted = fitted.take(rng.integers(len(fitted), size=1))
    further_rows = algorithms_of(fitted.process).further_rows
    with jax.enable_x64(True):
        drawn = further_rows(fitted, rng, choose(fitted.row_parameters[0]))
    features = np.unique(fitted.matrix.indices)
    width = fitted.matrix.shape[1]
    num_new = drawn.shape[1] - len(features)
    rows, columns = drawn.coords
    columns = np.append(features, width + np.arange(num_new))[columns]
    return sparse.coo_array((drawn.data, (rows, columns)), (drawn.shape[0], width + num_new))


def like_fitted_rows(fitted: Fitted, rng: np.random.Generator, num_rows: int) -> sparse.coo_array:
    """Further rows, each with the parameter of a fitted row."""
    return _further_rows(fitted, rng, lambda parameters: rng.choice(parameters, num_rows))


def abundances(fitted: Fitted, rng: np.random.Generator, num_rows: int) -> sparse.csr_array:
    """Those of further rows, in any unit."""
    if not isinstance(fitted.process.row, Probability):
        raise ValueError(
            f"A row of the process {fitted.process.title} has no parameter for its depth, so it "
            "takes neither depths nor fold changes. Fit 'mgnbp' or 'gnbp'."
        )
    deep_rows = _further_rows(fitted, rng, lambda x: np.full(num_rows, x.max() + _EXTRA_LOG_ODDS))
    return deep_rows.tocsr()


def at_depths(
    abundances: sparse.csr_array, rng: np.random.Generator, depths: np.ndarray
) -> sparse.coo_array:
    """Counts with these row totals."""
    counts = abundances.copy()
    for row in np.flatnonzero(np.diff(counts.indptr) == 0):
        if depths[row]:
            raise ValueError(
                "A simulated row has no feature at any depth: the fitted table has too few counts "
                "to simulate a study from."
            )
    for row in np.flatnonzero(np.diff(counts.indptr)):
        values = counts.data[counts.indptr[row] : counts.indptr[row + 1]]
        values[:] = rng.multinomial(depths[row], values / values.sum())
    counts.eliminate_zeros()
    return counts.tocoo()


def without_empty_new_columns(matrix: sparse.coo_array, num_old: int) -> sparse.coo_array:
    rows, columns = matrix.coords
    new_columns = np.unique(columns[columns >= num_old])
    columns = np.where(columns < num_old, columns, num_old + np.searchsorted(new_columns, columns))
    return sparse.coo_array(
        (matrix.data, (rows, columns)), (matrix.shape[0], num_old + len(new_columns))
    )


def checked_depths(
    counts: Counts, rng: np.random.Generator, num_rows: int, depths: ArrayLike | None
) -> np.ndarray:
    """A total for each row: the user's, or those of fitted rows at random."""
    fitted_totals = counts.matrix.sum(1)
    if depths is None:
        return rng.choice(fitted_totals, num_rows)
    check("depths", depths, constraints.nonnegative_integer)
    if np.shape(depths) not in ((), (num_rows,)):
        raise ValueError(
            f"Give one depth, or one for each of {num_rows} rows, not {np.shape(depths)}."
        )
    limit = MOST_EXTRA_DEPTH * int(fitted_totals.max())
    if np.max(depths) > limit:
        raise ValueError(
            f"A depth can be at most {limit:,}, which is {MOST_EXTRA_DEPTH:,} times that of the "
            f"deepest fitted row, but one is {np.max(depths):,.0f}."
        )
    return np.broadcast_to(depths, num_rows).astype(np.int64)


class Changes(NamedTuple):
    """A feature's abundance is multiplied by 2 to the power of its change times the row's group."""

    columns: np.ndarray
    log2_fold_changes: np.ndarray
    groups: np.ndarray

    def applied(self, abundances: sparse.csr_array) -> sparse.csr_array:
        changed = abundances.tocoo(copy=True)
        rows, columns = changed.coords
        # A column that does not change gets the last value, which is 0.
        changes = np.append(self.log2_fold_changes, 0)[pd.Index(self.columns).get_indexer(columns)]
        changed.data *= 2.0 ** (changes * self.groups[rows])
        return changed.tocsr()


def columns_named(counts: Counts, features: list[Hashable], argument: str) -> np.ndarray:
    """The columns of some features. Columns without names go by their positions."""
    names = pd.RangeIndex(counts.shape[1]) if counts.column_names is None else counts.column_names
    index = pd.Index(features, tupleize_cols=False)
    columns = names.get_indexer(index)
    if (columns < 0).any():
        unknown = index[columns < 0].tolist()[0]
        raise ValueError(f"{argument} has {unknown!r}, which is not a feature of the table.")
    if not index.is_unique:
        raise ValueError(
            f"{argument} has {index[index.duplicated()].tolist()[0]!r} more than once."
        )
    return columns


def checked_changes(
    counts: Counts,
    num_rows: int,
    log2_fold_changes: Mapping[Hashable, float] | pd.Series | None,
    groups: ArrayLike | None,
) -> Changes | None:
    """The user's changes, if there are any."""
    if log2_fold_changes is None:
        if groups is not None:
            raise ValueError("groups say which rows change, so give log2_fold_changes too.")
        return None
    if not isinstance(log2_fold_changes, Mapping | pd.Series):
        raise TypeError("log2_fold_changes must be a dict or a Series, by feature.")
    columns = columns_named(counts, list(log2_fold_changes.keys()), "log2_fold_changes")
    for feature, value in log2_fold_changes.items():
        if np.ndim(value):
            raise ValueError(
                f"The change of {feature!r} must be one number. To vary it by row, give groups."
            )
    values = np.array([value for _, value in log2_fold_changes.items()])
    check("log2_fold_changes", values, constraints.real)

    if groups is None:
        groups = (np.arange(num_rows) >= num_rows // 2).astype(int)
    check("groups", groups, constraints.real)
    groups = np.asarray(groups)
    if groups.shape != (num_rows,):
        raise ValueError(f"Give a group for each of {num_rows} rows, not shape {groups.shape}.")
    if np.abs(values).max(initial=0) * np.abs(groups.astype(float)).max() > _LARGEST_LOG2_CHANGE:
        raise ValueError(f"A log2 fold change times a group can be at most {_LARGEST_LOG2_CHANGE}.")
    return Changes(columns, values, groups)
