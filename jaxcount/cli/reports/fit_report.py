"""The report of `fit`: the parameters, checks and forecast of one prior, and any comparison."""

from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.arguments import whole_number
from jaxcount.cli.reports.inputs import Dataset
from jaxcount.cli.reports.report import Listing, Monitor, Picture, Report, number, records
from jaxcount.inference.fitting import fit
from jaxcount.inference.posteriors.checks import Checks
from jaxcount.inference.posteriors.comparisons import candidate_priors, compare_priors
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.unseen.discovering import discovery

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
    counts = dataset.training.counts
    seed = settings["random_state"]
    num_ahead = forecast_rows or min(max(len(counts), 1), _MAX_FORECAST_ROWS)
    whole_number("--forecast", num_ahead, minimum=1, maximum=_MAX_FORECAST_ROWS)
    if compare and len(counts) < 2:
        raise ValueError(f"--compare holds rows out, so it needs at least 2, not {len(counts)}.")
    with monitor.progress("Fitting") as progress:
        posterior = fit(
            counts, process, progress=progress, checkpoint=monitor.checkpoint("fit"), **settings
        )
    result = {"settings": {"process": process, **settings}} | dict.fromkeys(_TITLES)
    yield Report(model=dataset.training.remembered_by(posterior), result=result)

    def section(name: str, table: pd.DataFrame, *remarks: str, prior: str = "") -> Report:
        shown = _some_rows(table) if name == "forecast" else table
        return Report(
            text=["", _TITLES[name].format(prior=prior), _listing(shown, num_replicas), *remarks],
            result={name: records(table)},
            tables=lambda: {f"{name}.csv": table.reset_index()},
        )

    def examined(posterior: Posterior, start: str) -> Generator[Report, None, Checks | None]:
        prior = _name_of(posterior)
        checks = None
        yield section(f"{start}summary", posterior.summary().rename_axis("parameter"), prior=prior)
        try:
            checks = posterior.check(num_replicas, random_state=seed) if num_replicas else None
        except ValueError as error:  # a replica too large to draw must not cost the fit
            monitor.say(f"Warning: the checks were left out. {error}")
        if checks is not None:
            table = checks.summary().rename_axis("statistic")
            yield section(f"{start}checks", table, _verdict(table), prior=prior)
        return checks

    checks = yield from examined(posterior, "")
    pictures = _pictures(posterior, dataset.colours(counts)) | _of_checks(checks, "")
    # One row cannot tell rare features from common ones.
    if len(counts) > 1 and counts.matrix.nnz:
        unseen = discovery(counts, random_state=seed)
        remark = "It is that of jaxcount discover, from the rare features."
        yield section("forecast", unseen.forecast(num_ahead), remark)
        pictures["discovery.png"] = Picture([partial(plots.discovery, unseen, num_ahead)])
    else:
        yield Report(text=["", "No forecast is possible: it needs two rows, and some counts."])
    if compare:
        discounts: Any = list(dict.fromkeys([0, "infer", settings["discount"]]))
        with monitor.progress("Comparing priors") as progress:
            table = compare_priors(
                counts,
                progress=progress,
                checkpoint=monitor.checkpoint("compare"),
                **settings | {"discount": discounts},
            )
        best = candidate_priors(discounts)[table.index[0]]
        is_other = (best["process"], best["discount"]) != (process, settings["discount"])
        flags = f"--process {best['process']}" + f" --discount {best['discount']}" * bool(
            best["discount"]
        )
        yield section(
            "comparison", table, *[f"To fit and save the best of these, give {flags}."] * is_other
        )
        if is_other:
            with monitor.progress("Fitting the best prior") as progress:
                winner = fit(
                    counts,
                    progress=progress,
                    checkpoint=monitor.checkpoint("best"),
                    **settings | best,
                )
            pictures |= _of_checks((yield from examined(winner, "best_")), "best_")
    yield Report(pictures=pictures)


def _name_of(posterior: Posterior) -> str:
    return posterior.process.upper() + " with a discount" * ("discount" in posterior.samples)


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
    return forecast.loc[np.unique(np.ceil(len(forecast) * np.array([1e-9, 0.1, 0.25, 0.5, 1])))]


def _listing(frame: pd.DataFrame, num_replicas: int) -> Listing:
    def cell(column: str, value: float) -> str:
        return f"<{1 / num_replicas:.2g}" if column == "p_value" and not value else number(value)

    rows = [(name, *map(cell, frame.columns, row)) for name, row in frame.iterrows()]
    return Listing([frame.index.name, *frame.columns], rows, text_column=0)


def _pictures(posterior: Posterior, colours: pd.Series | None) -> dict[str, Picture]:
    pictures = {"matrix.png": Picture([partial(plots.matrix, posterior.counts, color_by=colours)])}
    if posterior.method != "map":
        pictures["traces.png"] = Picture(
            [partial(plots.trace, posterior, name) for name in posterior.summary().index]
        )
    return pictures


def _of_checks(checks: Checks | None, start: str) -> dict[str, Picture]:
    if checks is None:
        return {}
    panels = [partial(plots.statistic, checks, "num_columns")]
    kinds = (
        plots.frequencies,
        plots.prevalence,
        plots.mean_variance,
        plots.row_sums,
        plots.row_richness,
    )
    return {f"{start}checks.png": Picture(panels + [partial(plot, checks) for plot in kinds])}
