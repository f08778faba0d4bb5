"""The main jobs on a GPU, beside the same machine's CPU."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import numpy as np
from common import load_split, race, run_parts, seconds
from scipy import sparse
from tables import load_survey
from topic_peers import load_halves, read

import jaxcount as jc


def _on(platform: str, job: Callable[[], Any]) -> Any:
    with jax.default_device(jax.devices(platform)[0]):
        return job()


def _compare(name: str, job: Callable[[], Any]) -> None:
    times = race(1, gpu=partial(_on, "gpu", job), cpu=partial(_on, "cpu", job))
    print(f"{name}: GPU {times['gpu']:.2f} s, CPU {times['cpu']:.2f} s", flush=True)


def sweeps(data: Path) -> None:
    """The rate between the first and last draws of a fit, with its traces and averages."""
    counts = read(data / "nips12" / "counts.mtx.gz")
    cases = ("blocked", 1, 128), ("blocked", 10, 128), ("blocked", 1, 512), ("collapsed", 1, 128)
    for sampler, copies, size in cases:
        total, marks = (400 if sampler == "blocked" else 20), []
        settings = {"num_sweeps": total, "num_warmup": 0, "truncation": size, "random_state": 0}
        model = jc.TopicModel(sampler=sampler, initial_topics=size, **settings)
        matrix = sparse.vstack([counts] * copies)
        model.fit(
            matrix, progress=lambda done, _, marks=marks: marks.append((done, perf_counter()))
        )
        done, time = np.subtract(marks[-1], marks[0])
        rate = done * matrix.sum() / time / 1e6
        print(f"{sampler}, {size} topics, {copies} × nips12: {rate:,.1f} million tokens a second")


def topics(data: Path) -> None:
    for name, truncation in ("jacm", 256), ("nips12", 512):
        train, heldout = load_halves(data, name)
        for process in ("bnbp", "gnbp"):
            model = jc.TopicModel(process, truncation=truncation, random_state=0)
            time = seconds(partial(model.fit, train, heldout=heldout))
            score, number = model.heldout_perplexity_, model.n_topics_
            print(f"{name}, {process}: {score:.1f}, {number} topics, {time:.0f} s with compilation")
    _compare("transform nips12", partial(model.transform, train))


def others(data: Path) -> None:
    train, labels, test, _ = load_split(data / "20news")
    model = jc.NaiveBayes(random_state=0)
    _compare("NaiveBayes.fit", partial(model.fit, train, labels))
    _compare("NaiveBayes.predict", partial(model.predict, test))
    _compare("fit, on otu", partial(jc.fit, load_survey(data, "otu")))


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (sweeps, topics, others)})
