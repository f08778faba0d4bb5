"""What a prior on partitions implies. Each function works in float64, and returns NumPy."""

from jaxcount.theory.exact import (
    concentration_for,
    expected_cluster_sizes,
    log_partition_factor,
    num_clusters_moments,
    num_clusters_pmf,
    waiting_time_moments,
)
from jaxcount.theory.limits import asymptotic_cluster_sizes, asymptotic_num_clusters
from jaxcount.theory.orders import order_sensitivity

__all__ = [
    "asymptotic_cluster_sizes",
    "asymptotic_num_clusters",
    "concentration_for",
    "expected_cluster_sizes",
    "log_partition_factor",
    "num_clusters_moments",
    "num_clusters_pmf",
    "order_sensitivity",
    "waiting_time_moments",
]
