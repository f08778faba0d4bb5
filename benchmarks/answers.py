"""How often `compare_features` finds a difference between two random halves of one table."""

import numpy as np
from common import parser
from tables import SURVEYS, load_classes, load_survey

import jaxcount as jc

PROCESSES = ("gnbp", "bnbp", "nbp")


def halves(counts: jc.Counts, seed: int) -> tuple[jc.Counts, jc.Counts]:
    order = np.random.default_rng(seed).permutation(len(counts))
    return counts[order[: len(counts) // 2]], counts[order[len(counts) // 2 :]]


def main() -> None:
    arguments = parser(__doc__).parse_args()
    tables = {name: load_survey(arguments.data, name) for name in SURVEYS}
    tables |= {name: load_classes(arguments.data, name)[0] for name in ("tdt2", "20news")}

    for name, counts in tables.items():
        for process in PROCESSES:
            table = jc.compare_features(*(jc.fit(half, process) for half in halves(counts, 0)))
            print(
                f"{name} {process}: {(table['lower'] * table['upper'] > 0).mean():.1%} "
                "differ at 95%",
                flush=True,
            )


if __name__ == "__main__":
    main()
