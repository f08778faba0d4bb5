import math

import numpy as np
import pandas as pd
import pytest
from jax import random
from scipy import sparse, special, stats
from support.posteriors import fixed
from support.processes import COUNTS, OWN, PROCESSES, prior

import jaxcount as jc

each_process = pytest.mark.parametrize("process", PROCESSES)


def by_ratio(process, row, mass, c, pair):
    """The ratio of two matrix densities, summed over a fine grid of the row's own parameter."""
    t = np.linspace(-11.5, 11.5, 9_001)
    free = np.sinh(t)
    log_steps = np.log(np.cosh(t) * (t[1] - t[0]))
    a, b = pair
    both = np.vstack([np.pad(COUNTS, ((0, 0), (0, len(row) - 6))), row])
    if process == "nbp":
        law = jc.NBP(mass, c, 4)
        log_weights = 0
    elif process == "gnbp":
        earlier = np.tile(special.logit(OWN[process]), (len(t), 1))
        law = jc.GNBP(mass, c, logits=np.column_stack([earlier, free]))
        log_weights = (
            (a + b) * special.log_expit(free) - b * free - special.betaln(a, b) + log_steps
        )
    else:
        own = np.exp(free.clip(-600, 40))
        law = jc.BNBP(mass, c, np.column_stack([np.tile(OWN[process], (len(t), 1)), own]))
        log_weights = a * (free + np.log(b)) - b * own - special.gammaln(a) + log_steps
    ratio = special.logsumexp(np.asarray(law.log_prob(both)) + log_weights) - prior(
        process, mass, c
    ).log_prob(COUNTS)
    return ratio + math.log(math.comb(both.any(0).sum(), COUNTS.any(0).sum()))


@each_process
@pytest.mark.parametrize("pair", [(2, 1.5), (1e-3, 1e-3)])
def test_a_held_out_row_has_a_ratio_of_densities_with_its_parameter_integrated(process, pair):
    rows = np.array(
        [[2, 0, 1, 4, 9, 0, 1, 3], [0] * 8, [0] * 7 + [1], [900, 1, 0, 0, 5_000, 2, 0, 70]]
    )
    masses = (4.5, 2.0, 9.0)
    concentrations = (1.3, 0.4, 6.0)
    each = [
        [by_ratio(process, row, *draw, pair) for draw in zip(masses, concentrations, strict=True)]
        for row in rows
    ]
    scores = fixed(process, masses, concentrations, row=pair).log_predictive(rows)
    np.testing.assert_allclose(scores, special.logsumexp(each, 1) - np.log(3), atol=1e-5, rtol=0)


@pytest.mark.slow
@each_process
def test_held_out_probabilities_sum_to_one(process):
    counts = np.array([[2], [1]])
    own = OWN[process][:2]
    posterior = fixed(process, (0.5, 1.0), (60.0, 80.0), counts=counts, own=own, row=(6, 12))
    rows = np.indices((14, 12, 7, 4)).reshape(4, -1).T
    # New counts form a sequence, so they have no gaps.
    rows = rows[(np.diff((rows[:, 1:] > 0).astype(int)) <= 0).all(1)]
    assert np.exp(posterior.log_predictive(rows)).sum() == pytest.approx(1, abs=1e-6)


def test_rows_are_matched_by_name_or_by_position():
    frame = pd.DataFrame(COUNTS, columns=list("abcdef"))
    posterior = fixed("gnbp", counts=frame)
    plain = fixed("gnbp")
    with pytest.raises(ValueError, match="fitted on named columns"):
        posterior.log_predictive([[2, 0, 0, 0, 7, 0, 3]])
    expected = plain.log_predictive([[2, 0, 0, 0, 7, 0, 3]])
    named = pd.DataFrame({"z": [3], "e": [7], "a": [2]})
    vast = sparse.coo_array(([2, 7, 3], ([0, 0, 0], [0, 4, 10**11])), (1, 10**12))
    for model, rows in (posterior, named), (plain, vast):
        np.testing.assert_allclose(model.log_predictive(rows), expected, rtol=1e-12)
    with pytest.warns(UserWarning, match="go by position"):
        plain.log_predictive(frame)
    assert posterior.log_predictive(frame[:0]).shape == (0,)
    with pytest.raises(ValueError, match="No column name matches"):
        posterior.log_predictive(named[["z"]])
    with pytest.raises(ValueError, match="at least the 6 fitted columns"):
        plain.log_predictive([[1, 2]])


@each_process
def test_empty_matrices_and_many_rows(process):
    rows = np.tile([[0, 0], [3, 0], [1, 1]], (700, 1))
    scores = fixed(process, counts=np.zeros((3, 2))).log_predictive(rows).reshape(-1, 3)
    np.testing.assert_allclose(scores, np.tile(scores[0], (700, 1)), rtol=1e-9)
    assert (scores < 0).all()
    np.testing.assert_allclose(
        fixed(process, counts=np.zeros((3, 2))).log_predictive([[0, 0]]), scores[0, 0], 1e-7
    )


@pytest.mark.slow
def test_the_comparison_finds_the_prior_that_made_the_table():
    counts = jc.GNBP(15.0, 1.0, stats.beta.rvs(4, 2, size=30, random_state=0)).sample(random.key(0))
    table = jc.compare_priors(counts, processes=PROCESSES, num_folds=2)
    assert list(table.index) == ["gnbp", "bnbp", "nbp"]
    assert (table["difference"][1:] < -2 * table["standard_error"][1:]).all()
    with pytest.raises(ValueError, match="at least 2"):
        jc.compare_priors([[1, 2]])
