"""Matching genes by their IDs, where tables name them by their symbols."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxcount.counts.table import Counts

_ID_HEADER = re.compile(r"((gene|ensembl|ensembl[\W_]?gene)[\W_]?)?ids?|accession|ensembl", re.I)


def _without_version(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r"^(ENS\w+)\.\d+$", r"\1", regex=True)


def ids_of(counts: Counts) -> pd.Series | None:
    """The ID of each feature that has one, by its name."""
    about = counts.column_data
    if about is None or counts.column_names is None:
        return None
    column = next((x for header, x in about.items() if _ID_HEADER.fullmatch(str(header))), None)
    if column is None:
        return None
    ids = _without_version(column.set_axis(counts.column_names).dropna().astype(str))
    # Bare numbers may only count the lines of one file.
    ids = ids[~(ids.duplicated(keep=False) | ids.str.fullmatch(r"\d*"))]
    return ids.astype(object).rename("id") if len(ids) else None


def named_by_id(counts: Counts, known: pd.Index | None, known_ids: pd.Series | None) -> Counts:
    """The counts with each gene under the name that it had in training, if IDs tell which it is.

    A symbol can change between files, and a repeated one is numbered by its order.
    """
    names = counts.column_names
    ids = ids_of(counts)
    if names is None or known is None or (ids is None and known_ids is None):
        return counts
    if names.inferred_type != "string" or known.inferred_type != "string":
        return counts
    ours = _identities(known, known_ids)
    theirs = _identities(names, ids)
    if theirs.equals(ours) and names.equals(known):
        return counts
    if not (ours.is_unique and theirs.is_unique):
        return counts
    places = ours.get_indexer(theirs)
    is_taken = names.isin(known)
    if 2 * (places >= 0).sum() <= is_taken.sum():  # The two tables have different kinds of ID.
        return counts
    # A gene with a new ID must not pass for the one that had its symbol.
    is_other = is_taken & names.isin([] if ids is None else ids.index)
    is_other &= names.isin([] if known_ids is None else known_ids.index)
    is_other |= names.isin(known[places[places >= 0]])
    others = np.where(is_other, names + " (" + theirs + ")", names)
    renamed = pd.Index(np.where(places >= 0, known[places], others), object, name=names.name)
    about = None if counts.column_data is None else counts.column_data.set_axis(renamed)
    return replace(counts, column_names=renamed, column_data=about)


def _identities(names: pd.Index, ids: pd.Series | None) -> pd.Index:
    """Each feature's ID or, failing that, its name, which may be an ID."""
    own = _without_version(pd.Series(names, names, object))
    return pd.Index(
        own if ids is None else ids.reindex(names).where(names.isin(ids.index), own), object
    )
