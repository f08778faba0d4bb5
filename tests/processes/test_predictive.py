import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import random
from jax.experimental.sparse import BCOO
from jax.test_util import check_grads
from scipy import sparse, special
from support import oracles
from support.pairs import each_pair
from support.processes import COUNTS, PROCESSES, TABLES, predictive, prior
from support.statistical import assert_frequencies, assert_mean

import jaxcount as jc

ROW = np.array([2, 0, 1, 4, 9, 0, 1, 0])
ROWS = np.array([ROW, 0 * ROW, [0, 0, 0, 0, 0, 0, 3, 1], [70, 17, 0, 0, 5_000, 1, 0, 900]])
OWN = {"nbp": 1.0, "gnbp": 0.6, "bnbp": 0.8}
each_process = pytest.mark.parametrize("process", PROCESSES)


def earlier(process):
    return TABLES if process == "gnbp" else COUNTS


def next_row(process, own=None, *, mass=4.5, concentration=1.3, **options):
    own = OWN[process] if own is None else own
    return predictive(prior(process, mass, concentration), earlier(process), own, **options)


@pytest.mark.slow
@pytest.mark.parametrize("case", oracles.REFERENCE["row"], ids=lambda case: case["process"])
def test_reference_scores(case):
    law = next_row(case["process"], case["own_parameter"])
    np.testing.assert_allclose(law.rate, case["b"], rtol=1e-14)
    np.testing.assert_array_equal(law.totals, case["totals"][:6])
    score = law.log_score(case["row"], vocabulary=case["vocabulary"])
    np.testing.assert_allclose(score, case["log_score"], rtol=0, atol=1e-10)


@pytest.mark.slow
@each_pair(
    process=PROCESSES, vocabulary=[None, "infinite", "finite"], kind=["dense", "sparse", "traced"]
)
def test_every_kind_of_input_equals_a_visit_to_every_feature(process, vocabulary, kind):
    def score(law, rows):
        return law.log_score(rows, vocabulary=vocabulary) if vocabulary else law.log_prob(rows)

    law = next_row(process)
    expected = [
        oracles.log_row(process, vocabulary, row, law.totals, 4.5, float(law.rate), OWN[process])
        for row in ROWS
    ]
    if kind == "traced":
        values = [
            jax.jit(score)(law, make(ROWS)) for make in (np.array, jc.prepare, BCOO.fromdense)
        ]
    else:
        values = [score(law, ROWS if kind == "dense" else sparse.csr_array(ROWS))]
    for value in values:
        np.testing.assert_allclose(value, expected, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("process", "masses"),
    # Only the BNBP's zeros take another route for each shape.
    [("nbp", (2, 30)), ("gnbp", (2, 1)), ("bnbp", (2, 1)), ("bnbp", (2, 30)), ("bnbp", ())],
)
def test_rows_classes_and_draws_broadcast(process, masses):
    rng = np.random.default_rng(0)
    rows = rng.negative_binomial(0.5, 0.3, (30, 8))
    own = rng.uniform(0.01, 0.99, 30) * (1e4 ** rng.uniform(-1, 1, 30) if process == "bnbp" else 1)
    classes = np.stack([TABLES, COUNTS, 0 * COUNTS])[:, None, None]
    law = predictive(prior(process, rng.uniform(1, 9, masses)), classes, own, vocabulary="open")
    scores = law.log_score(sparse.csr_array(rows), vocabulary="finite")
    assert scores.shape == (3, masses[0] if masses else 1, 30)
    np.testing.assert_allclose(scores, law.log_score(rows[None], vocabulary="finite"), rtol=1e-10)
    one = law.log_prob(sparse.csr_array(rows[:1]))
    np.testing.assert_allclose(one, law.log_prob(rows[0]), rtol=1e-10, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("process", ["nbp", "bnbp", "gnbp"])
def test_predictive_is_the_ratio_of_matrix_densities(process):
    before = prior(process)
    own = np.append(
        before.probs if process == "gnbp" else before._parameters().row_parameter, OWN[process]
    )
    after = prior(process, own=own)

    def extended(matrix, row):
        return np.vstack([np.pad(matrix, ((0, 0), (0, 2))), row])

    if process == "gnbp":
        choices = itertools.product(*(range(min(n, 1), n + 1) for n in ROW))
        tables = np.array([extended(TABLES, row) for row in choices])
        joint = special.logsumexp(after.log_prob(extended(COUNTS, ROW), table_counts=tables))
        ratio = joint - before.log_prob(COUNTS, table_counts=TABLES)
    else:
        ratio = after.log_prob(extended(COUNTS, ROW)) - before.log_prob(COUNTS)
    places = np.log(special.comb(5 + 2, 2))
    np.testing.assert_allclose(next_row(process).log_prob(ROW) - places, ratio, rtol=0, atol=1e-10)


@pytest.mark.slow
@each_process
@pytest.mark.usefixtures("optimised")
def test_draws_follow_log_prob_and_the_moments(process):
    counts = np.array([[1, 0, 0], [2, 0, 1], [0, 0, 0]])
    law = predictive(prior(process, 3.0, 6.0), counts, OWN[process])
    rows = np.asarray(law.sample(random.key(0), (40_000,)))
    distinct, frequencies = np.unique(rows, axis=0, return_counts=True)
    small = distinct.sum(1) <= 4
    assert_frequencies(frequencies[small], np.exp(law.log_prob(distinct[small])), len(rows))
    assert_mean(rows[:, :3], law.mean)
    assert_mean((rows[:, :3] - law.mean) ** 2, law.variance)
    assert_mean((rows[:, 3:] > 0).sum(1), law.num_new_columns.mean)
    assert_mean(rows[:, 3:][rows[:, 3:] > 0], law.new_count.mean)


@pytest.mark.slow
@each_process
def test_gradients_match_finite_differences(process):
    rows = jc.prepare(np.tile(ROWS[:3], (8, 1)))

    @jax.jit
    def total(mass, concentration, own):
        law = next_row(process, own, mass=mass, concentration=concentration)
        return law.log_score(rows, vocabulary="finite").sum()

    check_grads(total, (4.5, 1.3, jnp.linspace(0.1, 0.9, 24)), 1, modes=["rev"], eps=1e-6)


@pytest.mark.slow
@each_process
def test_many_entries_go_in_chunks_to_the_same_result(process):
    def scores(rows, mass):
        value = next_row(process, mass=mass).log_score(rows, vocabulary="finite")
        return value.mean(), value[:4]

    rows = np.vstack([ROWS[:3]] * 1_500 + [ROWS[3]])
    weights = np.array([1_500] * 3 + [1]) / len(rows)
    (mean, first), slope = jax.value_and_grad(scores, 1, has_aux=True)(jc.prepare(rows), 4.5)

    def few(mass):
        return scores(jc.prepare(ROWS), mass)[1]

    values, slopes = jax.jvp(few, (4.5,), (1.0,))
    np.testing.assert_allclose(first[:3], values[:3], rtol=1e-10)
    np.testing.assert_allclose([mean, slope], [weights @ values, weights @ slopes], rtol=1e-9)


def test_named_columns_are_matched_by_name():
    law = prior("nbp").predictive(pd.DataFrame(COUNTS, columns=list("abcdef")))
    rows = pd.DataFrame(ROWS, columns=list("abcdefgh")).iloc[:, ::-1]
    expected = law.log_score(ROWS, vocabulary="finite")
    np.testing.assert_allclose(law.log_score(rows, vocabulary="finite"), expected, rtol=1e-12)
    np.testing.assert_allclose(law.log_prob(rows[["b"]]), law.log_prob(ROWS * (np.arange(8) == 1)))


def test_capacity_of_a_compiled_draw():
    sample = jax.jit(lambda law: law.sample(random.key(0)))
    assert sample(next_row("nbp", max_new_columns=20)).shape == (26,)
    with pytest.raises(ValueError, match="Set max_new_columns"):
        sample(next_row("nbp"))
    with pytest.raises(RuntimeError, match="raise max_new_columns"):
        np.asarray(sample(next_row("nbp", mass=500.0, max_new_columns=20)))


def test_bad_rows():
    law = next_row("bnbp")
    with pytest.raises(ValueError, match="at least the 6 columns"):
        law.log_prob(ROW[:5])
    with pytest.raises(ValueError, match="row 0, column 0"):
        law.log_prob(-ROWS)
    with pytest.raises(ValueError, match=r"predictive \(3,\), rows \(4,\)"):
        next_row("bnbp", np.ones(3)).log_prob(ROWS)
    with pytest.raises(ValueError, match="dispersion is -1"):
        next_row("bnbp", -1)
    scores = jax.jit(law.log_prob)(jnp.asarray(ROWS).at[2, 0].set(-1))
    assert np.isfinite(scores).tolist() == [True, True, False, True]


def test_the_zeros_of_many_bnbp_columns_add_up():
    totals = np.arange(1, 2_501)
    law = jc.BNBP(4.5, 1.3, [2.0]).predictive(totals[None], 0.8)
    zeros = special.betaln(totals, 3.3 + 0.8) - special.betaln(totals, 3.3)
    expected = zeros.sum() - 4.5 * (special.digamma(4.1) - special.digamma(3.3))
    np.testing.assert_allclose(law.log_prob(0 * totals), expected, rtol=1e-10)


@pytest.mark.parametrize(("rate", "dispersion"), [(0.01, 1e-3), (2.0, 0.7), (5e4, 300.0)])
def test_a_condensed_histogram_has_the_same_zeros(rate, dispersion):
    totals = 10 ** np.random.default_rng(0).uniform(-4, 7, 3000)
    process = jc.BNBP._process
    repeats = np.arange(3000.0) % 7 + 1
    few = process.histogram(totals, repeats)
    assert len(few[0]) < 300
    assert few[1].sum() == pytest.approx(repeats.sum(), rel=1e-12)
    given = jnp.array([rate]), jnp.array([dispersion])
    expected = process.log_zeros(jnp.array(totals), jnp.array(repeats), *given)
    np.testing.assert_allclose(process.log_zeros(*map(jnp.array, few), *given), expected, 1e-11)
