"""Lining up the columns of new rows with those of earlier ones, by name."""

import numpy as np
import pandas as pd
from scipy import sparse


def positions_by_name(known: pd.Index, names: pd.Index) -> np.ndarray:
    """Where each name stands among the known ones, or −1.

    A header's ``"7"`` and an index file's 7 are the same name.
    """
    positions = known.get_indexer(names)
    if (positions < 0).all() and known.inferred_type != names.inferred_type:
        known, names = known.astype(str), names.astype(str)
        if known.is_unique and names.is_unique:
            return known.get_indexer(names)
    return positions


def align(
    matrix: sparse.csr_array, names: pd.Index, known: pd.Index
) -> tuple[sparse.csr_array, bool]:
    """The matrix with the known columns first, in their order, and whether any name is known."""
    if names.equals(known):
        return matrix, True
    if all(isinstance(x, pd.RangeIndex) and (x.start, x.step) == (0, 1) for x in (names, known)):
        # Hashed features can make a range far too long to spell out.
        return matrix, True
    positions = positions_by_name(known, names)
    new = positions < 0
    positions[new] = len(known) + np.arange(new.sum())
    shape = (matrix.shape[0], len(known) + int(new.sum()))
    moved = sparse.csr_array((matrix.data, positions[matrix.indices], matrix.indptr), shape)
    return moved.sorted_indices(), not new.all()


def union_size(first: pd.Index, second: pd.Index) -> int:
    """The number of names in either."""
    return max(len(first), align(sparse.csr_array((0, len(second))), second, first)[0].shape[1])
