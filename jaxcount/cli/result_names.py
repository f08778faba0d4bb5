"""The names of the files that each command may write, which are checked before its work."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from jaxcount.cli.options import PriorName
from jaxcount.cli.paths import Target

RESULT = "result.json"
CHECKPOINT_NAME = re.compile("|".join(["fit", "best", r"fold-\d+", r"compare-.+-\d+", *PriorName]))

# For each command whose --output is a folder, the module of `cli.reports` with its TABLES.
_REPORTS = {
    "classify": "classification_report",
    "cluster": "cluster_report",
    "compare": "effect_report",
    "demo": "classification_report",
    "discover": "discovery_report",
    "fit": "fit_report",
    "regimes": "regime_report",
    "topics": "topic_report",
}
_PICTURES = {
    "classify": ("confusion.png", "reliability.png"),
    "cluster": ("clusters.png", "tree.png", "traces.png", "priors.png"),
    "compare": ("effects.png", "volcano.png", "features.png"),
    "demo": ("confusion.png", "reliability.png"),
    "discover": ("discovery.png", "discovery.pdf"),
    "fit": ("matrix.png", "discovery.png", "traces.png", "checks.png", "best_checks.png"),
    "regimes": ("states.png", "transitions.png", "traces.png"),
    "simulate": ("matrix.png",),
    "topics": ("topics.png", "documents.png", "traces.png"),
}


def has_tables(command: str) -> bool:
    return command in _REPORTS


def saves_a_model(command: str) -> bool:
    return has_tables(command) and command not in ("compare", "discover")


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
            contents = _PICTURES[command]
        elif name == "output" and has_tables(command):
            contents = (RESULT, *import_module(f"jaxcount.cli.reports.{_REPORTS[command]}").TABLES)
        else:
            files.append(target)
            continue
        folders.append(target)
        files += [Target(target.path / content, target.option) for content in contents]
    return files, folders
