"""Opening HDF5 files."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import SEEK_END
from typing import Any

from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as

SIGNATURE = b"\x89HDF"
# An array may be this many times as large as its file, since deflate packs at most 1,032 bytes into
# one. An array of up to 256 MB is always allowed.
_MOST_EXPANSION = 2**12
_BYTES_ALWAYS_ALLOWED = 2**28


def top_names(source: Source) -> list[str]:
    """The names of the groups and datasets at the top of an HDF5 file."""
    h5py = require("h5py", extra="formats")
    with parsed_as("HDF5"), h5py.File(source.path_or_binary(), "r") as file:
        return list(file)


@contextmanager
def hdf5_file(source: Source) -> Iterator[Any]:
    """Open an HDF5 file, and check that it stores the arrays that it declares.

    HDF5 would fill in any number of cells that are not there.
    """
    h5py = require("h5py", extra="formats")
    file_size = source.binary().seek(0, SEEK_END)
    most_bytes = max(_MOST_EXPANSION * file_size, _BYTES_ALWAYS_ALLOWED)
    declared_sizes = {}

    def note_size(name: str, item: object) -> None:
        declared_sizes[name] = getattr(item, "nbytes", 0)  # A group has no size.

    with parsed_as("HDF5"):
        file = h5py.File(source.path_or_binary(), "r")
    with file:
        with parsed_as("HDF5"):
            file.visititems(note_size)
        for name, size in declared_sizes.items():
            if size > most_bytes:
                raise ValueError(f"{name} claims {size:,} bytes, far more than the file can hold.")
        yield file
