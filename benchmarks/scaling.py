"""The cost of ten times the rows of 20 Newsgroups, of 1,000 classes, and of Last.fm's counts."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import PUBLISHED, in_new_process, load_split, parser, race, seconds
from scipy import sparse

import jaxcount as jc

PROCESSES = ("gnbp", "nbp", "bnbp")


def repeated_rows(data: Path, process: str, copies: int) -> dict[str, float]:
    split = load_split(data / "20news")
    train, test = (sparse.vstack([part] * copies) for part in (split.train, split.test))
    labels = np.tile(split.train_labels, copies)
    model = jc.NaiveBayes(process, random_state=0, **PUBLISHED)
    return race(3, fit=partial(model.fit, train, labels), predict=partial(model.predict, test))


def many_classes(num_classes: int = 1_000, num_rows: int = 100_000) -> dict[str, float]:
    """Rows of 120 words from a Zipf law on 100,000. A fifth follow their class's own ranking."""
    rng = np.random.default_rng(0)
    width = 100_000
    shape = (num_rows + 10_000, 120)
    labels = np.arange(shape[0]) % num_classes
    words = (width ** rng.random(shape)).astype(np.int32)
    words += (rng.random(shape) < 0.2) * rng.integers(width, size=num_classes)[labels, None]
    edges = np.arange(shape[0] + 1) * shape[1]
    rows = sparse.csr_array((np.ones(words.size, np.int32), words.ravel() % width, edges))
    rows.sum_duplicates()
    train = rows[:num_rows]
    test = rows[num_rows:]
    model = jc.NaiveBayes(random_state=0)
    del words, rows
    result = {"non_zeros": train.nnz, "fit": seconds(partial(model.fit, train, labels[:num_rows]))}
    result["predict"] = seconds(lambda: result.update(right=model.score(test, labels[num_rows:])))
    return result


def large_counts(data: Path, process: str) -> dict[str, float]:
    plays = pd.read_csv(data / "lastfm" / "user_artists.tsv", sep="\t")
    coordinates = tuple(pd.factorize(plays[name])[0] for name in ("userID", "artistID"))
    counts = sparse.coo_array((plays["weight"], coordinates))

    def fit() -> None:
        posterior = jc.fit(counts, process)
        assert all(np.isfinite(draws).all() for draws in posterior.samples.values())
        result["r_hat"] = posterior.summary()["r_hat"].max()

    def score() -> None:
        model = jc.NaiveBayes(process, random_state=0, **PUBLISHED).fit(
            counts, np.zeros(counts.shape[0])
        )
        assert np.isfinite(model.predict_joint_log_proba(counts)).all()

    result: dict[str, float] = {}
    result.update(fit=seconds(fit), score=seconds(score))
    return result


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--once", choices=PROCESSES, help="one measurement, for this script")
    options.add_argument("--copies", type=int, help="with --once: copies of 20 Newsgroups")
    options.add_argument("--many-classes", action="store_true", help="that one measurement")
    options.add_argument("--only", choices=["classes"], help="stop after the 1,000 classes")
    arguments = options.parse_args()
    if arguments.many_classes:
        print(json.dumps(many_classes()))
        return
    if arguments.once and arguments.copies:
        print(json.dumps(repeated_rows(arguments.data, arguments.once, arguments.copies)))
        return
    if arguments.once:
        print(json.dumps(large_counts(arguments.data, arguments.once)))
        return

    line = "1,000 classes, 100,000 rows, {non_zeros:,} non-zeros, cold: fit {fit:.0f} s, "
    line += "predict 10,000 rows {predict:.0f} s, accuracy {right:.3f}, {peak:.2f} GB"
    print(line.format(**in_new_process(__file__, arguments.data, "--many-classes")), flush=True)
    for process in () if arguments.only else PROCESSES:
        measure = partial(in_new_process, __file__, arguments.data, "--once", process)
        one = measure("--copies", 1)
        ten = measure("--copies", 10)
        ratios = (f"{key} {ten[key] / one[key]:.1f} ×" for key in ("fit", "predict", "peak"))
        print(f"{process:4} ten times the rows: {', '.join(ratios)}", flush=True)
        line = "Last.fm, cold: jc.fit {fit:.1f} s (R-hat {r_hat:.2f}), NaiveBayes fit and score "
        print(
            f"{process:4}", (line + "{score:.1f} s, {peak:.2f} GB").format(**measure()), flush=True
        )


if __name__ == "__main__":
    main()
