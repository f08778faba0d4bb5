"""Distributions on partitions, and the Gibbs sweeps that draw from them."""
