"""Whitened rows of the equations `coefficients @ terms = 0`, block by block."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.forms.weak.block import Block, Source
from bayesdisc.inference.rows import triangle


class Noise(NamedTuple):
    levels: Floats  # (variables,): multiples of the variance that was measured or given
    forcing: Floats  # (equations,): the intensity of white noise in the equation itself


class Question(NamedTuple):
    """Which rows are wanted."""

    coefficients: Floats  # (equations, terms)
    noise: Noise
    owners: Ints  # (columns,): the equation of each column
    places: Ints  # (columns,): its term


@dataclass(frozen=True)
class Whitened:
    """A change d in the columns' coefficients makes the residual `matrix @ [d, 1]`."""

    matrix: Floats  # (any, columns + 1): the rows [columns | residual], or a factor of them
    jitter: Floats  # (any, columns): the same for noise alone, as much as the columns hold
    count: int  # rows
    # (2, variables + equations): each noise source's share of χ², and what chance would give it.
    shares: Floats
    scores: Floats  # (windows, equations): residuals in standard deviations, if rows are kept

    def reduced(self) -> "Whitened":
        matrix, jitter = triangle(self.matrix), triangle(self.jitter)
        return Whitened(matrix, jitter, self.count, self.shares, self.scores[:0])

    def signal(self) -> Floats:
        """`matrix`, with columns that count only as far as they hold signal."""
        columns = self.matrix[:, :-1]
        columns = columns @ _signal_part(triangle(columns), self.jitter, self.count)
        return np.column_stack([columns, self.matrix[:, -1]])


def combined(parts: Sequence[Whitened]) -> Whitened:
    return Whitened(
        np.vstack([part.matrix for part in parts]),
        np.vstack([part.jitter for part in parts]),
        sum(part.count for part in parts),
        np.sum([part.shares for part in parts], axis=0),
        np.vstack([part.scores for part in parts]),
    )


def plain(block: Block) -> Floats:
    """(windows, terms) for orthonormal windows, which no equation or noise model affects."""
    return block.root([block.forcing(0, 1.0)], 1)[0].whiten(block.columns)[block.kept]


def whiten(block: Block, question: Question) -> Whitened:
    coefficients, noise, owners, places = question
    equations, variables = len(coefficients), len(block.smooth)
    variances = [level * v for level, v in zip(noise.levels, block.variance, strict=True)]
    sources = list(map(Source, variances, block.gains(coefficients)))
    forced = np.flatnonzero(noise.forcing)
    sources += [block.forcing(int(e), noise.forcing[e]) for e in forced]
    root, diagonal = block.root(sources, equations)

    # Beside the data goes a draw of pure noise, to learn what noise alone does to each result.
    # Its stream is fixed: the best model must not depend on the user's seed.
    probes = np.random.default_rng(block.seed).standard_normal((len(sources), *block.shape))
    residuals = np.zeros((2, len(block.kept), equations))
    active = coefficients.any(axis=0)
    residuals[0] = block.base[:, active] @ coefficients[:, active].T
    for v, source in enumerate(sources):
        probes[v] *= np.sqrt(source.variance)
        data = block.remainder[v] if v < variables else np.zeros(block.shape)
        residuals += block.push(source, np.array([data, probes[v]]), equations)
    white = root.whiten(residuals.reshape(2, -1).T)
    weights = root.back(white).T.reshape(residuals.shape)

    # The noise that best explains each residual. Columns share it with the residual, which would
    # bias the weights, so it is taken out of them (the Gauss-Helmert correction).
    explained = np.zeros((2, variables, *block.shape))
    shares = np.zeros((2, variables + equations))
    for v, source in zip([*range(variables), *(variables + forced)], sources, strict=True):
        pulled = block.pull(source, weights)
        estimate = source.variance * pulled
        shares[:, v] = np.einsum("ij,ij->i", estimate.reshape(2, -1), pulled.reshape(2, -1))
        if v < variables:
            explained[:, v] = estimate
    terms, inverse = np.unique(places, return_inverse=True)
    wanted = tuple(terms.tolist())
    clean = block.base[:, terms] + block.response(block.remainder - explained[0], wanted)
    jitter = block.response(probes[:variables] - explained[1], wanted)

    size = len(places)
    design = np.zeros((len(block.kept), equations, 2, size))
    for side, values in enumerate((clean, jitter)):
        design[:, owners, side, np.arange(size)] = values[:, inverse]
    kept = np.repeat(block.kept, equations)
    design = root.whiten(design.reshape(len(kept), 2 * size))[kept]
    scores = residuals[0] / np.sqrt(np.maximum(diagonal, 1e-300)).reshape(-1, equations)
    matrix = np.column_stack([design[:, :size], white[kept, 0]])
    return Whitened(matrix, design[:, size:], int(kept.sum()), shares, scores[block.kept])


def _signal_part(factor: Floats, jitter: Floats, count: int) -> Floats:
    """M, such that `columns @ M` inform the weights only as far as they hold signal.

    Noise makes columns look larger and more distinct than they are. Where noise is a share s of
    a combination's square, least squares would claim 1 / (1 - s)² times the information that
    there is, and would choose firmly between terms that are equal on the true field.
    """
    norms = np.linalg.norm(factor, axis=0)
    norms[norms == 0] = 1.0
    _, sizes, axes = np.linalg.svd(factor / norms, full_matrices=False)
    seen = sizes > 1e-12 * sizes.max(initial=0)
    to_unit = axes[seen].T / sizes[seen] / norms[:, None]
    from_unit = sizes[seen, None] * axes[seen] * norms
    _, noise, directions = np.linalg.svd(triangle(jitter) @ to_unit, full_matrices=False)
    # The share is itself measured, on one draw of noise, so it is taken a little high.
    lost = np.minimum(noise**2 * (1 + 4 / np.sqrt(count)), 0.999)
    return np.eye(len(norms)) - (to_unit @ directions.T * lost) @ (directions @ from_unit)
