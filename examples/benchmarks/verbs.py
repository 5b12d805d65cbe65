"""Every verb, through Python and the command line, small and large, beside a peer for its job.

"first" is the whole life of a new process that imports what it needs and makes one call. "later"
is the best of further calls. A peer does the nearest job that it can, mostly without error bars.
"""

import os
import pickle
import tempfile
import warnings
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import xarray as xr
from scipy.integrate import odeint
from timing import process_seconds, report, seconds

import bayesdisc as bd

# The Brusselator, on its way to a limit cycle.
EQUATIONS = {"x_t": "a + x^2*y - (b + 1)*x", "y_t": "b*x - x^2*y"}
RATES, START, GUESS = {"a": 1.0, "b": 2.6}, {"x": 3.0, "y": 0.5}, {"a": 1.1, "b": 2.4}
DURATION = 20.0


def noisy(values, share=0.02):
    return values + share * values.std() * np.random.default_rng(21).standard_normal(values.shape)


def table(samples):
    t = np.linspace(0, DURATION, samples)
    x, y = noisy(peers.brusselator(t, **START, **RATES)).T
    return pd.DataFrame({"t": t, "x": x, "y": y})


@cache
def fitted(samples, degree=3):
    return bd.discover(table(samples), bd.polynomials(degree), seed=0)


# A job takes a size, and returns our call and the peer's (or None). Both can be pickled.


def discover(samples):
    data = table(samples)
    ours = partial(bd.discover, data, bd.polynomials(3), seed=0)
    peer = partial(peers.sindy, data[["x", "y"]].values, data["t"][1])
    return ours, peer if find_spec("pysindy") else None


def discover_by_nuts(samples):
    return partial(discover(samples)[0], method=bd.NUTS()), None


def discover_field(side):
    """Two fronts of Burgers' equation that merge, by the Cole-Hopf transform."""
    t, x = np.linspace(0, 4, side)[:, None], np.linspace(-4, 6, side)
    modes = [np.exp(-5 * c * (x - c * t / 2 - at)) for c, at in ((0, 0), (1, 1), (2, -0.5))]
    u = noisy((modes[1] + 2 * modes[2]) / sum(modes))
    data = xr.Dataset({"u": (("t", "x"), u)}, {"t": t[:, 0], "x": x})
    peer = partial(peers.sindy_on_a_field, u, x, t[1, 0])
    return partial(bd.discover, data, seed=0), peer if find_spec("pysindy") else None


def discover_implicit(samples):
    t = np.linspace(0, 6, samples)
    x = odeint(lambda x, _: 0.4 - 1.2 * x / (0.5 + x), 3.0, t)[:, 0]
    return partial(bd.discover_implicit, {"t": t, "x": noisy(x, 0.005)}, seed=0), None


def regress(rows):
    design = np.random.default_rng(0).standard_normal((rows, 40))
    data = design, noisy(design[:, :4].sum(1))
    return partial(bd.regress, *data, seed=0), partial(peers.ard_regression, *data)


def model(samples):
    return partial(bd.model, table(samples), bd.polynomials(3)), None


def estimate(samples):
    data = table(samples)
    peer = partial(
        peers.least_squares, data["t"].values, data[["x", "y"]].values, [*GUESS.values()]
    )
    return partial(bd.estimate, data, EQUATIONS, GUESS, seed=0), peer


def solve(draws):
    t = np.linspace(0, DURATION, 200)
    ours = partial(bd.solve, EQUATIONS, START, t, parameters=RATES, draws=draws, seed=0)
    return ours, partial(peers.odeint_per_draw, t, draws, **START, **RATES)


def forecast(draws):
    t = np.linspace(DURATION, 2 * DURATION, 200)
    return partial(bd.forecast, fitted(500), t, draws=draws, seed=0), solve(draws)[1]


def compare(samples):
    results = {str(degree): bd.with_predictions(fitted(samples, degree)) for degree in (2, 3)}
    return partial(bd.compare, results), partial(peers.arviz_compare, results)


def reading(verb):
    return lambda samples: (partial(getattr(bd, verb), fitted(samples)), None)


SAMPLES = (500, 50_000)
JOBS = {  # the job, and its small and large size
    "discover": (discover, SAMPLES),
    "discover by NUTS": (discover_by_nuts, SAMPLES),
    "discover a field": (discover_field, (100, 1000)),
    "discover_implicit": (discover_implicit, SAMPLES),
    "regress": (regress, (500, 500_000)),
    "model": (model, SAMPLES),
    "estimate": (estimate, (50, 2000)),
    "solve": (solve, (100, 5000)),
    "forecast": (forecast, (100, 5000)),
    "compare": (compare, (200, 5000)),
    **{
        verb: (reading(verb), SAMPLES)
        for verb in ("with_predictions", "waic", "summary", "equations", "candidates", "plot_fit")
    },
}
COMMANDS = (
    "--help",
    "discover data.csv --degree 3",
    "discover data.csv --degree 3 --out a.nc",
    "discover data.csv --degree 3 --method nuts --draws 1000 --out b.nc",
    "forecast a.nc --until 40",
    "compare a.nc b.nc",
)


def first(call):
    code = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
    return process_seconds("-c", code, input=pickle.dumps(call), cwd=Path(__file__).parent)


def in_python(small: bool, out: Path) -> None:
    rows = []
    for name, (job, sizes) in JOBS.items():
        for size in sizes[:1] if small else sizes:
            (ours, peer), row = job(size), {"job": name, "size": size}
            for prefix, call in {"": ours, "peer ": peer}.items():
                if call is not None:
                    # The small size goes first, and leaves everything imported and compiled.
                    row[f"{prefix}later"] = seconds(call, warm=size != sizes[0])
                    row[f"{prefix}first"] = first(call) if size == sizes[0] else np.nan
            rows.append(row | {"peer": peer.func.__name__ if peer else ""})
    report(rows, "verbs", out)


def on_the_command_line(small: bool, out: Path) -> None:
    importing = seconds(partial(process_seconds, "-c", "import bayesdisc"))
    rows: list[dict[str, object]] = [{"bayesdisc ...": "(import)", "size": 0, "seconds": importing}]
    with tempfile.TemporaryDirectory() as folder:
        command = partial(process_seconds, "-m", "bayesdisc", cwd=folder)
        for samples in (500,) if small else (10_000, 500):
            table(samples).to_csv(Path(folder, "data.csv"), index=False)
            for words in COMMANDS:
                taken = seconds(partial(command, *words.split()), warm=samples > 500)
                rows.append({"bayesdisc ...": words, "size": samples, "seconds": taken})
        if not small:
            taken = command(*COMMANDS[1].split(), env=os.environ | {"NUMBA_CACHE_DIR": folder})
            words = f"{COMMANDS[1]} (compiling)"
            rows.append({"bayesdisc ...": words, "size": 500, "seconds": taken})
    report(rows, "commands", out)


def main(small: bool, out: Path) -> None:
    os.environ["MPLBACKEND"] = "agg"
    with warnings.catch_warnings(action="ignore"):
        in_python(small, out)
    on_the_command_line(small, out)


if __name__ == "__main__":
    main(small=False, out=Path())
