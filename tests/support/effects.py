"""Counts with planted changes, for the tests of `feature_effects`."""

import numpy as np
import pytest
from scipy import stats

import jaxcount as jc
from jaxcount.effects.designs import design_of
from jaxcount.effects.studies import Request, study_of
from support.statistical import FALSE_ALARM

SIZE = 40
WIDTH = 300
PLANTED = 30
GROUP = np.tile(["a", "b"], SIZE // 2)
PAIR = np.arange(SIZE) // 2
TRUTH = np.pad(np.tile([2.0, -2.0], PLANTED // 2), (0, WIDTH - PLANTED))


def simulated(effects, *, dispersion=2.0, mean=40.0, size=SIZE, seed=0):
    """``effects`` holds rows × features of log₂ changes."""
    rng = np.random.default_rng(seed)
    means = mean * rng.lognormal(0, 1, WIDTH) * rng.lognormal(0, 0.3, (size, 1)) * 2.0**effects
    return rng.poisson(rng.gamma(dispersion, means / dispersion))


COUNTS = simulated(np.outer(GROUP == "b", TRUTH))


def assert_recovers(table, truth=TRUTH, *, least=0.9):
    table = table.sort_index()
    calls = table.q_value < 0.05
    covered = (table.lower < truth) & (truth < table.upper)
    assert calls[truth != 0].mean() >= least
    assert calls[truth == 0].sum() <= stats.poisson.isf(FALSE_ALARM, 0.05 * calls.sum())
    assert covered.sum() >= stats.binom.ppf(FALSE_ALARM, len(truth), 0.95)
    assert np.median(
        (table.log2_fold_change / np.where(truth, truth, np.nan)).dropna()
    ) == pytest.approx(1, abs=0.12)


def designs(variable, counts=COUNTS, **options):
    study = study_of(
        counts if isinstance(counts, jc.Counts) else jc.Counts(counts), Request(variable, **options)
    )
    return [design_of(study, contrast) for contrast in study.contrasts]


def num_calls(table):
    return int((table.q_value < 0.05).sum())
