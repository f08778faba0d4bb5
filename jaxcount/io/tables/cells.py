"""What the cells and headers of a table look like."""

import re
from difflib import get_close_matches

from jaxcount.arguments import option
from jaxcount.counts.missing import is_missing_word
from jaxcount.estimators.text import tokens_of

# The fewest words in a cell that make it a phrase, and that make it prose.
WORDS_IN_PHRASE = 2
WORDS_IN_PROSE = 5

# The name of the group that matches is the number's *form*, which says what its decimal mark is. In
# 1,234 and 1.234, the mark may instead separate thousands.
NUMBER = re.compile(
    r"[-+]?(?:(?P<integer>\d+)"
    r"|(?P<comma_or_thousands>[1-9]\d{0,2},\d{3})|(?P<point_or_thousands>[1-9]\d{0,2}\.\d{3})"
    r"|(?P<comma>\d+(?:\.\d{3})*,\d+(?:[eE][-+]?\d+)?)"
    r"|(?P<point>(?:\d+\.?\d*|\.\d+|\d+(?:,\d{3})+\.\d+)(?:[eE][-+]?\d+)?))",
    re.ASCII,
)
# A cell such as "<5", "12%" or "#DIV/0!" was meant as a number, so it must not pass for text.
_MALFORMED_NUMBER = re.compile(r"[-+−(<>~$€£']?[\d.,'’\s]*[%)]?|[-+]?inf|#.*[!?]", re.I)

LABEL_HEADER = re.compile(r"labels?|class|category|target|y", re.I)
OLD_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?")  # as pandas heads an index that it read back
ID_HEADER = re.compile(r"(?i:.*[\W_]id)|.*[a-z]I[Dd]")
NAME_HEADER = re.compile(rf"(?i:|id|index|name|sample|unnamed: 0)|{ID_HEADER.pattern}")
OTU_HEADER = re.compile(r"#?\s*(otu|asv)[\W_]?id|#\s*feature[\W_]?id", re.I)
QIIME_HEADER = re.compile(r"(?i:((sample|feature)[ -]?)?id)|#(Sample|OTU) ?ID|sample_name")
FEATURE_HEADER = re.compile(
    r"(feature|word|term|token|gene|transcript|species|taxon|taxa|otu|asv|item|product|variable)s?"
    r"[\W_]?(id|name|symbol)?",
    re.I,
)
COUNT_HEADER = re.compile(
    r"counts?|n|freq(uency)?|abundance|weight|value|reads|plays|quantity|qty|umis?", re.I
)
TEXT_HEADER = re.compile(
    r"(.*[\W_])?(text|message|body|content|review|sentence|document|tweet|abstract)s?", re.I
)
TOTAL = re.compile(r"(grand )?totals?|sum|all", re.I)


def number_of(match: re.Match[str]) -> float:
    """The value of a cell that matched `NUMBER`. Its last mark is the decimal one."""
    if match.lastgroup == "integer":
        return float(match[0])
    whole, point, fraction = match[0].replace(",", ".").rpartition(".")
    return float(whole.replace(".", "") + point + fraction)


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is text, and not a number, an attempt at one, or a gap among numbers."""
    # Short words such as NA stand in columns of numbers, but "unknown" may fill one of text.
    is_gap = len(cell) <= 4 and is_missing_word(cell, among_numbers=True)
    return not (is_gap or NUMBER.fullmatch(cell) or _MALFORMED_NUMBER.fullmatch(cell))


def num_words(cell: str) -> int:
    """The words at the start of a cell, which is enough to tell prose from a name."""
    return sum(token.isalpha() or not token.isascii() for token in tokens_of(cell[:200]))


def is_label_or_name(header: str) -> bool:
    return bool(LABEL_HEADER.fullmatch(header) or NAME_HEADER.fullmatch(header))


def are_headers_of_counts(headers: list[str]) -> bool:
    """Whether the headers are those of an OTU table or of a long table."""
    if headers and OTU_HEADER.fullmatch(headers[0]):
        return True
    has_features = any(map(FEATURE_HEADER.fullmatch, headers[:50]))
    has_counts = any(map(COUNT_HEADER.fullmatch, headers[:50]))
    return has_features and has_counts and "text" not in headers


def find_column(headers: list[str], wanted: str, argument: str) -> int:
    """The position of the header that an option names, or an error that suggests a close one."""
    if wanted in headers:
        return headers.index(wanted)
    message = f"{option(argument)} is {wanted!r}, but the columns begin {headers[:8]}."
    by_folded_case = {str(header).casefold(): header for header in headers}
    closest = get_close_matches(wanted.casefold(), by_folded_case, n=1)
    if closest:
        message += f" Did you mean {by_folded_case[closest[0]]!r}?"
    raise ValueError(message)
