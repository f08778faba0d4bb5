"""A prior on matrices with the weights of its K observed columns kept, and the others summed out.

With ρ the Lévy density for a unit of mass,

    ln f(N, w) = K ln γ − γλ − ln K! + Σₖ ln ρ(wₖ) + Σⱼ Σₖ ln f(nⱼₖ | wₖ).

`IndependentRows` is the last sum, and `ColumnWeights` is the rest, which sees the rows only through
the sum of their exposures. Integrating over w gives the prior's density exactly.

The two are separate sites of a NumPyro model, and the posterior is right only if they describe the
same rows. The second half of this module checks that they do.
"""

import math
from typing import ClassVar, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, MaskedDistribution, constraints

from jaxcount.arguments import CountsLike
from jaxcount.counts.prepared import as_array_if_nested, as_entries, is_dense
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.parameters import Parameter, as_floats, broadcast_shape
from jaxcount.distributions.running_model import Site, full_size, open_plates, running_trace
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.independent_rows import IndependentRows
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.widening import jit_in_float64

# These allow for rounding in sums over all rows, relative to the size of the sum.
_EXPOSURE_TOLERANCE = 1e-4
_ROW_COUNT_TOLERANCE = 1e-5


class LogWeights(WholeEvent):
    """A density of the log weights of a fixed number of columns."""

    support = constraints.real_vector
    _remedy = "The weights are one event, so sample them outside the plate or mask."

    def _checked(self, log_weights: Parameter) -> Array:
        """The log weights as floats, after a check that there is one for each column."""
        (values,) = as_floats(log_weights)
        if values.shape[-self.event_dim :] != self.event_shape:
            sizes = " × ".join(map(str, self.event_shape))
            axes = "axis" if self.event_dim == 1 else "axes"
            raise ValueError(
                f"Give {sizes} log weights along the last {axes}, not shape {values.shape}."
            )
        return values


@usual_promotion_in_methods
class ColumnWeights(LogWeights):
    """What `MatrixPrior.weights` returns. ``kept`` is False for the rows that are held out."""

    pytree_data_fields = ("parameters", "kept")
    _trace: dict[str, Site] | None = None
    """The sites of the model that made it. It is no part of the pytree, so no ``jit`` keeps it."""

    _per_column: ClassVar[tuple[int, ...]] = ()
    """The axes of a value before that of the columns."""

    def __init__(
        self, parameters: PriorParameters, num_columns: int, mask: ArrayLike | None
    ) -> None:
        num_rows = parameters.row_parameter.shape[-1]
        self.parameters = parameters
        self._trace = running_trace()
        self.kept = jnp.ones(num_rows, bool) if mask is None else jnp.asarray(mask)
        if self.kept.dtype != bool or self.kept.shape[-1:] != (num_rows,):
            raise ValueError(
                f"mask must be True or False for each of the {num_rows} rows, but it holds "
                f"{self.kept.dtype} of shape {self.kept.shape}."
            )
        batch_shape = broadcast_shape(prior=parameters.mass.shape, mask=self.kept.shape[:-1])
        super().__init__(batch_shape, (*self._per_column, num_columns))

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        if any(plate.dim == -1 and plate.size > 1 for plate in open_plates()):
            raise ValueError(
                "All rows share the weights, so sample them outside the plate over rows or "
                "columns. A plate over several matrices needs dim=-2."
            )
        self.kept = jnp.broadcast_to(self.kept, batch_shape + self.kept.shape[-1:])

    def log_prob(self, value: Parameter, intermediates: object = None) -> Array:
        """All of ln f(N, w) but the rows' terms."""
        log_weights = self._checked(value)
        _check_model(self)
        return self._counted_once(self._log_factor(log_weights), value)

    def _log_factor(self, log_weights: Array) -> Array:
        return _log_factor(self.kept, (log_weights, self.parameters))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> NoReturn:
        # NumPyro's initialisers take this error to mean that they should start elsewhere.
        raise NotImplementedError(
            "These are the weights of columns that were observed, so they have no distribution "
            "without the counts. Give Predictive their posterior draws or, to draw whole matrices "
            "from the prior, use the prior itself as the site."
        )


@jit_in_float64()
def _log_factor(kept: Array, floats: tuple[Array, PriorParameters]) -> Array:
    log_weights, parameters = floats
    process, mass, concentration, row_parameter = parameters
    exposure = jnp.where(kept, process.row.exposure(row_parameter), 0).sum(-1)
    num_columns = jnp.asarray(log_weights.shape[-1], mass.dtype)
    value = num_columns * jnp.log(mass) - log_factorial(num_columns)
    value -= mass * process.column_rate(concentration, exposure)
    log_intensities = process.with_last_axis().log_intensity(log_weights, concentration[..., None])
    return value + log_intensities.sum(-1)


class _CoveredRows(NamedTuple):
    """The rows that one site covers: those that its weights allow for, or that it observes.

    Attributes:
        distribution: the site's distribution, without its masks and other wrappers.
        value: the site's value.
        exposures: one for each row.
        counted: for each row, False if it is held out or masked.
        scale: the factor on the site's log density, which broadcasts against the rows.
        is_masked: whether a NumPyro mask wraps the distribution.
        subsampled_by: the names of the plates around the site that subsample.
    """

    distribution: ColumnWeights | IndependentRows
    value: CountsLike
    exposures: Array
    counted: Array
    scale: Array
    is_masked: bool
    subsampled_by: frozenset[str]


def _unwrapped(distribution: Distribution) -> tuple[Distribution, list[MaskedDistribution]]:
    """The innermost distribution, and those of its wrappers that are masks."""
    masks = []
    while hasattr(distribution, "base_dist"):
        if isinstance(distribution, MaskedDistribution):
            masks.append(distribution)
        distribution = distribution.base_dist
    return distribution, masks


def _covered_rows(site: Site, trace: dict[str, Site]) -> _CoveredRows | None:
    """The rows that a sample site covers, or None if it holds neither weights nor their rows."""
    distribution, masks = _unwrapped(site.get("fn"))
    value = site.get("value")
    if isinstance(distribution, ColumnWeights):
        process, _, _, row_parameter = distribution.parameters
        exposures = process.row.exposure(row_parameter)
        counted = distribution.kept
        axes_after_batch = 1  # The rows lie along a further axis.
    elif isinstance(distribution, IndependentRows) and not distribution.is_truncated:
        value = as_array_if_nested(value)
        exposures = distribution.process.row.exposure(distribution.row_parameter)
        batch_shape = jnp.broadcast_shapes(distribution.log_weights.shape[:-1], value.shape[:-1])
        counted = jnp.ones(batch_shape, bool)
        axes_after_batch = 0  # The rows are the batch.
    else:
        return None

    for mask in masks:
        # A mask lies over the batch axes that are left after `to_event` has taken some.
        axes_after_mask = mask.event_dim - distribution.event_dim + axes_after_batch
        counted = counted & jnp.expand_dims(mask._mask, range(-axes_after_mask, 0))
    exposures, counted = jnp.broadcast_arrays(jax.lax.stop_gradient(exposures), counted)

    subsampled_by = frozenset(
        frame.name
        for frame in site["cond_indep_stack"]
        if frame.name in trace and frame.size < full_size(trace[frame.name])
    )
    scale = 1.0 if site["scale"] is None else site["scale"]
    return _CoveredRows(
        distribution=distribution,
        value=value,
        exposures=exposures,
        counted=counted,
        scale=jnp.expand_dims(scale, range(-axes_after_batch, 0)),
        is_masked=bool(masks),
        subsampled_by=subsampled_by,
    )


def _check_model(weights: ColumnWeights) -> None:
    """Raise unless the model observes the rows that its weights count, and all their columns.

    NumPyro scores the sites after the model has run, so by now the trace holds the rows too. All
    sites of one width are checked together, since a model that shifts its weights by covariates
    hides which weights some rows were given.
    """
    trace = weights._trace or {}
    weight_sites = []
    row_sites = []
    for site in trace.values():
        covered = _covered_rows(site, trace) if site["type"] == "sample" else None
        if covered is None or covered.distribution.event_shape[-1] != weights.event_shape[-1]:
            continue
        if isinstance(covered.distribution, ColumnWeights):
            weight_sites.append(covered)
        else:
            row_sites.append(covered)
    # The first site of weights does the check for all of them.
    if not row_sites or not weight_sites or weight_sites[0].distribution is not weights:
        return

    has_all_rows = _have_equal_exposure(weight_sites, row_sites)
    raise_if(
        ~(has_all_rows | _is_subsample(weight_sites, row_sites)),
        "The rows that this model observes are not those that prior.weights counts, so the mass "
        "would be wrong. Give the prior each row of every group once, and mark any rows that are "
        "masked or left out with prior.weights(..., mask=...).",
    )

    # In a stack of matrices, each one must have every column, unless all its rows are masked. A
    # subsample may miss a column by chance, so only a model with all its rows is checked.
    is_one_stack = len(row_sites) == 1 and math.prod(weights.batch_shape) > 1
    times_seen = sum(_seen_columns(site, by_matrix=is_one_stack) for site in row_sites)
    has_any_rows: Array | bool = True
    if is_one_stack:
        has_any_rows = weight_sites[0].counted.any((-2, -1))[..., None]
    raise_if(
        has_all_rows & has_any_rows & (times_seen == 0),
        "A column has no count in any row that is not masked, so its weight has no posterior. "
        "prior.weights already accounts for all such columns: drop them from the counts.",
    )


def _total_exposure(sites: list[_CoveredRows]) -> Array | int:
    return sum(jnp.where(site.counted, site.exposures, 0).sum() for site in sites)


def _have_equal_exposure(weight_sites: list[_CoveredRows], row_sites: list[_CoveredRows]) -> Array:
    """Whether all the rows are observed, judged by the sum of their exposures.

    That sum is all that the weights' factor depends on.
    """
    if any(site.subsampled_by - weight_sites[0].subsampled_by for site in row_sites):
        return jnp.array(False)
    expected = _total_exposure(weight_sites)
    observed = _total_exposure(row_sites)
    # An infinite or NaN sum passes this test, since a sampler may try such a point and reject it.
    return ~(jnp.abs(expected - observed) > _EXPOSURE_TOLERANCE * expected)


def _is_subsample(weight_sites: list[_CoveredRows], row_sites: list[_CoveredRows]) -> Array:
    """Whether the rows are a scaled batch that stands for as many rows as the weights count."""
    num_expected = sum((site.scale * site.counted).sum() for site in weight_sites)
    num_covered = sum(jnp.broadcast_to(site.scale, site.counted.shape).sum() for site in row_sites)
    weight_scale = weight_sites[0].scale.max()
    is_scaled = jnp.stack([(site.scale > weight_scale).any() for site in row_sites]).any()
    slack = 0.5 + _ROW_COUNT_TOLERANCE * num_expected
    if not any(site.is_masked for site in row_sites):
        return is_scaled & (jnp.abs(num_covered - num_expected) < slack)

    # ``num_covered`` includes the masked rows, and a batch shows only some of them. So it must be
    # at least the number that the weights count, and more than that if this batch masks a row.
    masks_a_row = jnp.stack([~site.counted.all() for site in row_sites]).any()
    return is_scaled & (num_covered > num_expected + jnp.where(masks_a_row, slack, -slack))


def _seen_columns(site: _CoveredRows, *, by_matrix: bool) -> Array:
    """Which columns have a count in some counted row, in each matrix or in any of them."""
    if is_dense(site.value):
        seen = (site.value > 0) & site.counted[..., None]
    else:
        rows, columns, counts = as_entries(site.value)
        seen = jnp.zeros((*site.counted.shape[:-1], 1, site.value.shape[1]), bool)
        seen = seen.at[..., 0, columns].max((counts > 0) & site.counted[..., rows])
    if by_matrix:
        return seen.any(-2)
    return seen.reshape(-1, seen.shape[-1]).any(0)
