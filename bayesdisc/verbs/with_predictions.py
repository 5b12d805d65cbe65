"""Add predictions to a result that was too large to come with them."""

import numpy as np

import bayesdisc
from bayesdisc.errors import InputError
from bayesdisc.forms.base import Form
from bayesdisc.results import stored
from bayesdisc.results.container import Result, group, group_names, settings, with_groups
from bayesdisc.results.predictions import prediction_groups
from bayesdisc.sampling import Seed, generator
from bayesdisc.verbs.regress import Given


def with_predictions(result: Result, *, seed: Seed = 0) -> Result:
    """The result with the groups `log_likelihood` and `posterior_predictive`."""
    saved, names = settings(result), group_names(result)
    if "log_likelihood" in names:
        return with_groups(result, {})
    data = stored.data(result) if "measurements" in names else None
    weights, beta = stored.weights(result), group(result, "posterior")["beta"].values
    columns = np.flatnonzero(weights.any((0, 1)))
    form = _form(**saved["form"])
    predictor = form.predictor(data, stored.system(result), stored.fit(result), columns)
    observed, rng = group(result, "observed_data"), generator(seed)
    return with_groups(
        result, prediction_groups(predictor, observed, weights[..., columns], beta, rng)
    )


def _form(name: str, options: dict[str, object]) -> Form:
    if name == "Given":
        return Given()
    if name not in ("Pointwise", "StateSpace", "Weak"):
        raise InputError(f"Expected a result of one of bayesdisc's own forms, but got {name!r}.")
    form: Form = getattr(bayesdisc, name)(**options)
    return form
