"""How long chains run, and from which seed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcount.arguments import whole_number
from jaxcount.numerics.devices import current_mesh


@dataclass(frozen=True)
class Schedule:
    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            whole_number(name, value, minimum=0 if name == "num_warmup" else 1)


class Sweeps(NamedTuple):
    """A schedule for chains that are looked at from the host after each draw."""

    total: int
    warmup: int
    thinning: int

    @classmethod
    def checked(cls, total: Any, warmup: Any, thinning: Any) -> "Sweeps":
        """By default, half are warm-up."""
        total = whole_number("num_sweeps", total, minimum=1)
        warmup = total // 2 if warmup is None else whole_number("num_warmup", warmup, minimum=0)
        if warmup >= total:
            raise ValueError(f"num_sweeps={total} includes num_warmup={warmup}, so must exceed it.")
        return cls(total, warmup, whole_number("thinning", thinning, minimum=1))

    def plan(self) -> list[tuple[bool, np.ndarray]]:
        return [
            (kept, np.array([min(self.thinning, stop - done)]))
            for kept, start, stop in ((False, 0, self.warmup), (True, self.warmup, self.total))
            for done in range(start, stop, self.thinning)
        ]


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
