"""The folders and HDF5 files of 10x Genomics' Cell Ranger. Features are named by their symbols."""

import re
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import CountsLike, option
from jaxcount.io.files import Source, is_litter, parsed_as, text_of
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import (
    checked_structure,
    chosen_features,
    chosen_part,
    from_features_in_rows,
)
from jaxcount.io.read_options import Options, ReadResult, rounded
from jaxcount.io.triplets import parse_matrix_market


def _file_pattern(usual_name: str, suffixes: str) -> re.Pattern[str]:
    """Archives such as GEO put a sample's name before or after the usual name of each file."""
    pattern = rf"(?P<before>.*){usual_name}(?P<after>.*)\.(?:{suffixes})(?:\.gz|\.bz2|\.xz)?"
    return re.compile(pattern, re.I)


_MATRIX_FILE = _file_pattern("(?:matrix)?", "mtx")
_BARCODES_FILE = _file_pattern("barcodes", "tsv|txt")
_FEATURES_FILE = _file_pattern("(?:features|genes|peaks)", "tsv|txt|bed")

# Where an HDF5 file of each version keeps what it says about its features.
_DATASETS_OF_VERSION_2 = {"name": "gene_names", "id": "genes"}
_DATASETS_OF_VERSION_3 = {
    header: f"features/{header}" for header in ("name", "id", "feature_type", "genome")
}


class _Stored(NamedTuple):
    """What a folder or an HDF5 file holds.

    Attributes:
        matrix: features × barcodes.
        names: the names of the features.
        about: their IDs, types and genomes, as far as those are known.
        container: the name of the folder or group that holds the matrix. In version 2, there is one
            for each genome.
    """

    matrix: CountsLike
    barcodes: np.ndarray
    names: np.ndarray
    about: pd.DataFrame
    container: str


def _files_by_sample(folder: Path, pattern: re.Pattern[str]) -> dict[str, Path]:
    """The files of one kind, by the letters and digits of their sample's name."""
    files = {}
    # In this order, a plain file comes after its compressed copy, and replaces it.
    for path in sorted(folder.iterdir(), reverse=True):
        match = pattern.fullmatch(path.name)
        if match and not is_litter(path.name):
            sample = re.sub(r"(?i)matrix|[\W_]", "", match["before"] + match["after"])
            files[sample] = path
    return files


def _stem(matrix_file: Path) -> str:
    return matrix_file.name.lower().rpartition(".mtx")[0]


def files_of(path: Path) -> list[Path]:
    """The matrix, barcodes and features of a folder, or of a matrix file that lies beside them.

    If the path is neither of those, the list is empty.
    """
    if not (path.is_dir() or _MATRIX_FILE.fullmatch(path.name)):
        return []
    folder = path if path.is_dir() else path.parent
    if not any(folder.glob("*[Bb]arcodes*")):
        return []

    barcodes = _files_by_sample(folder, _BARCODES_FILE)
    matrices = _files_by_sample(folder, _MATRIX_FILE)
    matrices = {sample: file for sample, file in matrices.items() if sample in barcodes}
    if not path.is_dir():
        matrices = {sample: path for sample, file in matrices.items() if _stem(file) == _stem(path)}
    if not matrices:
        return []
    if len(matrices) > 1:
        raise ValueError(
            f"It holds several matrices. Give one, such as {min(matrices.values()).name}."
        )
    [(sample, matrix)] = matrices.items()

    features = _files_by_sample(folder, _FEATURES_FILE)
    if sample in features:
        return [matrix, barcodes[sample], features[sample]]
    # The samples of one study often share a list of features, which is named after none of them.
    shared = [file for name, file in features.items() if name not in barcodes]
    if len(shared) == 1:
        return [matrix, barcodes[sample], shared[0]]
    return []


def _columns_of(path: Path, encoding: str) -> np.ndarray:
    """The cells of a file of barcodes or features, as columns × rows, below any comments."""
    with text_of(path, encoding) as text:
        text = re.sub(r"\A(#.*\n)+", "", text)
        table = pd.read_csv(StringIO(text), sep="\t", header=None, dtype=object, na_filter=False)
    return table.to_numpy().T


def _read_features(path: Path, encoding: str) -> tuple[np.ndarray, pd.DataFrame]:
    """The names of the features, and what else their file says about them."""
    columns = _columns_of(path, encoding)
    about = pd.DataFrame({}, range(columns.shape[1]))
    if ".bed" in path.name.lower() and len(columns) >= 3:
        chromosomes, starts, ends = columns[:3]
        return chromosomes + ":" + starts + "-" + ends, about

    # The columns are the ID, the symbol and the type, of which the later ones may be missing.
    about["id"] = columns[0]
    if len(columns) > 2:
        about["feature_type"] = columns[2]
    names = columns[1] if len(columns) > 1 else columns[0]
    return names, about


def _read_folder(source: Source, options: Options) -> _Stored:
    files = files_of(source.path)
    if not files:
        raise ValueError("Expected matrix.mtx, barcodes.tsv, and features.tsv or genes.tsv.")
    matrix_file, barcodes_file, features_file = files
    if source.is_folder:
        with text_of(matrix_file, options.encoding) as text:
            matrix = parse_matrix_market(text)
    else:
        matrix = parse_matrix_market(source.read_text(options.encoding))
    barcodes = _columns_of(barcodes_file, options.encoding)[0]
    names, about = _read_features(features_file, options.encoding)
    return _Stored(matrix, barcodes, names, about, container=matrix_file.resolve().parent.name)


def _read_hdf5(source: Source, options: Options) -> _Stored:
    with hdf5_file(source) as file:
        container = "matrix"
        if container not in file:
            container = chosen_part("variable", options.variable, list(file))
        with parsed_as("a 10x matrix"):
            group = file[container]
            arrays = tuple(group[key][()] for key in ("data", "indices", "indptr"))
            matrix = sparse.csc_array(arrays, tuple(group["shape"][()]))

            datasets = _DATASETS_OF_VERSION_3 if "features" in group else _DATASETS_OF_VERSION_2
            columns = {
                header: group[dataset].asstr("utf-8")[()]
                for header, dataset in datasets.items()
                if dataset in group
            }
            about = pd.DataFrame(columns)
            barcodes = group["barcodes"].asstr("utf-8")[()]
            names = about.pop("name").to_numpy()
    return _Stored(matrix, barcodes, names, about, container)


def _features_of_genome(stored: _Stored, genome: str | None) -> np.ndarray:
    """The positions of one genome's features, or of all if none is asked for."""
    if genome is None or genome == stored.container:
        return np.arange(len(stored.names))
    if "genome" in stored.about:
        genomes = stored.about["genome"]
    else:
        # A reference of several genomes puts each one's name before those of its genes.
        genomes = pd.Series(stored.names).str.extract(r"^([^_]+)_")[0]
    known = [name for name in genomes.dropna().unique() if name]
    if genome not in known:
        advice = (
            f"Set {option('variable')} to one of {known[:20]}."
            if known
            else "Its features name none."
        )
        raise ValueError(f"It has no genome {genome!r}. {advice}")
    return np.flatnonzero(genomes == genome)


def read_10x(source: Source, options: Options) -> ReadResult:
    if source.is_folder or source.suffix == ".mtx":
        stored = _read_folder(source, options)
    else:
        stored = _read_hdf5(source, options)
    matrix, barcodes, names, about, _ = stored
    if matrix.shape != (len(names), len(barcodes)):
        raise ValueError(
            f"There are {len(names):,} features and {len(barcodes):,} barcodes, but the matrix has "
            f"shape {matrix.shape}."
        )

    # The features are narrowed to one genome, and then to one type.
    kept = _features_of_genome(stored, options.variable)
    of_type, notes = chosen_features(about.iloc[kept], options)
    kept = kept[of_type]
    if "genome" in about and len(set(about["genome"]) - {""}) < 2:
        about = about.drop(columns="genome")
    if len(kept) < len(names):
        matrix = checked_structure(matrix).tocsr()[kept]
        names = names[kept]
        about = about.iloc[kept]

    matrix = rounded(matrix, options.round_counts)
    result = from_features_in_rows(matrix, pd.Index(barcodes, name="barcode"), names, about)
    return result._replace(notes=result.notes + notes)
