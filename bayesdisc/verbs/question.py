"""The beginning that `discover` and `model` share: read the input, and run the default fit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bayesdisc import fitting
from bayesdisc.data.read import read_table
from bayesdisc.errors import InputError
from bayesdisc.forms.base import Form
from bayesdisc.forms.pointwise import Pointwise
from bayesdisc.specification import Libraries, Specification, specify
from bayesdisc.system import System
from bayesdisc.terms.parser import Scope

Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Question:
    data: Any  # a Table, or a field
    specification: Specification
    libraries: list[Libraries]  # each after the first is tried while misfit remains
    form: Form
    notes: tuple[str, ...] = ()
    ambiguities: tuple[str, ...] = ()

    def fit(self) -> tuple[System, fitting.Fit]:
        """With the first library that leaves no misfit, or else the smallest."""
        attempts = []
        for library in self.libraries:
            system = self.specification.system(library)
            attempts.append((system, fitting.fit(self.data, system, self.form)))
            if not attempts[-1][1].misfits:
                return attempts[-1]
        return attempts[0]


def ask(
    data: Any,
    library: Libraries | None = None,
    *,
    time: str | None = None,
    run: str | None = None,
    states: Names = None,
    inputs: Names = None,
    targets: Names = None,
    noise: Any = None,
    assume: Names = None,
    units: dict[str, str] | None = None,
    constants: dict[str, Any] | None = None,
    form: Form | None = None,
) -> Question:
    if form is not None and (isinstance(form, type) or not isinstance(form, Form)):
        raise InputError(
            f"Expected `form` to be StateSpace(), Weak() or Pointwise(), but got {form!r}."
        )
    table = read_table(data, time=time, run=run, states=states, inputs=inputs, noise=noise)
    names = tuple(name for name in table.columns if name in table.states + table.inputs)
    specification = specify(Scope(names), table.states, targets, assume)
    if form is None:
        form = Pointwise()
    libraries = list(specification.default_libraries()) if library is None else [library]
    return Question(table, specification, libraries, form, table.notes)
