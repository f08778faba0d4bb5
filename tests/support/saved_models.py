"""Small models of every kind. Run this file to write them in the current format.

The files of earlier formats stay in `saved`, and must go on opening. So must those of the current
one once it is released.
"""

import json
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from shutil import rmtree
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import jaxcount as jc
from jaxcount.storage import checkpoints
from jaxcount.storage.archive import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "saved"
TEXTS = ["a late goal goal", "the goal of the match", "a close vote", "the vote on the law"] * 3
LABELS = ["sport", "sport", "news", "news"] * 3
NEW_TEXTS = ["the referee denied a goal", "a vote vote", ""]
COUNTS, NEW = map(jc.TextCounter().transform, (TEXTS, NEW_TEXTS))

PUBLISHED = {"vocabulary": "infinite", "refine": False, "class_prior": "uniform"}


def _table(num_rows, names):
    """Three groups of rows, with zeros and a few large counts, and no random generator."""
    row, column = np.indices((num_rows, len(names)))
    counts = (row * row + 3 * column + row * column) % 5 * (column % 3 == row % 3)
    counts += (7 * row + column * column) % 11 == 0
    counts[1, 1] = 20
    counts[2, 5] = 90
    return jc.Counts(counts, column_names=names, labels=np.arange(num_rows) % 3)


TABLE = _table(15, list("abcdefghijklmn"))
QUERY = _table(4, list("xbcaefgyijk"))


def _classifier(*arguments, **settings):
    return lambda **x: jc.NaiveBayes(*arguments, random_state=0, **settings).fit(TABLE, **x)


def _topics(*arguments, **settings):
    settings |= {"num_sweeps": 40, "num_chains": 2, "truncation": 32, "random_state": 0}
    return lambda **x: jc.TopicModel(*arguments, **settings).fit(TABLE, heldout=TABLE, **x)


def _clusters(*arguments, **settings):
    settings |= {"num_sweeps": 80, "num_chains": 2, "random_state": 0}
    return lambda **x: jc.Clustering(*arguments, **settings).fit(TABLE, **x)


PROCESSES = "nbp", "gnbp", "bnbp"
_CHAINS = {"num_chains": 2, "num_warmup": 20, "num_samples": 8}
_PRIORS = {
    "raw": "dirichlet",
    "presence": "pitman-yor",
    "minimal-path": "uniform",
    "multinomial": "generalized",
}
BASIC = {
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
# A name starts with the kind of model.
VARIED = {
    **{
        f"posterior_{process}_{kernel}": partial(jc.fit, TABLE, process, kernel=kernel, **_CHAINS)
        for process in PROCESSES
        for kernel in ("collapsed", "published")
    },
    "posterior_mode": partial(jc.fit, TABLE, method="map"),
    **{
        f"classifier_{process}_{vocabulary}_{rule}": _classifier(
            process, vocabulary=vocabulary, refine=rule == "refined", num_samples=2
        )
        for process in PROCESSES
        for vocabulary in ("shared", "infinite", "finite")
        for rule in ("refined", "raw")
    },
    "classifier_collapsed": _classifier(kernel="collapsed", num_chains=2),
    "classifier_mode": _classifier(method="map", hyperpriors=jc.Hyperpriors(mass=(2, 1))),
    **{
        f"topics_{process}_{sampler}": _topics(
            process, sampler=sampler, smoothing="infer" if process == "gnbp" else 0.05
        )
        for process in PROCESSES[1:]
        for sampler in ("collapsed", "blocked")
    },
    **{f"clusters_{name}": _clusters(prior, likelihood=name) for name, prior in _PRIORS.items()},
}
FRAME = pd.DataFrame({"text": TEXTS, "desk": list("xyz") * 4})
TAXA = pd.DataFrame({"taxonomy": [f"k__Bacteria; g__G{x}" for x in TABLE.column_names]})
DESCRIBED = jc.Counts(
    TABLE.matrix, column_names=TABLE.column_names, column_data=TAXA.set_axis(TABLE.column_names)
)
SERIES = np.array([0, 1, 2, 1, 19, 22, np.nan, 25] * 3)
SINCE_FORMAT_2 = {
    "joined": lambda: make_pipeline(
        jc.ColumnCounter("text", categories="desk"),
        jc.FeatureFilter(min_df=4),
        jc.NaiveBayes(random_state=0),
    ).fit(FRAME, LABELS),
    "discounted": partial(jc.fit, TABLE, discount="infer", **_CHAINS),
    "described": lambda: jc.TopicModel(num_sweeps=40, random_state=0).fit(DESCRIBED),
    "regimes": lambda **x: jc.HiddenMarkovModel(
        num_sweeps=60, thinning=10, num_chains=2, random_state=0
    ).fit(SERIES, [14, 10], **x),
}
SINCE_FORMAT_3 = {"marked": partial(jc.fit, TABLE, "mgnbp", discount="infer", **_CHAINS)}
FITS = BASIC | VARIED | SINCE_FORMAT_2 | SINCE_FORMAT_3
FIRST_FORMAT = {name: 2 if name in SINCE_FORMAT_2 else 1 for name in FITS}
FIRST_FORMAT |= dict.fromkeys(SINCE_FORMAT_3, 3)

# For each run that has checkpoints, the calls of `progress` at which they were taken. The last of
# a run in `VARIED` is that of the finished run.
STOPS = {
    **dict.fromkeys(["posterior", "classifier", "topics", "clusters"], (1,)),
    **{name: (1, 2) for name in VARIED if name.startswith("posterior") and "mode" not in name},
    **dict.fromkeys(["classifier_bnbp_shared_raw", "classifier_collapsed"], (1, 2)),
    **{name: (1, 3, 4) for name in VARIED if name.startswith("topics")},
    **dict.fromkeys(["clusters_raw", "clusters_multinomial"], (5, 12, 16)),
    "regimes": (1, 5),
    "marked": (1,),
}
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
    "joined": lambda x: [x.predict_proba(FRAME[:4])],
    "discounted": lambda x: [x.log_predictive(TABLE[:3]), x.samples["discount"]],
    "marked": lambda x: [x.samples["shape"], x.samples["discount"], x.samples["probs"][..., 0]],
    "described": lambda x: [x.transform(QUERY), x.descriptions_.str.len()],
    "regimes": lambda x: [x.score(SERIES), x.predict_proba(SERIES[:6]), x.forecast(2), x.transmat_],
    "counts": lambda x: [x.matrix.toarray()],
}
VARIED_ANSWERS = {
    "posterior": lambda x: [draws[..., :2] for draws in x.samples.values()],
    "classifier": lambda x: [
        x.predict_joint_log_proba(QUERY),
        x.novelty_score(QUERY),
        x.explain(QUERY).contribution,
        x.samples_["mass"],
    ],
    "topics": lambda x: [
        x.transform(QUERY)[:, :3],
        x.components_[:3],
        x.document_topics_[:, :3],
        x.trace_.log_likelihood,
        x.heldout_perplexity_,
    ],
    "clusters": lambda x: [
        x.membership_proba(QUERY, allow_new=True),
        x.draws_[:, -1],
        x.trace_.log_joint,
    ],
}


def answers(name, model):
    ask = ANSWERS.get(name) or VARIED_ANSWERS[name.partition("_")[0]]
    return np.concatenate([np.ravel(part) for part in ask(model)])


# What a model must answer from a file without its training data, where that differs from the above.
PREDICTIONS = {
    "classifier": lambda x: [
        x.predict_joint_log_proba(QUERY),
        x.novelty_score(QUERY),
        x.predict(QUERY, false_alarm_rate=0.3, unknown_label=-1),
        x.explain(QUERY).contribution,
        x.overlap(QUERY),
    ],
    "topics": lambda x: [x.transform(QUERY)[:, :3], x.components_[:3], x.overlap(QUERY)],
    "clusters": lambda x: [
        x.membership_proba(QUERY, allow_new=True),
        x.cut(1).cluster_sizes_,
        x.overlap(QUERY),
    ],
}
# The models of which `saved` also has such a file, from format 3 on.
LEAN = (
    *("posterior", "pipeline", "described", "regimes", "topics_gnbp_collapsed", "clusters_raw"),
    *("classifier_gnbp_shared_refined", "classifier_bnbp_infinite_raw"),
)


def predictions(name, model):
    if name == "topics":
        return model.transform(NEW)
    if name == "clusters":
        return model.membership_proba(NEW)
    kind = name.partition("_")[0]
    if name not in VARIED or kind not in PREDICTIONS:
        return answers(name, model)
    return np.concatenate([np.ravel(part) for part in PREDICTIONS[kind](model)])


def checkpoint_name(name, stop):
    return f"{name}.checkpoint" if name in BASIC else f"{name}-{stop}.checkpoint"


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
    checkpoints._LEAST_SECONDS = checkpoints._WORK_PER_WRITE = 0
    folder = FOLDER / f"format-{FORMAT_VERSION}"
    rmtree(folder, ignore_errors=True)
    folder.mkdir()
    expected = {}
    for name, fit in FITS.items():
        model = fit()
        jc.save(model, folder / f"{name}.jaxcount", keep_training_data=True)
        expected[name] = answers(name, model)
        if name in LEAN:
            jc.save(model, folder / f"{name}-lean.jaxcount")
            expected[f"{name}-lean"] = predictions(name, model)
    expected = {name: [float(f"{x:.9g}") for x in found] for name, found in expected.items()}
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
    for name, stops in STOPS.items():
        for stop in stops:
            with suppress(KeyboardInterrupt):
                path = folder / checkpoint_name(name, stop)
                finishes = name in VARIED and stop == stops[-1]
                FITS[name](checkpoint=path, progress=None if finishes else stop_at(stop))
            _compress(path)
