"""The posteriors of all classes, indexed by feature, and the base measure that they share.

The base measure lists the features that any class has seen, and each one's share of a class's mass.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from jaxcount.classification.loops import scoring
from jaxcount.counts.matching import Places
from jaxcount.counts.padding import pad, round_up
from jaxcount.inference.published_gibbs import GroupDraws
from jaxcount.numerics.curves import NUM_NODES, from_chebyshev
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.processes.published import PublishedProcess, published_process
from jaxcount.processes.vocabularies import VOCABULARIES, Measure, Vocabulary
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.vectors import WIDTH


@dataclass(frozen=True)
class Sharing:
    """The base measure that the classes share: which features they have seen, and how often.

    A feature's *place* is its position in ``features``. All others have one further place.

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
        """gᵥ, the share of a class's mass that goes to a feature that ``presence`` classes have
        seen.
        """
        return self.unit * np.maximum(presence - 0.5, 0)

    def measure(
        self,
        process: PublishedProcess,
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
        return from_numpy(Measure)(
            totals, multiplicities, self.unseen * mass[:, None], rate[:, None], sizes
        )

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


_DENSE_CELLS = 2**23
_SHORT_HISTOGRAM = 2


def at_mean(draws: GroupDraws) -> GroupDraws:
    """One draw at the posterior mean, which stands for all the draws."""
    # Geometric means, since the draws of a rate and a weight vary in inverse proportion.
    mass, c, rate, weight = (
        np.exp(np.log(x.clip(1e-300)).mean(keepdims=True))
        for x in (draws.mass, draws.concentration, draws.rate, draws.total_weight)
    )
    totals = draws.totals.mean((0, 1), keepdims=True)
    return GroupDraws(mass, c, rate, weight, None, draws.features, totals)


@dataclass(frozen=True)
class ClassTable:
    """The posterior draws of all classes, arranged for scoring.

    A *lane* is one draw of one class, in order of class and then draw.

    Each feature that a class has seen has a *slot*, in order of place and then class. Slot 0 stands
    for all other pairs, so whatever is kept for each slot grows only with the data.

    Attributes:
        slots: places × classes, padded to whole vectors. It is dense if that is small.
        slot_keys: place × classes + class, for the slots from 1.
        totals: draws × slots, or 1 × slots if all draws have the same.
        mass, total_weight, measure: for each lane.
        models: each draw, as the CPU's scorer takes it.
    """

    process: str
    vocabulary: str
    row_prior: np.ndarray
    num_classes: int
    sharing: Sharing
    slots: np.ndarray | sparse.csr_array
    slot_keys: np.ndarray
    totals: np.ndarray
    mass: np.ndarray
    total_weight: np.ndarray
    measure: Measure
    models: list[scoring.ClassDraws]

    @classmethod
    def from_draws(
        cls,
        process: str,
        vocabulary: str,
        hyperpriors: Hyperpriors,
        draws: list[GroupDraws],
        num_features: int,
    ) -> Self:
        sharing = Sharing.among(draws, VOCABULARIES[vocabulary], num_features)
        mass, rate, total_weight = (
            np.concatenate([getattr(group, name).ravel() for group in draws], dtype=float)
            for name in ("mass", "rate", "total_weight")
        )
        size = len(draws)
        places = [sharing.places(group.features) for group in draws]
        lines = [np.concatenate(group.totals) for group in draws]
        columns = [
            (where, line[draw % len(line)])
            for where, line in zip(places, lines, strict=True)
            for draw in range(len(mass) // size)
        ]
        measure = sharing.measure(published_process(process), columns, mass, rate)
        keys = np.concatenate([where * np.int64(size) + i for i, where in enumerate(places)])
        order = np.argsort(keys, kind="stable")
        totals = np.zeros((max(map(len, lines)), len(keys) + 1))
        totals[:, 1:] = np.hstack([np.broadcast_to(x, (len(totals), x.shape[1])) for x in lines])[
            :, order
        ]
        indptr = np.cumulative_sum(sharing.presence, include_initial=True)
        slots = sparse.csr_array(
            (np.arange(1, len(keys) + 1, dtype=np.uint32), keys[order] % size, indptr),
            (len(sharing.presence), round_up(size, WIDTH)),
        )
        table = cls(
            process=process,
            vocabulary=vocabulary,
            row_prior=np.array(hyperpriors.row),
            num_classes=size,
            sharing=sharing,
            slots=slots.toarray() if np.prod(slots.shape) <= _DENSE_CELLS else slots,
            slot_keys=keys[order],
            totals=totals,
            mass=mass,
            total_weight=total_weight,
            measure=measure,
            models=[],
        )
        table.models.extend(map(table._model, range(table.num_draws)))
        return table

    @property
    def description(self) -> PublishedProcess:
        return published_process(self.process)

    @property
    def rule(self) -> Vocabulary:
        return VOCABULARIES[self.vocabulary]

    @property
    def num_draws(self) -> int:
        return len(self.mass) // self.num_classes

    def _model(self, draw: int) -> scoring.ClassDraws:
        """One draw of every class, for the loops. The padding repeats the last class."""
        labels = np.arange(round_up(self.num_classes, WIDTH))
        lanes = labels.clip(max=self.num_classes - 1) * self.num_draws + draw
        measure = Measure(*(part[lanes] for part in self.measure))
        mass = self.mass[lanes]
        return scoring.ClassDraws(
            process=self.description.formulas,
            totals=self.totals[draw % len(self.totals)],
            row_prior=self.row_prior,
            labels=np.where(labels < self.num_classes, labels, -1.0),
            mass=mass,
            rate=np.asarray(measure.rate)[:, 0],
            total_weight=self.total_weight[lanes],
            offset=np.asarray(self.rule.offset(mass, measure.num_features[:, 0])),
            new_weight=np.asarray(self.rule.new_weight(measure))[:, 0],
            num_columns=np.asarray(measure.seen).sum(-1),
            zeros=_zeros(self.description, self.rule.zero_columns(measure)),
        )

    def slots_for(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A dense table of slots, and the row in it of each of these places."""
        if isinstance(self.slots, np.ndarray):
            return self.slots, places.astype(np.uint32)
        distinct, rows = np.unique(places, return_inverse=True)
        return self.slots[distinct].toarray(), rows.astype(np.uint32)

    def slots_of(self, places: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The slot of each (place, class) pair. Each class must have seen its feature."""
        if isinstance(self.slots, np.ndarray):
            return self.slots[places, classes]
        return 1 + np.searchsorted(self.slot_keys, places * np.int64(self.num_classes) + classes)

    def placed(self, rows: sparse.csr_array) -> sparse.csr_array:
        """The rows with places for columns. Their entries keep their order, and are not merged."""
        arrays = rows.data, self.sharing.places(rows.indices), rows.indptr
        return sparse.csr_array(arrays, (rows.shape[0], len(self.sharing.presence)))


def _zeros(process: PublishedProcess, columns: Measure) -> scoring.Zeros:
    """What the loops need to score each class's empty row.

    A long histogram is summed at a few exposures, and a polynomial stands for it in between.
    """
    totals, multiplicities, mass, rate, _ = (np.array(x.T, float, order="C") for x in columns)
    zeros = scoring.Zeros(totals, multiplicities, mass[0], np.empty((0, mass.size)))
    if len(totals) <= _SHORT_HISTOGRAM:
        return zeros
    x = chebyshev.chebpts1(NUM_NODES)[:, None]
    steps = rate * np.expm1(x)
    values = np.empty((NUM_NODES, mass.size))
    scoring.exact_log_zeros(process.formulas, zeros, rate + steps.clip(max=0), abs(steps), values)
    # Dividing by x keeps the relative error small as the exposure goes to 0.
    series = from_chebyshev(chebyshev.chebfit(x[:, 0], values / abs(x), NUM_NODES - 1).T)
    return zeros._replace(series=series.T[::-1].copy())
