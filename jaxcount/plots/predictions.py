"""Pictures of a classifier's predictions beside the truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcount.arguments import whole_number
from jaxcount.classification.calibration import Calibration
from jaxcount.plots.canvas import MODEL, OBSERVED, axes, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


_MAX_NUMBERED = 12
_MAX_NAMED = 40
_MAX_PIXELS = 400


def _columns(**columns: ArrayLike) -> list[np.ndarray]:
    """The arguments as vectors of one length. The first two are the labels and the predictions."""
    arrays = [np.asarray(column, object) for column in columns.values()]
    if arrays[0].ndim != 1 or not arrays[0].size or len({x.shape for x in arrays}) > 1:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in zip(columns, arrays, strict=True))
        raise ValueError(f"Expected one value for each of some rows, but the shapes are {shapes}.")
    for name, array in zip(columns, arrays, strict=True):
        if pd.isna(array).any():
            raise ValueError(f"Row {pd.isna(array).argmax()} of {name} is missing (None or NaN).")
    if isinstance(arrays[0][0], str) != isinstance(arrays[1][0], str):
        raise ValueError("One of labels and predictions holds text, and the other numbers.")
    return arrays


def confusion(labels: ArrayLike, predictions: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The share of each class's rows that went to each class.

    Up to 12 classes, a cell shows its number of rows. Past 400, a pixel pools several classes.
    """
    both = np.concatenate(_columns(labels=labels, predictions=predictions))
    numbers, classes = pd.factorize(both, sort=True)
    size = len(classes)
    side = min(len(classes), _MAX_PIXELS)
    tally = np.zeros((side, side), int)
    true_pixels, predicted_pixels = (numbers * side // size).reshape(2, -1)
    np.add.at(tally, (true_pixels, predicted_pixels), 1)
    shares = tally / tally.sum(1, keepdims=True).clip(1)

    ax = axes(ax)
    extent = -0.5, size - 0.5, size - 0.5, -0.5
    shown = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest", extent=extent)
    ax.figure.colorbar(shown, ax=ax, label="share of the true class", shrink=0.8)
    ax.set(xlabel="predicted class", ylabel="true class")
    if size <= _MAX_NAMED:
        names = [shortened(str(label)) for label in classes]
        style: dict[str, Any] = {"parse_math": False, "fontsize": min(10, 200 / size)}
        ax.set_xticks(range(size), names, rotation=45, ha="right", rotation_mode="anchor", **style)
        ax.set_yticks(range(size), names, **style)
    if size <= _MAX_NUMBERED:
        for row, column in np.argwhere(tally):
            colour = "white" if shares[row, column] > 0.6 else OBSERVED
            font: dict[str, Any] = {"color": colour, "size": min(14, 96 / size)}
            ax.text(column, row, tally[row, column], ha="center", va="center", **font)
    return ax


def reliability(
    labels: ArrayLike,
    predictions: ArrayLike,
    confidence: ArrayLike,
    *,
    num_bins: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """How often predictions are right, against the probability that they were given.

    Args:
        labels: the true class of each row.
        predictions: the predicted one.
        confidence: each prediction's probability, or all of ``predict_proba``.
        num_bins: equal bins from 0 to 1. A point's area grows with the rows in its bin.
    """
    confidence = np.asarray(confidence, float)
    if confidence.ndim == 2:
        confidence = confidence.max(1)
    labels, predictions, _ = _columns(labels=labels, predictions=predictions, confidence=confidence)
    if ((confidence < 0) | (confidence > 1)).any():
        raise ValueError("confidence must hold probabilities, from 0 to 1.")
    num_bins = whole_number("num_bins", num_bins, minimum=1, maximum=10**6)
    bins = Calibration.of(confidence, labels == predictions, num_bins)

    ax = axes(ax)
    ax.plot([0, 1], [0, 1], color=OBSERVED, linewidth=0.6, label="calibrated")
    ax.plot(bins.confidence, bins.accuracy, color=MODEL, label=f"mean gap {bins.error:.3f}")
    areas = 8 + 240 * bins.sizes / bins.sizes.sum()
    ax.scatter(bins.confidence, bins.accuracy, areas, color=MODEL)
    ax.set(xlabel="probability of the prediction", ylabel="share of predictions that are right")
    ax.legend(loc="upper left")
    return ax
