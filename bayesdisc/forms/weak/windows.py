"""Some terms on all the windows of a record."""

from functools import cached_property, partial

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.data.field import Field
from bayesdisc.data.table import Table
from bayesdisc.errors import InputError
from bayesdisc.forms.weak import whitening
from bayesdisc.forms.weak.axis import points_for
from bayesdisc.forms.weak.block import Block
from bayesdisc.forms.weak.expansion import Expansion
from bayesdisc.forms.weak.layout import Plan, blocks_of
from bayesdisc.forms.weak.patch import noise_variance
from bayesdisc.forms.weak.pieces import PIECE, Piece, each, pieces_of
from bayesdisc.forms.weak.whitening import Noise, Question, Whitened, combined
from bayesdisc.inference.rows import SPARE_ROWS
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.spelling import spell

_HELD = 2 * PIECE  # values that stay in memory, for the many rounds of a search


class Windows:
    """Of a large record, only an evenly spread sample of pieces is held; `whiten_all` reads on."""

    def __init__(
        self,
        data: Table | Field,
        terms: tuple[Expr, ...],
        axes: tuple[str, ...] = ("t",),
        equations: int = 1,
        count: int | None = None,
    ) -> None:
        self.expansion = expansion = Expansion(terms, axes)
        pieces = pieces_of(data, expansion.names)
        points = sum(piece.points for piece in pieces)
        held = int(np.clip(len(pieces) * _HELD / (points * len(expansion.names)), 1, len(pieces)))
        sample = [pieces[int((k + 0.5) * len(pieces) / held)] for k in range(held)]
        numbers = {piece.number for piece in sample}
        self.unread = [piece for piece in pieces if piece.number not in numbers]

        patches = {
            (piece.number, run): patch
            for piece, read in zip(sample, each(Piece.patches, sample), strict=True)
            for run, patch in zip(piece.runs, read, strict=True)
        }
        known = np.array([name in data.noise for name in expansion.names])
        variance = np.where(known, 1.0, noise_variance(list(patches.values())))
        self.plan = Plan(expansion, equations, variance, known, points, count)
        found = {key: blocks_of(patch, self.plan, key) for key, patch in patches.items()}
        self.blocks: list[Block] = [block for blocks in found.values() for block in blocks]
        self.runs = [run for (_, run), blocks in found.items() for _ in blocks]  # of each block
        self.idle_runs = {run for _, run in found} - set(self.runs)
        self._check(max(pieces, key=lambda piece: piece.points))

    def _check(self, largest: Piece) -> None:
        rows = sum(int(block.kept.sum()) for block in self.blocks)
        if rows <= SPARE_ROWS:
            expansion = self.expansion
            windows = int(np.ceil((SPARE_ROWS + 1) ** (1 / len(expansion.axes))))
            needed = [points_for(windows, order) for order in expansion.orders]
            raise InputError(
                f"Expected at least {_by(needed)} points along {', '.join(expansion.axes)} with no "
                f"long gap, for the weak form's windows, but the largest run has "
                f"{_by(largest.shape[1:])}. Measure at more points, use lower derivatives, or "
                "choose another `form`."
            )
        finite = (np.abs(self.plain) < 1e140).all(axis=0)
        if not finite.all():
            raise InputError(
                f"Expected the term {spell(self.expansion.terms[finite.argmin()])!r} to be finite "
                "on the smoothed data, but it is not. Remove the term, or shift or rescale what "
                "it is a function of."
            )

    @cached_property
    def plain(self) -> Floats:
        """(rows, terms), on orthonormal windows."""
        with np.errstate(all="ignore"):
            return np.vstack([whitening.plain(block) for block in self.blocks])

    @property
    def noise_sd(self) -> dict[str, float]:
        """Of each variable whose noise was not given."""
        entries = zip(self.expansion.names, self.plan.variance, self.plan.known, strict=True)
        return {name: float(np.sqrt(variance)) for name, variance, known in entries if not known}

    @property
    def measured_noise(self) -> Noise:
        return Noise(np.ones(len(self.expansion.names)), np.zeros(self.plan.equations))

    def whiten(
        self, coefficients: Floats, owners: Ints, places: Ints, noise: Noise | None = None
    ) -> Whitened:
        """The held rows of `coefficients @ terms = 0`, with a column per (owner, place)."""
        question = Question(coefficients, noise or self.measured_noise, owners, places)
        return combined([whitening.whiten(block, question) for block in self.blocks])

    def whiten_all(self, question: Question) -> Whitened:
        """A factor of every row of the record."""
        held = [whitening.whiten(block, question) for block in self.blocks]
        rest = each(partial(_reduced, self.plan, question), self.unread)
        return combined(held + [part for parts in rest for part in parts]).reduced()


def _reduced(plan: Plan, question: Question, piece: Piece) -> list[Whitened]:
    """A small factor for the piece, or none if it has no windows."""
    parts = [
        whitening.whiten(block, question).reduced()
        for run, patch in zip(piece.runs, piece.patches(), strict=True)
        for block in blocks_of(patch, plan, (piece.number, run))
    ]
    return [combined(parts).reduced()] if parts else []


def _by(sizes: list[int] | tuple[int, ...]) -> str:
    return " × ".join(map(str, sizes))
