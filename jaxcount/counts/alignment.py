"""Lining up what is given for each row, such as labels or weights, with the rows."""

from typing import TypeVar

import numpy as np
import pandas as pd

from jaxcount.counts.matching import are_positions, as_numbers

Values = TypeVar("Values")


def _only_numbers_rows(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) or are_positions(index)


def for_each_row(
    argument: str, values: Values, row_names: pd.Index | None, *, may_lack: bool = False
) -> Values:
    """The values in the order of the rows. The caller checks their number.

    A Series or a DataFrame whose index holds the rows' names is matched by name. Anything else goes
    by position, unless some shared names show that the positions are wrong.

    Args:
        argument: what an error calls the values.
        values: anything that is given for each row.
        row_names: the names of the rows, or None.
        may_lack: whether a row that the index does not name gets a missing value.

    Examples:
        >>> ages = pd.Series([70, 30], ["ben", "amy"])
        >>> for_each_row("ages", ages, pd.Index(["amy", "ben"])).tolist()
        [30, 70]
    """
    if not isinstance(values, pd.Series | pd.DataFrame) or row_names is None:
        return values
    index = values.index
    names = row_names
    if not are_positions(index) and index.inferred_type != names.inferred_type:
        # A file's "7" and pandas's 7 are the same name.
        index = as_numbers(index)
        names = as_numbers(names)
    if index.equals(names):
        return values

    is_found = names.isin(index)
    if _only_numbers_rows(values.index) or _only_numbers_rows(row_names):
        # Two numberings overlap by chance, so they match only if they are the same throughout.
        has_same_labels = is_found.all() and index.isin(names).all()
        if not (has_same_labels and index.is_unique and names.is_unique):
            return values
    elif not is_found.all() and not may_lack:
        # The values go by position, unless a name that both have stands in different positions.
        if len(index) != len(names) or (index == names)[is_found].all():
            return values
        raise ValueError(
            f"{argument} names the rows in another order, and lacks "
            f"{row_names[~is_found].tolist()[0]!r}. Make the names match or, to go by position, "
            "pass its values."
        )
    if not (index.is_unique and is_found.any()):
        raise ValueError(
            f"The index of {argument} must name each row once. To go by position, pass its values."
        )

    # A name that the index lacks has the position -1, for which `reindex` gives a missing value.
    positions = index.get_indexer(names)
    numbered = values.set_axis(np.arange(len(values)))
    return numbered.reindex(positions).set_axis(row_names)
