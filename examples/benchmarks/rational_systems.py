"""Rational laws from biology and chemistry, written as implicit equations."""

import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp

SAMPLES = 400  # per run


class Rational(NamedTuple):
    laws: list[dict[str, float]]  # 0 = Σ weight term, for x and then for y
    starts: list[list[float]]
    duration: float


RATIONAL = {
    "Michaelis-Menten": Rational(
        [{"x_t": 0.3, "x*x_t": 1, "1": -0.18, "x": 0.9}], [[2], [1], [0.02]], 5
    ),
    "Hill activation": Rational(
        [{"x_t": 1, "x^2*x_t": 1, "x": 0.8, "x^2": -2, "x^3": 0.8}], [[0.4], [0.7], [4]], 12
    ),
    "Hill repression": Rational(
        [{"x_t": 1, "x^2*x_t": 1, "1": -2, "x": 0.5, "x^3": 0.5}], [[0], [2.5], [5]], 6
    ),
    "Holling harvest": Rational(
        [{"x_t": 1, "x*x_t": 1, "x": -0.2, "x^2": -0.75, "x^3": 0.25}], [[0.05], [1], [7]], 20
    ),
    "Haldane": Rational([{"x_t": 0.5, "x*x_t": 1, "x^2*x_t": 0.5, "x": 2}], [[5], [2.5], [1]], 8),
    "Smith growth": Rational(
        [{"x_t": 0.5, "x*x_t": 1, "x": -1, "x^2": 1}], [[0.02], [0.3], [3]], 8
    ),
    "Rosenzweig-MacArthur": Rational(
        [
            {"x_t": 1, "x*x_t": 1, "x": -1, "x^2": -0.75, "x^3": 0.25, "x*y": 1},
            {"y_t": 1, "x*y_t": 1, "y": 0.5, "x*y": -0.5},
        ],
        [[3, 1], [1, 0.5], [0.5, 2.5]],
        30,
    ),
    "toggle switch": Rational(
        [
            {"x_t": 1, "y^2*x_t": 1, "1": -4, "x": 1, "x*y^2": 1},
            {"y_t": 1, "x^2*y_t": 1, "1": -3, "y": 1, "x^2*y": 1},
        ],
        [[0, 0.1], [4, 5], [1, 3]],
        8,
    ),
    "Monod chemostat": Rational(
        [
            {"x_t": 0.5, "y*x_t": 1, "x": 0.15, "x*y": -0.7},
            {"y_t": 0.5, "y*y_t": 1, "1": -0.45, "y": -0.75, "y^2": 0.3, "x*y": 2},
        ],
        [[0.1, 3], [1.5, 4], [0.5, 0]],
        15,
    ),
    "Lengyel-Epstein": Rational(
        [
            {"x_t": 1, "x^2*x_t": 1, "1": -10, "x": 1, "x^2": -10, "x^3": 1, "x*y": 4},
            {"y_t": 1, "x^2*y_t": 1, "x": -2, "x^3": -2, "x*y": 2},
        ],
        [[1, 1], [4, 8], [0.2, 6]],
        10,
    ),
}


@cache
def system_named(name: str) -> Rational:
    """One of RATIONAL, or "random 0", "random 1", ...: a mechanism with random parts and rates."""
    if name in RATIONAL:
        return RATIONAL[name]
    rng, (x, y) = np.random.default_rng(zlib.crc32(name.encode())), sympy.symbols("x y")

    def rate(low=0.3, high=3.0):
        return sympy.Rational(int(100 * low * (high / low) ** rng.random()), 100)

    def rising(v):
        shapes = [v / (rate() + v), v**2 / (rate() + v**2), v / (rate() + v + v**2 / rate(1, 5))]
        return rate() * rng.choice(shapes, p=[0.5, 0.3, 0.2])

    def regulated(v):
        return rng.choice([rising(v), rate() / (rate() + v), rate() / (rate() + v**2)])

    uptake, logistic, loss = rising(x), rate(0.5, 1.5) * x * (1 - x / rate(3, 8)), rate(0.2, 1)
    mechanisms = [
        [regulated(x) - loss * x],
        [rate(0.1, 1) - uptake],
        [logistic - uptake / 3],
        [logistic / (rate() + x)],
        [regulated(y) - loss * x, regulated(x) - rate(0.2, 1) * y],
        [logistic - uptake * y, rate(0.5, 1) * uptake * y - loss * y / 2],
        [-uptake, uptake - loss * y],
        [rate(0.3, 1) - uptake * y, uptake * y - loss * y],
    ]
    laws = []
    for state, flow in zip((x, y), mechanisms[rng.integers(len(mechanisms))], strict=False):
        above, below = sympy.fraction(sympy.cancel(flow))
        relation = sympy.expand(below * sympy.Symbol(f"{state}_t") - above).as_coefficients_dict()
        laws.append({_label(term): float(weight) for term, weight in relation.items()})
    starts = [rng.permutation(rng.uniform([0.05, 0.8, 3], [0.4, 2.5, 7])) for _ in laws]
    return Rational(laws, np.transpose(starts).tolist(), rng.uniform(6, 20))


def _label(term: sympy.Expr) -> str:
    factors = sorted(term.as_ordered_factors(), key=lambda factor: "_" in str(factor))
    return "*".join(map(str, factors)).replace("**", "^")


def powers(term: str) -> dict[str, int]:
    """{"x": 2, "x_t": 1} for "x^2*x_t"."""
    factors = (factor.partition("^") for factor in term.split("*") if factor != "1")
    return {name: int(exponent or 1) for name, _, exponent in factors}


@cache
def _paths(name: str, samples: int) -> tuple[np.ndarray, np.ndarray]:
    system = system_named(name)
    laws = [[(powers(term), weight) for term, weight in law.items()] for law in system.laws]

    def rates(_, state):
        values = {"x": state[0], "y": state[-1], "x_t": 1.0, "y_t": 1.0}
        sides = np.zeros((2, len(laws)))  # without the derivative, and its coefficient
        for i, law in enumerate(laws):
            for factors, weight in law:
                side = any("_" in factor for factor in factors)
                sides[int(side), i] += weight * np.prod(
                    [values[v] ** n for v, n in factors.items()]
                )
        return -sides[0] / sides[1]

    t = np.linspace(0, system.duration, samples)
    options = {"t_eval": t, "rtol": 1e-10, "atol": 1e-12, "method": "DOP853"}
    return t, np.array([solve_ivp(rates, t[[0, -1]], u, **options).y for u in system.starts])


def measure(name: str, noise: float, seed: int, samples: int = SAMPLES) -> list[pd.DataFrame]:
    """Three runs, with noise whose sd is this share of each state's."""
    t, paths = _paths(name, samples)
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    noisy = paths + noise * paths.std((0, 2))[:, None] * rng.standard_normal(paths.shape)
    return [pd.DataFrame({"t": t, **dict(zip("xy", run, strict=False))}) for run in noisy]


def marks(summary: pd.DataFrame, name: str) -> tuple[bool, list[bool]]:
    """Whether exactly the true laws were found, and whether each true weight is in its interval.

    The truth is scaled to the result's fixed weight. If that is a false term's, all are missed.
    """
    laws = [table.set_index("term") for _, table in summary.groupby("equation")]
    found = [set(law.index[law["selected"]]) for law in laws]
    covered = []
    for truth, rate in zip(system_named(name).laws, ("x_t", "y_t"), strict=False):
        pairs = zip(laws, found, strict=True)
        law = next((law for law, terms in pairs if any(rate in term for term in terms)), None)
        pivot = None if law is None else law.index[law["selected"] & (law["sd"] == 0)][0]
        if pivot not in truth:
            covered += [False] * (len(truth) - 1)
            continue
        bounds = law[["lower", "upper"]].reindex(list(truth), fill_value=0).drop(pivot)
        scaled = pd.Series(truth).drop(pivot) / truth[pivot]
        covered += list(scaled.between(bounds["lower"], bounds["upper"]))
    truths = [set(law) for law in system_named(name).laws]
    return len(found) == len(truths) and all(truth in found for truth in truths), covered
