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
    return [i for i, name in enumerate(names) if name in bare or SUMMARY_LINE.fullmatch(name)]


def _higher_ranks(counts: Counts, names: list[str]) -> list[int]:
    """The lineages whose counts include those of longer ones, as Kraken's and MetaPhlAn's do."""
    if not re.search("[|;]", "".join(names)):
        return []
    lineages = [tuple(filter(None, re.split(r"\s*[|;]\s*", name))) for name in names]
    places = {lineage: place for place, lineage in enumerate(lineages)}
    pairs = []
    for child, lineage in enumerate(lineages):
        ancestors = (lineage[:depth] for depth in range(len(lineage) - 1, 0, -1))
        pairs += [(child, places[x]) for x in ancestors if x in places][:1]
    # Such a table lists the ancestors of every lineage. Others list a few, for unresolved reads.
    if not pairs or len(pairs) < 0.9 * sum(len(lineage) > 1 for lineage in lineages) - 1:
        return []
    children, parents = np.transpose(pairs)
    links = sparse.csr_array((np.ones(len(pairs)), (children, parents)), (len(names),) * 2)
    parents = np.unique(parents)
    excess = (counts.matrix @ links - counts.matrix)[:, parents].max(0).toarray().ravel()
    # Estimates that were rounded may pass their parent by a half each.
    is_cumulative = excess <= links.sum(0)[parents] // 2
    return list(parents) if is_cumulative.mean() > 0.5 else []


class Summaries:
    """Finds such columns in the first batch of a file, and leaves them out of every batch."""

    def __init__(self, first: Counts) -> None:
        columns = first.column_names
        names = (
            [] if columns is None or columns.dtype.kind in "iu" else columns.astype(str).tolist()
        )
        found = {
            "summary lines": _summary_lines(names),
            "higher ranks": _higher_ranks(first, names),
        }
        self._names = [names[place] for places in found.values() for place in places]
        self.notes = [
            f"{len(places):,} {kind} left out, such as {names[places[0]]!r}"
            for kind, places in found.items()
            if places
        ]

    def left_out(self, counts: Counts) -> Counts:
        if not self._names:
            return counts
        return counts[:, ~pd.Index(counts.column_names).isin(self._names)]
