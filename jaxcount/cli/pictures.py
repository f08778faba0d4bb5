"""Writing pictures, with no window and no global state."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxcount.cli.runtime import say
from jaxcount.extras import require


def make_room(folder: Path | None) -> None:
    """Fail before the work, and not after it."""
    if folder is not None:
        require("matplotlib", extra="plots")
        folder.mkdir(parents=True, exist_ok=True)


def save_picture(
    path: Path, *panels: Callable[[Any], Any], size: tuple[float, float] = (6, 4)
) -> None:
    """Each panel draws on an ``ax`` of that size in inches, two to a line."""
    width, height = min(len(panels), 2), -(-len(panels) // 2)
    figure = require("matplotlib.figure", extra="plots").Figure(
        (size[0] * width, size[1] * height), layout="constrained"
    )
    for place, panel in enumerate(panels, 1):
        panel(figure.add_subplot(height, width, place))
    figure.savefig(path, dpi=130)
    say(f"Wrote {path}.")
