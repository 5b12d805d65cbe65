"""The rows of a table, each of which takes in noise from one short stretch of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.forms.weak.block import Block
from bayesdisc.forms.weak.windows import Windows
from bayesdisc.implicit.rows import banded
from bayesdisc.implicit.rows.source import CLEAN, FINEST, Quality, Survey
from bayesdisc.terms.expression import Expr

_PROBED = 1000  # rows of pure noise, over all its draws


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
        Quality(share, False, share < CLEAN) if interpolated else survey.quality,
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
