"""From strings to named counts."""

import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from functools import cache
from itertools import chain, count, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils import Tags

from jaxcount.arguments import choose, whole_number
from jaxcount.counts.containers import as_pandas, is_frame
from jaxcount.counts.matching import TOKENS
from jaxcount.counts.table import Counts

_ASCII_WORD = re.compile(r"\w\w+")

# Soft hyphens and joiners lie inside words, so `str.translate` deletes them by this mapping.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200c\u200d\u2060"))

# The scripts that are written without spaces: Thai and Lao, Burmese, Khmer, Chinese and Japanese.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)


class _Patterns(NamedTuple):
    """The regular expressions for text that is not all ASCII.

    Attributes:
        run_or_word: two groups, of which one matches: a run of unspaced letters, or a word.
        unspaced_letter: one such letter, with its combining marks.
    """

    run_or_word: re.Pattern[str]
    unspaced_letter: re.Pattern[str]


@cache
def _patterns() -> _Patterns:
    # Python's \w leaves out combining marks, and so cuts the words of most Indian scripts apart.
    characters = map(chr, range(0x300, 0x20000))
    marks = "".join(c for c in characters if unicodedata.category(c).startswith("M"))
    marks_of_emoji = "[\u20d0-\u20ff\ufe00-\ufe0f]"
    mark = "[" + re.sub(marks_of_emoji, "", marks) + "]"

    spaced_letter = rf"[^\W{_UNSPACED}]"
    word = rf"{spaced_letter}(?:{spaced_letter}|{mark})+"
    unspaced_letter = rf"(?=\w)[{_UNSPACED}]{mark}*"
    return _Patterns(
        run_or_word=re.compile(f"((?:{unspaced_letter})+)|({word})"),
        unspaced_letter=re.compile(unspaced_letter),
    )


def tokens_of(text: str) -> list[str]:
    """Words of two or more characters and, in scripts without spaces, pairs of letters."""
    if text.isascii():
        return _ASCII_WORD.findall(text)
    patterns = _patterns()
    text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    tokens = []
    for run, word in patterns.run_or_word.findall(text):
        if word:
            tokens.append(word)
            continue
        letters = patterns.unspaced_letter.findall(run)
        if len(letters) == 1:
            tokens.append(run)
        else:
            tokens += [first + second for first, second in pairwise(letters)]
    return tokens


class TextCounter(TransformerMixin, BaseEstimator):
    """Counts the tokens of texts, and keeps no vocabulary.

    Each call returns `Counts` whose columns are the tokens of that call's texts. `NaiveBayes`
    matches them by name, so a pipeline of the two scores words that training never saw.

    The arguments are those of scikit-learn's ``CountVectorizer``, and so are the default tokens,
    except that a word keeps its combining marks, and that scripts written without spaces (Chinese,
    Japanese, Thai, Lao, Khmer and Burmese) give overlapping pairs of letters.

    Args:
        analyzer: ``"word"``, ``"char"``, ``"char_wb"``, or a function from a text to its features.
        tokenizer: a function from a preprocessed text to its words.
        token_pattern: or a regular expression for one word.
        ngram_range: the least and the most words or characters in a feature.
        lowercase: whether to fold case.
        strip_accents: None, ``"ascii"`` or ``"unicode"``.
        stop_words: ``"english"``, or a list of words to leave out.
        preprocessor: a function from a text to a text, in place of the case and accent steps.

    Examples:
        >>> counts = TextCounter().transform(["The oak, the elm", "東京都"])
        >>> counts.column_names.tolist(), counts.matrix.toarray().tolist()
        (['elm', 'oak', 'the', '京都', '東京'], [[1, 1, 2, 0, 0], [0, 0, 0, 1, 1]])
    """

    def __init__(
        self,
        *,
        analyzer: str | Callable[[str], Iterable[str]] = "word",
        tokenizer: Callable[[str], Iterable[str]] | None = None,
        token_pattern: str | None = None,
        ngram_range: tuple[int, int] = (1, 1),
        lowercase: bool = True,
        strip_accents: str | None = None,
        stop_words: str | list[str] | None = None,
        preprocessor: Callable[[str], str] | None = None,
    ) -> None:
        self.analyzer = analyzer
        self.tokenizer = tokenizer
        self.token_pattern = token_pattern
        self.ngram_range = ngram_range
        self.lowercase = lowercase
        self.strip_accents = strip_accents
        self.stop_words = stop_words
        self.preprocessor = preprocessor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags

    def fit(self, X: object = None, y: object = None) -> Self:
        """Check the arguments. There is nothing to learn."""
        self._analyzer()
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, since `Counts` has names. It lets a pipeline set its last step's output."""
        return self

    def transform(self, X: object) -> Counts:
        """Texts × tokens, with the tokens in sorted order.

        ``X`` is any iterable of strings, or a table of one column. A pandas index names the rows.
        """
        analyze = self._analyzer()

        # The matrix is built in CSR form, with the tokens numbered as they first appear.
        token_numbers: defaultdict[str | int, int] = defaultdict(count().__next__)
        indices = array("q")
        values = array("q")
        indptr = [0]
        for row, text in enumerate(_texts(X)):
            if not isinstance(text, str):
                hint = " Decode it first." if isinstance(text, bytes) else ""
                raise ValueError(f"Row {row} is {text!r:.40}, which is not a string.{hint}")
            # Without `iter`, a mapping from the user's analyzer would be read as ready counts.
            token_counts = Counter(iter(analyze(text)))
            indices.extend(map(token_numbers.__getitem__, token_counts))
            values.extend(token_counts.values())
            indptr.append(len(indices))
        for token in token_numbers:
            if not isinstance(token, str | int):
                raise ValueError(f"A token must be a string or an integer, not {token!r:.40}.")

        # Each token's column is then its position in sorted order.
        names = sorted(token_numbers, key=str)
        numbers_in_order = np.fromiter(map(token_numbers.__getitem__, names), int, len(names))
        columns = np.argsort(numbers_in_order)[np.asarray(indices)]
        shape = (len(indptr) - 1, len(names))
        return Counts(
            sparse.csr_array((np.asarray(values), columns, np.array(indptr)), shape),
            row_names=X.index if isinstance(X, pd.Series | pd.DataFrame) else None,
            column_names=pd.Index(names, object, name=TOKENS),
        )

    def _analyzer(self) -> Callable[[str], Iterable[str]]:
        """The function from a text to its tokens, after a check of the arguments."""
        if not callable(self.analyzer):
            choose("analyzer", self.analyzer, dict.fromkeys(["word", "char", "char_wb"]))
        if np.shape(self.ngram_range) != (2,):
            raise ValueError(f"ngram_range must be a pair, not {self.ngram_range!r}.")
        shortest = whole_number("The start of ngram_range", self.ngram_range[0], minimum=1)
        whole_number("The end of ngram_range", self.ngram_range[1], minimum=shortest)
        has_tokenizer = self.tokenizer is not None
        has_pattern = self.token_pattern is not None
        if sum([has_tokenizer, has_pattern, self.analyzer != "word"]) > 1:
            raise ValueError("Give only one of tokenizer, token_pattern and another analyzer.")
        return CountVectorizer(
            analyzer=self.analyzer,
            tokenizer=self.tokenizer if has_tokenizer or has_pattern else tokens_of,
            token_pattern=self.token_pattern,
            ngram_range=self.ngram_range,
            lowercase=self.lowercase,
            strip_accents=self.strip_accents,
            stop_words=self.stop_words,
            preprocessor=self.preprocessor,
        ).build_analyzer()


def _texts(given: Any) -> Iterable[object]:
    """The items of a sequence, or of a table's only column. The caller checks that each is text."""
    if isinstance(given, str | bytes):
        raise ValueError("Expected an iterable of texts, but got one. Pass [text].")
    if isinstance(given, Mapping | Set) or not (isinstance(given, Iterable) or is_frame(given)):
        raise ValueError(f"Expected texts in order, such as a list, not a {type(given).__name__}.")
    if is_frame(given):
        given = as_pandas(given)
    elif hasattr(given, "to_pylist"):  # Arrow's own scalars are not strings.
        given = given.to_pylist()

    shape = getattr(given, "shape", ())
    if len(shape) < 2:
        return given
    if shape[1:] != (1,):
        raise ValueError(f"Expected one column of texts, but got shape {shape}. Select it.")
    return chain.from_iterable(np.asarray(given, object))
