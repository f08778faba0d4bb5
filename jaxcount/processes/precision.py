"""Telling the user when float32 cannot hold a density well enough for inference."""

import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcount.counts.prepared import Prepared, as_entries, is_dense
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import warn_if

FLOAT32_TOTAL = 1_000
"""Up to this total count, differences of a float32 log density are good to 0.05."""

_MESSAGE = (
    f"These counts add up to more than {FLOAT32_TOTAL:,}, so float32 rounding can swamp the "
    "differences in log density that inference relies on. Turn on x64: call numpyro.enable_x64() "
    "before building the model, and pass float64 parameters."
)


def needs_float64(counts: Any) -> Any:
    result = counts.sum(dtype=float) > FLOAT32_TOTAL
    return bool(result) if isinstance(result, np.bool_) else result


def check_precision(value: Any, dtype: Any) -> None:
    """``value`` is a dense array, a JAX sparse matrix, `Counts` or `Prepared`."""
    if dtype == jnp.float64:
        return
    if isinstance(value, Prepared):
        too_large = value.needs_float64
    elif is_traced(value):
        counts = value if is_dense(value) else as_entries(value).counts
        warn_if(needs_float64(counts), _MESSAGE)
        return
    else:
        too_large = needs_float64(value.matrix if isinstance(value, Counts) else np.asarray(value))
    if too_large:
        warnings.warn(_MESSAGE, RuntimeWarning, stacklevel=4)
