"""The weak rows of a system, about some weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.data.field import Field
from bayesdisc.data.table import Table
from bayesdisc.forms.weak.whitening import Noise, Question, Whitened
from bayesdisc.forms.weak.windows import Windows
from bayesdisc.inference.rows import Rows, natural_scale, triangle
from bayesdisc.system import System
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr

_CAUTION = 3.0  # in the first model, a term must stand out as if the noise were so much larger


class Problem:
    """A system as relations among terms: right side less left side is zero."""

    def __init__(self, data: Table | Field, system: System, windows: int | None) -> None:
        self.system, equations = system, system.equations
        fixed = [ex.add(e.known, ex.negate(e.left)) for e in equations]
        terms = tuple(dict.fromkeys([*fixed, *(term.expr for term in system.terms)]))
        place = {term: i for i, term in enumerate(terms)}
        self.fixed = np.array([place[term] for term in fixed])
        self.places = np.array([place[term.expr] for term in system.terms])
        self.windows = Windows(data, terms, system.scope.axes, len(equations), windows)
        self.repeats = _repeats(system)
        self.columns = np.setdiff1d(np.arange(len(self.places)), list(self.repeats))
        self.sizes = np.linalg.norm(self.windows.plain, axis=0)
        self.scale = natural_scale(self.sizes[self.fixed][system.owner], self.sizes[self.places])

    def question(self, weights: Floats, noise: Noise) -> Question:
        coefficients = np.zeros((len(self.fixed), len(self.sizes)))
        coefficients[np.arange(len(self.fixed)), self.fixed] = 1.0
        coefficients[self.system.owner, self.places] += weights
        columns = self.columns
        return Question(coefficients, noise, self.system.owner[columns], self.places[columns])

    def first_rows(self) -> Rows:
        """Unwhitened rows, which need no weights."""
        parts, columns = [], self.columns
        for number, fixed in enumerate(self.fixed):
            own = np.append(self.system.owner[columns] == number, True)
            factor = triangle(self.windows.plain[:, np.append(self.places[columns], fixed)[own]])
            spare = max(len(self.windows.plain) - own.sum(), 1)
            left = self.sizes[fixed] or 1.0
            sd = max(_CAUTION * abs(factor[-1, -1]) / np.sqrt(spare), 1e-3 * left)
            if len(factor) < own.sum():  # the library can match any left side
                sd = 0.03 * left
            parts.append(np.zeros((len(factor), len(own))))
            parts[-1][:, own] = factor / sd
            parts[-1][:, -1] *= -1
        count = len(self.windows.plain) * len(parts)
        return Rows(np.vstack(parts), count, columns, self.scale[columns], known_noise=True)


def _repeats(system: System) -> dict[int, int]:
    """Each candidate that is a multiple of an earlier one, as (u^2)_x of u*u_x, with that one."""
    first: dict[tuple[int, Expr], int] = {}
    repeats = {}
    for j, term in enumerate(system.terms):
        shares = sorted(map(ex.split_number, ex.parts(term.expr, "sum")), key=lambda s: s[1])
        unit = shares[0][0] or 1.0
        shape = ex.add(*(ex.multiply(ex.number(share / unit), rest) for share, rest in shares))
        original = first.setdefault((int(system.owner[j]), shape), j)
        if original != j and j not in system.signs:
            repeats[j] = original
    return repeats


@dataclass(frozen=True)
class WeakState:
    problem: Problem
    weights: Floats
    noise: Noise
    floor: float = 0.0  # the least that χ² may be per row
    whole: bool = False  # the rows are those of the whole record, not just the held ones
    about: "WeakState | None" = None  # whose rows these are, if the weights have barely moved

    @cached_property
    def held(self) -> Whitened:
        coefficients, noise, owners, places = self.problem.question(self.weights, self.noise)
        return self.problem.windows.whiten(coefficients, owners, places, noise)

    @cached_property
    def whitened(self) -> Whitened:
        if not self.whole:
            return self.held
        return self.problem.windows.whiten_all(self.problem.question(self.weights, self.noise))

    def _regression(self, matrix: Floats) -> Floats:
        """[columns | residual] as [Φ | η]."""
        design = matrix[:, :-1]
        target = design @ self.weights[self.problem.columns] - matrix[:, -1]
        return np.column_stack([design, target])

    @cached_property
    def _rows(self) -> Rows:
        whitened, columns = self.whitened, self.problem.columns
        factor = triangle(self._regression(whitened.reduced().signal()))
        rows = Rows(factor, whitened.count, columns, self.problem.scale[columns])
        return rows.with_floor(np.sqrt(self.floor))

    def _places(self, columns: Ints) -> Ints:
        return np.searchsorted(self.problem.columns, columns)

    def rows(self, columns: Ints | None = None) -> Rows:
        rows = (self.about or self)._rows
        return rows if columns is None else rows.subset(self._places(columns))

    def matrix(self, columns: Ints) -> Floats:
        source = self.about or self
        return source._regression(source.held.signal())[:, np.append(self._places(columns), -1)]

    def moved(self, weights: Floats) -> Self:
        return replace(self, weights=weights, about=None)
