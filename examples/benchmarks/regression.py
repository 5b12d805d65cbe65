"""The whole call of `regress` beside two other relevance vector machines, on one thread.

The columns are monomials of random points, and five of them matter. fastrvm is optional.
"""

from importlib.util import find_spec
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from sklearn.linear_model import ARDRegression
from threadpoolctl import threadpool_limits
from timing import report, seconds

import bayesdisc as bd

# Rows, variables and degree: 21, 56 and 210 monomials.
SIZES = ((200, 2, 5), (100_000, 3, 5), (20_000, 4, 6))


def problem(rows: int, variables: int, degree: int, seed: int = 11):
    rng = np.random.default_rng(seed)
    points = np.vstack([np.ones(rows), rng.uniform(-1.5, 1.5, (variables, rows))])
    factors = combinations_with_replacement(range(variables + 1), degree)
    design = np.column_stack([points[list(chosen)].prod(0) for chosen in factors])
    weights = np.zeros(design.shape[1])
    weights[rng.choice(len(weights), 5, replace=False)] = rng.choice([-2, -1, 0.5, 1.5], 5)
    clean = design @ weights
    return design, clean + 0.05 * clean.std() * rng.standard_normal(rows), weights != 0


def ours(design, target):
    return bd.regress(design, target, seed=0)


def scikit_learn(design, target):
    return ARDRegression(fit_intercept=False).fit(design, target)


def fastrvm(design, target):
    """Its estimators take only square kernel matrices, so this calls the engine behind them."""
    from fastrvm._sparsebayes_bindings import Likelihood, SparseBayes

    return SparseBayes(Likelihood.Gaussian, 10_000, False).inference(design, target)


TERMS = {
    ours: lambda fit: np.flatnonzero(bd.summary(fit)["selected"]),
    scikit_learn: lambda fit: np.flatnonzero(fit.coef_),
    fastrvm: lambda fit: fit["relevant_idx"].ravel(),
}


def main(small: bool, out: Path) -> None:
    contenders = [ours, scikit_learn] + [fastrvm] * bool(find_spec("fastrvm"))
    rows = []
    for size in SIZES[:1] if small else SIZES:
        design, target, present = problem(*size)
        for contender in contenders:
            with threadpool_limits(1):
                taken = seconds(lambda: contender(design, target))  # noqa: B023
                found = present[TERMS[contender](contender(design, target))]
            rows.append(
                {
                    "size": "{:,} x {}".format(*design.shape),
                    "method": contender.__name__,
                    "ms": 1000 * taken,
                    "true terms of 5": found.sum(),
                    "false terms": (~found).sum(),
                }
            )
    report(rows, "regression", out)


if __name__ == "__main__":
    main(small=False, out=Path())
