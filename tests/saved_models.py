"""One small model of each kind. Run this file to write them for a new format version.

The files of earlier versions stay in `saved`, and must go on opening.
"""

import json
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from sklearn.pipeline import make_pipeline

import jaxcount as jc
from jaxcount.storage.archive import FORMAT_VERSION

FOLDER = Path(__file__).parent / "saved"
TEXTS = ["a late goal goal", "the goal of the match", "a close vote", "the vote on the law"] * 3
LABELS = ["sport", "sport", "news", "news"] * 3
NEW_TEXTS = ["the referee denied a goal", "a vote vote", ""]
COUNTS, NEW = map(jc.TextCounter().transform, (TEXTS, NEW_TEXTS))

PUBLISHED = {"vocabulary": "infinite", "refine": False, "class_prior": "uniform"}
FITS = {
    "posterior": partial(jc.fit, COUNTS, num_chains=1, num_warmup=20, num_samples=8),
    "classifier": lambda **x: jc.NaiveBayes(random_state=0).fit(COUNTS, LABELS, **x),
    "topics": lambda **x: jc.TopicModel(num_sweeps=40, random_state=0).fit(COUNTS, **x),
    "clusters": lambda **x: jc.Clustering(num_sweeps=20, num_chains=2, random_state=0).fit(
        COUNTS, **x
    ),
    "published": lambda: jc.NaiveBayes(random_state=0, **PUBLISHED).fit(COUNTS, LABELS),
    "pipeline": lambda: make_pipeline(
        jc.TextCounter(ngram_range=(1, 2)), jc.NaiveBayes(random_state=0)
    ).fit(TEXTS, LABELS),
    "counts": lambda: COUNTS,
}
RESUMABLE = ["posterior", "classifier", "topics", "clusters"]
ANSWERS = {
    "posterior": lambda x: [x.log_predictive(NEW), x.samples["probs"]],
    "classifier": lambda x: [
        x.predict_proba(NEW),
        x.novelty_score(NEW),
        x.explain(NEW).contribution,
    ],
    "topics": lambda x: [x.transform(NEW), x.components_, x.trace_.log_likelihood],
    "clusters": lambda x: [x.membership_proba(NEW), x.draws_, x.trace_.log_joint],
    "published": lambda x: [x.predict_joint_log_proba(NEW)],
    "pipeline": lambda x: [x.predict_proba(NEW_TEXTS)],
    "counts": lambda x: [x.matrix.toarray()],
}


def answers(kind, model):
    return np.concatenate([np.ravel(part) for part in ANSWERS[kind](model)])


def stop_at(call):
    """A progress callback that interrupts the run."""
    calls = []

    def progress(done, total):
        calls.append(done)
        if len(calls) == call:
            raise KeyboardInterrupt

    return progress


def _compress(path):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    (folder := FOLDER / f"format-{FORMAT_VERSION}").mkdir(parents=True)
    expected = {}
    for kind, fit in FITS.items():
        jc.save(model := fit(), folder / f"{kind}.jaxcount")
        expected[kind] = [float(f"{x:.9g}") for x in answers(kind, model)]
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
    for kind in RESUMABLE:
        with suppress(KeyboardInterrupt):
            FITS[kind](checkpoint=folder / f"{kind}.checkpoint", progress=stop_at(1))
        _compress(folder / f"{kind}.checkpoint")
