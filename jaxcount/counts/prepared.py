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

    entries: Entries  # of all rows, if it is a stack
    summaries: tuple[Any, ...]
    processes: tuple[str, ...] = field(metadata={"static": True})
    shape: tuple[int, ...] = field(metadata={"static": True})

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"Prepared(shape={self.shape})"


def as_counts(value: Any, layer: str | None = None) -> Counts:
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


def stacked_rows(stack: Any) -> Counts:
    """A concrete stack of matrices, dense or sparse, as one matrix of all their rows."""
    if isinstance(stack, Prepared):
        rows = math.prod(stack.shape[:-1]), stack.shape[-1]
        return Counts(to_scipy(stack.entries, rows))
    if isinstance(stack, BCOO | BCSR):
        with jax.ensure_compile_time_eval():
            stack = stack.to_bcoo() if isinstance(stack, BCSR) else stack
            flat = stack.update_layout(n_batch=0, n_dense=0)
            indices, counts = jax.device_get((flat.indices, flat.data))
        inside = (indices < stack.shape).all(1)
        stack = sparse.coo_array((counts[inside], tuple(indices[inside].T)), stack.shape)
    stack = stack if sparse.issparse(stack) else unmasked(stack)
    return Counts(stack.reshape(math.prod(stack.shape[:-1]), stack.shape[-1]))


def as_array_if_nested(value: Any) -> Any:
    """Lists as arrays and tables as `Counts`, so that every input has a ``shape``."""
    if has_names(value):
        return Counts(value)
    if hasattr(value, "shape") and not np.ma.isMaskedArray(value):
        return value
    return jnp.asarray(value) if is_traced(value) else unmasked(value)


def names_of(value: Any) -> pd.Index | None:
    """The names of the columns, for the kinds of input that have them."""
    return value.column_names if isinstance(value, Counts) else None


def is_dense(value: Any) -> bool:
    return isinstance(value, np.ndarray | jax.Array)


def is_sparse(value: Any) -> bool:
    return sparse.issparse(value) or isinstance(value, Counts | Prepared | BCOO | BCSR)


def as_entries(value: Any) -> Entries:
    """The entries of one matrix, traced or not."""
    if isinstance(value, Prepared):
        if value.ndim != 2:
            raise ValueError(f"Expected one matrix of rows × columns, not shape {value.shape}.")
        return value.entries
    if isinstance(value, BCOO | BCSR):
        return jax_sparse_entries(value)
    return dense_entries(value) if is_traced(value) else host_entries(as_counts(value).matrix)
