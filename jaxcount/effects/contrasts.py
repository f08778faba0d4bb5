"""The contrasts of one variable: its slope, or each group against a reference or the rest."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import option, warn
from jaxcount.effects.variables import levels_of

MOST_COLUMNS = 48
_MOST_GROUPS_AGAINST_REST = 256


class Group(NamedTuple):
    """Rows whose log mean a contrast adds, if ``sign`` is 1, or subtracts, if it is −1."""

    name: str
    members: np.ndarray  # a mask of the rows
    sign: int


class Contrast(NamedTuple):
    """One comparison.

    Attributes:
        columns: a regression's columns, of which the first has the tested coefficient. Each is
            named after its variable.
        groups: those that are compared. A slope has none.
    """

    name: str
    columns: pd.DataFrame
    groups: list[Group]


def _checked_levels(variable: pd.Series, most_levels: int) -> list[Hashable] | None:
    levels = levels_of(variable)
    if levels is not None and len(levels) > most_levels:
        raise ValueError(
            f"{variable.name!r} has {len(levels):,} different values, and the limit is "
            f"{most_levels}. If they are pairs or batches, give it as {option('strata')}. If they "
            f"are amounts, set {option('continuous')} to it."
        )
    return levels


def encoded(variable: pd.Series) -> pd.DataFrame:
    """The columns of a typed variable: a number itself, or an indicator of each later level."""
    levels = _checked_levels(variable, MOST_COLUMNS)
    if levels is None:
        return variable.to_frame(str(variable.name))
    indicators = variable.cat.codes.to_numpy()[:, None] == np.arange(1, len(levels))
    return pd.DataFrame(indicators, columns=[str(variable.name)] * (len(levels) - 1))


def num_replicates(members: np.ndarray, subjects: np.ndarray | None) -> int:
    """The number of these rows or, if there are subjects, of their subjects."""
    return int(members.sum()) if subjects is None else len(np.unique(subjects[members]))


def contrasts_of(variable: pd.Series) -> list[Contrast]:
    """A number's slope, or each group against the first, with the others as covariates."""
    columns = encoded(variable)
    if levels_of(variable) is None:
        return [Contrast(str(variable.name), columns, [])]
    first, *others = _groups(variable)
    reference = first._replace(sign=-1)
    return [
        Contrast(
            name=f"{group.name} vs {reference.name}",
            columns=columns.iloc[:, [index, *np.delete(np.arange(len(others)), index)]],
            groups=[group, reference],
        )
        for index, group in enumerate(others)
    ]


def contrasts_with_rest(variable: pd.Series, subjects: np.ndarray | None) -> list[Contrast]:
    """Each group against all the other rows. A clustering's tiniest groups are passed over."""
    _checked_levels(variable, _MOST_GROUPS_AGAINST_REST)
    contrasts = []
    too_small = []
    for group in _groups(variable):
        rest = Group("the rest", ~group.members, -1)
        if min(num_replicates(side.members, subjects) for side in (group, rest)) < 2:
            too_small.append(group.name)
        else:
            columns = pd.DataFrame({str(variable.name): group.members})
            contrasts.append(Contrast(f"{group.name} vs rest", columns, [group, rest]))
    needs = f"two {'rows' if subjects is None else 'subjects'} in a group, and two outside it"
    if not contrasts:
        raise ValueError(f"No group of {variable.name} can be tested. That needs {needs}.")
    if too_small:
        warn(f"The groups {too_small[:8]} are not tested, since that needs {needs}.")
    return contrasts


def _groups(variable: pd.Series) -> list[Group]:
    levels = variable.cat.categories.tolist()
    if len(levels) < 2:
        raise ValueError(f"Every row has {levels[0]!r} as its {variable.name}: nothing to compare.")
    codes = variable.cat.codes.to_numpy()
    return [Group(str(level), codes == code, 1) for code, level in enumerate(levels)]
