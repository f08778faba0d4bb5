"""How long chains run, and from which seed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxcount.arguments import RandomState, whole_number
from jaxcount.counts.padding import pad, round_up
from jaxcount.runtime.devices import current_mesh

MAX_ROUNDS = 4
"""Each round is twice as long as the last, so a run's budget is 15 times its usual length."""


class Segment(NamedTuple):
    """What a chain does before the runner next collects its draws and reports progress.

    Attributes:
        start: the number of sweeps made before it, in its round.
        sweeps: the number to make before each of its draws, padded with zeros.
        kept: whether the warm-up is over.
    """

    start: int
    sweeps: np.ndarray
    kept: bool

    @property
    def stop(self) -> int:
        return self.start + int(self.sweeps.sum())


def warmup_segments(num_sweeps: int, per_segment: int, width: int = 1) -> list[Segment]:
    """Segments of warm-up. Each is padded to ``width`` draws, to share the later ones' program."""
    segments = []
    for start in range(0, num_sweeps, per_segment):
        length = min(num_sweeps - start, per_segment)
        segments.append(Segment(start, pad(np.array([length]), width), kept=False))
    return segments


@dataclass(frozen=True)
class Schedule:
    """Each chain discards ``num_warmup`` sweeps, and then keeps one draw in every ``thinning``.

    The last draw comes ``shortfall`` sweeps early, so that any total number of sweeps can be met.

    That is one round. While the chains have not settled, they go on through the ``later_rounds``.
    Each has a warm-up of its own, and only the draws of the last one to be run are kept.
    """

    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int
    shortfall: int = 0
    later_rounds: tuple["Schedule", ...] = ()

    def __post_init__(self) -> None:
        whole_number("num_chains", self.num_chains, minimum=1)
        whole_number("num_warmup", self.num_warmup, minimum=0)
        whole_number("num_samples", self.num_samples, minimum=1)
        whole_number("thinning", self.thinning, minimum=1)

    @classmethod
    def of_sweeps(
        cls,
        num_chains: int,
        num_sweeps: int | None,
        num_warmup: int | None,
        thinning: int,
        *,
        usual_sweeps: int = 1_000,
    ) -> "Schedule":
        """A schedule with this total number of sweeps. By default, half of them are warm-up.

        If neither length is given, it has ``usual_sweeps``, and later rounds with more draws.
        """
        if num_sweeps is None and num_warmup is None:
            first, *later = (
                cls.of_sweeps(num_chains, usual_sweeps * 2**index, None, thinning)
                for index in range(MAX_ROUNDS)
            )
            return replace(first, later_rounds=tuple(later))
        if num_warmup is not None:
            num_warmup = whole_number("num_warmup", num_warmup, minimum=0)
            if num_warmup >= usual_sweeps:
                usual_sweeps = 2 * num_warmup
        total = usual_sweeps if num_sweeps is None else num_sweeps
        total = whole_number("num_sweeps", total, minimum=1)
        warmup = total // 2 if num_warmup is None else num_warmup
        if warmup >= total:
            raise ValueError(f"num_sweeps={total} includes num_warmup={warmup}, so must exceed it.")
        thinning = whole_number("thinning", thinning, minimum=1)
        num_samples = round_up(total - warmup, thinning) // thinning
        shortfall = warmup + num_samples * thinning - total
        return cls(num_chains, warmup, num_samples, thinning, shortfall)

    def with_thinned_rounds(self) -> "Schedule":
        """This schedule, with later rounds that keep the same number of draws, further apart."""
        later = (
            replace(self, num_warmup=self.num_warmup * 2**index, thinning=self.thinning * 2**index)
            for index in range(1, MAX_ROUNDS)
        )
        return replace(self, later_rounds=tuple(later))

    @property
    def num_sweeps(self) -> int:
        """The length of the first round."""
        return self.num_warmup + self.num_samples * self.thinning - self.shortfall

    @property
    def budget(self) -> int:
        """The length of all the rounds together."""
        return self.num_sweeps + sum(later.num_sweeps for later in self.later_rounds)

    @property
    def lengths(self) -> dict[str, int]:
        """What a checkpoint records. Older ones have no budget, and so agree with any."""
        return {"num_sweeps": self.num_sweeps, "budget": self.budget}

    def segments(
        self, warmup_per_segment: int | None = None, draws_per_segment: int = 1
    ) -> list[Segment]:
        """The first round's segments. By default one ends with each draw, and as often before."""
        segments = warmup_segments(
            self.num_warmup, warmup_per_segment or self.thinning, draws_per_segment
        )
        sweeps = np.full(self.num_samples, self.thinning)
        start = self.num_warmup
        sweeps[-1] -= self.shortfall
        padded = pad(sweeps, round_up(len(sweeps), draws_per_segment))
        for part in padded.reshape(-1, draws_per_segment):
            segments.append(Segment(start, part, kept=True))
            start = segments[-1].stop
        return segments


def seed_from(random_state: RandomState) -> int:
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
