"""Filtering, smoothing and drawing the path of a hidden Markov model.

A time step's log likelihood in a state is the inner product of the step's *statistics* with the
state's *natural parameters*. The statistics are 1, the step's values and, for Gaussians, their
products in pairs.

So the prediction and the likelihood are both a sparse vector times a matrix whose columns are the
states. `_list_statistics` and `_list_positive` make such a vector, and `_multiply` does the rest.

The *filter* of a time step is the distribution of its state, given the values up to that step.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import branch, draw_log_gamma, uniform
from jaxcount.numerics.loops.special_functions import exp, log, maximum, total
from jaxcount.runtime.compiling import helper, loop, separate, signed
from jaxcount.runtime.vectors import WIDTH, full, lane, lane_sum, load, store, where
from jaxcount.sequences.loops.missing_measurements import draw_gaps, gaps_of, integrate_gaps

NEGLIGIBLE = 1e-100
"""The floor of a transition's probability, and the level below which a state is dropped.

So the filter never loses every state, and never meets a subnormal number, which is slow.
"""

IMPOSSIBLE = -1e300
"""The log likelihood in the padding after the last state."""

ROWS_AT_ONCE = 4
"""`_multiply` takes this many rows of its matrix in each pass."""

NO_STATE = -1

_LOG_UNLIKELY = 2 * float(np.log(NEGLIGIBLE))
"""A state whose log likelihood is this far below the best one's would be dropped in any case."""

_LOG_HOPELESS = -300.0
"""A transition whose log weight is this far below its row's largest is negligible."""


class TimeSteps(NamedTuple):
    """The time steps of all sequences, with their values in CSR form.

    The last two arrays are for Gaussians, whose observed steps list every feature. Each has an
    element for each value, or is empty where it does not apply.
    """

    indptr: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    observed: np.ndarray  # whether each step has any values
    starts: np.ndarray  # whether each step is the first of its sequence
    has_pairs: np.ndarray  # one flag: whether the products in pairs are statistics
    rounding: np.ndarray  # the variance of the rounding error, which adds to the value's square
    missing: np.ndarray  # whether the value is missing, in which case it is stored as 0


class PackedModel(NamedTuple):
    """The loop's form of a `FiniteModel`, with scratch space.

    The matrices are flat, and their rows are padded from ``num_states`` to ``width``, which makes
    whole vectors.

    Attributes:
        transitions: from each state, and then one more row for a sequence's first state.
        transposed: the transitions into each state, without that last row.
        natural: the natural parameters, as statistics × states.
        indices, coefficients: scratch space for a sparse vector.
        by_state: scratch space for one row.
    """

    transitions: np.ndarray
    transposed: np.ndarray
    natural: np.ndarray
    num_states: int
    width: int
    indices: np.ndarray
    coefficients: np.ndarray
    by_state: np.ndarray


# A sparse vector times a matrix.


@helper
def _list_statistics(
    time_steps: TimeSteps, t: int, indices: np.ndarray, coefficients: np.ndarray
) -> int:
    """List the non-zero statistics of time step t, and return their number."""
    first_entry = time_steps.indptr[t]
    num_values = time_steps.indptr[t + 1] - first_entry
    indices[0] = 0
    coefficients[0] = 1.0
    for i in range(num_values):
        entry = np.uint64(first_entry + i)
        indices[np.uint64(i + 1)] = time_steps.columns[entry] + 1
        coefficients[np.uint64(i + 1)] = time_steps.values[entry]
    count = 1 + num_values

    # The pairs are a lower triangle, row by row, so each row ends with a square.
    if time_steps.has_pairs[0]:
        for i in range(num_values):
            for j in range(i + 1):
                indices[count] = count
                coefficients[count] = coefficients[i + 1] * coefficients[j + 1]
                count += 1
            if len(time_steps.rounding):
                coefficients[count - 1] += time_steps.rounding[first_entry + i]
    return count


@helper
def _list_positive(model: PackedModel, values: np.ndarray, start: int) -> int:
    """List the positive values in the row that begins at ``start``, and return their number."""
    count = 0
    for state in range(model.num_states):
        # A zero is written too, and then overwritten, which saves a branch.
        value = values[np.uint64(start + state)]
        model.indices[np.uint64(count)] = state
        model.coefficients[np.uint64(count)] = value
        count += value > 0
    return count


@helper
def _listed(model: PackedModel, i: int) -> tuple[int, float]:
    """For an element of the sparse vector, where its row of a matrix starts, and its value."""
    return model.indices[np.uint64(i)] * model.width, model.coefficients[np.uint64(i)]


@helper
def _multiply(
    model: PackedModel, count: int, matrix: np.ndarray, out: np.ndarray, start: int
) -> None:
    """Write the listed vector of ``count`` elements times a matrix, from ``out[start]`` on."""
    # Zeros fill up the last pass.
    for i in range(ROWS_AT_ONCE - 1):
        model.indices[np.uint64(count + i)] = 0
        model.coefficients[np.uint64(count + i)] = 0.0
    for i in range(0, count, ROWS_AT_ONCE):
        row0, x0 = _listed(model, i)
        row1, x1 = _listed(model, i + 1)
        row2, x2 = _listed(model, i + 2)
        row3, x3 = _listed(model, i + 3)
        for k in range(0, model.width, WIDTH):
            value = load(out, start + k) if i else full(0.0)
            value += x0 * load(matrix, row0 + k) + x1 * load(matrix, row1 + k)
            value += x2 * load(matrix, row2 + k) + x3 * load(matrix, row3 + k)
            store(out, start + k, value)


# Filtering and smoothing.


@helper
def _fill_log_emissions(time_steps: TimeSteps, model: PackedModel, t: int) -> None:
    """Put the log likelihood of time step t in each state in ``model.by_state``."""
    count = _list_statistics(time_steps, t, model.indices, model.coefficients)
    _multiply(model, count, model.natural, model.by_state, 0)
    if len(time_steps.missing):
        # The sparse vector has been used, so its arrays can serve the gaps.
        first_entry = time_steps.indptr[t]
        end = time_steps.indptr[t + 1]
        gaps = gaps_of(time_steps.values, time_steps.missing, first_entry, end, model.indices)
        if gaps.num_missing:
            for state in range(model.num_states):
                added = integrate_gaps(gaps, model.natural, state, model.width, model.coefficients)
                model.by_state[state] += added


@helper
def _largest(values: np.ndarray, width: int) -> float:
    by_lane = load(values, 0)
    for k in range(WIDTH, width, WIDTH):
        by_lane = maximum(by_lane, load(values, k))
    largest = lane(by_lane, 0)
    for i in range(1, WIDTH):
        largest = maximum(largest, lane(by_lane, i))
    return largest


@helper
def _filter(
    time_steps: TimeSteps,
    model: PackedModel,
    t: int,
    previous_state: int,
    filters: np.ndarray,
    previous_start: int,
    start: int,
) -> float:
    """Write the filter of time step t, and return the log of its probability given earlier ones.

    The filter goes to ``filters[start:]``. If ``previous_state`` is `NO_STATE`, that state is
    unknown, and has the distribution in ``filters[previous_start:]``.
    """
    # Predict the state.
    if previous_state == NO_STATE:
        count = _list_positive(model, filters, previous_start)
    else:
        count = 1
        model.indices[0] = previous_state
        model.coefficients[0] = 1.0
    _multiply(model, count, model.transitions, filters, start)
    if not time_steps.observed[t]:
        return 0.0

    # Multiply by the likelihoods, relative to the largest so that they cannot all underflow.
    _fill_log_emissions(time_steps, model, t)
    log_emissions = model.by_state
    peak = _largest(log_emissions, model.width)
    sums = full(0.0)
    for k in range(0, model.width, WIDTH):
        log_ratio = load(log_emissions, k) - peak
        value = where(log_ratio < _LOG_UNLIKELY, 0.0, exp(maximum(log_ratio, _LOG_UNLIKELY)))
        value *= load(filters, start + k)
        store(filters, start + k, value)
        sums += value

    # Normalise, and drop the negligible states.
    scale = 1 / lane_sum(sums)
    for k in range(0, model.width, WIDTH):
        value = load(filters, start + k) * scale
        store(filters, start + k, where(value < NEGLIGIBLE, 0.0, value))
    return peak - log(scale)


@loop
def filter_steps(
    time_steps: TimeSteps,
    model: PackedModel,
    filters: np.ndarray,
    stride: int,
    log_predictive: np.ndarray,
) -> None:
    """Filter every time step, and write its log probability given the earlier ones.

    With a ``stride`` of 0 only the last filter is kept, and with one of ``model.width``, all are.
    """
    for t in range(len(log_predictive)):
        previous = model.num_states if time_steps.starts[t] else NO_STATE
        start = t * stride
        log_predictive[t] = _filter(time_steps, model, t, previous, filters, start - stride, start)


@loop
def add_smoothed(
    starts: np.ndarray, model: PackedModel, filters: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    """Turn each filter into the posterior given its whole sequence, in place and backwards.

    Each state's probability is added to ``out``, time steps × labels, in the column of its label.
    """
    width = model.width
    ratios = model.by_state
    for t in range(len(out) - 1, -1, -1):
        start = t * width
        # At the end of a sequence the filter is already the posterior.
        if t + 1 < len(out) and not starts[t + 1]:
            # Divide the next step's posterior by its prediction from this step.
            _multiply(model, _list_positive(model, filters, start), model.transitions, ratios, 0)
            for state in range(model.num_states):
                ratios[state] = filters[start + width + state] / ratios[state]
            # Take those ratios back through the transitions, and weight the filter by them.
            _multiply(model, _list_positive(model, ratios, 0), model.transposed, ratios, 0)
            for k in range(0, width, WIDTH):
                value = load(filters, start + k) * load(ratios, k)
                store(filters, start + k, where(value < NEGLIGIBLE, 0.0, value))
        for state in range(model.num_states):
            out[t, labels[state]] += filters[start + state]


# The tallies of a path.


@helper
def _tally(
    time_steps: TimeSteps,
    path: np.ndarray,
    num_atoms: int,
    indices: np.ndarray,
    coefficients: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    num_statistics = len(sums) // num_atoms
    for i in range(len(counts)):
        counts[i] = 0
    for i in range(len(sums)):
        sums[i] = 0
    for t in range(len(path)):
        state = signed(path[t])
        if state == NO_STATE:
            continue
        previous = num_atoms if time_steps.starts[t] else signed(path[t - 1])
        if previous != NO_STATE:
            counts[previous * num_atoms + state] += 1
        if time_steps.observed[t]:
            for i in range(_list_statistics(time_steps, t, indices, coefficients)):
                sums[np.uint64(state * num_statistics + indices[i])] += coefficients[i]


fill_tallies = loop(_tally)
"""Count a path's transitions, and sum each state's statistics. `NO_STATE` is passed over.

``counts`` is (atoms + 1) × atoms and ``sums`` is atoms × statistics, both flat. ``indices`` and
``coefficients`` are scratch space, with an element for each statistic.
"""


@helper
def completed_tallies_operation(
    seed: np.ndarray,
    path: np.ndarray,
    natural: np.ndarray,
    # The fields of `TimeSteps`:
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    observed: np.ndarray,
    starts: np.ndarray,
    has_pairs: np.ndarray,
    rounding: np.ndarray,
    missing: np.ndarray,
    # The results:
    counts: np.ndarray,
    sums: np.ndarray,
    completed: np.ndarray,
    # Scratch space:
    indices: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Draw the missing measurements given the path, and tally the path with them.

    `sticky_gibbs.completed_tallies` gives the shape of each array.
    """
    num_statistics = len(indices)
    num_atoms = len(natural) // num_statistics
    for entry in range(len(values)):
        completed[entry] = values[entry]
    for t in range(len(path)):
        if path[t] != NO_STATE:
            gaps = gaps_of(values, missing, indptr[t], indptr[t + 1], indices)
            integrate_gaps(gaps, natural, signed(path[t]) * num_statistics, signed(1), coefficients)
            draw_gaps(seed[0], gaps, coefficients, completed)
    whole = TimeSteps(indptr, columns, completed, observed, starts, has_pairs, rounding, missing)
    _tally(whole, path, num_atoms, indices, coefficients, counts, sums)


fill_completed_tallies = loop(completed_tallies_operation)


# Drawing a path. Of all the atoms, only those that it can reach become states of the model.


@separate
def _draw_dirichlet(seed: np.uint64, shapes: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` with gamma draws, normalised. Most shapes are tiny, and need no full draw."""
    # For a shape below 1, `draw_log_gamma` has the term ln(u)/shape, with this same uniform u.
    for k in range(len(out)):
        out[k] = where(shapes[k] < 1, log(uniform(branch(seed, 0), k)) / shapes[k], 0.0)

    # Where that term alone makes a draw negligible, the rest of the draw is not made.
    threshold = -np.inf
    for k in range(len(out)):
        threshold = max(threshold, out[k] + _LOG_HOPELESS)
    peak = -np.inf
    for k in range(len(out)):
        if out[k] >= threshold:
            out[k] = draw_log_gamma(seed, k, shapes[k])
            peak = max(peak, out[k])

    for k in range(len(out)):
        out[k] = exp(maximum(out[k] - peak, _LOG_HOPELESS))
    scale = 1 / total(out)
    for k in range(len(out)):
        out[k] *= scale


@helper
def _draw_reachable(
    seed: np.uint64,
    shapes: np.ndarray,
    probabilities: np.ndarray,
    atom_of_state: np.ndarray,
    state_of_atom: np.ndarray,
) -> int:
    """Draw the transitions of the atoms that a path can reach, and return their number.

    The search is breadth first, from the row of a sequence's first state. It numbers the atoms as
    states in the order in which it meets them. Any other atom has `NO_STATE`.
    """
    num_atoms = len(atom_of_state)
    for atom in range(num_atoms):
        state_of_atom[atom] = NO_STATE
    num_states = 0
    source = NO_STATE  # the state whose row is drawn next. The first row belongs to none.
    while source < num_states:
        row = num_atoms if source == NO_STATE else signed(atom_of_state[source])
        start = row * num_atoms
        drawn = probabilities[start : start + num_atoms]
        _draw_dirichlet(branch(seed, start), shapes[start : start + num_atoms], drawn)
        for atom in range(num_atoms):
            if state_of_atom[atom] == NO_STATE and drawn[atom] > NEGLIGIBLE:
                atom_of_state[num_states] = atom
                state_of_atom[atom] = num_states
                num_states += 1
        source += 1
    return num_states


@helper
def _pack(
    model: PackedModel, probabilities: np.ndarray, natural: np.ndarray, atom_of_state: np.ndarray
) -> None:
    """Fill the model's three matrices, from the transitions and natural parameters of all atoms."""
    num_states = model.num_states
    width = model.width
    num_atoms = len(atom_of_state)
    num_statistics = len(natural) // num_atoms

    for source in range(num_states + 1):
        row = num_atoms if source == num_states else signed(atom_of_state[source])
        for target in range(num_states):
            probability = probabilities[row * num_atoms + atom_of_state[target]]
            model.transitions[source * width + target] = max(probability, NEGLIGIBLE)
        for target in range(num_states, width):
            model.transitions[source * width + target] = 0.0

    for target in range(num_states):
        for source in range(num_states):
            model.transposed[target * width + source] = model.transitions[source * width + target]
        for source in range(num_states, width):
            model.transposed[target * width + source] = 0.0

    # The first statistic is always 1, so its parameter alone rules out the padding.
    for i in range(num_statistics):
        for state in range(num_states):
            model.natural[i * width + state] = natural[atom_of_state[state] * num_statistics + i]
        for state in range(num_states, width):
            model.natural[i * width + state] = IMPOSSIBLE if i == 0 else 0.0


@helper
def _draw_state(
    model: PackedModel, filters: np.ndarray, start: int, next_state: int, coin: float
) -> int:
    """Draw from the filter at ``start``, given the next state unless that is `NO_STATE`."""
    odds = model.by_state
    sums = full(0.0)
    for k in range(0, model.width, WIDTH):
        value = load(filters, start + k)
        if next_state != NO_STATE:
            value *= load(model.transposed, next_state * model.width + k)
        store(odds, k, value)
        sums += value

    # Rounding can leave a sliver, which then goes to the last possible state.
    point = coin * lane_sum(sums)
    found = 0
    for state in range(model.num_states):
        if odds[state] > 0:
            found = state
        point -= odds[state]
        if point < 0:
            break
    return found


@helper
def draw_path_operation(
    seed: np.ndarray,
    steps_and_block: np.ndarray,
    old_path: np.ndarray,
    shapes: np.ndarray,
    natural: np.ndarray,
    # The fields of `TimeSteps`:
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    observed: np.ndarray,
    starts: np.ndarray,
    has_pairs: np.ndarray,
    rounding: np.ndarray,
    missing: np.ndarray,
    # The results:
    path: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    # Scratch space:
    atom_of_state: np.ndarray,
    state_of_atom: np.ndarray,
    probabilities: np.ndarray,
    transitions: np.ndarray,
    transposed: np.ndarray,
    packed_natural: np.ndarray,
    indices: np.ndarray,
    coefficients: np.ndarray,
    by_state: np.ndarray,
    filters: np.ndarray,
) -> None:
    """Draw transitions from their Dirichlet ``shapes``, then a path, and tally that.

    ``steps_and_block`` holds the number of time steps and the length of a block. Each block is
    filtered forward and sampled backward given the states on either side, so memory does not grow
    with the steps. `StickyGibbs.draw_path` gives the shape of each array.
    """
    time_steps = TimeSteps(indptr, columns, values, observed, starts, has_pairs, rounding, missing)
    num_steps = steps_and_block[0]
    block_length = steps_and_block[1]

    num_states = _draw_reachable(seed[0], shapes, probabilities, atom_of_state, state_of_atom)
    width = (num_states + WIDTH - 1) // WIDTH * WIDTH
    model = PackedModel(
        transitions, transposed, packed_natural, num_states, width, indices, coefficients, by_state
    )
    _pack(model, probabilities, natural, atom_of_state)

    # The first block has a random length, so that the boundaries move from sweep to sweep.
    first = 0
    stop = num_steps
    if num_steps > block_length:
        stop = 1 + int(uniform(seed[0], num_steps) * block_length)
    while first < num_steps:
        # Filter forward, from the state that the block before has just been given.
        for t in range(first, stop):
            previous = NO_STATE
            if starts[t]:
                previous = num_states
            elif t == first:
                previous = signed(state_of_atom[path[t - 1]])
            start = (t - first) * width
            _filter(time_steps, model, t, previous, filters, start - width, start)

        # Sample backward, from the state that the block after still has in the old path.
        state = signed(state_of_atom[old_path[stop]]) if stop < num_steps else NO_STATE
        for t in range(stop - 1, first - 1, -1):
            ends_sequence = t + 1 == num_steps or starts[t + 1] != 0
            next_state = NO_STATE if ends_sequence else state
            coin = uniform(seed[0], t)
            state = _draw_state(model, filters, (t - first) * width, next_state, coin)
            path[t] = atom_of_state[state]

        first = stop
        stop = min(stop + block_length, num_steps)

    for t in range(num_steps, len(path)):
        path[t] = NO_STATE
    _tally(time_steps, path, len(atom_of_state), indices, coefficients, counts, sums)


@loop
def walk(cumulative: np.ndarray, coins: np.ndarray, path: np.ndarray) -> None:
    """Fill ``path`` with a run of a Markov chain, from a uniform for each time step.

    The rows of ``cumulative`` are cumulative probabilities, with those of the first state last.
    """
    state = len(cumulative) - 1
    for t in range(len(path)):
        row = cumulative[state]
        state = 0
        while state < len(row) - 1 and row[state] < coins[t]:
            state += 1
        path[t] = state
