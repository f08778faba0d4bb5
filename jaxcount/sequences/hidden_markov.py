"""A hidden Markov model whose number of states is inferred."""

from hashlib import sha256
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import (
    choose,
    flag,
    is_inferred,
    number_between,
    probability,
    whole_number,
)
from jaxcount.mcmc.schedules import Schedule, seed_from
from jaxcount.runtime.threads import Progress
from jaxcount.sequences import observations
from jaxcount.sequences.clocks import Clock, Timeline
from jaxcount.sequences.emissions import EMISSIONS, Categorical, Emission
from jaxcount.sequences.fitted_states import States, summarise_paths
from jaxcount.sequences.loops.hidden_paths import Steps
from jaxcount.sequences.sequence_chains import SequenceSettings, sample_states
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath
from jaxcount.storage.training_data import training_data

_MOST_PARAMETERS = 2**22
_MOST_KEPT = 2**31
_USUAL_START = 20
_FUTURES = 10_000
_MOST_AHEAD = 10_000


class HiddenMarkovModel(BaseEstimator):
    """A sticky hidden Markov model with a GNBP prior on its transition counts.

    The number of states is inferred, by blocked Gibbs sweeps. As in hmmlearn, ``X`` holds the steps
    of all sequences end to end, and ``lengths`` the number in each. A value that is NaN or None is
    missing. Rows whose index holds dates are sorted by it, and a date that their grid skips is a
    missing step.

    Args:
        emission: ``"poisson"`` for counts, ``"gaussian"`` for measurements, or ``"categorical"``
            for one symbol at each step.
        stickiness: κ ≥ 0, the prior's extra weight on staying in a state, or ``"infer"``.
        truncation: the number of states that there is room for at first. It grows as needed.
        max_truncation: the limit of that growth. `fit` raises if the states nearly fill it.
        initial_states: the number at the start. By default 20, or half the truncation if less.
        num_sweeps: the sweeps of each chain, warm-up included. By default they make 1,000 and,
            unless ``num_warmup`` is given, go on until they settle, up to 15,000.
        num_warmup: the sweeps that each chain discards. By default, half.
        thinning: the sweeps between kept draws.
        num_chains: independent chains, which run in parallel.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Attributes:
        states_: each training row's state. The most common is 0.
        uncertainty_: for each row, the share of the draws that put it in another state.
        n_states_: the number of those states. Single draws often have a few more, with few steps.
        startprob_: the distribution of a sequence's first state.
        transmat_: states × states, the probabilities of the next state.
        means_: states × features or, for symbols, their probabilities in each state.
        covars_: states × features × features for Gaussians, and otherwise None.
        symbols_: the distinct symbols, or None.
        trace_: a DataFrame with a row for each chain and draw.
        n_features_in_: the width of ``X``.
        column_names_: its column names, or None.

    Examples:
        >>> counts = [1, 0, 2, 1, 0, 1] * 3 + [21, 18, 25, 19] * 3
        >>> model = HiddenMarkovModel(random_state=0).fit(counts)
        >>> model.n_states_, model.predict([0, 1, 22, 20]).tolist()
        (2, [0, 0, 1, 1])

    References:
        Fox, Sudderth, Jordan and Willsky (2011). A sticky HDP-HMM with application to speaker
        diarization. Annals of Applied Statistics 5, 1020-1056.
    """

    states_: np.ndarray = training_data()
    uncertainty_: np.ndarray = training_data()
    _states: States
    # The grid of the training times and the last of them, from which forecasts go on.
    _clock: Clock | None = None
    _last_time: pd.Index | None = None
    symbols_: pd.Index | None
    column_names_: pd.Index | None
    # The command sets this, so that its saved model reads new files as it did the first.
    table_columns_: dict[str, Any] | None = None

    def __init__(
        self,
        emission: str = "poisson",
        *,
        stickiness: float | str = "infer",
        truncation: int = 100,
        max_truncation: int = 1000,
        initial_states: int | None = None,
        num_sweeps: int | None = None,
        num_warmup: int | None = None,
        thinning: int = 20,
        num_chains: int = 4,
        random_state: Any = None,
    ) -> None:
        self.emission = emission
        self.stickiness = stickiness
        self.truncation = truncation
        self.max_truncation = max_truncation
        self.initial_states = initial_states
        self.num_sweeps = num_sweeps
        self.num_warmup = num_warmup
        self.thinning = thinning
        self.num_chains = num_chains
        self.random_state = random_state

    def _settings(self, emission: Emission, steps: Steps) -> SequenceSettings:
        limit = whole_number("max_truncation", self.max_truncation, minimum=2)
        atoms = min(whole_number("truncation", self.truncation, minimum=2), limit)
        size = emission.num_statistics(steps)
        if atoms * size > _MOST_PARAMETERS:
            raise ValueError(
                f"The {atoms} states would have {atoms * size:,} parameters, and the limit is "
                f"{_MOST_PARAMETERS:,}. Lower truncation, or drop rare features or symbols."
            )
        remedy = "Raise max_truncation."
        if limit * size > _MOST_PARAMETERS:
            limit = _MOST_PARAMETERS // size
            remedy = "More would have too many parameters, so drop rare features or symbols."
        first = (
            min(_USUAL_START, atoms // 2) if self.initial_states is None else self.initial_states
        )
        first = whole_number("initial_states", first, minimum=1, maximum=atoms)
        stickiness = None
        if not is_inferred(self.stickiness):
            stickiness = number_between("stickiness", self.stickiness, 0, 1e9, besides="infer")
        return SequenceSettings(emission, atoms, limit, first, stickiness, remedy)

    def fit(
        self,
        X: Any,
        lengths: Any = None,
        *,
        progress: Progress | None = None,
        checkpoint: CheckpointPath = None,
    ) -> Self:
        """Sample the states.

        Args:
            X: a series, or steps × features, dense or sparse. Without ``lengths`` it may be
                sequences × steps × features, or a list with a table for each sequence. Symbols
                are any labels, or a string's characters.
            lengths: the rows of each sequence. By default there is one sequence.
            progress: called from time to time with the sweeps done and their total.
            checkpoint: a file in which the chains are kept. The same call resumes from it.
        """
        kind = choose("emission", self.emission, EMISSIONS)
        symbols = None
        schedule = Schedule.of_sweeps(
            self.num_chains, self.num_sweeps, self.num_warmup, self.thinning
        )
        if schedule.later_rounds:  # Each kept draw costs memory, and time in every prediction.
            schedule = schedule.with_thinned_rounds()
        observations.check_training_shape(X, lengths)
        if kind is Categorical:
            sequences = observations.symbol_sequences(X, lengths)
            symbols = observations.symbols_of(sequences.values)
            sequences = observations.one_hot(sequences, symbols)
        else:
            sequences = observations.numeric_sequences(X, lengths)
        if not sequences.observed.any():
            raise ValueError("Every step of X is missing.")
        num_values = sequences.num_values()
        if num_values.min() == 0:
            name = sequences.name(num_values.argmin())
            raise ValueError(f"Every value of column {name!r} is missing. Leave it out.")
        sequences, timeline = observations.in_time_order(sequences, None)
        num_steps = len(sequences.observed)
        num_draws = schedule.num_chains * schedule.num_samples
        if num_steps * num_draws > _MOST_KEPT:
            raise ValueError(
                f"{num_draws:,} draws of {num_steps:,} steps pass the limit of {_MOST_KEPT:,} "
                "states to keep. Raise thinning."
            )
        emission = kind.for_training(sequences)
        steps = emission.training_steps(sequences)
        settings = self._settings(emission, steps)

        # A run that reached the limit can be resumed with a higher one.
        fixed = {name: x for name, x in self.get_params().items() if name != "max_truncation"}
        fixed |= schedule.lengths
        data = _digests(steps) if checkpoint is not None else []
        file, seed = Checkpoint.of(checkpoint, data, fixed, seed_from(self.random_state))
        draws, paths, self.trace_ = sample_states(settings, steps, schedule, seed, progress, file)

        self.states_, self.uncertainty_, labels = summarise_paths(paths, _rows(timeline))
        self._states = States(emission, draws, labels, np.array([path[-1] for path in paths]))
        transitions, (means, self.covars_), _ = self._states.summary()
        self.startprob_ = transitions[-1]
        self.transmat_ = transitions[:-1]
        self.means_ = means if symbols is None else _of_known_symbols(means)
        self.n_states_ = len(means)
        self.symbols_ = symbols
        self.column_names_ = sequences.names
        self.n_features_in_ = sequences.values.shape[1] if symbols is None else 1
        self._clock = timeline and timeline.clock
        self._last_time = timeline and timeline.last
        self.__dict__.pop("table_columns_", None)
        return self

    def _steps(self, X: Any, lengths: Any) -> tuple[Steps, Timeline | None]:
        check_is_fitted(self)
        if self.symbols_ is None:
            sequences = observations.in_training_order(
                observations.numeric_sequences(X, lengths), self.column_names_, self.n_features_in_
            )
        else:
            sequences = observations.symbol_sequences(X, lengths)
            given = sequences.values.dropna()
            if len(given) and (self.symbols_.get_indexer(given) < 0).all():
                raise ValueError(
                    f"Training had none of the symbols of X, such as {given.tolist()[0]!r}. Write "
                    f"them as it did, as in {self.symbols_.tolist()[0]!r}."
                )
            sequences = observations.one_hot(sequences, self.symbols_)
        sequences, timeline = observations.in_time_order(sequences, self._clock)
        return self._states.emission.steps(sequences), timeline

    def score(self, X: Any, lengths: Any = None) -> float:
        """The total log probability of new sequences.

        Each step's probability given those before it is averaged over the draws. That allows for
        states and symbols that training did not have.
        """
        steps, _ = self._steps(X, lengths)
        return float(self._states.log_probability(steps))

    def predict_proba(self, X: Any, lengths: Any = None, *, allow_new: bool = False) -> np.ndarray:
        """Rows × states, given the whole of each sequence.

        With ``allow_new``, a last column holds the probability of a state that training lacked.
        """
        steps, timeline = self._steps(X, lengths)
        by_step = self._states.probabilities(steps, allow_new=flag("allow_new", allow_new))
        return by_step[_rows(timeline)]

    def predict(self, X: Any, lengths: Any = None, *, allow_new: bool = False) -> np.ndarray:
        """Each row's most probable state. With ``allow_new``, a new one is −1."""
        best = self.predict_proba(X, lengths, allow_new=allow_new).argmax(1)
        return np.where(best < self.n_states_, best, -1)

    def forecast(
        self, num_steps: int, X: Any = None, *, level: float = 0.9, random_state: Any = 0
    ) -> pd.DataFrame:
        """The steps that follow the sequence ``X`` or, by default, the last one of training.

        Returns:
            A line for each ``step`` and ``feature``, with its ``mean``, and a central interval from
            ``lower`` to ``upper`` that rests on 10,000 simulations. For symbols, a line for each
            ``step`` and ``symbol``, with its ``probability``. If the sequence has times on a
            regular grid, a last column holds each step's ``time``.
        """
        check_is_fitted(self)
        num_steps = whole_number("num_steps", num_steps, minimum=1, maximum=_MOST_AHEAD)
        tail = (1 - probability("level", level)) / 2
        rng = np.random.default_rng(seed_from(random_state))
        steps = None
        clock = self._clock
        last_time = self._last_time
        if X is not None:
            steps, timeline = self._steps(X, None)
            if steps.starts.sum() > 1:
                raise ValueError("A forecast follows one sequence, but X holds several.")
            clock = timeline and timeline.clock
            last_time = timeline and timeline.last
        table = self._forecast(steps, num_steps, tail, rng)
        times = clock and clock.after(last_time, num_steps)
        if times is not None:
            table["time"] = times.repeat(len(table) // num_steps)
        return table

    def _forecast(
        self, steps: Steps | None, num_steps: int, tail: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        moments, futures = self._states.futures(steps, num_steps)
        ahead = range(1, num_steps + 1)
        if self.symbols_ is not None:
            index = pd.MultiIndex.from_product([ahead, self.symbols_], names=["step", "symbol"])
            chances = _of_known_symbols(np.array([x @ moments.means for x in futures]))
            return pd.DataFrame({"probability": chances.ravel()}, index)

        def lines(chances: np.ndarray) -> np.ndarray:
            states = rng.choice(len(chances), _FUTURES, p=chances / chances.sum())
            values = self._states.emission.emit(rng, moments, states)
            ends = np.quantile(values, [tail, 1 - tail], 0, method="inverted_cdf")
            return np.column_stack([chances @ moments.means, *ends])

        names = range(self.n_features_in_) if self.column_names_ is None else self.column_names_
        index = pd.MultiIndex.from_product([ahead, list(names)], names=["step", "feature"])
        return pd.DataFrame(np.vstack(list(map(lines, futures))), index, ["mean", "lower", "upper"])

    def sample(self, num_steps: int, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """A new sequence, as steps × features or as symbols, and its states."""
        check_is_fitted(self)
        size = whole_number("num_steps", num_steps, minimum=1, maximum=observations.MAX_STEPS)
        values, states = self._states.sample(np.random.default_rng(seed_from(random_state)), size)
        return values if self.symbols_ is None else self.symbols_.to_numpy()[values], states


def _rows(timeline: Timeline | None) -> np.ndarray | slice:
    """The step of each row that was given."""
    return slice(None) if timeline is None else timeline.steps


def _digests(steps: Steps) -> list[str]:
    """What identifies the data in a checkpoint. Files hold this, so the list must not change."""
    arrays = [
        steps.edges,
        steps.columns,
        steps.values,
        steps.observed,
        steps.starts,
        steps.has_pairs,
    ]
    if len(steps.missing):
        arrays.append(steps.missing)
    return [sha256(x.data).hexdigest() for x in arrays]


def _of_known_symbols(probabilities: np.ndarray) -> np.ndarray:
    return probabilities[:, :-1] / probabilities[:, :-1].sum(1, keepdims=True)
