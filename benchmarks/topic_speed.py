"""Time and memory of the collapsed topic samplers, beside tomotopy. Needs Linux."""

import json
import os
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from common import in_new_process, parser, race, seconds
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from topic_peers import chances, hdp, hdp_chances, lda, load_halves, perplexity, read

import jaxcount as jc

SWEEPS = 30
published = partial(jc.TopicModel, smoothing=0.05)


def _one_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def _settled(counts: sparse.csr_array, process: str, **settings: int) -> jc.TopicModel:
    model = published(process, num_sweeps=60, random_state=0, **settings).fit(counts)
    return model.set_params(warm_start=True, num_sweeps=SWEEPS)


def sweeps(data: Path) -> dict[str, object]:
    """Whole calls of `fit`, with their parameter steps, traces and averages."""
    _one_core()
    counts = read(data / "tdt2" / "topic-speed.mtx.gz")
    ours = {"bnbp": _settled(counts, "bnbp", initial_topics=120)}
    ours["gnbp"] = _settled(counts, "gnbp", initial_topics=105)
    peer = hdp(counts, initial_k=105, eta=0.05, alpha=1, gamma=1)
    peer.train(60, workers=1)
    fixed = lda(counts, k=min(model.n_topics_ for model in ours.values()), eta=0.05)
    fixed.train(60, workers=1)
    entrants = {name: partial(model.fit, counts) for name, model in ours.items()}
    peers = {"hdp": peer, "lda": fixed}
    times = race(
        5, **entrants, **{k: partial(x.train, SWEEPS, workers=1) for k, x in peers.items()}
    )
    topics = {name: model.n_topics_ for name, model in ours.items()} | {
        "hdp": peer.live_k,
        "lda": fixed.k,
    }
    return {
        name: f"{time / SWEEPS / counts.sum() * 1e9:.0f} ns a token, "
        f"{times['hdp'] / time:.2f} × the HDP's rate, {topics[name]} topics"
        for name, time in times.items()
    }


def chains(data: Path) -> dict[str, object]:
    counts = read(data / "tdt2" / "topic-speed.mtx.gz")
    one, two = (_settled(counts, "bnbp", initial_topics=120, num_chains=n) for n in (1, 2))
    times = race(5, one=partial(one.fit, counts), two=partial(two.fit, counts))
    return {"two chains": f"{times['two'] / times['one']:.2f} × the time of one"}


def tokens(data: Path) -> dict[str, object]:
    counts = read(data / "nips12" / "counts.mtx.gz")
    model = published(num_sweeps=SWEEPS, initial_topics=120, random_state=0)
    times = race(5, tenth=partial(model.fit, counts[::10]), whole=partial(model.fit, counts))
    ratio = counts.sum() / counts[::10].sum()
    return {f"{ratio:.1f} × the tokens": f"{times['whole'] / times['tenth']:.1f} × the time"}


def memory(data: Path) -> dict[str, object]:
    counts = read(data / "nips12" / "counts.mtx.gz")
    return {"topics": published(num_sweeps=SWEEPS, random_state=0).fit(counts).n_topics_}


def transform(data: Path) -> dict[str, object]:
    _one_core()
    counts = read(data / "tdt2" / "topic-speed.mtx.gz")
    ours = _settled(counts, "bnbp", initial_topics=120)
    peer = LatentDirichletAllocation(ours.n_topics_, max_iter=3, random_state=0).fit(counts)
    times = race(5, ours=partial(ours.transform, counts), lda=partial(peer.transform, counts))
    return {"transform": f"{times['ours']:.1f} s, {times['lda'] / times['ours']:.1f} × LDA's rate"}


def progress(data: Path) -> dict[str, object]:
    """Cold, on one core. Each side averages the second half of its draws."""
    _one_core()
    train, heldout = load_halves(data, "nips12")
    result = {}
    for total in (20, 60):
        model = published(num_sweeps=total, random_state=0)
        time = seconds(partial(model.fit, train))
        score = perplexity(chances(model.document_topics_, model.components_, heldout), heldout)
        result[f"bnbp, {total} sweeps"] = f"{score:.0f} in {time:.1f} s"
    peer = hdp(train, initial_k=300, eta=0.05, alpha=30, gamma=10, optim_interval=0)
    draws = []
    time = 0.0
    for total in range(10, 61, 10):
        start = perf_counter()
        peer.train(10, workers=1)
        time += perf_counter() - start
        draws.append(hdp_chances(peer, heldout))
        if total in (20, 60):
            score = perplexity(np.mean(draws[len(draws) // 2 :], 0), heldout)
            result[f"hdp, {total} sweeps"] = f"{score:.0f} in {time:.1f} s"
    return result


def main() -> None:
    parts = {part.__name__: part for part in (sweeps, chains, tokens, memory, transform, progress)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts)
    options.add_argument("--once", choices=parts, help="one measurement, for this script")
    arguments = options.parse_args()
    if arguments.once:
        print(json.dumps(parts[arguments.once](arguments.data)))
        return
    for name in [arguments.only] if arguments.only else parts:
        result = in_new_process(__file__, arguments.data, "--once", name)
        print(name, *(f"  {key}: {value}" for key, value in result.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
