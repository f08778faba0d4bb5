"""The array files of NumPy, SciPy and MATLAB."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from jaxcount.io.files import parsed_as
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import numbered, the_one
from jaxcount.io.options import Options, Table

_NOT_NUMBERS = ("cell", "char", "struct", "object", "function", "opaque", "unknown")


def read_npz(path: Path, options: Options) -> Table:
    with open(path, "rb") as file:
        with parsed_as("an .npz file"):
            arrays = np.load(file, allow_pickle=False)
            names = arrays.files
        name = None if "format" in names else the_one("variable", options.variable, names)
        with parsed_as("an .npz file"):
            matrix = sparse.load_npz(path) if name is None else arrays[name]
    return numbered(matrix, 0, transpose=options.transpose)


def _variable(shapes: dict[str, tuple[int, ...]], wanted: str | None) -> str:
    """Labels and other vectors are no rivals to a matrix."""
    matrices = [name for name, shape in shapes.items() if min(shape, default=0) > 1]
    return the_one("variable", wanted, matrices if matrices and wanted is None else list(shapes))


def _read_version_7_3(path: Path, wanted: str | None) -> tuple[str, Any]:
    with hdf5_file(path) as file:
        with parsed_as("a MATLAB file"):
            shapes = {
                name: (item.attrs["MATLAB_sparse"], len(item["jc"]) - 1)
                if "MATLAB_sparse" in item.attrs
                else item.shape[::-1]
                for name, item in file.items()
                if item.attrs.get("MATLAB_class", b"unknown").decode() not in _NOT_NUMBERS
            }
        name = _variable(shapes, wanted)
        with parsed_as("a MATLAB file"):
            if "MATLAB_sparse" not in (item := file[name]).attrs:
                return name, item[()].T
            arrays: Any = tuple(
                item[part][()] if part in item else [] for part in ("data", "ir", "jc")
            )
            return name, sparse.csc_array(arrays, tuple(map(int, shapes[name])))


def read_mat(path: Path, options: Options) -> Table:
    with open(path, "rb") as file:
        with parsed_as("a MATLAB file"):
            is_hdf5 = matfile_version(file)[0] == 2
            found = [] if is_hdf5 else whosmat(file)
        if is_hdf5:
            name, matrix = _read_version_7_3(path, options.variable)
        else:
            shapes = {name: shape for name, shape, kind in found if kind not in _NOT_NUMBERS}
            name = _variable(shapes, options.variable)
            with parsed_as("a MATLAB file"):
                matrix = loadmat(file, variable_names=[name], spmatrix=False)[name]
    counts, notes, _ = numbered(matrix, 1, transpose=options.transpose)
    return Table(counts, [f"variable {name!r}", *notes])
