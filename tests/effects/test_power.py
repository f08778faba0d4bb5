"""Simulated studies, and the power that they predict."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support.statistical import assert_mean

import jaxcount as jc

NAMES = [f"gene{k}" for k in range(150)]
MEANS = np.random.default_rng(0).lognormal(3, 1.2, len(NAMES))


def real_rows(rng, num_rows, factors=1.0):
    """Poisson counts with lognormal noise, which is no negative binomial."""
    noise = rng.lognormal(0, 0.5, (num_rows, len(MEANS))) * rng.lognormal(0, 0.2, (num_rows, 1))
    return pd.DataFrame(rng.poisson(MEANS * factors * noise), columns=NAMES)


PILOT = real_rows(np.random.default_rng(1), 30)


@cache
def fitted(process="mgnbp"):
    return jc.fit(PILOT, process, discount=-2.0, num_chains=2)


@pytest.mark.slow
@pytest.mark.parametrize("process", ["gnbp", "mgnbp"])
def test_a_study_has_its_depths_names_and_changes(process):
    depths = np.arange(400) * 50
    top, second = PILOT.sum().nlargest(2).index
    study = fitted(process).sample_rows(
        400, depths=depths, log2_fold_changes={top: -2.0}, groups=np.arange(400) % 2, random_state=0
    )
    assert study.matrix.sum(1).tolist() == depths.tolist()
    assert study.column_names[:150].tolist() == NAMES
    assert study.matrix[:, 150:].sum(0).all()
    sums = (
        pd.DataFrame(study.matrix.toarray(), columns=study.column_names).groupby(study.labels).sum()
    )
    changes = np.log2(sums.loc[1] / sums.loc[0])
    assert changes[top] - changes.median() == pytest.approx(-2, abs=0.3)
    assert changes[second] - changes.median() == pytest.approx(0, abs=0.3)


@pytest.mark.slow
def test_rows_of_a_given_depth_are_free_rows_given_their_total():
    mode = jc.fit([[3, 0, 1, 7], [0, 2, 1, 8], [5, 0, 0, 6]], method="map")
    free = [mode.sample_rows(40, random_state=seed).matrix for seed in range(120)]
    fixed = [mode.sample_rows(4, depths=8, random_state=seed).matrix for seed in range(120)]
    # Within one call the rows share their weights, so each call gives one value.
    of_free = [x[x.sum(1) == 8].count_nonzero(1).mean() for x in free if (x.sum(1) == 8).any()]
    of_fixed = [x.count_nonzero(1).mean() for x in fixed[: len(of_free)]]
    assert_mean(np.subtract(of_free, of_fixed), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depths": [1, 2]}, "one for each of 4 rows"),
        ({"depths": 2.5}, "depths is 2.5"),
        ({"depths": 10**9}, "at most 150,000"),
        ({"groups": [0, 0, 1, 1]}, "give log2_fold_changes too"),
        ({"log2_fold_changes": {9: 1.0}}, "has 9, which is not a feature"),
        ({"log2_fold_changes": {0: [0, 1], 1: [0, 0]}}, "of 0 must be one number"),
        ({"log2_fold_changes": {0: np.nan}}, "must be finite"),
        ({"log2_fold_changes": {0: 1.0}, "groups": [0, 1]}, "a group for each of 4 rows"),
        ({"log2_fold_changes": {0: 60}, "groups": [0, 1, 2, 3]}, "at most 100"),
    ],
)
def test_a_bad_study_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jc.fit([[3, 0, 1, 7], [0, 2, 1, 12]]).sample_rows(4, **options)


def test_a_process_without_depths_is_refused():
    with pytest.raises(ValueError, match="'bnbp' has no parameter for its depth"):
        jc.fit([[3, 0, 1, 7], [0, 2, 1, 12]], "bnbp").sample_rows(4, depths=10)


@pytest.mark.slow
def test_the_predicted_power_is_that_found_in_rows_from_outside_the_model():
    plan = jc.power(fitted(), num_rows=[6, 12], log2_fold_change=1.0, num_studies=30)
    assert plan.index.name == "num_rows"
    assert plan.attrs["num_changed"] == 15
    rng = np.random.default_rng(2)
    for size, predicted in plan.iterrows():
        groups = np.repeat([0, 1], size)
        found = []
        for _ in range(30):
            truth = rng.permutation(np.append(rng.choice([-1, 1], 15), np.zeros(135)))
            rows = real_rows(rng, 2 * size, 2 ** np.minimum(0, np.outer(2 * groups - 1, truth)))
            q_values = jc.feature_effects(rows, groups, groups=[0, 1]).q_value[NAMES]
            found.append((q_values[truth != 0] <= 0.05).mean())
        assert predicted.power == pytest.approx(np.mean(found), abs=0.15)
        assert predicted.power_error == pytest.approx(np.std(found) / np.sqrt(30), rel=0.6)
        assert predicted.false_discovery_rate < 0.05 + 3 * predicted.false_discovery_error
    assert plan.power[12] > plan.power[6] + 0.3


@pytest.mark.slow
def test_power_rises_with_the_depth_and_the_change_and_follows_its_seed():
    calls = []
    options = {"num_rows": 6, "log2_fold_change": [1, 3], "depth": [150, 20_000], "num_studies": 6}
    plan = jc.power(fitted(), progress=lambda *pair: calls.append(pair), **options)
    assert calls[-1] == (12, 12)
    powers = plan.pivot(index="depth", columns="log2_fold_change", values="power").to_numpy()
    assert powers[1, 1] > 0.95
    assert powers[1, 1] > max(powers[0, 1], powers[1, 0]) + 0.3
    pd.testing.assert_frame_equal(jc.power(fitted(), **options), plan)
    assert len(jc.plots.power(plan).get_legend().get_texts()) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pilot": PILOT[:2]}, "needs 3 rows with counts, not 2"),
        ({"pilot": PILOT[NAMES[:2]]}, "needs 3 features"),
        ({"pilot": np.eye(8, dtype=int)}, "No feature is in a quarter"),
        ({"num_rows": []}, "num_rows is an empty list"),
        ({"num_rows": [5, 1]}, "num_rows must be at least 2"),
        ({"num_rows": 10**7}, "num_rows must be at most"),
        ({"log2_fold_change": 0}, "must be above 0"),
        ({"log2_fold_change": -1}, "from 0 to 20"),
        ({"depth": 10**12}, "depth must be at most"),
        ({"share": 0}, "must be above 0"),
        ({"features": ["gene1", "oak"]}, "'oak', which is not a feature"),
        ({"pilot": PILOT.assign(gene1=0), "features": "gene1"}, "'gene1' has no count"),
        ({"features": 3}, "has 3, which is not a feature"),
        ({"num_studies": 1}, "at least 2"),
    ],
)
def test_a_bad_plan_is_refused_before_the_fit(options, message):
    with pytest.raises(ValueError, match=message):
        jc.power(**{"pilot": PILOT, "progress": lambda *_: pytest.fail("It began.")} | options)


@pytest.mark.slow
def test_the_command_plans_from_one_group(run, tmp_path):
    table = PILOT.assign(arm=["control", "case"] * 15).rename_axis("sample").rename("s{}".format)
    table.to_csv(tmp_path / "pilot.csv")
    command = "power pilot.csv --label-column arm --num-rows 6 --num-studies 3 --log2-fold-change 4"
    result = run(f"{command} --group control --features gene3 --output out --pictures out")
    assert result.exit_code == 0, result.stderr
    assert "The pilot is the 15 rows of control." in result.stderr
    assert "1 of 1 features change" in result.stdout
    assert "6 rows in a group reach 80%" in result.stdout
    assert pd.read_csv(tmp_path / "out/power.csv").power.tolist() == [1]
    assert json.loads((tmp_path / "out/result.json").read_text())["power"][0]["num_rows"] == 6
    assert (tmp_path / "out/power.png").stat().st_size > 5_000
    assert "The groups are control, case." in run(f"{command} --group other").stderr


@pytest.mark.slow
def test_the_commands_simulate_and_fit_the_marked_gnbp(run):
    drawn = run("simulate --process mgnbp --shape 0.4 --mass 100 --rows 25 --output a.csv")
    assert drawn.exit_code == 0, drawn.stderr
    result = json.loads(run("fit a.csv --process mgnbp --replicas 10 --json").stdout)
    shape = next(row for row in result["summary"] if row["parameter"] == "shape")
    assert shape["mean"] == pytest.approx(0.4, abs=4 * shape["sd"])
    assert "takes no --shape" in run("simulate --shape 0.4").stderr
    assert (
        "--shape is 0.01, but must be above 0.05"
        in run("simulate --process mgnbp --shape 0.01").stderr
    )
