"""The state of a run's chains, written from time to time so that the run can be taken up again."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, is_dataclass
from hashlib import sha256
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import numpy as np

from jaxcount.counts.table import Counts
from jaxcount.runtime.devices import current_mesh, is_leader, platform
from jaxcount.storage import format1_checkpoints
from jaxcount.storage.archive import FORMAT_VERSION, read_archive, write_archive

# So that writing takes at most a thirtieth of a run.
_LEAST_SECONDS = 1.0
_WORK_PER_WRITE = 30

# The names in a file never change. A field that has another name in the code is listed here.
_STORED_NAMES = {
    "row_parameter": "row_parameters",
    "free": "unconstrained_rows",
    "sweeps": "tuning_sweeps",
}

CheckpointPath = str | PathLike[str] | None


def _fingerprint(data: list[Any]) -> str:
    """A hash of counts, matrices and labels, which does not depend on the types that hold them."""
    digest = sha256()
    for part in data:
        part = part.matrix if isinstance(part, Counts) else part
        if hasattr(part, "indptr"):
            for array in part.shape, part.indptr, part.indices, part.data:
                digest.update(np.ascontiguousarray(array, np.int64).data)
        else:
            digest.update(json.dumps(np.asarray(part).tolist(), default=str).encode())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _agrees(ours: Any, theirs: Any) -> bool:
    """Whether a setting of this run equals the saved one.

    Hyperpriors may have gained a field since the file was written.
    """
    are_priors = isinstance(ours, dict) and isinstance(theirs, dict) and "mass" in theirs
    return all(ours.get(k) == x for k, x in theirs.items()) if are_priors else ours == theirs


class Checkpoint:
    """A file that belongs to one run.

    Attributes:
        seed: the one given or, if that was drawn afresh, the one with which the run began.
        layout_size: set by `sample_datasets`. A file of format 1 needs it to tell its sweeps.
    """

    def __init__(self, path: Path, data: list[Any], settings: dict[str, Any], seed: int) -> None:
        self._path = path
        self.seed = seed
        self._state = None
        self._due = 0.0
        self.data_size = 0
        self._format = FORMAT_VERSION
        plain = json.dumps(settings, default=_plain)
        self._run = {"data": _fingerprint(data), "settings": json.loads(plain)}
        if path.exists():
            saved = read_archive(path, "checkpoint", {})
            self._format = saved.get("format", 1)
            if self._format == 1:
                saved["settings"] = format1_checkpoints.settings_of(saved["settings"])
            self._check(saved)
            self.seed = saved["seed"]
            self._state = saved["state"]
        else:
            self.write(lambda: None, force=True)  # a path that will not do fails before the work
            self._due = 0.0

    @classmethod
    def of(
        cls, path: CheckpointPath, data: list[Any], settings: dict[str, Any], seed: int
    ) -> tuple["Checkpoint | None", int]:
        """Open the checkpoint at a path, if one is given, and return it with the seed to use.

        ``settings`` holds the ``random_state`` that gave ``seed``.
        """
        if path is None:
            return None, seed
        stream = None if settings["random_state"] is None else seed
        size = getattr(current_mesh(), "size", 1)
        own = {"random_state": stream, "backend": platform(), "num_devices": size}
        checkpoint = cls(Path(path), data, settings | own, seed)
        return checkpoint, checkpoint.seed

    def _check(self, saved: dict[str, Any]) -> None:
        ours = self._run["settings"]
        theirs = saved["settings"]
        if "kernel" in theirs:  # Runs from before there were discounts had none.
            theirs = theirs | {"discount": theirs.get("discount", 0.0)}
        changed = [
            name for name in theirs if name not in ours or not _agrees(ours[name], theirs[name])
        ]
        if saved["data"] != self._run["data"]:
            cause = "other data"
        elif not changed:
            return
        elif (name := changed[0]) == "random_state" or name not in ours:
            cause = "another random_state" if name in ours else "another kind of model"
        elif name == "budget":
            cause = f"a budget of {theirs[name]:,} sweeps, and not {ours[name]:,}"
        else:
            cause = f"{name}={theirs[name]!r}, and not {ours[name]!r}"
        raise ValueError(
            f"{self._path}: This checkpoint is of a run with {cause}. Remove it, or give another."
        )

    def read(self) -> Any:
        """The state that the file held when it was opened, or None. A second call gives None."""
        state = self._state
        self._state = None
        if state is not None and self._format == 1:
            return format1_checkpoints.state_of(state, self._run["settings"], self.data_size)
        return state

    def write(self, state: Callable[[], Any], *, force: bool) -> None:
        """Write the checkpoint if enough time has passed since the last one."""
        start = monotonic()
        if (start >= self._due or force) and is_leader():
            value = self._run | {"format": FORMAT_VERSION, "seed": self.seed, "state": state()}
            write_archive(self._path, "checkpoint", value, {}, compress=False)
            self._due = monotonic() + max(_LEAST_SECONDS, _WORK_PER_WRITE * (monotonic() - start))


def saved_settings(path: CheckpointPath) -> dict[str, Any]:
    """The settings of the run in a checkpoint, or an empty dict if there is no file."""
    if path is None or not Path(path).exists():
        return {}
    saved = read_archive(Path(path), "checkpoint", {})
    return (
        saved["settings"]
        if "format" in saved
        else format1_checkpoints.settings_of(saved["settings"])
    )


def _fields(tree: Any) -> Iterator[tuple[str, Any]]:
    for path, leaf in jax.tree.leaves_with_path(tree):
        yield _STORED_NAMES.get(path[-1].name, path[-1].name), leaf


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    """The arrays in nested named tuples, whose fields all have different names."""
    return {name: np.asarray(leaf) for name, leaf in _fields(tree)}


def refilled(like: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `named_arrays`, in the shapes of ``like``. Only the padding may differ."""

    def fitted(name: str, old: Any) -> np.ndarray:
        new = arrays[name]
        if new.ndim != np.ndim(old) or new.shape[:-1] != np.shape(old)[:-1]:
            raise ValueError(f"The checkpoint's {name} has shape {new.shape}, not {np.shape(old)}.")
        if new.shape == np.shape(old):
            return new
        return np.concatenate([new, old[..., new.shape[-1] :]], -1)[..., : old.shape[-1]]

    return jax.tree.unflatten(jax.tree.structure(like), [fitted(*x) for x in _fields(like)])
