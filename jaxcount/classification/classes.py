"""Every class at its posterior mean, in arrays that are indexed by feature."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcount.counts.padding import round_up
from jaxcount.inference.hyperpriors import Hyperpriors
from jaxcount.inference.kernel import Kernel
from jaxcount.inference.registry import KERNELS
from jaxcount.inference.sampling import GroupDraws
from jaxcount.inference.sharing import Sharing
from jaxcount.processes.vocabularies import VOCABULARIES, Measure, Vocabulary

_DENSE_CELLS = 2**23


@dataclass(frozen=True)
class Classes:
    """Classes lie in *lanes*, of which those past the last class are padding.

    Each feature that a class has seen has a *slot*, in order of place and then class. Slot 0 stands
    for all other pairs, so whatever is kept for each slot grows only with the data.

    Attributes:
        slots: places × lanes, dense if that is small.
        slot_keys: place × classes + class, for the slots from 1.
        totals: for each slot.
        mass, total_weight: for each lane.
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

    @classmethod
    def from_draws(
        cls,
        process: str,
        vocabulary: str,
        hyperpriors: Hyperpriors,
        draws: list[GroupDraws],
        num_features: int,
    ) -> "Classes":
        sharing = Sharing.among(draws, VOCABULARIES[vocabulary], num_features)
        size = len(draws)
        lanes = np.arange(round_up(size, 8 if size <= 64 else 32)).clip(max=size - 1)
        columns = [(sharing.places(group.features), group.totals.mean((0, 1))) for group in draws]
        # Geometric means, since the draws of a rate and a weight vary in inverse proportion.
        mass, rate, total_weight = (
            np.exp([np.log(getattr(group, name).clip(1e-300)).mean() for group in draws])[lanes]
            for name in ("mass", "rate", "total_weight")
        )
        measure = sharing.measure(
            KERNELS[process].process, [columns[lane] for lane in lanes], mass, rate
        )
        keys = np.concatenate([places * size + i for i, (places, _) in enumerate(columns)])
        order = np.argsort(keys, kind="stable")
        keys, totals = keys[order], np.concatenate([totals for _, totals in columns])[order]
        slots = sparse.csr_array(
            (np.arange(1, len(keys) + 1, dtype=np.int32), np.divmod(keys, size)),
            (len(sharing.presence), len(lanes)),
        )
        return cls(
            process=process,
            vocabulary=vocabulary,
            row_prior=np.array(hyperpriors.row),
            num_classes=size,
            sharing=sharing,
            slots=slots.toarray() if slots.shape[0] * len(lanes) <= _DENSE_CELLS else slots,
            slot_keys=keys,
            totals=np.append(0.0, totals),
            mass=mass,
            total_weight=total_weight,
            measure=measure,
        )

    @property
    def kernel(self) -> Kernel:
        return KERNELS[self.process]

    @property
    def rule(self) -> Vocabulary:
        return VOCABULARIES[self.vocabulary]

    def slots_at(self, places: np.ndarray) -> np.ndarray:
        """Places × lanes."""
        if isinstance(self.slots, np.ndarray):
            return self.slots.take(places, axis=0)
        return self.slots[places].toarray()

    def slots_of(self, places: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """For pairs that have one."""
        if isinstance(self.slots, np.ndarray):
            return self.slots[places, classes]
        return 1 + np.searchsorted(self.slot_keys, places * self.num_classes + classes)

    def placed(self, rows: sparse.csr_array) -> sparse.csr_array:
        """The rows with places for columns. Their entries keep their order, and are not merged."""
        arrays = rows.data, self.sharing.places(rows.indices), rows.indptr
        return sparse.csr_array(arrays, (rows.shape[0], len(self.sharing.presence)))
