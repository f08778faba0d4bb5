"""Where jobs run on a machine that has a GPU, which here is a mock."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import sparse
from support import mock_gpu
from support.corpus import X_TEST, Y_TEST, X, Y, fitted

import jaxcount as jc
from jaxcount.classification import device_scoring
from jaxcount.counts import tiles
from jaxcount.inference.estimation import Estimation, resolve
from jaxcount.mcmc.schedules import Schedule
from jaxcount.runtime import devices, placement
from jaxcount.runtime.placement import Job, goes_to_accelerator, placed
from jaxcount.storage.archive import read_archive, write_archive
from jaxcount.topics.corpus import Corpus

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _gpu_and_two_cores(monkeypatch):
    mock_gpu.pretend(monkeypatch)
    monkeypatch.setattr(placement, "num_cores", lambda: 2)


@pytest.fixture
def own_traces():
    jax.clear_caches()
    yield
    jax.clear_caches()


def where(context):
    with context:
        return devices.platform()


def test_a_job_moves_only_if_it_saves_more_than_it_spends_on_compiling():
    assert where(placed()) == "cpu"
    assert where(placed(Job(30, most_cores=1, on_device=5, compiling=20))) == "gpu"
    assert where(placed(Job(30, most_cores=2, on_device=5, compiling=20))) == "cpu"
    assert where(placed(Job(30, most_cores=1, on_device=15, compiling=20))) == "cpu"


def test_jobs_of_one_program_move_once_they_have_lost_its_cost_or_it_is_compiled():
    job = Job(5, most_cores=1, on_device=1, compiling=10, program="a")
    assert [goes_to_accelerator(job) for _ in range(4)] == [False, False, True, True]
    assert not goes_to_accelerator(job._replace(on_one_core=0.5))
    placement.note_compiled("b")
    assert goes_to_accelerator(job._replace(program="b"))


def test_the_user_overrules_it(monkeypatch):
    huge = Job(1e6, most_cores=1, on_device=1, compiling=1)
    with jax.default_device("cpu"):
        assert where(placed(huge)) == "cpu"
    monkeypatch.setattr(devices, "default_device", lambda: "gpu")
    assert goes_to_accelerator(None)


def test_a_resumed_job_stays_where_it_began():
    assert where(placed(Job(1e6, 1, 1, 1), began_on="cpu")) == "cpu"
    assert where(placed(began_on="gpu")) == "gpu"


def table(num_rows, num_nonzeros, count=1):
    per_row = num_nonzeros // num_rows
    columns = np.tile(np.arange(per_row, dtype=np.int32), num_rows)
    indptr = per_row * np.arange(num_rows + 1)
    return sparse.csr_array((np.full(len(columns), count), columns, indptr))


def fit_is_placed_on(matrix, process, kernel="collapsed", num_chains=4):
    schedule = Schedule(num_chains, 500, 500, 1)
    estimation = Estimation(*resolve(process, "default"), "gibbs", kernel, schedule)
    return where(estimation.placed(matrix, None))


def test_tables_of_the_benchmarks_sizes_stay_and_far_larger_ones_move():
    newsgroups = table(11_269, 1_467_345)
    assert fit_is_placed_on(newsgroups, "gnbp") == "cpu"
    assert fit_is_placed_on(newsgroups, "gnbp", num_chains=256) == "gpu"
    assert fit_is_placed_on(table(281, 96_298), "mgnbp") == "cpu"
    assert fit_is_placed_on(table(500_000, 500_000), "gnbp") == "gpu"

    papers = Corpus.of(table(1_740, 900_000, count=3))
    schedule = Schedule(1, 500, 500, 1)
    assert where(jc.TopicModel()._placed(papers, schedule, None)) == "cpu"
    published = jc.TopicModel(smoothing=0.05)
    assert where(published._placed(papers, schedule, None)) == "gpu"
    assert where(published._placed(Corpus.of(table(536, 68_000)), schedule, None)) == "cpu"


@pytest.mark.slow
def test_no_default_job_on_a_small_table_prepares_a_program_for_the_gpu(own_traces, run):
    np.savetxt("x.csv", X, "%d", ",", header=",".join(f"w{i}x" for i in range(30)), comments="")
    with mock_gpu.programs_on_gpu() as programs:
        model = jc.NaiveBayes().fit(X, Y)
        model.predict(X_TEST, false_alarm_rate=0.2)
        list(jc.score_batches(model, [X_TEST] * 3))
        jc.TopicModel().fit(X).transform(X)
        jc.Clustering().fit(X).score(X[:3])
        jc.HiddenMarkovModel(num_sweeps=20).fit(X.sum(1)).forecast(2)
        posterior = jc.fit(X)
        posterior.check(2)
        posterior.log_predictive(X)
        posterior.sample_rows(2, depths=20)
        posterior.to_arviz()
        jc.fit(X, "nbp", method="map")
        jc.compare_priors(X, processes=["nbp", "gnbp"])
        jc.discovery(X_TEST[:4]).forecast(3)
        jc.diversity(X_TEST, orders=2)
        jc.feature_effects(X_TEST, Y_TEST)
        jc.power(posterior, num_rows=[6], num_studies=2)
        assert run("simulate --rows 3 --process nbp").exit_code == 0
        assert run("fit x.csv --replicas 2").exit_code == 0
        assert programs == []
        jax.numpy.arange(3)
        assert programs


def test_a_scorer_stays_on_the_device_between_calls(monkeypatch):
    learned = fitted()._learned
    rows = sparse.csr_array(X_TEST)
    assert device_scoring.engine_for(learned, rows) is None
    monkeypatch.setattr(placement, "is_chosen", lambda: True)
    assert device_scoring.engine_for(learned, rows) is device_scoring.engine_for(learned, rows)


def test_a_batch_of_deep_rows_needs_few_slabs():
    counts = np.random.default_rng(0).lognormal(5, 2, (96, 7_126)).astype(int)
    model = fitted(counts[:6, :50], [0, 1] * 3)
    scorer = model.scorer()
    batch = sparse.csr_array(counts)
    rows = device_scoring.encode(model._learned.classes, batch, 8192, 2**20, np.dtype(float))
    plan = tiles.Plan(reversible=False, expects_large_counts=scorer.expects_large_counts)
    stages = tiles.stages(rows.tiles, 27, plan)
    assert sum(tiles.slabs_in_use(rows.tiles, stage) for stage in stages) <= 20


@pytest.mark.parametrize(
    "model",
    [jc.Clustering(num_sweeps=4), jc.TopicModel(sampler="collapsed", smoothing=0.1, num_sweeps=4)],
)
def test_chains_that_ran_on_the_cpu_resume_on_a_machine_without_a_gpu(model, monkeypatch, tmp_path):
    path = Path(tmp_path / "run")
    expected = model.fit(X, checkpoint=path).trace_
    # Format 2 recorded the machine's back end.
    content = read_archive(path, "checkpoint", {})
    content["settings"] |= {"backend": "gpu", "num_devices": 8}
    write_archive(path, "checkpoint", content, {}, compress=False)
    monkeypatch.undo()
    assert model.fit(X, checkpoint=path).trace_.equals(expected)


def test_a_small_fit_records_that_it_ran_on_the_cpu(monkeypatch, tmp_path):
    expected = jc.fit(X, checkpoint=tmp_path / "run").samples["mass"]
    monkeypatch.undo()
    assert (jc.fit(X, checkpoint=tmp_path / "run").samples["mass"] == expected).all()


@pytest.mark.slow
def test_everything_runs_with_no_cpu_back_end(own_traces, monkeypatch):
    def answers():
        series = jc.HiddenMarkovModel(num_sweeps=4, num_chains=1, random_state=0).fit([2, 40, 2, 3])
        grouped = jc.GroupedPartition(jc.BNBP(2.0, 1.5, [1.0, 3.0]), [5, 4])
        return series.means_, grouped.sample(jax.random.key(0), (2,))

    expected = answers()
    mock_gpu.hide_cpu(monkeypatch)
    for found, wanted in zip(answers(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
    assert fitted(process="nbp").score(X, Y) == 1
    assert jc.fit(X, "nbp").summary().r_hat.max() < 1.05
    assert jc.TopicModel().fit(X).n_topics_ > 0
    assert jc.Clustering(num_sweeps=20).fit(X).score(X[:2]) < 0
    with pytest.raises(jax.errors.JaxRuntimeError, match="max_columns"):
        jax.jit(jc.NBP(50.0, 1.0, 3, max_columns=2).sample)(jax.random.key(0)).block_until_ready()
