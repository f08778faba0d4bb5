"""The estimates and the error rates of `feature_effects`."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special, stats
from support.effects import (
    COUNTS,
    GROUP,
    PAIR,
    PLANTED,
    SIZE,
    TRUTH,
    WIDTH,
    assert_recovers,
    designs,
    num_calls,
    simulated,
)
from support.statistical import FALSE_ALARM

import jaxcount as jc
from jaxcount.effects import comparison, dispersions, regressions
from jaxcount.effects.depths import CommonChange, common_change, estimated_depths
from jaxcount.effects.tables import NOT_IN_THE_MEAN

slow = pytest.mark.slow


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
def test_a_hidden_factor_seldom_gives_calls_with_three_rows_a_group():
    def runs_with_calls():
        found = 0
        for seed in range(60):
            rng = np.random.default_rng(seed)
            shifts = np.outer(rng.normal(size=6) * (rng.random(6) < 0.5), rng.normal(0, 1, WIDTH))
            counts = simulated(shifts, dispersion=50.0, mean=300.0, size=6, seed=seed)
            found += (jc.feature_effects(counts, GROUP[:6]).q_value < 0.05).any()
        return found

    assert runs_with_calls() <= stats.binom.isf(FALSE_ALARM, 60, 0.05)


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


@slow
def test_depth_is_not_taken_for_a_difference():
    """These counts have heavier tails than the model's, and one group is ten times as deep."""
    rng = np.random.default_rng(3)
    depth = np.where(GROUP == "a", 10.0, 1.0)
    counts = rng.poisson(depth[:, None] * rng.lognormal(-0.5, 2, (SIZE, 1_000)))

    statistics = jc.feature_effects(counts, GROUP, depth=depth).statistic.dropna()
    assert stats.ttest_1samp(statistics, 0).pvalue > FALSE_ALARM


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
def test_absent_and_rare_features_are_marked():
    counts = COUNTS.copy()
    counts[GROUP == "a", 50] = 0
    counts[1:, 51] = 0
    table = jc.feature_effects(counts, GROUP)
    assert table.note[[50, 51]].tolist() == ["absent from a", "too rare to test"]
    assert 1 < table.lower[50] < table.shrunken[50] < 20
    assert table.log2_fold_change[50] == table.upper[50] == np.inf
    assert table.q_value[50] < 1e-3
    assert table.index[table.q_value.isna()].tolist() == [51]


@pytest.mark.parametrize("r", [0.01, 0.5, 3.0, 900.0])
def test_a_root_has_its_stated_mean_and_nearly_its_stated_variance(r):
    counts = np.arange(400_000.0)
    roots = regressions.roots(counts, np.array(r))
    exact = 2 * r * (special.poch(r + counts, 0.5) / special.poch(r, 0.5) - 1)
    np.testing.assert_allclose(roots, exact, rtol=1e-5, atol=1e-9)
    for mean in 0.01, 2.0, 150.0:
        chances = stats.nbinom.pmf(counts, r, r / (r + mean))
        expected = 2 * r * (np.sqrt(1 + mean / r) - 1)
        assert chances @ roots == pytest.approx(expected, rel=1e-5)
        variance = chances @ (roots - expected) ** 2 * (1 + mean / r) / mean**2
        stated = regressions.log_mean_variance(np.array(mean), np.array(r))
        assert stated == pytest.approx(variance, rel=0.05 if r >= 0.5 else 0.5)


@slow
def test_an_estimate_solves_the_equations_of_the_roots():
    (design,) = designs(GROUP)
    log_depths = np.log(COUNTS.sum(1) / COUNTS.sum(1).mean())
    fits = comparison._Regressions(sparse.csr_array(COUNTS.T), log_depths, design)
    r = fits.dispersions.own[0] * fits.dispersions.factors
    roots = 2 * r * (special.poch(r + COUNTS[:, 0], 0.5) / special.poch(r, 0.5) - 1)
    # Each group has half a count more, which its rows share by depth.
    roots += pd.Series(np.exp(log_depths)).groupby(GROUP).transform(lambda x: x / x.sum() / 2)
    excess = special.poch(r + 0.5, 0.5) / special.poch(r, 0.5) - 1
    columns = np.column_stack([np.ones(SIZE), GROUP == "b"])

    def score(coefficients):
        means = np.exp(log_depths + columns @ coefficients)
        growth = np.sqrt(1 + means / r)
        expected = 2 * r * (growth - 1)
        return (roots - expected) * means / growth / (expected + excess * expected**2) @ columns

    solution = optimize.fsolve(score, [np.log(COUNTS[:, 0].mean()), 0])
    assert fits.fit().coefficients[0, 0] == pytest.approx(solution[1], abs=1e-3)
    assert np.median(fits.dispersions.own) == pytest.approx(2, rel=0.1)


@slow
def test_a_change_in_one_direction_does_not_move_the_other_features(monkeypatch):
    truth = np.log2(3) * (np.arange(WIDTH) < 0.3 * WIDTH)
    counts = simulated(np.outer(GROUP == "b", truth), dispersion=5.0)
    table = jc.feature_effects(counts, GROUP)
    assert_recovers(table, truth)

    # The depths that it reports give the same changes when they are taken as known.
    again = jc.feature_effects(counts, GROUP, depth=table.attrs["depths"])
    assert (again.log2_fold_change - table.log2_fold_change).abs().max() < 0.02
    monkeypatch.setattr(comparison, "common_change", lambda *_: CommonChange(0, 0))
    unmoved = jc.feature_effects(counts, GROUP)
    assert num_calls(unmoved) > 0.4 * WIDTH

    # It reports how far it moved them.
    moved = (unmoved.log2_fold_change - table.log2_fold_change).median()
    assert table.attrs["common_log2_change"] == {"b vs a": pytest.approx(moved, abs=0.02)}


@slow
def test_features_that_one_group_lacks_do_not_set_the_depths():
    counts = COUNTS.copy()
    counts[GROUP == "a", 30:150] = 0
    counts[GROUP == "b", 150:250] = 0
    table = jc.feature_effects(counts, GROUP).sort_index()
    assert (table.q_value[30:250] < 0.05).all()
    assert abs(table.log2_fold_change[250:].median()) < 0.2


@slow
def test_neither_a_nearly_empty_row_nor_identical_rows_upset_the_intervals():
    def widths(counts):
        table = jc.feature_effects(counts, GROUP).sort_index()
        return table.upper - table.lower

    counts = COUNTS.copy()
    counts[0] = np.arange(WIDTH) == COUNTS.sum(0).argmax()
    ratios = (widths(counts) / widths(COUNTS)).sort_values().to_numpy()
    assert ratios[-2] < 1.15
    assert ratios[-1] < 1.5  # That row's one count is 30 times its mean.
    # Poisson counts of 100 would give a width of 4 √(2/2,000) / ln 2.
    assert widths(np.full((SIZE, WIDTH), 100)).min() > 0.18 / 2.1


def test_the_common_change_knows_its_own_error():
    rng = np.random.default_rng(0)
    errors = rng.lognormal(-1.5, 0.5, 40)
    found = [common_change(1 + rng.normal(0, errors), errors) for _ in range(400)]
    effects, variances = np.transpose(found)
    assert effects.mean() == pytest.approx(1, abs=0.01)
    assert effects.var() == pytest.approx(variances.mean(), rel=0.3)


@slow
def test_unequal_spread_is_no_difference(monkeypatch):
    counts = simulated(0, dispersion=np.where(GROUP == "a", 10, 0.5)[:, None])
    assert num_calls(jc.feature_effects(counts, GROUP)) <= 1
    depth = simulated(0, dispersion=1e6).sum(1)

    def typical_change():
        return abs(jc.feature_effects(counts, GROUP, depth=depth).log2_fold_change.median())

    assert typical_change() < 0.15
    monkeypatch.setattr(dispersions, "_PRIOR_FEATURES", 1e12)
    assert typical_change() > 0.4


@slow
@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("level", [0.8, 0.99])
def test_an_interval_excludes_what_the_test_rejects(threshold, level):
    counts = simulated(np.outer(GROUP == "b", np.linspace(-5, 5, WIDTH) ** 3 / 25), mean=1.0)
    table = jc.feature_effects(counts, GROUP, level=level, log2_threshold=threshold).dropna()
    is_rejected = table.p_value < 1 - level
    assert 20 < is_rejected.sum() < len(table) - 20
    assert ((table.lower > threshold) == (is_rejected & (table.statistic > 0))).all()
    assert ((table.upper < -threshold) == (is_rejected & (table.statistic < 0))).all()
    assert (table.q_value <= table.p_value * len(table) * (1 + 1e-9)).all()


@slow
def test_shrunken_changes_are_nearer_the_truth():
    table = jc.feature_effects(COUNTS, GROUP).sort_index()
    errors = table[["shrunken", "log2_fold_change"]].sub(TRUTH, axis=0).pow(2).mean()
    assert errors.shrunken < errors.log2_fold_change / 3
    assert table.shrunken[:PLANTED].abs().mean() > 1.7


@slow
def test_a_change_in_prevalence_alone_is_marked():
    counts = COUNTS.copy()
    counts[:, 50] = np.where(GROUP == "b", 10, 0)
    counts[0, 50] = 200
    table = jc.feature_effects(counts, GROUP, depth=np.ones(SIZE))
    assert table.lower[50] > 0
    assert table.index[table.note == NOT_IN_THE_MEAN].tolist() == [50]


@slow
def test_a_zero_in_every_feature_leaves_some_power():
    counts = simulated(np.outer(GROUP[:12] == "b", 1.5 * TRUTH), dispersion=10.0, size=12)
    counts[np.arange(WIDTH) % 12, np.arange(WIDTH)] = 0
    assert (
        jc.feature_effects(counts, GROUP[:12]).q_value.sort_index()[:PLANTED] < 0.05
    ).mean() > 0.7


@slow
def test_a_subjects_rows_are_not_replicates():
    subject = np.arange(SIZE) // 4
    group = GROUP[subject]
    own = np.random.default_rng(1).normal(0, 0.7, (10, WIDTH))[subject]
    counts = simulated(own + np.outer(group == "b", 1.5 * TRUTH), dispersion=20.0)
    assert_recovers(jc.feature_effects(counts, group, subject=subject), 1.5 * TRUTH)
    assert num_calls(jc.feature_effects(counts, group)) > 2 * PLANTED


@slow
@pytest.mark.parametrize("role", ["subject", "strata"])
def test_a_response_of_each_subjects_own_is_noise(role):
    subject = np.arange(SIZE) // 8
    own = np.random.default_rng(1).normal(0, 0.6, (10, WIDTH))[2 * subject + (GROUP == "b")]
    counts = simulated(own + np.outer(GROUP == "b", 1.5 * TRUTH), dispersion=20.0)
    assert_recovers(jc.feature_effects(counts, GROUP, **{role: subject}), 1.5 * TRUTH)


@slow
@pytest.mark.parametrize("role", ["between", "subject", "strata"])
def test_one_large_subject_does_not_pass_for_its_group(role):
    subject = np.repeat(np.arange(8), [32, 4, 2, 2] * 2)
    is_second = subject >= 4 if role == "between" else np.arange(80) % 2 == 1
    own = np.random.default_rng(1).normal(0, 0.7, (16, WIDTH))[2 * subject + is_second]
    counts = simulated(own, dispersion=20.0, size=80)
    table = jc.feature_effects(counts, is_second, **{role.replace("between", "subject"): subject})
    assert (table.p_value < 0.05).sum() <= stats.binom.isf(FALSE_ALARM, WIDTH, 0.05)


@slow
def test_two_strata_are_a_covariate():
    batch = PAIR >= 10
    counts = simulated(np.outer(1.5 * batch + (GROUP == "b"), np.abs(TRUTH)), mean=1.0)
    pd.testing.assert_frame_equal(
        jc.feature_effects(counts, GROUP, strata=batch).sort_index(),
        jc.feature_effects(counts, GROUP, adjust_for=batch).sort_index(),
        atol=0.01,
    )


@slow
def test_a_small_groups_rare_marker_is_found():
    labels = np.repeat([0, 1, 2, 3], [20, 14, 5, 1])
    counts = simulated(np.outer(labels == 1, TRUTH), dispersion=5.0)
    counts[:, 50] = 4 * (labels == 2)
    counts[34, 50] = 0
    with pytest.warns(UserWarning, match=r"groups \['3'\] are not tested"):
        table = jc.feature_effects(counts, labels, against="rest")
    assert table.attrs["num_rows"] == {f"{label} vs rest": SIZE for label in range(3)}
    assert_recovers(table[table.contrast == "1 vs rest"].drop(50), np.delete(TRUTH, 50))
    marker = table[table.contrast == "2 vs rest"].loc[50]
    assert (marker.prevalence_in, marker.prevalence_out) == (0.8, 0)
    assert marker.q_value < 0.05
