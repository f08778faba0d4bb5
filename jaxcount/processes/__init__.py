"""The priors on count matrices: one form, and one module for each process."""

# Defining a prior lists its process, and `prepare` works for all that are listed.
from jaxcount.processes import bnbp, gnbp, nbp  # noqa: F401
