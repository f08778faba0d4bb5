"""The mode of the marginal posterior, by Optax.

It is the mode in (ln γ, ln c) and the other parameters' unconstrained forms. The best γ for any
other values is known, and with it the objective is the density that the collapsed sampler uses.
"""

import warnings
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from scipy import sparse

from jaxcount.arguments import whole_number
from jaxcount.inference.marginal import Marginal, Padded, arrange_summaries, as_draw, starting_rows
from jaxcount.mcmc.diagnostics import ConvergenceWarning
from jaxcount.processes.hyperpriors import Hyperpriors, PriorArrays, as_arrays
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.runtime.threads import Progress, parallel_map

# Gradients, for a step of about one posterior standard deviation.
_STOP_BELOW = 1e-6
_WARN_ABOVE = 1e-2


@cache
def _lbfgs() -> optax.GradientTransformation:
    """It is a static argument, so a new one for each call would compile again."""
    return optax.lbfgs()


class _Search(NamedTuple):
    """The optimiser's progress. ``best`` is the point with the smallest gradient so far."""

    num_steps: Array | int
    point: Array
    optimizer_state: optax.OptState
    best: Array
    least_gradient: Array | float


@partial(jax.jit, static_argnums=(0, 1, 2))
def _maximise(
    process: Process,
    optimizer: optax.GradientTransformation,
    whiten: bool,
    data: Padded,
    priors: PriorArrays,
    max_steps: Array,
) -> tuple[PriorParameters, Array]:
    """The mode, and the size of the gradient there."""
    target = Marginal(process, data, priors)
    rows = data.summary.rows
    # One vector holds the rows' parameters, then ln c, and then the extra parameters.
    num_rows = len(rows.sizes)
    ones = np.ones(1 + len(process.inferred))
    start = jnp.append(starting_rows(process, data), 0 * ones)
    # These are rough posterior standard deviations. In those units, L-BFGS needs few steps.
    deviations = lax.rsqrt(1 + jnp.append(rows.sizes, jnp.sqrt(data.summary.num_columns) * ones))
    scale = deviations if whiten else jnp.ones_like(start)
    optimizer = optax.with_extra_args_support(optimizer)

    @jax.jit
    def loss(point: Array) -> Array:
        x = point * scale
        return -target.log_density(x[num_rows], x[:num_rows], x[num_rows + 1 :])

    def goes_on(search: _Search) -> Array:
        return jnp.logical_and(search.num_steps < max_steps, search.least_gradient > _STOP_BELOW)

    def improve(search: _Search) -> _Search:
        point = search.point
        value, gradient = jax.value_and_grad(loss)(point)
        size = jnp.abs(gradient / scale * deviations).max()
        is_best = jnp.isfinite(value) & (size < search.least_gradient)
        update, optimizer_state = optimizer.update(
            gradient, search.optimizer_state, point, value=value, grad=gradient, value_fn=loss
        )
        return _Search(
            num_steps=search.num_steps + 1,
            point=optax.apply_updates(point, update),
            optimizer_state=optimizer_state,
            best=jnp.where(is_best, point, search.best),
            least_gradient=jnp.where(is_best, size, search.least_gradient),
        )

    point = start / scale
    search = lax.while_loop(
        goes_on, improve, _Search(0, point, optimizer.init(point), point, jnp.inf)
    )

    # The mode of ln γ, given the other parameters, is at the mean of γ's gamma conditional.
    best = search.best * scale
    c = jnp.exp(best[num_rows])
    unconstrained = best[:num_rows]
    target = target.with_extras(best[num_rows + 1 :])
    shape, rate = target.mass_conditional(c, target.exposure(unconstrained))
    return as_draw(target.process, shape / rate, c, unconstrained), jnp.asarray(
        search.least_gradient
    )


def find_modes(
    process: Process,
    matrices: list[sparse.csr_array],
    hyperpriors: Hyperpriors,
    optimizer: optax.GradientTransformation | None,
    max_steps: int,
    progress: Progress | None,
) -> list[PriorParameters]:
    """The mode for each matrix, as one chain of one draw."""
    whole_number("max_steps", max_steps, minimum=1)
    if not (optimizer is None or isinstance(optimizer, optax.GradientTransformation)):
        raise TypeError(
            f"optimizer must be an Optax optimiser such as optax.adam(0.05), not {optimizer!r}."
        )
    maximise = partial(_maximise, process, optimizer or _lbfgs(), optimizer is None)
    results = parallel_map(
        lambda data: jax.device_get(maximise(data, as_arrays(hyperpriors), max_steps)),
        arrange_summaries(process, matrices),
    )
    modes = []
    gradients = []
    for matrix, (mode, gradient) in zip(matrices, results, strict=True):
        if mode.row_parameter is not None:
            mode = mode._replace(row_parameter=mode.row_parameter[: matrix.shape[0]])
        modes.append(jax.tree.map(lambda x: np.array(x)[None, None], mode))
        gradients.append(gradient)
        if progress is not None:
            progress(len(modes), len(matrices))
    if max(gradients) > _WARN_ABOVE:
        warnings.warn(
            f"The optimiser did not reach the mode in max_steps={max_steps}: the gradient is still "
            f"{max(gradients):.2g}. Raise max_steps, or change the optimizer or its learning rate.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return modes
