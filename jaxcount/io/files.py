"""Opening a file, a pipe or an archive once, with errors that name it."""

import bz2
import csv
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from io import BufferedReader, BytesIO, RawIOBase, TextIOWrapper
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

STANDARD_INPUT = Path("-")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_START_BYTES = 2**16


class FileError(ValueError):
    """An error whose message already names the file."""


def suffix_of(path: Path) -> str:
    """A file's suffix in lower case, beneath any suffix of compression."""
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def is_litter(name: str) -> bool:
    """Whether a file is hidden, or is one that operating systems leave about."""
    return name.startswith(".") or name.lower() in _LITTER


class _Replay(RawIOBase):
    """Bytes that were already read, and then the rest of their stream."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self.start = BytesIO(start)
        self.rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.start.readinto(buffer) or self.rest.readinto(buffer)

    def readall(self) -> bytes:
        return self.start.read() + self.rest.read()


class Source:
    """An open input, whose start can be looked at without losing it.

    Attributes:
        path: as the user gave it.
        suffix: that of the content, beneath any compression or archive.
        rewinds: whether it can be read again, which a pipe cannot.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        self._stack = stack
        self.is_folder = path != STANDARD_INPUT and path.is_dir()
        self.suffix = path.suffix.lower()
        self.rewinds = True
        if not self.is_folder:
            file = (
                sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            )
            self.rewinds = file.seekable() and not file.tell()
            self._enter(file, path, is_packed=False)

    def _enter(self, file: Any, name: Path, *, is_packed: bool) -> None:
        opener = _OPENERS.get(name.suffix.lower())
        self._file = self._stack.enter_context(opener(file)) if opener else file
        self._is_direct = self.rewinds and not (opener or is_packed)
        self.suffix = suffix_of(name)
        vars(self).pop("start", None)

    @cached_property
    def start(self) -> bytes:
        """The first lines. It must be asked for before anything else is read."""
        if self.rewinds:
            self._file.seek(0)
        return self._file.read(_START_BYTES) + self._file.readline()

    def _stream(self) -> Any:
        start = vars(self).get("start", b"")
        if self.rewinds:
            self._file.seek(len(start))
        return BufferedReader(_Replay(start, self._file), _START_BYTES)

    def text(self, encoding: str) -> IO[str]:
        return TextIOWrapper(self._stream(), encoding)

    def read_text(self, encoding: str, *, may_be_empty: bool = False) -> str:
        return checked_text(self.text(encoding).read(), may_be_empty=may_be_empty)

    def binary(self) -> IO[bytes]:
        """The input as a seekable binary file.

        For a format that is not read in order. A pipe or a packed file is copied to memory.
        """
        if not self._is_direct:
            self._file = BytesIO(self._stream().read())
            self._is_direct = True
            self.rewinds = True
        self._file.seek(0)
        return self._file

    def location(self) -> Any:
        """For a library that is quicker with a path: that of a plain file, or else `binary`."""
        return (
            self.path
            if self._is_direct and self.path.is_file() and hasattr(self._file, "name")
            else self.binary()
        )

    def members(self) -> list[str]:
        """The files in a zip archive."""
        names = (PurePosixPath(x) for x in ZipFile(self.binary()).namelist() if not x.endswith("/"))
        return [str(name) for name in names if not any(map(is_litter, name.parts))]

    def unpack(self, member: str) -> None:
        """From now on, read that member of the archive."""
        with parsed_as("a zip archive"):
            file = ZipFile(self.binary()).open(member)  # noqa: SIM115
        self._enter(self._stack.enter_context(file), Path(member), is_packed=True)


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Inside this context, an error about the content names the file."""
    with naming(path), ExitStack() as stack:
        yield Source(path, stack)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever is wrong with the content inside this context, the error names the file."""
    try:
        yield
    except FileError:
        raise
    except UnicodeError as error:
        kind = getattr(error, "encoding", "this encoding")
        problem = f"Not text in {kind} ({error}). Set encoding, such as cp1252 or utf-16."
    except (EOFError, OSError, lzma.LZMAError, zlib.error, BadZipFile) as error:
        if getattr(error, "filename", None):
            raise
        problem = f"The file is damaged or cut short ({error})."
    except MemoryError as error:
        problem = f"It does not fit in memory, or claims more than it holds ({error})."
    except (ValueError, OverflowError, LookupError, csv.Error) as error:
        problem = str(error)
        if problem.startswith(("A fractional value", "Negative values")):
            problem += " If these are normalised or log-transformed, give the raw counts."
        if problem.startswith("A fractional value"):
            problem += " If they are estimated counts, as from salmon or RSEM, set round_counts."
    else:
        return
    raise FileError(f"{path}: {problem}") from None


@contextmanager
def parsed_as(kind: str) -> Iterator[None]:
    """A context for another library's parser, which turns its failures into a clear error.

    An exception that says nothing about the file's content passes as it is.
    """
    try:
        yield
    except (
        MemoryError,
        ImportError,
        Warning,
        FileNotFoundError,
        PermissionError,
        UnicodeDecodeError,
    ):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:300]
        raise ValueError(f"It is damaged, or is not {kind} ({cause}).") from None


def checked_text(text: str, *, may_be_empty: bool = False) -> str:
    if not may_be_empty and (not text or text.isspace()):
        raise ValueError("The file is empty.")
    if "\0" in text:
        raise UnicodeError("it holds NUL bytes")
    return text


@contextmanager
def text_of(path: Path, encoding: str, *, may_be_empty: bool = False) -> Iterator[str]:
    with opened(path) as source:
        yield source.read_text(encoding, may_be_empty=may_be_empty)
