"""The array files of NumPy, SciPy and MATLAB."""

import re
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque, matfile_version

from jaxcount.io.files import Source, parsed_as
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import numbered, the_one
from jaxcount.io.read_options import Options, ReadResult

_NUMERIC_CLASSES = re.compile(r"double|single|logical|u?int\d+")


def read_numpy(source: Source, options: Options) -> ReadResult:
    with parsed_as("a NumPy file"):
        matrix = np.load(source.binary(), allow_pickle=False)
    if not isinstance(matrix, np.ndarray):
        names = matrix.files
        name = None if "format" in names else the_one("variable", options.variable, names)
        with parsed_as("an .npz file"):
            matrix = sparse.load_npz(source.binary()) if name is None else matrix[name]
    return numbered(matrix, 0, options)


def _variable(
    shapes: dict[str, tuple[int, ...]], others: dict[str, str], wanted: str | None
) -> str:
    """Choose the variable of a file that holds the counts.

    ``others`` has the class of each variable that is not numeric.
    """
    for name in [wanted] if wanted in others else [] if shapes else others:
        raise ValueError(
            f"The variable {name!r} is a MATLAB {others[name or '']}, and not a matrix of numbers. "
            "Save the counts as one, or export them as CSV."
        )
    # Labels and other vectors are never chosen over a matrix.
    matrices = [name for name, shape in shapes.items() if min(shape, default=0) > 1]
    return the_one("variable", wanted, matrices if matrices and wanted is None else list(shapes))


def _read_version_7_3(source: Source, wanted: str | None) -> tuple[str, Any]:
    shapes: dict[str, tuple[int, ...]] = {}
    others = {}
    with hdf5_file(source) as file:
        with parsed_as("a MATLAB file"):
            for name, item in file.items():
                kind = item.attrs.get("MATLAB_class", b"object").decode()
                if "MATLAB_sparse" in item.attrs:
                    shapes[name] = item.attrs["MATLAB_sparse"], len(item["jc"]) - 1
                elif "MATLAB_empty" in item.attrs:  # whose cells are its dimensions
                    others[name] = "array that is empty"
                elif _NUMERIC_CLASSES.fullmatch(kind):
                    shapes[name] = item.shape[::-1]
                elif not name.startswith("#"):
                    others[name] = kind
        name = _variable(shapes, others, wanted)
        with parsed_as("a MATLAB file"):
            item = file[name]
            if "MATLAB_sparse" not in item.attrs:
                return name, item[()].T
            arrays: Any = tuple(
                item[part][()] if part in item else [] for part in ("data", "ir", "jc")
            )
            return name, sparse.csc_array(arrays, tuple(map(int, shapes[name])))


def _read_version_5(source: Source, wanted: str | None) -> tuple[str, Any]:
    # SciPy's whosmat fails beside a string or a table, and loadmat warns beside two.
    with parsed_as("a MATLAB file"), warnings.catch_warnings(action="ignore"):
        found = loadmat(source.binary(), variable_names=wanted, spmatrix=False)
        if wanted is not None and wanted not in found:
            found = loadmat(source.binary(), spmatrix=False)
    shapes = {}
    others = {}
    for name, value in found.items():
        if isinstance(value, MatlabOpaque) and "s0" in value.dtype.names:
            others[value["s0"][0].decode()] = value["s2"][0].decode()
        elif isinstance(value, MatlabOpaque) and not name.startswith("__"):  # from SciPy 1.18
            others[name] = str(value["_Class"][0])
        elif not name.startswith("__") and value.dtype.kind in "biufc":
            shapes[name] = value.shape
        elif not name.startswith("__"):
            others[name] = {"U": "char array", "O": "cell array"}.get(value.dtype.kind, "struct")
    name = _variable(shapes, others, wanted)
    return name, found[name]


def read_mat(source: Source, options: Options) -> ReadResult:
    with parsed_as("a MATLAB file"):
        read = _read_version_7_3 if matfile_version(source.binary())[0] == 2 else _read_version_5
    name, matrix = read(source, options.variable)
    table = numbered(matrix, 1, options)
    return table._replace(notes=[f"variable {name!r}", *table.notes])
