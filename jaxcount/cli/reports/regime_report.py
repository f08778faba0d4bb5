"""The report of `regimes`: the states of some sequences, their score and a forecast."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.cli.commands.regimes import EmissionName, RegimesOptions
from jaxcount.cli.launch import require_one_process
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
PICTURES = ("states.png", "transitions.png", "traces.png")

_FEATURES_SHOWN = 4
_STATES_SHOWN = 30
_FORECASTS_SHOWN = 12


def _read(
    path: Path, options: Options, columns: SeriesColumns, emission: str, monitor: Monitor
) -> Series:
    series = read_series(path, options, columns, emission)
    size = f"{len(series.steps):,} steps"
    if len(series.lengths) > 1:
        size += f" in {len(series.lengths):,} sequences"
    monitor.say(f"{path}: {'; '.join([size, *series.notes])}")
    return series


def _beside(series: Series, results: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([series.steps, results], axis=1)


def _emission(options: RegimesOptions) -> str:
    emission = options.settings.emission
    if not options.characters:
        return (emission or EmissionName.poisson).value
    if emission not in (None, EmissionName.categorical):
        raise ValueError("--characters gives symbols, so it needs --emission categorical.")
    return EmissionName.categorical.value


def regimes_reports(options: RegimesOptions, monitor: Monitor) -> Iterator[Report]:
    """Fit a hidden Markov model, and report its states, any held-out score and any forecast."""
    require_one_process("regimes")
    settings = options.settings.keywords()
    settings["emission"] = _emission(options)
    model = HiddenMarkovModel(**settings)
    read_options = Options(
        header=options.header,
        delimiter=options.delimiter,
        quote=options.quote,
        encoding=options.encoding,
        sheet=options.sheet,
        variable=options.variable,
    )
    columns = SeriesColumns(
        options.column or None,
        options.time_column,
        options.sequence_column,
        options.characters,
        options.day_first,
        options.missing_label,
        options.ignore_case,
        options.skip_blank_lines,
    )
    series = _read(options.data, read_options, columns, model.emission, monitor)
    heldout = None
    if options.heldout is not None:
        heldout = _read(options.heldout, read_options, series.columns, model.emission, monitor)

    with monitor.progress("Sampling") as progress:
        checkpoint = monitor.checkpoint("fit")
        model.fit(series.values, series.lengths, progress=progress, checkpoint=checkpoint)
    model.table_columns_ = series.columns._asdict()
    yield Report(model=model)
    yield Report(result={"settings": settings})
    yield _states_report(model, series)
    if heldout is not None:
        total = model.score(heldout.values, heldout.lengths)
        each = total / len(heldout.steps)
        yield Report(
            text=[f"Held-out log probability: {total:,.1f}, or {each:.4f} for each step."],
            result={"heldout_log_probability": total, "heldout_steps": len(heldout.steps)},
        )
    if options.forecast:
        yield _forecast_report(model, options.forecast)


def _by_state(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(names="state", allow_duplicates=True)


def _shown(model: HiddenMarkovModel, name: object) -> str:
    """A feature's name. A symbol gets quotes, since it may be a space."""
    return str(name) if model.symbols_ is None else repr(name)


def _states_report(model: HiddenMarkovModel, series: Series) -> Report:
    names = model.column_names_ if model.symbols_ is None else model.symbols_
    means = pd.DataFrame(model.means_, columns=names)
    sizes = np.bincount(model.states_)
    columns = {
        "steps": sizes,
        "uncertainty": np.bincount(model.states_, model.uncertainty_) / sizes,
        "stay": model.transmat_.diagonal(),
    }
    states = _by_state(pd.DataFrame(columns))

    def tables() -> dict[str, pd.DataFrame]:
        steps = pd.DataFrame({"state": model.states_, "uncertainty": model.uncertainty_})
        return {
            "states.csv": states,
            "steps.csv": _beside(series, steps),
            "means.csv": _by_state(means),
            "transitions.csv": _by_state(pd.DataFrame(model.transmat_).add_prefix("to_")),
            "trace.csv": model.trace_,
        }

    return Report(
        text=_text(model, states, means),
        result={
            "num_states": model.n_states_,
            "states": states.to_dict("records"),
            "features": means.columns.tolist(),
            "means": model.means_.tolist(),
            "transitions": model.transmat_.tolist(),
            "labels": model.states_.tolist(),
        },
        tables=tables,
        pictures=_pictures(model, series),
    )


def _forecast_report(model: HiddenMarkovModel, num_steps: int) -> Report:
    table = model.forecast(num_steps)
    if "time" in table and table.time.dtype.kind not in "if":  # JSON has no dates.
        table["time"] = table.time.astype(str)

    def as_cells(column: pd.Series) -> pd.Series:
        return column.astype(str) if column.name == "time" else column.map(number)

    shown = table.head(_FORECASTS_SHOWN).apply(as_cells)
    rows = [(step, _shown(model, name), *cells) for (step, name), *cells in shown.itertuples()]
    title = "Forecast"
    if model.symbols_ is None:
        title += ", with 90% intervals"
    if len(table) > len(rows):
        title += f" (the first {len(rows)} of {len(table):,} lines)"
    return Report(
        text=["", f"{title}:", Listing([*table.index.names, *table], rows, text_column=1)],
        result={"forecast": records(table)},
        tables=lambda: {"forecast.csv": table.reset_index()},
    )


def _text(model: HiddenMarkovModel, states: pd.DataFrame, means: pd.DataFrame) -> list[Line]:
    """With many features, each state shows those that lie farthest above their overall mean."""
    overall = np.average(means, 0, states.steps)
    # Counts are judged by their Poisson noise, and measurements by their spread over the states.
    spread = np.sqrt(overall) if model.covars_ is None else means.std(ddof=0).to_numpy() + 1e-300

    def features(state: int) -> str:
        shown = means.iloc[state]
        if len(shown) > _FEATURES_SHOWN:
            shortfalls = (overall - shown.to_numpy()) / spread
            shown = shown.iloc[np.argsort(shortfalls)[:_FEATURES_SHOWN]]
        return joined(f"{_shown(model, name)} {number(mean)}" for name, mean in shown.items())

    rows = [
        (x.state, f"{x.steps:,}", f"{x.uncertainty:.0%}", f"{x.stay:.1%}", features(x.state))
        for x in states.head(_STATES_SHOWN).itertuples()
    ]
    last_header = "means" if model.symbols_ is None else "probabilities"
    headers = ["state", "steps", "unsure", "stay", last_header]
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
    model: HiddenMarkovModel,
    path: Path,
    options: Options,
    monitor: Monitor,
    *,
    with_probabilities: bool,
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
    if with_probabilities:
        table = table.join(pd.DataFrame(probabilities).rename(columns="p({})".format))
    return Report(text=[Verbatim(as_csv(_beside(series, table), header=True))])
