"""The default classifier on six test sets, and its calibration, novelty and `partial_fit`."""

from pathlib import Path

import numpy as np
from common import Split, run_parts
from corpora import CORPORA, load_corpus, svm
from scipy import sparse
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import MultinomialNB

import jaxcount as jc
from jaxcount.classification.calibration import Calibration

SEEDS = range(5)


def accuracy(data: Path) -> None:
    for name in CORPORA:
        split = load_corpus(data, name)
        results = []
        for seed in SEEDS:
            model = jc.NaiveBayes(random_state=seed).fit(*split[:2])
            loss = log_loss(split.test_labels, model.predict_proba(split.test))
            results.append((100 * model.score(*split[2:]), loss))
        right, losses = np.transpose(results)
        # A peer's vocabulary is that of training. Words that only the test rows have are dropped.
        known = np.unique(split.train.indices)
        peers = [
            100
            * peer.fit(split.train[:, known], split.train_labels).score(
                split.test[:, known], split.test_labels
            )
            for peer in (svm(), MultinomialNB())
        ]
        print(
            f"{name:7} accuracy {right.mean():.2f} ({right.min():.2f} to {right.max():.2f})  "
            f"log loss {losses.mean():.3f} (at most {losses.max():.3f})  "
            f"SVM {peers[0]:.2f}  MultinomialNB {peers[1]:.2f}",
            flush=True,
        )


def calibration(data: Path) -> None:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for name in ("20news", "tdt2"):
        rows, labels = load_corpus(data, name)[:2]
        for refine in (True, False):
            model = jc.NaiveBayes(refine=refine, random_state=0)
            chances = cross_val_predict(model, rows, labels, cv=folds, method="predict_proba")
            correct = np.unique(labels)[chances.argmax(1)] == labels
            error = Calibration.of(chances.max(1), correct).error
            print(f"{name:7} refine={refine}: calibration error {error:.4f}", flush=True)


def thinned(rows: sparse.csr_matrix, rng: np.random.Generator) -> sparse.csr_matrix:
    """Each row keeps from 3% to all of its tokens."""
    result = rows.copy()
    chances = 0.03 ** rng.random(rows.shape[0])
    result.data[:] = rng.binomial(rows.data.astype(int), np.repeat(chances, np.diff(rows.indptr)))
    result.eliminate_zeros()
    return result


def novelty(data: Path) -> None:
    split = load_corpus(data, "tdt2")
    rng = np.random.default_rng(0)
    areas = []
    tests = {"whole rows": split.test, "mixed lengths": thinned(split.test, rng)}
    for absent in rng.permutation(np.unique(split.train_labels)).reshape(-1, 5):
        kept = ~np.isin(split.train_labels, absent)
        novel = np.isin(split.test_labels, absent)
        train = split.train[kept], split.train_labels[kept]
        model = jc.NaiveBayes(random_state=0).fit(*train)
        peer = svm().fit(*train)
        scores = [
            (model.novelty_score(x), -peer.decision_function(x).max(1)) for x in tests.values()
        ]
        areas.append([[roc_auc_score(novel, score) for score in pair] for pair in scores])
    for name, (ours, theirs) in zip(tests, np.mean(areas, 0), strict=True):
        print(f"tdt2    novelty, {name}: area {ours:.3f}  SVM {theirs:.3f}", flush=True)


def in_batches(split: Split, order: np.ndarray) -> float:
    model = jc.NaiveBayes(random_state=0)
    for batch in np.array_split(order, 20):
        model.partial_fit(split.train[batch], split.train_labels[batch])
    return 100 * model.score(*split[2:])


def batches(data: Path) -> None:
    for name in ("20news", "tdt2", "cnae9"):
        split = load_corpus(data, name)
        whole = 100 * jc.NaiveBayes(random_state=0).fit(*split[:2]).score(*split[2:])
        shuffled = in_batches(split, np.random.default_rng(0).permutation(split.train.shape[0]))
        by_class = in_batches(split, np.argsort(split.train_labels))
        print(
            f"{name:7} one fit {whole:.2f}  20 batches: shuffled {shuffled:.2f}, "
            f"class by class {by_class:.2f}",
            flush=True,
        )


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, calibration, novelty, batches)}
    run_parts(__doc__, parts)


if __name__ == "__main__":
    main()
