"""What a weak fit adds to the result."""

from dataclasses import dataclass

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.data.field import Field
from bayesdisc.data.table import Table
from bayesdisc.forms.base import Labelled, Record
from bayesdisc.forms.weak.state import WeakState


@dataclass(frozen=True)
class WeakFit:
    data: Table | Field
    state: WeakState
    misfits: tuple[str, ...] = ()

    @property
    def blocks(self) -> list[WeakState]:
        return [self.state]

    def record(self, weights: Floats, best: Floats, rng: np.random.Generator) -> Record:
        used = np.flatnonzero(weights.any((0, 1)))
        matrix = self.state.matrix(used)
        observed: Labelled = {"y": (("observation",), matrix[:, -1])}
        fit: Labelled = {
            "design": (("observation", "used"), matrix[:, :-1]),
            "used": (("used",), used),
        }
        return Record(observed, fit)
