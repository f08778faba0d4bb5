"""Opening a file, a pipe or an archive once, with errors that name it."""

import bz2
import csv
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase, BufferedReader, BytesIO, RawIOBase, TextIOWrapper
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

from jaxcount.arguments import option
from jaxcount.counts.validation import NotCountsError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

STANDARD_INPUT = Path("-")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_START_BYTES = 2**16
# These say nothing about a file's content, or get a message of their own from `naming`.
_NOT_PARSING_ERRORS = (
    MemoryError,
    ImportError,
    Warning,
    FileNotFoundError,
    PermissionError,
    UnicodeDecodeError,
)


class FileError(ValueError):
    """An error whose message already names the file."""


def suffix_of(path: Path) -> str:
    """A file's suffix in lower case, beneath any suffix of compression."""
    if path.suffix.lower() in _DECOMPRESSORS:
        path = Path(path.stem)
    return path.suffix.lower()


def is_litter(name: str) -> bool:
    """Whether a file is hidden, or is one that operating systems leave about."""
    return name.startswith(".") or name.lower() in _LITTER


class _Replay(RawIOBase):
    """Bytes that were already read, and then the rest of their stream."""

    def __init__(self, start: bytes, rest: BufferedIOBase) -> None:
        self.start = BytesIO(start)
        self.rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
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
        self.is_folder = path != STANDARD_INPUT and path.is_dir()
        self.suffix = path.suffix.lower()
        self.rewinds = True
        self._stack = stack
        self._start: bytes | None = None
        if self.is_folder:
            return
        file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        # Standard input may be a file that someone else has already read a part of.
        self.rewinds = file.seekable() and file.tell() == 0
        self._read_from(file, path, is_in_archive=False)

    def _read_from(self, file: IO[bytes], name: Path, *, is_in_archive: bool) -> None:
        """Make this file the content, decompressed if its name says so."""
        decompressor = _DECOMPRESSORS.get(name.suffix.lower())
        self._file: Any = file
        if decompressor is not None:
            self._file = self._stack.enter_context(decompressor(file))
        self._seeks_cheaply = self.rewinds and decompressor is None and not is_in_archive
        self.suffix = suffix_of(name)
        self._start = None

    @property
    def start(self) -> bytes:
        """The first lines. It must be asked for before anything else is read."""
        if self._start is None:
            if self.rewinds:
                self._file.seek(0)
            self._start = self._file.read(_START_BYTES) + self._file.readline()
        return self._start

    def _from_beginning(self) -> IO[bytes]:
        """The whole content. A pipe cannot give its start again, so that is replayed."""
        start = self._start or b""
        if self.rewinds:
            self._file.seek(len(start))
        return BufferedReader(_Replay(start, self._file), _START_BYTES)

    def text(self, encoding: str) -> IO[str]:
        return TextIOWrapper(self._from_beginning(), encoding)

    def read_text(self, encoding: str, *, may_be_empty: bool = False) -> str:
        return checked_text(self.text(encoding).read(), may_be_empty=may_be_empty)

    def binary(self) -> IO[bytes]:
        """The input as a seekable binary file, for a format that is not read in order.

        A pipe, a compressed file or a member of an archive is copied to memory.
        """
        if not self._seeks_cheaply:
            self._file = BytesIO(self._from_beginning().read())
            self._seeks_cheaply = True
            self.rewinds = True
        self._file.seek(0)
        return self._file

    def path_or_binary(self) -> Path | IO[bytes]:
        """For a library that is quicker with a path: that of a plain file, or else `binary`."""
        is_on_disk = hasattr(self._file, "name")  # A copy in memory has none.
        if self._seeks_cheaply and is_on_disk and self.path.is_file():
            return self.path
        return self.binary()

    def members(self) -> list[str]:
        """The files in a zip archive, without its folders and its litter."""
        names = ZipFile(self.binary()).namelist()
        paths = [PurePosixPath(name) for name in names if not name.endswith("/")]
        return [str(path) for path in paths if not any(map(is_litter, path.parts))]

    def unpack(self, member: str) -> None:
        """From now on, read that member of the archive."""
        with parsed_as("a zip archive"):
            file = ZipFile(self.binary()).open(member)  # noqa: SIM115
        self._read_from(self._stack.enter_context(file), Path(member), is_in_archive=True)


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Inside this context, an error about the content names the file."""
    with naming(path), ExitStack() as stack:
        yield Source(path, stack)


def _with_advice_for_files(error: NotCountsError) -> str:
    message = str(error)
    if error.kind in ("fractional", "negative"):
        message += " If these are normalised or log-transformed, give the raw counts."
    if error.kind == "fractional":
        message += (
            f" If they are estimated counts, as from salmon or RSEM, set {option('round_counts')}."
        )
    return message


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever is wrong with the content inside this context, the error names the file."""
    try:
        yield
    except FileError:
        raise
    except UnicodeError as error:
        kind = getattr(error, "encoding", "this encoding")
        problem = (
            f"Not text in {kind} ({error}). Set {option('encoding')}, such as cp1252 or utf-16."
        )
    except (EOFError, OSError, lzma.LZMAError, zlib.error, BadZipFile) as error:
        if getattr(error, "filename", None):  # The system's own error names the file already.
            raise
        problem = f"The file is damaged or cut short ({error})."
    except MemoryError as error:
        problem = f"It does not fit in memory, or claims more than it holds ({error})."
    except NotCountsError as error:
        problem = _with_advice_for_files(error)
    except (ValueError, OverflowError, LookupError, csv.Error) as error:
        problem = str(error)
    else:
        return
    raise FileError(f"{path}: {problem}") from None


@contextmanager
def parsed_as(kind: str) -> Iterator[None]:
    """A context for another library's parser, which turns its failures into a clear error."""
    try:
        yield
    except _NOT_PARSING_ERRORS:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:300]
        raise ValueError(f"It is damaged, or is not {kind} ({cause}).") from None


def checked_text(text: str, *, may_be_empty: bool = False) -> str:
    """The text, unless it is empty or holds NUL, as binary data and UTF-16 read as UTF-8 do."""
    if not may_be_empty and (not text or text.isspace()):
        raise ValueError("The file is empty.")
    if "\0" in text:
        raise UnicodeError("it holds NUL bytes")
    return text


@contextmanager
def text_of(path: Path, encoding: str, *, may_be_empty: bool = False) -> Iterator[str]:
    """The whole text of a file, in the context of `opened`."""
    with opened(path) as source:
        yield source.read_text(encoding, may_be_empty=may_be_empty)
