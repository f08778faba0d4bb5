"""Clustering: agreement with labels, the published comparison of priors, and speed."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import load_split, race, run_parts, seconds
from scipy import sparse
from scipy.special import gammaln
from sklearn.cluster import KMeans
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
            model = jc.Clustering(random_state=0, **settings)
            time = seconds(partial(model.fit, counts))
            joint = model.trace_.log_joint[~model.trace_.warmup].mean()
            found = f"{model.n_clusters_} clusters, log joint {joint:.0f}, {time:.1f} s"
            print(name, settings, _agreement(truth, model.labels_), found, flush=True)


def priors(data: Path) -> None:
    counts = sum(load_halves(data, "kos"))
    rows = np.random.default_rng(0).permutation(counts.shape[0])
    train = counts[rows[:1000]]
    test = counts[rows[1000:1200]]
    for theta in (0.25, 1, 5, 20):
        for prior in ("uniform", "dirichlet"):
            model = jc.Clustering(
                prior, concentration=theta, coarseness=1, num_chains=2, random_state=0
            )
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
    run_parts(__doc__, {part.__name__: part for part in (quality, priors, sweeps, draws)})
