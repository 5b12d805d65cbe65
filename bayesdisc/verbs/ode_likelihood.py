"""The likelihood of `estimate`, for a PyMC model of the user's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn

from bayesdisc.data.conditions import by_name, number
from bayesdisc.data.read import read_table
from bayesdisc.errors import InputError, whole_number
from bayesdisc.inverse.density import NOISE_WIDTH, USUAL_NOISE
from bayesdisc.inverse.experiment import Experiment, read_experiment
from bayesdisc.inverse.forward import MAX_STEPS, Forward, enough_steps
from bayesdisc.inverse.operation import LogLikelihood
from bayesdisc.inverse.priors import WIDTH, check_start, is_tensor, per_run
from bayesdisc.verbs.solving import RTOL


def ode_likelihood(
    name: str,
    data: Any,
    equations: Mapping[str, str],
    parameters: Mapping[str, Any],
    *,
    time: str | None = None,
    run: str | None = None,
    start: Mapping[str, Any] | None = None,
    observe: Mapping[str, str] | None = None,
    noise: Mapping[str, Any] | None = None,
    steps: int | None = None,
    solver_error: bool = True,
) -> Any:
    """Add the likelihood of the data, with gradients, to the PyMC model in context.

    The arguments are those of `estimate`, but each parameter, start and noise level is a number or
    a variable of the model. Starts and noise levels that are not given become the variables
    `{name}_start_{state}` and `{name}_noise_{column}`, with the vague priors of `estimate`.
    By default `steps` is chosen at the model's initial point.

    Returns:
        The `pymc.Potential` called `name`.
    """
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise InputError("Expected a PyMC model in context. Call this inside `with pm.Model():`.")
    parameters, start = by_name(parameters, "parameters"), by_name(start, "start")
    noise = by_name(noise, "noise")
    known = {column: level for column, level in noise.items() if not is_tensor(level)}
    table = read_table(data, time=time, run=run, noise=known)
    experiment = read_experiment(table, equations, parameters, by_name(observe, "observe"), start)
    check_start(experiment, start, {})
    scalars = [_scalar(parameters.pop(p.name), p.name) for p in experiment.dynamics.parameters]
    for state in parameters:
        raise InputError(f"Expected the start of {state!r} in `start`, not in `parameters`.")
    values = pt.concatenate([*scalars, _starts(name, experiment, start).ravel()])
    sd = _sd(name, experiment, noise)

    if steps is None:
        point = make_initial_point_fn(model=model, return_transformed=False)(0)
        at_point = values.eval(
            {rv: point[rv.name] for rv in model.free_RVs}, on_unused_input="ignore"
        )
        steps = enough_steps(experiment, at_point[:, None], RTOL)
    forward = Forward(experiment, whole_number(steps, "steps", 2, MAX_STEPS), solver_error)
    return pm.Potential(name, LogLikelihood(forward).make_node(values, sd).outputs[0])


def _scalar(value: Any, label: str) -> Any:
    """As a vector of length 1."""
    value = pt.as_tensor(value if is_tensor(value) else np.float64(number(value, label)))
    if value.ndim:
        raise InputError(f"Expected {label} to be a scalar, but it has {value.ndim} dimension(s).")
    return value[None]


def _starts(name: str, experiment: Experiment, start: dict[str, Any]) -> Any:
    """(runs, states)"""
    runs, columns = len(experiment.runs), []
    for state in experiment.dynamics.states:
        value = start.get(state.label)
        if value is None:
            guess, size = np.transpose([experiment.first_guess(state, r) for r in range(runs)])
            # PyMC jitters its first point by 1, so the free variable counts in small units.
            free = pm.Normal(f"{name}_shift_{state.label}", 0, 100 * WIDTH, shape=runs)
            value = pm.Deterministic(f"{name}_start_{state.label}", guess + free * size / 100)
        elif not is_tensor(value):
            value = per_run(value, state.label, runs)
        columns.append(pt.broadcast_to(value, (runs,)))
    return pt.stack(columns, axis=1)


def _sd(name: str, experiment: Experiment, noise: dict[str, Any]) -> Any:
    """(observations,)"""
    for column in set(noise) - set(experiment.measures):
        raise InputError(f"Expected `noise` for measured columns, but got it for {column!r}.")
    unknown, levels = np.isnan(experiment.known_sd), []
    for quantity, column in enumerate(experiment.measures):
        level = noise[column] if is_tensor(noise.get(column)) else 1.0
        if not is_tensor(level) and unknown[experiment.quantity == quantity].any():
            usual = np.log(USUAL_NOISE * experiment.spread[quantity])
            level = pm.LogNormal(
                f"{name}_noise_{column}", usual, NOISE_WIDTH, initval=np.exp(usual)
            )
        levels.append(_scalar(level, f"the noise of {column}"))
    estimated = pt.concatenate(levels)[experiment.quantity]
    return pt.where(unknown, estimated, np.nan_to_num(experiment.known_sd))
