"""The state of a run's chains, written from time to time so that the run can be taken up again."""

import json
from collections.abc import Callable
from hashlib import sha256
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import numpy as np

from jaxcount.counts.table import Counts
from jaxcount.numerics.devices import current_mesh, is_key, is_leader, platform
from jaxcount.storage.archive import read_archive, write_archive

# So that writing takes at most a thirtieth of a run.
_LEAST_SECONDS, _WORK_PER_WRITE = 1.0, 30

CheckpointPath = str | PathLike[str] | None


def _fingerprint(data: list[Any]) -> str:
    """Of the counts, matrices and labels, whatever the types that hold them."""
    digest = sha256()
    for part in data:
        part = part.matrix if isinstance(part, Counts) else part
        if hasattr(part, "indptr"):
            for array in part.shape, part.indptr, part.indices, part.data:
                digest.update(np.ascontiguousarray(array, np.int64).data)
        else:
            digest.update(json.dumps(np.asarray(part).tolist(), default=str).encode())
    return digest.hexdigest()


class Checkpoint:
    """A file that belongs to one run.

    Attributes:
        seed: the one given or, if that was drawn afresh, the one with which the run began.
    """

    def __init__(self, path: Path, data: list[Any], settings: dict[str, Any], seed: int) -> None:
        self._path, self.seed, self._state, self._due = path, seed, None, 0.0
        plain = json.dumps(
            settings, default=lambda x: x.tolist() if hasattr(x, "tolist") else repr(x)
        )
        self._run = {"data": _fingerprint(data), "settings": json.loads(plain)}
        if path.exists():
            saved = read_archive(path, "checkpoint", {})
            self._check(saved)
            self.seed, self._state = saved["seed"], saved["state"]
        else:
            self.write(lambda: None, force=True)  # a path that will not do fails before the work
            self._due = 0.0

    @classmethod
    def of(
        cls, path: CheckpointPath, data: list[Any], settings: dict[str, Any], seed: int
    ) -> tuple["Checkpoint | None", int]:
        """With the seed to use. ``settings`` holds the ``random_state`` that gave ``seed``."""
        if path is None:
            return None, seed
        stream = None if settings["random_state"] is None else seed
        size = getattr(current_mesh(), "size", 1)
        own = {"random_state": stream, "backend": platform(), "num_devices": size}
        checkpoint = cls(Path(path), data, settings | own, seed)
        return checkpoint, checkpoint.seed

    def _check(self, saved: dict[str, Any]) -> None:
        ours, theirs = self._run["settings"], saved["settings"]
        changed = [name for name in theirs if name not in ours or ours[name] != theirs[name]]
        if saved["data"] != self._run["data"]:
            cause = "other data"
        elif not changed:
            return
        elif (name := changed[0]) == "random_state" or name not in ours:
            cause = "another random_state" if name in ours else "another kind of model"
        else:
            cause = f"{name}={theirs[name]!r}, and not {ours[name]!r}"
        raise ValueError(
            f"{self._path}: This checkpoint is of a run with {cause}. Remove it, or give another."
        )

    def read(self) -> Any:
        """What was last written before this object was made, or None. It is given only once."""
        state, self._state = self._state, None
        return state

    def write(self, state: Callable[[], Any], *, force: bool) -> None:
        """If it is time to."""
        if ((start := monotonic()) >= self._due or force) and is_leader():
            value = self._run | {"seed": self.seed, "state": state()}
            write_archive(self._path, "checkpoint", value, {}, compress=False)
            self._due = monotonic() + max(_LEAST_SECONDS, _WORK_PER_WRITE * (monotonic() - start))


def leaves_of(tree: Any) -> list[np.ndarray]:
    return [np.asarray(jax.random.key_data(x) if is_key(x) else x) for x in jax.tree.leaves(tree)]


def refilled(like: Any, leaves: list[Any]) -> Any:
    """The inverse of `leaves_of`, given a tree of the same structure. Shapes may differ."""
    old, structure = jax.tree.flatten(like)
    pairs = zip(old, leaves, strict=True)
    return jax.tree.unflatten(
        structure, [jax.random.wrap_key_data(x) if is_key(y) else x for y, x in pairs]
    )
