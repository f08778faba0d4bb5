"""Carrying labels to other rows: further genes, a new cell type, a weak signal, and a mixture."""

from itertools import product
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd
from common import load_split, run_parts
from corpora import load_corpus
from numpyro.distributions import Categorical, Dirichlet, MixtureSameFamily
from numpyro.infer import MCMC, NUTS
from scipy.stats import entropy
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from tables import load_survey

import jaxcount as jc

SEEDS = range(5)
B_CELLS = 1


def panel(data: Path) -> None:
    train, labels, test, truth = load_corpus(data, "pbmc")

    def first(rows: np.ndarray, number: int) -> jc.Counts:
        return jc.Counts(rows[:, :number], column_names=[f"gene{i}" for i in range(number)])

    for process, vocabulary in product(("gnbp", "bnbp", "nbp"), ("shared", "infinite", "finite")):
        model = jc.NaiveBayes(process, vocabulary=vocabulary, random_state=0)
        model.fit(first(train, 600), labels)
        print(
            process, vocabulary, *(f"{model.score(first(test, n), truth):.1%}" for n in (600, 765))
        )


def unknown(data: Path) -> None:
    train, labels, test, truth = load_corpus(data, "pbmc")
    for left_out in np.unique(labels):
        kept = labels != left_out
        shares = []
        for seed in SEEDS if left_out == B_CELLS else SEEDS[:1]:
            model = jc.NaiveBayes(random_state=seed).fit(train[kept], labels[kept])
            flagged = model.predict(test, false_alarm_rate=0.05, unknown_label=-1) == -1
            shares.append([flagged[truth != left_out].mean(), flagged[truth == left_out].mean()])
        print(f"type {left_out}: known and new cells called unknown", np.round(shares, 3).tolist())


def weak(data: Path) -> None:
    counts = load_survey(data, "otu")
    samples = pd.read_csv(data / "otu" / "samples.tsv", sep="\t", index_col=0)
    labels = samples.DIAGNOSIS.reindex(counts.row_names)
    rows = counts.matrix[labels.notna().to_numpy()]
    labels = labels.dropna()
    losses = []
    for seed in SEEDS:
        folds = StratifiedKFold(5, shuffle=True, random_state=seed)
        model = jc.NaiveBayes(random_state=seed)
        chances = cross_val_predict(model, rows, labels, cv=folds, method="predict_proba")
        losses.append(log_loss(labels, chances))
    print("log loss", np.round(losses, 3), f"class shares {entropy(labels.value_counts()):.3f}")


def mixture(data: Path) -> None:
    train, labels, test, truth = load_split(data / "cnae9")
    classes = np.unique(labels)
    test = test.toarray().astype(int)
    stack = np.stack([train[labels == label].toarray() for label in classes]).astype(int)
    rows = jc.NBP(np.full(9, 30.0), 3.0, stack.shape[1]).predictive(stack, vocabulary="finite")

    def model() -> None:
        weights = numpyro.sample("weights", Dirichlet(np.ones(9)))
        with numpyro.plate("rows", len(test)):
            numpyro.sample("x", MixtureSameFamily(Categorical(weights), rows), obs=test)

    mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=100, progress_bar=False)
    mcmc.run(jax.random.key(0))
    weights = mcmc.get_samples()["weights"].mean(0)
    guesses = classes[(rows.log_prob(test[:, None]) + np.log(weights)).argmax(1)]
    print("weights", weights.round(3), f"accuracy {(guesses == truth).mean():.1%}")


if __name__ == "__main__":
    numpyro.enable_x64()
    run_parts(__doc__, {part.__name__: part for part in (panel, unknown, weak, mixture)})
