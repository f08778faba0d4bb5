"""The density and its gradient on all the training rows of 20 Newsgroups, in float64."""

import json
from functools import partial
from pathlib import Path
from time import perf_counter

import jax
import numpy as np
from common import in_new_process, load_split, parser, race

import jaxcount as jc

PRIORS = {
    "gnbp": lambda mass, c, free: jc.GNBP(mass, c, logits=free),
    "bnbp": lambda mass, c, free: jc.BNBP(mass, c, jax.numpy.exp(free)),
    "nbp": lambda mass, c, free: jc.NBP(mass, c, len(free)),
}


def measure(data: Path, process: str) -> dict[str, float]:
    jax.config.update("jax_enable_x64", True)
    train = load_split(data / "20news").train
    start = perf_counter()
    counts = jax.device_put(jc.prepare(train, discounts=False))
    seconds = perf_counter() - start
    parameters = (5e3, 5.0, np.full(train.shape[0], -1.0))
    both = jax.jit(jax.value_and_grad(lambda x, counts: PRIORS[process](*x).log_prob(counts)))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(both(parameters, counts)))
    times = race(20, gradient=lambda: jax.block_until_ready(both(parameters, counts)))
    return {"prepare": seconds, "gradient": 1e3 * times["gradient"]}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--once", choices=PRIORS, help="one measurement, for this script")
    arguments = options.parse_args()
    if arguments.once:
        print(json.dumps(measure(arguments.data, arguments.once)))
        return
    run = partial(in_new_process, __file__, arguments.data, "--once")
    line = "prepare {prepare:.1f} s, value and gradient {gradient:.2f} ms, peak {peak:.2f} GB"
    for process in PRIORS:
        print(f"{process:4}", line.format(**run(process)), flush=True)


if __name__ == "__main__":
    main()
