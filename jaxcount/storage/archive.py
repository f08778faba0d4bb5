"""The one container: a zip file of a JSON manifest and NumPy arrays, with checksums."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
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
_DAMAGE = (
    *(BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(ValueError, LookupError, TypeError, AttributeError),
)


@contextmanager
def replacing_path(path: Path) -> Iterator[Path]:
    """A file that takes the path's place only once it is whole and on the disk.

    It keeps the permissions of an earlier file, and is written through a link.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):  # A device or pipe must stay.
        yield path
        return
    target = path.resolve()
    partial = target.with_name(f".{uuid4().hex}.partial")
    with removed_if_terminated(partial):
        try:
            partial.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            yield partial
            with open(partial, "r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                copymode(target, partial)
            os.replace(partial, target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            with suppress(OSError):
                partial.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with replacing_path(path) as partial, open(partial, "wb") as file:
        yield file


def write_archive(
    path: Path, content: str, value: Any, kinds: Mapping[str, Kind], *, compress: bool
) -> None:
    """Write a value to one zip file of JSON and arrays, replacing the file only when done.

    ``content`` says what the file is, in a word.
    """
    tree, arrays = encode(value, kinds)
    manifest = {"format": FORMAT_VERSION, "version": __version__, "content": content, "value": tree}
    method = ZIP_DEFLATED if compress else ZIP_STORED
    with replacing(path) as file, ZipFile(file, "w", method, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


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

            def array(number: int) -> np.ndarray:
                # Read to its end first, since that is where the checksum is compared.
                return np.load(BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)

            if manifest["format"] > FORMAT_VERSION:
                problem = (
                    f"It is in format {manifest['format']}, from jaxcount {manifest['version']}. "
                    f"This is {__version__}, which reads up to format {FORMAT_VERSION}. Upgrade it."
                )
            elif manifest["content"] != content:
                problem = f"It holds a {manifest['content']}, and not a {content}."
            else:
                builders = {name: kind.build for name, kind in kinds.items()}
                builders.update((older or {}).get(manifest["format"], {}))
                return decode(manifest["value"], array, builders)
        except _DAMAGE as error:
            problem = f"It is damaged, or is not a {content} that jaxcount saved ({error})."
    raise ValueError(f"{path}: {problem}")
