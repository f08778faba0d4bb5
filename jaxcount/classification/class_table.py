"""The posteriors of all classes, indexed by feature, and the base measure that they share.

The classifier's arrays are indexed in three ways:

- A *feature index* is a feature's position among those that some class has seen. All other features
  share one further, last index.
- A *pair index* numbers the pairs of a feature and a class that has seen it. It counts from 1, in
  order of feature and then class, and 0 stands for all other pairs. So an array over pairs grows
  only with the data. Saved files call a pair a *slot*.
- A *lane* is one draw of one class, in order of class and then draw.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from jaxcount.classification.loops import scoring
from jaxcount.counts.matching import FeatureIndices
from jaxcount.counts.padding import pad, round_up
from jaxcount.inference.published_gibbs import GroupDraws
from jaxcount.numerics.curves import from_chebyshev
from jaxcount.numerics.interpolation import NUM_NODES
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.processes.published import PublishedProcess, published_process
from jaxcount.processes.vocabularies import VOCABULARIES, Measure, Vocabulary
from jaxcount.runtime.caches import PicklesFields
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.vectors import WIDTH

_DENSE_CELLS = 2**23
"""Up to this number of features × classes, the lookup of pair indices is a dense array."""

_SHORT_HISTOGRAM = 2
"""A histogram of up to this many totals is summed for each row, and needs no polynomial."""


class _LaneColumns(NamedTuple):
    """The features that one lane's class has seen, and their totals in that lane's draw."""

    feature_indices: np.ndarray
    totals: np.ndarray


@dataclass(frozen=True)
class Sharing(PicklesFields):
    """The base measure that the classes share: each feature's share of a class's mass.

    Attributes:
        features: the columns that some class has seen, in order of feature index.
        presence: for each feature index, the number of classes that have seen the feature.
        num_with_presence: the number of features that 0, 1, 2, ... classes have seen. The first
            of these is 0, since unseen features are not counted.
        unit_share, unseen_share: the result of `Vocabulary.division`.
        num_features: V, for the finite vocabulary.
    """

    features: np.ndarray
    presence: np.ndarray
    num_with_presence: np.ndarray
    unit_share: float
    unseen_share: float
    num_features: int

    @classmethod
    def among(cls, draws: list[GroupDraws], vocabulary: Vocabulary, num_features: int) -> Self:
        """The base measure of the classes that have these draws."""
        columns = np.concatenate([class_draws.features for class_draws in draws])
        features, presence = np.unique(columns, return_counts=True)
        unit_share, unseen_share = vocabulary.division(presence)
        return cls(
            features=features,
            presence=np.append(presence, 0),
            num_with_presence=np.bincount(presence),
            unit_share=unit_share,
            unseen_share=unseen_share,
            num_features=num_features,
        )

    @property
    def num_feature_indices(self) -> int:
        """One for each seen feature, and one for all others."""
        return len(self.presence)

    def feature_indices_of(self, columns: np.ndarray) -> np.ndarray:
        """The feature index of each of these columns."""
        return self._index_of_column(columns)

    @cached_property
    def _index_of_column(self) -> FeatureIndices:
        return FeatureIndices(self.features)

    @cached_property
    def feature_shares(self) -> np.ndarray:
        """`shares` for each feature index."""
        return self.shares(self.presence)

    @cached_property
    def first_pairs(self) -> np.ndarray:
        """For each feature index, its lowest pair index."""
        return (1 + self.presence.cumsum() - self.presence).astype(np.uint32)

    def shares(self, presence: np.ndarray) -> np.ndarray:
        """gᵥ: the share of a class's mass for a feature that ``presence`` classes have seen."""
        return self.unit_share * np.maximum(presence - 0.5, 0)

    def measure(
        self,
        process: PublishedProcess,
        columns: list[_LaneColumns],
        mass: np.ndarray,
        rate: np.ndarray,
    ) -> Measure:
        """The random measure of each lane, with the lanes along the first axis."""
        histograms = []
        for lane_columns, lane_mass in zip(columns, mass, strict=True):
            totals, multiplicities = self._with_shares(lane_columns, lane_mass)
            histograms.append(np.column_stack(process.histogram(totals, multiplicities)))
        length = max(map(len, histograms))
        padded = np.stack([pad(histogram, length) for histogram in histograms], dtype=float)
        totals, multiplicities = padded.transpose(2, 0, 1).copy()
        return from_numpy(Measure)(
            totals=totals,
            multiplicities=multiplicities,
            mass=self.unseen_share * mass[:, None],
            rate=rate[:, None],
            num_features=np.full((len(mass), 1), float(self.num_features)),
        )

    def _with_shares(self, columns: _LaneColumns, mass: float) -> tuple[np.ndarray, np.ndarray]:
        """A lane's totals plus their features' shares of the mass, and their multiplicities."""
        ones = np.ones(len(columns.totals))
        if not self.unit_share:
            return columns.totals, ones
        presence = self.presence[columns.feature_indices]
        seen_totals = columns.totals + mass * self.shares(presence)

        # A feature that only other classes have seen has its share alone for a total, so all such
        # features with the same presence are alike.
        num_seen = np.bincount(presence, minlength=len(self.num_with_presence))
        num_others = self.num_with_presence - num_seen
        other_presences = np.flatnonzero(num_others)
        other_totals = mass * self.shares(other_presences)
        return np.append(seen_totals, other_totals), np.append(ones, num_others[other_presences])


def at_mean(draws: GroupDraws) -> GroupDraws:
    """One draw at the posterior mean, which stands for all the draws of a class."""

    # The draws of a rate and a weight vary in inverse proportion, which geometric means preserve.
    def geometric_mean(values: np.ndarray) -> np.ndarray:
        return np.exp(np.log(values.clip(1e-300)).mean(keepdims=True))

    return GroupDraws(
        mass=geometric_mean(draws.mass),
        concentration=geometric_mean(draws.concentration),
        rate=geometric_mean(draws.rate),
        total_weight=geometric_mean(draws.total_weight),
        row_parameter=None,
        features=draws.features,
        totals=draws.totals.mean((0, 1), keepdims=True),
    )


@dataclass(frozen=True)
class ClassTable:
    """The posterior draws of all classes, arranged for scoring.

    Attributes:
        row_prior: the pair `Hyperpriors.row`.
        pair_lookup: feature indices × classes of pair indices, padded to whole vectors of classes.
            It is dense if it is small.
        pair_keys: feature index × ``num_classes`` + class, for each pair index from 1 on.
        totals: draws × pair indices, or 1 × pair indices if all draws have the same totals.
        mass, total_weight, measure: for each lane.
        loop_draws: each draw of all classes, as the compiled loops take it.
    """

    process_name: str
    vocabulary_name: str
    row_prior: np.ndarray
    num_classes: int
    sharing: Sharing
    pair_lookup: np.ndarray | sparse.csr_array
    pair_keys: np.ndarray
    totals: np.ndarray
    mass: np.ndarray
    total_weight: np.ndarray
    measure: Measure
    loop_draws: list[scoring.ClassDraws]

    @classmethod
    def from_draws(
        cls,
        process: str,
        vocabulary: str,
        hyperpriors: Hyperpriors,
        draws: list[GroupDraws],
        num_features: int,
    ) -> Self:
        """Arrange ``draws``, which has an item for each class."""
        num_classes = len(draws)
        sharing = Sharing.among(draws, VOCABULARIES[vocabulary], num_features)
        mass = _by_lane([class_draws.mass for class_draws in draws])
        rate = _by_lane([class_draws.rate for class_draws in draws])
        total_weight = _by_lane([class_draws.total_weight for class_draws in draws])
        num_draws = len(mass) // num_classes

        # A class's totals have a row for each draw, or a single row if they are fixed.
        indices_by_class = [
            sharing.feature_indices_of(class_draws.features) for class_draws in draws
        ]
        totals_by_class = [np.concatenate(class_draws.totals) for class_draws in draws]
        columns = [
            _LaneColumns(feature_indices, totals[draw % len(totals)])
            for feature_indices, totals in zip(indices_by_class, totals_by_class, strict=True)
            for draw in range(num_draws)
        ]
        measure = sharing.measure(published_process(process), columns, mass, rate)

        # The pairs are listed class by class, and sorting their keys puts them in index order.
        keys = np.concatenate(
            [
                feature_indices * np.int64(num_classes) + label
                for label, feature_indices in enumerate(indices_by_class)
            ]
        )
        order = np.argsort(keys, kind="stable")
        keys = keys[order]

        table = cls(
            process_name=process,
            vocabulary_name=vocabulary,
            row_prior=np.array(hyperpriors.row),
            num_classes=num_classes,
            sharing=sharing,
            pair_lookup=_pair_lookup(keys, sharing.presence, num_classes),
            pair_keys=keys,
            totals=_totals_by_pair(totals_by_class, order),
            mass=mass,
            total_weight=total_weight,
            measure=measure,
            loop_draws=[],
        )
        return replace(table, loop_draws=[table._loop_draw(draw) for draw in range(num_draws)])

    @property
    def process(self) -> PublishedProcess:
        return published_process(self.process_name)

    @property
    def vocabulary(self) -> Vocabulary:
        return VOCABULARIES[self.vocabulary_name]

    @property
    def num_draws(self) -> int:
        return len(self.mass) // self.num_classes

    @property
    def num_pair_indices(self) -> int:
        """One for each pair, and index 0."""
        return self.totals.shape[1]

    def _loop_draw(self, draw: int) -> scoring.ClassDraws:
        """One draw of every class, for the loops. The padding repeats the last class."""
        labels = np.arange(round_up(self.num_classes, WIDTH))
        lanes = labels.clip(max=self.num_classes - 1) * self.num_draws + draw
        measure = Measure(*(part[lanes] for part in self.measure))
        mass = self.mass[lanes]
        return scoring.ClassDraws(
            process=self.process.formulas,
            totals=self.totals[draw % len(self.totals)],
            row_prior=self.row_prior,
            labels=np.where(labels < self.num_classes, labels, -1.0),
            mass=mass,
            rate=np.asarray(measure.rate)[:, 0],
            total_weight=self.total_weight[lanes],
            offset=np.asarray(self.vocabulary.offset(mass, measure.num_features[:, 0])),
            new_weight=np.asarray(self.vocabulary.new_weight(measure))[:, 0],
            num_columns=np.asarray(measure.seen).sum(-1),
            empty_row=_empty_row(self.process, self.vocabulary.zero_columns(measure)),
        )

    def dense_lookup(self, feature_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A dense part of ``pair_lookup`` that covers these features, and each one's row in it."""
        if isinstance(self.pair_lookup, np.ndarray):
            return self.pair_lookup, feature_indices.astype(np.uint32)
        distinct, lookup_rows = np.unique(feature_indices, return_inverse=True)
        return self.pair_lookup[distinct].toarray(), lookup_rows.astype(np.uint32)

    def pair_indices_of(self, feature_indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The pair index of each feature with its class, which must have seen the feature."""
        if isinstance(self.pair_lookup, np.ndarray):
            return self.pair_lookup[feature_indices, labels]
        keys = feature_indices * np.int64(self.num_classes) + labels
        return 1 + np.searchsorted(self.pair_keys, keys)

    def with_feature_indices(self, rows: sparse.csr_array) -> sparse.csr_array:
        """The rows with feature indices for columns, as the scorers take them.

        Entries keep their order, and those that share the last index are not merged.
        """
        feature_indices = self.sharing.feature_indices_of(rows.indices)
        shape = (rows.shape[0], self.sharing.num_feature_indices)
        return sparse.csr_array((rows.data, feature_indices, rows.indptr), shape)


def _by_lane(by_class: list[np.ndarray]) -> np.ndarray:
    """One value for each lane, from a (chain, draw) array for each class."""
    return np.concatenate([values.ravel() for values in by_class], dtype=float)


def _totals_by_pair(totals_by_class: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """`ClassTable.totals`. ``order`` sorts the pairs, which come listed class by class."""
    height = max(map(len, totals_by_class))
    blocks = [np.broadcast_to(totals, (height, totals.shape[1])) for totals in totals_by_class]
    by_pair = np.zeros((height, len(order) + 1))
    by_pair[:, 1:] = np.hstack(blocks)[:, order]
    return by_pair


def _pair_lookup(
    keys: np.ndarray, presence: np.ndarray, num_classes: int
) -> np.ndarray | sparse.csr_array:
    """`ClassTable.pair_lookup`, from the pairs' sorted keys."""
    pair_indices = np.arange(1, len(keys) + 1, dtype=np.uint32)
    indptr = np.cumulative_sum(presence, include_initial=True)
    shape = (len(presence), round_up(num_classes, WIDTH))
    lookup = sparse.csr_array((pair_indices, keys % num_classes, indptr), shape)
    return lookup.toarray() if np.prod(shape) <= _DENSE_CELLS else lookup


def _empty_row(process: PublishedProcess, columns: Measure) -> scoring.EmptyRow:
    """What the loops need to score an empty row under each class.

    A long histogram is summed at a few exposures, and a polynomial stands for it in between.
    """
    # The loops want the classes on the last axis.
    totals, multiplicities, mass, rate, _ = (np.array(x.T, float, order="C") for x in columns)
    num_classes = mass.size
    empty_row = scoring.EmptyRow(totals, multiplicities, mass[0], np.empty((0, num_classes)))
    if len(totals) <= _SHORT_HISTOGRAM:
        return empty_row

    # An empty row's score is F(rate + exposure) − F(rate). So F(b eˣ) − F(b) is the score from the
    # lower of those two rates to the higher, times the sign of x.
    nodes = chebyshev.chebpts1(NUM_NODES)[:, None]
    rate_changes = rate * np.expm1(nodes)
    lower_rates = rate + rate_changes.clip(max=0)
    scores = np.empty((NUM_NODES, num_classes))
    scoring.fill_empty_scores(process.formulas, empty_row, lower_rates, abs(rate_changes), scores)

    # Dividing by x keeps the relative error small as the exposure goes to 0.
    coefficients = chebyshev.chebfit(nodes[:, 0], scores / abs(nodes), NUM_NODES - 1)
    series = from_chebyshev(coefficients.T)
    return empty_row._replace(series=series.T[::-1].copy())
