"""Configs: a command and its options in TOML, with a ``[grid]`` of any that vary.

The keys are read off the command itself, so the two cannot drift apart.
"""

import json
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from enum import EnumType
from inspect import signature, unwrap
from itertools import product
from math import prod
from pathlib import Path
from types import NoneType
from typing import IO, Any, get_args, get_origin

from jaxcount.cli.runtime import execute
from jaxcount.io.files import text_of

MAX_RUNS = 1000
PLACED_BY_RUN = ("output", "pictures", "save", "checkpoint", "overwrite")


def _known(kind: str, name: Any, choices: Iterable[str]) -> str:
    choices = list(choices)
    if name not in choices:
        close = get_close_matches(str(name).lower(), choices, 1)
        advice = (
            f"Did you mean {close[0]!r}?" if close else f"The choices are {', '.join(choices)}."
        )
        raise ValueError(f"There is no {kind} {name!r}. {advice}")
    return name


def _key(parameter: Any) -> str:
    return parameter.opts[0].lstrip("-").replace("-", "_").lower()


def _types(command: Any, parameter: Any) -> tuple[Any, ...]:
    """The types that an option accepts.

    From the function's own annotation, since Typer's versions describe it differently.
    """
    annotation = get_args(signature(command.callback).parameters[parameter.name].annotation)[0]
    return annotation, *get_args(annotation)


def _checked(command: Any, parameter: Any, value: Any, root: Path) -> Any:
    """A config's value, checked against its option, with any path made absolute."""
    key = _key(parameter)
    types = _types(command, parameter)
    if isinstance(value, list) and (list[str] in types or list[float] in types):
        return [_checked(command, parameter, item, root) for item in value]
    if (bool in types) != isinstance(value, bool) or not isinstance(value, str | int | float):
        wanted = "true or false" if bool in types else "one number or text"
        hint = " To try several, put it under [grid]." * isinstance(value, list)
        raise ValueError(f"{key} must be {wanted}, not {value!r}.{hint}")
    if Path in types or (key == "stop_words" and str(value).lower() != "english"):
        return str((root / Path(str(value)).expanduser()).resolve())
    return value


def _converted(command: Any, parameter: Any, value: Any) -> Any:
    """The value as the command's function takes it, after the checks that its option declares."""
    option = get_args(signature(command.callback).parameters[parameter.name].annotation)[1]
    types = _types(command, parameter)
    flag = parameter.opts[0]
    kind = types[1] if NoneType in types else types[0]

    def one(kind: Any, item: Any) -> Any:
        try:
            result = item if kind is bool else kind(str(item))
        except ValueError:
            is_choice = isinstance(kind, EnumType)
            wanted = (
                f"one of {[x.value for x in kind]}" if is_choice else f"a valid {kind.__name__}"
            )
            raise ValueError(f"Invalid value for {flag}: {item!r} is not {wanted}.") from None
        if option.min is not None and result < option.min:
            raise ValueError(f"{flag} must be at least {option.min}, not {item!r}.")
        if option.max is not None and result > option.max:
            raise ValueError(f"{flag} must be at most {option.max}, not {item!r}.")
        return result

    if get_origin(kind) is not list:
        return one(kind, value)
    return [
        one(get_args(kind)[0], x) for x in (value if isinstance(value, list) else [value])
    ] or None


@dataclass(frozen=True)
class Config:
    """``settings`` has every option that is not in ``grid`` and has a value, defaults included."""

    path: Path
    command: Any
    settings: dict[str, Any]
    grid: dict[str, list[Any]]
    output: Path
    pictures: bool | None

    def runs(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.grid, line, strict=True)) for line in product(*self.grid.values()))

    def takes(self, key: str) -> bool:
        return key in map(_key, self.command.params)

    def arguments(self, changes: dict[str, Any]) -> dict[str, Any]:
        """A value for each of the command's options, with these further settings."""
        settings = self.settings | changes
        arguments = {}
        for parameter in self.command.params:
            value = settings.get(_key(parameter))
            if value is not None:
                arguments[parameter.name] = _converted(self.command, parameter, value)
            elif parameter.required:
                raise ValueError(f"Missing argument {_key(parameter)!r}.")
            else:
                arguments[parameter.name] = (
                    signature(self.command.callback).parameters[parameter.name].default
                )
        return arguments

    def execute(self, changes: dict[str, Any], file: IO[str]) -> None:
        execute(unwrap(self.command.callback), self.arguments(changes), file, within_run=True)

    def is_saved_in(self, path: Path) -> bool:
        """Whether `as_toml` wrote this file. Options that were added since take their defaults."""
        try:
            return (
                read_config({self.command.name: self.command}, path, path.parent).as_toml()
                == self.as_toml()
            )
        except ValueError:  # It is of another command, or reads a file that has gone.
            return False

    def as_toml(self) -> str:
        def lines(table: dict[str, Any]) -> str:
            return "".join(f"{k} = {json.dumps(x, ensure_ascii=False)}\n" for k, x in table.items())

        first = {"command": self.command.name} | (
            {} if self.pictures is None else {"pictures": self.pictures}
        )
        return lines(first | self.settings) + (f"\n[grid]\n{lines(self.grid)}" if self.grid else "")


def read_config(commands: dict[str, Any], path: Path, root: Path) -> Config:
    with text_of(path, "utf-8-sig") as text:
        given = tomllib.loads(text)
        if "command" not in given:
            raise ValueError(
                f'It needs a line such as command = "topics", out of {", ".join(commands)}.'
            )
        command = commands[_known("command", given.pop("command"), commands)]
        parameters = {_key(x): x for x in command.params if _key(x) not in PLACED_BY_RUN}
        output = given.pop("output", None) or Path("results", path.stem)
        pictures = given.pop("pictures", None)
        grid = given.pop("grid", {})
        if not (
            isinstance(pictures, bool | None)
            and isinstance(output, str | Path)
            and isinstance(grid, dict)
        ):
            raise ValueError("pictures must be true or false, output a path, and grid a table.")

        def keyed(table: dict[str, Any], others: list[str]) -> dict[str, Any]:
            placed = [key for key in table if key in PLACED_BY_RUN]
            if placed:
                raise ValueError(
                    f"{placed[0]} cannot be set: a run writes its outputs to its own folder."
                )
            keys = [_known("key", key.replace("-", "_"), [*parameters, *others]) for key in table]
            if len(set(keys)) < len(keys):
                raise ValueError("A key is there twice, with a hyphen and with an underscore.")
            return dict(zip(keys, table.values(), strict=True))

        given = keyed(given, ["output", "pictures", "grid"])
        grid = keyed(grid, [])
        for key, values in grid.items():
            if key in given or not (isinstance(values, list) and values):
                raise ValueError(f"{key} is under [grid], so it must be a list, and be only there.")
            grid[key] = [_checked(command, parameters[key], value, root) for value in values]
        size = prod(map(len, grid.values()))
        if size > MAX_RUNS:
            raise ValueError(f"The grid has {size:,} runs, and the limit is {MAX_RUNS:,}.")
        settings = {
            key: _checked(command, x, given[key], root)
            if key in given
            else getattr(x.default, "value", x.default)
            for key, x in parameters.items()
            if key not in grid
        }
        settings = {key: value for key, value in settings.items() if value is not None}
        config = Config(path, command, settings, grid, path.parent / output, pictures)
        for changes in config.runs():
            config.arguments(changes)
    return config
