"""The roles of the columns in the tables that sequencing tools write."""

import re

import numpy as np

from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import find_column
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema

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
