"""Whether a table holds texts, one count in each row or many, and the roles of its columns."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from jaxcount.arguments import listed
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import (
    COUNT_HEADER,
    FEATURE_HEADER,
    ID_HEADER,
    LABEL_HEADER,
    NAME_HEADER,
    TEXT_HEADER,
    WORDS_IN_PHRASE,
    WORDS_IN_PROSE,
    are_headers_of_counts,
    is_label_or_name,
    num_words,
)
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema
from jaxcount.io.tables.tools import of_tool
from jaxcount.io.tables.wide import of_counts, stated_names, the_label

_FIRST_ROWS = slice(200)
_MOST_NUMBERS_BESIDE_TEXTS = 10
_MOST_COLUMNS_BESIDE_TEXTS = 200
_MOST_LONG_COLUMNS = 12


def _text_columns(grid: Grid, cells: dict[int, list[str]], options: Options) -> list[int]:
    """Guess the column of texts. A table of counts has none.

    ``cells`` has the first filled cells of each column.
    """
    headers = grid.headers
    unassigned = [i for i in cells if headers[i] not in options.headers and i not in grid.index]
    unassigned = [i for i in unassigned if not is_label_or_name(headers[i])]
    numeric = [
        i for i in unassigned if grid.kinds[i] == "number" and np.isfinite(grid.numbers(i)).any()
    ]
    if len(numeric) > _MOST_NUMBERS_BESIDE_TEXTS:
        return []
    words = {i: fmean(map(num_words, cells[i])) for i in unassigned if cells[i]}
    named = grid.headed(TEXT_HEADER, [i for i, mean in words.items() if mean])
    words = {i: mean for i, mean in words.items() if grid.kinds[i] != "other"}
    found = named or [i for i, mean in words.items() if mean >= WORDS_IN_PROSE]
    if not found and not numeric and grid.kinds.count("flag") < 2:
        found = [i for i, mean in words.items() if mean >= WORDS_IN_PHRASE or len(cells) == 1]
    if len(found) > 1:
        raise ValueError(
            f"The texts could be in {grid.either(found)}. Set text_column to one or more."
        )
    is_labelled = bool(options.label_column or grid.headed(LABEL_HEADER, cells))
    if found and not named and len(numeric) > (not is_labelled):
        raise ValueError(
            f"The table has both prose and numbers. Set text_column to {grid.either(found)} to "
            "count its words, or to '' if the numbers are the counts."
        )
    # A vocabulary, or a list of genes and their kinds, is easily given in place of its matrix.
    texts = cells[found[0]] if found and not named else []
    if len(texts) >= 5:
        terse = all(text.isascii() and " " not in text for text in texts)
        if terse or (len(set(texts)) == 1 and texts[0].count(" ") < 2):
            raise ValueError(
                f"It looks like a list of names, such as {texts[0][:40]!r}, and holds no counts. "
                f"If these are texts, set text_column to {headers[found[0]]!r}."
            )
    return found


def _of_texts(grid: Grid, options: Options) -> Schema | None:
    headers = grid.headers
    texts = grid.given(options, "text_column")
    is_wide = len(headers) > _MOST_COLUMNS_BESIDE_TEXTS
    if not texts and (options.says_counts or is_wide or are_headers_of_counts(headers)):
        return None
    has_words = "text" in grid.kinds or any(map(TEXT_HEADER.fullmatch, headers))
    if not (texts or has_words or len(headers) == 1):
        return None
    first = grid.take(_FIRST_ROWS)
    cells = {i: list(filter(None, first.cells(i))) for i in range(len(headers))}
    cells = {i: found for i, found in cells.items() if found or LABEL_HEADER.fullmatch(headers[i])}
    texts = texts or _text_columns(first, cells, options)
    if not texts:
        return None

    def names_rows(place: int) -> bool:
        is_distinct = len(set(cells[place])) == len(cells[place]) >= 10
        is_label = LABEL_HEADER.fullmatch(headers[place])
        return bool(NAME_HEADER.fullmatch(headers[place]) or (is_distinct and not is_label))

    labels = grid.given(options, "label_column")
    names = stated_names(grid, options)
    taken = *texts, *labels, *names, *grid.given(options, "metadata_column")
    spare = [place for place in cells if place not in taken]
    if options.name_column is None and not names:
        named = grid.headed(NAME_HEADER, [place for place in spare if headers[place]])
        names = [0] if 0 in spare and names_rows(0) else named[:1]
    if options.label_column is None:
        spare = [place for place in spare if place not in names]
        others = [i for i in spare if not names_rows(i) and first.kinds[i] != "other"]
        labels = grid.headed(LABEL_HEADER, spare) or others
    return Schema("texts", headers, grid.has_header, names, the_label(grid, labels), texts)


def _guess_long(grid: Grid, places: list[int]) -> tuple[int, int] | None:
    """The columns of counts and of features, if the table is long."""
    first = grid.take(_FIRST_ROWS)
    texts = [place for place in places if first.kinds[place] != "number"]
    counts = [place for place in grid.headed(COUNT_HEADER, places) if place not in texts]
    # A column of small numbers under the header "word" counts that word.
    keys = {*texts, *grid.headed(ID_HEADER, places)}
    features = [i for i in grid.headed(FEATURE_HEADER, places) if i in keys or len(places) == 3]
    if features and len(counts) == 1:
        return counts[0], features[0]
    numeric = [place for place in places[2:] if place not in texts]
    if not numeric or first.never_repeats(places[0]):
        return None
    if len(places) == 3 and not LABEL_HEADER.fullmatch(grid.headers[places[1]]):
        if places[1] in keys or counts or grid.index == (0, 1):
            return places[2], places[1]
        pairs = np.unique(grid.sample.codes[:, places[:2]], axis=0)
        pairs_differ = len(pairs) == len(grid.sample) >= 20
        is_doubtful = pairs_differ and 0 not in grid.sample.numbers(places[2])
    else:
        has_one_count = numeric == counts and len(counts) == 1
        is_doubtful = has_one_count and len(places) > 3 and places[1] in texts
    if is_doubtful:
        raise ValueError(
            "The table could have a line for each sample, or for each count. Set count_column to "
            "'' for the first, or set feature_column for the second."
        )
    return None


def _of_long(grid: Grid, options: Options) -> Schema | None:
    headers = grid.headers
    # R and pandas number the lines in a first column without a header.
    places = list(range(len(headers)))[len(headers) > 3 and not headers[0] :]
    if "" in (options.feature_column, options.count_column):
        return None
    found = {}
    if not (options.feature_column or options.count_column):
        guess = _guess_long(grid, places) if 3 <= len(places) <= _MOST_LONG_COLUMNS else None
        if guess is None:
            return None
        found["count_column"], found["feature_column"] = guess
    roles = {
        "count_column": COUNT_HEADER,
        "feature_column": FEATURE_HEADER,
        "name_column": NAME_HEADER,
    }
    found |= {role: place for role in roles for place in grid.given(options, role)}
    for role in [role for role in roles if role not in found]:
        spare = [
            i for i in places if i not in found.values() and headers[i] != options.label_column
        ]
        if not spare:
            raise ValueError("A long table needs columns of samples, features and counts.")
        if role == "name_column":  # A label, or another name of the feature, is no sample.
            unlikely = grid.headed(LABEL_HEADER, spare) + grid.headed(FEATURE_HEADER, spare)
            spare = [place for place in spare if place not in unlikely] or spare
        usual = spare[0] if role == "name_column" else spare[-1]
        found[role] = next(iter(grid.headed(roles[role], spare)), usual)
    count, feature, sample = (found[role] for role in roles)
    names = [feature, sample, count] if options.transpose else [sample, feature, count]
    return Schema("long", headers, grid.has_header, names)


def _following(earlier: Schema, grid: Grid, options: Options) -> Options:
    """The options for a second table, which may lack the first one's labels or header.

    The first table's columns keep their roles where this one has them, and only there.
    """
    is_comparable = earlier.has_header or len(earlier.headers) == len(grid.headers)
    present = set(filter(None, grid.headers)) if is_comparable else set()

    def shared(places: list[int]) -> list[str]:
        return [earlier.headers[i] for i in places if earlier.headers[i] in present]

    settled = [header for header in listed(options.metadata_column) if not header]
    changes: dict[str, Any] = {"metadata_column": shared(earlier.about) + settled or None}
    if earlier.label is not None:
        changes["label_column"] = next(iter(shared([earlier.label])), None)
    elif options.label_column and options.label_column not in grid.headers:
        changes["label_column"] = None
    if earlier.shape != "long" and len(earlier.names) == 1:
        changes["name_column"] = next(iter(shared(earlier.names)), None)
    elif earlier.shape == "wide" and not earlier.names and grid.kinds[0] == "number":
        counted = {earlier.headers[place] for place in earlier.others(earlier.headers)}
        changes["name_column"] = "" if grid.headers[0] in counted & present else options.name_column
    if earlier.texts:
        has_texts = len(shared(earlier.texts)) == len(earlier.texts)
        changes["text_column"] = shared(earlier.texts) if has_texts else None
        has_labels = changes.get("label_column") or any(map(LABEL_HEADER.fullmatch, grid.headers))
        if has_texts and not has_labels:
            changes["label_column"] = ""
    return replace(options, **changes)


def infer_schema(grid: Grid, options: Options, earlier: Schema | None) -> Schema:
    """Give each column of a table its role.

    ``earlier`` is that of another file that was read with the same options.
    """
    if not grid.headers:
        raise ValueError("It has no columns.")
    if not len(grid):
        raise ValueError("The table has a header but no rows.")
    if earlier is not None:
        if grid.has_header and earlier.headers == grid.headers:
            return earlier
        options = _following(earlier, grid, options)
    schema = of_tool(grid, options) or _of_texts(grid, options)
    if schema is None and grid.overflow:
        raise ValueError(grid.overflow)
    return schema or _of_long(grid, options) or of_counts(grid, options)
