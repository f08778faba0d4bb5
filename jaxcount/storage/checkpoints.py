"""The state of a run's chains, written from time to time so that the run can be taken up again."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, is_dataclass
from hashlib import sha256
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcount.arguments import CountsLike
from jaxcount.counts.table import Counts
from jaxcount.runtime.devices import current_mesh, is_leader, platform
from jaxcount.storage import format1_checkpoints
from jaxcount.storage.archive import FORMAT_VERSION, read_archive, write_archive

# Between two writes, a run works for at least a second, and for 30 times as long as the last write
# took. So writing takes at most a thirtieth of a run.
_LEAST_SECONDS = 1.0
_WORK_PER_WRITE = 30

# The names in a file never change. A field that has another name in the code is listed here.
_STORED_NAMES = {"row_parameter": "row_parameters"}

_PLACE = ("backend", "num_devices")

CheckpointPath = str | PathLike[str] | None
Tree = TypeVar("Tree")


def _fingerprint(data: list[CountsLike]) -> str:
    """A hash of counts, matrices and labels, which does not depend on the types that hold them."""
    digest = sha256()
    for part in data:
        if isinstance(part, Counts):
            part = part.matrix
        if hasattr(part, "indptr"):
            for array in part.shape, part.indptr, part.indices, part.data:
                digest.update(np.ascontiguousarray(array, np.int64).data)
        else:
            digest.update(json.dumps(np.asarray(part).tolist(), default=str).encode())
    return digest.hexdigest()


def _json_value(setting: object) -> object:
    """A setting that JSON has no type for, in a form that it can hold."""
    if is_dataclass(setting) and not isinstance(setting, type):
        return asdict(setting)
    if hasattr(setting, "tolist"):
        return setting.tolist()
    return repr(setting)


def _agrees(current: object, saved: object) -> bool:
    """Whether a setting of this run equals the saved one."""
    if isinstance(current, dict) and isinstance(saved, dict) and "mass" in saved:
        # These are hyperpriors, which may have gained a field since the file was written.
        return all(current.get(name) == prior for name, prior in saved.items())
    return current == saved


def _changed_setting(current: dict[str, Any], saved: dict[str, Any]) -> str | None:
    """The first saved setting that this run does not share, in words, if there is one."""
    if "kernel" in saved:  # A file without a discount is of a run whose discount was 0.
        saved = saved | {"discount": saved.get("discount", 0.0)}
    for name, value in saved.items():
        if name in _PLACE and name not in current:
            continue  # Older files name the machine's back end, even if their chains never used it.
        if name not in current:
            return "another kind of model"
        if _agrees(current[name], value):
            continue
        if name == "random_state":
            return "another random_state"
        if name == "budget":
            return f"a budget of {value:,} sweeps, and not {current[name]:,}"
        return f"{name}={value!r}, and not {current[name]!r}"
    return None


def _read_file(path: Path) -> dict[str, Any]:
    """What a checkpoint holds, with its ``format``, and with its settings in the present form."""
    saved = read_archive(path, "checkpoint", {})
    saved.setdefault("format", 1)
    if saved["format"] == 1:
        saved["settings"] = format1_checkpoints.settings_of(saved["settings"])
    return saved


class Checkpoint:
    """A file that belongs to one run, which is known by its data and its settings.

    Attributes:
        seed: the one given or, if that was drawn afresh, the one with which the run began.
        data_size: the number of values in the data of the run's first task. `sample_datasets` sets
            it, since a file of format 1 needs it to tell how many sweeps were done.
    """

    def __init__(
        self, path: Path, data: list[CountsLike], settings: dict[str, Any], seed: int
    ) -> None:
        self.seed = seed
        self.data_size = 0
        self._path = path
        self._fingerprint = _fingerprint(data)
        # The settings go through JSON, so that they compare equal to those that are read back.
        self._settings = json.loads(json.dumps(settings, default=_json_value))
        self._saved_state = None
        self._saved_format = FORMAT_VERSION
        self._next_write_time = 0.0

        if path.exists():
            saved = _read_file(path)
            self._refuse_another_run(saved)
            self.seed = saved["seed"]
            self._saved_state = saved["state"]
            self._saved_format = saved["format"]
        elif is_leader():
            # A path that cannot be written should fail now, and not after the first sweeps.
            self._write_file(None)

    @classmethod
    def of(
        cls,
        path: CheckpointPath,
        data: list[CountsLike],
        settings: dict[str, Any],
        seed: int,
        *,
        is_always_on_cpu: bool = False,
    ) -> tuple["Checkpoint | None", int]:
        """Open the checkpoint at a path, if one is given, and return it with the seed to use.

        ``settings`` holds the ``random_state`` that gave ``seed``. Call this where the job is
        placed, unless its sampler runs on a CPU wherever that is.
        """
        if path is None:
            return None, seed
        # A generator is known by the seed that it gave.
        settings = settings | {"random_state": None if settings["random_state"] is None else seed}
        # The chains' state also depends on where they run.
        if not is_always_on_cpu:
            settings |= {"backend": platform(), "num_devices": getattr(current_mesh(), "size", 1)}
        checkpoint = cls(Path(path), data, settings, seed)
        return checkpoint, checkpoint.seed

    def _refuse_another_run(self, saved: dict[str, Any]) -> None:
        if saved["data"] == self._fingerprint:
            cause = _changed_setting(self._settings, saved["settings"])
        else:
            cause = "other data"
        if cause is not None:
            raise ValueError(
                f"{self._path}: This checkpoint is of a run with {cause}. Remove it, or give "
                "another."
            )

    def read(self) -> Any:
        """The state that the file held when it was opened, or None. A second call gives None."""
        state = self._saved_state
        self._saved_state = None
        if state is not None and self._saved_format == 1:
            return format1_checkpoints.state_of(state, self._settings, self.data_size)
        return state

    def write(self, state: Callable[[], object], *, force: bool) -> None:
        """Write the checkpoint if enough time has passed since the last one, or if it is forced.

        ``state`` is called only if the file is written. Of several processes, only one writes.
        """
        start = monotonic()
        is_due = force or start >= self._next_write_time
        if not (is_due and is_leader()):
            return
        self._write_file(state())
        end = monotonic()
        self._next_write_time = end + max(_LEAST_SECONDS, _WORK_PER_WRITE * (end - start))

    def _write_file(self, state: object) -> None:
        content = {
            "data": self._fingerprint,
            "settings": self._settings,
            "format": FORMAT_VERSION,
            "seed": self.seed,
            "state": state,
        }
        write_archive(self._path, "checkpoint", content, {}, compress=False)


def saved_settings(path: CheckpointPath) -> dict[str, Any]:
    """The settings of the run in a checkpoint, or an empty dict if there is no file."""
    if path is None or not Path(path).exists():
        return {}
    return _read_file(Path(path))["settings"]


def _named_leaves(tree: object) -> Iterator[tuple[str, np.ndarray]]:
    """Each array in nested named tuples, with the name under which it is stored."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        field_name = path[-1].name
        yield _STORED_NAMES.get(field_name, field_name), leaf


def named_arrays(tree: object) -> dict[str, np.ndarray]:
    """The arrays in nested named tuples, whose fields all have different names."""
    return {name: np.asarray(leaf) for name, leaf in _named_leaves(tree)}


def _in_shape_of(template: np.ndarray, saved: np.ndarray, name: str) -> np.ndarray:
    """A saved array whose last axis is cut to the template's length, or filled up from it."""
    shape = np.shape(template)
    if saved.ndim != len(shape) or saved.shape[:-1] != shape[:-1]:
        raise ValueError(f"The checkpoint's {name} has shape {saved.shape}, not {shape}.")
    if saved.shape == shape:
        return saved
    padding = template[..., saved.shape[-1] :]
    return np.concatenate([saved, padding], -1)[..., : shape[-1]]


def refilled(like: Tree, arrays: dict[str, np.ndarray]) -> Tree:
    """The inverse of `named_arrays`, in the shapes of ``like``. Only the padding may differ."""
    leaves = [_in_shape_of(leaf, arrays[name], name) for name, leaf in _named_leaves(like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
