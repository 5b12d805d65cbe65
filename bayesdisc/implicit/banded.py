"""Kernels for rows that each take in noise from one short stretch of a record.

`jacobians` is (terms, rows, width): row k of a term responds to the unit white noise numbered
`starts[k]` to `starts[k] + width`. Rows more than `reach` apart share none.
"""

import numpy as np

from bayesdisc.arrays import Floats, Ints, kernel

_RIDGE, _NUGGET = 1e-10, 1e-24  # of a row's own variance and of the mean, against rounding


@kernel
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@kernel
def _add(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]


@kernel
def noise_root(
    jacobians: Floats, starts: Ints, reach: int, places: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    """A relation's Jacobian J (rows, width), and L (rows, reach + 1), where L Lᵀ = J Jᵀ.

    Entry [k, d] of L stands in row k and column k - d.
    """
    _, rows, width = jacobians.shape
    jacobian, root = np.zeros((rows, width)), np.zeros((rows, reach + 1))
    flat = jacobian.reshape(rows * width)
    for i in range(len(places)):
        _add(flat, weights[i], jacobians[places[i]].reshape(rows * width))
    nugget = _NUGGET * _dot(flat, flat) / rows
    for k in range(rows):
        for d in range(min(reach, k), -1, -1):
            shift = min(starts[k] - starts[k - d], width)
            value = _dot(jacobian[k - d, shift:], jacobian[k])
            if not d:
                value += _RIDGE * value + nugget
            for e in range(d + 1, min(reach, k) + 1):
                value -= root[k, e] * root[k - d, e - d]
            root[k, d] = value / root[k - d, 0] if d else np.sqrt(value)
    return jacobian, root


@kernel
def whiten(root: Floats, matrix: Floats) -> None:
    """Multiply (rows, any) by L⁻¹, in place."""
    for k in range(len(root)):
        for d in range(1, min(root.shape[1] - 1, k) + 1):
            _add(matrix[k], -root[k, d], matrix[k - d])
        for j in range(matrix.shape[1]):
            matrix[k, j] /= root[k, 0]


@kernel
def corrected(
    columns: Floats,
    jacobians: Floats,
    starts: Ints,
    reach: int,
    places: Ints,
    weights: Floats,
    wanted: Ints,
) -> Floats:
    """Whitened [wanted columns | residual], less the least noise that explains the residual."""
    jacobian, root = noise_root(jacobians, starts, reach, places, weights)
    rows, width = jacobian.shape
    matrix, pull = np.zeros((rows, len(wanted) + 1)), np.zeros((rows, 1))
    for k in range(rows):
        for i in range(len(places)):
            pull[k, 0] += weights[i] * columns[k, places[i]]
        matrix[k, -1] = pull[k, 0]
    whiten(root, pull)
    noise = np.zeros(starts[-1] + width)
    for k in range(rows - 1, -1, -1):
        for d in range(1, min(reach, rows - 1 - k) + 1):
            pull[k, 0] -= root[k + d, d] * pull[k + d, 0]
        pull[k, 0] /= root[k, 0]
        _add(noise[starts[k] :], pull[k, 0], jacobian[k])
    for i in range(len(wanted)):
        for k in range(rows):
            matrix[k, i] = columns[k, wanted[i]] - _dot(jacobians[wanted[i], k], noise[starts[k] :])
    whiten(root, matrix)
    return matrix
