import jax
import jax.numpy as jnp
import numpy as np
import pytest
from calibration import p_values
from scipy import sparse, special
from support.integrated import (
    HYPERPRIORS,
    SMALL,
    integrated_moments,
    log_posterior,
    moments,
    moments_of,
)
from support.miswriting import miswrite
from support.processes import PROCESSES
from support.statistical import FALSE_ALARM, Z_LIMIT, chain_z_scores

import jaxcount as jc
from jaxcount.inference import collapsed_gibbs
from jaxcount.inference.loops import collapsed_sweep as loops
from jaxcount.inference.marginal import Marginal, arrange_summaries
from jaxcount.mcmc.jax_chains import sample_datasets
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes.hyperpriors import as_arrays
from jaxcount.processes.loops.bnbp_formulas import BNBPFormulas
from jaxcount.processes.loops.gnbp_formulas import GNBPFormulas
from jaxcount.processes.loops.process_formulas import fill_log_rows, propose_rows
from jaxcount.processes.process import PROCESSES as REGISTRY

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("optimised")]

each_process = pytest.mark.parametrize("process", PROCESSES)


def worst_z_score(process, **options):
    posterior = jc.fit(SMALL, process, hyperpriors=HYPERPRIORS, num_samples=25_000, **options)
    return chain_z_scores(moments_of(posterior.samples), integrated_moments(process)).max()


@each_process
@pytest.mark.parametrize("kernel", ["collapsed", "published"])
def test_kernel_finds_the_integrated_posterior(process, kernel):
    assert worst_z_score(process, kernel=kernel) < Z_LIMIT


@pytest.mark.parametrize(
    ("process", "function", "right", "wrong"),
    [
        ("nbp", loops._mass_terms, "prior_shape + target", "target"),
        ("gnbp", fill_log_rows.dispatch(GNBPFormulas), "-(rows", "-1.1 * (rows"),
        ("bnbp", propose_rows.dispatch(BNBPFormulas), "log_ratio -= ", "log_ratio -= 0 * "),
    ],
)
def test_a_wrong_term_in_the_collapsed_sweep_is_noticed(
    process, function, right, wrong, monkeypatch
):
    miswrite(monkeypatch, loops.run_sweeps, function, right, wrong)
    assert worst_z_score(process) > Z_LIMIT


@each_process
def test_the_jax_form_makes_the_same_draws_as_the_loop(process):
    sampler = collapsed_gibbs.CollapsedGibbs(REGISTRY[process])
    layouts = sampler.datasets([sparse.csr_array(SMALL)])
    arguments = (sampler, layouts, as_arrays(HYPERPRIORS), Schedule(2, 40, 100, 1), 5)
    loop, in_jax = (
        sample_datasets(
            *arguments, keep=lambda x: sampler.parameters(x, len(SMALL)), vectorize=flag
        )
        for flag in (False, True)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), loop, in_jax)


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
@pytest.mark.parametrize("corrected", [True, False])
def test_the_row_move_alone_needs_its_correction_and_is_then_exact(process, corrected, monkeypatch):
    if not corrected:
        monkeypatch.setattr(collapsed_gibbs, "log_gamma_of_log", lambda x, shape: 0 * x)
    (data,) = jax.device_put(arrange_summaries(REGISTRY[process], [sparse.csr_array(SMALL)]))
    target = Marginal(REGISTRY[process], data, as_arrays(HYPERPRIORS), mass=1.0)

    def step(free, seed):
        free, _ = collapsed_gibbs._update_rows(seed, target, jnp.zeros(()), free, True)
        return free, free[:2]

    seeds = (
        np.random.default_rng(0)
        .integers(2**63, size=200_000 if corrected else 40_000)
        .astype(np.uint64)
    )
    chain = np.asarray(jax.lax.scan(step, jnp.zeros(len(target.is_real)), seeds)[1][100:])
    grid = np.meshgrid(*[np.arange(-5, 10, 0.1)] * 2)
    weights = special.softmax(log_posterior(process, 0.0, 0.0, np.stack(grid, -1)))
    expected = np.tensordot(weights, moments(list(grid)), 2)
    assert (chain_z_scores(moments(list(chain.T))[None], expected).max() < Z_LIMIT) == corrected


@each_process
def test_simulation_based_calibration(process):
    assert p_values(process, num_matrices=400, num_rows=5).min() > FALSE_ALARM


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_chains_cross_the_ridge_on_large_nearly_poisson_counts(process):
    counts = np.random.default_rng(0).poisson(np.geomspace(3_000, 0.1, 60), (4, 60))
    vague_rows = jc.Hyperpriors(row=(0.01, 0.01))
    summary = jc.fit(counts, process, hyperpriors=vague_rows).summary(rows=True)
    assert summary["r_hat"].max() < 1.05
    assert summary["ess"].min() > 500
    with pytest.warns(jc.ConvergenceWarning, match="chains disagree.*kernel='collapsed'"):
        jc.fit(counts, process, hyperpriors=vague_rows, kernel="published", num_samples=500)
