"""The terms of a library as rows, with the way that noise enters each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.data.table import Table
from bayesdisc.errors import InputError
from bayesdisc.forms.columns import term_columns
from bayesdisc.forms.differences import measured
from bayesdisc.forms.weak.block import Block
from bayesdisc.forms.weak.spectrum import noise_squares
from bayesdisc.forms.weak.windows import Windows
from bayesdisc.implicit import banded
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Term
from bayesdisc.terms.program import evaluate

FINEST = 1e-5  # of a variable's spread: no noise is taken to be smaller
FEWEST_ROWS = 6
_PROBED = 1000  # rows of pure noise, over all its draws
_CLEAN = 3e-5  # noise below this share of the spread is the error of a computation
_SAMPLES = 100
_MOST_SAMPLES = 10_000  # as rows: with more, errors in the noise model outweigh chance
_THINNED = "The record is large, so only an evenly spread part of it was used."
_MEDIAN_SQUARE = 0.455  # of a standard normal


class Quality(NamedTuple):
    """What is known of the noise before any relation is."""

    share: float  # the largest ratio of a variable's noise to its spread
    trusted: bool  # it was measured; otherwise it is only an upper bound
    clean: bool  # there is none but the errors of a computation


class Source(Protocol):
    """Rows of terms. A relation is the terms at `places`, with `weights` in the user's units."""

    @property
    def count(self) -> int: ...

    @property
    def sizes(self) -> Floats:
        """(terms,): in proportion to each one's root mean square."""

    @property
    def quality(self) -> Quality: ...

    @property
    def samples(self) -> dict[Expr, Floats]:
        """The measured variables at some points, with little noise."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What these rows leave out of the record."""

    @property
    def budget(self) -> int:
        """How many relations are worth fitting in one round of a search."""

    def whitened(self, places: Ints, weights: Floats, wanted: Ints) -> tuple[Floats, Floats]:
        """The wanted terms, and as much pure noise as they hold, under a relation's whitening."""

    def corrected(self, places: Ints, weights: Floats, wanted: Ints) -> Floats:
        """(rows, wanted + 1): a change d in the wanted weights makes χ² = |this @ [d, 1]|²."""


@dataclass(frozen=True)
class SeriesRows:
    """Rows of a table: its samples or its windows. banded.py describes the arrays."""

    columns: Floats  # (rows, terms)
    jacobians: Floats
    starts: Ints
    reach: int
    sizes: Floats
    quality: Quality
    samples: dict[Expr, Floats]
    notes: tuple[str, ...]
    budget: int = 16

    @property
    def count(self) -> int:
        return len(self.columns)

    @cached_property
    def _probes(self) -> Floats:
        """(rows, draws, terms). The stream is fixed, as the best law must not depend on a seed."""
        width, draws = self.jacobians.shape[2], -(-_PROBED // self.count)
        noise = np.random.default_rng(0).standard_normal((self.starts[-1] + width, draws))
        local = noise[self.starts[:, None] + np.arange(width)] / np.sqrt(draws)
        return local.transpose(0, 2, 1) @ self.jacobians.transpose(1, 2, 0)

    def whitened(self, places: Ints, weights: Floats, wanted: Ints) -> tuple[Floats, Floats]:
        root = banded.noise_root(self.jacobians, self.starts, self.reach, places, weights)[1]
        both = np.concatenate([self.columns[:, None], self._probes], axis=1).take(wanted, axis=2)
        banded.whiten(root, both.reshape(self.count, -1))
        return both[:, 0], both[:, 1:].reshape(-1, len(wanted))

    def corrected(self, places: Ints, weights: Floats, wanted: Ints) -> Floats:
        return banded.corrected(
            self.columns, self.jacobians, self.starts, self.reach, places, weights, wanted
        )


class Survey(NamedTuple):
    """The variables on a record's windows."""

    spread: Floats  # (variables,): the sd of the smooth values
    quality: Quality
    samples: dict[Expr, Floats]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, windows: Windows, least: float) -> "Survey":
        """`least` is the share of the spread that the rows add to the noise."""
        blocks, names = windows.blocks, windows.plan.expansion.names
        smooth = np.hstack([block.smooth.reshape(len(names), -1) for block in blocks])
        noise = np.mean([[v.mean() for v in block.variance] for block in blocks], axis=0)
        samples = dict(zip(map(ex.variable, names), _some(smooth), strict=True))
        spread = np.maximum(smooth.std(axis=1), np.sqrt(noise))
        share = float(np.hypot(np.sqrt(noise) / spread, least).max())
        clean = windows.clean or share < _CLEAN
        notes = []
        if windows.idle_runs:
            notes.append(f"Left out {len(windows.idle_runs):,} run(s) too short for a window.")
        if windows.unread:
            notes.append(_THINNED)
        return cls(spread, Quality(share, not clean, clean), samples, tuple(notes))


def _some(values: Floats) -> Floats:
    """(variables, points) -> (variables, few), with each variable's extremes."""
    even = np.linspace(0, values.shape[1] - 1, _SAMPLES).astype(int)
    return values[:, np.concatenate([even, values.argmin(1), values.argmax(1)])]


def window_rows(windows: Windows, interpolated: bool = False) -> SeriesRows:
    """The weak form of a table."""
    blocks, survey = windows.blocks, Survey.of(windows, FINEST)
    share = survey.quality.share
    tests = [block.axes[0].tests[0][block.kept] != 0 for block in blocks]
    nodes = max(int(test.sum(1).max()) for test in tests)
    jacobians, starts, passed = [], [], 0
    for block, test in zip(blocks, tests, strict=True):
        first = test.argmax(1)
        jacobians.append(
            _jacobians(block, first[:, None] + np.arange(nodes), FINEST * survey.spread)
        )
        starts.append((passed + first) * len(survey.spread))
        passed += first[-1] + nodes
    return SeriesRows(
        np.ascontiguousarray(np.vstack([block.columns[block.kept] for block in blocks])),
        np.concatenate(jacobians, axis=1),
        np.concatenate(starts),
        blocks[0].axes[0].degree,
        np.linalg.norm(windows.plain, axis=0),
        Quality(share, False, share < _CLEAN) if interpolated else survey.quality,
        survey.samples,
        survey.notes,
    )


def _jacobians(block: Block, nodes: Ints, least: Floats) -> Floats:
    """(terms, windows, nodes * variables), given each window's own nodes."""
    terms, size = len(block.expansion.terms), block.shape[0]
    inside, nodes = nodes < size, np.minimum(nodes, size - 1)
    tests = np.array(block.axes[0].tests)[:, block.kept.nonzero()[0][:, None], nodes] * inside
    sd = np.sqrt(block.variance + least[:, None] ** 2)
    jacobians = np.zeros((terms, *nodes.shape, len(least)))
    for v, gains in enumerate(block.gains(np.eye(terms))):
        for (term, (order,)), gain in gains.items():
            jacobians[term, ..., v] += (gain * sd[v]).take(nodes, mode="clip") * tests[order]
    return jacobians.reshape(terms, len(nodes), -1)


def sample_rows(table: Table, terms: Sequence[Term], axes: Sequence[str]) -> SeriesRows:
    """The pointwise form: one row for each sample that has every variable of the terms."""
    variables = ex.variables_in([ex.TIME, *(term.expr for term in terms)])
    values = {variable: measured(table, variable) for variable in variables}
    used = [variable for variable in variables if variable.name not in axes]
    complete = np.flatnonzero(~np.isnan(sum(values.values())))
    if len(complete) < FEWEST_ROWS:
        raise InputError(
            f"Expected at least {FEWEST_ROWS} samples with all of "
            f"{', '.join(v.label for v in used)}, but there are {len(complete)}. Add samples."
        )
    rows = complete[:: -(-len(complete) // _MOST_SAMPLES)]
    values = {variable: column[rows] for variable, column in values.items()}
    columns = np.ascontiguousarray(term_columns(terms, values, lambda i: table.place(rows[i])).T)
    spread = np.array([values[v].std() or np.abs(values[v]).max() or 1.0 for v in used])
    noise = np.column_stack([_noise(table, v, values, rows) for v in used])
    noise = np.hypot(noise, FINEST * spread)
    slopes = evaluate([ex.partial(term.expr, v) for term in terms for v in used], values)
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0).reshape(len(terms), len(used), -1)
    share, notes = float((np.median(noise, axis=0) / spread).max()), []
    if lacking := len(table.t) - len(complete):
        notes.append(f"Left out {lacking:,} sample(s) that lack a value or a central difference.")
    if len(rows) < len(complete):
        notes.append(_THINNED)
    return SeriesRows(
        columns,
        np.ascontiguousarray(slopes.transpose(0, 2, 1) * noise),
        np.arange(len(columns)) * len(used),
        0,
        np.linalg.norm(columns, axis=0),
        Quality(share, trusted=False, clean=share < _CLEAN),
        dict(zip(used, _some(np.array([values[v] for v in used])), strict=True)),
        tuple(notes),
    )


def _noise(table: Table, variable: Expr, values: dict[Expr, Floats], rows: Ints) -> Floats:
    """(samples,): the sd that was given, or else that of high differences between samples."""
    if variable.label in table.noise:
        return table.noise[variable.label][rows]
    column = values[variable]
    squares = noise_squares(column, np.arange(len(column), dtype=float), 0)
    return np.full(len(column), np.sqrt(np.nanmedian(squares) / _MEDIAN_SQUARE))
