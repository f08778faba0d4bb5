"""What the cells and headers of a table look like."""

import re
from difflib import get_close_matches

from jaxcount.counts.missing import is_missing_word
from jaxcount.estimators.text import tokens_of

WORDS_IN_PHRASE = 2
WORDS_IN_PROSE = 5

# The name of the group that matches is the number's form. In 1,234 and 1.234, the mark may
# separate thousands.
NUMBER = re.compile(
    r"[-+]?(?:(?P<integer>\d+)"
    r"|(?P<comma_or_thousands>[1-9]\d{0,2},\d{3})|(?P<point_or_thousands>[1-9]\d{0,2}\.\d{3})"
    r"|(?P<comma>\d+(?:\.\d{3})*,\d+(?:[eE][-+]?\d+)?)"
    r"|(?P<point>(?:\d+\.?\d*|\.\d+|\d+(?:,\d{3})+\.\d+)(?:[eE][-+]?\d+)?))",
    re.ASCII,
)
# A column of these was meant to hold counts, so it must not pass for text.
_ATTEMPT = re.compile(r"[-+−(<>~$€£']?[\d.,'’\s]*[%)]?|[-+]?inf|#.*[!?]", re.I)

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


def is_word(cell: str) -> bool:
    # Short words such as NA stand in columns of numbers, but "unknown" may fill one of text.
    is_gap = len(cell) <= 4 and is_missing_word(cell, among_numbers=True)
    return not (is_gap or NUMBER.fullmatch(cell) or _ATTEMPT.fullmatch(cell))


def num_words(cell: str) -> int:
    return sum(token.isalpha() or not token.isascii() for token in tokens_of(cell[:200]))


def is_label_or_name(header: str) -> bool:
    return bool(LABEL_HEADER.fullmatch(header) or NAME_HEADER.fullmatch(header))


def are_headers_of_counts(headers: list[str]) -> bool:
    """Whether the headers are those of an OTU table or of a long table."""
    long = all(any(map(x.fullmatch, headers[:50])) for x in (FEATURE_HEADER, COUNT_HEADER))
    return (long and "text" not in headers) or any(map(OTU_HEADER.fullmatch, headers[:1]))


def find_column(headers: list[str], wanted: str, option: str) -> int:
    if wanted not in headers:
        folded = {str(header).casefold(): header for header in headers}
        close = get_close_matches(wanted.casefold(), folded, 1)
        hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
        raise ValueError(f"{option} is {wanted!r}, but the columns begin {headers[:8]}.{hint}")
    return headers.index(wanted)
