"""Simulation-based calibration of the default kernels. The exit status is 1 if any fails.

Parameters come from their priors, and a matrix from the parameters. If the sampler is right, the
rank of each true value among its posterior draws is uniform.
"""

import argparse
import sys
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse, special, stats

import jaxcount as jc
from jaxcount.inference.estimation import Estimation, resolve
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes.prior import PRIORS

# Priors under which a matrix is small enough to draw, and neither empty nor vast.
HYPERPRIORS = jc.Hyperpriors(mass=(4, 0.5), concentration=(6, 1.5), row=(2, 1.5), discount=(12, 3))
NUM_DRAWS = 9
THINNING = 10
FALSE_ALARM = 1e-4


def p_values(
    process: str, num_matrices: int, num_rows: int, seed: int = 0, discount: float | str = 0
) -> pd.Series:
    """A chi-square test of the ranks, for each of a few functions of the parameters."""
    rng = np.random.default_rng(seed)
    description = resolve(process, HYPERPRIORS, discount)[0]
    mass, c = (
        rng.gamma(a, 1 / b, num_matrices) for a, b in (HYPERPRIORS.mass, HYPERPRIORS.concentration)
    )
    a, b = HYPERPRIORS.row
    shape = (num_matrices, num_rows)
    rows = {
        "nbp": {"num_rows": num_rows},
        "gnbp": {"logits": np.log(rng.gamma(a, 1, shape) / rng.gamma(b, 1, shape))},
        "bnbp": {"dispersion": rng.gamma(a, 1 / b, shape)},
    }[process]
    inferred = discount == "infer"
    a: Any = -4 + 4.99 * rng.beta(*HYPERPRIORS.discount, num_matrices) if inferred else discount
    # The gamma prior is that of the mass times this unit.
    mass /= (special.poch(c + 1 - a, a) if process == "bnbp" else c**a) / (1 - a)
    with jax.enable_x64(True):
        drawn = np.asarray(
            PRIORS[process](mass, c, **rows, discount=a).sample(jax.random.key(seed))
        )
    estimation = Estimation(
        description, HYPERPRIORS, "gibbs", "collapsed", Schedule(1, 150, NUM_DRAWS, THINNING)
    )
    chains = estimation.run([sparse.csr_array(matrix) for matrix in drawn], seed, None)
    draws = jax.tree.map(lambda *leaves: np.stack(leaves, 2)[0], *chains)

    def quantities(
        mass: np.ndarray, c: np.ndarray, own: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        result = {"mass": mass, "concentration": c, "mass / concentration": mass / c}
        if own is not None:
            exposure = description.row.exposure_on_host(own).sum(-1)
            result |= {"first row": own[..., 0], "spread of rows": own.std(-1)}
            result |= {"exposure": exposure, "exposure / concentration": exposure / c}
        return result

    truth = quantities(mass, c, None if draws.row_parameter is None else next(iter(rows.values())))
    ranks = {name: (values < truth[name]).sum(0) for name, values in quantities(*draws[1:]).items()}
    if inferred:
        ranks["discount"] = (draws.process.discount < a).sum(0)
    tallies = {name: np.bincount(rank, minlength=NUM_DRAWS + 1) for name, rank in ranks.items()}
    return pd.Series({name: stats.chisquare(tally).pvalue for name, tally in tallies.items()})


def main() -> int:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--matrices", type=int, default=5_000)
    options.add_argument("--discount", nargs="+", default=["0"], help="numbers, or infer")
    arguments = options.parse_args()
    num_matrices = arguments.matrices
    discounts = [x if x == "infer" else float(x) for x in arguments.discount]
    table = pd.DataFrame(
        {
            (process, num_rows, discount): p_values(
                process, num_matrices, num_rows, num_rows, discount
            )
            for discount in discounts
            for process in ("nbp", "gnbp", "bnbp")
            for num_rows in (3, 30)
        }
    )
    print(f"p-values from {num_matrices:,} matrices, by process, number of rows and discount")
    print(table.T.to_string(float_format="{:.3f}".format, na_rep=""))
    return int((table < FALSE_ALARM).any(axis=None))


if __name__ == "__main__":
    sys.exit(main())
