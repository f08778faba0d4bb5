"""Labelled text that every install has: the docstrings of SciPy's subpackages."""

from importlib import import_module

from sklearn.feature_extraction.text import CountVectorizer

from jaxcount.cli.runtime import say
from jaxcount.counts.table import Counts, describe

SUBPACKAGES = (
    "integrate",
    "interpolate",
    "io",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
)


def _counts(documents: list[tuple[str, str]]) -> Counts:
    # The examples import their subpackage by name, which would give the answer away.
    words = CountVectorizer(token_pattern=r"\b[a-z]{2,}\b", stop_words=list(SUBPACKAGES))
    texts, labels = zip(*documents, strict=True)
    matrix = words.fit_transform(texts)
    return Counts(matrix, column_names=words.get_feature_names_out(), labels=labels)


def scipy_docstrings() -> tuple[Counts, Counts]:
    """Alternate docstrings, for training and for testing. Each half has its own vocabulary."""
    labels: dict[str, str] = {}
    for label in SUBPACKAGES:
        module = import_module(f"scipy.{label}")
        for name in sorted(module.__all__):
            member = vars(module).get(name)
            if callable(member) and member.__doc__:
                labels.setdefault(member.__doc__, label)
    documents = list(labels.items())
    train, test = _counts(documents[::2]), _counts(documents[1::2])
    say(f"SciPy's docstrings, by subpackage\ntrain: {describe(train)}\ntest: {describe(test)}")
    return train, test
