"""Scoring a file of a million rows, what a second core adds, and what float32 loses."""

import gzip
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

from common import PUBLISHED, agreement, in_new_process, load_split, race, run_parts
from tables import load_survey

import jaxcount as jc


def _score_file(model: str, path: str) -> dict[str, float]:
    start = perf_counter()
    rows = sum(map(len, jc.score_batches(jc.load(model), jc.read_batches(path))))
    return {"rows": rows, "seconds": perf_counter() - start}


def _rates(data: str, model: str, cores: str) -> dict[str, float]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    classifier = jc.load(model)
    test = jc.read_counts(Path(data, "20news", "test.svmlight.gz"))
    fit = partial(jc.fit, load_survey(Path(data), "otu"))
    return race(
        5,
        predict=partial(classifier.predict, test),
        scoring=lambda: list(jc.score_batches(classifier, [test] * 24)),
        short_fit=partial(fit, num_samples=4000),
        long_fit=partial(fit, num_samples=4000, thinning=10),
    )


def _fit(data: str, model: str) -> dict[str, float]:
    counts = jc.read_counts(Path(data, "20news", "train.svmlight.gz"))
    jc.save(jc.NaiveBayes(random_state=0).fit(counts), model)
    return {}


def million(data: Path) -> None:
    """The test rows of 20 Newsgroups, over and over. A first run fills the compilation cache."""
    with gzip.open(data / "20news" / "test.svmlight.gz") as file:
        lines = file.readlines()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        path = Path(scratch, "rows.svmlight")
        in_new_process(__file__, "_fit", data, model)
        for size in 10**4, 10**5, 10**6:
            with open(path, "wb") as file:
                file.writelines(lines[row % len(lines)] for row in range(size))
            run = in_new_process(__file__, "_score_file", model, path, cache=scratch)
            print("{rows:,} rows: {seconds:.1f} s, {peak:.2f} GB".format(**run), flush=True)


def cores(data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        in_new_process(__file__, "_fit", data, model)
        one, two = (
            in_new_process(__file__, "_rates", data, model, n, cache=scratch) for n in (1, 2)
        )
    for job in "predict", "scoring", "short_fit", "long_fit":
        print(
            f"{job}: {one[job]:.2f} s on one core, and {one[job] / two[job]:.2f} × as fast on two"
        )


def precision(data: Path) -> None:
    split = load_split(data / "20news")
    for process in "gnbp", "nbp", "bnbp":
        for rule, settings in ("default", {}), ("published", PUBLISHED):
            model = jc.NaiveBayes(process, random_state=0, **settings)
            exact = model.fit(split.train, split.train_labels).predict_joint_log_proba(split.test)
            scores = model.scorer(dtype="float32")(model.encode(split.test, dtype="float32"))
            print(f"{process}, {rule}: {agreement(scores, exact)}", flush=True)


if __name__ == "__main__":
    child = {x.__name__: x for x in (_score_file, _rates, _fit)}.get("".join(sys.argv[1:2]))
    if child:
        print(json.dumps(child(*sys.argv[2:])))
    else:
        run_parts(__doc__, {part.__name__: part for part in (million, cores, precision)})
