import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from saved_models import stop_at
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from statistical import assert_mean

import jaxcount as jc
from jaxcount.sequences.observations import numeric_sequences

slow = pytest.mark.slow
TRANSITIONS = np.array([[0.95, 0.05, 0.0], [0.0, 0.9, 0.1], [0.15, 0.05, 0.8]])
MEANS = np.array([[1.0, 12.0], [9.0, 2.0], [25.0, 20.0]])
SYMBOLS = np.array([[0.5, 0.5, 0, 0, 0], [0, 0, 0.7, 0.3, 0], [0.02, 0, 0, 0, 0.98]])
SHORT = {"num_sweeps": 200, "thinning": 10, "num_chains": 2, "random_state": 0}


def planted(emission, size=1_500, seed=0):
    rng, states = np.random.default_rng(seed), [0]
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
    model, (new, states) = fitted(emission, initial_states), planted(emission, seed=1)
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
    new, total, belief = planted("poisson", 300, 1)[0], 0.0, np.array([1.0, 0, 0])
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
    with pytest.warns(UserWarning, match="none of the symbols"):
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
    model, last = fitted(), X[STATES == 2][:3]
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
    kinds = frame[["b", "a"]], jc.Counts(frame), sparse.csr_array(X), X.tolist()
    assert {model.score(x) for x in kinds} == {model.score(X)}
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.score(frame[["a"]])
    with pytest.raises(ValueError, match="X has 1 features"):
        model.score(X[:, 0])


@slow
def test_it_saves_pickles_and_resumes(tmp_path):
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
def test_it_warns_when_the_truncation_binds():
    with pytest.warns(jc.ConvergenceWarning, match="2 of the 2 atoms"):
        jc.HiddenMarkovModel(truncation=2, stickiness=0, **SHORT | {"num_chains": 1}).fit(X)


@pytest.mark.parametrize(
    ("emission", "values", "lengths", "message"),
    [
        ("poisson", [], None, "no steps"),
        ("poisson", [1, 2.5], None, "fractional.*gaussian"),
        ("poisson", ["a", "b"], None, "categorical"),
        ("poisson", [1, 2, 3], [1, 1], "add up to 2"),
        ("poisson", [1, 2, 3], [3, 0], "at least 1"),
        ("poisson", [[1, 2], [3]], None, "np.concatenate"),
        ("poisson", [[1, 2], [3, None]], None, "Step 1 lacks"),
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


@pytest.mark.parametrize(("rows", "advice"), [([3, 2, 1, 0], "Sort it"), ([0, 1, 2, 5], "asfreq")])
def test_dates_out_of_step_give_a_warning(rows, advice):
    series = pd.Series(range(6), pd.date_range("2024-01-01", periods=6))
    with pytest.warns(UserWarning, match=advice):
        numeric_sequences(series.iloc[rows], None)
