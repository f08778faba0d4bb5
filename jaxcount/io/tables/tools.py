"""The tables that sequencing tools write, and their lines that are not features."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import find_column
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema

SUMMARY_LINE = re.compile(
    r"(X?__)?(no_feature|too_low_aQual|not_aligned|alignment_not_unique)|X?__ambiguous"  # htseq
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"  # STAR
)
# The headers that show each tool, and the pattern of its columns of counts.
_QUANTIFIERS = {
    "Bracken": ({"name", "taxonomy_id", "taxonomy_lvl"}, r".*_num|new_est_reads"),
    "salmon": ({"Name", "EffectiveLength", "TPM"}, "NumReads"),
    "kallisto": ({"target_id", "eff_length", "tpm"}, "est_counts"),
    "RSEM": ({"effective_length", "TPM", "FPKM"}, "expected_count"),
}


def _of_mothur(grid: Grid) -> Schema:
    cutoffs = grid.coded(0)[1].tolist()
    if len(cutoffs) > 1:
        raise ValueError(f"It has a table for each of the labels {cutoffs[:5]}. Keep only one.")
    return Schema("wide", grid.headers, True, [1], tool="mothur", unused=[0, 2])


def _of_star(grid: Grid, options: Options) -> Schema:
    """One library's reads, counted on either strand, on the forward one and on the reverse one."""
    forward, reverse = (np.nansum(grid.numbers(place)[4:]) for place in (2, 3))
    share = forward / max(forward + reverse, 1)
    if options.count_column:
        chosen = find_column(grid.headers, options.count_column, "count_column")
    elif abs(share - 0.5) <= 0.1:
        chosen = 1
    elif abs(share - 0.5) >= 0.3:
        chosen = 2 if share > 0.5 else 3
    else:
        raise ValueError(
            f"STAR counted {share:.0%} of the reads on the forward strand. Set count_column to '2' "
            "for an unstranded library, to '3' for a forward one, or to '4' for a reverse one."
        )
    unused = [place for place in (1, 2, 3) if place != chosen]
    tool = f"STAR, with the counts in column {chosen + 1}"
    return Schema("transposed", grid.headers, False, [0], tool=tool, unused=unused)


def of_tool(grid: Grid, options: Options) -> Schema | None:
    headers = grid.headers
    if re.fullmatch(r"label Group num\w+", " ".join(headers[:3]), re.I):
        return _of_mothur(grid)
    # STAR repeats its first number, which three libraries side by side would not.
    if not grid.has_header and len(headers) == 4 and grid.cells(0)[0] == "N_unmapped":
        return _of_star(grid, options) if len(set(grid.codes[0, 1:])) == 1 else None
    for tool, (marks, pattern) in _QUANTIFIERS.items():
        if marks <= set(headers[:12]) and any(re.fullmatch(pattern, x) for x in headers):
            others = [i for i, x in enumerate(headers) if i and not re.fullmatch(pattern, x)]
            unused = [i for i in others if headers[i].endswith("_frac")]
            about = sorted(set(others) - set(unused))
            return Schema("transposed", headers, True, [0], about=about, tool=tool, unused=unused)
    return None


def _higher_ranks(counts: Counts, names: list[str]) -> np.ndarray:
    """The lineages whose counts include those of longer ones, as Kraken's and MetaPhlAn's do."""
    lineages = [tuple(filter(None, re.split(r"\s*[|;]\s*", name))) for name in names]
    places = {lineage: place for place, lineage in enumerate(lineages)}
    pairs = []
    for child, lineage in enumerate(lineages):
        ancestors = (lineage[:depth] for depth in range(len(lineage) - 1, 0, -1))
        pairs += [(child, places[x]) for x in ancestors if x in places][:1]
    # Such a table lists the ancestors of every lineage. Others list a few, for unresolved reads.
    if not pairs or len(pairs) < 0.9 * sum(len(lineage) > 1 for lineage in lineages) - 1:
        return np.zeros(0, int)
    children, parents = np.transpose(pairs)
    links = sparse.csr_array((np.ones(len(pairs)), (children, parents)), (len(names),) * 2)
    parents = np.unique(parents)
    excess = (counts.matrix @ links - counts.matrix)[:, parents].max(0).toarray().ravel()
    # Estimates that were rounded may pass their parent by a half each.
    is_cumulative = excess <= links.sum(0)[parents] // 2
    return parents if is_cumulative.mean() > 0.5 else np.zeros(0, int)


def sums_among_features(counts: Counts) -> tuple[pd.Index, list[str]]:
    """The names of the columns that are summaries or higher ranks, and notes on them."""
    assert counts.column_names is not None
    names = list(map(str, counts.column_names))
    summaries = [place for place, name in enumerate(names) if SUMMARY_LINE.fullmatch(name)]
    ranks = _higher_ranks(counts, names).tolist() if re.search("[|;]", "".join(names)) else []
    notes = [
        f"{len(places):,} {kind} left out, such as {names[places[0]]!r}"
        for kind, places in (("summary lines", summaries), ("higher ranks", ranks))
        if places
    ]
    return counts.column_names[summaries + ranks], notes
