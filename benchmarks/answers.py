"""How good a fit's answers are: forecasts of new features, and differences between groups."""

import numpy as np
from common import parser
from tables import SURVEYS, load_classes, load_survey

import jaxcount as jc

PROCESSES = ("gnbp", "bnbp", "nbp")


def chao(counts: jc.Counts, more_rows: int) -> float:
    """The incidence-based extrapolation of Chao and others, from the Chao2 estimate."""
    size = len(counts)
    _, once, twice, *_ = np.bincount(np.bincount(counts.matrix.indices), None, 3)
    unseen = (size - 1) / size * (once**2 / twice if twice else once * (once - 1)) / 2
    return unseen * (1 - (1 - once / (once + size * unseen)) ** more_rows) if once else 0.0


def halves(counts: jc.Counts, seed: int) -> tuple[jc.Counts, jc.Counts]:
    order = np.random.default_rng(seed).permutation(len(counts))
    return counts[order[: len(counts) // 2]], counts[order[len(counts) // 2 :]]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--splits", type=int, default=10)
    arguments = options.parse_args()
    tables = {name: load_survey(arguments.data, name) for name in SURVEYS}
    tables |= {name: load_classes(arguments.data, name)[0] for name in ("tdt2", "20news")}

    for name, counts in tables.items():
        splits = [halves(counts, seed) for seed in range(arguments.splits)]
        truth = np.array([len(np.setdiff1d(b.matrix.indices, a.matrix.indices)) for a, b in splits])
        print(f"{name}: the other half brought {truth.mean():,.1f} new features")
        guesses = np.array([chao(a, len(b)) for a, b in splits])
        print(f"  Chao {guesses.mean():,.1f}, mean error {np.abs(guesses - truth).mean():,.1f}")
        for process in PROCESSES:
            fits = [(jc.fit(a, process), len(b)) for a, b in splits]
            mean, lower, upper = np.transpose([fit.forecast(size).iloc[-1] for fit, size in fits])
            covered = ((lower <= truth) & (truth <= upper)).sum()
            table = jc.compare_features(fits[0][0], jc.fit(splits[0][1], process))
            print(
                f"  {process:4} {mean.mean():,.1f}, mean error {np.abs(mean - truth).mean():,.1f}, "
                f"90% interval held in {covered} of {len(splits)}; features that differ between "
                f"random halves at 95%: {(table['lower'] * table['upper'] > 0).mean():.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
