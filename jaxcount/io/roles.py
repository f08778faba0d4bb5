"""Reading a second table as a first was read, though it may lack the labels or the header."""

from typing import Any

from jaxcount.io.records import sample, usual_width
from jaxcount.io.tables import LABEL_HEADER, Roles

_TOP_ROWS = 11


def following(first: Roles, text: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the first table's columns named where this one has them, and only there."""
    _, records = sample(text, options["delimiter"])
    top = {cell for record in records[:_TOP_ROWS] for cell in record.cells}
    if first.width is not None:
        top = (
            set(map(str, range(1, first.width + 1)))
            if usual_width(records) == first.width
            else set()
        )

    changed: dict[str, Any] = {}
    if first.label is not None:
        changed["label_column"] = first.label if first.label in top else None
    if options["name_column"] and options["name_column"] not in top:
        changed["name_column"] = None
    if first.texts and top.issuperset(first.texts):
        changed["text_column"] = first.texts
        if first.label not in top and not any(map(LABEL_HEADER.fullmatch, top)):
            changed["label_column"] = ""
    elif first.texts:
        changed["text_column"] = None
    return options | changed
