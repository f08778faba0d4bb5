"""Which columns of a wide table hold counts, and whether its rows are samples or features."""

import re
from collections import Counter
from itertools import groupby

import numpy as np
import pandas as pd

from jaxcount.arguments import listed
from jaxcount.io.read_options import Options
from jaxcount.io.summaries import SUMMARY_LINE
from jaxcount.io.tables import cells
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema

_ABOUT_FEATURES = re.compile(
    r"taxonomy|confidence|chr|start|end|strand|(.*[\W_])?length|(tax|entrez|gene)\w*id", re.I
)
_PERHAPS_LABEL = re.compile(
    r"group|cluster|condition|treatment|batch|diagnosis|outcome|sex|.*[\W_](label|class)", re.I
)
# The values of these can look just like counts.
_PERHAPS_METADATA = re.compile(
    r"(plot|site|station|subject|patient|participant|donor|store|customer|user|year|month|week|day"
    r"|date|time|age|depth|elevation|dose|replicate|quadrat|transect|trap)([\W_].*)?"
    r"|.*[\W_](no\.?|nr\.?|number|code)",
    re.I,
)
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


def the_label(grid: Grid, found: list[int]) -> int | None:
    if len(found) > 1:
        raise ValueError(
            f"The labels could be in {grid.either(found)}. Set label_column to one, or to ''."
        )
    return found[0] if found else None


def stated_names(grid: Grid, options: Options) -> list[int]:
    """The columns that the user, or else the file itself, says name the rows."""
    if options.name_column is not None:
        return grid.given(options, "name_column")
    labels = grid.given(options, "label_column") or grid.headed(cells.LABEL_HEADER, grid.index)
    return [place for place in grid.index if place not in labels]


def _not_counts(grid: Grid, roles: list[int]) -> list[int]:
    """The columns of text. Flags are presences only in a table that has no numbers to count."""
    numbers = (i for i, x in enumerate(grid.kinds) if x == "number" and i not in roles)
    has_numbers = any(not cells.is_label_or_name(grid.headers[place]) for place in numbers)
    return [i for i, x in enumerate(grid.kinds) if x != "number" and (x != "flag" or has_numbers)]


def _first_names_rows(grid: Grid, texts: list[int], *, may_repeat: bool) -> bool:
    header = grid.headers[0]
    is_distinct = grid.never_repeats(0)
    if cells.NAME_HEADER.fullmatch(header):
        if 0 in texts or may_repeat or is_distinct:
            return True
        names = pd.Index(grid.cells(0))
        raise ValueError(
            f"The column {header!r} repeats {names[names.duplicated()][0]!r}. Set feature_column "
            "if the table has a row for each count, or name_column if it has one for each sample."
        )
    if 0 in texts:
        return grid.kinds[0] != "other" and (may_repeat or is_distinct)
    numbers = grid.sample.numbers(0)
    if not is_distinct or len(grid.headers) == 1 or (numbers != np.floor(numbers)).any():
        return False
    # Two or three counts often differ, so those must also stand apart from the others.
    largest_other = np.nanmax(grid.texts.numbers[grid.codes[:3, 1:]], initial=9)
    stands_apart = len(grid) > 1 and numbers.min() > 10 * largest_other
    if len(grid) > 3 or stands_apart or np.array_equal(np.diff(numbers), [1, 1]):
        raise ValueError(
            f"The column {header!r} runs {', '.join(grid.cells(0)[:3])}, ... and never repeats, "
            f"like identifiers. Set name_column to {header!r}, or to '' if it holds counts."
        )
    return False


def _is_numbering(values: np.ndarray) -> bool:
    """Whether they never fall, or go like 1, 2, 3 or 1, 1, 2, 2 or 1, 2, 1, 2."""
    levels = np.unique(values)
    if len(values) < 5 or len(levels) < 2 or not (levels[0] > 0 or len(levels) == len(values)):
        return False
    if len(values) >= 8 and len(levels) > 2 and (np.diff(values) >= 0).all():
        return True
    repeats = len(values) // len(levels)
    patterns = np.repeat(levels, repeats), np.tile(levels, repeats)
    return (np.diff(levels) == 1).all() and any(np.array_equal(values, x) for x in patterns)


def _doubtful_at_edges(grid: Grid, counted: list[int], shape: str) -> set[int]:
    """The first and last columns of numbers that look like identifiers, dates or measurements."""
    # Headers that differ only in a number, as Otu1 and Otu2 do, make a family of counts.
    stems = {place: re.sub(r"\d+", "0", grid.headers[place]) for place in counted}
    sizes = Counter(stems.values())
    numbers = grid.texts.numbers[grid.sample.codes[:, counted]]
    inner = numbers[:, 1:-1]
    edges = {*counted[:3], *counted[-2:]} if shape == "wide" else {counted[0]}
    found = set()
    for place in edges:
        values = grid.sample.numbers(place)
        is_alone = sizes[stems[place]] == 1 and len(values) > 1
        is_positive = values.min() > 0 and len(values) > 4 and len(counted) > 3
        is_too_even = values.min() >= 1000 and 20 * values.var() < values.mean() and len(values) > 3
        is_too_even = is_too_even and np.median(numbers) not in values
        is_too_large = is_positive and values.min() > 2 * np.nanmax(inner, initial=5)
        is_too_large &= not (2 * values == numbers.sum(1)).all()  # A total has its own error.
        precedes_family = is_positive and place == counted[0] and len(sizes) == 2
        lacks_zeros = is_positive and shape != "wide" and (inner == 0).sum(0).min() > 20
        is_suspect = values.min() > 0 or _is_numbering(values + 1)
        is_suspect &= bool(_PERHAPS_METADATA.fullmatch(grid.headers[place])) and shape == "wide"
        is_odd = is_too_even or is_too_large or precedes_family or lacks_zeros or is_suspect
        if (is_alone and is_odd) or (_is_numbering(values) and shape == "wide"):
            found.add(place)
    # If all of them do, that is how this table's counts are.
    return set() if len(found) == len(edges) > 1 else found


def _among_annotations(schema: Schema, counted: list[int]) -> set[int]:
    """Short runs of numbers that stand between columns of text, apart from the counts."""
    walls = {*schema.names, *schema.about, schema.label}
    groups = groupby(range(len(schema.headers)), set(counted).__contains__)
    runs = [list(run) for is_counted, run in groups if is_counted]
    longest = max(map(len, runs))
    walled = (x for x in runs if 2 * len(x) <= longest and {x[0] - 1, x[-1] + 1} <= walls)
    return {place for run in walled for place in run} if schema.about else set()


def _refuse_doubtful_counts(grid: Grid, schema: Schema, options: Options) -> None:
    counted = schema.others(grid.headers)
    counted = [place for place in counted if not SUMMARY_LINE.fullmatch(grid.headers[place])]
    if not counted:
        raise ValueError(
            "No column holds counts. If the columns were not told apart, set delimiter. If one "
            "holds texts, set text_column."
        )
    if "" in listed(options.metadata_column):
        return
    doubtful = _among_annotations(schema, counted) | _doubtful_at_edges(grid, counted, schema.shape)
    doubtful -= {0} if options.name_column == "" else set()
    if doubtful == set(counted) and (np.diff(grid.numbers(counted[0])) == 1).all():
        raise ValueError("Its only numbers count the lines, so it holds no counts.")
    if doubtful:
        raise ValueError(
            f"The numbers in {[grid.headers[place] for place in sorted(doubtful)]} look like "
            "metadata. Set metadata_column to each of them, or add '' to it if they are counts."
        )


def _of_transposed(grid: Grid, options: Options, otus: list[int]) -> Schema:
    names = stated_names(grid, options)
    about = grid.given(options, "metadata_column")
    texts = _not_counts(grid, [*names, *about, *otus, *grid.index])
    if options.name_column is None and not names:
        is_named = otus or cells.FEATURE_HEADER.fullmatch(grid.headers[0])
        if is_named or _first_names_rows(grid, texts, may_repeat=True):
            names = otus[:1] or [0]
        spare = [place for place in texts if place not in about and grid.never_repeats(place)]
        names = names or grid.headed(cells.FEATURE_HEADER, texts) or spare
    facts = grid.headed(_ABOUT_FEATURES, range(len(grid.headers)))
    about = sorted({*texts, *about, *facts, *grid.index[1:]} - set(names[:1]))
    return Schema("transposed", grid.headers, grid.has_header, names[:1], about=about)


def _of_wide(grid: Grid, options: Options) -> Schema:
    names = stated_names(grid, options)
    labels = grid.given(options, "label_column")
    about = grid.given(options, "metadata_column")
    texts = _not_counts(grid, [*names, *labels, *about, *grid.index])
    # Among the counts, any header is just another word, so only those at the edges say anything.
    edges = sorted({0, min(1, len(grid.headers) - 1), len(grid.headers) - 1})

    def unassigned(places: list[int]) -> list[int]:
        return sorted(set(places) - {*names, *labels, *about})

    # The labels have a header that says so, and text comes before numbers.
    if options.label_column is None:
        labels = grid.headed(cells.LABEL_HEADER, unassigned(texts))
        labels = labels or grid.headed(cells.LABEL_HEADER, unassigned(edges))
    the_label(grid, labels)

    # The names are in the first column, or else in text under a header that says so.
    seeks_names = options.name_column is None
    if seeks_names and not names and unassigned([0]):
        names = [0] if _first_names_rows(grid, texts, may_repeat=bool(labels or texts[1:])) else []
    if seeks_names and not names:
        worded = [place for place in edges if np.isnan(grid.numbers(place)).any()]
        names = grid.headed(cells.NAME_HEADER, unassigned(texts + worded))[:1]

    # A single other column of text holds labels. Several are metadata, as are further identifiers.
    spare = [place for place in unassigned(texts) if grid.kinds[place] != "other"]
    if options.label_column is None and not labels and len(spare) == 1:
        labels = spare
    about += unassigned([*texts, *grid.index])
    about += grid.headed(cells.ID_HEADER, unassigned(edges[1:]))
    about += grid.headed(cells.OLD_INDEX, unassigned(edges[1:]))

    # Numbers under the header of a role that is still open are ambiguous.
    open_roles = {}
    if seeks_names and not names and len(grid) > 4:
        distinct = [place for place in unassigned(edges) if grid.never_repeats(place)]
        open_roles["name"] = grid.headed(cells.NAME_HEADER, distinct)
    if options.label_column is None and not labels:
        open_roles["label"] = grid.headed(_PERHAPS_LABEL, unassigned(edges))
    for role, places in open_roles.items():
        if places:
            raise ValueError(
                f"The column {grid.either(places[:1])} could hold {role}s or counts. Set "
                f"{role}_column to it, or to '' if it holds counts."
            )
    about += grid.index if len(grid.index) > 1 else []
    about = sorted(set(about) - set(labels) - (set(names) if len(names) == 1 else set()))
    return Schema(
        "wide", grid.headers, grid.has_header, names, the_label(grid, labels), about=about
    )


def _sign_of_features_in_rows(grid: Grid, options: Options) -> str | None:
    first = grid.headers[0]
    names = grid.sample.coded(0)[1]
    if first in (options.label_column, options.name_column) or 2 * len(names) <= len(grid.sample):
        return None
    is_named = grid.kinds[0] == "text" or cells.ID_HEADER.fullmatch(first) or 0 in grid.index
    if is_named and cells.FEATURE_HEADER.fullmatch(first):
        return f"The first column is headed {first!r}"
    identifiers = list(filter(_FEATURE_NAME.fullmatch, names))
    symbols = list(filter(_GENE_SYMBOL.fullmatch, names))
    # Samples may be called CD1, CD2 and so on, but genes come in many families.
    if 2 * len(identifiers) > len(names) or len({symbol[:2].upper() for symbol in symbols}) > 2:
        return f"The rows have names such as {(identifiers or symbols)[0]!r}"
    if 2 * sum(bool(_SAMPLE_NAME.fullmatch(x)) for x in grid.headers) > len(grid.headers):
        return f"The columns have names such as {grid.headers[-1]!r}"
    return None


def of_counts(grid: Grid, options: Options) -> Schema:
    otus = grid.headed(cells.OTU_HEADER, [0, len(grid.headers) - 1])
    transpose = options.transpose
    if transpose is None and (otus or any(map(SUMMARY_LINE.fullmatch, grid.cells(0)[[0, -1]]))):
        transpose = True
    sign = _sign_of_features_in_rows(grid, options) if transpose is None else None
    if sign:
        raise ValueError(
            f"{sign}, so the rows may be features. Set transpose to say whether they are."
        )
    schema = _of_transposed(grid, options, otus) if transpose else _of_wide(grid, options)
    _refuse_doubtful_counts(grid, schema, options)
    return schema
