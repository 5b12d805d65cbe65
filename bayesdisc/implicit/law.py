"""The best relation for one leader, with its rivals, and how sure it is."""

from dataclasses import dataclass

from bayesdisc.implicit import algebra
from bayesdisc.implicit.search.ranking import STARK, Ranking
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Term

_SHARP = 0.01  # the error bar of a decisive law
_RIVAL, _REMOTE_RIVAL = 0.07, 4e-3  # probabilities
_FEW = 6  # terms


@dataclass(frozen=True)
class Law:
    """The `leader` is the highest derivative that the law gives, or a state if it is algebraic."""

    terms: tuple[Term, ...]  # those of the ranking's source
    ranking: Ranking
    leader: Expr

    @property
    def exprs(self) -> list[Expr]:
        """The best relation's terms, without any common factor."""
        return algebra.reduced([self.terms[j].expr for j in self.ranking.best.places])

    @property
    def solvable(self) -> bool:
        """Whether it gives the leader, as a rational function of the rest."""
        slopes = [ex.partial(expr, self.leader) for expr in self.exprs]
        return self.leader not in ex.variables_in(slopes)

    def _is_rivalled(self, probability: float) -> bool:
        """Whether a relation that is more than this one with further terms is as probable."""
        ranking, own = self.ranking, self.exprs
        return not all(
            algebra.includes([self.terms[j].expr for j in relation.places], own)
            for relation, chance in zip(ranking.relations, ranking.probability, strict=True)
            if chance > probability
        )

    @property
    def clear(self) -> bool:
        """Whether no other kind of relation comes near it."""
        return not self._is_rivalled(_RIVAL)

    @property
    def settled(self) -> bool:
        """Whether no larger library need be tried. Enough terms can follow any smooth path."""
        return self.ranking.fits and (len(self.exprs) <= _FEW or self.clear)

    @property
    def decisive(self) -> bool:
        """Whether it is sure enough to report, even where no state needs it."""
        ranking, own = self.ranking, self.exprs
        sharp = ranking.error_bar < _SHARP and ranking.best.contrast > STARK
        short = len(own) <= 2 * len(ex.variables_in(own)) + 1
        # A curve is seldom mistaken for a line, but often for another curve.
        rival = _RIVAL if max(map(ex.degree, own)) == 1 else _REMOTE_RIVAL
        return ranking.close and sharp and short and not self._is_rivalled(rival)
