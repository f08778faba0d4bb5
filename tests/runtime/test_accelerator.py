"""An accelerator's answers beside the CPU's, with the most valuable first.

`make gpu` runs these on a GPU. Without one they run on a mock, which also lowers each program for
CUDA. A GPU adds floats in no fixed order, so every comparison has a tolerance.
"""

import re
import sys
from importlib import import_module

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import mock_gpu
from support.corpus import X_TEST, Y_TEST, X, corpus, fitted

import jaxcount as jc
from jaxcount.runtime import devices, placement

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")]

HAS_GPU = jax.default_backend() == "gpu"


@pytest.fixture(scope="module", autouse=True)
def _own_traces():
    """What was traced for one platform must not be reused for the other."""
    jax.clear_caches()
    yield
    jax.clear_caches()


def on_cpu(work):
    with jax.default_device(jax.devices("cpu")[0]):
        return work()


@pytest.fixture
def on_gpu(monkeypatch):
    """It runs work that must send some program to the GPU. ``programs`` has the text of each."""
    programs = {}
    calls = []

    def watched(program):
        def call(*arguments):
            leaves, structure = jax.tree.flatten(arguments)
            signature = program, structure, str([getattr(x, "shape", type(x)) for x in leaves])
            is_traced = any(isinstance(x, jax.core.Tracer) for x in leaves)
            if not is_traced and devices.on_accelerator():
                calls.append(signature)
                if signature not in programs:
                    text = program.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
                    programs[signature] = text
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
    if not HAS_GPU:
        mock_gpu.pretend(monkeypatch)
        monkeypatch.setattr(placement, "is_chosen", lambda: True)

    def run(work):
        calls.clear()
        with jax.default_device(jax.devices("gpu")[0] if HAS_GPU else None):
            result = work()
        assert calls
        return result

    run.programs = programs
    return run


def texts_of(on_gpu, name):
    return [text for key, text in on_gpu.programs.items() if key[0].__name__ == name]


@pytest.mark.parametrize(
    ("process", "depth", "dtype", "tolerance"),
    [
        ("gnbp", 1, "float64", 1e-8),
        ("gnbp", 1, "float32", 1e-3),
        ("gnbp", 60, "float64", 1e-8),
        ("bnbp", 60, "float64", 1e-8),
    ],
)
def test_the_scorer_equals_the_cpus_loops(on_gpu, process, depth, dtype, tolerance):
    model = on_cpu(lambda: fitted(*corpus(18, favoured=1.5 * depth), process=process))
    rows = X_TEST ** np.arange(1, 4).repeat(20)[:, None]  # These have counts in every tier.
    expected = on_cpu(lambda: model.predict_joint_log_proba(rows))
    method = "predict_joint_log_proba"
    (found,) = on_gpu(lambda: list(jc.score_batches(model, [rows], method=method, dtype=dtype)))
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_blocked_topics_learn_and_scatter_only_integers(on_gpu, process):
    model = jc.TopicModel(process, smoothing="infer", n_topics=16, num_sweeps=4, random_state=0)
    assert on_gpu(lambda: model.fit(X, heldout=X)).heldout_perplexity_ < X.shape[1]
    # A last bit of a sum of floats could change a token's topic.
    sweeps = texts_of(on_gpu, "make_draws")[0]
    added = re.findall(r'scatter"[^\n]*\n[^\n]*\n[^\n]*stablehlo.add .*?tensor<(\D+)', sweeps)
    assert set(added) == {"i"}
    on_gpu.programs.clear()
    assert model.transform(X).shape == (X.shape[0], model.n_topics_)
    assert not on_gpu.programs


@pytest.mark.parametrize(
    ("process", "discount"), [("gnbp", 0), ("nbp", 0), ("bnbp", 0), ("gnbp", "infer")]
)
def test_parallel_chains_find_the_cpus_posterior(on_gpu, process, discount):
    def fit():
        return jc.fit(X, process, discount=discount, num_warmup=100, num_samples=200)

    expected = on_cpu(fit).samples
    found = on_gpu(fit).samples
    for name in found.keys() & {"mass", "concentration", "discount"}:
        # Of 800 draws, as many lie below the CPU's median as above it.
        assert (found[name] < np.median(expected[name])).mean() == pytest.approx(0.5, abs=0.12)
    # A sweep has no loop that waits on the data. These are over draws, sweeps and a fixed cycle.
    (text,) = texts_of(on_gpu, "_advance_grid")
    assert text.count("stablehlo.while") == 2 + (discount == "infer")


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_a_classifier_that_is_sampled_there_agrees_with_the_cpus(on_gpu, process):
    expected = on_cpu(lambda: fitted(process=process).predict_proba(X_TEST))
    model = on_gpu(lambda: fitted(process=process))
    assert {key[0].__name__ for key in on_gpu.programs} == {"_advance_grid"}
    assert_allclose(on_cpu(lambda: model.predict_proba(X_TEST)), expected, atol=0.05)


def test_an_interrupted_fit_resumes_there(on_gpu, tmp_path):
    def fit(**options):
        return jc.fit(X, "nbp", num_warmup=100, num_samples=200, **options).samples["mass"]

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        on_gpu(lambda: fit(checkpoint=tmp_path / "run", progress=interrupt))
    with pytest.raises(ValueError, match="backend='gpu', and not 'cpu'"):
        on_cpu(lambda: fit(checkpoint=tmp_path / "run"))
    assert_allclose(on_gpu(lambda: fit(checkpoint=tmp_path / "run")), on_gpu(fit), rtol=1e-6)


def test_feature_effects_and_held_out_rows_equal_the_cpus(on_gpu):
    def effects():
        return jc.feature_effects(X_TEST, Y_TEST).sort_index(kind="stable").statistic

    assert_allclose(np.sort(on_gpu(effects)), np.sort(on_cpu(effects)), rtol=1e-6, atol=1e-6)
    posterior = on_cpu(lambda: jc.fit(X, num_warmup=5, num_samples=5))
    found = on_gpu(lambda: posterior.log_predictive(X))
    assert_allclose(found, on_cpu(lambda: posterior.log_predictive(X)), rtol=1e-8)
    assert len(on_gpu(lambda: posterior.check(2)).summary())
