"""Running the marked GNBP's sweeps as a compiled loop: the arrays that it takes and gives."""

import numpy as np

from jaxcount.inference.loops import marked_sweep
from jaxcount.inference.loops.marked_terms import ExposureCurve, MarkedMatrix, RoughRule
from jaxcount.numerics import interpolation
from jaxcount.numerics.loops.constants import INFERRED_DISCOUNTS, LEAST_MARK_SHAPE, NUM_MARK_NODES
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.marked.curves import FOR_LOGITS
from jaxcount.processes.marked.integrals import Columns
from jaxcount.processes.marked.marks import MarkedProcess
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.vectors import WIDTH


def _floats(values: object) -> np.ndarray:
    """A copy, of the one type for which the loop is compiled."""
    return np.array(values, float, order="C")


def matrix_of(columns: Columns, num_rows: int) -> MarkedMatrix:
    entries, series = columns
    by_vector = series.coefficients.reshape(-1, WIDTH, series.coefficients.shape[1])
    return MarkedMatrix(
        num_rows=num_rows,
        rows=np.asarray(entries.rows).view(np.uint32),
        columns=np.asarray(entries.columns).view(np.uint32),
        counts=np.asarray(entries.counts),
        sizes=_floats(series.sizes),
        excess=_floats(series.excess),
        reach=_floats(series.reach),
        coefficients=_floats(by_vector.swapaxes(1, 2)),
    )


def model_of(process: MarkedProcess, priors: PriorArrays) -> marked_sweep.Model:
    return marked_sweep.Model(
        **{name: _floats(pair) for name, pair in priors._asdict().items()},
        fixed_discount=float(process.extras.get("discount") or 0),
        scales_mass="discount" in process.extras,
    )


def chain_of(
    draw: PriorParameters, widths: object, log_weights: object, marks: object
) -> marked_sweep.Chain:
    """A chain has a width for the discount only if it infers that."""
    widths = _floats(widths)
    point = [np.log(draw.concentration), 0, np.log(draw.process.shape - LEAST_MARK_SHAPE)]
    if len(widths) > marked_sweep.DISCOUNT:
        low, high = INFERRED_DISCOUNTS
        point.append(np.log((draw.process.discount - low) / (high - draw.process.discount)))
    arrays = point, [draw.mass], widths, draw.row_parameter, log_weights, marks
    return marked_sweep.Chain(*map(_floats, arrays))


def scratch_space(num_rows: int, width: int) -> marked_sweep.Work:
    """That for a matrix of this padded shape."""
    num_powers = len(FOR_LOGITS.points)
    curve = ExposureCurve(
        **{name: _floats(array) for name, array in FOR_LOGITS._asdict().items()},
        ends=np.zeros(3),
        coefficients=np.zeros((num_powers, WIDTH)),
        values=np.zeros((3, num_powers, WIDTH)),
        panels=np.zeros(WIDTH, np.uint32),
    )
    moments = np.zeros((interpolation.NUM_ROUGH_PANELS, len(interpolation.ROUGH_POINTS)))
    rough = RoughRule(
        points=interpolation.ROUGH_POINTS,
        to_weights=interpolation.TO_ROUGH_WEIGHTS,
        moments=moments,
        scales=np.zeros(moments.size),
        weights=np.zeros(moments.size),
    )
    return marked_sweep.Work(
        columns=np.zeros((2, marked_sweep.NUM_COLUMN_FIELDS, width)),
        rows=np.zeros((2, marked_sweep.NUM_ROW_FIELDS, num_rows)),
        curve=curve,
        rough=rough,
        atoms=np.zeros((2, width + NUM_MARK_NODES)),
        unseen=np.zeros((4, NUM_MARK_NODES)),
        exposures=np.zeros((3, width)),
        sums=np.zeros((3, max(num_rows, width))),
        scratch=np.zeros((2, max(num_rows, width))),
    )
