"""The processes as NumPyro models, and our samplers for loops that NumPyro or the user runs.

The models put the hyperpriors on each process. The samplers come as pure functions, as a kernel for
NumPyro's MCMC, and as a step for HMCGibbs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array, random
from numpyro.distributions import Gamma
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key
from scipy import sparse

from jaxcount.arguments import whole_number
from jaxcount.counts.prepared import as_array_if_nested, as_counts
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import warn_if
from jaxcount.inference import collapsed_gibbs
from jaxcount.inference.estimation import resolve, sampler_for
from jaxcount.inference.fitting import with_rows
from jaxcount.inference.marginal import Marginal, Padded, arrange_summaries, arrange_traced
from jaxcount.loops.constants import INFERRED_DISCOUNTS
from jaxcount.numerics import splitmix
from jaxcount.numerics.promotion import usual_promotion, usual_promotion_in_methods
from jaxcount.processes.hyperpriors import CONCENTRATION, Hyperpriors, as_arrays
from jaxcount.processes.process import PROCESSES, PriorParameters, Process

_MOST_DENSE_CELLS = 2**19


def _sample_scalars(process: Process, hyperpriors: Hyperpriors) -> dict[str, Any]:
    """The global parameters. The mass comes last if its prior may depend on the others."""
    order = (CONCENTRATION, *process.inferred) if process.extra_parameters else process.parameters
    sites = {x.name: numpyro.sample(x.name, x.hyperprior(hyperpriors)) for x in order}
    if "mass" in sites:
        return sites
    process = process.at(**sites).map(partial(jnp.asarray, dtype=float))
    log_unit = process.log_mass_unit(jnp.asarray(sites["concentration"], float))
    (shape, rate), unit = hyperpriors.mass, 1.0 if log_unit is None else jnp.exp(log_unit)
    mass = numpyro.sample("mass", Gamma(shape, rate * unit))
    if log_unit is not None:
        numpyro.deterministic("scaled_mass", mass * unit)
    return sites | process.extras | {"mass": mass}


@usual_promotion
def process_model(
    process: str,
    counts: Any,
    num_rows: int | None,
    hyperpriors: Hyperpriors | str,
    max_columns: int | None,
    discount: float | str = 0.0,
) -> Any:
    description, hyperpriors = resolve(process, hyperpriors, discount)
    if counts is not None:
        counts = as_array_if_nested(counts)
        if len(counts.shape) != 2:
            raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
        num_rows = counts.shape[0] if num_rows is None else num_rows
    elif num_rows is None:
        raise ValueError("Give counts or, to draw a matrix, num_rows and max_columns.")
    rows: dict[str, Any] = {"num_rows": whole_number("num_rows", num_rows, minimum=1)}
    scalars = _sample_scalars(description, hyperpriors)
    if names := description.row.names:
        each_row = description.row.hyperprior(hyperpriors.row).expand([num_rows]).to_event(1)
        own = description.row.from_named(**{names[0]: numpyro.sample(names[0], each_row)})
        rows = {names[-1]: own}
    prior = PROCESSES[process].prior(**scalars, **rows, max_columns=max_columns)
    if isinstance(counts, Counts) or sparse.issparse(counts):
        # Predictive and ArviZ copy a site's value, which they can do only with an array.
        if counts.shape[0] * counts.shape[1] > _MOST_DENSE_CELLS:
            numpyro.factor("counts", prior.log_prob(counts))
        else:
            numpyro.sample("counts", prior, obs=as_counts(counts).matrix.toarray())
        return counts
    return numpyro.sample("counts", prior, obs=counts)


def nbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    discount: float | str = 0.0,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """The model that `fit` samples for the NBP: sites ``mass``, ``concentration`` and ``counts``.

    Args:
        counts: the observed matrix, in any form that ``log_prob`` takes.
        num_rows: to draw a matrix without ``counts``.
        discount: a number below 1, or ``"infer"`` for a further site ``discount``.
        hyperpriors: ``"default"``, ``"published"`` or a `Hyperpriors`.
        max_columns: the width of a draw under ``Predictive``.

    Examples:
        >>> from numpyro.handlers import seed, trace
        >>> list(trace(seed(nbp_model, 0)).get_trace([[3, 0, 1], [0, 2, 1]]))
        ['mass', 'concentration', 'counts']
    """
    return process_model("nbp", counts, num_rows, hyperpriors, max_columns, discount)


def gnbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    discount: float | str = 0.0,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """As `nbp_model`, for the GNBP, with the further site ``probs``.

    Examples:
        >>> from numpyro.handlers import seed, trace
        >>> list(trace(seed(gnbp_model, 0)).get_trace([[3, 0, 1], [0, 2, 1]]))
        ['mass', 'concentration', 'probs', 'counts']
    """
    return process_model("gnbp", counts, num_rows, hyperpriors, max_columns, discount)


def bnbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    discount: float | str = 0.0,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """As `nbp_model`, for the BNBP, with the further site ``dispersion``.

    Examples:
        >>> from numpyro.handlers import seed, trace
        >>> list(trace(seed(bnbp_model, 0)).get_trace([[3, 0, 1], [0, 2, 1]]))
        ['mass', 'concentration', 'dispersion', 'counts']
    """
    return process_model("bnbp", counts, num_rows, hyperpriors, max_columns, discount)


Sites = dict[str, Array]


class GibbsKernel(NamedTuple):
    """``init(key) -> state`` and ``step(key, state) -> (state, draw)``. The state is opaque."""

    init: Callable[[Array], Any]
    step: Callable[[Array, Any], tuple[Any, Sites]]


def _on_device(tree: Any) -> Any:
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.device_put(tree)


def _layout(process: Process, counts: Any) -> tuple[Padded, int]:
    """The collapsed sampler's layout of a matrix, traced or not, and its number of rows."""
    if is_traced(counts):
        counts = as_array_if_nested(counts)
        return arrange_traced(counts), counts.shape[0]
    matrix = with_rows(counts).matrix
    return _on_device(arrange_summaries(process, [matrix])[0]), matrix.shape[0]


@partial(jax.jit, static_argnums=0)
@usual_promotion
def _init(sampler: Any, layout: Any, key: Array) -> Any:
    return sampler.init(splitmix.seed_of(key), layout)


@partial(jax.jit, static_argnums=(0, 1))
@usual_promotion
def _step(
    sampler: Any, num_rows: int, layout: Any, priors: Any, key: Array, state: Any
) -> tuple[Any, Sites]:
    state, draw = sampler.step(splitmix.seed_of(key), state, layout, priors)
    return state, sampler.parameters(draw, num_rows).named()


@usual_promotion
def gibbs_kernel(
    counts: Any,
    process: str = "gnbp",
    *,
    discount: float | str = 0.0,
    kernel: str = "collapsed",
    hyperpriors: Hyperpriors | str = "default",
) -> GibbsKernel:
    """The sampler of `fit` as two pure functions, for a loop of your own.

    They need ``jax_enable_x64``, and work under ``jit``, ``vmap`` and ``lax.scan``. A draw has the
    keys of `Posterior.samples`. Discard at least the first 100, in which the kernel tunes itself.

    The collapsed kernel also takes traced counts. For a latent matrix, make the kernel anew in each
    step of your loop, and pass it the last state.

    Examples:
        >>> kernel = gibbs_kernel([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> with jax.enable_x64(True):
        ...     keys = jax.random.split(jax.random.key(0), 201)
        ...     state = kernel.init(keys[0])
        ...     state, draws = jax.lax.scan(lambda s, key: kernel.step(key, s), state, keys[1:])
        >>> draws["mass"].shape
        (200,)
    """
    model, hyperpriors = resolve(process, hyperpriors, discount)
    sampler, priors = sampler_for(model, kernel), _on_device(as_arrays(hyperpriors))
    if kernel == "collapsed":
        layout, num_rows = _layout(model, counts)
    else:
        matrix = with_rows(counts).matrix
        (layout,), num_rows = _on_device(sampler.layouts([matrix])), matrix.shape[0]
    step = partial(_step, sampler, num_rows, layout, priors)
    return GibbsKernel(partial(_init, sampler, layout), step)


class GibbsState(NamedTuple):
    z: Sites
    inner: Any
    rng_key: Array


@usual_promotion_in_methods
class Gibbs(MCMCKernel):
    """The sampler of `fit` as a kernel for NumPyro's ``MCMC``, with any ``chain_method``.

    It needs ``numpyro.enable_x64()``. The arguments are those of `fit`, and ``MCMC.run`` takes only
    a key. The collapsed kernel tunes itself for 100 sweeps, and makes up any that warm-up lacks.

    Examples:
        >>> from numpyro.infer import MCMC
        >>> kernel = Gibbs([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> with jax.enable_x64(True):
        ...     mcmc = MCMC(kernel, num_warmup=100, num_samples=50, progress_bar=False)
        ...     mcmc.run(jax.random.key(0))
        ...     mcmc.get_samples()["mass"].shape
        (50,)
    """

    sample_field = "z"

    def __init__(
        self,
        counts: Any,
        process: str = "gnbp",
        *,
        discount: float | str = 0.0,
        kernel: str = "collapsed",
        hyperpriors: Hyperpriors | str = "default",
    ) -> None:
        counts = with_rows(counts)
        self._settings = counts, process, discount, kernel, hyperpriors
        self._tuning_sweeps = collapsed_gibbs.TUNING_SWEEPS if kernel == "collapsed" else 0
        self._kernel = gibbs_kernel(
            counts, process, discount=discount, kernel=kernel, hyperpriors=hyperpriors
        )

    def __reduce__(self) -> tuple[Any, ...]:
        counts, process, discount, kernel, hyperpriors = self._settings
        return partial(type(self), discount=discount, kernel=kernel, hyperpriors=hyperpriors), (
            counts,
            process,
        )

    @property
    def model(self) -> Callable[[], Any]:
        """The NumPyro model whose posterior this samples, for ``arviz.from_numpyro``."""
        counts, process, discount, _, hyperpriors = self._settings
        return partial(process_model, process, counts, None, hyperpriors, None, discount)

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> GibbsState:
        if init_params is not None or model_args or model_kwargs:
            raise ValueError(
                "Gibbs holds its counts and picks its own starting points: give run() only a key."
            )

        def start(key: Array) -> GibbsState:
            key, init_key = random.split(key)
            inner = self._kernel.init(init_key)
            # MCMC needs the shapes of a draw before the first step.
            shapes = jax.eval_shape(self._kernel.step, key, inner)[1]
            state = GibbsState(jax.tree.map(jnp.zeros_like, shapes), inner, key)
            lacking = self._tuning_sweeps - num_warmup
            if lacking <= 0:
                return state
            return jax.lax.fori_loop(0, lacking, lambda _, x: self.sample(x, (), {}), state)

        return start(rng_key) if is_prng_key(rng_key) else jax.vmap(start)(rng_key)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        def advance(state: GibbsState) -> GibbsState:
            key, step_key = random.split(state.rng_key)
            inner, draw = self._kernel.step(step_key, state.inner)
            return GibbsState(draw, inner, key)

        return advance(state) if is_prng_key(state.rng_key) else jax.vmap(advance)(state)


@partial(jax.jit, static_argnums=(0, 1))
@usual_promotion
def _update(
    updated: frozenset[str],
    scales_mass: bool,
    data: Padded,
    priors: Any,
    key: Array,
    old: PriorParameters,
) -> Sites:
    """Draw the ``updated`` global parameters, given all the others."""
    (process, mass, c, own), seed = old, splitmix.seed_of(key)
    c_seed, mass_seed, width = *splitmix.branches(seed, 2), collapsed_gibbs.STARTING_WIDTH
    target = Marginal(process, data, priors, None if "mass" in updated else mass, scales_mass)
    exposure = process.row.exposure(own).sum()
    if "concentration" in updated:
        c = jnp.exp(
            collapsed_gibbs.update_concentration(c_seed, target, jnp.log(c), exposure, width)
        )
    padded = jnp.pad(own, (0, len(target.real) - len(own)), mode="edge")
    for i, parameter in enumerate(process.extra_parameters):
        if parameter.name in updated:
            target, _ = collapsed_gibbs.update_extra(
                splitmix.branch(seed, 2 + i), target, parameter, jnp.log(c), padded, width
            )
    mass = collapsed_gibbs.draw_mass(mass_seed, target, c, exposure)
    sites = PriorParameters(target.process, mass, c, own).scalars
    return {name: sites[name] for name in updated}


@usual_promotion
def gibbs_fn(
    counts: Any,
    process: str = "gnbp",
    *,
    hyperpriors: Hyperpriors | str,
    given: Callable[[Sites], Sites] | None = None,
    discount: float | str = 0.0,
    scaled_mass: bool | None = None,
) -> Callable[[Array, Sites, Sites], Sites]:
    """Our conditional updates, as the ``gibbs_fn`` of NumPyro's ``HMCGibbs``.

    ``gibbs_sites`` may list ``mass``, ``concentration`` or both, and nothing but the observed
    matrix may depend on a site that it lists. The prior's other parameters (``probs``, ``logits``
    or ``dispersion``) come from ``given`` or else from the sample sites of those names.

    Args:
        counts: the matrix, which may be traced.
        process: ``"nbp"``, ``"gnbp"`` or ``"bnbp"``.
        hyperpriors: the gamma priors that the model gives the ``gibbs_sites``. The updates cannot
            see the model, so these must agree with it.
        given: a function from the sites that NUTS samples to a dict of the prior's parameters.
        discount: the prior's, if it is a number. Give ``"infer"`` if it is a site, which
            ``gibbs_sites`` may then list. Its values must lie between −4 and 0.99.
        scaled_mass: needed with a discount. True if the gamma prior is on the scaled mass, as in
            our ready models, and False if it is on the mass itself.
    """
    model, hyperpriors = resolve(process, hyperpriors, discount)
    if scaled_mass is None and type(model).log_mass_unit is not Process.log_mass_unit:
        # The sites cannot tell, since HMCGibbs passes no deterministic ones from NumPyro 0.22 on.
        raise ValueError(
            "With a discount, say where the model puts its gamma prior. Pass scaled_mass=True for "
            "a ready model such as gnbp_model, or scaled_mass=False if it is on the mass itself."
        )
    (data, num_rows), priors = _layout(model, counts), _on_device(as_arrays(hyperpriors))
    scalars = ("mass", "concentration", *(parameter.name for parameter in model.inferred))

    @usual_promotion
    def update(rng_key: Array, gibbs_sites: Sites, hmc_sites: Sites) -> Sites:
        if others := sorted(set(gibbs_sites) - set(scalars)):
            raise ValueError(f"gibbs_sites may hold only {scalars}, but has {others}.")
        sites = hmc_sites | (given(hmc_sites) if given else {}) | gibbs_sites
        if "discount" in sites and "discount" not in model.extras:
            raise ValueError("The model has a site named 'discount', so pass discount='infer'.")
        for names in filter(None, [*((name,) for name in scalars), model.row.names]):
            if sites.keys().isdisjoint(names):
                raise ValueError(
                    f"The model has no sample site named {' or '.join(map(repr, names))}. "
                    "Pass given=, a function that computes it from the sites that NUTS samples."
                )
        rows = {name: sites[name] for name in model.row.names if name in sites}
        own = jnp.asarray(model.row.from_named(**rows), float) if rows else jnp.ones(num_rows)
        shapes = (*(jnp.shape(sites[name]) for name in scalars), own.shape)
        if shapes != (*[()] * len(scalars), (num_rows,)):
            raise ValueError(
                f"Expected one {', one '.join(scalars)} and {num_rows} row parameters, "
                f"but their shapes are {shapes}."
            )
        values = {name: jnp.asarray(sites[name], float) for name in scalars}
        if "discount" in values:
            low, high = INFERRED_DISCOUNTS
            message = f"The discount left the range {low:g} to {high:g}, so the updates are wrong."
            warn_if((values["discount"] < low) | (values["discount"] > high), message)
        old = PriorParameters(model.at(**values), values["mass"], values["concentration"], own)
        return _update(frozenset(gibbs_sites), bool(scaled_mass), data, priors, rng_key, old)

    return update
