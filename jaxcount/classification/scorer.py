"""A fitted classifier as a pytree that can be called under any of JAX's transformations."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import logsumexp

from jaxcount.classification.refinement import Temperature, raw_tf_idf, row_traits, spread_trait
from jaxcount.counts.tiles import Tiles, sum_by_row
from jaxcount.numerics.elementary import log
from jaxcount.processes.published import published_process
from jaxcount.processes.vocabularies import VOCABULARIES, Measure, feature_term
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.sharded import batches_by_device


class EncodedRows(NamedTuple):
    """Encoded rows, padded with empty ones. ``summary`` is what the process asks of each."""

    tiles: Tiles
    totals: Array  # (rows,): the sum of each
    sizes: Array  # (rows,): the number of non-zeros in each
    summary: Any


class Lanes(NamedTuple):
    """A lane is one draw of one class, with classes in order. Padding repeats the last class.

    Attributes:
        totals: places × lanes, with each feature's share of the mass.
        mass: the whole of it, where the measure's is what new features get.
    """

    totals: Array  # (places, lanes)
    mass: Array  # (lanes,)
    total_weight: Array  # (lanes,)
    measure: Measure
    row_prior: Array  # (2,)


class RefinementWeights(NamedTuple):
    """The refinement, as padded arrays for the device.

    Attributes:
        features: places × 3: the feature's weight, its trait, and its inverse document frequency.
        linear: places × lanes.
        shares: 1/classes for each lane, and 0 for padding.
    """

    features: Array  # (places, 3)
    linear: Array  # (places, lanes)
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


def _num_new(lanes: Lanes, rows: EncodedRows, reversible: bool) -> Array:
    def count(_: int, places: Array, counts: Array, row_indices: Array) -> Array:
        unseen = (_lines(lanes.totals, places) == 0) & (counts[..., None] > 0)
        return unseen.sum(1, dtype=counts.dtype)

    return sum_by_row(
        count,
        rows.tiles,
        jnp.zeros((len(rows.sizes), len(lanes.mass)), rows.sizes.dtype),
        reversible,
    )


def _lines(table: Array, indices: Array) -> Array:
    return table.at[indices].get(mode="promise_in_bounds")


def _terms(
    scorer: Scorer,
    context: tuple[Array, ...],
    tier: int,
    places: Array,
    counts: Array,
    row_indices: Array,
) -> Array:
    """Each non-zero's term of its row's log score, as tiles × width × lanes. Padding is finite."""
    process = published_process(scorer.process)
    lanes = scorer.lanes
    limit = (*process.limits_in(counts.dtype), None)[tier]
    rate, exposure, per_count, per_entry, per_new = (
        _lines(x, row_indices)[:, None] for x in context
    )
    counts = counts.clip(1)[..., None]
    totals = _lines(lanes.totals, places)
    offset = VOCABULARIES[scorer.vocabulary].offset(lanes.mass, lanes.measure.num_features[:, 0])

    factor, exponent = feature_term(process, counts, totals, offset, rate, exposure, limit)
    rest = counts * per_count + per_entry + jnp.where(totals > 0, 0, per_new)
    return log(factor) + exponent + rest


def _published(
    scorer: Scorer, rows: EncodedRows, context: tuple[Array, ...], reversible: bool
) -> Array:
    def add(tier: int, places: Array, counts: Array, row_indices: Array) -> Array:
        return _weighted(
            jnp.sign(counts), _terms(scorer, context, tier, places, counts, row_indices)
        )

    scores = sum_by_row(add, rows.tiles, jnp.zeros_like(context[0]), reversible)
    rule = VOCABULARIES[scorer.vocabulary]
    process = published_process(scorer.process)
    empty = rule.log_zeros(process, scorer.lanes.measure, context[1].T).T
    scores = jnp.where(rows.sizes[:, None] > 0, scores, empty)
    by_class = scores.reshape(len(scores), len(scorer.log_prior), -1)
    return logsumexp(by_class, -1) - float(np.log(by_class.shape[-1]))


def _weighted(weights: Array, values: Array) -> Array:
    """The sum of each tile. Adding its lines is elementwise, which XLA fuses and vectorises."""
    return sum(weights[:, i, None] * values[:, i] for i in range(weights.shape[1]))  # type: ignore[return-value]


def _refined(
    scorer: Scorer,
    weights: RefinementWeights,
    rows: EncodedRows,
    context: tuple[Array, ...],
    reversible: bool,
) -> Array:
    """`Refinement.logits`, with the factors that a whole row shares left until after its sums."""
    temperature = weights.temperature

    def add(tier: int, places: Array, counts: Array, row_indices: Array) -> Array:
        terms = _terms(scorer, context, tier, places, counts, row_indices)
        mean = partial(jnp.dot, b=weights.shares, precision="highest")
        values = terms - mean(terms)[..., None]
        present = jnp.sign(counts)
        log_counts = log(counts.clip(1))
        squares = mean(values**2)
        weight, trait, rarity = jnp.moveaxis(_lines(weights.features, places), -1, 0)
        traits = {"count": log_counts, "frequency": trait, "spread": spread_trait(squares)}
        weight, tf_idf = lax.optimization_barrier(
            (
                present * weight * temperature.factor(traits),
                present * raw_tf_idf(log_counts, rarity),
            )
        )
        parts = (weight, values), (present, values), (tf_idf, _lines(weights.linear, places))
        scalars = jnp.stack([x.sum(1) for x in (weight, present * squares, tf_idf**2)], 1)
        return jnp.concatenate([*(_weighted(*part) for part in parts), scalars], 1)

    width = len(weights.shares)
    sizes = rows.sizes.clip(1)[:, None]
    sums = sum_by_row(
        add, rows.tiles, jnp.zeros((len(sizes), 3 * width + 3), sizes.dtype), reversible
    )
    weighted, plain, linear, total, squares, length = jnp.split(
        sums, np.cumsum([width] * 3 + [1, 1]), 1
    )
    traits = row_traits(sizes, squares / sizes)
    weighted += temperature.fade(traits["row_size"]) * (total / sizes * plain - weighted)
    logits = weighted * temperature.factor(traits)
    logits += linear * lax.rsqrt(jnp.where(length > 0, length, 1))
    logits -= (logits * weights.shares).sum(1, keepdims=True)
    return logits + (rows.sizes[:, None] > 0) * weights.biases


def _row_terms(scorer: Scorer, rows: EncodedRows, reversible: bool) -> tuple[Array, ...]:
    """Rows × lanes: the rate, the exposure, and what is added for each unit of a count, for each
    non-zero, and for each unseen feature."""
    process = published_process(scorer.process)
    rule = VOCABULARIES[scorer.vocabulary]
    lanes = scorer.lanes
    measure = scorer.lanes.measure
    own = process.row.plug_in(rows.totals, rows.summary, lanes.total_weight, lanes.row_prior).T
    exposure = process.row.exposure(own)
    one = jnp.ones_like(own)
    num_new = one if rule.additive else _num_new(lanes, rows, reversible).T.clip(1)
    zeros = rule.log_zeros(process, measure, exposure) / rows.sizes.clip(1)
    parts = (
        measure.rate * one,
        exposure,
        process.log_row_terms(one, 0 * one, measure.rate, own),
        process.log_row_terms(0 * one, one, measure.rate, own) + zeros,
        rule.log_new(measure, num_new) / num_new,
    )
    return tuple(jnp.stack(parts).mT)


@usual_promotion
def _logits(scorer: Scorer, rows: EncodedRows, *, reversible: bool) -> Array:
    context = _row_terms(scorer, rows, reversible)
    if scorer.weights is None:
        return _published(scorer, rows, context, reversible) + scorer.log_prior
    return _refined(scorer, scorer.weights, rows, context, reversible) + scorer.log_prior


@jax.jit
@jax.custom_jvp
def _score(scorer: Scorer, rows: EncodedRows) -> Array:
    return batches_by_device(partial(_logits, reversible=False))(scorer, rows)


@partial(_score.__wrapped__.defjvp, symbolic_zeros=True)  # type: ignore[attr-defined]
@usual_promotion
def _differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Only the leaves that vary are differentiated, so that the others cost nothing."""
    (leaves, structure) = jax.tree.flatten(primals)
    tangents = jax.tree.leaves(tangents)
    varied = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

    def logits(*values: Array) -> Array:
        changed = dict(enumerate(leaves)) | dict(zip(varied, values, strict=True))
        return _logits(*jax.tree.unflatten(structure, changed.values()), reversible=True)

    return jax.jvp(logits, [leaves[i] for i in varied], [tangents[i] for i in varied])
