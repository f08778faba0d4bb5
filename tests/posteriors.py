"""Posteriors whose draws are chosen by hand, so that what follows from them is known."""

import numpy as np
from processes import COUNTS, OWN
from scipy import special

import jaxcount as jc
from jaxcount.processes.process import PROCESSES, PriorParameters


def fixed(process, mass=(4.5,), concentration=(1.3,), *, counts=COUNTS, own=None, row=(2, 1.5)):
    """One chain, in which the rows' parameters never change."""
    own = OWN[process] if own is None else np.asarray(own)
    own = special.logit(own) if process == "gnbp" else own
    own = None if process == "nbp" else np.tile(own, (1, len(mass), 1))
    draws = PriorParameters(
        PROCESSES[process], np.array([mass], float), np.array([concentration], float), own
    )
    counts = counts if isinstance(counts, jc.Counts) else jc.Counts(counts)
    return jc.Posterior(process, "gibbs", jc.Hyperpriors(row=row), counts, draws)
