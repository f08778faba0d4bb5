"""Columns that look like features, but sum up other features or the reads that matched none."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts

# These are htseq's, to which R adds an X, and STAR's.
SUMMARY_LINE = re.compile(
    r"X?__(no_feature|ambiguous|not_aligned)|(X?__)?(too_low_aQual|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)
# Early versions of htseq wrote these too, which could be words by themselves.
_BARE_LINES = {"no_feature", "ambiguous", "not_aligned"}


def _summary_lines(names: list[str]) -> list[int]:
    bare = _BARE_LINES if "alignment_not_unique" in names else set()
    return [
        column for column, name in enumerate(names) if name in bare or SUMMARY_LINE.fullmatch(name)
    ]


def _parents(lineages: list[tuple[str, ...]]) -> dict[int, int]:
    """For each lineage that extends another in the list, the longest one that it extends."""
    column_of = {lineage: column for column, lineage in enumerate(lineages)}
    parent_of = {}
    for column, lineage in enumerate(lineages):
        for depth in range(len(lineage) - 1, 0, -1):
            if lineage[:depth] in column_of:
                parent_of[column] = column_of[lineage[:depth]]
                break
    return parent_of


def _higher_ranks(counts: Counts, names: list[str]) -> list[int]:
    """The lineages whose counts include those of longer ones, as Kraken's and MetaPhlAn's do."""
    if not re.search("[|;]", "".join(names)):
        return []
    lineages = [tuple(filter(None, re.split(r"\s*[|;]\s*", name))) for name in names]

    # Such a table lists the ancestors of every lineage. Others list a few, for unresolved reads.
    parent_of = _parents(lineages)
    num_below_top = sum(len(lineage) > 1 for lineage in lineages)
    if not parent_of or len(parent_of) < 0.9 * num_below_top - 1:
        return []

    # A parent includes its children if their sum never exceeds its count. Estimates that were
    # rounded may exceed it by a half each.
    coordinates = (list(parent_of), list(parent_of.values()))
    links = sparse.csr_array((np.ones(len(parent_of)), coordinates), (len(names), len(names)))
    parents = np.unique(list(parent_of.values()))
    excess = (counts.matrix @ links - counts.matrix)[:, parents]
    largest_excess = excess.max(0).toarray().ravel()
    num_children = links.sum(0)[parents]
    is_cumulative = largest_excess <= num_children // 2
    return parents.tolist() if is_cumulative.mean() > 0.5 else []


class SummaryColumns:
    """Finds such columns in the first batch of a file, and leaves them out of every batch."""

    def __init__(self, first: Counts) -> None:
        self._names: list[str] = []
        self.notes: list[str] = []
        if first.column_names is None or first.column_names.dtype.kind in "iu":
            return
        names = first.column_names.astype(str).tolist()
        self._leave_out("summary lines", [names[column] for column in _summary_lines(names)])
        self._leave_out("higher ranks", [names[column] for column in _higher_ranks(first, names)])

    def _leave_out(self, kind: str, names: list[str]) -> None:
        if names:
            self._names += names
            self.notes.append(f"{len(names):,} {kind} left out, such as {names[0]!r}")

    def removed_from(self, counts: Counts) -> Counts:
        if not self._names:
            return counts
        return counts[:, ~pd.Index(counts.column_names).isin(self._names)]
