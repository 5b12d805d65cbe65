"""Try one library after another, until every state has its law."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from bayesdisc.data.table import Table
from bayesdisc.implicit import algebra
from bayesdisc.implicit.findings import Findings, extended
from bayesdisc.implicit.hunt import Hunt
from bayesdisc.implicit.invariants import conserved, is_union
from bayesdisc.implicit.law import Law
from bayesdisc.implicit.problem import Families, Problem
from bayesdisc.terms import expression as ex

_LOOK_AHEAD = 3  # libraries after the first in which everything fits, if a law is long and doubtful


def hunts(problem: Problem, stages: Iterable[Families]) -> Iterator[Hunt]:
    """The stages that the data can bear, as they must the first."""
    for number, families in enumerate(stages):
        if hunt := problem.optional_hunt(families) if number else problem.hunt(families):
            yield hunt


def find_laws(problem: Problem) -> tuple[Findings, list[Hunt]]:
    """With the libraries that were tried."""
    findings, tried, beyond = Findings({}), [], 0
    for hunt in hunts(problem, problem.stages()):
        findings = extended(findings, hunt, clock=problem.library is not None)
        tried.append(hunt)
        own = [findings.laws.get(state) for state in problem.states]
        beyond += all(law and law.ranking.fits for law in own)
        if all(law and law.settled for law in own) or beyond > _LOOK_AHEAD:
            break
    whole = {
        s: law for s, law in findings.laws.items() if law.leader.axes or not is_union(problem, law)
    }
    findings = replace(findings, laws=whole)
    laws = {state: _simplest(problem, law) for state, law in whole.items()}
    further = [_simplest(problem, law) for law in findings.further if not is_union(problem, law)]
    if tried and isinstance(problem.data, Table) and len(problem.data.runs) > 1 and not further:
        used = [h for h in tried if any(law.terms is h.terms for law in findings.laws.values())]
        found = conserved(problem, (used or tried[:1])[-1], findings)
        further = [law for law in found if not is_union(problem, law)]
    return Findings(laws, tuple(further)), tried


def _simplest(problem: Problem, law: Law) -> Law:
    """The law without a common factor, even if the library lacks the terms that this leaves."""
    best = [law.terms[j] for j in law.ranking.best.places]
    if algebra.common_factor([term.expr for term in best]) == ex.ONE:  # but for constants
        return replace(law, terms=algebra.cancelled(best, law.terms, problem.scope))
    library = [law.terms[j] for j in law.ranking.choices.places]
    hunt = problem.hunt([algebra.cancelled(best, library, problem.scope)])
    simpler = hunt and hunt.best(algebra.time_order(law.leader), lambda _: True, closest=True)
    return simpler if simpler and (simpler.ranking.close or not law.ranking.close) else law
