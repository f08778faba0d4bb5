"""What every command runs inside: the compilation cache, the devices and plain error messages."""

import gc
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from inspect import Signature
from pathlib import Path
from typing import IO, Any, NoReturn

import typer

from jaxcount.arguments import options_spelt_by
from jaxcount.cli import launch
from jaxcount.cli.catalogue import Command
from jaxcount.cli.destinations import Destinations
from jaxcount.cli.options import flag_of
from jaxcount.cli.outputs import monitor_for, publish
from jaxcount.cli.terminal import say

# JAX gives these warnings no class of their own. After either, it goes on with a fresh compilation.
_CACHE_FAILURE = re.compile(
    r"Error (?:read|writ)ing persistent compilation cache entry for '(.*?)'"
)


def _forget_program(name: str) -> None:
    """JAX never replaces an entry, so a damaged or half-written one would stay for good."""
    import jax

    with suppress(OSError):  # A folder that cannot be changed only costs compilations.
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob("*-cache"):
            if entry.name.startswith(f"{name}-"):
                entry.unlink(missing_ok=True)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    failure = _CACHE_FAILURE.match(str(message))
    if failure:
        _forget_program(failure[1])
    else:
        say(f"Warning: {message}")


@cache
def _import_libraries() -> None:
    """Their objects last as long as the process, so the garbage collector need never walk them."""
    gc.disable()
    try:
        import_module("jaxcount.cli.reports.inputs")
    finally:
        gc.freeze()
        gc.enable()


def _enable_compilation_cache() -> None:
    import jax
    from jax._src import compilation_cache

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(RuntimeError):  # The user of a container may have no home.
            home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            jax.config.update("jax_compilation_cache_dir", str(home / "jaxcount"))
            # JAX prefers Zstandard, and adds no checksum, so it would run a damaged program.
            # Its other choice is zlib, which always has one.
            vars(compilation_cache).update(zstd=None, zstandard=None)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@cache
def _show_notices() -> None:
    """Print the library's notices, such as that the loops are being compiled."""
    logger = logging.getLogger("jaxcount")
    logger.addHandler(_Notices())
    logger.setLevel(logging.INFO)


@contextmanager
def _running(*, uses_jax: bool) -> Iterator[None]:
    _import_libraries()
    _enable_compilation_cache()
    _show_notices()
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = _show_warning
            with options_spelt_by(flag_of), launch.on_all_devices(uses_jax=uses_jax):
                yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ArithmeticError, MemoryError, ModuleNotFoundError) as error:
        if isinstance(error, OSError) and error.filename:
            _fail(f"{error.filename}: {error.strerror}.")
        _fail(str(error))
    except RuntimeError as error:
        # JAX has one class for all errors of its runtime, so only the text tells this one apart.
        if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            _fail(f"The device ran out of memory. {str(error).splitlines()[0]}")
        if launch.launch is None:
            raise
        _fail(f"This process lost touch with another, which may have died. {error}")


def _fail(message: str) -> NoReturn:
    say(f"Error: {message}")
    launch.abandon()
    raise typer.Exit(1) from None


def execute(
    command: Command, arguments: dict[str, Any], file: IO[str], *, within_run: bool = False
) -> None:
    """Check a command's paths and then run it, with a value for each of its options."""
    from jaxcount.runtime.devices import is_leader

    destinations = None
    if is_leader():
        destinations = Destinations(command.name, arguments, within_run=within_run)
    options = command.options_from(arguments)
    reports = command.reports(options, monitor_for(options.outputs))
    publish(reports, options.outputs, file, destinations)


def for_typer(command: Command) -> Callable[..., None]:
    """A function that runs the command, and whose signature and docstring Typer reads."""

    def call(**arguments: object) -> None:
        with _running(uses_jax=command.uses_jax):
            execute(command, arguments, sys.stdout)

    call.__doc__ = command.options.__doc__
    call.__signature__ = Signature(command.parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {x.name: x.annotation for x in command.parameters}
    return call
