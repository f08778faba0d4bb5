"""The type of an array that is built on the host and then passed to compiled JAX code."""

import numpy as np
from jax import Array

AnyArray = Array | np.ndarray
