"""Compiled loops on disk. A cache that is damaged or unwritable costs a compilation and no more.

Numba's own cache runs whatever machine code its index points to, raises if a write fails, ignores
a folder that it cannot write to, and misses a change to a helper in another file.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

_CHECKSUM_BYTES = sha256().digest_size


def _short_hash(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:16]


def compiled_sources() -> list[Traversable]:
    """Every file that compiled code can come from: this folder, and each folder's ``loops/``.

    A test checks that no other file holds compiled code, or gives it a constant.
    """
    package = files("jaxcount")
    folders = [package / "runtime", *(folder / "loops" for folder in package.iterdir())]
    sources = [source for folder in folders if folder.is_dir() for source in folder.iterdir()]
    return sorted((source for source in sources if source.name.endswith(".py")), key=str)


@cache
def _fingerprint() -> bytes:
    """A hash of the source of all the loops, and of the versions that compile it."""
    digest = sha256(f"{numba.__version__} {llvmlite.__version__}".encode())
    for source in compiled_sources():
        digest.update(source.read_bytes())
    return digest.digest()


def _folders() -> list[Path]:
    """The usual folder, and one in the user's cache for entries that cannot be written there."""
    package = Path(__file__).parent
    usual = package / "__pycache__"
    if numba.config.CACHE_DIR:
        usual = Path(numba.config.CACHE_DIR, f"jaxcount_{_short_hash(str(package))}")
    return [usual, Path(user_cache_dir("numba", False), f"jaxcount_{_short_hash(str(usual))}")]


class DiskCache(NullCache):
    """One function's entries. Each is a file that holds a checksum and then a pickle.

    The checksum also covers the file's name and the source, so an entry that is damaged, misplaced,
    half written or out of date is never loaded. The next compilation replaces it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"
        self._fingerprint = _fingerprint()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        machine = (codegen.magic_tuple(), sys.implementation.cache_tag, numba.config.BOUNDSCHECK)
        return f"{self._name}-{_short_hash((signature, machine))}.nbc"

    def _checksum(self, file_name: str, content: bytes) -> bytes:
        return sha256(self._fingerprint + file_name.encode() + content).digest()

    def _intact_contents(self, file_name: str) -> Iterator[bytes]:
        for folder in _folders():
            try:
                entry = (folder / file_name).read_bytes()
            except OSError:
                continue
            content = entry[_CHECKSUM_BYTES:]
            if entry[:_CHECKSUM_BYTES] == self._checksum(file_name, content):
                yield content

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        # Numba's `context.refresh` would import all that compiling needs, in half a second.
        rtsys.initialize(context)
        for content in self._intact_contents(self._file_name(signature, context.codegen())):
            # The pickle names the classes of its arguments, which may since have moved.
            with suppress(ImportError, AttributeError):
                saved_signature, parts = pickle.loads(content)
                if saved_signature == signature:  # Two classes can have one name.
                    return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:  # Its addresses are valid only in this process.
            return
        file_name = self._file_name(signature, result.codegen)
        content = dumps((signature, result._reduce()))
        for folder in _folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / file_name).write_bytes(self._checksum(file_name, content) + content)
                return
