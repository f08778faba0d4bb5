"""The formats, and which one a file is in."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from jaxcount.arguments import choose
from jaxcount.io import annotated, arrays, biom, hdf5, pairs, tenx, triplets
from jaxcount.io.files import Source
from jaxcount.io.folders import folder_batches
from jaxcount.io.read_options import LazyBatch, Options, Plan, ReadResult
from jaxcount.io.tables import typed
from jaxcount.io.tables.convert import table_batches
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.workbooks import workbook_grids

# The options that every format takes, and those that each family of formats takes as well.
_COMMON_OPTIONS = (
    "format",
    "labels",
    "metadata",
    "taxonomy",
    "missing_label",
    "ignore_case",
    "encoding",
    "counter",
)
_MATRIX_OPTIONS = ("transpose", "vocabulary_file", "round_counts")
_TABLE_OPTIONS = (
    "transpose",
    "name_column",
    "text_column",
    "feature_column",
    "count_column",
    "label_column",
    "metadata_column",
    "blanks_as_zero",
    "round_counts",
)
_LAYER_OPTIONS = ("label_column", "layer", "feature_type", "round_counts")

# A line of svmlight or LDA-C. The group is its first number.
_LINE_OF_PAIRS = re.compile(r"^[ \t]*([-+\d.]+)[ \t]+(?:qid|\d+):\d.*", re.MULTILINE)
_ZIP_SIGNATURE = b"PK\x03\x04"
# Each format that is stored in HDF5 has a telltale group. A file with none of these is 10x's.
_FORMAT_OF_HDF5_GROUP = {"obs": "h5ad", "observation": "biom", "row_attrs": "loom"}
_FORMAT_OF_SIGNATURE = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "npy",
    b"MATLAB ": "mat",
    b"\xd0\xcf\x11\xe0": "excel",
}
_COMPRESSED = "It is compressed, but its name does not say so. Add the suffix, or decompress it."
_PROBLEM_OF_SIGNATURE = {
    b"%PDF": "It is a PDF, which holds no counts.",
    b"\x89PNG": "It is a picture, which holds no counts.",
    b"\xff\xd8\xff": "It is a picture, which holds no counts.",
    b"X\n\0\0\0": "It is an R object. Export it from R as CSV or Matrix Market.",
    b"RDX": "It is an R workspace. Export the counts from R as CSV or Matrix Market.",
    b"ARROW1": "It is an Arrow file. Save it as Parquet.",
    b"\x1f\x8b": _COMPRESSED,  # gzip
    b"BZh9": _COMPRESSED,  # bzip2
    b"\xfd7zXZ": _COMPRESSED,  # xz
    b"\x28\xb5\x2f\xfd": _COMPRESSED,  # Zstandard
}

BatchReader = Callable[[Source, Options, Plan], Iterator[LazyBatch]]


class Format(NamedTuple):
    """How to read a format, the suffixes that show it, and its options beside the common ones."""

    batches: BatchReader
    suffixes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    def takes(self, option: str) -> bool:
        return option in self.options or option in _COMMON_OPTIONS


def _whole(read: Callable[[Source, Options], ReadResult]) -> BatchReader:
    """The reader of a format that is read whole, and then split into batches."""
    return lambda source, options, plan: read(source, options).in_batches(plan.size)


FORMATS = {
    "table": Format(
        partial(table_batches, delimited_grids),
        suffixes=(".csv", ".tsv", ".shared"),
        options=(*_TABLE_OPTIONS, "header", "delimiter", "quote"),
    ),
    "excel": Format(
        partial(table_batches, workbook_grids),
        suffixes=(".xlsx", ".xlsm", ".xls", ".ods"),
        options=(*_TABLE_OPTIONS, "header", "sheet"),
    ),
    "parquet": Format(
        partial(table_batches, typed.parquet_grids),
        suffixes=(".parquet", ".pq"),
        options=_TABLE_OPTIONS,
    ),
    "json-lines": Format(
        partial(table_batches, typed.json_lines_grids),
        suffixes=(".jsonl", ".ndjson"),
        options=_TABLE_OPTIONS,
    ),
    "json": Format(
        partial(table_batches, typed.json_grids), suffixes=(".json",), options=_TABLE_OPTIONS
    ),
    "folder": Format(folder_batches),
    "svmlight": Format(
        partial(pairs.line_batches, pairs.read_svmlight),
        suffixes=(".svmlight", ".svm", ".libsvm"),
        options=("vocabulary_file", "index_base"),
    ),
    "lda-c": Format(
        partial(pairs.line_batches, pairs.read_ldac),
        suffixes=(".ldac", ".lda-c"),
        options=("vocabulary_file",),
    ),
    "matrix-market": Format(
        _whole(triplets.read_matrix_market), suffixes=(".mtx", ".mm"), options=_MATRIX_OPTIONS
    ),
    "uci": Format(_whole(triplets.read_uci), options=_MATRIX_OPTIONS),
    "npz": Format(
        _whole(arrays.read_numpy), suffixes=(".npz",), options=(*_MATRIX_OPTIONS, "variable")
    ),
    "npy": Format(_whole(arrays.read_numpy), suffixes=(".npy",), options=_MATRIX_OPTIONS),
    "mat": Format(
        _whole(arrays.read_mat), suffixes=(".mat",), options=(*_MATRIX_OPTIONS, "variable")
    ),
    "10x": Format(_whole(tenx.read_10x), options=("variable", "feature_type", "round_counts")),
    "h5ad": Format(annotated.anndata_batches, suffixes=(".h5ad",), options=_LAYER_OPTIONS),
    "zarr": Format(annotated.anndata_batches, suffixes=(".zarr",), options=_LAYER_OPTIONS),
    "loom": Format(annotated.loom_batches, suffixes=(".loom",), options=_LAYER_OPTIONS),
    # The suffix .biom does not show this format, since it is also given to classic OTU tables.
    "biom": Format(biom.biom_batches, options=("label_column", "round_counts")),
}


def _format_of_pairs(lines: list[re.Match[str]]) -> str:
    """In LDA-C, each line starts with its number of pairs. In svmlight, it starts with a label."""
    # A label can equal its line's number of pairs by chance, but hardly on many lines.
    all_count_their_pairs = all(line[1] == str(line[0].count(":")) for line in lines)
    all_start_with_one = all(line[1] == "1" for line in lines)
    return "lda-c" if all_count_their_pairs and not all_start_with_one else "svmlight"


def _format_of_text(head: str) -> str:
    start = head.lstrip()
    if start.lower().startswith("%%matrixmarket"):
        return "matrix-market"
    if start.startswith("{"):
        is_object_on_one_line = start.partition("\n")[0].rstrip().endswith("}")
        return "json-lines" if is_object_on_one_line and '"matrix_type"' not in start else "biom"
    if re.match(r"\[\s*[{\[]", start):
        return "json"
    if triplets.UCI_HEADER.match(head) and re.search(r"\d[ \t]+\d", head):
        return "uci"
    lines_of_pairs = list(_LINE_OF_PAIRS.finditer(head))
    if lines_of_pairs:
        return _format_of_pairs(lines_of_pairs)
    # Multilabel svmlight goes to the reader of svmlight, which says why it cannot be read.
    if 2 * len(pairs.MULTILABEL.findall(head)) > head.strip().count("\n"):
        return "svmlight"
    return "table"


def _format_of_folder(source: Source) -> str:
    folder = source.path
    if (folder / ".zgroup").exists() or (folder / "zarr.json").exists():
        return "zarr"
    if source.suffix in FORMATS["parquet"].suffixes:
        return "parquet"
    # The parts of a partitioned table lie in folders such as year=2024.
    if any(folder.glob("*.parquet")) or any(folder.glob("*=*/*.parquet")):
        return "parquet"
    return "folder"


def _format_of_hdf5(source: Source) -> str:
    for name in hdf5.top_names(source):
        if name in _FORMAT_OF_HDF5_GROUP:
            return _FORMAT_OF_HDF5_GROUP[name]
    return "10x"


def _format_of_suffix(suffix: str) -> str | None:
    for name, format in FORMATS.items():
        if suffix in format.suffixes:
            return name
    return None


def _open_zip(source: Source) -> str | None:
    """The format of a zip archive that is itself one. Any other is unpacked, and gives None."""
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


def _format_of_binary(source: Source) -> str | None:
    """The format that a file's first bytes show, or None if it may be text."""
    start = source.start
    if start.startswith(hdf5.SIGNATURE):
        return _format_of_hdf5(source)
    if start[257:262] == b"ustar" or source.suffix == ".tgz":
        raise ValueError("It is a tar archive. Unpack it, and give the folder.")
    for signature, problem in _PROBLEM_OF_SIGNATURE.items():
        if start.startswith(signature):
            raise ValueError(problem)
    # Text may start with the same letters, but holds no NUL.
    for signature, name in _FORMAT_OF_SIGNATURE.items():
        if start.startswith(signature) and b"\0" in start:
            return name
    return None


def _given_format(source: Source, format: str) -> str:
    choose("format", format, FORMATS)
    if source.suffix in (".zip", ".qza") and format not in ("excel", "npz"):
        _open_zip(source)
    if source.is_folder and format not in ("folder", "10x", "parquet", "zarr"):
        raise ValueError(f"It is a folder, and not a {format} file.")
    return format


def format_of(source: Source, options: Options) -> str:
    """Find the format of an input from the option, its suffix or its first bytes.

    An archive of one file is unpacked on the way.
    """
    if options.format is not None:
        return _given_format(source, options.format)

    # A matrix beside its barcodes is 10x's, unless an option for plain matrices says otherwise.
    wants_plain_matrix = options.transpose is not None or options.vocabulary_file is not None
    if (source.is_folder or not wants_plain_matrix) and tenx.files_of(source.path):
        return "10x"
    if source.is_folder:
        return _format_of_folder(source)

    # A known suffix decides, except that those of JSON and JSON Lines are often confused.
    by_suffix = _format_of_suffix(source.suffix)
    if by_suffix is not None and by_suffix not in ("json", "json-lines"):
        return by_suffix
    if source.start.startswith(_ZIP_SIGNATURE):
        return _open_zip(source) or format_of(source, options)
    by_signature = _format_of_binary(source)
    if by_signature is not None:
        return by_signature

    # The start may end inside a character, which an incremental decoder allows.
    head = codecs.getincrementaldecoder(options.encoding)().decode(source.start)
    by_content = _format_of_text(re.sub("\r\n?", "\n", head))
    if by_suffix is None or by_content == "json":
        return by_content
    if by_suffix == "json" and by_content in ("json-lines", "biom"):
        return by_content
    return by_suffix
