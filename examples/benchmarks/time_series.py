"""Recovery, coverage and time of `discover` on textbook systems, beside PySINDy.

PySINDy is optional. It gets its weak form and a threshold of half the smallest true weight; its
intervals come from an ensemble of 100 bootstrap fits. Empty cells are interpolated for it.
"""

import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from systems import ROUGH, WHITE, Case, cases, monomials
from timing import report

import bayesdisc as bd


def true_weights(case: Case) -> np.ndarray:
    return np.array([[e.get(term, 0.0) for term in case.library] for e in case.truth.values()])


def ours(case: Case) -> pd.DataFrame:
    return bd.summary(bd.discover(case.data, case.library, seed=0))


def pysindy_ensemble(case: Case) -> pd.DataFrame:
    import pysindy as ps

    names, t = list(case.data[0].columns[1:]), case.data[0]["t"].to_numpy()
    weak = ps.WeakPDELibrary(
        function_library=ps.PolynomialLibrary(3), spatiotemporal_grid=t, K=200, H_xt=t[-1] / 20
    )
    runs = [run[names].interpolate(limit_direction="both").to_numpy() for run in case.data]
    columns = np.vstack([weak.fit_transform(run) for run in runs])
    targets = np.vstack([weak.convert_u_dot_integral(run) for run in runs])
    assert columns.shape[1] == len(monomials("".join(names), 3))
    truth = np.abs(true_weights(case))
    sparse = ps.STLSQ(threshold=truth[truth > 0].min() / 2, alpha=1e-12)
    ensemble = ps.EnsembleOptimizer(sparse, bagging=True, n_models=100)
    fits = np.reshape(ensemble.fit(np.asarray(columns), np.asarray(targets)).coef_list, (100, -1))
    lower, upper = np.quantile(fits, [0.025, 0.975], axis=0)
    share = (fits != 0).mean(0)
    return pd.DataFrame(
        {"selected": share > 0.5, "lower": lower, "upper": upper, "probability": share}
    )


def judged(contender, case: Case) -> pd.DataFrame:
    """One row per candidate."""
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        rows = contender(case)
    seconds, truth = time.perf_counter() - began, true_weights(case).ravel()
    return rows.assign(
        true=truth != 0,
        covered=(rows["lower"] <= truth) & (truth <= rows["upper"]),
        exact=(rows["selected"] == (truth != 0)).all(),
        first=rows.index == 0,
        seconds=seconds,
        noise=case.group,
    )


def totals(rows: pd.DataFrame) -> dict:
    fits = rows[rows["first"]]
    return {
        "exact": f"{fits['exact'].sum()}/{len(fits)}",
        "covered": rows["covered"][rows["true"]].mean(),
        "ms": 1000 * fits["seconds"].median(),
    }


def reliability(rows: pd.DataFrame, path: Path) -> None:
    bins = pd.cut(rows["probability"], [-1, 0.02, 0.1, 0.35, 0.65, 0.88, 0.99, 1])
    found = rows.groupby(bins, observed=True).agg(
        given=("probability", "mean"), true=("true", "mean"), count=("true", "size")
    )
    print(found.round(3).to_string())
    figure = Figure(figsize=(4.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1)
    error = 2 * np.sqrt(found["given"] * (1 - found["given"]) / found["count"])
    axes.errorbar(found["given"], found["true"], error, fmt="o", color="#0072B2")
    axes.set(xlabel="probability given to a term", ylabel="share of such terms that are true")
    axes.set_title("Bars: two standard errors", fontsize="medium")
    figure.savefig(path, dpi=110)


def main(small: bool, out: Path) -> None:
    suites = {"white": WHITE, "rough": ROUGH, "faint": [("white", 0.4), ("coarse", 0.1)]}
    contenders = {"bayesdisc": ours}
    if find_spec("pysindy"):
        contenders["PySINDy"] = pysindy_ensemble
    table, everything = [], []
    for suite, settings in suites.items():
        chosen = (
            [next(cases(settings, 0))]
            if small
            else [c for s in range(3) for c in cases(settings, s)]
        )
        for name, contender in contenders.items():
            judged(contender, chosen[0])  # loads compiled code
            some = chosen if contender is ours else chosen[: -(-len(chosen) // 3)]
            rows = pd.concat([judged(contender, case) for case in some], ignore_index=True)
            groups = [*rows.groupby("noise", sort=False), (f"all {suite}", rows)]
            table += [{"noise": noise, "tool": name, **totals(part)} for noise, part in groups]
            everything += [rows] if contender is ours else []
    report(table, "time_series", out)
    reliability(pd.concat(everything, ignore_index=True), out / "reliability.png")


if __name__ == "__main__":
    main(False, Path())
