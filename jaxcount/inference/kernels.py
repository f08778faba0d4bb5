"""The samplers of `fit` for loops that others run: as pure functions, and for NumPyro's MCMC."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from jaxcount.arguments import CountsLike
from jaxcount.counts.prepared import as_array_if_nested
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.parameters import check
from jaxcount.inference.algorithms import KernelSampler
from jaxcount.inference.collapsed_gibbs import TUNING_SWEEPS, CollapsedGibbs, SweepInfo
from jaxcount.inference.estimation import resolve, sampler_for
from jaxcount.inference.fitting import with_rows
from jaxcount.inference.marginal import Marginal, Padded, arrange_summaries, arrange_traced
from jaxcount.inference.ready_models import process_model
from jaxcount.numerics import splitmix
from jaxcount.processes.density import padded_summary
from jaxcount.processes.hyperpriors import Hyperpriors, PriorArrays, as_arrays
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.runtime.promotion import usual_promotion, usual_promotion_in_methods
from jaxcount.runtime.sharded import batches_by_device, varying_like

Sites = dict[str, Array]
Tree = TypeVar("Tree")


class GibbsState(NamedTuple):
    """The state of `gibbs_kernel`.

    Attributes:
        position: the parameters, under the keys of `Posterior.samples`.
        log_likelihood: the prior's ``log_prob`` of the counts at those parameters. For the marked
            GNBP, it is their log probability given the sampler's weights and scales.
        info: the last sweep's ``acceptance_rate``, ``is_accepted`` and ``is_tuning``.
        inner: the sampler's own working state.
    """

    position: Sites
    log_likelihood: Array
    info: SweepInfo
    inner: Any


class GibbsKernel(NamedTuple):
    """``init(key, position=None) -> state`` and ``step(key, state) -> (state, draw)``."""

    init: Callable[..., GibbsState]
    step: Callable[[Array, GibbsState], tuple[GibbsState, Sites]]


class _Data(NamedTuple):
    """What a kernel holds: the matrix in two forms, and the hyperpriors."""

    for_sampler: Any  # Each sampler has its own form.
    for_density: Padded | None  # None if the sampler gives its own log likelihood
    priors: PriorArrays


def on_device(tree: Tree) -> Tree:
    """Put arrays on the device in 64 bits, at once, even while a function is being traced."""
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.device_put(tree)


def collapsed_data(process: Process, counts: CountsLike) -> tuple[Padded, int]:
    """The collapsed sampler's form of a matrix, traced or not, and its number of rows."""
    if is_traced(counts):
        counts = as_array_if_nested(counts)
        return arrange_traced(counts), counts.shape[0]
    matrix = with_rows(counts).matrix
    return on_device(arrange_summaries(process, [matrix])[0]), matrix.shape[0]


def _readable(
    sampler: KernelSampler, num_rows: int, data: _Data, inner: Any, info: SweepInfo
) -> GibbsState:
    """The state that users see, around the sampler's own."""
    parameters = sampler.parameters(inner.draw, num_rows)
    if data.for_density is None:
        log_likelihood = sampler.log_likelihood(inner, data.for_sampler)  # type: ignore[attr-defined]
        return GibbsState(parameters.named(), log_likelihood, info, inner)
    row_parameter = parameters.row_parameter
    if row_parameter is None:
        row_parameter = jnp.ones(num_rows)
    target = Marginal(parameters.process, data.for_density, data.priors)
    log_likelihood = target.log_matrix(parameters._replace(row_parameter=row_parameter))
    return GibbsState(parameters.named(), log_likelihood, info, inner)


def _checked_position(process: Process, num_rows: int, position: Sites | None) -> Sites:
    """Some of the parameters by name, with that of the rows under ``"row_parameter"``."""
    position = dict(position or {})
    row = process.row
    scalars = {x.name: x.support or x.constraint for x in process.parameters}
    unknown = sorted(position.keys() - {*scalars, *row.names})
    if unknown:
        raise ValueError(f"A start may hold {[*scalars, *row.names]}, but has {unknown}.")
    start = {}
    for name in {"mass", "concentration", *(x.name for x in process.inferred)} & position.keys():
        check(name, position[name], scalars[name])
        if np.ndim(position[name]):
            raise ValueError(f"The start's {name} has shape {np.shape(position[name])}, not ().")
        start[name] = jnp.asarray(position[name], float)
    # A draw has both probs and logits. The last name is the stored form, which keeps more digits.
    row_names = [name for name in row.names if name in position]
    if row_names:
        name = row_names[-1]
        if np.shape(position[name]) not in ((), (num_rows,)):
            raise ValueError(
                f"The start's {name} has shape {np.shape(position[name])}, but there are "
                f"{num_rows} rows."
            )
        row_parameter = jnp.asarray(row.from_named(**{name: position[name]}), float)
        start["row_parameter"] = jnp.broadcast_to(row_parameter, num_rows)
    return start


@usual_promotion
def _init(
    sampler: KernelSampler, num_rows: int, data: _Data, key: Array, start: Sites
) -> GibbsState:
    inner = sampler.init(splitmix.seed_of(key), data.for_sampler)
    if start:
        # The parameters that were not given keep their random values.
        drawn = sampler.parameters(inner.draw, num_rows)
        given = drawn.scalars | {"row_parameter": drawn.row_parameter} | start
        process = drawn.process.at(**given)
        parameters = PriorParameters(
            process, given["mass"], given["concentration"], given["row_parameter"]
        )
        inner = sampler.moved_to(inner, parameters, data.for_sampler)
    info = SweepInfo.untested()._replace(is_tuning=jnp.array(True))
    return varying_like(_readable(sampler, num_rows, data, inner, info), (key, start, data))


@usual_promotion
def _step(
    sampler: KernelSampler, num_rows: int, data: _Data, key: Array, state: GibbsState
) -> tuple[GibbsState, Sites]:
    # Under shard_map, the state must differ between devices if any argument does.
    arguments = key, state, data
    seed, inner = varying_like((splitmix.seed_of(key), state.inner), arguments)
    inner, info = sampler.step_with_info(seed, inner, data.for_sampler, data.priors)
    state = varying_like(_readable(sampler, num_rows, data, inner, info), arguments)
    return state, state.position


@partial(jax.jit, static_argnums=(0, 1, 2))
def _compiled(
    function: Callable[..., Any], sampler: KernelSampler, num_rows: int, *arrays: Any
) -> Any:
    return batches_by_device(partial(function, sampler, num_rows))(*arrays)


@usual_promotion
def gibbs_kernel(
    counts: CountsLike,
    process: str = "gnbp",
    *,
    discount: float | str = 0.0,
    kernel: str = "collapsed",
    hyperpriors: Hyperpriors | str = "default",
) -> GibbsKernel:
    """The sampler of `fit` as two pure functions, for a loop of your own.

    They need ``jax_enable_x64``, and work under ``jit``, ``vmap``, ``lax.scan`` and ``shard_map``.

    ``init(key, position=None)`` starts from any parameters that ``position`` holds, such as those
    of an earlier draw, and picks the others at random. ``step(key, state)`` returns the next state
    and its draw, which has the keys of `Posterior.samples`. A state has the fields ``position``,
    ``log_likelihood`` and ``info``. Discard at least the first 100 draws, in which the collapsed
    kernel tunes itself and ``info.is_tuning`` is true.

    The collapsed kernel also takes traced counts, except under the marked GNBP. For a latent
    matrix, make the kernel anew in each step of your loop, and pass it the last state.

    Examples:
        >>> kernel = gibbs_kernel([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> with jax.enable_x64(True):
        ...     keys = jax.random.split(jax.random.key(0), 201)
        ...     state = kernel.init(keys[0])
        ...     state, draws = jax.lax.scan(lambda s, key: kernel.step(key, s), state, keys[1:])
        >>> draws["mass"].shape
        (200,)
    """
    model, hyperpriors = resolve(process, hyperpriors, discount)
    sampler = sampler_for(model, kernel)
    for_density: Padded | None = None
    if isinstance(sampler, CollapsedGibbs):
        for_sampler, num_rows = collapsed_data(model, counts)
        for_density = for_sampler
    else:
        matrix = with_rows(counts).matrix
        num_rows = matrix.shape[0]
        (for_sampler,) = on_device(sampler.datasets([matrix]))
        if isinstance(model, Process):
            for_density = on_device(Padded(padded_summary(model, matrix), np.int32(num_rows)))
    data = _Data(for_sampler, for_density, on_device(as_arrays(hyperpriors)))

    @usual_promotion
    def init(key: Array, position: Sites | None = None) -> GibbsState:
        splitmix.require_x64()
        start = _checked_position(model, num_rows, position)
        return _compiled(_init, sampler, num_rows, data, key, start)

    return GibbsKernel(init, partial(_compiled, _step, sampler, num_rows, data))


class GibbsChainState(NamedTuple):
    """The state of `Gibbs`, whose fields ``MCMC.run`` can collect as ``extra_fields``."""

    z: Sites
    accept_prob: Array
    log_likelihood: Array
    kernel_state: GibbsState
    rng_key: Array

    @classmethod
    def of(cls, state: GibbsState, key: Array) -> "GibbsChainState":
        return cls(state.position, state.info.acceptance_rate, state.log_likelihood, state, key)


@usual_promotion_in_methods
class Gibbs(MCMCKernel):
    """The sampler of `fit` as a kernel for NumPyro's ``MCMC``, with any ``chain_method``.

    It needs ``numpyro.enable_x64()``. The arguments are those of `fit`, so ``MCMC.run`` takes none
    for a model. Its ``init_params`` may hold any of the parameters, on their own scale, and its
    ``extra_fields`` may name ``accept_prob`` and ``log_likelihood``. The collapsed kernel tunes
    itself for 100 sweeps, and makes up any that warm-up lacks.

    Examples:
        >>> from numpyro.infer import MCMC
        >>> kernel = Gibbs([[3, 0, 1, 7], [0, 2, 1, 12]], "nbp")
        >>> with jax.enable_x64(True):
        ...     mcmc = MCMC(kernel, num_warmup=100, num_samples=50, progress_bar=False)
        ...     mcmc.run(jax.random.key(0))
        ...     mcmc.get_samples()["mass"].shape
        (50,)
    """

    sample_field = "z"

    def __init__(
        self,
        counts: CountsLike,
        process: str = "gnbp",
        *,
        discount: float | str = 0.0,
        kernel: str = "collapsed",
        hyperpriors: Hyperpriors | str = "default",
    ) -> None:
        counts = with_rows(counts)
        self._counts = counts
        self._process = process
        self._options: dict[str, Any] = {
            "discount": discount,
            "kernel": kernel,
            "hyperpriors": hyperpriors,
        }
        self._tuning_sweeps = TUNING_SWEEPS if kernel == "collapsed" else 0
        self._kernel = gibbs_kernel(counts, process, **self._options)

    def __reduce__(self) -> tuple[Callable[..., "Gibbs"], tuple[object, ...]]:
        # The kernel is made of closures, which cannot be pickled, so a copy builds its own.
        return partial(type(self), **self._options), (self._counts, self._process)

    @property
    def model(self) -> Callable[[], CountsLike]:
        """The NumPyro model whose posterior this samples, for ``arviz.from_numpyro``."""
        return partial(
            process_model,
            self._process,
            self._counts,
            num_rows=None,
            hyperpriors=self._options["hyperpriors"],
            max_columns=None,
            discount=self._options["discount"],
        )

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Sites | None,
        model_args: tuple,
        model_kwargs: dict,
    ) -> GibbsChainState:
        if model_args or model_kwargs:
            raise ValueError("Gibbs holds its counts, so give run() only a key, and no arguments.")

        # Under the vmap below, the values would be traced and pass any check.
        process, _ = resolve(self._process, "default", self._options["discount"])
        for x in process.parameters:
            if x.name in (init_params or {}):
                check(x.name, init_params[x.name], x.support or x.constraint)  # type: ignore[index]

        def start(key: Array, position: Sites | None) -> GibbsChainState:
            key, init_key = random.split(key)
            state = GibbsChainState.of(self._kernel.init(init_key, position), key)
            lacking = self._tuning_sweeps - num_warmup
            if lacking <= 0:
                return state
            return jax.lax.fori_loop(0, lacking, lambda _, x: self.sample(x, (), {}), state)

        if is_prng_key(rng_key):
            return start(rng_key, init_params)
        return jax.vmap(start)(rng_key, init_params)  # Vectorised chains have a key each.

    def sample(
        self, state: GibbsChainState, model_args: tuple, model_kwargs: dict
    ) -> GibbsChainState:
        def advance(state: GibbsChainState) -> GibbsChainState:
            key, step_key = random.split(state.rng_key)
            kernel_state, _ = self._kernel.step(step_key, state.kernel_state)
            return GibbsChainState.of(kernel_state, key)

        return advance(state) if is_prng_key(state.rng_key) else jax.vmap(advance)(state)

    def get_diagnostics_str(self, state: GibbsChainState) -> str:
        likelihood = np.mean(state.log_likelihood)
        acceptance = np.mean(state.accept_prob)
        return f"log likelihood {likelihood:,.1f}, acc. prob={acceptance:.2f}"
