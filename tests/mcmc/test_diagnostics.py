import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from support.posteriors import fixed
from support.processes import COUNTS

import jaxcount as jc
from jaxcount.mcmc.diagnostics import describe_draws, least_agreed


def test_the_summary_agrees_with_arviz():
    # Each day's first import warns and writes a stamp file, with no lock. At the top of the
    # module, every worker would do that at once.
    with warnings.catch_warnings(action="ignore"):
        import arviz

    posterior = jc.fit(pd.DataFrame(COUNTS, index=["x", "y", "z"]), num_samples=2_000)
    data = posterior.to_arviz()
    summary = posterior.summary(rows=True)
    np.testing.assert_array_equal(
        data.posterior["probs"].sel(row="y"), posterior.samples["probs"][..., 1]
    )
    assert list(summary.index) == ["mass", "concentration", "probs[x]", "probs[y]", "probs[z]"]
    for name, measure, tolerance in ("r_hat", arviz.rhat, 1e-6), ("ess", arviz.ess, 0.02):
        theirs = measure(data)
        expected = np.hstack([theirs[key] for key in ("mass", "concentration", "probs")])
        np.testing.assert_allclose(summary[name], expected, rtol=tolerance)


def test_r_hat_sees_a_shift_a_drift_and_a_change_of_scale():
    draws = np.random.default_rng(0).normal(size=(4, 500, 4))
    draws[0, :, 1] += 2
    draws[:, :, 2] += np.linspace(0, 2, 500)
    draws[0, :, 3] *= 4
    assert (describe_draws(draws)["r_hat"] > 1.05).tolist() == [False, True, True, True]
    assert least_agreed(draws) == 1


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ModuleNotFoundError, match=r"jaxcount\[arviz\]"):
        fixed("nbp").to_arviz()
