"""Each program that an accelerator would be given lowers for CUDA. They then run on the CPU."""

import sys
from importlib import import_module

import jax
import numpy as np
import pytest
from corpus import X, Y

import jaxcount as jc
from jaxcount.numerics import devices

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")]


@pytest.fixture
def lowered(monkeypatch):
    """A set that gains the name of each program as it is called."""
    names, seen = set(), set()

    def watched(program):
        def call(*arguments):
            leaves, structure = jax.tree.flatten(arguments)
            signature = program, structure, str([getattr(x, "shape", type(x)) for x in leaves])
            traced = any(isinstance(x, jax.core.Tracer) for x in leaves)
            if not traced and devices.default_device() is None and signature not in seen:
                seen.add(signature)
                text = jax.export.export(program, platforms=["cuda"])(*arguments).mlir_module()
                assert "callback" not in text, program
                assert "xla_cpu" not in text, program
                names.add(f"{program.__module__.rpartition('.')[2]}.{program.__name__}")
            return program(*arguments)

        return call

    # Some modules load only when they are first needed.
    assert all(getattr(jc, name) for name in jc.__all__)
    import_module("jaxcount.inference.optimisation")
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("jaxcount.") else ():
            if isinstance(value, type(jax.jit(abs))):
                monkeypatch.setattr(module, key, watched(value))
    monkeypatch.setattr(devices, "platform", lambda: "cpu" if devices.default_device() else "gpu")
    monkeypatch.setattr("jaxcount.models.naive_bayes._MANY_FOR_ACCELERATOR", 0)
    jax.clear_caches()
    yield names
    jax.clear_caches()


@pytest.mark.parametrize("process", ["nbp", "gnbp", "bnbp"])
def test_fitting_and_scoring(lowered, process):
    posterior = jc.fit(X, process, num_warmup=5, num_samples=5)
    assert np.isfinite(posterior.log_predictive(X)).all()
    posterior.check(2)
    assert jc.NaiveBayes(process, random_state=0).fit(X, Y).score(X, Y) == 1
    wanted = {"programs._call", "held_out._log_rows", "sparse_draws._call", "evidence._slab"}
    assert lowered >= wanted | {"scorer._score"}


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_topics(lowered, process):
    model = jc.TopicModel(process, smoothing="infer", truncation=16, num_sweeps=4, random_state=0)
    assert model.fit(X, heldout=X).heldout_perplexity_ < X.shape[1]
    model.transform(X)
    assert lowered >= {"programs._call", "averages._add", "fold_in._expected_counts"}


def test_priors_and_the_mode(lowered):
    key = jax.random.key(0)
    for prior in jc.GNBP(3.0, 2.0, [0.3, 0.6]), jc.BNBP(3.0, 2.0, [0.5, 2.0]):
        counts = prior.sample(key)
        assert prior.log_prob(counts) + prior.predictive(counts, 0.5).log_prob(counts).sum() < 0
    prior = jc.UniformProcess(1.0, 10)
    assert prior.log_prob(prior.sample(key)) < 0
    jc.fit(X, method="map")
    wanted = {"constructions.map_draws", "density.over_parameters", "row_scores.score_sparse"}
    assert lowered >= wanted | {"priors.each", "priors._sample", "optimisation._maximise"}
