"""The CPU's scorer against the plain predictive law and a visit to every feature."""

import numpy as np
import pytest
from scipy import special
from support.made_up import A0, B0, WIDTH, dense_totals, log_row, log_scores, made_up_draws, plug_in
from support.processes import PROCESSES

import jaxcount as jc
from jaxcount.classification import cpu_scoring
from jaxcount.processes.process import PROCESSES as REGISTRY


@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize("vocabulary", ["shared", "infinite", "finite"])
def test_every_size_of_count_equals_a_visit_to_every_feature(process, vocabulary):
    rows = np.array(
        [
            [1, 2, 3, 4, 5, 16, 17, 64, 65, 0, 1, 30],
            [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0],
            [0] * WIDTH,
            [0] * (WIDTH - 2) + [2, 1],
            [0, 0, 0, 0, 0, 352_698, 0, 0, 0, 0, 0, 0],
        ]
    )
    draws = made_up_draws(3, 2)

    def slow(row, draw):
        parameters = zip(dense_totals(draw), draw.mass[0], draw.rate[0], strict=True)
        scores = [
            log_row(process, vocabulary, draws, row, *given, plug_in(process, row, weight))
            for given, weight in zip(parameters, draw.total_weight[0], strict=True)
        ]
        return special.logsumexp(scores) - np.log(2)

    fast = log_scores(process, vocabulary, draws, rows)
    expected = [[slow(row, draw) for draw in draws] for row in rows]
    np.testing.assert_allclose(fast, expected, rtol=1e-9)


def test_many_classes_draws_and_chunks_equal_the_predictive_law(monkeypatch):
    monkeypatch.setattr(cpu_scoring, "_CHUNK_VALUES", 2**14)
    rows = np.random.default_rng(1).negative_binomial(0.6, 0.05, (450, WIDTH))
    draws, calls = made_up_draws(11, 7), []  # so that the classes fill one vector and start another
    scores = log_scores("gnbp", "infinite", draws, rows, lambda *x: calls.append(x))

    mass, rate, weight = (
        np.concatenate([getattr(draw, name) for draw in draws])[..., None]
        for name in ("mass", "rate", "total_weight")
    )
    totals = np.stack([dense_totals(draw) for draw in draws])[:, :, None]
    logits = np.log((A0 + rows.sum(1)) / (B0 + weight))
    law = jc.RowPredictive(REGISTRY["gnbp"], totals, mass, rate, logits)
    expected = special.logsumexp(law.log_score(rows), axis=1).T - np.log(7)
    np.testing.assert_allclose(scores, expected, rtol=1e-9)
    assert calls[0][0] < calls[-1][0] == calls[-1][1]
