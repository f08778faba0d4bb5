"""The report of `regimes`: the states of some sequences, their score and a forecast."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.cli.reports.report import (
    Line,
    Listing,
    Monitor,
    Picture,
    Report,
    Verbatim,
    joined,
    number,
    records,
)
from jaxcount.io.read_options import Options
from jaxcount.io.series import Series, read_series
from jaxcount.io.series_roles import SeriesColumns
from jaxcount.io.writing import as_csv
from jaxcount.plots.canvas import chain_traces
from jaxcount.sequences.hidden_markov import HiddenMarkovModel

TABLES = ("states.csv", "steps.csv", "means.csv", "transitions.csv", "trace.csv", "forecast.csv")
_FEATURES_SHOWN = 4
_STATES_SHOWN = 30
_FORECASTS_SHOWN = 12


def _read(
    path: Path, options: Options, columns: SeriesColumns, emission: str, monitor: Monitor
) -> Series:
    series = read_series(path, options, columns, emission)
    size = f"{len(series.steps):,} steps"
    size += f" in {len(series.lengths):,} sequences" * (len(series.lengths) > 1)
    monitor.say(f"{path}: {'; '.join([size, *map(monitor.spelt, series.notes)])}")
    return series


def _beside(series: Series, results: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([series.steps, results], axis=1)


def regime_reports(
    path: Path,
    options: Options,
    columns: SeriesColumns,
    monitor: Monitor,
    *,
    heldout: Path | None,
    forecast: int,
    **settings: Any,
) -> Iterator[Report]:
    """``settings`` holds the arguments of `HiddenMarkovModel`."""
    model = HiddenMarkovModel(**settings)
    series = _read(path, options, columns, model.emission, monitor)
    others = heldout and _read(heldout, options, series.columns, model.emission, monitor)
    with monitor.progress("Sampling") as progress:
        checkpoint = monitor.checkpoint("fit")
        model.fit(series.values, series.lengths, progress=progress, checkpoint=checkpoint)
    model.table_columns_ = series.columns._asdict()
    yield Report(model=model)

    names = model.column_names_ if model.symbols_ is None else model.symbols_
    means = pd.DataFrame(model.means_, columns=names)
    sizes = np.bincount(model.states_)
    states = pd.DataFrame(
        {
            "steps": sizes,
            "uncertainty": np.bincount(model.states_, model.uncertainty_) / sizes,
            "stay": model.transmat_.diagonal(),
        }
    )
    steps = _beside(
        series, pd.DataFrame({"state": model.states_, "uncertainty": model.uncertainty_})
    )
    by_state = [states, means, pd.DataFrame(model.transmat_).add_prefix("to_")]
    states, *others_by_state = (
        x.reset_index(names="state", allow_duplicates=True) for x in by_state
    )
    yield Report(
        text=_text(model, states, means),
        result={
            "settings": settings,
            "num_states": model.n_states_,
            "states": states.to_dict("records"),
            "features": means.columns.tolist(),
            "means": model.means_.tolist(),
            "transitions": model.transmat_.tolist(),
            "labels": model.states_.tolist(),
        },
        tables=lambda: dict(
            zip(TABLES, [states, steps, *others_by_state, model.trace_], strict=False)
        ),
        pictures=_pictures(model, series),
    )
    if others:
        total = model.score(others.values, others.lengths)
        each = total / len(others.steps)
        yield Report(
            text=[f"Held-out log probability: {total:,.1f}, or {each:.4f} for each step."],
            result={"heldout_log_probability": total, "heldout_steps": len(others.steps)},
        )
    if forecast:
        table = model.forecast(forecast)
        if "time" in table and table.time.dtype.kind not in "if":
            table["time"] = table.time.astype(str)
        show = str if model.symbols_ is None else repr
        lines = table.head(_FORECASTS_SHOWN)
        cells = lines.apply(lambda x: x.astype(str) if x.name == "time" else x.map(number))
        rows = [(step, show(name), *x) for (step, name), *x in cells.itertuples()]
        title = "Forecast" + ", with 90% intervals" * (model.symbols_ is None)
        title += f" (the first {len(rows)} of {len(table):,} lines)" * (len(table) > len(rows))
        yield Report(
            text=["", f"{title}:", Listing([*table.index.names, *table], rows, text_column=1)],
            result={"forecast": records(table)},
            tables=lambda: {TABLES[-1]: table.reset_index()},
        )


def _text(model: HiddenMarkovModel, states: pd.DataFrame, means: pd.DataFrame) -> list[Line]:
    """With many features, each state shows those that lie farthest above their overall mean."""
    overall = np.average(means, 0, states.steps)
    show = str if model.symbols_ is None else repr
    spread = np.sqrt(overall) if model.covars_ is None else means.std(ddof=0).to_numpy() + 1e-300

    def features(state: int) -> str:
        line = means.iloc[state]
        order = np.arange(means.shape[1])
        if len(order) > _FEATURES_SHOWN:
            order = np.argsort((overall - line.to_numpy()) / spread)[:_FEATURES_SHOWN]
        return joined(f"{show(name)} {number(x)}" for name, x in line.iloc[order].items())

    rows = [
        (x.state, f"{x.steps:,}", f"{x.uncertainty:.0%}", f"{x.stay:.1%}", features(x.state))
        for x in states.head(_STATES_SHOWN).itertuples()
    ]
    headers = ["state", "steps", "unsure", "stay", "means" if show is str else "probabilities"]
    text: list[Line] = [Listing(headers, rows, text_column=4)]
    rest = states.steps[_STATES_SHOWN:].tolist()
    if rest:
        text.append(f"{len(rest)} more hold {sum(rest):,} steps: see --output.")
    low, high = model.trace_.num_states[~model.trace_.warmup].agg(["min", "max"])
    return [*text, "", f"States: {model.n_states_}, and from {low} to {high} in single draws."]


def _pictures(model: HiddenMarkovModel, series: Series) -> dict[str, Picture]:
    values = series.values
    if isinstance(values, pd.Series | pd.DataFrame):
        # The rows are in order already, so their names must not be read as times again.
        values = values.set_axis(pd.CategoricalIndex(series.steps.iloc[:, -1]))
    traced = {"num_states": "states", "log_likelihood": "log likelihood"}
    return {
        "states.png": Picture([partial(plots.states, model, values)], (11, 4)),
        "transitions.png": Picture([partial(plots.transitions, model)], (6, 5)),
        "traces.png": Picture([partial(chain_traces, model.trace_, *x) for x in traced.items()]),
    }


def state_predictions(
    model: HiddenMarkovModel, path: Path, options: Options, monitor: Monitor, *, every: bool
) -> Report:
    """The report of `predict` for a saved model."""
    columns = SeriesColumns(**model.table_columns_ or {})
    if model.table_columns_ is None and model.column_names_ is not None:
        columns = SeriesColumns(list(map(str, model.column_names_)))
    # Training has settled whether symbols that look alike are the same.
    columns = columns._replace(ignore_case=bool(columns.ignore_case))
    series = _read(path, options, columns, model.emission, monitor)
    values = series.values
    if model.symbols_ is not None:  # A file holds every symbol as text.
        known = {str(symbol): symbol for symbol in model.symbols_}
        values = values.map(lambda text: known.get(text, text))
    elif model.table_columns_ is None and model.column_names_ is not None:
        values = values.set_axis(model.column_names_, axis=1)
    probabilities = model.predict_proba(values, series.lengths)
    table = pd.DataFrame({"state": probabilities.argmax(1), "confidence": probabilities.max(1)})
    if every:
        table = table.join(pd.DataFrame(probabilities).rename(columns="p({})".format))
    return Report(text=[Verbatim(as_csv(_beside(series, table), header=True))])
