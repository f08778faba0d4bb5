"""Checkpoints of format 1, whose chains were lists of unnamed arrays, in the present form.

The orders and constants here describe those files, and must never change.
"""

import re
from ast import literal_eval
from typing import Any

import numpy as np

# The samplers of a count matrix.
_ROW_ARRAYS = {"nbp": (), "gnbp": ("row_parameters",), "bnbp": ("row_parameters",)}
_GROUP_ARRAYS = "mass", "concentration", "rate", "total_weight"

# The samplers of topics.
_TOPIC_STATE = "key", "mass", "concentration", "exposure", "smoothing", "topics"
_SEATING = "tables", "word_counts", "topic_sizes", "topic_tables", "row_tables", "full"
_TRACE = "num_topics", "mass", "concentration", "smoothing", "log_likelihood"
_AVERAGES = (
    "ages",
    "sizes",
    "weights",
    "by_word",
    "by_row",
    "words_present",
    "rows_present",
    "exposure",
    "probabilities",
)

# The sampler of clusters.
_CLUSTER_DRAWS = "labels", "prior", "log_betas", "log_joint"


def settings_of(saved: dict[str, Any]) -> dict[str, Any]:
    """The settings of a run, in the present form. Hyperpriors were stored as their ``repr``."""
    pairs = re.findall(r"(\w+)=(\(.*?\))", saved.get("hyperpriors", ""))
    if not pairs:
        return saved
    return saved | {"hyperpriors": {name: list(literal_eval(pair)) for name, pair in pairs}}


def state_of(saved: dict[str, Any], settings: dict[str, Any], data_size: int) -> dict[str, Any]:
    """The state of a run's chains, in the present form.

    These files count segments of several sweeps, under the key ``steps``, where later ones count
    sweeps. ``data_size`` is that of `Checkpoint`.
    """
    num_segments = saved["steps"]
    if "kernel" in settings:
        tasks = [_matrix_chains(settings, *task) for task in saved["tasks"]]
        sweeps = _matrix_sweeps(settings, num_segments, tasks[0], data_size)
    elif "likelihood" in settings:
        tasks = [_cluster_chain(*task) for task in saved["tasks"]]
        sweeps = _thinned_sweeps(settings, num_segments)
    else:
        tasks = [_topic_chain(*task) for task in saved["tasks"]]
        sweeps = _thinned_sweeps(settings, num_segments)
    return {"sweeps": sweeps, "tasks": tasks}


def _named(names: tuple[str, ...], leaves: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Give the arrays their names. A JAX key of two 32-bit halves becomes a 64-bit seed."""
    arrays = dict(zip(names, leaves, strict=True))
    if "key" in arrays:
        halves = arrays.pop("key").astype(np.uint64)
        arrays["seed"] = np.asarray(halves[..., 0] << np.uint64(32) | halves[..., 1])
    return arrays


def _matrix_chains(
    settings: dict[str, Any], state: list[np.ndarray], draws: list[np.ndarray] | None
) -> dict[str, Any]:
    row_arrays = _ROW_ARRAYS[settings["process"]]
    parameters = ("mass", "concentration", *row_arrays)
    has_tables = settings["process"] == "gnbp"

    if settings["kernel"] == "collapsed":
        state_names = ("key", *parameters, "unconstrained_rows", "widths", "tuning_sweeps")
    elif has_tables:
        state_names = ("key", *_GROUP_ARRAYS, *row_arrays, "tables", "weights")
    else:
        state_names = ("key", *_GROUP_ARRAYS, *row_arrays)

    # A draw of `fit` has only the parameters, and a classifier's has more.
    if draws is None:
        named_draws = None
    elif len(draws) < len(_GROUP_ARRAYS):
        named_draws = _named(parameters, draws)
    elif has_tables:
        named_draws = _named((*_GROUP_ARRAYS, "tables"), draws)
    else:
        named_draws = _named(_GROUP_ARRAYS, draws)
    return {"state": _named(state_names, state), "draws": named_draws}


def _matrix_sweeps(
    settings: dict[str, Any], num_segments: int, task: dict[str, Any], data_size: int
) -> int:
    """The sweeps that a sampler of a count matrix had done."""
    if task["draws"] is not None:
        # The axis of draws follows those of the chains, which are the axes of the seed.
        num_draws = task["draws"]["mass"].shape[task["state"]["seed"].ndim]
        return settings["num_warmup"] + num_draws * settings["thinning"]

    # The run was still warming up, in segments whose length followed from the size of the problem.
    draw_names = (*_GROUP_ARRAYS, "row_parameters", "tables")
    draw_size = sum(array.size for name, array in task["state"].items() if name in draw_names)
    size = draw_size + data_size // 32
    sweeps_per_segment = min(max(2**18 // size, 16), 512)
    return min(num_segments * sweeps_per_segment, settings["num_warmup"])


def _thinned_sweeps(settings: dict[str, Any], num_segments: int) -> int:
    """The sweeps that a sampler of topics or clusters had done.

    A segment had ``thinning`` sweeps, except that one ended with the warm-up and one with the run.
    """
    num_sweeps = settings["num_sweeps"]
    thinning = settings["thinning"]
    num_warmup = settings["num_warmup"]
    if num_warmup is None:
        num_warmup = num_sweeps // 2
    segments_in_warmup = -(-num_warmup // thinning)
    warmup_sweeps = min(num_segments * thinning, num_warmup)
    later_sweeps = max(num_segments - segments_in_warmup, 0) * thinning
    return min(warmup_sweeps + later_sweeps, num_sweeps)


def _topic_chain(
    state: list[np.ndarray],
    averages: tuple[list[np.ndarray], int],
    trace: list[dict[str, float]],
) -> dict[str, Any]:
    arrays, num_draws = averages
    if len(arrays) < len(_AVERAGES):  # The last of them was optional.
        arrays = [*arrays, np.zeros(0)]
    sums = _named(_AVERAGES, arrays)

    is_blocked = len(state) == len(_TOPIC_STATE) + 1
    if is_blocked:
        state_names: tuple[str, ...] = (*_TOPIC_STATE, "weights")
    else:
        state_names = (*_TOPIC_STATE, *_SEATING)
        # Every row of these sums held the smoothing's part, which now only the last row holds.
        sums["by_word"] = sums["by_word"] * (sums["ages"] > 0)
        sums["by_word"][:-1] -= sums["by_word"][-1]
    return {
        "state": _named(state_names, state),
        "averages": {**sums, "num_draws": num_draws},
        "draws": {name: np.array([row[name] for row in trace]) for name in _TRACE},
    }


def _cluster_chain(
    state: list[np.ndarray], draws: list[np.ndarray], _num_slots: int
) -> dict[str, Any]:
    """Of the state, only the random key is kept."""
    return {**_named(("key",), state[:1]), "draws": _named(_CLUSTER_DRAWS, draws)}
