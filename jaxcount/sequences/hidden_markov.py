"""A hidden Markov model whose number of states is inferred.

To add an option, store it in ``__init__`` and describe it in the class's docstring. If the chains
depend on it, check it in `HiddenMarkovModel._settings`, which hands it to them in
`SequenceSettings`. If they do not, check it in the method that uses it, and leave it out of what
``fit`` records in a checkpoint, so that a run can be resumed with another value.
"""

from hashlib import sha256
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import (
    RandomState,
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
from jaxcount.sequences.loops.hidden_paths import TimeSteps
from jaxcount.sequences.observations import Lengths, Sequences
from jaxcount.sequences.sequence_chains import SequenceFit, SequenceSettings, sample_states
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath
from jaxcount.storage.training_data import training_data

_MOST_PARAMETERS = 2**22  # of the emissions of all atoms
_MOST_KEPT = 2**31  # states, in the paths of all kept draws
_USUAL_INITIAL_STATES = 20
_NUM_SIMULATIONS = 10_000  # behind the interval of a forecast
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
        truncation: the number of states that the sampler can hold at first. It grows as needed.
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
    trace_: pd.DataFrame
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
        random_state: RandomState = None,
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

    def _settings(self, emission: Emission, time_steps: TimeSteps) -> SequenceSettings:
        """Check the options of the model and of its sampler."""
        most_atoms = whole_number("max_truncation", self.max_truncation, minimum=2)
        num_atoms = min(whole_number("truncation", self.truncation, minimum=2), most_atoms)
        per_atom = emission.num_statistics(time_steps)
        if num_atoms * per_atom > _MOST_PARAMETERS:
            raise ValueError(
                f"The {num_atoms} states would have {num_atoms * per_atom:,} parameters, and the "
                f"limit is {_MOST_PARAMETERS:,}. Lower truncation, or drop rare features or "
                "symbols."
            )
        remedy = "Raise max_truncation."
        if most_atoms * per_atom > _MOST_PARAMETERS:
            most_atoms = _MOST_PARAMETERS // per_atom
            remedy = "More would have too many parameters, so drop rare features or symbols."

        num_states = self.initial_states
        if num_states is None:
            num_states = min(_USUAL_INITIAL_STATES, num_atoms // 2)
        num_states = whole_number("initial_states", num_states, minimum=1, maximum=num_atoms)
        stickiness = None
        if not is_inferred(self.stickiness):
            stickiness = number_between("stickiness", self.stickiness, 0, 1e9, besides=("infer",))
        return SequenceSettings(
            emission=emission,
            truncation=num_atoms,
            max_truncation=most_atoms,
            initial_states=num_states,
            stickiness=stickiness,
            remedy=remedy,
        )

    def fit(
        self,
        X: object,
        lengths: Lengths = None,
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
        schedule = Schedule.of_sweeps(
            self.num_chains, self.num_sweeps, self.num_warmup, self.thinning
        )
        if schedule.later_rounds:  # Each kept draw costs memory, and time in every prediction.
            schedule = schedule.with_thinned_rounds()
        sequences, symbols = _training_sequences(X, lengths, are_symbols=kind is Categorical)
        sequences, timeline = observations.in_time_order(sequences, None)
        num_steps = len(sequences.observed)
        num_draws = schedule.num_chains * schedule.num_samples
        if num_steps * num_draws > _MOST_KEPT:
            raise ValueError(
                f"{num_draws:,} draws of {num_steps:,} steps pass the limit of {_MOST_KEPT:,} "
                "states to keep. Raise thinning."
            )
        emission = kind.for_training(sequences)
        time_steps = emission.training_steps(sequences)
        settings = self._settings(emission, time_steps)

        # A run that reached the limit can be resumed with a higher one, so that is not recorded.
        recorded = self.get_params() | schedule.lengths
        del recorded["max_truncation"]
        data = [] if checkpoint is None else _digests(time_steps)
        seed = seed_from(self.random_state)
        file, seed = Checkpoint.of(checkpoint, data, recorded, seed, is_always_on_cpu=True)

        result = sample_states(
            settings, time_steps, schedule, seed=seed, progress=progress, checkpoint=file
        )
        self.symbols_ = symbols
        self.column_names_ = sequences.names
        self.n_features_in_ = sequences.values.shape[1] if symbols is None else 1
        self._keep(result, emission, timeline)
        return self

    def _keep(self, result: SequenceFit, emission: Emission, timeline: Timeline | None) -> None:
        """Set the fitted attributes that follow from the draws and the times."""
        self.trace_ = result.trace
        self.states_, self.uncertainty_, labels = summarise_paths(result.paths, _rows(timeline))
        last_states = np.array([path[-1] for path in result.paths])
        self._states = States(emission, result.draws, labels, last_states)

        summary = self._states.summary()
        self.startprob_ = summary.transitions[-1]
        self.transmat_ = summary.transitions[:-1]
        means, self.covars_ = summary.moments
        self.means_ = means if self.symbols_ is None else _of_known_symbols(means)
        self.n_states_ = len(means)
        self._clock, self._last_time = _clock_and_last_time(timeline)
        self.__dict__.pop("table_columns_", None)

    def _time_steps(self, X: object, lengths: Lengths) -> tuple[TimeSteps, Timeline | None]:
        """New sequences, matched to the columns or symbols and to the clock of training."""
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
        return self._states.emission.time_steps(sequences), timeline

    def score(self, X: object, lengths: Lengths = None) -> float:
        """The total log probability of new sequences.

        Each step's probability given those before it is averaged over the draws. That allows for
        states and symbols that training did not have.
        """
        time_steps, _ = self._time_steps(X, lengths)
        return float(self._states.log_probability(time_steps))

    def predict_proba(
        self, X: object, lengths: Lengths = None, *, allow_new: bool = False
    ) -> np.ndarray:
        """Rows × states, given the whole of each sequence.

        With ``allow_new``, a last column holds the probability of a state that training lacked.
        """
        time_steps, timeline = self._time_steps(X, lengths)
        by_step = self._states.probabilities(time_steps, allow_new=flag("allow_new", allow_new))
        return by_step[_rows(timeline)]

    def predict(self, X: object, lengths: Lengths = None, *, allow_new: bool = False) -> np.ndarray:
        """Each row's most probable state. With ``allow_new``, a new one is −1."""
        best = self.predict_proba(X, lengths, allow_new=allow_new).argmax(1)
        return np.where(best < self.n_states_, best, -1)

    def forecast(
        self, num_steps: int, X: object = None, *, level: float = 0.9, random_state: RandomState = 0
    ) -> pd.DataFrame:
        """The steps that follow the sequence ``X`` or, by default, the last one of training.

        Returns:
            A row for each ``step`` and ``feature``, with its ``mean``, and a central interval from
            ``lower`` to ``upper`` that rests on 10,000 simulations. For symbols, a row for each
            ``step`` and ``symbol``, with its ``probability``. If the sequence has times on a
            regular grid, a last column holds each step's ``time``.
        """
        check_is_fitted(self)
        num_steps = whole_number("num_steps", num_steps, minimum=1, maximum=_MOST_AHEAD)
        tail = (1 - probability("level", level)) / 2
        rng = np.random.default_rng(seed_from(random_state))
        time_steps = None
        clock = self._clock
        last_time = self._last_time
        if X is not None:
            time_steps, timeline = self._time_steps(X, None)
            if time_steps.starts.sum() > 1:
                raise ValueError("A forecast follows one sequence, but X holds several.")
            clock, last_time = _clock_and_last_time(timeline)

        table = self._forecast(time_steps, num_steps, tail, rng)
        times = None if clock is None else clock.after(last_time, num_steps)
        if times is not None:
            table["time"] = times.repeat(len(table) // num_steps)
        return table

    def _forecast(
        self, time_steps: TimeSteps | None, num_steps: int, tail: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        """The table without its times. An interval leaves out ``tail`` at each end."""
        moments, mixtures = self._states.futures(time_steps, num_steps)
        ahead = range(1, num_steps + 1)
        if self.symbols_ is not None:
            index = pd.MultiIndex.from_product([ahead, self.symbols_], names=["step", "symbol"])
            probabilities = np.array([weights @ moments.means for weights in mixtures])
            return pd.DataFrame({"probability": _of_known_symbols(probabilities).ravel()}, index)

        blocks = []
        for weights in mixtures:
            states = rng.choice(len(weights), _NUM_SIMULATIONS, p=weights / weights.sum())
            values = self._states.emission.emit(rng, moments, states)
            lower, upper = np.quantile(values, [tail, 1 - tail], 0, method="inverted_cdf")
            blocks.append(np.column_stack([weights @ moments.means, lower, upper]))
        names = range(self.n_features_in_) if self.column_names_ is None else self.column_names_
        index = pd.MultiIndex.from_product([ahead, list(names)], names=["step", "feature"])
        return pd.DataFrame(np.vstack(blocks), index, ["mean", "lower", "upper"])

    def sample(
        self, num_steps: int, random_state: RandomState = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A new sequence, as steps × features or as symbols, and its states."""
        check_is_fitted(self)
        num_steps = whole_number("num_steps", num_steps, minimum=1, maximum=observations.MAX_STEPS)
        rng = np.random.default_rng(seed_from(random_state))
        values, states = self._states.sample(rng, num_steps)
        if self.symbols_ is not None:
            values = self.symbols_.to_numpy()[values]
        return values, states


def _training_sequences(
    X: object, lengths: Lengths, *, are_symbols: bool
) -> tuple[Sequences, pd.Index | None]:
    """The checked sequences of a fit, and their distinct symbols if they have any."""
    observations.check_training_shape(X, lengths)
    symbols = None
    if are_symbols:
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
    return sequences, symbols


def _rows(timeline: Timeline | None) -> np.ndarray | slice:
    """The time step of each row that was given."""
    return slice(None) if timeline is None else timeline.row_steps


def _clock_and_last_time(timeline: Timeline | None) -> tuple[Clock | None, pd.Index | None]:
    if timeline is None:
        return None, None
    return timeline.clock, timeline.last


def _digests(time_steps: TimeSteps) -> list[str]:
    """What identifies the data in a checkpoint. Files hold this, so the list must not change."""
    arrays = [
        time_steps.indptr,
        time_steps.columns,
        time_steps.values,
        time_steps.observed,
        time_steps.starts,
        time_steps.has_pairs,
    ]
    if len(time_steps.missing):
        arrays.append(time_steps.missing)
    return [sha256(array.data).hexdigest() for array in arrays]


def _of_known_symbols(probabilities: np.ndarray) -> np.ndarray:
    """The probabilities without their last column, which is for a new symbol, normalised again."""
    known = probabilities[:, :-1]
    return known / known.sum(1, keepdims=True)
