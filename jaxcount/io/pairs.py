"""Formats with index:count pairs on each line. A column's name is its index as written."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from jaxcount.counts.table import Counts
from jaxcount.counts.validation import MAX_COUNT, first_bad_count, not_counts
from jaxcount.io.files import Source, checked_text
from jaxcount.io.read_options import Options, Part, Plan, ReadResult
from jaxcount.io.spellings import as_labels

_LDAC_LINES = re.compile(
    r"(?:\s*+\d{1,15}+(?:[ \t]++\d{1,15}+:\d{1,15}+(?:\.0*+)?+)*+[ \t]*+$)*+\s*+",
    re.MULTILINE | re.ASCII,
)
MULTILABEL = re.compile(r"^[ \t]*(\d+(,\d+)+[ \t]+)?(\d+:[\d.]+[ \t]*)+$", re.MULTILINE)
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


def _split(numbers: np.ndarray, sizes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Split the numbers of some lines into each line's first number and its pairs."""
    edges = np.cumulative_sum(sizes, include_initial=True)
    starts = 2 * edges[:-1] + np.arange(len(sizes))
    indices, counts = np.delete(numbers, starts).reshape(-1, 2).T
    shape = len(sizes), int(indices.max(initial=0)) + 1
    return sparse.csr_array((counts.copy(), indices.copy(), edges), shape), numbers[starts]


def _parse_plain(text: str) -> tuple[sparse.csr_array, np.ndarray] | None:
    """A quick parser for svmlight that has nothing but whole numbers and single spaces."""
    content = text.encode().replace(b" \n", b"\n").rstrip()
    marks = content.translate(None, b"0123456789")
    if not content or marks.replace(b" :", b"").strip(b"\n"):
        return None
    sizes = np.array([len(line) // 2 for line in marks.split(b"\n")])
    numbers = np.fromstring(content.replace(b":", b" "), np.int64, sep=" ")
    if len(numbers) != len(sizes) + 2 * sizes.sum() or numbers.max() >= 2**31:
        return None
    matrix, labels = _split(numbers, sizes)
    return (matrix, labels) if matrix.has_canonical_format else None


def read_svmlight(text: str) -> ReadResult:
    try:
        matrix, labels = _parse_plain(text) or _parse_svmlight(text)
    except _SVMLIGHT_ERRORS as error:
        lines = text.split("\n")
        number = bisect_left(range(len(lines)), True, key=lambda stop: _fails(lines[:stop]))
        if MULTILABEL.match(lines[number - 1]):
            raise ValueError(
                f"Line {number} has several labels or none, as in multilabel svmlight. Each row "
                "must have exactly one."
            ) from None
        raise ValueError(
            f"Line {number} is not svmlight ({error}). Expected a numeric label, then "
            "index:count pairs with rising indices below 2**31."
        ) from None
    bad = first_bad_count(matrix.data)
    if bad:
        numbers = [n for n, line in enumerate(text.split("\n"), 1) if line.split("#")[0].strip()]
        number = numbers[np.searchsorted(matrix.indptr, bad[0], "right") - 1]
        raise not_counts(bad[1], f"line {number}, index {matrix.indices[bad[0]]}")
    if ((np.abs(labels) < MAX_COUNT) & (labels == np.floor(labels))).all():
        labels = labels.astype(np.int64)
    return ReadResult(
        Counts(matrix, column_names=pd.RangeIndex(matrix.shape[1]), labels=labels), []
    )


def read_ldac(text: str) -> ReadResult:
    """Read the LDA-C format.

    Each line has its number of pairs, and then the pairs in any order.
    """
    valid = _LDAC_LINES.match(text)
    assert valid is not None
    if valid.end() < len(text):
        number = text.count("\n", 0, valid.end()) + 1
        raise ValueError(
            f"Line {number} is not LDA-C. Expected the number of pairs, and then index:count pairs "
            "of whole numbers, each of up to 15 digits."
        )
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    sizes = np.array([line.count(":") for _, line in lines])
    digits = re.sub(r"\.0*", "", text).replace(":", " ")
    matrix, claimed = _split(np.fromstring(digits, np.int64, sep=" "), sizes)
    for row in np.flatnonzero(claimed != sizes)[:1]:
        raise ValueError(
            f"Line {lines[row][0]} claims {claimed[row]} pairs, but has {sizes[row]}. If that "
            "number is a label, set format to svmlight."
        )
    return ReadResult(Counts(matrix, column_names=pd.RangeIndex(matrix.shape[1])), [])


def line_parts(
    read: Callable[[str], ReadResult], source: Source, options: Options, plan: Plan
) -> Iterator[Part]:
    def part(text: str, skipped: int) -> ReadResult | None:
        try:
            table = None if text.isspace() else read(text)
        except ValueError:
            table = read("\n" * skipped + text)  # for the error's true line
        if table is None or not len(table.counts):
            return None
        labels = table.counts.labels
        missing = options.missing_label
        if labels is not None and missing is not None and missing in labels.astype(str):
            return table._replace(counts=replace(table.counts, labels=as_labels(labels, options)))
        return table

    if plan.size is None:
        yield partial(part, source.read_text(options.encoding), 0)
        return
    file = source.text(options.encoding)
    skipped = 0
    while text := checked_text("".join(islice(file, plan.size)), may_be_empty=True):
        yield partial(part, text, skipped)
        skipped += plan.size
