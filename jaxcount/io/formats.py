"""The formats, and which one a file is in."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxcount.io import arrays, biom, containers, h5ad, hdf5, pairs, tenx, triplets
from jaxcount.io.delimited import read_delimited
from jaxcount.io.files import head_of, opened, suffix_of
from jaxcount.io.folders import read_folder
from jaxcount.io.options import Options, Table

_ALWAYS = ("format", "labels", "metadata", "label_column", "missing_label", "encoding", "counter")
_MATRIX = ("transpose", "vocabulary_file")
_COLUMNS = (
    "transpose",
    "name_column",
    "text_column",
    "feature_column",
    "count_column",
    "metadata_column",
)
_PAIRS = re.compile(r"^[ \t]*([-+\d.]+)[ \t]+(?:qid|\d+):\d.*", re.MULTILINE)
_SNIFFED_BYTES = 2**16
_REFUSED = {
    b"%PDF": "It is a PDF, which holds no counts.",
    b"\x89PNG": "It is a picture, which holds no counts.",
    b"\xff\xd8\xff": "It is a picture, which holds no counts.",
    b"PK\x03\x04": "It is a zip archive. Unpack it, or set format if it is a workbook.",
    b"X\n\0\0\0": "It is an R object. Export it from R as CSV or Matrix Market.",
    b"RDX": "It is an R workspace. Export the counts from R as CSV or Matrix Market.",
}


class Format(NamedTuple):
    """``read`` takes the options, after the file's text if ``is_text`` and otherwise its path."""

    read: Callable[[Any, Options], Table]
    is_text: bool
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()

    def takes(self, option: str) -> bool:
        return option in self.options or option in _ALWAYS


FORMATS = {
    "table": Format(read_delimited, True, (".csv", ".tsv"), (*_COLUMNS, "header", "delimiter")),
    "excel": Format(
        containers.read_excel,
        False,
        (".xlsx", ".xlsm", ".xls", ".ods"),
        (*_COLUMNS, "header", "sheet"),
    ),
    "parquet": Format(containers.read_parquet, False, (".parquet", ".pq"), _COLUMNS),
    "json-lines": Format(containers.read_json_lines, True, (".jsonl", ".ndjson"), _COLUMNS),
    "folder": Format(read_folder, False, ()),
    "svmlight": Format(
        pairs.read_svmlight,
        True,
        (".svmlight", ".svm", ".libsvm"),
        ("vocabulary_file", "index_base"),
    ),
    "lda-c": Format(pairs.read_ldac, True, (".ldac", ".lda-c"), ("vocabulary_file",)),
    "matrix-market": Format(triplets.read_matrix_market, True, (".mtx", ".mm"), _MATRIX),
    "uci": Format(triplets.read_uci, True, (), _MATRIX),
    "npz": Format(arrays.read_npz, False, (".npz",), (*_MATRIX, "variable")),
    "mat": Format(arrays.read_mat, False, (".mat",), (*_MATRIX, "variable")),
    "10x": Format(tenx.read_10x, False, (), ("variable",)),
    "h5ad": Format(h5ad.read_h5ad, False, (".h5ad",), ("layer",)),
    "biom": Format(biom.read_biom, False, (".biom",)),
}


def _of_text(head: str) -> str:
    start = head.lstrip()
    if start.lower().startswith("%%matrixmarket"):
        return "matrix-market"
    if start.startswith("{"):
        one_a_line = start.partition("\n")[0].rstrip().endswith("}")
        return "json-lines" if one_a_line and '"matrix_type"' not in start else "biom"
    if re.match(r"\[\s*[{\[]", start):
        raise ValueError("It is a JSON list. Save it as JSON Lines, with one object a line.")
    if triplets.UCI_HEADER.match(head) and re.search(r"\d[ \t]+\d", head):
        return "uci"
    if lines := list(_PAIRS.finditer(head)):
        # A label can equal its line's number of pairs by chance, but hardly on many lines.
        counted = all(x[1] == str(x[0].count(":")) for x in lines)
        return "lda-c" if counted and any(x[1] != "1" for x in lines) else "svmlight"
    return "table"


def format_of(path: Path, options: Options) -> str:
    """By its suffix or, failing that, its start."""
    plain = options.transpose is not None or options.vocabulary_file is not None
    if (path.is_dir() or not plain) and tenx.files_of(path):
        return "10x"
    if path.is_dir():
        return "folder"
    for name, format in FORMATS.items():
        if suffix_of(path) in format.suffixes:
            return name
    with opened(path) as file:
        start = file.read(_SNIFFED_BYTES)
    if start.startswith(hdf5.SIGNATURE):
        with hdf5.hdf5_file(path) as file:
            return "h5ad" if "obs" in file else "biom" if "observation" in file else "10x"
    if start[257:262] == b"ustar" or suffix_of(path) == ".tgz":
        raise ValueError("It is a tar archive. Unpack it, and give the folder.")
    for signature, problem in _REFUSED.items():
        if start.startswith(signature):
            raise ValueError(problem)
    with opened(path, options.encoding) as file:
        return _of_text(head_of(file.read(_SNIFFED_BYTES) + file.readline()))
