"""Configs: a command and its options in TOML, with a ``[grid]`` of any that vary.

The keys are read off the command itself, so the two cannot drift apart.
"""

import json
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from enum import EnumType
from functools import cache
from inspect import Parameter
from itertools import product
from math import prod
from pathlib import Path
from types import NoneType
from typing import IO, Any, NamedTuple, get_args, get_origin

from typer.models import ParameterInfo

from jaxcount.cli.catalogue import COMMANDS, Command
from jaxcount.cli.options import flag_of
from jaxcount.cli.runtime import execute
from jaxcount.io.files import text_of

MAX_RUNS = 1000
_SET_BY_RUN = ("output", "pictures", "save", "checkpoint", "overwrite")


def _known(kind: str, name: object, choices: Iterable[str]) -> str:
    """The name, if it is one of the choices."""
    choices = list(choices)
    if isinstance(name, str) and name in choices:
        return name
    advice = f"The choices are {', '.join(choices)}."
    close = get_close_matches(str(name).lower(), choices, 1)
    if close:
        advice = f"Did you mean {close[0]!r}?"
    raise ValueError(f"There is no {kind} {name!r}. {advice}")


class _Option(NamedTuple):
    """What a config needs to know about one of a command's options.

    Attributes:
        name: that of its field. ``key`` is its name in a config.
        kind: the type of one value.
        declared: its declaration for Typer, which holds any limits on a number.
    """

    name: str
    key: str
    kind: Any
    may_repeat: bool
    declared: ParameterInfo
    default: object

    @classmethod
    def of(cls, parameter: Parameter) -> "_Option":
        kind, declared = get_args(parameter.annotation)
        if NoneType in get_args(kind):
            kind = get_args(kind)[0]
        may_repeat = get_origin(kind) is list
        if may_repeat:
            (kind,) = get_args(kind)
        key = "json" if parameter.name == "as_json" else parameter.name
        return cls(parameter.name, key, kind, may_repeat, declared, parameter.default)

    def checked(self, value: object, root: Path) -> object:
        """A config's value, if it has the right form, with any path made absolute."""
        if self.may_repeat and isinstance(value, list):
            return [self.checked(item, root) for item in value]
        is_flag = self.kind is bool
        if is_flag != isinstance(value, bool) or not isinstance(value, str | int | float):
            wanted = "true or false" if is_flag else "one number or text"
            message = f"{self.key} must be {wanted}, not {value!r}."
            if isinstance(value, list):
                message += " To try several, put it under [grid]."
            raise ValueError(message)
        is_word_file = self.key == "stop_words" and str(value).lower() != "english"
        if self.kind is Path or is_word_file:
            return str((root / Path(str(value)).expanduser()).resolve())
        return value

    def converted(self, value: object) -> object:
        """A checked value as the command takes it, after the checks that Typer would make."""
        if not self.may_repeat:
            return self._converted_item(value)
        items = value if isinstance(value, list) else [value]
        return [self._converted_item(item) for item in items] or None

    def _converted_item(self, item: object) -> object:
        if self.kind is bool:
            return item
        flag = flag_of(self.key)
        try:
            result = self.kind(str(item))
        except ValueError:
            wanted = f"a valid {self.kind.__name__}"
            if isinstance(self.kind, EnumType):
                wanted = f"one of {list(map(str, self.kind))}"
            raise ValueError(f"Invalid value for {flag}: {item!r} is not {wanted}.") from None
        if self.declared.min is not None and result < self.declared.min:
            raise ValueError(f"{flag} must be at least {self.declared.min}, not {item!r}.")
        if self.declared.max is not None and result > self.declared.max:
            raise ValueError(f"{flag} must be at most {self.declared.max}, not {item!r}.")
        return result


@cache
def _options_of(command: Command) -> dict[str, _Option]:
    return {option.key: option for option in map(_Option.of, command.parameters)}


def _as_toml(table: dict[str, Any]) -> str:
    return "".join(f"{key} = {json.dumps(x, ensure_ascii=False)}\n" for key, x in table.items())


@dataclass(frozen=True)
class Config:
    """``settings`` has every option that is not in ``grid`` and has a value, defaults included."""

    path: Path
    command: Command
    settings: dict[str, Any]
    grid: dict[str, list[Any]]
    output: Path
    pictures: bool | None

    def runs(self) -> Iterator[dict[str, Any]]:
        """For each run, the values that it takes from the grid."""
        for values in product(*self.grid.values()):
            yield dict(zip(self.grid, values, strict=True))

    def takes(self, key: str) -> bool:
        return key in _options_of(self.command)

    def arguments(self, changes: dict[str, Any]) -> dict[str, Any]:
        """A value for each of the command's options, with these further settings."""
        settings = self.settings | changes
        arguments = {}
        for key, option in _options_of(self.command).items():
            if settings.get(key) is not None:
                arguments[option.name] = option.converted(settings[key])
            elif option.default is Parameter.empty:
                raise ValueError(f"Missing argument {key!r}.")
            else:
                arguments[option.name] = option.default
        return arguments

    def execute(self, changes: dict[str, Any], file: IO[str]) -> None:
        execute(self.command, self.arguments(changes), file, within_run=True)

    def is_saved_in(self, path: Path) -> bool:
        """Whether `as_toml` wrote this file. Options that were added since take their defaults."""
        try:
            saved = read_config(path, path.parent)
        except ValueError:  # It may read a file that has gone.
            return False
        return saved.as_toml() == self.as_toml()

    def as_toml(self) -> str:
        table: dict[str, object] = {"command": self.command.name}
        if self.pictures is not None:
            table["pictures"] = self.pictures
        text = _as_toml(table | self.settings)
        if self.grid:
            text += f"\n[grid]\n{_as_toml(self.grid)}"
        return text


def _command_named(name: object) -> Command:
    names = [known for known in COMMANDS if known != "run"]
    if name is None:
        raise ValueError(f'It needs a line such as command = "topics", out of {", ".join(names)}.')
    return COMMANDS[_known("command", name, names)]


def _with_known_keys(table: dict[str, Any], choices: list[str]) -> dict[str, Any]:
    """The table with underscores in its keys, which must all be among the choices."""
    for key in table:
        if key in _SET_BY_RUN:
            raise ValueError(f"{key} cannot be set: a run writes its outputs to its own folder.")
    keys = [_known("key", key.replace("-", "_"), choices) for key in table]
    if len(set(keys)) < len(keys):
        raise ValueError("A key is there twice, with a hyphen and with an underscore.")
    return dict(zip(keys, table.values(), strict=True))


def read_config(path: Path, root: Path) -> Config:
    """Read a config, and check every run that it describes. Its paths start from ``root``."""
    with text_of(path, "utf-8-sig") as text:  # An error inside gets the file's name.
        given = tomllib.loads(text)
        command = _command_named(given.pop("command", None))

        # These three keys are about the run, and all others are the command's options.
        output = given.pop("output", None) or Path("results", path.stem)
        pictures = given.pop("pictures", None)
        grid = given.pop("grid", {})
        if not (
            isinstance(pictures, bool | None)
            and isinstance(output, str | Path)
            and isinstance(grid, dict)
        ):
            raise ValueError("pictures must be true or false, output a path, and grid a table.")
        options = {key: x for key, x in _options_of(command).items() if key not in _SET_BY_RUN}
        given = _with_known_keys(given, [*options, "output", "pictures", "grid"])
        grid = _with_known_keys(grid, [*options])

        for key, values in grid.items():
            if key in given or not (isinstance(values, list) and values):
                raise ValueError(f"{key} is under [grid], so it must be a list, and be only there.")
            grid[key] = [options[key].checked(value, root) for value in values]
        num_runs = prod(map(len, grid.values()))
        if num_runs > MAX_RUNS:
            raise ValueError(f"The grid has {num_runs:,} runs, and the limit is {MAX_RUNS:,}.")

        settings = {}
        for key, option in options.items():
            if key in given:
                settings[key] = option.checked(given[key], root)
            elif key not in grid and option.default not in (None, Parameter.empty):
                settings[key] = getattr(option.default, "value", option.default)
        config = Config(path, command, settings, grid, path.parent / output, pictures)
        for changes in config.runs():
            config.arguments(changes)
    return config
