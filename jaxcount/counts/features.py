"""What a table says about its features: their taxonomy and symbols, and how results name them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

RANKS = "kingdom", "phylum", "class", "order", "family", "genus", "species"
UNASSIGNED = "unassigned"
_LINEAGE_HEADER = re.compile(r"taxonomy|taxon|(consensus ?)?lineage", re.I)
_SYMBOL_HEADER = re.compile(r"((gene|hgnc|mgi)[\W_]?)?symbols?|(gene|feature)[\W_]?names?", re.I)
_PREFIXED = re.compile(r"(?:([a-z])|D_\d+)__(.*)")
_RANK_OF_PREFIX = {rank[0]: rank for rank in RANKS} | {"d": "kingdom"}
_LINEAGE = r"([dk]|D_0)__|(Bacteria|Archaea|Eukaryota|Fungi)(\(\d+\))?[;|]"
_UNINFORMATIVE = re.compile(
    r"|_+|na|nan|none|unassigned|(unclassified|uncultured|unidentified).*", re.I
)


def _column(about: pd.DataFrame, pattern: re.Pattern[str]) -> pd.Series | None:
    return next((x for header, x in about.items() if pattern.fullmatch(str(header))), None)


def _taxa(lineage: str) -> dict[str, str]:
    """A lineage's taxa by rank, which a prefix such as ``g__`` gives, or else the position."""
    taxa = {}
    for depth, part in enumerate(map(str.strip, re.split("[;|]", lineage))):
        rank = RANKS[depth] if depth < len(RANKS) else None
        prefixed = _PREFIXED.fullmatch(part)
        if prefixed:
            rank = _RANK_OF_PREFIX.get(prefixed[1]) if prefixed[1] else rank
            part = prefixed[2]
        part = re.sub(r"\(\d+\)$", "", part)  # mothur's support
        if rank and not _UNINFORMATIVE.fullmatch(part):
            taxa[rank] = part
    if taxa.get("species", "").islower() and "genus" in taxa:  # Many genera share an epithet.
        taxa["species"] = f"{taxa['genus']} {taxa['species']}"
    return taxa


def _texts(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").astype(str)


def _are_lineages(column: pd.Series) -> bool:
    texts = _texts(column[:200])
    return 2 * texts.str.match(_LINEAGE).sum() > (texts != "").sum()


def _lineages(about: pd.DataFrame) -> pd.Series | None:
    lineages = _column(about, _LINEAGE_HEADER)
    if lineages is None:
        lineages = next((x for _, x in about.items() if _are_lineages(x)), None)
    if lineages is not None:
        return _texts(lineages)
    headers = {str(header).lower(): header for header in about}
    ranks = [rank for rank in RANKS if rank in headers]
    if len(ranks) < 2 and "genus" not in ranks:
        return None
    cells = zip(*(about[headers[rank]] for rank in ranks), strict=True)
    lines = (
        ";".join(
            f"{rank[0]}__{str(x).rpartition('__')[2]}" for rank, x in zip(ranks, line, strict=True)
        )
        for line in cells
    )
    return pd.Series(list(lines), about.index, object)


def feature_groups(names: pd.Index | None, about: pd.DataFrame | None, by: str) -> pd.Series:
    """The group of each feature: a column of ``about`` or, failing that, a taxonomic rank."""
    if about is not None and by in about:
        return about[by]
    lineages = None if about is None else _lineages(about)
    if lineages is None and names is not None and _are_lineages(pd.Series(names[:200])):
        lineages = _texts(pd.Series(names))
    rank = by.lower().replace("domain", "kingdom")
    if lineages is None or rank not in RANKS:
        choices = [] if about is None else about.columns[:20].tolist()
        choices += [] if lineages is None else list(RANKS)
        raise ValueError(f"by is {by!r}, but column_data offers {choices or 'nothing'}.")
    return lineages.map({x: _taxa(x).get(rank) for x in lineages.unique()})


def descriptions_of(names: pd.Index | None, about: pd.DataFrame | None) -> pd.Series | None:
    """Each feature's symbol or lowest named taxon, with its own name if that is needed."""
    if about is None:
        return None
    found = _column(about, _SYMBOL_HEADER)
    if found is not None:
        texts = _texts(found).tolist()
    elif (lineages := _lineages(about)) is not None:
        lowest = {x: ["", *_taxa(x).values()][-1] for x in lineages.unique()}
        texts = lineages.map(lowest).tolist()
    else:
        return None
    names = pd.RangeIndex(len(about)) if names is None else names
    own = list(map(str, names))
    shared = pd.Index(texts).duplicated(keep=False)
    texts = [
        f"{text} ({name})" if text and repeats and text != name else text or name
        for text, name, repeats in zip(texts, own, shared, strict=True)
    ]
    return None if texts == own else pd.Series(texts, names, object, "description")


def named(columns: np.ndarray, own: pd.Index | None, width: int, names: Any = None) -> np.ndarray:
    """The display names of these columns. ``own`` holds the matrix's names, or is None.

    ``names`` is a user's choice: a name for each column; a fitted vectorizer; or a dict or Series
    from the columns' own names to others.
    """
    flat = columns.ravel()
    found = flat if own is None else own.take(flat).to_numpy()
    if hasattr(names, "get_feature_names_out"):
        names = names.get_feature_names_out()
    if isinstance(names, Mapping | pd.Series):
        columns_here = pd.RangeIndex(width) if own is None else own
        if len(flat) and (columns_here.get_indexer(list(names.keys())) < 0).all():
            raise ValueError(
                f"No key of names is a column, such as {found.tolist()[0]!r}. To give a name for "
                "each column in order, pass a list or an array."
            )
        others = (names.get(name) for name in found.tolist())
        found = np.fromiter(
            (
                x if pd.isna(y) or y == "" else y
                for x, y in zip(found.tolist(), others, strict=True)
            ),
            object,
        )
    elif names is not None:
        if np.shape(names) != (width,):
            raise ValueError(
                f"names must have one entry for each of the {width:,} columns, but has "
                f"shape {np.shape(names)}."
            )
        found = np.asarray(names, object)[flat]
    return found.reshape(columns.shape)
