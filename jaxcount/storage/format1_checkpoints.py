"""Checkpoints of format 1, whose chains were lists of unnamed arrays, converted to today's.

The orders and constants here describe those files, and must never change.
"""

import re
from ast import literal_eval
from typing import Any

import numpy as np

_ROW_ARRAYS = {"nbp": (), "gnbp": ("row_parameters",), "bnbp": ("row_parameters",)}
_GROUP_ARRAYS = "mass", "concentration", "rate", "total_weight"
_TOPIC_STATE = "key", "mass", "concentration", "exposure", "smoothing", "topics"
_SEATING = "tables", "word_counts", "topic_sizes", "topic_tables", "row_tables", "full"
_TRACE = "num_topics", "mass", "concentration", "smoothing", "log_likelihood"
_AVERAGES = (
    *("ages", "sizes", "weights", "by_word", "by_row"),
    *("words_present", "rows_present", "exposure", "probabilities"),
)


def settings_of(saved: dict[str, Any]) -> dict[str, Any]:
    """The settings of a run, in today's form.

    Hyperpriors were stored as their ``repr``.
    """
    pairs = re.findall(r"(\w+)=(\(.*?\))", saved.get("hyperpriors", ""))
    parsed = {name: list(literal_eval(pair)) for name, pair in pairs}
    return saved | {"hyperpriors": parsed} if parsed else saved


def state_of(saved: dict[str, Any], settings: dict[str, Any], data_size: int) -> dict[str, Any]:
    """The state of a run's chains, in today's form.

    ``data_size`` is the number of values in the first layout of `sample_datasets`.
    """
    steps = saved["steps"]
    tasks = saved["tasks"]
    if "kernel" in settings:
        tasks = [_matrix_chains(settings, *task) for task in tasks]
        return {"sweeps": _matrix_sweeps(settings, steps, tasks[0], data_size), "tasks": tasks}
    total, warmup, thinning = (settings[x] for x in ("num_sweeps", "num_warmup", "thinning"))
    warmup = total // 2 if warmup is None else warmup
    kept_steps = max(steps - -(-warmup // thinning), 0)
    sweeps = min(min(steps * thinning, warmup) + kept_steps * thinning, total)
    convert = _cluster_chain if "likelihood" in settings else _topic_chain
    return {"sweeps": sweeps, "tasks": [convert(*task) for task in tasks]}


def _named(names: tuple[str, ...], leaves: list[Any]) -> dict[str, Any]:
    """Give the arrays their names.

    A JAX key of two 32-bit halves becomes a seed.
    """
    arrays = dict(zip(names, leaves, strict=True))
    if "key" in arrays:
        halves = arrays.pop("key").astype(np.uint64)
        arrays["seed"] = np.asarray(halves[..., 0] << np.uint64(32) | halves[..., 1])
    return arrays


def _matrix_chains(settings: dict[str, Any], state: list[Any], draws: Any) -> dict[str, Any]:
    rows = _ROW_ARRAYS[settings["process"]]
    tables = ("tables",) if settings["process"] == "gnbp" else ()
    parameters = "mass", "concentration", *rows
    if settings["kernel"] == "collapsed":
        names = "key", *parameters, "unconstrained_rows", "widths", "tuning_sweeps"
    else:
        names = "key", *_GROUP_ARRAYS, *rows, *tables, *("weights",) * len(tables)
    if draws is not None:  # a classifier keeps more than `fit` does
        draws = _named(parameters if len(draws) < 4 else (*_GROUP_ARRAYS, *tables), draws)
    return {"state": _named(names, state), "draws": draws}


def _matrix_sweeps(settings: dict[str, Any], steps: int, task: Any, data_size: int) -> int:
    if task["draws"] is not None:
        num_draws = task["draws"]["mass"].shape[task["state"]["seed"].ndim]
        return settings["num_warmup"] + num_draws * settings["thinning"]
    in_draw = *_GROUP_ARRAYS, "row_parameters", "tables"
    size = sum(x.size for name, x in task["state"].items() if name in in_draw) + data_size // 32
    return min(steps * min(max(2**18 // size, 16), 512), settings["num_warmup"])


def _topic_chain(state: list[Any], averages: list[Any], trace: list[Any]) -> dict[str, Any]:
    (leaves, num_draws) = averages
    is_blocked = len(state) == len(_TOPIC_STATE) + 1
    sums = _named(_AVERAGES, [*leaves, np.zeros(0)][: len(_AVERAGES)]) | {"num_draws": num_draws}
    if not is_blocked:  # only the last row now holds the smoothing's part
        sums["by_word"] = sums["by_word"] * (sums["ages"] > 0)
        sums["by_word"][:-1] -= sums["by_word"][-1]
    names = *_TOPIC_STATE, *(("weights",) if is_blocked else _SEATING)
    draws = {name: np.array([line[name] for line in trace]) for name in _TRACE}
    return {"state": _named(names, state), "averages": sums, "draws": draws}


def _cluster_chain(state: list[Any], draws: list[Any], num_slots: int) -> dict[str, Any]:
    names = "labels", "prior", "log_betas", "log_joint"
    return _named(("key",), state[:1]) | {"draws": _named(names, draws)}
