"""The design of a comparison: its rows, its columns of covariates, and its strata.

`design_of` reads the user's variables, leaves out the rows that it cannot use, encodes each
variable as columns, and refuses a design whose effects cannot be told apart.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.linalg import matrix_rank

from jaxcount.arguments import option, warn
from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.matching import look_alikes
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.table import Counts, column_of

MOST_COLUMNS = 48
_TRIES_PER_SHUFFLE = 100

_FEWEST_MEASUREMENTS = 3
"""A variable of text with fewer distinct numbers than this holds the names of groups."""

_MOST_NUMBERED_GROUPS = 10
"""One with more distinct numbers than this holds measurements, so a word in it is a mistake."""


class Contrast(NamedTuple):
    """A tested column. For a continuous variable, ``group`` and ``reference`` are None."""

    name: str
    group: Hashable
    reference: Hashable
    unit: float  # the change of the variable that one unit of the column stands for

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """The two groups that are compared, or none for a continuous variable."""
        return () if self.group is None else (self.group, self.reference)


class Design(NamedTuple):
    """The rows in use, and what is known of each.

    Attributes:
        rows: their positions in the table of counts.
        values: their values of the tested variable.
        columns: rows × covariates, with those of the contrasts first.
        strata: each row's stratum, numbered from 0. Without strata, all are 0.
        cells: a number that rows share if they share a stratum and every categorical covariate.
    """

    rows: np.ndarray
    values: pd.Series
    contrasts: list[Contrast]
    columns: np.ndarray
    strata: np.ndarray
    cells: np.ndarray

    @property
    def num_strata(self) -> int:
        return int(self.strata.max()) + 1

    @property
    def degrees_of_freedom(self) -> int:
        """Those of the residuals."""
        return len(self.rows) - self.num_strata - self.columns.shape[1]

    @property
    def columns_within_strata(self) -> np.ndarray:
        """The columns less their strata's means."""
        frame = pd.DataFrame(self.columns)
        return (frame - frame.groupby(self.strata).transform("mean")).to_numpy()

    def focused(self, index: int) -> Self:
        """The design of one contrast, in which any other groups are covariates.

        Strata that say nothing of the contrast are left out. A feature's noise differs between
        strata, so theirs would give a wrong variance.
        """
        contrast = self.contrasts[index]
        columns = np.column_stack([self.columns[:, index], np.delete(self.columns, index, 1)])
        cells = self.cells
        if contrast.groups:
            # Each other group is a category of its own, so that a shuffle leaves its rows alone.
            other_groups = self.values.mask(self.values.isin(contrast.groups))
            cells = _numbered([cells, pd.factorize(other_groups)[0]])
        whole = self._replace(contrasts=[contrast], columns=columns, cells=cells)

        varies_in_stratum = np.abs(whole.columns_within_strata[:, 0]) > 1e-9
        is_kept = np.isin(self.strata, self.strata[varies_in_stratum])
        part = whole._replace(
            rows=self.rows[is_kept],
            values=self.values[is_kept],
            columns=columns[is_kept],
            strata=_numbered([self.strata[is_kept]]),
            cells=cells[is_kept],
        )
        part = part._replace(columns=part.columns[:, _needed_columns(part)])

        # Groups that never share a stratum are compared through other groups, so all are needed.
        is_direct = matrix_rank(part.columns_within_strata) == part.columns.shape[1]
        return part if is_direct and part.degrees_of_freedom > 0 else whole

    def shuffles(self, rng: np.random.Generator, num_shuffles: int) -> Iterator[Self]:
        """Up to this number of designs, each with the variable shuffled within cells."""
        num_contrasts = len(self.contrasts)
        num_columns = self.columns.shape[1]
        original = self.columns_within_strata
        by_cell = np.argsort(self.cells, kind="stable")
        num_found = 0
        for _ in range(num_shuffles * _TRIES_PER_SHUFFLE):
            # Each row takes the value of a random row of its cell.
            donors = np.empty_like(by_cell)
            donors[by_cell] = np.lexsort((rng.random(len(donors)), self.cells))
            columns = self.columns.copy()
            columns[:, :num_contrasts] = columns[donors, :num_contrasts]
            shuffled = self._replace(values=self.values.iloc[donors], columns=columns)

            # A shuffle that only repeats or mirrors the original would find the real effects.
            moved = shuffled.columns_within_strata
            is_new = matrix_rank(np.hstack([original, moved[:, :num_contrasts]])) > num_columns
            if is_new and matrix_rank(moved) == num_columns:
                yield shuffled
                num_found += 1
                if num_found == num_shuffles:
                    return


def design_of(
    counts: Counts,
    variable: object,
    adjust_for: object,
    strata: object,
    groups: Sequence[Hashable] | None,
) -> Design:
    """The design that these arguments of `feature_effects` describe, checked."""
    tested = _without_missing_words(row_values(counts, variable, "variable"), groups)
    tested = _as_numbers_if_meant(tested)
    covariates = [
        _as_numbers_if_meant(_without_missing_words(covariate))
        for covariate in _covariates(counts, adjust_for)
    ]
    variables = [tested, *covariates]
    stratum_labels = None
    if strata is not None:
        stratum_labels = _without_missing_words(row_values(counts, strata, "strata"))
        variables.append(stratum_labels)

    # Rows of groups that were not chosen are left out in silence, and those with a gap are named.
    levels = None
    is_wanted = np.ones(len(counts), bool)
    if groups is not None:
        levels = _chosen_groups(tested, groups)
        is_wanted = np.asarray(tested.isin(levels) | tested.isna())
    rows = _usable_rows(counts, variables, is_wanted)
    tested = tested.iloc[rows]
    covariates = [covariate.iloc[rows] for covariate in covariates]

    if levels is None:
        levels = _levels(tested)
    if levels:
        _check_group_sizes(tested, levels)
        if groups is None:
            _check_group_names(tested, levels)

    # Each variable becomes one or more columns, and each column remembers its variable's name.
    tested_columns, contrasts = _encoded(tested, levels)
    blocks = [tested_columns]
    column_variables = [str(tested.name)] * len(contrasts)
    for covariate in covariates:
        block, _ = _encoded(covariate, _levels(covariate))
        blocks.append(block)
        column_variables += [str(covariate.name)] * block.shape[1]
    if len(column_variables) > MOST_COLUMNS:
        raise ValueError(
            f"The design has {len(column_variables)} columns, and the limit is {MOST_COLUMNS}."
        )

    stratum_numbers = np.zeros(len(rows), int)
    strata_name = None
    if stratum_labels is not None:
        stratum_numbers, _ = pd.factorize(stratum_labels.iloc[rows])
        strata_name = str(stratum_labels.name)
    categories = [pd.factorize(x)[0] for x in covariates if not _is_continuous(x)]
    design = Design(
        rows=rows,
        values=tested,
        contrasts=contrasts,
        columns=np.hstack(blocks),
        strata=stratum_numbers,
        cells=_numbered([stratum_numbers, *categories]),
    )

    needed = _needed_columns(design)
    design = design._replace(columns=design.columns[:, needed])
    _check_strata_not_confounded(design, strata_name)
    _check_covariates_not_confounded(design, [column_variables[index] for index in needed])
    if design.degrees_of_freedom < 1:
        raise ValueError(
            f"The design has as many parameters as its {len(rows)} rows, which leaves nothing "
            "from which to judge the noise. Use fewer covariates."
        )
    return design


# Reading the user's variables.


def row_values(counts: Counts, given: Any, argument: str) -> pd.Series:
    """A column of ``row_data``, the labels, or values of the user's own, in the rows' order.

    ``argument`` is what an error calls them.
    """
    if isinstance(given, str):
        return _values_by_header(counts, given, argument)
    name = getattr(given, "name", None)
    values = for_each_row(argument, given, counts.row_names, may_lack=True)
    if np.shape(values) != (len(counts),):
        raise ValueError(
            f"{argument} must be a header, or a value for each of the {len(counts):,} rows, but "
            f"it has shape {np.shape(values)}."
        )
    series = pd.Series(values, name=argument if name is None else str(name))
    return series.reset_index(drop=True).infer_objects()


def _values_by_header(counts: Counts, header: str, argument: str) -> pd.Series:
    is_row_data = counts.row_data is not None and header in counts.row_data
    if not is_row_data and counts.column_names is not None and header in counts.column_names:
        raise ValueError(
            f"{argument} is {header!r}, which was counted as a feature. In a file, set "
            f"{option('metadata_column')} to it. In Python, take it out of the table and pass its "
            "values."
        )
    if header == "label" and not is_row_data and counts.labels is not None:
        values = counts.labels
    else:
        values = column_of(counts.row_data, header, argument)
    return pd.Series(values, name=header).reset_index(drop=True)


def _covariates(counts: Counts, given: Any) -> list[pd.Series]:
    """The argument ``adjust_for``, which is one covariate, or a list, array or table of them."""
    if given is None:
        return []
    if isinstance(given, pd.DataFrame | Mapping):
        return [
            row_values(counts, values, "adjust_for").rename(str(name))
            for name, values in given.items()
        ]
    if isinstance(given, str | pd.Series | pd.Categorical):
        covariates = [given]
    elif isinstance(given, np.ndarray):
        covariates = list(given.reshape(len(given), -1).T)
    elif len(given) == len(counts) and all(map(pd.api.types.is_scalar, given)):
        covariates = [given]  # This list holds one value for each row.
    else:
        covariates = list(given)
    return [row_values(counts, covariate, "adjust_for") for covariate in covariates]


def _without_missing_words(
    variable: pd.Series, groups: Sequence[Hashable] | None = None
) -> pd.Series:
    """The variable with NaN for each word such as NA, unless the word is listed as a group."""
    if variable.dtype.kind not in "OU":
        return variable
    listed = [] if groups is None else list(groups)
    words = [value for value in variable.dropna().unique() if isinstance(value, str)]
    missing_words = [word for word in words if word not in listed and is_missing_word(word)]
    return variable.mask(variable.isin(missing_words))


def _as_numbers_if_meant(variable: pd.Series) -> pd.Series:
    """Convert measurements that are text only because a word such as None stands among them."""
    if not pd.api.types.is_string_dtype(variable.dtype):
        return variable
    numbers = pd.to_numeric(variable, errors="coerce")
    words = variable[numbers.isna()].dropna().astype(str)
    is_mostly_words = 2 * numbers.count() < len(words)
    if numbers.nunique() < _FEWEST_MEASUREMENTS or is_mostly_words:
        return variable

    real_words = [word for word in words.unique() if not is_missing_word(word, among_numbers=True)]
    if not real_words:
        return numbers
    if numbers.nunique() > _MOST_NUMBERED_GROUPS:
        raise ValueError(
            f"{variable.name!r} holds numbers, and also {real_words[0]!r}. Write that as a number, "
            "or leave it empty."
        )
    return variable


def _chosen_groups(variable: pd.Series, groups: Sequence[Hashable]) -> list[Hashable]:
    """The groups as the variable spells them."""
    if isinstance(groups, str) or len(set(groups)) != len(groups) or len(groups) < 2:
        raise ValueError(f"groups must list two or more different groups, not {groups!r}.")

    # A command gives numbers as text, so the value 2.0 may also be called "2.0" or "2".
    known = variable.dropna().unique().tolist()
    whole_numbers = [value for value in known if isinstance(value, float) and value.is_integer()]
    spellings: dict[Hashable, Hashable] = {str(int(value)): value for value in whole_numbers}
    spellings |= {str(value): value for value in known}
    spellings |= {value: value for value in known}
    for group in groups:
        if group not in spellings:
            raise ValueError(f"No row has {group!r} as its {variable.name}. Some have {known[:8]}.")
    return [spellings[group] for group in groups]


def _usable_rows(counts: Counts, variables: list[pd.Series], is_wanted: np.ndarray) -> np.ndarray:
    """The wanted rows that have a count and every variable. A warning names each kind of gap."""
    gaps = {f"no {variable.name}": variable.isna().to_numpy() for variable in variables}
    gaps["no counts"] = np.diff(counts.matrix.indptr) == 0
    for reason, has_gap in gaps.items():
        rows = np.flatnonzero(has_gap & is_wanted)
        if len(rows) == is_wanted.sum():
            raise ValueError(f"Every row has {reason}.")
        if len(rows):
            first = int(rows[0])
            example = first if counts.row_names is None else counts.row_names.tolist()[first]
            warn(f"Rows with {reason} are left out: {len(rows):,}, such as {example!r}.")
        is_wanted = is_wanted & ~has_gap
    return np.flatnonzero(is_wanted)


# From variables to columns.


def _is_continuous(variable: pd.Series) -> bool:
    """Whether it holds numbers, dates or durations, with more than two different values."""
    return variable.dtype.kind in "iufmM" and variable.nunique() > 2


def _levels(variable: pd.Series) -> list[Hashable] | None:
    """The variable's groups in order, or None if it is continuous."""
    if _is_continuous(variable):
        return None
    levels = pd.Categorical(variable).remove_unused_categories().categories.tolist()
    if len(levels) > MOST_COLUMNS:
        raise ValueError(
            f"{variable.name!r} has {len(levels):,} different values, and the limit is "
            f"{MOST_COLUMNS}. If they are pairs or batches, give it as strata."
        )
    return levels


def _encoded(
    variable: pd.Series, levels: list[Hashable] | None
) -> tuple[np.ndarray, list[Contrast]]:
    """The variable as rows × columns, and the contrast of each column.

    Each level but the first gets an indicator. A continuous variable is centred, and measured in
    units of two standard deviations.
    """
    if levels is not None:
        reference, *others = levels
        contrasts = [Contrast(f"{group} vs {reference}", group, reference, 1.0) for group in others]
        indicators = np.array([variable == group for group in others], float)
        return indicators.reshape(len(others), len(variable)).T, contrasts

    name = str(variable.name)
    if variable.dtype.kind in "mM":
        variable = (variable - variable.min()) / pd.Timedelta(days=1)
    values = variable.to_numpy(float)
    if not np.isfinite(values).all():
        raise ValueError(f"{name!r} has an infinite value.")
    unit = 2 * float(values.std())
    return (values - values.mean())[:, None] / unit, [Contrast(name, None, None, unit)]


def _numbered(keys: list[np.ndarray]) -> np.ndarray:
    """For each row, a number from 0 for its combination of the keys."""
    return np.unique(keys, axis=1, return_inverse=True)[1].ravel()


def _needed_columns(design: Design) -> np.ndarray:
    """The columns to keep. A covariate that the strata or earlier ones imply adjusts nothing."""
    columns = design.columns_within_strata
    num_contrasts = len(design.contrasts)
    kept: list[int] = []
    for index in range(num_contrasts, columns.shape[1]):
        if matrix_rank(columns[:, [*kept, index]], 1e-8) > len(kept):
            kept.append(index)
    return np.array([*range(num_contrasts), *kept])


# Checks.


def _check_group_sizes(variable: pd.Series, levels: list[Hashable]) -> None:
    if len(levels) < 2:
        raise ValueError(f"Every row has {levels[0]!r} as its {variable.name}: nothing to compare.")
    for level in levels:
        size = (variable == level).sum()
        if size < 2:
            raise ValueError(
                f"The group {level!r} has {'only one row' if size else 'no usable row'}, so its "
                "variation is unknown. Each group needs at least two rows. To compare "
                "the others, list them as groups."
            )


def _check_group_names(variable: pd.Series, levels: list[Hashable]) -> None:
    """Catch a misspelt group, or a word for a missing value, among groups that nobody listed."""
    twins = look_alikes(map(str, levels))
    if twins:
        raise ValueError(
            f"The groups {twins[0]!r} and {twins[1]!r} of {variable.name} look alike. Spell them "
            "in one way or, if they differ, list the groups to compare."
        )
    suspects = [level for level in levels if is_missing_word(str(level), among_numbers=True)]
    if suspects and len(levels) > 2:
        warn(
            f"{suspects[0]!r} is compared as a group of {variable.name}. If it means a missing "
            "value, list the groups to compare."
        )


def _check_strata_not_confounded(design: Design, strata_name: str | None) -> None:
    """Raise if a contrast follows from the strata and the contrasts before it."""
    columns = design.columns_within_strata
    for index, contrast in enumerate(design.contrasts):
        if np.allclose(columns[:, index], 0) or matrix_rank(columns[:, : index + 1]) <= index:
            subject = contrast.name if contrast.group is None else contrast.group
            raise ValueError(
                f"{subject!r} is confounded with the strata: no {strata_name} has both it and "
                "something to compare it with. Add up the rows of each stratum and drop strata, "
                "or list the other groups."
            )


def _check_covariates_not_confounded(design: Design, column_variables: list[str]) -> None:
    """Raise at the first covariate that follows from the columns before it.

    The covariates are independent of each other by now, so a contrast must be involved.
    """
    columns = design.columns_within_strata
    num_contrasts = len(design.contrasts)
    for index in range(num_contrasts, len(column_variables)):
        if matrix_rank(columns[:, : index + 1]) <= index:
            culprits = repr(column_variables[index])
            if column_variables[index] != column_variables[num_contrasts]:
                culprits += " and the covariates before it"
            raise ValueError(
                f"{design.values.name!r} is confounded with {culprits}: one follows from the "
                "other, so their effects cannot be told apart."
            )
