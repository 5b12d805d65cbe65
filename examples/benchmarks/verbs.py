"""Every verb, through Python and the command line, small and large, beside a peer for its job.

Each job runs in new processes. "first" is its first call in one, with whatever that call imports
and loads, and "later" the best of further calls. "compiling" is "first" with an empty numba
cache, as after installation. A peer does the nearest job that it can, mostly without error bars.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.integrate import odeint
from timing import process_seconds, report, seconds

import bayesdisc as bd

# The Brusselator, on its way to a limit cycle.
EQUATIONS = {"x_t": "a + x^2*y - (b + 1)*x", "y_t": "b*x - x^2*y"}
RATES, START, GUESS = {"a": 1.0, "b": 2.6}, {"x": 3.0, "y": 0.5}, {"a": 1.1, "b": 2.4}
DURATION = 20.0


def path(t, x, y, a, b):
    def slope(u, _):
        return a + u[0] ** 2 * u[1] - (b + 1) * u[0], b * u[0] - u[0] ** 2 * u[1]

    return odeint(slope, (x, y), t)


def noisy(values, share=0.02):
    return values + share * values.std() * np.random.default_rng(21).standard_normal(values.shape)


def table(samples):
    t = np.linspace(0, DURATION, samples)
    x, y = noisy(path(t, **START, **RATES)).T
    return pd.DataFrame({"t": t, "x": x, "y": y})


def fitted(samples, degree=3):
    return bd.discover(table(samples), bd.polynomials(degree), seed=0)


# A job takes a size, and returns our call and the peer's (or None).


def discover(samples, method=None):
    data = table(samples)

    def peer():
        import pysindy as ps

        model = ps.SINDy(feature_library=ps.PolynomialLibrary(3))
        return model.fit(data[["x", "y"]].values, t=DURATION / (samples - 1))

    ours = partial(bd.discover, data, bd.polynomials(3), method=method, seed=0)
    return ours, peer if find_spec("pysindy") else None


def discover_by_nuts(samples):
    return discover(samples, bd.NUTS())[0], None


def discover_field(side):
    """Two fronts of Burgers' equation that merge, by the Cole-Hopf transform."""
    t, x = np.linspace(0, 4, side)[:, None], np.linspace(-4, 6, side)
    modes = [np.exp(-5 * c * (x - c * t / 2 - at)) for c, at in ((0, 0), (1, 1), (2, -0.5))]
    u = noisy((modes[1] + 2 * modes[2]) / sum(modes))
    data = xr.Dataset({"u": (("t", "x"), u)}, {"t": t[:, 0], "x": x})

    def peer():
        import pysindy as ps

        terms = ps.PolynomialLibrary(2, include_bias=False)
        library = ps.PDELibrary(function_library=terms, derivative_order=3, spatial_grid=x)
        return ps.SINDy(feature_library=library).fit(u.T[..., None], t=t[1, 0])

    return lambda: bd.discover(data, seed=0), peer if find_spec("pysindy") else None


def discover_implicit(samples):
    t = np.linspace(0, 6, samples)
    x = odeint(lambda x, _: 0.4 - 1.2 * x / (0.5 + x), 3.0, t)[:, 0]
    return lambda: bd.discover_implicit({"t": t, "x": noisy(x, 0.005)}, seed=0), None


def regress(rows):
    design = np.random.default_rng(0).standard_normal((rows, 40))
    target = noisy(design[:, :4].sum(1))

    def peer():
        from sklearn.linear_model import ARDRegression

        return ARDRegression(fit_intercept=False).fit(design, target)

    return lambda: bd.regress(design, target, seed=0), peer


def model(samples):
    return partial(bd.model, table(samples), bd.polynomials(3)), None


def estimate(samples):
    data = table(samples)

    def peer():
        from scipy.optimize import least_squares

        def residuals(unknown):
            return (path(data["t"].values, *unknown) - data[["x", "y"]].values).ravel()

        return least_squares(residuals, [data["x"][0], data["y"][0], *GUESS.values()])

    return lambda: bd.estimate(data, EQUATIONS, GUESS, seed=0), peer


def solve(draws):
    t = np.linspace(0, DURATION, 200)
    ours = partial(bd.solve, EQUATIONS, START, t, parameters=RATES, draws=draws, seed=0)
    return ours, lambda: [path(t, **START, **RATES) for _ in range(draws)]


def forecast(draws):
    t = np.linspace(DURATION, 2 * DURATION, 200)
    return partial(bd.forecast, fitted(500), t, draws=draws, seed=0), solve(draws)[1]


def compare(samples):
    results = {str(degree): bd.with_predictions(fitted(samples, degree)) for degree in (2, 3)}

    def peer():
        import arviz as az

        return az.compare(results)

    return lambda: bd.compare(results), peer


def reading(verb):
    return lambda samples: (partial(getattr(bd, verb), fitted(samples)), None)


SAMPLES = (500, 50_000)
JOBS = {  # the job, its small and large size, and its peer
    "discover": (discover, SAMPLES, "PySINDy"),
    "discover by NUTS": (discover_by_nuts, SAMPLES, None),
    "discover a field": (discover_field, (100, 1000), "PySINDy"),
    "discover_implicit": (discover_implicit, SAMPLES, None),
    "regress": (regress, (500, 500_000), "ARDRegression"),
    "model": (model, SAMPLES, None),
    "estimate": (estimate, (50, 2000), "least_squares"),
    "solve": (solve, (100, 5000), "odeint per draw"),
    "forecast": (forecast, (100, 5000), "odeint per draw"),
    "compare": (compare, (200, 5000), "az.compare"),
    **{
        verb: (reading(verb), SAMPLES, None)
        for verb in ("with_predictions", "waic", "summary", "equations", "candidates", "plot_fit")
    },
}
# The jobs whose preparation compiles nothing for them.
COMPILED = ("discover", "discover a field", "discover_implicit", "regress", "estimate", "solve")


def time_here(name: str, size: str, side: str, again: str) -> None:
    """Print the seconds of the first and of later calls; `side` is 0 for ours, 1 for the peer's."""
    warnings.simplefilter("ignore")
    call, times = JOBS[name][0](int(size))[int(side)], [np.nan, np.nan]
    if call is not None:
        began = time.perf_counter()
        call()
        times = [time.perf_counter() - began, seconds(call, warm=True) if again else np.nan]
    print(json.dumps(times))


def time_apart(name: str, size: int, side: int = 0, again: bool = True, **variables: str):
    command = [sys.executable, __file__, name, str(size), str(side), "again" * again]
    environment = os.environ | {"MPLBACKEND": "agg", **variables}
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
    return json.loads(done.stdout.splitlines()[-1])


def compiling(name: str, size: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return time_apart(name, size, again=False, NUMBA_CACHE_DIR=cache)[0]


def in_python(small: bool, out: Path) -> None:
    rows = []
    for name, (_, sizes, peer) in JOBS.items():
        time_apart(name, sizes[0], again=False)  # fills the cache
        for size in sizes[:1] if small else sizes:
            cold = not small and name in COMPILED and size == sizes[0]
            row = {
                "job": name,
                "size": size,
                "compiling": compiling(name, size) if cold else np.nan,
            }
            row["first"], row["later"] = time_apart(name, size)
            if peer:
                row["peer"] = peer
                row["peer first"], row["peer later"] = time_apart(name, size, side=1)
            rows.append(row)
    report(rows, "verbs", out)


COMMANDS = (
    "--help",
    "discover data.csv --degree 3 --out a.nc",
    "discover data.csv --degree 3 --method nuts --draws 1000 --out b.nc",
    "forecast a.nc --until 40",
    "compare a.nc b.nc",
)


def on_the_command_line(small: bool, out: Path) -> None:
    rows: list[dict[str, object]] = []
    for samples in (500,) if small else (500, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            table(samples).to_csv(Path(folder, "data.csv"), index=False)
            for command in COMMANDS:
                call = partial(process_seconds, "-m", "bayesdisc", *command.split(), cwd=folder)
                rows.append({"bayesdisc ...": command, "size": samples, "seconds": seconds(call)})
    importing = seconds(partial(process_seconds, "-c", "import bayesdisc"))
    rows.append({"bayesdisc ...": "(import bayesdisc)", "size": 0, "seconds": importing})
    report(rows, "commands", out)


def main(small: bool, out: Path) -> None:
    in_python(small, out)
    on_the_command_line(small, out)


if __name__ == "__main__":
    time_here(*sys.argv[1:]) if sys.argv[1:] else main(small=False, out=Path())
