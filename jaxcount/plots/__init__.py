"""Pictures. Each draws on a Matplotlib ``ax``, or on a new figure, and returns the axes."""

from jaxcount.plots.accumulation import discovery, diversity
from jaxcount.plots.clusters import cluster_features, cluster_trace, cluster_tree, evidence
from jaxcount.plots.counts import matrix
from jaxcount.plots.differences import effects, feature_counts, power, volcano
from jaxcount.plots.fits import (
    frequencies,
    mean_variance,
    prevalence,
    row_richness,
    row_sums,
    statistic,
    trace,
)
from jaxcount.plots.predictions import confusion, reliability
from jaxcount.plots.regimes import states, transitions
from jaxcount.plots.topic_plots import document_topics, topic_trace, topic_words

__all__ = [
    "cluster_features",
    "cluster_trace",
    "cluster_tree",
    "confusion",
    "discovery",
    "diversity",
    "document_topics",
    "effects",
    "evidence",
    "feature_counts",
    "frequencies",
    "matrix",
    "mean_variance",
    "power",
    "prevalence",
    "reliability",
    "row_richness",
    "row_sums",
    "states",
    "statistic",
    "topic_trace",
    "topic_words",
    "trace",
    "transitions",
    "volcano",
]
