"""What `prepare` returns, and the conversions between every kind of input."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.experimental.sparse import BCOO, BCSR
from scipy import sparse

from jaxcount.arguments import CountsLike
from jaxcount.counts.containers import has_names, is_anndata
from jaxcount.counts.entries import (
    Entries,
    dense_entries,
    host_entries,
    jax_sparse_entries,
    to_scipy,
)
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import is_traced, unmasked


# Equality lets NumPyro's MCMC recognise an argument that it has already compiled for.
@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Prepared:
    """What `prepare` returns: a pytree of which only ``shape`` and ``ndim`` are public."""

    entries: Entries  # In a stack, the rows of all the matrices are numbered in one sequence.
    summaries: tuple[Any, ...]  # There is one for each of the processes, in a form of its own.
    processes: tuple[str, ...] = field(metadata={"static": True})
    shape: tuple[int, ...] = field(metadata={"static": True})

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"Prepared(shape={self.shape})"


def as_counts(value: CountsLike, layer: str | None = None) -> Counts:
    """Any concrete matrix, checked. ``layer`` applies only to an AnnData."""
    if isinstance(value, Counts):
        return value
    if is_traced(value):
        raise TypeError(
            "This needs the values of the counts, which are being traced. "
            "Call it outside jit, vmap and grad."
        )
    if isinstance(value, Prepared | BCOO | BCSR):
        with jax.ensure_compile_time_eval():
            value = to_scipy(as_entries(value), value.shape)
    return Counts(value, layer=layer if is_anndata(value) else None)


def _as_scipy_stack(stack: BCOO | BCSR) -> sparse.coo_array:
    with jax.ensure_compile_time_eval():
        coordinates = stack.to_bcoo() if isinstance(stack, BCSR) else stack
        coordinates = coordinates.update_layout(n_batch=0, n_dense=0)
        indices, counts = jax.device_get((coordinates.indices, coordinates.data))
    # JAX pads with coordinates that lie outside the array.
    is_inside = (indices < stack.shape).all(1)
    return sparse.coo_array((counts[is_inside], tuple(indices[is_inside].T)), stack.shape)


def _shape_of_all_rows(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1]


def stacked_rows(stack: CountsLike) -> Counts:
    """A concrete stack of matrices, dense or sparse, as one matrix of all their rows."""
    if isinstance(stack, Prepared):
        return Counts(to_scipy(stack.entries, _shape_of_all_rows(stack.shape)))
    if isinstance(stack, BCOO | BCSR):
        stack = _as_scipy_stack(stack)
    elif not sparse.issparse(stack):
        stack = unmasked(stack)
    return Counts(stack.reshape(_shape_of_all_rows(stack.shape)))


def as_array_if_nested(value: CountsLike) -> CountsLike:
    """Lists as arrays and tables as `Counts`, so that every input has a ``shape``."""
    if has_names(value):
        return Counts(value)
    if hasattr(value, "shape") and not np.ma.isMaskedArray(value):
        return value
    if is_traced(value):
        return jnp.asarray(value)
    return unmasked(value)


def names_of(value: object) -> pd.Index | None:
    """The names of the columns of `Counts`, or None for any other input."""
    return value.column_names if isinstance(value, Counts) else None


def is_dense(value: object) -> bool:
    return isinstance(value, np.ndarray | jax.Array)


def is_sparse(value: object) -> bool:
    return sparse.issparse(value) or isinstance(value, Counts | Prepared | BCOO | BCSR)


def as_entries(value: CountsLike) -> Entries:
    """The entries of one matrix, traced or not."""
    if isinstance(value, Prepared):
        if value.ndim != 2:
            raise ValueError(f"Expected one matrix of rows × columns, not shape {value.shape}.")
        return value.entries
    if isinstance(value, BCOO | BCSR):
        return jax_sparse_entries(value)
    if is_traced(value):
        return dense_entries(value)
    return host_entries(as_counts(value).matrix)
