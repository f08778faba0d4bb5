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
    """It lowers each program as it is called."""
    seen = set()

    def watched(program):
        def call(*arguments):
            leaves, structure = jax.tree.flatten(arguments)
            signature = program, structure, str([getattr(x, "shape", type(x)) for x in leaves])
            traced = any(isinstance(x, jax.core.Tracer) for x in leaves)
            if not traced and devices.default_device() is None and signature not in seen:
                seen.add(signature)
                text = jax.export.export(program, platforms=["cuda"])(*arguments).mlir_module()
                assert "callback" not in text, program
                assert "@jaxcount_" not in text, program
            return program(*arguments)

        return call

    # Some modules load only when they are first needed.
    assert all(getattr(jc, name) for name in jc.__all__)
    import_module("jaxcount.inference.mode")
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("jaxcount.") else ():
            if isinstance(value, type(jax.jit(abs))):
                monkeypatch.setattr(module, key, watched(value))
    monkeypatch.setattr(devices, "platform", lambda: "cpu" if devices.default_device() else "gpu")
    monkeypatch.setattr("jaxcount.models.naive_bayes._MANY_FOR_ACCELERATOR", 0)
    jax.clear_caches()

    def newly(work):
        """The result of work that must call some program which no earlier work has."""
        before, result = len(seen), work()
        assert len(seen) > before
        return result

    yield newly
    jax.clear_caches()


@pytest.mark.parametrize("process", ["nbp", "gnbp", "bnbp"])
def test_fitting_and_scoring(lowered, process):
    posterior = lowered(lambda: jc.fit(X, process, num_warmup=5, num_samples=5))
    assert np.isfinite(lowered(lambda: posterior.log_predictive(X))).all()
    lowered(lambda: posterior.check(2))
    model = lowered(lambda: jc.NaiveBayes(process, random_state=0).fit(X, Y))
    assert lowered(lambda: model.score(X, Y)) == 1


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_topics(lowered, process):
    model = jc.TopicModel(process, smoothing="infer", truncation=16, num_sweeps=4, random_state=0)
    assert lowered(lambda: model.fit(X, heldout=X)).heldout_perplexity_ < X.shape[1]


@pytest.mark.parametrize(("law", "own"), [(jc.GNBP, [0.3, 0.6]), (jc.BNBP, [0.5, 2.0])])
def test_priors(lowered, law, own):
    prior = law(3.0, 2.0, own)
    counts = lowered(lambda: prior.sample(jax.random.key(0)))
    assert lowered(lambda: prior.log_prob(counts)) < 0
    assert lowered(lambda: prior.predictive(counts, 0.5).log_prob(counts)).sum() < 0


def test_a_partition_and_the_mode(lowered):
    prior = jc.UniformProcess(1.0, 10)
    labels = lowered(lambda: prior.sample(jax.random.key(0)))
    assert lowered(lambda: prior.log_prob(labels)) < 0
    lowered(lambda: jc.fit(X, method="map"))
