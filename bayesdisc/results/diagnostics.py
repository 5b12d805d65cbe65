"""Whether the chains of NUTS can be trusted. Draws of ML-II are independent, and get no verdict."""

import logging
import warnings

import numpy as np
import xarray as xr

HIGHEST_R_HAT, LOWEST_ESS = 1.01, 400


def diagnosed(
    posterior: xr.Dataset, sample_stats: xr.Dataset
) -> tuple[xr.Dataset, tuple[str, ...]]:
    """`sample_stats` with the worst figures as attributes, and a note if any of them is bad."""
    import arviz as az

    posterior = posterior[[name for name, array in posterior.data_vars.items() if array.size]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # short or single chains give NaN, which the note reports
        r_hat, ess = (_flat(measure(posterior)) for measure in (az.rhat, az.ess))
    divergences, highest, lowest = int(sample_stats["diverging"].sum()), r_hat.max(), ess.min()
    faults, remedies = [], []
    if divergences:
        faults.append(f"{divergences} of {sample_stats['diverging'].size:,} draws diverged")
        remedies.append("raise NUTS(target_accept=...)")
    if np.isnan(highest):
        faults.append("there are too few chains or draws for R-hat")
    elif highest > HIGHEST_R_HAT:
        faults.append(f"R-hat reaches {highest:.3f} (want at most {HIGHEST_R_HAT})")
    if lowest < LOWEST_ESS:
        faults.append(f"the bulk ESS falls to {lowest:.0f} (want at least {LOWEST_ESS})")
    if len(faults) > len(remedies):
        remedies.append("take more draws")
    sample_stats = sample_stats.assign_attrs(
        divergences=divergences, max_r_hat=float(highest), min_ess_bulk=float(lowest)
    )
    if not faults:
        return sample_stats, ()
    note = f"NUTS is not yet reliable: {'; '.join(faults)}. To mend it, {' and '.join(remedies)}."
    logging.getLogger("bayesdisc").warning(note)
    return sample_stats, (note,)


def _flat(figures: xr.Dataset) -> np.ndarray:
    return np.concatenate([array.values.ravel() for array in figures.data_vars.values()])
