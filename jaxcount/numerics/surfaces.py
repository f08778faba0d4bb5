"""Functions of a rate b and a discount a, tabulated for every b and for a range of a.

Each is a Chebyshev series in ln(1 − a), whose coefficients are `Curves` in b.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from jaxcount.numerics import curves
from jaxcount.numerics.curves import Curves
from jaxcount.numerics.elementary import log1p
from jaxcount.runtime.pytrees import from_numpy

_LOG_ACCURACY = 18
"""A series has enough terms for an error of about e⁻¹⁸."""


class Span(NamedTuple):
    """The discounts that a table must cover. Its two ends may be equal."""

    low: float
    high: float

    @property
    def centre_and_radius(self) -> tuple[float, float]:
        """The span on the scale of ln(1 − a)."""
        top = math.log1p(-self.low)
        bottom = math.log1p(-self.high)
        return (top + bottom) / 2, (top - bottom) / 2

    @property
    def scale(self) -> float:
        """The factor on b.

        The functions bend at b = 1 − a, and curves resolve only bends from 1.
        """
        return 1 / min(1 - self.high, 1)

    def nodes(self) -> np.ndarray:
        """The discounts at which to tabulate a function that is analytic within π of that scale."""
        centre, radius = self.centre_and_radius
        if radius == 0:
            return np.array([self.low])
        size = 1 + math.ceil(_LOG_ACCURACY / math.asinh(math.pi / radius))
        return -np.expm1(centre + radius * chebyshev.chebpts1(size))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Surfaces:
    """Several such functions.

    Attributes:
        curves: ``num_terms`` for each function, of b × ``scale``.
        centre, radius: the span of ln(1 − a).
    """

    curves: Curves
    scale: Array  # (), as are the next two
    centre: Array
    radius: Array
    num_terms: int = field(metadata={"static": True})

    @classmethod
    def of(cls, at_nodes: Curves, span: Span) -> "Surfaces":
        """From each function's curves at the span's nodes, in order of function and then node."""
        size = len(span.nodes())
        centre, radius = span.centre_and_radius
        to_series = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(size), size - 1))
        num_functions = len(at_nodes.at_zero) // size

        def as_series(values: Array) -> np.ndarray:
            return (to_series @ values.reshape(num_functions, size, -1)).reshape(values.shape)

        series = from_numpy(Curves)(
            as_series(at_nodes.coefficients),
            as_series(at_nodes.at_zero),
            as_series(at_nodes.at_infinity),
            at_nodes.axis,
        )
        # A span of one discount has a series of one term, which any radius serves.
        scalars = np.array([span.scale, centre, radius or 1.0])
        return from_numpy(cls)(series, *scalars, size)


@jax.jit
def evaluate(surfaces: Surfaces, index: Array | int, rate: Array, discount: Array) -> Array:
    """Function ``index`` at a rate and a discount, elementwise."""
    size = surfaces.num_terms
    x = (log1p(-discount) - surfaces.centre) / surfaces.radius
    # The Chebyshev polynomials at x come from their recurrence.
    basis = [jnp.ones_like(x), x]
    while len(basis) < size:
        basis.append(2 * x * basis[-1] - basis[-2])
    terms = jnp.asarray(index)[..., None] * size + jnp.arange(size)
    values = curves.evaluate(surfaces.curves, terms, (rate * surfaces.scale)[..., None])
    return (values * jnp.stack(basis[:size], -1)).sum(-1)
