"""Refusing columns of numbers that would be counted, but look like identifiers or measurements."""

import re
from collections import Counter
from itertools import groupby

import numpy as np

from jaxcount.arguments import listed, option
from jaxcount.io.read_options import Options
from jaxcount.io.summaries import SUMMARY_LINE
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema

# The values under these headers can look just like counts.
_PERHAPS_METADATA = re.compile(
    r"(plot|site|station|subject|patient|participant|donor|store|customer|user|year|month|week|day"
    r"|date|time|age|depth|elevation|dose|replicate|quadrat|transect|trap)([\W_].*)?"
    r"|.*[\W_](no\.?|nr\.?|number|code)",
    re.I,
)


def _is_numbering(values: np.ndarray) -> bool:
    """Whether the values never fall, or go like 1, 2, 3 or 1, 1, 2, 2 or 1, 2, 1, 2."""
    levels = np.unique(values)
    if len(values) < 5 or len(levels) < 2:
        return False
    # Counts are often 0, so a numbering may start there only if it never repeats.
    if not (levels[0] > 0 or len(levels) == len(values)):
        return False
    if len(values) >= 8 and len(levels) > 2 and (np.diff(values) >= 0).all():
        return True
    if not (np.diff(levels) == 1).all():
        return False
    repeats = len(values) // len(levels)
    is_in_runs = np.array_equal(values, np.repeat(levels, repeats))
    return is_in_runs or np.array_equal(values, np.tile(levels, repeats))


class _CountedColumns:
    """The columns that would be counted, with the signs that one at their edge holds no counts."""

    def __init__(self, grid: Grid, columns: list[int], *, rows_are_samples: bool) -> None:
        self.grid = grid
        self.columns = columns
        self.rows_are_samples = rows_are_samples
        self.numbers = grid.distinct_cells.numbers[grid.sample.codes[:, columns]]
        self.inner_numbers = self.numbers[:, 1:-1]
        # Headers that differ only in a number, as Otu1 and Otu2 do, make a family of counts.
        self.families = {column: re.sub(r"\d+", "0", grid.headers[column]) for column in columns}
        self.family_sizes = Counter(self.families.values())

    def doubtful_at_edges(self) -> set[int]:
        """The first and last columns that look like identifiers, dates or measurements."""
        edges = {self.columns[0]}
        if self.rows_are_samples:
            edges = {*self.columns[:3], *self.columns[-2:]}
        doubtful = set(filter(self._is_doubtful, edges))
        # If all of them do, that is how this table's counts are.
        if len(edges) > 1 and doubtful == edges:
            return set()
        return doubtful

    def _is_doubtful(self, column: int) -> bool:
        values = self.grid.sample.numbers(column)
        if self.rows_are_samples and _is_numbering(values):
            return True
        if self.family_sizes[self.families[column]] > 1 or len(values) < 2:
            return False
        if self._varies_as_little_as_years(values) or self._is_headed_as_metadata(column, values):
            return True

        # The other signs need a column without zeros, and enough of a table to compare it with.
        if not (values.min() > 0 and len(values) > 4 and len(self.columns) > 3):
            return False
        return (
            self._dwarfs_the_others(values)
            or self._stands_before_one_family(column)
            or self._is_the_only_one_without_zeros()
        )

    def _varies_as_little_as_years(self, values: np.ndarray) -> bool:
        """The variance of counts is seldom far below their mean."""
        is_even = len(values) > 3 and values.min() >= 1000 and 20 * values.var() < values.mean()
        return bool(is_even) and np.median(self.numbers) not in values

    def _is_headed_as_metadata(self, column: int, values: np.ndarray) -> bool:
        """Zeros show that a column such as "day" counts that word, unless it numbers from 0."""
        if not (self.rows_are_samples and _PERHAPS_METADATA.fullmatch(self.grid.headers[column])):
            return False
        return values.min() > 0 or _is_numbering(values + 1)

    def _dwarfs_the_others(self, values: np.ndarray) -> bool:
        is_total = (2 * values == self.numbers.sum(1)).all()  # A total has its own error.
        return not is_total and values.min() > 2 * np.nanmax(self.inner_numbers, initial=5)

    def _stands_before_one_family(self, column: int) -> bool:
        return column == self.columns[0] and len(self.family_sizes) == 2

    def _is_the_only_one_without_zeros(self) -> bool:
        """Where rows are features, every sample lacks many, but each has a length or an ID."""
        return not self.rows_are_samples and (self.inner_numbers == 0).sum(0).min() > 20


def _among_annotations(schema: Schema, counted: list[int]) -> set[int]:
    """Short runs of numbers that stand between columns of text, apart from the counts."""
    if not schema.metadata:
        return set()
    groups = groupby(range(len(schema.headers)), key=set(counted).__contains__)
    runs = [list(run) for is_counted, run in groups if is_counted]
    longest = max(map(len, runs))
    annotations = {*schema.names, *schema.metadata, schema.label}
    doubtful = set()
    for run in runs:
        is_enclosed = run[0] - 1 in annotations and run[-1] + 1 in annotations
        if is_enclosed and 2 * len(run) <= longest:
            doubtful.update(run)
    return doubtful


def refuse_doubtful_counts(grid: Grid, schema: Schema, options: Options) -> None:
    """Raise if a table has no counts, or would count what looks like metadata."""
    counted = [
        column
        for column in schema.unassigned(grid.headers)
        if not SUMMARY_LINE.fullmatch(grid.headers[column])
    ]
    if not counted:
        raise ValueError(
            "No column holds counts. If the columns were not told apart, set "
            f"{option('delimiter')}. If one holds texts, set {option('text_column')}."
        )

    # An empty metadata_column says that all numbers are counts, and an empty name_column says that
    # of the first column.
    if "" in listed(options.metadata_column):
        return
    columns = _CountedColumns(grid, counted, rows_are_samples=schema.shape == "wide")
    doubtful = _among_annotations(schema, counted) | columns.doubtful_at_edges()
    if options.name_column == "":
        doubtful.discard(0)

    if doubtful == set(counted) and (np.diff(grid.numbers(counted[0])) == 1).all():
        raise ValueError("Its only numbers count the lines, so it holds no counts.")
    if doubtful:
        raise ValueError(
            f"The numbers in {grid.headers_of(sorted(doubtful))} look like metadata. Set "
            f"{option('metadata_column')} to each of them, or add '' to it if they are counts."
        )
