"""What the pictures share."""

from typing import Any

from jaxcount.extras import require

OBSERVED, MODEL = "black", "C0"


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", extra="plots").subplots(layout="constrained")[1]


def whole_ticks(*axis_objects: Any) -> None:
    for axis in axis_objects:
        axis.set_major_locator(
            require("matplotlib.ticker", extra="plots").MaxNLocator("auto", integer=True)
        )
