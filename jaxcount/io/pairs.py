"""Formats with index:count pairs on each line. A column's name is its index as written."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from jaxcount.arguments import option
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import MAX_COUNT, first_bad_count
from jaxcount.io.files import Source, checked_text
from jaxcount.io.read_options import LazyBatch, Options, Plan, ReadResult
from jaxcount.io.spellings import as_labels

# This matches as many sound lines as there are. Its quantifiers are possessive, so that it never
# backtracks.
_LDAC_LINES = re.compile(
    r"(?:\s*+\d{1,15}+(?:[ \t]++\d{1,15}+:\d{1,15}+(?:\.0*+)?+)*+[ \t]*+$)*+\s*+",
    re.MULTILINE | re.ASCII,
)
MULTILABEL = re.compile(r"^[ \t]*(\d+(,\d+)+[ \t]+)?(\d+:[\d.]+[ \t]*)+$", re.MULTILINE)
"""A line of svmlight with several labels or with none."""

_SVMLIGHT_ERRORS = (ValueError, OverflowError, IndexError)


class _Lines(NamedTuple):
    """The pairs of each line as a row, and the number that stands before them."""

    matrix: sparse.csr_array
    first_numbers: np.ndarray


def _split_numbers(numbers: np.ndarray, num_pairs: np.ndarray) -> _Lines:
    """Split all the numbers of some lines, in their order. ``num_pairs`` is by line."""
    indptr = np.cumulative_sum(num_pairs, include_initial=True)
    # Before each line's first number lie two for each earlier pair, and one for each earlier line.
    line_starts = 2 * indptr[:-1] + np.arange(len(num_pairs))
    indices, counts = np.delete(numbers, line_starts).reshape(-1, 2).T
    shape = (len(num_pairs), int(indices.max(initial=0)) + 1)
    matrix = sparse.csr_array((counts.copy(), indices.copy(), indptr), shape)
    return _Lines(matrix, numbers[line_starts])


def _parse_simple_svmlight(text: str) -> _Lines | None:
    """A quick parser for svmlight that has nothing but whole numbers and single spaces.

    It gives None for anything else, which includes every error.
    """
    content = text.encode().replace(b" \n", b"\n").rstrip()
    # Without its digits, each line must be " :" once for each pair.
    marks = content.translate(None, b"0123456789")
    if not content or marks.replace(b" :", b"").strip(b"\n"):
        return None
    num_pairs = np.array([len(line) // 2 for line in marks.split(b"\n")])
    numbers = np.fromstring(content.replace(b":", b" "), np.int64, sep=" ")
    if len(numbers) != len(num_pairs) + 2 * num_pairs.sum() or numbers.max() >= 2**31:
        return None
    lines = _split_numbers(numbers, num_pairs)
    has_rising_indices = lines.matrix.has_canonical_format
    return lines if has_rising_indices else None


def _parse_svmlight(text: str) -> _Lines:
    # scikit-learn would guess the base, and could shift one file against another.
    matrix, labels = load_svmlight_file(BytesIO(text.encode()), zero_based=True)
    return _Lines(matrix, labels)


def _svmlight_error(text: str, cause: Exception) -> ValueError:
    """scikit-learn does not say which line is wrong, so it is found by bisection."""
    lines = text.split("\n")

    def fails_within(num_lines: int) -> bool:
        try:
            _parse_svmlight("\n".join(lines[:num_lines]))
        except _SVMLIGHT_ERRORS:
            return True
        return False

    number = bisect_left(range(len(lines)), True, key=fails_within)
    if MULTILABEL.match(lines[number - 1]):
        return ValueError(
            f"Line {number} has several labels or none, as in multilabel svmlight. Each row must "
            "have exactly one."
        )
    return ValueError(
        f"Line {number} is not svmlight ({cause}). Expected a numeric label, then index:count "
        "pairs with rising indices below 2**31."
    )


def _line_of_row(text: str, row: int) -> int:
    """The number of the line that holds a row. Blank lines and comments hold none."""
    lines = enumerate(text.split("\n"), 1)
    return [number for number, line in lines if line.partition("#")[0].strip()][row]


def _with_indices_as_names(matrix: sparse.csr_array, labels: np.ndarray | None) -> ReadResult:
    counts = Counts(matrix, column_names=pd.RangeIndex(matrix.shape[1]), labels=labels)
    return ReadResult(counts, [])


def read_svmlight(text: str) -> ReadResult:
    """Read lines that each have a label, and then pairs with rising indices."""
    try:
        matrix, labels = _parse_simple_svmlight(text) or _parse_svmlight(text)
    except _SVMLIGHT_ERRORS as error:
        raise _svmlight_error(text, error) from None

    bad = first_bad_count(matrix.data)
    if bad is not None:
        row = int(np.searchsorted(matrix.indptr, bad.position, "right")) - 1
        raise bad.error(f"line {_line_of_row(text, row)}, index {matrix.indices[bad.position]}")
    are_integers = (np.abs(labels) < MAX_COUNT) & (labels == np.floor(labels))
    if are_integers.all():
        labels = labels.astype(np.int64)
    return _with_indices_as_names(matrix, labels)


def read_ldac(text: str) -> ReadResult:
    """Read lines that each have their number of pairs, and then the pairs in any order."""
    sound = _LDAC_LINES.match(text)
    assert sound is not None  # The pattern also matches nothing.
    if sound.end() < len(text):
        number = text.count("\n", 0, sound.end()) + 1
        raise ValueError(
            f"Line {number} is not LDA-C. Expected the number of pairs, and then index:count pairs "
            "of whole numbers, each of up to 15 digits."
        )

    num_pairs = np.array([line.count(":") for line in text.split("\n") if line.strip()])
    # Some programs write a count as 3.0.
    integers = re.sub(r"\.0*", "", text).replace(":", " ")
    matrix, num_claimed = _split_numbers(np.fromstring(integers, np.int64, sep=" "), num_pairs)
    is_wrong = num_claimed != num_pairs
    if is_wrong.any():
        row = int(is_wrong.argmax())
        raise ValueError(
            f"Line {_line_of_row(text, row)} claims {num_claimed[row]} pairs, but has "
            f"{num_pairs[row]}. If that number is a label, set {option('format')} to svmlight."
        )
    return _with_indices_as_names(matrix, labels=None)


def _read_batch(
    read: Callable[[str], ReadResult], options: Options, text: str, num_earlier_lines: int
) -> ReadResult | None:
    """Some lines of a file, or None if they hold no row."""
    if text.isspace():
        return None
    try:
        result = read(text)
    except ValueError:
        # This fails again, but with the line's number in the file and not in the batch.
        result = read("\n" * num_earlier_lines + text)
    if not len(result.counts):
        return None

    # The labels are numbers, so only a missing_label such as "-1" can make any of them missing.
    labels = result.counts.labels
    missing_label = options.missing_label
    if labels is not None and missing_label is not None and missing_label in labels.astype(str):
        counts = replace(result.counts, labels=as_labels(labels, options))
        return result._replace(counts=counts)
    return result


def line_batches(
    read: Callable[[str], ReadResult], source: Source, options: Options, plan: Plan
) -> Iterator[LazyBatch]:
    """The batches of a format that has a row on each line, and that ``read`` parses."""
    if plan.size is None:
        yield partial(_read_batch, read, options, source.read_text(options.encoding), 0)
        return
    file = source.text(options.encoding)
    num_earlier_lines = 0
    while text := checked_text("".join(islice(file, plan.size)), may_be_empty=True):
        yield partial(_read_batch, read, options, text, num_earlier_lines)
        num_earlier_lines += plan.size
