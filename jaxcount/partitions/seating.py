"""What a collapsed Gibbs sweep reads and writes."""

from typing import Any, NamedTuple

from jax import Array

from jaxcount.partitions.tables import Tables

LANES = 64
"""Topics are weighed in blocks of this many. A shorter loop would be unrolled, not vectorised."""


class Tokens(NamedTuple):
    """The word of each token, row after row, and where each row starts. Both may be padded."""

    words: Any
    edges: Any
    num_rows: Any


class Seating(NamedTuple):
    """The topic and the table of each token, and their tallies.

    A table's label is unique within its row. ``full`` says that topics have reached the last block,
    so a new one may have found no slot.
    """

    topics: Any
    tables: Any
    word_counts: Any
    topic_sizes: Any
    topic_tables: Any
    row_tables: Any
    full: Any


class Odds(NamedTuple):
    """The numbers in the rule, and the smoothing of a vocabulary of ``num_words``."""

    mass: Any
    rate: Any
    exposure: Any
    smoothing: Any
    num_words: Any


class Row(NamedTuple):
    """The row in hand. ``factors`` are each topic's odds, but for the word's own count."""

    counts: Array
    factors: Array
    num_blocks: Array
    num_tables: Array
    tables: Tables


State = tuple[Seating, Row]
