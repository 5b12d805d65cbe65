"""How the time and memory of `discover` grow with samples, states and runs.

Each case runs in a process of its own, so that its peak memory is its own.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from systems import runge_kutta
from timing import report

import bayesdisc as bd


def lorenz(u):
    x, y, z = u
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def lorenz96(u):
    return (np.roll(u, -1, 0) - np.roll(u, 2, 0)) * np.roll(u, 1, 0) - u + 8


def simulate(rates, start, samples):
    """Classical Runge-Kutta, sampled every 0.01 after a run-in: (samples, *start.shape)."""
    path, u, h = np.empty((samples, *start.shape)), start, 0.005
    for n in range(-1500, samples):
        for _ in range(2):
            u = runge_kutta(rates, u, h)
        path[max(n, 0)] = u
    return path


def problem(states: int, samples: int, runs: int) -> tuple[pd.DataFrame, int]:
    """Data with 5% noise, and the number of true terms."""
    rng = np.random.default_rng(5)
    start = 8 * rng.standard_normal((states, runs)).squeeze()
    path = simulate(lorenz if states == 3 else lorenz96, start, samples // runs)
    values = path.reshape(-1, states, runs).transpose(2, 0, 1).reshape(-1, states)
    values += 0.05 * values.std(0) * rng.standard_normal(values.shape)
    run, step = np.divmod(np.arange(samples), samples // runs)
    frame = pd.DataFrame(values).add_prefix("u").assign(t=0.01 * step, run=run)
    return frame, 7 if states == 3 else 4 * states


def measure(states: int, samples: int, runs: int) -> dict:
    bd.discover(problem(3, 700, 1)[0], bd.polynomials(2))  # loads the compiled code
    data, true_terms = problem(states, samples, runs)
    began = time.perf_counter()
    selected = bd.summary(bd.discover(data, bd.polynomials(2), seed=0))["selected"]
    return {
        "candidates": len(selected),
        "terms found": int(selected.sum()),
        "true terms": true_terms,
        "seconds": time.perf_counter() - began,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main(small: bool, out: Path) -> None:
    sizes = [(3, 10**5, 1), (3, 10**6, 1), (3, 20_000, 1), (3, 20_000, 1000), (20, 2000, 1)]
    rows = []
    for size in [(3, 1000, 10)] if small else sizes:
        command = [sys.executable, __file__, *map(str, size)]
        found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        rows.append(dict(zip(("states", "samples", "runs"), size, strict=True)) | found)
    report(rows, "scaling", out)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        print(json.dumps(measure(*map(int, sys.argv[1:]))))
    else:
        main(False, Path())
