import numpy as np
import pytest
from support.integrated import HYPERPRIORS
from support.posteriors import fixed
from support.processes import COUNTS, OWN, PROCESSES
from support.statistical import Z_LIMIT

import jaxcount as jc
from jaxcount.inference.posteriors import posterior as module

arviz = pytest.importorskip("arviz")


@pytest.mark.slow
@pytest.mark.parametrize("process", PROCESSES)
def test_a_rows_log_likelihood_is_its_predictive_from_the_others(process):
    found = fixed(process).to_arviz().log_likelihood["counts"].to_numpy()[0, 0]
    for row in range(3):
        others = fixed(process, counts=np.delete(COUNTS, row, 0), own=np.delete(OWN[process], row))
        assert found[row] == pytest.approx(others.log_predictive(COUNTS[[row]])[0], abs=1e-7)


@pytest.mark.slow
def test_loo_agrees_with_refitting(optimised):
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(rng.gamma(0.5, 1.0, 25) + 1e-3, 0.5, (8, 25))

    def fitted(rows):
        return jc.fit(rows, "gnbp", hyperpriors=HYPERPRIORS, random_state=0)

    data = fitted(counts).to_arviz()
    result = arviz.loo(data, pointwise=True)
    found = np.asarray(result["loo_i"] if arviz.__version__.startswith("0.") else result.elpd_i)
    refits = [
        fitted(np.delete(counts, row, 0)).log_predictive(counts[[row]], num_draws=2_000)[0]
        for row in range(3)
    ]
    weights = np.exp(-data.log_likelihood["counts"])
    spread = weights.std(("chain", "draw")) / weights.mean(("chain", "draw"))
    error = spread / np.sqrt(arviz.ess(weights.to_dataset())["counts"])
    # The refits have about as much error again.
    assert (np.abs(found[:3] - refits) < Z_LIMIT * np.sqrt(2) * error[:3]).all()
    assert error.max() < 0.05


def test_too_many_values_are_left_out_with_a_warning(monkeypatch):
    monkeypatch.setattr(module, "_MOST_POINTWISE", 2)
    with pytest.warns(UserWarning, match="log_likelihood=True"):
        assert not hasattr(fixed("nbp").to_arviz(), "log_likelihood")
    assert not hasattr(fixed("nbp").to_arviz(log_likelihood=False), "log_likelihood")
