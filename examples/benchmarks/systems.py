"""Textbook systems with known equations, and the ways in which instruments spoil them."""

import itertools
import zlib
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

Truth = dict[str, dict[str, float]]
SAMPLES = 400  # per run

# name: (one dict of weights per state x, y, z; two starts; duration)
SYSTEMS = {
    "cooling": ([{"1": 6.0, "x": -0.3}], [[90], [4]], 12),
    "logistic": ([{"x": 0.9, "x^2": -0.03}], [[1], [45]], 9),
    "bistable": ([{"x": 1.2, "x^3": -0.8}], [[0.05], [-2.5]], 6),
    "dimerisation": ([{"x^2": -0.6}], [[4], [1.5]], 5),
    "Allee": ([{"x": -0.5, "x^2": 0.6, "x^3": -0.1}], [[1.3], [0.9]], 10),
    "spring": ([{"y": 1}, {"x": -6.0, "y": -0.3}], [[1, 0], [0, 1.5]], 12),
    "cubic spiral": ([{"x^3": -0.1, "y^3": 2}, {"x^3": -2, "y^3": -0.1}], [[1.5, 0], [0, 1]], 10),
    "Van der Pol": ([{"y": 1}, {"x": -1, "y": 1.5, "x^2*y": -1.5}], [[0.2, 0], [3, 1]], 16),
    "Rayleigh": ([{"y": 1}, {"x": -2, "y": 0.8, "y^3": -0.5}], [[0.1, 0], [2.5, 0]], 15),
    "Duffing": ([{"y": 1}, {"x": 1, "y": -0.2, "x^3": -1}], [[2, 0], [-0.3, 1]], 18),
    "predation": ([{"x": 0.7, "x*y": -0.05}, {"y": -0.9, "x*y": 0.02}], [[80, 6], [30, 20]], 20),
    "competition": (
        [{"x": 1, "x^2": -0.5, "x*y": -0.3}, {"y": 0.8, "y^2": -0.4, "x*y": -0.2}],
        [[0.05, 3], [3, 0.05]],
        12,
    ),
    "epidemic": ([{"x*y": -0.8}, {"x*y": 0.8, "y": -0.25}], [[0.98, 0.02], [0.6, 0.1]], 30),
    "Brusselator": (
        [{"1": 1, "x": -3.6, "x^2*y": 1}, {"x": 2.6, "x^2*y": -1}],
        [[1, 1], [2.5, 3]],
        16,
    ),
    "neuron": (
        [{"1": 0.5, "x": 1, "y": -1, "x^3": -1 / 3}, {"1": 0.14, "x": 0.2, "y": -0.16}],
        [[-2.5, 1.5], [1, -1]],
        40,
    ),
    "decay chain": (
        [{"x": -0.9}, {"x": 0.9, "y": -0.35}, {"y": 0.35, "z": -0.1}],
        [[10, 0, 0], [3, 6, 8]],
        14,
    ),
    "Lorenz": (
        [{"x": -10, "y": 10}, {"x": 28, "y": -1, "x*z": -1}, {"z": -8 / 3, "x*y": 1}],
        [[-5, 3, 22], [9, 12, 30]],
        4,
    ),
    "Rössler": (
        [{"y": -1, "z": -1}, {"x": 1, "y": 0.4}, {"1": 2, "z": -4, "x*z": 1}],
        [[1, -3, 0.5], [-2, 0, 3]],
        22,
    ),
    "Sprott B": ([{"y*z": 1}, {"x": 1, "y": -1}, {"1": 1, "x*y": -1}], [[1, 0, 1], [-1, 2, 0]], 20),
    "dynamo": (
        [{"x": -1, "y*z": 1}, {"x": -3, "y": -1, "x*z": 1}, {"1": 1, "x*y": -1}],
        [[2, 0, 4], [-1, 1, 2]],
        16,
    ),
    "jerk": (
        [{"y": 1}, {"z": 1}, {"x": -1, "y": -1.1, "z": -0.5, "x^2": 1}],
        [[0.3, 0, 0], [-0.2, 0.3, 0.1]],
        30,
    ),
    "rigid body": (
        [{"y*z": -0.5}, {"x*z": 1.0}, {"x*y": -0.4}],
        [[1, 1.5, 0.3], [0.4, 1, 1.2]],
        18,
    ),
}
WHITE = [("white", level) for level in (0.01, 0.05, 0.1, 0.2)]
ROUGH = [(kind, 0.05) for kind in ("correlated", "proportional", "outliers", "gaps", "kicked")]
ROUGH += [("rounded", 0.02), ("coarse", 0.01), ("heavy-tailed", 0.05), ("skewed", 0.05)]


class Case(NamedTuple):
    name: str
    group: str
    data: list[pd.DataFrame]
    library: list[str]
    truth: Truth


def monomials(names: str, degree: int) -> dict[str, list[int]]:
    """Each label, with its power of each name."""
    found = {}
    for size in range(degree + 1):
        for factors in itertools.combinations_with_replacement(names, size):
            powers = [factors.count(name) for name in names]
            parts = [n if p == 1 else f"{n}^{p}" for n, p in zip(names, powers, strict=True) if p]
            found["*".join(parts) or "1"] = powers
    return found


@cache
def _rates(name: str):
    equations = SYSTEMS[name][0]
    terms = monomials("xyz"[: len(equations)], 3)
    weights = np.array([[equation.get(term, 0.0) for term in terms] for equation in equations])
    powers = np.array(list(terms.values()))
    return lambda state: weights @ np.prod(state**powers, axis=1)


@cache
def exact(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The times, and the paths (runs, samples, states)."""
    _, starts, duration = SYSTEMS[name]
    t, rates = np.linspace(0, duration, SAMPLES), _rates(name)
    solved = (
        solve_ivp(lambda _, x: rates(x), t[[0, -1]], x, "DOP853", t, rtol=1e-11, atol=1e-13)
        for x in starts
    )
    return t, np.array([solution.y.T for solution in solved])


def runge_kutta(rates, u: np.ndarray, h: float) -> np.ndarray:
    """One step of the classical rule."""
    k1 = rates(u)
    k2 = rates(u + h / 2 * k1)
    k3 = rates(u + h / 2 * k2)
    return u + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(u + h * k3))


def _kicked(name: str, start: np.ndarray, kicks: np.ndarray, h: float) -> np.ndarray:
    rates, path = _rates(name), [start]
    for kick in kicks[1:]:
        path.append(runge_kutta(rates, path[-1], h) + kick)
    return np.array(path)


def case(name: str, kind: str, level: float, seed: int) -> Case | None:
    """Noise is a share of each state's sd. None if a kick throws the system out of its basin."""
    group = f"{kind} {level:.0%}"
    rng = np.random.default_rng([seed, zlib.crc32(f"{name} {group}".encode())])
    t, paths = exact(name)
    sd, noise = level * paths.std((0, 1)), rng.standard_normal(paths.shape)
    if kind == "kicked":
        kicks, limit = 0.1 * sd * rng.standard_normal(paths.shape), 5 * np.abs(paths).max()
        with np.errstate(all="ignore"):
            paths = np.array(
                [_kicked(name, p[0], k, t[1]) for p, k in zip(paths, kicks, strict=True)]
            )
        if not np.abs(paths).max() < limit:
            return None
    if kind == "correlated":
        noise[:, 1:] *= np.sqrt(1 - 0.7**2)
        noise = lfilter([1], [1, -0.7], noise, axis=1)
    if kind == "outliers":
        noise *= np.where(rng.random(paths.shape) < 0.03, 15, 1)
    if kind == "heavy-tailed":
        noise = rng.standard_t(2, paths.shape)
    if kind == "skewed":
        noise = rng.exponential(size=paths.shape) - 1
    if kind == "gaps":
        noise[rng.random(paths.shape) < 0.35] = np.nan
    values = paths * (1 + level * noise) if kind == "proportional" else paths + sd * noise
    if kind == "rounded":
        values = np.round(values / (5 * sd)) * (5 * sd)
    names, keep = "xyz"[: len(sd)], slice(None, None, 8 if kind == "coarse" else 1)
    runs = [pd.DataFrame({"t": t, **dict(zip(names, run.T, strict=True))})[keep] for run in values]
    truth = {f"{n}_t": weights for n, weights in zip(names, SYSTEMS[name][0], strict=True)}
    return Case(name, group, runs, list(monomials(names, 3)), truth)


def cases(settings: list[tuple[str, float]], seed: int) -> Iterator[Case]:
    made = (case(name, *setting, seed) for name in SYSTEMS for setting in settings)
    return (found for found in made if found is not None)
