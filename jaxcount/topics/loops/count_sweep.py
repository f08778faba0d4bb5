"""The blocked sweep over non-zeros. Its state is counts, and no token has a topic of its own.

Given the topics' words φ, the rows are independent. Each row draws its proportions θ, divides each
of its counts among the atoms with odds θₖ φᵥₖ, and then draws its tables. Every random number has a
position that depends on the data alone, so the draws are the same on any number of threads.

The atoms are padded to whole vectors, and the padding has odds of 0.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.binomials import Queue, fill_binomials
from jaxcount.numerics.loops.draws import (
    branch,
    fill_log_gammas,
    fill_uniforms,
    tables_in_run,
    uniform,
)
from jaxcount.numerics.loops.special_functions import exp, maximum
from jaxcount.runtime.compiling import helper, loop, separate, signed
from jaxcount.runtime.vectors import (
    WIDTH,
    aligned_zeros,
    count_of,
    earlier_lanes,
    full,
    lane_sum,
    load,
    prefetch,
    store,
    where,
)
from jaxcount.topics.loops.factor_sums import Lines

TOKENS_PER_BINOMIAL = 6
"""A binomial draw costs about as much as this many tokens."""

# A row's entries are divided in batches, whose odds stay in the processor's fastest cache.
_ODDS_AT_ONCE = 2048
_DEEP_AT_ONCE = 256

_MOST_COINS = 128  # A cell's later tokens find their tables by skips.
_ENTRIES_AHEAD = 6
_LEAST_ODDS = 1e-300  # It keeps a sum of odds above 0.


# The topics' words.


@loop
def draw_word_logs(
    seed: np.uint64,
    word_counts: np.ndarray,
    smoothing: float,
    num_atoms: int,
    work: np.ndarray,
    out: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Fill ``out`` with ln Gamma(nᵥₖ + η) for a run of words, and ``peaks`` with each atom's most.

    ``work`` is scratch space of shape (2, words × atoms).
    """
    num_words, width = word_counts.shape
    shapes = work[0, : num_words * num_atoms]
    logs = work[1]
    for word in range(num_words):
        for atom in range(num_atoms):
            shapes[np.uint64(word * num_atoms + atom)] = word_counts[word, atom] + smoothing
    fill_log_gammas(seed, 0, shapes, logs)

    for atom in range(width):
        peaks[atom] = -np.inf
    for word in range(num_words):
        for atom in range(num_atoms):
            out[word, atom] = logs[np.uint64(word * num_atoms + atom)]
        for atom in range(num_atoms, width):
            out[word, atom] = -np.inf
        for slot in range(0, width, WIDTH):
            store(peaks, slot, maximum(load(peaks, slot), load(out, word * width + slot)))


@loop
def exponentiate_words(by_word: np.ndarray, peaks: np.ndarray, sums: np.ndarray) -> None:
    """Turn a run of words' logarithms into odds of at most 1, and fill each atom's sum of them."""
    num_words, width = by_word.shape
    for slot in range(0, width, WIDTH):
        store(sums, slot, full(0.0))
    for start in range(0, num_words * width, width):
        for slot in range(0, width, WIDTH):
            log_odds = load(by_word, start + slot) - load(peaks, slot)
            # Smaller odds would be subnormal in float32, and slow.
            store(by_word, start + slot, where(log_odds > -80, exp(maximum(log_odds, -80.0)), 0.0))
            store(sums, slot, load(sums, slot) + load(by_word, start + slot))


@loop
def collect_words(parts: np.ndarray, start: int, stop: int, word_counts: np.ndarray) -> None:
    """Move the threads' counts of these words into their sum. ``parts`` is left with zeros."""
    totals = word_counts[start:stop]
    for member in range(len(parts)):
        part = parts[member, start:stop]
        for word in range(stop - start):
            for atom in range(word_counts.shape[1]):
                totals[word, atom] = part[word, atom] + (totals[word, atom] if member else 0)
                part[word, atom] = 0


# The rows.


class RowRule(NamedTuple):
    """What the rows are drawn from. Row j has α = ``row_scales[j]`` × ``atom_scales[k]``."""

    num_atoms: int
    by_word: np.ndarray  # (words, width): φ, up to a factor for each atom
    log_scales: np.ndarray  # (width,): ln s of `GroupedRule`, less the logarithm of that factor
    row_scales: np.ndarray
    atom_scales: np.ndarray
    atom_by_rank: np.ndarray  # see `_divide_tokens`


class RowDraws(NamedTuple):
    """What the rows fill. The last two belong to one thread, and are added to."""

    row_counts: np.ndarray  # (rows, width)
    row_tables: np.ndarray  # (rows,)
    atom_tables: np.ndarray  # (width,)
    word_counts: np.ndarray  # (words, width)


class Scratch(NamedTuple):
    """One thread's working arrays."""

    proportions: np.ndarray  # (width,): the row's factor of each atom's odds
    shapes: np.ndarray  # (width,): the padding keeps a shape of 1, so that whole vectors are drawn
    words: np.ndarray  # for a batch of small counts
    ends: np.ndarray  # (batch, width): see `_lay_out_odds`
    lane_starts: np.ndarray  # (batch, lanes)
    totals: np.ndarray
    token_entries: np.ndarray  # for their tokens
    uniforms: np.ndarray
    ranks: np.ndarray
    deep_words: np.ndarray  # for a batch of deep counts
    left: np.ndarray  # their tokens that no atom has yet
    shares: np.ndarray
    chances: np.ndarray  # (atoms, batch): the lesser of those of the atom and of the later ones
    is_rarer: np.ndarray  # (atoms, batch): whether that is the atom's
    queue: Queue

    @classmethod
    def of(cls, num_atoms: int, width: int) -> "Scratch":
        num_entries = max(_ODDS_AT_ONCE // width, 1)
        num_tokens = num_entries * TOKENS_PER_BINOMIAL * num_atoms
        return cls(
            proportions=aligned_zeros((width,), float),
            shapes=np.ones(width),
            words=np.zeros(num_entries, np.uint32),
            ends=aligned_zeros((num_entries, width), float),
            lane_starts=aligned_zeros((num_entries, WIDTH), float),
            totals=np.zeros(num_entries),
            token_entries=np.zeros(num_tokens, np.uint32),
            uniforms=np.zeros(num_tokens),
            ranks=np.zeros(num_tokens, np.uint32),
            deep_words=np.zeros(_DEEP_AT_ONCE, np.uint32),
            left=np.zeros(_DEEP_AT_ONCE),
            shares=np.zeros(_DEEP_AT_ONCE),
            chances=np.zeros((num_atoms, _DEEP_AT_ONCE)),
            is_rarer=np.zeros((num_atoms, _DEEP_AT_ONCE), bool),
            queue=Queue.for_draws(_DEEP_AT_ONCE),
        )


def atom_by_rank(num_atoms: int, width: int) -> np.ndarray:
    """The atoms lane after lane. Only rounding can choose padding, which stands for atom 0."""
    atoms = np.append(np.arange(width).reshape(-1, WIDTH).T, width)
    return np.where(atoms < num_atoms, atoms, 0).astype(np.uint32)


@helper
def _draw_proportions(
    seed: np.uint64, rule: RowRule, row: int, counts: np.ndarray, scratch: Scratch
) -> None:
    """Fill ``proportions`` with Gamma(nⱼₖ + α) times each atom's scale."""
    odds = scratch.proportions
    shapes = scratch.shapes
    for atom in range(rule.num_atoms):
        shapes[atom] = counts[atom] + rule.row_scales[row] * rule.atom_scales[atom]
    fill_log_gammas(seed, 0, shapes, odds)
    peak = -np.inf
    for atom in range(rule.num_atoms):
        odds[atom] += rule.log_scales[atom]
        peak = max(peak, odds[atom])
    for atom in range(len(odds)):
        # The floor is too low to be chosen, unless a start left an entry with no other atom.
        odds[atom] = exp(max(odds[atom] - peak, -400.0)) if atom < rule.num_atoms else 0.0


@helper
def _lay_out_odds(index: int, word: int, rule: RowRule, scratch: Scratch) -> None:
    """Lay the odds of a batch's entry end to end, lane after lane.

    Each atom's end is counted from the start of its lane.
    """
    width = len(scratch.proportions)
    lane_totals = full(0.0)
    for slot in range(0, width, WIDTH):
        lane_totals += load(scratch.proportions, slot) * load(rule.by_word, word * width + slot)
        store(scratch.ends, index * width + slot, lane_totals)
    store(scratch.lane_starts, index * WIDTH, earlier_lanes(lane_totals))
    scratch.totals[np.uint64(index)] = lane_sum(lane_totals)
    scratch.words[np.uint64(index)] = word


@helper
def _divide_tokens(
    seed: np.uint64, size: int, rule: RowRule, row: int, draws: RowDraws, scratch: Scratch
) -> None:
    """Draw and count the atoms of a batch of tokens, whose entries' odds are laid out.

    The number of ends that lie below a uniform point is the *rank* of the token's atom, and finding
    it needs no branch. ``token_entries`` comes in with a 1 at the first token of each entry, and
    leaves with zeros.
    """
    width = len(scratch.proportions)
    fill_uniforms(seed, scratch.uniforms, size)
    index = -1
    for token in range(size):
        index += signed(scratch.token_entries[token])
        scratch.token_entries[token] = index
        point = scratch.uniforms[token] * scratch.totals[np.uint64(index)]
        within_lanes = point - load(scratch.lane_starts, index * WIDTH)
        rank = 0
        for slot in range(0, width, WIDTH):
            rank += count_of(load(scratch.ends, index * width + slot) < within_lanes)
        scratch.ranks[token] = rank

    # Counting the tokens while they are drawn would stall the later draws.
    counts = draws.row_counts[row]
    for token in range(size):
        atom = rule.atom_by_rank[scratch.ranks[token]]
        counts[atom] += 1
        draws.word_counts[scratch.words[scratch.token_entries[token]], atom] += 1
        scratch.token_entries[token] = 0


@separate
def _divide_deep_counts(
    seed: np.uint64, size: int, rule: RowRule, row: int, draws: RowDraws, scratch: Scratch
) -> None:
    """For a batch of deep counts, give each atom in turn a binomial share of what is left."""
    later_odds = scratch.shares
    for i in range(size):
        later_odds[i] = 0
    for atom in range(rule.num_atoms - 1, -1, -1):
        chances = scratch.chances[atom]
        is_rarer = scratch.is_rarer[atom]
        for i in range(size):
            chances[i] = scratch.proportions[atom] * rule.by_word[scratch.deep_words[i], atom]
        for i in range(size):
            odds = chances[i]
            is_rarer[i] = odds < later_odds[i]
            chances[i] = min(odds, later_odds[i]) / (odds + later_odds[i] + _LEAST_ODDS)
            later_odds[i] += odds

    left = scratch.left[:size]
    shares = scratch.shares
    for atom in range(rule.num_atoms):
        fill_binomials(branch(seed, atom), left, scratch.chances[atom], scratch.queue, shares)
        in_row = 0
        for i in range(size):
            share = where(scratch.is_rarer[atom, i], shares[i], left[i] - shares[i])
            left[i] -= share
            in_row += signed(share)
            draws.word_counts[scratch.deep_words[i], atom] += signed(share)
        draws.row_counts[row, atom] += in_row


@helper
def _divide_row(
    seed: np.uint64, rows: Lines, row: int, rule: RowRule, draws: RowDraws, scratch: Scratch
) -> None:
    """Divide each of a row's counts among the atoms, and add the parts to ``draws``."""
    width = len(scratch.proportions)
    most_by_tokens = TOKENS_PER_BINOMIAL * (rule.num_atoms - 1)
    entry = rows.indptr[row]
    end = rows.indptr[row + 1]
    while entry < end:
        batch_seed = branch(seed, entry)
        num_small = 0
        num_tokens = 0
        num_deep = 0
        while entry < end and num_small < len(scratch.words) and num_deep < _DEEP_AT_ONCE:
            word = signed(rows.indices[np.uint64(entry)])
            count = rows.counts[np.uint64(entry)]
            if count <= most_by_tokens:
                _lay_out_odds(num_small, word, rule, scratch)
                scratch.token_entries[np.uint64(num_tokens)] = 1
                num_small += 1
                num_tokens += count
            else:
                scratch.deep_words[num_deep] = word
                scratch.left[num_deep] = count
                num_deep += 1
            entry += 1

            # Words lie far apart in memory, so a later entry's odds are fetched now.
            later = signed(rows.indices[np.uint64(min(entry + _ENTRIES_AHEAD, end - 1))])
            for slot in range(0, width, 2 * WIDTH):
                prefetch(rule.by_word, later * width + slot)

        _divide_tokens(branch(batch_seed, 0), num_tokens, rule, row, draws, scratch)
        if num_deep:
            _divide_deep_counts(branch(batch_seed, 1), num_deep, rule, row, draws, scratch)


@helper
def _draw_tables(seed: np.uint64, count: int, pseudocount: float) -> float:
    """After i earlier tokens of a row's atom, a token opens a table with probability α/(α + i)."""
    tables = 1
    for earlier in range(1, min(count, _MOST_COINS)):
        tables += uniform(seed, earlier) * (pseudocount + earlier) < pseudocount
    return tables + tables_in_run(seed, 0, pseudocount, float(_MOST_COINS), float(count))


@loop
def sweep_rows(
    seed: np.uint64,
    rows: Lines,
    start: int,
    stop: int,
    rule: RowRule,
    draws: RowDraws,
    scratch: Scratch,
) -> None:
    """Draw the proportions, the counts and the tables of these rows."""
    for row in range(start, stop):
        row_seed = branch(seed, row)
        counts = draws.row_counts[row]
        _draw_proportions(branch(row_seed, 0), rule, row, counts, scratch)
        for atom in range(len(counts)):
            counts[atom] = 0
        _divide_row(branch(row_seed, 1), rows, row, rule, draws, scratch)

        draws.row_tables[row] = 0
        for atom in range(rule.num_atoms):
            if counts[atom]:
                pseudocount = rule.row_scales[row] * rule.atom_scales[atom]
                tables = _draw_tables(branch(branch(row_seed, 2), atom), counts[atom], pseudocount)
                draws.row_tables[row] += tables
                draws.atom_tables[atom] += tables
