"""Count matrices whose number of columns is not known in advance."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from jaxcount import distributions
    from jaxcount.counts.prepared import prepare
    from jaxcount.counts.table import Counts
    from jaxcount.inference.fitting import fit, gibbs_kernel
    from jaxcount.inference.hyperpriors import Hyperpriors
    from jaxcount.inference.posterior import Posterior
    from jaxcount.io.reading import read_counts
    from jaxcount.models.naive_bayes import NaiveBayes
    from jaxcount.processes.bnbp import BNBP
    from jaxcount.processes.gnbp import GNBP
    from jaxcount.processes.nbp import NBP
    from jaxcount.processes.predictive import RowPredictive

__version__ = "0.1.0"

__all__ = [
    "BNBP",
    "GNBP",
    "NBP",
    "Counts",
    "Hyperpriors",
    "NaiveBayes",
    "Posterior",
    "RowPredictive",
    "distributions",
    "fit",
    "gibbs_kernel",
    "prepare",
    "read_counts",
]

# Names load on first use, so that `jaxcount --help` waits for neither JAX nor scikit-learn.
_HOMES = {
    "BNBP": "processes.bnbp",
    "GNBP": "processes.gnbp",
    "NBP": "processes.nbp",
    "Counts": "counts.table",
    "Hyperpriors": "inference.hyperpriors",
    "NaiveBayes": "models.naive_bayes",
    "Posterior": "inference.posterior",
    "RowPredictive": "processes.predictive",
    "fit": "inference.fitting",
    "gibbs_kernel": "inference.fitting",
    "prepare": "counts.prepared",
    "read_counts": "io.reading",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "distributions":
            return _import_module("jaxcount.distributions")
        if name in _HOMES:
            return getattr(_import_module(f"jaxcount.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'jaxcount' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
