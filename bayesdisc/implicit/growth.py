"""Try one library after another, until every state has its law."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from bayesdisc.errors import InputError
from bayesdisc.implicit import algebra
from bayesdisc.implicit.laws import Findings, Hunt, Law, extended
from bayesdisc.implicit.problem import Families, Problem
from bayesdisc.terms import expression as ex
from bayesdisc.terms.library import Term


def hunts(problem: Problem, stages: Iterable[Families]) -> Iterator[Hunt]:
    """The stages that the data can bear. Only the first must be one of them."""
    for number, families in enumerate(stages):
        try:
            hunt = problem.hunt(families)
        except InputError:  # higher derivatives need longer runs
            if not number:
                raise
        else:
            if hunt is not None:
                yield hunt


def find_laws(problem: Problem) -> tuple[Findings, list[Hunt]]:
    """With the libraries that were tried."""
    findings, tried = Findings({}), []
    for hunt in hunts(problem, problem.stages()):
        findings = extended(findings, hunt, clock=problem.library is not None)
        tried.append(hunt)
        if all(map(findings.settled, problem.states)):
            break
    laws = {state: _simplest(problem, law) for state, law in findings.laws.items()}
    further = tuple(_simplest(problem, law) for law in findings.further)
    if tried and len(problem.data.runs) > 1 and len(problem.scope.axes) == 1 and not further:
        further = _conserved(problem, tried[-1], replace(findings, laws=laws))
    return Findings(laws, further), tried


def _simplest(problem: Problem, law: Law) -> Law:
    """The law without a common factor, even if the library lacks the terms that this leaves."""
    best = [law.terms[j] for j in law.ranking.best.places]
    if algebra.common_factor([term.expr for term in best]) == ex.ONE:
        return law
    library = [law.terms[j] for j in law.ranking.choices.places]
    hunt = problem.hunt([algebra.cancelled(best, library, problem.scope)])
    simpler = hunt and hunt.best(algebra.time_order(law.leader), lambda _: True, closest=True)
    return simpler if simpler and (simpler.ranking.close or not law.ranking.close) else law


def _conserved(problem: Problem, hunt: Hunt, findings: Findings) -> tuple[Law, ...]:
    """Quantities that keep a different value in each run: sums of terms whose rate is zero."""
    top = max(algebra.time_order(term.expr) for term in hunt.terms)
    if top == 0 and any(law.ranking.close for law in findings.laws.values()):
        return ()

    def is_of_state(term: Term) -> bool:
        used = ex.variables(term.expr)
        own = all(v.name in problem.states for v in used)
        return bool(used) and own and algebra.time_order(term.expr) < max(top, 1)

    families = [
        tuple(
            Term(f"({term.label})_t", problem.scope.derivative(term.expr, "t"))
            for term in (hunt.terms[j] for j in group)
            if is_of_state(term)
        )
        for group in hunt.groups
    ]
    if len(problem.states) * max(top, 1) < 2:
        return ()
    rates = next(hunts(problem, [(), [family for family in families if len(family) > 1]]), None)
    if rates is None:
        return ()
    laws = rates.together(max(top, 1), lambda _: True, closest=False)
    return tuple(law for law in laws if law.decisive and law.ranking.miss < findings.standard)
