"""Which columns of a wide table hold counts, and whether its rows are samples or features."""

import re
from itertools import groupby

import numpy as np
import pandas as pd
from scipy.special import gammainc

from jaxcount.arguments import listed
from jaxcount.io.read_options import Options
from jaxcount.io.summaries import SUMMARY_LINE
from jaxcount.io.tables import cells
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema

_ABOUT_FEATURES = ("taxonomy", "confidence", "chr", "start", "end", "strand", "length")
_PERHAPS_LABEL = re.compile(
    r"group|cluster|condition|treatment|batch|diagnosis|outcome|sex|.*[\W_](label|class)", re.I
)
# The values of these can look just like counts.
_PERHAPS_METADATA = re.compile(
    r"(plot|site|station|subject|patient|participant|donor|store|customer|user|year|month|week|day"
    r"|date|time|age|depth|elevation|dose|replicate|quadrat|transect|trap)(\W.*)?"
    r"|.*[\W_](no\.?|nr\.?|number|code)",
    re.I,
)
_FEATURE_NAME = re.compile(
    r"(ENS[A-Z]*[GT]|FBgn|WBGene|AT[1-5CM]G|[NX][MR]_|LOC|K)\d{5,}([._|].*)?|Y[A-P][LR]\d{3}[CW].*"
    r"|(?i:gene|z?otu|asv|denovo)[\W_]?\d+|[0-9a-f]{32}|[ACGTN]{50,}|[dk]__.+|chr\w+[:_-]\d+[_-]\d+"
)
_GENE_SYMBOL = re.compile(r"(RP[LS]|ZNF|ZFP|TMEM|SLC|CCDC|CD)\d.*|MT-.+|ACTB|GAPDH|TP53|A1BG", re.I)
_SAMPLE_NAME = re.compile(r"([SED]RR|GSM)\d{5,}.*|.*\.[bs]am|.*[ACGT]{14,16}-\d+")


def given(grid: Grid, options: Options, option: str) -> list[int]:
    """The columns that an option names."""
    headers = filter(None, listed(getattr(options, option)))
    return [cells.find_column(grid.headers, header, option) for header in headers]


def headed(grid: Grid, pattern: re.Pattern[str], places: list[int]) -> list[int]:
    return [place for place in places if pattern.fullmatch(grid.headers[place])]


def either(grid: Grid, places: list[int]) -> str:
    return " or ".join(repr(grid.headers[place]) for place in places)


def the_label(grid: Grid, found: list[int]) -> int | None:
    if len(found) > 1:
        raise ValueError(
            f"The labels could be in {either(grid, found)}. Set label_column to one, or to ''."
        )
    return found[0] if found else None


def stated_names(grid: Grid, options: Options) -> list[int]:
    """The columns that the user, or else the file itself, says name the rows."""
    if options.name_column is not None:
        return given(grid, options, "name_column")
    labels = given(grid, options, "label_column") or headed(grid, cells.LABEL_HEADER, [*grid.index])
    return [place for place in grid.index if place not in labels]


def never_repeats(grid: Grid, place: int) -> bool:
    return bool(pd.Index(grid.sample.cells(place)).is_unique)


def _not_counts(grid: Grid, roles: list[int]) -> list[int]:
    """The columns of text. Flags are presences only in a table that has no numbers to count."""
    numbers = (i for i, x in enumerate(grid.kinds) if x == "number" and i not in roles)
    has_numbers = any(not cells.is_label_or_name(grid.headers[place]) for place in numbers)
    return [i for i, x in enumerate(grid.kinds) if x != "number" and (x != "flag" or has_numbers)]


def _first_names_rows(grid: Grid, texts: list[int], *, may_repeat: bool) -> bool:
    header = grid.headers[0]
    is_distinct = never_repeats(grid, 0)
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
    if len(grid) > 3 or (len(grid) > 1 and numbers.min() > 10 * largest_other):
        raise ValueError(
            f"The column {header!r} runs {', '.join(grid.cells(0)[:3])}, ... and never repeats, "
            f"like identifiers. Set name_column to {header!r}, or to '' if it holds counts."
        )
    return False


def _is_numbering(values: np.ndarray) -> bool:
    """Whether they always rise, or go like 1, 2, 3 or 1, 1, 2, 2 or 1, 2, 1, 2."""
    if len(values) < 5 or np.isnan(values).any():
        return False
    if len(values) >= 8 and (np.diff(values) > 0).all():
        return True
    levels = np.unique(values)
    repeats = len(values) // len(levels)
    is_consecutive = (
        len(levels) > 1 and (np.diff(levels) == 1).all() and (levels[0] or repeats == 1)
    )
    patterns = np.repeat(levels, repeats), np.tile(levels, repeats)
    return bool(is_consecutive) and any(np.array_equal(values, x) for x in patterns)


def _is_too_even(values: np.ndarray) -> bool:
    """Whether large numbers vary less than any counts do, as years and codes vary."""
    if len(values) < 3 or not values.min() >= 100:
        return False
    chi_square = values.var() * len(values) / values.mean()
    are_years = values.min() >= 1900 and values.max() <= 2100 and chi_square < len(values) / 2
    is_telling = len(values) > 4 and len(set(values)) > 2
    return bool(
        are_years or (is_telling and gammainc((len(values) - 1) / 2, chi_square / 2) < 1e-4)
    )


def _doubtful_at_edges(grid: Grid, counted: list[int], options: Options) -> set[int]:
    """The first and last columns of numbers that look like identifiers, dates or measurements."""
    edges = {*counted[:3], *counted[-2:]} - ({0} if options.name_column == "" else set())
    numbers = {place: grid.sample.numbers(place) for place in edges}
    found = {i for i, values in numbers.items() if _is_numbering(values) or _is_too_even(values)}
    if len(found) == len(edges) > 1:  # Then that is how this table's counts are.
        found = set()
    suspects = headed(grid, _PERHAPS_METADATA, list(edges)) if len(grid) > 2 else []
    return found | {i for i in suspects if numbers[i].min() > 0 or _is_numbering(numbers[i] + 1)}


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
    if not counted:
        raise ValueError(
            "No column holds counts. If the columns were not told apart, set delimiter. If one "
            "holds texts, set text_column."
        )
    if "" in listed(options.metadata_column):
        return
    if (
        len(counted) == 1
        and never_repeats(grid, counted[0])
        and _is_numbering(grid.numbers(counted[0]))
    ):
        raise ValueError("Its only numbers count the lines, so it holds no counts.")
    doubtful = _among_annotations(schema, counted)
    if schema.shape == "wide":
        doubtful |= _doubtful_at_edges(grid, counted, options)
    if doubtful:
        raise ValueError(
            f"The numbers in {[grid.headers[place] for place in sorted(doubtful)]} look like "
            "metadata. Set metadata_column to each of them, or add '' to it if they are counts."
        )


def _of_transposed(grid: Grid, options: Options, otus: list[int]) -> Schema:
    names = stated_names(grid, options)
    about = given(grid, options, "metadata_column")
    texts = _not_counts(grid, [*names, *about, *otus, *grid.index])
    if options.name_column is None and not names:
        is_named = otus or cells.FEATURE_HEADER.fullmatch(grid.headers[0])
        if is_named or _first_names_rows(grid, texts, may_repeat=True):
            names = otus[:1] or [0]
    facts = [i for i, header in enumerate(grid.headers) if header.lower() in _ABOUT_FEATURES]
    about = sorted({*texts, *about, *facts, *grid.index[1:]} - set(names[:1]))
    return Schema("transposed", grid.headers, grid.has_header, names[:1], about=about)


def _of_wide(grid: Grid, options: Options) -> Schema:
    names = stated_names(grid, options)
    labels = given(grid, options, "label_column")
    about = given(grid, options, "metadata_column")
    texts = _not_counts(grid, [*names, *labels, *about, *grid.index])
    # Among the counts, any header is just another word, so only those at the edges say anything.
    edges = sorted({0, min(1, len(grid.headers) - 1), len(grid.headers) - 1})

    def unassigned(places: list[int]) -> list[int]:
        return sorted(set(places) - {*names, *labels, *about})

    # The labels have a header that says so, and text comes before numbers.
    if options.label_column is None:
        labels = headed(grid, cells.LABEL_HEADER, unassigned(texts))
        labels = labels or headed(grid, cells.LABEL_HEADER, unassigned(edges))
    the_label(grid, labels)

    # The names are in the first column, or else in text under a header that says so.
    seeks_names = options.name_column is None
    if seeks_names and not names and unassigned([0]):
        names = [0] if _first_names_rows(grid, texts, may_repeat=bool(labels or texts[1:])) else []
    if seeks_names and not names:
        worded = [place for place in edges if np.isnan(grid.numbers(place)).any()]
        names = headed(grid, cells.NAME_HEADER, unassigned(texts + worded))[:1]

    # A single other column of text holds labels. Several are metadata, as are further identifiers.
    spare = [place for place in unassigned(texts) if grid.kinds[place] != "other"]
    if options.label_column is None and not labels and len(spare) == 1:
        labels = spare
    about += unassigned([*texts, *grid.index])
    about += headed(grid, cells.ID_HEADER, unassigned(edges[1:]))
    about += headed(grid, cells.OLD_INDEX, unassigned(edges[1:]))

    # Numbers under the header of a role that is still open are ambiguous.
    open_roles = {}
    if seeks_names and not names and len(grid) > 4:
        distinct = [place for place in unassigned(edges) if never_repeats(grid, place)]
        open_roles["name"] = headed(grid, cells.NAME_HEADER, distinct)
    if options.label_column is None and not labels:
        open_roles["label"] = headed(grid, _PERHAPS_LABEL, unassigned(edges))
    for role, places in open_roles.items():
        if places:
            raise ValueError(
                f"The column {either(grid, places[:1])} could hold {role}s or counts. Set "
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
    otus = headed(grid, cells.OTU_HEADER, [0, len(grid.headers) - 1])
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
