"""The groups `log_likelihood` and `posterior_predictive`."""

import numpy as np
import xarray as xr

from bayesdisc.arrays import Floats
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
    y, shape = observed["y"].values, (*beta.shape[:2], -1)
    weights, root = weights.reshape(beta[..., 0].size, -1), np.sqrt(beta.reshape(-1, beta.shape[2]))
    if 2 * len(weights) * len(y) > MAX_CELLS:
        raise InputError(
            f"Expected at most {MAX_CELLS // 2:,} predictions, but {len(weights):,} draws of "
            f"{len(y):,} values are more. Thin the draws first, as in result.sel(draw=slice(50))."
        )
    log_likelihood, replicas = np.empty((2, len(weights), len(y)))
    step = max(1, 30_000 // len(y))  # draws at a time, so that the work stays in the cache
    for part in (slice(i, i + step) for i in range(0, len(weights), step)):
        mean = weights[part] @ predictor.design.T + predictor.offset
        block = predictor.block if root.shape[1] > 1 else [0]
        sd, residual = predictor.sd / root[part][:, block], y - mean
        log_density = (
            np.log(root[part])[:, block] - np.log(predictor.sd) - 0.5 * (residual / sd) ** 2
        )
        if predictor.outliers is not None:
            share, wide = predictor.outliers
            tail = np.log(share / wide) - 0.5 * (residual / wide) ** 2
            log_density = np.logaddexp(np.log1p(-share) + log_density, tail)
            sd = np.where(rng.random(sd.shape) < share, wide, sd)
        log_likelihood[part] = log_density - 0.5 * np.log(2 * np.pi)
        replicas[part] = mean + sd * rng.standard_normal(mean.shape)
    coordinates = {**draw_coordinates(beta), **observed.coords}
    return {
        name: xr.Dataset({"y": ((*DRAW, "observation"), values.reshape(shape))}, coordinates)
        for name, values in (("log_likelihood", log_likelihood), ("posterior_predictive", replicas))
    }
