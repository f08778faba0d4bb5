"""The roles of a table's columns, which are decided once for all its batches."""

from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxcount.arguments import listed, warn
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import (
    COUNT_HEADER,
    FEATURE_HEADER,
    ID_HEADER,
    LABEL_HEADER,
    NAME_HEADER,
    OLD_INDEX,
    OTU_HEADER,
    PERHAPS_KEY,
    PERHAPS_LABEL,
    TEXT_HEADER,
    TOTAL,
    WORDS_IN_PHRASE,
    WORDS_IN_PROSE,
    are_headers_of_counts,
    find_column,
    is_label_or_name,
    num_words,
)
from jaxcount.io.tables.grid import Grid

_FIRST_ROWS, _MIN_SERIAL_ROWS, _MIN_ROWS_FOR_NAMES, _MIN_ROWS_FOR_DOUBT = 200, 5, 10, 20
_MOST_NUMBERS_BESIDE_TEXTS, _MOST_COLUMNS_BESIDE_TEXTS, _MOST_LONG_COLUMNS = 10, 200, 12
_ABOUT_FEATURES = ("taxonomy", "confidence", "chr", "start", "end", "strand", "length")


@dataclass(frozen=True)
class Schema:
    """The role of each column of a table. Columns are given by position.

    Attributes:
        shape: whether a row holds a sample's texts, a sample's counts, a feature's counts, or one
            count.
        names: the columns that together name a row. In a long table: the sample, the feature and
            the count.
        about: those of metadata. In a wide table, any column without a role holds counts.
    """

    shape: Literal["texts", "wide", "transposed", "long"]
    headers: list[str]
    has_header: bool
    names: list[int]
    label: int | None = None
    texts: list[int] = field(default_factory=list)
    about: list[int] = field(default_factory=list)

    def others(self, grid: Grid) -> list[int]:
        taken = {*self.names, self.label, *self.texts, *self.about}
        return [place for place in range(len(grid.headers)) if place not in taken]


def _given(grid: Grid, options: Options, option: str) -> list[int]:
    return [find_column(grid.headers, x, option) for x in listed(getattr(options, option)) if x]


def _either(grid: Grid, places: list[int]) -> str:
    return " or ".join(repr(grid.headers[place]) for place in places)


def _the_label(grid: Grid, found: list[int]) -> int | None:
    if len(found) > 1:
        raise ValueError(
            f"The labels could be in {_either(grid, found)}. Set label_column to one, or to ''."
        )
    return found[0] if found else None


def _headed_as_labels(grid: Grid, places: list[int]) -> list[int]:
    return [place for place in places if LABEL_HEADER.fullmatch(grid.headers[place])]


def _index(grid: Grid, options: Options) -> list[int]:
    """The columns that the file itself says name the rows."""
    if options.name_column is not None:
        return _given(grid, options, "name_column")
    labels = _given(grid, options, "label_column") or _headed_as_labels(grid, list(grid.index))
    return [place for place in grid.index if place not in labels]


def _is_unique(grid: Grid, place: int) -> bool:
    return bool(pd.Index(grid.sample.cells(place)).is_unique)


def _is_serial(grid: Grid, place: int) -> bool:
    return len(grid) >= _MIN_SERIAL_ROWS and bool((np.diff(grid.sample.numbers(place)) == 1).all())


def _text_columns(grid: Grid, cells: dict[int, list[str]], options: Options) -> list[int]:
    """Guess the column of texts. A table of counts has none.

    ``cells`` has the first filled cells of each column.
    """
    headers, kinds = grid.headers, grid.kinds
    free = [
        i
        for i in cells
        if headers[i] not in options.headers
        and not is_label_or_name(headers[i])
        and i not in grid.index
    ]
    numeric = [i for i in free if kinds[i] == "number" and np.isfinite(grid.numbers(i)).any()]
    if len(numeric) > _MOST_NUMBERS_BESIDE_TEXTS:
        return []
    words = {i: fmean(map(num_words, cells[i])) for i in free if cells[i]}
    headed = [i for i, mean in words.items() if mean and TEXT_HEADER.fullmatch(headers[i])]
    words = {i: mean for i, mean in words.items() if kinds[i] != "other"}
    found = headed or [i for i, mean in words.items() if mean >= WORDS_IN_PROSE]
    if not found and not numeric and kinds.count("flag") < 2:
        found = [i for i, mean in words.items() if mean >= WORDS_IN_PHRASE or len(cells) == 1]
    if len(found) > 1:
        raise ValueError(
            f"The texts could be in {_either(grid, found)}. Set text_column to one or more."
        )
    is_labelled = bool(options.label_column or _headed_as_labels(grid, list(cells)))
    if found and not headed and len(numeric) > (not is_labelled):
        raise ValueError(
            f"The table has both prose and numbers. Set text_column to {_either(grid, found)} to "
            "count its words, or to '' if the numbers are the counts."
        )
    # A vocabulary, or a list of genes and their kinds, is easily given in place of its matrix.
    if found and not headed and len(texts := cells[found[0]]) >= _MIN_SERIAL_ROWS:
        terse = all(text.isascii() and " " not in text for text in texts)
        if terse or (len(set(texts)) == 1 and texts[0].count(" ") < 2):
            raise ValueError(
                f"It looks like a list of names, such as {texts[0][:40]!r}, and holds no counts. "
                f"If these are texts, set text_column to {headers[found[0]]!r}."
            )
    return found


def _may_hold_texts(grid: Grid, options: Options) -> bool:
    headers = grid.headers
    if (
        options.says_counts
        or len(headers) > _MOST_COLUMNS_BESIDE_TEXTS
        or are_headers_of_counts(headers)
    ):
        return False
    numeric = [x for x, dtype in zip(headers, grid.body.dtypes, strict=True) if dtype.kind in "iu"]
    if (
        sum(not is_label_or_name(x) and x not in options.headers for x in numeric)
        > _MOST_NUMBERS_BESIDE_TEXTS
    ):
        return False
    return len(headers) == 1 or "text" in grid.kinds or any(map(TEXT_HEADER.fullmatch, headers))


def _of_texts(grid: Grid, options: Options) -> Schema | None:
    headers, texts = grid.headers, _given(grid, options, "text_column")
    if not texts and not _may_hold_texts(grid, options):
        return None
    first = grid.rows(0, _FIRST_ROWS)
    cells = {i: list(filter(None, first.cells(i))) for i in range(len(headers))}
    cells = {i: found for i, found in cells.items() if found or LABEL_HEADER.fullmatch(headers[i])}
    if not (texts := texts or _text_columns(first, cells, options)):
        return None

    def names_rows(place: int) -> bool:
        distinct = len(set(cells[place])) == len(cells[place]) >= _MIN_ROWS_FOR_NAMES
        return (distinct and not LABEL_HEADER.fullmatch(headers[place])) or bool(
            NAME_HEADER.fullmatch(headers[place])
        )

    labels, names = _given(grid, options, "label_column"), _index(grid, options)
    taken = *texts, *labels, *names, *_given(grid, options, "metadata_column")
    spare = [place for place in cells if place not in taken]
    if options.name_column is None and not names:
        headed = [i for i in spare if headers[i] and NAME_HEADER.fullmatch(headers[i])]
        names = [0] if 0 in spare and names_rows(0) else headed[:1]
    if options.label_column is None:
        spare = [place for place in spare if place not in names]
        labels = _headed_as_labels(grid, spare) or [
            i for i in spare if not names_rows(i) and first.kinds[i] != "other"
        ]
    return Schema("texts", headers, grid.has_header, names, _the_label(grid, labels), texts)


def _guess_long(grid: Grid, places: list[int]) -> tuple[int, int] | None:
    """The columns of features and of counts, if the table is long."""
    headers, first = grid.headers, grid.rows(0, _FIRST_ROWS)
    texts = [i for i in places if first.kinds[i] != "number"]
    counts = [i for i in places if i not in texts and COUNT_HEADER.fullmatch(headers[i])]
    # A column of small numbers under the header "word" counts that word.
    features = [
        i
        for i in places
        if FEATURE_HEADER.fullmatch(headers[i])
        and (i in texts or ID_HEADER.fullmatch(headers[i]) or len(places) == 3)
    ]
    if features and len(counts) == 1:
        return features[0], counts[0]
    numeric = [i for i in places[2:] if i not in texts]
    if not numeric or _is_unique(first, places[0]):
        return None
    if len(places) == 3 and not LABEL_HEADER.fullmatch(headers[places[1]]):
        if (
            places[1] in texts
            or ID_HEADER.fullmatch(headers[places[1]])
            or counts
            or grid.index == (0, 1)
        ):
            return places[1], places[2]
        pairs, values = grid.sample.body.iloc[:, places[:2]], grid.sample.numbers(places[2])
        doubt = len(grid) >= _MIN_ROWS_FOR_DOUBT and values.all() and not pairs.duplicated().any()
    else:
        doubt = len(places) > 3 and numeric == counts and len(counts) == 1 and places[1] in texts
    if doubt:
        raise ValueError(
            "The table could have a line for each sample, or for each count. Set count_column to "
            "'' for the first, or set feature_column for the second."
        )
    return None


def _of_long(grid: Grid, options: Options) -> Schema | None:
    headers, asked = grid.headers, bool(options.feature_column or options.count_column)
    # R and pandas number the lines in a first column without a header.
    places = list(range(len(headers)))[len(headers) > 3 and not headers[0] :]
    if "" in (options.feature_column, options.count_column) or not (
        asked or 3 <= len(places) <= _MOST_LONG_COLUMNS
    ):
        return None
    if (guess := (None, None) if asked else _guess_long(grid, places)) is None:
        return None
    roles = {
        "count_column": COUNT_HEADER,
        "feature_column": FEATURE_HEADER,
        "name_column": NAME_HEADER,
    }
    found = [
        next(iter(_given(grid, options, role)), x)
        for role, x in zip(roles, (*guess[::-1], None), strict=True)
    ]
    for number, pattern in enumerate(roles.values()):
        if found[number] is None:
            free = [i for i in places if i not in found and headers[i] != options.label_column]
            if not free:
                raise ValueError("A long table needs columns of samples, features and counts.")
            if pattern is NAME_HEADER:  # A label, or another name of the feature, is no sample.
                unlikely = LABEL_HEADER, FEATURE_HEADER
                free = [
                    i for i in free if not any(x.fullmatch(headers[i]) for x in unlikely)
                ] or free
            headed = [i for i in free if pattern.fullmatch(headers[i])]
            found[number] = headed[0] if headed else free[0 if pattern is NAME_HEADER else -1]
    count, feature, sample = (place for place in found if place is not None)
    names = [feature, sample, count] if options.transpose else [sample, feature, count]
    return Schema("long", headers, grid.has_header, names)


def _not_counts(grid: Grid, roles: list[int]) -> list[int]:
    """The columns that do not hold counts.

    Flags are presences only in a table that has no numbers to count.
    """
    kinds = grid.kinds
    numbers = (
        i for i, x in enumerate(kinds) if x == "number" and i not in roles and i not in grid.index
    )
    has_numbers = any(not is_label_or_name(grid.headers[place]) for place in numbers)
    return [i for i, x in enumerate(kinds) if x != "number" and (x != "flag" or has_numbers)]


def _first_names_rows(grid: Grid, texts: list[int], *, other_labels: bool) -> bool:
    header, is_text = grid.headers[0], 0 in texts and grid.kinds[0] != "other"
    if NAME_HEADER.fullmatch(header):
        if not (0 in texts or other_labels or _is_unique(grid, 0)):
            cells = pd.Index(grid.cells(0))
            raise ValueError(
                f"The column {header!r} repeats {cells[cells.duplicated()][0]!r}. Set "
                "feature_column if the table has a row for each count, or name_column if it has "
                "one for each sample."
            )
        return True
    if 0 not in texts and _is_serial(grid, 0):
        raise ValueError(
            f"The column {header!r} runs {', '.join(grid.cells(0)[:3])}, ... like row numbers. "
            f"Set name_column to {header!r}, or to '' if it holds counts."
        )
    return is_text and (other_labels or _is_unique(grid, 0))


def _among_annotations(grid: Grid, schema: Schema, options: Options) -> list[int]:
    """Short runs of numbers that stand between columns of text, apart from the counts."""
    if options.metadata_column is not None or not schema.about:
        return []
    others, walls = set(schema.others(grid)), {*schema.names, *schema.about}
    runs = [
        list(run) for kept, run in groupby(range(len(grid.headers)), others.__contains__) if kept
    ]
    longest = max(map(len, runs), default=0)
    return [
        i
        for run in runs
        if 2 * len(run) <= longest and {run[0] - 1, run[-1] + 1} <= walls
        for i in run
    ]


def _looks_like_key(grid: Grid, place: int, options: Options) -> bool:
    """Whether its header suggests names or dates, and its numbers are distinct or like years."""
    if options.metadata_column is not None or options.name_column == "":
        return False
    if not PERHAPS_KEY.fullmatch(grid.headers[place]) or len(grid) < 3:
        return False
    least = grid.sample.numbers(place).min()
    return bool(least >= 1800 or (least > 0 and _is_unique(grid, place)))


def _of_transposed(grid: Grid, options: Options, otus: list[int]) -> Schema:
    headers, names = grid.headers, _index(grid, options)
    about = _given(grid, options, "metadata_column")
    texts = _not_counts(grid, [*names, *about, *otus])
    if options.name_column is None and not names:
        is_named = (
            otus
            or FEATURE_HEADER.fullmatch(headers[0])
            or _first_names_rows(grid, texts, other_labels=True)
        )
        names = (otus[:1] or [0]) if is_named else []
    facts = [i for i, header in enumerate(headers) if header.lower() in _ABOUT_FEATURES]
    about = sorted({*texts, *about, *facts, *grid.index[1:]} - set(names[:1]))
    schema = Schema("transposed", headers, grid.has_header, names[:1], about=about)
    if numbers := _among_annotations(grid, schema, options):
        warn(
            f"The numbers in {[headers[i] for i in numbers]} stand among the annotations, and were "
            "taken for more of them. If they are samples, set metadata_column to ''."
        )
    return replace(schema, about=sorted(about + numbers))


def _of_wide(grid: Grid, options: Options) -> Schema:
    headers, names = grid.headers, _index(grid, options)
    labels, about = (_given(grid, options, x) for x in ("label_column", "metadata_column"))
    texts = _not_counts(grid, [*names, *labels, *about])
    # Among the counts, any header is just another word.
    edges = {0, 1, len(headers) - 1} & set(range(len(headers))) - {*names, *about}
    if options.label_column is None:
        found = _headed_as_labels(grid, sorted(edges | set(texts) - {*names, *about}))
        labels = [place for place in found if place in texts] or found
    label, may_name = _the_label(grid, labels), options.name_column is None
    if may_name and not names and 0 not in (label, *about):
        names = [0] * _first_names_rows(grid, texts, other_labels=bool(labels or texts[1:]))
    others = [place for place in texts if place not in (*names, label, *about)]
    if may_name and not names:
        worded = [i for i in sorted(edges - {label}) if np.isnan(grid.numbers(i)).any()]
        names = [i for i in others + worded if NAME_HEADER.fullmatch(headers[i])][:1]
        others = [place for place in others if place not in names]
    candidates = [place for place in others if grid.kinds[place] != "other"]
    if options.label_column is None and label is None and len(candidates) == 1:
        others.remove(label := candidates[0])
    numeric = sorted(edges - {*names, label, *texts})
    others += about + [
        i
        for i in numeric
        if i and (ID_HEADER.fullmatch(headers[i]) or OLD_INDEX.fullmatch(headers[i]))
    ]
    for place in numeric:
        may_be = []
        if may_name and not names and place not in others and NAME_HEADER.fullmatch(headers[place]):
            may_be = ["name"] * (_is_unique(grid, place) and len(grid) >= _MIN_SERIAL_ROWS)
        if (
            options.label_column is None
            and label is None
            and PERHAPS_LABEL.fullmatch(headers[place])
        ):
            may_be.append("label")
        for role in may_be:
            raise ValueError(
                f"The column {headers[place]!r} could hold {role}s or counts. Set {role}_column to "
                "it, or to '' if it holds counts."
            )
    levels = [i for i in grid.index if i != label and [i] != names]
    schema = Schema(
        "wide", headers, grid.has_header, names, label, about=sorted({*others, *levels})
    )
    keys = [i for i in numeric if i < 2 and i not in others and _looks_like_key(grid, i, options)]
    if numbers := sorted({*keys, *_among_annotations(grid, schema, options)}):
        warn(
            f"The numbers in {[headers[i] for i in numbers]} look like metadata, but were counted. "
            "Set name_column or metadata_column to them, or metadata_column to '' if they are "
            "counts."
        )
    if len(kept := schema.others(grid)) == 1 and _is_serial(grid, kept[0]):
        raise ValueError("Its only numbers count the lines, so it holds no counts.")
    return schema


def _of_counts(grid: Grid, options: Options) -> Schema:
    first, ends = grid.headers[0], (0, len(grid.headers) - 1)
    otus = [place for place in ends if OTU_HEADER.fullmatch(grid.headers[place])]
    if options.transpose or (options.transpose is None and otus):
        return _of_transposed(grid, options, otus)
    if (
        options.transpose is None
        and FEATURE_HEADER.fullmatch(first)
        and (grid.kinds[0] == "text" or ID_HEADER.fullmatch(first) or 0 in grid.index)
        and first not in (options.label_column, options.name_column)
        and 2 * len(set(grid.sample.cells(0))) > len(grid.sample)
    ):
        raise ValueError(
            f"The first column is headed {first!r}, so the rows may be features. Set transpose to "
            "say whether they are."
        )
    return _of_wide(grid, options)


def _following(earlier: Schema, grid: Grid, options: Options) -> Options:
    """The schema of a second table, which may lack the first one's labels or header.

    The first table's columns keep their roles where this one has them, and only there.
    """
    is_comparable = earlier.has_header or len(earlier.headers) == len(grid.headers)

    def shared(places: list[int]) -> list[str]:
        return [
            x for i in places if is_comparable and (x := earlier.headers[i]) and x in grid.headers
        ]

    about, names, texts = shared(earlier.about), shared(earlier.names), shared(earlier.texts)
    changes: dict[str, Any] = {
        "metadata_column": about if earlier.about else options.metadata_column and None
    }
    if earlier.label is not None:
        changes["label_column"] = next(iter(shared([earlier.label])), None)
    elif options.label_column and options.label_column not in grid.headers:
        changes["label_column"] = None
    if earlier.shape != "long" and len(earlier.names) == 1:
        changes["name_column"] = names[0] if names else None
    if earlier.texts:
        changes["text_column"] = texts if len(texts) == len(earlier.texts) else None
        if (
            changes["text_column"]
            and not changes.get("label_column")
            and not any(map(LABEL_HEADER.fullmatch, grid.headers))
        ):
            changes["label_column"] = ""
    return replace(options, **changes)


def infer_schema(grid: Grid, options: Options, earlier: Schema | None) -> Schema:
    """Give each column of a table its role.

    ``earlier`` is that of another file that was read with the same options.
    """
    if not len(grid) or not grid.headers:
        raise ValueError(
            "The table has a header but no rows." if grid.headers else "It has no columns."
        )
    if earlier is not None:
        if grid.has_header and earlier.headers == grid.headers:
            return earlier
        options = _following(earlier, grid, options)
    if (schema := _of_texts(grid, options)) is None and grid.overflow:
        raise ValueError(grid.overflow)
    schema = schema or _of_long(grid, options) or _of_counts(grid, options)
    if schema.shape in ("wide", "transposed"):
        if not (kept := schema.others(grid)):
            raise ValueError(
                "No column holds counts. If the columns were not told apart, set delimiter. If one "
                "holds texts, set text_column."
            )
        if TOTAL.fullmatch(last := grid.headers[kept[-1]]):
            *parts, total = (np.nan_to_num(grid.sample.numbers(place)) for place in kept)
            if total.any() and (total == sum(parts)).all():
                raise ValueError(f"The last column, {last!r}, is the sum of the others. Remove it.")
    return schema
