"""Inference on one matrix: the whole job, or its kernel alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcount.counts.groups import group
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.inference.chains import Schedule, seed_from
from jaxcount.inference.hyperpriors import Hyperpriors, as_arrays
from jaxcount.inference.kernel import arrange, pad_alike
from jaxcount.inference.posterior import Posterior
from jaxcount.inference.registry import resolve
from jaxcount.inference.sampling import sample_groups
from jaxcount.numerics.execution import Progress
from jaxcount.options import choose


def _with_rows(counts: Any) -> Counts:
    counts = as_counts(counts)
    if not len(counts):
        raise ValueError(f"counts has no rows: its shape is {counts.shape}.")
    return counts


def fit(
    counts: Any,
    process: str = "gnbp",
    *,
    method: str = "gibbs",
    hyperpriors: Hyperpriors | str = "default",
    num_chains: int = 4,
    num_warmup: int = 500,
    num_samples: int = 500,
    thinning: int = 1,
    random_state: Any = 0,
    progress: Progress | None = None,
) -> Posterior:
    """Sample the posterior of a process's parameters, given one matrix.

    The chains run in parallel and in float64, whatever JAX's global setting.

    Args:
        counts: rows × columns: dense, sparse, a DataFrame, `Counts` or the result of `prepare`.
        process: ``"nbp"``, ``"gnbp"`` or ``"bnbp"``.
        method: ``"gibbs"``.
        hyperpriors: ``"default"``, ``"published"`` or a `Hyperpriors`.
        num_chains: independent chains.
        num_warmup: the sweeps that each discards.
        num_samples: the draws that each keeps.
        thinning: the sweeps for each kept draw.
        random_state: an integer, a NumPy generator, or None for a fresh seed.
        progress: called from time to time with the sweeps done and their total.

    Example:
        >>> posterior = fit([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> posterior.samples["mass"].shape
        (4, 500)
    """
    kernel, hyperpriors = resolve(process, hyperpriors)
    sample = choose("method", method, {"gibbs": sample_groups})
    schedule, seed = (
        Schedule(num_chains, num_warmup, num_samples, thinning),
        seed_from(random_state),
    )
    counts = _with_rows(counts)
    one_group = np.zeros(len(counts), int)
    (draws,) = sample(
        kernel,
        counts.matrix,
        one_group,
        hyperpriors,
        schedule,
        seed,
        keep_rows=True,
        progress=progress,
    )
    return Posterior(process, hyperpriors, counts, draws)


class GibbsKernel(NamedTuple):
    """``init(key) -> state`` and ``step(key, state) -> (state, draw)``. The state is opaque."""

    init: Callable[[Array], Any]
    step: Callable[[Array, Any], tuple[Any, dict[str, Array]]]


def gibbs_kernel(
    counts: Any, process: str = "gnbp", *, hyperpriors: Hyperpriors | str = "default"
) -> GibbsKernel:
    """The Gibbs sampler of a process as two pure functions, for a loop of your own.

    They need ``jax_enable_x64``, and work under ``jit``, ``vmap`` and ``lax.scan``. A draw has the
    keys of `Posterior.samples`. The arguments are those of `fit`.

    Example:
        >>> kernel = gibbs_kernel([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> with jax.enable_x64(True):
        ...     keys = jax.random.split(jax.random.key(0), 101)
        ...     state = kernel.init(keys[0])
        ...     state, draws = jax.lax.scan(lambda s, key: kernel.step(key, s), state, keys[1:])
        >>> draws["mass"].shape
        (100,)
    """
    kernel, hyperpriors = resolve(process, hyperpriors)
    matrix = _with_rows(counts).matrix
    num_rows, priors = matrix.shape[0], as_arrays(hyperpriors)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        grouped = group(matrix, np.zeros(num_rows, int), 1)
        (layout,) = jax.device_put(pad_alike([arrange(kernel, grouped)]))

    @jax.jit
    def sweep(key: Array, state: Any, layout: Any) -> tuple[Any, dict[str, Array]]:
        state, draw = kernel.step(key, state, layout, priors)
        named = {name: getattr(draw, name)[1] for name in ("mass", "concentration", "total_weight")}
        own = jax.tree.map(lambda own: own[1 : num_rows + 1], draw.own)
        return state, named | kernel.name_rows(own)

    return GibbsKernel(lambda key: kernel.init(key, layout), lambda *pair: sweep(*pair, layout))
