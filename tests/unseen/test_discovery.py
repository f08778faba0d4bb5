"""`discovery`, and the command that prints it."""

import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from communities import COMMUNITIES, trial
from discovery import chao
from scipy import integrate, sparse, special, stats
from support.statistical import FALSE_ALARM, Z_LIMIT, assert_mean

import jaxcount as jc
from jaxcount.unseen.filters import cut_of
from jaxcount.unseen.hill_numbers import coverage_bounds
from jaxcount.unseen.rare_features import Presences, RareDraws, Totals
from jaxcount.unseen.samples import Samples


def survey(seed=0, num_rows=40, num_species=400, shape=0.6, depths=1.0):
    """Poisson counts of finitely many species, whose abundances are gamma."""
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.gamma(shape, 0.2, num_species) * (np.ones(num_rows) * depths)[:, None])


def zipf(seed=0, num_rows=60):
    rng = np.random.default_rng(seed)
    words = pd.factorize(rng.zipf(1.6, 50 * num_rows))[0]
    return sparse.csr_array((np.ones(len(words), int), (np.arange(len(words)) // 50, words)))


def seen(counts):
    return int((np.asarray(counts.sum(0)) > 0).sum())


@pytest.mark.parametrize("a", [-2.0, -1e-7, 0.6])
def test_the_formulas_are_integrals_over_the_levy_measure(a):
    c = np.array(1.7)
    size = 9
    times = np.array([1.0, 3.0])
    one = np.array(2.0)

    def over(function, is_beta):
        def measure(x):
            return x ** (-1 - a) * ((1 - x) ** (c - 1) if is_beta else np.exp(-c * x))

        return integrate.quad(lambda x: function(x) * measure(x), 0, 1 if is_beta else np.inf)[
            0
        ] / special.gamma(1 - a)

    rows = Presences(None, size, 1)
    counts = Totals(None, size, 1)
    discount = np.array(a)
    expected = [over(lambda p, n=n: stats.binom.pmf(n, size, p), True) for n in times]
    np.testing.assert_allclose(np.exp(rows.log_means(times, c, discount)), expected, 1e-6)
    expected = [over(lambda r, n=n: stats.poisson.pmf(n, size * r), False) for n in times]
    np.testing.assert_allclose(np.exp(counts.log_means(times, c, discount)), expected, 1e-6)
    assert rows.new_rate(c, discount, one) == pytest.approx(
        over(lambda p: (1 - p) ** size - (1 - p) ** (3 * size), True), 1e-3
    )
    assert counts.new_rate(c, discount, one) == pytest.approx(
        over(lambda r: np.exp(-size * r) - np.exp(-3 * size * r), False), 1e-6
    )
    if a == -2:
        assert rows.unseen(RareDraws(1.0, c, discount)) == pytest.approx(
            over(lambda p: (1 - p) ** size, True)
        )


def draws_and_their_means_on_a_fine_grid():
    """Draws of the discount and of ln c, and their posterior means by an independent sum."""
    model = Presences(np.array([300, 110, 70, 45, 30]), 50.0, 1.5)
    a, log_c = np.meshgrid(
        np.arange(-3, 0.99, 0.004), np.linspace(np.log(0.003), np.log(1000), 300)
    )
    means = np.exp(model.log_means(np.arange(1.0, 6), np.exp(log_c)[..., None], a[..., None]))
    weights = np.array([1, 1, 1, 0.5, 0.25]) / 1.5
    values = np.log(means / (means @ weights)[..., None]) @ (weights * model.frequencies)
    density = 0.95 * stats.gamma.pdf(1 - a, 2) + 0.05 * stats.loguniform.pdf(1 - a, 1, 50)
    chances = np.exp(values - values.max()) * density
    draws = model.sample(np.random.default_rng(0))
    means = [np.average(x, weights=chances) for x in (a, log_c)]
    return np.c_[draws.discount, np.log(draws.concentration)], means


def test_the_draws_have_the_posterior_of_a_fine_grid():
    assert_mean(*draws_and_their_means_on_a_fine_grid())


def test_the_draws_miss_the_fine_grid_if_a_term_of_their_log_posterior_is_wrong(monkeypatch):
    """The prior is made flat in c, and not in ln c, as if a Jacobian had been added by mistake."""
    right = Presences._log_prior
    monkeypatch.setattr(
        Presences, "_log_prior", lambda self, shape, c: right(self, shape, c) + np.log(c)
    )
    draws, means = draws_and_their_means_on_a_fine_grid()
    with pytest.raises(AssertionError):
        assert_mean(draws, means)
    standard_errors = draws.std(0) / np.sqrt(len(draws))
    assert (np.abs(draws.mean(0) - means) > 5 * Z_LIMIT * standard_errors).all()


@pytest.mark.parametrize(("make", "fitted"), [(survey, 12), (zipf, 12)])
def test_intervals_hold_the_truth_about_as_often_as_they_say(make, fitted):
    held = []
    for counts in map(make, range(60)):
        line = jc.discovery(counts[:fitted]).forecast(counts.shape[0] - fitted, level=0.8).iloc[-1]
        held.append(line.lower <= seen(counts) - seen(counts[:fitted]) <= line.upper)
    assert stats.binomtest(sum(held), len(held), 0.8).pvalue > FALSE_ALARM
    assert not all(held)


def test_deeper_counting_and_coverage_agree_with_the_truth():
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(30):
        rates = rng.gamma(0.4, 0.3, 1500)
        counts = rng.poisson(rates, (10, 1500))
        found = jc.discovery(counts)
        unseen = rates[~counts.any(0)]
        new = -np.expm1(-20 * unseen).sum()
        truth = 1 - np.expm1(-unseen).sum() / np.expm1(-rates).sum(), 1 - unseen.sum() / rates.sum()
        errors.append(
            [
                found.forecast_depth([3, 1])["mean"][3] / new - 1,
                *(1 - found.coverage()["mean"]) / (1 - np.array(truth)) - 1,
            ]
        )
    assert (np.abs(np.mean(errors, 0)) < 0.1).all()
    assert not found.forecast_depth([3, 1]).loc[1].any()


def test_richness_is_bounded_only_if_the_features_run_out():
    finite = jc.discovery(survey(num_rows=12, num_species=20_000, shape=2.0)).richness(level=0.999)
    assert finite.is_bounded
    assert finite.observed < finite.lower < 20_000 < finite.upper < 25_000
    assert "in all" in repr(finite)
    endless = jc.discovery(zipf()).richness()
    assert (endless.is_bounded, endless.upper) == (False, np.inf)
    assert "do not bound the total" in repr(endless)
    assert endless.observed < endless.lower < endless.chao
    assert f"at least {endless.lower:,.0f} in all" in repr(endless)


def test_equally_common_features_and_a_complete_census_get_their_richness():
    rng = np.random.default_rng(0)
    even = [jc.discovery(rng.poisson(0.05, (30, 6000))).richness(level=0.999) for _ in range(9)]
    assert all(5500 < x.lower < 6000 < x.upper for x in even)
    # A table that misfits by chance gets a wider interval.
    assert np.median([x.upper for x in even]) < 7000
    with pytest.warns(UserWarning, match="sampling is nearly complete"):
        census = jc.discovery(rng.poisson(1.0, (100, 200))).richness()
    assert (census.median, census.is_bounded) == (200, True)


def test_the_table_its_draws_and_its_interpolation_agree():
    found = jc.discovery(zipf())
    long = found.forecast(100_000)
    short = found.forecast(777)
    draws = found.forecast_draws(777)
    assert list(short.index) == list(range(1, 778))
    assert (long.diff().dropna() >= 0).all(axis=None)
    assert long["mean"][777] == pytest.approx(short["mean"][777], 1e-3)
    assert_mean(draws, short["mean"][777])
    assert np.quantile(draws, [0.05, 0.95], method="inverted_cdf").tolist() == pytest.approx(
        short.iloc[-1, 1:].tolist(), abs=1
    )
    assert short.equals(jc.discovery(zipf()).forecast(777))


def test_presences_order_and_empty_columns_make_no_difference():
    counts = survey()
    other = np.pad(counts > 0, [(0, 0), (5, 0)])[::-1, ::-1]
    pd.testing.assert_frame_equal(*(jc.discovery(x).forecast(20) for x in (counts, other)))
    assert list(jc.discovery(other).coverage().index) == ["presences"]
    with pytest.raises(ValueError, match="only presences"):
        jc.discovery(other).forecast_depth(2)


def test_rarefaction_is_the_mean_over_all_choices_of_rows():
    counts = survey(num_rows=6)
    table = jc.discovery(counts).rarefaction()
    for size, line in table.iterrows():
        numbers = [seen(counts[list(rows)]) for rows in itertools.combinations(range(6), size)]
        assert line["mean"] == pytest.approx(np.mean(numbers))


def test_the_band_of_rarefaction_holds_the_communitys_curve_even_at_the_tables_size():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.6, 0.2, 400)
    truth = -np.expm1(-np.outer([3, 12], rates)).sum(1)
    tables = [
        jc.discovery(rng.poisson(rates, (12, 400))).rarefaction().loc[[3, 12]] for _ in range(60)
    ]
    assert np.mean([(x.lower < truth) & (truth < x.upper) for x in tables], 0).min() >= 0.8
    assert (tables[0].upper / tables[0].lower < 1.4).all()


@pytest.mark.slow
@pytest.mark.parametrize("is_one_sample", [False, True])
@pytest.mark.parametrize("name", ["Zipf", "even", "two classes"])
def test_intervals_hold_in_communities_from_outside_the_model(name, is_one_sample):
    rng = np.random.default_rng(0)
    trials = [trial(COMMUNITIES[name](rng), rng, is_one_sample=is_one_sample) for _ in range(60)]
    times = pd.DataFrame(trials).sum()
    assert stats.binom.sf(times["richness starts above"] - 1, 60, 0.05) > FALSE_ALARM
    assert (
        stats.binom.cdf(times[["forecast holds", "coverage holds"]], 60, 0.85).min() > FALSE_ALARM
    )


@pytest.mark.parametrize("num_rows", [3, 5])
def test_the_coverage_of_a_few_rows_holds(num_rows):
    rng = np.random.default_rng(0)
    held = []
    for probabilities in -np.expm1(-rng.lognormal(0, 1.5, (300, 300))):
        rows = rng.random((num_rows, 300)) < probabilities
        lower, upper = coverage_bounds(Samples.of_rows(sparse.csr_array(rows)), 0.9)
        held.append(lower <= probabilities[rows.any(0)].sum() / probabilities.sum() <= upper)
    assert np.mean(held) > 0.8


ONE_SITE = np.repeat([1, 2, 3, 5, 9, 30], [12, 8, 5, 4, 3, 2])


@pytest.mark.parametrize(
    "form",
    [
        list,
        pd.Series,
        lambda x: dict(enumerate(x)),
        lambda x: x[None],
        lambda x: x[:, None],
        sparse.coo_array,
    ],
)
def test_one_sample_in_any_form_has_its_coverage_richness_and_curves(form):
    found = jc.discovery(form(ONE_SITE))
    n = ONE_SITE.sum()
    assert (found.unit, found.size, found.num_features) == ("counts", n, 34)
    assert found.richness().chao == pytest.approx(34 + 12**2 / 16 * (n - 1) / n)
    coverage = 1 - 12 / n * (n - 1) * 12 / ((n - 1) * 12 + 16)
    assert found.coverage()["mean"].to_dict() == pytest.approx({"counts": coverage})
    expected = stats.hypergeom.sf(0, n, ONE_SITE, 40).sum()
    assert found.rarefaction()["mean"][40] == pytest.approx(expected)
    assert found.forecast(n)["mean"][n] == pytest.approx(found.forecast_depth(2)["mean"][2])


def test_one_sample_is_back_tested_on_subsamples_of_its_counts():
    line = jc.discovery(ONE_SITE).backtest(0.5, num_splits=40).iloc[0]
    assert (line.rows_fitted, line.rows_ahead) == (75, 75)
    assert line.new_features == pytest.approx(
        stats.hypergeom.pmf(0, 150, ONE_SITE, 75).sum(), abs=1.6
    )


def test_the_backtest_repeats_what_a_user_would_do():
    row = np.r_[np.ones(3), np.zeros(27)]
    counts = np.array([np.roll(row, 3 * j) for j in range(10)], int)  # every split looks the same
    table = jc.discovery(counts).backtest([0.5, 0.1], num_splits=3)
    assert list(table.index) == [0.5]
    line = table.iloc[0]
    forecast = jc.discovery(counts[:5]).forecast(5)["mean"][5]
    assert (line.rows_fitted, line.new_features, line.interval_held) == (5, 15, 1)
    assert line.chao == pytest.approx(chao(np.array([15, 0]), 5, 5))
    assert line.chao_error == pytest.approx(15 - line.chao)
    assert line.forecast == pytest.approx(forecast, 0.05)


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: (x > 0).sum(0) >= 2,
        lambda x: (x > 0).sum(0) >= 8,
        lambda x: x.sum(0) >= 2,
        lambda x: x.sum(0) >= 20,
    ],
)
def test_a_filtered_table_is_refused(keep):
    counts = survey() * np.random.default_rng(0).geometric(0.5, (40, 400))
    jc.discovery(counts)
    with pytest.raises(ValueError, match="filtered of its rare features"):
        jc.discovery(counts[:, keep(counts)])


def test_a_denoised_table_keeps_what_its_presences_say_and_nothing_more():
    counts = survey(depths=8.0)
    counts[counts == 1] = 0
    found = jc.discovery(counts)
    assert found.forecast(9).equals(jc.discovery(counts > 0).forecast(9))
    assert list(found.coverage().index) == ["presences"]
    with pytest.raises(ValueError, match="lost its counts of 1"):
        found.forecast_depth(2)
    with pytest.raises(ValueError, match="a total of at least 2"):
        jc.discovery(counts[0])


@pytest.mark.parametrize("mean", [3, 7, 12, 40])
def test_a_nearly_complete_census_is_not_taken_for_a_filtered_one(mean):
    rng = np.random.default_rng(0)
    assert not any(cut_of(x[x > 0]) for x in rng.poisson(mean, (30, 1_000)))


@pytest.mark.parametrize(
    "counts",
    [
        np.eye(50, dtype=int),
        np.ones((30, 20), int),
        [[1, 0, 4], [0, 2, 1]],
        [[1], [0]],
        [[10**15, 1], [3, 0]],
        np.ones((2, 9), int),
        sparse.eye_array(300_000, dtype=int),
    ],
    ids=["singletons", "no-singletons", "two-rows", "one-count", "huge", "two-full-rows", "large"],
)
def test_odd_tables_get_finite_answers(counts):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*filtered of its rare features")
        found = jc.discovery(counts)
    for table in found.forecast(1000), found.coverage(), found.rarefaction():
        assert (np.isfinite(table) & (table >= 0)).all(axis=None)
        assert (table.lower <= table.upper).all()
    assert found.richness().lower >= found.num_features


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.discovery([[1, 1]]), "one row of presences"),
        (lambda: jc.discovery([[0], [0]]), "Every count is zero"),
        (lambda: jc.discovery([[0.5], [1]]), "0.5"),
        (lambda: jc.discovery(survey()).forecast(10**8), "at most 10,000,000"),
        (lambda: jc.discovery(survey()).forecast(3, level=90), "level must be"),
        (lambda: jc.discovery(survey()).forecast_depth(0.5), "depths must be a number from 1"),
        (lambda: jc.discovery(survey()[:2]).backtest(), "shares of 2 rows"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def write_survey():
    table = pd.DataFrame(survey(), [f"plot{j}" for j in range(40)]).add_prefix("species")
    table.insert(0, "site", ["=hill"] * 20 + ["$bog_$"] * 18 + ["lone", ""])
    table.to_csv("a.csv")


def test_the_command_gives_what_python_does(run):
    write_survey()
    result = run("discover a.csv --forecast 7 --splits 2 --json")
    (line,) = json.loads(result.stdout)["discovery"]
    assert line["new"] == pytest.approx(jc.discovery(survey()).forecast(7)["mean"][7])
    assert line["features"] == seen(survey())
    report = json.loads(run("fit a.csv --process nbp --replicas 0 --forecast 7 --json").stdout)
    assert report["forecast"][-1]["mean"] == line["new"]


def test_the_command_goes_by_group_and_names_the_rows_that_it_leaves_out(run):
    write_survey()
    result = run(
        "discover a.csv --metadata-column site --by site --splits 2 --output out --pictures out"
    )
    assert "Rows with no site are left out: 1" in result.stderr
    assert "The group lone is left out" in result.stderr
    assert "site =hill: 20 rows" in result.stdout
    curves = pd.read_csv("out/curves.csv").set_index(["group", "rows"])
    assert curves["mean"]["'=hill", 20] == pytest.approx(seen(survey()[:20]))
    assert curves.part["$bog_$", 36] == "extrapolation"
    assert {"discovery.png", "discovery.pdf", "backtest.csv"} <= {
        x.name for x in Path("out").iterdir()
    }
    assert "no metadata column has that name" in run("discover a.csv --by place").stderr


def test_the_command_takes_one_site_and_both_commands_refuse_a_filtered_table(run):
    names = [f"sp{k}" for k in range(len(ONE_SITE))]
    pd.DataFrame({"species": names, "meadow": ONE_SITE}).to_csv("site.csv", index=False)
    result = run("discover site.csv --transpose --splits 2 --output out --pictures out")
    assert "New features in 150 more counts" in result.stdout
    assert pd.read_csv("out/curves.csv").counts.max() == 300

    table = pd.DataFrame(survey(), [f"plot{j}" for j in range(40)]).add_prefix("species")
    table.loc[:, (table > 0).sum() > 1].assign(site=["a", "b"] * 20).to_csv("cut.csv")
    assert "filtered of its rare" in run("discover cut.csv --label-column site --by label").stderr
    fitted = run("fit cut.csv --label-column site --process nbp --replicas 0")
    assert "No forecast is possible. All or nearly all" in fitted.stdout


def test_a_config_can_run_the_discover_command(run):
    write_survey()
    Path("run.toml").write_text('command = "discover"\ndata = "a.csv"\nsplits = 0\noutput = "out"')
    assert run("run run.toml").exit_code == 0
    assert json.loads(Path("out/result.json").read_text())["backtest"] == []
