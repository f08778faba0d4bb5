"""The CPU's scorer: each non-zero's term of a row's log score, under one draw of every class.

A row's log score is that of an empty row, plus a term for each non-zero. So no zero is ever
visited. The caller runs these loops in order:

1. `fill_row_terms` computes what all the non-zeros of a row share.
2. `weigh_new_features` gives the factorials of the infinite vocabulary.
3. `score_entries` computes each non-zero's term, and the row's log score.
4. `centre` turns the terms into feature log scores, if those are wanted.

Each class has a lane of a vector, and arrays over classes are padded to whole vectors. Throughout,
``first`` is the class in a vector's first lane. `classification.class_table` lays out the draws.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import (
    exp,
    log,
    log1p,
    log_rising,
    maximum,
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

_LEAST_RATE_LEFT = 1 / 16
"""A class keeps at least this share of its rate when a row is left out of it.

A row's plug-in exposure is not its posterior one, and could exceed its class's whole rate.
"""

# A running product within these limits cannot leave float64 by one more factor.
_LEAST_PRODUCT = 1e-100
_LARGEST_PRODUCT = 1e50

_INDICES_PER_LINE = 16  # of the cache
_PREFETCH_DISTANCE = 8  # entries


class EmptyRow(NamedTuple):
    """What the log score of a row of zeros depends on. The last axis is that of the classes.

    That score is F(rate + exposure) − F(rate), for one function F of each class.

    Attributes:
        totals, multiplicities: a histogram of the columns' totals.
        mass: the mass of the columns that the histogram leaves out.
        series: [F(b eˣ) − F(b)] / x as a polynomial in x from −1 to 1, with the highest power
            first. Here b is the class's rate. It is empty if the histogram is short enough to sum.
    """

    totals: np.ndarray
    multiplicities: np.ndarray
    mass: np.ndarray
    series: np.ndarray


class ClassDraws(NamedTuple):
    """One draw of every class. The arrays from ``labels`` on have a value for each class.

    Attributes:
        process: the process's formulas.
        totals: for each pair index, the feature's total in the class.
        row_prior: the pair `Hyperpriors.row`.
        labels: the number of each lane's class, or −1 for padding.
        offset: what the vocabulary adds to the total of every feature.
        new_weight: what stands for the total in the term of a feature that the class has not seen.
        num_columns: K, the number of features that have a positive total.
    """

    process: tuple
    totals: np.ndarray
    row_prior: np.ndarray
    labels: np.ndarray
    mass: np.ndarray
    rate: np.ndarray
    total_weight: np.ndarray
    offset: np.ndarray
    new_weight: np.ndarray
    num_columns: np.ndarray
    empty_row: EmptyRow


class SparseRows(NamedTuple):
    """The rows to score, in CSR form. A training row may be left out of its class.

    Attributes:
        pair_lookup: features × classes of pair indices, with 0 where a class lacks the feature.
        lookup_rows: for each entry, its feature's row of ``pair_lookup``.
        first_pairs: for each entry, its feature's lowest pair index. The others follow it.
        shares: for each entry, the share of every class's mass that goes to its feature.
        left_out_class: for each row, the class from which it is left out, or −1.
        left_out_weight: for each row that is left out, how much it counts in that class.
        totals_without_row: for each entry of such a row, its feature's total in the rest of the
            class.
        shares_with_row: for each entry, ``shares`` as it was before the row was left out.
    """

    indptr: np.ndarray
    counts: np.ndarray
    pair_lookup: np.ndarray
    lookup_rows: np.ndarray
    first_pairs: np.ndarray
    shares: np.ndarray
    left_out_class: np.ndarray
    left_out_weight: np.ndarray
    totals_without_row: np.ndarray
    shares_with_row: np.ndarray


class RowTerms(NamedTuple):
    """What a non-zero's term needs to know of its row. Each array is rows × classes.

    Attributes:
        rate: the class's rate, less the row's exposure if the row is left out of that class.
        per_count: what the log score gains for each unit of a count.
        per_entry: what it gains for each non-zero, including an equal share of ``empty_score``.
        new_weight: what stands for the total of a feature that the class has not seen.
        empty_score: the log score of a row of zeros with this row's exposure.
    """

    rate: np.ndarray
    exposure: np.ndarray
    per_count: np.ndarray
    per_entry: np.ndarray
    new_weight: np.ndarray
    empty_score: np.ndarray


@helper
def ahead_of(entry: int, num_entries: int) -> int:
    """The entry whose values to prefetch while this one is at work."""
    return np.uint32(min(signed(entry) + _PREFETCH_DISTANCE, num_entries - 1))  # type: ignore[return-value]


# The score of an empty row.


@separate
def _summed_empty_score(
    process: tuple, empty_row: EmptyRow, first: int, rate: Real, exposure: Real
) -> Real:
    """The log probability of no new column, and of a zero in each column of the histogram."""
    width = len(empty_row.mass)
    score = -load(empty_row.mass, first) * column_rate(process, rate, exposure)
    for cell in range(first, empty_row.totals.size, width):
        one_zero = log_zero(process, load(empty_row.totals, cell), rate, exposure)
        score += load(empty_row.multiplicities, cell) * one_zero
    return score


@loop
def fill_empty_scores(
    process: tuple, empty_row: EmptyRow, rates: np.ndarray, exposures: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` with exact log scores of an empty row. The three arrays are points × classes."""
    width = len(empty_row.mass)
    for cell in range(0, out.size, WIDTH):
        rate = load(rates, cell)
        exposure = load(exposures, cell)
        store(out, cell, _summed_empty_score(process, empty_row, cell % width, rate, exposure))


@helper
def _empty_score(draw: ClassDraws, first: int, rate: Real, exposure: Real) -> Real:
    """The log score of an empty row: from the polynomial where that reaches, and else by a sum."""
    series = draw.empty_row.series
    class_rate = load(draw.rate, first)
    if len(series):
        # These are the values of x at the rate, and at the rate plus the exposure.
        low = log1p((rate - class_rate) / class_rate)
        high = log1p((rate - class_rate + exposure) / class_rate)
        if not (any_of(low < -1) or any_of(high > 1)):
            # Horner's rule, with one further factor of x.
            at_low = full(0.0)
            at_high = full(0.0)
            for cell in range(first, series.size, len(draw.rate)):
                at_low = (at_low + load(series, cell)) * low
                at_high = (at_high + load(series, cell)) * high
            return at_high - at_low
    return _summed_empty_score(draw.process, draw.empty_row, first, rate, exposure)


@helper
def _empty_score_gain(
    draw: ClassDraws, rows: SparseRows, row: int, rate: float, exposure: float
) -> float:
    """What an empty row's log score gains in a class when this row is left out of the class.

    The row's features have lower totals without it, so zeros in them become more probable.
    """
    label = rows.left_out_class[row]
    mass = draw.mass[label]
    offset = draw.offset[label]
    gain = 0.0
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        pair_index = rows.pair_lookup[rows.lookup_rows[entry], label]
        without_row = rows.totals_without_row[entry] + mass * rows.shares[entry]
        with_row = draw.totals[pair_index] + mass * rows.shares_with_row[entry]
        gain += log_zero(draw.process, without_row + offset, rate, exposure)
        gain -= log_zero(draw.process, with_row + offset, rate, exposure)
    return gain


# The four steps.


@loop
def fill_row_terms(draw: ClassDraws, rows: SparseRows, terms: RowTerms) -> None:
    """Fill every array of ``terms``."""
    process = draw.process
    width = len(draw.mass)
    for row in range(len(rows.indptr) - 1):
        counts = rows.counts[rows.indptr[row] : rows.indptr[row + 1]]
        label = rows.left_out_class[row]
        for first in range(0, width, WIDTH):
            total_weight = load(draw.total_weight, first)
            row_parameter = plug_in(process, counts, draw.row_prior, total_weight)
            exposure = exposure_of(process, row_parameter)
            rate = load(draw.rate, first)
            empty_score = full(0.0)

            # A row that is left out takes its exposure and its counts away from one class.
            if first <= label < first + WIDTH:
                is_left_out = load(draw.labels, first) == label
                rate_left = rate - rows.left_out_weight[row] * exposure
                rate = where(is_left_out, maximum(rate_left, _LEAST_RATE_LEFT * rate), rate)
                index = label - first
                gain = _empty_score_gain(draw, rows, row, lane(rate, index), lane(exposure, index))
                empty_score = where(is_left_out, gain, 0.0)

            empty_score += _empty_score(draw, first, rate, exposure)
            per_count, per_entry = row_terms(process, rate, row_parameter, exposure)
            cell = row * width + first
            store(terms.rate, cell, rate)
            store(terms.exposure, cell, exposure)
            store(terms.per_count, cell, per_count)
            store(terms.per_entry, cell, per_entry + empty_score / max(len(counts), 1))
            store(terms.new_weight, cell, load(draw.new_weight, first))
            store(terms.empty_score, cell, empty_score)


@loop
def weigh_new_features(draw: ClassDraws, rows: SparseRows, out: np.ndarray) -> None:
    """Spread the factor K!/(K⁺! (K + K⁺)!) evenly over each row's K⁺ new features.

    ``out`` is rows × classes of zeros, and gets the K⁺th root of that factor, for any draw.
    """
    width = len(draw.mass)
    for row in range(len(rows.indptr) - 1):
        label = rows.left_out_class[row]
        num_unique = 0.0
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            later_row = rows.lookup_rows[ahead_of(entry, len(rows.counts))]
            for first in range(0, width, WIDTH):
                prefetch(rows.pair_lookup, later_row * width + first)
                cell = row * width + first
                pair_indices = load(rows.pair_lookup, rows.lookup_rows[entry] * width + first)
                store(out, cell, load(out, cell) + where(pair_indices == 0, 1.0, 0.0))
            if label >= 0:
                num_unique += rows.totals_without_row[entry] == 0

        for first in range(0, width, WIDTH):
            num_new = load(out, row * width + first)

            # A feature that only the left-out row had is new to its class, and no longer old.
            num_lost = where(load(draw.labels, first) == label, num_unique, 0.0)
            num_new = maximum(num_new + num_lost, full(1.0))
            num_old = load(draw.num_columns, first) - num_lost

            # This is ln K⁺! + ln[(K + K⁺)!/K!], for K old features and K⁺ new ones.
            log_factorials = log_rising(full(1.0), num_new) + log_rising(1 + num_old, num_new)
            store(out, row * width + first, exp(-log_factorials / num_new))


@helper
def _term(
    draw: ClassDraws,
    rows: SparseRows,
    terms: RowTerms,
    row: int,
    entry: int,
    count: float,
    first: int,
) -> tuple[Real, Real]:
    """An entry's term, less the part from its row, as (x, y) for ln x + y."""
    width = len(draw.mass)
    cell = row * width + first

    # The feature's total in each class includes its share of the class's mass.
    total = gather(draw.totals, rows.pair_lookup, rows.lookup_rows[entry] * width + first)
    if len(rows.totals_without_row):
        is_left_out = load(draw.labels, first) == rows.left_out_class[row]
        total = where(is_left_out, rows.totals_without_row[entry], total)
    total += rows.shares[entry] * load(draw.mass, first)

    shape = total + load(draw.offset, first)
    rate = load(terms.rate, cell)
    factor, exponent = count_term(draw.process, count, shape, rate, load(terms.exposure, cell))
    return factor * where(total > 0, shape, load(terms.new_weight, cell)), exponent


@separate
def _add_log(scores: np.ndarray, cell: int, product: Real) -> None:
    store(scores, cell, load(scores, cell) + log(product))


@helper
def _multiply(
    products: np.ndarray, first: int, factor: Real, scores: np.ndarray, cell: int
) -> None:
    """Add a factor's logarithm to a score. One logarithm of a running product serves for many."""
    product = load(products, first) * factor
    if any_of((product < _LEAST_PRODUCT) | (product > _LARGEST_PRODUCT)):
        _add_log(scores, cell, product)
        product = full(1.0)
    store(products, first, product)


@loop
def score_entries(
    draw: ClassDraws,
    rows: SparseRows,
    terms: RowTerms,
    products: np.ndarray,
    scores: np.ndarray,
    by_entry: np.ndarray,
) -> None:
    """Fill ``scores``, which is rows × classes, with each row's log score.

    ``by_entry`` is entries × classes, and gets each non-zero's term. Give it no rows if those are
    not wanted, which saves a logarithm for each. ``products`` is scratch space for each class.
    """
    width = len(draw.mass)
    for row in range(len(rows.indptr) - 1):
        row_total = 0.0
        for first in range(0, width, WIDTH):
            store(scores, row * width + first, full(0.0))
            store(products, first, full(1.0))

        # An entry meets all classes at once, so its lookup is fetched and its count tested once.
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            later_entry = ahead_of(entry, len(rows.counts))
            for first in range(0, width, _INDICES_PER_LINE):
                prefetch(rows.pair_lookup, rows.lookup_rows[later_entry] * width + first)
            prefetch(draw.totals, rows.first_pairs[later_entry])
            count = rows.counts[entry]
            row_total += count

            # Most counts are 1, which has no exponent and needs no more than a product.
            if count == 1 and not len(by_entry):
                for first in range(0, width, WIDTH):
                    factor, _ = _term(draw, rows, terms, row, entry, 1.0, first)
                    _multiply(products, first, factor, scores, row * width + first)
                continue

            for first in range(0, width, WIDTH):
                cell = row * width + first
                factor, exponent = _term(draw, rows, terms, row, entry, count, first)
                if len(by_entry):
                    exponent += log(factor)
                    from_row = count * load(terms.per_count, cell) + load(terms.per_entry, cell)
                    store(by_entry, signed(entry) * width + first, exponent + from_row)
                else:
                    _multiply(products, first, factor, scores, cell)
                store(scores, cell, load(scores, cell) + exponent)

        # The score of the zeros is shared among a row's entries, so an empty row has only that.
        size = signed(rows.indptr[row + 1]) - signed(rows.indptr[row])
        for first in range(0, width, WIDTH):
            cell = row * width + first
            from_row = row_total * load(terms.per_count, cell) + size * load(terms.per_entry, cell)
            _add_log(scores, cell, load(products, first))
            score = load(scores, cell) + from_row
            store(scores, cell, where(size > 0, score, load(terms.empty_score, cell)))


@loop
def centre(terms: np.ndarray, labels: np.ndarray, num_classes: int, variances: np.ndarray) -> None:
    """Subtract from each entry's terms their mean over classes, and record their variance.

    ``terms`` is entries × padded classes. Its padding, whose ``labels`` are −1, becomes 0.
    """
    width = len(labels)
    for entry in range(len(variances)):
        sums = full(0.0)
        for first in range(0, width, WIDTH):
            is_padding = load(labels, first) < 0
            sums += where(is_padding, 0.0, load(terms, entry * width + first))
        mean = lane_sum(sums) / num_classes

        squares = full(0.0)
        for first in range(0, width, WIDTH):
            cell = entry * width + first
            is_padding = load(labels, first) < 0
            deviation = where(is_padding, 0.0, load(terms, cell) - mean)
            store(terms, cell, deviation)
            squares += deviation * deviation
        variances[entry] = lane_sum(squares) / num_classes
