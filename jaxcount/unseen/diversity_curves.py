"""Diversity against effort, and its means over groups of samples."""

import numpy as np
import pandas as pd
from scipy import stats

from jaxcount.arguments import option
from jaxcount.unseen.diversities import FEWEST_UNITS, Survey

MOST_OWN_CURVES = 12
_MOST_CURVES = 20
_FRACTIONS = np.linspace(0, 1, 11)[1:] ** 2
_SHALLOW_SHARE = 0.1


def group_means(table: pd.DataFrame, keys: list[str], level: float) -> pd.DataFrame:
    """The mean of the finite estimates for each value of the keys, with a t interval.

    One sample shows no spread between samples, so its group gets no interval.
    """
    table = table.replace({"estimate": np.inf}, np.nan)
    means = table.groupby(keys).estimate.agg(num_samples="count", estimate="mean", error="sem")
    margins = means.pop("error") * stats.t.isf((1 - level) / 2, means.num_samples - 1)
    return means.assign(
        lower=(means.estimate - margins).clip(0), upper=means.estimate + margins
    ).reset_index()


def _own_curves(survey: Survey, orders: tuple[int, ...], level: float) -> pd.DataFrame:
    """Each sample's, up to twice its size."""
    multiples = np.concatenate([[0], _FRACTIONS, np.linspace(1, 2, 6)[1:]])
    sizes = survey.samples.sizes
    table = pd.concat([survey.table(orders, (x * sizes).round().clip(1), level) for x in multiples])
    table = table.reset_index(names="position").drop_duplicates(["position", "order", "depth"])
    table = table.sort_values("position", kind="stable").rename(columns={"sample": "curve"})
    if not survey.names.is_unique:
        table["curve"] = table.curve.astype(str) + " (" + table.position.astype(str) + ")"
    return table.assign(is_extrapolated=table.depth > table.sample_depth)


def _mean_curves(survey: Survey, orders: tuple[int, ...], level: float) -> pd.DataFrame:
    """Each group's, without its shallowest tenth and as far as its other samples all reach."""
    sizes = pd.Series(survey.samples.sizes)
    groups = pd.Series("all samples", sizes.index) if survey.groups is None else survey.groups
    usable = sizes.where(sizes >= FEWEST_UNITS).groupby(groups)
    ends = usable.transform("quantile", _SHALLOW_SHARE, interpolation="lower").to_numpy(float)
    is_kept = sizes.to_numpy() >= ends
    all_depths = np.outer(np.append(0, _FRACTIONS), np.where(is_kept, ends, 1)).round().clip(1)
    table = pd.concat(
        [survey.table(orders, x, level)[lambda t: is_kept[t.index]] for x in all_depths]
    )
    table = table.assign(curve=groups[table.index].to_numpy()).reset_index(names="position")
    table = table.drop_duplicates(["position", "order", "depth"])
    return group_means(table, ["curve", "order", "depth"], level).assign(is_extrapolated=False)


def curves_of(survey: Survey, orders: tuple[int, ...], level: float) -> pd.DataFrame:
    """The points of each ``curve``. ``attrs["unit"]`` says what their ``depth`` counts.

    A sample that is too small to estimate from has no curve.
    """
    samples = survey.samples
    has_few = survey.groups is None and len(survey.names) <= MOST_OWN_CURVES
    curves = (_own_curves if has_few or samples.of_presences else _mean_curves)(
        survey, orders, level
    )
    num_curves = curves.curve.nunique()
    if num_curves > _MOST_CURVES:
        raise ValueError(
            f"{option('by')} makes {num_curves:,} curves, and the limit is {_MOST_CURVES}."
        )
    columns = ["curve", "order", "depth", "estimate", "lower", "upper", "is_extrapolated"]
    curves = curves.dropna(subset="estimate")[columns].reset_index(drop=True)
    curves.attrs["unit"] = "rows" if samples.of_presences else "counts"
    return curves
