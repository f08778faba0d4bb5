"""How often the intervals of `discovery` hold, in simulated communities whose truth is known."""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxcount as jc

NUM_ROWS = 30

# The mean count of each species in one row.
COMMUNITIES = {
    "Zipf": lambda rng: 20 / np.arange(1, 5001),
    "even": lambda rng: np.full(500, 0.03),
    "lognormal, σ = 1": lambda rng: rng.lognormal(-3, 1, 1000),
    "lognormal, σ = 2": lambda rng: rng.lognormal(-3, 2, 1000),
    "gamma": lambda rng: rng.gamma(0.5, 0.3, 600),
    "two classes": lambda rng: np.repeat([0.15, 0.004], [200, 800]),
}


def trial(rates: np.ndarray, rng: np.random.Generator, *, is_one_sample: bool) -> dict[str, bool]:
    """Whether each 90% interval holds, and whether that of richness starts above the truth."""
    counts, later = rng.poisson(rates, (2, NUM_ROWS, len(rates)))
    is_unseen = ~counts.any(0)
    found = jc.discovery(counts.sum(0) if is_one_sample else counts)
    weights = rates if is_one_sample else -np.expm1(-rates)
    coverage = 1 - weights[is_unseen].sum() / weights.sum()
    _, least, most = found.coverage().iloc[0]
    _, fewest_new, most_new = found.forecast(found.size).iloc[-1]
    richness = found.richness()
    return {
        "richness starts above": richness.lower > len(rates),
        "richness holds": richness.lower <= len(rates) <= richness.upper,
        "forecast holds": fewest_new <= later[:, is_unseen].any(0).sum() <= most_new,
        "coverage holds": least <= coverage <= most,
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--runs", type=int, default=200)
    options.add_argument("--seed", type=int, default=0)
    arguments = options.parse_args()
    warnings.simplefilter("error")
    for title, is_one_sample in (f"{NUM_ROWS} rows", False), ("their sum, as one sample", True):
        rng = np.random.default_rng(arguments.seed)
        shares = {
            name: pd.DataFrame(
                [trial(rates(rng), rng, is_one_sample=is_one_sample) for _ in range(arguments.runs)]
            ).mean()
            for name, rates in COMMUNITIES.items()
        }
        table = pd.DataFrame(shares).T
        table.loc["all"] = table.mean()
        print(f"{title}\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
