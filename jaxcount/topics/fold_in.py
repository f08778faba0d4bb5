"""The topic proportions of new rows, with the topics held fixed.

Each token gets the probabilities that a Gibbs step would give it if the others' were counts
(CVB0; Asuncion et al., 2009). The result is not random, and rows do not affect each other.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum
from scipy import sparse

from jaxcount.counts.entries import owners_of
from jaxcount.counts.matching import places_among
from jaxcount.counts.padding import bucket, capacity, pad, round_up, tile_places
from jaxcount.numerics.threads import parallel_map
from jaxcount.partitions.rules import RULES
from jaxcount.topics.fitted import Topics

_TILE, _TILES_AT_ONCE = 16, 128
_STEPS, _DAMPING = 12, 0.15
_TINY = 1e-30


@jax.jit
def _expected_counts(
    by_word: Array, words: Array, counts: Array, owners: Array, prior: Array
) -> Array:
    """``words`` and ``counts`` are tiles, each of one row. ``prior`` is α: rows × topics."""
    odds = by_word[words]

    def normalised(values: Array) -> Array:
        return values * (1 / (values.sum(-1, keepdims=True) + _TINY))

    def total(shares: Array) -> Array:
        tiles = (shares * counts[..., None]).sum(1)
        return segment_sum(tiles, owners, len(prior), indices_are_sorted=True)

    def step(_: Array, shares: Array) -> Array:
        others = jnp.maximum(total(shares)[owners, None] - shares, 0)
        # Undamped, a row's tokens could swap topics for ever.
        return _DAMPING * shares + (1 - _DAMPING) * normalised(
            odds * (others + prior[owners, None])
        )

    return total(lax.fori_loop(0, _STEPS, step, normalised(odds * prior[owners, None])))


def _batches(num_tiles: np.ndarray) -> Iterator[slice]:
    """Runs of rows that fill one batch, or single rows that are larger."""
    ends, start = np.cumsum(num_tiles.clip(1)), 0
    while start < len(ends):
        before = ends[start - 1] if start else 0
        stop = max(int(np.searchsorted(ends, before + _TILES_AT_ONCE, "right")), start + 1)
        yield slice(start, stop)
        start = stop


def known_words(topics: Topics, matrix: sparse.csr_array) -> sparse.csr_array:
    """The counts of the training words, numbered by their places among them."""
    words = places_among(topics.columns, matrix.indices)
    seen = words < len(topics.columns)
    entries = matrix.data[seen], (owners_of(matrix.indptr)[seen], words[seen])
    return sparse.csr_array(entries, (matrix.shape[0], len(topics.columns)))


def fold_in(topics: Topics, matrix: sparse.csr_array) -> np.ndarray:
    """Rows × topics. A word that training never saw is left out."""
    rule, known, size = RULES[topics.process], known_words(topics, matrix), len(topics.sizes)
    exposures, entries = topics.exposures(known.sum(1)), np.diff(known.indptr)
    odds = topics.by_word[:-1] * rule.scale(topics.weights)
    padding = (0, bucket(len(odds), 256) - len(odds)), (0, round_up(size, 32) - size)
    by_word = jnp.asarray(np.pad(odds / odds.max(1, keepdims=True), padding), jnp.float32)
    result = np.empty((matrix.shape[0], size))

    def fill(rows: slice) -> None:
        owners, places = tile_places(entries[rows], _TILE)
        num_tiles = capacity(len(owners), _TILES_AT_ONCE)
        words, counts = (np.zeros((num_tiles, _TILE), dtype) for dtype in (np.int32, np.float32))
        part = slice(known.indptr[rows.start], known.indptr[rows.stop])
        words.flat[places], counts.flat[places] = known.indices[part], known.data[part]
        prior = np.zeros((_TILES_AT_ONCE, by_word.shape[1]), np.float32)
        inside = slice(rows.stop - rows.start), slice(size)
        prior[inside] = rule.pseudocount(exposures[rows, None], topics.weights)
        owners = pad(owners, num_tiles, _TILES_AT_ONCE - 1)
        expected = np.asarray(_expected_counts(by_word, words, counts, owners, prior))[inside]
        result[rows] = rule.odds(expected, exposures[rows, None], topics.weights)

    list(parallel_map(fill, _batches(-(-entries // _TILE))))
    return result / result.sum(1, keepdims=True)
