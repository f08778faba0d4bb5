"""The priors on count matrices: one description of a process, and one module for each."""

# Defining a prior registers its process. Comparisons list the processes in this order.
from jaxcount.processes import nbp, gnbp, bnbp  # noqa: F401, I001
from jaxcount.processes.marked import mgnbp  # noqa: F401
