"""What the best model leaves unexplained, whichever form fitted it."""

import numpy as np
import pandas as pd

from bayesdisc.errors import InputError
from bayesdisc.results import stored
from bayesdisc.results.container import Result, group, group_names


def residual_table(result: Result) -> pd.DataFrame:
    """One row per observed value: `quantity`, `run`, `fitted`, `residual` and, if it has one, `t`.

    The state-space form adds `innovation`: each value's error given the earlier ones, in sds.
    """
    fit = stored.fit(result)
    if "observed_data" not in group_names(result) or not fit.keys() & {"fitted", "design"}:
        raise InputError(
            "Expected a result with observed values, but an implicit equation predicts none. "
            "Use plot_fit, or compare a forecast with the data."
        )
    observed = group(result, "observed_data")
    fitted = fit.get("fitted")
    if fitted is None:
        fitted = fit["design"] @ group(result, "estimates")["model_mean"].values[0, fit["used"]]
    columns = {name: observed[name].values for name in ("quantity", "run", "t") if name in observed}
    columns |= {"fitted": fitted, "residual": observed["y"].values - fitted}
    if "innovation" in fit:
        columns["innovation"] = fit["innovation"]
    return pd.DataFrame({"quantity": "", "run": np.zeros(len(fitted), int)} | columns)
