"""What NumPyro is doing around a call: its plates, its sites so far, and its sampler.

A distribution is not told these, but some of their combinations give a wrong posterior, which must
be refused. NumPyro has no public way to ask, so this file alone reads its stack of handlers and
Python's stack of calls.
"""

import inspect
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.infer import MCMC, HMCGibbs, util
from numpyro.infer.hmc import HMCState
from numpyro.infer.mcmc import MCMCKernel
from numpyro.primitives import _PYRO_STACK, plate

from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if

COARSEST_ENERGY = 2**23
"""From here on, neighbouring float32 values are a whole nat apart."""

Site = dict[str, Any]
"""NumPyro's record of one site, with keys such as "type", "fn" and "value"."""


def open_plates() -> list[plate]:
    """The plates whose ``with`` blocks are running."""
    return [handler for handler in _PYRO_STACK if isinstance(handler, plate)]


def running_trace() -> dict[str, Site]:
    """The running model's sites so far, if it is being traced. Later sites are added to it."""
    traces = [handler.trace for handler in _PYRO_STACK if isinstance(handler, handlers.trace)]
    return traces[-1] if traces else {}


def full_size(plate_site: Site) -> int:
    """The size of a plate before any subsampling, from its site in a trace."""
    return plate_site["args"][0]


def _frames() -> Iterator[FrameType]:
    """The running calls, from the innermost outwards."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def enclosing_call(
    kind: type | tuple[type, ...], method: str | None = None, *, across_jit: bool = False
) -> dict[str, Any] | None:
    """The local variables of the innermost running method of an instance of ``kind``, if any.

    ``method``, if given, is the name that it must have. Unless ``across_jit``, the search stops at
    a ``jit``. That keeps its program for other callers, so arrays from outside must not enter it.
    """
    for frame in _frames():
        if not across_jit and frame.f_globals.get("__name__") == "jax._src.pjit":
            return None
        code = frame.f_code
        is_method = code.co_varnames[:1] == ("self",)
        has_the_name = method is None or method == code.co_name
        if is_method and has_the_name and isinstance(frame.f_locals.get("self"), kind):
            return dict(frame.f_locals)
    return None


def _refuse_draws(value: Array, is_wrong: Callable[[HMCState], Array], message: str) -> None:
    """For a float32 value under ``MCMC``, raise if ``is_wrong(state)`` once warm-up has ended.

    Warm-up is exempt, because chains start far from the posterior. So are optimisers.
    """
    if value.dtype == jnp.float64 or not is_traced(value):
        return
    kernel_call = enclosing_call(MCMCKernel, "sample")
    if kernel_call is None or not hasattr(kernel_call.get("state"), "potential_energy"):
        return
    mcmc_call = enclosing_call(MCMC, across_jit=True)
    if mcmc_call is None:
        return
    state = kernel_call["state"]
    is_after_warmup = jnp.all(state.i >= mcmc_call["self"].num_warmup)
    raise_if(is_after_warmup & is_wrong(state), message)


def check_resolution(log_density: Array) -> None:
    """Raise if a sampler's energy, which adds up all sites, is too coarse in float32."""
    _refuse_draws(
        log_density,
        lambda state: abs(state.potential_energy) >= COARSEST_ENERGY,
        f"This model's log density is beyond ±{COARSEST_ENERGY:,}, where float32 cannot tell the "
        "sampler's proposals apart. Call numpyro.enable_x64() before building the model, and "
        "pass float64 parameters.",
    )


def check_saturation(probs: Array) -> None:
    """Raise if a sampler is where NumPyro clips a probability, and its gradient is therefore 0."""
    _refuse_draws(
        probs,
        lambda _: probs >= 1 - jnp.finfo(jnp.float32).eps,
        "The sampler has reached probs that float32 cannot tell from 1, where it would stick. "
        "Sample the logits and pass those, or call numpyro.enable_x64().",
    )


class GibbsHalf(NamedTuple):
    """The running Gibbs update of an ``HMCGibbs`` step.

    Attributes:
        sites: the present values of the sites that it updates.
        log_joint: the model's log density as a function of those sites, with all others fixed.
    """

    sites: dict[str, Array]
    log_joint: Callable[[dict[str, Array]], Array]

    def check(
        self,
        new: dict[str, Array],
        log_conditional: Callable[[dict[str, Array]], Array],
        remedy: str,
    ) -> None:
        """Raise unless the move to ``new`` changes the update's density as it does the model's.

        ``log_conditional`` is the log density that the update draws from, up to a constant.
        """
        before = log_conditional(self.sites)
        after = log_conditional(new)
        model_change = self.log_joint(new) - self.log_joint(self.sites)
        update_change = after - before
        gap = model_change - update_change
        # A gap of 0.05 moves the posterior by about a twentieth of a standard deviation. The other
        # terms allow for the error in large densities.
        tolerance = 0.05 + 1e-6 * abs(update_change) + 1e-12 * abs(after)
        raise_if(
            abs(gap) > tolerance,
            f"The update of {' and '.join(sorted(new))} does not draw from this model's "
            f"conditional distribution, so the posterior would be wrong. {remedy}",
        )


def _gibbs_fn_arguments() -> dict[str, Any] | None:
    """The local variables of the innermost running ``gibbs_fn``, if any.

    HMCGibbs passes the sites by keyword, so every such function has the same names for them. No
    function here may use those names for variables, or it would be taken for one.
    """
    for frame in _frames():
        if "hmc_sites" in frame.f_code.co_varnames and "gibbs_sites" in frame.f_locals:
            return dict(frame.f_locals)
    return None


def running_gibbs_half() -> GibbsHalf | None:
    """The innermost ``gibbs_fn`` under ``HMCGibbs``, if it was given all the model's sites."""
    kernel_call = enclosing_call(HMCGibbs, "sample")
    if kernel_call is None:
        return None
    arguments = _gibbs_fn_arguments()
    if arguments is None:
        return None
    updated = arguments["gibbs_sites"]
    others = arguments["hmc_sites"]
    latent_names = kernel_call["state"].z.keys()
    if not latent_names <= {*updated, *others}:
        return None

    model = kernel_call["self"].model
    model_args = kernel_call["model_args"]
    model_kwargs = kernel_call["model_kwargs"] or {}
    # The others may include deterministic sites, which the model must work out for itself.
    fixed = {name: value for name, value in others.items() if name in latent_names}

    def log_joint(values: dict[str, Array]) -> Array:
        log_density, _ = util.log_density(model, model_args, model_kwargs, fixed | values)
        return log_density

    return GibbsHalf(updated, log_joint)
