import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special, stats
from support.statistical import FALSE_ALARM

import jaxcount as jc
from jaxcount.effects import regressions
from jaxcount.effects.comparison import Comparison
from jaxcount.effects.depths import estimated_depths
from jaxcount.effects.designs import design_of

slow = pytest.mark.slow
SIZE = 40
WIDTH = 300
PLANTED = 30
GROUP = np.tile(["a", "b"], SIZE // 2)
PAIR = np.arange(SIZE) // 2
TRUTH = np.pad(np.tile([2.0, -2.0], PLANTED // 2), (0, WIDTH - PLANTED))


def simulated(effects, *, dispersion=2.0, mean=40.0, size=SIZE, seed=0):
    """``effects`` holds rows × features of log₂ changes."""
    rng = np.random.default_rng(seed)
    means = mean * rng.lognormal(0, 1, WIDTH) * rng.lognormal(0, 0.3, (size, 1)) * 2.0**effects
    return rng.poisson(rng.gamma(dispersion, means / dispersion))


COUNTS = simulated(np.outer(GROUP == "b", TRUTH))


def assert_recovers(table, truth=TRUTH, *, least=0.9):
    table = table.sort_index()
    calls = table.q_value < 0.05
    covered = (table.lower < truth) & (truth < table.upper)
    assert calls[truth != 0].mean() >= least
    assert calls[truth == 0].sum() <= stats.poisson.isf(FALSE_ALARM, 0.05 * calls.sum())
    assert covered.sum() >= stats.binom.ppf(FALSE_ALARM, len(truth), 0.95)
    assert np.median(
        (table.log2_fold_change / np.where(truth, truth, np.nan)).dropna()
    ) == pytest.approx(1, abs=0.12)


@slow
def test_planted_changes_come_back():
    table = jc.feature_effects(COUNTS, GROUP)
    assert_recovers(table)
    assert table.p_value.is_monotonic_increasing
    flipped = jc.feature_effects(sparse.csr_array(COUNTS), GROUP, groups=["b", "a"])
    assert set(flipped.contrast) == {"a vs b"}
    pd.testing.assert_series_equal(flipped.statistic, -table.statistic, check_like=True, atol=1e-3)


@slow
def test_three_rows_a_group_are_enough():
    counts = simulated(np.outer(np.arange(6) % 2, TRUTH), dispersion=30.0, mean=300.0, size=6)
    assert_recovers(jc.feature_effects(counts, GROUP[:6]))


@slow
def test_a_hidden_factor_seldom_gives_calls_with_three_rows_a_group(monkeypatch):
    def runs_with_calls():
        found = 0
        for seed in range(60):
            rng = np.random.default_rng(seed)
            shifts = np.outer(rng.normal(size=6) * (rng.random(6) < 0.5), rng.normal(0, 1, WIDTH))
            counts = simulated(shifts, dispersion=50.0, mean=300.0, size=6, seed=seed)
            found += (jc.feature_effects(counts, GROUP[:6]).q_value < 0.05).any()
        return found

    guarded = runs_with_calls()
    assert guarded <= stats.binom.isf(FALSE_ALARM, 60, 0.05)
    monkeypatch.setattr(Comparison, "_no_difference_p_value", lambda *_: 0.0)
    assert runs_with_calls() > guarded


@slow
def test_pairs_remove_their_own_variation():
    shared = np.random.default_rng(1).normal(0, 1.5, (SIZE // 2, WIDTH))[PAIR]
    counts = simulated(shared + np.outer(GROUP == "b", TRUTH / 2), dispersion=20.0)
    assert_recovers(jc.feature_effects(counts, GROUP, strata=PAIR, depth=None), TRUTH / 2)
    assert (jc.feature_effects(counts, GROUP).q_value < 0.05).sum() < PLANTED / 2


@slow
def test_a_covariate_takes_its_own_effect():
    age = np.random.default_rng(2).normal(46 + 18 * (GROUP == "b"), 8)
    counts = simulated(np.outer(age - 55, TRUTH / 15), dispersion=10.0)
    assert (jc.feature_effects(counts, GROUP).q_value < 0.05).sum() > PLANTED / 2
    assert_recovers(jc.feature_effects(counts, age, adjust_for=[GROUP]), TRUTH / 15)
    assert (jc.feature_effects(counts, GROUP, adjust_for=age).q_value < 0.05).sum() <= 2


@slow
def test_several_groups_are_compared_with_the_first():
    groups = np.array(list("abc"))[np.arange(SIZE) % 3]
    table = jc.feature_effects(simulated(np.outer(groups == "c", TRUTH), dispersion=5.0), groups)
    assert_recovers(table[table.contrast == "c vs a"])
    same = table[table.contrast == "b vs a"].sort_index()
    assert (same.q_value < 0.05).sum() <= 2
    assert (same.overall_q_value[:PLANTED] < 0.05).mean() > 0.9


@slow
def test_a_group_in_few_strata_is_judged_by_their_noise():
    """Most features are far larger, and so noisier, in some patients than in the others."""
    patient = np.concatenate([np.arange(80) // 2, np.arange(5)])
    groups = np.array([*np.tile(["a", "b"], 40), *"ccccc"])
    shared = np.random.default_rng(1).normal(0, 4, (40, WIDTH))[patient]
    counts = simulated(shared, dispersion=0.3, mean=0.1, size=85)
    table = jc.feature_effects(counts, groups, strata=patient, depth=np.ones(85))
    assert table.attrs["num_rows"] == {"b vs a": 85, "c vs a": 15}
    p_values = table.p_value[table.contrast == "c vs a"].dropna()
    assert (p_values < 0.001).sum() <= stats.binom.isf(FALSE_ALARM, len(p_values), 0.001)


def test_groups_that_never_share_a_stratum_are_compared_through_a_third():
    groups = np.where(PAIR < 10, GROUP, np.where(GROUP == "a", "c", "b"))
    design = design_of(jc.Counts(COUNTS), groups, None, PAIR, None)
    indirect = design.focused(1)
    assert (len(indirect.rows), np.linalg.matrix_rank(indirect.columns_within_strata)) == (SIZE, 2)


def test_a_word_for_missing_is_no_group_unless_it_is_listed():
    def groups_with(third, groups=None):
        design = design_of(jc.Counts(COUNTS), [*GROUP[3:], *[third] * 3], None, None, groups)
        return {name for x in design.contrasts for name in (x.group, x.reference)}

    for gap in "NA", "n/a", "Not reported", "not determined", "not specified":
        with pytest.warns(UserWarning, match="no variable are left out: 3"):
            assert groups_with(gap) == {"a", "b"}
        assert groups_with(gap, [gap, "a"]) == {gap, "a"}
    with pytest.warns(UserWarning, match="'None' is compared as a group"):
        assert groups_with("None") == {"a", "b", "None"}
    assert groups_with("not treated") == {"a", "b", "not treated"}
    with pytest.raises(ValueError, match="'A' and 'a' of variable look alike"):
        groups_with("A")


@slow
def test_depth_is_not_taken_for_a_difference(monkeypatch):
    """These counts have heavier tails than the model's, and one group is ten times as deep."""
    rng = np.random.default_rng(3)
    depth = np.where(GROUP == "a", 10.0, 1.0)
    counts = rng.poisson(depth[:, None] * rng.lognormal(-0.5, 2, (SIZE, 1_000)))

    def bias():
        values = jc.feature_effects(counts, GROUP, depth=depth).statistic.dropna()
        return stats.ttest_1samp(values, 0).pvalue

    assert bias() > FALSE_ALARM
    monkeypatch.setattr(Comparison, "_thinning_shares", lambda self: np.ones(SIZE))
    assert bias() < FALSE_ALARM


@pytest.mark.parametrize(
    ("dispersion", "method"), [(20.0, "median of ratios"), (0.3, "weighted totals")]
)
def test_a_bloom_leaves_the_depths_alone(dispersion, method):
    counts = simulated(0, dispersion=dispersion)
    before, found = estimated_depths(sparse.csr_array(counts))
    counts[GROUP == "b", 0] += 5 * counts.sum(1)[GROUP == "b"]
    change = np.log(estimated_depths(sparse.csr_array(counts))[0] / before)
    assert found == method
    assert abs(change[GROUP == "b"].mean() - change[GROUP == "a"].mean()) < 0.25


@slow
def test_many_moderate_blooms_do_not_shift_the_other_features():
    truth = 4.0 * (np.arange(WIDTH) < 12)
    counts = simulated(np.outer(GROUP == "b", truth), mean=1.0)
    table = jc.feature_effects(counts, GROUP).sort_index()
    assert table.attrs["depth"] == "weighted totals"
    assert abs(table.log2_fold_change[12:].median()) < 0.1
    plain = jc.feature_effects(counts, GROUP, depth=estimated_depths(sparse.csr_array(counts))[0])
    assert plain.sort_index().log2_fold_change[12:].median() < -0.3


@slow
def test_the_fit_is_the_mode_of_the_negative_binomial_posterior():
    design = design_of(jc.Counts(COUNTS), GROUP, None, None, None)
    depths = COUNTS.sum(1)
    comparison = Comparison(sparse.csr_array(COUNTS.T), depths, design)
    r = comparison.dispersions
    found = comparison.estimates(0.95)[0]

    def loss(x):
        means = depths * np.exp(x[0] + x[1] * (GROUP == "b"))
        return x[1] ** 2 / 32 - stats.nbinom.logpmf(COUNTS[:, 0], r[0], r[0] / (r[0] + means)).sum()

    assert found[0] == pytest.approx(optimize.minimize(loss, [-5, 0]).x[1], abs=1e-3)
    assert np.median(r) == pytest.approx(2, rel=0.1)


@slow
def test_thinned_tables_equal_a_binomial_sum():
    counts = np.array([0, 1, 7, 300, 20_000])
    shares = np.array([0.5, 0.1, 1, 0.3, 0.9])
    r = np.array([[0.02], [3.0], [900.0]])
    kept = np.arange(20_001)
    tables = r * (special.digamma(r + kept) - special.digamma(r))
    expected = tables @ stats.binom.pmf(kept[:, None], counts, shares)
    found = jax.device_get(
        regressions.thinned_tables(np.tile(counts * 1.0, (3, 1)), r[:, 0], shares)
    )
    np.testing.assert_allclose(found[0], expected, rtol=1e-4)


@slow
def test_absent_and_rare_features_are_marked():
    counts = COUNTS.copy()
    counts[GROUP == "a", 50] = 0
    counts[1:, 51] = 0
    table = jc.feature_effects(counts, GROUP)
    assert table.note[[50, 51]].tolist() == ["absent from a", "too rare to test"]
    assert 1 < table.lower[50] < table.upper[50] < 20
    assert table.q_value[50] < 1e-3
    assert table.index[table.q_value.isna()].tolist() == [51]


@slow
def test_shuffles_stay_within_the_design_and_give_no_calls():
    sex = PAIR % 2
    design = design_of(jc.Counts(COUNTS), GROUP, [sex.astype(str)], None, None)
    for shuffled in design.shuffles(np.random.default_rng(0), 5):
        assert np.bincount(sex, shuffled.columns[:, 0]).tolist() == [10, 10]
        assert (shuffled.columns != design.columns).any()
    calls = jc.feature_effects(COUNTS, GROUP, strata=PAIR, num_shuffles=10).attrs["shuffled_calls"]
    assert len(calls) == 10
    assert np.count_nonzero(calls) <= 3


def test_rows_with_missing_metadata_are_named():
    ages = pd.Series([*map(str, range(SIZE - 1)), "None"], [f"s{i}" for i in range(SIZE)])
    counts = jc.Counts(COUNTS, row_names=ages.index)
    with pytest.warns(UserWarning, match="no age are left out: 1, such as 's39'"):
        design = design_of(counts, GROUP, ages.rename("age")[::-1], None, None)
    assert (np.diff(design.columns[:, 1]) > 0).all()


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        (GROUP, {"adjust_for": {"batch": GROUP == "a"}}, "confounded with 'batch'"),
        (GROUP, {"strata": GROUP}, "confounded with the strata"),
        (["c", *GROUP[1:]], {}, "'c' has only one row"),
        (["a"] * SIZE, {}, "nothing to compare"),
        ([None] * SIZE, {}, "Every row has no"),
        (GROUP[1:], {}, "each of the 40 rows"),
        ("group", {}, "no metadata column"),
        (GROUP, {"groups": ["a", "z"]}, "No row has 'z'"),
        (GROUP, {"depth": np.arange(SIZE)}, "row 0 has 0"),
        ([*map(str, range(SIZE - 1)), ">90"], {}, "also '>90'"),
    ],
)
def test_a_bad_design_is_refused(variable, options, message):
    with pytest.raises(ValueError, match=message):
        jc.feature_effects(COUNTS, variable, **options)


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
