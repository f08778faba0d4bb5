"""The hidden Markov model beside hmmlearn: held-out probability and speed."""

import logging
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import race, run_parts
from hmmlearn import hmm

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


def held_out(data: Path) -> None:
    text = (data / "sequences" / "alice.txt").read_text("utf-8")
    codes = np.unique(list(text), return_inverse=True)[1][:, None]
    train = codes[:1000]
    test = codes[1000:5000]
    # With every symbol listed, none of the test's is scored as one of many new ones.
    letters = partial(pd.Categorical, categories=range(30))
    for seed in SEEDS:
        model = jc.HiddenMarkovModel("categorical", random_state=seed).fit(letters(train[:, 0]))
        score = model.score(letters(test[:, 0])) / len(test)
        number = model.trace_.num_states[~model.trace_.warmup].mean()
        print(f"jaxcount: {score:.3f} with {number:.0f} states in a draw", flush=True)
    for size in SIZES:
        fits = (peer("categorical", size, n_iter=200, random_state=seed) for seed in SEEDS)
        best = max(x.fit(train).score(test) for x in fits)
        print(f"hmmlearn, {size} states, best of {len(SEEDS)}: {best / len(test):.3f}")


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


if __name__ == "__main__":
    run_parts(__doc__, {"held-out": held_out, "speed": speed})
