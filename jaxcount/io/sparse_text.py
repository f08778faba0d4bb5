"""The svmlight and Matrix Market formats. A column's name is its index as written."""

import re
from bisect import bisect_left
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import mminfo, mmread
from sklearn.datasets import load_svmlight_file

from jaxcount.counts.table import Counts
from jaxcount.counts.validation import MAX_COUNT, first_bad_count, not_counts

MAX_ROWS = 10**8
"""A header can claim any number of empty rows, and each takes memory."""

_SVMLIGHT_ERRORS = (ValueError, OverflowError, IndexError)


def _parse_svmlight(text: str) -> Any:
    # scikit-learn would guess the base, and could shift one file against another.
    return load_svmlight_file(BytesIO(text.encode()), zero_based=True)


def _fails(lines: list[str]) -> bool:
    try:
        _parse_svmlight("\n".join(lines))
    except _SVMLIGHT_ERRORS:
        return True
    return False


def read_svmlight(text: str) -> Counts:
    try:
        matrix, labels = _parse_svmlight(text)
    except _SVMLIGHT_ERRORS as error:
        lines = text.split("\n")
        number = bisect_left(range(len(lines)), True, key=lambda stop: _fails(lines[:stop]))
        raise ValueError(
            f"Line {number} is not svmlight ({error}). Expected a numeric label, then "
            "index:count pairs with rising indices below 2**31."
        ) from None
    if bad := first_bad_count(matrix.data):
        numbers = [n for n, line in enumerate(text.split("\n"), 1) if line.split("#")[0].strip()]
        number = numbers[np.searchsorted(matrix.indptr, bad[0], "right") - 1]
        raise not_counts(bad[1], f"line {number}, index {matrix.indices[bad[0]]}")
    if ((np.abs(labels) < MAX_COUNT) & (labels == np.floor(labels))).all():
        labels = labels.astype(np.int64)
    return Counts(matrix, column_names=pd.RangeIndex(matrix.shape[1]), labels=labels)


def read_matrix_market(text: str) -> Counts:
    num_rows, num_columns, num_entries, layout, field, _ = mminfo(BytesIO(text.lstrip().encode()))
    if num_rows > MAX_ROWS:
        raise ValueError(f"The header claims {num_rows:,} rows, and the limit is {MAX_ROWS:,}.")
    if (num_rows * num_columns if layout == "array" else num_entries) > len(text):
        raise ValueError("The header claims more entries than the file can hold. Is it cut short?")

    # SciPy stops at the first character that does not fit, so it would read 2,500 as 2, a 2.5 in
    # an integer file as 2, and a count in a pattern file as 1.
    number = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+"
    place = r"\d++[ \t]++\d++"
    entry = number if layout == "array" else place + (rf"[ \t]++{number}" * (field != "pattern"))
    header = re.match(r"(?:\s*+%.*+)++\s*+.*+\n?", text)
    assert header is not None
    body = re.compile(rf"(?:\s*+{entry}[ \t]*+$)*+\s*+", re.MULTILINE).match(text, header.end())
    assert body is not None
    if body.end() < len(text):
        line = text[body.end() : body.end() + 60].split("\n")[0]
        line_number = text.count("\n", 0, body.end()) + 1
        raise ValueError(f"Line {line_number} is not an entry of a {field} matrix: {line!r}.")
    as_real = re.sub(r"(?i)\A(.*)\binteger\b", r"\1real", text.lstrip())

    matrix = mmread(BytesIO(f"{as_real}\n".encode()), spmatrix=False)
    rows, columns = pd.RangeIndex(1, num_rows + 1), pd.RangeIndex(1, num_columns + 1)
    return Counts(matrix, row_names=rows, column_names=columns)
