"""Whole fits with default settings: their time and memory, and the cost of ten times the rows."""

import json
import warnings
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from common import in_new_process, load_split, parser, seconds
from sklearn.metrics import adjusted_rand_score
from topic_peers import read

import jaxcount as jc

CASES = {
    "NaiveBayes": "20news",
    "fit": "20news",
    "TopicModel": "topic-speed",
    "Clustering": "tdt2",
    "Clustering of cells": "pbmc",
}


def load(data: Path, name: str) -> jc.Counts:
    if name == "topic-speed":
        return jc.Counts(read(data / "tdt2" / "topic-speed.mtx.gz"))
    if name == "pbmc":
        return jc.read_counts(data / name / "pbmc68k.h5ad", label_column="bulk_labels")
    split = load_split(data / name)
    return jc.Counts(split.train, labels=split.train_labels)


def once(data: Path, case: str, step: int, seed: int) -> dict[str, float]:
    """One fit of every so many rows."""
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    counts = load(data, CASES[case])[::step]
    make = getattr(jc, case.split()[0])
    model: Any = None if case == "fit" else make(random_state=seed)
    result = {"seconds": seconds(partial(make if model is None else model.fit, counts))}
    if hasattr(model, "labels_"):
        result["Rand index"] = adjusted_rand_score(counts.labels, model.labels_)
    if hasattr(model, "n_topics_"):
        result["topics"] = model.n_topics_
    return result


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--before", type=Path, help="a checkout of another version, to compare")
    options.add_argument("--only", choices=CASES)
    options.add_argument("--once", type=int, nargs=2, help="a step and a seed, for this script")
    arguments = options.parse_args()
    if arguments.once:
        print(json.dumps(once(arguments.data, arguments.only, *arguments.once)))
        return
    for case in [arguments.only] if arguments.only else CASES:
        run = partial(in_new_process, __file__, arguments.data, "--only", case, "--once")
        sides = {"all rows": partial(run, 1), "a tenth": partial(run, 10)}
        if arguments.before:
            sides["before"] = partial(run, 1, PYTHONPATH=str(arguments.before))
        run(10, 0)  # so that the loops are compiled
        rounds = [[side(seed) for side in sides.values()] for seed in range(arguments.rounds)]
        for name, runs in zip(sides, zip(*rounds, strict=True), strict=True):
            medians = (f"{key} {median(x[key] for x in runs):.3g}" for key in runs[0])
            print(f"{case}, {name}: {', '.join(medians)}", flush=True)


if __name__ == "__main__":
    main()
