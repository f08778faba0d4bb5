"""The report of `fit`: the parameters, checks and forecast of one prior, and any comparison."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.arguments import whole_number
from jaxcount.inference.fitting import fit
from jaxcount.inference.posteriors.comparisons import compare_priors
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.inference.posteriors.replicas import MAX_FORECAST_ROWS, Checks
from jaxcount.reports.inputs import Dataset
from jaxcount.reports.report import Listing, Monitor, Picture, Report

_TITLES = {
    "summary": "Parameters of the {prior}",
    "checks": (
        "Checks of the {prior}: the matrix, and 90% of its replicas. "
        "A small p_value marks a misfit."
    ),
    "forecast": "Forecast of the {prior}: new features in the next rows, with a 90% interval",
    "comparison": "Priors: the mean log probability of a held-out row",
}


TABLES = tuple(f"{name}.csv" for name in _TITLES)


def fit_reports(
    dataset: Dataset,
    process: str,
    monitor: Monitor,
    *,
    num_replicas: int,
    forecast_rows: int | None,
    compare: bool,
    **settings: Any,
) -> Iterator[Report]:
    """Fit a prior, check it and forecast new features.

    ``settings`` holds further arguments of `fit`.
    """
    counts, seed = dataset.training.counts, settings["random_state"]
    num_ahead = forecast_rows or min(max(len(counts), 1), MAX_FORECAST_ROWS)
    whole_number("--forecast", num_ahead, minimum=1, maximum=MAX_FORECAST_ROWS)
    if compare and len(counts) < 2:
        raise ValueError(f"--compare holds rows out, so it needs at least 2, not {len(counts)}.")
    with monitor.progress("Fitting") as progress:
        posterior = fit(
            counts, process, progress=progress, checkpoint=monitor.checkpoint("fit"), **settings
        )
    result = {"settings": {"process": process, **settings}} | dict.fromkeys(_TITLES)
    yield Report(model=dataset.training.remembered_by(posterior), result=result)

    def section(name: str, table: pd.DataFrame, *remarks: str) -> Report:
        shown = _some_rows(table) if name == "forecast" else table
        title = _TITLES[name].format(prior=process.upper())
        return Report(
            text=["", title, _listing(shown, num_replicas), *remarks],
            result={name: _records(table)},
            tables=lambda: {f"{name}.csv": table.reset_index()},
        )

    yield section("summary", posterior.summary().rename_axis("parameter"))
    checks = None
    if num_replicas:
        try:
            checks = posterior.check(num_replicas, random_state=seed)
        except ValueError as error:  # a replica too large to draw must not cost the fit
            monitor.say(f"Warning: the checks were left out. {error}")
        else:
            table = checks.summary().rename_axis("statistic")
            yield section("checks", table, _verdict(table))
    yield section("forecast", posterior.forecast(num_ahead, random_state=seed))
    if compare:
        with monitor.progress("Comparing priors") as progress:
            table = compare_priors(
                counts, progress=progress, checkpoint=monitor.checkpoint("compare"), **settings
            )
        best = table.index[0]
        advice = f"The {best.upper()} predicts best. For its own tables, give --process {best}."
        yield section("comparison", table, *[advice] * (best != process))
    yield Report(pictures=_pictures(posterior, checks, num_ahead, dataset.colours(counts)))


def _verdict(checks: pd.DataFrame) -> str:
    missed = int(((checks.observed < checks.lower) | (checks.observed > checks.upper)).sum())
    verdict = f"{missed} of {len(checks)} lie outside their intervals"
    if 4 * missed > len(checks):
        return f"{verdict}: the prior fits poorly, so take the forecast as a rough guide."
    return f"{verdict}, and about a tenth would by chance."


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    table = table.reset_index()
    return table.astype(object).where(table.notna() & (table != math.inf), None).to_dict("records")


def _some_rows(forecast: pd.DataFrame) -> pd.DataFrame:
    return forecast.loc[np.unique(np.ceil(len(forecast) * np.array([1e-9, 0.1, 0.25, 0.5, 1])))]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _listing(frame: pd.DataFrame, num_replicas: int) -> Listing:
    def cell(column: str, value: float) -> str:
        return f"<{1 / num_replicas:.2g}" if column == "p_value" and not value else _number(value)

    rows = [(name, *map(cell, frame.columns, row)) for name, row in frame.iterrows()]
    return Listing([frame.index.name, *frame.columns], rows, text_column=0)


def _pictures(
    posterior: Posterior, checks: Checks | None, num_ahead: int, colours: pd.Series | None
) -> dict[str, Picture]:
    pictures = {
        "matrix.png": Picture([partial(plots.matrix, posterior.counts, color_by=colours)]),
        "discovery.png": Picture([partial(plots.discovery, posterior, num_ahead)]),
    }
    if posterior.method != "map":
        pictures["traces.png"] = Picture(
            [partial(plots.trace, posterior, name) for name in posterior.summary().index]
        )
    if checks is not None:
        panels = [
            partial(plots.statistic, checks, name) for name in ("num_columns", "largest_count")
        ]
        panels += [partial(plot, checks) for plot in (plots.frequencies, plots.row_sums)]
        pictures["checks.png"] = Picture(panels)
    return pictures
