"""What the pictures share."""

from typing import Any

from jaxcount.extras import require

OBSERVED, MODEL = "black", "C0"
_LONGEST_NAME = 26


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", extra="plots").subplots(layout="constrained")[1]


def whole_ticks(*axis_objects: Any) -> None:
    for axis in axis_objects:
        axis.set_major_locator(
            require("matplotlib.ticker", extra="plots").MaxNLocator("auto", integer=True)
        )


def shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
