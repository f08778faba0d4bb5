"""Gibbs kernels, the chain runner, posteriors and batch scoring."""
