"""Filtering, smoothing and drawing the path of a hidden Markov model.

A step's log likelihood in a state is the product of the step's statistics with the state's natural
parameters. The statistics are 1, the step's values and, for Gaussians, their products in pairs.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import branch, log_gamma, uniform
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

_LOG_HOPELESS = -300.0
_LOG_UNLIKELY = 2 * float(np.log(NEGLIGIBLE))
ROWS_AT_ONCE = 4


class Steps(NamedTuple):
    """The values of all steps in CSR form, and two flags for each step.

    The last two arrays are for Gaussians, whose observed steps list every feature. Each has an
    entry for each value, or is empty where it does not apply.
    """

    edges: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    observed: np.ndarray
    starts: np.ndarray
    has_pairs: np.ndarray  # one flag
    rounding: np.ndarray  # the variance of the rounding error, which adds to the value's square
    missing: np.ndarray  # whether the value is missing, in which case it is stored as 0


class Tables(NamedTuple):
    """A finite model in flat arrays, whose rows are padded to ``width``, and scratch space.

    Row ``size`` of the transitions is the distribution of a sequence's first state.
    """

    transitions: np.ndarray
    transposed: np.ndarray
    natural: np.ndarray  # statistics × states
    size: int
    width: int
    rows: np.ndarray
    weights: np.ndarray
    line: np.ndarray


@helper
def _statistics(steps: Steps, t: int, rows: np.ndarray, weights: np.ndarray) -> int:
    """List the step's non-zero statistics, and return their number."""
    first = steps.edges[t]
    size = steps.edges[t + 1] - steps.edges[t]
    rows[0] = 0
    weights[0] = 1.0
    count = size + 1
    for i in range(size):
        place = np.uint64(i + 1)
        entry = np.uint64(first + i)
        rows[place], weights[place] = steps.columns[entry] + 1, steps.values[entry]
    for i in range(size if steps.has_pairs[0] else 0):
        for j in range(i + 1):
            rows[count], weights[count] = count, weights[i + 1] * weights[j + 1]
            count += 1
        if len(steps.rounding):
            weights[count - 1] += steps.rounding[first + i]
    return count


@helper
def _list_positive(tables: Tables, values: np.ndarray, start: int) -> int:
    count = 0
    for state in range(tables.size):
        value = values[np.uint64(start + state)]
        tables.rows[np.uint64(count)] = state
        tables.weights[np.uint64(count)] = value
        count += value > 0
    return count


@helper
def _listed(tables: Tables, index: int) -> tuple[int, float]:
    return tables.rows[np.uint64(index)] * tables.width, tables.weights[np.uint64(index)]


@helper
def _combine(tables: Tables, table: np.ndarray, count: int, out: np.ndarray, start: int) -> None:
    """The sum of the listed rows of a table, each times its weight."""
    rows = tables.rows
    weights = tables.weights
    width = tables.width
    for i in range(ROWS_AT_ONCE - 1):
        rows[np.uint64(count + i)] = 0
        weights[np.uint64(count + i)] = 0.0
    for i in range(0, count, ROWS_AT_ONCE):
        (a, u) = _listed(tables, i)
        (b, v) = _listed(tables, i + 1)
        (c, w) = _listed(tables, i + 2)
        (d, x) = _listed(tables, i + 3)
        for k in range(0, width, WIDTH):
            value = load(out, start + k) if i else full(0.0)
            value += u * load(table, a + k) + v * load(table, b + k)
            store(out, start + k, value + (w * load(table, c + k) + x * load(table, d + k)))


@helper
def _filter(
    steps: Steps, tables: Tables, t: int, known: int, filtered: np.ndarray, before: int, start: int
) -> float:
    """Write the filter of step t, and return the log of its probability given the earlier ones.

    The state before it is ``known`` or, if that is −1, has the filter at ``before``.
    """
    tables.rows[0] = known
    tables.weights[0] = 1.0
    count = 1 if known >= 0 else _list_positive(tables, filtered, before)
    _combine(tables, tables.transitions, count, filtered, start)
    if not steps.observed[t]:
        return 0.0
    line = tables.line
    count = _statistics(steps, t, tables.rows, tables.weights)
    _combine(tables, tables.natural, count, line, 0)
    if len(steps.missing):
        gaps = gaps_of(steps.values, steps.missing, steps.edges[t], steps.edges[t + 1], tables.rows)
        for k in range(tables.size if gaps.size else 0):
            line[k] += integrate_gaps(gaps, tables.natural, k, tables.width, tables.weights)
    tops = load(line, 0)
    sums = full(0.0)
    for k in range(WIDTH, tables.width, WIDTH):
        tops = maximum(tops, load(line, k))
    top = lane(tops, 0)
    for i in range(1, WIDTH):
        top = maximum(top, lane(tops, i))
    for k in range(0, tables.width, WIDTH):
        gap = load(line, k) - top
        value = where(gap < _LOG_UNLIKELY, 0.0, exp(maximum(gap, _LOG_UNLIKELY)))
        value *= load(filtered, start + k)
        store(filtered, start + k, value)
        sums += value
    scale = 1 / lane_sum(sums)
    for k in range(0, tables.width, WIDTH):
        value = load(filtered, start + k) * scale
        store(filtered, start + k, where(value < NEGLIGIBLE, 0.0, value))
    return top - log(scale)


@loop
def filter_steps(
    steps: Steps, tables: Tables, filtered: np.ndarray, stride: int, log_predictive: np.ndarray
) -> None:
    """With a stride of 0 only the last filter is kept, and with one of ``width``, all are."""
    for t in range(len(log_predictive)):
        known = tables.size if steps.starts[t] else -1
        log_predictive[t] = _filter(steps, tables, t, known, filtered, (t - 1) * stride, t * stride)


@loop
def add_smoothed(
    starts: np.ndarray, tables: Tables, filtered: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    """Turn the filters into each step's posterior, and add that to the columns of its labels."""
    width = tables.width
    line = tables.line
    for t in range(len(out) - 1, -1, -1):
        start = t * width
        if t + 1 < len(out) and not starts[t + 1]:
            _combine(tables, tables.transitions, _list_positive(tables, filtered, start), line, 0)
            for k in range(tables.size):
                line[k] = filtered[start + width + k] / line[k]
            _combine(tables, tables.transposed, _list_positive(tables, line, 0), line, 0)
            for k in range(0, width, WIDTH):
                value = load(filtered, start + k) * load(line, k)
                store(filtered, start + k, where(value < NEGLIGIBLE, 0.0, value))
        for k in range(tables.size):
            out[t, labels[k]] += filtered[start + k]


@helper
def _draw_state(
    tables: Tables, filtered: np.ndarray, start: int, following: int, coin: float
) -> int:
    """Draw from a filter, given the following state unless that is −1."""
    line = tables.line
    sums = full(0.0)
    for k in range(0, tables.width, WIDTH):
        value = load(filtered, start + k)
        if following >= 0:
            value *= load(tables.transposed, following * tables.width + k)
        store(line, k, value)
        sums += value
    left = coin * lane_sum(sums)
    state = 0
    for k in range(tables.size):
        # Rounding can leave a sliver, which then goes to the last possible state.
        state = k if line[k] > 0 else state
        left -= line[k]
        if left < 0:
            break
    return state


@helper
def tally(
    steps: Steps,
    path: np.ndarray,
    num_atoms: int,
    rows: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Count the transitions, and sum each state's statistics. A state of −1 is passed over."""
    num_statistics = len(sums) // num_atoms
    for i in range(len(counts)):
        counts[i] = 0
    for i in range(len(sums)):
        sums[i] = 0
    for t in range(len(path)):
        state = signed(path[t])
        before = num_atoms if steps.starts[t] else signed(path[t - 1])
        if state >= 0 and before >= 0:
            counts[before * num_atoms + state] += 1
        if state >= 0 and steps.observed[t]:
            for i in range(_statistics(steps, t, rows, weights)):
                sums[np.uint64(state * num_statistics + rows[i])] += weights[i]


fill_tallies = loop(tally)


@helper
def completed_tallies_operation(
    seed: np.ndarray,
    path: np.ndarray,
    natural: np.ndarray,
    edges: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    observed: np.ndarray,
    starts: np.ndarray,
    has_pairs: np.ndarray,
    rounding: np.ndarray,
    missing: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    completed: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Draw the missing measurements given the path, and tally it with them.

    ``rows`` and ``weights`` are scratch space, with an entry for each statistic.
    """
    num_statistics = len(rows)
    for entry in range(len(values)):
        completed[entry] = values[entry]
    for t in range(len(path)):
        if path[t] >= 0:
            gaps = gaps_of(values, missing, edges[t], edges[t + 1], rows)
            integrate_gaps(gaps, natural, signed(path[t]) * num_statistics, signed(1), weights)
            draw_gaps(seed[0], gaps, weights, completed)
    steps = Steps(edges, columns, completed, observed, starts, has_pairs, rounding, missing)
    tally(steps, path, len(natural) // num_statistics, rows, weights, counts, sums)


fill_completed_tallies = loop(completed_tallies_operation)


@separate
def _draw_dirichlet(seed: np.uint64, shapes: np.ndarray, out: np.ndarray) -> None:
    """A small shape's gamma draw has a factor u^(1/shape). Where that is negligible, it is all."""
    for k in range(len(out)):
        out[k] = where(shapes[k] < 1, log(uniform(branch(seed, 0), k)) / shapes[k], 0.0)
    level = -np.inf
    top = -np.inf
    for k in range(len(out)):
        level = max(level, out[k] + _LOG_HOPELESS)
    for k in range(len(out)):
        if out[k] >= level:
            out[k] = log_gamma(seed, k, shapes[k])
            top = max(top, out[k])
    for k in range(len(out)):
        out[k] = exp(maximum(out[k] - top, _LOG_HOPELESS))
    scale = 1 / total(out)
    for k in range(len(out)):
        out[k] *= scale


@helper
def _draw_reachable(
    seed: np.uint64,
    shapes: np.ndarray,
    probabilities: np.ndarray,
    atoms: np.ndarray,
    places: np.ndarray,
) -> int:
    """Draw the transitions of the atoms that a path can reach, and return their number.

    They are listed in ``atoms``. ``places`` holds each atom's place in that list, or −1.
    """
    num_atoms = len(atoms)
    size = 0
    visited = -1
    for atom in range(num_atoms):
        places[atom] = -1
    while visited < size:
        first = num_atoms * (num_atoms if visited < 0 else signed(atoms[visited]))
        row = probabilities[first : first + num_atoms]
        _draw_dirichlet(branch(seed, first), shapes[first : first + num_atoms], row)
        for atom in range(num_atoms):
            if places[atom] < 0 and row[atom] > NEGLIGIBLE:
                atoms[size], places[atom], size = atom, size, size + 1
        visited += 1
    return size


@helper
def _pack(
    tables: Tables, probabilities: np.ndarray, natural: np.ndarray, atoms: np.ndarray
) -> None:
    size = tables.size
    width = tables.width
    num_atoms = len(atoms)
    for j in range(size + 1):
        row = num_atoms if j == size else signed(atoms[j])
        for k in range(width):
            value = max(probabilities[row * num_atoms + atoms[k]], NEGLIGIBLE) if k < size else 0.0
            tables.transitions[j * width + k] = value
    for k in range(size):
        for j in range(width):
            tables.transposed[k * width + j] = tables.transitions[j * width + k] if j < size else 0
    num_statistics = len(natural) // num_atoms
    for i in range(num_statistics):
        padding = 0.0 if i else IMPOSSIBLE
        for k in range(width):
            value = natural[atoms[k] * num_statistics + i] if k < size else padding
            tables.natural[i * width + k] = value


@helper
def draw_path_operation(
    seed: np.ndarray,
    sizes: np.ndarray,
    old: np.ndarray,
    shapes: np.ndarray,
    natural: np.ndarray,
    edges: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    observed: np.ndarray,
    starts: np.ndarray,
    has_pairs: np.ndarray,
    rounding: np.ndarray,
    missing: np.ndarray,
    path: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    atoms: np.ndarray,
    places: np.ndarray,
    probabilities: np.ndarray,
    transitions: np.ndarray,
    transposed: np.ndarray,
    packed: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    line: np.ndarray,
    filtered: np.ndarray,
) -> None:
    """Draw transitions from their Dirichlet ``shapes``, then a path, and tally that.

    ``sizes`` holds the number of steps and the length of a block. Each block is filtered forward
    and sampled backward given the states on either side, so memory does not grow with the steps.
    The blocks shift at random. The results after ``sums`` are scratch space.
    """
    steps = Steps(edges, columns, values, observed, starts, has_pairs, rounding, missing)
    num_steps = sizes[0]
    block = sizes[1]
    size = _draw_reachable(seed[0], shapes, probabilities, atoms, places)
    width = (size + WIDTH - 1) // WIDTH * WIDTH
    tables = Tables(transitions, transposed, packed, size, width, rows, weights, line)
    _pack(tables, probabilities, natural, atoms)
    first = 0
    stop = num_steps
    if num_steps > block:
        stop = 1 + int(uniform(seed[0], num_steps) * block)
    while first < num_steps:
        for t in range(first, stop):
            known = size if starts[t] else (signed(places[path[t - 1]]) if t == first else -1)
            start = (t - first) * width
            _filter(steps, tables, t, known, filtered, start - width, start)
        state = signed(places[old[stop]]) if stop < num_steps else -1
        for t in range(stop - 1, first - 1, -1):
            following = state if t + 1 < num_steps and not starts[t + 1] else -1
            coin = uniform(seed[0], t)
            state = _draw_state(tables, filtered, (t - first) * width, following, coin)
            path[t] = atoms[state]
        first = stop
        stop = min(stop + block, num_steps)
    for t in range(num_steps, len(path)):
        path[t] = -1
    tally(steps, path, len(atoms), rows, weights, counts, sums)


@loop
def walk(bounds: np.ndarray, coins: np.ndarray, path: np.ndarray) -> None:
    """Run a Markov chain whose rows, that of the first state last, are cumulative probabilities."""
    state = len(bounds) - 1
    for t in range(len(path)):
        row = bounds[state]
        state = 0
        while state < len(row) - 1 and row[state] < coins[t]:
            state += 1
        path[t] = state
