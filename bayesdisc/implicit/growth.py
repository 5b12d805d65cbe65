"""Try one library after another, until every state has its law."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bayesdisc.data.table import Table
from bayesdisc.errors import InputError
from bayesdisc.implicit import algebra
from bayesdisc.implicit.hunt import Hunt, Law
from bayesdisc.implicit.laws import Findings, extended
from bayesdisc.implicit.problem import Families, Problem
from bayesdisc.terms import expression as ex
from bayesdisc.terms.library import Term

_LOOK_AHEAD = 3  # libraries after the first in which everything fits, if a law is long and doubtful


def hunts(problem: Problem, stages: Iterable[Families]) -> Iterator[Hunt]:
    """The stages that the data can bear, as they must the first."""
    for number, families in enumerate(stages):
        if hunt := _if_bearable(problem, families) if number else problem.hunt(families):
            yield hunt


def _if_bearable(problem: Problem, families: Families) -> Hunt | None:
    """For terms that the user did not ask for. Higher derivatives need longer runs."""
    try:
        return problem.hunt(families)
    except InputError:
        return None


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
        s: law for s, law in findings.laws.items() if law.leader.axes or not _is_union(problem, law)
    }
    findings = replace(findings, laws=whole)
    laws = {state: _simplest(problem, law) for state, law in whole.items()}
    further = [_simplest(problem, law) for law in findings.further if not _is_union(problem, law)]
    if tried and isinstance(problem.data, Table) and len(problem.data.runs) > 1 and not further:
        used = [h for h in tried if any(law.terms is h.terms for law in findings.laws.values())]
        found = _conserved(problem, (used or tried[:1])[-1], findings)
        further = [law for law in found if not _is_union(problem, law)]
    return Findings(laws, tuple(further)), tried


def _is_union(problem: Problem, law: Law) -> bool:
    """Whether it may be the product of simpler relations, one for each run, and so no law."""
    table, degree = problem.data, max(ex.degree(law.terms[j].expr) for j in law.ranking.best.places)
    if not (isinstance(table, Table) and 1 < len(table.runs) <= degree):
        return False
    library = (law.terms[j] for j in law.ranking.choices.places)
    lower = tuple(term for term in library if ex.degree(term.expr) < degree)
    for number, ends in enumerate(pairwise(table.bounds)):
        rows = slice(*ends)
        alone = replace(
            table,
            t=table.t[rows],
            bounds=np.array([0, ends[1] - ends[0]]),
            runs=table.runs[number : number + 1],
            columns={name: column[rows] for name, column in table.columns.items()},
            noise={name: sd[rows] for name, sd in table.noise.items()},
        )
        hunt = _if_bearable(replace(problem, data=alone), [lower])
        own = hunt and hunt.best(algebra.time_order(law.leader), lambda _: True, closest=False)
        if not (own and own.ranking.close):
            return False
    return True


def _simplest(problem: Problem, law: Law) -> Law:
    """The law without a common factor, even if the library lacks the terms that this leaves."""
    best = [law.terms[j] for j in law.ranking.best.places]
    if algebra.common_factor([term.expr for term in best]) == ex.ONE:  # but for constants
        return replace(law, terms=algebra.cancelled(best, law.terms, problem.scope))
    library = [law.terms[j] for j in law.ranking.choices.places]
    hunt = problem.hunt([algebra.cancelled(best, library, problem.scope)])
    simpler = hunt and hunt.best(algebra.time_order(law.leader), lambda _: True, closest=True)
    return simpler if simpler and (simpler.ranking.close or not law.ranking.close) else law


def _conserved(problem: Problem, hunt: Hunt, findings: Findings) -> tuple[Law, ...]:
    """Quantities that keep a different value in each run: sums of terms whose rate is zero."""
    top = max(algebra.time_order(term.expr) for term in hunt.terms)
    static = top == 0 and any(law.ranking.close for law in findings.laws.values())
    if static or len(problem.states) * max(top, 1) < 2:
        return ()

    rates = [law.leader for law in findings.laws.values() if law.leader.axes]

    def is_of_state(term: Term) -> bool:
        used = ex.variables(term.expr)
        own = all(v.name in problem.states for v in used)
        lower = algebra.time_order(term.expr) < max(top, 1) and algebra.lacks(term.expr, rates)
        return bool(used) and own and lower

    families = [
        tuple(
            Term(f"({term.label})_t", problem.scope.derivative(term.expr, "t"))
            for term in (hunt.terms[j] for j in group)
            if is_of_state(term)
        )
        for group in hunt.groups
    ]
    changes = _if_bearable(problem, [family for family in families if len(family) > 1])
    if changes is None:
        return ()
    laws = changes.together(max(top, 1), lambda _: True, closest=False)
    return tuple(law for law in laws if law.decisive and law.ranking.miss < findings.standard)
