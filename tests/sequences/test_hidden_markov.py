import pickle
from functools import cache
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from support.saved_models import stop_at
from support.statistical import assert_mean

import jaxcount as jc
from jaxcount.sequences import sequence_chains

slow = pytest.mark.slow
TRANSITIONS = np.array([[0.95, 0.05, 0.0], [0.0, 0.9, 0.1], [0.15, 0.05, 0.8]])
MEANS = np.array([[1.0, 12.0], [9.0, 2.0], [25.0, 20.0]])
SYMBOLS = np.array([[0.5, 0.5, 0, 0, 0], [0, 0, 0.7, 0.3, 0], [0.02, 0, 0, 0, 0.98]])
SHORT = {"num_sweeps": 200, "thinning": 10, "num_chains": 2, "random_state": 0}


def planted(emission, size=1_500, seed=0):
    rng = np.random.default_rng(seed)
    states = [0]
    for _ in range(size - 1):
        states.append(rng.choice(3, p=TRANSITIONS[states[-1]]))
    values = {
        "poisson": rng.poisson(MEANS[states]),
        "gaussian": 1e3 + MEANS[states] + rng.normal(size=(size, 2)) @ [[2, 1], [0, 1]],
        "categorical": np.array(list("abcde"))[rng.multinomial(1, SYMBOLS[states]).argmax(1)],
    }
    return values[emission], np.array(states)


X, STATES = planted("poisson")


@cache
def fitted(emission="poisson", initial_states=None):
    model = jc.HiddenMarkovModel(emission, initial_states=initial_states, **SHORT)
    return model.fit(planted(emission)[0])


@slow
@pytest.mark.parametrize("initial_states", [1, 50])
@pytest.mark.parametrize("emission", ["poisson", "gaussian", "categorical"])
def test_planted_states_are_found_from_one_or_fifty(emission, initial_states):
    model = fitted(emission, initial_states)
    new, states = planted(emission, seed=1)
    assert model.n_states_ == 3
    assert adjusted_rand_score(model.states_, STATES) > 0.97
    assert (model.predict(new) == states).mean() > 0.98
    np.testing.assert_allclose(model.transmat_, TRANSITIONS, atol=0.06)
    truth = {"poisson": MEANS, "gaussian": 1e3 + MEANS, "categorical": SYMBOLS}[emission]
    np.testing.assert_allclose(model.means_, truth, atol=0.06 if truth is SYMBOLS else 1)
    if emission == "gaussian":
        np.testing.assert_allclose(model.covars_, [[[4, 2], [2, 2]]] * 3, rtol=0.3)
    again = clone(model).fit(model.sample(1_500, 0)[0])
    matched = again.means_[np.abs(model.means_[:, None] - again.means_).sum(-1).argmin(1)]
    np.testing.assert_allclose(matched, model.means_, atol=0.1 if truth is SYMBOLS else 1.5)


@slow
def test_the_score_is_near_that_of_the_truth_and_adds_over_sequences():
    new = planted("poisson", 300, 1)[0]
    total = 0.0
    belief = np.array([1.0, 0, 0])
    for step in stats.poisson.pmf(new[:, None], MEANS).prod(-1):
        total += np.log(belief @ step)
        belief = (belief * step / (belief @ step)) @ TRANSITIONS
    assert fitted().score(new) == pytest.approx(total, abs=6)
    parts = fitted().score(new[:100]) + fitted().score(new[100:])
    assert fitted().score(new, [100, 200]) == pytest.approx(parts)
    assert fitted().score(new.reshape(3, 100, 2)) == pytest.approx(fitted().score(new, [100] * 3))


@slow
def test_the_scores_of_all_continuations_sum_to_one():
    model = fitted("categorical", 1)
    chances = np.exp([model.score("abc" + x) - model.score("abc") for x in "abcde?"])
    assert chances.sum() == pytest.approx(1)
    np.testing.assert_allclose(
        model.forecast(1, "abc").probability, chances[:5] / chances[:5].sum(), rtol=0.02
    )
    with pytest.raises(ValueError, match="none of the symbols"):
        model.score([1, 2])


@slow
def test_missing_steps_are_filled_from_their_neighbours():
    gaps = np.arange(len(X)) % 7 == 3
    values = np.where(gaps[:, None], np.nan, X)
    model = jc.HiddenMarkovModel(**SHORT).fit(values, [1_000, 1, 499])
    assert (model.states_ == STATES)[gaps].mean() > 0.88
    assert model.uncertainty_[gaps].mean() > 5 * model.uncertainty_[~gaps].mean()
    assert model.score(np.full((4, 2), np.nan)) == pytest.approx(0, abs=1e-12)
    kinds = np.ma.masked_invalid(values), pd.DataFrame(values).astype("Int64")
    assert {model.score(x) for x in kinds} == {model.score(values)}


@slow
def test_forecasts_follow_the_chain():
    model = fitted()
    last = X[STATES == 2][:3]
    table = model.forecast(60, last)
    np.testing.assert_allclose(table["mean"][1], model.transmat_[2] @ model.means_, rtol=0.03)
    np.testing.assert_allclose(table["mean"][60], X.mean(0), rtol=0.08)
    cdf = model.transmat_[2] @ stats.poisson.cdf(np.arange(60), model.means_[:, :1])
    np.testing.assert_allclose(table.loc[1, 0][1:], np.searchsorted(cdf, [0.05, 0.95]), atol=1)
    np.testing.assert_allclose(model.forecast(2)["mean"], model.forecast(2, X)["mean"], rtol=0.02)
    values, states = model.sample(3_000, 0)
    assert_mean(values[states == 0][:300], model.means_[0])


@slow
def test_a_new_regime_can_be_called_new():
    new = np.vstack([X[:5], [[9, 9]] * 12])
    model = jc.HiddenMarkovModel(**SHORT).fit(np.repeat([[0, 20], [20, 0]], 30, 0))
    assert model.predict(new, allow_new=True)[-10:].tolist() == [-1] * 10
    np.testing.assert_allclose(model.predict_proba(new).sum(1), 1)


@slow
def test_extreme_steps_keep_a_finite_score():
    score = fitted().score([[0, 0], [10**9, 0], [0, 10**9], [1, 12]])
    assert -1e11 < score < -1e10


@slow
def test_columns_are_matched_by_name_in_every_container():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = jc.HiddenMarkovModel(**SHORT).fit(frame)
    np.testing.assert_array_equal(model.means_, fitted().means_)
    kinds = frame[["b", "a"]], jc.Counts(frame), [frame]
    assert {model.score(x) for x in kinds} == {fitted().score(X)}
    for plain in X, sparse.csr_array(X), X.tolist():
        assert fitted().score(plain) == model.score(frame)
        with pytest.raises(ValueError, match="X has no names"):
            model.score(plain)
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.score(frame[["a"]])
    with pytest.raises(ValueError, match="X has 1 features"):
        model.score(X[:, 0])


@slow
def test_a_markov_model_saves_pickles_and_resumes(tmp_path):
    jc.save(fitted(), tmp_path / "model")
    resumed = clone(fitted())
    for stop in 3, 11:
        with pytest.raises(KeyboardInterrupt):
            resumed.fit(X, checkpoint=tmp_path / "run", progress=stop_at(stop))
    resumed.fit(X, checkpoint=tmp_path / "run")
    for model in jc.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted())), resumed:
        assert model.score(X) == fitted().score(X)
        pd.testing.assert_frame_equal(model.trace_, fitted().trace_)
    with pytest.raises(ValueError, match="other data"):
        resumed.fit(X, [700, 800], checkpoint=tmp_path / "run")


@slow
def test_the_truncation_grows_and_a_run_that_grew_resumes(tmp_path):
    rng = np.random.default_rng(0)
    states = np.repeat(rng.permutation(np.tile(np.arange(12), 3)), 10)
    values = rng.normal(10.0 * states)
    model = jc.HiddenMarkovModel("gaussian", truncation=8, max_truncation=8, **SHORT)
    with pytest.raises(ValueError, match="Raise max_truncation"):
        model.fit(values)
    model.set_params(max_truncation=100).fit(values)
    assert adjusted_rand_score(model.states_, states) == 1
    resumed = clone(model)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(values, checkpoint=tmp_path / "run", progress=stop_at(11))
    resumed.fit(values, checkpoint=tmp_path / "run")
    pd.testing.assert_frame_equal(resumed.trace_, model.trace_)


@slow
def test_more_states_than_the_default_truncation_are_found():
    rng = np.random.default_rng(0)
    states = np.repeat(rng.permutation(130), 15)
    model = jc.HiddenMarkovModel("gaussian", **SHORT | {"num_sweeps": 400, "num_chains": 1})
    assert model.fit(rng.normal(20.0 * states)).n_states_ == 130


@slow
def test_a_default_run_goes_on_until_it_settles(monkeypatch, tmp_path):
    def unsettled_states(trace, _):
        return "It drifts" if trace.sweep.max() < 3_000 else None

    monkeypatch.setattr(sequence_chains, "unsettled_states", unsettled_states)
    model = jc.HiddenMarkovModel(thinning=100, num_chains=1, random_state=0).fit(X[:60])
    assert model.trace_.sweep[~model.trace_.warmup].tolist() == [2200, 2400, 2600, 2800, 3000]
    resumed = clone(model)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(X[:60], checkpoint=tmp_path / "run", progress=stop_at(17))
    assert resumed.fit(X[:60], checkpoint=tmp_path / "run").score(X) == model.score(X)
    with pytest.warns(jc.ConvergenceWarning, match="It drifts"):
        assert model.set_params(num_sweeps=200).fit(X[:60]).trace_.sweep.max() == 200


@slow
@pytest.mark.parametrize(
    ("make", "num_states"),
    [
        (lambda rng: rng.normal(20, 2, 300).round(), 1),
        (lambda rng: rng.normal(1, 0.07, 300).round(1) * 1.8 + 32, 1),
        (lambda rng: np.log1p(rng.poisson(2, 300)), 1),
        (lambda rng: rng.normal(np.repeat([20, 23, 20, 23], 75)).round(), 2),
        (lambda rng: np.log1p(rng.poisson(np.repeat([1, 8, 1, 8], 75))), 2),
        (lambda rng: np.insert(rng.normal(size=260), [130] * 40, 0), 2),
    ],
)
def test_rounding_makes_no_states(make, num_states):
    model = jc.HiddenMarkovModel("gaussian", **SHORT).fit(make(np.random.default_rng(0)))
    assert model.n_states_ == num_states


@slow
def test_no_variance_is_below_that_of_the_rounding():
    model = jc.HiddenMarkovModel("gaussian", **SHORT).fit(np.repeat([0.0, 1, 0, 1], 50))
    assert model.n_states_ == 2
    np.testing.assert_allclose(model.covars_, 1 / 12, rtol=0.25)


@slow
@pytest.mark.parametrize("emission", ["poisson", "gaussian"])
@pytest.mark.parametrize("period", [2, 3])
def test_the_values_that_a_step_has_are_used(emission, period):
    values = planted(emission)[0].astype(float)
    values[::period, 0] = values[1::period, 1] = np.nan
    model = jc.HiddenMarkovModel(emission, **SHORT).fit(values)
    assert model.n_states_ == 3
    assert (model.states_ == STATES).mean() > 0.97
    np.testing.assert_allclose(model.means_ % 1_000, MEANS, atol=1)
    if emission == "gaussian" and period == 3:  # Only then does any step show both features.
        np.testing.assert_allclose(model.covars_, [[[4, 2], [2, 2]]] * 3, rtol=0.4)


@slow
def test_a_list_of_tables_holds_sequences():
    assert fitted().score([X[:100], X[100:200]]) == fitted().score(X[:200], [100, 100])


@slow
def test_dates_give_the_order_the_gaps_and_the_times_of_a_forecast(tmp_path):
    whole = pd.Series(X[:200, 0], pd.date_range("2020-01-06", periods=200, freq="7D"), float)
    whole.iloc[[20, 21, 22, 90]] = np.nan
    given = whole.dropna().sample(frac=1, random_state=0)
    model = jc.HiddenMarkovModel(**SHORT).fit(given)
    plain = clone(model).fit(whole.to_numpy())
    pd.testing.assert_frame_equal(model.trace_, plain.trace_)
    rows = whole.index.get_indexer(given.index)
    assert adjusted_rand_score(model.states_, plain.states_[rows]) == 1
    assert adjusted_rand_score(model.predict(given), plain.predict(whole.to_numpy())[rows]) == 1
    jc.save(model, tmp_path / "model")
    for x in model, jc.load(tmp_path / "model"):
        assert x.forecast(2).time.astype(str).tolist() == ["2023-11-06", "2023-11-13"]
        assert x.forecast(1, whole[:1]).time.astype(str).tolist() == ["2020-01-13"]


@slow
def test_a_saved_model_holds_nothing_for_each_step(tmp_path):
    values = pd.DataFrame(np.tile(X, (4, 1)), pd.date_range("2000", periods=6_000))
    model = jc.HiddenMarkovModel(**SHORT).fit(values)
    jc.save(model, tmp_path / "model")
    with ZipFile(tmp_path / "model") as archive:
        arrays = [np.load(archive.open(x)) for x in archive.namelist() if x.endswith(".npy")]
    assert 0 < max(x.size for x in arrays) < 1_000
    loaded = jc.load(tmp_path / "model")
    assert loaded.forecast(2).equals(model.forecast(2))
    with pytest.raises(AttributeError, match="keep_training_data"):
        _ = loaded.states_
    jc.save(model, tmp_path / "model", keep_training_data=True)
    np.testing.assert_array_equal(jc.load(tmp_path / "model").states_, model.states_)


@pytest.mark.parametrize(
    ("emission", "values", "lengths", "message"),
    [
        ("poisson", [], None, "no steps"),
        ("poisson", [1, 2.5], None, "fractional.*gaussian"),
        ("poisson", ["a", "b"], None, "categorical"),
        ("poisson", [1, 2, 3], [1, 1], "add up to 2"),
        ("poisson", [1, 2, 3], [3, 0], "at least 1"),
        ("poisson", [[1, 2], [3]], None, "np.concatenate"),
        ("poisson", [[1, None], [3, None]], None, "Every value of column 1"),
        ("poisson", [[1, 2, 3], [4, 5, 6]], None, "2 sequences of 3 steps"),
        ("gaussian", [np.arange(9.0)] * 12, None, "12 sequences of 9 steps"),
        ("poisson", np.ones((2, 50), int), None, "2 sequences of 50 steps"),
        ("poisson", pd.Series([1, 2], pd.to_datetime(["2024-01-01"] * 2)), None, "is repeated"),
        ("poisson", pd.Series([1, 2], ["01/02/2024", "02/01/2024"]), None, "or the day first"),
        ("poisson", [np.nan], None, "Every step"),
        ("poisson", [10**13], None, "limit"),
        ("gaussian", [[1, 2], [1, 3]], None, "Column 0 never changes"),
        ("gaussian", [[1, 2], [2, 4], [5, 10]], None, "linear function"),
        ("gaussian", [1, 2, np.inf], None, "Step 2 has an infinite"),
        ("gaussian", [1, 2, 1, 2, 1, -1e30], None, "Step 5 lies"),
        ("gaussian", np.eye(65), None, "limit for Gaussians"),
        ("categorical", [[1, 2], [3, 4]], None, "one symbol"),
        ("categorical", [0.5, 1.0], None, "fraction"),
        ("categorical", np.arange(50_000), None, "Lower truncation"),
        ("normal", [1], None, "emission must be one of"),
    ],
)
def test_bad_input_is_refused(emission, values, lengths, message):
    with pytest.raises(ValueError, match=message):
        jc.HiddenMarkovModel(emission).fit(values, lengths)


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        jc.HiddenMarkovModel().predict(X)
