"""Pareto-smoothed importance sampling (Vehtari et al., 2024), for many observations at once.

ArviZ takes one observation at a time, which is some twenty times slower.
"""

import numpy as np

from bayesdisc.arrays import Floats


def leave_one_out(log_likelihood: Floats, efficiency: float) -> tuple[Floats, Floats]:
    """Each observation's elpd and Pareto k, from its log likelihood (draws, observations)."""
    draws = len(log_likelihood)
    size = int(min(draws / 5, 3 * np.sqrt(draws / efficiency)))
    lowest = log_likelihood.min(axis=0)
    logs = np.ascontiguousarray((lowest - log_likelihood).T)  # of the raw weights, at most 0
    logs.partition(draws - size - 1)
    body, tail = np.exp(logs[:, :-size]), np.sort(logs[:, -size:])
    with np.errstate(all="ignore"):
        cutoff, raw = body[:, -1:], np.exp(tail)
        k, sigma = _pareto_fit(raw - cutoff)
        quantiles = np.expm1(-k * np.log1p(-np.arange(0.5, size) / size)) / k
        smooth = np.where(np.isfinite(k), np.minimum(cutoff + sigma * quantiles, 1.0), raw)
        # A raw weight times its likelihood is the same for every draw.
        changes = np.where(np.isfinite(k), np.log(smooth) - tail, 0.0)
        top = changes.max(axis=1).clip(0)
        total = (draws - size) * np.exp(-top) + np.exp(changes - top[:, None]).sum(axis=1)
    return lowest + top + np.log(total / (body.sum(axis=1) + smooth.sum(axis=1))), k[:, 0]


def _pareto_fit(excess: Floats) -> tuple[Floats, Floats]:
    """Zhang and Stephens's k and σ (rows, 1) for sorted rows. NaN for a tail that is flat."""
    n = excess.shape[1]
    points, quartile = 30 + int(np.sqrt(n)), excess[:, [int(n / 4 - 0.5)]]
    quartile[quartile <= excess[:, :1]] = np.nan
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    factors = np.einsum("rg,rn->rgn", -grid, excess)
    factors += 1
    shapes = np.log(factors, out=factors).mean(axis=2)
    profile = n * (np.log(-grid / shapes) - shapes)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    theta = (np.vecdot(grid, weights) / weights.sum(axis=1))[:, None]
    k = np.log1p(-theta * excess).mean(axis=1, keepdims=True)
    return (n * k + 10 * 0.5) / (n + 10), -k / theta  # a weak prior draws k towards 0.5
