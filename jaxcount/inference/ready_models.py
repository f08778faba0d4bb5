"""The three processes with their hyperpriors, as NumPyro models."""

from typing import Any

import numpyro
from numpyro.distributions import Gamma
from scipy import sparse

from jaxcount.counts.prepared import as_array_if_nested, as_counts
from jaxcount.counts.table import Counts
from jaxcount.inference.hyperpriors import Hyperpriors
from jaxcount.inference.registry import resolve
from jaxcount.numerics.promotion import usual_promotion
from jaxcount.options import whole_number

_MOST_DENSE_CELLS = 2**19


@usual_promotion
def process_model(
    process: str,
    counts: Any,
    num_rows: int | None,
    hyperpriors: Hyperpriors | str,
    max_columns: int | None,
) -> Any:
    kernel, hyperpriors = resolve(process, hyperpriors)
    if counts is not None:
        counts = as_array_if_nested(counts)
        if len(counts.shape) != 2:
            raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
        num_rows = counts.shape[0] if num_rows is None else num_rows
    elif num_rows is None:
        raise ValueError("Give counts or, to draw a matrix, num_rows and max_columns.")
    rows: dict[str, Any] = {"num_rows": whole_number("num_rows", num_rows, minimum=1)}
    mass = numpyro.sample("mass", Gamma(*hyperpriors.mass))
    concentration = numpyro.sample("concentration", Gamma(*hyperpriors.concentration))
    for name in kernel.row.names[:1]:
        law = kernel.row.law(hyperpriors.row).expand([num_rows]).to_event(1)
        rows = {name: numpyro.sample(name, law)}
    prior = kernel.prior(mass, concentration, max_columns=max_columns, **rows)  # type: ignore[call-arg]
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
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """The model that `fit` samples for the NBP: sites ``mass``, ``concentration`` and ``counts``.

    Args:
        counts: the observed matrix, in any form that ``log_prob`` takes.
        num_rows: to draw a matrix without ``counts``.
        hyperpriors: ``"default"``, ``"published"`` or a `Hyperpriors`.
        max_columns: the width of a draw under ``Predictive``.
    """
    return process_model("nbp", counts, num_rows, hyperpriors, max_columns)


def gnbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """As `nbp_model`, for the GNBP, with the further site ``probs``."""
    return process_model("gnbp", counts, num_rows, hyperpriors, max_columns)


def bnbp_model(
    counts: Any = None,
    *,
    num_rows: int | None = None,
    hyperpriors: Hyperpriors | str = "default",
    max_columns: int | None = None,
) -> Any:
    """As `nbp_model`, for the BNBP, with the further site ``dispersion``."""
    return process_model("bnbp", counts, num_rows, hyperpriors, max_columns)
