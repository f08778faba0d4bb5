"""Which columns of a wide table hold counts, and whether its rows are samples or features."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxcount.arguments import option
from jaxcount.io.read_options import Options
from jaxcount.io.summaries import SUMMARY_LINE
from jaxcount.io.tables.cells import (
    FEATURE_HEADER,
    ID_HEADER,
    LABEL_HEADER,
    NAME_HEADER,
    OLD_INDEX,
    OTU_HEADER,
    is_label_or_name,
)
from jaxcount.io.tables.doubtful_counts import refuse_doubtful_counts
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema

# Headers of numbers that describe features, and of numbers that may be labels.
_ABOUT_FEATURES = re.compile(
    r"taxonomy|confidence|chr|start|end|strand|(.*[\W_])?length|(tax|entrez|gene)\w*id", re.I
)
_PERHAPS_LABEL = re.compile(
    r"group|cluster|condition|treatment|batch|diagnosis|outcome|sex|.*[\W_](label|class)", re.I
)

# The identifiers of genes, OTUs, ASVs and peaks; common symbols of genes; and names of libraries.
_FEATURE_NAME = re.compile(
    r"(ENS[A-Z]*[GT]|FBgn|WBGene|AT[1-5CM]G|[NX][MR]_|LOC|K|\w+_RS|[A-Z][a-z]+\d+[gd])\d{5,}([._|].*)?"
    r"|Y[A-P][LR]\d{3}[CW].*|Rv\d{4}c?|(\w+-)?miR-.+|(?i:gene|z?otu|asv|denovo)[\W_]?\d+"
    r"|[0-9a-f]{32}|[ACGTN]{50,}|[dk]__.+|chr\w+[:_-]\d+[_-]\d+"
)
_GENE_SYMBOL = re.compile(
    r"(M?RP[LS]|ZNF|ZFP|TMEM|SLC|CCDC|CD|ATP|CYP|IL|KRT|SOX|COL|FAM|LINC|CX?CL|TSPAN|C\d+orf)\d.*"
    r"|MT-.+|ACTB|GAPDH|TP53|A1BG|BRCA[12]|EGFR|MYC|KRAS|Gm\d+|.+\dRik",
    re.I,
)
_SAMPLE_NAME = re.compile(r"([SED]RR|GSM)\d{5,}.*|.*\.[bs]am|.*[ACGT]{14,16}-\d+")


def only_label(grid: Grid, candidates: list[int]) -> int | None:
    """The one column of labels, if there is any. Several are an error."""
    if len(candidates) > 1:
        raise ValueError(
            f"The labels could be in {grid.either(candidates)}. Set {option('label_column')} to "
            "one, or to ''."
        )
    return candidates[0] if candidates else None


def stated_names(grid: Grid, options: Options) -> list[int]:
    """The columns that the user, or else the file itself, says name the rows."""
    if options.name_column is not None:
        return grid.given(options, "name_column")
    labels = grid.given(options, "label_column") or grid.headed(LABEL_HEADER, grid.index_columns)
    return [column for column in grid.index_columns if column not in labels]


def _text_columns(grid: Grid, assigned: list[int]) -> list[int]:
    """The columns that cannot be counted. Flags can, but only if no numbers are left to count."""
    has_numbers_to_count = any(
        kind == "number" and column not in assigned and not is_label_or_name(grid.headers[column])
        for column, kind in enumerate(grid.kinds)
    )
    countable = ("number",) if has_numbers_to_count else ("number", "flag")
    return [column for column, kind in enumerate(grid.kinds) if kind not in countable]


def _refuse_numbers_that_could_be_names(grid: Grid) -> None:
    """Raise if the first column's whole numbers never repeat, which counts soon would."""
    numbers = grid.sample.numbers(0)
    if grid.width == 1 or not grid.never_repeats(0) or (numbers != np.floor(numbers)).any():
        return
    # Two or three counts often differ, so those must also run 1, 2, 3 or dwarf the other cells.
    largest_other = np.nanmax(grid.distinct_cells.numbers[grid.codes[:3, 1:]], initial=9)
    stands_apart = len(grid) > 1 and numbers.min() > 10 * largest_other
    if len(grid) > 3 or stands_apart or np.array_equal(np.diff(numbers), [1, 1]):
        header = grid.headers[0]
        raise ValueError(
            f"The column {header!r} runs {', '.join(grid.cells(0)[:3])}, ... and never repeats, "
            f"like identifiers. Set {option('name_column')} to {header!r}, or to '' if it holds "
            "counts."
        )


def _first_column_names_rows(grid: Grid, texts: list[int], *, may_repeat: bool) -> bool:
    """Whether the first column holds names. ``may_repeat`` says if rows may share a name."""
    header = grid.headers[0]
    is_text = 0 in texts
    could_be_names = may_repeat or grid.never_repeats(0)
    if NAME_HEADER.fullmatch(header):
        if is_text or could_be_names:
            return True
        names = pd.Index(grid.cells(0))
        raise ValueError(
            f"The column {header!r} repeats {names[names.duplicated()][0]!r}. Set "
            f"{option('feature_column')} if the table has a row for each count, or "
            f"{option('name_column')} if it has one for each sample."
        )
    if is_text:
        return could_be_names and grid.kinds[0] != "other"
    _refuse_numbers_that_could_be_names(grid)
    return False


# Tables with a row for each sample


class _WideRoles:
    """The roles of a wide table's columns: those that were stated, and rules that find the rest.

    Attributes:
        texts: the columns that cannot be counted.
        edges: the first, second and last columns. Among the counts, any header is just another
            word, so a header of numbers says something only at the edges.
    """

    def __init__(self, grid: Grid, options: Options) -> None:
        self.grid = grid
        self.options = options
        self.names = stated_names(grid, options)
        self.labels = grid.given(options, "label_column")
        self.metadata = grid.given(options, "metadata_column")
        stated = [*self.names, *self.labels, *self.metadata, *grid.index_columns]
        self.texts = _text_columns(grid, stated)
        last = grid.width - 1
        self.edges = sorted({0, min(1, last), last})

    def _unassigned(self, columns: Iterable[int]) -> list[int]:
        return sorted(set(columns) - {*self.names, *self.labels, *self.metadata})

    def _lacks_names(self) -> bool:
        return self.options.name_column is None and not self.names

    def _lacks_labels(self) -> bool:
        return self.options.label_column is None and not self.labels

    def find_labels_by_header(self) -> None:
        """Under such a header, text comes before numbers."""
        if self._lacks_labels():
            self.labels = self.grid.headed(LABEL_HEADER, self._unassigned(self.texts))
        if self._lacks_labels():
            self.labels = self.grid.headed(LABEL_HEADER, self._unassigned(self.edges))
        only_label(self.grid, self.labels)

    def find_names_in_first_column(self) -> None:
        if not self._lacks_names() or not self._unassigned([0]):
            return
        # Text that repeats is likelier to be the labels, unless another column can be those.
        may_repeat = bool(self.labels) or len(self.texts) > 1
        if _first_column_names_rows(self.grid, self.texts, may_repeat=may_repeat):
            self.names = [0]

    def find_names_by_header(self) -> None:
        """They must be text or, at an edge, have at least one cell that is no number."""
        if not self._lacks_names():
            return
        mixed = [column for column in self.edges if np.isnan(self.grid.numbers(column)).any()]
        self.names = self.grid.headed(NAME_HEADER, self._unassigned(self.texts + mixed))[:1]

    def take_only_text_as_labels(self) -> None:
        remaining = self._unassigned(self.texts)
        candidates = [column for column in remaining if self.grid.kinds[column] != "other"]
        if self._lacks_labels() and len(candidates) == 1:
            self.labels = candidates

    def take_texts_and_ids_as_metadata(self) -> None:
        self.metadata += self._unassigned([*self.texts, *self.grid.index_columns])
        for pattern in ID_HEADER, OLD_INDEX:
            self.metadata += self.grid.headed(pattern, self._unassigned(self.edges[1:]))

    def refuse_numbers_that_could_fill_a_role(self) -> None:
        """Numbers under the header of a role that is still open are ambiguous."""
        edges = self._unassigned(self.edges)
        if self._lacks_names() and len(self.grid) > 4:
            distinct = filter(self.grid.never_repeats, edges)
            self._refuse_any("name", self.grid.headed(NAME_HEADER, distinct))
        if self._lacks_labels():
            self._refuse_any("label", self.grid.headed(_PERHAPS_LABEL, edges))

    def _refuse_any(self, role: str, columns: list[int]) -> None:
        if columns:
            raise ValueError(
                f"The column {self.grid.headers[columns[0]]!r} could hold {role}s or counts. Set "
                f"{option(role + '_column')} to it, or to '' if it holds counts."
            )

    def schema(self) -> Schema:
        # The levels of a MultiIndex are joined into names, and are also kept apart as metadata.
        metadata = set(self.metadata)
        if len(self.grid.index_columns) > 1:
            metadata.update(self.grid.index_columns)
        metadata -= set(self.labels)
        if len(self.names) == 1:
            metadata -= set(self.names)
        return Schema(
            "wide",
            self.grid.headers,
            self.grid.has_header,
            names=self.names,
            label=only_label(self.grid, self.labels),
            metadata=sorted(metadata),
        )


def _schema_of_samples(grid: Grid, options: Options) -> Schema:
    """The rules run in order, and whatever they leave holds counts."""
    roles = _WideRoles(grid, options)
    roles.find_labels_by_header()
    roles.find_names_in_first_column()
    roles.find_names_by_header()
    roles.take_only_text_as_labels()
    roles.take_texts_and_ids_as_metadata()
    roles.refuse_numbers_that_could_fill_a_role()
    return roles.schema()


# Tables with a row for each feature


def _otu_columns(grid: Grid) -> list[int]:
    """The first or last column, if it has the header that an OTU table gives its features."""
    return grid.headed(OTU_HEADER, [0, grid.width - 1])


def _feature_name_columns(grid: Grid, texts: list[int], metadata: list[int]) -> list[int]:
    """The columns that could name the features, by the first rule that finds any."""
    otu_columns = _otu_columns(grid)
    if otu_columns:
        return otu_columns
    is_first_headed = FEATURE_HEADER.fullmatch(grid.headers[0])
    if is_first_headed or _first_column_names_rows(grid, texts, may_repeat=True):
        return [0]
    headed = grid.headed(FEATURE_HEADER, texts)
    return headed or [
        column for column in texts if column not in metadata and grid.never_repeats(column)
    ]


def _schema_of_features(grid: Grid, options: Options) -> Schema:
    names = stated_names(grid, options)
    stated_metadata = grid.given(options, "metadata_column")
    assigned = [*names, *stated_metadata, *_otu_columns(grid), *grid.index_columns]
    texts = _text_columns(grid, assigned)
    if options.name_column is None and not names:
        names = _feature_name_columns(grid, texts, stated_metadata)

    # One column names the features, and all else that is not counts describes them.
    names = names[:1]
    described = grid.headed(_ABOUT_FEATURES, range(grid.width))
    metadata = {*texts, *stated_metadata, *described, *grid.index_columns[1:]} - set(names)
    return Schema(
        "transposed", grid.headers, grid.has_header, names=names, metadata=sorted(metadata)
    )


# Which of the two it is


def _sign_of_features_in_rows(grid: Grid, options: Options) -> str | None:
    """What suggests that the rows are features, as the start of a sentence, if anything does."""
    header = grid.headers[0]
    names = grid.sample.distinct_texts(0)
    mostly_repeats = 2 * len(names) <= len(grid.sample)
    if header in (options.label_column, options.name_column) or mostly_repeats:
        return None

    holds_names = grid.kinds[0] == "text" or ID_HEADER.fullmatch(header) or 0 in grid.index_columns
    if holds_names and FEATURE_HEADER.fullmatch(header):
        return f"The first column is headed {header!r}"

    identifiers = list(filter(_FEATURE_NAME.fullmatch, names))
    symbols = list(filter(_GENE_SYMBOL.fullmatch, names))
    # Samples may be called CD1, CD2 and so on, but genes come in many families.
    families = {symbol[:2].upper() for symbol in symbols}
    if 2 * len(identifiers) > len(names) or len(families) > 2:
        return f"The rows have names such as {(identifiers or symbols)[0]!r}"

    sample_names = grid.headed(_SAMPLE_NAME, range(grid.width))
    if 2 * len(sample_names) > grid.width:
        return f"The columns have names such as {grid.headers[-1]!r}"
    return None


def _are_rows_features(grid: Grid, options: Options) -> bool:
    """Only the user or a tool's own marks can say so. A mere sign of it is an error."""
    if options.transpose is not None:
        return options.transpose
    first_and_last_names = grid.cells(0)[[0, -1]]
    if _otu_columns(grid) or any(map(SUMMARY_LINE.fullmatch, first_and_last_names)):
        return True
    sign = _sign_of_features_in_rows(grid, options)
    if sign:
        raise ValueError(
            f"{sign}, so the rows may be features. Set {option('transpose')} to say whether they "
            "are."
        )
    return False


def schema_of_counts(grid: Grid, options: Options) -> Schema:
    """The roles of the columns of a table that is a matrix of counts, either way round."""
    if _are_rows_features(grid, options):
        schema = _schema_of_features(grid, options)
    else:
        schema = _schema_of_samples(grid, options)
    refuse_doubtful_counts(grid, schema, options)
    return schema
