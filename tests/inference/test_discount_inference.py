"""Fitting a prior with a discount, and what follows from the fit."""

import pickle
from functools import cache

import jax
import numpy as np
import pytest
from calibration import p_values
from numpyro.infer import MCMC, NUTS, HMCGibbs
from numpyro.infer.util import log_density
from scipy import sparse, special, stats
from support.integrated import HYPERPRIORS, SMALL
from support.miswriting import miswrite
from support.posteriors import expected_new_columns
from support.processes import OWN, PROCESSES, prior
from support.statistical import FALSE_ALARM, WIDE_Z, Z_LIMIT, assert_mean, chain_z_scores

import jaxcount as jc
from jaxcount.inference.collapsed_gibbs import CollapsedGibbs
from jaxcount.inference.estimation import resolve
from jaxcount.inference.loops import collapsed_sweep
from jaxcount.mcmc.jax_chains import sample_datasets
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes.hyperpriors import as_arrays

pytestmark = pytest.mark.slow
each_process = pytest.mark.parametrize("process", PROCESSES)
DISCOUNT_PRIOR = stats.beta(4, 1, -4, 4.99)


@cache
def integrated(fixed=None, scales_mass=True):
    """The NBP's posterior means of ln γ, ln c and the discount, from `log_prob` and SciPy."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    discounts = -4 + 4.99 * (nodes + 1) / 2 if fixed is None else np.full(40, fixed)
    grid = np.meshgrid(np.arange(-7, 9, 0.2), np.arange(-6, 3, 0.2), discounts)
    mass = np.exp(grid[0])
    c = np.exp(grid[1])
    a = grid[2]
    value = (
        stats.gamma.logpdf(mass, 2, scale=2 / (c**a / (1 - a)) ** scales_mass)
        + stats.gamma.logpdf(c, 3, scale=1 / 1.5)
        + np.log(mass * c * weights)
    )
    value += DISCOUNT_PRIOR.logpdf(a) + np.asarray(jc.NBP(mass, c, 2, discount=a).log_prob(SMALL))
    return (special.softmax(value) * np.array(grid)).sum((1, 2, 3))


def z_scores(samples, expected):
    draws = np.stack(
        [np.log(samples["mass"]), np.log(samples["concentration"]), samples["discount"]], -1
    )
    return chain_z_scores(draws[..., : len(expected)], expected)


def fitted(discount):
    return jc.fit(
        SMALL, "nbp", discount=discount, hyperpriors=HYPERPRIORS, num_samples=20_000
    ).samples


def test_fit_finds_the_integrated_posterior():
    assert z_scores(fitted("infer"), integrated()).max() < Z_LIMIT


@pytest.mark.parametrize("discount", [-1.5, 0.6])
def test_fit_finds_the_integrated_posterior_with_the_discount_fixed(discount):
    samples = fitted(discount)
    assert (samples["discount"] == discount).all()
    assert z_scores(samples, integrated(discount)[:2]).max() < Z_LIMIT


def test_a_wrong_term_in_the_discounts_move_is_noticed(monkeypatch):
    function = collapsed_sweep.log_density.dispatch(collapsed_sweep._AlongDiscount)
    miswrite(
        monkeypatch,
        collapsed_sweep.run_sweeps,
        function,
        "- prior[1] * softplus(logit)",
        "- 2 * softplus(logit)",
    )
    assert z_scores(fitted("infer"), integrated()).max() > Z_LIMIT


def test_the_kernel_for_numpyro_finds_the_integrated_posterior():
    kernel = pickle.loads(
        pickle.dumps(jc.Gibbs(SMALL, "nbp", discount="infer", hyperpriors=HYPERPRIORS))
    )
    mcmc = MCMC(kernel, num_warmup=200, num_samples=5_000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert z_scores(mcmc.get_samples(True), integrated()).max() < Z_LIMIT


@pytest.mark.parametrize("scaled", [False, True])
def test_the_updates_for_hmc_gibbs_find_the_integrated_posterior(scaled):
    update = jc.gibbs_fn(
        SMALL, "nbp", hyperpriors=HYPERPRIORS, discount="infer", scaled_mass=scaled
    )
    start = {"mass": 1.0, "concentration": 1.0, "discount": 0.1}
    keys = jax.random.split(jax.random.key(0), 30_000)
    chain = jax.lax.scan(lambda sites, key: [update(key, sites, {})] * 2, start, keys)[1]
    chain = jax.tree.map(lambda x: x[None, 50:], chain)
    right, wrong = (z_scores(chain, integrated(scales_mass=x)).max() for x in (scaled, not scaled))
    assert right < Z_LIMIT < wrong


@each_process
def test_gibbs_fn_must_be_told_of_a_discount_and_of_the_prior_on_the_mass(process):
    sites = {"mass": 1.0, "concentration": 1.0, "discount": 0.1}
    for discount in "infer", -1.5:
        with pytest.raises(ValueError, match="scaled_mass=True"):
            jc.gibbs_fn(SMALL, process, hyperpriors=HYPERPRIORS, discount=discount)
    with pytest.raises(ValueError, match="pass discount='infer'"):
        jc.gibbs_fn(SMALL, process, hyperpriors=HYPERPRIORS)(
            jax.random.key(0), {"mass": 1.0}, sites
        )


@each_process
def test_simulation_based_calibration(process):
    assert p_values(process, num_matrices=200, num_rows=4, discount="infer").min() > FALSE_ALARM


@each_process
def test_the_jax_form_makes_the_same_draws_as_the_loop(process):
    sampler = CollapsedGibbs(resolve(process, "default", "infer")[0])
    layouts = sampler.datasets([sparse.csr_array(SMALL)])
    arguments = sampler, layouts, as_arrays(HYPERPRIORS), Schedule(1, 20, 60, 1), 5
    loop, in_jax = (
        sample_datasets(*arguments, keep=lambda x: sampler.parameters(x, 2), vectorize=flag)
        for flag in (False, True)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), loop, in_jax)


@each_process
def test_the_numpyro_model_has_the_stated_density(process):
    own = {"nbp": {}, "gnbp": {"probs": OWN["gnbp"][:2]}, "bnbp": {"dispersion": OWN["bnbp"][:2]}}[
        process
    ]
    sites = {"mass": 4.5, "concentration": 1.3} | own
    model = getattr(jc, f"{process}_model")
    plain, fixed, inferred = (
        log_density(model, (SMALL,), {"discount": x}, sites | {"discount": 0.4})[0]
        for x in (0, 0.4, "infer")
    )
    first, second = (
        prior(process, own=OWN[process][:2], discount=x).log_prob(SMALL) for x in (0, 0.4)
    )
    unit = special.gamma(2.3) / special.gamma(1.9) if process == "bnbp" else 1.3**0.4
    of_mass = np.diff(stats.gamma.logpdf(4.5, 0.1, scale=[100, 100 * 0.6 / unit])).item()
    assert fixed - plain == pytest.approx(second - first + of_mass)
    assert inferred - fixed == pytest.approx(DISCOUNT_PRIOR.logpdf(0.4))


@cache
def simulated():
    return np.asarray(jc.GNBP(100.0, 1.0, np.full(24, 0.6), discount=0.5).sample(jax.random.key(0)))


def test_the_mode_and_the_draws_recover_a_simulated_discount():
    summary = jc.fit(simulated(), discount="infer").summary().loc["discount"]
    mode = jc.fit(simulated(), discount="infer", method="map").samples["discount"].item()
    assert abs(summary["mean"] - 0.5) < Z_LIMIT * summary["sd"] < 0.25
    assert abs(mode - summary["mean"]) < summary["sd"]


@pytest.mark.parametrize("discount", ["infer", 0.5])
def test_a_posterior_saves_resumes_and_replicates(discount, tmp_path):
    settings = {"discount": discount, "checkpoint": tmp_path / "chains"}
    posterior = jc.fit(simulated(), **settings)
    jc.save(posterior, tmp_path / "model")
    for again in jc.fit(simulated(), **settings), jc.load(tmp_path / "model"):
        jax.tree.map(np.testing.assert_array_equal, again.samples, posterior.samples)
    with pytest.raises(ValueError, match=f"a run with discount={discount!r}, and not 0.0"):
        jc.fit(simulated(), **settings | {"discount": 0})
    assert "with a discount" in repr(posterior)
    assert list(posterior.summary().index) == ["mass", "concentration", "discount"]
    assert posterior.check().summary().miss.max() < 0.25
    new = [
        posterior.sample_rows(5, random_state=i).shape[1] - simulated().shape[1] for i in range(40)
    ]
    assert_mean(new, expected_new_columns(posterior, 5))


@each_process
def test_a_held_out_row_has_the_mean_ratio_of_densities(process):
    posterior = jc.fit(
        SMALL, process, discount="infer", hyperpriors=HYPERPRIORS, num_chains=1, num_samples=3
    )
    mass, c, a = (
        posterior.samples[name][0, :, None] for name in ("mass", "concentration", "discount")
    )
    row = np.array([2, 0, 0, 7, 1, 4, 0])
    free = np.arange(-14, 8, 0.2)
    own = np.ones((3, 1, 3))
    weights = np.ones(1)
    if process != "nbp":
        new = special.expit(free) if process == "gnbp" else np.exp(free)
        weights = (
            0.2
            * new
            * (
                stats.beta.pdf(new, 2, 1.5) * (1 - new)
                if process == "gnbp"
                else stats.gamma.pdf(new, 2, scale=1 / 1.5)
            )
        )
        fitted_rows = posterior.samples["probs" if process == "gnbp" else "dispersion"][0]
        own = np.stack(np.broadcast_arrays(*fitted_rows.T[..., None], new), -1)
    after = prior(process, mass, c, own, discount=a).log_prob(
        np.vstack([np.pad(SMALL, [(0, 0), (0, 1)]), row])
    )
    before = prior(process, mass, c, own[..., :2], discount=a).log_prob(SMALL)
    expected = np.log(
        6 * (np.exp(after - before) @ weights).mean()
    )  # the new column has six places
    assert posterior.log_predictive(row[None])[0] == pytest.approx(expected, abs=1e-5)
    assert posterior.scorer()(posterior.encode(row[None]))[0] == pytest.approx(expected, abs=1e-5)


def test_the_comparison_prefers_a_discount_that_is_there():
    table = jc.compare_priors(simulated(), processes=PROCESSES, discount=[0, "infer"], num_folds=2)
    assert set(table.index) == {name + end for name in PROCESSES for end in ("", "+discount")}
    assert table.log_predictive["gnbp+discount"] > table.log_predictive["gnbp"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"discount": x}, "discount must be 'infer' or a number from -50 to below 1")
            for x in (1, -51, "auto", np.nan, None, [0.5])
        ),
        ({"discount": 0.3, "kernel": "published"}, "with a discount has no published sweep"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jc.fit(SMALL, **options)


def test_the_prior_on_the_mass_does_not_rule_out_a_negative_discount():
    """Here a = −2 and c = 20, so the mass is about 240,000."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(2, 1 / 20, 300), (30, 300))
    line = jc.fit(counts, "nbp", discount="infer").summary().loc["discount"]
    assert abs(line["mean"] + 2) < Z_LIMIT * line["sd"] < 2.5


@each_process
def test_a_very_negative_discount_still_reproduces_the_number_of_columns(process):
    counts = np.random.default_rng(0).poisson(40.0, (8, 60))
    widths = (
        jc.fit(counts, process, discount=-50, num_samples=2000).check(20).statistics.num_columns
    )
    assert_mean(widths[1:], 60)


def test_a_discount_at_the_end_of_its_range_is_warned_of():
    with pytest.warns(UserWarning, match="near the end of the range from -4 to 0.99"):
        jc.fit(sparse.eye_array(2000, dtype=int), "nbp", discount="infer")


@pytest.mark.parametrize("discount", [-3.0, "infer"])
def test_gibbs_fn_scales_the_prior_of_a_ready_models_mass(discount):
    options = {"hyperpriors": HYPERPRIORS, "discount": discount}
    update = jc.gibbs_fn(SMALL, "nbp", scaled_mass=True, **options)
    kernel = HMCGibbs(NUTS(jc.nbp_model), update, ["mass"])
    mcmc = MCMC(kernel, num_warmup=300, num_samples=24_000, progress_bar=False)
    mcmc.run(jax.random.key(0), SMALL, **options)
    samples = mcmc.get_samples(group_by_chain=True)
    if discount == "infer":
        assert z_scores(samples, integrated()).max() < Z_LIMIT
    else:
        samples["discount"] = np.full((1, 24_000), discount)
        assert z_scores(samples, integrated(discount)[:2]).max() < Z_LIMIT
        assert z_scores(samples, integrated(discount, scales_mass=False)[:2]).max() > WIDE_Z
