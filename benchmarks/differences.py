"""`feature_effects` beside pydeseq2 and Wilcoxon's test, at a 5% false discovery rate."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import in_new_process, run_parts, seconds
from planted_changes import CASES, Rows, halves, planted, sources, yeast
from pydeseq2.dds import DeseqDataSet
from pydeseq2.ds import DeseqStats
from scipy import stats

import jaxcount as jc

RATE = 0.05
SEEDS = range(1000, 1020)  # The constants were chosen with seeds below 100.
NULL_SEEDS = range(2000, 2200)
warnings.simplefilter("ignore")


def results(sign: Any, p_value: Any, q_value: Any, lower: Any, upper: Any) -> pd.DataFrame:
    parts = {"sign": np.sign(sign), "p": p_value, "q": q_value, "lower": lower, "upper": upper}
    return pd.DataFrame({name: np.asarray(x, float) for name, x in parts.items()})


def ours(counts: np.ndarray, design: pd.DataFrame) -> pd.DataFrame:
    others = {"subject": design.get("subject"), "adjust_for": design.get("batch")}
    x = jc.feature_effects(counts, design.group, **others).sort_index()
    return results(x.statistic, x.p_value, x.q_value, x.lower, x.upper)


def deseq(counts: np.ndarray, design: pd.DataFrame, cores: int | None = 1) -> pd.DataFrame:
    """It gets up to ten pairs as a factor. With a column for each of many, a fit takes minutes."""
    about = design.astype(str).rename(str)
    factors = ["batch"] if "batch" in design else []
    if _is_paired(design) and design.subject.nunique() <= 10:
        factors.append("subject")
    data = DeseqDataSet(
        counts=pd.DataFrame(counts, about.index),
        metadata=about,
        design="~" + " + ".join([*factors, "group"]),
        size_factors_fit_type="ratio" if counts.all(0).any() else "poscounts",
        quiet=True,
        n_cpus=cores,
    )
    data.deseq2()
    test = DeseqStats(data, ["group", "1", "0"], quiet=True, n_cpus=cores)
    test.summary()
    x = test.results_df
    ends = x.log2FoldChange - 1.96 * x.lfcSE, x.log2FoldChange + 1.96 * x.lfcSE
    return results(x.stat, x.pvalue, x.padj, *ends)


def wilcoxon(shares: np.ndarray, design: pd.DataFrame) -> pd.DataFrame:
    """The signed-rank test for pairs, and otherwise the rank-sum test. It ignores batches."""
    if _is_paired(design):
        frame = pd.DataFrame(shares, [design.group, design.subject])
        differences = (frame.loc[1] - frame.loc[0]).dropna().to_numpy()
        p_values = stats.wilcoxon(differences, method="approx").pvalue
        sign = np.sign(differences).sum(0)
    else:
        first, second = (shares[design.group == group] for group in (0, 1))
        ranks, p_values = stats.mannwhitneyu(second, first)
        sign = ranks - len(first) * len(second) / 2
    p_values = np.nan_to_num(p_values, nan=1)
    unknown = p_values * np.nan
    return results(sign, p_values, stats.false_discovery_control(p_values), unknown, unknown)


def _is_paired(design: pd.DataFrame) -> bool:
    return "subject" in design and design.subject.duplicated().any()


METHODS = "ours", "Wilcoxon", "pydeseq2"
TIMED: dict[str, Callable[..., object]] = {"ours": ours, "pydeseq2": partial(deseq, cores=None)}


def analyse(name: str, counts: np.ndarray, design: pd.DataFrame) -> pd.DataFrame:
    """A peer gets each subject's rows added up within groups, and the features that we test."""
    if name == "ours":
        return ours(counts, design)
    kept = np.flatnonzero((counts > 0).sum(0) >= max(len(counts) / 10, 3))
    if "subject" in design:
        sums = pd.DataFrame(counts).groupby([design.group, design.subject]).sum()
        counts = sums.to_numpy()
        design = sums.index.to_frame(index=False)
    has_counts = counts[:, kept].any(1)  # pydeseq2 fails on an empty row.
    counts = counts[has_counts]
    design = design[has_counts]
    if name == "Wilcoxon":
        found = wilcoxon(counts[:, kept] / counts.sum(1, keepdims=True), design)
    else:
        found = deseq(counts[:, kept], design)
    return found.set_axis(kept).reindex(range(counts.shape[1]))


def scores(runs: list[pd.DataFrame]) -> str:
    """Of runs that have a column of the true changes. A call of the wrong sign is false."""
    x = pd.concat(runs, keys=range(len(runs))).dropna(subset="p")
    is_right = x.sign * x.truth > 0
    is_call = x.q <= RATE
    false_rates = (is_call & ~is_right).groupby(level=0).sum() / is_call.groupby(level=0).sum()
    coverage = ((x.lower <= x.truth) & (x.truth <= x.upper))[x.lower.notna()].mean()

    # The best that any one cut of the p-values gives, at a realised rate of 5% over all runs.
    ranked = is_right.groupby(x.p).agg(["sum", "size"]).cumsum()
    most = ranked["sum"][ranked["sum"] >= (1 - RATE) * ranked["size"]].to_numpy().max(initial=0)
    return (
        f"false {false_rates.fillna(0).mean():5.1%}, coverage {coverage:5.1%}, true "
        f"{(is_call & is_right).sum() / len(runs):6.1f}, at a realised 5% {most / len(runs):6.1f}"
    )


def _compare(
    title: str, make: Callable[[np.random.Generator], Rows], share: float, *, one_way: bool
) -> None:
    for name in METHODS:
        runs = []
        for rng in map(np.random.default_rng, SEEDS):
            rows = make(rng)
            counts, truth = planted(rng, rows, share, one_way=one_way)
            runs.append(analyse(name, counts, rows.design).assign(truth=truth))
        print(f"{title:30} {name:9} {scores(runs)}", flush=True)


def designs(data: Path, source: str) -> None:
    for name, case in CASES.items():
        make = partial(case.rows, sources(data)[source])
        _compare(f"{source}, {name}", make, case.share, one_way=case.one_way)


def nulls(data: Path) -> None:
    """The share of runs with any call, if nothing is planted. pydeseq2 is too slow for so many."""
    cases = {}
    for title, source in sources(data).items():
        for name, case in CASES.items():
            if not case.one_way:
                cases[f"{title}, {name}"] = partial(case.rows, source)
    for title, make in cases.items():
        shares = {}
        for name in METHODS[:2]:
            runs = (analyse(name, *make(np.random.default_rng(seed))) for seed in NULL_SEEDS)
            shares[name] = float(np.mean([(x.q <= RATE).any() for x in runs]))
        print(f"{title:30} {shares}", flush=True)


def replicates(data: Path) -> None:
    """A call is true if Welch's test on the other replicates' logarithms makes the same one."""
    groups = yeast(data)
    for size in 3, 6:
        runs: dict[str, list[pd.DataFrame]] = {name: [] for name in METHODS}
        for rng in map(np.random.default_rng, SEEDS[:4]):
            first, second = map(rng.permutation, groups)
            logs = np.log(np.vstack([first[size:], second[size:]]) + 0.5)
            logs -= np.median((logs - logs.mean(0))[:, logs.mean(0) > 3], 1, keepdims=True)
            t, p = stats.ttest_ind(*np.split(logs, [len(first) - size])[::-1], equal_var=False)
            truth = np.sign(t) * (stats.false_discovery_control(np.nan_to_num(p, nan=1)) <= RATE)
            counts = np.vstack([first[:size], second[:size]])
            for name in METHODS:
                found = analyse(name, counts, halves(size))
                runs[name].append(found.assign(truth=truth, lower=np.nan))
        for name in METHODS:
            print(f"{size} a group, {name:9} {scores(runs[name])}", flush=True)


def flies(data: Path) -> tuple[np.ndarray, pd.DataFrame]:
    table = pd.read_csv(data / "pasilla/counts.tsv.gz", sep="\t", index_col=0).T
    about = pd.read_csv(data / "pasilla/samples.csv", index_col=0).loc[table.index + "fb"]
    design = {"group": (about.condition == "treated").to_numpy(int), "batch": about.type.to_numpy()}
    return table.to_numpy(), pd.DataFrame(design)


def pasilla(data: Path) -> None:
    counts, design = flies(data)
    found = [method(counts, design)[counts.mean(0) >= 50] for method in (ours, deseq)]
    table = jc.feature_effects(counts, design.group, adjust_for=design.batch)
    correlation = table.log2_fold_change.corr((found[1].lower + found[1].upper) / 2)
    print(f"Genes with a mean of 50: correlation {correlation:.4f}")
    print(f"Calls among them, ours and pydeseq2's: {[int((x.q <= RATE).sum()) for x in found]}")
    for name in TIMED:
        times = in_new_process(__file__, data, "--time", name)
        print(f"{name}: {times['first']:.1f} s, and {times['second']:.1f} s for a second call")


if __name__ == "__main__":
    if sys.argv[2:3] == ["--time"]:
        work = partial(TIMED[sys.argv[3]], *flies(Path(sys.argv[1])))
        print(pd.Series({"first": seconds(work), "second": seconds(work)}).to_json())
    else:
        parts = {part.__name__: part for part in (pasilla, replicates, nulls)}
        parts |= {name: partial(designs, source=name) for name in sources(Path())}
        run_parts(__doc__, parts)
