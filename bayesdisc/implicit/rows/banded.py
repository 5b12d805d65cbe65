"""Kernels for rows that each take in noise from one short stretch of a record.

`jacobians` is (terms, rows, width): row k of a term responds to the unit white noise numbered
`starts[k]` to `starts[k] + width`. Rows more than `reach` apart share none. Stretches are so short
that slicing them costs more than their arithmetic, and only unsigned offsets let a loop vectorise.
A search whitens small matrices hundreds of times, so calls to LAPACK, which `forms/weak/banded.py`
makes for wide bands, would cost more than the arithmetic too.
"""

import numpy as np

from bayesdisc.arrays import Floats, Ints, kernel

_RIDGE, _NUGGET = 1e-10, 1e-24  # of a row's own variance and of the mean, against rounding


@kernel
def noise_root(
    jacobians: Floats, starts: Ints, reach: int, places: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    """A relation's Jacobian J (rows, width), and L (rows, reach + 1), where L Lᵀ = J Jᵀ.

    Entry [k, d] of L stands in row k and column k - d.
    """
    _, rows, width = jacobians.shape
    jacobian, root, total = np.zeros((rows, width)), np.zeros((rows, reach + 1)), 0.0
    flat, terms = jacobian.reshape(rows * width), jacobians.reshape(len(jacobians), rows * width)
    for i in range(len(places)):
        weight, term = weights[i], terms[places[i]]
        for n in range(len(flat)):
            flat[n] += weight * term[n]
    for n in range(len(flat)):
        total += flat[n] * flat[n]
    for k in range(rows):
        for d in range(min(reach, k), -1, -1):
            shift, value = starts[k] - starts[k - d], 0.0
            for n in range(width - shift):
                value += jacobian[k - d, np.uintp(shift + n)] * jacobian[k, n]
            if not d:
                value += _RIDGE * value + _NUGGET * total / rows
            for e in range(d + 1, min(reach, k) + 1):
                value -= root[k, e] * root[k - d, e - d]
            root[k, d] = value / root[k - d, 0] if d else np.sqrt(value)
    return jacobian, root


@kernel
def whiten(root: Floats, matrix: Floats) -> None:
    """Multiply (rows, any) by L⁻¹, in place."""
    for k in range(len(root)):
        for d in range(1, min(root.shape[1] - 1, k) + 1):
            factor = root[k, d]
            for j in range(matrix.shape[1]):
                matrix[k, j] -= factor * matrix[k - d, j]
        factor = 1 / root[k, 0]
        for j in range(matrix.shape[1]):
            matrix[k, j] *= factor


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
        value, start = pull[k, 0], starts[k]
        for d in range(1, min(reach, rows - 1 - k) + 1):
            value -= root[k + d, d] * pull[k + d, 0]
        value = pull[k, 0] = value / root[k, 0]
        for n in range(width):
            noise[np.uintp(start + n)] += value * jacobian[k, n]
    for i in range(len(wanted)):
        term = jacobians[wanted[i]]
        for k in range(rows):
            value, start = columns[k, wanted[i]], starts[k]
            for n in range(width):
                value -= term[k, n] * noise[np.uintp(start + n)]
            matrix[k, i] = value
    whiten(root, matrix)
    return matrix
