"""The folders and HDF5 files of 10x Genomics' Cell Ranger. Features are named by their symbols."""

import re
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.io.files import Source, is_litter, parsed_as, text_of
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import by_feature, checked_structure, chosen_features, the_one
from jaxcount.io.read_options import Options, ReadResult, rounded
from jaxcount.io.triplets import parse_matrix_market

_MATRIX, _BARCODES, _FEATURES = (
    re.compile(rf"(.*){role}(.*)\.(?:{suffixes})(?:\.gz|\.bz2|\.xz)?", re.I)
    for role, suffixes in (
        ("(?:matrix)?", "mtx"),
        ("barcodes", "tsv|txt"),
        ("(?:features|genes|peaks)", "tsv|txt|bed"),
    )
)


def _by_sample(folder: Path, pattern: re.Pattern[str]) -> dict[str, Path]:
    """Group the files of a folder by sample.

    Archives such as GEO put a sample's name before or after the usual name of each file.
    """
    found = (
        pattern.fullmatch(x.name)
        for x in sorted(folder.iterdir(), reverse=True)
        if not is_litter(x.name)
    )
    return {re.sub(r"(?i)matrix|[\W_]", "", x[1] + x[2]): folder / x[0] for x in found if x}


def files_of(path: Path) -> list[Path]:
    """The matrix, barcodes and features of a folder, or of a matrix beside them. Else none."""
    if not (path.is_dir() or _MATRIX.fullmatch(path.name)):
        return []
    folder = path if path.is_dir() else path.parent
    if not any(folder.glob("*[Bb]arcodes*")):
        return []
    matrices, barcodes, features = (_by_sample(folder, x) for x in (_MATRIX, _BARCODES, _FEATURES))
    if not path.is_dir():
        stem = path.name.lower().rpartition(".mtx")[0]
        matrices = {
            key: path for key, x in matrices.items() if x.name.lower().rpartition(".mtx")[0] == stem
        }
    matrices = {key: matrix for key, matrix in matrices.items() if key in barcodes}
    if len(matrices) > 1:
        raise ValueError(
            f"It holds several matrices. Give one, such as {min(matrices.values()).name}."
        )
    for key, matrix in matrices.items():
        # The samples of one study often share a list of features.
        shared = [file for owner, file in features.items() if owner not in barcodes]
        if key in features or len(shared) == 1:
            return [matrix, barcodes[key], features.get(key) or shared[0]]
    return []


def _lines(path: Path, encoding: str) -> np.ndarray:
    """Columns × lines."""
    with text_of(path, encoding) as text:
        text = re.sub(r"\A(#.*\n)+", "", text)
        table = pd.read_csv(StringIO(text), sep="\t", header=None, dtype=object, na_filter=False)
    return table.to_numpy().T


def _table(
    matrix: Any,
    barcodes: Any,
    names: Any,
    about: pd.DataFrame,
    options: Options,
    genome: str | None,
) -> ReadResult:
    if matrix.shape != (len(names), len(barcodes)):
        raise ValueError(
            f"There are {len(names):,} features and {len(barcodes):,} barcodes, but the matrix has "
            f"shape {matrix.shape}."
        )
    kept = np.arange(len(names))
    if genome is not None:
        # A reference of several genomes puts each one's name before those of its genes.
        genomes = (
            about["genome"] if "genome" in about else pd.Series(names).str.extract(r"^([^_]+)_")[0]
        )
        known = [name for name in genomes.dropna().unique() if name]
        if genome not in known:
            raise ValueError(
                f"It has no genome {genome!r}. "
                + (f"Set variable to one of {known[:20]}." if known else "Its features name none.")
            )
        kept = np.flatnonzero(genomes == genome)
    of_type, notes = chosen_features(about.iloc[kept], options)
    kept = kept[of_type]
    if "genome" in about and len(set(about["genome"]) - {""}) < 2:
        about = about.drop(columns="genome")
    if len(kept) < len(names):
        matrix = checked_structure(matrix).tocsr()[kept]
        names = names[kept]
        about = about.iloc[kept]
    matrix = rounded(matrix, options.round_counts)
    table = by_feature(matrix, pd.Index(barcodes, name="barcode"), names, about)
    return table._replace(notes=table.notes + notes)


def _read_folder(source: Source, options: Options) -> ReadResult:
    files = files_of(source.path)
    if not files:
        raise ValueError("Expected matrix.mtx, barcodes.tsv, and features.tsv or genes.tsv.")
    if source.is_folder:
        with text_of(files[0], options.encoding) as text:
            matrix = parse_matrix_market(text)
    else:
        matrix = parse_matrix_market(source.read_text(options.encoding))
    barcodes, features = (_lines(file, options.encoding) for file in files[1:])
    if ".bed" in files[2].name.lower() and len(features) >= 3:
        names = features[0] + ":" + features[1] + "-" + features[2]
        about = {}
    else:
        names = features[min(1, len(features) - 1)]
        about = dict(zip(("id", "feature_type"), features[::2], strict=False))
    # Version 2 has a folder for each genome.
    genome = None if options.variable == files[0].resolve().parent.name else options.variable
    return _table(
        matrix, barcodes[0], names, pd.DataFrame(about, range(len(names))), options, genome
    )


def read_10x(source: Source, options: Options) -> ReadResult:
    if source.is_folder or source.suffix == ".mtx":
        return _read_folder(source, options)
    with hdf5_file(source) as file:
        # Version 2 has a group for each genome.
        name = "matrix" if "matrix" in file else the_one("variable", options.variable, list(file))
        with parsed_as("a 10x matrix"):
            group = file[name]
            arrays = tuple(group[part][()] for part in ("data", "indices", "indptr"))
            matrix = sparse.csc_array(arrays, tuple(group["shape"][()]))
            places = {"name": "gene_names", "id": "genes"}
            if "features" in group:
                places = {x: f"features/{x}" for x in ("name", "id", "feature_type", "genome")}
            about = pd.DataFrame(
                {x: group[at].asstr("utf-8")[()] for x, at in places.items() if at in group}
            )
            barcodes = group["barcodes"].asstr("utf-8")[()]
            names = about.pop("name").to_numpy()
    genome = None if options.variable == name else options.variable
    return _table(matrix, barcodes, names, about, options, genome)
