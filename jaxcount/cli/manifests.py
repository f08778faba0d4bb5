"""Telling the results in a folder from a user's own files, by a list of names and checksums."""

import json
from collections.abc import Iterable
from hashlib import file_digest
from pathlib import Path

from jaxcount.cli.unlisted_results import unlisted_results

MANIFEST = ".jaxcount-files.json"


def _checksum(path: Path) -> str | None:
    try:
        with open(path, "rb") as file:
            return file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _read(folder: Path) -> dict[str, str] | None:
    try:
        checksums = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    return checksums if isinstance(checksums, dict) else None


def earlier_results(folder: Path) -> dict[Path, bool]:
    """The results in a folder, each with whether it is still as it was written."""
    if not folder.is_dir():
        return {}
    checksums = _read(folder)
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not path.is_symlink()]
    if checksums is None:
        return dict.fromkeys(unlisted_results(files), True)
    return {
        path: _checksum(path) == checksums[path.name] for path in files if path.name in checksums
    }


def write_manifest(folder: Path, names: Iterable[str]) -> None:
    from jaxcount.storage.archive import replacing

    checksums = {name: _checksum(folder / name) for name in sorted(names)}
    if not checksums:
        (folder / MANIFEST).unlink(missing_ok=True)
        return
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps(checksums, indent=2).encode() + b"\n")
