"""The report of `fit`: the parameters, checks and forecast of one prior, and any comparison."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.arguments import whole_number
from jaxcount.cli.commands.fit import FitOptions
from jaxcount.cli.options import ProcessName
from jaxcount.cli.reports.inputs import Reader
from jaxcount.cli.reports.report import Listing, Monitor, Picture, Report, number, records
from jaxcount.counts.table import Counts
from jaxcount.inference.fitting import fit
from jaxcount.inference.posteriors.checks import Checks
from jaxcount.inference.posteriors.comparisons import candidate_priors, compare_priors
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.unseen.discovering import FilteredTableError, discovery

_TITLES = {
    "summary": "Parameters of the {prior}",
    "checks": (
        "Checks of the {prior}: the matrix, and 90% of its replicas. "
        "A small p_value marks a misfit."
    ),
    "forecast": "Forecast: new features in the next rows, with a 90% interval",
    "comparison": "Priors: the mean log probability of a held-out row",
    "best_summary": "Parameters of the best prior, the {prior}",
    "best_checks": "Checks of the best prior, the {prior}",
}
_SERIOUS_MISS = 1.0
_MAX_FORECAST_ROWS = 100_000

TABLES = tuple(f"{name}.csv" for name in _TITLES)
PICTURES = ("matrix.png", "discovery.png", "traces.png", "checks.png", "best_checks.png")


def fit_reports(options: FitOptions, monitor: Monitor) -> Iterator[Report]:
    """Fit a prior, check it and forecast new features."""
    settings = options.settings.keywords()
    dataset = Reader.of(options.files, options.features).dataset(
        options.data, monitor, labels=options.labels, color_by=options.color_by
    )
    counts = dataset.training.counts
    num_ahead = options.forecast or min(max(len(counts), 1), _MAX_FORECAST_ROWS)
    whole_number("--forecast", num_ahead, minimum=1, maximum=_MAX_FORECAST_ROWS)
    if options.compare and len(counts) < 2:
        raise ValueError(f"--compare holds rows out, so it needs at least 2, not {len(counts)}.")
    if options.candidate and not options.compare:
        raise ValueError("--candidate chooses the priors to rank, so give --compare too.")

    with monitor.progress("Fitting") as progress:
        posterior = fit(counts, progress=progress, checkpoint=monitor.checkpoint("fit"), **settings)
    # In the JSON, a section that is left out stays null.
    result = {"settings": settings} | dict.fromkeys(_TITLES)
    pictures = _pictures(posterior, dataset.colours(counts))
    yield Report(model=dataset.training.remembered_by(posterior), result=result, pictures=pictures)
    yield from _examination(posterior, "", options, monitor)
    yield _forecast(counts, num_ahead, options.settings.seed)
    if options.compare:
        yield from _comparison(counts, options, monitor)


def _section(
    name: str, table: pd.DataFrame, listing: Listing, *remarks: str, prior: str = ""
) -> Report:
    """One table: printed under its title, in the JSON, and as a file."""
    return Report(
        text=["", _TITLES[name].format(prior=prior), listing, *remarks],
        result={name: records(table)},
        tables=lambda: {f"{name}.csv": table.reset_index()},
    )


def _examination(
    posterior: Posterior, prefix: str, options: FitOptions, monitor: Monitor
) -> Iterator[Report]:
    """The summary and the checks of a posterior. Their names start with ``prefix``."""
    prior = _name_of(posterior)
    summary = posterior.summary().rename_axis("parameter")
    yield _section(f"{prefix}summary", summary, _listing(summary), prior=prior)
    if not options.replicas:
        return
    try:
        checks = posterior.check(options.replicas, random_state=options.settings.seed)
    except ValueError as error:  # A replica too large to draw must not cost the fit.
        monitor.say(f"Warning: the checks were left out. {error}")
        return
    table = checks.summary().rename_axis("statistic")
    listing = _listing(table, least_p_value=1 / options.replicas)
    yield _section(f"{prefix}checks", table, listing, _verdict(table), prior=prior)
    yield Report(pictures={f"{prefix}checks.png": _picture_of_checks(checks)})


def _forecast(counts: Counts, num_ahead: int, seed: int) -> Report:
    # One row cannot tell rare features from common ones.
    if min(counts.shape) < 2 or not counts.matrix.nnz:
        return Report(
            text=["", "No forecast is possible: it needs two rows and columns, and a count."]
        )
    try:
        unseen = discovery(counts, random_state=seed)
    except FilteredTableError as error:
        return Report(text=["", f"No forecast is possible. {error}"])
    table = unseen.forecast(num_ahead)
    remark = "It is that of jaxcount discover, from the rare features."
    report = _section("forecast", table, _listing(_some_rows(table)), remark)
    picture = Picture([partial(plots.discovery, unseen, num_ahead)])
    return replace(report, pictures={"discovery.png": picture})


def _comparison(counts: Counts, options: FitOptions, monitor: Monitor) -> Iterator[Report]:
    """Rank the priors. If the best is not the one that was fitted, fit and check it too."""
    settings = options.settings.keywords()
    discounts: list[float | str] = list(dict.fromkeys([0, "infer", settings["discount"]]))
    shared = {name: x for name, x in settings.items() if name not in ("process", "discount")}
    shared["processes"] = [name.value for name in options.candidate or ProcessName]
    with monitor.progress("Comparing priors") as progress:
        checkpoint = monitor.checkpoint("compare")
        table = compare_priors(
            counts, discount=discounts, progress=progress, checkpoint=checkpoint, **shared
        )
    best = candidate_priors(discounts)[table.index[0]]
    if (best["process"], best["discount"]) == (settings["process"], settings["discount"]):
        yield _section("comparison", table, _listing(table))
        return

    flags = f"--process {best['process']}"
    if best["discount"]:
        flags += f" --discount {best['discount']}"
    remark = f"To fit and save the best of these, give {flags}."
    yield _section("comparison", table, _listing(table), remark)
    with monitor.progress("Fitting the best prior") as progress:
        checkpoint = monitor.checkpoint("best")
        winner = fit(counts, progress=progress, checkpoint=checkpoint, **settings | best)
    yield from _examination(winner, "best_", options, monitor)


def _name_of(posterior: Posterior) -> str:
    name = posterior.process.upper().replace("MGNBP", "marked GNBP")
    return f"{name} with a discount" if "discount" in posterior.samples else name


def _verdict(checks: pd.DataFrame) -> str:
    """A large table shows up even slight misfits, so the sizes of the misses decide."""
    misses = checks.miss[checks.miss > 0].sort_values(ascending=False)
    verdict = f"{len(misses)} of {len(checks)} lie outside their intervals"
    if misses.clip(upper=_SERIOUS_MISS).sum() > _SERIOUS_MISS:
        worst = (
            f"{name} is {number(x.observed)}, not about {number(x['median'])}"
            for name, x in checks.loc[misses.index[:3]].iterrows()
        )
        return f"{verdict}, and the prior fits poorly. The worst: {'; '.join(worst)}."
    if 4 * len(misses) > len(checks):
        return f"{verdict}, but by little in all. The prior fits fairly well."
    return f"{verdict}, and about a tenth would by chance."


def _some_rows(forecast: pd.DataFrame) -> pd.DataFrame:
    """The first row, the last, and those a tenth, a quarter and half of the way."""
    fractions = np.array([1e-9, 0.1, 0.25, 0.5, 1])
    return forecast.loc[np.unique(np.ceil(len(forecast) * fractions))]


def _listing(frame: pd.DataFrame, least_p_value: float = 0.0) -> Listing:
    def cell(column: str, value: float) -> str:
        if column == "p_value" and value == 0:
            return f"<{least_p_value:.2g}"
        return number(value)

    rows = [(name, *map(cell, frame.columns, row)) for name, row in frame.iterrows()]
    return Listing([frame.index.name, *frame.columns], rows, text_column=0)


def _pictures(posterior: Posterior, colours: pd.Series | None) -> dict[str, Picture]:
    pictures = {"matrix.png": Picture([partial(plots.matrix, posterior.counts, color_by=colours)])}
    if posterior.method != "map":
        pictures["traces.png"] = Picture(
            [partial(plots.trace, posterior, name) for name in posterior.summary().index]
        )
    return pictures


def _picture_of_checks(checks: Checks) -> Picture:
    return Picture(
        [
            partial(plots.statistic, checks, "num_columns"),
            partial(plots.frequencies, checks),
            partial(plots.prevalence, checks),
            partial(plots.mean_variance, checks),
            partial(plots.row_sums, checks),
            partial(plots.row_richness, checks),
        ]
    )
