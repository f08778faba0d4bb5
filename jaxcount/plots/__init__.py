"""Pictures. Each draws on a Matplotlib ``ax``, or on a new figure, and returns the axes."""

from jaxcount.plots.counts import matrix
from jaxcount.plots.fits import (
    discovery,
    feature_differences,
    frequencies,
    row_sums,
    statistic,
    trace,
)

__all__ = [
    "discovery",
    "feature_differences",
    "frequencies",
    "matrix",
    "row_sums",
    "statistic",
    "trace",
]
