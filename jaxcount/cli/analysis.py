"""Fitting one table and reporting on it, for `fit`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from jaxcount import plots
from jaxcount.cli.documents import Documents
from jaxcount.cli.outputs import Outputs
from jaxcount.cli.pictures import save_picture
from jaxcount.cli.runtime import print_table, progress_bar, say
from jaxcount.inference.checks import Checks
from jaxcount.inference.comparisons import compare_priors
from jaxcount.inference.fitting import fit
from jaxcount.inference.posterior import SCALARS, Posterior
from jaxcount.inference.simulation import MAX_FORECAST_ROWS
from jaxcount.options import whole_number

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


def analyse(
    documents: Documents,
    process: str,
    *,
    num_replicas: int,
    forecast_rows: int | None,
    compare: bool,
    outputs: Outputs,
    **settings: Any,
) -> None:
    counts = documents.prepared.counts
    ahead = forecast_rows or min(max(len(counts), 1), MAX_FORECAST_ROWS)
    whole_number("--forecast", ahead, minimum=1, maximum=MAX_FORECAST_ROWS)
    if compare and len(counts) < 2:
        raise ValueError(f"--compare holds rows out, so it needs at least 2, not {len(counts)}.")
    with progress_bar("Fitting") as progress:
        posterior = fit(
            counts, process, progress=progress, checkpoint=outputs.checkpoint_for("fit"), **settings
        )
    outputs.keep(documents.prepared.remembered_by(posterior))
    tables: dict[str, pd.DataFrame] = {}

    def report(name: str, table: pd.DataFrame) -> None:
        tables[name] = table
        outputs.write({f"{name}.csv": table.reset_index()})
        if not outputs.as_json:
            shown = _some_lines(table) if name == "forecast" else table
            _print_table(_TITLES[name].format(prior=process.upper()), shown, num_replicas)

    seed, checks = settings["random_state"], None
    report("summary", posterior.summary().rename_axis("parameter"))
    if num_replicas:
        try:
            checks = posterior.check(num_replicas, random_state=seed)
            report("checks", table := checks.summary().rename_axis("statistic"))
            if not outputs.as_json:
                typer.echo(_verdict(table))
        except ValueError as error:  # a replica too large to draw must not cost the fit
            say(f"Warning: the checks were left out. {error}")
    report("forecast", posterior.forecast(ahead, random_state=seed))
    if compare:
        with progress_bar("Comparing priors") as progress:
            report(
                "comparison",
                compare_priors(
                    counts,
                    progress=progress,
                    checkpoint=outputs.checkpoint_for("compare"),
                    **settings,
                ),
            )
        if (best := tables["comparison"].index[0]) != process and not outputs.as_json:
            typer.echo(
                f"The {best.upper()} predicts best. For its own tables, give --process {best}."
            )
    result = {name: _records(tables[name]) if name in tables else None for name in _TITLES}
    outputs.report({"settings": {"process": process, **settings}, **result})
    if outputs.pictures is not None:
        _draw(outputs.pictures, posterior, checks, ahead, documents.colours(counts))


def _verdict(checks: pd.DataFrame) -> str:
    missed = int(((checks.observed < checks.lower) | (checks.observed > checks.upper)).sum())
    verdict = f"{missed} of {len(checks)} lie outside their intervals"
    if 4 * missed > len(checks):
        return f"{verdict}: the prior fits poorly, so take the forecast as a rough guide."
    return f"{verdict}, and about a tenth would by chance."


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    table = table.reset_index()
    return table.astype(object).where(table.notna() & (table != math.inf), None).to_dict("records")


def _some_lines(forecast: pd.DataFrame) -> pd.DataFrame:
    return forecast.loc[np.unique(np.ceil(len(forecast) * np.array([1e-9, 0.1, 0.25, 0.5, 1])))]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _print_table(title: str, frame: pd.DataFrame, num_replicas: int) -> None:
    def cell(column: str, value: float) -> str:
        return f"<{1 / num_replicas:.2g}" if column == "p_value" and not value else _number(value)

    typer.echo(f"\n{title}")
    lines = ((name, *map(cell, frame.columns, line)) for name, line in frame.iterrows())
    print_table([frame.index.name, *frame.columns], lines, words=0)


def _draw(
    folder: Path, posterior: Posterior, checks: Checks | None, ahead: int, colours: Any
) -> None:
    save_picture(
        folder / "matrix.png", lambda ax: plots.matrix(posterior.counts, color_by=colours, ax=ax)
    )
    save_picture(folder / "discovery.png", lambda ax: plots.discovery(posterior, ahead, ax=ax))
    if posterior.method != "map":
        traces = (lambda ax, name=name: plots.trace(posterior, name, ax=ax) for name in SCALARS)
        save_picture(folder / "traces.png", *traces)
    if checks is not None:
        save_picture(
            folder / "checks.png",
            lambda ax: plots.statistic(checks, "num_columns", ax=ax),
            lambda ax: plots.statistic(checks, "largest_count", ax=ax),
            lambda ax: plots.frequencies(checks, ax=ax),
            lambda ax: plots.row_sums(checks, ax=ax),
        )
