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


def named_bars(words: Any, values: Any, label: str, out_of: str, ax: Any) -> Any:
    """A bar for each line of a table of words."""
    names = [
        f"{', '.join(shortened(str(word)) for word in line if word is not None)}  ({number})"
        for number, *line in words.itertuples()
    ]
    ax = axes(ax)
    ax.barh(words.index, values, color=MODEL)
    ax.set_yticks(words.index, names, parse_math=False, fontsize=min(9, 200 / len(words)))
    ax.set(xlabel=label, ylim=(len(words) - 0.4, -0.6), title=f"{len(words)} of {out_of}")
    return ax


def chain_traces(trace: Any, name: str, label: str, ax: Any) -> Any:
    """A column of an estimator's ``trace_`` for each chain, with the warm-up shaded."""
    ax = axes(ax)
    for _, chain in trace.groupby("chain"):
        ax.plot(chain.sweep, chain[name], linewidth=0.9)
    if trace.warmup.any():
        ax.axvspan(0, trace.sweep[trace.warmup].max(), color=OBSERVED, alpha=0.07, linewidth=0)
    ax.set(xlabel="sweep (warm-up shaded)", ylabel=label)
    whole_ticks(ax.xaxis, *[ax.yaxis] * (trace[name].dtype.kind == "i"))
    return ax
