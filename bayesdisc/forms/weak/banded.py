"""The Cholesky factor of a banded covariance, with solves that use matrix products."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import blas, lapack

from bayesdisc.arrays import Floats, Mask

PANEL = 32  # a band is stored with so many spare diagonals, so that panels are plain matrices


class Root:
    """L, where L Lᵀ is the covariance. Rows that are not `kept` whiten to zero."""

    def __init__(self, band: Floats, kept: Mask) -> None:
        """`band` is (rows, diagonals + PANEL): entry [j, k] is the covariance of j + k and j."""
        size, width = band.shape
        self._scale = np.where(kept, 1 / np.sqrt(np.where(kept, band[:, 0], 1.0)), 0.0)
        padded = np.append(self._scale, np.zeros(width))
        band *= self._scale[:, None]
        band *= as_strided(padded, band.shape, padded.strides * 2)
        for ridge in (1e-9, 1e-6, 1e-3, 1.0):
            band[:, 0] = 1 + ridge
            self._band, failed = lapack.dpbtrf(band.T, lower=1)
            if not failed:
                break
        step = self._band.itemsize
        self._dense = as_strided(self._band, (size, size), (step, step * (width - 1)))
        self.log_determinant = float(np.log(self._band[0, kept] / self._scale[kept]).sum())

    def whiten(self, columns: Floats) -> Floats:
        """L⁻¹ columns. LAPACK's banded solve takes one column at a time, and is far slower."""
        out = columns * self._scale[:, None]
        reach = len(self._band)
        if reach < 3 * PANEL or columns.shape[1] < 4:
            return lapack.dtbtrs(self._band, out, uplo="L")[0]
        for start in range(0, len(out), PANEL):
            own, below = slice(start, start + PANEL), slice(start + PANEL, start + reach)
            out[own] = blas.dtrsm(1.0, self._dense[own, own], out[own], lower=1)
            out[below] -= self._dense[below, own] @ out[own]
        return out

    def back(self, whitened: Floats) -> Floats:
        """L⁻ᵀ whitened, for a few columns."""
        return lapack.dtbtrs(self._band, whitened, uplo="L", trans="T")[0] * self._scale[:, None]
