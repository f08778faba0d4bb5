import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from support import oracles
from support.compilations import compilations
from support.pairs import each_pair
from support.processes import COUNTS, PROCESSES
from support.statistical import FALSE_ALARM

import jaxcount as jc
from jaxcount.inference.estimation import resolve
from jaxcount.runtime import threads

# Most chains here are too short to agree.
pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")
each_kernel = pytest.mark.parametrize("kernel", ["collapsed", "published"])
each_process = pytest.mark.parametrize("process", PROCESSES)
SHORT = {"num_chains": 2, "num_warmup": 20, "num_samples": 10}
ROW_NAMES = {"nbp": [], "gnbp": ["probs", "logits"], "bnbp": ["dispersion"]}


@pytest.mark.slow
@each_process
def test_posterior_is_float64_numpy_whatever_the_global_flag(process, float32):
    posterior = jc.fit(COUNTS, process, num_samples=2_000)
    scalars = ["mass", "concentration"]
    assert list(posterior.samples) == scalars + ROW_NAMES[process]
    for name, draws in posterior.samples.items():
        assert (type(draws), draws.dtype) == (np.ndarray, np.float64)
        assert draws.shape == ((4, 2_000) if name in scalars else (4, 2_000, 3))
    summary = posterior.summary()
    assert summary.loc["mass", "mean"] == pytest.approx(posterior.samples["mass"].mean(), 1e-13)
    assert (summary["r_hat"] < 1.05).all()


def test_a_seed_fixes_the_result_on_any_number_of_cores(monkeypatch):
    first = jc.fit(COUNTS, **SHORT).samples["logits"]
    monkeypatch.setattr(threads, "num_cores", lambda: 1)
    for convert in (sparse.csc_array, jc.prepare, pd.DataFrame):
        np.testing.assert_array_equal(jc.fit(convert(COUNTS), **SHORT).samples["logits"], first)
    assert (first[0] != first[1]).all()
    assert (jc.fit(COUNTS, random_state=1, **SHORT).samples["logits"] != first).all()


def test_warmup_and_thinning_select_from_one_chain():
    calls = []
    every = jc.fit(COUNTS, num_warmup=100, num_samples=1_805)
    some = jc.fit(
        COUNTS, num_warmup=105, num_samples=600, thinning=3, progress=lambda *x: calls.append(x)
    )
    np.testing.assert_array_equal(some.samples["mass"], every.samples["mass"][:, 7::3])
    assert calls == [(105, 1_905), (1_641, 1_905), (1_905, 1_905)]


@pytest.mark.parametrize("num_warmup", [0, 20, 99])
def test_no_tuning_sweep_is_kept(num_warmup):
    tuned, short = (jc.fit(COUNTS, num_warmup=x, num_samples=30) for x in (100, num_warmup))
    np.testing.assert_array_equal(short.samples["probs"], tuned.samples["probs"])


def test_another_matrix_or_setting_needs_no_new_program():
    jc.fit(COUNTS, **SHORT)
    with compilations() as compiled:
        jc.fit(np.tile(COUNTS, (4, 2)), hyperpriors="published", num_samples=33, thinning=2)
    assert not compiled


@each_pair(
    process=PROCESSES,
    kernel=["collapsed", "published"],
    hyperpriors=["default", "published"],
    counts=[[[0, 0], [0, 0]], [[]], [[1]], [[0, 0, 0], [4, 0, 1]], [[352_698, 1], [3, 10**7]]],
)
def test_awkward_matrices_give_sound_draws(process, kernel, hyperpriors, counts):
    posterior = jc.fit(counts, process, kernel=kernel, hyperpriors=hyperpriors)
    samples = posterior.samples
    assert all(np.isfinite(draws).all() for draws in samples.values())
    assert all((samples[name] > 0).all() for name in ("mass", "concentration"))
    if kernel == "collapsed":
        # It draws the mass last, so each draw times its rate is an independent gamma variate.
        own = samples.get("dispersion", np.ones((1, 1, len(counts))))
        exposure = (np.logaddexp(0, samples["logits"]) if process == "gnbp" else own).sum(-1)
        c = samples["concentration"]
        shape, rate = resolve(process, hyperpriors)[1].mass
        rate += (
            special.digamma(c + exposure) - special.digamma(c)
            if process == "bnbp"
            else np.log1p(exposure / c)
        )
        law = stats.gamma(c.size * (shape + np.any(counts, 0).sum()))
        assert FALSE_ALARM < law.cdf((samples["mass"] * rate).sum()) < 1 - FALSE_ALARM


@pytest.mark.slow
@pytest.mark.parametrize(
    ("process", "own"), [("nbp", {}), ("gnbp", {"probs": 0.6}), ("bnbp", {"dispersion": 0.6})]
)
def test_predictive_under_each_draw(process, own):
    posterior = pickle.loads(pickle.dumps(jc.fit(COUNTS, process, **SHORT)))
    law = posterior.predictive(**own)
    rows = np.array([[2, 0, 1, 4, 9, 0, 1], [0] * 7])
    totals = np.asarray(law.totals)
    assert ((totals >= (COUNTS > 0).sum(0)) & (totals <= COUNTS.sum(0))).all()

    draw = {name: values[-1, -1] for name, values in posterior.samples.items()}
    exposures = np.logaddexp(0, draw["logits"]) if "logits" in draw else draw.get("dispersion")
    rate = draw["concentration"] + (3 if exposures is None else exposures.sum())
    scores = law.log_prob(rows)
    assert scores.shape == (2, 10, 2)
    expected = [
        oracles.log_row(process, None, row, totals[-1, -1, 0], draw["mass"], rate, 0.6)
        for row in rows
    ]
    np.testing.assert_allclose(scores[-1, -1], expected, rtol=1e-9)
    if process == "gnbp":
        np.testing.assert_allclose(draw["probs"], special.expit(draw["logits"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"process": "GNBP"}, "process must be one of 'nbp', 'gnbp', 'bnbp'"),
        ({"method": "nuts"}, "method must be one of 'gibbs'"),
        ({"kernel": "blocked"}, "kernel must be one of 'collapsed', 'published'"),
        ({"optimizer": "adam"}, "only by method='map'"),
        ({"optimizer": "adam", "method": "map"}, "must be an Optax optimiser"),
        ({"max_steps": 0, "method": "map"}, "max_steps must be at least 1"),
        ({"counts": [[10**13]]}, "kernel='published'"),
        ({"hyperpriors": "flat"}, "'default', 'published'"),
        ({"num_chains": 0}, "num_chains must be at least 1"),
        ({"num_warmup": -1}, "num_warmup must be at least 0"),
        ({"num_samples": 2.5}, "num_samples must be an integer"),
        ({"random_state": -1}, "random_state must be"),
        ({"counts": np.zeros((0, 4))}, "no rows"),
        ({"counts": [1, 2]}, "2D array"),
    ],
)
def test_errors_name_the_setting(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.fit(**{"counts": COUNTS, **options})


@pytest.mark.parametrize("bad", [(0, 1), (1, np.nan), (1, 1e9), 1.0, ("a", "b")])
def test_hyperpriors_are_checked(bad):
    with pytest.raises(ValueError, match="hyperprior row must be two numbers"):
        jc.Hyperpriors(row=bad)


def test_thousands_of_short_rows_are_fitted():
    posterior = jc.fit(np.ones((3000, 2)), "nbp", num_chains=1, random_state=0)
    assert posterior.samples["mass"].shape == (1, 500)
