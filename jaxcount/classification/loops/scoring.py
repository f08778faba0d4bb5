"""The CPU's scorer: each non-zero's term of a row's log score, under one draw of every class.

No zero is ever visited. Each class has a lane of a vector, and arrays over classes are padded to
whole vectors. `classification.class_table` lays out the model.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import (
    LN2,
    exp,
    log,
    log1p,
    log_rising,
    maximum,
    split_exponent,
)
from jaxcount.processes.loops.process_formulas import (
    column_rate,
    count_term,
    exposure_of,
    log_zero,
    plug_in,
    row_terms,
)
from jaxcount.runtime.compiling import helper, loop, separate, signed
from jaxcount.runtime.vectors import (
    WIDTH,
    Real,
    any_of,
    full,
    gather,
    lane,
    lane_sum,
    load,
    prefetch,
    store,
    where,
)

# A row's plug-in exposure is not its posterior one, and could pass its class's whole rate.
_LEAST_RATE_LEFT = 1 / 16
_AHEAD = 8  # entries whose slots are being fetched


class Zeros(NamedTuple):
    """What the score of an empty row depends on. The last axis is that of the classes.

    Attributes:
        totals, multiplicities: a histogram of the columns' totals.
        mass: that of the columns which the histogram leaves out.
        series: the score over x, as a polynomial in x = ln(1 + exposure/rate) from −1 to 1, with
            the highest power first. It has no terms if the histogram is short enough to sum.
    """

    totals: np.ndarray
    multiplicities: np.ndarray
    mass: np.ndarray
    series: np.ndarray


class ClassDraws(NamedTuple):
    """One draw of every class.

    Attributes:
        totals: for each slot.
        labels: each lane's class, or −1 for padding.
        offset: what is added to the total of every feature.
        new_weight: what stands for the total in the term of a feature that the class has not seen.
        num_columns: K, for each class.
    """

    process: Any
    totals: np.ndarray
    row_prior: np.ndarray
    labels: np.ndarray
    mass: np.ndarray
    rate: np.ndarray
    total_weight: np.ndarray
    offset: np.ndarray
    new_weight: np.ndarray
    num_columns: np.ndarray
    zeros: Zeros


class SparseRows(NamedTuple):
    """Rows in CSR form.

    Attributes:
        slots: features × classes. It is 0 where the class has not seen the feature.
        shares: the share of each class's mass that goes to each entry's feature.
        own_class: the class from which each row is left out, or −1.
        own_weight: how much such a row counts in that class.
        totals_without, shares_with: for the entries of such rows, the total in that class without
            the row, and the feature's share before the row left.
    """

    indptr: np.ndarray
    features: np.ndarray
    counts: np.ndarray
    slots: np.ndarray
    shares: np.ndarray
    own_class: np.ndarray
    own_weight: np.ndarray
    totals_without: np.ndarray
    shares_with: np.ndarray


class RowTerms(NamedTuple):
    """Rows × classes: what a non-zero's term needs of its row.

    A row adds ``per_count`` for each unit of a count, and ``per_entry`` for each non-zero. That
    includes an equal share of ``empty``, the score that the row would have with no counts.
    """

    rate: np.ndarray
    exposure: np.ndarray
    per_count: np.ndarray
    per_entry: np.ndarray
    new_weight: np.ndarray
    empty: np.ndarray


@separate
def _summed_zeros(process: Any, zeros: Zeros, first: int, rate: Real, exposure: Real) -> Real:
    value = -load(zeros.mass, first) * column_rate(process, rate, exposure)
    for i in range(first, zeros.totals.size, len(zeros.mass)):
        each = log_zero(process, load(zeros.totals, i), rate, exposure)
        value += load(zeros.multiplicities, i) * each
    return value


@loop
def exact_log_zeros(
    process: Any, zeros: Zeros, rates: np.ndarray, exposures: np.ndarray, out: np.ndarray
) -> None:
    """Points × classes: the score of an empty row."""
    for i in range(0, out.size, WIDTH):
        first = i % len(zeros.mass)
        store(out, i, _summed_zeros(process, zeros, first, load(rates, i), load(exposures, i)))


@helper
def _log_zeros(model: ClassDraws, first: int, rate: Real, exposure: Real) -> Real:
    """The score of an empty row is a difference of one function at two rates."""
    series = model.zeros.series
    tabulated = load(model.rate, first)
    if len(series):
        low = log1p((rate - tabulated) / tabulated)
        high = log1p((rate - tabulated + exposure) / tabulated)
        if not (any_of(low < -1) or any_of(high > 1)):
            at_low = at_high = full(0.0)
            for i in range(first, series.size, len(model.rate)):
                at_low = (at_low + load(series, i)) * low
                at_high = (at_high + load(series, i)) * high
            return at_high - at_low
    return _summed_zeros(model.process, model.zeros, first, rate, exposure)


@helper
def _gain_in_zeros(
    model: ClassDraws, rows: SparseRows, row: int, rate: float, exposure: float
) -> float:
    """How much likelier the zeros of the row's own features are in its class without it."""
    label = rows.own_class[row]
    gain = 0.0
    mass = model.mass[label]
    offset = model.offset[label]
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        held = model.totals[rows.slots[rows.features[entry], label]]
        after = rows.totals_without[entry] + mass * rows.shares[entry]
        before = held + mass * rows.shares_with[entry]
        gain += log_zero(model.process, after + offset, rate, exposure)
        gain -= log_zero(model.process, before + offset, rate, exposure)
    return gain


@loop
def start_rows(model: ClassDraws, rows: SparseRows, terms: RowTerms) -> None:
    process = model.process
    width = len(model.mass)
    for row in range(len(rows.indptr) - 1):
        counts = rows.counts[rows.indptr[row] : rows.indptr[row + 1]]
        label = rows.own_class[row]
        for first in range(0, width, WIDTH):
            own = plug_in(process, counts, model.row_prior, load(model.total_weight, first))
            exposure = exposure_of(process, own)
            rate = load(model.rate, first)
            zeros = full(0.0)
            if first <= label < first + WIDTH:
                is_own = load(model.labels, first) == label
                i = label - first
                left = rate - rows.own_weight[row] * exposure
                rate = where(is_own, maximum(left, _LEAST_RATE_LEFT * rate), rate)
                gain = _gain_in_zeros(model, rows, row, lane(rate, i), lane(exposure, i))
                zeros = where(is_own, gain, 0.0)
            zeros += _log_zeros(model, first, rate, exposure)
            per_count, per_entry = row_terms(process, rate, own, exposure)
            cell = row * width + first
            store(terms.rate, cell, rate)
            store(terms.exposure, cell, exposure)
            store(terms.per_count, cell, per_count)
            store(terms.per_entry, cell, per_entry + zeros / max(len(counts), 1))
            store(terms.new_weight, cell, load(model.new_weight, first))
            store(terms.empty, cell, zeros)


@loop
def weigh_new_features(model: ClassDraws, rows: SparseRows, new_weight: np.ndarray) -> None:
    """Spread the factor K!/(K⁺! (K + K⁺)!) evenly over each row's K⁺ new features."""
    width = len(model.mass)
    for row in range(len(rows.indptr) - 1):
        label = rows.own_class[row]
        for first in range(0, width, WIDTH):
            num_new = full(0.0)
            lost = 0.0
            for entry in range(rows.indptr[row], rows.indptr[row + 1]):
                slots = load(rows.slots, rows.features[entry] * width + first)
                num_new += where(slots == 0, 1.0, 0.0)
                lost += label >= 0 and rows.totals_without[entry] == 0
            gone = where(load(model.labels, first) == label, lost, 0.0)
            num_new = maximum(num_new + gone, full(1.0))
            factorials = full(0.0)
            for old in range(2):
                factorials += log_rising(1 + old * (load(model.num_columns, first) - gone), num_new)
            cell = row * width + first
            store(new_weight, cell, load(new_weight, cell) * exp(-factorials / num_new))


@loop
def score_entries(
    model: ClassDraws, rows: SparseRows, terms: RowTerms, scores: np.ndarray, by_entry: np.ndarray
) -> None:
    """Rows × classes: the sum of the non-zeros' terms. ``by_entry`` gets each, if it has rows."""
    width = len(model.mass)
    last = len(rows.features) - 1
    for row in range(len(rows.indptr) - 1):
        label = rows.own_class[row]
        for first in range(0, width, WIDTH):
            cell = row * width + first
            score = full(0.0)
            mass = load(model.mass, first)
            rate = load(terms.rate, cell)
            exposure = load(terms.exposure, cell)
            product = full(1.0)
            for entry in range(rows.indptr[row], rows.indptr[row + 1]):
                later = rows.features[np.uint32(min(signed(entry) + _AHEAD, last))]
                prefetch(rows.slots, later * width + first)
                held = gather(model.totals, rows.slots, rows.features[entry] * width + first)
                if label >= 0:
                    is_own = load(model.labels, first) == label
                    held = where(is_own, rows.totals_without[entry], held)
                held += rows.shares[entry] * mass
                count = rows.counts[entry]
                shape = held + load(model.offset, first)
                factor, exponent = count_term(model.process, count, shape, rate, exposure)
                factor *= where(held > 0, shape, load(terms.new_weight, cell))
                term = exponent + count * load(terms.per_count, cell) + load(terms.per_entry, cell)
                if len(by_entry):
                    term += log(factor)
                    store(by_entry, signed(entry) * width + first, term)
                else:  # one logarithm serves the whole row
                    power, product = split_exponent(product * factor)
                    term += where((factor > 0) & (factor < np.inf), power * LN2, np.nan)
                score += term
            store(scores, cell, score + log(product))


@loop
def centre(values: np.ndarray, labels: np.ndarray, num_classes: int, variances: np.ndarray) -> None:
    """Subtract from each entry's terms their mean over classes. The padding becomes 0."""
    width = len(labels)
    for entry in range(len(variances)):
        sums = squares = full(0.0)
        for first in range(0, width, WIDTH):
            sums += where(load(labels, first) < 0, 0.0, load(values, entry * width + first))
        mean = lane_sum(sums) / num_classes
        for first in range(0, width, WIDTH):
            gap = where(load(labels, first) < 0, 0.0, load(values, entry * width + first) - mean)
            store(values, entry * width + first, gap)
            squares += gap * gap
        variances[entry] = lane_sum(squares) / num_classes
