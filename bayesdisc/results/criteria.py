"""LOO and WAIC in the types of whichever ArviZ is installed. ArviZ 1 has no WAIC of its own."""

import warnings
from functools import cache
from typing import Any

import arviz as az
import numpy as np
import pandas as pd

from bayesdisc.results.container import Result, group, group_names, uses_datatree

_AT_ONCE = 128  # observations, so that no second array of all the draws is needed
_TRUSTED_PENALTY = 0.4  # per observation; Vehtari, Gelman and Gabry's limit for WAIC


def loo(result: Result) -> Any:
    # ArviZ would average the ESS over the posterior, with its constant and discrete variables.
    posterior, efficiency = group(result, "posterior"), 1.0
    if "sample_stats" in group_names(result) and posterior.sizes["chain"] > 1:
        total = group(result, "log_likelihood").sum("observation")
        efficiency = float(az.ess(total, method="mean")["y"]) / total["y"].size
    return az.loo(result, pointwise=True, reff=efficiency)


def waic(result: Result) -> Any:
    log_likelihood = group(result, "log_likelihood")["y"]
    values = log_likelihood.values.reshape(-1, log_likelihood.shape[-1])
    draws, count = values.shape
    fit, penalty = np.empty((2, count))
    for part in (slice(i, i + _AT_ONCE) for i in range(0, count, _AT_ONCE)):
        top = values[:, part].max(0)
        below = values[:, part] - top
        fit[part], penalty[part] = top + np.log(np.exp(below).mean(0)), below.var(0)
    each = log_likelihood[0, 0].drop_vars(["chain", "draw"]).copy(data=fit - penalty)
    doubtful = int((penalty > _TRUSTED_PENALTY).sum())
    if doubtful:
        warnings.warn(
            f"WAIC may be off: the log likelihood of {doubtful} of {count} observations has a "
            f"posterior variance above {_TRUSTED_PENALTY}. Prefer LOO.",
            stacklevel=3,
        )
    elpd, p = float(each.sum()), float(penalty.sum())
    se = float(np.sqrt(count * each.values.var()))
    rest = {"n_samples": draws, "n_data_points": count, "warning": doubtful > 0}
    if uses_datatree():
        return _waic_type()(elpd=elpd, se=se, p=p, **rest, elpd_i=each, scale="log", good_k=None)
    fields = {"elpd_waic": elpd, "se": se, "p_waic": p, **rest, "waic_i": each, "scale": "log"}
    return az.ELPDData(data=list(fields.values()), index=list(fields))


@cache
def _waic_type() -> type:
    from arviz_stats.utils import ELPDData

    return type("ELPDDataWAIC", (ELPDData,), {"_kind": "waic"})


def ranking(scores: dict[str, Any]) -> pd.DataFrame:
    """ArviZ's table. ArviZ 1 would round an elpd of 173.4 to 170."""
    return az.compare(scores, round_to="none") if uses_datatree() else az.compare(scores)
