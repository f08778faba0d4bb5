"""A NumPyro site of probabilities whose logits are not rounded.

A sampler moves the logits, and hands the model their sigmoids. A deep row's probability is so near
1 that float32 would lose its logit, and with it the gradient that brings a chain back from there.

NumPyro finds the sigmoid by the site's support. So the site here has a support of its own, whose
transform records each array of logits that it is given.
"""

from functools import cached_property

import numpyro
from jax import Array
from numpyro.distributions import Beta, biject_to, constraints
from numpyro.distributions.transforms import SigmoidTransform

from jaxcount.distributions.parameters import Parameter, resolve_logits


class _Probabilities(constraints.Constraint):
    """The unit interval, with a record of the logits that are mapped into it."""

    records: list[tuple[Array, Array]] | None = None
    """Pairs of logits and their probabilities. It is None except while the site is sampled."""

    def __call__(self, value: Array) -> Array:
        return constraints.unit_interval(value)

    def feasible_like(self, prototype: Array) -> Array:
        return constraints.unit_interval.feasible_like(prototype)

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, object]]]:
        return (), ((), {})


class _RecordingSigmoid(SigmoidTransform):
    # A copy that JAX makes from the pytree has no support, and records nothing.
    _support: _Probabilities | None = None

    def __init__(self, support: _Probabilities) -> None:
        self._support = support

    def __call__(self, logits: Array) -> Array:
        probs = super().__call__(logits)
        if self._support is not None and self._support.records is not None:
            self._support.records.append((logits, probs))
        return probs


biject_to.register(_Probabilities, _RecordingSigmoid)


class _RecordingBeta(Beta):
    @cached_property
    def support(self) -> _Probabilities:
        return _Probabilities()


def sample_logits(name: str, prior: tuple[float, float], size: int) -> Parameter:
    """The logits of a site of ``size`` probabilities, whose beta prior has this pair of shapes."""
    beta = _RecordingBeta(*prior)
    records: list[tuple[Array, Array]] = []
    beta.support.records = records
    probs = numpyro.sample(name, beta.expand([size]).to_event(1))
    beta.support.records = None  # A guide keeps the site, and must not keep traced arrays with it.
    for logits, recorded_probs in records:
        if recorded_probs is probs:
            return logits
    # The probabilities were drawn or given directly, and not by way of their logits.
    return resolve_logits(probs, None)
