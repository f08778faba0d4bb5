"""Where a command's results go."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import typer

from jaxcount.cli.options import Json, Pictures, result_option
from jaxcount.cli.pictures import make_room
from jaxcount.cli.runtime import say
from jaxcount.extras import require

RESULT, _UNFINISHED = "result.json", "unfinished-outputs"


@dataclass(frozen=True)
class Outputs:
    output: Annotated[Path | None, result_option("A folder to write tables and JSON in.")] = None
    pictures: Pictures = None
    save: Annotated[Path | None, result_option("A file for the fitted model.")] = None
    checkpoint: Annotated[
        Path | None, result_option("A folder for the chains. The same command resumes from it.")
    ] = None
    overwrite: Annotated[bool, result_option("Replace earlier results.", "--overwrite")] = False
    as_json: Json = False

    def __post_init__(self) -> None:
        from jaxcount.numerics.devices import is_leader

        if not is_leader():
            vars(self).update(output=None, pictures=None, overwrite=True)

    def claim(self, tables: Iterable[str], annotated: Path | None = None) -> None:
        """Fail before the work, and not after it.

        A run that was stopped may replace its own files, which it listed beside its checkpoints.
        """
        from jaxcount.numerics.devices import is_leader

        make_room(self.pictures)
        paths = [] if self.output is None else [self.output / name for name in (*tables, RESULT)]
        paths += [path for path in (self.save, annotated) if path is not None]
        if annotated is not None:
            require("anndata", extra="formats")
        listing = self.checkpoint_for(_UNFINISHED)
        own = listing.read_bytes().split(b"\0") if listing and listing.exists() else []
        names = [os.fsencode(path.resolve()) for path in paths]
        for path, name in zip(paths, names, strict=True):
            if path.is_dir():
                raise ValueError(f"{path} is a folder, where a file is to be written.")
            if path.exists() and not self.overwrite and name not in own:
                raise ValueError(f"{path} already exists. Give another place, or --overwrite.")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                TemporaryFile(dir=path.resolve().parent).close()
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
        if listing is not None:
            listing.parent.mkdir(parents=True, exist_ok=True)
            if is_leader():
                listing.write_bytes(b"\0".join(names))

    def checkpoint_for(self, fit: str) -> Path | None:
        return None if self.checkpoint is None else self.checkpoint / fit

    def keep(self, model: Any) -> None:
        from jaxcount.io.saving import save
        from jaxcount.numerics.devices import is_leader

        if self.save is not None and is_leader():
            save(model, self.save)
            say(f"Wrote {self.save}.")

    def write(self, tables: dict[str, Any]) -> None:
        from jaxcount.io.writing import write_csv

        if self.output is not None:
            for name, table in tables.items():
                write_csv(table, self.output / name)
                say(f"Wrote {self.output / name}.")

    def report(self, result: dict[str, Any]) -> None:
        text = json.dumps(result, default=str) if self.as_json or self.output else ""
        if self.output is not None:
            (self.output / RESULT).write_text(text + "\n")
            say(f"Wrote {self.output / RESULT}.")
        if self.as_json:
            typer.echo(text)
        if (listing := self.checkpoint_for(_UNFINISHED)) is not None:
            listing.unlink(missing_ok=True)
