"""What the cells and headers of a table look like."""

import re
from difflib import get_close_matches

from jaxcount.models.text import tokens_of

WORDS_IN_PHRASE, WORDS_IN_PROSE = 2, 5

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,0{1,2})([eE][-+]?\d+)?", re.ASCII)
# A column of these was meant to hold counts, so it must not pass for text.
ATTEMPT = re.compile(
    r"[-+−(<>~$€£']?[\d.,'’\s]*[%)]?|[-+]?inf|nan?|n/a|null|none|#.*[!?]|#n/a", re.I
)

LABEL_HEADER = re.compile(r"labels?|class|category|target|y", re.I)
PERHAPS_LABEL = re.compile(
    r"group|cluster|condition|treatment|batch|diagnosis|outcome|.*[\W_](label|class)", re.I
)
PERHAPS_KEY = re.compile(
    r"plot|site|station|subject|patient|participant|donor|store|customer|user|year|date|time", re.I
)
OLD_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?")  # as pandas heads an index that it read back
ID_HEADER = re.compile(r"(?i:.*[\W_]id)|.*[a-z]I[Dd]")
NAME_HEADER = re.compile(rf"(?i:|id|index|name|sample|unnamed: 0)|{ID_HEADER.pattern}")
OTU_HEADER = re.compile(r"#?\s*(otu|asv)[\W_]?id|#\s*feature[\W_]?id", re.I)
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


def is_word(cell: str) -> bool:
    return not (NUMBER.fullmatch(cell) or ATTEMPT.fullmatch(cell))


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
