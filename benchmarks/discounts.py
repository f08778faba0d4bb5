"""Priors with an inferred discount, beside those with none: fit, mixing and time."""

import warnings
from functools import partial

import numpy as np
from common import parser, race
from tables import SURVEYS, load_classes, load_survey, load_table

import jaxcount as jc
from jaxcount.processes import density

PROCESSES = "gnbp", "bnbp", "nbp"
SHOWN = "columns_of_1", "num_nonzeros"


def fit_all(tables: list[jc.Counts], process: str, discount: float | str) -> list[jc.Posterior]:
    density._remembered.clear()  # so that each fit pays for its tables
    return [jc.fit(counts, process, discount=discount) for counts in tables]


def compare_fits(name: str, counts: jc.Counts) -> None:
    held = np.random.default_rng(0).permutation(len(counts)) % 5 == 0
    for process in PROCESSES[:2]:
        scores = []
        for discount in 0, "infer":
            posterior = jc.fit(counts, process, discount=discount)
            checks = posterior.check().summary()
            scores.append(
                jc.fit(counts[~held], process, discount=discount).log_predictive(counts[held])
            )
            cells = (f"{x} {checks['median'][x]:,.0f} of {checks.observed[x]:,.0f}" for x in SHOWN)
            worst = (
                f"{k} {x['median']:.4g} of {x.observed:.4g}"
                for k, x in checks.nlargest(4, "miss").iterrows()
            )
            print(
                f"{name} {process}, discount "
                f"{np.mean(posterior.samples.get('discount', 0)):.2f}: {', '.join(cells)}; "
                f"held out {scores[-1].mean():.1f}"
            )
            print(f"    the largest misses: {', '.join(worst)}")
        gains = scores[1] - scores[0]
        print(
            f"    gain for a row {gains.mean():.2f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.2f}",
            flush=True,
        )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=["fit", "mixing"])
    arguments = options.parse_args()
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    for name in ("20news-0", "tdt2-0", "otu", "bci") if arguments.only != "mixing" else ():
        compare_fits(name, load_table(arguments.data, name))
    if arguments.only == "fit":
        return
    groups = {name: load_classes(arguments.data, name) for name in ("cnae9", "tdt2")}
    groups |= {name: [load_survey(arguments.data, name)] for name in SURVEYS}
    for name, tables in groups.items():
        for process in PROCESSES:
            run = partial(fit_all, tables, process)
            times = race(2, plain=partial(run, 0), inferred=partial(run, "infer"))
            fits = [posterior.summary(rows=True) for posterior in run("infer")]
            worst = max(x["r_hat"].max() for x in fits)
            least = min(x["ess"].min() for x in fits)
            print(
                f"{name:6} {process:4} worst R-hat {worst:.3f}, least ESS {least:.0f}, "
                f"{times['inferred'] / times['plain']:.2f} × the time",
                flush=True,
            )


if __name__ == "__main__":
    main()
