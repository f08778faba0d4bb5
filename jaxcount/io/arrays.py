"""The array files of NumPy, SciPy and MATLAB."""

import re
import warnings

import numpy as np
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque, matfile_version

from jaxcount.arguments import CountsLike
from jaxcount.io.files import Source, parsed_as
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import chosen_part, numbered
from jaxcount.io.read_options import Options, ReadResult

_NUMERIC_CLASSES = re.compile(r"double|single|logical|u?int\d+")
_CLASS_OF_DTYPE_KIND = {"U": "char array", "O": "cell array"}


def read_numpy(source: Source, options: Options) -> ReadResult:
    """Read an .npy file, an .npz file of arrays, or one that holds a SciPy sparse matrix."""
    with parsed_as("a NumPy file"):
        loaded = np.load(source.binary(), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        matrix = loaded
    elif "format" in loaded.files:
        with parsed_as("an .npz file"):
            matrix = sparse.load_npz(source.binary())
    else:
        name = chosen_part("variable", options.variable, loaded.files)
        with parsed_as("an .npz file"):
            matrix = loaded[name]
    return numbered(matrix, options, first_index=0)


def _chosen_variable(
    shapes: dict[str, tuple[int, ...]], other_classes: dict[str, str], wanted: str | None
) -> str:
    """The variable of a MATLAB file that holds the counts.

    Args:
        shapes: the shape of each numeric variable.
        other_classes: the MATLAB class of each variable that is not numeric.
        wanted: the user's choice, if any.
    """
    refused = None
    if wanted in other_classes:
        refused = wanted
    elif not shapes:
        refused = next(iter(other_classes), None)
    if refused is not None:
        raise ValueError(
            f"The variable {refused!r} is a MATLAB {other_classes[refused]}, and not a matrix of "
            "numbers. Save the counts as one, or export them as CSV."
        )

    # Labels and other vectors are never chosen over a matrix.
    matrices = [name for name, shape in shapes.items() if min(shape, default=0) > 1]
    candidates = matrices if matrices and wanted is None else list(shapes)
    return chosen_part("variable", wanted, candidates)


def _read_version_7_3(source: Source, wanted: str | None) -> tuple[str, CountsLike]:
    """These files are HDF5, with dense arrays transposed and sparse ones in CSC form."""
    shapes: dict[str, tuple[int, ...]] = {}
    other_classes = {}
    with hdf5_file(source) as file:
        with parsed_as("a MATLAB file"):
            for name, item in file.items():
                matlab_class = item.attrs.get("MATLAB_class", b"object").decode()
                if "MATLAB_sparse" in item.attrs:
                    shapes[name] = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
                elif "MATLAB_empty" in item.attrs:  # Its cells are only its dimensions.
                    other_classes[name] = "array that is empty"
                elif _NUMERIC_CLASSES.fullmatch(matlab_class):
                    shapes[name] = item.shape[::-1]
                elif not name.startswith("#"):  # Those are MATLAB's own groups.
                    other_classes[name] = matlab_class

        name = _chosen_variable(shapes, other_classes, wanted)
        with parsed_as("a MATLAB file"):
            item = file[name]
            if "MATLAB_sparse" not in item.attrs:
                return name, item[()].T
            # A matrix of zeros lacks its values and their rows.
            values = item["data"][()] if "data" in item else []
            rows = item["ir"][()] if "ir" in item else []
            return name, sparse.csc_array((values, rows, item["jc"][()]), shapes[name])


def _read_version_5(source: Source, wanted: str | None) -> tuple[str, CountsLike]:
    # SciPy's whosmat fails beside a string or a table, and loadmat warns beside two.
    with parsed_as("a MATLAB file"), warnings.catch_warnings(action="ignore"):
        variables = loadmat(source.binary(), variable_names=wanted, spmatrix=False)
        if wanted is not None and wanted not in variables:
            # All are loaded, so that the error can list them.
            variables = loadmat(source.binary(), spmatrix=False)

    shapes = {}
    other_classes = {}
    for name, value in variables.items():
        is_object = isinstance(value, MatlabOpaque)
        if is_object and "s0" in value.dtype.names:
            # Before SciPy 1.18, the name and the class of an object are fields of its value.
            other_classes[value["s0"][0].decode()] = value["s2"][0].decode()
        elif name.startswith("__"):  # These describe the file.
            continue
        elif is_object:
            other_classes[name] = str(value["_Class"][0])
        elif value.dtype.kind in "biufc":
            shapes[name] = value.shape
        else:
            other_classes[name] = _CLASS_OF_DTYPE_KIND.get(value.dtype.kind, "struct")
    name = _chosen_variable(shapes, other_classes, wanted)
    return name, variables[name]


def read_mat(source: Source, options: Options) -> ReadResult:
    with parsed_as("a MATLAB file"):
        major_version, _ = matfile_version(source.binary())
    read = _read_version_7_3 if major_version == 2 else _read_version_5
    name, matrix = read(source, options.variable)
    result = numbered(matrix, options, first_index=1)
    return result._replace(notes=[f"variable {name!r}", *result.notes])
