"""The roles of the columns in the tables that sequencing tools write."""

import re
from typing import NamedTuple

import numpy as np

from jaxcount.arguments import option
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import find_column
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema


class _Quantifier(NamedTuple):
    """A tool that writes a row for each feature, with its name in the first column.

    Attributes:
        telltale_headers: the headers that together show the tool.
        count_header: the pattern of the headers of its counts.
    """

    telltale_headers: set[str]
    count_header: str


_QUANTIFIERS = {
    "Bracken": _Quantifier({"name", "taxonomy_id", "taxonomy_lvl"}, r".*_num|new_est_reads"),
    "salmon": _Quantifier({"Name", "EffectiveLength", "TPM"}, "NumReads"),
    "kallisto": _Quantifier({"target_id", "eff_length", "tpm"}, "est_counts"),
    "RSEM": _Quantifier({"effective_length", "TPM", "FPKM"}, "expected_count"),
}

# STAR's columns of counts, which follow the genes' names, and its rows that are not genes.
_UNSTRANDED = 1
_FORWARD = 2
_REVERSE = 3
_NUM_STAR_SUMMARY_ROWS = 4


def _schema_of_mothur(grid: Grid) -> Schema:
    """Its first columns are the cutoff of the clustering, the sample and the number of OTUs."""
    cutoffs = grid.distinct_texts(0).tolist()
    if len(cutoffs) > 1:
        raise ValueError(f"It has a table for each of the labels {cutoffs[:5]}. Keep only one.")
    return Schema("wide", grid.headers, has_header=True, names=[1], tool="mothur", unused=[0, 2])


def _strand_column(grid: Grid) -> int:
    """The column that suits the library, to judge by how its reads fall on the two strands."""
    forward = np.nansum(grid.numbers(_FORWARD)[_NUM_STAR_SUMMARY_ROWS:])
    reverse = np.nansum(grid.numbers(_REVERSE)[_NUM_STAR_SUMMARY_ROWS:])
    forward_share = forward / max(forward + reverse, 1)
    imbalance = abs(forward_share - 0.5)
    if imbalance <= 0.1:
        return _UNSTRANDED
    if imbalance >= 0.3:
        return _FORWARD if forward_share > 0.5 else _REVERSE
    raise ValueError(
        f"STAR counted {forward_share:.0%} of the reads on the forward strand. Set "
        f"{option('count_column')} to '2' for an unstranded library, to '3' for a forward one, or "
        "to '4' for a reverse one."
    )


def _schema_of_star(grid: Grid, options: Options) -> Schema:
    """One library's reads, counted on either strand, on the forward one and on the reverse one."""
    if options.count_column:
        chosen = find_column(grid.headers, options.count_column, "count_column")
    else:
        chosen = _strand_column(grid)
    return Schema(
        "transposed",
        grid.headers,
        has_header=False,
        names=[0],
        tool=f"STAR, with the counts in column {chosen + 1}",
        unused=[column for column in (_UNSTRANDED, _FORWARD, _REVERSE) if column != chosen],
    )


def _schema_of_quantifier(headers: list[str], tool: str, count_header: str) -> Schema:
    metadata = []
    unused = []
    for column, header in enumerate(headers[1:], 1):
        if re.fullmatch(count_header, header):
            continue
        if header.endswith("_frac"):  # Bracken follows each sample's counts with their shares.
            unused.append(column)
        else:
            metadata.append(column)
    return Schema(
        "transposed",
        headers,
        has_header=True,
        names=[0],
        metadata=metadata,
        tool=tool,
        unused=unused,
    )


def schema_of_tool(grid: Grid, options: Options) -> Schema | None:
    """The roles of the columns, if the table has the layout of a known tool."""
    headers = grid.headers
    if re.fullmatch(r"label Group num\w+", " ".join(headers[:3]), re.I):
        return _schema_of_mothur(grid)

    if not grid.has_header and grid.width == 4 and grid.cells(0)[0] == "N_unmapped":
        # STAR repeats its first number, which three libraries side by side would not.
        is_one_library = len(set(grid.codes[0, 1:])) == 1
        return _schema_of_star(grid, options) if is_one_library else None

    for tool, (telltale_headers, count_header) in _QUANTIFIERS.items():
        is_this_tool = telltale_headers <= set(headers[:12])
        if is_this_tool and any(re.fullmatch(count_header, header) for header in headers):
            return _schema_of_quantifier(headers, tool, count_header)
    return None
