"""One way to build each prior and its predictive, so that a test can loop over them."""

import numpy as np

import jaxcount as jc
from support.oracles import REFERENCE

PROCESSES = ["nbp", "gnbp", "bnbp"]
MATRIX = REFERENCE["matrix"]
COUNTS = np.array(MATRIX["counts"])
TABLES = np.array([[2, 0, 1, 0, 2, 0], [0, 1, 1, 0, 4, 0], [1, 0, 0, 0, 0, 2]])
OWN = {
    "nbp": np.ones(3),
    "gnbp": np.array(MATRIX["probs"]),
    "bnbp": np.array(MATRIX["dispersion"]),
}


def prior(process, mass=MATRIX["mass"], concentration=MATRIX["concentration"], own=None, **options):
    own = OWN[process] if own is None else own
    if process == "nbp":
        return jc.NBP(mass, concentration, own.shape[-1], **options)
    return {"gnbp": jc.GNBP, "bnbp": jc.BNBP}[process](mass, concentration, own, **options)


def predictive(law, earlier, own, **options):
    """``earlier`` holds table counts for the GNBP, and ``own`` is ignored for the NBP."""
    arguments = () if isinstance(law, jc.NBP) else (own,)
    if isinstance(law, jc.GNBP):
        return law.predictive(table_counts=earlier, probs=own, **options)
    return law.predictive(earlier, *arguments, **options)
