"""Held-out perplexity: on the JACM abstracts as published, and beside two peers."""

from functools import partial
from pathlib import Path

import numpy as np
from common import run_parts
from sklearn.decomposition import LatentDirichletAllocation
from topic_peers import Halves, chances, hdp, hdp_chances, load_halves, perplexity

import jaxcount as jc

CORPORA = ("jacm", "kos")


def published(data: Path) -> None:
    train, heldout = load_halves(data, "jacm")
    settings = {"num_sweeps": 2500, "num_warmup": 1000, "random_state": 0}
    for process in ("bnbp", "gnbp"):
        for smoothing in (0.25, 0.05, 0.01):
            model = jc.TopicModel(process, smoothing=smoothing, **settings)
            trace = model.fit(train, heldout=heldout).trace_
            print(
                f"{process} {smoothing}: perplexity {model.heldout_perplexity_:.1f}, "
                f"{trace.num_topics[~trace.warmup].mean():.0f} topics",
                flush=True,
            )


def _hdp(halves: Halves, **settings: float) -> str:
    """500 sweeps, of which every tenth in the second half is averaged."""
    model = hdp(halves[0], **settings)
    draws = []
    model.train(250, workers=1)
    for _ in range(25):
        model.train(10, workers=1)
        draws.append(hdp_chances(model, halves[1]))
    last, mean = (perplexity(x, halves[1]) for x in (draws[-1], np.mean(draws, 0)))
    return f"last draw {last:.1f}, over draws {mean:.1f}, {model.live_k} topics"


def _lda(halves: Halves, number: int, **settings: float) -> str:
    model = LatentDirichletAllocation(number, random_state=0, **settings)
    by_row = model.fit_transform(halves[0])
    return f"{perplexity(chances(by_row, model.components_, halves[1]), halves[1]):.1f}"


def peers(data: Path, name: str) -> None:
    train, heldout = halves = load_halves(data, name)
    show = partial(print, name, flush=True)
    model = jc.TopicModel(smoothing=0.05, random_state=0).fit(train, heldout=heldout)
    means = perplexity(chances(model.document_topics_, model.components_, heldout), heldout)
    number = model.n_topics_
    show(f"mean topics {means:.1f}, over draws {model.heldout_perplexity_:.1f}, {number} topics")
    default = jc.TopicModel(random_state=0).fit(train, heldout=heldout)
    show(f"the default: over draws {default.heldout_perplexity_:.1f}, {default.n_topics_} topics")
    fair = {"initial_k": number, "eta": 0.05, "gamma": 10}
    show("HDP, alpha fixed:", _hdp(halves, alpha=30, optim_interval=0, **fair))
    tuned = {"topic_word_prior": 0.05, "doc_topic_prior": 0.1, "max_iter": 30}
    show("LDA, our smoothing:", _lda(halves, number, **tuned))


def main() -> None:
    parts = {"published": published}
    parts |= {name: partial(peers, name=name) for name in CORPORA}
    run_parts(__doc__, parts)


if __name__ == "__main__":
    main()
