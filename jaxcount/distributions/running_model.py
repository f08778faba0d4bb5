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
from numpyro.infer.mcmc import MCMCKernel
from numpyro.primitives import _PYRO_STACK, plate

from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if

COARSEST_ENERGY = 2**23
"""From here on, neighbouring float32 values are a whole nat apart."""


def open_plates() -> list[plate]:
    return [handler for handler in _PYRO_STACK if isinstance(handler, plate)]


def running_trace() -> dict[str, dict[str, Any]]:
    """The running model's sites so far, if it is being traced. Later sites are added to it."""
    traces = [handler.trace for handler in _PYRO_STACK if isinstance(handler, handlers.trace)]
    return traces[-1] if traces else {}


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def enclosing_call(
    kind: Any, method: str | None = None, *, across_jit: bool = False
) -> dict[str, Any] | None:
    """The local variables of the innermost running method of an instance of ``kind``, if any.

    A ``jit`` in between keeps its program for other callers, so their arrays must stay out of it.
    """
    for frame in _frames():
        if not across_jit and frame.f_globals.get("__name__") == "jax._src.pjit":
            return None
        code = frame.f_code
        is_method = code.co_varnames[:1] == ("self",) and method in (None, code.co_name)
        if is_method and isinstance(frame.f_locals.get("self"), kind):
            return dict(frame.f_locals)
    return None


def _refuse_draws(value: Array, is_wrong: Callable[[Any], Array], message: str) -> None:
    """For a float32 value under ``MCMC``, raise if ``is_wrong(state)`` once warm-up has ended.

    Warm-up is exempt, because chains start far from the posterior. So are optimisers.
    """
    if value.dtype == jnp.float64 or not is_traced(value):
        return
    step = enclosing_call(MCMCKernel, "sample")
    if step is None or not hasattr(step.get("state"), "potential_energy"):
        return
    run = enclosing_call(MCMC, across_jit=True)
    if run is not None:
        is_kept = jnp.all(step["state"].i >= run["self"].num_warmup)
        raise_if(is_kept & is_wrong(step["state"]), message)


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
    """A running update of some sites, and the model's log density as a function of those sites."""

    sites: dict[str, Array]
    log_joint: Callable[[dict[str, Array]], Array]

    def check(
        self, new: dict[str, Array], log_conditional: Callable[[Any], Array], remedy: str
    ) -> None:
        """Raise unless the move to ``new`` changes the update's density as it does the model's."""
        before = log_conditional(self.sites)
        after = log_conditional(new)
        gap = self.log_joint(new) - self.log_joint(self.sites) - (after - before)
        # A gap this small moves the posterior by about a twentieth of a standard deviation.
        tolerance = 0.05 + 1e-6 * abs(after - before) + 1e-12 * abs(after)
        raise_if(
            abs(gap) > tolerance,
            f"The update of {' and '.join(sorted(new))} does not draw from this model's "
            f"conditional distribution, so the posterior would be wrong. {remedy}",
        )


def running_gibbs_half() -> GibbsHalf | None:
    """The innermost ``gibbs_fn`` under ``HMCGibbs``, if it was given all the model's sites."""
    step = enclosing_call(HMCGibbs, "sample")
    if step is None:
        return None
    # HMCGibbs passes the sites by keyword, so every such function has these names for them.
    calls = (frame.f_locals for frame in _frames() if "hmc_sites" in frame.f_code.co_varnames)
    call = next((call for call in calls if "gibbs_sites" in call), None)
    if call is None:
        return None
    sites = call["gibbs_sites"]
    others = call["hmc_sites"]
    if not step["state"].z.keys() <= {*sites, *others}:
        return None
    model = step["self"].model, step["model_args"], step["model_kwargs"] or {}
    latent = {name: value for name, value in others.items() if name in step["state"].z}
    return GibbsHalf(sites, lambda values: util.log_density(*model, latent | values)[0])
