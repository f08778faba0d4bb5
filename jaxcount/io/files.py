"""The text of a file, with errors that name it."""

import bz2
import csv
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def suffix_of(path: Path) -> str:
    """In lower case, and beneath any compression."""
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


@contextmanager
def text_of(path: Path, encoding: str, *, may_be_empty: bool = False) -> Iterator[str]:
    """Whatever goes wrong with the text inside this context, the error names the file."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            text = file.read()
        if not (may_be_empty or text.strip()):
            raise ValueError("The file is empty.")
        if "\0" in text:
            raise UnicodeError("it holds NUL bytes")
        yield text
    except UnicodeError as error:
        raise ValueError(
            f"{path}: Not text in {encoding} ({error}). Set encoding, such as cp1252 or utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(
            f"{path}: The compressed data is damaged or cut short ({error})."
        ) from None
    except (ValueError, OverflowError, LookupError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
