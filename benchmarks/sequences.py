"""The hidden Markov model beside hmmlearn: held-out probability, planted states, speed and size."""

import json
import logging
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import in_new_process, race, run_parts, seconds
from hmmlearn import hmm
from sklearn.metrics import adjusted_rand_score

import jaxcount as jc

SIZES = (5, 10, 15, 25, 40, 60)
SEEDS = range(3)
EMISSIONS = ("poisson", "gaussian", "categorical")
logging.getLogger("hmmlearn").setLevel(logging.ERROR)


def peer(emission: str, size: int, **options: Any) -> Any:
    """With light priors, since its defaults give held-out steps a probability of 0."""
    options |= {"startprob_prior": 1.1, "transmat_prior": 1.02}
    if emission == "categorical":
        return hmm.CategoricalHMM(size, emissionprob_prior=1.02, n_features=30, **options)
    if emission == "poisson":
        return hmm.PoissonHMM(size, lambdas_prior=0.5, lambdas_weight=0.5, **options)
    return hmm.GaussianHMM(size, "full", **options)


def planted(emission: str, size: int, num_steps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Stays last ten steps on average."""
    rng = np.random.default_rng(seed)
    visits = np.cumsum(rng.integers(1, size, num_steps)) % size
    states = visits[np.cumsum(rng.random(num_steps) < 0.1) % num_steps]
    if emission == "poisson":
        return rng.poisson(rng.gamma(2, 4, (size, 5))[states]), states
    if emission == "gaussian":
        return rng.normal(rng.normal(0, 3, (size, 4))[states]), states
    bounds = rng.dirichlet(np.full(30, 0.1), size).cumsum(1)
    return (bounds[states, :-1] < rng.random((num_steps, 1))).sum(1, keepdims=True), states


def held_out(data: Path, *, only_text: bool = False) -> None:
    text = (data / "sequences" / "alice.txt").read_text("utf-8")
    codes = np.unique(list(text), return_inverse=True)[1][:, None]
    spikes = np.load(data / "sequences" / "hippocampus.npz")
    runs = [np.concatenate(spikes[part]).astype(int) for part in ("train", "test")]
    # With every symbol listed, none of the test's is scored as one of many new ones.
    letters = partial(pd.Categorical, categories=range(30))
    for name, emission, train, test, lengths, own in (
        ("alice", "categorical", codes[:1000], codes[1000:5000], None, lambda x: letters(x[:, 0])),
        ("hippocampus", "poisson", *runs, [500, 500], np.asarray),
    )[: 1 if only_text else 2]:
        for seed in SEEDS:
            model = jc.HiddenMarkovModel(emission, random_state=seed)
            time = seconds(partial(model.fit, own(train), lengths))
            score = model.score(own(test), lengths) / len(test)
            used = model.trace_.num_states
            number = used[~model.trace_.warmup].mean()
            print(f"{name}: {score:.3f} with {number:.0f} states in a draw, {time:.0f} s")
        for size in SIZES:
            fits = (peer(emission, size, n_iter=200, random_state=seed) for seed in SEEDS)
            best = max(x.fit(train, lengths).score(test, lengths) for x in fits)
            print(f"  hmmlearn, {size} states, best of {len(SEEDS)}: {best / len(test):.3f}")


def states(data: Path) -> None:
    counts = pd.read_csv(data / "sequences" / "earthquakes.csv")["count"]
    for seed in range(5):
        means = jc.HiddenMarkovModel(random_state=seed).fit(counts).means_
        print(f"earthquakes: means {np.sort(means[:, 0]).round(1)}")
    for emission in EMISSIONS:
        for start in 1, 50:
            found = []
            for seed in SEEDS:
                values, truth = planted(emission, 8, 4_000, seed)
                model = jc.HiddenMarkovModel(emission, initial_states=start, random_state=seed)
                agreement = adjusted_rand_score(truth, model.fit(values).states_)
                found.append(f"{model.n_states_} (ARI {agreement:.3f})")
            print(f"8 {emission} states, from {start}: {', '.join(found)}")


def speed(_: Path) -> None:
    """Whole fits on one core, divided by their sweeps or iterations."""
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    for emission in EMISSIONS:
        values = planted(emission, 50, 20_000, 0)[0]
        settings = {"num_sweeps": 100, "num_warmup": 0, "num_chains": 1, "random_state": 0}
        model = jc.HiddenMarkovModel(emission, initial_states=50, **settings)
        entrants = {"ours": partial(model.fit, values)}
        for name in "scaling", "log":
            other = peer(emission, 50, n_iter=2, tol=-np.inf, implementation=name, random_state=0)
            other.fit(values).init_params = ""
            entrants[name] = partial(other.fit, values)
        times = race(3, **entrants)
        ours = times["ours"] / 100
        scaling = times["scaling"] / 2
        log = times["log"] / 2
        print(
            f"{emission}: a sweep with {model.trace_.num_states.mean():.0f} states takes "
            f"{1e3 * ours:.0f} ms. EM takes {scaling / ours:.1f} times that with scaling, and "
            f"{log / ours:.0f} times by default."
        )


def long_fit(num_steps: int) -> dict[str, float]:
    """It keeps the default's 100 draws of four chains, from a tenth of its sweeps."""
    values, truth = planted("poisson", 8, num_steps, 0)
    model = jc.HiddenMarkovModel(num_sweeps=100, thinning=2, random_state=0)
    result = {"fit": seconds(partial(model.fit, values)), "states": model.n_states_}
    return result | {"ari": adjusted_rand_score(truth, model.states_)}


def size(_: Path) -> None:
    for num_steps in 100_000, 1_000_000:
        run = in_new_process(__file__, "--steps", num_steps)
        print(
            f"{num_steps:,} steps: {run['fit']:.0f} s, {run['peak']:.2f} GB, "
            f"{run['states']} states, ARI {run['ari']:.3f}"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--steps"]:
        print(json.dumps(long_fit(int(sys.argv[2]))))
    else:
        parts = {"held-out": held_out, "states": states, "speed": speed, "size": size}
        run_parts(__doc__, parts, text=partial(held_out, only_text=True))
