"""`diversity`, its curves and its command."""

import itertools
import json
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import jaxcount as jc
from jaxcount.unseen import hill_numbers
from jaxcount.unseen.samples import Samples

SAMPLE = np.array([4, 2, 2, 1, 1, 1])
PLOTS = np.array(
    [
        [1, 1, 0, 0, 0, 1],
        [1, 0, 1, 0, 0, 0],
        [1, 1, 0, 1, 0, 0],
        [1, 0, 1, 0, 0, 0],
        [0, 1, 0, 0, 1, 0],
    ]
)
INDIVIDUALS = np.eye(6, dtype=int).repeat(SAMPLE, 0)


def hill(counts):
    shares = counts / counts.sum()
    return [np.count_nonzero(shares), np.exp(special.entr(shares).sum()), 1 / (shares @ shares)]


@pytest.mark.parametrize(("table", "units"), [(SAMPLE, INDIVIDUALS), (PLOTS, PLOTS)])
def test_rarefaction_and_its_coverage_are_those_of_all_subsamples(table, units):
    for depth in range(1, len(units) + 1):
        chosen = [list(x) for x in itertools.combinations(range(len(units)), depth)]
        subsamples = np.array([units[rows].sum(0) for rows in chosen])
        shares = subsamples / subsamples.sum(1).mean()
        expected = [
            (shares > 0).sum(1).mean(),
            np.exp(special.entr(shares).sum(1).mean()),
            1 / (shares**2).sum(1).mean(),
        ]
        found = jc.diversity(table, depth=depth)
        assert_allclose(found.estimate, expected)
        assert_allclose(found.observed, hill(units.sum(0)))
        if depth < len(units):
            others = units.sum(0) - subsamples
            assert found.coverage[0] == pytest.approx(others[subsamples > 0].sum() / others.sum())


@pytest.mark.parametrize(
    ("counts", "depth"),
    [
        ([900, 520, 77, 2, 1], 600),
        ([900, 520, 77, 2, 1], 1_499),
        ([10**12, 3 * 10**9, 10**7, 2], 10**5),
    ],
)
def test_large_counts_keep_their_digits(counts, depth):
    mpmath.mp.dps = 40
    n = sum(counts)
    richness = entropy = 0
    for x in counts:
        mean = depth * x / n
        for k in range(max(1, int(mean) - 300), min(x, depth, int(mean) + 300) + 1):
            ways = mpmath.binomial(x, k) * mpmath.binomial(n - x, depth - k)
            probability = ways / mpmath.binomial(n, depth)
            richness += probability
            entropy -= probability * k / depth * mpmath.log(k / depth)
    found = jc.diversity(counts, orders=(0, 1), depth=depth).estimate
    assert_allclose(found, [float(richness), float(mpmath.exp(entropy))], rtol=1e-8)


@pytest.mark.parametrize("counts", [SAMPLE, np.array([5, 3, 1, 1, 1]), np.array([5, 3, 2])])
def test_the_asymptotic_estimates_are_the_published_ones(counts):
    n = counts.sum()
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    unseen = (n - 1) / n * (once**2 / twice if twice else once * (once - 1)) / 2
    entropy = sum(x / n * (1 / np.arange(x, n)).sum() for x in counts)
    if once:
        a = 2 * twice / ((n - 1) * once + 2 * twice) if twice else 2 / ((n - 1) * (once - 1) + 2)
        r = np.arange(1, n)
        entropy += once / n * (1 - a) ** (1 - n) * (-np.log(a) - ((1 - a) ** r / r).sum())
    expected = [len(counts) + unseen, np.exp(entropy), n * (n - 1) / (counts @ (counts - 1))]
    assert_allclose(jc.diversity(counts).estimate, expected)
    assert_allclose(jc.diversity(counts, depth=10**13).estimate, expected)


@pytest.mark.parametrize("table", [SAMPLE, PLOTS])
def test_extrapolation_closes_the_same_share_of_its_gap_with_each_unit(table):
    size = jc.diversity(table).sample_depth[0]
    curves = jc.diversity(table, orders=(0, 1), depth=range(size - 1, size + 4))
    gaps = jc.diversity(
        table, orders=(0, 1)
    ).estimate.to_numpy() - curves.estimate.to_numpy().reshape(-1, 2)
    ratios = gaps[1:] / gaps[:-1]
    assert_allclose(ratios, ratios[[0] * 4])
    assert ((ratios > 0) & (ratios < 1)).all()


@pytest.mark.parametrize("coverage", [0.3, 0.7, 0.99])
def test_one_coverage_gives_each_sample_the_depth_that_reaches_it(coverage):
    table = np.array([SAMPLE, [40, 9, 2, 1, 1, 0], [3, 3, 2, 1, 1, 1]])
    found = jc.diversity(table, coverage=coverage)
    for line in found.itertuples():
        around = [int(line.depth), int(line.depth) + 1]
        ends = jc.diversity(table[line.sample], orders=line.order, depth=around)
        assert ends.estimate[0] - 1e-9 <= line.estimate <= ends.estimate[1]
        assert line.coverage == pytest.approx(coverage) or line.depth == 1


@pytest.mark.parametrize("depth", [3, 4, 5, 11, 20, np.inf])
@pytest.mark.parametrize("of_presences", [False, True])
def test_the_errors_are_those_of_leaving_each_unit_out(depth, of_presences):
    units = PLOTS if of_presences else INDIVIDUALS

    def sample(rows):
        if of_presences:
            return Samples.of_rows(sparse.csr_array(rows))
        return Samples.of_counts(sparse.csr_array(rows.sum(0, keepdims=True)))

    effort = np.array([float(depth)])
    left_out = [sample(np.delete(units, i, 0)) for i in range(len(units))]
    values = np.log([hill_numbers.estimates(x, effort, (0, 1, 2))[1:, 0] for x in left_out])
    total = units.sum()
    least = np.array([0, 1, 1]) * (3 + np.log1p(total) ** 2) / total**2
    expected = np.sqrt(np.maximum(values.var(0) * (len(units) - 1), least))
    assert_allclose(hill_numbers.log_errors(sample(units), effort, (0, 1, 2))[:, 0], expected)


COMMUNITIES = {
    "Zipf": np.arange(1, 3_000.0) ** -1.2,
    "even": np.ones(150),
    "lognormal": np.random.default_rng(0).lognormal(0, 1.8, 400),
}


@pytest.mark.parametrize("size", [100, 1_000])
@pytest.mark.parametrize("name", COMMUNITIES)
def test_intervals_hold_and_richness_is_never_overstated(name, size):
    shares = COMMUNITIES[name] / COMMUNITIES[name].sum()
    table = np.random.default_rng(1).multinomial(size, shares, 400)
    found = jc.diversity(table)
    truth = np.tile(hill(shares), 400)
    assert ((found.lower <= truth) & (truth <= found.upper)).groupby(found.order).mean().min() > 0.8
    assert (found.lower > truth)[found.order == 0].mean() < 0.1
    rarefied = jc.diversity(table, orders=0, depth=size // 2)
    expected = stats.binom.sf(0, size // 2, shares).sum()
    assert 0.8 < ((rarefied.lower <= expected) & (expected <= rarefied.upper)).mean() < 1


def test_no_order_is_overstated_when_features_seldom_repeat():
    table = np.random.default_rng(0).multinomial(50, np.full(1_000, 1e-3), 500)
    found = jc.diversity(table)
    assert (found.lower > 1_000).groupby(found.order).mean().max() < 0.1
    assert jc.diversity(SAMPLE, depth=10**6).lower[0] == pytest.approx(
        jc.diversity(SAMPLE).lower[0]
    )


def test_intervals_of_presences_allow_for_features_that_come_together():
    rng = np.random.default_rng(0)
    probabilities = rng.beta(0.7, 2, 150)
    table = rng.random((6_000, 150)) < probabilities * rng.choice([0.3, 1.0], (6_000, 1))
    found = jc.diversity(table, orders=0, depth=10, by=np.arange(6_000) // 20)
    expected = (1 - (1 - 0.65 * probabilities) ** 10).sum()
    assert 0.8 < ((found.lower <= expected) & (expected <= found.upper)).mean() < 0.98


def test_names_groups_and_containers_make_no_difference():
    frame = pd.DataFrame([SAMPLE, SAMPLE[::-1] * 2 - 1], ["b", "a"])
    found = jc.diversity(frame, orders=(2, 0), by=pd.Series({"a": "wet", "b": "dry"}))
    assert found[["sample", "group", "order"]].to_numpy().tolist() == [
        ["b", "dry", 2], ["b", "dry", 0], ["a", "wet", 2], ["a", "wet", 0]
    ]  # fmt: skip
    wide = sparse.csr_array((frame.to_numpy().ravel(), np.arange(12) * 10**8, [0, 6, 12]))
    assert_allclose(jc.diversity(wide, orders=(2, 0)).upper, found.upper)
    assert_allclose(jc.diversity(PLOTS * 3, presences=True).upper, jc.diversity(PLOTS).upper)
    with pytest.warns(UserWarning, match="Rows with no by are left out: 1"):
        assert set(jc.diversity(PLOTS, by=["x", "x", "NA", "x", "x"])["sample"]) == {"x"}


@pytest.mark.parametrize("options", [{}, {"depth": 4}, {"depth": 50}, {"coverage": 0.8}])
def test_odd_samples_get_an_estimate_or_a_note(options):
    table = [
        [0, 0, 0, 0],
        [1, 0, 0, 0],
        [0, 2, 0, 0],
        [9, 0, 0, 0],
        [1, 1, 1, 1],
        [5, 5, 5, 5],
        [2, 1, 0, 0],
    ]
    found = jc.diversity(table, **options)
    is_small = found["sample"] < 3
    assert found.observed[found.order == 0].tolist() == [0, 1, 1, 1, 4, 4, 2]
    assert found.estimate[is_small].isna().all()
    assert found.note[is_small].str.startswith("too few").all()
    rest = found[~is_small]
    assert ((rest.lower >= 1) & (rest.lower <= rest.estimate) & (rest.estimate <= rest.upper)).all()
    assert np.isfinite(rest.lower).all()
    assert (rest.note[np.isinf(rest.estimate)] == "no feature was seen twice").all()


def test_a_table_without_singletons_says_which_orders_it_cannot_support():
    table = np.random.default_rng(0).poisson(5 * COMMUNITIES["lognormal"] / 10, (4, 400))
    table[table == 1] = 0
    with pytest.warns(UserWarning, match="cannot support orders 0 and 1"):
        found = jc.diversity(table)
    assert (found.estimate.isna() == (found.order < 2)).all()
    assert found.sample_coverage.isna().all()
    assert jc.diversity(table, depth=100).estimate.notna().all()
    whole = np.random.default_rng(1).poisson(COMMUNITIES["lognormal"] / 2, (8, 400))
    with pytest.warns(UserWarning, match="cannot support orders 0 and 1"):
        merged = jc.diversity(np.vstack([table, whole]), orders=0)
    assert merged.estimate.isna().tolist() == [True] * 4 + [False] * 8
    with pytest.raises(ValueError, match="Coverage is estimated from the singletons"):
        jc.diversity(table, coverage=0.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orders": 3}, "one or more of 0, 1 and 2"),
        ({"orders": []}, "one or more of 0, 1 and 2"),
        ({"depth": 5, "coverage": 0.9}, "not both"),
        ({"depth": 0}, "at least 1"),
        ({"depth": []}, "empty list"),
        ({"coverage": 95}, "between 0 and 1"),
        ({"level": 90}, "between 0 and 1"),
        ({"counts": [0, 0]}, "Every count is zero"),
        ({"counts": [0.5, 2]}, "0.5"),
        ({"by": [1, 2]}, "for each of the 1 rows"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jc.diversity(**{"counts": SAMPLE} | options)


def two_sites():
    rng = np.random.default_rng(0)
    rates = COMMUNITIES["lognormal"] / 10 * np.repeat([[1.0] * 400, [2.0] * 200 + [0] * 200], 10, 0)
    table = pd.DataFrame(rng.poisson(rates)).add_prefix("taxon").rename("plot{}".format)
    return table, ["=rich"] * 10 + ["_poor"] * 10


def test_curves_are_each_samples_own_or_their_groups_mean():
    table, sites = two_sites()
    ax = jc.plots.diversity(table[:2], 1)
    for solid, dashed, (_, row) in zip(
        ax.lines[::2], ax.lines[1::2], table.iterrows(), strict=False
    ):
        assert (solid.get_xdata()[-1], dashed.get_xdata()[-1]) == (row.sum(), 2 * row.sum())
        assert solid.get_ydata()[-1] == pytest.approx(hill(row.to_numpy())[1])

    ax = jc.plots.diversity(table, by=sites)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["=rich", "_poor"]
    for line, rows in zip(ax.lines[::2], (table[:10], table[10:]), strict=True):
        assert line.get_xdata()[-1] == rows.sum(axis=1).min()
        found = jc.diversity(rows, orders=0, depth=int(line.get_xdata()[-1]))
        assert line.get_ydata()[-1] == pytest.approx(found.estimate.mean())


def test_curves_keep_their_names_when_a_category_has_none():
    rng = np.random.default_rng(0)
    plots = rng.random((12, 200)) < np.repeat([[0.4], [0.02]], 6, 0)
    ax = jc.plots.diversity(plots, 0.0, by=pd.Categorical(list("abbbbbcccccc"), list("cxba")))
    heights = {
        x.get_text(): y.get_ydata()[-1]
        for x, y in zip(ax.get_legend().get_texts(), ax.lines[::2], strict=True)
    }
    assert heights == {"b": plots[1:6].any(0).sum(), "c": plots[6:].any(0).sum()}
    with pytest.raises(ValueError, match="A curve needs"):
        jc.plots.diversity(plots, by=np.arange(12) // 2)
    with pytest.raises(ValueError, match="No row has a value"):
        jc.plots.diversity(3 * plots, by=[None] * 12)


def test_the_command_gives_what_python_does_by_group(run):
    table, sites = two_sites()
    table.assign(site=sites).to_csv("a.csv")
    command = "diversity a.csv --metadata-column site --by site"
    result = run(f"{command} --depth 150 --show 3 --output out --pictures out")
    assert "Hill numbers at 150 counts, with 90% intervals" in result.stdout
    assert "17 more" in result.stdout
    expected = jc.diversity(table, depth=150, by=sites)
    assert_allclose(pd.read_csv("out/diversity.csv").upper, expected.upper)
    rich = expected.query("group == '=rich' and order == 0").estimate
    means = pd.read_csv("out/groups.csv").iloc[0]
    assert means.group == "'=rich"
    assert_allclose([means.lower, means.upper], stats.t.interval(0.9, 9, rich.mean(), rich.sem()))
    assert {"curves.csv", "diversity.png"} <= {x.name for x in Path("out").iterdir()}

    lines = json.loads(run(f"{command} --presences --orders 0 --json").stdout)["diversity"]
    assert [(x["sample"], x["sample_depth"], x["upper"]) for x in lines] == [
        ("=rich", 10, None), ("_poor", 10, None)
    ]  # fmt: skip
    table.assign(pair=np.arange(20) // 2).to_csv("b.csv")
    run("diversity b.csv --metadata-column pair --by pair --presences --output few --pictures few")
    assert pd.read_csv("few/diversity.csv").observed.min() > 1
    assert "not both" in run(f"{command} --depth 5 --coverage 0.9").stderr
