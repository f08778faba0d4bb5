"""Clustering count rows, with or without a number of clusters.

To add an option, store it in ``__init__`` and describe it in the class's docstring. If the chains
depend on it, check it in `Clustering._settings`, which hands it to them in `ClusterSettings`. If
they do not, check it in the method that uses it, and leave it out of what ``fit`` records in a
checkpoint, so that a run can be resumed with another value.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import (
    CountsLike,
    RandomState,
    choose,
    flag,
    is_inferred,
    number_between,
    whole_number,
)
from jaxcount.clustering.cluster_chains import ClusterRun, ClusterSettings, sample_clusters
from jaxcount.clustering.document_gibbs import Moves
from jaxcount.clustering.fitted_clusters import (
    Clusters,
    FittedParameters,
    distinctive,
    summarise,
    votes_against,
)
from jaxcount.clustering.hierarchy import Hierarchy, PooledHierarchy
from jaxcount.clustering.left_to_right import Estimate, Method, left_to_right
from jaxcount.clustering.likelihoods import (
    LEVELS,
    LIKELIHOODS,
    STORED_LIKELIHOODS,
    RowModel,
    is_deep,
)
from jaxcount.clustering.loops.cluster_parameters import BETA_RANGE
from jaxcount.clustering.loops.documents import by_token
from jaxcount.clustering.prior_families import FAMILIES, PARAMETERS, Family
from jaxcount.counts.entries import summed
from jaxcount.counts.overlap import SeenFeatures, without
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator, check_size, check_tokens
from jaxcount.mcmc.diagnostics import trace_table
from jaxcount.mcmc.schedules import Schedule, seed_from
from jaxcount.partitions.priors import PartitionPrior
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath, saved_settings
from jaxcount.storage.training_data import NoTrainingDataError, training_data

_MAX_TOKENS = 2**30
_MAX_RAW_TOKENS = 50_000_000
_USUAL_SWEEPS = 100
_USUAL_THINNING = 5
_USUAL_SPLIT_MERGES = 10
_LONG_ROW = 1_000  # non-zeros
_FIRST_VALUES = {"concentration": 1.0, "discount": 0.1, "probs": 0.9}  # if they are inferred


class Clustering(ClusterMixin, CountEstimator):
    """A mixture of documents under a prior on partitions (Wallach et al., 2010).

    Collapsed Gibbs sweeps and split-merge moves find a fine partition, and the result is one level
    of a hierarchy over it. Columns are matched as in `NaiveBayes`, and empty ones play no part. The
    fitted model keeps its training counts, so that `cut` can give any other number of clusters. By
    default `save` leaves them out, with ``labels_``, ``uncertainty_`` and ``draws_``. A loaded
    model can be cut to any number up to that of the fine partition.

    Args:
        prior: ``"uniform"``, ``"dirichlet"``, ``"pitman-yor"`` or ``"generalized"``.
        n_clusters: the number at which to `cut` the result. ``"auto"`` chooses one, and None gives
            the sampler's fine partition.
        concentration: θ, or the generalized prior's mass. Like the next two, a number or
            ``"infer"``.
        discount: of the Pitman-Yor and generalized priors.
        probs: p, of the generalized prior.
        likelihood: the three-level Dirichlet model with ``"raw"``, ``"scaled"``, ``"presence"`` or
            ``"minimal-path"`` counts, or ``"multinomial"``, the exact Dirichlet-multinomial.
            ``"auto"`` is ``"scaled"`` if the non-zeros have a mean above 4, or else ``"raw"``.
        betas: ``"infer"``, or a dict that fixes any of ``"corpus"``, ``"cluster"`` and
            ``"document"``. The multinomial has only ``"cluster"``.
        coarseness: halfway through warm-up, an inferred cluster β is multiplied by this and then
            fixed. More gives fewer clusters. With 1 it stays inferred, which gives the best
            held-out likelihood but splits a large class into subtopics. It also stays inferred if
            warm-up has 25 sweeps or fewer.
        shuffle: whether each chain takes the rows in a random order of its own. Turn it off if
            their order means something to the uniform process, as that of time may.
        num_sweeps: the sweeps of each chain, warm-up included. By default they make 100 and, unless
            ``num_warmup`` is given, go on until they settle, up to 1,500. If the rows have a mean
            of 1,000 non-zeros or more, and neither of the next two is given, the run is *brief*:
            6 sweeps and up to 90, with the βs held at their modes.
        num_warmup: the sweeps that each chain discards. By default, half.
        thinning: the sweeps between kept draws. By default 5, or 1 in a brief run.
        num_chains: independent chains, which run in parallel.
        num_split_merges: the proposals after each sweep. By default 10, or 1 in a brief run.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    Attributes:
        labels_: each row's cluster, with the largest cluster first.
        n_clusters_: the number of clusters.
        cluster_sizes_: the rows of each.
        uncertainty_: for each row, the share of the draws that put it in another cluster.
        draws_: the fine labels of every kept draw, of shape (chain, draw, row).
        likelihood_: the likelihood that was used.
        parameters_: a dict of the prior's parameters: their medians, if inferred.
        betas_: the same for the βs.
        trace_: a DataFrame with a row for each chain and draw.
        n_features_in_: the width of the training matrix.
        column_names_: its column names, or None.
        column_ids_: their gene IDs, or None.
        feature_names_in_: the same as an array, if they are all strings.
        descriptions_: their taxa or gene symbols as a Series, if ``column_data`` had any, or None.

    Examples:
        >>> rows = [[9, 6, 0, 0]] * 6 + [[0, 0, 8, 4]] * 4
        >>> Clustering(random_state=0).fit_predict(rows).tolist()
        [0, 0, 0, 0, 0, 0, 1, 1, 1, 1]

    References:
        Wallach, Jensen, Dicker and Heller (2010). An alternative prior process for
        nonparametric Bayesian clustering. AISTATS.
    """

    _clusters: Clusters  # those that were found or, in a finer cut, their parts
    _groups: np.ndarray  # the label of each of those clusters, which a cut may have merged
    _totals: sparse.csr_array  # labels × columns: the summed counts
    _hierarchy: Hierarchy | PooledHierarchy | None
    labels_: np.ndarray = training_data()
    uncertainty_: np.ndarray = training_data()
    draws_: np.ndarray = training_data()

    def __init__(
        self,
        prior: str = "uniform",
        *,
        n_clusters: int | str | None = "auto",
        concentration: float | str = "infer",
        discount: float | str = "infer",
        probs: float | str = "infer",
        likelihood: str = "auto",
        betas: Mapping[str, float] | str = "infer",
        coarseness: float = 3.0,
        shuffle: bool = True,
        num_sweeps: int | None = None,
        num_warmup: int | None = None,
        thinning: int | None = None,
        num_chains: int = 4,
        num_split_merges: int | None = None,
        layer: str | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.prior = prior
        self.n_clusters = n_clusters
        self.concentration = concentration
        self.discount = discount
        self.probs = probs
        self.likelihood = likelihood
        self.betas = betas
        self.coarseness = coarseness
        self.shuffle = shuffle
        self.num_sweeps = num_sweeps
        self.num_warmup = num_warmup
        self.thinning = thinning
        self.num_chains = num_chains
        self.num_split_merges = num_split_merges
        self.layer = layer
        self.random_state = random_state

    def _schedule(self, matrix: sparse.csr_array, saved: dict[str, Any]) -> tuple[Schedule, bool]:
        """How long the chains run, and whether that is briefly. ``saved`` is from a checkpoint."""
        if self.num_sweeps is None and self.num_warmup is None and self.thinning is None:
            # A long row's cluster is all but certain after one sweep. Four draws can show a drift.
            brief = Schedule(self.num_chains, num_warmup=2, num_samples=4, thinning=1)
            goes_on_as_begun = saved.get("num_sweeps", brief.num_sweeps) == brief.num_sweeps
            if matrix.nnz >= _LONG_ROW * matrix.shape[0] and goes_on_as_begun:
                return brief.with_thinned_rounds(), True
        thinning = _USUAL_THINNING if self.thinning is None else self.thinning
        schedule = Schedule.of_sweeps(
            self.num_chains, self.num_sweeps, self.num_warmup, thinning, usual_sweeps=_USUAL_SWEEPS
        )
        return schedule, False

    def _settings(self, likelihood: str, *, is_brief: bool) -> ClusterSettings:
        """Check the options of the model and of its sampler."""
        family = choose("prior", self.prior, FAMILIES)
        row_model = LIKELIHOODS[likelihood]
        unconstrained_prior, infers_prior = self._prior_options(family)
        betas, infers_betas = self._beta_options(row_model)
        num_split_merges = 1 if is_brief else _USUAL_SPLIT_MERGES
        if self.num_split_merges is not None:
            num_split_merges = whole_number("num_split_merges", self.num_split_merges, minimum=0)
        return ClusterSettings(
            row_model=row_model,
            family=family,
            unconstrained_prior=unconstrained_prior,
            betas=betas,
            moves=Moves(infers_prior, infers_betas, num_split_merges),
            coarseness=number_between("coarseness", self.coarseness, 1e-3, 1e3),
            shuffle=flag("shuffle", self.shuffle),
            is_brief=is_brief,
        )

    def _prior_options(self, family: Family) -> tuple[np.ndarray, np.ndarray]:
        """The prior's first unconstrained parameters, and which of them are inferred."""
        given = {name: getattr(self, name) for name in PARAMETERS}
        fixed = {name: value for name, value in given.items() if not is_inferred(value)}
        for name, value in fixed.items():
            if name not in family.ranges:
                raise ValueError(f"The {self.prior} prior has no {name}, so leave it at 'infer'.")
            number_between(name, value, *family.ranges[name])
        values = _FIRST_VALUES | fixed
        if "discount" not in family.ranges:
            values["discount"] = 0.0
        infers = [name in family.ranges and name not in fixed for name in PARAMETERS]
        return family.unconstrained(**values), np.array(infers)

    def _beta_options(self, row_model: RowModel) -> tuple[np.ndarray, np.ndarray]:
        """The β of each level, which is 1 unless it is fixed, and which of them are inferred."""
        fixed = {} if is_inferred(self.betas) else self.betas
        if not isinstance(fixed, Mapping):
            raise ValueError(f"betas must be 'infer' or a dict by level, not {fixed!r}.")
        for level, value in fixed.items():
            choose("A key of betas", level, dict.fromkeys(row_model.levels))
            number_between(f"betas[{level!r}]", value, *BETA_RANGE)
        betas = [fixed.get(level, 1) for level in LEVELS]
        infers = [level in row_model.levels and level not in fixed for level in LEVELS]
        return np.array(betas, float), np.array(infers)

    def fit(
        self,
        X: CountsLike,
        y: object = None,
        *,
        progress: Progress | None = None,
        checkpoint: CheckpointPath = None,
    ) -> Self:
        """Sample the partition.

        Args:
            X: rows × features: dense, sparse, a data frame, an AnnData or `Counts`.
            y: ignored.
            progress: called from time to time with the sweeps done and their total.
            checkpoint: a file in which the chains are kept. The same call resumes from it.
        """
        counts = as_counts(X, self.layer)
        matrix = counts.matrix
        saved = saved_settings(checkpoint)
        schedule, is_brief = self._schedule(matrix, saved)
        choices = {"auto": "scaled" if is_deep(matrix) else "raw"}
        choices |= {name: name for name in LIKELIHOODS}
        likelihood = choose("likelihood", self.likelihood, choices)
        check_size(counts)
        check_tokens(matrix)
        wanted = _checked_n_clusters(self.n_clusters, len(counts))

        # A checkpoint records the options on which the chains depend, which leaves out the cut.
        recorded = self.get_params() | schedule.lengths
        del recorded["n_clusters"]
        if self.likelihood == "auto":  # A run that began under another default goes on as it began.
            likelihood = saved.get("likelihood", likelihood)
            recorded["likelihood"] = likelihood
        settings = self._settings(likelihood, is_brief=is_brief)
        recorded["thinning"] = schedule.thinning
        # A run that began when the default was the fine partition still ends in that.
        recorded["has_level"] = saved.get("has_level", not saved)
        if wanted == "auto" and not recorded["has_level"]:
            wanted = None
        recorded["num_split_merges"] = settings.moves.num_split_merges
        _check_total(matrix, likelihood)
        seed = seed_from(self.random_state)
        file, seed = Checkpoint.of(checkpoint, [counts], recorded, seed, is_always_on_cpu=True)

        run = sample_clusters(
            settings, matrix, schedule, seed=seed, progress=progress, checkpoint=file
        )
        self._keep(run, settings, likelihood, counts, wanted)
        return self

    def _keep(
        self,
        run: ClusterRun,
        settings: ClusterSettings,
        likelihood: str,
        counts: Counts,
        wanted: int | str | None,
    ) -> None:
        """Set the fitted attributes, from a summary of the kept draws."""
        kept = run.kept
        self.draws_ = kept.labels
        draws = self.draws_.reshape(-1, len(counts))
        self._hierarchy = Hierarchy(counts.matrix, *summarise(draws), draws)
        self._seen = SeenFeatures.of(counts.matrix)

        unconstrained_prior = np.median(kept.prior, (0, 1))
        log_betas = np.median(kept.log_betas, (0, 1))
        fitted = FittedParameters(self.prior, likelihood, unconstrained_prior, np.exp(log_betas))
        self._cut_rows(self._hierarchy, fitted, wanted)
        prior_values = settings.family.values(unconstrained_prior)
        self.parameters_ = {name: float(value) for name, value in prior_values.items()}
        betas = _betas_by_level(settings, log_betas)
        self.betas_ = {level: float(beta) for level, beta in betas.items()}
        self.trace_ = _trace(settings, run)
        self._note_features(counts)

    def _required_hierarchy(self) -> Hierarchy | PooledHierarchy:
        if self._hierarchy is None:
            raise ValueError(
                "This model was saved in format 1, without the rows that its hierarchy needs. "
                "Fit it again."
            )
        return self._hierarchy

    def _cut_rows(
        self, hierarchy: Hierarchy, parameters: FittedParameters, n_clusters: int | str | None
    ) -> None:
        """Set the attributes that depend on ``n_clusters``."""
        num_rows = len(hierarchy.labels)
        self.n_clusters_ = _size_of_cut(n_clusters, hierarchy, hierarchy.num_found, num_rows)
        leaves, self._groups = hierarchy.cut(self.n_clusters_)
        self.labels_ = self._groups[leaves]
        self.uncertainty_ = hierarchy.uncertainty
        if self.n_clusters_ < hierarchy.num_found:
            # A row that wavers between two clusters is certain once they are merged.
            self.uncertainty_ = votes_against(self.labels_, self.draws_.reshape(-1, num_rows))
        self.cluster_sizes_ = np.bincount(self.labels_)
        self._clusters = Clusters.of(hierarchy.matrix, leaves, parameters)
        self._totals = summed(hierarchy.matrix, self.labels_)

    def _cut_leaves(self, pooled: PooledHierarchy) -> None:
        """The same cut from the leaves' totals, for a model that was saved without its rows."""
        tree = pooled.tree
        self.n_clusters_ = _size_of_cut(self.n_clusters, pooled, tree.num_found, tree.sizes.sum())
        if self.n_clusters_ > len(tree.sizes):
            raise NoTrainingDataError.needed_by(f"A cut into more than {len(tree.sizes)} clusters")
        leaf_labels = tree.clusters(self.n_clusters_)
        self.cluster_sizes_ = np.bincount(leaf_labels, tree.sizes).astype(int)
        self._totals = summed(pooled.totals, leaf_labels)

        # As in `_cut_rows`, new rows are scored in clusters no coarser than those that were found.
        num_parts = max(self.n_clusters_, tree.num_found)
        leaf_parts = tree.joined(num_parts)
        self._groups = leaf_labels[:num_parts]
        self._clusters = replace(
            self._clusters,
            counts=summed(pooled.counts.T.tocsr(), leaf_parts).T.tocsr(),
            members=np.bincount(leaf_parts, tree.sizes).astype(int),
        )

    def cut(self, n_clusters: int | str | None) -> Self:
        """A copy with ``n_clusters``: a number, ``"auto"``, or None for the fine ones.

        It samples nothing, and equals a fit with that ``n_clusters`` and the same seed. Each
        cluster of a finer cut lies within one of a coarser cut.
        """
        check_is_fitted(self)
        result = copy(self).set_params(n_clusters=n_clusters)
        hierarchy = self._required_hierarchy()
        if isinstance(hierarchy, PooledHierarchy):
            result._cut_leaves(hierarchy)
        else:
            result._cut_rows(hierarchy, self._clusters.parameters, n_clusters)
        return result

    @property
    def hierarchy_(self) -> pd.DataFrame:
        """The merges that lead from these clusters to one, in order.

        Each row joins the clusters ``left`` and ``right`` into a new one of ``size`` rows, which
        the index numbers. ``cost`` is the fall in the log likelihood that scores merges.
        """
        check_is_fitted(self)
        return self._required_hierarchy().table(self.n_clusters_)

    @property
    def likelihood_(self) -> str:
        check_is_fitted(self)
        return self._clusters.likelihood.removesuffix("-in-order")

    @property
    def prior_(self) -> PartitionPrior:
        """The prior on the training rows' partition, at ``parameters_``."""
        check_is_fitted(self)
        concentration, *others = self.parameters_.values()
        num_rows = int(self.cluster_sizes_.sum())
        return FAMILIES[self._clusters.prior].make(concentration, num_rows, *others)

    def _new_rows(self, X: CountsLike) -> sparse.csr_array:
        check_is_fitted(self)
        matrix = self._aligned(self._counts(X))
        _check_total(matrix, self._clusters.likelihood)
        return matrix

    def membership_proba(self, X: CountsLike, *, allow_new: bool = False) -> np.ndarray:
        """Rows × clusters, with each row taken as the next one after training.

        With ``allow_new``, a last column holds the probability of a new cluster. Features that
        training seems not to have measured are left out, as in `NaiveBayes`.
        """
        matrix = self._new_rows(X)
        if flag("allow_new", allow_new):
            ignored = self._seen.unmeasured_beside_known(matrix)
            labels = np.append(self._groups, self.n_clusters_)
        else:
            ignored = self._seen.unmeasured(matrix)
            labels = self._groups
        log_odds = self._clusters.log_odds(without(matrix, ignored))
        probabilities = softmax(log_odds[:, : len(labels)], 1)
        # The clusters that a cut has merged add up their probabilities.
        has_label = sparse.eye_array(labels.max() + 1, format="csr")[labels]
        return probabilities @ has_label

    def predict(self, X: CountsLike, *, allow_new: bool = False) -> np.ndarray:
        """Each row's most probable cluster. With ``allow_new``, a new one is −1."""
        best = self.membership_proba(X, allow_new=allow_new).argmax(1)
        return np.where(best < self.n_clusters_, best, -1)

    def log_evidence(
        self,
        X: CountsLike,
        *,
        method: str = "weighted",
        num_particles: int = 20,
        num_runs: int = 4,
        max_resweep: int | None = 20,
        shuffle: bool | None = None,
        random_state: RandomState = 0,
        progress: Progress | None = None,
    ) -> Estimate:
        """ln P(tokens of X | training rows and their clusters), with the clusters of X summed out.

        The training rows are in the fine partition, or in ``labels_`` if that is finer still.
        The result is a float that also has a ``standard_error``, and the ``runs`` behind it.

        Args:
            X: the held-out rows. A column with a new name widens the vocabulary.
            method: ``"weighted"``, which resamples its particles, or ``"published"``, which does
                not, and stays biased however many there are.
            num_particles: of each run.
            num_runs: independent runs, which go in parallel.
            max_resweep: how many of the latest rows are sampled again before each new one. With
                None it is all, as published, and the time grows with the square of the rows.
            shuffle: whether each run takes the rows in a random order. By default, as in `fit`.
            random_state: an integer, a NumPy generator, or None for a fresh seed.
            progress: called from time to time with the rows done and their total.
        """
        matrix = self._new_rows(X)
        rng = np.random.default_rng(seed_from(random_state))
        num_reswept = matrix.shape[0]
        if max_resweep is not None:
            num_reswept = min(whole_number("max_resweep", max_resweep, minimum=0), num_reswept)
        options = Method(
            resamples=choose("method", method, {"weighted": True, "published": False}),
            max_resweep=num_reswept,
            num_particles=whole_number("num_particles", num_particles, minimum=1),
            num_runs=whole_number("num_runs", num_runs, minimum=2),
            shuffle=flag("shuffle", self.shuffle if shuffle is None else shuffle),
        )
        return left_to_right(self._clusters, matrix, options, rng, progress)

    def score(self, X: CountsLike, y: object = None) -> float:
        """`log_evidence` for each token, for ``GridSearchCV``."""
        counts = self._counts(X)
        return float(self.log_evidence(counts)) / max(int(counts.matrix.data.sum()), 1)

    def top_features(self, top: int = 10, *, names: object = None) -> pd.DataFrame:
        """Clusters × ranks: the features that most set each apart, by name or column number.

        They are ranked by p ln(p/q), where p is a feature's share of the cluster's counts and q of
        all counts. A cluster with fewer features has None at the remaining ranks.

        Args:
            top: the number of features.
            names: what to call the features: a name for each column, a fitted ``CountVectorizer``,
                or a dict or Series from their own names, such as ``descriptions_``.
        """
        check_is_fitted(self)
        columns = distinctive(self._totals, whole_number("top", top, minimum=1))
        lengths = [len(ranked) for ranked in columns]
        all_names = self._named(np.concatenate(columns), names)
        by_cluster = np.split(all_names, np.cumsum(lengths)[:-1])
        width = max(lengths)
        rows = [ranked.tolist() + [None] * (width - len(ranked)) for ranked in by_cluster]
        table = pd.DataFrame(rows, dtype=object)
        return table.rename_axis(index="cluster", columns="rank")


def _checked_n_clusters(n_clusters: object, num_rows: int) -> int | str | None:
    if n_clusters is None:
        return None
    if isinstance(n_clusters, str):
        if n_clusters != "auto":
            raise ValueError(f"n_clusters must be a number, 'auto' or None, not {n_clusters!r}.")
        return n_clusters
    number = whole_number("n_clusters", n_clusters, minimum=1)
    if number > num_rows:
        raise ValueError(f"n_clusters is {number:,}, but X has only n_samples={num_rows:,} rows.")
    return number


def _size_of_cut(
    n_clusters: object, hierarchy: Hierarchy | PooledHierarchy, num_found: int, num_rows: int
) -> int:
    wanted = _checked_n_clusters(n_clusters, num_rows)
    if wanted is None:
        return num_found
    return wanted if isinstance(wanted, int) else hierarchy.level


def _check_total(matrix: sparse.csr_array, likelihood: str) -> None:
    """Refuse counts that would take too long, or that would overflow the loops' 32 bits."""
    row_model = STORED_LIKELIHOODS[likelihood]
    total = matrix.data.sum()
    if by_token(row_model.likelihood) and total > _MAX_RAW_TOKENS:
        raise ValueError(
            f"X has {total:,} tokens, and the limit is {_MAX_RAW_TOKENS:,}. "
            "Use likelihood='scaled', or thin the counts."
        )
    most = max(row_model.amounts(matrix).sum(), matrix.data.max(initial=0))
    if most > _MAX_TOKENS:
        raise ValueError(
            f"X has {most:,} tokens to be counted together, and the limit is {_MAX_TOKENS:,}. "
            "Thin the counts."
        )


def _betas_by_level(settings: ClusterSettings, log_betas: np.ndarray) -> dict[str, np.ndarray]:
    """The βs that the likelihood has, from logarithms along a last axis."""
    levels = settings.row_model.levels
    return {level: np.exp(log_betas[..., LEVELS.index(level)]) for level in levels}


def _trace(settings: ClusterSettings, run: ClusterRun) -> pd.DataFrame:
    draws = run.draws
    betas = _betas_by_level(settings, draws.log_betas)
    columns = {
        "num_clusters": draws.labels.max(-1) + 1,
        "log_joint": draws.log_joint,
        **settings.family.values(draws.prior),
        **{f"{level}_beta": values for level, values in betas.items()},
    }
    return trace_table(run.segments, columns)
