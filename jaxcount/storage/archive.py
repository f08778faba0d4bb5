"""The one container: a zip file of a JSON manifest and NumPy arrays, with checksums."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from shutil import copymode
from typing import Any, BinaryIO
from uuid import uuid4
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from jaxcount import __version__
from jaxcount.storage.termination import removed_if_terminated
from jaxcount.storage.values import Builders, Kind, decode, encode

FORMAT_VERSION = 3
_MANIFEST = "jaxcount.json"
# A damaged file may raise any of these, in the zip reader or in the class that is being built.
_SIGNS_OF_DAMAGE = (
    BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    MemoryError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)


@contextmanager
def replacing_path(path: Path) -> Iterator[Path]:
    """The path of a temporary file, which replaces ``path`` only once it is whole and on the disk.

    An earlier file keeps its permissions, and a symbolic link stays a link.
    """
    is_device_or_pipe = path.exists() and not (path.is_file() or path.is_dir())
    if is_device_or_pipe:  # It must not be replaced, so it is written directly.
        yield path
        return

    target = path.resolve()
    temporary = target.with_name(f".{uuid4().hex}.partial")
    with removed_if_terminated(temporary):
        try:
            # The earlier file may be private, so its replacement is too until it gets its mode.
            mode = 0o600 if target.exists() else 0o666
            temporary.touch(mode, exist_ok=False)
            yield temporary
            with open(temporary, "r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                copymode(target, temporary)
            os.replace(temporary, target)
        except OSError as error:
            # The error should name the user's path, and not the temporary one.
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """`replacing_path`, as an open binary file."""
    with replacing_path(path) as temporary, open(temporary, "wb") as file:
        yield file


def write_archive(
    path: Path, content: str, value: object, kinds: Mapping[str, Kind], *, compress: bool
) -> None:
    """Write a value to one zip file of JSON and arrays, replacing the file only when done.

    ``content`` says what the file is, in a word, and ``kinds`` has the classes that it may hold.
    """
    tree, arrays = encode(value, kinds)
    manifest = {"format": FORMAT_VERSION, "version": __version__, "content": content, "value": tree}
    method = ZIP_DEFLATED if compress else ZIP_STORED
    with replacing(path) as file, ZipFile(file, "w", method, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _mismatch(manifest: dict[str, Any], content: str) -> str | None:
    """Why a sound archive cannot be read as this ``content``, if it cannot."""
    if manifest["format"] > FORMAT_VERSION:
        return (
            f"It is in format {manifest['format']}, from jaxcount {manifest['version']}. "
            f"This is {__version__}, which reads up to format {FORMAT_VERSION}. Upgrade it."
        )
    if manifest["content"] != content:
        return f"It holds a {manifest['content']}, and not a {content}."
    return None


def _read_array(archive: ZipFile, number: int) -> np.ndarray:
    # The member is read to its end first, since that is where its checksum is compared.
    return np.load(BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)


def read_archive(
    path: Path, content: str, kinds: Mapping[str, Kind], older: Mapping[int, Builders] | None = None
) -> Any:
    """Read the value that `write_archive` wrote, in any format version.

    ``older`` holds, for each earlier format, the builders that differ from ``kinds``.
    """
    with open(path, "rb") as file:
        try:
            archive = ZipFile(file)
            manifest = json.loads(archive.read(_MANIFEST))
            problem = _mismatch(manifest, content)
            if problem is None:
                builders = {name: kind.build for name, kind in kinds.items()}
                if older is not None:
                    builders.update(older.get(manifest["format"], {}))
                return decode(manifest["value"], partial(_read_array, archive), builders)
        except _SIGNS_OF_DAMAGE as error:
            problem = f"It is damaged, or is not a {content} that jaxcount saved ({error})."
    raise ValueError(f"{path}: {problem}")
