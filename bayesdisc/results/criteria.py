"""LOO and WAIC in the types of whichever ArviZ is installed. ArviZ 1 has no WAIC of its own."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesdisc.arrays import Floats
from bayesdisc.results.container import Result, group, group_names, uses_datatree
from bayesdisc.results.psis import leave_one_out

# ArviZ 1 offers its statistics without its plots, which take longer to import than to compare.
az = import_module("arviz_stats" if uses_datatree() else "arviz")

_TRUSTED_PENALTY = 0.4  # per observation; Vehtari, Gelman and Gabry's limit for WAIC


class Scorable(NamedTuple):
    result: Result
    observed: xr.DataArray
    log_likelihoods: Callable[[], Iterator[Floats]]  # in blocks (draws, observations)

    @property
    def shape(self) -> tuple[int, int]:
        sizes = group(self.result, "posterior").sizes
        return sizes["chain"], sizes["draw"]

    def labelled(self, values: Floats) -> xr.DataArray:
        return self.observed.copy(data=values)


def loo(scorable: Scorable, prefix: str = "") -> Any:
    draws, efficiency = np.prod(scorable.shape), 1.0
    if "sample_stats" in group_names(scorable.result) and scorable.shape[0] > 1:
        total = sum(block.sum(axis=1) for block in scorable.log_likelihoods())
        efficiency = float(az.ess(np.reshape(total, scorable.shape), method="mean")) / draws
    each, k, fit = np.hstack(
        [(*leave_one_out(b, efficiency), _log_mean(b)) for b in scorable.log_likelihoods()]
    )
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    if doubtful := int((k > good_k).sum()):
        warnings.warn(
            f"{prefix}LOO may be off: for {doubtful} of {len(k)} observations the shape parameter "
            f"of Pareto smoothing is above {good_k:.2f}. See whether WAIC agrees.",
            stacklevel=3,
        )
    diagnostics = {"pareto_k": scorable.labelled(k), "good_k": good_k}
    return _elpd_data("loo", scorable, each, fit, doubtful > 0, **diagnostics)


def waic(scorable: Scorable, prefix: str = "") -> Any:
    fit, penalty = np.hstack([(_log_mean(b), b.var(axis=0)) for b in scorable.log_likelihoods()])
    if doubtful := int((penalty > _TRUSTED_PENALTY).sum()):
        warnings.warn(
            f"{prefix}WAIC may be off: the log likelihood of {doubtful} of {len(fit)} observations "
            f"has a posterior variance above {_TRUSTED_PENALTY}. Prefer LOO.",
            stacklevel=3,
        )
    return _elpd_data("waic", scorable, fit - penalty, fit, doubtful > 0)


def _log_mean(log_likelihood: Floats) -> Floats:
    top = log_likelihood.max(axis=0)
    below = log_likelihood - top
    return top + np.log(np.exp(below, out=below).mean(axis=0))


def _elpd_data(
    kind: str, scorable: Scorable, each: Floats, fit: Floats, warning: bool, **diagnostics: Any
) -> Any:
    elpd, p = float(each.sum()), float((fit - each).sum())
    se = float(np.sqrt(len(each) * each.var(ddof=int(uses_datatree()))))  # as each ArviZ does
    pointwise, draws = scorable.labelled(each), int(np.prod(scorable.shape))
    rest: dict[str, Any] = {"n_samples": draws, "n_data_points": len(each), "warning": warning}
    if uses_datatree():
        rest |= {"good_k": None} | diagnostics
        return _elpd_type(kind)(elpd=elpd, se=se, p=p, elpd_i=pointwise, scale="log", **rest)
    fields = {f"elpd_{kind}": elpd, "se": se, f"p_{kind}": p, **rest, f"{kind}_i": pointwise}
    fields |= {"scale": "log"} | diagnostics
    return az.ELPDData(data=list(fields.values()), index=list(fields))


@cache
def _elpd_type(kind: str) -> type:
    from arviz_stats.utils import ELPDData

    return type(f"ELPDData{kind.upper()}", (ELPDData,), {"_kind": kind})


def ranking(scores: dict[str, Any]) -> pd.DataFrame:
    """ArviZ's table. ArviZ 1 would round an elpd of 173.4 to 170."""
    return az.compare(scores, round_to="none") if uses_datatree() else az.compare(scores)
