"""Rank results by how well they predict."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdisc.errors import InputError
from bayesdisc.results import criteria, stored
from bayesdisc.results.comparison import named_results
from bayesdisc.results.container import Result, group, settings
from bayesdisc.verbs.with_predictions import comparable, with_predictions

_CRITERIA = {"loo": criteria.loo, "waic": criteria.waic}
_FEWEST_DRAWS = 100


def compare(results: Mapping[str, Result], ic: str = "loo") -> pd.DataFrame:
    """ArviZ's comparison table, best first, by PSIS-LOO (`ic="loo"`) or by WAIC (`ic="waic"`).

    The results must share their data, form and targets; libraries and methods may differ.
    A warning about a score's reliability is passed on under the name of its result.
    """
    if not isinstance(ic, str) or ic not in _CRITERIA:
        raise InputError(f'Expected `ic` to be "loo" or "waic", but got {ic!r}.')
    results = named_results(results)
    _check_alike({name: _question(result) for name, result in results.items()})
    for name, result in results.items():
        _check_draws(result, repr(name))
    results = comparable(results)
    _check_same_data(results)
    scores = {}
    for name, result in results.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            scores[name] = _CRITERIA[ic](result)
        for warning in caught:
            warnings.warn(f"{name}: {warning.message}", warning.category, stacklevel=2)
    return criteria.ranking(scores)


def waic(result: Result) -> Any:
    """The widely applicable information criterion, on the log scale, as ArviZ's `ELPDData`."""
    _question(result)
    _check_draws(result, "the result")
    return criteria.waic(with_predictions(result))


def _question(result: Result) -> dict[str, str]:
    """What must agree between results before their scores mean the same."""
    saved = settings(result)
    if saved["kind"] == "implicit":
        raise InputError(
            "Expected results of discover, regress or estimate: an implicit relation predicts no "
            "observations to score. Rank relations with candidates()."
        )
    question = {"verb": saved["kind"]}
    if "form" in saved:
        question["form"] = saved["form"]["name"]
        question["targets"] = ", ".join(e.label for e in stored.system(result).equations)
    return question


def _check_alike(questions: dict[str, dict[str, str]]) -> None:
    (first, expected), *others = questions.items()
    for name, question in others:
        for aspect, value in expected.items():
            if question[aspect] != value:
                raise InputError(
                    f"Expected results with the same {aspect}, but {first!r} has {value} and "
                    f"{name!r} has {question[aspect]}. Their scores are of different quantities: "
                    f"fit both with the same {aspect}."
                )


def _check_draws(result: Result, name: str) -> None:
    method, sizes = settings(result)["method"], group(result, "posterior").sizes
    if sizes["chain"] * sizes["draw"] < _FEWEST_DRAWS:
        raise InputError(
            f"Expected at least {_FEWEST_DRAWS} posterior draws to score, but {name} has "
            f"{sizes['chain'] * sizes['draw']} from {method['name']}. Fit it with more `draws`, "
            "by a method that has a posterior, such as MLII() or NUTS()."
        )


def _check_same_data(results: dict[str, Result]) -> None:
    """ArviZ ranks any results that have equally many observations."""
    observed = {name: group(r, "observed_data")["y"].values for name, r in results.items()}
    (first, expected), *others = observed.items()
    for name, values in others:
        if not np.array_equal(values, expected):
            how = "different values"
            if len(values) != len(expected):
                how = f"{len(expected):,} and {len(values):,} values"
            raise InputError(
                f"Expected results fitted to the same data, but {first!r} and {name!r} observed "
                f"{how}. Fit both to the same rows and columns."
            )
