"""The folder of ``jaxcount run``: what goes where in it, and how a new run replaces an earlier one.

A replacement is made in a folder of its own inside, and is moved out only when it is complete.
"""

import json
import platform
import shutil
import tomllib
from contextlib import suppress
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any

from jaxcount import __version__
from jaxcount.cli.catalogue import COMMANDS
from jaxcount.cli.configs import MAX_RUNS, Config
from jaxcount.cli.destinations import SETTINGS, VERSIONS, holds_a_run
from jaxcount.cli.manifests import (
    MANIFEST,
    earlier_results,
    refuse_unlisted_results,
    remove_earlier,
)
from jaxcount.cli.paths import Target, check_paths, input_paths
from jaxcount.cli.result_names import has_tables, planned, saves_a_model
from jaxcount.cli.terminal import say
from jaxcount.io.files import text_of

UNFINISHED = "unfinished"
REPLACEMENT = "unfinished-replacement"
SUMMARY = "summary.csv"
_MODEL = "model.jaxcount"
_PICTURES = "pictures"
_LIBRARIES = (
    "jax",
    "jaxlib",
    "numba",
    "numpy",
    "numpyro",
    "optax",
    "pandas",
    "scikit-learn",
    "scipy",
)


def printed_name(command: str) -> str:
    return {"predict": "predictions.csv", "simulate": "counts.csv"}.get(command, "report.txt")


def folder_of_run(folder: Path, number: int, *, has_grid: bool) -> Path:
    return folder / str(number) if has_grid else folder


def outputs_of_run(config: Config, changes: dict[str, Any], run_folder: Path) -> dict[str, Path]:
    """The options that send one run's files to its folder."""
    outputs = {}
    if has_tables(config.command.name):
        outputs["output"] = run_folder
    if saves_a_model(config.command.name):
        outputs["save"] = run_folder / _MODEL
    annotated = (config.settings | changes).get("annotate")
    if annotated:
        outputs["annotate"] = run_folder / Path(annotated).name
    wants_pictures = config.pictures
    if wants_pictures is None:
        wants_pictures = find_spec("matplotlib") is not None
    if wants_pictures and config.takes("pictures"):
        outputs["pictures"] = run_folder / _PICTURES
    return outputs


def _earlier_run(folder: Path) -> dict[Path, bool]:
    """The files of the run in a folder, as `earlier_results` gives them.

    Its settings tell where its results are, and which other files it wrote beside them.
    """
    if not holds_a_run(folder):
        return {}
    with text_of(folder / SETTINGS, "utf-8-sig") as text:
        settings = tomllib.loads(text)
    command = str(settings.get("command"))
    grid = settings.get("grid", {})
    names = [MANIFEST, f"{_PICTURES}/{MANIFEST}", printed_name(command)]
    if command in COMMANDS and saves_a_model(command):
        names.append(_MODEL)
    names += [Path(path).name for path in grid.get("annotate", [settings.get("annotate")]) if path]

    files_of_run = [folder / SETTINGS, folder / VERSIONS]
    if grid:
        files_of_run.append(folder / SUMMARY)
    results: dict[Path, bool] = {}
    for number in range(1, min(prod(map(len, grid.values())), MAX_RUNS) + 1):
        run_folder = folder_of_run(folder, number, has_grid=bool(grid))
        refuse_unlisted_results(run_folder)
        files_of_run += [run_folder / name for name in names]
        results |= earlier_results(run_folder) | earlier_results(run_folder / _PICTURES)
    return results | dict.fromkeys(filter(Path.is_file, files_of_run), True)


def _check(folder: Path, config: Config, *, resumes_in_place: bool) -> None:
    """Check the paths of all the runs at once, as they will be when the last has finished."""
    files_of_run = [UNFINISHED, REPLACEMENT]
    if not resumes_in_place:
        files_of_run += [SETTINGS, VERSIONS]
    if config.grid:
        files_of_run.append(SUMMARY)
    files = [Target(folder / name, "run") for name in files_of_run]
    folders = [Target(folder, "run")]
    inputs = {config.path}
    for number, changes in enumerate(config.runs(), 1):
        run_folder = folder_of_run(folder, number, has_grid=bool(config.grid))
        results, _ = planned(config.command.name, outputs_of_run(config, changes, run_folder))
        files += [*results, Target(run_folder / printed_name(config.command.name), "run")]
        inputs.update(input_paths(config.arguments(changes)))
    earlier = {} if resumes_in_place else _earlier_run(folder)
    removed = [Target(path, "run") for path, is_unchanged in earlier.items() if is_unchanged]
    check_paths(sorted(inputs), files=files, folders=folders, removed=removed)

    if resumes_in_place:
        return
    working = {folder / UNFINISHED, folder / REPLACEMENT}
    for path, _ in files:
        if path.exists() and path not in earlier and path not in working:
            raise ValueError(
                f"This run would replace {path}, which the earlier run did not write. Move it."
            )


def _is_resumable(folder: Path, config: Config) -> bool:
    return (folder / UNFINISHED).is_dir() and config.is_saved_in(folder / SETTINGS)


def _start(folder: Path, config: Config) -> None:
    from importlib.metadata import version

    import jax

    (folder / UNFINISHED).mkdir(parents=True)
    (folder / SETTINGS).write_text(config.as_toml(), "utf-8")
    versions = {"jaxcount": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES} | {"backend": jax.default_backend()}
    (folder / VERSIONS).write_text(json.dumps(versions, indent=2) + "\n")


def prepare(folder: Path, config: Config, *, overwrite: bool) -> None:
    """Start a run or its replacement, or leave an unfinished one of the same settings as it is."""
    is_taken = folder.exists() and any(folder.iterdir())
    if is_taken and not holds_a_run(folder):
        raise ValueError(f"{folder} has files that are not a run's. Give another --output.")
    replacement = folder / REPLACEMENT
    latest = replacement if replacement.exists() else folder
    resumes = not overwrite and _is_resumable(latest, config)
    _check(folder, config, resumes_in_place=resumes and latest == folder)

    if resumes:
        say(f"Resuming the run in {folder}.")
    elif not is_taken:
        _start(folder, config)
    elif overwrite:
        with suppress(FileNotFoundError):
            shutil.rmtree(replacement)
        _start(replacement, config)
    else:
        is_same = config.is_saved_in(latest / SETTINGS)
        kind = "a finished run" if is_same else "a run with other settings"
        raise ValueError(f"{folder} holds {kind}. Give another --output, or --overwrite.")


def replace_run(folder: Path) -> None:
    """Put the finished replacement in place of the earlier run. Any other file stays."""
    replacement = folder / REPLACEMENT
    stale = _earlier_run(folder)
    sources = [path for path in replacement.rglob("*") if path.is_file()]
    for source in sources:
        target = folder / source.relative_to(replacement)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
        stale.pop(target, None)
    remove_earlier(stale)

    emptied = {parent for path in stale for parent in path.relative_to(folder).parents}
    for parent in sorted(emptied, reverse=True):
        with suppress(OSError):  # It still holds something.
            (folder / parent).rmdir()
    shutil.rmtree(replacement)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / UNFINISHED)
