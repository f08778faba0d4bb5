"""What is known of each row: reading the user's variables, and telling levels from numbers.

A *typed* variable is a categorical Series if it holds levels, and otherwise a Series of floats.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.arguments import option, warn
from jaxcount.counts.matching import look_alikes
from jaxcount.counts.missing import are_missing, is_missing_word
from jaxcount.counts.table import Counts, row_values

_FEWEST_MEASUREMENTS = 3
"""A variable with fewer distinct numbers than this holds levels."""

_MOST_CODES = 10
"""More distinct whole numbers than this are measurements, unless they count up from 0 or 1."""


def covariates_of(counts: Counts, given: Any) -> list[pd.Series]:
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


# Gaps.


def without_missing_words(
    variable: pd.Series, groups: Sequence[Hashable] | None = None
) -> pd.Series:
    """The variable with NaN for each word such as NA, unless the word is listed as a group."""
    if variable.dtype.kind not in "OU":
        return variable
    return variable.mask(are_missing(variable) & ~variable.isin([] if groups is None else groups))


def cleaned(variable: pd.Series, *, is_number: bool) -> pd.Series:
    """The variable with its gaps as NaN, and as numbers if only those gaps made it text.

    ``is_number`` says that the user has declared it one.
    """
    is_text = pd.api.types.is_string_dtype(variable.dtype)
    if not is_text and not (is_number and variable.dtype.kind == "O"):
        return variable
    numbers = pd.to_numeric(variable.astype(object), errors="coerce")
    if is_number and not numbers.count():
        numbers = pd.to_datetime(
            variable.astype(object), format="ISO8601", errors="coerce", utc=True
        )
    words = variable[numbers.isna()].dropna().astype(str)
    real_words = [word for word in words.unique() if not is_missing_word(word, among_numbers=True)]
    is_mostly_numbers = numbers.count() >= words.isin(real_words).sum() / 2
    if real_words and (is_number or (is_mostly_numbers and numbers.nunique() > _MOST_CODES)):
        raise ValueError(
            f"{variable.name!r} holds numbers, and also {real_words[0]!r}. Write that as a number, "
            "or leave it empty."
        )
    has_gaps = len(words) > 0 and not real_words and numbers.nunique() >= _FEWEST_MEASUREMENTS
    return numbers if is_number or has_gaps else without_missing_words(variable)


def warn_of_left_out(counts: Counts, rows: np.ndarray, reason: str) -> None:
    first = int(rows[0])
    example = first if counts.row_names is None else counts.row_names.tolist()[first]
    warn(f"Rows with {reason} are left out: {len(rows):,}, such as {example!r}.")


def usable_rows(counts: Counts, variables: list[pd.Series], is_wanted: np.ndarray) -> np.ndarray:
    """The wanted rows that have a count and every variable. A warning names each kind of gap."""
    gaps = [(f"no {variable.name}", variable.isna().to_numpy()) for variable in variables]
    gaps.append(("no counts", np.diff(counts.matrix.indptr) == 0))
    for reason, has_gap in gaps:
        rows = np.flatnonzero(has_gap & is_wanted)
        if len(rows) == is_wanted.sum():
            raise ValueError(f"Every row has {reason}.")
        if len(rows):
            warn_of_left_out(counts, rows, reason)
        is_wanted = is_wanted & ~has_gap
    return np.flatnonzero(is_wanted)


# Levels or numbers.


def could_be_codes(variable: pd.Series) -> bool:
    """Whether it holds a few whole numbers that repeat, as the numbers of batches do."""
    if variable.dtype.kind not in "iuf":
        return False
    values = np.unique(variable.to_numpy(float))
    if len(values) < _FEWEST_MEASUREMENTS or (values != values.round()).any():
        return False
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return (len(values) <= _MOST_CODES or counts_up) and 2 * len(values) <= len(variable) + 1


def as_levels(variable: pd.Series, levels: list[Hashable] | None = None) -> pd.Series:
    """A typed variable of these levels or, by default, of its own in sorted order."""
    if levels is not None:
        return pd.Series(pd.Categorical(variable, levels), name=variable.name)
    return pd.Series(pd.Categorical(variable).remove_unused_categories(), name=variable.name)


def typed(variable: pd.Series, *, is_number: bool) -> pd.Series:
    """A variable without gaps, typed. Dates and durations are in days."""
    is_numeric = variable.dtype.kind in "iufmM" and variable.nunique() >= _FEWEST_MEASUREMENTS
    if not is_number and (not is_numeric or could_be_codes(variable)):
        return as_levels(variable)
    if variable.dtype.kind in "mM":
        variable = (variable - variable.min()) / pd.Timedelta(days=1)
    values = variable.to_numpy(float)
    if not np.isfinite(values).all():
        raise ValueError(f"{variable.name!r} has an infinite value.")
    return pd.Series(values, name=variable.name)


def levels_of(variable: pd.Series) -> list[Hashable] | None:
    """The levels of a typed variable, or None if it is a number."""
    is_categorical = isinstance(variable.dtype, pd.CategoricalDtype)
    return variable.cat.categories.tolist() if is_categorical else None


def check_unambiguous(variable: pd.Series, *, for_groups: str) -> None:
    """Ask which is meant, if the tested variable could be levels or a number."""
    if could_be_codes(variable):
        values = ", ".join(f"{value:g}" for value in np.unique(variable)[:_MOST_CODES])
        raise ValueError(
            f"{variable.name!r} has the values {values}, which could be groups or amounts. For "
            f"groups, {for_groups}. For a change per unit, set {option('continuous')} to "
            f"{variable.name!r}."
        )


# The groups of the tested variable.


def chosen_groups(variable: pd.Series, groups: Sequence[Hashable]) -> list[Hashable]:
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


def check_group_names(variable: pd.Series) -> None:
    """Catch a misspelt group, or a word for a missing value, among groups that nobody listed."""
    levels = levels_of(variable) or []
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
