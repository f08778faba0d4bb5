"""Opening files, with errors that name them."""

import bz2
import csv
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_HEAD_CHARACTERS, _HEAD_LINES = 2**14, 16


class FileError(ValueError):
    """Its message already names the file."""


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def suffix_of(path: Path) -> str:
    """In lower case, and beneath any compression."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def opened(path: Path, encoding: str | None = None) -> IO[Any]:
    """As text, if there is an encoding."""
    opener = _OPENERS.get(path.suffix.lower(), open)
    return opener(path, "rb") if encoding is None else opener(path, "rt", encoding=encoding)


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
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "filename", None):
            raise
        problem = f"The file is damaged or cut short ({error})."
    except MemoryError as error:
        problem = f"It does not fit in memory, or claims more than it holds ({error})."
    except (ValueError, OverflowError, LookupError, csv.Error) as error:
        problem = str(error)
        if problem.startswith(("A fractional value", "Negative values")):
            problem += " If these are normalised or log-transformed, give the raw counts."
    else:
        return
    raise FileError(f"{path}: {problem}") from None


@contextmanager
def parsed_as(kind: str) -> Iterator[None]:
    """Around another library's parser, which may meet a bad file with any exception."""
    try:
        yield
    except (MemoryError, ModuleNotFoundError, FileNotFoundError, PermissionError):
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
    with naming(path):
        with opened(path, encoding) as file:
            text = file.read()
        yield checked_text(text, may_be_empty=may_be_empty)


def head_of(text: str) -> str:
    """Enough whole lines to show how a file is laid out."""
    end = -1
    for _ in range(_HEAD_LINES):
        if (end := text.find("\n", end + 1)) < 0:
            return text
    return text[: text.find("\n", max(end, _HEAD_CHARACTERS)) + 1 or None]
