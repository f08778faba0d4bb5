"""The models on the default device, with the most useful figures first.

Without data, it draws matrices of like size. Each figure is printed as soon as it is measured.
"""

import argparse
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import numpy as np
from common import PUBLISHED, Split, agreement, load_split, race, seconds
from scipy import io, sparse

import jaxcount as jc


def drawn_classes(
    num_rows: int, length: int, width: int, seed: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """Twenty classes of Zipf's words, of which each class shifts every third by its own amount."""
    rng = np.random.default_rng(seed)
    odds = 1 / np.arange(3, width + 3)
    labels = np.arange(num_rows) % 20
    rows = np.arange(num_rows).repeat(length)
    words = rng.choice(width, len(rows), p=odds / odds.sum())
    words = (words + (words % 3 == 0) * 97 * labels[rows]) % width
    return sparse.csr_array((np.ones(len(rows), int), (rows, words)), (num_rows, width)), labels


def _on_cpu() -> Any:
    return jax.default_device(jax.devices("cpu")[0])


def scoring(split: Split, num_rows: int, name: str, dtype: str, **settings: Any) -> None:
    test = sparse.csr_array(split.test)
    many = test[np.arange(num_rows) % test.shape[0]]
    with _on_cpu():  # Fitting is not what is measured, and compiles sooner there.
        model = jc.NaiveBayes(random_state=0, **settings).fit(split.train, split.train_labels)
        exact = model.predict_joint_log_proba(test)
    with jax.enable_x64(dtype == "float64"):
        scorer = model.scorer(dtype=dtype)
        rows = jax.device_put(model.encode(many, dtype=dtype))
        time = race(9, ours=lambda: scorer(rows).block_until_ready())["ours"]
        scores = scorer(rows)
    print(
        f"scorer, {name}, {dtype}: {num_rows / time / 1e6:.2f} million rows a second; "
        f"{agreement(scores, exact)}"
    )


def stream(split: Split) -> None:
    def rate() -> float:
        marks = [perf_counter() for _ in jc.score_batches(model, [split.test] * 60)]
        return 40 * split.test.shape[0] / (marks[-1] - marks[19])

    with _on_cpu():
        model = jc.NaiveBayes(random_state=0).fit(split.train, split.train_labels)
        on_cpu = rate()
    print(f"score_batches from the host: {rate():,.0f} rows a second, and {on_cpu:,.0f} on the CPU")


def beside_cpu(name: str, work: Callable[[], np.ndarray]) -> None:
    """The time here and on the CPU, and how closely one seed repeats its result."""
    start = perf_counter()
    first = work()
    middle = perf_counter()
    second = work()
    cold = middle - start
    warm = perf_counter() - middle
    with _on_cpu():
        host = race(1, host=work)["host"]
    print(
        f"{name}: {cold:.1f} s, and then {warm:.2f} s, which is {host / warm:.1f} × the CPU's "
        f"speed. Two runs differ by at most {np.nanmax(abs(first - second)):.1e}"
    )


def sweeps(counts: sparse.csr_array, num_sweeps: int) -> None:
    """The rate between the first and last draws of a fit, with its traces and averages."""
    settings = {"num_sweeps": num_sweeps, "num_warmup": 0, "n_topics": 128, "random_state": 0}
    marks: list[tuple[int, float]] = []
    model = jc.TopicModel(sampler="blocked", smoothing=0.05, **settings)
    model.fit(counts, progress=lambda done, _: marks.append((done, perf_counter())))
    done, time = np.subtract(marks[-1], marks[1])
    rate = done * counts.sum() / time / 1e6
    print(f"blocked, 128 topics, {counts.sum():,} tokens: {rate:,.1f} million tokens a second")


def topics(counts: sparse.csr_array, num_sweeps: int) -> None:
    train = counts.copy()
    train.data = np.random.default_rng(0).binomial(counts.data, 0.5)
    model = jc.TopicModel(sampler="blocked", smoothing=0.05, num_sweeps=num_sweeps, random_state=0)
    time = seconds(partial(model.fit, train, heldout=counts - train))
    found = f"perplexity {model.heldout_perplexity_:.1f}, {model.n_topics_} topics"
    print(
        f"blocked, {num_sweeps} sweeps of half the tokens: {found}, {time:.0f} s with compilation"
    )


def measure(split: Split, corpus: sparse.csr_array, *, small: bool) -> int:
    """Run every part, even after one fails, and return the number of failures."""
    train, labels, test, _ = split
    num_rows = 2**13 if small else 2**17
    one_class = train[labels == labels[0]]

    def classifier() -> np.ndarray:
        return jc.NaiveBayes(random_state=0).fit(train, labels).predict_proba(test[:8])

    def posterior(**settings: Any) -> np.ndarray:
        draws = 20 if small else 500
        return jc.fit(one_class, num_warmup=100, num_samples=draws, **settings).samples["mass"]

    def effects() -> np.ndarray:
        table = jc.feature_effects(train, labels == labels[0], min_prevalence=0.02)
        return table.sort_index().statistic.to_numpy()

    def sequences() -> np.ndarray:
        model = jc.HiddenMarkovModel(num_sweeps=100, random_state=0)
        return model.fit(np.asarray(one_class.sum(1), int).ravel()).means_

    parts = [
        partial(scoring, split, num_rows, "default", "float32"),
        partial(sweeps, corpus, 30 if small else 400),
        partial(scoring, split, num_rows, "default", "float64"),
        partial(stream, split),
        partial(beside_cpu, "fit", posterior),
        partial(beside_cpu, "fit, 256 chains", partial(posterior, num_chains=8 if small else 256)),
        partial(beside_cpu, "NaiveBayes.fit", classifier),
        partial(scoring, split, num_rows, "one draw", "float32", num_samples=1, **PUBLISHED),
        partial(beside_cpu, "feature_effects", effects),
        partial(beside_cpu, "fit with a discount", partial(posterior, discount="infer")),
        partial(topics, corpus, 4 if small else 1000),
        partial(beside_cpu, "HiddenMarkovModel, which should stay on the CPU", sequences),
    ]
    failures = 0
    for part in parts:
        try:
            with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
                part()
        except Exception:
            traceback.print_exc()
            failures += 1
    return failures


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, nargs="?", help="a folder with 20news and nips12")
    data = options.parse_args().data
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    if data is None:
        split = Split(*drawn_classes(11_269, 240, 61_188, 0), *drawn_classes(7_505, 240, 61_188, 1))
        corpus = drawn_classes(1_740, 1_323, 13_649, 2)[0]
    else:
        split = load_split(data / "20news")
        corpus = sparse.csr_array(
            io.mmread(data / "nips12" / "counts.mtx.gz", spmatrix=False), dtype=int
        )
    with jax.default_device(jax.devices()[0]):  # Small jobs would otherwise stay on the CPU.
        sys.exit(measure(split, corpus, small=jax.default_backend() == "cpu"))


if __name__ == "__main__":
    main()
