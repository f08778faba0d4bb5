"""The processes with their hyperpriors, as NumPyro models."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro
from numpyro.distributions import Gamma
from scipy import sparse

from jaxcount.arguments import whole_number
from jaxcount.counts.prepared import as_array_if_nested, as_counts
from jaxcount.counts.table import Counts
from jaxcount.inference.estimation import resolve
from jaxcount.processes.hyperpriors import CONCENTRATION, Hyperpriors
from jaxcount.processes.prior import PRIORS
from jaxcount.processes.process import Process
from jaxcount.runtime.promotion import usual_promotion

_MOST_DENSE_CELLS = 2**19


def _sample_scalars(process: Process, hyperpriors: Hyperpriors) -> dict[str, Any]:
    """The global parameters. The mass comes last if its prior may depend on the others."""
    order = (CONCENTRATION, *process.inferred) if process.extra_parameters else process.parameters
    sites = {x.name: numpyro.sample(x.name, x.hyperprior(hyperpriors)) for x in order}
    if "mass" in sites:
        return sites
    process = process.at(**sites).map(partial(jnp.asarray, dtype=float))
    log_unit = process.log_mass_unit(jnp.asarray(sites["concentration"], float))
    shape, rate = hyperpriors.mass
    unit = 1.0 if log_unit is None else jnp.exp(log_unit)
    mass = numpyro.sample("mass", Gamma(shape, rate * unit))
    if log_unit is not None:
        numpyro.deterministic("scaled_mass", mass * unit)
    return sites | process.extras | {"mass": mass}


@usual_promotion
def process_model(
    process: str,
    counts: Any,
    num_rows: int | None,
    hyperpriors: Hyperpriors | str,
    max_columns: int | None,
    discount: float | str = 0.0,
) -> Any:
    description, hyperpriors = resolve(process, hyperpriors, discount)
    if counts is not None:
        counts = as_array_if_nested(counts)
        if len(counts.shape) != 2:
            raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
        num_rows = counts.shape[0] if num_rows is None else num_rows
    elif num_rows is None:
        raise ValueError("Give counts or, to draw a matrix, num_rows and max_columns.")
    rows: dict[str, Any] = {"num_rows": whole_number("num_rows", num_rows, minimum=1)}
    scalars = _sample_scalars(description, hyperpriors)
    names = description.row.names
    if names:
        rows = {names[-1]: description.row.sample_site(hyperpriors.row, rows["num_rows"])}
    prior = PRIORS[process](**scalars, **rows, max_columns=max_columns)
    if isinstance(counts, Counts) or sparse.issparse(counts):
        # Predictive and ArviZ copy a site's value, which they can do only with an array.
        if counts.shape[0] * counts.shape[1] > _MOST_DENSE_CELLS:
            numpyro.factor("counts", prior.log_prob(counts))
        else:
            numpyro.sample("counts", prior, obs=as_counts(counts).matrix.toarray())
        return counts
    return numpyro.sample("counts", prior, obs=counts)


def nbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    discount: float | str = 0.0,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """The model that `fit` samples for the NBP: sites ``mass``, ``concentration`` and ``counts``.

    Args:
        counts: the observed matrix, in any form that ``log_prob`` takes.
        num_rows: to draw a matrix without ``counts``.
        discount: a number below 1, or ``"infer"`` for a further site ``discount``.
        hyperpriors: ``"default"``, ``"published"`` or a `Hyperpriors`.
        max_columns: the width of a draw under ``Predictive``.

    Examples:
        >>> from numpyro.handlers import seed, trace
        >>> list(trace(seed(nbp_model, 0)).get_trace([[3, 0, 1], [0, 2, 1]]))
        ['mass', 'concentration', 'counts']
    """
    return process_model("nbp", counts, num_rows, hyperpriors, max_columns, discount)


def gnbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    discount: float | str = 0.0,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """As `nbp_model`, for the GNBP, with the further site ``probs``.

    Examples:
        >>> from numpyro.handlers import seed, trace
        >>> list(trace(seed(gnbp_model, 0)).get_trace([[3, 0, 1], [0, 2, 1]]))
        ['mass', 'concentration', 'probs', 'counts']
    """
    return process_model("gnbp", counts, num_rows, hyperpriors, max_columns, discount)


def mgnbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    discount: float | str = 0.0,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """As `gnbp_model`, for the marked GNBP, with the further site ``shape``.

    Examples:
        >>> from numpyro.handlers import seed, trace
        >>> list(trace(seed(mgnbp_model, 0)).get_trace([[3, 0, 1], [0, 2, 1]]))
        ['concentration', 'shape', 'mass', 'probs', 'counts']
    """
    return process_model("mgnbp", counts, num_rows, hyperpriors, max_columns, discount)


def bnbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    discount: float | str = 0.0,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """As `nbp_model`, for the BNBP, with the further site ``dispersion``.

    Examples:
        >>> from numpyro.handlers import seed, trace
        >>> list(trace(seed(bnbp_model, 0)).get_trace([[3, 0, 1], [0, 2, 1]]))
        ['mass', 'concentration', 'dispersion', 'counts']
    """
    return process_model("bnbp", counts, num_rows, hyperpriors, max_columns, discount)
