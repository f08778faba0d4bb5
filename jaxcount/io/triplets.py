"""Matrix Market, and UCI's bags of words, which differ only in their header."""

import re
from dataclasses import replace
from io import BytesIO

from scipy.io import mminfo, mmread

from jaxcount.arguments import CountsLike
from jaxcount.io.files import Source
from jaxcount.io.matrices import numbered
from jaxcount.io.read_options import Options, ReadResult

UCI_HEADER = re.compile(
    r"\s*(\d+)[ \t]*\n\s*(\d+)[ \t]*\n\s*(\d+)[ \t]*(?=\n\s*\d+\s+\d+\s+\d|\s*\Z)"
)
"""Three lines with the numbers of documents, words and entries, before a triplet or the end."""

# The quantifiers of these patterns are possessive, so that they never backtrack in a long file.
_MATRIX_MARKET_HEADER = re.compile(r"(?:\s*+%.*+)*+\s*+.*+\n?")  # comments, and a line of sizes
_NUMBER = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+"
_COORDINATES = r"\d++[ \t]++\d++"


def _entry_pattern(layout: str, field: str) -> str:
    """What one line must hold, in a file whose banner has this layout and this field."""
    if layout == "array":
        return _NUMBER
    if field == "pattern":
        return _COORDINATES
    return rf"{_COORDINATES}[ \t]++{_NUMBER}"


def _common_marks(body: bytes, entry_pattern: str, num_entries: int) -> bytes | None:
    """What is left of the first line without its digits, if it is sound and all lines are alike.

    This shows that a regular file is sound far sooner than `_refuse_bad_lines` does.
    """
    first_line = body[: body.find(b"\n") + 1]
    if not re.fullmatch(rf"{entry_pattern}[ \t]*\n", first_line.decode()):
        return None
    marks = first_line.translate(None, b"0123456789")
    all_marks = body.translate(None, b"0123456789")
    return marks if all_marks == marks * num_entries else None


def _refuse_bad_lines(body: str, entry_pattern: str, field: str, first_line_number: int) -> None:
    sound = re.match(rf"(?:\s*+{entry_pattern}[ \t]*+$)*+\s*+", body, re.MULTILINE)
    assert sound is not None  # The pattern also matches nothing.
    end = sound.end()
    if end < len(body):
        number = first_line_number + body.count("\n", 0, end)
        line = body[end : end + 60].partition("\n")[0]
        raise ValueError(f"Line {number} is not an entry of a {field} matrix: {line!r}.")


def _parse(header: str, body: str, first_line_number: int) -> CountsLike:
    """The matrix of a Matrix Market header and the lines below it, dense or sparse."""
    num_rows, num_columns, num_entries, layout, field, _ = mminfo(BytesIO(header.encode()))
    # A symmetric array stores only about half of its cells.
    fewest_entries = num_rows * num_columns / 2 if layout == "array" else num_entries
    if fewest_entries > len(body):
        raise ValueError("The header claims more entries than the file can hold. Is it cut short?")

    # SciPy stops at the first character that does not fit, so it would read 2,500 as 2, a 2.5 in
    # an integer file as 2, and a count in a pattern file as 1. So the lines are checked here, and
    # they are read as integers only if they hold nothing but digits.
    content = body.encode()
    entry_pattern = _entry_pattern(layout, field)
    marks = _common_marks(content, entry_pattern, num_entries)
    if marks is None:
        _refuse_bad_lines(body, entry_pattern, field, first_line_number)
    has_only_digits = marks is not None and marks.isspace()
    if not has_only_digits:
        header = re.sub(r"(?i)\A(.*?)\b(unsigned-)?integer\b", r"\1real", header)
    return mmread(BytesIO(b"".join([header.encode(), content, b"\n"])), spmatrix=False)


def parse_matrix_market(text: str) -> CountsLike:
    """The matrix as stored. Its values are not yet known to be counts."""
    match = _MATRIX_MARKET_HEADER.match(text)
    assert match is not None  # The pattern also matches nothing.
    header = match[0]
    body = text[match.end() :]
    return _parse(header.strip() + "\n", body, first_line_number=header.count("\n") + 1)


def read_matrix_market(source: Source, options: Options) -> ReadResult:
    text = source.read_text(options.encoding)
    notes = []
    # Cell Ranger signs its matrices, which are features × barcodes.
    if re.match(r".*\n%metadata_json: .*(cell|space)ranger", text[:1000], re.I):
        notes.append("written by Cell Ranger")
        if options.transpose is None:
            options = replace(options, transpose=True)
    result = numbered(parse_matrix_market(text), options, first_index=1)
    return result._replace(notes=notes + result.notes)


def read_uci(source: Source, options: Options) -> ReadResult:
    text = source.read_text(options.encoding)
    sizes = UCI_HEADER.match(text)
    if not sizes:
        raise ValueError("Expected three lines, with the numbers of documents, words and entries.")
    header = f"%%MatrixMarket matrix coordinate integer general\n{' '.join(sizes.groups())}\n"
    body = text[sizes.end() + 1 :]
    matrix = _parse(header, body, first_line_number=sizes[0].count("\n") + 2)
    return numbered(matrix, options, first_index=1)
