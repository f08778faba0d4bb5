"""The parts of a non-zero's evidence that depend only on its row and the class."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.classification.classes import Classes
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.counts.entries import owners_of
from jaxcount.counts.padding import pad, round_up
from jaxcount.inference.kernel import Kernel
from jaxcount.processes.process import Process
from jaxcount.processes.vocabularies import Measure, Vocabulary

_ENTRIES_AT_ONCE = 2**14
# A row's plug-in exposure is not its posterior one, and could pass its class's whole rate.
_LEAST_RATE_LEFT = 1 / 16


def row_terms(
    classes: Classes, rows: sparse.csr_array, shares: np.ndarray, left_out: LeftOut | None
) -> Array:
    """5 × rows × lanes: the rate, the exposure, and what is added for each unit of a count, for
    each non-zero, and for each unseen feature."""
    kernel, rule, sizes = classes.kernel, classes.rule, np.diff(rows.indptr).astype(float)
    owners = owners_of(rows.indptr)
    totals, num_new = np.bincount(owners, rows.data, len(sizes)).astype(float), None
    if not rule.additive:
        used, columns = np.unique(rows.indices, return_inverse=True)
        arrays = np.ones(rows.nnz, np.int32), columns, rows.indptr
        present = sparse.csr_array(arrays, (len(sizes), len(used)))
        num_new = (present @ (classes.slots_at(used) == 0)).astype(float)
    data = totals, kernel.summarise_rows(rows), classes.total_weight, classes.row_prior
    own, context = _all_classes(kernel, rule, classes.measure, data, sizes, num_new)
    if left_out is None:
        return context

    chosen = np.arange(len(sizes)), pad(left_out.labels, len(sizes))
    own, context = np.asarray(own)[chosen], np.array(context)
    measure = Measure(*(part[chosen[1]] for part in classes.measure))
    rate, exposure = context[:2, *chosen]
    rate = np.maximum(rate - exposure, _LEAST_RATE_LEFT * rate)

    # The zeros of the row's own features are likelier without it.
    lanes = chosen[1][owners]
    old_shares = classes.sharing.shares(classes.sharing.presence[rows.indices])
    entries = (
        classes.totals[left_out.slots] + classes.mass[lanes] * old_shares,
        left_out.totals + classes.mass[lanes] * shares,
        *(x[owners] for x in (classes.mass[chosen[1]], measure.num_features[:, 0], rate, exposure)),
    )
    slabs = pad(np.column_stack(entries), round_up(rows.nnz, _ENTRIES_AT_ONCE), 1)
    gains = [
        _gain_in_zeros(kernel.process, rule, slab.T)
        for slab in slabs.reshape(-1, _ENTRIES_AT_ONCE, len(entries))
    ]
    gain = np.bincount(owners, np.ravel(gains)[: rows.nnz], len(sizes))

    lost = np.bincount(owners, left_out.totals == 0, len(sizes)).astype(float)
    num_new = None if num_new is None else num_new[chosen] + lost
    measure = measure._replace(rate=rate[:, None])
    mine = _own_class(kernel.process, rule, measure, own, sizes, num_new, lost)
    context[:, *chosen] = mine
    context[3, *chosen] += gain / sizes.clip(1)
    return jax.device_put(context)


def terms_of_rows(
    process: Process,
    rule: Vocabulary,
    measure: Measure,
    own: Array,
    sizes: Array,
    num_new: Array | None,
    for_new: Measure,
) -> Array:
    """5 × measures × rows."""
    exposure, one = process.exposure(own), jnp.ones_like(own)
    num_new = one if num_new is None else num_new.clip(1)
    zeros = rule.log_zeros(process, measure, exposure) / sizes.clip(1)
    parts = (
        measure.rate * one,
        exposure,
        process.log_row_terms(one, 0 * one, measure.rate, own),
        process.log_row_terms(0 * one, one, measure.rate, own) + zeros,
        rule.log_new(for_new, num_new) / num_new,
    )
    return jnp.stack(parts)


@partial(jax.jit, static_argnums=(0, 1))
def _all_classes(
    kernel: Kernel, rule: Vocabulary, measure: Measure, data: Any, sizes: Array, num_new: Any
) -> tuple[Array, Array]:
    own, num_new = kernel.plug_in(*data), None if num_new is None else num_new.T
    terms = terms_of_rows(kernel.process, rule, measure, own.T, sizes, num_new, measure)
    return own, terms.transpose(0, 2, 1)


@partial(jax.jit, static_argnums=(0, 1))
def _own_class(process: Process, rule: Vocabulary, measure: Measure, *arrays: Any) -> Array:
    """5 × rows, where each row has a measure of its own that has ``lost`` columns."""
    own, sizes, num_new, lost = jax.tree.map(lambda x: x[:, None], arrays)
    left = measure.seen.sum(-1, keepdims=True) - lost
    for_new = measure._replace(totals=jnp.ones_like(left), multiplicities=left)
    return terms_of_rows(process, rule, measure, own, sizes, num_new, for_new)[..., 0]


@partial(jax.jit, static_argnums=(0, 1))
def _gain_in_zeros(process: Process, rule: Vocabulary, entries: Array) -> Array:
    before, after, mass, num_features, rate, exposure = entries[..., None]
    totals = jnp.concatenate([before, after], -1) + rule.offset(mass, num_features)
    signs = jnp.broadcast_to(jnp.array([-1.0, 1.0]), totals.shape)
    return process.log_zeros(totals, signs, rate, exposure)[:, 0]
