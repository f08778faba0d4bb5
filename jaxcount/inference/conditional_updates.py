"""Our updates of a prior's global parameters, as the Gibbs half of NumPyro's ``HMCGibbs``."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxcount.arguments import CountsLike
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.running_model import running_gibbs_half
from jaxcount.inference import collapsed_gibbs
from jaxcount.inference.algorithms import require_one_rate
from jaxcount.inference.estimation import resolve
from jaxcount.inference.kernels import Sites, collapsed_data, on_device
from jaxcount.inference.marginal import Marginal, Padded
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops.constants import INFERRED_DISCOUNTS
from jaxcount.processes.hyperpriors import Hyperpriors, PriorArrays, as_arrays
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.runtime.promotion import usual_promotion


@partial(jax.jit, static_argnums=(0, 1))
@usual_promotion
def _update(
    updated: frozenset[str],
    scales_mass: bool,
    data: Padded,
    priors: PriorArrays,
    key: Array,
    old: PriorParameters,
) -> Sites:
    """Draw the ``updated`` global parameters, given all the others."""
    process, mass, c, row_parameter = old
    seed = splitmix.seed_of(key)
    c_seed, mass_seed = splitmix.branches(seed, 2)
    width = collapsed_gibbs.STARTING_WIDTH
    # A mass that is drawn last can be summed out of the moves before it.
    given_mass = None if "mass" in updated else mass
    target = Marginal(process, data, priors, given_mass, scales_mass)
    exposure = process.row.exposure(row_parameter).sum()
    if "concentration" in updated:
        log_c = collapsed_gibbs.update_concentration(c_seed, target, jnp.log(c), exposure, width)
        c = jnp.exp(log_c)
    padded = target.padded_rows(row_parameter)
    for i, parameter in enumerate(process.extra_parameters):
        if parameter.name in updated:
            target, _ = collapsed_gibbs.update_extra(
                splitmix.branch(seed, 2 + i), target, parameter, jnp.log(c), padded, width
            )
    mass = collapsed_gibbs.draw_mass(mass_seed, target, c, exposure)
    sites = PriorParameters(target.process, mass, c, row_parameter).scalars
    return {name: sites[name] for name in updated}


@partial(jax.jit, static_argnums=0)
@usual_promotion
def _log_conditional(
    scales_mass: bool, data: Padded, priors: PriorArrays, old: PriorParameters, sites: Sites
) -> Array:
    """The density that `_update` draws from, at these values of the sites that it updates."""
    values = old.scalars | sites
    mass = jnp.asarray(values["mass"], float)
    c = jnp.asarray(values["concentration"], float)
    target = Marginal(old.process.at(**sites), data, priors, scales_mass=scales_mass)
    value = target.log_matrix(PriorParameters(target.process, mass, c, old.row_parameter))
    for parameter in old.process.extra_parameters:
        if parameter.name in sites:
            value += parameter.hyperprior(priors).log_prob(sites[parameter.name])
    return value + target.log_hyperpriors(mass, c)


def _scalar_names(process: Process) -> tuple[str, ...]:
    """The global parameters that are not fixed."""
    return ("mass", "concentration", *(parameter.name for parameter in process.inferred))


def _check_names(sites: Sites, process: Process) -> None:
    """The model must have a site for each parameter of the prior."""
    if "discount" in sites and "discount" not in process.extras:
        raise ValueError("The model has a site named 'discount', so pass discount='infer'.")
    spellings: list[tuple[str, ...]] = [(name,) for name in _scalar_names(process)]
    if process.row.names:
        spellings.append(process.row.names)
    for names in spellings:
        if sites.keys().isdisjoint(names):
            raise ValueError(
                f"The model has no sample site named {' or '.join(map(repr, names))}. "
                f"If its process is not {process.name!r}, pass process=. Otherwise pass given=, a "
                "function that computes it from the sites that NUTS samples."
            )


def _parameters_from(sites: Sites, process: Process, num_rows: int) -> PriorParameters:
    """The prior's parameters, from the sites of a user's model, with their shapes checked."""
    _check_names(sites, process)
    row_sites = {name: sites[name] for name in process.row.names if name in sites}
    if row_sites:
        row_parameter = jnp.asarray(process.row.from_named(**row_sites), float)
    else:
        row_parameter = jnp.ones(num_rows)

    scalars = _scalar_names(process)
    scalar_shapes = [jnp.shape(sites[name]) for name in scalars]
    if any(scalar_shapes) or row_parameter.shape != (num_rows,):
        raise ValueError(
            f"Expected one {', one '.join(scalars)} and {num_rows} row parameters, "
            f"but their shapes are {(*scalar_shapes, row_parameter.shape)}."
        )
    values = {name: jnp.asarray(sites[name], float) for name in scalars}
    if "discount" in values:
        low, high = INFERRED_DISCOUNTS
        message = f"The discount left the range {low:g} to {high:g}, which the updates cover."
        raise_if((values["discount"] < low) | (values["discount"] > high), message)
    return PriorParameters(
        process.at(**values), values["mass"], values["concentration"], row_parameter
    )


@usual_promotion
def gibbs_fn(
    counts: CountsLike,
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

    Under ``HMCGibbs``, each update is checked against the model's own density, and raises an error
    if the two differ.

    Args:
        counts: the matrix, which may be traced.
        process: ``"nbp"``, ``"gnbp"`` or ``"bnbp"``.
        hyperpriors: the gamma priors that the model gives the ``gibbs_sites``.
        given: a function from the sites that NUTS samples to a dict of the prior's parameters.
        discount: the prior's, if it is a number. Give ``"infer"`` if it is a site, which
            ``gibbs_sites`` may then list. Its values must lie between −4 and 0.99.
        scaled_mass: needed with a discount. True if the gamma prior is on the scaled mass, as in
            our ready models, and False if it is on the mass itself.
    """
    model, hyperpriors = resolve(process, hyperpriors, discount)
    require_one_rate(model, "gibbs_fn", "Use Gibbs, or leave its parameters to NUTS.")
    has_mass_unit = type(model).log_mass_unit is not Process.log_mass_unit
    if scaled_mass is None and has_mass_unit:
        # The sites cannot tell, since HMCGibbs passes no deterministic ones from NumPyro 0.22 on.
        raise ValueError(
            "With a discount, say where the model puts its gamma prior. Pass scaled_mass=True for "
            "a ready model such as gnbp_model, or scaled_mass=False if it is on the mass itself."
        )
    data, num_rows = collapsed_data(model, counts)
    priors = on_device(as_arrays(hyperpriors))
    scalars = _scalar_names(model)

    @usual_promotion
    def update(rng_key: Array, gibbs_sites: Sites, hmc_sites: Sites) -> Sites:
        others = sorted(set(gibbs_sites) - set(scalars))
        if others:
            raise ValueError(f"gibbs_sites may hold only {scalars}, but has {others}.")
        derived_sites = given(hmc_sites) if given else {}
        old = _parameters_from(hmc_sites | derived_sites | gibbs_sites, model, num_rows)
        new = _update(frozenset(gibbs_sites), bool(scaled_mass), data, priors, rng_key, old)
        # Under HMCGibbs, a mismatch with the model would give a wrong posterior in silence.
        half = running_gibbs_half()
        if half is not None:
            half.check(
                new,
                partial(_log_conditional, bool(scaled_mass), data, priors, old),
                "Its gibbs_sites need the gamma priors that hyperpriors= states, its matrix must "
                "have the prior that process=, discount= and given= state, and no other site may "
                "depend on them. Otherwise leave these sites to NUTS.",
            )
        return new

    return update
