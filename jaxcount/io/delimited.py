"""Delimited text, which may hold texts, a wide table of counts or a long one."""

import re
from dataclasses import replace

from jaxcount.io.files import head_of
from jaxcount.io.headers import COUNT_HEADER, FEATURE_HEADER, LABEL_HEADER, OTU_HEADER
from jaxcount.io.options import Options, Roles, Table, listed
from jaxcount.io.records import sample, usual_width
from jaxcount.io.splitting import split
from jaxcount.io.tables import read_table
from jaxcount.io.text_tables import MAX_NUMERIC_COLUMNS, read_text_table

_TOP_ROWS = 11
_NUMERIC_CELL = re.compile(r'[\t;,|] *"?[\d.]+"? *(?=[\t;,|]|$)')


def without_hint(text: str, options: Options) -> tuple[str, Options]:
    """A first line of ``sep=;`` is written for Excel."""
    if hint := re.match(r"sep=(.)\n", text):
        return text[hint.end() - 1 :], replace(options, delimiter=options.delimiter or hint[1])
    return text, options


def _surely_counts(head: str, options: Options) -> bool:
    if options.transpose or options.feature_column or options.count_column:
        return True
    lines = head.strip().split("\n")
    if all(
        len(_NUMERIC_CELL.findall(line, 0, 2000)) > 2 * MAX_NUMERIC_COLUMNS for line in lines[-3:]
    ):
        return True
    if len(lines) > _TOP_ROWS and not re.search(r"[^-\d\s.,;|]", "".join(lines[1:])):
        return True
    for line in lines[:_TOP_ROWS]:
        cells = [cell.strip(' "') for cell in re.split(r"[\t;,|]", line[:500])]
        long = all(any(map(x.fullmatch, cells)) for x in (FEATURE_HEADER, COUNT_HEADER))
        if (long and "text" not in cells) or OTU_HEADER.fullmatch(cells[0]):
            return True
    return False


def read_texts(text: str, options: Options) -> Table | None:
    """None if it is a table of counts."""
    if not options.text_column and _surely_counts(head_of(text), options):
        return None
    return read_text_table(text, options)


def read_delimited(text: str, options: Options) -> Table:
    text, options = without_hint(text, options)
    return read_texts(text, options) or read_table(
        split(text, options.delimiter, options.header), options
    )


def following(first: Roles, text: str, options: Options) -> Options:
    """For a second table, which may lack the first's labels or header.

    The first table's columns are named where this one has them, and only there.
    """
    text, hinted = without_hint(text, options)
    _, records = sample(text, hinted.delimiter)
    top = {cell for record in records[:_TOP_ROWS] for cell in record.cells}
    if first.width is not None:
        alike = usual_width(records) == first.width
        top = set(map(str, range(1, first.width + 1))) if alike else set()

    options = replace(
        options, metadata_column=[x for x in listed(options.metadata_column) if x in top] or None
    )
    if first.label is not None:
        options = replace(options, label_column=first.label if first.label in top else None)
    if options.name_column and options.name_column not in top:
        options = replace(options, name_column=None)
    if first.texts and top.issuperset(first.texts):
        options = replace(options, text_column=first.texts)
        if first.label not in top and not any(map(LABEL_HEADER.fullmatch, top)):
            options = replace(options, label_column="")
    elif first.texts:
        options = replace(options, text_column=None)
    return options
