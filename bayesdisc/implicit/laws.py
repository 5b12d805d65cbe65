"""Find every separate law in a library, each once.

A law is sought for a *leader*: a state's highest derivative, in terms that hold no other. Its
rivals are then the other relations for that leader, and never another state's law. Leaders that
have none of their own are searched together, and each law found takes its leader out of the
library, so that nothing that follows from it can be found again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.implicit import algebra
from bayesdisc.implicit.ranking import Choices, Ranking
from bayesdisc.implicit.rows import FINEST, Source
from bayesdisc.implicit.search import search
from bayesdisc.inference.prior import term_prior
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Term
from bayesdisc.terms.program import evaluate

_CLOCK_COST = 2.0  # nats for a term that holds an independent variable: few laws do
_BRANCH_COST = 3.0  # and for one that is nonlinear in the highest derivatives
_RIVALLED = 0.05  # will do for a linear law, as a curve is seldom mistaken for a line
_UNRIVALLED, _SHARP = 3e-4, 0.01  # for a further law: its rivals' probability, and its error bar


@dataclass(frozen=True)
class Law:
    terms: tuple[Term, ...]  # those of the ranking's source
    ranking: Ranking
    leader: Expr

    @property
    def exprs(self) -> list[Expr]:
        """The best relation's terms."""
        return [self.terms[j].expr for j in self.ranking.best.places]

    @property
    def solvable(self) -> bool:
        """Whether it gives the leader, as a rational function of the rest."""
        factor = algebra.common_factor(self.exprs)
        slopes = [ex.partial(algebra.divided(e, factor), self.leader) for e in self.exprs]
        return not any(self.leader in ex.variables(slope) for slope in slopes)

    @property
    def decisive(self) -> bool:
        """Whether no unlike relation comes near it. Any smooth path has many near misses."""
        ranking, best, own = self.ranking, self.ranking.best, self.exprs
        relative = (best.root**2).sum(1) * ranking.scatter.variance(best) / best.weights**2
        if not ranking.close or relative.sum() > _SHARP:
            return False
        notable = _RIVALLED if max(map(ex.degree, own)) == 1 else _UNRIVALLED
        return all(
            algebra.includes([self.terms[j].expr for j in relation.places], own)
            for relation, chance in zip(ranking.relations, ranking.probability, strict=True)
            if chance > notable
        )


@dataclass(frozen=True)
class Hunt:
    """One library on one record."""

    source: Source
    terms: tuple[Term, ...]
    states: tuple[str, ...]
    axes: tuple[str, ...]
    groups: Sequence[Ints]  # places of terms that may be added to one another
    tick: Callable[[], object]

    def leaders(self, expr: Expr, order: int) -> set[Expr]:
        """The states' derivatives of this order in time that a term holds."""
        variables = ex.variables(expr)
        return {v for v in variables if v.name in self.states and v.axes.count("t") == order}

    def best(self, order: int, allowed: Callable[[Expr], bool], closest: bool) -> Law | None:
        """The best relation of this order in time, among the allowed terms."""
        found = []
        for group in self.groups:
            exprs = {int(j): self.terms[j].expr for j in group}
            usable = [j for j, e in exprs.items() if algebra.time_order(e) <= order and allowed(e)]
            choices = self._choices(np.array(usable, np.intp), order)
            if choices is not None and (ranking := search(self.source, choices, closest)):
                found.append(ranking)
            self.tick()
        if not found:
            return None
        ranking = max(found, key=lambda ranking: (ranking.fits, ranking.scores[0]))
        best = [self.terms[j].expr for j in ranking.best.places]
        return Law(self.terms, ranking, self.leader(best, order))

    def distinct(self, places: Ints) -> Ints:
        """Without the terms that are zero, or that would let an identity pass for a law."""
        places = places[self.source.sizes[places] > 0]
        return places[~algebra.identities(tuple(self.terms[j].expr for j in places))]

    def _choices(self, places: Ints, order: int) -> Choices | None:
        places = self.distinct(places)
        exprs = tuple(self.terms[j].expr for j in places)
        leads = np.array([bool(self.leaders(expr, order)) for expr in exprs], bool)
        variables = sorted(frozenset().union(*map(ex.variables, exprs)))
        if not leads.any() or len(exprs) < 2 or (order == 0 and len(variables) < 2):
            return None
        degree = np.array([ex.degree(expr) for expr in exprs])
        holds = np.array([[v in ex.variables(expr) for expr in exprs] for v in variables])
        clock = np.array([v.name in self.axes for v in variables])
        cost = term_prior(degree, np.full(len(exprs), len(exprs))).cost
        guide = np.unique(np.where(holds[~clock], degree, np.inf).argmin(1))
        cost += _CLOCK_COST * holds[clock].any(0)
        if order:
            cost += _BRANCH_COST * np.array([self._is_nonlinear(expr, order) for expr in exprs])
        slopes = self._slopes(exprs, order)
        return Choices(
            places,
            cost,
            degree,
            leads,
            algebra.quotients(exprs),
            algebra.divisors(exprs),
            slopes,
            guide,
        )

    def _is_nonlinear(self, expr: Expr, order: int) -> bool:
        return any(self.leaders(ex.partial(expr, jet), order) for jet in self.leaders(expr, order))

    def _slopes(self, exprs: Sequence[Expr], order: int) -> Floats:
        """Each term's derivative by the leader, if there is just one, on some of the data."""
        leaders = set().union(*(self.leaders(expr, order) for expr in exprs))
        if order == 0 or len(leaders) > 1:
            return np.zeros((len(exprs), 1))
        slopes, samples = [ex.partial(expr, *leaders) for expr in exprs], self.source.samples
        unknown = frozenset().union(*map(ex.variables, slopes)) - set(samples)
        return evaluate(slopes, samples | dict.fromkeys(unknown, np.full(1, np.nan)))

    def leader(self, exprs: Sequence[Expr], order: int) -> Expr:
        """Of the relation's highest derivatives, the one that is easiest to solve for."""
        factor = algebra.common_factor(exprs)
        reduced = [algebra.divided(expr, factor) for expr in exprs]
        jets = set().union(*(self.leaders(expr, order) for expr in reduced))
        return max(
            jets or set().union(*(self.leaders(expr, order) for expr in exprs)),
            key=lambda jet: (
                -max(ex.degree(ex.partial(expr, jet)) for expr in reduced),
                len(jet.axes),
                self.states.index(jet.name),
                jet.axes,
            ),
        )

    def together(self, order: int, allowed: Callable[[Expr], bool], closest: bool) -> Iterator[Law]:
        """Relations for one leader after another, up to the first that does not fit."""
        gone: list[Expr] = []
        while law := self.best(
            order, lambda expr: allowed(expr) and lacks(expr, gone), closest and not gone
        ):
            yield law
            if not law.ranking.close:
                return
            gone.append(law.leader)


def lacks(expr: Expr, leaders: Sequence[Expr]) -> bool:
    return not any(algebra.is_derivative_of(v, j) for v in ex.variables(expr) for j in leaders)


@dataclass(frozen=True)
class Findings:
    """The best law so far for each state, good or bad, and the further laws that hold."""

    laws: dict[str, Law]
    further: tuple[Law, ...] = ()

    def settled(self, state: str) -> bool:
        return state in self.laws and self.laws[state].ranking.fits

    @property
    def standard(self) -> float:
        """The miss that a further law may have: not much more than the best of these."""
        return 3 * max(
            min((law.ranking.miss for law in self.laws.values()), default=1), 10 * FINEST
        )

    def offered(self, law: Law) -> "Findings":
        old = self.laws.get(law.leader.name)
        # Far from the data, χ² says little of a relation that is nonlinear in its leader.
        sound = law.solvable or law.ranking.close
        if old and (old.ranking.fits or not (sound and law.ranking.beats(old.ranking))):
            return self
        return replace(self, laws=self.laws | {law.leader.name: law})


def extended(findings: Findings, hunt: Hunt, clock: bool) -> Findings:
    """With the laws of one more library. `clock` allows a state to be a function of time alone."""
    top = max(algebra.time_order(term.expr) for term in hunt.terms)
    known = [law.leader for law in findings.laws.values() if law.ranking.fits]
    laws = _at_order(hunt, top, lambda expr: lacks(expr, known), closest=True)
    for law in laws[: None if top else 1]:
        findings = findings.offered(law)
    further, standard = [*findings.further], findings.standard
    further += [] if top else [law for law in laws[1:] if law.decisive]
    solved = {}
    for order in reversed(range(top)):
        taken = [*known, *(law.leader for law in further)]
        taken = [jet for jet in taken if algebra.time_order(jet) == order]

        def allowed(expr: Expr, order: int = order, taken: list[Expr] = taken) -> bool:
            placed = any(v.name in hunt.axes for v in ex.variables(expr))
            return lacks(expr, taken) and bool(order or clock or not placed)

        for law in _at_order(hunt, order, allowed, closest=False):
            if not (law.decisive and law.ranking.miss < standard):
                continue
            if order and law.solvable:  # the law of higher order is then only its derivative
                solved[law.leader.name] = law
            else:
                further.append(law)
    return Findings(findings.laws | solved, tuple(further))


def _at_order(hunt: Hunt, order: int, allowed: Callable[[Expr], bool], closest: bool) -> list[Law]:
    if order == 0:
        return list(hunt.together(0, allowed, closest))

    def among(states: set[str]) -> Callable[[Expr], bool]:
        return lambda expr: allowed(expr) and {v.name for v in hunt.leaders(expr, order)} <= states

    own = {state: hunt.best(order, among({state}), closest) for state in hunt.states}
    laws = [law for law in own.values() if law is not None]
    present = {v.name for t in hunt.terms if allowed(t.expr) for v in hunt.leaders(t.expr, order)}
    open_ = present - {law.leader.name for law in laws if law.ranking.close}
    return (
        laws + list(hunt.together(order, among(open_), not laws and closest))
        if len(open_) > 1
        else laws
    )
