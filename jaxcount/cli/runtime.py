"""What every command runs inside: the compilation cache, progress bars and plain messages."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import Progress

_OPTION = re.compile(
    r"(?:(?<=[Ss]et )|(?<=: ))((?:label|name|text)_column|header|delimiter|encoding|format)\b"
)


def say(message: str) -> None:
    """Write to standard error, so that standard output holds only the result."""
    typer.echo(message, err=True)


def printable(value: object) -> str:
    """A user's text, with any control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _enable_compilation_cache() -> None:
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "jaxcount"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextmanager
def running() -> Iterator[None]:
    _enable_compilation_cache()
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ArithmeticError, ModuleNotFoundError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}." if named else str(error)  # type: ignore[union-attr]
        say("Error: " + _OPTION.sub(lambda match: "--" + match[1].replace("_", "-"), message))
        raise typer.Exit(1) from None


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for the work done and its total. The bar shows only on a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
