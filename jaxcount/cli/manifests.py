"""Telling the results in a folder from a user's own files, by a list of names and checksums."""

import json
from collections.abc import Iterable, Mapping
from hashlib import file_digest
from pathlib import Path

from jaxcount.cli.result_names import RESULT
from jaxcount.cli.terminal import say

MANIFEST = ".jaxcount-files.json"


def _checksum(path: Path) -> str | None:
    try:
        with open(path, "rb") as file:
            return file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _listed(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def refuse_unlisted_results(folder: Path) -> None:
    """Without their list, earlier results could only be left among the new ones."""
    if (folder / RESULT).exists() and not _listed(folder):
        raise ValueError(
            f"{folder} has a {RESULT} but no list of its results, so they cannot be told from "
            "your own files. Remove them yourself, or give another --output."
        )


def earlier_results(folder: Path) -> dict[Path, bool]:
    """The results in a folder, each with whether it is still as it was written."""
    checksums = _listed(folder)
    return {
        path: _checksum(path) == checksums[path.name]
        for path in sorted(folder.iterdir() if checksums else [])
        if path.name in checksums and not path.is_symlink()
    }


def remove_earlier(results: Mapping[Path, bool]) -> None:
    """Remove the earlier results that are unchanged. One that was edited is now the user's."""
    for path, is_unchanged in results.items():
        if is_unchanged:
            path.unlink(missing_ok=True)
            if path.name != MANIFEST:
                say(f"Removed {path}, a result of an earlier run.")
        else:
            say(f"Kept {path}, which was changed after an earlier run wrote it.")


def write_manifest(folder: Path, names: Iterable[str]) -> None:
    from jaxcount.storage.archive import replacing

    checksums = {name: _checksum(folder / name) for name in sorted(names)}
    if not checksums:
        (folder / MANIFEST).unlink(missing_ok=True)
        return
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps(checksums, indent=2).encode() + b"\n")
