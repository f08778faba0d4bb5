"""A fitted classifier as a pytree that can be called under any of JAX's transformations.

It computes in JAX what `cpu_scoring` and `Refinement.logits` compute in compiled loops.
`device_scoring` makes its arrays, and `counts.tiles` describes the layout of the rows.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import logsumexp

from jaxcount.classification.refinement import Temperature, raw_tf_idf, row_traits, spread_trait
from jaxcount.counts.tiles import Plan, Tiles, sum_by_row
from jaxcount.numerics.elementary import log
from jaxcount.processes.published import published_process
from jaxcount.processes.row_parameters import RowTails
from jaxcount.processes.vocabularies import VOCABULARIES, Measure, feature_term
from jaxcount.runtime.devices import on_accelerator
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.sharded import batches_by_device


class EncodedRows(NamedTuple):
    """Rows for a `Scorer`, padded with empty ones."""

    tiles: Tiles
    totals: Array  # (rows,): the sum of each
    sizes: Array  # (rows,): the number of non-zeros in each
    summary: RowTails | None  # what else the process needs to estimate each row's parameter


class Lanes(NamedTuple):
    """The draws. A lane is one draw of one class, in order of class and then draw.

    Lanes of the padding repeat a real class.

    Attributes:
        totals: each feature's total, including its share of the mass.
        mass: the whole mass. That of ``measure`` is only the part for new features.
    """

    totals: Array  # (feature indices, lanes)
    mass: Array  # (lanes,)
    total_weight: Array  # (lanes,)
    measure: Measure
    row_prior: Array  # (2,)


class RefinementWeights(NamedTuple):
    """The refinement, as padded arrays for the device. Each class then has a single lane.

    Attributes:
        features: each feature's weight, its trait ``frequency``, and its inverse frequency.
        linear: the pair weights, which multiply the tf-idf.
        shares: the weights of a mean over classes: 1/classes, or 0 if a lane repeats a class.
    """

    features: Array  # (feature indices, 3)
    linear: Array  # (feature indices, lanes)
    temperature: Temperature
    biases: Array  # (lanes,)
    shares: Array  # (lanes,)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scorer:
    """``scorer(rows)`` gives padded rows × padded classes: the model's joint log probabilities.

    A class of the padding has −inf. See `NaiveBayes.scorer` and `NaiveBayes.encode`.
    """

    process: str = field(metadata={"static": True})
    vocabulary: str = field(metadata={"static": True})
    expects_large_counts: bool = field(metadata={"static": True})
    lanes: Lanes
    weights: RefinementWeights | None
    log_prior: Array  # (padded classes,)

    @usual_promotion
    def __call__(self, rows: EncodedRows) -> Array:
        if not isinstance(rows, EncodedRows):
            raise TypeError(f"A scorer takes model.encode(X), not {type(rows).__name__}.")
        if rows.tiles.counts.dtype != self.log_prior.dtype:
            raise ValueError(
                f"The scorer holds {self.log_prior.dtype}, and the rows {rows.tiles.counts.dtype}. "
                "Give encode and scorer the same dtype."
            )
        return _score(self, rows)


@jax.jit
@jax.custom_jvp
def _score(scorer: Scorer, rows: EncodedRows) -> Array:
    """The logits, by loops that visit only the tiles in use but cannot be differentiated."""
    return batches_by_device(partial(_logits, reversible=False))(scorer, rows)


@partial(_score.__wrapped__.defjvp, symbolic_zeros=True)  # type: ignore[attr-defined]
@usual_promotion
def _differentiate(
    primals: tuple[Scorer, EncodedRows], tangents: tuple[Scorer, EncodedRows]
) -> tuple[Array, Array]:
    """The derivative of `_score`, by reversible loops.

    Only the leaves that vary are differentiated, so that the others cost nothing.
    """
    leaves, structure = jax.tree.flatten(primals)
    leaf_tangents = jax.tree.leaves(tangents)
    varied = [i for i, tangent in enumerate(leaf_tangents) if not isinstance(tangent, SymbolicZero)]

    def logits(*varied_leaves: Array) -> Array:
        all_leaves = list(leaves)
        for i, leaf in zip(varied, varied_leaves, strict=True):
            all_leaves[i] = leaf
        scorer, rows = jax.tree.unflatten(structure, all_leaves)
        return _logits(scorer, rows, reversible=True)

    return jax.jvp(logits, [leaves[i] for i in varied], [leaf_tangents[i] for i in varied])


@usual_promotion
def _logits(scorer: Scorer, rows: EncodedRows, *, reversible: bool) -> Array:
    plan = Plan(reversible, scorer.expects_large_counts)
    row_terms = _row_terms(scorer, rows, plan)
    if scorer.weights is None:
        scores = _log_likelihood(scorer, rows, row_terms, plan)
    else:
        scores = _refined_logits(scorer, scorer.weights, rows, row_terms, plan)
    return scores + scorer.log_prior


# The terms of the log score.


class _RowTerms(NamedTuple):
    """What a non-zero's term needs to know of its row. Each array is rows × lanes.

    Attributes:
        per_count: what the log score gains for each unit of a count.
        per_entry: what it gains for each non-zero, including an equal share of the zeros' score.
        per_new: what it gains besides for each feature that the class has not seen.
    """

    rate: Array
    exposure: Array
    per_count: Array
    per_entry: Array
    per_new: Array


def _row_terms(scorer: Scorer, rows: EncodedRows, plan: Plan) -> _RowTerms:
    process = published_process(scorer.process)
    vocabulary = VOCABULARIES[scorer.vocabulary]
    lanes = scorer.lanes
    measure = lanes.measure

    # A measure has its lanes first, so these arrays are lanes × rows until the last line.
    parameter = process.row.plug_in(rows.totals, rows.summary, lanes.total_weight, lanes.row_prior)
    parameter = parameter.T
    exposure = process.row.exposure(parameter)
    one = jnp.ones_like(parameter)
    # If the new features' score is proportional to their number, they need not be counted.
    num_new = one if vocabulary.additive else _num_new(lanes, rows, plan).T.clip(1)
    share_of_zeros = vocabulary.log_zeros(process, measure, exposure) / rows.sizes.clip(1)

    # `log_row_terms` is linear in a row's total and in its number of non-zeros.
    terms = _RowTerms(
        rate=measure.rate * one,
        exposure=exposure,
        per_count=process.log_row_terms(one, 0 * one, measure.rate, parameter),
        per_entry=process.log_row_terms(0 * one, one, measure.rate, parameter) + share_of_zeros,
        per_new=vocabulary.log_new(measure, num_new) / num_new,
    )
    return _RowTerms(*jnp.stack(terms).mT)


def _num_new(lanes: Lanes, rows: EncodedRows, plan: Plan) -> Array:
    """Rows × lanes: how many of the row's features the class has not seen."""

    def count_in_tiles(
        tier: int, feature_indices: Array, counts: Array, row_indices: Array
    ) -> Array:
        is_new = (_take_rows(lanes.totals, feature_indices) == 0) & (counts[..., None] > 0)
        return is_new.sum(1, dtype=counts.dtype)

    start = jnp.zeros((len(rows.sizes), len(lanes.mass)), rows.sizes.dtype)
    return sum_by_row(count_in_tiles, rows.tiles, start, plan)


class _Slab(NamedTuple):
    """Some tiles of one tier, as `sum_by_row` passes them. A count of 0 is padding."""

    tier: int
    feature_indices: Array  # (tiles, width)
    counts: Array  # (tiles, width)
    row_indices: Array  # (tiles,)


def _entry_terms(scorer: Scorer, row_terms: _RowTerms, slab: _Slab) -> Array:
    """Tiles × width × lanes: each non-zero's term of its row's log score. Padding is finite."""
    process = published_process(scorer.process)
    vocabulary = VOCABULARIES[scorer.vocabulary]
    lanes = scorer.lanes
    # Each tier has a limit on its counts, except the last.
    max_count = (*process.limits_in(slab.counts.dtype), None)[slab.tier]
    row = _RowTerms(*(_take_rows(terms, slab.row_indices)[:, None] for terms in row_terms))
    counts = slab.counts.clip(1)[..., None]
    totals = _take_rows(lanes.totals, slab.feature_indices)
    offset = vocabulary.offset(lanes.mass, lanes.measure.num_features[:, 0])

    factor, exponent = feature_term(
        process, counts, totals, offset, row.rate, row.exposure, max_count
    )
    from_row = counts * row.per_count + row.per_entry + jnp.where(totals > 0, 0, row.per_new)
    return log(factor) + exponent + from_row


def _take_rows(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="promise_in_bounds")


def _tile_sums(weights: Array, values: Array) -> Array:
    """Tiles × lanes: the weighted sum of each tile's entries. ``weights`` is tiles × width.

    Adding the entries one by one is elementwise, which XLA fuses and vectorises for a CPU.
    """
    if on_accelerator():
        return (weights[..., None] * values).sum(1)
    return sum(weights[:, i, None] * values[:, i] for i in range(weights.shape[1]))  # type: ignore[return-value]


# From those terms to logits, without and with a refinement.


def _log_likelihood(scorer: Scorer, rows: EncodedRows, row_terms: _RowTerms, plan: Plan) -> Array:
    """Rows × classes: the log of the mean score over draws."""

    def sum_tiles(tier: int, feature_indices: Array, counts: Array, row_indices: Array) -> Array:
        is_present = jnp.sign(counts)
        terms = _entry_terms(scorer, row_terms, _Slab(tier, feature_indices, counts, row_indices))
        return _tile_sums(is_present, terms)

    scores = sum_by_row(sum_tiles, rows.tiles, jnp.zeros_like(row_terms.rate), plan)

    # The score of the zeros is shared among a row's entries, so the sum of an empty row lacks it.
    process = published_process(scorer.process)
    vocabulary = VOCABULARIES[scorer.vocabulary]
    empty_scores = vocabulary.log_zeros(process, scorer.lanes.measure, row_terms.exposure.T).T
    scores = jnp.where(rows.sizes[:, None] > 0, scores, empty_scores)

    by_draw = scores.reshape(len(scores), len(scorer.log_prior), -1)
    num_draws = by_draw.shape[-1]
    return logsumexp(by_draw, -1) - float(np.log(num_draws))


class _RefinedSums(NamedTuple):
    """Sums over each row's entries. They are added up side by side, in one array.

    Attributes:
        weighted_scores, scores: rows × lanes: of the feature log scores, with the entries' weights
            and without them.
        linear: rows × lanes: of the raw tf-idf times the pair weight.
        weights, variances, squared_tf_idf: rows × 1.
    """

    weighted_scores: Array
    scores: Array
    linear: Array
    weights: Array
    variances: Array
    squared_tf_idf: Array


def _refined_tile_sums(
    scorer: Scorer, refinement: RefinementWeights, row_terms: _RowTerms, slab: _Slab
) -> Array:
    """For each tile, the fields of `_RefinedSums` side by side."""
    mean_over_classes = partial(jnp.dot, b=refinement.shares, precision="highest")
    terms = _entry_terms(scorer, row_terms, slab)
    log_scores = terms - mean_over_classes(terms)[..., None]
    is_present = jnp.sign(slab.counts)
    log_counts = log(slab.counts.clip(1))
    variances = mean_over_classes(log_scores**2)

    by_feature = _take_rows(refinement.features, slab.feature_indices)
    feature_weights, frequency, inverse_frequencies = jnp.moveaxis(by_feature, -1, 0)
    traits = {"count": log_counts, "frequency": frequency, "spread": spread_trait(variances)}
    weights = is_present * feature_weights * refinement.temperature.factor(traits)
    tf_idf = is_present * raw_tf_idf(log_counts, inverse_frequencies)
    # The barrier keeps XLA from fusing these two into the sums, which have a value for each lane.
    weights, tf_idf = lax.optimization_barrier((weights, tf_idf))

    pair_weights = _take_rows(refinement.linear, slab.feature_indices)
    scalars = (weights, is_present * variances, tf_idf**2)
    scalar_sums = jnp.stack([values.sum(1) for values in scalars], 1)
    lane_sums = [
        _tile_sums(weights, log_scores),
        _tile_sums(is_present, log_scores),
        _tile_sums(tf_idf, pair_weights),
    ]
    return jnp.concatenate([*lane_sums, scalar_sums], 1)


def _refined_logits(
    scorer: Scorer,
    refinement: RefinementWeights,
    rows: EncodedRows,
    row_terms: _RowTerms,
    plan: Plan,
) -> Array:
    """`Refinement.logits`, with the factors that a whole row shares left until after its sums."""

    def sum_tiles(tier: int, feature_indices: Array, counts: Array, row_indices: Array) -> Array:
        slab = _Slab(tier, feature_indices, counts, row_indices)
        return _refined_tile_sums(scorer, refinement, row_terms, slab)

    num_lanes = len(refinement.shares)
    widths = [num_lanes, num_lanes, num_lanes, 1, 1, 1]
    sizes = rows.sizes.clip(1)[:, None]
    start = jnp.zeros((len(sizes), sum(widths)), sizes.dtype)
    side_by_side = sum_by_row(sum_tiles, rows.tiles, start, plan)
    sums = _RefinedSums(*jnp.split(side_by_side, np.cumsum(widths[:-1]), 1))

    # The weights of a very long row fade towards their mean, and the row's traits then scale them.
    traits = row_traits(sizes, sums.variances / sizes)
    fade = refinement.temperature.fade(traits["row_size"])
    evenly_weighted = sums.weights / sizes * sums.scores
    faded = sums.weighted_scores + fade * (evenly_weighted - sums.weighted_scores)
    logits = faded * refinement.temperature.factor(traits)

    # The tf-idf of a row is scaled to length 1, unless the row is empty.
    logits += sums.linear * lax.rsqrt(jnp.where(sums.squared_tf_idf > 0, sums.squared_tf_idf, 1))
    logits -= (logits * refinement.shares).sum(1, keepdims=True)
    return logits + (rows.sizes[:, None] > 0) * refinement.biases
