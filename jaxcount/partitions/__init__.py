"""Priors on the partitions of one group, and the Gibbs kernel that samples them."""
