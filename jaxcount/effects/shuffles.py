"""The self-check of `feature_effects`: the same tests, with the variable shuffled in its design."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from scipy import stats

from jaxcount.arguments import warn
from jaxcount.effects.designs import Design, reduced

_TRIES_PER_SHUFFLE = 100

_WARNING_LEVEL = 0.01
"""The level of the binomial test that too many of the shuffles gave calls."""


def _numbered(keys: list[np.ndarray]) -> np.ndarray:
    """For each row, a number from 0 for its combination of the keys."""
    return np.unique(keys, axis=1, return_inverse=True)[1].ravel()


def shuffles(design: Design, rng: np.random.Generator, num_tries: int) -> Iterator[Design]:
    """Designs in which *units* have exchanged their values of the tested column within *cells*.

    A unit is a row or, if there are subjects, all of a subject's rows that have one value. A cell
    holds the rows of one stratum that agree in every indicator among the covariates.
    """
    tested, *covariates = design.columns.T
    indicators = [column for column in covariates if len(np.unique(column)) == 2]
    cells = _numbered([design.strata, *indicators])
    units = np.arange(len(tested))
    if design.subjects is not None:
        units = _numbered([design.subjects, tested])
    _, first_rows = np.unique(units, return_index=True)
    unit_cells = pd.Series(cells).groupby(units).min().to_numpy()
    by_cell = np.argsort(unit_cells, kind="stable")

    for _ in range(num_tries):
        donors = np.empty_like(by_cell)
        donors[by_cell] = np.lexsort((rng.random(len(donors)), unit_cells))
        donor_rows = first_rows[donors[units]]
        columns = np.column_stack([tested[donor_rows] - tested[donor_rows].mean(), *covariates])
        shuffled = replace(design, columns=columns, sides=design.sides[donor_rows], groups=[])

        # A shuffle that only repeats or mirrors the original would find the real effects.
        beside_original = np.column_stack([shuffled.within_strata[:, 0], design.within_strata])
        if reduced(beside_original).culprit is None and shuffled.sandwich.bias > 1e-6:
            yield shuffled


def shuffled_calls(
    design: Design,
    num_calls: Callable[[Design], int],
    num_shuffles: int,
    rng: np.random.Generator,
    false_discovery_rate: float,
) -> list[int]:
    """The calls of each shuffle. It warns if there is none to make, or if too many gave calls."""
    designs = islice(shuffles(design, rng, num_shuffles * _TRIES_PER_SHUFFLE), num_shuffles)
    calls = list(map(num_calls, designs))
    if not calls:
        warn(f"The design leaves no way to shuffle {design.name}, so that check was not made.")
        return calls
    # If nothing differs, the false discovery rate is the probability of making any call at all.
    num_with_calls = np.count_nonzero(calls)
    p_value = stats.binom.sf(num_with_calls - 1, len(calls), false_discovery_rate)
    if p_value < _WARNING_LEVEL:
        warn(
            f"For {design.name}, {num_with_calls} of {len(calls)} shuffles also gave calls, "
            f"up to {max(calls):,} of them. Do not trust its q-values: a group may be too "
            "small, or the rows may have a structure that the design lacks."
        )
    return calls
