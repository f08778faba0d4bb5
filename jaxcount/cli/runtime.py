"""What every command runs inside: the compilation cache, the devices and plain error messages."""

import gc
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache, wraps
from importlib import import_module
from inspect import Signature, signature
from pathlib import Path
from typing import Any

import typer

from jaxcount.cli import launch
from jaxcount.cli.outputs import Job
from jaxcount.cli.terminal import say, with_flags

_DAMAGED_PROGRAM = re.compile(r"Error reading persistent compilation cache entry for '(.*?)'")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if damaged := _DAMAGED_PROGRAM.match(str(message)):
        import jax

        # JAX never replaces an entry, so it would warn on every run.
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob("*-cache"):
            if entry.name.startswith(f"{damaged[1]}-"):
                entry.unlink(missing_ok=True)
    else:
        say(f"Warning: {with_flags(str(message))}")


@cache
def _import_libraries() -> None:
    """Their objects last as long as the process, so the garbage collector need never walk them."""
    gc.disable()
    try:
        import_module("jaxcount.reports.inputs")
    finally:
        gc.freeze()
        gc.enable()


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


def job_of(function: Callable[..., Job], arguments: dict[str, Any]) -> Job:
    """Call a command's function with a value for each option, gathered into their groups."""
    arguments = dict(arguments)
    for name, group in _option_groups(function).items():
        arguments[name] = group(**{x.name: arguments.pop(x.name) for x in fields(group)})
    return function(**arguments)


def command(function: Callable[..., Job], *, uses_jax: bool) -> Callable[..., None]:
    """The function for Typer, with an option for each field of any dataclass that it takes."""

    @wraps(function)
    def call(**arguments: Any) -> None:
        with _running(uses_jax=uses_jax):
            job_of(function, arguments).finish(sys.stdout)

    groups = _option_groups(function)
    flat = [x for x in signature(function).parameters.values() if x.name not in groups]
    flat += [x for group in groups.values() for x in signature(group).parameters.values()]
    call.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {x.name: x.annotation for x in flat}
    return call
