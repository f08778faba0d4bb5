"""Accuracy against the number of training rows, on random splits of 20 Newsgroups and TDT2."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import load_split, parser
from corpora import svm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy import sparse
from sklearn.naive_bayes import ComplementNB, MultinomialNB

import jaxcount as jc

# Rows of each class, or a share of them.
SIZES = {"5": 5, "10": 10, "25": 25, "20%": 0.2, "40%": 0.4, "60%": 0.6, "80%": 0.8}
PROCESSES = ("gnbp", "bnbp", "nbp")


def models() -> dict[str, Any]:
    published = {
        f"{process.upper()} {vocabulary}": jc.NaiveBayes(
            process, vocabulary=vocabulary, refine=False, class_prior="uniform", random_state=0
        )
        for process, vocabulary in product(PROCESSES, ("infinite", "finite"))
    }
    peers = {"MultinomialNB": MultinomialNB(), "ComplementNB": ComplementNB(), "SVM": svm()}
    return {"default": jc.NaiveBayes(random_state=0), **published, **peers}


def curves(folder: Path, repeats: int) -> pd.DataFrame:
    split = load_split(folder)
    rows = sparse.vstack([split.train, split.test])
    labels = pd.Series(np.concatenate([split.train_labels, split.test_labels]))
    table = pd.DataFrame(0.0, list(models()), list(SIZES))
    table.attrs["rows"] = {}
    for (title, size), seed in product(SIZES.items(), range(repeats)):
        ranks = labels.sample(frac=1, random_state=seed).groupby(labels).cumcount().sort_index()
        wanted = size if size >= 1 else size * labels.map(labels.value_counts())
        train = np.flatnonzero(ranks < wanted)
        test = np.flatnonzero(ranks >= wanted)
        table.attrs["rows"][title] = len(train) / labels.nunique()
        for name, model in models().items():
            score = model.fit(rows[train], labels[train]).score(rows[test], labels[test])
            table.loc[name, title] += 100 * score / repeats
    return table


def draw(tables: dict[str, pd.DataFrame], path: Path) -> None:
    figure = Figure((11, 4.2), layout="constrained")
    colours = ["black", *np.repeat(["C0", "C1", "C2"], 2), "C7", "C4", "C3"]
    for ax, (name, table) in zip(figure.subplots(1, 2), tables.items(), strict=True):
        for (model, line), colour in zip(table.iterrows(), colours, strict=True):
            style = "--" if model.endswith(" finite") else "-"
            width = 1 + (model == "default")
            ax.plot(table.attrs["rows"].values(), line, style, c=colour, label=model, lw=width)
        ax.set(title=name, xlabel="mean training rows in a class", ylabel="accuracy, %")
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right")
    figure.savefig(path, dpi=100)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--repeats", type=int, default=3)
    options.add_argument("--picture", type=Path, help="a file to draw the curves in")
    arguments = options.parse_args()
    tables = {}
    for name, title in (("20news", "20 Newsgroups"), ("tdt2", "TDT2")):
        tables[title] = curves(arguments.data / name, arguments.repeats)
        print(title, tables[title].round(1).to_string(), sep="\n", flush=True)
    if arguments.picture:
        draw(tables, arguments.picture)


if __name__ == "__main__":
    main()
