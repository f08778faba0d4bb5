"""Forecasts of new features, beside Chao, smoothed Good-Toulmin and the jackknife."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import parser, seconds
from scipy import sparse, stats
from tables import load_table

import jaxcount as jc

TABLES = "bci", "otu", "plants", "turnbaugh", "tcga", "lastfm", "sms", "20news-0", "tdt2-0"
SHARES = 0.5, 0.2, 0.1


def chao(frequencies: np.ndarray, size: int, ahead: int) -> float:
    once, twice = frequencies[:2]
    unseen = (size - 1) / size * (once**2 / twice if twice else once * (once - 1)) / 2
    return unseen * (1 - (1 - once / (once + size * unseen)) ** ahead) if unseen else 0.0


def good_toulmin(frequencies: np.ndarray, size: int, ahead: int) -> float:
    """With the binomial smoothing of Orlitsky, Suresh and Wu (2016), and kept at 0 or more."""
    t = ahead / size
    times = np.arange(1, len(frequencies) + 1)
    kept = np.ones(len(times))
    if t > 1:
        trials = np.ceil(np.log(frequencies @ times * t**2 / (t - 1)) / (2 * np.log(3)))
        kept = stats.binom.sf(times - 1, trials, 2 / (t + 2))
    used = kept > 0
    return max(-((-t) ** times[used] * kept[used]) @ frequencies[used], 0)


def jackknife(frequencies: np.ndarray, size: int, ahead: int) -> float:
    """Chao's curve, but towards the second-order jackknife's estimate of the unseen features."""
    once, twice = frequencies[:2]
    unseen = once * (2 * size - 3) / size - twice * (size - 2) ** 2 / (size * (size - 1))
    return unseen * (1 - (1 - once / (once + size * unseen)) ** ahead) if unseen > 0 else 0.0


PEERS = {"Chao": chao, "Good-Toulmin": good_toulmin, "jackknife": jackknife}


def trial(matrix: sparse.csr_array, share: float, rng: np.random.Generator) -> dict[str, float]:
    """Each method's absolute error on one split, and whether our interval held."""
    size = round(share * matrix.shape[0])
    part = matrix[rng.permutation(matrix.shape[0])[:size]]
    ahead = matrix.shape[0] - size
    truth = len(np.setdiff1d(matrix.indices, part.indices))
    frequencies = np.bincount(np.bincount(part.indices), minlength=3)[1:].astype(float)
    mean, lower, upper = jc.discovery(part).forecast(ahead).iloc[-1]
    errors = {name: abs(peer(frequencies, size, ahead) - truth) for name, peer in PEERS.items()}
    return {"new": truth, "ours": abs(mean - truth), **errors, "held": lower <= truth <= upper}


def depth_trial(
    matrix: sparse.csr_array, share: float, rng: np.random.Generator
) -> dict[str, float]:
    """The same for deeper counting, from a share of the counts."""
    part = matrix.copy()
    part.data = rng.binomial(matrix.data, share)
    part.eliminate_zeros()
    truth = len(np.setdiff1d(matrix.indices, part.indices))
    frequencies = np.bincount(part.sum(0).clip(max=3), minlength=4)[1:].astype(float)
    size = part.sum()
    total = matrix.sum()
    mean, lower, upper = jc.discovery(part).forecast_depth(total / size).iloc[0]
    error = abs(chao(frequencies, size, total - size) - truth)
    return {"new": truth, "ours": abs(mean - truth), "Chao": error, "held": lower <= truth <= upper}


def answer(counts: jc.Counts) -> None:
    found = jc.discovery(counts)
    found.forecast(len(counts)), found.coverage(), found.richness()


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--splits", type=int, default=20)
    arguments = options.parse_args()
    warnings.filterwarnings("ignore", ".*filtered of its rare features")
    tables = {name: load_table(arguments.data, name) for name in TABLES}
    print(
        "The slowest answer:", f"{max(seconds(partial(answer, x)) for x in tables.values()):.2f} s"
    )
    counted = "bci", "otu", "turnbaugh", "sms", "20news-0", "tdt2-0"
    for title, run, names in (
        ("More rows", trial, TABLES),
        ("Deeper counting", depth_trial, counted),
    ):
        rng = np.random.default_rng(0)
        means = {
            (name, share): pd.DataFrame(
                [run(tables[name].matrix, share, rng) for _ in range(arguments.splits)]
            ).mean()
            for name in names
            for share in SHARES
        }
        table = pd.DataFrame(means).T
        ratios = table.drop(columns=["new", "held", "Chao"]).div(table.Chao, axis=0)
        print(f"\n{title}: mean absolute errors over Chao's")
        print(table[["new", "Chao"]].join(ratios).assign(held=table.held).round(2).to_string())
        overall = np.exp(np.log(ratios).groupby(level=1, sort=False).mean())
        print(overall.assign(held=table.held.groupby(level=1).mean()).round(3).to_string())
        print(f"The 90% interval held in {table.held.mean():.1%} of all cases.", flush=True)


if __name__ == "__main__":
    main()
