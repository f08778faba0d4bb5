"""Moves that find the states sooner than Gibbs sweeps do. They are not exact, so warm-up has them.

A sweep seldom makes a state that the prior does not propose. It merges two copies of a state
only by a random walk, which takes longer the more steps there are.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import entr

from jaxcount.counts.padding import pad
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import raise_if_stopped
from jaxcount.sequences.emissions import Emission
from jaxcount.sequences.finite_models import FiniteModel, Tallies
from jaxcount.sequences.loops.hidden_paths import Steps, fill_completed_tallies, fill_tallies
from jaxcount.sequences.loops.sticky_parameters import LEAST_WEIGHT
from jaxcount.sequences.sticky_gibbs import Parameters, StickyState

_LONGEST_WINDOW = 32
_BIRTHS = 4  # of each kind
_MANY_STATES = 64
_SELDOM = 0.25  # of the share of all steps that have a feature
_FAILED_MERGES = 3
_SHARE_OF_PENALTY = 0.5


def in_use(state: Any) -> tuple[np.ndarray, Tallies]:
    """The atoms that a state's path visits, and their tallies."""
    draw = state.draw
    used = state.counts.any(0)
    counts = state.counts[np.ix_(np.append(used, True), used)]
    spare = max(draw.weights[~used].sum(), LEAST_WEIGHT)
    parts = counts, state.sums[used], draw.weights[used], float(spare), float(draw.scalars[2])
    return np.flatnonzero(used), Tallies(*parts, draw.hyper)


def _tallied(steps: Steps, path: np.ndarray, size: int, emission: Emission) -> list[np.ndarray]:
    """The transition counts and the sums of a path."""
    width = emission.num_statistics(steps)
    results = [np.empty((size + 1, size)), np.empty((size, width))]
    scratch = np.empty(width, np.int64), np.empty(width)
    fill_tallies(steps, path, size, *scratch, *map(np.ravel, results))
    return results


def _carried_on(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Steps × features, with each missing value taken from the last step that has it.

    With any constant in their place, splits would part the steps by what they lack.
    """
    return pd.DataFrame(np.where(is_missing, np.nan, values)).ffill().bfill().to_numpy()


def _donors(state: Any, steps: Steps, emission: Emission) -> np.ndarray:
    """For each step, the state from which to draw its missing measurements.

    A state that seldom sees a feature invents its values, and those would keep it from merging
    with the state that it copies. So its steps draw from the likeliest state that sees them all.
    """
    path = state.path[: len(steps.observed)].copy()
    is_present = 1 - steps.missing.reshape(-1, emission.base.shape[-1])
    members = path[steps.observed > 0]
    seen = np.array([np.bincount(members, x, len(state.sums)) for x in is_present.T]).T
    is_informed = (seen > _SELDOM * state.sums[:, :1] * is_present.mean(0)).all(1)
    informed = np.flatnonzero(is_informed)
    if len(informed) and not is_informed[members].all():
        moments = emission.moments(state.sums[informed], state.draw.hyper)
        shares = state.sums[informed, 0] / state.sums[informed, 0].sum()
        mixture = FiniteModel(
            np.tile(shares, (len(shares) + 1, 1)), moments, emission.natural(moments)
        )
        chances = np.zeros((len(path), len(informed)))
        mixture.add_posterior(steps, np.arange(len(informed)), chances)
        path = np.where(is_informed[path], path, informed[chances.argmax(1)]).astype(np.int32)
    return path


def _completed(rng: np.random.Generator, state: Any, steps: Steps, emission: Emission) -> Steps:
    """The steps with their missing measurements drawn."""
    if not len(steps.missing):
        return steps
    natural = emission.natural(emission.moments(state.sums, state.draw.hyper))
    width = natural.shape[1]
    values = np.empty_like(steps.values)
    seed = rng.integers(2**64, size=1, dtype=np.uint64)
    path = _donors(state, steps, emission)
    unused = np.empty(state.counts.size), np.empty(natural.size)
    scratch = np.empty(width, np.int64), np.empty(width)
    fill_completed_tallies(seed, path, natural.ravel(), *steps, *unused, values, *scratch)
    return steps._replace(values=values)


def _window_sums(
    rng: np.random.Generator, steps: Steps, size: int, emission: Emission
) -> np.ndarray:
    """The statistics of short runs of steps, which start at random and may cut each other short."""
    path = np.full(len(steps.observed), -1, np.int32)
    for state, first in enumerate(rng.choice(np.flatnonzero(steps.observed), size)):
        path[first : first + round(_LONGEST_WINDOW ** rng.random())] = state
    return _tallied(steps, path, size, emission)[1]


def _projected(rng: np.random.Generator, steps: Steps, emission: Emission) -> np.ndarray:
    """Each step's values along a random direction."""
    shape = len(steps.observed), emission.num_statistics(steps)
    values = sparse.csr_array((steps.values, steps.columns, steps.edges), shape)
    size = emission.base.shape[-1]
    direction = rng.standard_normal(size)
    if steps.columns.max(initial=0) < size:
        return values @ pad(direction, shape[1])
    # The further columns of counts mark those that are missing.
    is_missing = (values[:, size:-1].toarray() > 0) | (steps.observed[:, None] == 0)
    return steps.observed * (_carried_on(values[:, :size].toarray(), is_missing) @ direction)


def _split(
    rng: np.random.Generator, path: np.ndarray, steps: Steps, emission: Emission, lag: int
) -> np.ndarray:
    """Some steps of a random state, chosen by the values that lie ``lag`` steps later."""
    members = np.flatnonzero(path == path[rng.integers(len(path))])
    chosen = (members + lag).clip(0, len(path) - 1)
    keys = _projected(rng, steps, emission)[chosen]
    return members[keys > np.median(keys)]


def _with_clear_splits(
    rng: np.random.Generator,
    path: np.ndarray,
    steps: Steps,
    emission: Emission,
    hyper: np.ndarray,
    spare: np.ndarray,
) -> np.ndarray:
    """Halve every state along a random direction, and keep the splits that pay for themselves."""
    size = int(path.max()) + 1
    keys = _projected(rng, steps, emission)
    means = np.bincount(path, keys) / np.bincount(path, steps.observed).clip(1)
    is_upper = keys > means[path]
    counts, sums = _tallied(steps, (2 * path + is_upper).astype(np.int32), 2 * size, emission)
    apart = emission.log_marginals(sums, hyper).sum(1).reshape(size, 2).sum(1)
    together = emission.log_marginals(sums[::2] + sums[1::2], hyper).sum(1)

    # The cost is that of saying, at each step in the state, which half comes next.
    states = np.arange(size)
    within = counts[:-1].reshape(size, 2, size, 2)[states, :, states]
    entering = counts.sum(0).reshape(size, 2) - within.sum(1)
    cost = _pooling_gain(within[..., 0], within[..., 1]).sum(1) + _pooling_gain(*entering.T)
    gains = apart - together - cost
    chosen = np.argsort(-gains)[: min(len(spare), np.count_nonzero(gains > 0))]
    uppers = states.astype(np.int32)
    uppers[chosen] = spare[: len(chosen)]
    return np.where(is_upper, uppers[path], path)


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
    if len(steps.missing):
        tables = (x.reshape(-1, emission.base.shape[-1]) for x in (steps.values, steps.missing))
        steps = steps._replace(values=_carried_on(*tables).ravel())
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
    size = min(_BIRTHS, len(spare) // 4)
    path = state.path[: len(steps.observed)].copy()
    if not size:
        return state
    steps = _completed(rng, state, steps, emission)
    if len(atoms) > _MANY_STATES:
        # A few random splits would seldom hit the one state in a hundred that needs it.
        path = _with_clear_splits(rng, path, steps, emission, state.draw.hyper, spare[size:-size])
    for atom in spare[:size]:
        path[_split(rng, path, steps, emission, rng.choice([-1, 0, 0, 1]))] = atom
    born = spare[-size:]
    (counts, sums) = _tallied(steps, path, len(state.sums), emission)
    sums[born] = _window_sums(rng, steps, len(born), emission)
    counts[np.ix_(atoms, born)] = counts[np.ix_(born, atoms)] = 1
    counts[born, born] = len(atoms)
    return state._replace(counts=counts, sums=sums)


def grown(state: Any, num_atoms: int) -> Any:
    """The same state with more atoms. The next sweep draws their weights."""
    added = num_atoms - len(state.sums)
    counts = np.insert(np.pad(state.counts, [(0, 0), (0, added)]), [-1] * added, 0, axis=0)
    draw = state.draw._replace(weights=pad(state.draw.weights, num_atoms, LEAST_WEIGHT))
    return state._replace(draw=draw, counts=counts, sums=pad(state.sums, num_atoms))


def _merit(tallies: Tallies, steps: Steps, emission: Emission) -> float:
    """The log likelihood with the path summed out, less a share of what the parameters cost.

    With all of that cost, this is Cheeseman and Stutz's (1996) bound on the marginal likelihood,
    which favours too few states where they overlap.
    """
    raise_if_stopped()
    model = FiniteModel.of(tallies, emission)
    at_means = (tallies.counts * np.log(model.transitions)).sum()
    at_means += (tallies.sums * model.natural[:, : tallies.sums.shape[1]]).sum()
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
    counts = tallies.counts[:-1]
    states = np.arange(len(own))
    outside = (states != state) & (states != states[:, None])
    gains = joined - own - own[state] - _pooling_gain(counts[state].sum(), counts.sum(1))
    gains += sum(_pooling_gain(x[state], x).sum(1, where=outside) for x in (counts, counts.T))
    gains += _pooling_gain(counts[state, state], counts[state], counts[:, state], counts.diagonal())
    return np.where(states == state, -np.inf, gains)


def with_merges(rng: np.random.Generator, state: Any, steps: Steps, emission: Emission) -> Any:
    """Merge the most probable pairs of states for as long as that raises `_merit`."""
    if len(steps.missing):
        completed = _completed(rng, state, steps, emission)
        path = state.path[: len(steps.observed)].copy()
        state = state._replace(sums=_tallied(completed, path, len(state.sums), emission)[1])
    atoms, tallies = in_use(state)
    size = len(atoms)
    best = _merit(tallies, steps, emission)
    failures = 0
    gains = np.array([_merge_gains(tallies, emission, k) for k in range(size)])
    labels = np.arange(size)
    while failures < _FAILED_MERGES and gains.max() > -np.inf:
        kept, lost = sorted(divmod(int(gains.argmax()), len(gains)))
        mapping = np.insert(np.arange(len(gains) - 1), lost, kept)
        merged = tallies.relabelled(mapping, len(gains) - 1)
        merit = _merit(merged, steps, emission)
        if not merit > best:
            gains[kept, lost] = gains[lost, kept] = -np.inf
            failures += 1
            continue
        tallies = merged
        best = merit
        labels = mapping[labels]
        failures = 0
        gains = np.delete(np.delete(gains, lost, 0), lost, 1)
        gains[kept] = gains[:, kept] = _merge_gains(tallies, emission, kept)
    num_atoms = len(state.sums)
    whole = tallies.relabelled(np.arange(len(gains)), num_atoms)
    places = np.zeros(num_atoms, np.int32)
    places[atoms] = labels
    draw = state.draw._replace(weights=whole.weights.clip(LEAST_WEIGHT))
    return from_numpy(StickyState)(draw, places[state.path], whole.counts, whole.sums)
