"""The report of `simulate`: a matrix drawn from a prior."""

import io
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import constraints
from scipy import sparse
from scipy.io import mmwrite

from jaxcount import plots
from jaxcount.arguments import choose, whole_number
from jaxcount.cli.commands.simulate import SimulateOptions
from jaxcount.cli.reports.report import Monitor, Picture, Report, Verbatim
from jaxcount.counts.table import Counts, describe
from jaxcount.distributions.parameters import BELOW_ONE, check
from jaxcount.inference.algorithms import algorithms_of
from jaxcount.processes.marked.marks import SHAPE, USUAL_SHAPE
from jaxcount.processes.process import PROCESSES, PriorParameters
from jaxcount.processes.sparse_draws import MAX_SPARSE_CELLS, as_integers
from jaxcount.runtime.placement import placed

PICTURES = ("matrix.png",)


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


def _row_parameters(options: SimulateOptions) -> np.ndarray:
    """A parameter for each row, from whichever option the process takes."""
    row = PROCESSES[options.process.value].row
    num_rows = options.rows
    given = {"probs": options.probs, "dispersion": options.dispersion}
    for name in given:
        if given[name] and name not in row.names:
            raise ValueError(f"The {options.process.upper()} takes no --{name}.")
    if not row.names:
        return np.ones(num_rows)
    name = row.names[0]
    values = np.array(given[name] or [row.neutral])
    if len(values) not in (1, num_rows):
        raise ValueError(
            f"Give --{name} once or for each of {num_rows} rows, not {len(values)} times."
        )
    return np.broadcast_to(row.from_named(**{name: values}), num_rows)


def simulate_reports(options: SimulateOptions, monitor: Monitor) -> Iterator[Report]:
    """Draw a matrix from a prior."""
    output = options.output
    suffix = ".csv" if output is None else output.suffix.lower()
    write = choose("The suffix of --output", suffix, {".csv": _as_table, ".mtx": _as_matrix_market})
    whole_number("--rows", options.rows, minimum=1, maximum=MAX_SPARSE_CELLS)
    check("--mass", options.mass, constraints.positive)
    check("--concentration", options.concentration, constraints.positive)
    check("--discount", options.discount, BELOW_ONE)

    process = PROCESSES[options.process.value]
    if "shape" in process.extras:
        shape = USUAL_SHAPE if options.shape is None else options.shape
        check("--shape", shape, SHAPE.constraint)
        process = process.at(shape=np.float64(shape))
    elif options.shape is not None:
        raise ValueError(f"The {options.process.upper()} takes no --shape.")
    if options.discount:
        process = process.with_discount(np.float64(options.discount))
    parameters = PriorParameters(
        process, options.mass, options.concentration, _row_parameters(options)
    )
    with placed(), jax.enable_x64(True):
        matrix = algorithms_of(process).draw_matrix(parameters, np.random.default_rng(options.seed))
        counts = Counts(as_integers(matrix))
    monitor.say(describe(counts))
    content = write(counts.matrix)
    pictures = {"matrix.png": Picture([partial(plots.matrix, counts)])}
    if output is None:
        yield Report(text=[Verbatim(content.decode())], pictures=pictures)
    else:
        yield Report(files={output: lambda path: path.write_bytes(content)}, pictures=pictures)
