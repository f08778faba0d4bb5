"""The result of `fit`."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from scipy import sparse

from jaxcount.arguments import CountsLike, RandomState, flag, warn, whole_number
from jaxcount.counts.gene_ids import ids_of, named_by_id
from jaxcount.counts.matching import aligned
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts, describe
from jaxcount.extras import require
from jaxcount.inference.algorithms import Algorithms, algorithms_of, require_one_rate
from jaxcount.inference.marginal import MAX_TOTAL
from jaxcount.inference.posteriors import checks, held_out, pointwise, simulation
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.mcmc.diagnostics import describe_draws
from jaxcount.mcmc.schedules import seed_from
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.processes.sparse_draws import MAX_SPARSE_CELLS, as_integers
from jaxcount.runtime.forks import refuse_if_forked
from jaxcount.runtime.placement import small_job
from jaxcount.runtime.promotion import usual_promotion_in_methods

_MOST_POINTWISE = 1_000_000


@usual_promotion_in_methods
class Posterior:
    """Draws of a process's parameters, given one matrix. `fit` makes one.

    A mode, from ``method="map"``, is one chain of one draw, and has all the same methods.

    Attributes:
        samples: float64 arrays of shape (chain, draw, ...). Every process has ``mass`` and
            ``concentration``. For each row, both GNBPs have ``probs`` and ``logits``, and the BNBP
            has ``dispersion``. The marked GNBP has ``shape``, and a fit with a discount has
            ``discount``.
        process: ``"nbp"``, ``"gnbp"``, ``"bnbp"`` or ``"mgnbp"``.
        method: ``"gibbs"`` or ``"map"``.
        hyperpriors: the priors that were used.
        counts: the matrix that was fitted. By default `save` keeps it without its rows' names,
            labels and metadata, and with only the IDs and descriptions of its columns.
        layer: the one that holds the counts, if new rows are an AnnData.

    Examples:
        >>> from jaxcount import fit
        >>> posterior = fit([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> list(posterior.summary().index)
        ['mass', 'concentration']
    """

    layer: str | None = None
    # A command sets these, so that its saved model treats new rows as it did those of training.
    text_counter_: Any = None
    feature_filter_: Any = None

    def __init__(
        self,
        process: str,
        method: str,
        hyperpriors: Hyperpriors,
        counts: Counts,
        draws: PriorParameters,
    ) -> None:
        self.process = process
        self.method = method
        self.hyperpriors = hyperpriors
        self.counts = counts
        self._draws = draws
        self.samples: dict[str, np.ndarray] = draws.named()

    def __repr__(self) -> str:
        chains, draws = self.samples["mass"].shape
        held = "mode" if self.method == "map" else f"chains × draws {chains} × {draws}"
        prior = self.process
        if "discount" in self.samples:
            prior += " with a discount"
        return f"Posterior({prior}, {held}, {describe(self.counts)})"

    @property
    def _fitted(self) -> Fitted:
        refuse_if_forked()
        return Fitted.from_chains(self.counts.matrix, self._draws, is_mode=self.method == "map")

    @property
    def _algorithms(self) -> Algorithms:
        return algorithms_of(self._draws.process)

    def _rng(self, random_state: RandomState) -> np.random.Generator:
        # Posteriors of two tables that are given one seed must still draw independently. The mass
        # is rounded, since the draws' last bits vary with the number of cores.
        matrix = self.counts.matrix
        rounded_mass = round(1e4 * np.log1p(self.samples["mass"].mean()))
        parts = matrix.indptr, matrix.data, [rounded_mass]
        checksums = [crc32(np.ascontiguousarray(part, np.int64).data) for part in parts]
        return np.random.default_rng([seed_from(random_state), *checksums])

    def summary(self, *, rows: bool = False) -> pd.DataFrame:
        """The mean, standard deviation and quantiles of each parameter, with two diagnostics.

        ``r_hat`` is the rank-normalised split R-hat, and should be under 1.05. ``ess`` is the bulk
        effective sample size. Chains of fewer than four draws get neither, and a mode has only the
        column ``mode``.

        Args:
            rows: whether to list each row's parameter too.
        """
        scalars = self._draws.scalars
        names = list(scalars)
        parts = [x[..., None] for x in scalars.values()]
        row_names = self._draws.process.row.names
        if rows and row_names:
            name = row_names[0]
            names += [f"{name}[{row}]" for row in self._row_names]
            parts.append(self.samples[name])
        draws = np.concatenate(parts, -1)
        if self.method == "map":
            return pd.DataFrame({"mode": draws[0, 0]}, names)
        return describe_draws(draws).set_axis(names)

    @property
    def _row_names(self) -> pd.Index:
        names = self.counts.row_names
        return pd.RangeIndex(len(self.counts)) if names is None else names

    @small_job
    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """The draws as an ``InferenceData`` for ArviZ 0.x, or as a ``DataTree`` for ArviZ 1.x.

        Args:
            log_likelihood: whether to add what ``arviz.loo`` and ``arviz.compare`` need: each row's
                log probability given the other rows, normalised as by `log_predictive`. By default
                it is added if there are at most a million pairs of a row and a draw. The marked
                GNBP has none.
        """
        arviz = require("arviz", extra="arviz")
        xarray = require("xarray", extra="arviz")
        axes = ("chain", "draw", "row")
        chains, draws = self.samples["mass"].shape
        coordinates = {"chain": np.arange(chains), "draw": np.arange(draws)}
        if self._draws.row_parameter is not None:
            coordinates["row"] = self._row_names.to_numpy()
        variables = {name: (axes[: x.ndim], x) for name, x in self.samples.items()}
        posterior = xarray.Dataset(variables, coordinates, {"inference_library": "jaxcount"})
        groups = {"posterior": posterior}
        if self._wants_log_likelihood(log_likelihood):
            require_one_rate(self._draws.process, "log likelihood by row", "Use compare_priors.")
            values = pointwise.log_likelihood(self._fitted, np.array(self.hyperpriors.row))
            groups["log_likelihood"] = xarray.Dataset(
                {"counts": (axes, values.reshape(chains, draws, -1))},
                coordinates | {"row": self._row_names.to_numpy()},
            )
        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(**groups)
        return xarray.DataTree.from_dict(groups)

    def _wants_log_likelihood(self, choice: bool | None) -> bool:
        if choice is not None:
            return flag("log_likelihood", choice)
        if self.method == "map" or self.counts.matrix.data.sum() > MAX_TOTAL:
            return False
        if not isinstance(self._draws.process, Process):
            return False
        size = self.samples["mass"].size * len(self.counts)
        if size > _MOST_POINTWISE:
            warn(
                f"The log likelihood by row has {size:,} values, so it was left out. Pass "
                "log_likelihood=True to wait for it, or False to silence this warning."
            )
        return size <= _MOST_POINTWISE

    @small_job
    def log_predictive(self, rows: CountsLike, *, num_draws: int | None = None) -> np.ndarray:
        """The log probability of each row, as the next row of the matrix.

        It sums to 1 over the counts in the features seen so far and the sequence of counts in new
        ones; which names the new ones have is not modelled. The row's parameter is integrated
        over its prior, and the weights and tables are summed out, so the processes compare.

        Args:
            rows: a matrix. After a fit on named columns it must have names too, and is matched by
                them, or by gene IDs where both have those. Otherwise it starts with the fitted
                columns, and any further ones are new.
            num_draws: the most posterior draws to average. By default 200 or, for the marked GNBP,
                whose draws cost far more, 8.
        """
        fitted = self._with_draws(self._algorithms.num_draws if num_draws is None else num_draws)
        prior = np.array(self.hyperpriors.row)
        return self._algorithms.log_predictive(fitted, self._aligned(rows), prior)

    def scorer(self, *, num_draws: int = 200) -> held_out.HeldOutScorer:
        """`log_predictive` as a pytree on the device, to call under your own ``jit`` and ``vmap``.

        ``scorer(posterior.encode(rows))`` has a value for each row, and then some for the empty
        rows that pad them. It needs ``jax_enable_x64``.
        """
        require_one_rate(self._draws.process, "scorer", "Use log_predictive or predictive.")
        return held_out.make_scorer(self._with_draws(num_draws), np.array(self.hyperpriors.row))

    def encode(self, rows: CountsLike) -> held_out.HeldOutRows:
        """The rows as a pytree of NumPy arrays for `scorer`."""
        require_one_rate(self._draws.process, "scorer", "Use log_predictive or predictive.")
        return held_out.encode(self._fitted, self._aligned(rows))

    def _with_draws(self, most: int) -> Fitted:
        fitted = self._fitted
        if whole_number("num_draws", most, minimum=1) < len(fitted):
            return fitted.spaced("num_draws", most)
        return fitted

    def _aligned(self, rows: CountsLike) -> sparse.csr_array:
        """The rows with the fitted columns first, in their order, and then any new ones."""
        rows = as_counts(rows, self.layer)
        if self.feature_filter_ is not None:
            rows = self.feature_filter_.transform(rows)
        known = self.counts.column_names
        rows = named_by_id(rows, known, self._column_ids)
        width = self.counts.shape[1]
        matrix = aligned(
            rows.matrix,
            rows.column_names,
            known,
            width,
            "The posterior",
            argument="rows",
            may_be_wider=True,
        )
        self._seen.warn_of_small_overlap(rows, matrix, known)
        return matrix

    @cached_property
    def _column_ids(self) -> pd.Series | None:
        return ids_of(self.counts)

    @cached_property
    def _seen(self) -> SeenFeatures:
        return SeenFeatures.of(self.counts.matrix)

    def predictive(
        self,
        *,
        max_new_columns: int | None = None,
        vocabulary: str = "open",
        random_state: RandomState = 0,
        **row_parameter: ArrayLike,
    ) -> RowPredictive:
        """The distribution of a further row under each draw, in JAX's default precision.

        Its batch shape is (chain, draw, 1), so that the last axis broadcasts against rows.

        Args:
            max_new_columns: only sampling under ``jit`` needs it.
            vocabulary: ``"open"``, or ``"finite"``; see `RowPredictive`.
            random_state: seeds the GNBP's table counts. For a mode they are their means.
            **row_parameter: the new row's ``probs`` or ``logits``, or the BNBP's ``dispersion``.
        """
        parameter = self._draws.process.row.from_named(**row_parameter)
        return self._algorithms.next_row(
            self._fitted,
            self._rng(random_state),
            parameter,
            (*self._draws.mass.shape, 1),
            column_names=self.counts.column_names,
            max_new_columns=max_new_columns,
            vocabulary=vocabulary,
        )

    @small_job
    def sample_rows(
        self,
        num_rows: int,
        *,
        depths: ArrayLike | None = None,
        log2_fold_changes: Mapping[Hashable, float] | pd.Series | None = None,
        groups: ArrayLike | None = None,
        random_state: RandomState = None,
    ) -> Counts:
        """More rows of this matrix, together and under one posterior draw.

        By default each copies the parameter of a fitted row, chosen at random. The fitted columns
        come first. A range of names goes on counting, and other names go on with ``"new 1"``,
        ``"new 2"`` and so on.

        Args:
            num_rows: how many to draw.
            depths: the total of each row, or one total for all. With fold changes, they are by
                default those of fitted rows. Only the GNBP and the marked GNBP take depths.
            log2_fold_changes: changes to plant, by the feature's name or else its position. They
                apply before a row is scaled to its depth, so the other features' shares move too.
            groups: a number for each row, which multiplies the changes and becomes its label. By
                default it is 0 for the first half of the rows, and 1 for the rest.
            random_state: an integer, a NumPy generator, or None for a fresh seed.

        Examples:
            >>> from jaxcount import fit
            >>> posterior = fit([[3, 0, 1, 7], [0, 2, 1, 12]])
            >>> study = posterior.sample_rows(4, depths=50, log2_fold_changes={3: -2})
            >>> study.matrix.sum(1).tolist(), study.labels.tolist()
            ([50, 50, 50, 50], [0, 0, 1, 1])
        """
        whole_number("num_rows", num_rows, minimum=1, maximum=MAX_SPARSE_CELLS)
        rng = self._rng(random_state)
        changes = simulation.checked_changes(self.counts, num_rows, log2_fold_changes, groups)
        if depths is None and changes is None:
            matrix = simulation.like_fitted_rows(self._fitted, rng, num_rows)
        else:
            totals = simulation.checked_depths(self.counts, rng, num_rows, depths)
            abundances = simulation.abundances(self._fitted, rng, num_rows)
            if changes is not None:
                abundances = changes.applied(abundances)
            matrix = simulation.at_depths(abundances, rng, totals)
        matrix = simulation.without_empty_new_columns(matrix, self.counts.shape[1])

        names = self.counts.column_names
        if isinstance(names, pd.RangeIndex):
            names = pd.RangeIndex(matrix.shape[1]) * names.step + names.start
        elif names is not None:
            fresh = pd.Index([f"new {number + 1}" for number in range(matrix.shape[1])])
            names = names.append(fresh.difference(names, sort=False))[: matrix.shape[1]]
        labels = None if changes is None else changes.groups
        return Counts(as_integers(matrix), column_names=names, labels=labels)

    @small_job
    def replicate(self, num_matrices: int = 1, *, random_state: RandomState = None) -> list[Counts]:
        """Fresh matrices with columns of their own, each from the parameters of one draw."""
        rng = self._rng(random_state)
        fitted = self._fitted
        size = whole_number("num_matrices", num_matrices, minimum=1)
        fitted = fitted.take(rng.integers(len(fitted), size=size))

        def named(matrix: sparse.coo_array) -> Counts:
            return Counts(as_integers(matrix), row_names=self.counts.row_names)

        return list(simulation.replicas(fitted, rng, named))

    @small_job
    def check(self, num_matrices: int = 100, *, random_state: RandomState = 0) -> checks.Checks:
        """Statistics of the matrix beside those of ``num_matrices`` replicas."""
        fitted = self._fitted.spaced("num_matrices", num_matrices)
        measured = simulation.replicas(fitted, self._rng(random_state), checks.measure)
        observed = checks.measure(self.counts.matrix.tocoo().astype(float))
        return checks.collect(observed, measured, self.counts.row_names)
