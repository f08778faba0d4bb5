"""The compiled form of the collapsed sweep, which `fit` runs on a CPU."""
