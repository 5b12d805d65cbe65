"""Tell which rows belong to which run."""

import re

import numpy as np
import pandas as pd

from bayesdisc.arrays import Floats, Ints
from bayesdisc.data.cells import Cells, is_empty
from bayesdisc.data.roles import repeats
from bayesdisc.data.sources import Sheet
from bayesdisc.errors import InputError

_RUN_LIKE = re.compile(
    r"(run|trial|subject|patient|individual|experiment|exp|rep|replicate|batch|traj|trajectory)"
    r"[ _.]?(id|no|number)?|id",
    re.I,
)


def run_column(sheet: Sheet, free: list[str]) -> str | None:
    """The column called run; else one such as `trial` whose labels stand in several rows each."""
    for name in sorted(filter(_RUN_LIKE.fullmatch, free), key=lambda n: n.lower() != "run"):
        labels = sheet.columns[name][~is_empty(sheet.columns[name])]
        whole = labels.dtype.kind != "f" or (labels == labels.round()).all()
        if name.lower() == "run" or (whole and 0 < 2 * len(pd.unique(labels)) <= len(labels)):
            return name
    return None


def split_by(labels: Cells, run: Ints, names: list[str]) -> tuple[Ints, list[str]]:
    """Split each run by a column of labels. New runs are numbered as they first appear."""
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    texts = [str(label).removesuffix(".0") for label in distinct]
    split, pairs = pd.factorize(run * len(texts) + codes)
    prefixes = [f"{name}: " for name in names] if len(names) > 1 else [""]
    return split, [prefixes[pair // len(texts)] + texts[pair % len(texts)] for pair in pairs]


def check_labels(sheet: Sheet, name: str, rows: Ints) -> None:
    if (empty := is_empty(sheet.columns[name][rows])).any():
        raise InputError(
            f"Expected a run in every row, but {name!r} is empty in "
            f"{sheet.place(rows[empty.argmax()])}. Fill it in, or remove the row."
        )


def labels_runs(labels: Cells, times: Cells, run: Ints) -> bool:
    """Whether a column of text, such as a subject's name, is what makes repeated times distinct."""
    if is_empty(labels).any() or 3 * len(set(labels)) > len(labels) or not repeats(times, run):
        return False
    return not repeats(times, run * len(labels) + pd.factorize(labels)[0])


def restarts(times: Cells, run: Ints, states: list[Floats]) -> Ints | None:
    """Number the stretches between which time starts again, if they are different trajectories.

    Sorting such rows by time would shuffle the runs together, and make the series much rougher.
    Replicates, and rows that are merely out of order, come out no rougher than they were.
    """
    same = np.diff(run) == 0
    back = same & (times[1:] < times[:-1])
    if not back.any() or 4 * back.sum() > same.sum():
        return None
    order = np.lexsort((times, run))
    for values in states:
        apart = np.diff(values)[same & ~back] ** 2
        merged = np.diff(values[order])[np.diff(run[order]) == 0] ** 2
        apart, merged = apart[~np.isnan(apart)], merged[~np.isnan(merged)]
        if apart.size and merged.size and merged.mean() > 2 * apart.mean():
            return np.concatenate([[0], np.cumsum(back)])
    return None
