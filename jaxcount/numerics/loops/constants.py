"""Constants that the loops share with JAX code. Importing them does not import Numba."""

import numpy as np

# Those of SplitMix64. A second odd increment separates the seeds that branch from one seed.
INCREMENT = np.uint64(0x9E3779B97F4A7C15)
BRANCH_INCREMENT = np.uint64(0xD1B54A32D192ED03)
MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
BITS_OF_ONE = np.uint64(0x3FF << 52)
COUNTERS_PER_ARRAY = 2**40
"""Arrays that are drawn from one seed start this far apart in its SplitMix64 sequence."""

FLOOR = 1e-30
"""The least mass, concentration and dispersion. Only vague priors on empty data come near it."""

PLUG_IN_STEPS = 20
"""The estimate of a new row's dispersion takes this many steps."""

PLUG_IN_LEVELS = 16
"""That estimate pools the counts up to this one."""

INFERRED_DISCOUNTS = -4.0, 0.99
"""The support of the prior on a discount, which is also the range that its tables cover."""

# Within these bounds on a discount and on the unit of the mass, the mass stays within float64.
LEAST_FIXED_DISCOUNT = -50.0
MOST_LOG_MASS_UNIT = 500.0

LEAST_MARK_SHAPE = 0.05
"""Here the marked GNBP's scales span 40 orders of magnitude. Below it, its rules lose digits."""

# The rule over the marks has this many nodes. It reaches so far below the knee, which it takes to
# be no higher than the usual one. See `processes.marked.marks.mark_rule`.
NUM_MARK_NODES = 128
MARK_REACH = 25.0
USUAL_KNEE = -20.0

WIDEST_LOGIT_RANGE = 60.0
"""Under the marked GNBP, a row this far below the deepest has a negligible exposure."""

NEGLIGIBLE_WEIGHT = 1e-9
"""A point with less than this share of the largest weight need not be condensed accurately."""
