"""A prior on matrices with the weights of its K observed columns kept, and the others summed out.

With ρ the Lévy density for a unit of mass,

    ln f(N, w) = K ln γ − γλ − ln K! + Σₖ ln ρ(wₖ) + Σⱼ Σₖ ln f(nⱼₖ | wₖ).

`IndependentRows` is the last sum, and `ColumnWeights` is the rest, which sees the rows only through
the sum of their exposures. Integrating over w gives the prior's density exactly.
"""

import math
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import MaskedDistribution, constraints

from jaxcount.counts.prepared import as_array_if_nested, as_entries, is_dense
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.parameters import as_floats, broadcast_shape
from jaxcount.distributions.running_model import open_plates, running_trace
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.independent_rows import IndependentRows
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.widening import jit_in_float64


@usual_promotion_in_methods
class ColumnWeights(WholeEvent):
    """What `MatrixPrior.weights` returns."""

    pytree_data_fields = ("parameters", "kept")
    support = constraints.real_vector
    _remedy = "The weights are one event, so sample them outside the plate or mask."
    _trace: dict[str, Any] | None = None
    """The sites of the model that made it. It is no part of the pytree, so no ``jit`` keeps it."""

    def __init__(self, parameters: PriorParameters, num_columns: int, mask: Any) -> None:
        num_rows = parameters.row_parameter.shape[-1]
        self.parameters = parameters
        self._trace = running_trace()
        self.kept = jnp.ones(num_rows, bool) if mask is None else jnp.asarray(mask)
        if self.kept.dtype != bool or self.kept.shape[-1:] != (num_rows,):
            raise ValueError(
                f"mask must be True or False for each of the {num_rows} rows, but it holds "
                f"{self.kept.dtype} of shape {self.kept.shape}."
            )
        shape = broadcast_shape(prior=parameters.mass.shape, mask=self.kept.shape[:-1])
        super().__init__(shape, (num_columns,))

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        if any(plate.dim == -1 and plate.size > 1 for plate in open_plates()):
            raise ValueError(
                "All rows share the weights, so sample them outside the plate over rows or "
                "columns. A plate over several matrices needs dim=-2."
            )
        self.kept = jnp.broadcast_to(self.kept, batch_shape + self.kept.shape[-1:])

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """All of ln f(N, w) but the rows' terms."""
        (log_weights,) = as_floats(value)
        if log_weights.shape[-1:] != self.event_shape:
            raise ValueError(
                f"Give {self.event_shape[0]} log weights along the last axis, not shape "
                f"{log_weights.shape}."
            )
        _check_model(self)
        return self._counted_once(_log_weights(self.kept, (log_weights, self.parameters)), value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> NoReturn:
        # NumPyro's initialisers take this error to mean that they should start elsewhere.
        raise NotImplementedError(
            "These are the weights of columns that were observed, so they have no distribution "
            "without the counts. Give Predictive their posterior draws or, to draw whole matrices "
            "from the prior, use the prior itself as the site."
        )


@jit_in_float64()
def _log_weights(kept: Array, floats: tuple[Array, PriorParameters]) -> Array:
    log_weights, (process, mass, concentration, row_parameter) = floats
    exposure = jnp.where(kept, process.row.exposure(row_parameter), 0).sum(-1)
    num_columns = jnp.asarray(log_weights.shape[-1], mass.dtype)
    value = num_columns * jnp.log(mass) - log_factorial(num_columns)
    value -= mass * process.column_rate(concentration, exposure)
    for_columns = process.map(lambda x: x[..., None])
    return value + for_columns.log_intensity(log_weights, concentration[..., None]).sum(-1)


class _Site(NamedTuple):
    """A site of weights or of rows, with one element of each array for each row that it covers."""

    distribution: Any
    value: Any
    exposures: Array
    counted: Array  # False where a mask hides the row
    scale: Any
    is_masked: bool
    subsampled_by: frozenset[str]  # the names of plates


def _read_site(site: dict[str, Any], trace: dict[str, Any]) -> _Site | None:
    """The site, if it holds weights or rows."""
    inner = site.get("fn")
    masks = []
    value = site.get("value")
    while hasattr(inner, "base_dist"):
        if isinstance(inner, MaskedDistribution):
            # A mask lies over the batch axes, which `to_event` may have made fewer.
            masks.append((inner._mask, inner.event_dim - 1))
        inner = inner.base_dist  # type: ignore[union-attr]
    if isinstance(inner, ColumnWeights):
        exposures = inner.parameters.process.row.exposure(inner.parameters.row_parameter)
        counted = inner.kept
        num_row_axes = 1
    elif isinstance(inner, IndependentRows) and not inner.is_truncated:
        value = as_array_if_nested(value)
        exposures = inner.process.row.exposure(inner.row_parameter)
        shape = jnp.broadcast_shapes(inner.log_weights.shape[:-1], value.shape[:-1])
        counted = jnp.ones(shape, bool)
        num_row_axes = 0
    else:
        return None
    for mask, num_axes in masks:
        counted = counted & jnp.expand_dims(mask, range(-num_axes - num_row_axes, 0))
    exposures, counted = jnp.broadcast_arrays(jax.lax.stop_gradient(exposures), counted)
    frames = (frame for frame in site["cond_indep_stack"] if frame.name in trace)
    plates = frozenset(x.name for x in frames if x.size < trace[x.name]["args"][0])
    scale = 1.0 if site["scale"] is None else site["scale"]
    scale = jnp.expand_dims(scale, range(-num_row_axes, 0))
    return _Site(inner, value, exposures, counted, scale, bool(masks), plates)


def _check_model(weights: ColumnWeights) -> None:
    """Raise unless the model observes the rows that its weights count, and all their columns.

    NumPyro scores the sites after the model has run, so by now the trace holds the rows too. Sites
    of one width are pooled, since effects may have hidden which weights some rows were given.
    """
    trace = weights._trace or {}
    read = (_read_site(site, trace) for site in trace.values() if site["type"] == "sample")
    sites = [x for x in read if x and x.distribution.event_shape == weights.event_shape]
    factors = [x for x in sites if isinstance(x.distribution, ColumnWeights)]
    rows = [x for x in sites if isinstance(x.distribution, IndependentRows)]
    if not rows or not factors or factors[0].distribution is not weights:
        return
    is_whole = _have_equal_exposure(factors, rows)
    raise_if(
        ~(is_whole | _is_subsample(factors, rows)),
        "The rows that this model observes are not those that prior.weights counts, so the mass "
        "would be wrong. Give the prior each row of every group once, and mark any rows that are "
        "masked or left out with prior.weights(..., mask=...).",
    )
    is_one_stack = len(rows) == 1 and math.prod(weights.batch_shape) > 1
    seen = sum(_seen_columns(site, by_matrix=is_one_stack) for site in rows)
    is_counted = factors[0].counted.any((-2, -1))[..., None] if is_one_stack else True
    raise_if(
        is_whole & is_counted & (seen == 0),
        "A column has no count in any row that is not masked, so its weight has no posterior. "
        "prior.weights already accounts for all such columns: drop them from the counts.",
    )


def _have_equal_exposure(factors: list[_Site], rows: list[_Site]) -> Array:
    """Whether all the rows are here. The weights' factor sees nothing of them but this sum."""
    if any(site.subsampled_by - factors[0].subsampled_by for site in rows):
        return jnp.array(False)
    counted, observed = (
        sum(jnp.where(site.counted, site.exposures, 0).sum() for site in sites)
        for sites in (factors, rows)
    )
    # Written so that an infinite or NaN sum passes: a sampler may try such a point, and reject it.
    return ~(jnp.abs(counted - observed) > 1e-4 * counted)


def _is_subsample(factors: list[_Site], rows: list[_Site]) -> Array:
    """Whether the rows are a scaled batch that stands for as many rows as the weights count."""
    counted = sum((site.scale * site.counted).sum() for site in factors)
    covered = sum(jnp.broadcast_to(site.scale, site.counted.shape).sum() for site in rows)
    is_scaled = jnp.stack([(site.scale > factors[0].scale.max()).any() for site in rows]).any()
    slack = 0.5 + 1e-5 * counted
    if not any(site.is_masked for site in rows):
        return is_scaled & (jnp.abs(covered - counted) < slack)
    # A batch shows only some of the mask, but each row that it hides is one that must not count.
    hides_a_row = jnp.stack([~site.counted.all() for site in rows]).any()
    return is_scaled & (covered > counted + jnp.where(hides_a_row, slack, -slack))


def _seen_columns(site: _Site, *, by_matrix: bool) -> Array:
    """Which columns have a count in some counted row, of each matrix or of any."""
    if is_dense(site.value):
        seen = (site.value > 0) & site.counted[..., None]
    else:
        rows, columns, counts = as_entries(site.value)
        seen = jnp.zeros((*site.counted.shape[:-1], 1, site.value.shape[1]), bool)
        seen = seen.at[..., 0, columns].max((counts > 0) & site.counted[..., rows])
    return seen.any(-2) if by_matrix else seen.reshape(-1, seen.shape[-1]).any(0)
