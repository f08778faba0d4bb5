"""The design of a comparison: its rows, its columns of covariates, and its strata."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxcount.arguments import warn
from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.matching import look_alikes
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.table import Counts, column_of

MOST_COLUMNS = 48
_TRIES_PER_SHUFFLE = 100


class Contrast(NamedTuple):
    """A tested column. For a continuous variable, ``group`` and ``reference`` are None."""

    name: str
    group: Any
    reference: Any
    unit: float  # the change of the variable that one unit of the column stands for


class Design(NamedTuple):
    """The rows in use, and what is known of each.

    Attributes:
        rows: their positions in the table.
        values: their values of the tested variable.
        columns: rows × covariates, with those of the contrasts first.
        strata: each row's stratum, numbered from 0. Without strata, all are 0.
        cells: numbers for the rows that share a stratum and every categorical covariate.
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
    def freedom(self) -> int:
        return len(self.rows) - self.num_strata - self.columns.shape[1]

    @property
    def within(self) -> np.ndarray:
        """The columns less their strata's means."""
        frame = pd.DataFrame(self.columns)
        return (frame - frame.groupby(self.strata).transform("mean")).to_numpy()

    def focused(self, place: int) -> Self:
        """The design of one contrast, in which any other groups are covariates.

        Strata that say nothing of the contrast are left out. A feature's noise differs between
        strata, so theirs would give a wrong variance.
        """
        columns = np.column_stack([self.columns[:, place], np.delete(self.columns, place, 1)])
        contrast = self.contrasts[place]
        whole = self._replace(contrasts=[contrast], columns=columns)
        if contrast.group is not None:
            others = self.values.mask(self.values.isin([contrast.group, contrast.reference]))
            whole = whole._replace(cells=_numbered([self.cells, pd.factorize(others)[0]]))
        kept = np.isin(self.strata, self.strata[np.abs(whole.within[:, 0]) > 1e-9])
        part = whole._replace(
            rows=self.rows[kept],
            values=self.values[kept],
            columns=columns[kept],
            strata=_numbered([self.strata[kept]]),
            cells=whole.cells[kept],
        )
        part = part._replace(columns=part.columns[:, _without_redundant(part)])
        # Groups that never share a stratum are compared through other groups, so all are needed.
        is_direct = np.linalg.matrix_rank(part.within) == part.columns.shape[1]
        return part if is_direct and part.freedom > 0 else whole

    def shuffles(self, rng: np.random.Generator, number: int) -> Iterator[Self]:
        """Designs with the variable shuffled within cells, and not merely mirrored."""
        in_order = np.argsort(self.cells, kind="stable")
        size = len(self.contrasts)
        within = self.within
        for _ in range(number * _TRIES_PER_SHUFFLE):
            order = np.empty_like(in_order)
            columns = self.columns.copy()
            order[in_order] = np.lexsort((rng.random(len(order)), self.cells))
            columns[:, :size] = columns[order, :size]
            shuffled = self._replace(values=self.values.iloc[order], columns=columns)
            moved = shuffled.within
            rank = np.linalg.matrix_rank(np.hstack([within, moved[:, :size]]))
            if rank > within.shape[1] == np.linalg.matrix_rank(moved):
                yield shuffled
                number = number - 1
                if not number:
                    return


def _numbered(keys: list[np.ndarray]) -> np.ndarray:
    """A number from 0 for each combination of the keys."""
    return np.unique(keys, axis=1, return_inverse=True)[1].ravel()


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OU"


def _without_missing_words(column: pd.Series, groups: Any = None) -> pd.Series:
    """The column with NaN for each word such as NA, unless it is listed as a group."""
    if not _is_text(column):
        return column
    listed = [] if groups is None else list(groups)
    words = [x for x in column.dropna().unique() if isinstance(x, str) and x not in listed]
    return column.mask(column.isin(list(filter(is_missing_word, words))))


def _as_numbers_if_meant(column: pd.Series) -> pd.Series:
    """A word such as None among measurements leaves them as text."""
    if not pd.api.types.is_string_dtype(column.dtype):
        return column
    numbers = pd.to_numeric(column, errors="coerce")
    words = column[numbers.isna()].dropna().astype(str)
    if numbers.nunique() < 3 or 2 * numbers.count() < len(words):
        return column
    others = [word for word in words.unique() if not is_missing_word(word, among_numbers=True)]
    if others and numbers.nunique() > 10:
        raise ValueError(
            f"{column.name!r} holds numbers, and also {others[0]!r}. Write that as a number, or "
            "leave it empty."
        )
    return column if others else numbers


def about_rows(counts: Counts, given: Any, argument: str) -> pd.Series:
    """A column of ``row_data``, the labels, or values of the user's own, in the rows' order."""
    if isinstance(given, str):
        is_column = counts.row_data is not None and given in counts.row_data
        if not is_column and counts.column_names is not None and given in counts.column_names:
            raise ValueError(
                f"{argument} is {given!r}, which was counted as a feature. In a file, set "
                "metadata_column to it. In Python, take it out of the table and pass its values."
            )
        wants_labels = given == "label" and not is_column and counts.labels is not None
        values = counts.labels if wants_labels else column_of(counts.row_data, given, argument)
        return pd.Series(values, name=given).reset_index(drop=True)
    name = getattr(given, "name", None)
    given = for_each_row(argument, given, counts.row_names, may_lack=True)
    if np.shape(given) != (len(counts),):
        raise ValueError(
            f"{argument} must be a header, or a value for each of the {len(counts):,} rows, but "
            f"it has shape {np.shape(given)}."
        )
    column = pd.Series(given, name=argument if name is None else str(name))
    return column.reset_index(drop=True).infer_objects()


def _covariates(counts: Counts, given: Any) -> list[pd.Series]:
    if isinstance(given, pd.DataFrame | Mapping):
        return [about_rows(counts, x, "adjust_for").rename(str(k)) for k, x in given.items()]
    if given is None or isinstance(given, str | pd.Series | pd.Categorical):
        given = [] if given is None else [given]
    elif isinstance(given, np.ndarray):
        given = given.reshape(len(given), -1).T
    elif len(given) == len(counts) and all(map(pd.api.types.is_scalar, given)):
        given = [given]
    return [about_rows(counts, x, "adjust_for") for x in given]


def _is_continuous(column: pd.Series) -> bool:
    return column.dtype.kind in "iufmM" and column.nunique() > 2


def _encoded(column: pd.Series, levels: list[Any] | None) -> tuple[np.ndarray, list[Contrast]]:
    """An indicator for each level but the first or, without levels, the column in two sd."""
    name = str(column.name)
    if levels is not None:
        contrasts = [Contrast(f"{x} vs {levels[0]}", x, levels[0], 1.0) for x in levels[1:]]
        return np.array([column == x for x in levels[1:]], float).reshape(
            -1, len(column)
        ).T, contrasts
    if column.dtype.kind in "mM":
        column = (column - column.min()) / pd.Timedelta(days=1)
    values = column.to_numpy(float)
    if not np.isfinite(values).all():
        raise ValueError(f"{name!r} has an infinite value.")
    unit = 2 * float(values.std())
    return (values - values.mean())[:, None] / unit, [Contrast(name, None, None, unit)]


def _levels(column: pd.Series) -> list[Any] | None:
    if _is_continuous(column):
        return None
    levels = pd.Categorical(column).remove_unused_categories().categories.tolist()
    if len(levels) > MOST_COLUMNS:
        raise ValueError(
            f"{column.name!r} has {len(levels):,} different values, and the limit is "
            f"{MOST_COLUMNS}. If they are pairs or batches, give it as strata."
        )
    return levels


def _chosen_groups(variable: pd.Series, groups: Any) -> list[Any]:
    """The groups as the variable spells them. A command gives numbers as text."""
    known = variable.dropna().unique().tolist()
    whole = {str(int(x)): x for x in known if isinstance(x, float) and x.is_integer()}
    spellings = whole | {str(x): x for x in known} | {x: x for x in known}
    if isinstance(groups, str) or len(set(groups)) != len(groups) or len(groups) < 2:
        raise ValueError(f"groups must list two or more different groups, not {groups!r}.")
    for group in groups:
        if group not in spellings:
            raise ValueError(f"No row has {group!r} as its {variable.name}. Some have {known[:8]}.")
    return [spellings[group] for group in groups]


def _usable(counts: Counts, columns: list[pd.Series], wanted: np.ndarray) -> np.ndarray:
    gaps = {f"no {x.name}": x.isna().to_numpy() for x in columns}
    for reason, gap in (gaps | {"no counts": np.diff(counts.matrix.indptr) == 0}).items():
        rows = np.flatnonzero(gap & wanted)
        if len(rows) == wanted.sum():
            raise ValueError(f"Every row has {reason}.")
        if len(rows):
            first = int(rows[0]) if counts.row_names is None else counts.row_names.tolist()[rows[0]]
            warn(f"Rows with {reason} are left out: {len(rows):,}, such as {first!r}.")
        wanted = wanted & ~gap
    return np.flatnonzero(wanted)


def _check_groups(variable: pd.Series, levels: list[Any]) -> None:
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


def _check_rank(design: Design, owners: list[str], strata: str | None) -> None:
    """Raise if a contrast cannot be told from the strata or from some covariates."""
    within = design.within
    rank = np.linalg.matrix_rank
    for place, contrast in enumerate(design.contrasts):
        subject = repr(contrast.name if contrast.group is None else contrast.group)
        if np.allclose(within[:, place], 0) or rank(within[:, : place + 1]) <= place:
            raise ValueError(
                f"{subject} is confounded with the strata: no {strata} has both it and something "
                "to compare it with. Add up the rows of each stratum and drop strata, or list "
                "the other groups."
            )
    size = len(design.contrasts)
    for stop in range(size + 1, len(owners) + 1):
        if rank(within[:, :stop]) < stop:
            raise ValueError(
                f"{design.values.name!r} is confounded with {owners[stop - 1]!r}"
                f"{' and the covariates before it' * (owners[size] != owners[stop - 1])}: one "
                "follows from the other, so their effects cannot be told apart."
            )


def _without_redundant(design: Design) -> np.ndarray:
    """The columns to keep. A covariate that the strata or earlier ones imply adjusts nothing."""
    within = design.within
    size = len(design.contrasts)
    kept = list[int]()
    for place in range(size, within.shape[1]):
        if np.linalg.matrix_rank(within[:, [*kept, place]], 1e-8) > len(kept):
            kept.append(place)
    return np.array([*range(size), *kept])


def design_of(counts: Counts, variable: Any, adjust_for: Any, strata: Any, groups: Any) -> Design:
    tested = _without_missing_words(about_rows(counts, variable, "variable"), groups)
    tested = _as_numbers_if_meant(tested)
    others = [_without_missing_words(column) for column in _covariates(counts, adjust_for)]
    others = list(map(_as_numbers_if_meant, others))
    blocks = []
    if strata is not None:
        blocks.append(_without_missing_words(about_rows(counts, strata, "strata")))
    levels = None if groups is None else _chosen_groups(tested, groups)
    wanted = np.ones(len(counts), bool) if levels is None else tested.isin(levels) | tested.isna()
    rows = _usable(counts, [tested, *others, *blocks], np.asarray(wanted))
    tested = tested.iloc[rows]
    others = [x.iloc[rows] for x in others]
    levels = levels or _levels(tested)
    if levels:
        _check_groups(tested, levels)
        twins = look_alikes(map(str, levels)) if groups is None else None
        if twins:
            raise ValueError(
                f"The groups {twins[0]!r} and {twins[1]!r} of {tested.name} look alike. Spell them "
                "in one way or, if they differ, list the groups to compare."
            )
        gaps = [x for x in levels if is_missing_word(str(x), among_numbers=True)]
        if gaps and groups is None and len(levels) > 2:
            warn(
                f"{gaps[0]!r} is compared as a group of {tested.name}. If it means a missing "
                "value, list the groups to compare."
            )
    parts = [_encoded(tested, levels), *(_encoded(x, _levels(x)) for x in others)]
    owners = [
        str(x.name) for x, (_, own) in zip([tested, *others], parts, strict=True) for _ in own
    ]
    codes = pd.factorize(blocks[0].iloc[rows])[0] if blocks else np.zeros(len(rows), int)
    keys = [codes, *(pd.factorize(x)[0] for x in others if not _is_continuous(x))]
    cells = _numbered(keys)
    design = Design(rows, tested, parts[0][1], np.hstack([x for x, _ in parts]), codes, cells)
    if len(owners) > MOST_COLUMNS:
        raise ValueError(f"The design has {len(owners)} columns, and the limit is {MOST_COLUMNS}.")
    kept = _without_redundant(design)
    design = design._replace(columns=design.columns[:, kept])
    _check_rank(design, [owners[i] for i in kept], str(blocks[0].name) if blocks else None)
    if design.freedom < 1:
        raise ValueError(
            f"The design has as many parameters as its {len(rows)} rows, which leaves nothing "
            "from which to judge the noise. Use fewer covariates."
        )
    return design
