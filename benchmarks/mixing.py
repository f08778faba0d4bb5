"""Effective draws a second for our kernels and NUTS, and R-hat with default settings."""

from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
from common import parser
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model
from tables import SURVEYS, load_classes, load_survey

import jaxcount as jc
from jaxcount.inference.estimation import Estimation, resolve
from jaxcount.mcmc.diagnostics import describe_draws
from jaxcount.mcmc.jax_chains import sample_datasets
from jaxcount.mcmc.schedules import Schedule

SCHEDULE = Schedule(num_chains=4, num_warmup=500, num_samples=2_560, thinning=1)


class NutsState(NamedTuple):
    draw: Any
    inner: Any


class Nuts:
    """NumPyro's NUTS under our own loop, so that it gets the same cores."""

    def __init__(self, process: str, counts: jc.Counts) -> None:
        model = partial(getattr(jc, f"{process}_model"), jc.prepare(counts))
        found = initialize_model(jax.random.key(0), model)
        begin, self.sample = hmc(found.potential_fn)
        self.begin = jax.jit(
            lambda key: begin(found.param_info.z, SCHEDULE.num_warmup, rng_key=key)
        )

    def init(self, seed: np.uint64, layout: Any) -> NutsState:
        inner = self.begin(jax.random.key(seed >> 1))
        return NutsState(inner.z, inner)

    def step(self, seed: jax.Array, state: NutsState, layout: Any, priors: Any) -> Any:
        inner = self.sample(state.inner)
        return NutsState(inner.z, inner), inner.z

    def run(self, seed: int) -> Any:
        return sample_datasets(self, [np.zeros(1)], None, SCHEDULE, seed, keep=lambda draws: draws)


def gibbs(process: str, kernel: str, counts: jc.Counts, seed: int) -> Any:
    """From the matrix on, so that the collapsed kernel pays for its tables."""
    estimation = Estimation(*resolve(process, "default"), "gibbs", kernel, SCHEDULE)
    return estimation.run([counts.matrix], seed, None)


def efficiency(run: Any, seed: int) -> tuple[float, float]:
    """The worst parameter's effective draws for each second, and for each draw."""
    start = perf_counter()
    draws = run(seed)
    seconds = perf_counter() - start
    worst = describe_draws(np.dstack(jax.tree.leaves(draws)))["ess"].min()
    return worst / seconds, worst / (SCHEDULE.num_chains * SCHEDULE.num_samples)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--only", choices=["speed", "r-hat"])
    arguments = options.parse_args()
    numpyro.enable_x64()
    classes = {name: load_classes(arguments.data, name) for name in ("cnae9", "tdt2", "20news")}

    for name in classes if arguments.only != "r-hat" else ():
        for process in ("gnbp", "bnbp"):
            counts = classes[name][0]
            runs = {k: partial(gibbs, process, k, counts) for k in ("collapsed", "published")}
            runs["NUTS"] = Nuts(process, counts).run
            seeds = range(arguments.rounds + 1)
            rounds = np.array([[efficiency(run, seed) for run in runs.values()] for seed in seeds])
            medians = np.median(rounds[1:], axis=0)
            cells = (
                f"{label} {speed:,.0f}/s ({share:.2f} a draw, {medians[0, 0] / speed:.1f} ×)"
                for label, (speed, share) in zip(runs, medians, strict=True)
            )
            print(f"{name:6} {len(counts)} rows {process}: {', '.join(cells)}", flush=True)

    tables = {name: classes[name] for name in ("cnae9", "tdt2")}
    tables |= {name: [load_survey(arguments.data, name)] for name in SURVEYS}
    for name in tables if arguments.only != "speed" else ():
        for process in ("gnbp", "bnbp", "nbp"):
            fits = [jc.fit(counts, process).summary(rows=True) for counts in tables[name]]
            worst = max(x["r_hat"].max() for x in fits)
            least = min(x["ess"].min() for x in fits)
            print(
                f"{name:6} {process:4} worst R-hat {worst:.3f}, least ESS {least:.0f}", flush=True
            )


if __name__ == "__main__":
    main()
