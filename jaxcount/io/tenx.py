"""The folders and HDF5 files of 10x Genomics' Cell Ranger. Features are named by their symbols."""

from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

from jaxcount.io.files import parsed_as, text_of
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import by_feature, the_one
from jaxcount.io.options import Options, Table
from jaxcount.io.triplets import parse_matrix_market


def files_of(path: Path) -> list[Path]:
    """The matrix, barcodes and features of a folder, or of a matrix beside them. Else none.

    In archives their names share a prefix.
    """
    matrices = (
        sorted(path.glob("[!.]*matrix.mtx*")) + sorted(path.glob("matrix.mtx*"))
        if path.is_dir()
        else [path]
    )
    prefixes = {x.name.partition("matrix.mtx")[0] for x in matrices if "matrix.mtx" in x.name}
    if len(prefixes) > 1:
        raise ValueError(f"It holds several matrices. Give one, such as {matrices[0].name}.")
    if not prefixes:
        return []
    prefix, result = prefixes.pop(), matrices[:1]
    for stems in ("barcodes",), ("features", "genes"):
        names = [f"{prefix}{stem}.tsv{end}" for stem in stems for end in ("", ".gz")]
        result += [x for x in map(matrices[0].with_name, names) if x.is_file()][:1]
    return result if len(result) == 3 else []


def _lines(path: Path, encoding: str) -> pd.DataFrame:
    with text_of(path, encoding) as text:
        return pd.read_csv(StringIO(text), sep="\t", header=None, dtype=object, na_filter=False)


def _table(matrix: Any, barcodes: Any, names: Any, about: dict[str, Any]) -> Table:
    if matrix.shape != (len(names), len(barcodes)):
        raise ValueError(
            f"There are {len(names):,} features and {len(barcodes):,} barcodes, but the matrix has "
            f"shape {matrix.shape}."
        )
    table = by_feature(matrix, pd.Index(barcodes, name="barcode"), names, pd.DataFrame(about))
    kinds = list(dict.fromkeys(about.get("feature_type", ())))
    return table._replace(notes=table.notes + [f"features of the kinds {kinds}"] * (len(kinds) > 1))


def _read_folder(path: Path, options: Options) -> Table:
    if not (files := files_of(path)):
        raise ValueError("Expected matrix.mtx, barcodes.tsv, and features.tsv or genes.tsv.")
    with text_of(files[0], options.encoding) as text:
        matrix = parse_matrix_market(text)
    barcodes, features = (_lines(x, options.encoding).to_numpy().T for x in files[1:])
    about = dict(zip(("id", "feature_type"), features[::2], strict=False))
    return _table(matrix, barcodes[0], features[min(1, len(features) - 1)], about)


def read_10x(path: Path, options: Options) -> Table:
    if path.is_dir() or "matrix.mtx" in path.name:
        return _read_folder(path, options)
    with hdf5_file(path) as file:
        # Version 2 has a group for each genome.
        group = file[
            the_one("variable", options.variable, ["matrix"] if "matrix" in file else list(file))
        ]
        with parsed_as("a 10x matrix"):
            arrays = tuple(group[name][()] for name in ("data", "indices", "indptr"))
            matrix = sparse.csc_array(arrays, tuple(group["shape"][()]))
            places = {"name": "gene_names", "id": "genes"}
            if "features" in group:
                places = {name: f"features/{name}" for name in ("name", "id", "feature_type")}
            about = {name: group[place].asstr("utf-8")[()] for name, place in places.items()}
            barcodes = group["barcodes"].asstr("utf-8")[()]
    return _table(matrix, barcodes, about.pop("name"), about)
