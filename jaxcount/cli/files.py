"""Reading a file for a command, which always says what it read."""

from pathlib import Path
from typing import Any

from jaxcount.cli.runtime import say
from jaxcount.counts.table import Counts, describe
from jaxcount.io.reading import read_with_notes


def read(path: Path, **options: Any) -> Counts:
    counts, notes = read_with_notes(path, **options)
    say(f"{path}: {'; '.join([describe(counts), *notes])}")
    return counts
