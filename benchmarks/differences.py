"""`feature_effects` beside pydeseq2, ANCOM-BC and a Wilcoxon test, at a 5% false discovery rate."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import in_new_process, run_parts, seconds
from pydeseq2.dds import DeseqDataSet
from pydeseq2.ds import DeseqStats
from scipy import stats
from skbio.stats.composition import ancombc

import jaxcount as jc

RATE = 0.05
RUNS = 100
SLOW_RUNS = 5
REPEATS = 4
warnings.simplefilter("ignore")


def results(change: Any, half_width: Any, sign: Any, q_value: Any) -> pd.DataFrame:
    parts = {"change": change, "half_width": half_width, "call": np.sign(sign) * (q_value <= RATE)}
    return pd.DataFrame({name: np.asarray(x, float) for name, x in parts.items()}).fillna(
        {"call": 0}
    )


def ours(counts: np.ndarray, design: pd.DataFrame) -> pd.DataFrame:
    others = {"strata": design.get("pair"), "adjust_for": design.get("type")}
    x = jc.feature_effects(counts, design.group, **others).sort_index()
    return results(x.log2_fold_change, x.upper - x.log2_fold_change, x.statistic, x.q_value)


def deseq(counts: np.ndarray, design: pd.DataFrame, cores: int | None = 1) -> pd.DataFrame:
    """It does not get the pairs: with a column for each, one fit takes many minutes."""
    counts, design = counts[counts.any(1)], design[counts.any(1)]  # It fails on an empty row.
    about = design.astype(str).rename(str)
    is_sparse = not counts.all(0).any()
    data = DeseqDataSet(
        counts=pd.DataFrame(counts, about.index),
        metadata=about,
        design="~type + group" if "type" in design else "~group",
        size_factors_fit_type="poscounts" if is_sparse else "ratio",
        quiet=True,
        n_cpus=cores,
    )
    data.deseq2()
    test = DeseqStats(data, ["group", "1", "0"], quiet=True, n_cpus=cores)
    test.summary()
    x = test.results_df
    return results(x.log2FoldChange, 1.96 * x.lfcSE, x.stat, x.padj)


def ancom(counts: np.ndarray, design: pd.DataFrame) -> pd.DataFrame:
    """With a pseudocount of 1, and without the pairs."""
    about = design[["group"]].astype(str).rename(str)
    found = ancombc(pd.DataFrame(counts + 1, about.index), about, "group", p_adjust="bh")
    x = getattr(found, "result", found).xs("group[T.1]", level=1)
    change = x.iloc[:, 0]
    error = x["SE"]
    unit = 1 if change.name.startswith("Log2") else np.log(2)
    return results(change / unit, 1.96 * error / unit, change, x["qvalue"])


def wilcoxon(counts: np.ndarray, design: pd.DataFrame) -> pd.DataFrame:
    """On shares of the total: the signed-rank test for pairs, and otherwise the rank-sum test."""
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    first, second = (shares[design.group == group] for group in (0, 1))
    if "pair" in design:
        p_values = stats.wilcoxon(second, first).pvalue
        sign = np.sign(second - first).sum(0)
    else:
        ranks, p_values = stats.mannwhitneyu(second, first)
        sign = ranks - len(first) * len(second) / 2
    change = np.log2(second.mean(0) / first.mean(0))
    return results(
        change, change * np.nan, sign, stats.false_discovery_control(np.nan_to_num(p_values, nan=1))
    )


Method = Callable[[np.ndarray, pd.DataFrame], pd.DataFrame]
METHODS: dict[str, Method] = {
    "ours": ours,
    "Wilcoxon": wilcoxon,
    "ANCOM-BC": ancom,
    "pydeseq2": deseq,
}
TIMED: dict[str, Method] = {"ours": ours, "pydeseq2": partial(deseq, cores=None)}


def analyse(name: str, counts: np.ndarray, design: pd.DataFrame) -> pd.DataFrame:
    """A peer gets the features that are in a tenth of the rows, and in three, as we test."""
    if name == "ours":
        return ours(counts, design)
    kept = np.flatnonzero((counts > 0).sum(0) >= max(len(counts) / 10, 3))
    if name == "Wilcoxon":  # whose shares are of all the counts
        rest = np.delete(counts, kept, 1).sum(1)
        found = wilcoxon(np.column_stack([counts[:, kept], rest]), design)[:-1]
    else:
        found = METHODS[name](counts[:, kept], design)
    return found.set_axis(kept).reindex(range(counts.shape[1])).fillna({"call": 0})


def patients(data: Path) -> tuple[np.ndarray, pd.DataFrame, pd.Series]:
    """Those with one healthy and one tumour sample."""
    counts = jc.read_counts(data / "otu/otu_table.tsv", metadata=data / "otu/samples.tsv")
    about = counts.row_data.reset_index(drop=True).query("DIAGNOSIS in ['Healthy', 'Tumor']")
    about = about.groupby("ANONYMIZED_NAME").filter(lambda x: len(x) == x.DIAGNOSIS.nunique() == 2)
    about = about.sort_values(["ANONYMIZED_NAME", "DIAGNOSIS"])
    design = pd.DataFrame({"group": np.arange(len(about)) % 2, "pair": np.arange(len(about)) // 2})
    return counts.matrix.toarray()[about.index], design, counts.column_data.iloc[:, 0]


def swapped(rng: np.random.Generator, design: pd.DataFrame) -> pd.DataFrame:
    return design.assign(group=design.group ^ rng.integers(2, size=len(design))[design.pair])


def yeast(data: Path) -> list[np.ndarray]:
    """The good wild-type replicates, and the good mutant ones."""
    table = pd.read_csv(data / "yeast/counts.tsv.gz", sep="\t", index_col=0).T
    bad = [line.split("_MID")[0] for line in (data / "yeast/exclude.txt").read_text().split()]
    table = table[~table.index.str.split("_MID").str[0].isin(bad)]
    return [table[table.index.str.startswith("WT") == wild].to_numpy() for wild in (True, False)]


def halves(size: int) -> pd.DataFrame:
    return pd.DataFrame({"group": np.repeat([0, 1], size)})


def nulls(data: Path) -> None:
    counts, design, _ = patients(data)
    wild = yeast(data)[0]

    def otu(share: float, rng: np.random.Generator) -> tuple[np.ndarray, pd.DataFrame]:
        own = swapped(rng, design)
        return rng.binomial(counts, np.where(own.group, share, 1)[:, None]), own

    cases = {"otu, swapped": partial(otu, 1), "otu, swapped and thinned": partial(otu, 0.1)}
    for size in 3, 6, 20:
        cases[f"yeast, {size} a group"] = lambda rng, n=size: (
            rng.permutation(wild)[: 2 * n],
            halves(n),
        )
    for name in METHODS:
        runs = RUNS if name in ("ours", "Wilcoxon") else SLOW_RUNS
        for case, make in cases.items():
            calls = [analyse(name, *make(np.random.default_rng(i))).call.any() for i in range(runs)]
            print(f"{name}: {case}: {sum(calls)} of {runs} runs give a call", flush=True)


def real(data: Path) -> None:
    counts, design, taxa = patients(data)
    for name in METHODS:
        calls = analyse(name, counts, design).call
        up = (calls[taxa.str.contains("g__Fusobacterium").to_numpy()] > 0).sum()
        print(f"{name}: {calls.abs().sum():.0f} calls, with {up} Fusobacterium taxa up", flush=True)


def planted(data: Path) -> None:
    """Forty taxa that 30% of the samples have are thinned in one group or the other."""
    counts, design, _ = patients(data)
    for fold in 4, 8:
        for name in METHODS:
            lines = []
            for rng in map(np.random.default_rng, range(REPEATS)):
                own = swapped(rng, design)
                truth = np.zeros(counts.shape[1])
                chosen = rng.choice(np.flatnonzero((counts > 0).mean(0) > 0.3), 40, replace=False)
                truth[chosen] = np.log2(fold) * rng.choice([-1, 1], 40)
                shares = 2 ** np.minimum(0, np.outer(2 * own.group - 1, truth))
                lines.append(analyse(name, rng.binomial(counts, shares), own).assign(truth=truth))
            x = pd.concat(lines, ignore_index=True)
            errors = (x.change - x.truth).abs()[x.truth != 0]
            right = x.call * x.truth > 0
            print(
                f"{name}, {fold}-fold: median error {errors.median():.2f}, coverage "
                f"{(errors < x.half_width[errors.index]).mean():.0%}, found "
                f"{right.sum() / len(errors):.0%}, false {1 - right[x.call != 0].mean():.1%}",
                flush=True,
            )


def replicates(data: Path) -> None:
    """A call is true if Welch's test on the other replicates' logarithms makes the same one."""
    groups = yeast(data)
    for size in 3, 6:
        for name in METHODS:
            right = called = 0
            for rng in map(np.random.default_rng, range(REPEATS)):
                first, second = map(rng.permutation, groups)
                logs = np.log(np.vstack([first[size:], second[size:]]) + 0.5)
                logs -= np.median((logs - logs.mean(0))[:, logs.mean(0) > 3], 1, keepdims=True)
                t, p = stats.ttest_ind(*np.split(logs, [len(first) - size])[::-1], equal_var=False)
                truth = np.sign(t) * (
                    stats.false_discovery_control(np.nan_to_num(p, nan=1)) <= RATE
                )
                calls = analyse(name, np.vstack([first[:size], second[:size]]), halves(size)).call
                right = right + (calls * truth > 0).sum()
                called = called + calls.abs().sum()
            false = 1 - right / called if called else 0
            print(
                f"{name}, {size} a group: {right / REPEATS:.0f} true, {false:.2%} false", flush=True
            )


def flies(data: Path) -> tuple[np.ndarray, pd.DataFrame]:
    table = pd.read_csv(data / "pasilla/counts.tsv.gz", sep="\t", index_col=0).T
    about = pd.read_csv(data / "pasilla/samples.csv", index_col=0).loc[table.index + "fb"]
    design = {"group": (about.condition == "treated").to_numpy(int), "type": about.type.to_numpy()}
    return table.to_numpy(), pd.DataFrame(design)


def pasilla(data: Path) -> None:
    counts, design = flies(data)
    changes = [method(counts, design).change[counts.mean(0) >= 50] for method in (ours, deseq)]
    print(f"correlation over genes with a mean of 50: {changes[0].corr(changes[1]):.4f}")
    for name in TIMED:
        times = in_new_process(__file__, data, "--time", name)
        print(f"{name}: {times['first']:.1f} s, and {times['second']:.1f} s for a second call")


if __name__ == "__main__":
    if sys.argv[2:3] == ["--time"]:
        work = partial(TIMED[sys.argv[3]], *flies(Path(sys.argv[1])))
        print(pd.Series({"first": seconds(work), "second": seconds(work)}).to_json())
    else:
        parts = real, planted, replicates, pasilla, nulls
        run_parts(__doc__, {part.__name__: part for part in parts})
