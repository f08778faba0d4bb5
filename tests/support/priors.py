"""A small example of every public prior."""

import numpy as np

import jaxcount as jc

EARLIER = np.array([[2, 0, 1], [1, 1, 0]])
ROOM = {"max_columns": 32}


def gnbp(x):
    return jc.GNBP(x, 2.0, [0.3, 0.6], **ROOM)


def bnbp(x):
    return jc.BNBP(x, 3.0, [0.5, 2.0], **ROOM)


def weights(x):
    return jc.TruncatedProcess("bnbp", x, 2.0, 5)


# Each from its first parameter, which must be positive.
PRIORS = {
    "nbp": lambda x: jc.NBP(x, 2.0, 2, **ROOM),
    "gnbp": gnbp,
    "bnbp": bnbp,
    "mgnbp": lambda x: jc.MarkedGNBP(x, 2.0, [0.3, 0.6], shape=0.8, **ROOM),
    "next row": lambda x: bnbp(x).predictive(EARLIER, 1.0, max_new_columns=32),
    "gnbp with row sums": lambda x: jc.GroupedPartition(gnbp(x), [3, 2]),
    "bnbp with row sums": lambda x: jc.GroupedPartition(bnbp(x), [3, 2]),
    "uniform": lambda x: jc.UniformProcess(x, 6),
    "pitman-yor": lambda x: jc.ChineseRestaurantProcess(x, 6, 0.3),
    "generalized": lambda x: jc.GeneralizedNBPartition(x, 6, 0.3, 0.5),
}
