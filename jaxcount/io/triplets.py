"""Matrix Market, and UCI's bags of words, which differ only in their header."""

import re
from dataclasses import replace
from io import BytesIO
from typing import Any

from scipy.io import mminfo, mmread

from jaxcount.io.matrices import numbered
from jaxcount.io.read_options import Options, ReadResult

UCI_HEADER = re.compile(
    r"\s*(\d+)[ \t]*\n\s*(\d+)[ \t]*\n\s*(\d+)[ \t]*(?=\n\s*\d+\s+\d+\s+\d|\s*\Z)"
)
_NUMBER = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+"


def _common_marks(body: bytes, entry: str, num_entries: int) -> bytes:
    """The first line without its digits, if it is sound and all are alike. A pattern is slower."""
    first = body[: body.find(b"\n") + 1]
    marks, all_marks = (part.translate(None, b"0123456789") for part in (first, body))
    sound = re.fullmatch(rf"{entry}[ \t]*\n", first.decode())
    return marks if sound and all_marks == marks * num_entries else b""


def _read(header: str, body: str, first_line: int) -> Any:
    num_rows, num_columns, num_entries, layout, field, _ = mminfo(BytesIO(header.encode()))
    if (num_rows * num_columns / 2 if layout == "array" else num_entries) > len(body):
        raise ValueError("The header claims more entries than the file can hold. Is it cut short?")

    # SciPy stops at the first character that does not fit, so it would read 2,500 as 2, a 2.5 in
    # an integer file as 2, and a count in a pattern file as 1.
    place = r"\d++[ \t]++\d++"
    entry = _NUMBER if layout == "array" else place + (rf"[ \t]++{_NUMBER}" * (field != "pattern"))
    content = body.encode()
    marks = _common_marks(content, entry, num_entries)
    if not marks:
        valid = re.match(rf"(?:\s*+{entry}[ \t]*+$)*+\s*+", body, re.MULTILINE)
        assert valid is not None
        if valid.end() < len(body):
            line = body[valid.end() : valid.end() + 60].split("\n")[0]
            number = first_line + body.count("\n", 0, valid.end())
            raise ValueError(f"Line {number} is not an entry of a {field} matrix: {line!r}.")
    if not marks.isspace():
        header = re.sub(r"(?i)\A(.*?)\b(unsigned-)?integer\b", r"\1real", header)
    return mmread(BytesIO(b"".join([header.encode(), content, b"\n"])), spmatrix=False)


def parse_matrix_market(text: str) -> Any:
    """The matrix as stored, and not yet checked."""
    header = re.match(r"(?:\s*+%.*+)*+\s*+.*+\n?", text)
    assert header is not None
    return _read(header[0].strip() + "\n", text[header.end() :], header[0].count("\n") + 1)


def read_matrix_market(text: str, options: Options) -> ReadResult:
    # Cell Ranger signs its matrices, which are features × barcodes.
    is_10x = re.match(r".*\n%metadata_json: .*(cell|space)ranger", text[:1000], re.I) is not None
    transpose = is_10x if options.transpose is None else options.transpose
    table = numbered(parse_matrix_market(text), 1, replace(options, transpose=transpose))
    return table._replace(notes=["written by Cell Ranger"] * is_10x + table.notes)


def read_uci(text: str, options: Options) -> ReadResult:
    sizes = UCI_HEADER.match(text)
    if not sizes:
        raise ValueError("Expected three lines, with the numbers of documents, words and entries.")
    header = f"%%MatrixMarket matrix coordinate integer general\n{' '.join(sizes.groups())}\n"
    matrix = _read(header, text[sizes.end() + 1 :], sizes[0].count("\n") + 2)
    return numbered(matrix, 1, options)
