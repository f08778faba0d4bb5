"""What a table says about its features: their taxonomy and symbols, and how results name them.

A *lineage* lists a feature's taxa from the top down, as in ``k__Bacteria; p__Firmicutes``.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

RANKS = "kingdom", "phylum", "class", "order", "family", "genus", "species"
UNASSIGNED = "unassigned"

_LINEAGE_HEADER = re.compile(r"taxonomy|taxon|(consensus ?)?lineage", re.I)
_SYMBOL_HEADER = re.compile(r"((gene|hgnc|mgi)[\W_]?)?symbols?|(gene|feature)[\W_]?names?", re.I)
_START_OF_LINEAGE = r"([dk]|D_0)__|(Bacteria|Archaea|Eukaryota|Fungi)(\(\d+\))?[;|]"
# A prefix gives the initial of the rank, as in g__Bacillus, or only the depth, as in D_5__Bacillus.
_PREFIXED_TAXON = re.compile(r"(?:(?P<initial>[a-z])|D_\d+)__(?P<name>.*)")
_RANK_OF_INITIAL = {rank[0]: rank for rank in RANKS} | {"d": "kingdom"}
_UNINFORMATIVE_TAXON = re.compile(
    r"|_+|na|nan|none|unassigned|(unclassified|uncultured|unidentified).*", re.I
)
_FEATURES_TO_JUDGE = 200


def column_headed(frame: pd.DataFrame, pattern: re.Pattern[str]) -> pd.Series | None:
    """The first column whose header matches the pattern."""
    for header, column in frame.items():
        if pattern.fullmatch(str(header)):
            return column
    return None


def _as_texts(column: pd.Series) -> pd.Series:
    """The column as strings, which are empty where a value is missing."""
    return column.astype(object).where(column.notna(), "").astype(str)


def _taxa(lineage: str) -> dict[str, str]:
    """A lineage's taxa by rank, which a prefix such as ``g__`` gives, or else the position."""
    taxa = {}
    for depth, taxon in enumerate(map(str.strip, re.split("[;|]", lineage))):
        rank = RANKS[depth] if depth < len(RANKS) else None
        prefixed = _PREFIXED_TAXON.fullmatch(taxon)
        if prefixed:
            taxon = prefixed["name"]
            if prefixed["initial"]:
                rank = _RANK_OF_INITIAL.get(prefixed["initial"])
        # mothur follows each taxon with its bootstrap support, as in Bacillus(98).
        taxon = re.sub(r"\(\d+\)$", "", taxon)
        if rank and not _UNINFORMATIVE_TAXON.fullmatch(taxon):
            taxa[rank] = taxon

    # A species in lower case is a bare epithet, which many genera may share.
    if taxa.get("species", "").islower() and "genus" in taxa:
        taxa["species"] = f"{taxa['genus']} {taxa['species']}"
    return taxa


def _lowest_taxon(lineage: str) -> str:
    taxa = list(_taxa(lineage).values())
    return taxa[-1] if taxa else ""


def _are_lineages(column: pd.Series) -> bool:
    """Whether most of the first filled cells start as a lineage does."""
    texts = _as_texts(column[:_FEATURES_TO_JUDGE])
    return 2 * texts.str.match(_START_OF_LINEAGE).sum() > (texts != "").sum()


def _lineages_from_ranks(about: pd.DataFrame) -> pd.Series | None:
    """The lineages of a table that has a column for each rank."""
    headers = {str(header).lower(): header for header in about}
    ranks = [rank for rank in RANKS if rank in headers]
    # One column headed "class" or "order" need not be a taxonomy.
    if len(ranks) < 2 and "genus" not in ranks:
        return None
    columns = [about[headers[rank]] for rank in ranks]
    lineages = []
    for cells in zip(*columns, strict=True):
        bare_names = (str(cell).rpartition("__")[2] for cell in cells)
        taxa = (f"{rank[0]}__{name}" for rank, name in zip(ranks, bare_names, strict=True))
        lineages.append(";".join(taxa))
    return pd.Series(lineages, about.index, object)


def _lineages_from_names(names: pd.Index | None) -> pd.Series | None:
    if names is None or not _are_lineages(pd.Series(names[:_FEATURES_TO_JUDGE])):
        return None
    return _as_texts(pd.Series(names))


def _lineages(about: pd.DataFrame) -> pd.Series | None:
    """Each feature's lineage, if the table about the features holds a taxonomy in any form."""
    headed = column_headed(about, _LINEAGE_HEADER)
    if headed is not None:
        return _as_texts(headed)
    for _, column in about.items():
        if _are_lineages(column):
            return _as_texts(column)
    return _lineages_from_ranks(about)


def feature_groups(names: pd.Index | None, about: pd.DataFrame | None, by: str) -> pd.Series:
    """The group of each feature: a column of ``about`` or, failing that, a taxonomic rank."""
    if about is not None and by in about:
        return about[by]

    lineages = None if about is None else _lineages(about)
    if lineages is None:
        lineages = _lineages_from_names(names)
    rank = by.lower().replace("domain", "kingdom")
    if lineages is not None and rank in RANKS:
        return lineages.map({lineage: _taxa(lineage).get(rank) for lineage in lineages.unique()})

    choices = []
    if about is not None:
        choices += about.columns[:20].tolist()
    if lineages is not None:
        choices += RANKS
    raise ValueError(f"by is {by!r}, but column_data offers {choices or 'nothing'}.")


def _symbols_or_taxa(about: pd.DataFrame) -> list[str] | None:
    symbols = column_headed(about, _SYMBOL_HEADER)
    if symbols is not None:
        return _as_texts(symbols).tolist()
    lineages = _lineages(about)
    if lineages is None:
        return None
    return lineages.map({lineage: _lowest_taxon(lineage) for lineage in lineages.unique()}).tolist()


def descriptions_of(names: pd.Index | None, about: pd.DataFrame | None) -> pd.Series | None:
    """Each feature's symbol or lowest named taxon, or None if those add nothing to the names.

    A feature that has neither keeps its name. Where several have the same, their names follow it in
    brackets.
    """
    if about is None:
        return None
    texts = _symbols_or_taxa(about)
    if texts is None:
        return None
    if names is None:
        names = pd.RangeIndex(len(about))

    plain_names = list(map(str, names))
    are_shared = pd.Index(texts).duplicated(keep=False)
    descriptions = []
    for text, name, is_shared in zip(texts, plain_names, are_shared, strict=True):
        if text and is_shared and text != name:
            descriptions.append(f"{text} ({name})")
        else:
            descriptions.append(text or name)
    if descriptions == plain_names:
        return None
    return pd.Series(descriptions, names, object, name="description")


def _renamed(names: np.ndarray, renaming: Mapping[object, object] | pd.Series) -> np.ndarray:
    """The names, each replaced by what the mapping has for it, unless that is missing or empty."""

    def new_name(name: object) -> object:
        replacement = renaming.get(name)
        return name if pd.isna(replacement) or replacement == "" else replacement

    return np.fromiter(map(new_name, names.tolist()), object)


def named(
    columns: np.ndarray, column_names: pd.Index | None, width: int, names: Any = None
) -> np.ndarray:
    """The names under which to show some columns, in the shape of ``columns``.

    Args:
        columns: the indices of the columns.
        column_names: the names of all the matrix's columns. Without any, the indices are shown.
        width: the number of the matrix's columns.
        names: a user's choice of other names: a name for each column; a fitted vectorizer; or a
            dict or Series from the columns' own names to others.
    """
    flat = columns.ravel()
    shown = flat if column_names is None else column_names.take(flat).to_numpy()
    if hasattr(names, "get_feature_names_out"):
        names = names.get_feature_names_out()

    if isinstance(names, Mapping | pd.Series):
        valid_keys = pd.RangeIndex(width) if column_names is None else column_names
        if len(flat) and (valid_keys.get_indexer(list(names.keys())) < 0).all():
            raise ValueError(
                f"No key of names is a column, such as {shown.tolist()[0]!r}. To give a name for "
                "each column in order, pass a list or an array."
            )
        shown = _renamed(shown, names)
    elif names is not None:
        if np.shape(names) != (width,):
            raise ValueError(
                f"names must have one entry for each of the {width:,} columns, but has "
                f"shape {np.shape(names)}."
            )
        shown = np.asarray(names, object)[flat]
    return shown.reshape(columns.shape)
