"""What every command runs inside: the compilation cache, progress bars and plain messages."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache, wraps
from inspect import Signature, signature
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import typer

from jaxcount.cli import processes

_OPTION = re.compile(
    r"(?:(?<=[Ss]et )|(?<=: ))((?:label|name|text|feature|count|metadata)_column|header|delimiter"
    r"|encoding|format|transpose|metadata|missing_label|vocabulary_file|index_base|sheet|variable"
    r"|layer|quote|blanks_as_zero|feature_type)\b(?! joined| in )"
)


_DAMAGED_PROGRAM = re.compile(r"Error reading persistent compilation cache entry for '(.*?)'")


def with_flags(message: str) -> str:
    """The library's message, with its arguments spelt as options."""
    return _OPTION.sub(lambda match: "--" + match[1].replace("_", "-"), message)


def say(message: str) -> None:
    """Write to standard error, so that standard output holds only the result."""
    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)


def printable(value: object) -> str:
    """A user's text, with any control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def print_table(headers: list[str], lines: Iterable[Iterable[object]], *, words: int) -> None:
    """Column ``words`` holds names, which may fold. The others hold numbers."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for place, header in enumerate(headers):
        side: Any = "left" if place == words else "right"
        table.add_column(header, justify=side, overflow="fold", min_width=len(header))
    for line in lines:
        table.add_row(*(Text(printable(cell)) for cell in line))
    Console().print(table)


def write_utf8() -> None:
    """A redirected stream would take the locale's encoding, which may lack a user's words."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if damaged := _DAMAGED_PROGRAM.match(str(message)):
        import jax

        # JAX never replaces an entry, so it would warn on every run.
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob("*-cache"):
            if entry.name.startswith(f"{damaged[1]}-"):
                entry.unlink(missing_ok=True)
    else:
        say(f"Warning: {with_flags(str(message))}")


def _enable_compilation_cache() -> None:
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "jaxcount"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@cache
def _show_notices() -> None:
    """Such as that the loops are being compiled."""
    logger = logging.getLogger("jaxcount")
    logger.addHandler(_Notices())
    logger.setLevel(logging.INFO)


@contextmanager
def _running() -> Iterator[None]:
    _enable_compilation_cache()
    _show_notices()
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = _show_warning
            with processes.on_all_devices():
                yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ArithmeticError, MemoryError, ModuleNotFoundError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}." if named else str(error)  # type: ignore[union-attr]
        say("Error: " + with_flags(message))
        processes.abandon()
        raise typer.Exit(1) from None
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            say(f"Error: The device ran out of memory. {str(error).splitlines()[0]}")
            processes.abandon()
            raise typer.Exit(1) from None
        if processes.launch is None:
            raise
        say(f"Error: This process lost touch with another, which may have died. {error}")
        processes.abandon()


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Run it with plain messages, and make an option of each field of a dataclass that it takes."""
    parameters = signature(function).parameters.values()
    groups: dict[str, Any] = {
        x.name: x.annotation for x in parameters if is_dataclass(x.annotation)
    }

    @wraps(function)
    def call(**arguments: Any) -> None:
        with _running():
            for name, group in groups.items():
                arguments[name] = group(**{x.name: arguments.pop(x.name) for x in fields(group)})
            function(**arguments)

    flat = [x for x in parameters if x.name not in groups]
    flat += [x for group in groups.values() for x in signature(group).parameters.values()]
    call.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {x.name: x.annotation for x in flat}
    return call


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for the work done and its total. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
