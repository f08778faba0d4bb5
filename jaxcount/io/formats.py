"""The formats, and which one a file is in."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from jaxcount.arguments import choose
from jaxcount.io import annotated, arrays, biom, hdf5, pairs, tenx, triplets
from jaxcount.io.files import Source
from jaxcount.io.folders import folder_parts
from jaxcount.io.read_options import Options, Part, Plan, ReadResult
from jaxcount.io.tables import typed
from jaxcount.io.tables.convert import table_parts
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.workbooks import workbook_grids

_ALWAYS = (
    *("format", "labels", "metadata", "taxonomy", "missing_label", "ignore_case", "encoding"),
    "counter",
)
_MATRIX = ("transpose", "vocabulary_file", "round_counts")
_COLUMNS = (
    *("transpose", "name_column", "text_column", "feature_column", "count_column"),
    *("label_column", "metadata_column", "blanks_as_zero", "round_counts"),
)
_LAYERS = ("label_column", "layer", "feature_type", "round_counts")
_PAIRS = re.compile(r"^[ \t]*([-+\d.]+)[ \t]+(?:qid|\d+):\d.*", re.MULTILINE)
_ZIP = b"PK\x03\x04"
_SIGNATURES = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "npy",
    b"MATLAB ": "mat",
    b"\xd0\xcf\x11\xe0": "excel",
}
_PACKED = "It is compressed, but its name does not say so. Add the suffix, or decompress it."
_REFUSED = {
    b"%PDF": "It is a PDF, which holds no counts.",
    b"\x89PNG": "It is a picture, which holds no counts.",
    b"\xff\xd8\xff": "It is a picture, which holds no counts.",
    b"X\n\0\0\0": "It is an R object. Export it from R as CSV or Matrix Market.",
    b"RDX": "It is an R workspace. Export the counts from R as CSV or Matrix Market.",
    b"ARROW1": "It is an Arrow file. Save it as Parquet.",
    **dict.fromkeys([b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"], _PACKED),
}

Parts = Callable[[Source, Options, Plan], Iterator[Part]]


class Format(NamedTuple):
    parts: Parts
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()

    def takes(self, option: str) -> bool:
        return option in self.options or option in _ALWAYS


def _whole(read: Callable[[Source, Options], ReadResult]) -> Parts:
    return lambda source, options, plan: read(source, options).parts(plan.size)


def _whole_text(read: Callable[[str, Options], ReadResult]) -> Parts:
    return _whole(lambda source, options: read(source.read_text(options.encoding), options))


FORMATS = {
    "table": Format(
        partial(table_parts, delimited_grids),
        (".csv", ".tsv", ".shared"),
        (*_COLUMNS, "header", "delimiter", "quote"),
    ),
    "excel": Format(
        partial(table_parts, workbook_grids),
        (".xlsx", ".xlsm", ".xls", ".ods"),
        (*_COLUMNS, "header", "sheet"),
    ),
    "parquet": Format(partial(table_parts, typed.parquet_grids), (".parquet", ".pq"), _COLUMNS),
    "json-lines": Format(
        partial(table_parts, typed.json_lines_grids), (".jsonl", ".ndjson"), _COLUMNS
    ),
    "json": Format(partial(table_parts, typed.json_grids), (".json",), _COLUMNS),
    "folder": Format(folder_parts, ()),
    "svmlight": Format(
        partial(pairs.line_parts, pairs.read_svmlight),
        (".svmlight", ".svm", ".libsvm"),
        ("vocabulary_file", "index_base"),
    ),
    "lda-c": Format(
        partial(pairs.line_parts, pairs.read_ldac), (".ldac", ".lda-c"), ("vocabulary_file",)
    ),
    "matrix-market": Format(_whole_text(triplets.read_matrix_market), (".mtx", ".mm"), _MATRIX),
    "uci": Format(_whole_text(triplets.read_uci), (), _MATRIX),
    "npz": Format(_whole(arrays.read_numpy), (".npz",), (*_MATRIX, "variable")),
    "npy": Format(_whole(arrays.read_numpy), (".npy",), _MATRIX),
    "mat": Format(_whole(arrays.read_mat), (".mat",), (*_MATRIX, "variable")),
    "10x": Format(_whole(tenx.read_10x), (), ("variable", "feature_type", "round_counts")),
    "h5ad": Format(annotated.anndata_parts, (".h5ad",), _LAYERS),
    "zarr": Format(annotated.anndata_parts, (".zarr",), _LAYERS),
    "loom": Format(annotated.loom_parts, (".loom",), _LAYERS),
    # The suffix .biom is also given to classic OTU tables.
    "biom": Format(biom.biom_parts, (), ("label_column", "round_counts")),
}


def _of_text(head: str) -> str:
    start = head.lstrip()
    if start.lower().startswith("%%matrixmarket"):
        return "matrix-market"
    if start.startswith("{"):
        one_a_line = start.partition("\n")[0].rstrip().endswith("}")
        return "json-lines" if one_a_line and '"matrix_type"' not in start else "biom"
    if re.match(r"\[\s*[{\[]", start):
        return "json"
    if triplets.UCI_HEADER.match(head) and re.search(r"\d[ \t]+\d", head):
        return "uci"
    lines = list(_PAIRS.finditer(head))
    if lines:
        # A label can equal its line's number of pairs by chance, but hardly on many lines.
        counted = all(x[1] == str(x[0].count(":")) for x in lines)
        return "lda-c" if counted and any(x[1] != "1" for x in lines) else "svmlight"
    return (
        "svmlight"
        if 2 * len(pairs.MULTILABEL.findall(head)) > head.strip().count("\n")
        else "table"
    )


def _of_folder(source: Source) -> str:
    if any((source.path / name).exists() for name in (".zgroup", "zarr.json")):
        return "zarr"
    if source.suffix in FORMATS["parquet"].suffixes or any(
        any(source.path.glob(x)) for x in ("*.parquet", "*=*/*.parquet")
    ):
        return "parquet"
    return "folder"


def _unpack(source: Source) -> str | None:
    """Open the one table in a zip archive, unless the archive is itself a format."""
    members = source.members()
    if "[Content_Types].xml" in members or "mimetype" in members:
        return "excel"
    if all(name.endswith(".npy") for name in members) and source.suffix != ".zip":
        return "npz"
    if source.suffix == ".qza":  # The rest of a QIIME 2 artifact is provenance.
        members = [name for name in members if name.split("/")[1:2] == ["data"]]
    if len(members) != 1:
        raise ValueError(f"It is a zip archive of {len(members):,} files. Unpack it first.")
    source.unpack(members[0])
    return None


def format_of(source: Source, options: Options) -> str:
    """Find the format of an input from the option, its suffix or its first bytes.

    An archive of one file is unpacked on the way.
    """
    if options.format is not None:
        choose("format", options.format, FORMATS)
        if source.suffix in (".zip", ".qza") and options.format not in ("excel", "npz"):
            _unpack(source)
        if source.is_folder and options.format not in ("folder", "10x", "parquet", "zarr"):
            raise ValueError(f"It is a folder, and not a {options.format} file.")
        return options.format
    plain = options.transpose is not None or options.vocabulary_file is not None
    if (source.is_folder or not plain) and tenx.files_of(source.path):
        return "10x"
    if source.is_folder:
        return _of_folder(source)
    by_suffix = next((name for name, x in FORMATS.items() if source.suffix in x.suffixes), None)
    if by_suffix not in (None, "json", "json-lines"):  # Those two suffixes are often confused.
        return str(by_suffix)
    start = source.start
    if start.startswith(_ZIP):
        return _unpack(source) or format_of(source, options)
    if start.startswith(hdf5.SIGNATURE):
        groups = {"obs": "h5ad", "observation": "biom", "row_attrs": "loom"}
        return next((groups[name] for name in hdf5.top_names(source) if name in groups), "10x")
    if start[257:262] == b"ustar" or source.suffix == ".tgz":
        raise ValueError("It is a tar archive. Unpack it, and give the folder.")
    for signature, problem in _REFUSED.items():
        if start.startswith(signature):
            raise ValueError(problem)
    for signature, name in _SIGNATURES.items():
        if start.startswith(signature) and b"\0" in start:
            return name
    head = codecs.getincrementaldecoder(options.encoding)().decode(start)
    found = _of_text(re.sub("\r\n?", "\n", head))
    return (
        found
        if found == "json" or (by_suffix == "json" and found in ("json-lines", "biom"))
        else by_suffix or found
    )
