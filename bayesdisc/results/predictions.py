"""The groups `log_likelihood` and `posterior_predictive`."""

import math

import numpy as np
import xarray as xr

from bayesdisc.arrays import Floats, Ints, kernel
from bayesdisc.errors import InputError
from bayesdisc.forms.base import Predictor
from bayesdisc.results.build import DRAW, draw_coordinates
from bayesdisc.sampling import MAX_CELLS

UNASKED = 2000  # observed values, up to which a result comes with predictions


def prediction_groups(
    predictor: Predictor,
    observed: xr.Dataset,
    weights: Floats,
    beta: Floats,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """From draws of the predictor's weights (chain, draw, columns) and β (chain, draw, blocks)."""
    y, shape = observed.variables["y"].values, (*beta.shape[:2], -1)
    weights, root = weights.reshape(beta[..., 0].size, -1), np.sqrt(beta.reshape(-1, beta.shape[2]))
    if 2 * len(weights) * len(y) > MAX_CELLS:
        raise InputError(
            f"Expected at most {MAX_CELLS // 2:,} predictions, but {len(weights):,} draws of "
            f"{len(y):,} values are more. Thin the draws first, as in result.sel(draw=slice(50))."
        )
    log_likelihood, replicas = np.empty((2, len(weights), len(y)))
    share, wide = predictor.outliers or (0.0, predictor.sd)
    step = max(1, 30_000 // len(y))  # draws at a time, so that the work stays in the cache
    log_sd = np.log(np.sqrt(2 * np.pi) * predictor.sd)
    for part in (slice(i, i + step) for i in range(0, len(weights), step)):
        mean, density = replicas[part], log_likelihood[part]
        np.matmul(weights[part], predictor.design.T, out=mean)
        mean += predictor.offset
        _log_gaussian(y, mean, predictor.sd, log_sd, root[part], predictor.block, density)
        if share:
            tail = np.log(share / (np.sqrt(2 * np.pi) * wide)) - 0.5 * np.square((y - mean) / wide)
            density += np.log1p(-share)
            # np.logaddexp is not vectorised, and takes several times as long.
            density[:] = np.maximum(density, tail) + np.log1p(np.exp(-np.abs(density - tail)))
        _add_noise(mean, predictor.sd, root[part], predictor.block, share, wide, rng)
    coordinates = xr.Coordinates({**draw_coordinates(beta), **observed.coords.variables})
    return {
        name: xr.Dataset({"y": ((*DRAW, "observation"), values.reshape(shape))}, coordinates)
        for name, values in (("log_likelihood", log_likelihood), ("posterior_predictive", replicas))
    }


@kernel
def _log_gaussian(
    y: Floats, mean: Floats, sd: Floats, log_sd: Floats, root: Floats, block: Ints, out: Floats
) -> None:
    """`mean` and `out` are (draws, observations); `root` is √β, (draws, blocks)."""
    log_root = np.empty(root.shape[1])
    for draw in range(len(mean)):
        for b in range(len(log_root)):
            log_root[b] = math.log(root[draw, b])
        for i in range(len(y)):
            z = (y[i] - mean[draw, i]) * root[draw, block[i]] / sd[i]
            out[draw, i] = log_root[block[i]] - log_sd[i] - 0.5 * z * z


@kernel
def _add_noise(
    mean: Floats,
    sd: Floats,
    root: Floats,
    block: Ints,
    share: float,
    wide: Floats,
    rng: np.random.Generator,
) -> None:
    """In place. Compiled, a generator gives normals three times as fast as it does in NumPy."""
    for draw in range(len(mean)):
        for i in range(len(sd)):
            outlier = share > 0 and rng.random() < share
            width = wide[i] if outlier else sd[i] / root[draw, block[i]]
            mean[draw, i] += width * rng.standard_normal()
