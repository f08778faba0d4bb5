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
    warn,
    whole_number,
)
from jaxcount.loops.hidden_paths import Steps
from jaxcount.mcmc.schedules import Schedule, seed_from
from jaxcount.numerics.threads import Progress
from jaxcount.sequences import observations
from jaxcount.sequences.emissions import EMISSIONS, Categorical, Emission
from jaxcount.sequences.fitted_states import States, summarise_paths
from jaxcount.sequences.sequence_chains import SequenceSettings, sample_states, warn_unless_sound
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath

_MOST_ATOMS, _MOST_PARAMETERS, _MOST_KEPT = 1_000, 2**22, 2**31
_USUAL_START = 20
_FUTURES, _MOST_AHEAD = 10_000, 10_000


class HiddenMarkovModel(BaseEstimator):
    """A sticky hidden Markov model with a GNBP prior on its transition counts.

    The number of states is inferred, by blocked Gibbs sweeps. As in hmmlearn, ``X`` holds the steps
    of all sequences end to end, and ``lengths`` the number in each. A step that is all NaN or None
    is missing.

    Args:
        emission: ``"poisson"`` for counts, ``"gaussian"`` for measurements, or ``"categorical"``
            for one symbol at each step.
        stickiness: κ ≥ 0, the prior's extra weight on staying in a state, or ``"infer"``.
        truncation: the most states that can be used. `fit` warns if it nearly uses them all.
        initial_states: the number at the start. By default 20, or half the truncation if less.
        num_sweeps: the sweeps of each chain, warm-up included.
        num_warmup: the sweeps that each chain discards. By default, half.
        thinning: the sweeps between kept draws.
        num_chains: independent chains, which run in parallel.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Attributes:
        states_: each training step's state. The most common is 0.
        uncertainty_: for each step, the share of the draws that put it in another state.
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

    _states: States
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
        initial_states: int | None = None,
        num_sweeps: int = 1000,
        num_warmup: int | None = None,
        thinning: int = 20,
        num_chains: int = 4,
        random_state: Any = None,
    ) -> None:
        self.emission = emission
        self.stickiness = stickiness
        self.truncation = truncation
        self.initial_states = initial_states
        self.num_sweeps = num_sweeps
        self.num_warmup = num_warmup
        self.thinning = thinning
        self.num_chains = num_chains
        self.random_state = random_state

    def _settings(self, emission: Emission) -> SequenceSettings:
        atoms = whole_number("truncation", self.truncation, minimum=2, maximum=_MOST_ATOMS)
        if (size := atoms * emission.num_statistics) > _MOST_PARAMETERS:
            raise ValueError(
                f"The {atoms} states would have {size:,} parameters, and the limit is "
                f"{_MOST_PARAMETERS:,}. Lower truncation, or drop rare features or symbols."
            )
        first = (
            min(_USUAL_START, atoms // 2) if self.initial_states is None else self.initial_states
        )
        first, stickiness = whole_number("initial_states", first, minimum=1, maximum=atoms), None
        if not is_inferred(self.stickiness):
            stickiness = number_between("stickiness", self.stickiness, 0, 1e9, besides="infer")
        return SequenceSettings(emission, atoms, first, stickiness)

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
                sequences × steps × features. Symbols are any labels, or a string's characters.
            lengths: the steps of each sequence. By default there is one sequence.
            progress: called from time to time with the sweeps done and their total.
            checkpoint: a file in which the chains are kept. The same call resumes from it.
        """
        kind, symbols = choose("emission", self.emission, EMISSIONS), None
        schedule = Schedule.of_sweeps(
            self.num_chains, self.num_sweeps, self.num_warmup, self.thinning
        )
        if kind is Categorical:
            sequences = observations.symbol_sequences(X, lengths)
            symbols = observations.symbols_of(sequences.values)
            sequences = observations.one_hot(sequences, symbols)
        else:
            sequences = observations.numeric_sequences(X, lengths)
        if not sequences.observed.any():
            raise ValueError("Every step of X is missing.")
        num_steps, num_draws = len(sequences.observed), schedule.num_chains * schedule.num_samples
        if num_steps * num_draws > _MOST_KEPT:
            raise ValueError(
                f"{num_draws:,} draws of {num_steps:,} steps pass the limit of {_MOST_KEPT:,} "
                "states to keep. Raise thinning."
            )
        emission = kind.for_training(sequences)
        settings, steps = self._settings(emission), emission.steps(sequences)
        data = [sha256(x.data).hexdigest() for x in steps] if checkpoint is not None else []
        file, seed = Checkpoint.of(
            checkpoint, data, self.get_params(), seed_from(self.random_state)
        )
        draws, paths, self.trace_ = sample_states(settings, steps, schedule, seed, progress, file)

        self.states_, self.uncertainty_, labels = summarise_paths(paths)
        self._states = States(emission, draws, labels, np.array([path[-1] for path in paths]))
        transitions, (means, self.covars_), _ = self._states.summary()
        self.startprob_, self.transmat_ = transitions[-1], transitions[:-1]
        self.means_ = means if symbols is None else _of_known_symbols(means)
        self.n_states_, self.symbols_, self.column_names_ = len(means), symbols, sequences.names
        self.n_features_in_ = sequences.values.shape[1] if symbols is None else 1
        self.__dict__.pop("table_columns_", None)
        warn_unless_sound(self.trace_, settings.truncation, num_steps)
        return self

    def _steps(self, X: Any, lengths: Any) -> Steps:
        check_is_fitted(self)
        if self.symbols_ is None:
            sequences = observations.numeric_sequences(X, lengths)
            training = self.column_names_, self.n_features_in_
            return self._states.emission.steps(observations.in_training_order(sequences, *training))
        sequences = observations.symbol_sequences(X, lengths)
        steps = self._states.emission.steps(observations.one_hot(sequences, self.symbols_))
        if len(steps.columns) and (steps.columns == len(self.symbols_)).all():
            warn(
                f"Training had none of the symbols of X, such as "
                f"{sequences.values.dropna().tolist()[0]!r}. It had {self.symbols_.tolist()[0]!r}."
            )
        return steps

    def score(self, X: Any, lengths: Any = None) -> float:
        """The total log probability of new sequences.

        Each step's probability given those before it is averaged over the draws. That allows for
        states and symbols that training did not have.
        """
        steps = self._steps(X, lengths)
        return float(self._states.log_probability(steps))

    def predict_proba(self, X: Any, lengths: Any = None, *, allow_new: bool = False) -> np.ndarray:
        """Steps × states, given the whole of each sequence.

        With ``allow_new``, a last column holds the probability of a state that training lacked.
        """
        steps = self._steps(X, lengths)
        return self._states.probabilities(steps, allow_new=flag("allow_new", allow_new))

    def predict(self, X: Any, lengths: Any = None, *, allow_new: bool = False) -> np.ndarray:
        """Each step's most probable state. With ``allow_new``, a new one is −1."""
        best = self.predict_proba(X, lengths, allow_new=allow_new).argmax(1)
        return np.where(best < self.n_states_, best, -1)

    def forecast(
        self, num_steps: int, X: Any = None, *, level: float = 0.9, random_state: Any = 0
    ) -> pd.DataFrame:
        """The steps that follow the sequence ``X`` or, by default, the last one of training.

        Returns:
            A line for each ``step`` and ``feature``, with its ``mean``, and a central interval from
            ``lower`` to ``upper`` that rests on 10,000 simulations. For symbols, a line for each
            ``step`` and ``symbol``, with its ``probability``.
        """
        check_is_fitted(self)
        num_steps = whole_number("num_steps", num_steps, minimum=1, maximum=_MOST_AHEAD)
        tail, rng = (
            (1 - probability("level", level)) / 2,
            np.random.default_rng(seed_from(random_state)),
        )
        steps = None if X is None else self._steps(X, None)
        if steps is not None and steps.starts.sum() > 1:
            raise ValueError("A forecast follows one sequence, but X holds several.")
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


def _of_known_symbols(probabilities: np.ndarray) -> np.ndarray:
    return probabilities[:, :-1] / probabilities[:, :-1].sum(1, keepdims=True)
