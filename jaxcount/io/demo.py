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
    documents: dict[str, tuple[str, str]] = {}
    for label in SUBPACKAGES:
        module = import_module(f"scipy.{label}")
        for name in sorted(module.__all__):
            member = vars(module).get(name)
            if callable(member) and member.__doc__:
                documents.setdefault(member.__doc__, (f"{label}.{name}", label))
    # The examples import their subpackage by name, which would give the answer away.
    words = CountVectorizer(token_pattern=r"\b[a-z]{2,}\b", stop_words=list(SUBPACKAGES))
    matrix = words.fit_transform(documents)
    (names, labels) = zip(*documents.values(), strict=True)
    columns = words.get_feature_names_out()
    return Counts(matrix, row_names=list(names), column_names=columns, labels=labels)
