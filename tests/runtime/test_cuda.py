"""Each program that an accelerator would be given lowers for CUDA. They then run on the CPU."""

import re
import sys
from importlib import import_module

import jax
import numpy as np
import pytest
from support.corpus import X_TEST, Y_TEST, X, Y

import jaxcount as jc
from jaxcount.runtime import devices

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")]


@pytest.fixture(scope="module", autouse=True)
def _own_traces():
    """What was traced for one platform must not be reused for the other."""
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def lowered(monkeypatch):
    """It lowers each program as it is called."""
    seen = {}

    def watched(program):
        def call(*arguments):
            leaves, structure = jax.tree.flatten(arguments)
            signature = program, structure, str([getattr(x, "shape", type(x)) for x in leaves])
            traced = any(isinstance(x, jax.core.Tracer) for x in leaves)
            if not traced and devices.default_device() is None and signature not in seen:
                text = jax.export.export(program, platforms=["cuda"])(*arguments).mlir_module()
                seen[signature] = text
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
    monkeypatch.setattr("jaxcount.classification.naive_bayes._MANY_FOR_ACCELERATOR", 0)

    def newly(work):
        """The result of work that must call some program which no earlier work has."""
        before = len(seen)
        result = work()
        assert len(seen) > before
        return result

    newly.programs = seen
    return newly


@pytest.mark.parametrize("process", ["nbp", "gnbp", "bnbp"])
def test_fitting_and_scoring(lowered, process):
    posterior = lowered(lambda: jc.fit(X, process, num_warmup=5, num_samples=5))
    assert np.isfinite(lowered(lambda: posterior.log_predictive(X))).all()
    lowered(lambda: posterior.check(2))
    model = lowered(lambda: jc.NaiveBayes(process, random_state=0).fit(X, Y))
    assert lowered(lambda: model.score(X, Y)) == 1


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_topics(lowered, process):
    model = jc.TopicModel(process, smoothing="infer", n_topics=16, num_sweeps=4, random_state=0)
    assert lowered(lambda: model.fit(X, heldout=X)).heldout_perplexity_ < X.shape[1]
    # A GPU adds floats in no fixed order, and a last bit could change a token's topic.
    sweeps = [x for key, x in lowered.programs.items() if key[0].__name__ == "_advance"]
    added = re.findall(r'scatter"[^\n]*\n[^\n]*\n[^\n]*stablehlo.add .*?tensor<(\D+)', sweeps[0])
    assert set(added) == {"i"}
    lowered.programs.clear()
    assert model.transform(X).shape == (X.shape[0], model.n_topics_)
    assert not lowered.programs


def test_the_refinement_stays_on_the_host(lowered):
    lowered(lambda: jc.NaiveBayes(refine=False, random_state=0).fit(X, Y))
    before = set(lowered.programs)
    jc.NaiveBayes(random_state=0).fit(X, Y)
    assert set(lowered.programs) == before


def test_a_discount_and_feature_effects(lowered):
    posterior = lowered(lambda: jc.fit(X, discount="infer", num_warmup=5, num_samples=5))
    assert (posterior.samples["discount"] < 1).all()
    assert lowered(lambda: jc.feature_effects(X_TEST, Y_TEST)).q_value.min() < 0.05


def test_sequential_models_run_with_no_cpu_back_end(lowered, monkeypatch):
    """JAX_PLATFORMS=cuda leaves none."""

    def local_devices(backend=None):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", local_devices)
    monkeypatch.setattr("jaxcount.classification.naive_bayes._MANY_FOR_ACCELERATOR", 2**23)
    assert jc.NaiveBayes(random_state=0).fit(X, Y).score(X, Y) == 1
    assert jc.TopicModel(sampler="collapsed", num_sweeps=20).fit(X).n_topics_ > 0
    assert jc.Clustering(num_sweeps=20).fit(X).score(X[:2]) < 0
    with pytest.raises(NotImplementedError, match="JAX_PLATFORMS"):
        jc.HiddenMarkovModel().fit([2, 40, 2])
