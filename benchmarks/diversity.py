"""Hill numbers on real tables: how often their intervals hold, and beside R's iNEXT.

The comparison needs ``Rscript`` on the path, with the package iNEXT.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import race, run_parts
from scipy import special
from tables import load_table

import jaxcount as jc

NUM_DEEPEST = 10
NUM_SUBSAMPLES = 1_000

# It reads samples as rows, with the number of units first for presences.
AGREEMENT = """
kind <- "{kind}"
asymptote <- if (kind == "abundance") iNEXT:::Diversity_profile else iNEXT:::Diversity_profile.inc
found <- do.call(rbind, lapply(seq_along(samples), function(i) {{
  x <- samples[i]
  size <- estimateD(x, datatype = kind, base = "size", level = c({depths}), nboot = 0)
  cover <- estimateD(x, datatype = kind, base = "coverage", level = {coverage}, nboot = 0)
  lines <- function(case, order, estimate, coverage) {{
    data.frame(sample = i - 1, case, order, estimate, coverage)
  }}
  rbind(
    lines(size[[2]], size$Order.q, size$qD, size$SC),
    lines(0, cover$Order.q, cover$qD, cover$SC),
    lines(Inf, 0:2, asymptote(x[[1]], 0:2), 1))
}}))
write.csv(format(found, digits = 15), "result.csv", row.names = FALSE)
"""
TIMES = """
asymptotic <- system.time(for (x in samples) {
  ChaoRichness(x); ChaoShannon(x, transform = TRUE); ChaoSimpson(x, transform = TRUE)
})
rarefied <- system.time(estimateD(samples, base = "size", level = 1000, conf = 0.9))
write.csv(data.frame(asymptotic = asymptotic[3], rarefied = rarefied[3]), "result.csv")
"""


def inext(samples: np.ndarray, script: str) -> pd.DataFrame:
    start = """suppressMessages(library(iNEXT)); table <- as.matrix(read.table("samples.txt"))
    samples <- lapply(seq_len(nrow(table)), function(i) unname(table[i, table[i, ] > 0]))
    names(samples) <- seq_along(samples)
    """
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "samples.txt"), samples, "%d")
        Path(folder, "run.R").write_text(start + script)
        subprocess.run(["Rscript", "run.R"], cwd=folder, check=True)
        return pd.read_csv(Path(folder, "result.csv"))


def agreement(data: Path) -> None:
    """The largest relative difference from iNEXT's estimates."""
    bci, otu, plants = (load_table(data, x).matrix.toarray() for x in ("bci", "otu", "plants"))
    cases = {
        "bci": (bci, {}, [10, 300, 800], 0.9),
        "otu": (otu[otu.sum(1) > 500][:40], {}, [10, 500, 5_000, 20_000], 0.97),
        "plants": (plants, {"by": np.arange(len(plants)) % 3}, [2, 20, 60], 0.95),
    }
    for name, (table, options, depths, coverage) in cases.items():
        samples = table
        if options:
            groups = pd.DataFrame(table).groupby(options["by"])
            samples = np.column_stack([groups.size(), groups.sum()])
        kind = "incidence_freq" if options else "abundance"
        script = AGREEMENT.format(kind=kind, depths=str(depths)[1:-1], coverage=coverage)
        theirs = inext(samples, script).astype(float).set_index(["case", "sample", "order"])
        ours = pd.concat(
            {x: jc.diversity(table, depth=x, **options) for x in depths}
            | {0: jc.diversity(table, coverage=coverage, **options)}
            | {np.inf: jc.diversity(table, **options)},
            names=["case"],
        )
        ours = ours.set_index(["sample", "order"], append=True).droplevel(1)
        gaps = (ours[theirs.columns] / theirs - 1).abs().fillna(np.inf).groupby("case").max()
        print(f"{name}, by depth, with 0 for one coverage\n{gaps.to_string(float_format='%.0e')}")


def intervals(data: Path) -> None:
    """Subsamples, with replacement, of communities whose shares are those of deep real rows."""
    rng = np.random.default_rng(0)
    results = {}
    for name in "otu", "turnbaugh", "bci":
        table = load_table(data, name).matrix.toarray()
        deepest = table[np.argsort(-table.sum(1))[:NUM_DEEPEST]]
        communities = table.sum(0, keepdims=True) if name == "bci" else deepest
        shares = np.resize(
            communities / communities.sum(1, keepdims=True), (NUM_SUBSAMPLES, table.shape[1])
        )
        truths = np.array([np.exp(special.entr(shares).sum(1)), 1 / (shares**2).sum(1)]).T.ravel()
        for depth in 100, 1_000:
            found = jc.diversity(rng.multinomial(depth, shares), orders=(1, 2))
            found["holds"] = (found.lower <= truths) & (truths <= found.upper)
            found["bias"] = found.estimate / truths - 1
            found["upper / lower"] = found.upper / found.lower
            summary = {"holds": "mean", "bias": "median", "upper / lower": "median"}
            results[name, depth] = found.groupby("order").agg(summary)
    print(pd.concat(results).round(3).to_string())


def times(data: Path) -> None:
    """All of ``turnbaugh`` with intervals, and then with ever more reads and non-zeros."""
    table = load_table(data, "turnbaugh").matrix
    table = table[table.sum(1) > 2]  # iNEXT fails on the one row of a single read.
    theirs = inext(table.toarray(), TIMES).iloc[0]
    rng = np.random.default_rng(0)
    deep = table.copy()
    deep.data = np.where(table.data > 2, rng.poisson(10_000 * table.data), table.data)
    tables = {
        "turnbaugh": table,
        "10,000 times the reads": deep,
        "8 copies": table[np.arange(8 * 280) % 280],
    }
    for name, matrix in tables.items():
        depth = int(np.median(matrix.sum(1)) / 2.4)
        ours = race(
            3,
            asymptotic=partial(jc.diversity, matrix),
            rarefied=partial(jc.diversity, matrix, depth=depth),
            coverage=partial(jc.diversity, matrix, coverage=0.9),
        )
        print(name, {case: f"{seconds:.3f} s" for case, seconds in ours.items()})
    print(f"iNEXT: asymptotic {theirs.asymptotic:.1f} s, rarefied {theirs.rarefied:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (agreement, intervals, times)})
