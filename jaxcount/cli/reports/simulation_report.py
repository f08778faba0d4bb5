"""The report of `simulate`: a matrix drawn from a prior."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import constraints
from scipy import sparse
from scipy.io import mmwrite

from jaxcount import plots
from jaxcount.arguments import choose, whole_number
from jaxcount.cli.reports.report import Monitor, Picture, Report, Verbatim
from jaxcount.counts.table import Counts, describe
from jaxcount.distributions.parameters import BELOW_ONE, check
from jaxcount.processes.process import Process
from jaxcount.processes.published import published_process
from jaxcount.processes.sparse_draws import MAX_SPARSE_CELLS, as_integers, draw_rows


def _as_table(matrix: sparse.csr_array) -> bytes:
    if matrix.shape[0] * matrix.shape[1] > MAX_SPARSE_CELLS:
        raise ValueError(
            f"A table holds at most {MAX_SPARSE_CELLS:,} cells, and this matrix has shape "
            f"{matrix.shape}. Give an --output that ends in .mtx."
        )
    rows = pd.Index([f"row{j + 1}" for j in range(matrix.shape[0])], name="sample")
    columns = [f"feature{k + 1}" for k in range(matrix.shape[1])]
    return pd.DataFrame(matrix.toarray(), rows, columns).to_csv(lineterminator="\n").encode()


def _as_matrix_market(matrix: sparse.csr_array) -> bytes:
    buffer = io.BytesIO()
    mmwrite(buffer, matrix, symmetry="general")
    return buffer.getvalue()


def _own_parameters(process: str, num_rows: int, given: dict[str, list[float] | None]) -> Any:
    row = published_process(process).row
    for name in given:
        if given[name] and name not in row.names:
            raise ValueError(f"The {process.upper()} takes no --{name}.")
    if not row.names:
        return np.ones(num_rows)
    name = row.names[0]
    values = np.array(given[name] or [row.neutral])
    if len(values) not in (1, num_rows):
        raise ValueError(
            f"Give --{name} once or for each of {num_rows} rows, not {len(values)} times."
        )
    return np.broadcast_to(row.from_named(**{name: values}), num_rows)


def simulation_reports(
    process: str,
    num_rows: int,
    mass: float,
    concentration: float,
    monitor: Monitor,
    *,
    discount: float,
    seed: int,
    output: Path | None,
    **given: list[float] | None,
) -> Iterator[Report]:
    """Draw a matrix from a prior.

    ``given`` holds the rows' parameters under each name that a process may give them.
    """
    writers = {".csv": _as_table, ".mtx": _as_matrix_market}
    write = choose("The suffix of --output", output.suffix.lower() if output else ".csv", writers)
    whole_number("--rows", num_rows, minimum=1, maximum=MAX_SPARSE_CELLS)
    check("--mass", mass, constraints.positive)
    check("--concentration", concentration, constraints.positive)
    check("--discount", discount, BELOW_ONE)
    description: Process = published_process(process)
    if discount:
        description = description.with_discount(np.float64(discount))
    exposures = description.row.exposure_on_host(_own_parameters(process, num_rows, given))
    with jax.enable_x64(True):
        rng = np.random.default_rng(seed)
        counts = Counts(
            as_integers(draw_rows(description, rng, mass, concentration, exposures, np.empty(0)))
        )
    monitor.say(describe(counts))
    content = write(counts.matrix)
    pictures = {"matrix.png": Picture([partial(plots.matrix, counts)])}
    if output is None:
        yield Report(text=[Verbatim(content.decode())], pictures=pictures)
    else:
        yield Report(files={output: lambda path: path.write_bytes(content)}, pictures=pictures)
