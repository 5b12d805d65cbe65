"""Example (a) of Zhang and Lin: exact states of a damped oscillator, and noisy derivatives."""

import numpy as np
import pandas as pd

TRUTH = {"x_t: x": -0.5, "x_t: y": 2.0, "y_t: x": -2.0, "y_t: y": -0.5}


def oscillator(sd=0.1, seed=0, samples=200):
    t = np.linspace(0, 10, samples)
    x, y = 2 * np.exp(-t / 2) * np.array([np.cos(2 * t), -np.sin(2 * t)])
    slopes = [-0.5 * x + 2 * y, -2 * x - 0.5 * y]
    x_t, y_t = slopes + sd * np.random.default_rng(seed).standard_normal((2, samples))
    return pd.DataFrame({"t": t, "x": x, "y": y, "x_t": x_t, "y_t": y_t})


def noisy_states(sd=0.03, seed=0, samples=200):
    """The same motion as it would be measured: no derivatives, and noise on the states."""
    data = oscillator(samples=samples)[["t", "x", "y"]]
    data[["x", "y"]] += sd * np.random.default_rng(seed).standard_normal((samples, 2))
    return data


def selected(table):
    """The labels of the selected terms in a `summary`."""
    return {f"{row.equation}: {row.term}" for row in table[table["selected"]].itertuples()}
