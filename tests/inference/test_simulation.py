"""Replicas, further rows and checks."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import oracles
from support.posteriors import expected_new_columns, fixed
from support.processes import COUNTS, OWN, PROCESSES, prior
from support.statistical import Z_LIMIT, assert_frequencies, assert_mean

import jaxcount as jc
from jaxcount.processes.sparse_draws import draw_rows

each_process = pytest.mark.parametrize("process", PROCESSES)


@pytest.fixture
def short_chunks(monkeypatch):
    """For many draws of a tiny matrix, whose time would go on padding."""
    monkeypatch.setattr("jaxcount.processes.sparse_draws._CHUNK", 64)


def exposures(process):
    return np.array(oracles.exposures(process, OWN[process]), float)


@pytest.mark.slow
@each_process
def test_the_columns_of_a_sparse_draw_have_their_law(process):
    mass = 60_000.0
    c = 2.5
    rng = np.random.default_rng(0)
    law = prior(process, mass, c)
    matrix = draw_rows(law._process, rng, mass, c, exposures(process), np.empty(0)).toarray()
    expected = float(law.expected_num_columns)
    assert abs(matrix.shape[1] - expected) < Z_LIMIT * np.sqrt(expected)
    columns = np.indices((6, 6, 6)).reshape(3, -1).T[1:].tolist()
    b = c + exposures(process).sum()
    chances = [float(oracles.column_weight(process, x, b, OWN[process])) for x in columns]
    seen = Counter(map(tuple, matrix.T.tolist()))
    assert_frequencies(
        [seen[tuple(x)] for x in columns], np.array(chances) * mass / expected, matrix.shape[1]
    )


@each_process
def test_further_rows_follow_the_predictive_law(process):
    # Many like columns make one row a large sample. Counts of 1 fix the tables too.
    size = 30_000
    own = np.full(3, 0.7)
    mass = 40_000.0
    posterior = fixed(process, (mass,), counts=np.ones((3, size)), own=own)
    row = posterior.sample_rows(1, random_state=0).matrix.toarray()[0]
    b = 1.3 + float(sum(oracles.exposures(process, own)))
    old = [float(oracles.old_count(process, n, 3, b, 0.7)) for n in range(15)]
    new = [float(oracles.new_count(process, n, b, 0.7)) for n in range(1, 15)]
    assert_frequencies(np.bincount(row[:size], minlength=15)[:15], old, size)
    assert_frequencies(np.bincount(row[size:], minlength=15)[1:15], new, len(row) - size)
    rate = mass * float(oracles.column_rate(process, b, oracles.exposures(process, own)[0]))
    assert abs(len(row) - size - rate) < Z_LIMIT * np.sqrt(rate)


def test_further_rows_keep_the_names_and_never_reuse_one():
    frame = pd.DataFrame(COUNTS, columns=["a", "b", "new 1", "d", "e", "f"])
    posterior = fixed("nbp", (40.0,), counts=frame)
    rows = posterior.sample_rows(50, random_state=1)
    assert list(rows.column_names[:8]) == [*frame.columns, "new 2", "new 3"]
    np.testing.assert_array_equal(rows.matrix.sum(0)[:6] > 0, COUNTS.any(0))
    assert (rows.matrix != posterior.sample_rows(50, random_state=1).matrix).nnz == 0


def test_further_rows_extend_a_vast_range_of_names():
    counts = jc.Counts(sparse.eye_array(3, 10**12), column_names=pd.RangeIndex(1, 10**12 + 1))
    rows = fixed("nbp", (40.0,), counts=counts).sample_rows(5, random_state=0)
    assert rows.column_names[-1] == rows.shape[1] > 10**12


def test_draws_past_the_limits_are_refused():
    with pytest.raises(ValueError, match="limit is 33,554,432"):
        fixed("nbp", (1e12,)).replicate()
    with pytest.raises(OverflowError, match="heavy tail"):
        fixed("bnbp", (1.0,), (0.01,)).replicate(random_state=0)
    assert np.isfinite(fixed("bnbp", (1.0,), (0.01,)).check(5).summary()).all(axis=None)


@pytest.mark.usefixtures("short_chunks")
def test_checks_measure_the_matrix_and_flag_only_a_misfit():
    checks = fixed("nbp").check(400)
    observed = checks.statistics.loc["observed"]
    assert observed["num_columns"] == COUNTS.any(0).sum()
    assert observed["largest_count"] == COUNTS.max()
    assert observed["sd_of_row_sums"] == pytest.approx(COUNTS.sum(1).std())
    np.testing.assert_array_equal(checks.row_sums.loc["observed"], COUNTS.sum(1))
    np.testing.assert_array_equal(checks.frequencies.sum(axis=1), checks.statistics["num_columns"])
    assert_mean(checks.statistics["num_columns"][1:], prior("nbp").expected_num_columns)
    assert_mean(checks.row_sums[1:], 4.5 / 1.3)

    frequencies = fixed("nbp", counts=[[1, 1, 2, 3, 4, 5, 9]] + [[0] * 7] * 2).check(1).frequencies
    assert frequencies.iloc[0].to_dict() == {"1": 2, "2": 1, "3-4": 2, "5-8": 1, "9+": 1}

    own = np.linspace(0.3, 0.95, 20)
    (counts,) = fixed("gnbp", (30.0,), counts=np.zeros((20, 1)), own=own).replicate(random_state=0)
    p_values = {p: jc.fit(counts, p).check().summary()["p_value"] for p in ("nbp", "gnbp")}
    assert p_values["nbp"]["sd_of_row_sums"] == 0 < p_values["gnbp"]["sd_of_row_sums"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_chunks")
def test_further_rows_bring_the_expected_number_of_new_columns():
    posterior = fixed("gnbp", (4.0, 9.0), (1.0, 3.0))
    rng = np.random.default_rng(0)
    new = [posterior.sample_rows(6, random_state=rng).shape[1] - 6 for _ in range(400)]
    assert_mean(new, expected_new_columns(posterior, 6))


@pytest.mark.usefixtures("short_chunks")
def test_one_seed_does_not_couple_two_posteriors():
    first, second = (fixed("nbp", (mass,)).check(400).statistics.total[1:] for mass in (4.5, 4.6))
    assert abs(np.corrcoef(first, second)[0, 1]) < Z_LIMIT / np.sqrt(len(first))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.check(0), "num_matrices must be at least 1"),
        (lambda p: p.sample_rows(2.5), "num_rows must be an integer"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fixed("nbp"))


def test_the_statistics_of_prevalence_variance_and_richness():
    counts = np.array([[3, 0, 1, 0, 40, 0], [0, 2, 0, 0, 12, 4], [1, 0, 0, 0, 0, 0]])
    checks = fixed("nbp", counts=counts).check(20)
    seen = counts[:, counts.any(0)]
    observed = checks.statistics.loc["observed"]
    totals = seen.sum(0)
    variances = seen.var(0, ddof=1)
    assert observed.prevalence_slope == pytest.approx(
        np.polyfit(np.log(totals), np.log((seen > 0).sum(0)), 1)[0]
    )
    assert observed.variance_slope == pytest.approx(
        np.polyfit(np.log(totals), np.log(variances), 1)[0]
    )
    assert checks.row_richness.loc["observed"].tolist() == [3, 3, 1]
    assert checks.prevalence.loc["observed"].dropna().to_dict() == pytest.approx(
        {1: 1 / 3, 2: 1 / 3, 4: 1 / 2, 64: 2 / 3}
    )
    assert checks.variance_ratios.loc["observed", 4] == pytest.approx((7 / 4 + 4) / 2)
    line = checks.summary().loc["largest_count"]
    assert line.miss == pytest.approx((40 - line.upper) / (line.upper + 10))
    assert line.miss > 0 == checks.summary().miss["num_columns"]
