"""The names of the files that each command may write, which are checked before its work."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxcount.cli.catalogue import COMMANDS
from jaxcount.cli.commands.cluster import PriorName
from jaxcount.cli.paths import Target

RESULT = "result.json"
CHECKPOINT_NAME = re.compile("|".join(["fit", "best", r"fold-\d+", r"compare-.+-\d+", *PriorName]))


def has_tables(command: str) -> bool:
    """Whether the command's ``--output`` is a folder of tables."""
    return hasattr(COMMANDS[command].imported(), "TABLES")


def saves_a_model(command: str) -> bool:
    return any(parameter.name == "save" for parameter in COMMANDS[command].parameters)


def planned(command: str, arguments: Mapping[str, Any]) -> tuple[list[Target], list[Target]]:
    """The files of results that a command may write, and the folders of results that hold some."""
    if command == "run":  # Its config names its files, so it checks them once that is read.
        return [], []
    files = []
    folders = []
    for name in "output", "pictures", "save", "annotate":
        if arguments.get(name) is None:
            continue
        target = Target(Path(arguments[name]), f"--{name}")
        if name == "pictures":
            contents = COMMANDS[command].imported().PICTURES
        elif name == "output" and has_tables(command):
            contents = (RESULT, *COMMANDS[command].imported().TABLES)
        else:
            files.append(target)
            continue
        folders.append(target)
        files += [Target(target.path / content, target.option) for content in contents]
    return files, folders
