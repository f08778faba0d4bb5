"""Matching genes by their IDs, where tables name them by their symbols."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxcount.counts.features import column_headed
from jaxcount.counts.table import Counts

_ID_HEADER = re.compile(r"((gene|ensembl|ensembl[\W_]?gene)[\W_]?)?ids?|accession|ensembl", re.I)


def _without_version(ids: pd.Series) -> pd.Series:
    """Ensembl's IDs without their suffix: ENSG00000141510.18 becomes ENSG00000141510."""
    return ids.str.replace(r"^(ENS\w+)\.\d+$", r"\1", regex=True)


def ids_of(counts: Counts) -> pd.Series | None:
    """The ID of each feature that has one, indexed by its name, or None if no feature has."""
    if counts.column_data is None or counts.column_names is None:
        return None
    column = column_headed(counts.column_data, _ID_HEADER)
    if column is None:
        return None
    ids = _without_version(column.set_axis(counts.column_names).dropna().astype(str))

    # A repeated ID identifies nothing, and bare numbers may only count the lines of one file.
    is_useless = ids.duplicated(keep=False) | ids.str.fullmatch(r"\d*")
    ids = ids[~is_useless]
    if not len(ids):
        return None
    return ids.astype(object).rename("id")


def _identities(names: pd.Index, ids: pd.Series | None) -> pd.Index:
    """Each feature's ID or, failing that, its name, which may be an ID."""
    identities = _without_version(pd.Series(names, names, object))
    if ids is not None:
        identities = ids.reindex(names).where(names.isin(ids.index), identities)
    return pd.Index(identities, object)


def named_by_id(counts: Counts, known: pd.Index | None, known_ids: pd.Series | None) -> Counts:
    """The counts with each gene under the name that it had in training, if IDs tell which it is.

    Names alone may mislead, since a symbol can change between files, and a repeated one is numbered
    by its order.

    Args:
        counts: the new rows.
        known: the names of the training columns.
        known_ids: what `ids_of` gave for the training counts.
    """
    names = counts.column_names
    ids = ids_of(counts)
    if names is None or known is None or (ids is None and known_ids is None):
        return counts
    if names.inferred_type != "string" or known.inferred_type != "string":
        return counts
    known_identities = _identities(known, known_ids)
    identities = _identities(names, ids)
    if identities.equals(known_identities) and names.equals(known):
        return counts
    if not (known_identities.is_unique and identities.is_unique):
        return counts

    # If far fewer genes match by ID than by name, the two tables have different kinds of ID.
    positions = known_identities.get_indexer(identities)
    matches_by_id = positions >= 0
    matches_by_name = names.isin(known)
    if 2 * matches_by_id.sum() <= matches_by_name.sum():
        return counts

    # A gene that matches no ID keeps its name, but must not pass for another gene of that name. So
    # its ID is added if training gave the name another ID, or if the name goes to a matched gene.
    has_other_id = np.zeros(len(names), bool)
    if ids is not None and known_ids is not None:
        has_other_id = matches_by_name & names.isin(ids.index) & names.isin(known_ids.index)
    is_name_taken = names.isin(known[positions[matches_by_id]])
    unmatched_names = np.where(has_other_id | is_name_taken, names + " (" + identities + ")", names)

    new_names = np.where(matches_by_id, known[positions], unmatched_names)
    column_names = pd.Index(new_names, object, name=names.name)
    column_data = counts.column_data
    if column_data is not None:
        column_data = column_data.set_axis(column_names)
    return replace(counts, column_names=column_names, column_data=column_data)
