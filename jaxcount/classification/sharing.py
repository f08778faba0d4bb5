"""The features that any class has seen, and each one's share of a class's mass."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxcount.counts.matching import Places
from jaxcount.counts.padding import pad
from jaxcount.inference.sampling import GroupDraws
from jaxcount.processes.process import Process
from jaxcount.processes.vocabularies import Measure, Vocabulary


@dataclass(frozen=True)
class Sharing:
    """A feature's *place* is its position in ``features``. All others have one further place.

    Attributes:
        presence: for each place, the number of classes that have seen it.
        tally: the number of features with each presence.
        unit, unseen: the shares of `Vocabulary.division`.
        num_features: V, for the finite vocabulary.
    """

    features: np.ndarray
    presence: np.ndarray
    tally: np.ndarray
    unit: float
    unseen: float
    num_features: int

    @classmethod
    def among(cls, draws: list[GroupDraws], vocabulary: Vocabulary, num_features: int) -> "Sharing":
        listed = np.concatenate([group.features for group in draws])
        features, presence = np.unique(listed, return_counts=True)
        shares = vocabulary.division(presence)
        return cls(features, np.append(presence, 0), np.bincount(presence), *shares, num_features)

    def places(self, columns: np.ndarray) -> np.ndarray:
        return self._places(columns)

    @cached_property
    def _places(self) -> Places:
        return Places(self.features)

    def shares(self, presence: np.ndarray) -> np.ndarray:
        """gᵥ, the share of a class's mass that goes to a feature seen by so many classes."""
        return self.unit * np.maximum(presence - 0.5, 0)

    def measure(
        self,
        process: Process,
        columns: list[tuple[np.ndarray, np.ndarray]],
        mass: np.ndarray,
        rate: np.ndarray,
    ) -> Measure:
        """One measure for each (places, totals) of a class, along the first axis."""
        histograms = [
            np.column_stack(process.histogram(*self._with_shares(*pair, gamma)))
            for pair, gamma in zip(columns, mass, strict=True)
        ]
        length = max(map(len, histograms))
        totals, multiplicities = (
            np.stack([pad(x, length) for x in histograms], dtype=float).transpose(2, 0, 1).copy()
        )
        sizes = np.full((len(mass), 1), float(self.num_features))
        return Measure(totals, multiplicities, self.unseen * mass[:, None], rate[:, None], sizes)

    def _with_shares(
        self, places: np.ndarray, totals: np.ndarray, mass: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.unit:
            return totals, np.ones(len(totals))
        presence = self.presence[places]
        elsewhere = self.tally - np.bincount(presence, minlength=len(self.tally))
        others = np.flatnonzero(elsewhere)
        return (
            np.append(totals + mass * self.shares(presence), mass * self.shares(others)),
            np.append(np.ones(len(totals)), elsewhere[others]),
        )
