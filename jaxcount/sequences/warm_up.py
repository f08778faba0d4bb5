"""Moves that find the states sooner than Gibbs sweeps do. They are not exact, so warm-up has them.

A sweep seldom makes a state that the prior does not propose, so `with_births` adds some. It merges
two copies of a state only by a random walk, which takes longer the more time steps there are, so
`with_merges` joins them at once.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import entr

from jaxcount.counts.padding import pad
from jaxcount.runtime.threads import raise_if_stopped
from jaxcount.sequences.emissions import Emission
from jaxcount.sequences.finite_models import FiniteModel, Tallies
from jaxcount.sequences.loops.hidden_paths import (
    NO_STATE,
    TimeSteps,
    fill_completed_tallies,
    fill_tallies,
)
from jaxcount.sequences.loops.sticky_parameters import LEAST_WEIGHT, STICKINESS
from jaxcount.sequences.sticky_gibbs import Parameters, StickyState

HostState = StickyState[np.ndarray]

_BIRTHS = 4  # by splits, and as many again from windows
_LAGS = (-1, 0, 0, 1)  # A split goes by the step before, by the step itself or by the step after.
_LONGEST_WINDOW = 32
_MANY_STATES = 64
_SELDOM = 0.25  # as a multiple of the share of all time steps that have a feature
_MOST_FAILED_MERGES = 3  # in a row
_SHARE_OF_PENALTY = 0.5


def in_use(state: HostState) -> tuple[np.ndarray, Tallies]:
    """The atoms that a state's path visits, and their tallies."""
    draw = state.draw
    is_used = state.counts.any(0)
    with_first_state_row = np.append(is_used, True)
    tallies = Tallies(
        counts=state.counts[np.ix_(with_first_state_row, is_used)],
        sums=state.sums[is_used],
        weights=draw.weights[is_used],
        spare=float(max(draw.weights[~is_used].sum(), LEAST_WEIGHT)),
        stickiness=float(draw.scalars[STICKINESS]),
        hyper=draw.hyper,
    )
    return np.flatnonzero(is_used), tallies


def grown(state: HostState, num_atoms: int) -> HostState:
    """The same state with more atoms. The next sweep draws their weights."""
    old_size = len(state.sums)
    counts = np.zeros((num_atoms + 1, num_atoms))
    counts[:old_size, :old_size] = state.counts[:-1]
    counts[-1, :old_size] = state.counts[-1]
    draw = state.draw._replace(weights=pad(state.draw.weights, num_atoms, LEAST_WEIGHT))
    return state._replace(draw=draw, counts=counts, sums=pad(state.sums, num_atoms))


def _path_of(state: HostState, time_steps: TimeSteps) -> np.ndarray:
    """A copy of the path, without its padding."""
    return state.path[: len(time_steps.observed)].copy()


def _tallied(
    time_steps: TimeSteps, path: np.ndarray, num_atoms: int, emission: Emission
) -> tuple[np.ndarray, np.ndarray]:
    """The transition counts and the sums of a path."""
    num_statistics = emission.num_statistics(time_steps)
    counts = np.empty((num_atoms + 1, num_atoms))
    sums = np.empty((num_atoms, num_statistics))
    indices = np.empty(num_statistics, np.int64)
    coefficients = np.empty(num_statistics)
    fill_tallies(time_steps, path, num_atoms, indices, coefficients, counts.ravel(), sums.ravel())
    return counts, sums


def _pooling_gain(*parts: np.ndarray) -> np.ndarray:
    """How much more n ln n is for the sum of these counts than for each alone.

    A multinomial's largest log likelihood is a sum of such terms.
    """
    return sum(map(entr, parts), -entr(sum(parts)))


# Missing values.


def _filled_forward(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Time steps × features, with each missing value taken from the last step that has it.

    With any constant in their place, splits would divide the steps by what they lack.
    """
    return pd.DataFrame(np.where(is_missing, np.nan, values)).ffill().bfill().to_numpy()


def _donors(state: HostState, time_steps: TimeSteps, emission: Emission) -> np.ndarray:
    """For each time step, the state from which to draw its missing measurements.

    A state that seldom sees a feature invents its values, and those would keep it from merging
    with the state that it copies. So its steps draw from the likeliest state that sees them all.
    """
    path = _path_of(state, time_steps)
    observed_states = path[time_steps.observed > 0]
    is_present = 1 - time_steps.missing.reshape(-1, emission.num_features)
    num_atoms = len(state.sums)
    num_seen = np.array([np.bincount(observed_states, has, num_atoms) for has in is_present.T]).T
    sizes = state.sums[:, 0]
    is_informed = (num_seen > _SELDOM * sizes[:, None] * is_present.mean(0)).all(1)
    informed = np.flatnonzero(is_informed)
    if not len(informed) or is_informed[observed_states].all():
        return path

    # A model whose rows of transitions are all alike is a mixture, which ignores the order.
    shares = sizes[informed] / sizes[informed].sum()
    moments = emission.moments(state.sums[informed], state.draw.hyper)
    mixture = FiniteModel(np.tile(shares, (len(shares) + 1, 1)), moments, emission.natural(moments))
    probabilities = np.zeros((len(path), len(informed)))
    mixture.add_posterior(time_steps, np.arange(len(informed)), probabilities)
    likeliest = informed[probabilities.argmax(1)]
    return np.where(is_informed[path], path, likeliest).astype(np.int32)


def _completed(
    rng: np.random.Generator, state: HostState, time_steps: TimeSteps, emission: Emission
) -> TimeSteps:
    """The time steps with their missing measurements drawn."""
    if not len(time_steps.missing):
        return time_steps
    natural = emission.natural(emission.moments(state.sums, state.draw.hyper))
    num_statistics = natural.shape[1]
    values = np.empty_like(time_steps.values)
    fill_completed_tallies(
        seed=rng.integers(2**64, size=1, dtype=np.uint64),
        path=_donors(state, time_steps, emission),
        natural=natural.ravel(),
        **time_steps._asdict(),
        completed=values,
        # The tallies are not wanted here.
        counts=np.empty(state.counts.size),
        sums=np.empty(natural.size),
        indices=np.empty(num_statistics, np.int64),
        coefficients=np.empty(num_statistics),
    )
    return time_steps._replace(values=values)


# Splits and births.


def _projected(rng: np.random.Generator, time_steps: TimeSteps, emission: Emission) -> np.ndarray:
    """Each time step's values along one random direction."""
    num_features = emission.num_features
    num_statistics = emission.num_statistics(time_steps)
    arrays = (time_steps.values, time_steps.columns, time_steps.indptr)
    matrix = sparse.csr_array(arrays, (len(time_steps.observed), num_statistics))
    direction = rng.standard_normal(num_features)
    if time_steps.columns.max(initial=0) < num_features:
        return matrix @ pad(direction, num_statistics)

    # These are counts, with further columns that mark those that are missing.
    is_missing = (matrix[:, num_features:-1].toarray() > 0) | (time_steps.observed[:, None] == 0)
    values = _filled_forward(matrix[:, :num_features].toarray(), is_missing)
    return time_steps.observed * (values @ direction)


def _random_half(
    rng: np.random.Generator, path: np.ndarray, time_steps: TimeSteps, emission: Emission, lag: int
) -> np.ndarray:
    """Half the time steps of a random state, chosen by the values that lie ``lag`` steps later."""
    members = np.flatnonzero(path == path[rng.integers(len(path))])
    lagged = (members + lag).clip(0, len(path) - 1)
    positions = _projected(rng, time_steps, emission)[lagged]
    return members[positions > np.median(positions)]


def _with_clear_splits(
    rng: np.random.Generator,
    path: np.ndarray,
    time_steps: TimeSteps,
    emission: Emission,
    *,
    hyper: np.ndarray,
    vacant: np.ndarray,
) -> np.ndarray:
    """Halve every state along a random direction, and keep the splits that pay for themselves.

    The upper halves of the best splits move to the ``vacant`` atoms.
    """
    num_states = int(path.max()) + 1
    positions = _projected(rng, time_steps, emission)
    means = np.bincount(path, positions) / np.bincount(path, time_steps.observed).clip(1)
    is_upper = positions > means[path]
    halves = (2 * path + is_upper).astype(np.int32)
    counts, sums = _tallied(time_steps, halves, 2 * num_states, emission)
    apart = emission.log_marginals(sums, hyper).sum(1).reshape(num_states, 2).sum(1)
    together = emission.log_marginals(sums[::2] + sums[1::2], hyper).sum(1)

    # The cost is that of saying, at each step into or within the state, which half comes next.
    states = np.arange(num_states)
    within = counts[:-1].reshape(num_states, 2, num_states, 2)[states, :, states]
    entering = counts.sum(0).reshape(num_states, 2) - within.sum(1)
    cost = _pooling_gain(within[..., 0], within[..., 1]).sum(1) + _pooling_gain(*entering.T)
    gains = apart - together - cost

    num_splits = min(len(vacant), int(np.count_nonzero(gains > 0)))
    upper_atoms = states.astype(np.int32)
    upper_atoms[np.argsort(-gains)[:num_splits]] = vacant[:num_splits]
    return np.where(is_upper, upper_atoms[path], path)


def _window_sums(
    rng: np.random.Generator, time_steps: TimeSteps, num_windows: int, emission: Emission
) -> np.ndarray:
    """The statistics of short runs of steps, which start at random and may cut each other short."""
    path = np.full(len(time_steps.observed), NO_STATE, np.int32)
    for window, start in enumerate(rng.choice(np.flatnonzero(time_steps.observed), num_windows)):
        length = round(_LONGEST_WINDOW ** rng.random())
        path[start : start + length] = window
    _, sums = _tallied(time_steps, path, num_windows, emission)
    return sums


def first_state(
    rng: np.random.Generator,
    time_steps: TimeSteps,
    emission: Emission,
    *,
    num_states: int,
    num_atoms: int,
    stickiness: float,
    padded_length: int,
) -> HostState:
    """A chain's start. Its states come from splitting the time steps by value, again and again."""
    if len(time_steps.missing):
        shape = (-1, emission.num_features)
        filled = _filled_forward(
            time_steps.values.reshape(shape), time_steps.missing.reshape(shape)
        )
        time_steps = time_steps._replace(values=filled.ravel())
    path = np.zeros(len(time_steps.observed), np.int32)
    for new_state in range(1, num_states):
        path[_random_half(rng, path, time_steps, emission, lag=0)] = new_state
    counts, sums = _tallied(time_steps, path, num_atoms, emission)
    draw = Parameters(
        scalars=np.array([1.0, 1.0, stickiness]),
        weights=pad(np.ones(num_states), num_atoms, LEAST_WEIGHT),
        hyper=emission.first_hyper,
    )
    return StickyState(draw, pad(path, padded_length, NO_STATE), counts, sums)


def with_births(
    rng: np.random.Generator, state: HostState, time_steps: TimeSteps, emission: Emission
) -> HostState:
    """Split a few states, and give a few vacant atoms the statistics of short windows.

    Only the tallies change. The next sweep draws a path from them, and so keeps the useful states.
    """
    num_atoms = len(state.sums)
    used, _ = in_use(state)
    vacant = np.setdiff1d(np.arange(num_atoms), used)
    num_births = min(_BIRTHS, len(vacant) // 4)
    if not num_births:
        return state
    for_splits = vacant[:num_births]
    for_windows = vacant[-num_births:]
    time_steps = _completed(rng, state, time_steps, emission)

    path = _path_of(state, time_steps)
    if len(used) > _MANY_STATES:
        # A few random splits would seldom hit the one state in a hundred that needs it.
        others = vacant[num_births:-num_births]
        hyper = state.draw.hyper
        path = _with_clear_splits(rng, path, time_steps, emission, hyper=hyper, vacant=others)
    for atom in for_splits:
        path[_random_half(rng, path, time_steps, emission, lag=rng.choice(_LAGS))] = atom
    counts, sums = _tallied(time_steps, path, num_atoms, emission)

    # A window's atom gets a transition from and to every state, and as many to itself.
    sums[for_windows] = _window_sums(rng, time_steps, num_births, emission)
    counts[np.ix_(used, for_windows)] = 1
    counts[np.ix_(for_windows, used)] = 1
    counts[for_windows, for_windows] = len(used)
    return state._replace(counts=counts, sums=sums)


# Merges.


def _merit(tallies: Tallies, time_steps: TimeSteps, emission: Emission) -> float:
    """The log likelihood with the path summed out, less a share of what the parameters cost.

    With all of that cost, this is Cheeseman and Stutz's (1996) bound on the marginal likelihood,
    which favours too few states where they overlap.
    """
    raise_if_stopped()
    model = FiniteModel.of(tallies, emission)
    # The cost is how much likelier the path and values are at the means than under the prior.
    at_means = (tallies.counts * np.log(model.transitions)).sum()
    at_means += (tallies.sums * model.natural[:, : tallies.sums.shape[1]]).sum()
    penalty = at_means - tallies.log_joint(emission)
    return model.log_likelihood(time_steps) - _SHARE_OF_PENALTY * penalty


def _merge_gains(tallies: Tallies, emission: Emission, state: int) -> np.ndarray:
    """About how much the path's log joint would rise if this state joined each other one."""
    alone = emission.log_marginals(tallies.sums, tallies.hyper).sum(1)
    joined = emission.log_marginals(tallies.sums + tallies.sums[state], tallies.hyper).sum(1)
    gains = joined - alone - alone[state]

    # The transitions' largest log likelihood is Σ n ln n over their cells, less that over their row
    # sums. A merge pools two row sums, the cells to and from each third state, and four cells.
    counts = tallies.counts[:-1]
    states = np.arange(len(counts))
    is_third = (states != state) & (states != states[:, None])
    leaving = _pooling_gain(counts[state], counts).sum(1, where=is_third)
    entering = _pooling_gain(counts[:, state], counts.T).sum(1, where=is_third)
    gains -= _pooling_gain(counts[state].sum(), counts.sum(1))
    gains += leaving + entering
    gains += _pooling_gain(counts[state, state], counts[state], counts[:, state], counts.diagonal())
    return np.where(states == state, -np.inf, gains)


def _merged(
    tallies: Tallies, time_steps: TimeSteps, emission: Emission
) -> tuple[Tallies, np.ndarray]:
    """Merge the most promising pairs of states for as long as that raises `_merit`.

    It returns the new tallies, and the new number of each old state.
    """
    labels = np.arange(len(tallies.weights))
    best_merit = _merit(tallies, time_steps, emission)
    gains = np.array([_merge_gains(tallies, emission, state) for state in range(len(labels))])
    num_failures = 0
    while num_failures < _MOST_FAILED_MERGES and gains.max() > -np.inf:
        num_states = len(gains)
        kept, lost = sorted(divmod(int(gains.argmax()), num_states))
        new_numbers = np.insert(np.arange(num_states - 1), lost, kept)
        candidate = tallies.relabelled(new_numbers, num_states - 1)
        merit = _merit(candidate, time_steps, emission)
        if merit > best_merit:
            tallies = candidate
            best_merit = merit
            labels = new_numbers[labels]
            gains = np.delete(np.delete(gains, lost, 0), lost, 1)
            gains[kept] = gains[:, kept] = _merge_gains(tallies, emission, kept)
            num_failures = 0
        else:
            gains[kept, lost] = gains[lost, kept] = -np.inf
            num_failures += 1
    return tallies, labels


def with_merges(
    rng: np.random.Generator, state: HostState, time_steps: TimeSteps, emission: Emission
) -> HostState:
    """The state after any merges that pay, with its states in the first atoms."""
    num_atoms = len(state.sums)
    if len(time_steps.missing):
        completed = _completed(rng, state, time_steps, emission)
        _, sums = _tallied(completed, _path_of(state, time_steps), num_atoms, emission)
        state = state._replace(sums=sums)
    used, tallies = in_use(state)
    tallies, labels = _merged(tallies, time_steps, emission)

    by_atom = tallies.relabelled(np.arange(len(tallies.weights)), num_atoms)
    new_atoms = np.zeros(num_atoms, np.int32)
    new_atoms[used] = labels
    draw = state.draw._replace(weights=by_atom.weights.clip(LEAST_WEIGHT))
    return StickyState(draw, new_atoms[state.path], by_atom.counts, by_atom.sums)
