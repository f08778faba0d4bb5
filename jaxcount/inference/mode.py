"""The mode of the marginal posterior, by Optax.

It is the mode in (ln γ, ln c) and the other parameters' unconstrained forms. The best γ for any
other values is known, and with it the objective is the density that the collapsed sampler uses.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from scipy import sparse

from jaxcount.arguments import whole_number
from jaxcount.inference.marginal import ModeSearch, Objective
from jaxcount.mcmc.diagnostics import ConvergenceWarning
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.process import BaseProcess, PriorParameters
from jaxcount.runtime.threads import Progress, parallel_map

# Gradients, for a step of about one posterior standard deviation.
_STOP_BELOW = 1e-6
_STOP_BELOW_IF_NEAR = 1e-3
_WARN_ABOVE = 1e-2

_LONGEST_NEAR_STEP = 1.0


@cache
def _lbfgs(*, is_near: bool) -> optax.GradientTransformation:
    """It is a static argument, so a new one for each call would compile again."""
    if is_near:
        return optax.chain(optax.lbfgs(linesearch=None), optax.clip(_LONGEST_NEAR_STEP))
    return optax.lbfgs()


class _Search(NamedTuple):
    """The optimiser's progress. ``best`` is the point with the smallest gradient so far."""

    num_steps: Array | int
    point: Array
    optimizer_state: optax.OptState
    best: Array
    least_gradient: Array | float


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _maximise(
    process: BaseProcess,
    objective_of: Callable[..., Objective],
    optimizer: optax.GradientTransformation,
    whiten: bool,
    data: object,
    priors: PriorArrays,
    *,
    max_steps: Array,
    tolerance: Array,
) -> tuple[PriorParameters, Array]:
    """The mode, and the size of the gradient there."""
    log_density, start, deviations, parameters_at = objective_of(process, data, priors)
    # In units of the deviations, L-BFGS needs few steps.
    scale = deviations if whiten else jnp.ones_like(start)
    optimizer = optax.with_extra_args_support(optimizer)

    @jax.jit
    def loss(point: Array) -> Array:
        return -log_density(point * scale)

    def goes_on(search: _Search) -> Array:
        return jnp.logical_and(search.num_steps < max_steps, search.least_gradient > tolerance)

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
    return parameters_at(search.best * scale), jnp.asarray(search.least_gradient)


def find_modes(
    search: ModeSearch,
    matrices: list[sparse.csr_array],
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
    maximise = partial(
        _maximise,
        search.process,
        search.objective,
        optimizer or _lbfgs(is_near=search.is_near),
        optimizer is None,
        max_steps=max_steps,
        tolerance=_STOP_BELOW_IF_NEAR if search.is_near else _STOP_BELOW,
    )
    results = parallel_map(lambda x: jax.device_get(maximise(x, search.priors)), search.datasets)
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
