import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.effects import (
    COUNTS,
    GROUP,
    PAIR,
    PLANTED,
    SIZE,
    WIDTH,
)

slow = pytest.mark.slow


@slow
def test_the_command_writes_annotated_tables_and_pictures(run):
    pytest.importorskip("matplotlib")
    names = [f"s{i}" for i in range(SIZE)]
    table = pd.DataFrame(
        COUNTS.T, pd.Index([f"otu{i}" for i in range(WIDTH)], name="#OTU ID"), names
    )
    table.assign(taxonomy=[f"k__Bacteria; g__G{i}" for i in range(WIDTH)]).to_csv("a.tsv", sep="\t")
    pd.DataFrame({"sample": names, "site": GROUP, "who": PAIR})[::-1].to_csv("m.csv", index=False)
    options = "--metadata m.csv --by site --strata who --shuffles 2 --output out --pictures out"
    result = run(f"compare a.tsv {options}")
    assert "b vs a" in result.stdout, result.output
    assert "of 2 shuffles" in result.stdout
    written = pd.read_csv("out/effects.csv", index_col="feature")
    assert written.taxonomy["otu0"].endswith("G0")
    assert written.log2_fold_change["otu0"] == pytest.approx(2, abs=0.8)
    assert json.loads(Path("out/result.json").read_text())["num_calls"] >= PLANTED - 3
    assert len(list(Path("out").glob("*.png"))) == 3
    Path("stop.txt").write_text("otu0")
    without = run(
        "compare a.tsv --metadata m.csv --by site --shuffles 0 --stop-words stop.txt --json"
    )
    assert len(json.loads(without.stdout)["effects"]) == WIDTH - 1
    assert "--by" in run("compare a.tsv").stderr


@slow
def test_markers_formulas_and_sums_of_rows(run):
    pytest.importorskip("matplotlib")
    counts = COUNTS.copy()
    counts[GROUP == "a", 50] = 0
    counts[-1] //= 300
    names = pd.Index([f"s{i}" for i in range(SIZE)], name="sample")
    pd.DataFrame(counts, names).add_prefix("g").to_csv("a.csv")
    about = {"kind": GROUP, "who": PAIR // 4 + 1, "sex": np.where(PAIR % 2, "f", "m")}
    pd.DataFrame(about, names).to_csv("m.csv")
    command = "compare a.csv --metadata m.csv --shuffles 0"

    result = run(f"{command} --by kind --against rest --output out --pictures out")
    assert "b vs rest" in result.stdout, result.output
    assert "above +" in result.stdout
    assert "nearly empty rows (1): s39" in result.stderr
    depths = pd.read_csv("out/depths.csv", index_col="row").depth
    normalised = pd.read_csv("out/normalised.csv", index_col="feature")
    np.testing.assert_allclose(normalised * depths, counts.T, atol=0.01)

    result = run(f"{command} --by kind:sex --formula kind*sex --pictures more")
    assert "kind[T.b]:sex[T.m]: 0 of" in result.stdout, result.output
    assert Path("more/features.png").exists()

    result = run(f"{command} --by kind --sum-rows who --sum-rows kind --subject who --json")
    assert json.loads(result.stdout)["num_rows"] == {"b vs a": 10}
    assert "--continuous" in run(f"{command} --by who").stderr

    pd.DataFrame(about, names).replace({"who": {5: "NA"}}).to_csv("m.csv")
    result = run(f"{command} --by kind --sum-rows who --sum-rows kind --json")
    assert json.loads(result.stdout)["num_rows"] == {"b vs a": 8}
    assert "no who are left out: 8" in result.stderr
