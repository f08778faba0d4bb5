"""Reading a file for a command, which always says what it read."""

from pathlib import Path
from typing import Any

from jaxcount.cli.runtime import say
from jaxcount.counts.table import describe
from jaxcount.io.reading import read_with_notes
from jaxcount.io.tables import Table


def read(path: Path, **options: Any) -> Table:
    table = read_with_notes(path, **options)
    say(f"{path}: {'; '.join([describe(table.counts), *table.notes])}")
    return table
