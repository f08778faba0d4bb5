"""What every command runs inside: the compilation cache, the devices and plain error messages."""

import gc
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache, wraps
from importlib import import_module
from inspect import Signature, signature
from pathlib import Path
from typing import IO, Any

import typer

from jaxcount.cli import launch
from jaxcount.cli.destinations import Destinations
from jaxcount.cli.outputs import Job
from jaxcount.cli.terminal import say, with_flags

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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    failure = _CACHE_FAILURE.match(str(message))
    if failure:
        _forget_program(failure[1])
    else:
        say(f"Warning: {with_flags(str(message))}")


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
            with launch.on_all_devices(uses_jax=uses_jax):
                yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ArithmeticError, MemoryError, ModuleNotFoundError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}." if named else str(error)  # type: ignore[union-attr]
        say("Error: " + with_flags(message))
        launch.abandon()
        raise typer.Exit(1) from None
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            say(f"Error: The device ran out of memory. {str(error).splitlines()[0]}")
            launch.abandon()
            raise typer.Exit(1) from None
        if launch.launch is None:
            raise
        say(f"Error: This process lost touch with another, which may have died. {error}")
        launch.abandon()


def _option_groups(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = signature(function).parameters.values()
    return {x.name: x.annotation for x in parameters if is_dataclass(x.annotation)}


def execute(
    function: Callable[..., Job],
    arguments: dict[str, Any],
    file: IO[str],
    *,
    within_run: bool = False,
) -> None:
    """Check a command's paths and then run it, with a value for each of its options."""
    from jaxcount.runtime.devices import is_leader

    destinations = None
    if is_leader():
        destinations = Destinations(function.__name__, arguments, within_run=within_run)
    grouped = dict(arguments)
    for name, group in _option_groups(function).items():
        grouped[name] = group(**{x.name: grouped.pop(x.name) for x in fields(group)})
    function(**grouped).finish(file, destinations)


def command(function: Callable[..., Job], *, uses_jax: bool) -> Callable[..., None]:
    """The function for Typer, with an option for each field of any dataclass that it takes."""

    @wraps(function)
    def call(**arguments: Any) -> None:
        with _running(uses_jax=uses_jax):
            execute(function, arguments, sys.stdout)

    groups = _option_groups(function)
    flat = [x for x in signature(function).parameters.values() if x.name not in groups]
    flat += [x for group in groups.values() for x in signature(group).parameters.values()]
    call.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {x.name: x.annotation for x in flat}
    return call
