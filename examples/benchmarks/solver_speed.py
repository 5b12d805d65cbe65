"""1,000 draws of Lorenz63, of 5,000 steps and 200 output times, beside two other solvers.

All run on one processor, after compilation. probdiffeq and rodeo are optional.
"""

import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from solver_calibration import PROBLEMS
from systems import runge_kutta
from timing import report, seconds

import bayesdisc as bd

LORENZ = PROBLEMS["Lorenz63"]
START = np.array(list(LORENZ.start.values()), float)
STRIDE = 25  # steps per output


def ours(draws, steps):
    t = np.linspace(0, LORENZ.end, steps // STRIDE + 1)
    return lambda: bd.solve(
        LORENZ.equations, LORENZ.start, t, steps=steps, draws=draws, threads=1, seed=0
    )


def numpy_rk4(draws, steps):
    """As many paths, with no uncertainty."""
    h = LORENZ.end / steps

    def slope(u):
        return np.array(LORENZ.slope(0, u))

    def call():
        u, kept = START[:, None] * np.ones(draws), []
        for step in range(steps):
            u = runge_kutta(slope, u, h)
            kept += [u] * (step % STRIDE == 0)
        return kept

    return call


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def probdiffeq(draws, steps):
    """Its fastest setting: one isotropic Gaussian posterior, from which all the draws come."""
    jax, jnp = _jax()
    from probdiffeq import ivpsolve
    from probdiffeq import probdiffeq as pdq

    ode = pdq.ode(lambda u, /, *, t: jnp.stack(LORENZ.slope(t, u)))
    model = pdq.state_space_model_isotropic()
    solver = pdq.solver_mle(
        constraint=model.constraint_ode_ts0(ode), strategy=pdq.strategy_smoother_fixedinterval()
    )

    @jax.jit
    def sample(key, start):
        taylor, _ = pdq.jetexpand_ode_padded_scan(num=2)(ode, (start,), t=0.0)
        grid = jnp.linspace(0, LORENZ.end, steps + 1)
        solved = ivpsolve.solve_fixed_grid(solver=solver)(
            model.prior_wiener_integrated(taylor), grid=grid
        )
        return solved.solution_full.sample(key, shape=(draws,))[0][:, ::STRIDE]

    return lambda: sample(jax.random.key(0), START).block_until_ready()


def rodeo(draws, steps):
    """The same method as ours, at a given scale."""
    jax, jnp = _jax()
    import rodeo

    def slope(state, t):
        return jnp.stack(LORENZ.slope(t, state[:, 0]))[:, None]

    def interrogate(**arguments):
        return rodeo.interrogate.interrogate_chkrebtii(**arguments | {"kalman_type": "standard"})

    weight, padded = rodeo.utils.first_order_pad(slope, 3, 3)
    prior = rodeo.prior.ibm_init(LORENZ.end / steps, 3, jnp.full(3, 100.0))
    first = padded(jnp.array(START), 0.0)

    def one(key):
        path = rodeo.solve_sim(key, slope, weight, first, 0, LORENZ.end, steps, interrogate, prior)
        return path[::STRIDE, :, 0]

    sample = jax.jit(jax.vmap(one))
    return lambda: sample(jax.random.split(jax.random.PRNGKey(0), draws)).block_until_ready()


def main(small: bool, out: Path) -> None:
    peers = [peer for peer in (probdiffeq, rodeo) if find_spec(peer.__name__) and not small]
    if peers and hasattr(os, "sched_setaffinity"):  # JAX has no setting for its threads
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with warnings.catch_warnings(action="ignore", category=bd.SolverWarning):  # it is chaotic
        size = (100, 2000) if small else (1000, 5000)
        taken = {
            f.__name__: seconds(f(*size), 0.01 if small else 2) for f in [ours, numpy_rk4, *peers]
        }
    rows = [{"solver": n, "seconds": s, "times ours": s / taken["ours"]} for n, s in taken.items()]
    report(rows, "solver_speed", out)


if __name__ == "__main__":
    main(small=False, out=Path())
