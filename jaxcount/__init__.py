"""Count matrices whose number of columns is not known in advance."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from jaxcount.runtime import forks as _forks  # noqa: F401  # It must hear of every fork.

if _TYPE_CHECKING:
    from jaxcount import distributions, plots, theory
    from jaxcount.classification.naive_bayes import NaiveBayes
    from jaxcount.clustering.cluster_model import Clustering
    from jaxcount.clustering.cluster_priors import compare_cluster_priors
    from jaxcount.counts.table import Counts
    from jaxcount.effects.planning import power
    from jaxcount.effects.tables import feature_effects
    from jaxcount.estimators.columns import ColumnCounter
    from jaxcount.estimators.selection import FeatureFilter
    from jaxcount.estimators.text import TextCounter
    from jaxcount.inference.conditional_updates import gibbs_fn
    from jaxcount.inference.fitting import fit
    from jaxcount.inference.kernels import Gibbs, gibbs_kernel
    from jaxcount.inference.posteriors.checks import Checks
    from jaxcount.inference.posteriors.comparisons import compare_priors
    from jaxcount.inference.posteriors.posterior import Posterior
    from jaxcount.inference.ready_models import bnbp_model, gnbp_model, mgnbp_model, nbp_model
    from jaxcount.io.annotation import annotate
    from jaxcount.io.demo import demo_counts
    from jaxcount.io.reading import read_batches, read_counts
    from jaxcount.io.streaming import score_batches
    from jaxcount.mcmc.diagnostics import ConvergenceWarning
    from jaxcount.partitions.generalized import GeneralizedNBPartition
    from jaxcount.partitions.partition_gibbs import PartitionGibbs
    from jaxcount.partitions.priors import ChineseRestaurantProcess, UniformProcess
    from jaxcount.processes.bnbp import BNBP
    from jaxcount.processes.density import prepare
    from jaxcount.processes.gnbp import GNBP
    from jaxcount.processes.hyperpriors import Hyperpriors
    from jaxcount.processes.marked.mgnbp import MarkedGNBP
    from jaxcount.processes.nbp import NBP
    from jaxcount.processes.predictive import RowPredictive
    from jaxcount.processes.truncated import TruncatedProcess
    from jaxcount.runtime.devices import spread_over
    from jaxcount.saving.model_files import load, save
    from jaxcount.sequences.hidden_markov import HiddenMarkovModel
    from jaxcount.topics.grouped_partition import GroupedPartition
    from jaxcount.topics.topic_model import TopicModel
    from jaxcount.unseen.discovering import Discovery, discovery
    from jaxcount.unseen.diversities import diversity

__version__ = "0.2.0"

__all__ = [
    "BNBP",
    "GNBP",
    "NBP",
    "Checks",
    "ChineseRestaurantProcess",
    "Clustering",
    "ColumnCounter",
    "ConvergenceWarning",
    "Counts",
    "Discovery",
    "FeatureFilter",
    "GeneralizedNBPartition",
    "Gibbs",
    "GroupedPartition",
    "HiddenMarkovModel",
    "Hyperpriors",
    "MarkedGNBP",
    "NaiveBayes",
    "PartitionGibbs",
    "Posterior",
    "RowPredictive",
    "TextCounter",
    "TopicModel",
    "TruncatedProcess",
    "UniformProcess",
    "annotate",
    "bnbp_model",
    "compare_cluster_priors",
    "compare_priors",
    "demo_counts",
    "discovery",
    "distributions",
    "diversity",
    "feature_effects",
    "fit",
    "gibbs_fn",
    "gibbs_kernel",
    "gnbp_model",
    "load",
    "mgnbp_model",
    "nbp_model",
    "plots",
    "power",
    "prepare",
    "read_batches",
    "read_counts",
    "save",
    "score_batches",
    "spread_over",
    "theory",
]

# Names load on first use, so that `jaxcount --help` waits for neither JAX nor scikit-learn.
_HOMES = {
    "BNBP": "processes.bnbp",
    "Checks": "inference.posteriors.checks",
    "ChineseRestaurantProcess": "partitions.priors",
    "Clustering": "clustering.cluster_model",
    "ColumnCounter": "estimators.columns",
    "ConvergenceWarning": "mcmc.diagnostics",
    "Counts": "counts.table",
    "Discovery": "unseen.discovering",
    "FeatureFilter": "estimators.selection",
    "GNBP": "processes.gnbp",
    "GeneralizedNBPartition": "partitions.generalized",
    "Gibbs": "inference.kernels",
    "GroupedPartition": "topics.grouped_partition",
    "HiddenMarkovModel": "sequences.hidden_markov",
    "Hyperpriors": "processes.hyperpriors",
    "MarkedGNBP": "processes.marked.mgnbp",
    "NBP": "processes.nbp",
    "NaiveBayes": "classification.naive_bayes",
    "PartitionGibbs": "partitions.partition_gibbs",
    "Posterior": "inference.posteriors.posterior",
    "RowPredictive": "processes.predictive",
    "TextCounter": "estimators.text",
    "TopicModel": "topics.topic_model",
    "TruncatedProcess": "processes.truncated",
    "UniformProcess": "partitions.priors",
    "annotate": "io.annotation",
    "bnbp_model": "inference.ready_models",
    "compare_cluster_priors": "clustering.cluster_priors",
    "compare_priors": "inference.posteriors.comparisons",
    "demo_counts": "io.demo",
    "discovery": "unseen.discovering",
    "diversity": "unseen.diversities",
    "feature_effects": "effects.tables",
    "fit": "inference.fitting",
    "gibbs_fn": "inference.conditional_updates",
    "gibbs_kernel": "inference.kernels",
    "gnbp_model": "inference.ready_models",
    "load": "saving.model_files",
    "mgnbp_model": "inference.ready_models",
    "nbp_model": "inference.ready_models",
    "power": "effects.planning",
    "prepare": "processes.density",
    "read_batches": "io.reading",
    "read_counts": "io.reading",
    "save": "saving.model_files",
    "score_batches": "io.streaming",
    "spread_over": "runtime.devices",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("distributions", "plots", "theory"):
            return _import_module(f"jaxcount.{name}")
        if name in _HOMES:
            return getattr(_import_module(f"jaxcount.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'jaxcount' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
