"""Moves that find the states sooner than Gibbs sweeps do. They are not exact, so warm-up has them.

A sweep seldom makes a state that the prior does not propose. It merges two copies of a state
only by a random walk, which takes longer the more steps there are.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import entr

from jaxcount.counts.padding import pad
from jaxcount.loops.hidden_paths import Steps, fill_tallies
from jaxcount.loops.sticky_parameters import LEAST_WEIGHT
from jaxcount.numerics.pytrees import from_numpy
from jaxcount.numerics.threads import raise_if_stopped
from jaxcount.sequences.emissions import Emission
from jaxcount.sequences.finite_models import FiniteModel, Tallies
from jaxcount.sequences.sticky_gibbs import Parameters, StickyState

_LONGEST_WINDOW = 32
_BIRTHS = 4  # of each kind
_FAILED_MERGES = 3
_SHARE_OF_PENALTY = 0.5


def in_use(state: Any) -> tuple[np.ndarray, Tallies]:
    """The atoms that a state's path visits, and their tallies."""
    draw, used = state.draw, state.counts.any(0)
    counts = state.counts[np.ix_(np.append(used, True), used)]
    spare = max(draw.weights[~used].sum(), LEAST_WEIGHT)
    parts = counts, state.sums[used], draw.weights[used], float(spare), float(draw.scalars[2])
    return np.flatnonzero(used), Tallies(*parts, draw.hyper)


def _tallied(steps: Steps, path: np.ndarray, size: int, emission: Emission) -> list[np.ndarray]:
    """The transition counts and the sums of a path."""
    results = [np.empty((size + 1, size)), np.empty((size, width := emission.num_statistics))]
    scratch = np.empty(width, np.int64), np.empty(width)
    fill_tallies(steps, path, size, *scratch, *map(np.ravel, results))
    return results


def _window_sums(
    rng: np.random.Generator, steps: Steps, size: int, emission: Emission
) -> np.ndarray:
    """The statistics of short runs of steps, which start at random and may cut each other short."""
    path = np.full(len(steps.observed), -1, np.int32)
    for state, first in enumerate(rng.choice(np.flatnonzero(steps.observed), size)):
        path[first : first + round(_LONGEST_WINDOW ** rng.random())] = state
    return _tallied(steps, path, size, emission)[1]


def _split(
    rng: np.random.Generator, path: np.ndarray, steps: Steps, emission: Emission, lag: int
) -> np.ndarray:
    """Some steps of a random state, chosen by the values that lie ``lag`` steps later."""
    members = np.flatnonzero(path == path[rng.integers(len(path))])
    chosen = (members + lag).clip(0, len(path) - 1)
    shape = len(path), emission.base.shape[-1]
    values = sparse.csr_array((steps.values, steps.columns, steps.edges), shape)
    keys = (values @ rng.standard_normal(shape[1]))[chosen]
    return members[keys > np.median(keys)]


def first_state(
    rng: np.random.Generator,
    steps: Steps,
    emission: Emission,
    *,
    num_states: int,
    num_atoms: int,
    stickiness: float,
    padded_length: int,
) -> StickyState:
    """The states come from splitting the steps by their values, again and again."""
    path = np.zeros(len(steps.observed), np.int32)
    for state in range(1, num_states):
        path[_split(rng, path, steps, emission, 0)] = state
    counts, sums = _tallied(steps, path, num_atoms, emission)
    weights = pad(np.ones(num_states), num_atoms, LEAST_WEIGHT)
    scalars = np.array([1.0, 1.0, stickiness])
    draw = from_numpy(Parameters)(scalars, weights, emission.first_hyper)
    return from_numpy(StickyState)(draw, pad(path, padded_length, -1), counts, sums)


def with_births(rng: np.random.Generator, state: Any, steps: Steps, emission: Emission) -> Any:
    """Split a few states, and give a few spare atoms the tallies of windows.

    Each of those gets a transition from and to every state.
    """
    atoms, _ = in_use(state)
    spare = np.setdiff1d(np.arange(len(state.sums)), atoms)
    size, path = min(_BIRTHS, len(spare) // 4), state.path[: len(steps.observed)].copy()
    if not size:
        return state
    for atom in spare[:size]:
        path[_split(rng, path, steps, emission, rng.choice([-1, 0, 0, 1]))] = atom
    born, (counts, sums) = spare[-size:], _tallied(steps, path, len(state.sums), emission)
    sums[born] = _window_sums(rng, steps, len(born), emission)
    counts[np.ix_(atoms, born)] = counts[np.ix_(born, atoms)] = 1
    counts[born, born] = len(atoms)
    return state._replace(counts=counts, sums=sums)


def _merit(tallies: Tallies, steps: Steps, emission: Emission) -> float:
    """The log likelihood with the path summed out, less a share of what the parameters cost.

    With all of that cost, this is Cheeseman and Stutz's (1996) bound on the marginal likelihood,
    which favours too few states where they overlap.
    """
    raise_if_stopped()
    model = FiniteModel.of(tallies, emission)
    at_means = (tallies.counts * np.log(model.transitions)).sum()
    at_means += (tallies.sums * model.natural).sum()
    penalty = at_means - tallies.log_joint(emission)
    return model.filtered(steps)[0].sum() - _SHARE_OF_PENALTY * penalty


def _pooling_gain(*parts: np.ndarray) -> np.ndarray:
    """How much more n ln n is for the sum of these counts than for each alone."""
    return sum(map(entr, parts), -entr(sum(parts)))


def _merge_gains(tallies: Tallies, emission: Emission, state: int) -> np.ndarray:
    """About how much the path's log joint would rise if this state joined each other one."""
    own, joined = (
        emission.log_marginals(sums, tallies.hyper).sum(1)
        for sums in (tallies.sums, tallies.sums + tallies.sums[state])
    )
    counts, states = tallies.counts[:-1], np.arange(len(own))
    outside = (states != state) & (states != states[:, None])
    gains = joined - own - own[state] - _pooling_gain(counts[state].sum(), counts.sum(1))
    gains += sum(_pooling_gain(x[state], x).sum(1, where=outside) for x in (counts, counts.T))
    gains += _pooling_gain(counts[state, state], counts[state], counts[:, state], counts.diagonal())
    return np.where(states == state, -np.inf, gains)


def with_merges(state: Any, steps: Steps, emission: Emission) -> Any:
    """Merge the most probable pairs of states for as long as that raises `_merit`."""
    atoms, tallies = in_use(state)
    size, best, failures = len(atoms), _merit(tallies, steps, emission), 0
    gains = np.array([_merge_gains(tallies, emission, k) for k in range(size)])
    labels = np.arange(size)
    while failures < _FAILED_MERGES and gains.max() > -np.inf:
        kept, lost = sorted(divmod(int(gains.argmax()), len(gains)))
        mapping = np.insert(np.arange(len(gains) - 1), lost, kept)
        merged = tallies.relabelled(mapping, len(gains) - 1)
        if not (merit := _merit(merged, steps, emission)) > best:
            gains[kept, lost] = gains[lost, kept] = -np.inf
            failures += 1
            continue
        tallies, best, labels, failures = merged, merit, mapping[labels], 0
        gains = np.delete(np.delete(gains, lost, 0), lost, 1)
        gains[kept] = gains[:, kept] = _merge_gains(tallies, emission, kept)
    num_atoms = len(state.sums)
    whole, places = (
        tallies.relabelled(np.arange(len(gains)), num_atoms),
        np.zeros(num_atoms, np.int32),
    )
    places[atoms] = labels
    draw = state.draw._replace(weights=whole.weights.clip(LEAST_WEIGHT))
    return from_numpy(StickyState)(draw, places[state.path], whole.counts, whole.sums)
