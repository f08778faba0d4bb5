"""From the arguments of `feature_effects` to a study: its rows, contrasts and covariates."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import choose, listed, option
from jaxcount.counts.table import Counts, row_values
from jaxcount.effects import variables
from jaxcount.effects.contrasts import Contrast, contrasts_of, contrasts_with_rest, encoded
from jaxcount.effects.variables import as_levels, cleaned, typed, without_missing_words


class Request(NamedTuple):
    """The arguments of `feature_effects` that describe the design, as the user gave them."""

    variable: object
    formula: str | None = None
    adjust_for: object = None
    strata: object = None
    subject: object = None
    groups: Sequence[Hashable] | None = None
    against: str | None = None
    continuous: str | Sequence[str] | bool | None = None


class Study(NamedTuple):
    """The rows in use, and what is known of each.

    Attributes:
        rows: their positions in the table of counts.
        tested: the typed variables that the contrasts are about.
        covariates: the columns that every contrast adjusts for, named after their variables.
        strata, subjects: typed variables, if they were given.
    """

    rows: np.ndarray
    tested: list[pd.Series]
    contrasts: list[Contrast]
    covariates: pd.DataFrame
    strata: pd.Series | None
    subjects: pd.Series | None


class _Reader:
    """Reads the variables that every kind of study has, and leaves out the rows with gaps."""

    def __init__(self, counts: Counts, request: Request, modelled: list[pd.Series]) -> None:
        self.counts = counts
        covariates = variables.covariates_of(counts, request.adjust_for)
        self.numbers = _declared_numbers(request.continuous, [*modelled, *covariates])
        self.covariates = [self.cleaned(covariate) for covariate in covariates]
        self.labels = {
            argument: without_missing_words(row_values(counts, given, argument))
            for argument, given in (("strata", request.strata), ("subject", request.subject))
            if given is not None
        }

    def cleaned(self, variable: pd.Series) -> pd.Series:
        return cleaned(variable, is_number=variable.name in self.numbers)

    def typed(self, variable: pd.Series) -> pd.Series:
        return typed(variable, is_number=variable.name in self.numbers)

    def study(self, modelled: list[pd.Series], is_wanted: np.ndarray) -> Study:
        """A study that still lacks its contrasts."""
        needed = [*modelled, *self.covariates, *self.labels.values()]
        rows = variables.usable_rows(self.counts, needed, is_wanted)
        blocks = [encoded(self.typed(covariate.iloc[rows])) for covariate in self.covariates]
        covariates = pd.concat([pd.DataFrame(index=range(len(rows))), *blocks], axis=1)
        labels = {argument: as_levels(x.iloc[rows]) for argument, x in self.labels.items()}
        return Study(rows, [], [], covariates, labels.get("strata"), labels.get("subject"))


def _declared_numbers(continuous: object, known: list[pd.Series]) -> list[Hashable]:
    if isinstance(continuous, bool):
        return [x.name for x in known if continuous and variables.could_be_codes(x.dropna())]
    names = [variable.name for variable in known]
    declared: list[Hashable] = [*listed(continuous)]  # type: ignore[arg-type]
    for name in declared:
        if name not in names:
            raise ValueError(f"{option('continuous')} has {name!r}, but the design has {names}.")
    return declared


def study_of(counts: Counts, request: Request) -> Study:
    """The study that a request describes."""
    if request.formula is None:
        return _study_of_variable(counts, request)
    if request.groups is not None or request.against is not None:
        raise ValueError(
            f"A formula takes neither groups nor {option('against')}. To choose a "
            "reference, write a factor such as C(dose, contr.treatment('none'))."
        )
    return _study_of_formula(counts, request)


def _study_of_variable(counts: Counts, request: Request) -> Study:
    groups = request.groups
    is_against_rest = request.against is not None and choose(
        "against", request.against, {"rest": True}
    )
    tested = row_values(counts, request.variable, "variable")
    reader = _Reader(counts, request, [tested])

    # Rows of groups that were not chosen are left out in silence, and those with a gap are named.
    levels = None
    is_wanted = np.ones(len(counts), bool)
    if groups is not None:
        levels = variables.chosen_groups(tested, groups)
        tested = without_missing_words(tested, levels)
        is_wanted = np.asarray(tested.isin(levels) | tested.isna())
    else:
        tested = reader.cleaned(tested)
    study = reader.study([tested], is_wanted)
    tested = tested.iloc[study.rows]

    is_label = isinstance(request.variable, str) and request.variable == "label"
    are_classes = is_label and variables.could_be_codes(tested) and not reader.numbers
    if groups is not None or is_against_rest or are_classes:
        tested = as_levels(tested, levels)
    else:
        if tested.name not in reader.numbers:
            variables.check_unambiguous(tested, for_groups="list them as groups")
        tested = reader.typed(tested)
    if groups is None:
        variables.check_group_names(tested)

    subjects = None if study.subjects is None else study.subjects.cat.codes.to_numpy()
    contrasts = contrasts_with_rest(tested, subjects) if is_against_rest else contrasts_of(tested)
    return study._replace(tested=[tested], contrasts=contrasts)


def _study_of_formula(counts: Counts, request: Request) -> Study:
    from jaxcount.effects.formulas import Model

    model = Model(request.formula, request.variable)
    if not model.headers:
        raise ValueError(f"The formula {request.formula!r} has no variable.")
    given = [row_values(counts, header, "A variable of the formula") for header in model.headers]
    reader = _Reader(counts, request, given)
    given = [reader.cleaned(variable) for variable in given]
    study = reader.study(given, np.ones(len(counts), bool))

    # Inside a function, such as log(dose), codes must stay numbers.
    modelled = []
    for variable in (variable.iloc[study.rows] for variable in given):
        name = str(variable.name)
        is_transformed = name not in model.bare and variable.dtype.kind in "iuf"
        is_number = is_transformed or name in reader.numbers
        if name in model.tested_headers and not is_number:
            variables.check_unambiguous(variable, for_groups=f"write C({name}) in the formula")
        keeps_codes = is_number and variable.dtype.kind in "iu"  # C(batch) then names 1, not 1.0.
        kept = variable.reset_index(drop=True)
        modelled.append(kept if keeps_codes else typed(variable, is_number=is_number))
        variables.check_group_names(modelled[-1])
    tested = [variable for variable in modelled if variable.name in model.tested_headers]
    return study._replace(tested=tested, contrasts=model.contrasts(modelled))
