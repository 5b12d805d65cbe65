"""Simulate predator_prey.csv, find its equations, and draw the tutorial's figures.

python examples/predator_prey.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import bayesdisc as bd


def rates(_, state):
    prey, predator = state
    return 0.8 * prey - 0.04 * prey * predator, -0.6 * predator + 0.01 * prey * predator


def survey():
    """Two populations, counted four times a year, with errors of 6 prey and 1.5 predators."""
    year = np.arange(0, 25.25, 0.25)
    truth = solve_ivp(rates, (0, year[-1]), [120, 12], t_eval=year, rtol=1e-10, atol=1e-10).y
    errors = [[6], [1.5]] * np.random.default_rng(0).standard_normal(truth.shape)
    prey, predator = (truth + errors).round(1)
    return pd.DataFrame({"year": year, "prey": prey, "predator": predator})


def main(small: bool, out: Path):
    survey().to_csv(out / "predator_prey.csv", index=False)
    result = bd.discover(out / "predator_prey.csv", seed=0)
    print(bd.equations(result))
    future = bd.forecast(result, np.linspace(25, 50, 201), draws=100 if small else 1000, seed=0)
    figures = {
        "fit": bd.plot_fit(result),
        "weights": bd.plot_weights(result),
        "residuals": bd.plot_residuals(result),
        "forecast": bd.plot_forecast(future, result),
    }
    for name, figure in figures.items():
        figure.savefig(out / f"predator_prey_{name}.png", dpi=30 if small else 90)


if __name__ == "__main__":
    main(small=False, out=Path(sys.argv[1] if len(sys.argv) > 1 else "."))
