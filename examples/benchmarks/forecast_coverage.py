"""How often the 95% bands of a default forecast hold the true future.

Each textbook system is fitted under each kind of noise. Its last run is then continued for half as
long again, by the forecast and by the true equations. A diverged draw counts as outside the band.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from systems import ROUGH, SYSTEMS, WHITE, _rates, case, exact
from timing import report

import bayesdisc as bd

SETTINGS = WHITE + [setting for setting in ROUGH if setting[0] != "kicked"]
KICKED = ("spring", "Van der Pol", "Rayleigh", "decay chain", "cooling", "neuron")


def covered(data, t, truth, seed):
    """The share of the true values (times, states) that lie in the band."""
    with warnings.catch_warnings(action="ignore"):
        paths = bd.forecast(bd.discover(data, seed=seed), t, seed=seed)
    draws = np.stack([paths[name].values for name in "xyz"[: truth.shape[1]]], axis=-1)
    beyond = np.minimum((draws <= truth).mean(axis=0), (draws >= truth).mean(axis=0))
    return {
        "coverage": np.mean(beyond >= 0.025),
        "diverged": paths.diverged_at.notnull().mean().item(),
    }


def spoiled(name, kind, level, seed):
    t, paths = exact(name)
    future = t[-1] * np.linspace(1, 1.5, 21)
    rates = _rates(name)
    truth = solve_ivp(
        lambda _, x: rates(x),
        future[[0, -1]],
        paths[-1, -1],
        "DOP853",
        future,
        rtol=1e-11,
        atol=1e-13,
    )
    return covered(case(name, kind, level, seed).data, future[1:], truth.y.T[1:], seed)


def kicked(name, seed):
    """Random kicks go on after the data end, so the band must allow for them."""
    rng, rates, (t, paths) = np.random.default_rng([seed, len(name)]), _rates(name), exact(name)
    sd, h, path = paths.std(axis=(0, 1)), t[1] / 10, [paths[0, 0]]
    for _ in range(15 * len(t)):
        x = path[-1]
        path.append(x + h * rates(x + h / 2 * rates(x)) + 0.005 * sd * rng.standard_normal(len(sd)))
    clean, later = np.array(path[::10]), np.arange(len(t) + 9, 3 * len(t) // 2, 10)
    values = clean[: len(t)] + 0.03 * sd * rng.standard_normal(paths.shape[1:])
    data = {"t": t, **dict(zip("xyz", values.T, strict=False))}
    return covered(data, later * t[1], clean[later], seed)


def main(small: bool, out: Path, seed: int = 0) -> None:
    names, settings = (["spring"], WHITE[:1]) if small else (SYSTEMS, SETTINGS)
    fits = [
        {"noise": f"{kind} {level:.0%}", "system": name, **spoiled(name, kind, level, seed)}
        for kind, level in settings
        for name in names
    ]
    fits += [
        {"noise": "kicked", "system": name, **kicked(name, 4 * seed + repeat)}
        for name in KICKED[: 1 if small else None]
        for repeat in range(1 if small else 4)
    ]
    table = pd.DataFrame(fits)
    table.to_csv(out / "forecast_fits.csv", index=False)
    groups = [*table.groupby("noise", sort=False), ("all", table)]
    rows = [{"noise": n, "fits": len(g), **g[["coverage", "diverged"]].mean()} for n, g in groups]
    report(rows, "forecast_coverage", out)


if __name__ == "__main__":
    main(small=False, out=Path())
