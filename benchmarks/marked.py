"""The marked GNBP on real tables: held-out rows, simulated rows, time, and predicted power."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from common import run_parts
from planted_changes import yeast
from scipy import sparse, special
from tables import load_table

import jaxcount as jc

NUM_STUDIES = 40
PILOT_ROWS = 30
POWER_CASES = {
    "turnbaugh": ([30, 60, 120], [2.0, 3.0]),
    "yeast": ([3, 4, 6], [0.5, 1.0]),
}


def held_out(data: Path) -> pd.DataFrame:
    """The gain over the GNBP on a random fifth of the rows. Both infer a discount."""
    results = {}
    for name in "otu", "bci", "turnbaugh", "20news-0":
        counts = load_table(data, name)
        is_held = np.random.default_rng(0).permutation(len(counts)) % 5 == 0
        marked, plain = (jc.fit(counts[~is_held], x, discount="infer") for x in ("mgnbp", "gnbp"))
        gains = marked.log_predictive(counts[is_held]) - plain.log_predictive(counts[is_held])
        summary = marked.summary(rows=True)
        results[name] = {
            "gain": gains.mean(),
            "error": gains.std(ddof=1) / np.sqrt(len(gains)),
            "shape": summary["mean"]["shape"],
            "discount": summary["mean"]["discount"],
            "largest r_hat": summary.r_hat.max(),
        }
    return pd.DataFrame(results).T


def _statistics(matrix: sparse.csr_array) -> dict[str, float]:
    dense = matrix.toarray()
    shannon = special.entr(dense / dense.sum(1, keepdims=True)).sum(1)
    common = np.sqrt(dense / dense.sum(1, keepdims=True))[:, np.argsort(-dense.sum(0))[:50]]
    return {
        "singletons": (dense.sum(0) == 1).sum(),
        "counts of 1": (dense == 1).sum(),
        "non-zeros": matrix.nnz,
        "features": dense.any(0).sum(),
        "mean Shannon": shannon.mean(),
        "sd of Shannon": shannon.std(),
        "largest count": dense.max(),
        "rms correlation": np.sqrt((np.corrcoef(common.T)[np.triu_indices(50, 1)] ** 2).mean()),
    }


def simulated_rows(data: Path) -> pd.DataFrame:
    """Means over ten studies at the real depths. The checks of free replicas are printed."""
    results = {}
    for name in "otu", "turnbaugh":
        counts = load_table(data, name)
        results[name, "real"] = _statistics(counts.matrix)
        for process in "mgnbp", "gnbp":
            posterior = jc.fit(counts, process, discount="infer")
            depths = counts.matrix.sum(1)
            studies = [
                posterior.sample_rows(len(counts), depths=depths, random_state=i) for i in range(10)
            ]
            results[name, process] = pd.DataFrame([_statistics(x.matrix) for x in studies]).mean()
            checks = posterior.check().summary()
            print(f"{name}, {process}: the checks that fail\n{checks[checks.miss > 0].to_string()}")
    return pd.DataFrame(results).T


def times(data: Path) -> pd.DataFrame:
    """Default fits, each after a first that loads the compiled loops."""
    otu = load_table(data, "otu").matrix
    tables = {"otu": otu, "4 copies side by side": sparse.hstack([otu] * 4)}
    results = {}
    for name, matrix in tables.items():
        results[name] = {"non-zeros": matrix.nnz}
        for process in "gnbp", "mgnbp":
            jc.fit(otu[:20], process, discount="infer")
            start = time.perf_counter()
            jc.fit(matrix, process, discount="infer")
            results[name][process] = time.perf_counter() - start
    return pd.DataFrame(results).T.eval("ratio = mgnbp / gnbp")


def _planted_power(
    rng: np.random.Generator, rows: np.ndarray, common: np.ndarray, size: int, change: float
) -> tuple[float, float]:
    """The power and the share of false calls, with changes planted in real rows by thinning."""
    groups = np.repeat([0, 1], size)
    truth = np.zeros(rows.shape[1])
    changed = rng.choice(common, round(0.1 * len(common)), replace=False)
    truth[changed] = rng.choice([-1, 1], len(changed))
    kept = 2 ** np.minimum(0, change * np.outer(2 * groups - 1, truth))
    counts = rng.binomial(rng.choice(rows, 2 * size, replace=False), kept)
    calls = jc.feature_effects(counts, groups, groups=[0, 1]).query("q_value <= 0.05")
    num_right = (np.sign(calls.statistic) == truth[calls.index]).sum()
    return num_right / len(changed), (len(calls) - num_right) / max(len(calls), 1)


def power(data: Path) -> pd.DataFrame:
    """Predicted from a random pilot, and found in the other rows."""
    wild, mutant = yeast(data)
    tables = {
        "turnbaugh": load_table(data, "turnbaugh").matrix.toarray(),
        "yeast, wild type": wild,
        "yeast, mutant": mutant,
    }
    results = {}
    for name, table in tables.items():
        sizes, changes = POWER_CASES[name.partition(",")[0]]
        for seed in range(2):
            rng = np.random.default_rng(seed)
            pilot, others = np.split(rng.permutation(table), [PILOT_ROWS])
            start = time.perf_counter()
            plan = jc.power(pilot, num_rows=sizes, log2_fold_change=changes)
            print(f"{name}: planned in {time.perf_counter() - start:.0f} s", flush=True)
            common = np.flatnonzero((pilot > 0).mean(0) >= 0.25)
            for size, row in plan.iterrows():
                case = rng, others, common, size, row.log2_fold_change
                found = np.mean([_planted_power(*case) for _ in range(NUM_STUDIES)], 0)
                results[name, seed, row.log2_fold_change, size] = {
                    "predicted": row.power,
                    "error": row.power_error,
                    "found": found[0],
                    "predicted FDR": row.false_discovery_rate,
                    "found FDR": found[1],
                }
    return pd.DataFrame(results).T.rename_axis(["table", "pilot", "change", "rows"])


def _printed(part: Callable[[Path], pd.DataFrame]) -> Callable[[Path], None]:
    return lambda data: print(f"{part.__doc__}\n{part(data).round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Rows with no counts")
    parts = held_out, simulated_rows, times, power
    run_parts(__doc__, {part.__name__: _printed(part) for part in parts})
