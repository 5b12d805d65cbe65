"""Add predictions to a result that was too large to come with them."""

import numpy as np

import bayesdisc
from bayesdisc.errors import InputError
from bayesdisc.forms.base import Form
from bayesdisc.forms.weak.shared import Rival, shared_rows
from bayesdisc.inference.rows import triangle
from bayesdisc.results import stored
from bayesdisc.results.build import observed_data
from bayesdisc.results.container import Result, group, group_names, settings, with_groups
from bayesdisc.results.predictions import prediction_groups
from bayesdisc.sampling import Seed, generator
from bayesdisc.verbs.regress import Given


def with_predictions(result: Result, *, seed: Seed = 0) -> Result:
    """The result with the groups `log_likelihood` and `posterior_predictive`."""
    saved, names = settings(result), group_names(result)
    if saved["kind"] == "implicit":
        raise InputError(
            "Expected a result that predicts observations, but an implicit equation predicts "
            "none. Compare a forecast with the data."
        )
    if "log_likelihood" in names:
        return with_groups(result, {})
    if saved["kind"] == "estimate":
        raise InputError("This estimate is too large to hold predictions. Give it fewer `draws`.")
    data = stored.data(result) if "measurements" in names else None
    weights, beta = stored.weights(result), group(result, "posterior")["beta"].values
    columns = np.flatnonzero(weights.any((0, 1)))
    form = _form(**saved["form"])
    predictor = form.predictor(data, stored.system(result), stored.fit(result), columns)
    observed, rng = group(result, "observed_data"), generator(seed)
    return with_groups(
        result, prediction_groups(predictor, observed, weights[..., columns], beta, rng)
    )


def comparable(results: dict[str, Result]) -> dict[str, Result]:
    """The results with predictions. Weak ones each have their own rows, so they get shared ones."""
    (first, leader), *_ = results.items()
    if settings(leader).get("form", {}).get("name") != "Weak":
        return {name: with_predictions(result) for name, result in results.items()}
    for name, result in results.items():
        if not group(result, "measurements").equals(group(leader, "measurements")):
            raise InputError(
                f"Expected results fitted to the same data, but {first!r} and {name!r} have "
                "different measurements. Fit both to the same values."
            )
    rivals = [_rival(result) for result in results.values()]
    rows, predictors = shared_rows(stored.data(leader), rivals)
    observed, scored = observed_data(rows), {}
    for (name, result), rival, predictor in zip(results.items(), rivals, predictors, strict=True):
        weights = stored.weights(result)[..., rival.columns]
        # A result's own β belongs to its own rows, so take the one that suits these.
        factor = triangle(np.column_stack([predictor.design, observed["y"] - predictor.offset]))
        squares = np.square(weights @ factor[:, :-1].T - factor[:, -1]).sum(axis=-1).mean()
        beta = np.full((*weights.shape[:2], 1), observed["y"].size / squares)
        groups = prediction_groups(predictor, observed, weights, beta, generator(0))
        scored[name] = with_groups(result, groups | {"observed_data": observed})
    return scored


def _rival(result: Result) -> Rival:
    fit, best = stored.fit(result), group(result, "estimates")["model_mean"].values[0]
    excess = dict(zip(fit["variable"].tolist(), fit["noise_excess"].tolist(), strict=True))
    return Rival(stored.system(result), fit["used"], best[fit["used"]], excess)


def _form(name: str, options: dict[str, object]) -> Form:
    if name == "Given":
        return Given()
    if name not in ("Pointwise", "StateSpace", "Weak"):
        raise InputError(f"Expected a result of one of bayesdisc's own forms, but got {name!r}.")
    form: Form = getattr(bayesdisc, name)(**options)
    return form
