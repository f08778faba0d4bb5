"""Clustering: agreement with known groups, the published comparison of priors, and speed."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from common import load_split, race, run_parts, seconds
from scipy import sparse
from scipy.special import gammaln, softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from topic_peers import load_halves

import jaxcount as jc
from jaxcount.clustering.document_gibbs import ClusterSampler
from jaxcount.clustering.likelihoods import LIKELIHOODS, compacted
from jaxcount.clustering.loops.cluster_parameters import prior_of
from jaxcount.clustering.prior_families import FAMILIES


def _agreement(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scores = adjusted_rand_score(truth, labels), normalized_mutual_info_score(truth, labels)
    return np.round(scores, 3)


def quality(data: Path) -> None:
    for name, part in ("cnae9", slice(2, 4)), ("tdt2", slice(0, 2)):
        counts, truth = load_split(data / name)[part]
        rows = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
        number = len(set(truth))
        peers = [KMeans(number, n_init=3, random_state=i).fit_predict(rows) for i in range(3)]
        print(name, "k-means", np.mean([_agreement(truth, z) for z in peers], 0).round(3))
        for settings in {}, {"num_split_merges": 0}, {"coarseness": 1}:
            model = jc.Clustering(n_clusters=None, random_state=0, **settings)
            time = seconds(partial(model.fit, counts))
            joint = model.trace_.log_joint[~model.trace_.warmup].mean()
            found = f"{model.n_clusters_} clusters, log joint {joint:.0f}, {time:.1f} s"
            print(name, settings, _agreement(truth, model.labels_), found, flush=True)


def _own_words(num_groups: int, shared: float) -> np.ndarray:
    """Each group has 10 words of its own, and gives this share of its tokens to 50 common ones."""
    own = np.kron(np.eye(num_groups), np.full(10, (1 - shared) / 10))
    return np.hstack([own, np.full((num_groups, 50), shared / 50)])


def _planted_tables(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    for num_rows, num_words, length in (30, 50, 20), (100, 200, 50), (1000, 2000, 30):
        shares = rng.dirichlet(np.full(num_words, 0.5))
        yield f"noise, {num_rows} × {num_words}", rng.multinomial(length, shares, num_rows)
    for shared in 0, 0.2:
        laws = _own_words(250, shared).repeat(6, 0)
        yield f"250 groups, {shared:.0%} shared", rng.multinomial(20, laws)
    sizes = [1000, 100, 20, 5]
    yield "4 unequal groups, 50% shared", rng.multinomial(50, _own_words(4, 0.5).repeat(sizes, 0))
    laws = rng.dirichlet(np.full(200, 0.5), 4).repeat(sizes, 0)
    yield "4 unequal groups, all words shared", rng.multinomial(50, laws)


def planted(_: Path) -> None:
    found: dict[str, Counter[int]] = {}
    for seed in range(1000, 1005):
        for name, counts in _planted_tables(np.random.default_rng(seed)):
            model = jc.Clustering(random_state=seed).fit(counts)
            found.setdefault(name, Counter())[model.n_clusters_] += 1
    for name, numbers in found.items():
        print(name, dict(numbers))


def _wide_tables(data: Path) -> Iterator[tuple[str, sparse.csr_array, np.ndarray]]:
    table = pd.read_csv(data / "yeast" / "counts.tsv.gz", sep="\t", index_col=0).T
    yield "yeast", sparse.csr_array(table.to_numpy()), table.index.str[:2].to_numpy()

    # Three cell lines, which differ in 30% of their genes, with overdispersed counts.
    rng = np.random.default_rng(1000)
    lines = np.arange(225) % 3
    effects = rng.normal(size=(3, 15_000)) * (rng.random((3, 15_000)) < 0.3)
    shares = softmax(rng.normal(0, 2, 15_000) + effects, 1)[lines]
    depths = 50_000 * rng.lognormal(0, 0.4, (225, 1))
    counts = rng.poisson(depths * shares * rng.gamma(5, 0.2, shares.shape))
    yield "cell lines", sparse.csr_array(counts), lines


def wide(data: Path) -> None:
    for name, counts, truth in _wide_tables(data):
        model = jc.Clustering(random_state=0)
        peer = NMF(20, beta_loss="kullback-leibler", solver="mu", random_state=0)
        times = race(
            1,
            ours=partial(model.fit, counts),
            sparse=partial(peer.fit, counts.astype(float)),
            dense=partial(peer.fit, counts.toarray().astype(float)),
        )
        found = f"{model.n_clusters_} clusters, {_agreement(truth, model.labels_)}"
        print(name, f"{counts.nnz:,} non-zeros, {found}, {times['ours']:.1f} s")
        for form in "sparse", "dense":
            ratio = times["ours"] / times[form]
            print(f"  {ratio:.2f} × NMF's {times[form]:.1f} s on {form} input", flush=True)


def priors(data: Path) -> None:
    counts = sum(load_halves(data, "kos"))
    rows = np.random.default_rng(0).permutation(counts.shape[0])
    train = counts[rows[:1000]]
    test = counts[rows[1000:1200]]
    for theta in (0.25, 1, 5, 20):
        for prior in ("uniform", "dirichlet"):
            options = {"n_clusters": None, "coarseness": 1, "num_chains": 2, "random_state": 0}
            model = jc.Clustering(prior, concentration=theta, **options)
            evidence = model.fit(train).log_evidence(test)
            spreads = jc.theory.order_sensitivity(model.prior_, model.draws_)
            print(theta, prior, repr(evidence), model.n_clusters_, np.round(spreads, 1), flush=True)


def _numpy_sweep(
    rows: sparse.csr_array, labels: np.ndarray, held: np.ndarray, betas: np.ndarray, theta: float
) -> None:
    """Minimal-path counts and the Dirichlet process, with entries × clusters at once."""
    rng = np.random.default_rng(0)
    corpus_beta, cluster_beta, beta = betas
    members = np.bincount(labels, minlength=held.shape[1])
    sizes = held.sum(0)
    corpus = (held > 0).sum(1)
    total = corpus.sum()
    base = corpus_beta / rows.shape[1]

    def move(words: np.ndarray, slot: int, sign: int) -> int:
        held[words, slot] += sign
        changed = held[words, slot] == (sign > 0)
        corpus[words] += sign * changed
        members[slot], sizes[slot] = members[slot] + sign, sizes[slot] + sign * len(words)
        return sign * changed.sum()

    def chance(
        count: np.ndarray, size: np.ndarray, top: np.ndarray, every: np.ndarray
    ) -> np.ndarray:
        above = count + cluster_beta * (top + base) / (every + corpus_beta)
        return beta * above / (size + cluster_beta)

    for row in range(rows.shape[0]):
        part = slice(*rows.indptr[row : row + 2])
        words = rows.indices[part]
        counts = rows.data[part, None]
        again = rows.data[part] > 1
        total += move(words, labels[row], -1)
        count = held[words]
        top = corpus[words, None]
        new = count == 0
        size = sizes + np.arange(len(words))[:, None]
        every = total + new.cumsum(0) - new
        scores = np.log(chance(count, size, top, every)).sum(0)
        x = chance(count[again] + 1, size[again] + 1, top[again] + new[again], (every + new)[again])
        scores += (gammaln(x + counts[again]) - gammaln(x + 1)).sum(0)
        prior = members.astype(float)
        prior[members.argmin()] += theta
        odds = (prior * np.exp(scores - scores.max())).cumsum()
        labels[row] = np.searchsorted(odds, rng.random() * odds[-1])
        total += move(words, labels[row], 1)


def _sweep(sampler: ClusterSampler, labels: np.ndarray, betas: np.ndarray) -> None:
    """With the counting that comes before it."""
    prior = prior_of(sampler.family.kind, sampler.family.unconstrained(1, 0, 0.5))
    seating = sampler.seat(labels.astype(np.int32))
    sampler.sweep(np.uint64(1), sampler.model._replace(betas=betas), prior, seating)


def sweeps(data: Path) -> None:
    """From the 30 classes, with the largest cut up to make 40 clusters."""
    counts, truth, *_ = load_split(data / "tdt2")
    counts = sparse.csr_array(counts, dtype=int)
    truth = np.unique(truth, return_inverse=True)[1]
    truth = np.where((truth < 10) & (np.arange(len(truth)) % 2 == 0), truth + 30, truth)
    betas = np.array([1e4, 3e3, 450])
    entrants = {}
    for prior, copies in ("dirichlet", 1), ("uniform", 1), ("uniform", 10):
        rows = sparse.vstack([counts] * copies, "csr")
        labels = np.tile(truth, copies)
        given = LIKELIHOODS["minimal-path"], FAMILIES[prior], compacted(rows)[0]
        sampler = ClusterSampler(*given, neighbours=np.empty((0, 0)))
        entrants[f"{prior} × {copies}"] = partial(_sweep, sampler, labels, betas)
    held = ((counts > 0).T @ np.eye(41, dtype=int)[truth]).astype(int)
    times = race(
        5, numpy=lambda: _numpy_sweep(counts, truth.copy(), held.copy(), betas, 1.0), **entrants
    )
    for name, time in times.items():
        print(f"{name}: {1e3 * time:.0f} ms, {times['numpy'] / time:.1f} × NumPy's rate")


def draws(_: Path) -> None:
    for size, number in (10**6, 1), (10**5, 1000):
        sample = partial(jc.UniformProcess(2.0, size).sample, jax.random.key(0), (number,))
        time = seconds(lambda sample=sample: sample().block_until_ready())
        print(f"{number} of {size:,} items: {time:.1f} s with compilation")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    parts = quality, planted, wide, priors, sweeps, draws
    run_parts(__doc__, {part.__name__: part for part in parts})
