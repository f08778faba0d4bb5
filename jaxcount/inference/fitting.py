"""Inference on one matrix."""

from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from jaxcount.arguments import CountsLike, RandomState, is_inferred, warn
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.inference.estimation import Estimation, resolve
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.mcmc.diagnostics import disagreement, least_agreed
from jaxcount.mcmc.schedules import Schedule
from jaxcount.numerics.loops.constants import INFERRED_DISCOUNTS
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import CheckpointPath, saved_settings

if TYPE_CHECKING:
    import optax

_USUAL_WARMUP = 500
_USUAL_SAMPLES = 500
_MOST_ROW_DRAWS = 40_000_000  # by default; each takes 16 bytes


def with_rows(counts: CountsLike) -> Counts:
    """The counts as `Counts`, which must have a row."""
    counts = as_counts(counts)
    if not len(counts):
        raise ValueError(f"counts has no rows: its shape is {counts.shape}.")
    return counts


def _within_memory(schedule: Schedule, num_rows: int) -> Schedule:
    """The usual schedule keeps fewer of its sweeps, if the rows' draws would be too many."""
    if (schedule.num_samples, schedule.thinning) != (_USUAL_SAMPLES, 1):
        return schedule
    thinning = ceil(schedule.num_chains * _USUAL_SAMPLES * num_rows / _MOST_ROW_DRAWS)
    return replace(schedule, num_samples=ceil(_USUAL_SAMPLES / thinning), thinning=thinning)


def _watched(
    model: Process, draws: PriorParameters, counts: Counts, *, is_thinned: bool
) -> dict[str, np.ndarray]:
    """The draws on which the chains must agree: those of the inferred scalars, and of one row."""
    watched = {name: x for name, x in draws.scalars.items() if model.extras.get(name) is None}
    if draws.row_parameter is not None:
        # Among very many rows with few draws, the worst would look bad by chance.
        row = counts.matrix.sum(1).argmax() if is_thinned else least_agreed(draws.row_parameter)
        watched[f"{model.row.names[0]} of row {row}"] = draws.row_parameter[..., row]
    return watched


def _warn_if_at_bound(discounts: np.ndarray) -> None:
    low, high = INFERRED_DISCOUNTS
    lower, median, upper = np.quantile(discounts, [0.05, 0.5, 0.95])
    if lower < low + 0.2 or upper > high - 0.005:
        warn(
            f"The discount is about {median:.3g}, near the end of the range from {low:g} "
            f"to {high:g} in which it is inferred. To go beyond that, give it as a number."
        )


@usual_promotion
def fit(
    counts: CountsLike,
    process: str = "gnbp",
    *,
    discount: float | str = 0.0,
    method: str = "gibbs",
    kernel: str = "collapsed",
    hyperpriors: Hyperpriors | str = "default",
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thinning: int | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    max_steps: int = 2_000,
    layer: str | None = None,
    random_state: RandomState = 0,
    progress: Progress | None = None,
    checkpoint: CheckpointPath = None,
) -> Posterior:
    """Sample the posterior of a process's parameters given one matrix, or find its mode.

    The work is parallel and in float64, whatever JAX's global setting.

    Unless ``num_warmup``, ``num_samples`` or ``thinning`` is given, chains that disagree go on with
    twice the warm-up and twice the thinning, up to 15,000 sweeps in all. A `ConvergenceWarning`
    says if they still disagree at the end.

    Args:
        counts: rows × columns: whatever `Counts` takes, `Counts` or the result of `prepare`.
        process: ``"nbp"``, ``"gnbp"``, ``"bnbp"``, or ``"mgnbp"`` for the `MarkedGNBP`.
        discount: from −50 to below 1, or ``"infer"`` to sample it between −4 and 0.99. Above 0 the
            features grow as a power of the rows, as words do, and below 0 they run out.
        method: ``"gibbs"``, or ``"map"`` for the mode of the marginal posterior of ln γ, ln c, and
            the rows' logits or log dispersions.
        kernel: ``"collapsed"``, or ``"published"`` for the sweep of Zhou, Padilla and Scott.
        hyperpriors: ``"default"``, ``"published"`` or a `Hyperpriors`.
        num_chains: independent chains.
        num_warmup: the sweeps that each discards, by default 500. The collapsed kernel tunes
            itself for 100 sweeps, so it always discards at least those.
        num_samples: the draws that each keeps. By default 500 or, to save memory above 20,000 rows,
            fewer from the same sweeps.
        thinning: the sweeps for each kept draw, by default 1.
        optimizer: any Optax optimiser, for ``"map"``. By default, L-BFGS.
        max_steps: the most steps that it takes.
        layer: the AnnData layer that holds the counts.
        random_state: an integer, a NumPy generator, or None for a fresh seed.
        progress: called from time to time with the work done and its total.
        checkpoint: a file in which the chains are kept. The same call resumes from it.

    Examples:
        >>> posterior = fit([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> posterior.samples["mass"].shape
        (4, 500)
    """
    model, hyperpriors = resolve(process, hyperpriors, discount)
    asked = Schedule(
        num_chains,
        _USUAL_WARMUP if num_warmup is None else num_warmup,
        _USUAL_SAMPLES if num_samples is None else num_samples,
        1 if thinning is None else thinning,
    )
    estimation = Estimation(model, hyperpriors, method, kernel, asked, optimizer, max_steps)
    counts = with_rows(as_counts(counts, layer))

    # The lengths that were left open are ours to choose, but a resumed run goes on as it began.
    saved = saved_settings(checkpoint)
    may_thin = num_samples is None and thinning is None
    if saved:
        may_thin = saved.get("num_samples") != asked.num_samples
    schedule = _within_memory(asked, len(counts)) if may_thin and model.row.names else asked
    is_thinned = schedule != asked
    if num_warmup is None and num_samples is None and thinning is None:
        schedule = schedule.with_thinned_rounds()
    estimation = replace(estimation, schedule=schedule)

    def unsettled(results: list[PriorParameters]) -> str | None:
        return disagreement(_watched(model, results[0], counts, is_thinned=is_thinned))

    with estimation.placed(counts.matrix, checkpoint):
        estimation, seed = estimation.resuming(checkpoint, [counts], random_state)
        (draws,) = estimation.run([counts.matrix], seed, progress, unsettled)
    posterior = Posterior(process, method, hyperpriors, counts, draws)
    if is_inferred(discount):
        _warn_if_at_bound(draws.scalars["discount"])
    if layer is not None:
        posterior.layer = layer
    return posterior
