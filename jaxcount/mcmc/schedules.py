"""How long chains run, and from which seed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcount.arguments import whole_number
from jaxcount.counts.padding import pad, round_up
from jaxcount.numerics.devices import current_mesh


class Step(NamedTuple):
    """What a chain does between two looks from the driver.

    Attributes:
        start: the number of sweeps made before it.
        sweeps: the number to make before each of its draws, padded with zeros.
        kept: whether the warm-up is over.
    """

    start: int
    sweeps: np.ndarray
    kept: bool

    @property
    def stop(self) -> int:
        return self.start + int(self.sweeps.sum())


def warmup_steps(num_sweeps: int, per_step: int, width: int = 1) -> list[Step]:
    return [
        Step(start, pad(np.array([min(num_sweeps - start, per_step)]), width), False)
        for start in range(0, num_sweeps, per_step)
    ]


@dataclass(frozen=True)
class Schedule:
    """Each chain discards ``num_warmup`` sweeps, and then keeps one draw in every ``thinning``.

    The last draw comes ``shortfall`` sweeps early, so that any total number of sweeps can be met.
    """

    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int
    shortfall: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            whole_number(name, value, minimum=0 if name in ("num_warmup", "shortfall") else 1)

    @classmethod
    def of_sweeps(
        cls, num_chains: int, num_sweeps: int, num_warmup: int | None, thinning: int
    ) -> "Schedule":
        """A schedule with this total number of sweeps. By default, half of them are warm-up."""
        total = whole_number("num_sweeps", num_sweeps, minimum=1)
        warmup = (
            total // 2 if num_warmup is None else whole_number("num_warmup", num_warmup, minimum=0)
        )
        if warmup >= total:
            raise ValueError(f"num_sweeps={total} includes num_warmup={warmup}, so must exceed it.")
        thinning = whole_number("thinning", thinning, minimum=1)
        rounded = round_up(total - warmup, thinning)
        return cls(num_chains, warmup, rounded // thinning, thinning, warmup + rounded - total)

    def steps(self, warmup_per_step: int | None = None, draws_per_step: int = 1) -> list[Step]:
        """By default a step ends with each draw, and as often during the warm-up."""
        steps = warmup_steps(self.num_warmup, warmup_per_step or self.thinning, draws_per_step)
        sweeps, start = np.full(self.num_samples, self.thinning), self.num_warmup
        sweeps[-1] -= self.shortfall
        for part in pad(sweeps, round_up(len(sweeps), draws_per_step)).reshape(-1, draws_per_step):
            steps.append(Step(start, part, True))
            start = steps[-1].stop
        return steps


def seed_from(random_state: Any) -> int:
    """An integer from anything that seeds NumPy, and a fresh one from None."""
    if random_state is None and getattr(current_mesh(), "is_multi_process", False):
        raise ValueError("Several processes must draw the same numbers, so give a random_state.")
    try:
        return int(np.random.default_rng(random_state).integers(2**63))
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, an integer of at least 0 or a NumPy generator, "
            f"not {random_state!r}."
        ) from None
