"""Labelled text that every install has: the docstrings of SciPy's subpackages."""

from importlib import import_module

from sklearn.feature_extraction.text import CountVectorizer

from jaxcount.counts.table import Counts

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


def demo_counts() -> Counts:
    """Real text that needs no download: the installed SciPy's docstrings × their words.

    There are about 1,200 rows. Each is named after its function or class, and labelled with its
    subpackage. The counts change a little with SciPy's version.
    """
    # A docstring that several names share is one row, under the first of them.
    name_and_label_of: dict[str, tuple[str, str]] = {}
    for label in SUBPACKAGES:
        module = import_module(f"scipy.{label}")
        for name in sorted(module.__all__):
            member = vars(module).get(name)
            if callable(member) and member.__doc__:
                name_and_label_of.setdefault(member.__doc__, (f"{label}.{name}", label))
    names, labels = zip(*name_and_label_of.values(), strict=True)

    # The examples import their subpackage by name, which would give the answer away.
    vectorizer = CountVectorizer(token_pattern=r"\b[a-z]{2,}\b", stop_words=list(SUBPACKAGES))
    matrix = vectorizer.fit_transform(list(name_and_label_of))
    words = vectorizer.get_feature_names_out()
    return Counts(matrix, row_names=list(names), column_names=words, labels=labels)
