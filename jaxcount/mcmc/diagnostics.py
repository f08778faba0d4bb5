"""Whether chains agree, by the rank-normalised measures of Vehtari and others (2021)."""

from math import ceil

import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from scipy.special import ndtri

from jaxcount.mcmc.schedules import Segment

R_HAT_LIMIT = 1.05
_MIN_DRAWS = 4
_DRAWS_TO_SCREEN = 500
_PARAMETERS_AT_ONCE = 256
_BEYOND_NOISE = 3.0  # times the mean step from one draw to the next


class ConvergenceWarning(UserWarning):
    """Chains disagree or still drift, or an optimiser stopped short of the mode."""


def _halves(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift shows as a disagreement."""
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Replace each draw by the normal quantile of its rank among all of its parameter's draws."""
    ranks = pd.DataFrame(draws.reshape(-1, draws.shape[-1])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    """The plain R-hat of each parameter, from (chain, draw, parameter) values."""
    length = chains.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = chains.mean(1).var(0, ddof=1) / chains.var(1, ddof=1).mean(0)
    return np.sqrt(ratio + (length - 1) / length)


def _describe(draws: np.ndarray) -> pd.DataFrame:
    columns = {"mean": draws.mean((0, 1)), "sd": draws.std((0, 1))}
    columns |= {f"{level}%": np.percentile(draws, level, (0, 1)) for level in (5, 50, 95)}
    if draws.shape[1] >= _MIN_DRAWS:
        halves = _halves(draws)
        bulk = _normal_scores(halves)
        # Distances from the median show chains that agree in location and differ in spread.
        folded = _normal_scores(np.abs(halves - np.median(halves, (0, 1))))
        with np.errstate(divide="ignore", invalid="ignore"):
            columns["ess"] = effective_sample_size(bulk)
        columns["r_hat"] = np.fmax(_r_hat(bulk), _r_hat(folded))
    return pd.DataFrame(columns)


def describe_draws(draws: np.ndarray) -> pd.DataFrame:
    """Summarise draws of shape (chain, draw, parameter), with a row for each parameter."""
    starts = range(0, draws.shape[-1], _PARAMETERS_AT_ONCE)
    parts = [_describe(draws[..., start : start + _PARAMETERS_AT_ONCE]) for start in starts]
    return pd.concat(parts, ignore_index=True)


def disagreement(draws: dict[str, np.ndarray]) -> str | None:
    """A message if the R-hat of any of these (chain, draw) arrays is too large."""
    summary = describe_draws(np.stack(list(draws.values()), -1)).set_axis(list(draws))
    if "r_hat" not in summary or not summary.r_hat.max() > R_HAT_LIMIT:
        return None
    return (
        f"The chains disagree about {summary.r_hat.idxmax()}: its R-hat is "
        f"{summary.r_hat.max():.2f} and should be under {R_HAT_LIMIT}"
    )


def least_agreed(draws: np.ndarray) -> int:
    """The parameter with the largest plain R-hat, which is cheap enough for every row."""
    if draws.shape[1] < _MIN_DRAWS:
        return 0
    spaced = draws[:, :: max(draws.shape[1] // _DRAWS_TO_SCREEN, 1)]
    parts = np.array_split(spaced, ceil(spaced.shape[-1] / _PARAMETERS_AT_ONCE), -1)
    r_hats = np.concatenate([_r_hat(_halves(part)) for part in parts])
    return int(np.argmax(np.nan_to_num(r_hats)))


def unsettled(draws: np.ndarray, name: str, drift: float, spread: float) -> str | None:
    """A message if (chain, draw) values drift between their halves or differ between chains.

    Over partitions, no two chains find the same mode, so R-hat is always large. What matters is
    whether a difference passes these limits, and the noise from one draw to the next.
    """
    if draws.shape[1] < _MIN_DRAWS:
        return None
    noise = _BEYOND_NOISE * np.abs(np.diff(draws)).mean()
    early, late = np.split(_halves(draws), 2)
    if abs(late.mean() - early.mean()) > max(drift, noise):
        direction = "rising" if late.mean() > early.mean() else "falling"
        return f"The {name} is still {direction}"
    if np.ptp(draws.mean(1)) > max(spread, noise):
        return f"The chains disagree about the {name}"
    return None


def trace_table(segments: list[Segment], values: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row for each segment of each chain. The values have the shape (chain, segment)."""
    num_chains = len(next(iter(values.values())))
    columns = {
        "chain": np.arange(num_chains)[:, None],
        "sweep": np.array([segment.stop for segment in segments]),
        "warmup": np.array([not segment.kept for segment in segments]),
    } | values
    flat = map(np.ravel, np.broadcast_arrays(*columns.values()))
    return pd.DataFrame(dict(zip(columns, flat, strict=True)))
