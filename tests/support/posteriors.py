"""Posteriors whose draws are chosen by hand, so that what follows from them is known."""

import numpy as np
from scipy import special

import jaxcount as jc
from jaxcount.processes.process import PROCESSES, PriorParameters
from support.processes import COUNTS, OWN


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


def expected_new_columns(posterior, num_rows):
    """The mean number of new columns in further rows, each of which copies a fitted row."""
    fitted = posterior._fitted
    like = np.random.default_rng(0).integers(len(posterior.counts), size=(num_rows, 2_000))
    exposure = fitted.exposures.T[like].sum(0)
    return float(np.mean(fitted.draws.mass * fitted.process.column_rate(fitted.rates, exposure)))
