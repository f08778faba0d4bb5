"""Tables with known changes, in the designs that people run.

A source gives rows without any true difference. Every change, batch, response and loss of depth is
then planted by binomial thinning, which keeps a real table's own noise.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from tables import load_table

Source = Callable[[Generator, int], np.ndarray]

NUM_FEATURES = 1_000


class Rows(NamedTuple):
    """Rows before any change is planted."""

    counts: np.ndarray
    design: pd.DataFrame  # ``group``, and perhaps ``batch`` or ``subject``


def yeast(data: Path) -> list[np.ndarray]:
    """The good wild-type replicates, and the good mutant ones."""
    table = pd.read_csv(data / "yeast/counts.tsv.gz", sep="\t", index_col=0).T
    bad = [line.split("_MID")[0] for line in (data / "yeast/exclude.txt").read_text().split()]
    table = table[~table.index.str.split("_MID").str[0].isin(bad)]
    return [table[table.index.str.startswith("WT") == wild].to_numpy() for wild in (True, False)]


@cache
def _table(data: Path, name: str) -> np.ndarray:
    return yeast(data)[1] if name == "yeast" else load_table(data, name).matrix.toarray()


def _real(data: Path, name: str, rng: Generator, num_rows: int) -> np.ndarray:
    """Random rows. Of ``yeast`` they are mutants, with a sample of the genes."""
    table = _table(data, name)
    if name == "yeast":
        table = table[:, rng.choice(table.shape[1], NUM_FEATURES, replace=False)]
    return table[rng.choice(len(table), num_rows, replace=False)]


def _simulated(rng: Generator, num_rows: int) -> np.ndarray:
    means = rng.lognormal(4, 1.8, NUM_FEATURES)
    r = rng.lognormal(0, 0.6, NUM_FEATURES) / (0.12 + 1 / means)
    return rng.negative_binomial(r, r / (r + means * rng.lognormal(0, 0.3, (num_rows, 1))))


def sources(data: Path) -> dict[str, Source]:
    real = {name: partial(_real, data, name) for name in ("yeast", "otu")}
    return {"simulated": _simulated} | real


def planted(
    rng: Generator, rows: Rows, share: float, *, one_way: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The counts, with 1.5- to 16-fold changes in a share of the common features; and each log₂."""
    common = np.flatnonzero((rows.counts > 0).mean(0) >= 0.25)
    chosen = rng.choice(common, round(share * len(common)), replace=False)
    truth = np.zeros(rows.counts.shape[1])
    signs = 1 if one_way else rng.choice([-1, 1], len(chosen))
    truth[chosen] = signs * rng.uniform(np.log2(1.5), 4, len(chosen))
    kept = 2 ** np.minimum(0, np.outer(2 * rows.design.group - 1, truth))
    return rng.binomial(rows.counts, kept), truth


def halves(size: int) -> pd.DataFrame:
    return pd.DataFrame({"group": np.repeat([0, 1], size)})


def _plain(source: Source, rng: Generator, size: int = 20) -> Rows:
    return Rows(source(rng, 2 * size), halves(size))


def _unequal_spread(source: Source, rng: Generator) -> Rows:
    """Both groups keep a quarter, but in one each count has a share of its own."""
    counts = source(rng, 40)
    kept = np.full(counts.shape, 0.25)
    kept[20:] = rng.beta(0.5, 1.5, kept[20:].shape)
    return Rows(rng.binomial(counts, kept), halves(20))


def _unequal_depth(source: Source, rng: Generator) -> Rows:
    return Rows(rng.binomial(source(rng, 40), np.repeat([1, 0.1], 20)[:, None]), halves(20))


def _batches(source: Source, rng: Generator) -> Rows:
    """Three batches with the codes 1, 2 and 3, which the groups share unevenly."""
    counts = source(rng, 36)
    batch = np.repeat([0, 1, 2, 0, 1, 2], [5, 10, 3, 7, 2, 9])
    kept = rng.uniform(0.2, 1, (3, counts.shape[1]))[batch]
    return Rows(rng.binomial(counts, kept), halves(18).assign(batch=batch + 1))


def _between_subjects(source: Source, rng: Generator) -> Rows:
    """Six subjects in each group. Each is one row of the source, divided unevenly into three."""
    counts = source(rng, 12)
    parts = rng.multinomial(counts, rng.dirichlet([5, 5, 5], counts.shape))
    return Rows(parts.swapaxes(1, 2).reshape(36, -1), halves(18).assign(subject=np.arange(36) // 3))


def _within_subjects(source: Source, rng: Generator) -> Rows:
    """Eight subjects with two rows in each group, and with levels and responses of their own."""
    counts = source(rng, 32)
    design = halves(16).assign(subject=np.arange(32) % 8)
    levels = rng.uniform(0.2, 1, (8, counts.shape[1]))[design.subject]
    responses = rng.uniform(0.2, 1, (16, counts.shape[1]))[design.subject + 8 * design.group]
    return Rows(rng.binomial(counts, levels * responses), design)


class Case(NamedTuple):
    rows: Callable[[Source, Generator], Rows]
    share: float = 0.1
    one_way: bool = False


CASES = {
    "30% up": Case(_plain, 0.3, one_way=True),
    "unequal spread": Case(_unequal_spread),
    "unequal depth": Case(_unequal_depth),
    "batches": Case(_batches),
    "between subjects": Case(_between_subjects),
    "within subjects": Case(_within_subjects),
    **{f"{size} a group": Case(partial(_plain, size=size)) for size in (3, 20)},
}
