"""Rational laws from noisy samples: discover_implicit against PySINDy's SINDy-PI."""

import contextlib
import importlib.util
import io
import sys
import warnings
from pathlib import Path

import numpy as np
from rational_systems import RATIONAL, marks, measure, powers
from timing import report, seconds

import bayesdisc as bd

NOISE = (0.01, 0.05)
PENALTIES = (1e-2, 1e-1, 1e-3, 1.0)  # SINDy-PI's `reg_weight_lam`
CUTS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)  # its weights below these count as zero
PILOT = 4
PARTS = ("speed", "accuracy", "random")


def ours(runs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return bd.discover_implicit(runs, seed=0), bool(caught)


def sindy_pi(runs, penalty, weak):
    """One fit, with the smallest polynomial library that holds every law here."""
    import pysindy as ps

    t, names = runs[0]["t"].to_numpy(), list(runs[0].columns[1:])
    options = {
        "function_library": ps.PolynomialLibrary(3, include_bias=False),
        "derivative_order": 1,
        "implicit_terms": True,
        "include_bias": True,
    }
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        np.random.seed(0)  # noqa: NPY002 - the weak library places its windows by the global stream
        if weak:
            library = ps.WeakPDELibrary(spatiotemporal_grid=t, K=100, **options)
        else:
            library = ps.PDELibrary(
                temporal_grid=t,
                differentiation_method=ps.SmoothedFiniteDifference,
                diff_kwargs={"smoother_kws": {"window_length": 31}},
                **options,
            )
        optimizer = ps.SINDyPI(reg_weight_lam=penalty, regularizer="l1", max_iter=20000)
        model = ps.SINDy(optimizer=optimizer, feature_library=library)
        model.fit([run[names].to_numpy() for run in runs], t=[t] * len(runs), feature_names=names)
    return model


def shape(terms):
    """A relation's terms as exponents, without their common factor."""
    table = np.array([[powers(term).get(v, 0) for v in ("x", "y", "x_t", "y_t")] for term in terms])
    return frozenset(map(tuple, table - table.min(0)))


def peer_is_right(model, name, cut):
    """Whether each true law is among its models, one per pivot: the truth picks for it."""
    names = [n.replace(" ", "*") for n in model.get_feature_names()]
    names = np.array([f"{n[:-3]}*{n[-3:]}" if "_" in n and len(n) > 3 else n for n in names])
    kept = (np.abs(model.coefficients()) > cut) | np.eye(len(names), dtype=bool)
    found = {shape(names[row]) for row in kept}
    return all(shape(law) in found for law in RATIONAL[name].laws)


def peer_best(name, records):
    """How many it gets right with the form, penalty and cut that are best for these records.

    Every form and penalty is tried on the first few records, and the best two on all of them.
    """

    def hits(setting, some):
        models = [sindy_pi(runs, *setting) for runs in some]
        return np.array([sum(peer_is_right(m, name, cut) for m in models) for cut in CUTS])

    settings = [(penalty, weak) for weak in (True, False) for penalty in PENALTIES]
    pilot = {setting: hits(setting, records[:PILOT]) for setting in settings}
    finalists = sorted(pilot, key=lambda s: (-pilot[s].max(), -pilot[s].sum()))[:2]
    return max((pilot[setting] + hits(setting, records[PILOT:])).max() for setting in finalists)


def accuracy(title, names, seeds, peer, out):
    rows = []
    for noise in NOISE:
        covered = []
        for name in names:
            records = [measure(name, noise, seed) for seed in range(seeds)]
            row = {
                "noise": noise,
                "system": name,
                "fits": seeds,
                "right": 0,
                "wrong, no warning": 0,
                "right, warned": 0,
            }
            own = []
            for result, warned in map(ours, records):
                right, inside = marks(bd.summary(result), name)
                row["right"] += right
                row["wrong, no warning"] += not (right or warned)
                row["right, warned"] += right and warned
                own += inside
            row |= {"SINDy-PI right": peer_best(name, records)} if peer else {}
            rows.append(row | {"coverage": np.mean(own)})
            covered += own
        total = {key: sum(r[key] for r in rows[-len(names) :]) for key in list(row)[2:]}
        rows.append({"noise": noise, "system": "all", **total, "coverage": np.mean(covered)})
    report(rows, title, out)


def speed(names, peer, out):
    """One default fit, against one fit of the peer at one penalty, in its quicker form."""
    rows = []
    for name in names:
        runs = measure(name, NOISE[0], 0)
        row = {"system": name, "seconds": seconds(lambda runs=runs: ours(runs), 0.3)}
        if peer:
            fits = [lambda r=runs, w=weak: sindy_pi(r, 1e-2, w) for weak in (False, True)]
            row["SINDy-PI"] = min(seconds(fit, 0.3) for fit in fits)
            row["ratio"] = row["SINDy-PI"] / row["seconds"]
        rows.append(row)
    report(rows, "rational_speed", out)


def main(small: bool, out: Path, parts=PARTS):
    names = list(RATIONAL)[: 1 if small else None]
    peer = not small and all(map(importlib.util.find_spec, ("pysindy", "cvxpy")))
    if not (peer or small):
        print("To compare with SINDy-PI, install pysindy and cvxpy.")
    if "speed" in parts:
        speed(names, peer, out)
    if "accuracy" in parts:
        accuracy("rational_accuracy", names, 2 if small else 20, peer, out)
    if "random" in parts:
        names = [f"random {number}" for number in range(1 if small else 100)]
        accuracy("rational_random", names, 1, False, out)


if __name__ == "__main__":
    main(False, Path(), sys.argv[1:] or PARTS)
