"""Showing text, tables and progress. A user's control characters never reach the terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import IO, TYPE_CHECKING, Literal

import typer

if TYPE_CHECKING:
    from jaxcount.cli.reports.report import Line, Listing


def say(message: str) -> None:
    """Write to standard error, so that standard output holds only the result."""
    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)


def printable(value: object) -> str:
    """A user's text, with any control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def write_utf8() -> None:
    """A redirected stream would take the locale's encoding, which may lack a user's words."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _print_listing(listing: "Listing", file: IO[str]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(listing.headers):
        side: Literal["left", "right"] = "left" if index == listing.text_column else "right"
        table.add_column(header, justify=side, overflow="fold", min_width=len(header))
    for row in listing.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(file=file).print(table)


def _printable_cells(line: str) -> str:
    return "\t".join(map(printable, line.split("\t")))


def print_line(line: "Line", file: IO[str]) -> None:
    from jaxcount.cli.reports.report import Listing, Verbatim

    if isinstance(line, Listing):
        _print_listing(line, file)
    elif isinstance(line, Verbatim):
        text = line.text
        if file.isatty():  # A file or a pipe gets the user's text unchanged.
            text = "\n".join(map(_printable_cells, text.split("\n")))
        typer.echo(text, file, nl=False)
    else:
        cells = [line] if isinstance(line, str) else line
        typer.echo("\t".join(map(printable, cells)), file)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for the work done and its total. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
