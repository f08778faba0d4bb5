"""A NumPyro site of probabilities whose logits are not rounded.

A sampler moves the logits, and hands the model their sigmoids. A deep row's probability is so near
1 that float32 would lose its logit, and with it the gradient that brings a chain back from there.
"""

from functools import cached_property
from typing import Any

import numpyro
from jax import Array
from numpyro.distributions import Beta, biject_to, constraints
from numpyro.distributions.transforms import SigmoidTransform

from jaxcount.distributions.parameters import resolve_logits


class _Probabilities(constraints.Constraint):
    """The unit interval. While its site is open, it lists the logits that are mapped into it."""

    mapped: list[tuple[Array, Array]] | None = None

    def __call__(self, value: Any) -> Any:
        return constraints.unit_interval(value)

    def feasible_like(self, prototype: Any) -> Any:
        return constraints.unit_interval.feasible_like(prototype)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (), ((), {})


class _ListedSigmoid(SigmoidTransform):
    _support: _Probabilities | None = None  # which a copy made as a pytree lacks

    def __init__(self, support: _Probabilities) -> None:
        self._support = support

    def __call__(self, logits: Array) -> Array:
        probs = super().__call__(logits)
        if self._support is not None and self._support.mapped is not None:
            self._support.mapped.append((logits, probs))
        return probs


biject_to.register(_Probabilities, _ListedSigmoid)


class _ListedBeta(Beta):
    @cached_property
    def support(self) -> _Probabilities:
        return _Probabilities()


def sample_logits(name: str, prior: Any, size: int) -> Array:
    """The logits of a site of ``size`` probabilities, whose beta prior has this pair of shapes."""
    beta = _ListedBeta(*prior)
    mapped: list[tuple[Array, Array]] = []
    beta.support.mapped = mapped
    probs = numpyro.sample(name, beta.expand([size]).to_event(1))
    beta.support.mapped = None  # A guide keeps the site, and must not keep traced arrays with it.
    for logits, value in mapped:
        if value is probs:
            return logits
    return resolve_logits(probs, None)
