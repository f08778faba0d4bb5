"""The priors on count matrices: one form, and one module for each process."""
