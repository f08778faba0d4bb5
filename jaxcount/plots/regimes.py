"""Pictures of a fitted `HiddenMarkovModel`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.extras import require
from jaxcount.plots.canvas import OBSERVED, axes, whole_ticks
from jaxcount.sequences.observations import numeric_sequences, times_in

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxcount.sequences.hidden_markov import HiddenMarkovModel

_MOST_SHOWN = 4_000
_MOST_LINES = 4
_MOST_NUMBERED = 10


def states(model: HiddenMarkovModel, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """The training steps, coloured by state, and paler where that is uncertain.

    Given the training ``X``, its values are drawn too or, if there are many features, their mean.
    The index of a Series or DataFrame names the steps, and any times in it give their order. Only
    the first 4,000 steps are shown.
    """
    ax = axes(ax)
    rows = _in_order(model, X)[:_MOST_SHOWN]
    labels = model.states_[rows]
    palette = np.array(require("matplotlib", extra="plots").colormaps["tab10"].colors)
    strengths = 0.55 * (1 - model.uncertainty_[rows])
    band = np.column_stack([palette[labels % len(palette)], strengths])[None]
    if X is None or model.symbols_ is not None:
        ax.step(range(len(labels)), labels, where="mid", color=OBSERVED, linewidth=0.7)
        ax.set(ylabel="state")
        whole_ticks(ax.yaxis)
    else:
        _draw_values(model, X, rows, ax)

    # The states are one row of pixels, stretched behind whatever was drawn.
    extent = -0.5, len(labels) - 0.5, *ax.get_ylim()
    ax.imshow(band, extent=extent, aspect="auto", interpolation="nearest", zorder=0)
    whole_ticks(ax.xaxis)

    if isinstance(X, pd.Series | pd.DataFrame):
        ticks = [int(x) for x in ax.get_xticks() if 0 <= x < len(labels)]
        names = [str(x).removesuffix(" 00:00:00") for x in X.index[rows[ticks]]]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if max(map(len, names)) > 6 else {}
        ax.set_xticks(ticks, names, parse_math=False, **slant)
    shown = "" if len(labels) == len(model.states_) else f", the first {len(labels):,}"
    ax.set(xlabel=f"step{shown}", xlim=extent[:2], title=f"{model.n_states_} states")
    if model.n_states_ <= len(palette):
        patch = require("matplotlib.patches", extra="plots").Patch
        handles = [patch(color=palette[k], alpha=0.55, label=k) for k in range(model.n_states_)]
        ax.legend(handles=handles, title="state", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _in_order(model: HiddenMarkovModel, X: Any) -> np.ndarray:
    """The rows by time. Times that repeat belong to several sequences, which stay as they are."""
    rows = np.arange(len(model.states_))
    if not isinstance(X, pd.Series | pd.DataFrame) or len(X) != len(rows) or not X.index.is_unique:
        return rows
    times = times_in(X.index, rows == 0)
    return rows if times is None or not times.is_unique else times.argsort()


def _draw_values(model: HiddenMarkovModel, X: Any, rows: np.ndarray, ax: Axes) -> None:
    sequences = numeric_sequences(X, None)
    if sequences.values.shape != (len(model.states_), model.n_features_in_):
        raise ValueError(f"X must hold the {len(model.states_):,} steps that were fitted.")
    values = sequences.values[rows]
    if sequences.gaps is not None:
        values = np.ma.array(values, mask=sequences.gaps[rows])
    is_wide = values.shape[1] > _MOST_LINES
    lines = values.mean(1)[:, None] if is_wide else values
    lines = lines.toarray() if sparse.issparse(lines) else np.ma.filled(lines, np.nan)
    ax.plot(np.where(sequences.observed[rows, None], lines, np.nan), color=OBSERVED, linewidth=0.8)
    ax.set(ylabel="mean over features" if is_wide else "value")


def transitions(model: HiddenMarkovModel, *, ax: Axes | None = None) -> Axes:
    """The probability of each next state, from each state."""
    ax = axes(ax)
    table = model.transmat_
    norm = require("matplotlib.colors", extra="plots").PowerNorm(0.5, 0, 1)
    ax.figure.colorbar(ax.imshow(table, cmap="Blues", norm=norm), ax=ax, label="probability")
    if len(table) <= _MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(table):
            colour = "white" if value > 0.4 else OBSERVED
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=7)
    ax.set(xlabel="next state", ylabel="state")
    whole_ticks(ax.xaxis, ax.yaxis)
    return ax
