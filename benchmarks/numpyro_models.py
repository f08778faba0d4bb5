"""The priors inside NumPyro models, on real tables: float32, mini-batches, and LOO by row."""

import itertools
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
from common import race, run_parts
from jax.scipy.special import logsumexp
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from tables import load_table

import jaxcount as jc

READY = {"nbp": jc.nbp_model, "gnbp": jc.gnbp_model, "bnbp": jc.bnbp_model}
SCALARS = ("mass", "concentration")
KEY = jax.random.key(0)
_NUM_GRADIENTS = 500


def _observed(data: Path, name: str) -> jc.Counts:
    counts = load_table(data, name)
    return counts[:, counts.matrix.sum(0) > 0]


def _nuts(model: Any, *arguments: Any, num_chains: int = 1, num_samples: int = 1000) -> Any:
    """Each site's draws, as chain × draw."""
    options = {"num_chains": num_chains, "chain_method": "sequential", "progress_bar": False}
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=num_samples, **options)
    mcmc.run(KEY, *arguments)
    return {name: np.asarray(x, float) for name, x in mcmc.get_samples(True).items()}


def _prior(process: str, mass: Any, c: Any, free: Any, **options: Any) -> Any:
    if process == "nbp":
        return jc.NBP(mass, c, len(free), **options)
    if process == "gnbp":
        return jc.GNBP(mass, c, logits=free, **options)
    return jc.BNBP(mass, c, jnp.exp(free), **options)


def precision(data: Path) -> None:
    """NUTS on each ready model, with NumPyro's defaults and in float64."""
    for name in "otu", "kos", "lastfm":
        counts = _observed(data, name)
        for process, model in READY.items():
            with jax.enable_x64(True):
                exact = _nuts(model, counts, num_chains=4)
            try:
                found = _nuts(model, counts, num_chains=4)
            except jax.errors.JaxRuntimeError as error:
                print(f"{name} {process}: refused in float32. {str(error).splitlines()[-1]}")
                continue
            for site in SCALARS:
                ours = found[site]
                theirs = exact[site]
                shift = (ours.mean() - theirs.mean()) / theirs.std()
                sizes = [effective_sample_size(x) for x in (ours, theirs)]
                print(
                    f"{name} {process} {site}: {ours.mean():.4g} ± {ours.std():.2g} in float32, "
                    f"{theirs.mean():.4g} ± {theirs.std():.2g} in float64, {shift:+.2f} sd apart; "
                    f"{sizes[0]:.0f} and {sizes[1]:.0f} effective draws",
                    flush=True,
                )


def _hierarchy(process: str, counts: jc.Counts, batch_size: int | None) -> None:
    """Each row has a parameter of its own. Without a batch size, the weights are summed out."""
    num_rows, num_columns = counts.shape
    mass = numpyro.sample("mass", dist.LogNormal(4.0, 2.0))
    concentration = numpyro.sample("concentration", dist.LogNormal(0.0, 2.0))
    free = jnp.zeros(num_rows)
    if process != "nbp":
        free = numpyro.sample("free", dist.Normal(0.0, 2.0).expand([num_rows]).to_event(1))
    prior = _prior(process, mass, concentration, free)
    if batch_size is None:
        numpyro.sample("counts", prior, obs=counts)
        return
    log_weights = numpyro.sample("log_weights", prior.weights(num_columns))
    with numpyro.plate("rows", num_rows, subsample_size=batch_size) as batch:
        numpyro.sample("counts", prior.rows(log_weights, batch), obs=counts[batch])


def batches(data: Path) -> None:
    """Mini-batch SVI with explicit weights, beside NUTS on the exact density, in float32."""
    num_steps = 30_000
    for name, batch_size in ("bci", 10), ("otu", 20):
        counts = _observed(data, name)
        for process in READY:
            exact = _nuts(partial(_hierarchy, process, counts, None))
            model = partial(_hierarchy, process, counts, batch_size)
            start = perf_counter()
            guide = AutoNormal(model)
            optimizer = optax.adam(optax.cosine_decay_schedule(0.05, num_steps))
            fitted = SVI(model, guide, optimizer, Trace_ELBO()).run(
                KEY, num_steps, progress_bar=False
            )
            found = guide.sample_posterior(KEY, fitted.params, sample_shape=(2000,))
            for site in SCALARS:
                ours = np.asarray(found[site], float)
                theirs = exact[site]
                shift = (ours.mean() - theirs.mean()) / theirs.std()
                print(
                    f"{name} {process} {site}: SVI {ours.mean():.4g} ± {ours.std():.2g}, NUTS "
                    f"{theirs.mean():.4g} ± {theirs.std():.2g}, {shift:+.2f} sd apart "
                    f"({perf_counter() - start:.0f} s)",
                    flush=True,
                )


def left_out(data: Path) -> None:
    """PSIS-LOO from `row_log_prob` beside a refit without each plot, with a covariate."""
    import arviz

    counts = jnp.asarray(_observed(data, "bci").matrix.toarray())
    plots = pd.read_csv(data / "bci" / "plots.csv")
    x = jnp.asarray((plots.EnvHet - plots.EnvHet.mean()) / plots.EnvHet.std())

    def prior_of(draw: dict[str, Any], x: Any) -> Any:
        logits = draw["intercept"] + draw["slope"] * x
        return jc.GNBP(draw["mass"], draw["concentration"], logits=logits)

    def model(counts: Any, x: Any) -> None:
        priors = {name: dist.LogNormal(1.0, 3.0) for name in SCALARS}
        priors |= {name: dist.Normal(0.0, 2.0) for name in ("intercept", "slope")}
        draw = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
        numpyro.sample("counts", prior_of(draw, x), obs=counts)

    whole = np.asarray(counts)
    by_row = jax.jit(jax.vmap(lambda draw: prior_of(draw, x).row_log_prob(whole)))
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=2000, progress_bar=False)
    mcmc.run(KEY, whole, x)
    fitted = arviz.from_numpyro(mcmc, log_likelihood=False)
    terms = arviz.convert_to_dataset({"rows": np.asarray(by_row(mcmc.get_samples()))[None]})
    fitted.add_groups(log_likelihood=terms)
    loo = arviz.loo(fitted, pointwise=True)
    refitted = []
    for row in range(len(whole)):
        draws = _nuts(model, np.delete(whole, row, 0), np.delete(x, row), num_samples=2000)
        scores = by_row({name: chains[0] for name, chains in draws.items()})[:, row]
        refitted.append(float(logsumexp(scores)) - np.log(len(scores)))
        jax.clear_caches()
    print(
        f"bci: LOO {loo.elpd_loo:.2f} ± {loo.se:.1f}, and {sum(refitted):.2f} by refitting. A row "
        f"differs by at most {abs(loo.loo_i.values - refitted).max():.2f}, and the largest Pareto "
        f"k is {loo.pareto_k.values.max():.2f}"
    )


def _climb(process: str, point: Any, counts: Any) -> Any:
    """Tiny gradient steps, in one program as under NUTS, so that dispatch is not what is timed."""

    def step(point: Any, _: None) -> Any:
        value, slope = jax.value_and_grad(lambda x: _prior(process, **x).log_prob(counts))(point)
        return jax.tree.map(lambda x, dx: x + 1e-14 * dx, point, slope), value

    return jax.lax.scan(step, point, length=_NUM_GRADIENTS)


def _finished(is_wide: bool, program: Any, arguments: Any) -> None:
    with jax.enable_x64(is_wide):
        jax.block_until_ready(program(*arguments))


def gradients(data: Path) -> None:
    """The value and gradient of a prepared matrix's density, in each precision."""
    for name in "otu", "kos", "lastfm":
        counts = jc.prepare(_observed(data, name))
        point = {"mass": 5e3, "c": 5.0, "free": np.full(counts.shape[0], -1.0)}
        for process, discount in itertools.product(READY, [{}, {"discount": 0.3}]):
            entrants = {}
            program = jax.jit(partial(_climb, process))
            for label, is_wide in ("wide", True), ("default", False):
                with jax.enable_x64(is_wide):
                    arguments = jax.device_put((point | discount, counts))
                entrants[label] = partial(_finished, is_wide, program, arguments)
            times = race(15, **entrants)
            print(
                f"{name} {process} {discount or ''}: {1e6 * times['wide'] / _NUM_GRADIENTS:.1f} µs "
                f"in float64, and {times['default'] / times['wide']:.2f} × that by default",
                flush=True,
            )


if __name__ == "__main__":
    parts = {"precision": precision, "batches": batches, "loo": left_out, "gradients": gradients}
    run_parts(__doc__, parts)
