"""Opening HDF5 files."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import SEEK_END
from typing import Any

from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as

SIGNATURE = b"\x89HDF"
# Deflate packs at most 1,032 bytes into one.
_MOST_EXPANSION = 2**12
_ALWAYS_ALLOWED = 2**28


def top_names(source: Source) -> list[str]:
    with parsed_as("HDF5"), require("h5py", extra="formats").File(source.location(), "r") as file:
        return list(file)


@contextmanager
def hdf5_file(source: Source) -> Iterator[Any]:
    """Open an HDF5 file, and check that it stores the arrays that it declares.

    HDF5 would fill in any number of cells that are not there.
    """
    h5py = require("h5py", extra="formats")
    sizes = {}
    length = source.binary().seek(0, SEEK_END)
    with parsed_as("HDF5"):
        file = h5py.File(source.location(), "r")
    with file:
        with parsed_as("HDF5"):
            file.visititems(lambda name, item: sizes.update({name: getattr(item, "nbytes", 0)}))
        for name, size in sizes.items():
            if size > max(_MOST_EXPANSION * length, _ALWAYS_ALLOWED):
                raise ValueError(f"{name} claims {size:,} bytes, far more than the file can hold.")
        yield file
